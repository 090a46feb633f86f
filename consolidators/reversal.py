"""Finds the point in a stream, if any, from which a rule's effect has had the other sign."""

import numpy as np

from hardwon.consolidators.comparison import LEAST_RUNS, Comparisons
from hardwon.consolidators.findings import Finding, answer, bar_for
from hardwon.schemas.rule import Rule

# The turning point is picked from the data, which is like trying this many at once.
REVERSAL_BAR = bar_for(questions=10, share=1.0)


def contrary_tail(comparisons: Comparisons, rule: Rule, since: int) -> Finding | None:
    """The latest stretch of runs that speaks most against the rule, if one does at all."""
    runs = comparisons.runs
    among = runs.population(rule, since)
    if among.sum() < 2 * LEAST_RUNS:
        return None
    against = -rule.sign * comparisons.among(among).gains(runs.holds(rule.behaviour))
    # Summed from the end, the evidence against the rule peaks where the effect turned.
    tails = np.cumsum(against[::-1])[::-1].round(6)
    turn = int(tails[: len(tails) - 2 * LEAST_RUNS + 1].argmax())
    if tails[turn] <= 0:
        return None
    findings = answer(comparisons, [rule], since=int(runs.row_numbers[among][turn]))
    return next((finding for finding in findings if finding.rule.effect != rule.effect), None)
