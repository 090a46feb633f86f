"""Packs rows into few batches, which spreads the cost that later stages pay for each record."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from hardwon.schemas.stream import Batch, Row, StreamKey

T = TypeVar("T")

_BATCH_CHARACTERS = 250_000


def pack(rows: Iterable[tuple[StreamKey, Row]]) -> Iterator[Batch]:
    """Each stream keeps its order of arrival."""
    waiting: defaultdict[StreamKey, list[Row]] = defaultdict(list)
    sizes: defaultdict[StreamKey, int] = defaultdict(int)
    for key, row in rows:
        waiting[key].append(row)
        sizes[key] += len(row.json)
        if sizes[key] >= _BATCH_CHARACTERS:
            del sizes[key]
            yield Batch(key=key, rows=waiting.pop(key))
    for key, rest in waiting.items():
        yield Batch(key=key, rows=rest)


def in_chunks(items: Iterable[T], size_of: Callable[[T], int], enough: int) -> Iterator[list[T]]:
    """Each chunk ends with the item that makes it large enough. None is empty."""
    chunk: list[T] = []
    size = 0
    for item in items:
        chunk.append(item)
        size += size_of(item)
        if size >= enough:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
