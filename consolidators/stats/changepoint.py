"""Finds where a sequence changes.

The scans are likelihood-ratio tests for one change point: see Quandt (1958) and Hinkley (1970).
The CUSUM is from Page, "Continuous inspection schemes" (1954).
"""

import math

import numpy as np

from hardwon.consolidators.stats import Floats, Mask

_SHORTEST_STRETCH = 16


def scan_threshold(length: int, alpha: float) -> float:
    """The z that the clearest fall in a steady sequence reaches with a chance of about `alpha`.

    The chance is z times the normal density at z, times the log of the sequence's length over the
    shortest stretch. See Miller and Siegmund, "Maximally selected chi square statistics" (1982).
    """
    spread, z = math.log(max(length, 100) / _SHORTEST_STRETCH), 4.0
    for _ in range(5):
        z = math.sqrt(2 * math.log(z * spread / (alpha * math.sqrt(2 * math.pi))))
    return z


def slope_change_scan(
    x: Floats, y: Floats, variance: float, min_contrast: float
) -> tuple[int, float] | None:
    """The last place before the clearest fall in the slope of y on x, and the z of that fall.

    None if no split leaves `min_contrast`, a sum of squares of x, on both sides.
    """
    scores, contrasts = np.cumsum(x * y), np.cumsum(x * x)
    later_scores, later_contrasts = scores[-1] - scores, contrasts[-1] - contrasts
    places = np.flatnonzero(np.minimum(contrasts, later_contrasts) >= min_contrast)
    if not len(places):
        return None
    falls = scores[places] / contrasts[places] - later_scores[places] / later_contrasts[places]
    falls /= np.sqrt(variance * (1 / contrasts[places] + 1 / later_contrasts[places]))
    return int(places[falls.round(6).argmax()]), float(falls.max())


def mean_change_scan(y: Floats, min_before: int, min_after: int, window: int) -> tuple[int, int]:
    """The clearest fall from the mean of a window to the mean of all that follows it.

    Returns the first place of that window, and the first place after it.
    """
    sums, size = np.concatenate([[0.0], np.cumsum(y)]), len(y)
    ends = np.arange(min_before, size - min_after + 1)
    starts = np.maximum(0, ends - window)
    before, after = (sums[ends] - sums[starts]) / (ends - starts), (sums[-1] - sums[ends])
    falls = (before - after / (size - ends)) / np.sqrt(1 / (ends - starts) + 1 / (size - ends))
    best = falls.round(6).argmax()
    return int(starts[best]), int(ends[best])


def normal_cusum(total: float, observation: float, shift: float) -> float:
    """The next value of a CUSUM for a standard normal whose mean may have risen by `shift`."""
    return max(0.0, total + shift * (observation - shift / 2))


def bernoulli_cusum(successes: Mask, rate: float, new_rate: float) -> tuple[int, float]:
    """The likeliest place from which the rate is the new one, and its log likelihood ratio."""
    ratios = np.log(np.where(successes, new_rate / rate, (1 - new_rate) / (1 - rate)))
    tails = np.cumsum(ratios[::-1])[::-1].round(6)
    return int(tails.argmax()), float(tails.max())
