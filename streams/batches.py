"""Groups rows into batches, and cuts batches to a size that one Kafka record can hold."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from msgspec import structs

from hardwon.schemas.messages import Batch, Row, StreamKey

T = TypeVar("T")

_ENVELOPE_BYTES = 500_000


def pack(rows: Iterable[tuple[StreamKey, Row]], arrived: float = 0) -> list[Batch]:
    """Return one batch for each stream, with its rows in order of arrival."""
    by_stream: defaultdict[StreamKey, list[Row]] = defaultdict(list)
    for key, row in rows:
        by_stream[key].append(row)
    return [Batch(key, stream_rows, None, arrived) for key, stream_rows in by_stream.items()]


def in_envelopes(batches: Iterable[Batch]) -> Iterator[list[Batch]]:
    """Yield the batches of each envelope. A split batch has its trigger on the last part."""

    def split(batch: Batch) -> Iterator[Batch]:
        *earlier, last = [*in_chunks(batch.rows, lambda row: row.size, _ENVELOPE_BYTES)] or [[]]
        yield from (structs.replace(batch, rows=rows, trigger=None) for rows in earlier)
        yield structs.replace(batch, rows=last)

    return in_chunks((part for b in batches for part in split(b)), batch_bytes, _ENVELOPE_BYTES)


def merged(first: object, second: object) -> Batch | None:
    """Return two batches of one stream as one, unless a job may have to run between them."""
    if not (isinstance(first, Batch) and isinstance(second, Batch)):
        return None
    if first.trigger or first.member or second.member or not first.rows:
        return None
    return Batch(first.key, first.rows + second.rows, second.trigger, first.arrived)


def batch_bytes(batch: Batch) -> int:
    """Estimate the encoded size of a batch."""
    key_bytes = sum(len(name or "") for name in batch.key)
    return 100 + key_bytes + sum([row.size for row in batch.rows])


def in_chunks(items: Iterable[T], size_of: Callable[[T], int], target: int) -> Iterator[list[T]]:
    """Yield non-empty chunks. Each ends with the item that brings it to the target size."""
    chunk: list[T] = []
    size = 0
    for item in items:
        chunk.append(item)
        size += size_of(item)
        if size >= target:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def batched(items: Iterable[T], count: int) -> Iterator[list[T]]:
    """Stands in for `itertools.batched`, which Python 3.11 lacks."""
    return in_chunks(items, lambda _: 1, count)
