"""Says a rule in a sentence that an agent can follow. Every number comes from the evidence."""

import json

from hardwon.schemas.episode import Episode
from hardwon.schemas.memory import Evidence
from hardwon.schemas.rule import (
    ContextPredicate,
    ErrorPredicate,
    Event,
    OrderPredicate,
    Predicate,
    Rule,
    StepPredicate,
)

_NOTABLE_ADJUSTMENT = 0.05
_MOST_STEPS_TOLD = 8


def state_rule(rule: Rule, evidence: Evidence, is_for_some_tasks: bool = False) -> str:
    advice = _advice(rule)
    if is_for_some_tasks:
        advice += " when the task calls for it"
    return f"{advice[0].upper()}{advice[1:]}: {_figures(evidence)}."


def state_experience(episode: Episode) -> str:
    ending = {True: "Succeeded", False: "Failed", None: "Outcome unknown"}[episode.success]
    about = " ".join((episode.task or episode.text or "").split())
    steps = [step.action + (" (error)" if step.error else "") for step in episode.own_steps]
    if len(steps) > _MOST_STEPS_TOLD:
        steps[_MOST_STEPS_TOLD:] = [f"{len(steps) - _MOST_STEPS_TOLD} more"]
    told = f"{ending}: {about[:200]}{'…' if len(about) > 200 else ''}" if about else ending
    return f"{told} [{' → '.join(steps)}]" if steps else told


def _advice(rule: Rule) -> str:
    behaviour, helps = rule.behaviour, rule.effect == "helps"
    conditions = list(rule.when)
    verb = "use" if helps else "avoid"
    if isinstance(behaviour, OrderPredicate):
        place, before, after = _name_pair(behaviour.before, behaviour.after)
        if behaviour.before in conditions:
            conditions.remove(behaviour.before)
            advice = f"{place}after {before}, {verb} {after}"
        elif behaviour.after in conditions and helps:
            conditions.remove(behaviour.after)
            advice = f"{place}before {after}, use {before}"
        else:
            conditions = [condition for condition in conditions if condition != behaviour.after]
            advice = f"{place}{verb} {before} before {after}"
    elif isinstance(behaviour, StepPredicate) and behaviour.first:
        advice = f"{'start' if helps else 'do not start'} with {_name(behaviour)}"
    else:
        advice = f"{verb} {_name(behaviour)}"
    given = "".join(f"given {_name(condition)}, " for condition in conditions)
    return given + advice + "".join(f", unless {_name(exception)}" for exception in rule.unless)


def _name_pair(before: Event, after: Event) -> tuple[str, str, str]:
    """Two phrases of one action are told with the action's name only once."""
    if not (before.action and before.action == after.action and before.contains and after.contains):
        return "", _name(before), _name(after)
    first, second = (
        ("the error " if isinstance(event, ErrorPredicate) else "") + _quote(event.contains)
        for event in (before, after)
    )
    return f"in {_code(before.action)}, ", first, second


def _name(predicate: Predicate) -> str:
    if isinstance(predicate, StepPredicate):
        return _name_step(predicate)
    if isinstance(predicate, ErrorPredicate):
        error = f"the error {_quote(predicate.contains)}" if predicate.contains else "an error"
        return f"{error} from {_code(predicate.action)}" if predicate.action else error
    if isinstance(predicate, OrderPredicate):
        return f"{_name(predicate.before)} before {_name(predicate.after)}"
    if isinstance(predicate, ContextPredicate):
        return f"{_code(predicate.key)} = {_quote(predicate.equals)}"
    return f"a condition of type {_quote(predicate.type)}"


def _name_step(step: StepPredicate) -> str:
    action, arg = _code(step.action), _code(step.arg) if step.arg else "an argument"
    if step.equals is not None:
        return f"{action} with {arg} = {_quote(step.equals)}"
    if step.contains is not None and step.action == "say":
        return f"the words {_quote(step.contains)}"
    if step.contains is not None:
        return f"{action} with {_quote(step.contains)} in {arg}"
    return f"{action} with {arg}" if step.arg else action


def _figures(evidence: Evidence) -> str:
    taken, other = evidence.with_, evidence.without
    figures = (
        f"{taken.rate:.0%} succeeded with it (of {taken.episodes:,}), "
        f"against {other.rate:.0%} (of {other.episodes:,}) without"
    )
    if abs(taken.rate - other.rate - evidence.effect) >= _NOTABLE_ADJUSTMENT:
        figures += f"; like for like, {100 * evidence.effect:+.0f} points"
    return figures


def _quote(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _code(name: str) -> str:
    return f"`{_quote(name)[1:-1]}`"
