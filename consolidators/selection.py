"""Chooses each rule by what it adds to those already chosen, so one lesson is one memory."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hardwon.consolidators.comparison import Comparison, Comparisons, Estimate
from hardwon.consolidators.findings import Finding, bar_for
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

    @property
    def is_a_choice(self) -> bool:
        """Errors are not. Held equal, they would take the credit from the steps that avert them."""
        return not isinstance(self.finding.rule.behaviour, ErrorPredicate)


def choose(comparisons: Comparisons, contenders: Sequence[Contender]) -> list[Finding]:
    chosen: list[Contender] = []
    remaining = list(contenders)
    # Each has cleared its bar alone, so only these few now compete for a false discovery.
    bar = bar_for(len(contenders), share=1.0)
    while len(chosen) < MOST_RULES and (adding := _adding(comparisons, remaining, chosen, bar)):
        best = max(adding, key=lambda contender: _rank(contender, adding[contender]))
        synonyms = [
            contender
            for contender in adding
            if overlap(best.finding, contender.finding) >= _SYNONYM_CORRELATION
        ]
        whole = [c for c in synonyms if not any(_spells_out(other, c) for other in synonyms)]
        chosen.append(min(whole, key=_plainness))
        remaining = [contender for contender in adding if contender not in synonyms]
    # An early choice may be a blend of later ones, and add nothing now that they are in.
    for contender in list(chosen):
        others = [other for other in chosen if other is not contender]
        if contender.is_a_choice:
            others = [other for other in others if other.is_a_choice]
        if not _adding(comparisons, [contender], others, min(contender.bar, bar) / 2):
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
    bar: float,
) -> dict[Contender, Estimate]:
    """The contenders that still pass with the chosen rules held equal, and by how much."""
    columns = [column for rival in chosen for column in _columns(comparisons, rival.finding)]
    narrowed: dict[Comparison, Comparison] = {}
    adding = {}
    for contender in contenders:
        finding = contender.finding
        if finding.comparison not in narrowed:
            narrowed[finding.comparison] = _given(comparisons, finding, columns)
        added = narrowed[finding.comparison].estimate(finding.taken)
        is_mostly_its_own = abs(added.effect) >= 0.5 * abs(finding.estimate.effect)
        is_distinct = is_mostly_its_own or finding.is_a_remedy
        if is_distinct and finding.is_backed_by(added, min(contender.bar, bar)):
            adding[contender] = added
    return adding


def _given(comparisons: Comparisons, finding: Finding, columns: list[Mask]) -> Comparison:
    """A step that helps everywhere is still news after an error, if it helps far more there."""
    if not (finding.is_a_remedy and columns):
        return finding.comparison.given(columns)
    everyone = comparisons.among(comparisons.runs.row_numbers >= finding.since)
    return everyone.given([*columns, finding.comparison.among])


def _columns(comparisons: Comparisons, finding: Finding) -> list[Mask]:
    """A reversed rule had another effect before it turned, which explains those runs too."""
    runs = comparisons.runs
    if not finding.since:
        return [finding.taken]
    ever_taken = runs.population(finding.rule) & runs.holds(finding.rule.behaviour)
    return [finding.taken, ever_taken, runs.row_numbers >= finding.since]


def _rank(contender: Contender, added: Estimate) -> tuple[bool, float]:
    strength = added.strength * (_HEAD_START if contender.is_held else 1)
    return contender.is_a_choice, strength - contender.bar


def _spells_out(longer: Contender, shorter: Contender) -> bool:
    """Whether one has more of the same phrase, as "git push" has of "git", and like proof."""
    one, other = longer.finding, shorter.finding
    long, short = one.rule.behaviour, other.rule.behaviour
    return (
        isinstance(long, StepPredicate)
        and isinstance(short, StepPredicate)
        and short.contains not in (None, long.contains)
        and (short.contains or "") in (long.contains or "")
        and one.since == other.since
        and one.estimate.strength * _HEAD_START >= other.estimate.strength
    )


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
