"""Dictionary-encoded columns: each distinct value is kept once, and so is searched once."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
from msgspec import json

from hardwon.consolidators.stats import Floats, Mask, Positions
from hardwon.schemas.predicates import ValuePredicate, as_text

_MIN_SEARCHES_FOR_POLARS = 200_000

_encode = json.Encoder(order="sorted").encode


class Column:
    """`places` are the steps or the runs that have the field, and `codes` their values."""

    def __init__(self, values: list[Any], places: Sequence[int] | Positions | None = None) -> None:
        """Without `places`, the values are those of places 0, 1 and so on. None is left out."""
        self.places: Positions = np.asarray(
            np.arange(len(values)) if places is None else places, dtype=np.int64
        )
        if type(None) in (types := set(map(type, values))):
            self.places = self.places[[value is not None for value in values]]
            values = [value for value in values if value is not None]
        self._holders_of: dict[str, Positions] = {}
        self._is_text = types <= {str, type(None)}
        keys = values if self._is_text else [*map(_key, values)]
        self._code_of = dict(zip(dict.fromkeys(keys), count()))
        self.codes: Positions = np.fromiter(map(self._code_of.get, keys), np.int64, len(keys))
        firsts = {} if self._is_text else dict(zip(keys[::-1], values[::-1], strict=True))
        self.values: list[Any] = [
            *(self._code_of if self._is_text else map(firsts.get, self._code_of))
        ]

    def __len__(self) -> int:
        return len(self.places)

    @cached_property
    def lowered(self) -> list[str]:
        """The distinct values, as text in lower case."""
        return [*map(str.lower, self.values if self._is_text else map(as_text, self.values))]

    @cached_property
    def numbers(self) -> Floats:
        """The value at each place, or NaN where that is no number."""
        if self._is_text:
            return np.full(len(self), np.nan)
        return np.array([_as_number(value) for value in self.values], dtype=float)[self.codes]

    def equal_to(self, value: Any) -> Positions:
        places: Positions = self.places[self.codes == self._code_of.get(_key(value), -1)]
        return places

    def containing(self, phrase: str) -> Positions:
        phrase = phrase.lower()
        if (holders := self._holders_of.get(phrase)) is None:
            has_phrase = np.frombuffer(bytes([phrase in text for text in self.lowered]), bool)
        else:
            has_phrase = marked(holders, len(self.values))
        places: Positions = self.places[has_phrase[self.codes]]
        return places

    def search(self, phrases: Iterable[str]) -> None:
        """Prepares `containing` for many phrases in one pass, where that is quicker."""
        wanted = sorted({phrase.lower() for phrase in phrases} - {"", *self._holders_of})
        if len(wanted) * len(self.values) < _MIN_SEARCHES_FOR_POLARS:
            return
        import polars as pl

        found = (
            pl.DataFrame({"phrase": self.lowered})
            .select(pl.col("phrase").str.extract_many(wanted, overlapping=True))
            .with_row_index("code")
            .explode("phrase", empty_as_null=False)
            .group_by("phrase")
            .agg("code")
        )
        self._holders_of |= dict.fromkeys(wanted, np.empty(0, dtype=np.int64))
        for phrase, codes in zip(found["phrase"], found["code"], strict=True):
            self._holders_of[phrase] = codes.to_numpy().astype(np.int64)

    def accepted_by(self, test: ValuePredicate) -> Positions:
        if (test.equals, test.lt, test.gt) == (None, None, None):
            return self.containing(test.contains or "")
        if (test.contains, test.lt, test.gt) == (None, None, None):
            return self.equal_to(test.equals)
        is_accepted = np.array([test.accepts(value) for value in self.values], dtype=bool)
        places: Positions = self.places[is_accepted[self.codes]]
        return places

    def sample(self, characters: int, longest: int) -> "Column":
        """An evenly spread sample with about so many characters, each value cut at `longest`."""
        lengths = np.minimum(np.fromiter(map(len, self.lowered), np.int64), longest)
        if lengths.sum() <= characters:
            return self
        size = max(1, int(characters / lengths[self.codes].mean()))
        picked = distinct(np.linspace(0, len(self) - 1, size).astype(np.int64))
        return Column([self.values[code] for code in self.codes[picked]], self.places[picked])

    def holders(self, run_of: Positions) -> list[set[int]]:
        """For each distinct value, the runs that have it."""
        holders: list[set[int]] = [set() for _ in self.values]
        for code, run in zip(self.codes.tolist(), run_of[self.places].tolist(), strict=True):
            holders[code].add(run)
        return holders


def codes_of(labels: Sequence[object]) -> Positions:
    """A number for each label, the same for equal labels."""
    code_of = dict(zip(dict.fromkeys(labels), count()))
    return np.fromiter(map(code_of.get, labels), np.int64, len(labels))


def marked(places: Positions, size: int) -> Mask:
    """A mask that is true at these places."""
    mask = np.zeros(size, dtype=bool)
    mask[places] = True
    return mask


def distinct(numbers: Positions) -> Positions:
    """The distinct numbers, in order. Sorting is much faster than the hashing in `np.unique`."""
    numbers = np.sort(numbers)
    firsts: Positions = numbers[np.diff(numbers, prepend=numbers[:1] - 1) > 0]
    return firsts


def union(places: Iterable[Positions]) -> Positions:
    """The places that are in any of some sorted arrays, in order."""
    found = list(places) or [np.empty(0, dtype=np.int64)]
    return found[0] if len(found) == 1 else np.unique(np.concatenate(found))


def _key(value: Any) -> object:
    """The same for equal values: 2.0 is 2, but true is not 1."""
    return value if type(value) in (str, int, float) else _encode(value)


def _as_number(value: Any) -> float:
    return float(value) if type(value) in (int, float) and abs(value) < 1e100 else np.nan
