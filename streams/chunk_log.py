"""An append-only list in key-value state. No write grows with the length of the list."""

import zlib
from collections.abc import Iterator, Sequence

from hardwon.schemas.stored import FORMAT_VERSION, Stored, require_readable
from hardwon.streams.packing import in_chunks
from hardwon.streams.state import State

_CHUNK_BYTES = 256 << 10


class _Head(Stored):
    first_chunk: int = 0
    next_chunk: int = 0
    start: int = 0
    end: int = 0


class ChunkLog:
    """Items are lines of text, numbered from the first that was ever appended."""

    def __init__(self, state: State, name: str) -> None:
        self._state, self._name = state, name
        stored = state.get(name)
        self._head = _Head.model_validate_json(stored) if stored else _Head()

    @property
    def end(self) -> int:
        """How many items were ever appended."""
        return self._head.end

    def append(self, items: Sequence[str]) -> None:
        head = self._head
        for chunk in in_chunks(items, len, _CHUNK_BYTES):
            packed = bytes([FORMAT_VERSION]) + zlib.compress("\n".join(chunk).encode(), level=1)
            self._state.put(f"{self._name}/{head.next_chunk}", packed)
            head.next_chunk += 1
            head.end += len(chunk)
            self._state.put(self._name, head.to_bytes())

    def newest_first(self) -> Iterator[str]:
        for number in reversed(range(self._head.first_chunk, self._head.next_chunk)):
            yield from reversed(self._read(number))

    def keep_last(self, count: int) -> list[str]:
        """Delete the chunks that hold none of the last `count` items, and return their items."""
        head = self._head
        dropped: list[str] = []
        while head.end - head.start > count and head.first_chunk < head.next_chunk - 1:
            oldest = self._read(head.first_chunk)
            if head.end - head.start - len(oldest) < count:
                break
            dropped += oldest
            self._state.put(f"{self._name}/{head.first_chunk}", None)
            head.first_chunk += 1
            head.start += len(oldest)
            self._state.put(self._name, head.to_bytes())
        return dropped

    def _read(self, number: int) -> list[str]:
        # A window's state is not written atomically, so a crash may leave a chunk missing.
        packed = self._state.get(f"{self._name}/{number}")
        if not packed:
            return []
        require_readable(packed[0])
        return zlib.decompress(packed[1:]).decode().split("\n")
