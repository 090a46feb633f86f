"""Decides, at the end of a discovery, what is evaluated on each episode until the next one."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.confirmation.featurise import Featuriser
from hardwon.consolidators.confirmation.novelty import known_features
from hardwon.consolidators.detectors.base import CannotEvaluateError
from hardwon.consolidators.features.episode_table import EpisodeTable
from hardwon.consolidators.features.vocabulary import Vocabulary
from hardwon.consolidators.rules.comparison import Comparisons
from hardwon.consolidators.rules.findings import estimate_roughly
from hardwon.consolidators.stats.residuals import residualize
from hardwon.schemas.job import Job
from hardwon.schemas.predicates import RegionPredicate, StepPredicate
from hardwon.schemas.rule import STEP_ERROR, SUCCESS, Hypothesis, Rule
from hardwon.schemas.state import MemoryState
from hardwon.schemas.tracking import TrackedHypothesis, Tracking

_CLASSES_OF_A_QUANTITY = 10
_MAX_PROBES_TRIED = 100

_LIMITS = CONFIG.confirmation


def register(
    job: Job, featuriser: Featuriser, live: Sequence[MemoryState], earlier: Tracking | None
) -> Tracking:
    """Tracks each lesson that the evidence supports. A grown stream also tracks probes.

    A hypothesis that `earlier` has keeps its column, and so its running sums.
    """
    runs, limits = featuriser.runs, CONFIG.discovery
    earlier = earlier or Tracking(discovered_at=0, directions=runs.directions)
    is_small = job.end_row < limits.young_episodes and sum(map(len, job.rows)) < limits.young_bytes
    tracking = Tracking(
        discovered_at=job.end_row,
        directions=runs.directions,
        registered=earlier.registered,
        probed=earlier.probed,
        is_young=earlier.is_young and is_small,
        known=known_features(runs, earlier.known),
    )
    for state in (state for state in live if state.is_earned):
        with suppress(CannotEvaluateError):
            tracking.hypotheses += _of_lesson(state, featuriser, earlier, tracking)
    if not tracking.is_young:
        tracking.context = dict(_context(runs, earlier))
        tracking.hypotheses += _probes(featuriser, earlier, tracking)
    return tracking


def _of_lesson(
    state: MemoryState, featuriser: Featuriser, earlier: Tracking, tracking: Tracking
) -> Iterator[TrackedHypothesis]:
    memory = state.memory
    subject = state.procedure or (memory.rule if memory.kind != "counterpoint" else None)
    if subject is None or memory.provenance.labels:  # Nobody labels each episode as it arrives.
        return
    for tracked in earlier.hypotheses:
        if (tracked.memory, tracked.subject, tracked.since) == (memory.id, subject, state.since):
            featuriser.sides(tracked)
            yield tracked
            return
    tracking.registered += 1
    tracked = TrackedHypothesis(
        number=tracking.registered,
        subject=subject,
        memory=memory.id,
        since=state.since,
        unseen_from=tracking.discovered_at,
        is_summed=memory.kind == "model" and _can_be_summed(state),
    )
    tracked.unit = featuriser.sample(tracked.target).unit
    featuriser.sides(tracked)
    yield tracked


def _can_be_summed(state: MemoryState) -> bool:
    """A region may need an embedding, and a query's steps are compared by what it has matched."""
    rule = state.rule
    is_of_images = any(isinstance(p, RegionPredicate) for p in (rule.behaviour, *rule.unless))
    return not (is_of_images or (state.memory.is_proposed and rule.target == STEP_ERROR))


def _probes(
    featuriser: Featuriser, earlier: Tracking, tracking: Tracking
) -> Iterator[TrackedHypothesis]:
    """The tools and the arguments that may have an effect too small for the sample to show.

    Those that are already probes keep their places. Each must differ from all that are tracked.
    """
    runs, held = featuriser.runs, {o.rule.behaviour: o for o in earlier.hypotheses if not o.memory}
    lessons = [
        t for t in tracking.hypotheses if t.target == SUCCESS and isinstance(t.subject, Rule)
    ]
    sides = (side.runs for tracked in lessons for side in featuriser.sides(tracked))
    controls, chosen = [np.ones(len(runs), dtype=bool), *sides], 0
    rules = sorted(_promising(featuriser), key=lambda rule: rule.behaviour not in held)
    for rule in rules[:_MAX_PROBES_TRIED]:
        x = runs.holds(rule.behaviour).astype(float)
        left = residualize(x[None], np.array(controls, dtype=float))
        if chosen < _LIMITS.max_probes and left.var() >= _LIMITS.min_own_share * x.var():
            controls, chosen = [*controls, x > 0], chosen + 1
            yield held.get(rule.behaviour) or _new_probe(rule, tracking)


def _promising(featuriser: Featuriser) -> list[Rule]:
    """The behaviours that can be compared, the clearest in the sample first."""
    seen, sample = featuriser.runs.derived(Vocabulary), featuriser.sample(SUCCESS)
    steps: list[StepPredicate] = [*seen.actions, *seen.values, *seen.commands]
    hypotheses = [Hypothesis(behaviour=step) for step in dict.fromkeys(steps)]
    findings = list(estimate_roughly(Comparisons(sample), hypotheses)) if sample.varies else []
    findings.sort(key=lambda finding: -round(abs(finding.estimate.z), 6))
    return [finding.rule for finding in findings]


def _new_probe(rule: Rule, tracking: Tracking) -> TrackedHypothesis:
    tracking.registered, tracking.probed = tracking.registered + 1, tracking.probed + 1
    return TrackedHypothesis(
        number=tracking.registered,
        subject=rule,
        memory=None,
        unseen_from=tracking.discovered_at,
        is_summed=True,
        probe=tracking.probed,
    )


def _context(runs: EpisodeTable, earlier: Tracking) -> Iterator[tuple[str, list[float]]]:
    """Each key that is a quantity, with its cuts, or whose values recur."""
    for key in runs.context_keys:
        column = runs.context(key)
        numbers = column.numbers[~np.isnan(column.numbers)]
        if key in earlier.context:
            yield key, earlier.context[key]
        elif len(np.unique(numbers)) > CONFIG.estimation.max_categories:
            shares = np.arange(1, _CLASSES_OF_A_QUANTITY) / _CLASSES_OF_A_QUANTITY
            yield key, np.unique(np.quantile(numbers, shares)).tolist()
        elif np.bincount(column.codes).max(initial=0) >= CONFIG.estimation.min_runs_of_context:
            yield key, []
