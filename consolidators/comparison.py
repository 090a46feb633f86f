"""Compares success with and without a behaviour, like with like.

The estimate is the behaviour's coefficient in a linear model of success that also has a term for
each task, each agent and each context value. Those terms are removed from both sides once, after
which any number of behaviours can be compared by a dot product each.
"""

import copy
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hardwon.consolidators.runs import Mask, Positions, Runs, canonical

Floats = NDArray[np.float64]

LEAST_RUNS = 10
"""The fewest runs that each side of a comparison may have."""

_LEAST_CONTRAST = 2.0  # The variation left after adjusting: that of four matched pairs.
_LIKELY_EFFECT = 0.3  # The spread of effects to which the sequential test is most alert.
_MOST_TERMS = 300
_LEAST_RUNS_PER_CONTEXT = 5
_BLOCK = 128


@dataclass(frozen=True)
class Estimate:
    """A difference in the chance of success, and its standard error."""

    effect: float
    error: float

    @property
    def z(self) -> float:
        return self.effect / self.error

    @property
    def interval(self) -> tuple[float, float]:
        return self.effect - 1.96 * self.error, self.effect + 1.96 * self.error

    @property
    def strength(self) -> float:
        """The log of a normal-mixture likelihood ratio against no effect.

        Where there is none, the ratio has a chance of about 1/k of ever reaching k, however often
        a growing stream is looked at. A fixed p-value has no such bound.
        """
        shrink = 1 / (1 + (_LIKELY_EFFECT / self.error) ** 2)
        return round(0.5 * math.log(shrink) + 0.5 * (1 - shrink) * self.z**2, 6)


NO_CONTRAST = Estimate(0.0, math.inf)


class Comparison:
    """Some runs, with task, agent and context taken out of their outcomes."""

    def __init__(self, runs: Runs, among: Mask) -> None:
        self.among = among
        self._strata = _task_strata(runs.tasks[among])
        self._stratum_count = len(np.unique(self._strata))
        self._basis: Floats = np.empty((len(self._strata), 0))
        self._outcome = self._centre(runs.success[among, None])[:, 0]
        self.adjusted_for = ["task"] if self._stratum_count > 1 else []
        rivals: dict[str, Sequence[Mask | Floats]] = {
            "agent": _indicators(runs.agents[among].tolist(), least=2),
            "context": _context_terms(runs, among),
        }
        for name, terms in rivals.items():
            if self._absorb(terms[:_MOST_TERMS]):
                self.adjusted_for.append(name)

    def given(self, columns: Sequence[Mask | Floats]) -> "Comparison":
        """The same comparison with more held equal, such as the rules already chosen."""
        narrower = copy.copy(self)
        narrower._absorb([column[self.among] for column in columns])
        return narrower

    def estimate(self, behaviour: Mask | Floats) -> Estimate:
        return self.estimates([behaviour])[0]

    def estimates(self, behaviours: Sequence[Mask | Floats]) -> list[Estimate]:
        return [
            estimate
            for start in range(0, len(behaviours), _BLOCK)
            for estimate in self._estimate_block(behaviours[start : start + _BLOCK])
        ]

    def gains(self, behaviour: Mask) -> Floats:
        """What each run puts into the estimate. Their sum has the sign of the effect."""
        return self._residuals(behaviour[self.among, None])[:, 0] * self._outcome

    def _estimate_block(self, behaviours: Sequence[Mask | Floats]) -> Iterator[Estimate]:
        x = self._residuals(np.column_stack([column[self.among] for column in behaviours]))
        y, size = self._outcome, len(self._outcome)
        freedom = size - self._stratum_count - self._basis.shape[1]
        squares = x * x
        for gain, contrast, noise in zip(y @ x, squares.sum(0), (y * y) @ squares, strict=True):
            if freedom < LEAST_RUNS or contrast < _LEAST_CONTRAST or y @ y < 1e-9:
                yield NO_CONTRAST
                continue
            # Both variances assume no effect, so a lucky streak cannot shrink its own error.
            variance = max(noise * size, contrast * (y @ y)) / freedom
            yield Estimate(float(gain / contrast), math.sqrt(variance) / float(contrast))

    def _absorb(self, columns: Sequence[Mask | Floats]) -> bool:
        """Take these columns out of the outcome. Return whether they held anything new."""
        if not columns or not len(self._strata):
            return False
        fresh = self._residuals(np.column_stack(columns))
        sizes, directions = np.linalg.eigh(fresh.T @ fresh)
        kept = sizes > 1e-6
        basis = fresh @ (directions[:, kept] / np.sqrt(sizes[kept]))
        self._basis = np.hstack([self._basis, basis])
        self._outcome = self._outcome - basis @ (basis.T @ self._outcome)
        return bool(kept.any())

    def _residuals(self, columns: NDArray[np.generic]) -> Floats:
        centred = self._centre(columns)
        return centred - self._basis @ (self._basis.T @ centred)

    def _centre(self, columns: NDArray[np.generic]) -> Floats:
        """Subtract each task's mean. Tasks can be too many to have a column each."""
        values = columns.astype(np.float64)
        if not len(values):
            return values
        table = pl.DataFrame(values, orient="row").with_columns(task=self._strata)
        means = table.group_by("task").mean().sort("task")
        centred: Floats = values - means.drop("task").to_numpy()[self._strata]
        return centred


class Comparisons:
    """Builds the comparison for each population once."""

    def __init__(self, runs: Runs) -> None:
        self.runs = runs
        self._built: dict[bytes, Comparison] = {}

    def among(self, population: Mask) -> Comparison:
        key = np.packbits(population).tobytes()
        if key not in self._built:
            self._built[key] = Comparison(self.runs, population)
        return self._built[key]


def _task_strata(tasks: Positions) -> Positions:
    """A stratum for each repeated task, and one for all that ran once."""
    repeated = np.where(np.bincount(tasks)[tasks] > 1, tasks, -1)
    return np.unique(repeated, return_inverse=True)[1].astype(np.int64)


def _indicators(labels: Sequence[object], least: int) -> list[Mask]:
    common = [label for label, count in Counter(labels).most_common(_MOST_TERMS) if count >= least]
    codes = {label: code for code, label in enumerate(common)}
    coded = np.array([codes.get(label, -1) for label in labels])
    return [coded == code for code in range(len(common))]


def _context_terms(runs: Runs, among: Mask) -> list[Mask | Floats]:
    contexts = [runs.episodes[run].context for run in np.flatnonzero(among)]
    keys = Counter(key for context in contexts for key in context)
    terms: list[Mask | Floats] = []
    for key, _ in keys.most_common(_MOST_TERMS // 10):
        values = [context.get(key) for context in contexts]
        numbers = np.array([_as_number(value) for value in values])
        if len(set(numbers[~np.isnan(numbers)].tolist())) > 8:
            # A quantity: its rank, and a step at each fifth.
            ranks = np.searchsorted(np.sort(numbers), numbers) / len(numbers)
            terms += [ranks, *(ranks >= fifth / 5 for fifth in range(1, 5))]
        else:
            terms += _indicators([canonical(v) for v in values], _LEAST_RUNS_PER_CONTEXT)
    return terms


def _as_number(value: Any) -> float:
    is_number = type(value) in (int, float) and abs(value) < 1e300
    return float(value) if is_number else math.nan
