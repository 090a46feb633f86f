"""E-values: measures of evidence that stay valid however often a growing sample is looked at.

See Robbins, "Statistical methods related to the law of the iterated logarithm" (1970).
"""

import math
from typing import TypeVar

import numpy as np

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.stats import Floats

Numbers = TypeVar("Numbers", float, Floats)


def normal_mixture_log_e_value(
    effect: Numbers, error: Numbers, prior: float = CONFIG.thresholds.prior_effect
) -> Numbers:
    """The log likelihood ratio of a normal prior on the effect, against no effect.

    By Ville's inequality, with no effect the ratio ever reaches k with a chance of at most 1/k.
    """
    shrinkage = 1 / (1 + (prior / error) ** 2)
    log_e: Numbers = 0.5 * np.log(shrinkage) + 0.5 * (1 - shrinkage) * (effect / error) ** 2
    return log_e


def confidence_radius(error: float, prior: float, alpha: float = CONFIG.thresholds.alpha) -> float:
    """Half the width of a confidence sequence: the effects that the e-value has not rejected.

    With a chance of 1 - `alpha`, the interval covers the truth at every look at once.
    """
    ratio = (prior / error) ** 2
    return error * math.sqrt((1 + 1 / ratio) * math.log((1 + ratio) / alpha**2))


def bonferroni_threshold(tests: int, alpha: float = CONFIG.thresholds.alpha) -> float:
    """The log e-value that any of so many true nulls reaches with a chance of at most `alpha`."""
    return math.log(max(1, tests) / alpha)


def alpha_spending(number: int, half_spent_after: int) -> float:
    """The share of alpha for the test with this number, from 1. All shares together make 1."""
    return half_spent_after / ((number + half_spent_after) * (number + half_spent_after - 1))


def minimum_detectable_effect(error: float, threshold: float) -> float:
    """The smallest estimate with this standard error whose log e-value reaches the threshold."""
    at_zero = normal_mixture_log_e_value(0.0, error)
    return math.sqrt((threshold - at_zero) / (normal_mixture_log_e_value(1.0, error) - at_zero))
