"""Notices the tools and the errors that a stream's last discovery has not seen."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.confirmation.featurise import hash_of
from hardwon.consolidators.features.episode_table import EpisodeTable
from hardwon.consolidators.features.error_templates import template_of
from hardwon.schemas.tracking import Monitor, Tracking

_MAX_KNOWN = 2_000
_MAX_COUNTED = 200


def known_features(runs: EpisodeTable, earlier: Collection[int]) -> list[int]:
    """What the runs have, the most common first, and then what earlier discoveries had."""
    holders = _holders(runs)
    common = sorted(holders, key=lambda feature: -len(holders[feature]))
    return list(dict.fromkeys([*common, *earlier]))[:_MAX_KNOWN]


def note_novelty(monitor: Monitor, tracking: Tracking, runs: EpisodeTable, episodes: int) -> None:
    """Counts what is new in the first so many runs, and sets `has_news` once that is common."""
    if monitor.has_news or not tracking.known:
        return
    known, counts = set(tracking.known), monitor.novel
    for feature, holders in _holders(runs).items():
        if feature not in known and (count := sum(run < episodes for run in holders)):
            counts[feature] = counts.pop(feature, 0) + count
    monitor.has_news = max(counts.values(), default=0) >= CONFIG.discovery.novel_runs
    monitor.novel = dict(list(counts.items())[-_MAX_COUNTED:])


def _holders(runs: EpisodeTable) -> dict[int, Collection[int]]:
    """By the hash of each tool and of each kind of error, the runs that have it."""
    steps, errors = runs.steps, defaultdict[str, set[int]](set)
    failed = np.flatnonzero(steps.failed)
    for row, run in zip(failed.tolist(), steps.run[failed].tolist(), strict=True):
        errors[f"{steps.all[row].action}\n{template_of(steps.all[row])}"].add(run)
    tools = zip(steps.actions.values, steps.actions.holders(steps.run), strict=True)
    return {hash_of(name) >> 32: holders for name, holders in (*tools, *errors.items())}
