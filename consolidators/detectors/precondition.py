"""The agent acts on a record, although a field that it looked up says that it should not."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations, islice
from typing import Any

import numpy as np
from pydantic_core import from_json

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.detectors.base import detector
from hardwon.consolidators.detectors.trajectory import MIN_RUNS, Pattern, TrajectoryDetector
from hardwon.consolidators.features.columns import marked
from hardwon.consolidators.features.episode_table import EpisodeTable
from hardwon.consolidators.features.moment import WITH_ARGS, Feature, Moment, only_at
from hardwon.consolidators.features.moment_table import Clause, one_of
from hardwon.consolidators.formatting import code, listed, quote
from hardwon.consolidators.stats import Mask
from hardwon.schemas.moment_predicates import FieldTest, PreconditionPredicate
from hardwon.schemas.normalized import NormalizedStep
from hardwon.schemas.rule import STEP_ERROR, Rule

_STEPS_READ = 30
_MIN_ID_LENGTH, _MAX_ID_LENGTH = 2, 60
_MAX_VALUE_LENGTH = 30
_MAX_FIELDS = 40
_MAX_ITEMS = 100
_MAX_TESTS = 12


@detector
class PreconditionDetector(TrajectoryDetector[PreconditionPredicate]):
    type = "precondition"

    @only_at(WITH_ARGS)
    def read(self, moment: Moment) -> Iterator[Feature]:
        if not (ids := moment.args and [*filter(_could_be_an_id, moment.args.values())]):
            return
        sources = {moment.action}
        for step in moment.earlier[: -_STEPS_READ - 1 : -1]:
            if step.result and step.action not in sources and (record := _record(step, ids)):
                sources.add(step.action)
                yield ("source", moment.action), step.action
                for path, value in islice(record.items(), _MAX_FIELDS):
                    if _could_be_a_state(value) and value not in ids:
                        yield ("field", moment.action, step.action, path), value

    def candidates(self, runs: EpisodeTable) -> Iterator[PreconditionPredicate]:
        """One test of a field that has few values, or two such tests."""
        tests = defaultdict[tuple[str, str], list[FieldTest]](list)
        for name, common in runs.moments.common(self.read, "field", MIN_RUNS):
            _, action, source, path = name
            values = len(runs.moments.values(self.read, name))
            if 1 < values <= CONFIG.trajectories.max_states:
                tests[action, source] += [
                    FieldTest(path=path, equals=value, negated=negated)
                    for value in common
                    for negated in ((None, True) if values > 2 else (None,))
                ]
        for (action, source), own in tests.items():
            pairs = (p for p in combinations(own[:_MAX_TESTS], 2) if p[0].path != p[1].path)
            for fields in (*((test,) for test in own), *pairs):
                yield PreconditionPredicate(action=action, source=source, fields=fields)

    def targets(self, predicate: PreconditionPredicate) -> tuple[str, ...]:
        """Among so many pairs of fields, only a warning's precision tells the right one."""
        return super().targets(predicate) if len(predicate.fields) == 1 else ()

    def pattern(self, predicate: PreconditionPredicate) -> Pattern:
        action, source = predicate.action, predicate.source
        tests = (
            Clause(
                ("field", action, source, test.path),
                (test.equals,),
                "another" if test.negated else "one_of",
            )
            for test in predicate.fields
        )
        return Pattern((one_of(("source", action), source),), tuple(tests))

    def find_comparable(self, predicate: PreconditionPredicate, runs: EpisodeTable) -> Mask:
        """The runs that saw such a record. If those fail whatever they do, it is no mistake."""
        columns, size = runs.steps.results(predicate.source), len(runs.steps)
        returned = np.ones(size, dtype=bool)
        for test in predicate.fields:
            if (column := columns.get(test.path)) is None:
                return runs.holds(predicate)
            is_equal = marked(column.equal_to(test.equals), size)
            returned &= marked(column.places, size) & ~is_equal if test.negated else is_equal
        return marked(runs.steps.run[returned], len(runs)) | runs.holds(predicate)

    def describe(self, predicate: PreconditionPredicate) -> str:
        return f"{code(predicate.action)} is called although {_in_words(predicate)}"

    def advise(self, predicate: PreconditionPredicate, rule: Rule) -> str:
        """Where the call goes through, the fields are only a sign of a policy with other terms."""
        moment, action = f"when {_in_words(predicate)}", code(predicate.action)
        if rule.target == STEP_ERROR:
            return f"{moment}, do not call {action} on that record"
        return (
            f"{moment}, check your instructions before you call {action} on that record, and go "
            "ahead only if they clearly allow it"
        )

    def concepts(self, predicate: PreconditionPredicate) -> list[str]:
        return [f"tool:{predicate.action}", f"tool:{predicate.source}"]


def _in_words(predicate: PreconditionPredicate) -> str:
    tests = [
        f"{code(test.path)} is {'not ' if test.negated else ''}{quote(test.equals)}"
        for test in predicate.fields
    ]
    return f"{code(predicate.source)} shows that {listed(tests, 'and')}"


def _could_be_an_id(value: Any) -> bool:
    if type(value) is str:
        return _MIN_ID_LENGTH <= len(value) <= _MAX_ID_LENGTH and " " not in value
    return type(value) is int and value > 1


def _could_be_a_state(value: Any) -> bool:
    if type(value) is str:
        return 0 < len(value) <= _MAX_VALUE_LENGTH and not any(map(str.isdigit, value))
    return type(value) is bool


def _record(step: NormalizedStep, ids: list[Any]) -> dict[str, Any] | None:
    """The object in a step's result that one of the ids names, or that was asked for by one."""
    if type(result := step.result) is str and result[0] not in "{[":
        return None
    was_asked_for = any(value in ids for value in step.args.values())
    if type(result) is str:
        if not (was_asked_for or any(str(id) in result for id in ids)):
            return None
        result = _parsed(result)
    if type(result) is dict:
        if was_asked_for or _is_named(result, ids):
            return result
        result = next((part for part in result.values() if type(part) is list), None)
    items = result[:_MAX_ITEMS] if type(result) is list else ()
    return next((item for item in items if type(item) is dict and _is_named(item, ids)), None)


def _is_named(record: dict[str, Any], ids: list[Any]) -> bool:
    """Only a record's first field, or its `id`, names it. Others may be any record's values."""
    return record.get("id", next(iter(record.values()), None)) in ids


@lru_cache(maxsize=64)
def _parsed(text: str) -> Any:
    try:
        return from_json(text, allow_partial=True)  # Long results are often cut short.
    except ValueError:
        return None
