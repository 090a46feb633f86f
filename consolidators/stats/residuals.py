"""Products of residuals, whose sums over any number of samples give one effect and its error.

See Robinson, "Root-N-consistent semiparametric regression" (1988).
"""

import math

import numpy as np

from hardwon.consolidators.stats import Floats
from hardwon.consolidators.stats.estimate import UNKNOWN, Estimate

_RIDGE = 1e-6  # So that a row which is made up of the others is simply left with no variation.
_NO_VARIATION = 1e-3


def residualize(variables: Floats, controls: Floats) -> Floats:
    """What a regression on the controls leaves of each variable. Each is a row of its array."""
    residuals: Floats = variables - variables @ controls.T @ _precision(controls) @ controls
    return residuals


def leave_each_out(rows: Floats, outcome: Floats) -> tuple[Floats, Floats]:
    """For each row, what all the other rows leave of it, and what they leave of the outcome."""
    precision = _precision(rows)
    own, slopes = precision @ rows / precision.diagonal()[:, None], precision @ (rows @ outcome)
    return own, outcome - slopes @ rows + slopes[:, None] * own


def increments(x: Floats, y: Floats, freedom: int) -> Floats:
    """Three rows: each case's score, its contrast, and its part of the score's variance.

    As in `Regression`, the variance is the larger of the classical one and White's.
    """
    squares = x * x
    contrast, total = float(squares.sum()), float(y @ y)
    if freedom < 1 or min(contrast, total) < _NO_VARIATION:
        return np.zeros((3, len(x)))
    variance = max(float(squares @ (y * y)) * len(y), contrast * total) / freedom
    return np.array([x * y, squares, squares * variance / contrast])


def estimate_from(sums: Floats, min_contrast: float) -> Estimate:
    """The effect, given the three sums of some increments."""
    score, contrast, variance = sums.tolist()
    if contrast < min_contrast:
        return UNKNOWN
    return Estimate(score / contrast, math.sqrt(variance) / contrast)


def _precision(rows: Floats) -> Floats:
    return np.linalg.inv(rows @ rows.T + _RIDGE * np.eye(len(rows))).astype(float)
