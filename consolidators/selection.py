"""Chooses each rule by what it adds to those already chosen, so one lesson is one memory."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hardwon.consolidators.comparison import Comparison, Comparisons, Estimate
from hardwon.consolidators.findings import Finding
from hardwon.consolidators.phrases import TELLING_LENGTH
from hardwon.consolidators.runs import Mask
from hardwon.schemas.rule import ErrorPredicate, OrderPredicate, StepPredicate

MOST_RULES = 25
_HEAD_START = 1.25  # A rule that is held gives way only to a clearly better one.
_SYNONYM_CORRELATION = 0.9


@dataclass(frozen=True, eq=False)
class Contender:
    finding: Finding
    bar: float
    is_held: bool = False


def choose(comparisons: Comparisons, contenders: Sequence[Contender]) -> list[Finding]:
    chosen: list[Contender] = []
    remaining = list(contenders)
    while len(chosen) < MOST_RULES and (adding := _adding(comparisons, remaining, chosen)):
        best = max(adding, key=lambda contender: _rank(contender, adding[contender]))
        synonyms = [
            contender
            for contender in adding
            if overlap(best.finding, contender.finding) >= _SYNONYM_CORRELATION
        ]
        chosen.append(min(synonyms, key=_plainness))
        remaining = [contender for contender in adding if contender not in synonyms]
    # An early choice may be a blend of later ones, and add nothing now that they are in.
    for contender in list(chosen):
        others = [other for other in chosen if other is not contender]
        if not _adding(comparisons, [contender], others, leniency=0.5):
            chosen.remove(contender)
    return [contender.finding for contender in chosen]


def overlap(one: Finding, other: Finding) -> float:
    """From 0 to 1, how nearly two findings split the runs alike, or as mirror images."""
    either = one.comparison.among | other.comparison.among
    sides = np.array([one.taken[either], other.taken[either]])
    return round(abs(float(np.corrcoef(sides)[0, 1])), 6)


def _adding(
    comparisons: Comparisons,
    contenders: Sequence[Contender],
    chosen: Sequence[Contender],
    leniency: float = 1.0,
) -> dict[Contender, Estimate]:
    """The contenders that still pass with the chosen rules held equal, and by how much."""
    columns = [column for rival in chosen for column in _columns(comparisons, rival.finding)]
    narrowed: dict[Comparison, Comparison] = {}
    adding = {}
    for contender in contenders:
        finding = contender.finding
        if finding.comparison not in narrowed:
            narrowed[finding.comparison] = finding.comparison.given(columns)
        added = narrowed[finding.comparison].estimate(finding.taken)
        is_mostly_its_own = abs(added.effect) >= 0.5 * abs(finding.estimate.effect)
        if is_mostly_its_own and finding.is_backed_by(added, contender.bar * leniency):
            adding[contender] = added
    return adding


def _columns(comparisons: Comparisons, finding: Finding) -> list[Mask]:
    """A reversed rule had another effect before it turned, which explains those runs too."""
    runs = comparisons.runs
    if not finding.since:
        return [finding.taken]
    ever_taken = runs.population(finding.rule) & runs.holds(finding.rule.behaviour)
    return [finding.taken, ever_taken, runs.row_numbers >= finding.since]


def _rank(contender: Contender, added: Estimate) -> tuple[bool, float]:
    # Errors come last: they would otherwise take the credit from the steps that avert them.
    is_a_choice = not isinstance(contender.finding.rule.behaviour, ErrorPredicate)
    return is_a_choice, added.strength * (_HEAD_START if contender.is_held else 1) - contender.bar


def _plainness(contender: Contender) -> tuple[object, ...]:
    """Among synonyms: the one already held, else the one that is easiest to follow."""
    rule = contender.finding.rule
    behaviour = rule.behaviour
    events = (
        [behaviour.before, behaviour.after]
        if isinstance(behaviour, OrderPredicate)
        else [behaviour]
    )
    steps = [event for event in events if isinstance(event, StepPredicate)]
    phrases = [e.contains or "" for e in events if isinstance(e, StepPredicate | ErrorPredicate)]
    return (
        not contender.is_held,
        len(steps) < len(events),
        len(events),
        rule.effect != "helps",
        sum(step.first + bool(step.arg) + bool(step.contains) for step in steps),
        -sum(min(len(phrase), TELLING_LENGTH) for phrase in phrases),
        -contender.finding.estimate.strength,
    )
