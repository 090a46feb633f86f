"""Drops the rows, the Experiences and the images that are older than the settings allow."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from hardwon.schemas.memory import SOURCE_KINDS, LedgerEntry, Marker, Memory, experience_id
from hardwon.schemas.messages import StreamKey
from hardwon.schemas.normalized import read_normalized
from hardwon.schemas.state import EXPIRED
from hardwon.streams.processor.eraser import Archive
from hardwon.streams.processor.stream_state import StreamStore


def apply_retention(streams: StreamStore, ledger: Archive, now: datetime) -> None:
    """No memory is derived again: a lesson outlives the episodes that taught it."""
    for key in streams:
        if days := streams.policy.evidence_days:
            _expire_rows(streams, key, now - timedelta(days=days))
        if days := streams.policy.experience_days:
            entries = list(_expire_experiences(ledger(key.id), now - timedelta(days=days), now))
            streams.output.write(entries)
            streams.images(key).record_removals(entries)
            _expire_citations(streams, key, {entry.memory_id for entry in entries})


def _expire_rows(streams: StreamStore, key: StreamKey, cutoff: datetime) -> None:
    """An old row stays until a job has seen it."""
    read_to = streams.get(key).read_to

    def unless_old(number: int, row: bytes) -> bytes:
        is_seen = number < read_to or key.is_a_pool
        is_old = is_seen and (read_normalized(row).effective_time or cutoff) < cutoff
        return b"" if is_old else row

    dropped = streams.episodes(key).rewrite(unless_old)
    streams.output.counters.add("erased", 0 if key.is_a_pool else dropped, label="old_rows")
    streams.features(key).expire(cutoff, read_to)
    streams.images(key).prune()


def _expire_experiences(
    ledger: Sequence[LedgerEntry], cutoff: datetime, now: datetime
) -> Iterator[LedgerEntry]:
    last: dict[str, LedgerEntry] = {}
    for entry in sorted(ledger, key=lambda entry: entry.record.version):
        old = entry.record
        if isinstance(old, Memory) and old.kind in SOURCE_KINDS and old.valid_from < cutoff:
            last[old.id] = entry
            yield entry.removed("expired", None, now)
    for id, entry in last.items():
        marker = Marker(
            memory=id,
            version=entry.record.version,
            replaced_by=[],
            reason="expired",
            detail="it was older than experience_days",
            valid_at=now,
            recorded_at=now,
        )
        yield LedgerEntry(tenant=entry.tenant, team=entry.team, owner=entry.owner, record=marker)


def _expire_citations(streams: StreamStore, key: StreamKey, experiences: set[str]) -> None:
    """Mark the Experiences as expired, so that no later job writes them again."""
    if experiences:
        stream = streams.get(key)
        for episode, (_, success) in stream.knowledge.cited.items():
            if experience_id(key.id, episode) in experiences:
                stream.knowledge.cited[episode] = EXPIRED, success
        streams.put(key, stream)
