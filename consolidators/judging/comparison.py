"""Compares a target with and without a behaviour, like with like.

The estimate is the behaviour's coefficient in a linear model of the target that also has a term
for each task, each agent and each context value. Those terms are removed from both sides once,
after which any number of behaviours can be compared by a dot product each.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hardwon.consolidators.asking.phrases import LEAST_RUNS
from hardwon.consolidators.judging.estimate import NO_CONTRAST, Estimate
from hardwon.consolidators.tables.cases import Cases
from hardwon.consolidators.tables.columns import Floats, Mask, Positions
from hardwon.consolidators.tables.runs import Runs

LEAST_CONTRAST = 2.0
"""The variation in a behaviour that must be left after adjusting: that of four matched pairs."""

_MOST_TERMS = 300
_LEAST_RUNS_PER_CONTEXT = 5
_FEW_NUMBERS = 8
_BLOCK_CELLS = 500_000

Terms = Sequence[Mask | Floats]


class Comparison:
    """Some cases, with task, agent and context taken out of their outcomes."""

    def __init__(self, cases: Cases, among: Mask) -> None:
        self.cases, self.among = cases, among
        self.run = cases.run[among]
        self._has_repeats = cases.count_runs(among) < len(self.run)
        self._strata = _task_strata(cases.runs.tasks[self.run])
        self._sizes = np.bincount(self._strata)
        self._by_stratum = np.argsort(self._strata, kind="stable")
        self._basis: Floats = np.empty((len(self.run), 0))
        self.outcome = self._centre(cases.goodness[among, None])[:, 0]
        """What is left of each case's goodness."""
        self.adjusted_for = ["task"] if len(self._sizes) > 1 else []
        self._absorb(_indicators(cases.runs.agents[self.run], least=2), "agent")
        self._absorb(_context_terms(cases.runs, self.run)[:_MOST_TERMS], "context")

    @property
    def variance(self) -> float:
        return float(self.outcome @ self.outcome) / max(1, self._freedom)

    @property
    def _freedom(self) -> int:
        return int(len(self.run) - len(self._sizes) - self._basis.shape[1])

    def given(self, columns: Terms, name: str | None = None) -> "Comparison":
        """The same comparison with more held equal, such as the rules already chosen."""
        narrower = copy.copy(self)
        narrower._absorb([column[self.among] for column in columns], name)
        return narrower

    def estimate(self, behaviour: Mask | Floats) -> Estimate:
        return self.estimates([behaviour])[0]

    def estimates(self, behaviours: Terms) -> list[Estimate]:
        block = max(1, _BLOCK_CELLS // max(1, len(self.run)))
        return [
            estimate
            for start in range(0, len(behaviours), block)
            for estimate in self._estimate_block(behaviours[start : start + block])
        ]

    def residual(self, behaviour: Mask) -> Floats:
        """What is left of a behaviour in each case."""
        return self._residuals(behaviour[self.among, None])[:, 0]

    def sums_by(self, group_of_run: Positions, behaviour: Mask) -> tuple[Floats, Floats]:
        """Each group's gain and contrast. An effect is the one over the other."""
        groups, x = group_of_run[self.run], self.residual(behaviour)
        size = int(group_of_run.max()) + 1
        gains, contrasts = (np.bincount(groups, part, size) for part in (x * self.outcome, x * x))
        return gains.astype(float), contrasts.astype(float)

    def _estimate_block(self, behaviours: Terms) -> Iterator[Estimate]:
        x = self._residuals(np.column_stack([column[self.among] for column in behaviours]))
        y, freedom, squares = self.outcome, self._freedom, x * x
        total = float(y @ y)
        sums = ((y @ x).tolist(), squares.sum(0).tolist(), ((y * y) @ squares).tolist())
        for behaviour, gain, contrast, noise in zip(behaviours, *sums, strict=True):
            if freedom < LEAST_RUNS or contrast < LEAST_CONTRAST or total < 1e-9:
                yield NO_CONTRAST
            elif self._has_repeats:
                yield self._counting_runs(behaviour.astype(bool), gain / contrast, contrast)
            else:
                # Both variances assume no effect, so a lucky streak cannot shrink its own error.
                variance = max(noise * len(y), contrast * total) / freedom
                yield Estimate(gain / contrast, math.sqrt(variance) / contrast)

    def _counting_runs(self, taken: Mask, effect: float, contrast: float) -> Estimate:
        """The steps of one run are not independent, so each side is only as large as its runs.

        Errors can be too rare for a normal curve, so the error is that of a likelihood ratio.
        """
        share = float(taken[self.among].mean())
        kept = min(1.0, contrast / (len(self.run) * share * (1 - share)))
        sizes = kept * np.array([self.cases.count_runs(self.among & s) for s in (taken, ~taken)])
        rates = np.clip(self._through + effect * np.array([1 - share, -share]), 1e-9, 1 - 1e-9)
        pooled = float(sizes @ rates / sizes.sum())
        surprises = rates * np.log(rates / pooled) + (1 - rates) * np.log(
            (1 - rates) / (1 - pooled)
        )
        deviance = 2 * float(sizes @ surprises)
        if deviance < 0.01:
            return Estimate(effect, max(abs(effect), math.sqrt(0.25 * float((1 / sizes).sum()))))
        return Estimate(effect, abs(effect) / math.sqrt(deviance))

    @cached_property
    def _through(self) -> float:
        return float(self.cases.values[self.among].mean())

    def _absorb(self, columns: Terms, name: str | None) -> None:
        """Take these columns out of the outcome, and note their name if they held anything new."""
        if not columns or not len(self.run):
            return
        fresh = self._residuals(np.column_stack(columns))
        sizes, directions = np.linalg.eigh(fresh.T @ fresh)
        kept = sizes > 1e-6
        basis = fresh @ (directions[:, kept] / np.sqrt(sizes[kept]))
        self._basis = np.hstack([self._basis, basis])
        self.outcome = self.outcome - basis @ (basis.T @ self.outcome)
        if name and kept.any():
            self.adjusted_for = [*self.adjusted_for, name]

    def _residuals(self, columns: NDArray[np.generic]) -> Floats:
        centred = self._centre(columns)
        return centred - self._basis @ (self._basis.T @ centred)

    def _centre(self, columns: NDArray[np.generic]) -> Floats:
        """Subtract each task's mean. Tasks can be too many to have a column each."""
        values = columns.astype(np.float64)
        if not len(values):
            return values
        sums = np.add.reduceat(values[self._by_stratum], np.cumsum(self._sizes) - self._sizes)
        centred: Floats = values - (sums / self._sizes[:, None])[self._strata]
        return centred


class Comparisons:
    """Builds the comparison for each population once."""

    def __init__(self, cases: Cases, least_runs: int = LEAST_RUNS) -> None:
        self.cases, self.runs, self._least_runs = cases, cases.runs, least_runs
        self.believed: list[Mask] = []
        """The cases that had the behaviour of each rule that is held."""
        self._built: dict[bytes, Comparison] = {}

    def among(self, population: Mask) -> Comparison:
        key = np.packbits(population).tobytes()
        if key not in self._built:
            self._built[key] = Comparison(self.cases, population)
        return self._built[key]

    def estimate(self, population: Mask, behaviour: Mask) -> Estimate:
        """Unknown unless each side has enough runs."""
        if not self.has_both_sides(population, behaviour):
            return NO_CONTRAST
        return self.among(population).estimate(behaviour)

    def has_both_sides(self, population: Mask, behaviour: Mask) -> bool:
        sides = (population & side for side in (behaviour, ~behaviour))
        return all(self.cases.count_runs(side) >= self._least_runs for side in sides)


def _task_strata(tasks: Positions) -> Positions:
    """A stratum for each repeated task, and one for all that ran once."""
    repeated = np.where(np.bincount(tasks)[tasks] > 1, tasks, -1)
    return np.unique(repeated, return_inverse=True)[1].astype(np.int64)


def _indicators(codes: Positions, least: int) -> list[Mask]:
    counts = np.bincount(codes)
    common = np.argsort(-counts, kind="stable")[:_MOST_TERMS]
    return [codes == code for code in common if least <= counts[code] < len(codes)]


def _context_terms(runs: Runs, members: Positions) -> list[Mask | Floats]:
    terms: list[Mask | Floats] = []
    for key in runs.context_keys:
        column = runs.context(key)
        numbers, codes = np.full(len(runs), np.nan), np.zeros(len(runs), dtype=np.int64)
        numbers[column.places], codes[column.places] = column.numbers, column.codes + 1
        numbers = numbers[members]
        if len(np.unique(numbers[~np.isnan(numbers)])) > _FEW_NUMBERS:
            # A quantity: its rank, and a step at each fifth.
            ranks = np.searchsorted(np.sort(numbers), numbers) / len(numbers)
            terms += [ranks, *(ranks >= fifth / 5 for fifth in range(1, 5))]
        else:
            terms += _indicators(codes[members], _LEAST_RUNS_PER_CONTEXT)
    return terms
