"""Tests every hypothesis about one target, and keeps the findings that could be lessons."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.rules import subgroups
from hardwon.consolidators.rules.comparison import Comparisons
from hardwon.consolidators.rules.conditions import Conditions
from hardwon.consolidators.rules.findings import Finding, estimate_fully, estimate_roughly
from hardwon.consolidators.rules.hypotheses import families_for
from hardwon.consolidators.rules.sign_flips import SignFlip, find_sign_flip
from hardwon.consolidators.stats.evalues import bonferroni_threshold, minimum_detectable_effect
from hardwon.schemas.rule import Hypothesis, Rule
from hardwon.schemas.state import GroupState

_ChangePoints = dict[tuple[object, ...], int]
"""By a rule's core, the row at which its effect changed."""


@dataclass
class Screened:
    passed: list[tuple[Finding, float]] = field(default_factory=list)
    """Each with the threshold that it cleared, the widest margin first."""
    promising: list[tuple[Finding, float]] = field(default_factory=list)
    """Each with the threshold that it fell a little short of."""
    flips: list[SignFlip] = field(default_factory=list)
    compared: int = 0
    detectable_effect: float | None = None
    """The smallest effect that would have passed, in the family with the largest share."""


def screen(
    comparisons: Comparisons,
    conditions: Conditions,
    group: GroupState,
    budget: float,
    outdated: Mapping[Rule, int],
) -> Screened:
    """`outdated` has the change points of rules about other targets that hold for this one too."""
    screened, sample, limits = Screened(), comparisons.sample, CONFIG.thresholds
    rules = [state for state in (*group.retired, *group.live) if state.is_a_rule]
    # What came before a rule's effect changed is no evidence for it, in any form.
    changes = {s.rule.core: s.since for s in sorted(rules, key=lambda s: s.since) if s.since}
    for rule, row in outdated.items():
        core = rule.model_copy(update={"target": sample.target.name}).core
        changes[core] = max(row, changes.get(core, 0))
    candidates = {s.rule.core for s in group.live if s.is_a_rule and not s.is_earned}
    # As in the Benjamini-Hochberg procedure, each rule found so far pays for more tests.
    budget *= 1 + sum(state.is_earned for state in group.live if state.is_a_rule)

    def look_for_a_flip(finding: Finding, threshold: float) -> None:
        each_way = limits.reduced_share * threshold
        screened.flips += filter(None, [find_sign_flip(finding, each_way, each_way)])

    for family in families_for(sample):
        findings = list(_estimate_since_changes(comparisons, family.hypotheses, changes))
        threshold = bonferroni_threshold(len(findings), family.share * budget)
        screened.compared += len(findings)
        for finding in findings:
            is_held = finding.rule.core in candidates
            margin = limits.candidate_stay_margin if is_held else limits.candidate_margin
            if _clears_once_adjusted(finding, threshold):
                screened.passed.append((finding, threshold))
            elif finding.clears(max(threshold - margin, limits.candidate)):
                screened.promising.append((finding, threshold))
        if findings and screened.detectable_effect is None:
            error = min(finding.estimate.error for finding in findings)
            screened.detectable_effect = minimum_detectable_effect(error, threshold)
        for finding in findings if family.by_subgroup else []:
            screened.passed += subgroups.hidden_in(finding, conditions, threshold)
            if sample.target.kind == "outcome":
                look_for_a_flip(finding, threshold)

    # A phrase from an LLM is tested only on the runs that the LLM was not shown.
    threshold = bonferroni_threshold(
        len(group.proposals), CONFIG.budget.phrases_of_lessons * budget
    )
    for proposal in (p for p in group.proposals if p.question.target == sample.target.name):
        unseen = sample.runs.other_than(proposal.seen)[sample.run]
        since = changes.get(proposal.question.core, 0)
        for finding in estimate_roughly(comparisons, [proposal.question], since, unseen):
            screened.passed += [(finding, threshold)] if finding.clears(threshold) else []
            look_for_a_flip(finding, threshold)
    screened.passed.sort(key=shortfall_in_evidence)
    screened.flips.sort(key=lambda flip: -flip.log_ratio)
    return screened


def shortfall_in_evidence(tested: tuple[Finding, float]) -> float:
    """How far a finding is under its threshold. It is negative for one that has cleared it."""
    finding, threshold = tested
    return threshold - finding.estimate.log_e_value


def _clears_once_adjusted(rough: Finding, threshold: float) -> bool:
    """One that clears it roughly is estimated in full later, if it is still needed then."""
    if not rough.clears(threshold - CONFIG.thresholds.screening_margin):
        return False
    if rough.clears(threshold):
        return True
    full = estimate_fully(rough.comparisons, rough.rule, rough.since)
    return full is not None and rough.clears(threshold, full.estimate)


def _estimate_since_changes(
    comparisons: Comparisons, hypotheses: Sequence[Hypothesis], changes: _ChangePoints
) -> Iterator[Finding]:
    by_start = defaultdict(list)
    for hypothesis in hypotheses:
        by_start[changes.get(hypothesis.core, 0) if changes else 0].append(hypothesis)
    for since, own in by_start.items():
        yield from estimate_roughly(comparisons, own, since)
