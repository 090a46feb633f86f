"""Decides what a hypothesis's running sums call for: a new rule, or the end of one."""

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.confirmation.running_evidence import RunningEvidence, bounds_of
from hardwon.consolidators.rules.results import Withdrawal
from hardwon.consolidators.stats.evalues import (
    alpha_spending,
    bonferroni_threshold,
    normal_mixture_log_e_value,
)

_LIMITS = CONFIG.confirmation


def probe_threshold(probe: int, discoveries: int) -> float:
    """The log e-value that the probe with this number needs, by e-LOND (Xu and Ramdas, 2024)."""
    share = alpha_spending(probe, _LIMITS.max_probes) * (1 + discoveries)
    return bonferroni_threshold(1, _LIMITS.false_discovery * share)


def is_proven(running: RunningEvidence, threshold: float) -> bool:
    """Whether a probe has an effect that neither chance, length nor one group of runs explains."""
    sign = 1 if running.estimate.effect > 0 else -1
    benefit = running.estimate.times(sign)
    if not benefit.is_known or benefit.effect < _LIMITS.min_effect:
        return False
    evidence = normal_mixture_log_e_value(benefit.effect, benefit.error, _LIMITS.prior_effect)
    if evidence < threshold or bounds_of(benefit)[0] < _LIMITS.min_effect / 2:
        return False
    # Where the behaviour is all that makes a run longer, length is no confounder.
    at_like_length = [one for one in [running.in_comparison("length")] if one.is_known]
    return all(
        sign * one.effect >= CONFIG.shares.substantial * benefit.effect
        and sign * one.z >= CONFIG.z.sure
        for one in (*at_like_length, *running.without_each_group())
    )


def is_futile(running: RunningEvidence) -> bool:
    """Whether a probe's effect is too small to be worth its place."""
    low, high = running.estimate.interval
    return max(-low, high) < _LIMITS.min_effect


def withdrawal_of(running: RunningEvidence, end_row: int) -> Withdrawal | None:
    """Why a rule must end. No episode so far can then bring it back."""
    experiment, benefit = running.experiment(), running.tracked.rule.sign * running.estimate.effect
    if experiment and experiment.refutes(benefit):
        return Withdrawal("refuted", "runs that were served it did no better than the hold-out")
    if running.is_below(_LIMITS.min_effect):
        return Withdrawal("faded", "the episodes since it was found show no effect", since=end_row)
    return None
