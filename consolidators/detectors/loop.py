"""The agent goes round in circles: it makes a call again, or nearly the same call."""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.detectors.base import detector
from hardwon.consolidators.detectors.trajectory import MIN_RUNS, Pattern, TrajectoryDetector
from hardwon.consolidators.features.episode_table import EpisodeTable
from hardwon.consolidators.features.error_templates import quoted_terms, template_of
from hardwon.consolidators.features.moment import (
    REPEATED,
    Feature,
    Moment,
    has_word,
    is_empty,
    only_at,
    texts_in,
)
from hardwon.consolidators.features.moment_table import Clause, one_of
from hardwon.consolidators.formatting import code, listed, quote
from hardwon.schemas.moment_predicates import LoopPredicate
from hardwon.schemas.normalized import NormalizedStep
from hardwon.schemas.rule import Rule

_CALLS_COMPARED = 30
_FAILURES_COMPARED = 3
_MAX_COMPARED_LENGTH = 2_000
_MAX_TEMPLATES = 8
_MAX_EXCEPTIONS = 2
_WORD = re.compile(r"\w+")
_AFTER_A_FAILURE = {
    "failed": "make the same call again",
    "just_failed": "make the same call next",
    "rejected_name": "reuse the name or value that the error complains of",
}

_LOOP, _AGAIN, _RETRY = ("loop",), ("again",), ("retry",)
_OCCASIONS = dict.fromkeys(_AFTER_A_FAILURE, _RETRY) | {
    "near": ("last_failed",),
    "near_empty": ("last_was_empty",),
}

# For each `how`: what the agent does, the advice against it, and what the other runs did.
_WORDING = {
    "failed": (
        "a {call} that has already failed is made again",
        "do not repeat a {call} that has already failed in this run",
        "change the call",
    ),
    "just_failed": (
        "a {call} that has just failed is made again",
        "do not repeat a {call} that has just failed",
        "change the call, or do something else first",
    ),
    "near": (
        "a {call} that failed is made again with only a small change",
        "when a {call} fails, do not try again with only a small change",
        "change the approach",
    ),
    "near_empty": (
        "a {call} that found nothing is made again with only a small change",
        "when a {call} finds nothing, do not try again with only a small change",
        "look another way",
    ),
    "rejected_name": (
        "a {call} uses a name that an earlier error complained of",
        "do not use a name or a value that an error has complained of in another {call}",
        "replace it",
    ),
    "answered": (
        "a {call} that has just gone through is made again",
        "when a {call} has just gone through, do not make the same call again",
        "go on from its result",
    ),
    "same_result": (
        "a {call} that has twice given the same result is made again",
        "when a {call} has twice given the same result, do not make it again",
        "try something else",
    ),
    "alternating": (
        "two calls are made in turn, and one is a {call}",
        "when you have gone back and forth between two calls, do not make the same {call} again",
        "try something else",
    ),
}


@detector
class LoopDetector(TrajectoryDetector[LoopPredicate]):
    type = "loop"
    needs_like_peers = False

    @only_at(REPEATED)
    def read(self, moment: Moment) -> Iterator[Feature]:
        if (action := moment.action) is None or not (calls := moment.calls.get(action)):
            return
        calls = calls[-_CALLS_COMPARED:]
        same = [step for step in calls if step.args == moment.args]
        failures = [step for step in calls if step.error]
        yield _AGAIN, action
        if failures:
            yield _RETRY, action
            yield ("retry_of", action), template_of((same if _failed(same) else failures)[-1])
        near = "near" if calls[-1].error else "near_empty" if is_empty(calls[-1].result) else None
        if near:
            yield _OCCASIONS[near], action
        if same:
            yield from ((_LOOP, how) for how in _repeats(moment, same))
        elif near or failures:
            planned = texts_in(moment.args)[:_MAX_COMPARED_LENGTH]
            if near and _is_near(planned, calls[-1]):
                yield _LOOP, near
            if any(_keeps_a_rejected_name(planned, s) for s in failures[-_FAILURES_COMPARED:]):
                yield _LOOP, "rejected_name"

    def candidates(self, runs: EpisodeTable) -> Iterator[LoopPredicate]:
        for _, hows in runs.moments.common(self.read, "loop", MIN_RUNS):
            for how in hows:
                yield (anywhere := LoopPredicate(how=how))
                yield from self.parts(anywhere, runs)

    def parts(self, predicate: LoopPredicate, runs: EpisodeTable) -> Iterator[LoopPredicate]:
        how, action, common = predicate.how, predicate.action, runs.moments.common
        if action is None:
            for _, actions in common(self.read, "again", MIN_RUNS):
                for of_an_action in (LoopPredicate(how=how, action=own) for own in actions):
                    yield of_an_action
                    yield from self.parts(of_an_action, runs)
        elif how in _AFTER_A_FAILURE and predicate.error is None:
            errors = dict(common(self.read, "retry_of", MIN_RUNS)).get(("retry_of", action), [])
            for error in errors[:_MAX_TEMPLATES]:
                if error and error not in (predicate.except_errors or ()):
                    yield LoopPredicate(how=how, action=action, error=error)

    def without(
        self, predicate: LoopPredicate, parts: Collection[LoopPredicate]
    ) -> LoopPredicate | None:
        errors = sorted({*(predicate.except_errors or ()), *(part.error or "" for part in parts)})
        if predicate.action is None or len(errors) > _MAX_EXCEPTIONS:
            return None
        return predicate.model_copy(update={"except_errors": tuple(errors)})

    def targets(self, predicate: LoopPredicate) -> tuple[str, ...]:
        """Tools differ in how often they fail, so steps are compared only within one.

        A test that failed is rightly run again after a change, though it fails more than most.
        """
        is_of_steps = predicate.action and predicate.how != "failed"
        return super().targets(predicate) if is_of_steps else ("outcome",)

    def pattern(self, predicate: LoopPredicate) -> Pattern:
        name = _OCCASIONS.get(predicate.how, _AGAIN)
        if predicate.error:
            occasion = one_of(("retry_of", predicate.action), predicate.error)
        elif predicate.except_errors:
            occasion = Clause(("retry_of", predicate.action), predicate.except_errors)
        else:
            occasion = one_of(name, predicate.action) if predicate.action else Clause(name)
        return Pattern((occasion,), (one_of(_LOOP, predicate.how),))

    def describe(self, predicate: LoopPredicate) -> str:
        return _in_words(predicate, _WORDING[predicate.how][0])

    def advise(self, predicate: LoopPredicate, rule: Rule) -> str:
        if not predicate.error:
            return _in_words(predicate, _WORDING[predicate.how][1])
        failure = (
            f"a call to {code(predicate.action or '')} has failed with {quote(predicate.error)}"
        )
        return f"when {failure}, do not {_AFTER_A_FAILURE[predicate.how]}"

    def better_move(self, predicate: LoopPredicate, runs: EpisodeTable) -> str:
        return _WORDING[predicate.how][2]

    def concepts(self, predicate: LoopPredicate) -> Iterator[str]:
        yield "mistake:repeated call"
        if predicate.action:
            yield f"tool:{predicate.action}"


def _in_words(predicate: LoopPredicate, wording: str) -> str:
    call = f"call to {code(predicate.action)}" if predicate.action else "call"
    after = f"after the error {quote(predicate.error)}, " if predicate.error else ""
    errors = listed([*map(quote, predicate.except_errors or ())], "or")
    return after + wording.format(call=call) + f", unless the error was {errors}" * bool(errors)


def _failed(same: list[NormalizedStep]) -> bool:
    return bool(same and same[-1].error)


def _repeats(moment: Moment, same: list[NormalizedStep]) -> Iterator[str]:
    """How the planned call repeats `same`, which are the earlier calls that it equals."""
    earlier, last = moment.earlier, same[-1]
    if last.error:
        yield "failed"
    if last is earlier[-1]:
        yield "just_failed" if last.error else "answered"
    elif len(earlier) > 2 and last is earlier[-2]:
        one, other = earlier[-1], earlier[-3]
        if (one.action, one.args) == (other.action, other.args):
            yield "alternating"
    if len(same) > 1 and not (last.error or same[-2].error) and last.result == same[-2].result:
        yield "same_result"


def _is_near(planned: str, last: NormalizedStep) -> bool:
    one, other = _words(planned), _words(texts_in(last.args)[:_MAX_COMPARED_LENGTH])
    return bool(one) and len(one & other) >= CONFIG.trajectories.near_overlap * len(one | other)


def _keeps_a_rejected_name(planned: str, failure: NormalizedStep) -> bool:
    """A name is rejected if the error quotes it from the call, perhaps after a qualifier."""
    for term in quoted_terms(failure.error or ""):
        unqualified = term.rpartition(".")[2]
        if unqualified and unqualified in planned:
            sent = texts_in(failure.args)[:_MAX_COMPARED_LENGTH]
            name = term if term in sent else unqualified
            if has_word(sent, name) and has_word(planned, name):
                return True
    return False


@lru_cache(maxsize=256)
def _words(text: str) -> frozenset[str]:
    return frozenset(_WORD.findall(text))
