"""The values of one field. Each distinct one is kept once, and so is searched once."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hardwon.schemas.rule import as_text, canonical

Mask = NDArray[np.bool_]
Positions = NDArray[np.int64]
Floats = NDArray[np.float64]


_WORTH_A_QUERY = 1_000


class Column:
    """`places` are the steps or the runs that have the field, and `codes` their values."""

    def __init__(self, cells: Iterable[tuple[int, Any]]) -> None:
        self._code_of: dict[object, int] = {}
        self.values: list[Any] = []
        places, codes = [], []
        for place, value in cells:
            if value is None:
                continue
            code = self._code_of.setdefault(_key(value), len(self.values))
            if code == len(self.values):
                self.values.append(value)
            places.append(place)
            codes.append(code)
        self.places: Positions = np.array(places, dtype=np.int64)
        self.codes: Positions = np.array(codes, dtype=np.int64)

    def __len__(self) -> int:
        return len(self.places)

    @cached_property
    def lowered(self) -> list[str]:
        """The distinct values, as text in lower case."""
        return [as_text(value).lower() for value in self.values]

    @cached_property
    def _searchable(self) -> pl.Series:
        return pl.Series(self.lowered, dtype=pl.String)

    @cached_property
    def numbers(self) -> Floats:
        """The value at each place, or NaN where that is no number."""
        return np.array([_as_number(value) for value in self.values], dtype=float)[self.codes]

    def equal_to(self, value: Any) -> Positions:
        places: Positions = self.places[self.codes == self._code_of.get(_key(value), -1)]
        return places

    def containing(self, phrase: str) -> Positions:
        phrase = phrase.lower()
        if len(self.values) < _WORTH_A_QUERY:
            has_phrase = np.array([phrase in text for text in self.lowered], dtype=bool)
        else:
            has_phrase = self._searchable.str.contains(phrase, literal=True).to_numpy()
        places: Positions = self.places[has_phrase[self.codes]]
        return places

    def accepted_by(self, test: Callable[[Any], bool]) -> Positions:
        is_accepted = np.array([test(value) for value in self.values], dtype=bool)
        places: Positions = self.places[is_accepted[self.codes]]
        return places

    def holders(self, run_of: Positions) -> list[set[int]]:
        """For each distinct value, the runs that have it."""
        holders: list[set[int]] = [set() for _ in self.values]
        for code, run in zip(self.codes.tolist(), run_of[self.places].tolist(), strict=True):
            holders[code].add(run)
        return holders


def codes_of(labels: Sequence[object]) -> Positions:
    codes: dict[object, int] = {}
    return np.array([codes.setdefault(label, len(codes)) for label in labels], dtype=np.int64)


def marked(places: Positions, size: int) -> Mask:
    mask = np.zeros(size, dtype=bool)
    mask[places] = True
    return mask


def _key(value: Any) -> object:
    return value if isinstance(value, str) else (canonical(value),)


def _as_number(value: Any) -> float:
    return float(value) if type(value) in (int, float) and abs(value) < 1e100 else np.nan
