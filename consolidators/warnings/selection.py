"""Keeps one warning for each mistake, and no more than the budget for false alarms allows."""

from collections.abc import Mapping, Sequence

import numpy as np

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.guard.alarms import Alarms
from hardwon.consolidators.guard.precision import Precision
from hardwon.consolidators.stats import Mask
from hardwon.consolidators.warnings.search import EarnedWarning
from hardwon.schemas.memory import Prediction
from hardwon.schemas.moment_predicates import EndingPredicate

_LIMITS = CONFIG.warnings


def select_warnings(
    earned: Sequence[EarnedWarning], alarms: Mapping[Prediction, Alarms]
) -> list[EarnedWarning]:
    """Adds the chosen ones to `alarms`, and takes from each the predictions that do not fit."""
    remaining, held = list(earned), {w.rule.lesson_id for w in earned if w.held}
    chosen: list[EarnedWarning] = []
    while len(chosen) < _LIMITS.max_warnings:
        for warning in remaining:
            rivals = [other.flagged for other in chosen if not _are_apart(warning, other)]
            warning.records = {
                prediction: record
                for prediction, record in warning.records.items()
                if alarms[prediction].has_room_for(record.flagged) and _adds(record, rivals)
            }
        if not (remaining := [warning for warning in remaining if warning.records]):
            break
        best = max(remaining, key=lambda warning: _worth(warning, alarms, held))
        chosen.append(best)
        remaining.remove(best)
        for prediction, record in best.records.items():
            alarms[prediction].add(record.flagged)
    return chosen


def share_covered(moments: Mask, by: Mask) -> float:
    return float((moments & by).sum()) / max(1, int(moments.sum()))


def _are_apart(warning: EarnedWarning, other: EarnedWarning) -> bool:
    """All endings share one moment, so there an overlap does not make two lessons one."""
    are_endings = all(isinstance(one.predicate, EndingPredicate) for one in (warning, other))
    return are_endings and warning.rule.lesson_id != other.rule.lesson_id


def _adds(record: Precision, rivals: list[Mask]) -> bool:
    """Whether many of its flags are at moments that nothing else flags, and those come true too."""
    if not (record.flagged & (covered := np.logical_or.reduce(rivals))).any():
        return True
    cases = record.of(record.flagged & ~covered).cases
    is_enough = len(cases) >= max(_LIMITS.min_runs, CONFIG.shares.substantial * len(record.cases))
    return is_enough and cases.rate >= _LIMITS.precision_to_stay


def _worth(warning: EarnedWarning, alarms: Mapping[Prediction, Alarms], held: set[str]) -> float:
    """Every form of a lesson that is held has the head start, since any would continue it."""
    worth = sum(alarms[name].worth(record.flagged) for name, record in warning.records.items())
    return round(worth * (CONFIG.selection.head_start if warning.rule.lesson_id in held else 1), 6)
