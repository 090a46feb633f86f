"""Chooses the episodes that a topic sends to its pool, and reads them back in the pool's job."""

from collections.abc import Sequence

from msgspec import json, structs
from xxhash import xxh32_intdigest

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.features.retry_bursts import Numbered
from hardwon.schemas.messages import Row, StreamKey
from hardwon.schemas.normalized import NormalizedEpisode

_LIMITS = CONFIG.pooling


def rows_for_pool(
    key: StreamKey, numbered: Sequence[Numbered], sent: Sequence[int]
) -> tuple[list[Row], list[int]]:
    """The sampled rows that are new or have a new outcome, and the next value for `sent`.

    A row keeps the identity that it has in its topic, so that its tombstone stops the copy too.
    """
    sampled = [e for number, e in numbered if _is_sampled(number) and (e.steps or e.outcome)]
    judged = [episode for episode in sampled if episode.outcome]
    latest = {e.id: e for own in (judged, sampled) for e in own[-_LIMITS.whole_rows :]}
    marks = {id: xxh32_intdigest(json.encode([id, e.outcome])) for id, e in latest.items()}
    known = set(sent)
    rows = [
        Row(key.identity_of(id), marks[id], json.encode(_copy_of(episode)))
        for id, episode in latest.items()
        if marks[id] not in known
    ]
    return rows, list(marks.values())


def pooled_episodes(numbered: Sequence[Numbered]) -> list[Numbered]:
    """The last copy of each episode, by time. Its number is its time, in milliseconds.

    Topics send in bursts, so in order of arrival each new topic would look like a change.
    """
    last = {(episode.topic, episode.id): episode for _, episode in numbered}
    timed = [(int(t.timestamp() * 1_000), e) for e in last.values() if (t := e.effective_time)]
    return sorted(timed[-_LIMITS.max_rows :], key=lambda pair: pair[0])


def _is_sampled(number: int) -> bool:
    """The first rows all are. After those, the chance falls as it does in reservoir sampling."""
    return xxh32_intdigest(number.to_bytes(8)) % (number + 1) < _LIMITS.whole_rows


def _copy_of(episode: NormalizedEpisode) -> NormalizedEpisode:
    """Only what the detectors read, and the facts, by which an erasure knows a subject's values.

    The topic has already judged the outcome by its scores.
    """
    outcome = episode.outcome and structs.replace(episode.outcome, scores={}, note=None)
    return structs.replace(episode, outcome=outcome, metrics={}, text=None, attachments=[])
