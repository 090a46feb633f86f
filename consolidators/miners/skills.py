"""Drafts a skill for each procedure that the successful runs of some tasks share."""

from hardwon.consolidators.memories.provenance import sources_of
from hardwon.consolidators.memories.reconcile import Drafts, Ending
from hardwon.consolidators.memories.review_decisions import is_overruled
from hardwon.consolidators.memories.statements import advise_skill, state_skill
from hardwon.consolidators.miners.base import Ids, Miner, MinerInput, miner, valid_from
from hardwon.consolidators.skills.corroboration import (
    describe_corroborated,
    mine_corroborated_skills,
)
from hardwon.consolidators.skills.discovery import SkillCandidate
from hardwon.consolidators.skills.procedures import StepSequences
from hardwon.schemas.memory import Observed, Provenance
from hardwon.schemas.predicates import StepPredicate
from hardwon.schemas.state import MemoryState

_CITED = 3
_CONTESTED = "one of its steps hurts on some tasks, and no rule tells them apart"


@miner
class SkillMiner(Miner):
    order = 20

    def mine(self, given: MinerInput) -> Drafts:
        found = mine_corroborated_skills(given.runs.derived(StepSequences), given.group)
        ids = Ids(given, {*found.failing, *found.abandoned})
        drafts = {one: draft for one in found.valid if (draft := _skill(one, given, ids))}
        ended = {
            id: Ending("failing", "the latest runs that follow it fail", since=row)
            for id, row in found.failing.items()
        }
        contested = _contested_actions(given)
        for one, draft in list(drafts.items()):
            # A task can read just like another that is lost by taking such a step.
            if draft.memory.skill and contested & {s.action for s in draft.memory.skill.steps}:
                del drafts[one]
                if one.existing:
                    ended[draft.memory.id] = Ending("contested", _CONTESTED)
        for id, new_way in found.abandoned.items():
            successor = drafts.get(new_way) if new_way else None
            reason = (
                "subsumed"
                if successor and not is_overruled(successor, given.group)
                else "unsupported"
            )
            ended[id] = Ending(reason, "successful runs now go another way", successor)
        return Drafts(list(drafts.values()), ended)


def _contested_actions(given: MinerInput) -> set[str]:
    """The actions that help on some of the topic's tasks and hurt on others."""
    sides = (side for own in given.drafted for one in own.live for side in one.memory.sides or ())
    steps = (side.rule.behaviour for side in sides if side.rule)
    return {s.action for s in steps if isinstance(s, StepPredicate) and not s.is_about_an_argument}


def _skill(candidate: SkillCandidate, given: MinerInput, ids: Ids) -> MemoryState | None:
    verbs = candidate.procedure.verbs
    old = candidate.existing or ids.find(lambda s: bool(s.procedure and s.procedure.verbs == verbs))
    memory_id = ids.take(old, "skill", verbs)
    described = describe_corroborated(given.runs.derived(StepSequences), candidate, memory_id)
    if described is None:
        return None
    skill, episodes = described
    advice = advise_skill(skill, given.versions.key.topic)
    memory = given.versions.draft(
        id=memory_id,
        kind="skill",
        statement=state_skill(advice, skill),
        advice=advice,
        rule=None,
        evidence=Observed(),
        valid_from=valid_from(old, episodes, given.versions.now),
        provenance=Provenance(
            episodes=[e.id for e in episodes[:_CITED] if e.id], **sources_of(episodes)
        ),
        concepts=list(dict.fromkeys(f"tool:{step.action}" for step in skill.steps)),
        skill=skill,
    )
    memory.provenance.scores = given.runs.score_directions or None
    return MemoryState(memory=memory, since=candidate.since, procedure=candidate.procedure)
