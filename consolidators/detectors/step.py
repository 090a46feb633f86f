"""The agent took a step: any use of an action, or one with some argument, value or phrase."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.detectors.base import (
    Detector,
    Family,
    detector,
    hypotheses_of,
    name_of,
    use_or_avoid,
)
from hardwon.consolidators.features.columns import Column, union
from hardwon.consolidators.features.episode_table import EpisodeTable
from hardwon.consolidators.features.moment import Moment
from hardwon.consolidators.features.step_table import COMMAND_ARGS
from hardwon.consolidators.features.targets import Target
from hardwon.consolidators.features.vocabulary import Vocabulary
from hardwon.consolidators.formatting import code, quote
from hardwon.consolidators.stats import Positions
from hardwon.schemas.predicates import Predicate, StepPredicate
from hardwon.schemas.rule import STEP_ERROR, Hypothesis, Rule

BEFORE_FINISHING = " before you finish"

_FLAG = re.compile(r"-\S+")


@detector
class StepDetector(Detector[StepPredicate]):
    type = "step"

    def hypotheses(self, runs: EpisodeTable, target: Target) -> Iterator[Family]:
        seen, shares = runs.derived(Vocabulary), CONFIG.outcome_families
        arguments = [*seen.values, *seen.commands]
        if target.kind == "step_error":
            yield from _step_error_families(seen, target)
        elif target.kind == "cost":
            yield Family(
                "costs", shares.costs, hypotheses_of(seen.actions + arguments, target), True
            )
        else:
            openings = [s.model_copy(update={"first": True}) for s in seen.actions + seen.commands]
            yield Family("actions", shares.actions, hypotheses_of(seen.actions, target), True)
            yield Family("arguments", shares.arguments, hypotheses_of(arguments, target), True)
            yield Family("openings", shares.openings, hypotheses_of(openings, target))
            yield Family("phrases", shares.phrases, hypotheses_of(seen.phrases, target))

    def find_steps(self, predicate: StepPredicate, runs: EpisodeTable) -> Positions:
        steps = runs.steps
        if predicate.is_about_an_argument:
            rows = union(
                _satisfying(column, predicate)
                for (action, arg), column in steps.args.items()
                if action == predicate.action and predicate.arg in (None, arg)
            )
        else:
            rows = steps.actions.equal_to(predicate.action)
        return rows[steps.position[rows] == 0] if predicate.first else rows

    def shows_at(self, predicate: StepPredicate, moment: Moment) -> bool:
        is_too_late = predicate.first and moment.earlier
        return not is_too_late and predicate.accepts(moment.action or "", moment.args)

    def holds_before(self, predicate: StepPredicate, moment: Moment) -> bool:
        steps = moment.earlier[:1] if predicate.first else moment.calls.get(predicate.action, ())
        return any(predicate.accepts(step.action, step.args) for step in steps)

    def name(self, predicate: StepPredicate) -> str:
        action, arg = (
            code(predicate.action),
            code(predicate.arg) if predicate.arg else "an argument",
        )
        if predicate.equals is not None:
            return f"{action} with {arg} = {quote(predicate.equals)}"
        if predicate.contains is not None and predicate.action == "say":
            return f"the words {quote(predicate.contains)}"
        if predicate.contains is not None:
            return f"{action} with {quote(predicate.contains)} in {arg}"
        return f"{action} with {arg}" if predicate.arg else action

    def describe(self, predicate: StepPredicate) -> str:
        return f"there is {self.name(predicate)}"

    def advise(self, predicate: StepPredicate, rule: Rule) -> str:
        if predicate.first:
            start = "start" if rule.effect == "helps" else "do not start"
            return f"{start} with {self.name(predicate)}"
        premise = next(iter(rule.premises), None)
        if predicate.arg and not premise and (advice := _for_one_call(predicate, rule)):
            return advice
        is_owed = rule.effect == "helps" and rule.target != STEP_ERROR and not premise
        return f"{use_or_avoid(rule)} {name_after(predicate, premise)}{BEFORE_FINISHING * is_owed}"

    def concepts(self, predicate: StepPredicate) -> Iterator[str]:
        if predicate.action:
            yield f"tool:{predicate.action}"
        if predicate.contains:
            yield f"phrase:{predicate.contains.lower()}"
        elif predicate.arg:
            yield f"argument:{predicate.action}.{predicate.arg}"


def name_after(step: StepPredicate, named: Predicate | None) -> str:
    """Names a step by its phrase alone, if the sentence has just named its action."""
    is_named = getattr(named, "action", None) == step.action
    return quote(step.contains) if step.contains and is_named else name_of(step)


def _for_one_call(step: StepPredicate, rule: Rule) -> str | None:
    """Advice on how to make a call, which does not say to make it."""
    action, arg, helps = code(step.action), code(step.arg or ""), rule.effect == "helps"
    if step.arg in COMMAND_ARGS and (step.contains or step.equals) and not helps:
        command = f"a command with {quote(step.contains)}" if step.contains else quote(step.equals)
        return f"in {action}, do not run {command}"
    if step.contains is not None:
        return None
    if step.equals is None:
        return f"when you call {action}, {'pass' if helps else 'leave out'} {arg}"
    if helps:
        return f"use {arg} = {quote(step.equals)} when you call {action}"
    return f"when you call {action}, do not set {arg} to {quote(step.equals)}"


def _step_error_families(seen: Vocabulary, target: Target) -> Iterator[Family]:
    def fallible(steps: Iterable[StepPredicate]) -> list[Hypothesis]:
        return hypotheses_of((s for s in steps if s.action in seen.failing_actions), target)

    shares = CONFIG.step_error_families
    yield Family("arguments", shares.arguments, fallible(seen.values), by_subgroup=True)
    yield Family("actions", shares.actions, fallible([*seen.actions, *seen.commands, *seen.lines]))
    yield Family("phrases", shares.phrases, fallible(seen.phrases))
    # A flag is compared only among the steps of one command.
    flags = [
        Hypothesis(when=(command,), behaviour=flag, target=target.name)
        for flag in seen.phrases
        if flag.action in seen.failing_actions and _FLAG.fullmatch(flag.contains or "")
        for command in seen.commands
        if (flag.action, flag.arg) == (command.action, command.arg)
    ]
    yield Family("flags", shares.flags, flags)


def _satisfying(column: Column, step: StepPredicate) -> Positions:
    if step.contains is None:
        return column.places if step.equals is None else column.equal_to(step.equals)
    rows = column.containing(step.contains)
    return rows if step.equals is None else np.intersect1d(rows, column.equal_to(step.equals))
