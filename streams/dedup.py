"""Remembers the latest rows of each stream by their hashes, to drop those that come again."""

from collections.abc import Sequence

from hardwon.schemas.stream import Row, StreamKey
from hardwon.schemas.tally import Tally
from hardwon.streams.chunk_log import ChunkLog
from hardwon.streams.state import State


class Deduplicator:
    def __init__(self, state: State, name: str, horizon: int, most_cached: int) -> None:
        self._state, self._name = state, name
        self._horizon, self._most_cached = horizon, most_cached
        self._digests: dict[StreamKey, dict[int, int]] = {}
        self._cached = 0

    def count(self, key: StreamKey) -> int:
        """How many rows of the stream were ever new."""
        return self._log(key).end

    def keep_new(self, key: StreamKey, rows: Sequence[Row], tally: Tally) -> list[Row]:
        log = self._log(key)
        digests = self._digests_of(key, log)
        new = []
        for row in rows:
            if row.identity not in digests:
                digests[row.identity] = row.digest
                new.append(row)
            elif digests[row.identity] != row.digest:
                tally.add("conflicts")
        tally.add("duplicates", len(rows) - len(new))
        log.append([f"{row.identity:016x}{row.digest:016x}" for row in new])
        expired = log.keep_last(self._horizon)
        for item in expired:
            digests.pop(int(item[:16], 16), None)
        self._cached += len(new) - len(expired)
        return new

    def _log(self, key: StreamKey) -> ChunkLog:
        return ChunkLog(self._state, f"{self._name}/{key.id}")

    def _digests_of(self, key: StreamKey, log: ChunkLog) -> dict[int, int]:
        digests = self._digests.pop(key, None)
        if digests is None:
            digests = {int(item[:16], 16): int(item[16:], 16) for item in log.newest_first()}
            self._cached += len(digests)
        while self._digests and self._cached > self._most_cached:
            least_recent = next(iter(self._digests))
            self._cached -= len(self._digests.pop(least_recent))
        self._digests[key] = digests
        return digests
