"""Chooses the older episodes that discovery reads beside the latest ones: a sample by time."""

from collections.abc import Mapping, Sequence

from msgspec import Struct, json
from xxhash import xxh32_intdigest

from hardwon.schemas.normalized import Writer
from hardwon.schemas.tracking import HORIZON_ROWS
from hardwon.streams.state.row_table import NumberedRow

_WINDOWS_PER_SAMPLE = 10


class _Sender(Struct, frozen=True):
    agent: str | None = None
    writer: Writer | None = None


_read_sender = json.Decoder(_Sender).decode


def is_sampled(number: int, end: int, window: int) -> bool:
    """Whether a row is the one that stands for its stretch of the stream.

    The stretches double as the stream grows, and each keeps the row of one of its halves. So the
    sample only ever loses rows, and has at most a tenth as many as the window.
    """
    if number < end - HORIZON_ROWS:
        return False
    doublings = (_WINDOWS_PER_SAMPLE * min(end, HORIZON_ROWS) // (window + 1)).bit_length()
    for level in range(doublings):
        half = number >> level
        if xxh32_intdigest((half >> 1).to_bytes(8), level) & 1 != half & 1:
            return False
    return True


def of_todays_fleet(older: Sequence[NumberedRow], latest: Mapping[int, bytes]) -> list[NumberedRow]:
    """An agent or a writer that has left could never confirm a new lesson, and would hold it up."""
    senders = {_read_sender(row) for row in latest.values() if row} if older else set()
    return [(number, row) for number, row in older if _read_sender(row) in senders]
