"""Runs the change detector on each lesson as episodes arrive, and notes new tools and errors.

It decides nothing. An alarm only brings discovery forward, so it can be quick and rough.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.confirmation.featurise import OUTCOMES, Featuriser, Side
from hardwon.consolidators.confirmation.novelty import note_novelty
from hardwon.consolidators.features.targets import measure_outcome
from hardwon.consolidators.stats import Floats, Positions
from hardwon.consolidators.stats.changepoint import fall_scan
from hardwon.schemas.memory import Evidence, Memory
from hardwon.schemas.messages import StreamKey
from hardwon.schemas.metrics import Count
from hardwon.schemas.normalized import NormalizedEpisode, NormalizedRecord
from hardwon.schemas.rule import STEP_ERROR, SUCCESS, Rule
from hardwon.schemas.state import MemoryState
from hardwon.schemas.tracking import Baseline, Monitor, TrackedHypothesis, Tracking

_RECORDS_BETWEEN_CHECKS = 25
_SCANNED_RUNS = 200
_MAX_AWAITED = 1_000
_FOLLOWERS, _OTHERS = 0, 1
_RATES = (SUCCESS, STEP_ERROR)

_LIMITS = CONFIG.drift
_KEPT_RUNS = _LIMITS.recent_runs + _SCANNED_RUNS


class Observation(NamedTuple):
    alarm: int | None
    """The number of records read up to the alarm, if any. The rest were not observed."""
    counts: dict[Count, float]
    """The amount to add to each metric."""


class _Readings(NamedTuple):
    """How well some runs did, each with its side of a lesson and the place of its record."""

    places: Positions
    sides: Positions
    values: Floats


def start_monitor(
    key: StreamKey, featuriser: Featuriser, tracking: Tracking, live: Sequence[MemoryState]
) -> Monitor:
    active = {state.memory.id: state.memory for state in live if state.memory.status == "active"}
    lessons = [(one, active[one.memory]) for one in tracking.hypotheses if one.memory in active]
    found = [_baseline(featuriser, one, _benefit_of(memory)) for one, memory in lessons]
    found += [] if tracking.is_young else [_baseline(featuriser, None, _LIMITS.topic_fall)]
    baselines = [baseline for baseline in found if baseline]
    # A false alarm costs a job, and a job costs more as the stream grows.
    threshold = math.log(max(len(featuriser.runs), 100) * max(1, len(baselines)))
    monitor = Monitor(tracking.discovered_at, threshold, baselines)
    _note_awaited(monitor, key, featuriser, _tracked_by(monitor, tracking), len(featuriser.runs))
    return monitor


def observe(
    monitor: Monitor,
    key: StreamKey,
    tracking: Tracking,
    records: Sequence[NormalizedRecord],
    featuriser: Featuriser,
) -> Observation:
    """Moves the monitor over some records, in place. `featuriser` has the episodes among them."""
    tracked = _tracked_by(monitor, tracking)
    is_an_episode = np.array([isinstance(record, NormalizedEpisode) for record in records])
    awaited, places = dict(monitor.awaited), np.flatnonzero(is_an_episode)
    _note_awaited(monitor, key, featuriser, tracked, len(places), most=None)
    late = _late_readings(monitor, key, tracking, records, tracked)
    readings = [_readings(featuriser, one, places, late[n]) for n, one in enumerate(tracked)]
    departures = [*map(_departures, monitor.baselines, readings)]

    first = _RECORDS_BETWEEN_CHECKS - monitor.position % _RECORDS_BETWEEN_CHECKS
    checks = np.arange(first, len(records) + 1, _RECORDS_BETWEEN_CHECKS)
    evidence = np.zeros(len(checks))
    for baseline, own, new in zip(monitor.baselines, readings, departures, strict=True):
        if len(checks):
            evidence = np.maximum(evidence, _scan(baseline, new, own.places.searchsorted(checks)))
    alarm = next(iter(checks[evidence >= monitor.threshold].tolist()), None)
    taken = alarm or len(records)

    counts = defaultdict[Count, float](float)
    for one, baseline, own, new in zip(
        tracked, monitor.baselines, readings, departures, strict=True
    ):
        _advance(baseline, new[own.places < taken])
        followed = own.values[(own.places < taken) & (own.sides == _FOLLOWERS)]
        if one and one.target in _RATES and len(followed):
            counts["predictions"] += len(followed)
            counts["promised"] += len(followed) * baseline.expected[_FOLLOWERS]
            counts["delivered"] += float(followed.sum())
    episodes = int(is_an_episode[:taken].sum())
    monitor.awaited = awaited
    _note_awaited(monitor, key, featuriser, tracked, episodes)
    for record in (r for r in records[:taken] if not isinstance(r, NormalizedEpisode)):
        monitor.awaited.pop(key.identity_of(record.episode), None)
    note_novelty(monitor, tracking, featuriser.runs, episodes)
    monitor.position, monitor.records = monitor.position + taken, monitor.records + taken
    monitor.reports += taken - episodes
    monitor.threshold *= _LIMITS.monitor_back_off if alarm else 1
    return Observation(alarm, counts)


def _tracked_by(monitor: Monitor, tracking: Tracking) -> list[TrackedHypothesis | None]:
    by_number = {one.number: one for one in tracking.hypotheses}
    return [None if b.hypothesis is None else by_number[b.hypothesis] for b in monitor.baselines]


def _benefit_of(memory: Memory) -> float:
    if memory.skill:
        return memory.skill.followed.level - CONFIG.skills.failing_rate
    return abs(memory.evidence.effect) if isinstance(memory.evidence, Evidence) else 0


def _sides(featuriser: Featuriser, tracked: TrackedHypothesis | None) -> Iterator[Side]:
    """The runs that follow a lesson, and then the others. More of each value is better."""
    if tracked is None:
        yield Side(np.ones(len(featuriser.runs), bool), featuriser.sample(SUCCESS).values)
        return
    sides, direction = featuriser.sides(tracked), featuriser.sample(tracked.target).direction
    is_a_mistake = isinstance(tracked.subject, Rule) and tracked.subject.effect == "hurts"
    for side in reversed(sides) if is_a_mistake else sides:
        yield Side(side.runs, direction * side.values)


def _baseline(
    featuriser: Featuriser, tracked: TrackedHypothesis | None, benefit: float
) -> Baseline | None:
    is_current = featuriser.runs.row_numbers >= (tracked.since if tracked else 0)
    followers, *rest = recent = [
        side.values[is_current & ~np.isnan(side.values)][-_LIMITS.recent_runs :]
        for side in _sides(featuriser, tracked)
    ]
    if benefit <= 0 or not len(followers):
        return None
    level, values = float(followers.mean()), np.concatenate(recent)
    others = float(rest[0].mean()) if rest and len(rest[0]) else level - benefit
    is_a_rate = tracked is None or tracked.target in _RATES
    least = _LIMITS.min_spread if is_a_rate else CONFIG.shares.substantial * benefit
    spread, number = max(float(values.std()), least), tracked.number if tracked else None
    as_expected = np.zeros(min(len(values), _KEPT_RUNS), "<f4")
    return Baseline(number, (level, others), benefit, spread, as_expected.tobytes())


def _note_awaited(
    monitor: Monitor,
    key: StreamKey,
    featuriser: Featuriser,
    tracked: Sequence[TrackedHypothesis | None],
    episodes: int,
    most: int | None = _MAX_AWAITED,
) -> None:
    """Remembers the sides of the first so many episodes, where they have no outcome yet."""
    runs = featuriser.runs.episodes[:episodes]
    unjudged = [run for run, e in enumerate(runs) if not (e.outcome and e.outcome.is_given)]
    if not (unjudged := unjudged[-most:] if most else unjudged):
        return
    sides = [
        ((number, place), side.runs.tolist())
        for number, one in enumerate(tracked)
        if one is None or one.target in OUTCOMES
        for place, side in enumerate(_sides(featuriser, one))
    ]
    for run in unjudged:
        if own := [side for side, members in sides if members[run]]:
            monitor.awaited[key.identity_of(runs[run].id)] = own
    if most and len(monitor.awaited) > most:
        monitor.awaited = dict(list(monitor.awaited.items())[-most:])


def _late_readings(
    monitor: Monitor,
    key: StreamKey,
    tracking: Tracking,
    records: Sequence[NormalizedRecord],
    tracked: Sequence[TrackedHypothesis | None],
) -> list[list[tuple[int, int, float]]]:
    """For each baseline, the readings of the outcomes that came on their own."""
    readings: list[list[tuple[int, int, float]]] = [[] for _ in tracked]
    for place, record in enumerate(records):
        if not isinstance(record, NormalizedEpisode):
            outcome = tracking.directions.resolve(record.outcome)
            for number, side in monitor.awaited.pop(key.identity_of(record.episode), []):
                one = tracked[number]
                if (value := measure_outcome(outcome, one.target if one else SUCCESS)) is not None:
                    readings[number].append((place, side, value))
    return readings


def _readings(
    featuriser: Featuriser,
    tracked: TrackedHypothesis | None,
    places: Positions,
    late: list[tuple[int, int, float]],
) -> _Readings:
    parts = [np.array(late, dtype=float).reshape(-1, 3).T]
    for number, side in enumerate(_sides(featuriser, tracked)):
        is_known = ~np.isnan(side.values)
        parts.append(np.array([places, np.full(len(places), number), side.values])[:, is_known])
    found = np.hstack(parts)
    found = found[:, np.argsort(found[0], kind="stable")]
    return _Readings(found[0].astype(np.int64), found[1].astype(np.int64), found[2])


def _departures(baseline: Baseline, readings: _Readings) -> Floats:
    """They are negative while followers do worse than expected, or others do better."""
    shifts = (readings.values - np.array(baseline.expected)[readings.sides]) / baseline.spread
    shifts = shifts.clip(-_LIMITS.monitor_max_shift, _LIMITS.monitor_max_shift)
    departures: Floats = np.where(readings.sides == _OTHERS, -shifts, shifts)
    return departures.astype(np.float32).astype(float)  # As they are stored.


def _scan(baseline: Baseline, new: Floats, ends: Positions) -> Floats:
    """The log likelihood ratio of a fall, after each of these counts of the new departures."""
    latest = np.frombuffer(baseline.latest, "<f4")
    padding = np.zeros(_KEPT_RUNS - len(latest))
    scores = np.concatenate([padding, latest, new])
    information = np.concatenate([padding, np.ones(len(latest) + len(new))])
    # The first increment of each window sums up the runs that the others are compared with.
    edges = ends[:, None] + np.append(0, np.arange(_LIMITS.recent_runs, _KEPT_RUNS + 1))
    sums, counts = (np.diff(np.append(0, part.cumsum())[edges]) for part in (scores, information))
    sizes, z = fall_scan(sums, counts, _LIMITS.min_fallen_runs)
    is_large = sizes * baseline.spread >= CONFIG.shares.negligible * baseline.benefit
    evidence: Floats = np.where(is_large, z, 0).max(axis=1) ** 2 / 2
    return evidence


def _advance(baseline: Baseline, new: Floats) -> None:
    departures = np.concatenate([np.frombuffer(baseline.latest, "<f4"), new])
    baseline.latest = departures[-_KEPT_RUNS:].astype("<f4").tobytes()
