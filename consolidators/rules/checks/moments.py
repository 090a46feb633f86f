"""Vetoes findings that do not say when they apply, or that only reflect how far a run had got."""

import numpy as np

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.detectors.trajectory import trajectory_detector_of
from hardwon.consolidators.features.columns import distinct
from hardwon.consolidators.features.task_needs import task_needs
from hardwon.consolidators.features.vocabulary import finishing_action
from hardwon.consolidators.guard.precision import Precision
from hardwon.consolidators.rules.checks.base import MAXIMIZED, check
from hardwon.consolidators.rules.findings import Finding
from hardwon.schemas.moment_predicates import MomentPredicate
from hardwon.schemas.predicates import StepPredicate, TaskPredicate
from hardwon.schemas.rule import STEP_ERROR


@check("it would advise making a mistake")
def wrong_direction(finding: Finding, threshold: float) -> bool:
    """Runs that make up a value may do well, but not because they made it up."""
    behaviour = finding.rule.behaviour
    if not isinstance(behaviour, MomentPredicate):
        return True
    return finding.rule.effect == trajectory_detector_of(behaviour).effect


@check("every success ends with it, so it is only the way to finish", MAXIMIZED)
def finishing_step(finding: Finding, threshold: float) -> bool:
    runs, step = finding.runs, finding.rule.treatment
    if finding.rule.effect == "hurts" or not isinstance(step, StepPredicate):
        return True
    if step != StepPredicate(action=runs.derived(finishing_action) or ""):
        return True
    return bool((runs.succeeded & ~runs.holds(step)).sum() > CONFIG.checks.stray_share * len(runs))


@check("it shows no effect among runs that stood at the same point", stage="confounding")
def same_point(finding: Finding, threshold: float) -> bool:
    """A run that goes on longer has more occasions to make any choice at least once."""
    runs, rule = finding.runs, finding.rule
    if not isinstance(rule.behaviour, MomentPredicate):
        return True
    detector = trajectory_detector_of(rule.behaviour)
    in_scope = np.zeros(len(runs), dtype=bool)
    in_scope[finding.comparison.run] = True
    shown, occasions = (
        find(rule.behaviour, runs) & in_scope[runs.moments.run]
        for find in (detector.find_moments, detector.find_occasions)
    )
    record = Precision(
        runs, "step_error" if rule.target == STEP_ERROR else "failure", shown, occasions
    )
    if not record.excess.is_known:  # There are scores, but no successes and failures.
        return True
    excess = record.excess.times(-rule.sign)
    is_sizeable = excess.effect >= CONFIG.shares.substantial * finding.benefit.effect
    return is_sizeable and excess.z >= CONFIG.z.sure


@check("only some tasks use it, and nothing in their words says which", ["outcome"], "replication")
def unstated_tasks(finding: Finding, threshold: float) -> bool:
    """The evidence says nothing of the tasks that never use a step, so they must be left out."""
    runs, rule, step = finding.runs, finding.rule, finding.rule.behaviour
    if not isinstance(step, StepPredicate) or any(isinstance(c, TaskPredicate) for c in rule.when):
        return True
    if rule.effect == "hurts" and step.contains is None:
        return True
    treated = finding.treated
    for phrase in runs.derived(task_needs).get(step, ()):
        if runs.holds(phrase)[treated].mean() >= CONFIG.shares.nearly_all:
            return False
    population = finding.population & np.isin(runs.topics, runs.topics[treated])
    share = treated.sum() / population.sum()
    by_chance = (1 - (1 - share) ** np.bincount(runs.tasks[population])).sum()
    return bool(len(distinct(runs.tasks[treated])) >= CONFIG.subgroups.some_tasks_share * by_chance)
