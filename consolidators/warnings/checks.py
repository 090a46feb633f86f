"""Decides whether a flag's record earns a warning, and whether it still does."""

import math
from collections.abc import Iterator

import numpy as np

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.features.columns import marked
from hardwon.consolidators.guard.precision import Cases, Precision
from hardwon.consolidators.rules.comparison import Comparison
from hardwon.consolidators.stats import Mask, Positions
from hardwon.consolidators.stats.changepoint import fall_from_rate
from hardwon.consolidators.stats.estimate import cluster_score_z

_LIMITS, _SHARES, _Z = CONFIG.warnings, CONFIG.shares, CONFIG.z


def holds_on_later_runs(cases: Cases) -> bool:
    return bool(cases.wrong[len(cases) // 2 :].mean() >= _LIMITS.precision_to_stay)


def holds_across_tasks(record: Precision) -> bool:
    """With each task as one observation. k tasks can reach a z of √k at most."""
    runs, cases = record.runs, record.cases
    tasks = np.unique(runs.tasks[cases.runs], return_inverse=True)[1]
    by_task, usual = (
        np.bincount(tasks, r) / np.bincount(tasks) for r in (cases.wrong, record.usual)
    )
    z = cluster_score_z(by_task - usual)
    needed = min(_Z.clear, _SHARES.most * math.sqrt(runs.task_count))
    return z >= needed and bool(by_task.mean() >= _LIMITS.precision_to_stay)


def holds_across_sources(record: Precision) -> bool:
    """Whether it holds without the writer, and without the topic, that has most of its cases."""
    runs, cases = record.runs, record.cases
    heaviest = runs.writers.heaviest(marked(cases.runs, len(runs)))
    rests = [~own for _, own in heaviest if (~own).sum() >= CONFIG.estimation.min_runs]
    if runs.is_pooled:
        rests.append(runs.topics != np.bincount(runs.topics[cases.runs]).argmax())
    return all(
        len(rest) >= _LIMITS.stale_cases and rest.rate >= _LIMITS.precision_to_stay
        for rest in map(cases.among, rests)
    )


def is_needed_by_a_task(record: Precision) -> bool:
    """Whether some task is mostly won by doing what the flag warns of."""
    runs, flagged = record.runs, marked(record.cases.runs, len(record.runs))
    tried, worked, won = (
        np.bincount(runs.tasks, own) for own in (flagged, flagged & runs.succeeded, runs.succeeded)
    )
    needed = (worked >= CONFIG.sign_flips.min_wins) & (worked >= _SHARES.most * won)
    return bool((needed & (worked > _SHARES.majority * tried)).any())


def is_explained(record: Precision, alike: Comparison, comparable: Mask) -> bool:
    """Whether the flagged runs fail only as their task, agent, context or known rules predict.

    `comparable` marks the runs that could have been flagged.
    """
    flagged = marked(record.cases.runs, len(record.runs))
    others = comparable & ~flagged & alike.population
    if others.sum() >= _LIMITS.min_runs:
        succeeded = record.runs.succeeded[others].mean()
        if 1 - record.cases.rate > _LIMITS.success_ratio * succeeded:
            return True
    estimate = alike.given([comparable] if others.any() else []).estimate(flagged)
    return estimate.effect > -CONFIG.estimation.min_effect or estimate.z > -_Z.strong


def wrong_parts(cases: Cases, group_of_run: Positions) -> Iterator[int]:
    """The groups of runs, such as topics, in which the flags were mostly false alarms."""
    groups = group_of_run[cases.runs]
    counts, sums = (np.bincount(groups, part) for part in (None, cases.wrong))
    are_wrong = (counts >= _LIMITS.stale_cases) & (sums < _SHARES.majority * counts)
    yield from np.flatnonzero(are_wrong).tolist()


def fade_of(record: Precision) -> tuple[int, float]:
    """The likeliest run from which the flags have been far less precise, and the z of that fall."""
    cases, drift = record.cases, CONFIG.drift
    earlier = float(cases.wrong[: len(cases) // 2 + 1].mean())
    rate = min(max(earlier, _LIMITS.precision), _LIMITS.max_assumed_precision)
    fall = fall_from_rate(
        cases.wrong, rate, drift.recent_runs, drift.min_spread, drift.min_fallen_runs
    )
    is_large = fall.size >= _SHARES.substantial * (rate - _SHARES.majority)
    return int(cases.runs[fall.place]), fall.z * is_large


def is_stale(record: Precision) -> bool:
    """Whether the latest runs have too few cases to tell that it still holds."""
    earlier_runs = len(record.runs) - _LIMITS.stale_runs
    earlier = int((record.cases.runs < earlier_runs).sum())
    if earlier_runs < 0 or len(record.cases) - earlier >= _LIMITS.stale_cases:
        return False
    # A warning that was always rare may well have no case in so many runs.
    expected = earlier * _LIMITS.stale_runs / max(1, earlier_runs)
    return earlier < _LIMITS.min_runs or expected >= CONFIG.estimation.min_runs


def is_futile(record: Precision) -> bool:
    """Whether the latest runs that heeded it have gone wrong about as often as those that did not.

    This needs no flagged case, so it works where the whole fleet obeys.
    """
    is_recent = np.arange(len(record.runs)) >= len(record.runs) - CONFIG.drift.recent_runs
    recent, earlier = record.peers.among(is_recent), record.peers.among(~is_recent)
    if min(len(recent), len(earlier)) < CONFIG.drift.min_followers:
        return False
    rise, gap = recent.rate - earlier.rate, record.cases.rate - earlier.rate
    error = CONFIG.estimation.max_spread * math.sqrt(1 / len(recent) + 1 / len(earlier))
    return rise >= (1 - _SHARES.negligible) * gap and rise >= _Z.sure * error
