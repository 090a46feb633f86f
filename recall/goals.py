"""Chains backward from a goal: to the actions that reach it, to their prerequisites, and so on."""

from collections.abc import Iterator, Sequence

from hardwon.recall.query import Query
from hardwon.recall.ranking import by_gain
from hardwon.schemas.memory import TESTED_KINDS, Memory
from hardwon.schemas.predicates import OrderPredicate, ResultPredicate, StepPredicate
from hardwon.sinks.payload import memory_of
from hardwon.sinks.qdrant.base import Payload, Points, take

_MAX_SEEDS = 3
_MAX_DEPTH = 4
_MAX_HITS = 100


def prerequisites(points: Points, query: Query, found: Sequence[Payload]) -> list[Payload]:
    """Return the best hits, then the rules on their actions, each with `needed_for` set."""
    seeds = list(found[:_MAX_SEEDS])
    needs, seen = {seed["id"]: seed for seed in seeds}, set[str]()
    actions = [action for seed in seeds for action in _actions_in(memory_of(seed))]
    scope = query.scope(TESTED_KINDS)
    for _ in range(_MAX_DEPTH):
        if not (actions := [action for action in dict.fromkeys(actions) if action not in seen]):
            break
        seen.update(actions)
        where = {**scope, "concepts": [f"tool:{action}" for action in actions]}
        next_actions: list[str] = []
        for hit in by_gain(take(points, where, _MAX_HITS)):
            memory = memory_of(hit)
            if query.situation.admits(memory.rule) and (action := _advised_action(memory, actions)):
                needs.setdefault(hit["id"], hit | {"needed_for": action})
                next_actions += _actions_in(memory)
        actions = next_actions
    links = [id for hit in needs.values() for id in hit["linked"] if id not in needs]
    linked = take(points, {**scope, "id": links}, _MAX_HITS) if links else []
    return [*needs.values(), *by_gain(linked)]


def _actions_in(memory: Memory) -> Iterator[str]:
    """Yield the actions that an agent takes if it follows the memory."""
    if memory.skill:
        yield from (step.action for step in reversed(memory.skill.steps))
    if memory.pitfall and memory.pitfall.instead:
        yield memory.pitfall.instead.action
    if rule := memory.rule:
        steps = [rule.treatment if rule.effect == "helps" else None, rule.anchor]
        yield from (step.action for step in steps if isinstance(step, StepPredicate))
        yield from (c.action for c in (*rule.when, *rule.unless) if isinstance(c, ResultPredicate))


def _advised_action(memory: Memory, actions: Sequence[str]) -> str | None:
    """Return the one of `actions` that the memory says how to take, or how to prepare for."""
    rule = memory.rule or (memory.sides[0].rule if memory.sides else None)
    if rule is None:
        return None
    event = rule.behaviour.after if isinstance(rule.behaviour, OrderPredicate) else rule.treatment
    action = getattr(event or rule.behaviour, "action", None)
    return action if action in actions else None
