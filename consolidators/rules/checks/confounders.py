"""Vetoes findings that something else explains: the run's length, an earlier error, its cost."""

import numpy as np

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.features.columns import distinct
from hardwon.consolidators.rules.checks.base import MAXIMIZED, check
from hardwon.consolidators.rules.findings import Finding
from hardwon.consolidators.stats import Floats, Mask
from hardwon.consolidators.stats.estimate import Estimate
from hardwon.schemas.directions import UNSET
from hardwon.schemas.predicates import (
    CustomPredicate,
    ErrorPredicate,
    OrderPredicate,
    Predicate,
    RegionPredicate,
    StepPredicate,
)
from hardwon.schemas.rule import STEPS, SUCCESS

_LIMITS = CONFIG.checks


def survives(finding: Finding, threshold: float, adjusted: Estimate) -> bool:
    """Whether what is left of a finding, once a confounder is held equal, is still a lesson."""
    if finding.rule.target == SUCCESS and adjusted.effect >= _LIMITS.vital_effect:
        share = _LIMITS.threshold_if_vital
    elif abs(adjusted.effect) >= _LIMITS.intact_share * abs(finding.estimate.effect):
        share = _LIMITS.threshold_if_intact
    else:
        share = _LIMITS.threshold_if_reduced
    return finding.clears(share * threshold, adjusted)


def could_explain(finding: Finding, confounder: Mask | Floats) -> bool:
    """Whether a confounder clearly moves the target the same way, with the behaviour held equal."""
    return finding.is_clear_in(finding.comparison.given([finding.treated]).estimate(confounder))


@check("longer runs contain more of everything", MAXIMIZED, "confounding", is_in_sums=True)
def run_length(finding: Finding, threshold: float) -> bool:
    """Compares runs of like length, or else runs that were still going at the same step."""
    runs, behaviour = finding.runs, finding.rule.behaviour
    event = behaviour if isinstance(behaviour, CustomPredicate) else finding.rule.treatment
    if event is None or runs.last(event).max() == 0:
        return True
    lengths = runs.steps.lengths.astype(float)
    other_steps = lengths - runs.count(event)
    if not could_explain(finding, np.log1p(other_steps)):
        return True
    size = other_steps if _is_taken_once(finding, event) else lengths
    alike = finding.given(np.log1p(size), size)
    # Where the behaviour is all that makes a run longer, length is no confounder.
    if not alike.is_known or survives(finding, threshold, alike):
        return True
    # An order is not settled until its later step, which a long run has more chances to take.
    shares = _LIMITS.landmarks if behaviour == event else ()
    return any(survives(finding, threshold, _at_landmark(finding, event, s)[0]) for s in shares)


@check("it only shows that the agent attended to more, or to less", MAXIMIZED, "confounding")
def region_count(finding: Finding, threshold: float) -> bool:
    """Compares runs that attended to as many other regions."""
    if not isinstance(finding.rule.behaviour, RegionPredicate):
        return True
    regions = finding.runs.regions
    own = regions.run[regions.matches(finding.rule.behaviour)]
    others = (regions.counts - np.bincount(own, minlength=len(regions.counts))).astype(float)
    if not could_explain(finding, others):
        return True
    alike = finding.given(others)
    return not alike.is_known or survives(finding, threshold, alike)


@check("it follows errors, and does not cause them", MAXIMIZED, "confounding", is_in_sums=True)
def earlier_error(finding: Finding, threshold: float) -> bool:
    """Leaves out the runs that took the step only after an error."""
    runs, step, any_error = finding.runs, finding.rule.treatment, ErrorPredicate()
    if finding.rule.effect == "helps" or finding.is_a_remedy or not isinstance(step, StepPredicate):
        return True
    provoked = finding.treated & (runs.first(step) > runs.first(any_error))
    is_typical = provoked.sum() > CONFIG.shares.nearly_all * finding.treated.sum()
    if not (is_typical or could_explain(finding, runs.holds(any_error))):
        return True
    if not is_typical and (unprovoked := finding.given(provoked)).is_known:
        if survives(finding, threshold, unprovoked):
            return True
        if abs(finding.estimate.minus(unprovoked).z) >= CONFIG.z.clear:
            return False
    # Too few runs are left to tell, so compare with those that met the same errors without it.
    errors = (runs.holds(ErrorPredicate(action=action)) for action in runs.steps.errors)
    common = [e for e in errors if e[provoked].sum() > _LIMITS.common_error_share * provoked.sum()]
    return survives(finding, threshold, finding.given(runs.holds(any_error), *common))


@check("it only shows that the step came later in the run", ["step_error"], "confounding")
def late_step(finding: Finding, threshold: float) -> bool:
    """More comes before a step that is late in its run."""
    position = np.log1p(finding.runs.steps.position)
    if not (
        isinstance(finding.rule.behaviour, OrderPredicate) and could_explain(finding, position)
    ):
        return True
    return survives(finding, threshold, finding.given(position))


@check("a step adds its own count and cost", ["cost"], "confounding")
def own_cost(finding: Finding, threshold: float) -> bool:
    """A long run contains more of everything, so this looks only at what was settled early."""
    runs, step = finding.runs, finding.rule.behaviour
    if not isinstance(step, StepPredicate):
        return False
    if not _is_spent_by_steps(finding, step):
        return True
    if step.is_about_an_argument and step.contains is None:
        action = StepPredicate(action=step.action)
        callers = finding.population & runs.holds(action)
        at_first_call = finding.treated & (runs.first(step) == runs.first(action))
        return survives(finding, threshold, finding.comparisons.estimate(callers, at_first_call))
    early, treated_by_then = _at_landmark(finding, step, _LIMITS.landmarks[0])
    if finding.rule.effect == "helps":
        ends_the_run = runs.first(step) == runs.steps.lengths - 1
        return ends_the_run[finding.treated].mean() < 0.5 and finding.is_clear_in(early)
    # No episode says what one step cost, so only the steps that it leads to can be told from it.
    if finding.rule.target != STEPS or not early.is_known:
        return False
    unit = finding.sample.unit
    detour = early.effect * unit - float(runs.count(step)[treated_by_then].mean())
    adjusted = Estimate(detour / unit, early.error)
    return detour >= _LIMITS.min_detour and survives(finding, threshold, adjusted)


@check("it only shows what failing runs cost", ["cost"], "confounding")
def cost_of_failure(finding: Finding, threshold: float) -> bool:
    """Giving up is cheap, and failing can be dear. Neither is advice on cost."""
    return survives(finding, threshold, finding.given(finding.runs.failed))


def _is_taken_once(finding: Finding, event: Predicate) -> bool:
    """Whether long runs repeat other steps but not this one, so that it is not what fills them."""
    runs, steps, done = finding.runs, finding.runs.steps, ~finding.runs.steps.failed
    pairs = distinct(steps.run[done] * len(steps) + steps.verb_codes[done])
    verbs = np.bincount(pairs // len(steps), minlength=len(runs))
    has_repeats = np.bincount(steps.run[done], minlength=len(runs)) > verbs
    counts = runs.count(event)
    by_chance = len(runs) * (1 - np.exp(-counts.mean()) * (1 + counts.mean()))  # Poisson.
    is_rare = (counts > 1).sum() + 2 <= _LIMITS.once_share * by_chance
    return bool(has_repeats.mean() >= _LIMITS.repeating_share and is_rare)


def _is_spent_by_steps(finding: Finding, step: StepPredicate) -> bool:
    """A metric that a setting names may be no cost at all, as a count of complaints is not."""
    runs, target = finding.runs, finding.rule.target
    if target == STEPS or UNSET.of_metric(target):
        return True
    other_steps = (runs.steps.lengths - runs.count(step)).astype(float)
    return finding.comparison.given([finding.treated]).estimate(other_steps).z <= -CONFIG.z.clear


def _at_landmark(finding: Finding, event: Predicate, share: float) -> tuple[Estimate, Mask]:
    """A landmark analysis, at the step by which this share of the treated runs had been treated.

    Returns the effect among the runs still going then, and those of them that had been treated.
    """
    positions = finding.runs.first(event)
    landmark = int(np.quantile(positions[finding.treated], share))
    still_going = finding.population & (finding.runs.steps.lengths > landmark)
    treated = still_going & finding.treated & (positions <= landmark)
    return finding.comparisons.estimate(still_going, treated), treated
