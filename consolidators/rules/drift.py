"""Finds the change point in a stream, if any, from which a rule has stopped holding as it did."""

import math
from typing import NamedTuple

import numpy as np

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.rules.comparison import Comparisons
from hardwon.consolidators.rules.findings import Finding
from hardwon.consolidators.stats import Mask
from hardwon.consolidators.stats.changepoint import clearest_fall, scan_threshold
from hardwon.consolidators.stats.estimate import Estimate
from hardwon.schemas.rule import STEP_ERROR, Rule

_LIMITS, _SHARES, _Z = CONFIG.drift, CONFIG.shares, CONFIG.z


class ChangePoint(NamedTuple):
    row: int
    before: Estimate
    after: Estimate
    """These two are what following the rule gained up to the row, and from the row on."""
    needed_z: float

    @property
    def is_sure(self) -> bool:
        return self.before.minus(self.after).z >= self.needed_z

    def has_faded(self, slack: float = 0) -> bool:
        """Whether little of the effect is left. `slack` lowers the z that this takes."""
        before, after = self.before, self.after
        return (
            after.effect + _Z.clear * after.error < _SHARES.substantial * before.effect
            and after.effect < _SHARES.negligible * before.effect
            and before.minus(after).z >= self.needed_z - slack
        )


def find_change_point(finding: Finding) -> ChangePoint | None:
    """The point at which the benefit falls most clearly, if it falls clearly anywhere."""
    comparison, sign = finding.comparison, finding.rule.sign
    x, least = sign * comparison.residual(finding.treated), 2 * CONFIG.estimation.min_contrast
    fall = clearest_fall(x * comparison.outcome, x * x, math.sqrt(comparison.variance), least)
    if fall.z < _Z.clear:
        return None
    row = int(finding.sample.rows[finding.population][fall.place - 1]) + 1
    is_late, treated = finding.sample.rows >= row, finding.treated
    before, after = (
        comparison.given([is_late, treated & ~part]).estimate(treated & part).times(sign)
        for part in (~is_late, is_late)
    )
    is_known = before.is_known and after.is_known
    needed_z = scan_threshold(len(x), _LIMITS.false_alarm)
    return ChangePoint(row, before, after, needed_z) if is_known else None


def is_fading(finding: Finding) -> bool:
    """Whether the latest runs disagree with the average enough to hold a new rule back."""
    change = find_change_point(finding)
    return change is not None and (
        change.after.z <= -_Z.strong or change.has_faded(_LIMITS.new_rule_slack)
    )


def is_obeyed(comparisons: Comparisons, rule: Rule, since: int) -> bool:
    """Whether too few recent runs have gone against the rule to compare with."""
    followers, others = _followers_and_others(comparisons, rule, since)
    recent = np.flatnonzero(followers | others)[-_LIMITS.recent_runs :]
    return bool(followers[recent].sum() >= _LIMITS.obeyed_share * len(recent))


def fall_among_followers(
    comparisons: Comparisons, rule: Rule, since: int, benefit: float
) -> int | None:
    """The row from which a fleet that obeys the rule has lost most of the benefit that it had."""
    sample, least = comparisons.sample, CONFIG.estimation.min_runs
    followers, others = _followers_and_others(comparisons, rule, since)
    # To leave out a step that fails promises nothing about the other steps.
    is_a_pitfall = (rule.target, rule.effect) == (STEP_ERROR, "hurts")
    if is_a_pitfall or sample.count_runs(followers) < _LIMITS.min_followers:
        return None
    outcome = comparisons.among(followers).outcome
    place = clearest_fall(outcome, np.ones(len(outcome)), 1, least, _LIMITS.recent_runs).place
    start, row = sample.rows[followers][[max(0, place - _LIMITS.recent_runs), place]].tolist()
    is_late = sample.rows >= row
    fall = comparisons.estimate(followers & (sample.rows >= start), ~is_late)
    is_sure = fall.z >= scan_threshold(len(outcome), _LIMITS.false_alarm)
    if not is_sure or fall.effect < _LIMITS.lost_share * benefit:
        return None
    still_ahead = _may_still_lead(comparisons, followers & is_late, others & is_late, benefit)
    return None if still_ahead else int(row)


def _may_still_lead(
    comparisons: Comparisons, followers: Mask, others: Mask, benefit: float
) -> bool:
    """If the runs that go against the rule have fallen too, the fall is not the rule's."""
    sample = comparisons.sample
    count, follower_count = sample.count_runs(others), sample.count_runs(followers)
    if count < _LIMITS.min_dissenters:
        return False
    if follower_count < _LIMITS.obeyed_share * (count + follower_count):
        return True
    lead = sample.scaled_outcome[followers].mean() - sample.scaled_outcome[others].mean()
    error = CONFIG.estimation.max_spread * math.sqrt(1 / count + 1 / follower_count)
    return bool(lead > _SHARES.negligible * benefit or benefit - lead < _Z.clear * error)


def _followers_and_others(comparisons: Comparisons, rule: Rule, since: int) -> tuple[Mask, Mask]:
    population = comparisons.sample.population(rule, since)
    follows = comparisons.sample.follows(rule)
    return population & follows, population & ~follows
