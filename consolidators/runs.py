"""A stream's judged episodes as Polars tables, and which of them match a predicate."""

import json
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hardwon.schemas.episode import Episode
from hardwon.schemas.rule import (
    ContextPredicate,
    ErrorPredicate,
    Event,
    OrderPredicate,
    Predicate,
    Question,
)

Mask = NDArray[np.bool_]
Positions = NDArray[np.int64]

NEVER = 1 << 30
_RESULT_START = 100
_PLACE = {"run": pl.Int64, "position": pl.Int64, "action": pl.String}
_STEP_COLUMNS = _PLACE | {"error": pl.String, "result": pl.String}
_ARG_COLUMNS = _PLACE | {"arg": pl.String, "value": pl.String, "text": pl.String}
_encode = json.JSONEncoder(ensure_ascii=False, sort_keys=True).encode


class CannotEvaluateError(Exception):
    """The rule has a predicate that this release does not know."""


def canonical(value: Any) -> str:
    """One spelling for equal values: 2.0 is 2, but true is not 1."""
    return _encode(int(value) if isinstance(value, float) and value.is_integer() else value)


class Runs:
    """Episodes that are known to have succeeded or failed, in order of arrival."""

    def __init__(self, numbered: Iterable[tuple[int, Episode]]) -> None:
        judged = [(row, episode) for row, episode in numbered if episode.success is not None]
        self.episodes = [episode for _, episode in judged]
        self.row_numbers = np.array([row for row, _ in judged], dtype=np.int64)
        self.success = np.array([episode.success for episode in self.episodes], dtype=bool)
        self.steps, args = _tabulate(self.episodes)
        self.args = args.partition_by("action", "arg", as_dict=True)
        self._spans: dict[Event, tuple[Positions, Positions]] = {}

    def __len__(self) -> int:
        return len(self.episodes)

    @cached_property
    def agents(self) -> Positions:
        return _codes([episode.agent for episode in self.episodes])

    @cached_property
    def tasks(self) -> Positions:
        """Runs of one task share a code. Without a `task_id`, the task's text stands for it."""
        return _codes([e.task_id or e.task or run for run, e in enumerate(self.episodes)])

    @cached_property
    def task_count(self) -> int:
        return len(set(self.tasks.tolist()))

    @cached_property
    def lengths(self) -> Positions:
        return np.bincount(self.steps["run"].to_numpy(), minlength=len(self))

    def population(self, question: Question, since: int = 0) -> Mask:
        """The runs that the rule is about, from row `since` on."""
        mask = self.row_numbers >= since
        for predicate in question.when:
            mask &= self.holds(predicate)
        for predicate in question.unless:
            mask &= ~self.holds(predicate)
        return mask

    def holds(self, predicate: Predicate) -> Mask:
        if isinstance(predicate, Event):
            return self.first(predicate) < NEVER
        if isinstance(predicate, OrderPredicate):
            return self.first(predicate.before) < self.last(predicate.after)
        if isinstance(predicate, ContextPredicate):
            wanted = canonical(predicate.equals)
            values = (canonical(episode.context.get(predicate.key)) for episode in self.episodes)
            return np.array([value == wanted for value in values], dtype=bool)
        raise CannotEvaluateError(predicate.type)

    def first(self, event: Event) -> Positions:
        """Each run's first matching step, or NEVER."""
        return self._span(event)[0]

    def last(self, event: Event) -> Positions:
        """Each run's last matching step, or -1."""
        return self._span(event)[1]

    def _span(self, event: Event) -> tuple[Positions, Positions]:
        if event not in self._spans:
            matches = self.matches(event)
            runs, positions = matches["run"].to_numpy(), matches["position"].to_numpy()
            first, last = np.full(len(self), NEVER), np.full(len(self), -1)
            np.minimum.at(first, runs, positions)
            np.maximum.at(last, runs, positions)
            self._spans[event] = first, last
        return self._spans[event]

    def matches(self, event: Event) -> pl.DataFrame:
        """The run and the position of each matching step."""
        tests = [] if event.action is None else [pl.col("action") == event.action]
        table = self.steps
        if isinstance(event, ErrorPredicate):
            tests.append(pl.col("error").str.contains((event.contains or "").lower(), literal=True))
        else:
            if (event.arg, event.equals, event.contains) != (None, None, None):
                table = self._args_of(event.action, event.arg)
            if event.equals is not None:
                tests.append(pl.col("value") == canonical(event.equals))
            if event.contains is not None:
                tests.append(pl.col("text").str.contains(event.contains.lower(), literal=True))
            if event.first:
                tests.append(pl.col("position") == 0)
        return table.lazy().filter(*tests).select("run", "position").collect()

    def _args_of(self, action: str, arg: str | None) -> pl.DataFrame:
        tables = [
            table for key, table in self.args.items() if key[0] == action and arg in (None, key[1])
        ]
        return pl.concat(tables) if tables else pl.DataFrame(schema=_ARG_COLUMNS)


def _tabulate(episodes: Sequence[Episode]) -> tuple[pl.DataFrame, pl.DataFrame]:
    steps, args = [], []
    for run, episode in enumerate(episodes):
        for position, step in enumerate(episode.own_steps):
            error = step.error and step.error.lower()
            result = step.result[:_RESULT_START] if isinstance(step.result, str) else None
            steps.append((run, position, step.action, error, result))
            for arg, value in step.args.items():
                if value is not None:
                    spelling = canonical(value)
                    text = value if isinstance(value, str) else spelling
                    args.append((run, position, step.action, arg, spelling, text.lower()))
    return (
        pl.DataFrame(steps, schema=_STEP_COLUMNS, orient="row"),
        pl.DataFrame(args, schema=_ARG_COLUMNS, orient="row"),
    )


def _codes(labels: Sequence[object]) -> Positions:
    codes: dict[object, int] = {}
    return np.array([codes.setdefault(label, len(codes)) for label in labels], dtype=np.int64)
