"""Decides what a stream's runs support today, given what was believed before."""

from dataclasses import dataclass, field

from hardwon.consolidators.candidates import families
from hardwon.consolidators.comparison import Comparisons
from hardwon.consolidators.findings import Finding, answer, bar_for
from hardwon.consolidators.reversal import REVERSAL_BAR, contrary_tail
from hardwon.consolidators.runs import CannotEvaluateError
from hardwon.consolidators.selection import Contender, choose, overlap
from hardwon.consolidators.vetting import is_turning, objection
from hardwon.schemas.job import Belief, Beliefs
from hardwon.schemas.rule import Rule

# A rule stays on less evidence than it came in on, so that it does not flicker at the edge.
_STAYING_BAR = bar_for(questions=2, share=1.0)
_PROPOSAL_SHARE = 0.1


@dataclass
class Verdicts:
    """A held rule that is in none of these cannot be compared today, and stays as it is."""

    supported: list[Finding] = field(default_factory=list)
    reversed_by: dict[str, Finding] = field(default_factory=dict)
    subsumed_by: dict[str, Finding] = field(default_factory=dict)
    unsupported: dict[str, str] = field(default_factory=dict)
    compared: int = 0


def rule_of(belief: Belief) -> Rule:
    assert belief.memory.rule is not None, "a Mental Model always has a rule"
    return belief.memory.rule


def mine(comparisons: Comparisons, beliefs: Beliefs) -> Verdicts:
    verdicts = Verdicts()
    held = _retest(comparisons, beliefs, verdicts)
    settled = {rule_of(belief).identity for belief in beliefs.active}
    settled |= {finding.rule.identity for finding in held.values()}
    newcomers = [
        contender
        for contender in _screen(comparisons, beliefs, verdicts)
        if contender.finding.rule.identity not in settled
        and objection(comparisons, contender.finding) is None
        and not is_turning(comparisons, contender.finding)
    ]
    incumbents = [Contender(finding, _STAYING_BAR, is_held=True) for finding in held.values()]
    verdicts.supported = choose(comparisons, incumbents + newcomers)
    for memory_id, finding in held.items():
        if finding in verdicts.supported:
            continue
        if verdicts.reversed_by.pop(memory_id, None):
            verdicts.unsupported[memory_id] = "the latest episodes point the other way"
        elif verdicts.supported:
            heir = max(verdicts.supported, key=lambda heir: overlap(finding, heir))
            verdicts.subsumed_by[memory_id] = heir
        else:
            verdicts.unsupported[memory_id] = "its effect no longer shows"
    return verdicts


def _retest(comparisons: Comparisons, beliefs: Beliefs, verdicts: Verdicts) -> dict[str, Finding]:
    """For each memory, the finding that carries it on: its own, or its reversal."""
    held = {}
    active = {rule_of(belief).identity for belief in beliefs.active}
    faded = {
        rule_of(belief).identity: belief
        for belief in beliefs.retired
        if belief.memory.status == "retracted" and rule_of(belief).identity not in active
    }
    for belief in [*beliefs.active, *faded.values()]:
        memory_id, rule = belief.memory.id, rule_of(belief)
        try:
            tail = contrary_tail(comparisons, rule, belief.since)
            findings = answer(comparisons, [rule], belief.since)
        except CannotEvaluateError:
            continue
        if tail and tail.is_backed_by(tail.estimate, REVERSAL_BAR):
            if objection(comparisons, tail) is None:
                held[memory_id] = verdicts.reversed_by[memory_id] = tail
            else:
                verdicts.unsupported[memory_id] = "the latest episodes point the other way"
        elif findings and belief.memory.status == "active":
            (finding,) = findings
            if finding.rule != rule or not finding.is_backed_by(finding.estimate, _STAYING_BAR):
                verdicts.unsupported[memory_id] = "its effect no longer shows"
            elif reason := objection(comparisons, finding):
                verdicts.unsupported[memory_id] = reason
            else:
                held[memory_id] = finding
    return held


def _screen(comparisons: Comparisons, beliefs: Beliefs, verdicts: Verdicts) -> list[Contender]:
    """The mined and the proposed questions whose answers clear their bar."""
    contenders = []
    for family in families(comparisons.runs):
        findings = answer(comparisons, family.questions)
        verdicts.compared += len(findings)
        bar = bar_for(len(findings), family.share)
        contenders += [Contender(finding, bar) for finding in findings]
    # The LLM saw outcomes before it proposed, so its few rules count as picked from all that were.
    proposed = answer(comparisons, [proposal.question for proposal in beliefs.proposals])
    verdicts.compared += len(proposed)
    bar = bar_for(verdicts.compared, _PROPOSAL_SHARE)
    contenders += [Contender(finding, bar) for finding in proposed]
    return [c for c in contenders if c.finding.is_backed_by(c.finding.estimate, c.bar)]
