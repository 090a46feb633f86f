"""The rules that are or were held about one target, and what they rule out for new findings."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.detectors.base import CannotEvaluateError
from hardwon.consolidators.features.targets import Sample, sample_of
from hardwon.consolidators.rules.comparison import Comparisons
from hardwon.consolidators.rules.findings import Finding
from hardwon.consolidators.rules.forward_selection import controls_before
from hardwon.consolidators.rules.results import Lesson, SearchResult, Withdrawal
from hardwon.consolidators.rules.revalidation import is_refuted
from hardwon.consolidators.stats import Mask
from hardwon.schemas.rule import SCORE, SUCCESS, Rule
from hardwon.schemas.state import GroupState, MemoryState


class RuleHistory:
    def __init__(self, comparisons: Comparisons, group: GroupState, void: Collection[str]) -> None:
        """A retired rule whose id is in `void` rules nothing out."""
        self._sample = sample = comparisons.sample
        self.live = list(_rules_about(sample, group.live))
        self._retired = [s for s in _rules_about(sample, group.retired) if s.memory.id not in void]
        # What misled the comparison once would do so again, so a hold-out's verdict stands, and
        # so does a person's.
        self._refuted = [
            s for s in self._retired + self.live if s.memory.is_struck or is_refuted(comparisons, s)
        ]
        self.withdrawn: dict[str, Withdrawal] = {}
        self._change_points: dict[str, int] = {}
        self._untested: list[MemoryState] = []

    def forget(self, held: MemoryState) -> None:
        """Goes on as if the rule had never been held, so that the right one can take its place."""
        self.live = [other for other in self.live if other is not held]
        self._refuted = [other for other in self._refuted if other is not held]

    def record(self, held: MemoryState, verdict: Lesson | Withdrawal | None) -> None:
        """Takes in the result of revalidating a live rule, or of restoring a withdrawn one."""
        if verdict is None:
            self._untested.append(held)
        elif isinstance(verdict, Lesson):
            self._change_points[held.memory.id] = verdict.finding.since
            self._refuted = [other for other in self._refuted if other is not held]
        else:
            self.withdrawn[held.memory.id] = verdict
            self._change_points[held.memory.id] = verdict.since or held.since

    def may_return(self) -> Iterator[MemoryState]:
        """The rules that were withdrawn at their latest change point, and have no successor."""
        standing = [state for state in self.live if state.memory.id not in self.withdrawn]
        ruled_out = {state.rule.core for state in standing + self._refuted}
        latest = {s.rule.core: s for s in sorted(self._changed(), key=lambda state: state.since)}
        for core, state in latest.items():
            if core not in ruled_out and state.memory.status != "superseded":
                yield state

    def covers(self, finding: Finding, lessons: Sequence[Lesson]) -> bool:
        """Whether this job has already decided on the same advice, for much the same runs."""
        core = finding.rule.core
        ended = [state for state in self.live if state.memory.id in self.withdrawn]
        if any(state.rule.core == core for state in ended + self._refuted):
            return True
        rules = [*(s.rule for s in self._untested), *(lesson.finding.rule for lesson in lessons)]
        scopes = (self._sample.in_scope(rule) for rule in rules if rule.core == core)
        return any(s[finding.population].mean() > CONFIG.subgroups.apart_share for s in scopes)

    def controls(self) -> list[Mask]:
        """The cases that these rules account for, so that no look-alike takes their place."""
        sample = self._sample
        early = [c for s in self._changed() for c in controls_before(sample, s.rule, s.since)]
        rules = [state.rule for state in self._untested + self._refuted]
        return early + [sample.in_scope(rule) & sample.treated(rule) for rule in rules]

    def _changed(self) -> Iterator[MemoryState]:
        """The rules whose effect changed at some row, each with that row as its `since`."""
        for state in self._retired + self.live:
            if since := self._change_points.get(state.memory.id, state.since):
                yield state.model_copy(update={"since": since})


def outdated_by_success(sample: Sample, group: GroupState, found: SearchResult) -> dict[Rule, int]:
    """For a score, the rules about success whose effect has changed, each with the row of that.

    A score goes with success, so the runs before that row would bring the old advice back.
    """
    if sample.target.name != SCORE:
        return {}
    rows = {id: withdrawal.since for id, withdrawal in found.withdrawn.items()}
    states = _rules_about(sample_of(sample.runs, SUCCESS), (*group.retired, *group.live))
    return {s.rule: row for s in states if (row := rows.get(s.memory.id) or s.since)}


def controls_for_outdated(sample: Sample, outdated: Mapping[Rule, int]) -> list[Mask]:
    return [c for rule, row in outdated.items() for c in controls_before(sample, rule, row)]


def _rules_about(sample: Sample, states: Iterable[MemoryState]) -> Iterator[MemoryState]:
    """A rule that no detector can evaluate is left out, and so stays as it is."""
    for state in states:
        if state.is_earned and state.is_a_rule and state.rule.target == sample.target.name:
            with suppress(CannotEvaluateError):
                sample.in_scope(state.rule)
                sample.treated(state.rule)
                yield state
