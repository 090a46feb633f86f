"""Where an argument came from: the task, an earlier result, an error's suggestions, or nowhere."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from hardwon.consolidators.detectors.base import detector
from hardwon.consolidators.detectors.trajectory import MIN_RUNS, Pattern, TrajectoryDetector
from hardwon.consolidators.features.episode_table import EpisodeTable
from hardwon.consolidators.features.moment import (
    WITH_ARGS,
    Feature,
    Moment,
    has_word,
    only_at,
    texts_in,
)
from hardwon.consolidators.features.moment_table import Clause, one_of
from hardwon.consolidators.features.step_table import COMMAND_ARGS, command_line
from hardwon.consolidators.formatting import code, listed
from hardwon.schemas.moment_predicates import OriginPredicate
from hardwon.schemas.rule import Rule

_MIN_LENGTH, _MAX_LENGTH = 3, 80
_MAX_ARGS = 12
_MAX_ITEMS = 5
_MAX_CODE_LENGTH = 500
_MAX_NAMES = 6
# The name after a keyword in capitals, as query languages have them.
_AFTER_A_KEYWORD = re.compile(r"\b([A-Z]{2,10}) +[`\"']?(?![A-Z]+\b)([^\W\d]\w{2,60})\b(?![.(])")
_OPERAND = re.compile(r"[a-z]{2,20} +(?:-\S{1,20} +){0,5}[\w./-]{0,200}?([\w.-]{3,60})(?: |$)")
_SOURCES = {
    "task": "the task",
    "result": "an earlier result",
    "error": "an error's suggestions",
    "both": "what both the task and an earlier result have",
}


@detector
class OriginDetector(TrajectoryDetector[OriginPredicate]):
    type = "origin"

    @only_at(WITH_ARGS)
    def read(self, moment: Moment) -> Iterator[Feature]:
        for arg, value in islice(moment.args.items(), _MAX_ARGS) if moment.args else ():
            names = _names_in_code(value[:_MAX_CODE_LENGTH], arg) if type(value) is str else ()
            if names:
                yield ("names", moment.action, arg), all(_is_confirmed(moment, n) for n in names)
            for text in () if names or arg in COMMAND_ARGS else _short_texts(value):
                yield ("origin", moment.action, arg), _origin_of(moment, text)

    def candidates(self, runs: EpisodeTable) -> Iterator[OriginPredicate]:
        for (_, action, arg), origins in runs.moments.common(self.read, "origin", MIN_RUNS):
            # An error suggests nothing to a first try, so that is no other way to make the call.
            for how in ("nowhere", "task", "result"):
                if how in origins and {*origins} - {how, "error"}:
                    yield OriginPredicate(how=how, action=action, arg=arg)
        for (_, action, arg), seen in runs.moments.common(self.read, "names", MIN_RUNS):
            if len(seen) > 1:
                yield OriginPredicate(how="unconfirmed", action=action, arg=arg)

    def pattern(self, predicate: OriginPredicate) -> Pattern:
        if predicate.how == "unconfirmed":
            name = ("names", predicate.action, predicate.arg)
            return Pattern((Clause(name),), (one_of(name, False),))
        origin = ("origin", predicate.action, predicate.arg)
        return Pattern((Clause(origin),), (one_of(origin, predicate.how),))

    def describe(self, predicate: OriginPredicate) -> str:
        argument = f"{code(predicate.arg)} of {code(predicate.action)}"
        return {
            "nowhere": f"{argument} is in neither the task nor an earlier result",
            "task": f"{argument} is in the task, but in no earlier result",
            "result": f"{argument} is in an earlier result, but not in the task",
            "unconfirmed": f"{argument} has a name that no earlier result has shown",
        }[predicate.how]

    def advise(self, predicate: OriginPredicate, rule: Rule) -> str:
        arg = code(predicate.arg)
        advice = {
            "nowhere": f"do not make up {arg}",
            "task": f"do not take {arg} from the task's words alone",
            "result": f"do not use a value for {arg} that only a tool's result gave you",
            "unconfirmed": f"do not put a name in {arg} that no result has shown you",
        }[predicate.how]
        return f"when you call {code(predicate.action)}, {advice}"

    def better_move(self, predicate: OriginPredicate, runs: EpisodeTable) -> str | None:
        """Names the sources of the other calls, less any that did worse still."""
        if predicate.how == "unconfirmed":
            return "look it up first, and copy it from a result"
        rows = runs.moments.values(self.read, ("origin", predicate.action, predicate.arg))
        failed = runs.moments.failed
        common = [
            origin
            for origin in _SOURCES
            if origin != predicate.how and len(rows.get(origin, ())) >= MIN_RUNS
            if failed[rows[origin]].mean() <= failed[rows[predicate.how]].mean()
        ]
        if "both" in common and common[1:]:
            common.remove("both")
        return f"take it from {listed([_SOURCES[o] for o in common], 'or')}" if common else None

    def concepts(self, predicate: OriginPredicate) -> list[str]:
        return [f"tool:{predicate.action}", f"argument:{predicate.action}.{predicate.arg}"]


def _short_texts(value: Any) -> list[str]:
    """The values that could have been copied. A long text, or a small number, is composed."""
    items = value[:_MAX_ITEMS] if type(value) is list else [value]
    texts = [str(item).strip().lower() for item in items if type(item) in (str, int)]
    return [text for text in texts if _MIN_LENGTH <= len(text) <= _MAX_LENGTH]


def _origin_of(moment: Moment, text: str) -> str:
    is_told, is_suggested = text in moment.told, False
    for step, output in moment.outputs():
        if text in output:
            if not step.error:
                return "both" if is_told else "result"
            is_suggested = True
    return "task" if is_told else "error" if is_suggested else "nowhere"


@lru_cache(maxsize=1024)
def _names_in_code(text: str, arg: str) -> tuple[str, ...]:
    """The file that a command line acts on, or the names that a query uses and does not define."""
    if arg in COMMAND_ARGS:
        operand = _OPERAND.match(command_line(text))
        return (operand[1].lower(),) if operand else ()
    found = _AFTER_A_KEYWORD.findall(text) if text[:2].isupper() else []
    defined = {name for keyword, name in found if keyword == "AS"}
    return tuple(dict.fromkeys(name.lower() for _, name in found if name not in defined))[
        :_MAX_NAMES
    ]


def _is_confirmed(moment: Moment, name: str) -> bool:
    """A task may speak of "students" though the table is `student`, so only a tool can confirm."""
    return any(
        has_word(output, name) or has_word(texts_in(step.args), name)
        for step, output in moment.outputs()
        if not step.error
    )
