"""Tests stored rules on the episodes in some files, for the `check` command."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from datetime import UTC, datetime

from hardwon.consolidators.retest import Retest, retest_rules
from hardwon.schemas.counters import Counters
from hardwon.schemas.directions import UNSET, Directions
from hardwon.schemas.memory import Memory
from hardwon.schemas.messages import StreamKey
from hardwon.streams.batches import in_chunks, pack
from hardwon.streams.dedup import Deduplicator
from hardwon.streams.ingest.validate import ValidRecord
from hardwon.streams.processor.episode_store import EpisodeStore
from hardwon.streams.processor.outcome_join import OutcomeJoin
from hardwon.streams.state.store import SqliteState, scratch_database

_DEDUP_CAPACITY = 1_000_000
_CHUNK_BYTES = 4 << 20


def retest(
    models: Sequence[Memory], records: Iterable[ValidRecord], directions: Directions = UNSET
) -> Iterator[Retest]:
    """Deduplicate the records and join their outcomes as `learn` would, then test each rule."""
    by_streams: defaultdict[tuple[StreamKey, ...], list[Memory]] = defaultdict(list)
    for model in models:
        topics = model.served_topics
        by_streams[tuple(model.stream._replace(topic=topic) for topic in topics)].append(model)
    wanted_keys = {key for keys in by_streams for key in keys}
    now, counters = datetime.now(UTC), Counters()
    with closing(scratch_database()) as connection:
        state = SqliteState(connection)
        seen = {key: Deduplicator(state, f"seen/{key.id}", _DEDUP_CAPACITY) for key in wanted_keys}
        wanted = (record._replace(images=()) for record in records if record.key in wanted_keys)
        for chunk in in_chunks(wanted, lambda record: len(record.json), _CHUNK_BYTES):
            for batch in pack((record.key, record.row(now)) for record in chunk):
                rows = seen[batch.key].new_rows(batch.rows, counters)
                OutcomeJoin(state, batch.key, counters).add(rows, seen[batch.key].has_seen, now)
                seen[batch.key].remember(rows)
        for key in wanted_keys:
            OutcomeJoin(state, key, counters).correct()
        for keys, own in by_streams.items():
            kept = (row for key in keys for _, row in EpisodeStore(state, key).read())
            yield from retest_rules(own, kept, directions)
