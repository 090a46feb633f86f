"""Applies people's review decisions to a stream's memories, and keeps mining from undoing them."""

from collections.abc import Mapping

from hardwon.consolidators.memories.versions import Versions
from hardwon.schemas.messages import ReviewDecision
from hardwon.schemas.moment_predicates import MomentPredicate
from hardwon.schemas.state import GroupState, MemoryState


def apply_reviews(
    group: GroupState, decisions: Mapping[str, ReviewDecision], versions: Versions
) -> GroupState:
    """A copy of the group, in which each decision has made a new version of its memory."""
    reviewed = group.model_copy(update={"live": [], "retired": []})
    for state in (*group.retired, *group.live):
        if (decision := decisions.get(state.memory.id)) and decision.follows(state.memory.word):
            state = _apply(decision, state, versions)
        is_live = state.memory.status in ("active", "candidate")
        (reviewed.live if is_live else reviewed.retired).append(state)
    return reviewed


def is_overruled(draft: MemoryState, group: GroupState) -> bool:
    """Whether a person has retracted it, or has pinned a rule that it would stand against."""
    memory = draft.memory
    if any(other.memory.id == memory.id and other.memory.is_struck for other in group.retired):
        return True
    if memory.rule and isinstance(memory.rule.behaviour, MomentPredicate):
        # Such a lesson has broad and narrow forms, and each can be a rule or a warning.
        struck = (s.rule for s in group.retired if s.memory.rule and s.memory.is_struck)
        if any(rule.lesson_id == memory.rule.lesson_id for rule in struck):
            return True
    pinned = [state.memory for state in group.live if state.memory.is_pinned]
    if memory.rule is None or any(other.id == memory.id for other in pinned):
        return False
    return any(other.rule and other.rule.core == memory.rule.core for other in pinned)


def _apply(decision: ReviewDecision, state: MemoryState, versions: Versions) -> MemoryState:
    memory = state.memory.model_copy(update={"word": decision, "warning": None})
    detail = f"by {decision.by}: {decision.reason}"
    if decision.action == "retract":
        memory = versions.withdraw(memory, [], decision.done, detail, decision.at)
    else:
        memory.status, memory.doubt, memory.valid_to = "active", None, None
        memory = versions.write(memory, memory.version, decision.done, detail, at=decision.at)
    return state.model_copy(update={"memory": memory, "is_earned": True})
