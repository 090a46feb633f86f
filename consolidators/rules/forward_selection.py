"""Forward selection: each rule must add to those already chosen, so one lesson is one memory."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.features.ngrams import INFORMATIVE_LENGTH
from hardwon.consolidators.features.targets import Sample
from hardwon.consolidators.rules.comparison import Comparison
from hardwon.consolidators.rules.findings import Finding
from hardwon.consolidators.rules.results import Lesson
from hardwon.consolidators.rules.sign_flips import SignFlip
from hardwon.consolidators.stats import Mask
from hardwon.consolidators.stats.estimate import Estimate, phi_coefficient
from hardwon.consolidators.stats.evalues import bonferroni_threshold
from hardwon.schemas.moment_predicates import MomentPredicate
from hardwon.schemas.predicates import ErrorPredicate, RegionPredicate, StepPredicate, leaves
from hardwon.schemas.rule import STEP_ERROR, Rule


def select_rules(lessons: Sequence[Lesson], controls: list[Mask], most: int) -> list[Lesson]:
    """`controls` mark the cases that something else has already explained."""
    chosen: list[Lesson] = []
    remaining = list(lessons)
    # Each has cleared its threshold alone, so only these few now compete for a false discovery.
    threshold = bonferroni_threshold(len(lessons) + len(controls))
    while len(chosen) < most and (
        adding := _that_add(remaining, controls + controls_for(chosen), threshold)
    ):
        best = max(adding, key=lambda lesson: _rank(lesson, adding[lesson]))
        synonyms = [
            one for one in adding if one is best or _are_synonyms(best.finding, one.finding)
        ]
        fullest = [one for one in synonyms if not any(_says_more(o, one) for o in synonyms)]
        chosen.append(min(fullest, key=_plainness))
        remaining = [lesson for lesson in adding if lesson not in synonyms]
    # An early choice may be a blend of later ones, and add nothing now that they are in.
    for lesson in list(chosen):
        others = [other for other in chosen if other is not lesson]
        if _is_a_choice(lesson):
            others = [other for other in others if _is_a_choice(other)]
        # A step that matters after an error must also matter elsewhere, to be advised there.
        subject = lesson.finding.rule.subject
        occasions = [o.finding.population for o in others if o.finding.rule.subject == subject]
        reduced = CONFIG.thresholds.reduced_share * min(lesson.threshold, threshold)
        if not _that_add([lesson], controls + controls_for(others) + occasions, reduced):
            chosen.remove(lesson)
    return chosen


def select_flips(
    flips: Sequence[SignFlip], lessons: Sequence[Lesson], kept: list[SignFlip]
) -> list[SignFlip]:
    """Those already kept, and then the first for each other action that no lesson explains."""

    def action_of(flip: SignFlip) -> object:
        rule = flip.overall.rule
        return rule.treatment.action if rule.treatment else rule.behaviour

    def explains(finding: Finding, flip: SignFlip) -> bool:
        everywhere = replace(finding, treated=finding.sample.treated(finding.rule))
        is_the_same = finding.rule.subject == flip.overall.rule.subject
        return is_the_same or _are_synonyms(flip.overall, everywhere)

    kept = list(kept)
    for flip in flips:
        is_new = action_of(flip) not in map(action_of, kept)
        if is_new and not any(explains(lesson.finding, flip) for lesson in lessons):
            kept.append(flip)
    return kept[: CONFIG.selection.max_counterpoints]


def controls_for(lessons: Sequence[Lesson]) -> list[Mask]:
    """The columns that hold these lessons equal."""
    controls = []
    for finding in (lesson.finding for lesson in lessons):
        controls += [finding.treated, *controls_before(finding.sample, finding.rule, finding.since)]
    return controls


def controls_before(sample: Sample, rule: Rule, change: int) -> list[Mask]:
    """A rule had another effect before its change point, and that explains the earlier runs."""
    if not (is_early := sample.rows < change).any():
        return []
    return [sample.in_scope(rule) & sample.treated(rule) & is_early, is_early]


def overlap(one: Finding, other: Finding) -> float:
    """From 0 to 1, how nearly two findings divide the runs alike, or as mirror images."""
    if one.sample is other.sample:
        link = phi_coefficient(one.treated, other.treated, one.population | other.population)
    else:
        link = phi_coefficient(one.treated_runs, other.treated_runs, np.ones(len(one.runs), bool))
    return round(abs(link or 0.0), 6)


def _are_synonyms(one: Finding, other: Finding) -> bool:
    return overlap(one, other) >= CONFIG.selection.synonym_correlation


def _is_a_choice(lesson: Lesson) -> bool:
    """An error is not. Held equal, it would take the credit from the step that averts it."""
    return not isinstance(lesson.finding.rule.behaviour, ErrorPredicate)


def _that_add(
    lessons: Sequence[Lesson], controls: list[Mask], threshold: float
) -> dict[Lesson, Estimate]:
    """The lessons that still pass with the controls held equal, each with what it adds."""
    controlled: dict[tuple[Comparison, bool], Comparison] = {}
    adding = {}
    for lesson in lessons:
        finding = lesson.finding
        if (key := (finding.comparison, finding.is_a_remedy)) not in controlled:
            controlled[key] = _controlled(finding, controls)
        added = controlled[key].estimate(finding.treated)
        is_its_own = abs(added.effect) >= CONFIG.shares.substantial * abs(finding.estimate.effect)
        if (is_its_own or finding.is_a_remedy) and finding.clears(
            min(lesson.threshold, threshold), added
        ):
            adding[lesson] = added
    return adding


def _controlled(finding: Finding, controls: list[Mask]) -> Comparison:
    """A step that helps everywhere is still news after an error, if it helps far more there."""
    if not (finding.is_a_remedy and controls) or finding.rule.target == STEP_ERROR:
        return finding.comparison.given(controls)
    sample = finding.sample
    everyone = finding.comparisons.among(sample.known & (sample.rows >= finding.since))
    return everyone.given([*controls, finding.population])


def _rank(lesson: Lesson, added: Estimate) -> tuple[bool, float]:
    evidence = added.log_e_value * (CONFIG.selection.head_start if lesson.held else 1)
    return _is_a_choice(lesson), evidence - lesson.threshold


def _says_more(lesson: Lesson, other: Lesson) -> bool:
    one, another = lesson.finding, other.finding
    return _has_the_longer_phrase(one, another) or _names_the_error(one, another)


def _names_the_error(one: Finding, other: Finding) -> bool:
    """A step that is only ever taken after an error is best told as that error's remedy."""
    is_narrower = one.population.sum() < CONFIG.shares.most * other.population.sum()
    is_the_plain_step = other.rule.anchor is None and one.rule.treatment == other.rule.treatment
    return one.is_a_remedy and is_the_plain_step and is_narrower


def _has_the_longer_phrase(one: Finding, other: Finding) -> bool:
    """Whether it has more of the same phrase, as "git push" has of "git", and like evidence."""
    long, short = one.rule.behaviour, other.rule.behaviour
    return (
        isinstance(long, StepPredicate)
        and isinstance(short, StepPredicate)
        and 0 < len(short.contains or "") < len(long.contains or "")
        and (short.contains or "").lower() in (long.contains or "").lower()
        and one.since == other.since
        and one.estimate.log_e_value * CONFIG.selection.head_start >= other.estimate.log_e_value
    )


def _plainness(lesson: Lesson) -> tuple[object, ...]:
    """The order among synonyms: the one already held, and then the easiest to follow."""
    rule = lesson.finding.rule
    events = list(leaves(rule.behaviour))
    steps = [event for event in events if isinstance(event, StepPredicate)]
    phrases = [e.contains or "" for e in events if isinstance(e, StepPredicate | ErrorPredicate)]
    return (
        not (lesson.held or lesson.restores or lesson.reverses),
        isinstance(rule.behaviour, MomentPredicate),
        len(steps) < len(events),
        isinstance(rule.behaviour, RegionPredicate) and rule.behaviour.label is None,
        len(events),
        len(rule.when) + len(rule.unless),
        rule.effect != "helps",
        sum(step.first + bool(step.arg) + bool(step.contains) for step in steps),
        -sum(min(len(phrase), INFORMATIVE_LENGTH) for phrase in phrases),
        -lesson.finding.estimate.log_e_value,
    )
