"""Decides which warnings a stream's runs support today, given its rules and those that it holds."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, get_args

import numpy as np

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.detectors.base import DETECTORS, detector_of
from hardwon.consolidators.detectors.moment import moment_detector_of
from hardwon.consolidators.detectors.trajectory import TrajectoryDetector
from hardwon.consolidators.features.episode_table import EpisodeTable
from hardwon.consolidators.features.targets import Sample
from hardwon.consolidators.guard.precision import Precision
from hardwon.consolidators.rules.comparison import Comparison
from hardwon.consolidators.rules.findings import THRESHOLD_TO_STAY
from hardwon.consolidators.rules.results import Withdrawal
from hardwon.consolidators.stats import Mask
from hardwon.consolidators.stats.changepoint import scan_threshold
from hardwon.consolidators.stats.evalues import bonferroni_threshold
from hardwon.consolidators.warnings import checks
from hardwon.schemas.memory import Prediction
from hardwon.schemas.predicates import Predicate
from hardwon.schemas.rule import STEP_ERROR, SUCCESS, Rule
from hardwon.schemas.state import GroupState, MemoryState

_LIMITS = CONFIG.warnings


@dataclass(eq=False)
class EarnedWarning:
    """A predicate whose flags have a record of coming true."""

    predicate: Predicate
    flagged: Mask
    records: dict[Prediction, Precision]
    """One for each thing that it predicts."""
    held: MemoryState | None = None
    when: tuple[Predicate, ...] = ()

    @property
    def rule(self) -> Rule:
        """Its target is the run if it predicts failure, and otherwise the step."""
        target = SUCCESS if "failure" in self.records else STEP_ERROR
        return Rule(when=self.when, behaviour=self.predicate, target=target, effect="hurts")


@dataclass
class Warnings:
    """A held warning that is in neither of these cannot be tested today, and stays as it is."""

    earned: list[EarnedWarning] = field(default_factory=list)
    withdrawn: dict[str, Withdrawal] = field(default_factory=dict)


def search_warnings(runs: EpisodeTable, group: GroupState, rules: Sequence[Mask]) -> Warnings:
    """`rules` mark the runs that show the behaviour of each rule which may explain a failure."""
    found, search = Warnings(), WarningTest(runs, rules)
    held = [s for s in group.live if s.memory.kind == "warning" and not s.memory.is_proposed]
    for state in held:
        verdict = search.revalidate(state)
        if isinstance(verdict, EarnedWarning):
            found.earned.append(verdict)
        elif verdict:
            found.withdrawn[state.memory.id] = verdict
    known = {state.rule.behaviour for state in held}
    struck = {s.rule.lesson_id for s in group.retired if s.memory.rule and s.memory.is_struck}
    found.earned += (
        warning
        for predicate, threshold in _hypotheses(runs)
        if _lesson_id(predicate) not in struck
        for warning in search.test(predicate, threshold)
        if warning.predicate not in known
    )
    return found


def _hypotheses(runs: EpisodeTable) -> Iterator[tuple[Predicate, float]]:
    """Each with its threshold. The detectors and the two predictions share the budget equally."""
    detectors = [d for d in DETECTORS if isinstance(d, TrajectoryDetector) and d.effect == "hurts"]
    budget = _LIMITS.false_discovery / len(detectors) / len(get_args(Prediction))
    for detector in detectors if len(runs) >= 2 * _LIMITS.min_runs else ():
        candidates = detector.usable_candidates(runs)
        yield from ((one, bonferroni_threshold(len(candidates), budget)) for one in candidates)


def _lesson_id(predicate: Predicate) -> str:
    return Rule(behaviour=predicate, effect="hurts").lesson_id


class WarningTest:
    def __init__(
        self,
        runs: EpisodeTable,
        rules: Sequence[Mask],
        when: tuple[Predicate, ...] = (),
        among: Mask | None = None,
    ) -> None:
        """Only the runs `among` count, and only from the moment that `when` holds."""
        self._runs, self._rules, self._when = runs, rules, when
        self._among = np.ones(len(runs), dtype=bool) if among is None else among
        self._scope = self._among[runs.moments.run]
        for condition in when:
            self._scope &= detector_of(condition).find_moments_after(condition, runs)

    def test(self, predicate: Predicate, threshold: float) -> Iterator[EarnedWarning]:
        """The warning with each prediction that it has earned, and the same with exceptions."""
        detector, flagged = moment_detector_of(predicate), self._flagged(predicate)
        records, wrong = {}, set[Predicate]()
        for prediction in reversed(get_args(Prediction)):
            record, cost = self._record(predicate, prediction)
            if self._is_earned(predicate, record, threshold + cost):
                records[prediction] = record
            if not wrong and record.excess.effect > 0 and record.excess.log_e_value >= threshold:
                wrong = set(self._wrong_parts(predicate, record, _LIMITS.precision_to_stay))
        if records:
            yield EarnedWarning(predicate, flagged, records, when=self._when)
        if wrong and (narrower := detector.without(predicate, wrong)):
            # Any set of parts might have been left out, and the threshold pays for that choice.
            parts = len([*detector.parts(predicate, self._runs)])
            yield from self.test(narrower, threshold + parts * math.log(2))

    def revalidate(self, held: MemoryState) -> EarnedWarning | Withdrawal | None:
        predicate, verdicts = held.rule.behaviour, []
        kept = EarnedWarning(predicate, self._flagged(predicate), {}, held, self._when)
        for prediction in reversed(get_args(Prediction)):
            record, cost = self._record(predicate, prediction)
            if prediction not in (held.memory.predicts or ()):
                threshold = bonferroni_threshold(CONFIG.thresholds.tests_to_return) + cost
                if self._is_earned(predicate, record, threshold):
                    kept.records[prediction] = record
            elif (verdict := self._verdict(predicate, record)) is True:
                kept.records[prediction] = record
            else:
                verdicts.append(verdict)
        return kept if kept.records else next(iter(verdicts), None)

    def _verdict(
        self, predicate: Predicate, record: Precision
    ) -> Literal[True] | Withdrawal | None:
        """True if a held prediction stands, and None if too few runs can tell."""
        if checks.is_stale(record):
            return Withdrawal("stale", "too few recent runs have done this to show that it holds")
        if len(record.cases) < _LIMITS.min_runs:
            return None
        if (withdrawal := self._reason_to_withdraw(predicate, record)) is None:
            return True
        # One writer cannot end a warning that the others' runs still bear out.
        wrong = np.bincount(record.cases.runs, 1 - record.cases.wrong, len(self._runs))
        for _, own in self._runs.writers.heaviest(wrong.astype(float)):
            rest, _ = self._record(predicate, record.prediction, ~own)
            if len(rest.cases) >= _LIMITS.min_runs and not self._reason_to_withdraw(
                predicate, rest
            ):
                return None
        return withdrawal

    def _reason_to_withdraw(self, predicate: Predicate, record: Precision) -> Withdrawal | None:
        run, z = checks.fade_of(record)
        if z >= scan_threshold(len(record.cases), CONFIG.drift.false_alarm):
            row = int(self._runs.row_numbers[run])
            return Withdrawal("faded", "the latest runs that did this went well", since=row)
        if checks.is_futile(record):
            return Withdrawal("faded", "runs that heed it now go wrong as often")
        if not record.is_precise(_LIMITS.precision_to_stay, THRESHOLD_TO_STAY):
            return Withdrawal("unsupported", "it no longer nearly always goes wrong")
        if self._is_misleading(predicate, record):
            return Withdrawal("unsupported", "it is wrong for some tasks, tools or errors")
        return None

    def _is_earned(self, predicate: Predicate, record: Precision, threshold: float) -> bool:
        return (
            record.is_precise(_LIMITS.precision, threshold)
            and (record.has_like_peers or not moment_detector_of(predicate).needs_like_peers)
            and checks.holds_on_later_runs(record.cases)
            and checks.holds_across_tasks(record)
            and checks.holds_across_sources(record)
            and checks.fade_of(record)[1] < CONFIG.z.clear
            and not (checks.is_stale(record) or checks.is_futile(record))
            and not self._is_misleading(predicate, record)
            and not self._is_explained(predicate, record)
        )

    def _is_misleading(self, predicate: Predicate, record: Precision) -> bool:
        is_needed = record.prediction == "failure" and checks.is_needed_by_a_task(record)
        return is_needed or any(self._wrong_parts(predicate, record, CONFIG.shares.majority))

    def _is_explained(self, predicate: Predicate, record: Precision) -> bool:
        if record.prediction != "failure":
            return False
        comparable = moment_detector_of(predicate).find_comparable(predicate, self._runs)
        return checks.is_explained(record, self._alike, comparable & self._among)

    def _wrong_parts(
        self, predicate: Predicate, record: Precision, least: float
    ) -> Iterator[Predicate]:
        for part in moment_detector_of(predicate).parts(predicate, self._runs):
            cases = record.of(self._flagged(part) & record.flagged).cases
            if len(cases) >= _LIMITS.min_runs and cases.rate < least:
                yield part

    def _record(
        self, predicate: Predicate, prediction: Prediction, among: Mask | None = None
    ) -> tuple[Precision, float]:
        """A pool leaves out the topics in which it is wrong. The number is the cost of that."""
        runs, detector = self._runs, moment_detector_of(predicate)
        masks = [
            self._flagged(predicate),
            detector.find_peers(predicate, runs, prediction) & self._scope,
        ]
        masks = [mask if among is None else mask & among[runs.moments.run] for mask in masks]
        record = Precision(runs, prediction, *masks)
        wrong = list(checks.wrong_parts(record.cases, runs.topics)) if runs.is_pooled else []
        if wrong:
            is_kept = ~np.isin(runs.topics, wrong)[runs.moments.run]
            record = Precision(runs, prediction, *(mask & is_kept for mask in masks))
        return record, len(wrong) * math.log(runs.topics.max(initial=0) + 1)

    def _flagged(self, predicate: Predicate) -> Mask:
        return moment_detector_of(predicate).find_moments(predicate, self._runs) & self._scope

    @cached_property
    def _alike(self) -> Comparison:
        sample = Sample(self._runs, SUCCESS)
        return Comparison(sample, sample.known & self._among).given(self._rules)
