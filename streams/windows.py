"""Drops recent duplicates, counts each stream's rows, and says when to consolidate it."""

from dataclasses import dataclass

from hardwon.schemas.stream import Batch, StreamKey
from hardwon.schemas.tally import Tally
from hardwon.streams.dedup import Deduplicator
from hardwon.streams.state import State

_HORIZON = 20_000  # Only a first sieve. A stream's owner remembers further back.
_MOST_CACHED = 200_000

_SMALLEST_WINDOW = 10
_LARGEST_WINDOW = 5_000


def next_trigger(count: int) -> int:
    """The first total above `count` that fires. Windows grow by a quarter, to amortise mining."""
    total = 0
    while total <= count:
        window = max(_SMALLEST_WINDOW, total // 4)
        if window >= _LARGEST_WINDOW:
            return total + ((count - total) // _LARGEST_WINDOW + 1) * _LARGEST_WINDOW
        total += window
    return total


@dataclass
class _Open:
    opened_at: float
    last_row_at: float


class Windows:
    """Count triggers depend on the order of rows alone, and never on how they were batched."""

    def __init__(self, state: State, idle_seconds: float = 0, period_seconds: float = 0) -> None:
        self._seen = Deduplicator(state, "window", _HORIZON, _MOST_CACHED)
        self._idle, self._period = idle_seconds, period_seconds
        self._open: dict[StreamKey, _Open] = {}

    def add(self, batch: Batch, now: float, tally: Tally) -> list[Batch]:
        """Return the batch's new rows, cut wherever a trigger fires."""
        key, count = batch.key, self._seen.count(batch.key)
        rows = self._seen.keep_new(key, batch.rows, tally)
        forwarded = []
        while rows:
            room = next_trigger(count) - count
            taken, rows = rows[:room], rows[room:]
            count += len(taken)
            if len(taken) == room:
                self._open.pop(key, None)
                forwarded.append(Batch(key=key, rows=taken, trigger="count"))
            else:
                self._open.setdefault(key, _Open(now, now)).last_row_at = now
                forwarded.append(Batch(key=key, rows=taken))
        return forwarded

    def due(self, now: float) -> list[Batch]:
        """Close the windows that have gone quiet, or been open too long. A timer of 0 is off."""
        fired = []
        for key, window in list(self._open.items()):
            if self._idle and now - window.last_row_at >= self._idle:
                fired.append(Batch(key=key, rows=[], trigger="idle"))
            elif self._period and now - window.opened_at >= self._period:
                fired.append(Batch(key=key, rows=[], trigger="period"))
        for batch in fired:
            del self._open[batch.key]
        return fired
