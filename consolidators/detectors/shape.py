"""What an argument looks like: its length, its format, a placeholder, its keys, its command."""

import re
from bisect import bisect_left
from collections.abc import Hashable, Iterator
from functools import cache, lru_cache
from itertools import islice
from typing import Any

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.detectors.base import detector
from hardwon.consolidators.detectors.trajectory import MIN_RUNS, Pattern, TrajectoryDetector
from hardwon.consolidators.features.episode_table import EpisodeTable
from hardwon.consolidators.features.moment import Feature, Moment
from hardwon.consolidators.features.moment_table import Clause, one_of
from hardwon.consolidators.features.step_table import COMMAND_ARGS, command_line
from hardwon.consolidators.features.vocabulary import holds_commands
from hardwon.consolidators.formatting import code, quote
from hardwon.schemas.moment_predicates import ShapePredicate
from hardwon.schemas.rule import Rule

# Fixed steps, so that a rule's limit does not move with every job.
_WORDS = {1: "one", 2: "two", 3: "three", 4: "four", 6: "six", 10: "ten", 20: "twenty", 50: "fifty"}
_LIMITS = {"words": list(_WORDS), "characters": [100, 200, 500, 1_000, 2_000, 5_000, 10_000]}
_MAX_ARGS = 12
_MAX_FORMS = 30
_MAX_SHORT_LENGTH = 100
_MAX_FORMATTED_LENGTH = 40
_MAX_READ = 500
_MAX_KEYS = 8
_COMMAND_WORDS = 3

_MARKS = {
    "quotation marks": re.compile(r"""^["'].*["']$"""),
    "parentheses": re.compile(r"\(.*\)"),
    "square brackets": re.compile(r"[\[\]]"),
    "a comma": re.compile(","),
    "a wildcard": re.compile(r"\*"),
    "an @": re.compile("@"),
    "a URL scheme": re.compile("://"),
    "a leading slash": re.compile("^/"),
    "capital letters": re.compile("[A-Z]"),
}
_PROSE = "prose"
_SENTENCE = re.compile(r"(?:[A-Z][a-z']*|I)[,!]?(?: [\w',]{1,20}){4}")
_PLACEHOLDER = re.compile(
    r"^(?:<[^<>]*>|\{\{?[\w. ]*\}\}?|\[[A-Za-z_ ]*\]|\$\{?\w+\}?|\.\.\.|\?+|x{3,}|n/a|tbd|todo"
    r"|unknown|none|null|undefined|string)$|placeholder|\byour[_-]|[_-]here$|example\.(?:com|org)",
    re.IGNORECASE,
)
_NEXT_COMMAND = re.compile(r"&&|\|\|?|;")
_PLAIN_WORD = re.compile(r"-{0,2}[A-Za-z/][\w/-]{0,30}")
_LETTERS = re.compile(r"(?<!\d)[^\W\d_]+|[^\W\d_]{2,}")
_RANDOM_CODE = re.compile(r"\d(?![TZ](?:\d\d:|$))[A-Za-z]+\d|[A-Za-z]\d+[A-Za-z]")
_TYPES = {bool: "true or false", int: "a number", float: "a number", type(None): "null"}


@detector
class ShapeDetector(TrajectoryDetector[ShapePredicate]):
    type = "shape"

    def read(self, moment: Moment) -> Iterator[Feature]:
        if (action := moment.action) is None:
            return
        yield ("calls",), action
        for arg, value in islice(moment.args.items(), _MAX_ARGS):
            yield ("keys", action), arg
            if type(value) is not str:
                yield ("format", action, arg), _structure_of(value)
                continue
            if len(value) > _LIMITS["characters"][0]:
                yield ("characters", action, arg), _limit_passed("characters", len(value))
            for how, form in _shapes_of(value[:_MAX_READ], arg in COMMAND_ARGS):
                yield (how, action, arg), form

    def candidates(self, runs: EpisodeTable) -> Iterator[ShapePredicate]:
        """A command's length and marks mostly tell which command it is, so are left out."""
        holds = cache(lambda action, arg: holds_commands(runs.steps.args[action, arg]))
        for one in self._common_shapes(runs):
            is_of_text = one.how in ("words", "no_mark") or (
                one.how == "mark" and one.form != _PROSE
            )
            if not (is_of_text and holds(one.action, one.arg)):
                yield one

    def _common_shapes(self, runs: EpisodeTable) -> Iterator[ShapePredicate]:
        def common(tag: str) -> Iterator[tuple[dict[str, Any], list[Any]]]:
            for (_, action, arg), values in runs.moments.common(self.read, tag, MIN_RUNS):
                yield {"action": action, "arg": arg}, values[:_MAX_FORMS]

        for (_, action), keys in runs.moments.common(self.read, "keys", MIN_RUNS):
            yield from (ShapePredicate(how="missing", action=action, arg=arg) for arg in keys)
            yield ShapePredicate(how="extra", action=action, usual=tuple(sorted(keys)))
        for how in ("words", "characters"):
            for place, limits in common(how):
                yield from (ShapePredicate(how=how, over=over, **place) for over in sorted(limits))
        for place, _ in common("placeholder"):
            yield ShapePredicate(how="placeholder", **place)
        for place, formats in common("format"):
            yield ShapePredicate(how="other_format", form=formats[0], **place)
            if len(formats) > 1:
                yield from (ShapePredicate(how="format", form=form, **place) for form in formats)
        for place, marks in common("mark"):
            for how in ("mark", "no_mark"):
                yield from (ShapePredicate(how=how, form=mark, **place) for mark in marks)
        for place, commands in common("command"):
            yield from (ShapePredicate(how="command", form=one, **place) for one in commands)

    def targets(self, predicate: ShapePredicate) -> tuple[str, ...]:
        """The step detector has the rules about commands and optional arguments."""
        if predicate.how in ("command", "missing"):
            return ()
        # Hard tasks call for long arguments, so length must show its harm at the step itself.
        return ("step_error",) if predicate.how in _LIMITS else super().targets(predicate)

    def pattern(self, predicate: ShapePredicate) -> Pattern:
        how, action, arg = predicate.how, predicate.action, predicate.arg
        keys, calls = ("keys", action), (one_of(("calls",), action),)
        if how == "missing":
            return Pattern(calls, (Clause(keys, (arg,), "none_of"),))
        if how == "extra":
            return Pattern(calls, (Clause(keys, predicate.usual or ()),))
        if how in _LIMITS:
            longer = (limit for limit in _LIMITS[how] if limit >= (predicate.over or 0))
            choice = one_of((how, action, arg), *longer)
        elif how == "other_format":
            choice = Clause(("format", action, arg), (predicate.form,))
        elif how == "no_mark":
            choice = Clause(("mark", action, arg), (predicate.form,), "none_of")
        else:
            choice = one_of((how, action, arg), predicate.form)
        return Pattern((one_of(keys, arg),), (choice,))

    def describe(self, predicate: ShapePredicate) -> str:
        return f"{code(predicate.action)} is called {_in_words(predicate)[0]}"

    def advise(self, predicate: ShapePredicate, rule: Rule) -> str:
        if predicate.how == "command":
            return f"in {code(predicate.action)}, do not run {quote(predicate.form)}"
        return f"when you call {code(predicate.action)}, {_in_words(predicate)[1]}"

    def better_move(self, predicate: ShapePredicate, runs: EpisodeTable) -> str | None:
        """For a format, the commonest other one, if that mostly goes through."""
        if predicate.how != "format":
            return "get the real value first" if predicate.how == "placeholder" else None
        rows = runs.moments.values(self.read, ("format", predicate.action, predicate.arg))
        others = (form for form in rows if form != predicate.form)
        best = max(others, key=lambda form: len(rows[form]), default=None)
        if best is None or runs.moments.failed[rows[best]].mean() > 1 - CONFIG.shares.most:
            return None
        return f"give it {_as_format(best)}"

    def concepts(self, predicate: ShapePredicate) -> Iterator[str]:
        yield f"tool:{predicate.action}"
        if predicate.how == "command":
            yield f"phrase:{(predicate.form or '').lower()}"
        elif predicate.arg:
            yield f"argument:{predicate.action}.{predicate.arg}"


def _in_words(predicate: ShapePredicate) -> tuple[str, str]:
    """How the call is made, and the advice against that."""
    arg, form, over = code(predicate.arg or ""), predicate.form or "", predicate.over or 0
    usual = ", ".join(map(code, predicate.usual or ()))
    words = f"{_WORDS.get(over, over)} word{'s' * (over > 1)}"
    return {
        "words": (f"with more than {words} in {arg}", f"keep {arg} short, to {words} if you can"),
        "characters": (
            f"with more than {over:,} characters in {arg}",
            f"keep {arg} to {over:,} characters at most",
        ),
        "format": (f"with {arg} {_as_format(form)}", f"do not give {arg} {_as_format(form)}"),
        "other_format": (f"with {arg} not {_as_format(form)}", f"give {arg} {_as_format(form)}"),
        "placeholder": (f"with a placeholder in {arg}", f"do not put a placeholder in {arg}"),
        "mark": (f"with {form} in {arg}", f"do not put {form} in {arg}"),
        "no_mark": (f"without {form} in {arg}", f"write {arg} with {form}"),
        "missing": (f"without {arg}", f"do not leave out {arg}"),
        "extra": (f"with an argument other than {usual}", f"pass no argument other than {usual}"),
        "command": (f"to run {quote(form)}", ""),
    }[predicate.how]


def _as_format(form: str) -> str:
    return f"in the form {quote(form)}" if "#" in form else f"as {form}"


def _limit_passed(how: str, size: int) -> int:
    """The highest limit that the size is over. The size must be over the lowest."""
    return _LIMITS[how][bisect_left(_LIMITS[how], size) - 1]


@lru_cache(maxsize=4096)
def _shapes_of(text: str, is_a_command: bool) -> tuple[tuple[str, Hashable], ...]:
    if is_a_command:
        return tuple(("command", command) for command in dict.fromkeys(_commands_in(text)))
    shapes: list[tuple[str, Hashable]] = [("format", _format_of(text))]
    if (words := len(text.split())) > 1:
        shapes.append(("words", _limit_passed("words", words)))
    if _SENTENCE.match(text):
        shapes.append(("mark", _PROSE))
    if len(text) <= _MAX_SHORT_LENGTH:
        shapes += [("mark", mark) for mark, pattern in _MARKS.items() if pattern.search(text)]
        shapes += [("placeholder", None)] if _PLACEHOLDER.search(text.strip()) else []
    return tuple(shapes)


def _commands_in(text: str) -> Iterator[str]:
    """The first few words of each command in the first line, up to any that is an operand."""
    for command in _NEXT_COMMAND.split(command_line(text)):
        words = command_line(command).split(maxsplit=_COMMAND_WORDS)[:_COMMAND_WORDS]
        for count, word in enumerate(words, 1):
            if not _PLAIN_WORD.fullmatch(word):
                break
            yield " ".join(words[:count])


def _format_of(text: str) -> str:
    """For a date, a code or an amount, its pattern: a # for each digit, and "abc" for a word."""
    if not text.strip():
        return "empty text"
    is_numeric = len(text) <= min(_MAX_FORMATTED_LENGTH, 4 * sum(map(str.isdigit, text)))
    if not is_numeric or _RANDOM_CODE.search(text):
        return "text"
    return re.sub(r"\d", "#", _LETTERS.sub("abc", text))


def _structure_of(value: Any) -> str:
    if isinstance(value, list):
        if not value:
            return "an empty list"
        return f"a list of objects {_keys_of(value[0])}" if type(value[0]) is dict else "a list"
    return f"an object {_keys_of(value)}" if type(value) is dict else _TYPES[type(value)]


def _keys_of(fields: dict[str, Any]) -> str:
    keys = sorted(islice(fields, _MAX_KEYS))
    return f"with the keys {', '.join(map(quote, keys))}" if keys else "with no keys"
