"""A value passed a comparison: a key of the episode's context, or what an earlier step returned."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.detectors.base import ConditionFamily, Detector, FieldDetector, detector
from hardwon.consolidators.features import ngrams
from hardwon.consolidators.features.columns import Column, marked, union
from hardwon.consolidators.features.episode_table import EpisodeTable
from hardwon.consolidators.features.moment import Moment
from hardwon.consolidators.features.step_table import fields_of
from hardwon.consolidators.features.vocabulary import Vocabulary, common_values, is_free_text
from hardwon.consolidators.formatting import code, quote
from hardwon.consolidators.stats import Mask, Positions
from hardwon.schemas.predicates import ContextPredicate, Event, ResultPredicate, ValuePredicate

_MAX_VALUES = 12
_MAX_ACTIONS = 15


@detector
class ContextDetector(FieldDetector[ContextPredicate]):
    type = "context"

    def conditions(self, runs: EpisodeTable) -> Iterator[ConditionFamily]:
        found = (
            ContextPredicate(key=key, **comparison)
            for key in runs.context_keys
            for comparison in _comparisons(runs, runs.context(key), np.arange(len(runs)))
        )
        yield ConditionFamily(CONFIG.condition_families.context, found)

    def find_runs(self, predicate: ContextPredicate, runs: EpisodeTable) -> Mask:
        return marked(runs.context(predicate.key).accepted_by(predicate), len(runs))

    def holds_before(self, predicate: ContextPredicate, moment: Moment) -> bool:
        return predicate.accepts(moment.context.get(predicate.key))

    def describe(self, predicate: ContextPredicate) -> str:
        return f"{code(predicate.key)} {_in_words(predicate)}"

    def concepts(self, predicate: ContextPredicate) -> list[str]:
        return [f"context:{predicate.key}"]


@detector
class ResultDetector(Detector[ResultPredicate]):
    type = "result"

    def conditions(self, runs: EpisodeTable) -> Iterator[ConditionFamily]:
        yield ConditionFamily(CONFIG.condition_families.results, _results(runs))

    def find_steps(self, predicate: ResultPredicate, runs: EpisodeTable) -> Positions:
        column = runs.steps.results(predicate.action).get(predicate.path)
        return union([column.accepted_by(predicate)] if column else [])

    def find_runs_before(self, predicate: ResultPredicate, runs: EpisodeTable, step: Event) -> Mask:
        return runs.first(predicate) < runs.first(step)

    def holds_before(self, predicate: ResultPredicate, moment: Moment) -> bool:
        results = (step.result for step in moment.calls.get(predicate.action, ()))
        if path := predicate.path:
            results = (dict(fields_of(result)).get(path) for result in results)
        return any(map(predicate.accepts, results))

    def describe(self, predicate: ResultPredicate) -> str:
        field = f"{code(predicate.path)} in " if predicate.path else ""
        return f"{field}what {code(predicate.action)} returned {_in_words(predicate)}"

    def concepts(self, predicate: ResultPredicate) -> list[str]:
        return [f"tool:{predicate.action}"] if predicate.action else []


def _results(runs: EpisodeTable) -> Iterator[ResultPredicate]:
    seen = runs.derived(Vocabulary)
    for action in (step.action for step in seen.actions[:_MAX_ACTIONS]):
        fields = runs.steps.results(action)
        # The text that a catch-all tool returns depends on what the tool was told to do.
        is_plain = len(fields) == 1 and action not in seen.free_text_actions
        for path, column in fields.items():
            if column and (path is not None or is_plain):
                for comparison in _comparisons(runs, column, runs.steps.run):
                    yield ResultPredicate(action=action, path=path, **comparison)


def _comparisons(runs: EpisodeTable, column: Column, run_of: Positions) -> Iterator[dict[str, Any]]:
    """Cut-offs for a quantity, phrases for free text, and otherwise the common values."""
    numbers = column.numbers[~np.isnan(column.numbers)]
    if len(np.unique(numbers)) > CONFIG.estimation.max_categories:
        for cut in np.unique(np.quantile(numbers, np.arange(1, 6) / 6, method="nearest")):
            yield {"gt": _rounded(float(cut), float(numbers.std()))}
    elif is_free_text(column):
        if len(column) >= CONFIG.candidates.min_texts_for_phrases:
            found, _ = ngrams.recurring_in_sample(runs, column, run_of, _MAX_VALUES)
            yield from ({"contains": phrase} for phrase in found)
    else:
        for value in common_values(column, run_of, _MAX_VALUES):
            tasks = ngrams.count_tasks(runs, run_of[column.equal_to(value)].tolist())
            if ngrams.is_widespread(runs, tasks) or len(column.values) <= _MAX_VALUES:
                yield {"equals": value}


def _rounded(cut: float, spread: float) -> float:
    """To no more digits than tell values apart, so that it reads well and seldom moves."""
    return round(cut, 1 - math.floor(math.log10(2 * spread))) if 0 < spread < math.inf else cut


def _in_words(predicate: ValuePredicate) -> str:
    parts = [
        f"is {quote(predicate.equals)}" if predicate.equals is not None else "",
        f"contains {quote(predicate.contains)}" if predicate.contains is not None else "",
        f"is over {predicate.gt:,.12g}" if predicate.gt is not None else "",
        f"is under {predicate.lt:,.12g}" if predicate.lt is not None else "",
    ]
    return " and ".join(filter(None, parts)) or "is given"
