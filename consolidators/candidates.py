"""The questions worth asking of a stream. None is chosen by looking at outcomes."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import permutations

import polars as pl

from hardwon.consolidators import phrases
from hardwon.consolidators.comparison import LEAST_RUNS
from hardwon.consolidators.runs import Runs
from hardwon.schemas.rule import ErrorPredicate, OrderPredicate, Question, StepPredicate

# Bounds on the work of one job. Each keeps the most common of its kind.
_MOST_ACTIONS = 200
_MOST_ARGS = 60
_MOST_VALUES = 30
_MOST_PHRASES = 400
_MOST_COMMANDS = 25
_MOST_ERRORS = 30
_MOST_ORDERED = 25

_LONGEST_VALUE = 80
_MOST_CHOICES = 8

Arg = tuple[str, str]


@dataclass(frozen=True)
class Family:
    """Questions of one shape, and their share of the budget for false discoveries."""

    share: float
    questions: list[Question]


def families(runs: Runs) -> list[Family]:
    """The plainest shape first. Plain shapes are few, so each needs less evidence."""
    actions = [StepPredicate(action=name) for name in _common(runs.steps, "action", _MOST_ACTIONS)]
    args = _common_args(runs)
    free_text = [arg for arg in args if _is_free_text(runs.args[arg])]
    values = [value for arg in args for value in _values(runs, arg, arg in free_text)]
    commands = _containing(runs, free_text, phrases.opening_words, _MOST_COMMANDS)
    wordings = _containing(runs, free_text, phrases.words, _MOST_PHRASES)
    errors = list(_errors(runs))[:_MOST_ERRORS]
    steps = actions[:_MOST_ORDERED] + commands
    openings = [step.model_copy(update={"first": True}) for step in actions + commands]
    return [
        Family(0.35, _plain([*actions, *openings])),
        Family(0.15, _plain([*values, *commands])),
        Family(0.1, list(_preparations(steps))),
        Family(0.1, list(_recoveries(errors, steps))),
        Family(0.1, _plain([wording for wording in wordings if wording not in commands])),
        Family(0.1, _plain(errors)),
    ]


def _plain(behaviours: Iterable[StepPredicate | ErrorPredicate]) -> list[Question]:
    return [Question(behaviour=behaviour) for behaviour in behaviours]


def _common(table: pl.DataFrame, column: str, most: int) -> list[str]:
    counts = table.group_by(column).agg(runs=pl.col("run").n_unique())
    common = counts.filter(pl.col("runs") >= LEAST_RUNS)
    return common.sort("runs", column, descending=[True, False])[column].head(most).to_list()


def _common_args(runs: Runs) -> list[Arg]:
    users = {(action, arg): table["run"].n_unique() for (action, arg), table in runs.args.items()}
    common = [arg for arg, count in users.items() if count >= LEAST_RUNS]
    return sorted(common, key=lambda arg: (-users[arg], arg))[:_MOST_ARGS]


def _is_free_text(table: pl.DataFrame) -> bool:
    """Prose or code, as against a choice among a few values."""
    texts = table["text"].unique()
    is_long = (texts.str.len_chars() > _LONGEST_VALUE).any()
    return is_long or (len(texts) > _MOST_CHOICES and texts.str.contains(r"\s").any())


def _values(runs: Runs, key: Arg, is_free_text: bool) -> Iterator[StepPredicate]:
    (action, arg), table = key, runs.args[key]
    if len(table) < (runs.steps["action"] == action).sum():
        yield StepPredicate(action=action, arg=arg)
    for spelling in [] if is_free_text else _common(table, "value", _MOST_VALUES):
        if isinstance(value := json.loads(spelling), bool | int | float | str):
            yield StepPredicate(action=action, arg=arg, equals=value)


def _containing(
    runs: Runs, args: list[Arg], split: Callable[[str], Iterable[str]], most: int
) -> list[StepPredicate]:
    steps = []
    for action, arg in args:
        table, share = runs.args[action, arg], max(2, most // len(args))
        for phrase, holders in phrases.recurring(runs, table, "text", split, share).items():
            step = StepPredicate(action=action, arg=arg, contains=phrase)
            # A rule matches substrings, so "age" would mostly count runs that say "language".
            if holders >= 0.8 * runs.holds(step).sum():
                steps.append(step)
    return steps


def _errors(runs: Runs) -> Iterator[ErrorPredicate]:
    """Each kind of error that an action meets, or any error of it where no kinds show."""
    failed = runs.steps.drop_nulls("error")
    actions = _common(failed, "action", _MOST_ERRORS)
    for action in actions:
        table, share = failed.filter(action=action), max(3, _MOST_ERRORS // len(actions))
        fragments = phrases.recurring(runs, table, "error", phrases.error_fragments, share)
        failing_runs = table["run"].n_unique()
        kinds = [text for text, holders in fragments.items() if holders < failing_runs]
        for kind in kinds or list(fragments) or [""]:
            yield ErrorPredicate(action=action, contains=kind or None)


def _preparations(steps: list[StepPredicate]) -> Iterator[Question]:
    """Among runs that took a step, did another come before it?"""
    for before, after in permutations(steps, 2):
        one, other = before.contains or "", after.contains or ""
        # Where one step is a case of the other, the question only asks how long the run was.
        if before.action != after.action or not (one in other or other in one):
            yield Question(when=(after,), behaviour=OrderPredicate(before=before, after=after))


def _recoveries(errors: list[ErrorPredicate], steps: list[StepPredicate]) -> Iterator[Question]:
    """Among runs that met an error, what came after it?"""
    for error in errors:
        for step in steps:
            yield Question(when=(error,), behaviour=OrderPredicate(before=error, after=step))
