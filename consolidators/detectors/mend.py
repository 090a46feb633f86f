"""What the agent changes in its next try, after an error with a known template."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from hardwon.consolidators.detectors.base import detector
from hardwon.consolidators.detectors.trajectory import MIN_RUNS, Pattern, TrajectoryDetector
from hardwon.consolidators.features.episode_table import EpisodeTable
from hardwon.consolidators.features.error_templates import suggestions_in, template_of
from hardwon.consolidators.features.moment import REPEATED, Feature, Moment, has_word, only_at
from hardwon.consolidators.features.moment_table import one_of
from hardwon.consolidators.formatting import code, quote
from hardwon.schemas.moment_predicates import MendPredicate
from hardwon.schemas.normalized import NormalizedStep
from hardwon.schemas.rule import Rule

_MAX_ARGS = 12
_MAX_TEMPLATES = 30
_MAX_VALUE_LENGTH = 200

_MOVES = {
    "suggested": "with a value for {arg} that the error suggests",
    "added": "with {arg} added",
    "dropped": "without {arg}",
    "shorter": "with fewer words in {arg}",
    "changed": "with another value for {arg}",
}


@detector
class MendDetector(TrajectoryDetector[MendPredicate]):
    type = "mend"
    effect = "helps"

    @only_at(REPEATED)
    def read(self, moment: Moment) -> Iterator[Feature]:
        calls = moment.calls.get(moment.action or "")
        if calls and (failure := calls[-1]).error and (error := template_of(failure)):
            yield ("retry", moment.action), error
            for arg in islice(failure.args | moment.args, _MAX_ARGS):
                for how in _changes(failure, arg, moment.args):
                    yield ("mend", moment.action, error), (how, arg)

    def candidates(self, runs: EpisodeTable) -> Iterator[MendPredicate]:
        found = runs.moments.common(self.read, "mend", MIN_RUNS)
        for (_, action, error), changes in islice(found, _MAX_TEMPLATES):
            for how, arg in changes:
                yield MendPredicate(how=how, action=action, arg=arg, error=error)

    def pattern(self, predicate: MendPredicate) -> Pattern:
        action, error, change = predicate.action, predicate.error, (predicate.how, predicate.arg)
        return Pattern(
            (one_of(("retry", action), error),), (one_of(("mend", action, error), change),)
        )

    def describe(self, predicate: MendPredicate) -> str:
        action, error = code(predicate.action), quote(predicate.error)
        return f"{action} fails with {error}, and is tried again {_move(predicate)}"

    def advise(self, predicate: MendPredicate, rule: Rule) -> str:
        action, error = code(predicate.action), quote(predicate.error)
        return f"when {action} fails with {error}, try again {_move(predicate)}"

    def concepts(self, predicate: MendPredicate) -> list[str]:
        return [f"tool:{predicate.action}", f"error:{predicate.error.lower()}"]


def _move(predicate: MendPredicate) -> str:
    return _MOVES[predicate.how].format(arg=code(predicate.arg))


def _changes(failure: NormalizedStep, arg: str, planned: dict[str, Any]) -> Iterator[str]:
    if arg not in planned or arg not in failure.args:
        yield "added" if arg in planned else "dropped"
        return
    old, new = failure.args[arg], planned[arg]
    if old == new:
        return
    # With only one argument, to change it is no more than not to repeat the call.
    if len(planned) > 1:
        yield "changed"
    if type(new) in (str, int) and 0 < len(text := str(new).strip().lower()) <= _MAX_VALUE_LENGTH:
        if has_word(suggestions_in(failure), text):
            yield "suggested"
        elif type(old) is str and {*text.split()} < {*old[:_MAX_VALUE_LENGTH].lower().split()}:
            yield "shorter"
