"""Drafts a rule for each probe whose running sums prove an effect too small for the sample."""

from dataclasses import replace

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.features.targets import sample_of
from hardwon.consolidators.memories.reconcile import Drafts
from hardwon.consolidators.miners.base import Ids, Miner, MinerInput, miner
from hardwon.consolidators.miners.rule_drafts import draft_rule
from hardwon.consolidators.rules.checks.base import first_veto
from hardwon.consolidators.rules.comparison import Comparisons
from hardwon.consolidators.rules.findings import Finding, estimate_fully
from hardwon.consolidators.rules.results import Lesson
from hardwon.consolidators.rules.sign_flips import harm_in
from hardwon.schemas.rule import SUCCESS, Rule


@miner
class SmallEffectMiner(Miner):
    order = 15

    def mine(self, given: MinerInput) -> Drafts:
        if (confirmation := given.confirmation) is None:
            return Drafts()
        drafts, ids, comparisons = [], Ids(given), Comparisons(sample_of(given.runs, SUCCESS))
        for running, threshold in confirmation.proven_probes(given.group.live):
            tracked, estimate = running.tracked, running.estimate
            finding = estimate_fully(comparisons, tracked.rule, tracked.since)
            finding = finding and finding.with_effect("helps" if estimate.effect > 0 else "hurts")
            if finding and _is_advice(finding, estimate.effect, threshold, given):
                lesson = Lesson(replace(finding, estimate=estimate), threshold)
                drafts.append(draft := draft_rule(lesson, given, ids))
                tracked.subject, tracked.memory = finding.rule, draft.memory.id
                tracked.is_reported = True
            else:
                tracked.is_refused = True
        return Drafts(drafts)


def _is_advice(finding: Finding, effect: float, threshold: float, given: MinerInput) -> bool:
    """An effect that the sample could show is left to the rule miner, which has every check."""
    if abs(effect) >= CONFIG.confirmation.visible_z * finding.estimate.error:
        return False
    is_vetoed = first_veto(finding, threshold, has_running_sums=True) or harm_in(finding)
    return not (is_vetoed or _is_decided(finding.rule, given))


def _is_decided(rule: Rule, given: MinerInput) -> bool:
    """Whether a lesson or a counterpoint is about the behaviour, or a trial has refuted it."""
    states = [state for own in given.drafted for state in own.live] + given.group.live
    rules = [state.memory.rule for state in states if state.is_earned]
    rules += [side.rule for state in states for side in state.memory.sides or ()]
    rules += [state.memory.rule for state in given.group.retired if state.ended == "refuted"]
    return any(other and other.subject == rule.subject for other in rules)
