"""Finds behaviours that help on some tasks and hurt on others. Their average is no advice."""

import math
from dataclasses import dataclass

import numpy as np

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.rules.findings import Finding
from hardwon.consolidators.stats import Floats
from hardwon.consolidators.stats.evalues import bonferroni_threshold
from hardwon.consolidators.stats.heterogeneity import sparse_mixture_log_ratio
from hardwon.schemas.rule import SUCCESS, Effect

HARM_THRESHOLD = bonferroni_threshold(tests=1)
"""It takes less evidence to hold advice back than to give it."""

_LIMITS = CONFIG.sign_flips


@dataclass(frozen=True, eq=False)
class SignFlip:
    """It is stored as a counterpoint."""

    overall: Finding
    helps: Finding
    hurts: Finding
    log_ratio: float
    """The evidence for the weaker of the two sides."""


def harm_in(finding: Finding) -> SignFlip | None:
    """The flip, if advice that is sound on average would harm the outcome of some tasks."""
    is_of_outcomes = finding.sample.target.kind == "outcome"
    return find_sign_flip(finding, -math.inf, HARM_THRESHOLD) if is_of_outcomes else None


def find_sign_flip(
    finding: Finding, threshold_for: float, threshold_against: float
) -> SignFlip | None:
    """The thresholds are for the tasks that go the finding's way, and for the other tasks."""
    comparison, tasks = finding.comparison, finding.runs.tasks
    scores, contrasts = comparison.sums_by(tasks, finding.treated)
    sizes = np.bincount(tasks[comparison.run], minlength=len(scores))
    if (sizes > 1).sum() < 2:
        return None
    # A task whose runs vary more than most must not seem surer for it.
    squares = np.bincount(tasks[comparison.run], comparison.outcome**2, len(scores))
    variances = np.maximum(comparison.variance, squares / np.maximum(1, sizes - 1))
    scores, information = (sums / variances * (sizes > 1) for sums in (scores, contrasts))
    along, against = (
        sparse_mixture_log_ratio(
            sign * scores, information, _LIMITS.task_shares, _LIMITS.effect_sizes
        )
        for sign in (finding.rule.sign, -finding.rule.sign)
    )
    if along < threshold_for or (against < threshold_against and not wins_some_tasks(finding)):
        return None
    z = scores / np.sqrt(np.maximum(information, 1e-9))
    helps, hurts = _on_tasks(finding, z, "helps"), _on_tasks(finding, -z, "hurts")
    return SignFlip(finding, helps, hurts, min(along, against)) if helps and hurts else None


def wins_some_tasks(finding: Finding) -> bool:
    """Whether on some task most successes do what the rule warns of, and it mostly works there.

    Such a task has few runs that heed the warning, so no comparison would show the harm.
    """
    if (finding.rule.target, finding.rule.effect) != (SUCCESS, "hurts"):
        return False
    runs, won = finding.runs, finding.runs.succeeded
    tried, worked, all_won = (
        np.bincount(runs.tasks, cases)
        for cases in (finding.treated, finding.treated & won, finding.population & won)
    )
    needed = (worked >= _LIMITS.min_wins) & (worked >= CONFIG.shares.most * all_won)
    # Were it never needed, its successes would not gather in some tasks.
    usual = worked.sum() / max(1, all_won.sum())
    if usual < CONFIG.shares.majority and needed.any():
        surprise = (worked * np.log(usual) + (all_won - worked) * np.log(all_won.clip(1)))[needed]
        if -surprise.min() >= bonferroni_threshold(len(worked), _LIMITS.gathering_alpha):
            return True
    # Were it as harmful there as it is said to be, it could not succeed more often than this.
    ceiling = np.clip(1 + finding.estimate.effect, *_LIMITS.success_bounds)
    z = (worked - ceiling * tried)[needed] / np.sqrt(tried[needed] * ceiling * (1 - ceiling))
    return bool(z.max(initial=0) >= math.sqrt(2 * bonferroni_threshold(len(z))))


def _on_tasks(finding: Finding, z_of_task: Floats, effect: Effect) -> Finding | None:
    """The finding on the tasks that lean one way."""
    leans = (z_of_task >= _LIMITS.leaning_z)[finding.runs.tasks[finding.sample.run]]
    if not (population := finding.population & leans).any():
        return None
    comparison, rule = finding.comparisons.among(population), finding.rule.with_effect(effect)
    estimate, treated = comparison.estimate(finding.treated), finding.treated & population
    if rule.sign * estimate.effect <= 0:
        return None
    return Finding(finding.comparisons, rule, finding.since, comparison, treated, estimate)
