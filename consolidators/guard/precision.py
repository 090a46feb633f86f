"""Measures how often flagged moments go wrong, against other runs that stood at the same point."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.features.columns import distinct
from hardwon.consolidators.features.episode_table import NEVER, EpisodeTable
from hardwon.consolidators.stats import Floats, Mask, Positions
from hardwon.consolidators.stats.estimate import UNKNOWN, Estimate, likelihood_ratio_error
from hardwon.schemas.memory import Evidence, Prediction, Side

_STAGES = [1, 2, 3, 4, 6, 8, 11, 16, 24, 36, 54, 80]
"""The positions at which a run enters a new stage. Runs in one stage stand at the same point."""
_PRIOR_CASES = 2


@dataclass(frozen=True)
class Cases:
    """Some runs, in order, each with the share of its moments in question that went wrong."""

    runs: Positions
    wrong: Floats

    def __len__(self) -> int:
        return len(self.runs)

    @property
    def rate(self) -> float:
        return float(self.wrong.mean()) if len(self) else 0.0

    def among(self, runs: Mask) -> "Cases":
        return Cases(self.runs[runs[self.runs]], self.wrong[runs[self.runs]])


class Precision:
    """The record of some flags as predictions of one thing. Each run counts once."""

    def __init__(
        self, runs: EpisodeTable, prediction: Prediction, flagged: Mask, occasions: Mask
    ) -> None:
        """The masks are of `runs.moments`. The `occasions` that are not flagged are the peers."""
        self.runs, self.prediction, self._occasions = runs, prediction, occasions
        self._known, self._wrong = results_at(runs, prediction)
        self.flagged = flagged & self._known
        self.cases = self._by_run(self.flagged)

    def of(self, flagged: Mask) -> "Precision":
        """The record of other flags, among the same occasions."""
        return Precision(self.runs, self.prediction, flagged, self._occasions)

    def is_precise(self, least: float, threshold: float) -> bool:
        """Whether so many flags came true, and clearly more than is usual at that point."""
        cases, limits = self.cases, CONFIG.warnings
        if len(cases) < limits.min_runs or cases.rate < least or not self.excess.is_known:
            return False
        is_unusual = 1 - cases.rate <= limits.success_ratio * (1 - self.usual.mean())
        return bool(is_unusual) and self.excess.log_e_value >= threshold

    def evidence(self) -> Evidence:
        """As for a rule, each side counts what went right, so a warning's effect is negative."""

        def side(cases: Cases) -> Side:
            return Side(episodes=len(cases), successes=round(len(cases) * (1 - cases.rate)))

        runs, flagged = self.runs, self.cases.runs
        high, low = (round(max(-1.0, min(1.0, -end)), 3) for end in self.excess.interval)
        return Evidence(
            with_=side(self.cases),
            without=side(self.peers),
            effect=round(-self.excess.effect, 3),
            interval=(low, high),
            adjusted_for=["point in the run"],
            agents=len(distinct(runs.agents[flagged])),
            tasks=len(distinct(runs.tasks[flagged])),
        )

    @property
    def has_like_peers(self) -> bool:
        """Whether enough runs had the same occasion and chose otherwise."""
        return self._peers[1]

    @cached_property
    def peers(self) -> Cases:
        return self._by_run(self._peers[0])

    @cached_property
    def usual(self) -> Floats:
        """For each case, how often its peers at the same stage went wrong.

        Failing runs are longer, so a late flag is compared only with other late moments.
        """
        moments, peers = self.runs.moments, self._peers[0]
        stages = np.searchsorted(_STAGES, moments.position[peers], side="right")
        counts, sums = (
            np.bincount(stages, part, len(_STAGES) + 1) for part in (None, self._wrong[peers])
        )
        rates = [self.peers.rate]
        for count, total in zip(counts.tolist(), sums.tolist(), strict=True):
            rates.append((total + _PRIOR_CASES * rates[-1]) / (count + _PRIOR_CASES))
        flagged_at = moments.position[moments.first_in_each_run(self.flagged)]
        return np.array(rates[1:])[np.searchsorted(_STAGES, flagged_at, side="right")]

    @cached_property
    def excess(self) -> Estimate:
        """How much more often the cases went wrong than their peers at the same point."""
        if not (len(self.cases) and len(self.peers)):
            return UNKNOWN
        rates = np.array([self.cases.rate, self.usual.mean()])
        effect, sizes = float(rates[0] - rates[1]), np.array([len(self.cases), len(self.peers)])
        return Estimate(effect, likelihood_ratio_error(effect, rates, sizes))

    @cached_property
    def _peers(self) -> tuple[Mask, bool]:
        moments, others = self.runs.moments, self._known & ~self.flagged
        if self.prediction == "failure":  # A run that has been flagged is no longer a peer.
            flagged_at = np.full(len(self.runs), NEVER)
            flagged_at[self.cases.runs] = moments.position[moments.first_in_each_run(self.flagged)]
            others &= moments.position < flagged_at[moments.run]
        alike = others & self._occasions
        are_enough = bool(moments.runs_with(alike).sum() >= CONFIG.warnings.min_runs)
        return alike if are_enough else others, are_enough

    def _by_run(self, moments: Mask) -> Cases:
        of_runs = self.runs.moments.run[moments]
        counts, sums = (np.bincount(of_runs, part) for part in (None, self._wrong[moments]))
        runs = np.flatnonzero(counts)
        return Cases(runs, sums[runs] / counts[runs])


def results_at(runs: EpisodeTable, prediction: Prediction) -> tuple[Mask, Mask]:
    """The moments for which the prediction can be scored, and those for which it came true."""
    moments = runs.moments
    if prediction == "step_error":
        return ~moments.is_finish, moments.failed
    return (runs.failed | runs.succeeded)[moments.run], runs.failed[moments.run]
