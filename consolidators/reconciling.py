"""Turns verdicts into new versions and supersession markers, and into the next job's beliefs."""

from datetime import datetime

import numpy as np

from hardwon.consolidators.citing import cite, keep_experiences
from hardwon.consolidators.findings import Finding, evidence_of
from hardwon.consolidators.mining import Verdicts, rule_of
from hardwon.consolidators.runs import Runs
from hardwon.consolidators.versions import Versions
from hardwon.consolidators.wording import state_rule
from hardwon.schemas.job import Belief, Beliefs
from hardwon.schemas.memory import Provenance
from hardwon.schemas.rule import StepPredicate
from hardwon.schemas.stored import content_id

_MOST_RETIRED = 50


def reconcile(runs: Runs, before: Beliefs, verdicts: Verdicts, versions: Versions) -> Beliefs:
    affirmed = {finding: _affirm(runs, before, finding, versions) for finding in verdicts.supported}
    active = list(affirmed.values())
    affirmed_ids = {belief.memory.id for belief in active}
    retired: list[Belief] = []
    for belief in [*before.retired, *before.active]:
        if belief.memory.id not in affirmed_ids:
            belief = _withdraw_if_due(runs, belief, verdicts, affirmed, versions)
            (active if belief.memory.status == "active" else retired).append(belief)
    forgotten = before.forgotten + max(0, len(retired) - _MOST_RETIRED)
    after = before.model_copy(
        update={"active": active, "retired": retired[-_MOST_RETIRED:], "forgotten": forgotten}
    )
    keep_experiences(runs, after, versions)
    return after


def _affirm(runs: Runs, before: Beliefs, finding: Finding, versions: Versions) -> Belief:
    """The belief that a finding stands for: new, revived, updated or as it was."""
    rule, since = finding.rule, finding.since
    known = (b for b in [*before.active, *before.retired] if (rule_of(b), b.since) == (rule, since))
    held = next(known, None)
    old = held.memory if held else None
    evidence = evidence_of(runs, finding)
    if held and held.memory.status == "active" and held.memory.evidence == evidence:
        return held
    proposers = (p.model for p in before.proposals if p.question.identity == rule.identity)
    new_id = content_id(versions.key.id, rule.identity, rule.effect, since, before.forgotten)
    memory = versions.write(
        id=old.id if old else new_id,
        version=old.version + 1 if old else 1,
        kind="model",
        statement=state_rule(rule, evidence, _is_for_some_tasks(runs, finding)),
        rule=rule,
        evidence=evidence,
        valid_from=old.valid_from if old else _start_of(runs, finding, versions),
        provenance=Provenance(
            episodes=cite(runs, finding, old.provenance.episodes if old else ()),
            proposed_by=old.provenance.proposed_by if old else next(proposers, None),
        ),
    )
    if old:
        episodes = evidence.with_.episodes + evidence.without.episodes
        reason = "more_evidence" if old.status == "active" else "reinstated"
        versions.mark_update(memory, reason, f"{evidence.effect:+.0%} on {episodes:,} episodes")
    return Belief(memory=memory, since=since)


def _withdraw_if_due(
    runs: Runs,
    belief: Belief,
    verdicts: Verdicts,
    affirmed: dict[Finding, Belief],
    versions: Versions,
) -> Belief:
    memory = belief.memory
    if reversal := verdicts.reversed_by.get(memory.id):
        heir, turn = affirmed[reversal].memory, _start_of(runs, reversal, versions)
        memory = versions.withdraw(memory, [heir.id], "reversed", heir.statement, turn)
    elif memory.status != "active":
        return belief
    elif better := verdicts.subsumed_by.get(memory.id):
        heir = affirmed[better].memory
        memory = versions.withdraw(memory, [heir.id], "subsumed", heir.statement)
    elif detail := verdicts.unsupported.get(memory.id):
        memory = versions.withdraw(memory, [], "unsupported", detail)
    return Belief(memory=memory, since=belief.since)


def _start_of(runs: Runs, finding: Finding, versions: Versions) -> datetime:
    episodes = (runs.episodes[run] for run in np.flatnonzero(finding.comparison.among))
    return min(episode.time or versions.now for episode in episodes)


def _is_for_some_tasks(runs: Runs, finding: Finding) -> bool:
    """Whether the step keeps to some tasks. The evidence says nothing about the others."""
    rule, among = finding.rule, finding.comparison.among
    if rule.effect == "hurts" or not isinstance(rule.behaviour, StepPredicate):
        return False
    share = finding.taken.sum() / among.sum()
    by_chance = (1 - (1 - share) ** np.bincount(runs.tasks[among])).sum()
    return bool(len(np.unique(runs.tasks[finding.taken])) < 0.75 * by_chance)
