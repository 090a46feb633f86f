"""Tests a rule that is already held against all the evidence that there now is."""

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.rules import drift, subgroups
from hardwon.consolidators.rules.checks.base import first_veto
from hardwon.consolidators.rules.comparison import Comparisons
from hardwon.consolidators.rules.conditions import Conditions
from hardwon.consolidators.rules.findings import THRESHOLD_TO_STAY, Finding, estimate_fully
from hardwon.consolidators.rules.holdout_trials import experiment_of
from hardwon.consolidators.rules.results import Confirmed, Lesson, Withdrawal
from hardwon.consolidators.rules.sign_flips import harm_in
from hardwon.consolidators.stats.evalues import bonferroni_threshold
from hardwon.schemas.memory import Evidence
from hardwon.schemas.state import MemoryState

_NO_EFFECT = "its effect no longer shows"


def revalidate(
    comparisons: Comparisons, conditions: Conditions, held: MemoryState
) -> Lesson | Withdrawal | None:
    """None where the evidence speaks neither for the rule nor against it."""
    if is_refuted(comparisons, held):
        return Withdrawal("refuted", "runs that were served it did no better than the hold-out")
    finding, benefit = _rescoped(comparisons, conditions, held), _stated_benefit(comparisons, held)
    if finding and (changed := _after_a_change(finding, held)):
        return changed
    rule = finding.rule if finding else held.rule
    if (row := drift.fall_among_followers(comparisons, rule, held.since, benefit)) is not None:
        detail = "runs that follow it no longer do as well as they did"
        return Withdrawal("faded", detail, since=row)
    if finding is None:
        return None
    veto = None
    if finding.clears(THRESHOLD_TO_STAY):
        if flip := harm_in(finding):
            return Withdrawal("contested", "it helps on some tasks and hurts on others", flip)
        if not (veto := first_veto(finding, THRESHOLD_TO_STAY)):
            return Lesson(finding, THRESHOLD_TO_STAY, held=held)
    if held.memory.word and finding.benefit.z > -CONFIG.z.clear:
        return None
    # As a fleet obeys, the runs to compare with grow few. That is no evidence against the rule.
    could_be_as_stated = benefit - finding.benefit.effect < CONFIG.z.sure * finding.benefit.error
    if could_be_as_stated and drift.is_obeyed(comparisons, held.rule, held.since):
        return None
    return Withdrawal("unsupported", veto.reason if veto else _NO_EFFECT)


def heeding_sums(
    verdict: Lesson | Withdrawal | None,
    comparisons: Comparisons,
    held: MemoryState,
    confirmed: Confirmed | None,
) -> Lesson | Withdrawal | None:
    """The sample's verdict on a rule, unless the running sums of all its episodes overrule it."""
    is_unsupported = isinstance(verdict, Withdrawal) and verdict.reason == "unsupported"
    if confirmed is None or not (verdict is None or is_unsupported or is_unchanged(verdict, held)):
        return verdict
    if confirmed.withdrawal or confirmed.is_small:
        return confirmed.withdrawal
    if verdict == Withdrawal("unsupported", _NO_EFFECT) and confirmed.benefit.z >= CONFIG.z.sure:
        finding = estimate_fully(comparisons, held.rule, held.since)
        sampled = finding and finding.with_effect(held.rule.effect).benefit
        return None if sampled and confirmed.benefit.minus(sampled).z < CONFIG.z.sure else verdict
    return verdict


def is_unchanged(verdict: Lesson | Withdrawal, held: MemoryState) -> bool:
    before = held.rule, held.since
    return isinstance(verdict, Lesson) and (verdict.finding.rule, verdict.finding.since) == before


def restore(comparisons: Comparisons, withdrawn: MemoryState) -> Lesson | None:
    """The rule with all its evidence again, if later runs show that its fall was only a dip."""
    if withdrawn.ended != "faded" or withdrawn.memory.status != "retracted":
        return None
    rule, threshold = withdrawn.rule, bonferroni_threshold(CONFIG.thresholds.tests_to_return)
    whole, later = (
        estimate_fully(comparisons, rule, since)
        for since in (withdrawn.held_since, withdrawn.since)
    )
    if not (whole and later and whole.rule == rule and whole.is_clear_in(later.estimate)):
        return None
    if not whole.clears(threshold) or drift.is_fading(whole):
        return None
    is_vetoed = first_veto(whole, threshold) or harm_in(whole)
    return None if is_vetoed else Lesson(whole, threshold, restores=withdrawn)


def reinstate_or_reverse(comparisons: Comparisons, withdrawn: MemoryState) -> Lesson | None:
    """The lesson, in either direction, of the runs since a withdrawn rule's change point."""
    finding = estimate_fully(comparisons, withdrawn.rule, withdrawn.since)
    threshold = bonferroni_threshold(CONFIG.thresholds.tests_to_return)
    if finding is None or not finding.clears(threshold):
        return None
    if first_veto(finding, threshold) or harm_in(finding):
        return None
    is_opposite = finding.rule.effect != withdrawn.rule.effect
    return Lesson(finding, threshold, reverses=withdrawn if is_opposite else None)


def is_refuted(comparisons: Comparisons, held: MemoryState) -> bool:
    """Whether a hold-out has shown that serving the rule does not give what it promises."""
    experiment = experiment_of(comparisons, held.memory.id, held.rule, held.since)
    return experiment is not None and experiment.refutes(_stated_benefit(comparisons, held))


def _stated_benefit(comparisons: Comparisons, held: MemoryState) -> float:
    evidence = held.memory.evidence
    assert isinstance(evidence, Evidence), "a rule compares outcomes"
    return abs(evidence.effect / comparisons.sample.unit)


def _rescoped(
    comparisons: Comparisons, conditions: Conditions, held: MemoryState
) -> Finding | None:
    """The finding in the rule's own direction, with its conditions brought up to date."""
    if (finding := estimate_fully(comparisons, held.rule, held.since)) is None:
        return None
    finding = subgroups.widened(finding.with_effect(held.rule.effect))
    return subgroups.narrowed(finding, conditions, prefers_unless=True)


def _after_a_change(finding: Finding, held: MemoryState) -> Lesson | Withdrawal | None:
    if (change := drift.find_change_point(finding)) is None:
        return None
    later = (
        estimate_fully(finding.comparisons, finding.rule, change.row) if change.is_sure else None
    )
    if later and later.rule.effect == finding.rule.effect and later.clears(THRESHOLD_TO_STAY):
        is_vetoed = first_veto(later, THRESHOLD_TO_STAY)
        return None if is_vetoed else Lesson(later, THRESHOLD_TO_STAY, held=held)
    if change.has_faded():
        detail = "the latest episodes no longer show its effect"
        return Withdrawal("faded", detail, since=change.row)
    return None
