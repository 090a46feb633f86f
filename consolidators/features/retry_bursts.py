"""Finds retry bursts: one agent running one task the same way, again and again, within minutes."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence

from msgspec import json
from xxhash import xxh32_intdigest

from hardwon.consolidators.config import CONFIG
from hardwon.schemas.normalized import NormalizedEpisode

_BURSTS = CONFIG.retry_bursts
_COUNTER = re.compile(rb"\d[0-9a-f-]*")

Numbered = tuple[int, NormalizedEpisode]
"""An episode, after its row number in the stream."""
_Streak = tuple[tuple[Hashable, Hashable], list[int]]
"""A job and a way of doing it, with the places of the runs that did so one after another."""


def without_retry_bursts(numbered: Sequence[Numbered]) -> list[Numbered]:
    """Keep only the first run of each burst."""
    episodes = [episode for _, episode in numbered]
    jobs = [(e.agent, e.task_id or e.task) for e in episodes]
    times = [e.time.timestamp() if e.time else None for e in episodes]
    # The actions alone are far quicker to compare, and mostly rule bursts out.
    rough = [(e.success, *[step.action for step in e.steps]) for e in episodes]
    if all(len(places) < _BURSTS.min_length for _, places in _streaks(jobs, rough, times)):
        return list(numbered)
    retries = retries_among(jobs, [(e.success, signature_of(e)) for e in episodes], times)
    return [pair for place, pair in enumerate(numbered) if place not in retries]


def retries_among(
    jobs: Sequence[Hashable], ways: Sequence[Hashable], times: Sequence[float | None]
) -> set[int]:
    """The places of the runs of each burst, but for its first. A job is an agent and a task.

    Where there are few ways to do a task, like runs follow each other by chance, and are evidence
    all the same. So a streak is a burst only if it is too long to be chance in this stream.
    """
    streaks = _streaks(jobs, ways, times)
    if not (long := [streak for streak in streaks if len(streak[1]) >= _BURSTS.min_length]):
        return set()
    runs_of_job = Counter(job for (job, _), _ in streaks)
    runs_of_way = Counter(way for way, _ in streaks)
    # Among streaks that other runs of their job came before or after, how many go on?
    repeat_rate = sum(len(places) > 1 for (job, _), places in streaks if runs_of_job[job] > 1)
    retries = set()
    for way, places in long:
        share = (runs_of_way[way] - 1) / runs_of_job[way[0]]
        # Streaks alternate, so a way that starts half of them may be nearly all of the runs.
        chance = max(repeat_rate / len(streaks), min(2 * share, _BURSTS.max_repeat_chance))
        if len(streaks) * chance ** (len(places) - 1) < _BURSTS.false_alarm:
            retries.update(places[1:])
    return retries


def signature_of(episode: NormalizedEpisode) -> int:
    """The same for two runs that differ only in counters, times, request ids and replies."""
    steps = episode.steps
    given = json.encode([episode.context, episode.text, [step.args for step in steps]])
    details = [part.rstrip(b"abcdef-") for part in _COUNTER.split(given)]
    taken = [step.action if step.error is None else [step.action] for step in steps]
    exact = json.encode([taken, [attachment.regions for attachment in episode.attachments]])
    return xxh32_intdigest(b"".join([exact, *details]))


def _streaks(
    jobs: Sequence[Hashable], ways: Sequence[Hashable], times: Sequence[float | None]
) -> list[_Streak]:
    streaks: list[_Streak] = []
    latest: dict[Hashable, tuple[float | None, Hashable, list[int]]] = {}
    sizes, pause = Counter(jobs), _BURSTS.max_pause.total_seconds()
    for place, (job, own_way, time) in enumerate(zip(jobs, ways, times, strict=True)):
        way = own_way if sizes[job] >= _BURSTS.min_length else place
        before, way_before, places = latest.get(job) or (None, None, [])
        if way != way_before or not (time is None or before is None or abs(time - before) <= pause):
            places = []
            streaks.append(((job, way), places))
        places.append(place)
        latest[job] = time, way, places
    return streaks
