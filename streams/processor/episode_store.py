"""Stores a stream's episodes, and chooses those that a job sees."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from cramjam import zstd

from hardwon.schemas.messages import StreamKey
from hardwon.schemas.normalized import read_header
from hardwon.streams.batches import in_chunks
from hardwon.streams.processor.older_sample import is_sampled, of_todays_fleet
from hardwon.streams.state.row_table import NumberedRow, RowTable
from hardwon.streams.state.segment_log import Segment, SegmentLog
from hardwon.streams.state.store import ListableState

MAX_ROWS = 10_000
_MAX_BYTES = 32_000_000
_SEGMENT_BYTES = 256 << 10


class JoinBuffers(NamedTuple):
    """The records that wait in the outcome join. The field names are prefixes of state keys."""

    awaiting: RowTable
    """Episodes with no outcome, by their identity."""
    early: RowTable
    """Outcomes whose episode has not arrived, by the episode's identity and their writer."""
    corrections: RowTable
    """Outcomes for episodes that no longer await one, keyed alike. The next job applies them."""

    @classmethod
    def of(cls, state: ListableState, key: StreamKey | None) -> "JoinBuffers":
        """Return the buffers of one stream, or with no key, those of all streams."""
        return cls(*(RowTable(state, f"{t}/{key.id}/" if key else f"{t}/") for t in cls._fields))


class EpisodeStore:
    """The window of the latest episodes, older judged ones, and a sample of all the older ones.

    A row that is removed from the window is left empty, so that the others keep their numbers.
    """

    def __init__(self, state: ListableState, key: StreamKey) -> None:
        self._window = SegmentLog(state, f"rows/{key.id}")
        self._judged = RowTable(state, f"judged/{key.id}/")
        self._sampled = RowTable(state, f"sampled/{key.id}/")
        self.join_buffers = JoinBuffers.of(state, key)

    def __len__(self) -> int:
        return min(len(self._window), MAX_ROWS)

    def __iter__(self) -> Iterator[bytes]:
        """Yield every stored row, the window's newest first. A later copy is the more recent."""
        yield from (row for _, row in self._in_window())
        for table in (self._sampled, *self.join_buffers, self._judged):
            yield from (row for _, _, row in table.items())

    @property
    def start(self) -> int:
        """The approximate number of the oldest row of the window that a job sees."""
        return self.end - len(self)

    @property
    def end(self) -> int:
        """The number of the next episode."""
        return self._window.end

    def add(self, rows: Sequence[bytes]) -> None:
        for chunk in in_chunks(rows, len, _SEGMENT_BYTES):
            segment = Segment(len(chunk), sum(map(len, chunk)), _compress(chunk))
            for first, content in self._window.append(segment, MAX_ROWS, _MAX_BYTES):
                for number, row in self._sample_of(enumerate(_decompress(content), first)):
                    judged = self._judged.get(name := _row_name(number))
                    self._sampled.put(name, number, judged[1] if judged else row)

    def put_judged(self, number: int, row: bytes) -> None:
        """Store a copy that overrides the window's copy, and may outlast it."""
        self._judged.put(name := _row_name(number), number, row)
        if number < self.start and self._sampled.get(name):
            self._sampled.put(name, number, row)

    def read(self) -> list[NumberedRow]:
        """Return the rows that a job sees, oldest first, however they were batched.

        Older judged episodes take up the room that the window's unjudged episodes leave.
        """
        stored = list(self._in_window())
        rows = dict(_within_limits(iter(stored)))
        start, has_older = min(rows, default=self.end), False
        for name in self._judged.names():
            if int(name) < start:
                has_older = True
            elif found := self._judged.get(name):
                rows[found[0]] = found[1]
        if has_older:
            rows |= _within_limits(self._all_judged(rows, start))
        older = [*stored[self.end - start :], *((n, row) for _, n, row in self._sampled.items())]
        older = [pair for pair in self._sample_of(older) if pair[0] not in rows]
        older = [self._judged.get(_row_name(number)) or (number, row) for number, row in older]
        return sorted(pair for pair in (*rows.items(), *of_todays_fleet(older, rows)) if pair[1])

    def episodes(self) -> dict[int, bytes]:
        """Return the latest copy of each episode that a job may yet see, by number."""
        rows = {number: row for _, number, row in self._sampled.items()}
        rows |= {number: row for number, row in self._in_window() if row}
        return rows | {number: row for _, number, row in self._judged.items()}

    def replace(self, rows: Mapping[int, bytes]) -> None:
        """Replace some of the rows that `episodes` returned."""
        judged = {number for number in rows if self._judged.get(_row_name(number))}
        for number in (number for number in rows if self._sampled.get(_row_name(number))):
            self._sampled.put(_row_name(number), number, rows[number])
        for number in judged:
            self.put_judged(number, rows[number])
        if rows.keys() - judged:
            self._rewrite_window(lambda n, row: row if n in judged else rows.get(n, row))

    def prune(self) -> None:
        """Delete the judged episodes that are too old for any job to see, and thin the sample."""
        for name in self._sampled.names():
            if not is_sampled(int(name), self.end, len(self)):
                self._sampled.delete(name)
        start, names = self.end - len(self._window), self._judged.names()
        if names and int(names[0]) < start:
            newest_first = ((number, row) for _, number, row in self._judged.items())
            start = min(start, *(number for number, _ in _within_limits(newest_first)))
            for name in (name for name in names if int(name) < start):
                self._judged.delete(name)

    def rewrite(self, change: Callable[[int, bytes], bytes]) -> int:
        """Pass every stored row and its number to `change`. Return how many records changed."""
        changed: set[int | bytes] = set()

        def tracked(number: int, row: bytes) -> bytes:
            if (new := change(number, row)) != row:
                changed.add(number if number >= 0 else row)
            return new

        self._rewrite_window(tracked)
        for table in (self._sampled, *self.join_buffers, self._judged):
            table.rewrite(tracked)
        return len(changed)

    def _sample_of(self, rows: Iterable[NumberedRow]) -> list[NumberedRow]:
        end, window = self.end, len(self)
        return [(number, row) for number, row in rows if row and is_sampled(number, end, window)]

    def _in_window(self) -> Iterator[NumberedRow]:
        number = self.end
        for content in self._window.newest_first():
            for row in reversed(_decompress(content)):
                yield (number := number - 1), row

    def _all_judged(self, window: Mapping[int, bytes], start: int) -> Iterator[NumberedRow]:
        yield from [pair for pair in window.items() if pair[1] and read_header(pair[1]).is_judged]
        for name in reversed(self._judged.names()):
            if int(name) < start and (found := self._judged.get(name)):
                yield found

    def _rewrite_window(self, change: Callable[[int, bytes], bytes]) -> None:
        def change_segment(first: int, content: bytes) -> bytes:
            rows = _decompress(content)
            new = [row and change(number, row) for number, row in enumerate(rows, first)]
            return content if new == rows else _compress(new)

        self._window.rewrite(change_segment)


def _within_limits(rows: Iterator[NumberedRow]) -> Iterator[NumberedRow]:
    size = 0
    for count, (number, row) in enumerate(rows):
        size += len(row)
        if count == MAX_ROWS or size > _MAX_BYTES:
            return
        yield number, row


def _row_name(number: int) -> str:
    return f"{number:015}"


def _compress(rows: Sequence[bytes]) -> bytes:
    return bytes(zstd.compress(b"\n".join([*rows, b""]), level=1))


def _decompress(content: bytes) -> list[bytes]:
    return bytes(zstd.decompress(content)).split(b"\n")[:-1]
