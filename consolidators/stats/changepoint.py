"""The change detector: a likelihood-ratio scan for one fall in a sequence of increments.

An increment is a score and its information, such as `x*y` and `x*x` for a slope, or `y` and 1 for
a mean. It may be one episode's, or the sum of many. See Quandt (1958) and Hinkley (1970).
"""

import math
from typing import NamedTuple

import numpy as np

from hardwon.consolidators.stats import Floats

_SHORTEST_STRETCH = 16


class Fall(NamedTuple):
    place: int
    """The first increment after the change."""
    size: float
    z: float


def scan_threshold(length: int, alpha: float) -> float:
    """The z that the clearest fall in a steady sequence reaches with a chance of about `alpha`.

    The chance is z times the normal density at z, times the log of the sequence's length over the
    shortest stretch. See Miller and Siegmund, "Maximally selected chi square statistics" (1982).
    """
    spread, z = math.log(max(length, 100) / _SHORTEST_STRETCH), 4.0
    for _ in range(5):
        z = math.sqrt(2 * math.log(z * spread / (alpha * math.sqrt(2 * math.pi))))
    return z


def fall_scan(
    scores: Floats, information: Floats, least: float, baseline: int | None = None
) -> tuple[Floats, Floats]:
    """The size of the fall before each increment, and its z for a variance of 1.

    Each row of the arrays is one sequence. The z is 0 unless both sides have `least` information.
    With `baseline`, only so many increments before a place are compared with all that follow it.
    """

    def sides(increments: Floats) -> tuple[Floats, Floats]:
        before = np.cumsum(increments, axis=-1) - increments
        after = increments.sum(axis=-1, keepdims=True) - before
        if baseline:
            before[..., baseline:] -= before[..., :-baseline].copy()
        return before, after

    (early, late), (n_early, n_late) = sides(scores), sides(information)
    is_allowed = np.minimum(n_early, n_late) >= least
    n_early, n_late = np.maximum(n_early, least), np.maximum(n_late, least)
    sizes = np.where(is_allowed, early / n_early - late / n_late, 0.0)
    return sizes, (sizes / np.sqrt(1 / n_early + 1 / n_late)).round(6)


def clearest_fall(
    scores: Floats, information: Floats, spread: float, least: float, baseline: int | None = None
) -> Fall:
    """The best place of `fall_scan` in one sequence. `spread` is the noise's standard deviation."""
    sizes, z = fall_scan(scores, information, least, baseline)
    place = int(z.argmax())
    return Fall(place, float(sizes[place]), float(z[place]) / max(spread, 1e-9))


def fall_from_rate(values: Floats, rate: float, weight: float, spread: float, least: int) -> Fall:
    """The clearest fall from a known `rate`, which counts as `weight` earlier values."""
    scores, information = np.append(rate * weight, values), np.append(weight, np.ones(len(values)))
    fall = clearest_fall(scores, information, spread, least)
    return fall._replace(place=max(0, fall.place - 1))
