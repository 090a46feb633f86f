"""Holds a finding back as a candidate while one writer, one agent or a few tasks carry it."""

import math

import numpy as np

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.features.columns import distinct
from hardwon.consolidators.features.targets import Sample
from hardwon.consolidators.features.task_needs import task_needs
from hardwon.consolidators.rules.checks.base import check
from hardwon.consolidators.rules.findings import Finding
from hardwon.consolidators.rules.sign_flips import wins_some_tasks
from hardwon.consolidators.stats import Mask, Positions
from hardwon.consolidators.stats.estimate import UNKNOWN, Estimate, cluster_score_z
from hardwon.schemas.moment_predicates import MomentPredicate
from hardwon.schemas.predicates import StepPredicate, TaskPredicate


@check(
    "one writer carries it; it needs runs of other writers", stage="replication", is_in_sums=True
)
def one_writer(finding: Finding, threshold: float) -> bool:
    return holds_across_writers(finding)


@check("some tasks succeed only with it; it needs a condition", stage="replication")
def needed_by_some_tasks(finding: Finding, threshold: float) -> bool:
    return not wins_some_tasks(finding)


@check("a few tasks carry it; it needs runs of other tasks", stage="replication", is_in_sums=True)
def few_tasks(finding: Finding, threshold: float) -> bool:
    runs, step = finding.runs, finding.rule.treatment
    # An argument often only repeats what its task said, so more tasks must agree on it.
    is_an_argument = isinstance(step, StepPredicate) and step.is_about_an_argument
    needed = CONFIG.z.strong if is_an_argument else CONFIG.z.agreeing
    # k tasks can reach a z of √k at most, and a fleet with few tasks must still learn.
    reachable = CONFIG.shares.most * math.sqrt(len(distinct(runs.tasks[_scope(finding)])))
    return agreement_z(finding, runs.tasks) >= min(needed, reachable)


@check("one agent carries it; it needs runs of other agents", stage="replication", is_in_sums=True)
def one_agent(finding: Finding, threshold: float) -> bool:
    """The other agents, if there are any, must agree with the one that speaks most for it."""
    sample, agents = finding.sample, finding.runs.agents
    scores, _ = finding.comparison.sums_by(agents, finding.treated)
    is_other = agents[sample.run] != (finding.rule.sign * scores).argmax()
    fleet = _scope(finding)[sample.run] & sample.known & (sample.rows >= finding.since)
    strays = CONFIG.checks.stray_share * sample.count_runs(fleet) + 1
    if sample.count_runs(fleet & is_other) < min(CONFIG.estimation.min_runs, strays):
        return True
    if not (theirs := finding.population & is_other).any():
        return False
    others = finding.comparisons.among(theirs).estimate(finding.treated)
    is_sizeable = abs(others.effect) >= CONFIG.shares.negligible * abs(finding.estimate.effect)
    return is_sizeable and finding.rule.sign * others.z >= CONFIG.z.agreeing


@check("one topic carries it; it needs runs of other topics", stage="replication")
def one_topic(finding: Finding, threshold: float) -> bool:
    """In a pool, the other topics must agree with the one that speaks most for it."""
    runs, sign = finding.runs, finding.rule.sign
    if not runs.is_pooled:
        return True
    scores, _ = finding.comparison.sums_by(runs.topics, finding.treated)
    theirs = finding.population & (runs.topics[finding.sample.run] != (sign * scores).argmax())
    if not theirs.any():
        return False
    others = finding.comparisons.among(theirs).estimate(finding.treated).times(sign)
    is_sizeable = others.effect >= CONFIG.shares.substantial * finding.benefit.effect
    return is_sizeable and others.z >= CONFIG.z.strong


@check("only some tasks use it, and nothing in their words says which", ["outcome"], "replication")
def unstated_tasks(finding: Finding, threshold: float) -> bool:
    """The evidence says nothing of the tasks that never use a step, so they must be left out."""
    runs, rule, step = finding.runs, finding.rule, finding.rule.behaviour
    if not isinstance(step, StepPredicate) or any(isinstance(c, TaskPredicate) for c in rule.when):
        return True
    # Such advice applies whenever an agent is about to make the call.
    if step.contains is None and (rule.effect == "hurts" or step.is_about_an_argument):
        return True
    treated, phrases = finding.treated, runs.derived(task_needs).get(step, ())
    if any(runs.holds(phrase)[treated].mean() >= CONFIG.shares.nearly_all for phrase in phrases):
        return False
    population = finding.population & np.isin(runs.topics, runs.topics[treated])
    if rule.effect == "hurts":
        population &= runs.holds(StepPredicate(action=step.action))
    share = treated.sum() / population.sum()
    by_chance = (1 - (1 - share) ** np.bincount(runs.tasks[population])).sum()
    return bool(len(distinct(runs.tasks[treated])) >= CONFIG.subgroups.some_tasks_share * by_chance)


def holds_across_writers(finding: Finding) -> bool:
    """Whether the other writers agree with the one that speaks most for the finding.

    The others are counted in the whole topic, so that no condition can shut them out.
    """
    runs = finding.runs
    if not runs.writers.are_several:
        return True
    scores, _ = finding.comparison.sums_by(np.arange(len(runs)), finding.treated)
    of_outcomes = finding.sample.target.kind == "outcome"
    heaviest = runs.writers.heaviest(finding.rule.sign * scores, 1, of_outcomes)
    return all(_others_agree(finding, finding.sample.included_runs & ~own) for _, own in heaviest)


def agreement_z(finding: Finding, group_of_run: Positions) -> float:
    """The finding's z with each group as one observation, so that no single one can carry it."""
    scores, _ = finding.comparison.sums_by(group_of_run, finding.treated)
    return finding.rule.sign * cluster_score_z(scores)


def shortfall_z(sample: Sample, follows: Mask, baseline: Mask, cases: Mask) -> float:
    """How much worse a rule's followers did in some cases than in a baseline, and others better."""
    total, count, outcome = 0.0, 0, sample.scaled_outcome
    for side, sign in ((follows, 1), (~follows, -1)):
        if (baseline & side).any() and (cases & side).any():
            gap = outcome[baseline & side].mean() - outcome[cases & side].mean()
            total += sign * float(gap) * (runs := sample.count_runs(cases & side))
            count += runs
    return total / (CONFIG.estimation.max_spread * math.sqrt(max(1, count)))


def _scope(finding: Finding) -> Mask:
    """The runs that meet the rule's conditions, whichever steps they took."""
    runs, rule = finding.runs, finding.rule
    if isinstance(rule.behaviour, MomentPredicate):  # Its occasion is one of those steps.
        return runs.meeting(rule.conditions, rule.unless)
    return runs.population(rule.model_copy(update={"when": rule.conditions}))


def _others_agree(finding: Finding, others: Mask) -> bool:
    sample, sign, benefit = finding.sample, finding.rule.sign, finding.benefit.effect
    theirs = finding.population & others[sample.run]
    if others.sum() < CONFIG.estimation.min_runs:  # They can show only a plain contradiction.
        follows = finding.treated == (sign > 0)
        return shortfall_z(sample, follows, finding.population & ~theirs, theirs) < CONFIG.z.strong
    plain = _unadjusted_difference(finding, theirs).times(sign)
    adjusted = finding.comparisons.estimate(theirs, finding.treated).times(sign)
    own = adjusted if adjusted.is_known else plain
    if own.effect >= CONFIG.shares.negligible * benefit and own.z >= CONFIG.z.agreeing:
        return True
    # A few runs cannot make the effect sure, so it is enough that they are in line with it.
    least = max(CONFIG.writers.in_line_share * benefit, benefit - CONFIG.z.agreeing * plain.error)
    are_few = others.sum() <= CONFIG.writers.few_share * sample.included_runs.sum()
    return plain.effect >= least and bool(are_few)


def _unadjusted_difference(finding: Finding, cases: Mask) -> Estimate:
    """Adjusting would leave little of a few runs."""
    sample, sides = finding.sample, (cases & finding.treated, cases & ~finding.treated)
    if not all(side.any() for side in sides):
        return UNKNOWN
    with_it, without = (float(sample.scaled_outcome[side].mean()) for side in sides)
    error = CONFIG.estimation.max_spread * math.sqrt(sum(1 / sample.count_runs(s) for s in sides))
    return Estimate(with_it - without, error)
