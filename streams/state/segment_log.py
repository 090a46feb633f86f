"""An append-only log in key-value state. No write grows with the length of the log."""

import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

from hardwon.schemas.stored import unversioned, versioned
from hardwon.streams.state.store import State

_MERGE_BELOW_BYTES = 4 << 10
_LOG_HEADER = struct.Struct("<5q")
_SEGMENT_HEADER = struct.Struct("<2q")


class Segment(NamedTuple):
    """Small segments are merged by concatenating their contents, which must allow that."""

    items: int
    size: int
    """The size of the items before any compression."""
    content: bytes


class SegmentLog:
    """Items are numbered from the first that was ever appended. `end` is the next number."""

    def __init__(self, state: State, name: str) -> None:
        self._state, self._name = state, name
        stored = state.get(name)
        header: tuple[int, ...] = _LOG_HEADER.unpack(unversioned(stored)) if stored else (0,) * 5
        self._first_segment, self._next_segment, self._start, self.end, self._size = header

    def __len__(self) -> int:
        return self.end - self._start

    def append(
        self, segment: Segment, max_items: int, max_size: float = float("inf")
    ) -> list[tuple[int, bytes]]:
        """Append, then delete the oldest segments while the rest still reach either limit.

        Returns the first item number and the content of each segment that it has deleted.
        """
        self.end += segment.items
        self._size += segment.size
        last = self._read(self._next_segment - 1)
        if 0 < len(last.content) < _MERGE_BELOW_BYTES:
            self._next_segment -= 1
            segment = Segment(
                last.items + segment.items, last.size + segment.size, last.content + segment.content
            )
        self._write(self._next_segment, segment)
        self._next_segment += 1
        deleted = list(self._truncate(max_items, max_size))
        header = self._first_segment, self._next_segment, self._start, self.end, self._size
        self._state.put(self._name, versioned(_LOG_HEADER.pack(*header)))
        return deleted

    def clear(self) -> None:
        """Delete the whole log. This object must not be used again."""
        for number in range(self._first_segment, self._next_segment):
            self._state.put(f"{self._name}/{number}", None)
        if self._next_segment:
            self._state.put(self._name, None)

    def newest_first(self) -> Iterator[bytes]:
        for number in reversed(range(self._first_segment, self._next_segment)):
            yield self._read(number).content

    def rewrite(self, change: Callable[[int, bytes], bytes]) -> None:
        """`change` gets a segment's first item number and content, and must keep its item count."""
        first = self._start
        for number in range(self._first_segment, self._next_segment):
            segment = self._read(number)
            if (content := change(first, segment.content)) != segment.content:
                self._write(number, segment._replace(content=content))
            first += segment.items

    def _write(self, number: int, segment: Segment) -> None:
        stored = versioned(_SEGMENT_HEADER.pack(segment.items, segment.size) + segment.content)
        self._state.put(f"{self._name}/{number}", stored)

    def _truncate(self, max_items: int, max_size: float) -> Iterator[tuple[int, bytes]]:
        while len(self) > max_items or self._size > max_size:
            oldest = self._read(self._first_segment)
            if len(self) - oldest.items < max_items and self._size - oldest.size < max_size:
                return
            if self._first_segment == self._next_segment - 1:
                self._start, self._size = self.end - oldest.items, oldest.size
                return
            self._state.put(f"{self._name}/{self._first_segment}", None)
            yield self._start, oldest.content
            self._first_segment += 1
            self._start += oldest.items
            self._size -= oldest.size

    def _read(self, number: int) -> Segment:
        # A window's state is not written atomically, so a crash may leave a segment missing.
        if not (stored := self._state.get(f"{self._name}/{number}")):
            return Segment(0, 0, b"")
        body = unversioned(stored)
        items, size = _SEGMENT_HEADER.unpack_from(body)
        return Segment(items, size, bytes(body[_SEGMENT_HEADER.size :]))
