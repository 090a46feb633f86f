"""The moments of many runs in one table, and the features that detectors read at each."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from hardwon.consolidators.features.columns import distinct, marked
from hardwon.consolidators.features.moment import (
    FINISH,
    MOMENT_KINDS,
    REPEATED,
    WITH_ARGS,
    Feature,
    Name,
    Reader,
    is_read_at,
    moments_of,
)
from hardwon.consolidators.features.step_table import StepTable
from hardwon.consolidators.stats import Mask, Positions
from hardwon.schemas.normalized import NormalizedEpisode


class Clause(NamedTuple):
    """A test of the values that one feature has at a moment."""

    name: Name
    values: Collection[Hashable] = ()
    needs: Literal["one_of", "another", "none_of"] = "another"
    """By default, and with no values, it only needs the feature to be there."""

    def accepts(self, features: Mapping[Name, Collection[Hashable]]) -> bool:
        if (own := features.get(self.name)) is None:
            return self.needs == "none_of"
        if self.needs == "another":
            return any(value not in self.values for value in own)
        return any(value in self.values for value in own) == (self.needs == "one_of")


def one_of(name: Name, *values: Hashable) -> Clause:
    return Clause(name, values, "one_of")


class MomentTable:
    """A row for each row of the step table, and after those, a row for each run's finish."""

    def __init__(self, episodes: Sequence[NormalizedEpisode], steps: StepTable) -> None:
        self._episodes, self._steps = episodes, len(steps)
        self.run: Positions = np.concatenate([steps.run, np.arange(len(episodes))])
        self.position: Positions = np.concatenate([steps.position, steps.lengths])
        self.is_finish: Mask = np.arange(len(self.run)) >= len(steps)
        self.failed: Mask = self.of_steps(steps.failed)
        self._read: dict[Reader, dict[Name, dict[Any, Positions]]] = {}

    def __len__(self) -> int:
        return len(self.run)

    def of_steps(self, steps: Mask) -> Mask:
        """A mask of steps as a mask of moments."""
        return np.concatenate([steps, np.zeros(len(self._episodes), dtype=bool)])

    def runs_with(self, moments: Mask) -> Mask:
        return marked(self.run[moments], len(self._episodes))

    def first_in_each_run(self, moments: Mask) -> Positions:
        """The first of these moments in each run that has one, in the order of the runs."""
        rows = np.flatnonzero(moments)
        return rows[np.unique(self.run[rows], return_index=True)[1]]

    def where(self, read: Reader, clauses: Iterable[Clause]) -> Mask:
        """The moments at which every clause accepts the reader's features."""
        mask = np.ones(len(self), dtype=bool)
        for name, values, needs in clauses:
            found = np.zeros(len(self), dtype=bool)
            for value, rows in self._features(read).get(name, {}).items():
                if (value in values) != (needs == "another"):
                    found[rows] = True
            mask &= ~found if needs == "none_of" else found
        return mask

    def common(self, read: Reader, tag: str, least: int) -> Iterator[tuple[Name, list[Any]]]:
        """Each name that starts with the tag, with the values that so many runs have.

        The values come most common first. A name with none is left out.
        """
        for name, own in self._features(read).items():
            if name[0] == tag:
                often = {v: rows for v, rows in own.items() if len(rows) >= least}
                runs = {v: len(distinct(self.run[rows])) for v, rows in often.items()}
                if values := [value for value in runs if runs[value] >= least]:
                    yield name, sorted(values, key=lambda value: -runs[value])

    def values(self, read: Reader, name: Name) -> Mapping[Any, Positions]:
        """The rows at which a feature has each of its values."""
        return self._features(read).get(name, {})

    def read(self, readers: Iterable[Reader]) -> None:
        """Several readers at once share one pass over the runs, and what a moment works out."""
        found = [(r, defaultdict[Feature, list[int]](list)) for r in readers if r not in self._read]
        by_kind = {
            kind: [(read, rows) for read, rows in found if is_read_at(read, kind)]
            for kind in MOMENT_KINDS
        }
        step = 0
        for finish, episode in enumerate(self._episodes if found else (), self._steps):
            for place, moment in moments_of(episode):
                if place is None:
                    row, kind = finish, FINISH
                else:
                    row, step = step, step + 1
                    kind = WITH_ARGS * bool(moment.args) + REPEATED * (
                        moment.action in moment.calls
                    )
                for read, rows in by_kind[kind]:
                    for feature in read(moment):
                        rows[feature].append(row)
        for read, rows in found:
            by_name = self._read[read] = {}
            for (name, value), own in rows.items():
                by_name.setdefault(name, {})[value] = np.array(own)

    def _features(self, read: Reader) -> dict[Name, dict[Any, Positions]]:
        if read not in self._read:
            self.read([read])
        return self._read[read]
