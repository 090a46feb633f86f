"""The features of many episodes as a Polars frame, and its stored form, which is Arrow IPC."""

from collections.abc import Iterator, Sequence
from io import BytesIO

import polars as pl

from hardwon.consolidators.confirmation.featurise import Columns

_TYPES: dict[str, type[pl.DataType]] = {
    "number": pl.Int64,
    "identity": pl.UInt64,
    "time": pl.Float64,
    "agent": pl.UInt64,
    "task": pl.UInt64,
    "signature": pl.UInt32,
    "header": pl.String,
    "steps": pl.UInt32,
    "errors": pl.UInt16,
}


def frame_of(pieces: Sequence[Columns]) -> pl.DataFrame:
    """The rows of each piece in turn. A feature that a piece lacks is null there."""
    columns = []
    for name in dict.fromkeys(name for piece in pieces for name in piece):
        values = [v for piece in pieces for v in piece.get(name) or [None] * len(piece["number"])]
        columns.append(pl.Series(name, values, _type_of(name)))
    return pl.DataFrame(columns)


def upsert(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """One row for each episode, in order, with the last value that any frame gives each feature.

    Features for an episode that has none of its own, such as one that was erased, are dropped.
    """
    rows = pl.concat([pl.DataFrame(schema=_TYPES), *frames], how="diagonal")
    if rows["number"].n_unique() < len(rows):
        rows = rows.group_by("number").agg(pl.all().last(ignore_nulls=True))
    return rows.filter(pl.col("identity").is_not_null()).sort("number")


def split(frame: pl.DataFrame, size: int) -> Iterator[tuple[int, pl.DataFrame]]:
    """The rows of each segment or block of that size, after its number."""
    for (number,), rows in frame.group_by(pl.col("number") // size, maintain_order=True):
        yield number, rows


def to_bytes(frame: pl.DataFrame) -> bytes:
    frame.rechunk().write_ipc(file := BytesIO(), compression="zstd")
    return file.getvalue()


def from_bytes(stored: bytes) -> pl.DataFrame:
    return pl.read_ipc(stored, memory_map=False)


def _type_of(name: str) -> type[pl.DataType]:
    if name.startswith("context."):
        return pl.UInt16
    return _TYPES.get(name, pl.Float64 if name.endswith((".with", ".without")) else pl.UInt8)
