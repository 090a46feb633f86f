"""Keeps count of what a topic's lessons would flag together, so that false alarms stay few."""

import numpy as np

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.features.episode_table import EpisodeTable
from hardwon.consolidators.stats import Mask
from hardwon.consolidators.stats.estimate import Estimate, likelihood_ratio_error
from hardwon.schemas.memory import Prediction


class Alarms:
    """The steps that are flagged as about to fail, or the runs that are flagged as failing."""

    def __init__(self, runs: EpisodeTable, prediction: Prediction) -> None:
        self._runs, self._of_steps = runs, prediction == "step_error"
        limits = CONFIG.warnings
        if self._of_steps:
            self._bad, self._good = runs.steps.failed, ~runs.steps.failed
        else:
            self._bad, self._good = runs.failed, runs.succeeded
        share = limits.false_step_share if self._of_steps else limits.false_run_share
        self._most_false = share * self._good.sum()
        self._flagged = np.zeros(len(self._bad), dtype=bool)

    def add(self, moments: Mask) -> None:
        self._flagged |= self._new(moments)

    def has_room_for(self, moments: Mask) -> bool:
        return bool(((self._flagged | self._new(moments)) & self._good).sum() <= self._most_false)

    def worth(self, moments: Mask) -> float:
        """The new true alarms less the cost of the false ones, as a share of all that failed."""
        true, false = (int((self._new(moments) & side).sum()) for side in (self._bad, self._good))
        return (true - CONFIG.warnings.false_alarm_cost * false) / max(1, int(self._bad.sum()))

    @property
    def are_useful(self) -> bool:
        """Whether they catch a good part of what goes wrong, within the budget for false ones."""
        caught, false = ((self._flagged & side).sum() for side in (self._bad, self._good))
        return bool(
            caught >= CONFIG.shares.negligible * self._bad.sum() and false <= self._most_false
        )

    def would_inform(self, moments: Mask) -> bool:
        """Whether what these flags add goes wrong far more often than what stays unflagged."""
        new, known = self._new(moments), self._bad | self._good
        sides = new & known, ~new & ~self._flagged & known
        sizes = np.array([side.sum() for side in sides])
        if not sizes.all():
            return False
        rates, limits = np.array([self._bad[side].mean() for side in sides]), CONFIG.guard
        gap = float(rates[0] - rates[1])
        is_clear = Estimate(gap, likelihood_ratio_error(gap, rates, sizes)).z >= CONFIG.z.sure
        is_large = gap >= limits.min_risk_gap and rates[0] >= limits.min_risk_ratio * rates[1]
        return is_clear and bool(is_large)

    def _new(self, moments: Mask) -> Mask:
        runs = self._runs
        own = moments[: len(runs.steps)] if self._of_steps else runs.moments.runs_with(moments)
        return own & ~self._flagged
