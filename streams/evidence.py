"""The latest rows of one stream, which are all that its jobs see."""

from collections.abc import Sequence

from cramjam import zstd

from hardwon.schemas.stream import StreamKey
from hardwon.streams.chunk_log import Chunk, ChunkLog
from hardwon.streams.packing import in_chunks
from hardwon.streams.state import State

MOST_ROWS = 10_000
_MOST_BYTES = 32_000_000
_CHUNK_BYTES = 256 << 10


class Evidence:
    def __init__(self, state: State, key: StreamKey) -> None:
        self._log = ChunkLog(state, f"rows/{key.id}")

    def __len__(self) -> int:
        return min(len(self._log), MOST_ROWS)

    def add(self, rows: Sequence[bytes]) -> None:
        for some in in_chunks(rows, len, _CHUNK_BYTES):
            content = bytes(zstd.compress(b"\n".join([*some, b""]), level=1))
            self._log.append(Chunk(len(some), sum(map(len, some)), content), MOST_ROWS, _MOST_BYTES)

    def read(self) -> tuple[int, list[bytes]]:
        """The number of the oldest row, and the rows. Neither depends on how they were added."""
        rows: list[bytes] = []
        size = 0
        for content in self._log.newest_first():
            rows += reversed(bytes(zstd.decompress(content)).split(b"\n")[:-1])
        for count, row in enumerate(rows):
            size += len(row)
            if count == MOST_ROWS or size > _MOST_BYTES:
                del rows[count:]
                break
        return self._log.end - len(rows), rows[::-1]
