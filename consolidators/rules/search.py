"""Decides which rules a stream's runs support today, given those that it already holds."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.detectors.order import is_same_step
from hardwon.consolidators.features.episode_table import EpisodeTable
from hardwon.consolidators.features.targets import Sample
from hardwon.consolidators.rules import forward_selection, subgroups
from hardwon.consolidators.rules.checks.base import first_veto
from hardwon.consolidators.rules.checks.replication import holds_across_writers
from hardwon.consolidators.rules.comparison import Comparisons
from hardwon.consolidators.rules.conditions import Conditions
from hardwon.consolidators.rules.drift import is_fading
from hardwon.consolidators.rules.findings import Finding, estimate_fully
from hardwon.consolidators.rules.history import (
    RuleHistory,
    controls_for_outdated,
    outdated_by_success,
)
from hardwon.consolidators.rules.hypotheses import budgeted_samples
from hardwon.consolidators.rules.multiple_testing import screen, shortfall_in_evidence
from hardwon.consolidators.rules.pitfalls import with_pitfalls
from hardwon.consolidators.rules.results import Confirmed, Lesson, SearchResult, Withdrawal
from hardwon.consolidators.rules.revalidation import heeding_sums, reinstate_or_reverse, restore
from hardwon.consolidators.rules.sign_flips import HARM_THRESHOLD, SignFlip, find_sign_flip, harm_in
from hardwon.consolidators.rules.writer_disputes import revalidate_across_writers
from hardwon.schemas.predicates import StepPredicate
from hardwon.schemas.rule import SUCCESS, Rule
from hardwon.schemas.state import GroupState

_MAX_CHECKED = 100
_MAX_PROMISING_CHECKED = 12


def search_rules(
    runs: EpisodeTable,
    group: GroupState,
    void: Collection[str],
    confirmed: Mapping[str, Confirmed] | None = None,
) -> SearchResult:
    """A held rule whose id is in `void` counts only if today's runs support it afresh."""
    result = SearchResult()
    held_targets = [state.rule.target for state in group.live if state.is_a_rule]
    if held_targets or len(runs) >= 2 * CONFIG.estimation.min_runs:
        conditions = runs.derived(Conditions)
        for sample, budget in budgeted_samples(runs, held_targets):
            _TargetSearch(sample, conditions, group, void, result).run(budget, confirmed or {})
    return result


class _TargetSearch:
    """The search for rules about one target. It adds to the result of the targets before it."""

    def __init__(
        self,
        sample: Sample,
        conditions: Conditions,
        group: GroupState,
        void: Collection[str],
        result: SearchResult,
    ) -> None:
        self._sample, self._conditions, self._group = sample, conditions, group
        self._void, self._result = void, result
        self._comparisons = Comparisons(sample)
        self._history = RuleHistory(self._comparisons, group, void)
        rules = [s.rule for s in self._history.live if isinstance(s.rule.treatment, StepPredicate)]
        self._comparisons.held_rules = [sample.in_scope(r) & sample.treated(r) for r in rules]
        self._earlier = [lesson for lesson in result.lessons if not lesson.doubt]
        """The rules about more important targets."""
        self._outdated = outdated_by_success(sample, group, result)
        self._flips = list(self._held_flips())
        self._doubted: list[Lesson] = []

    def run(self, budget: float, confirmed: Mapping[str, Confirmed]) -> None:
        result, history, limits = self._result, self._history, CONFIG.selection
        # 1. What is held must still hold, and what was withdrawn may come back, either way up.
        held = list(self._revalidated(confirmed))
        contenders = held + list(self._returning())
        # 2. Every hypothesis is tested again, and the best findings are checked.
        screened = screen(self._comparisons, self._conditions, self._group, budget, self._outdated)
        contenders += self._checked(screened.passed[:_MAX_CHECKED], contenders)
        opposites = [pair for c in contenders for pair in subgroups.opposites(c.finding)]
        contenders += self._checked(opposites, contenders)
        # 3. Each must add to the others, and to the rules about more important targets.
        earlier = [lesson.finding.treated_runs[self._sample.run] for lesson in self._earlier]
        earlier += controls_for_outdated(self._sample, self._outdated)
        controls = history.controls() + earlier
        chosen = with_pitfalls(
            forward_selection.select_rules(self._new(contenders), controls, limits.max_rules)
        )
        for lesson in held:
            if lesson.held and lesson not in chosen:
                history.withdrawn[lesson.held.memory.id] = _subsumed(lesson, chosen + self._earlier)
        # 4. What flips between tasks becomes a counterpoint, and what falls short a candidate.
        flips = [flip for flip in self._flips + screened.flips if _has_several_writers(flip)]
        result.flips = forward_selection.select_flips(flips, chosen + self._earlier, result.flips)
        contested = {flip.overall.rule.subject for flip in result.flips}
        candidates = [
            lesson
            for lesson in self._new([*self._doubted, *_short_of_evidence(screened.promising)])
            if lesson.finding.rule.subject not in contested
            and not history.covers(lesson.finding, chosen)
        ]
        room = limits.max_candidates - (len(result.lessons) - len(self._earlier))
        controls += forward_selection.controls_for(chosen)
        result.lessons += chosen + forward_selection.select_rules(candidates, controls, room)
        result.withdrawn |= history.withdrawn
        result.compared += screened.compared
        if self._sample.target.name == SUCCESS:
            result.detectable_effect = screened.detectable_effect

    def _held_flips(self) -> Iterator[SignFlip]:
        """A counterpoint stays on less evidence than it came in on."""
        threshold = CONFIG.thresholds.reduced_share * HARM_THRESHOLD
        for state in self._group.live:
            rule = state.memory.sides[0].rule if state.memory.sides else None
            if rule and rule.target == self._sample.target.name:
                finding = estimate_fully(self._comparisons, rule, state.since)
                if finding and (flip := find_sign_flip(finding, threshold, threshold)):
                    yield flip

    def _revalidated(self, confirmed: Mapping[str, Confirmed]) -> Iterator[Lesson]:
        for held in list(self._history.live):
            verdict = revalidate_across_writers(self._comparisons, self._conditions, held)
            if held.memory.id in self._void and not isinstance(verdict, Lesson):
                self._history.forget(held)
                continue
            verdict = heeding_sums(verdict, self._comparisons, held, confirmed.get(held.memory.id))
            self._history.record(held, verdict)
            if isinstance(verdict, Lesson):
                yield verdict
            elif verdict and isinstance(verdict.successor, SignFlip):
                self._flips.append(verdict.successor)

    def _returning(self) -> Iterator[Lesson]:
        for withdrawn in list(self._history.may_return()):
            if lesson := restore(self._comparisons, withdrawn):
                self._history.record(withdrawn, lesson)
                yield lesson
            elif lesson := reinstate_or_reverse(self._comparisons, withdrawn):
                yield lesson

    def _checked(
        self, passed: Iterable[tuple[Finding, float]], others: list[Lesson]
    ) -> list[Lesson]:
        verdicts = [self._check(rough, threshold, others) for rough, threshold in passed]
        self._result.checked.update("passed" if isinstance(v, Lesson) else v for v in verdicts)
        return [verdict for verdict in verdicts if isinstance(verdict, Lesson)]

    def _check(self, rough: Finding, threshold: float, others: list[Lesson]) -> Lesson | str:
        """The lesson, or else the label under which the metric `findings` counts its refusal."""
        if self._history.covers(rough, others):
            return "known"
        whole = estimate_fully(self._comparisons, rough.rule, rough.since)
        if whole is None or not rough.clears(threshold, whole.estimate):
            return "weak"
        if (veto := first_veto(whole, threshold)) and not veto.is_provisional:
            return "confounded"
        finding = subgroups.narrowed(whole, self._conditions, prefers_unless=False)
        veto = veto if finding is whole else first_veto(finding, threshold)
        if flip := harm_in(whole if veto else finding):
            self._flips.append(flip)
            return "contested"
        if is_fading(finding):
            return "turning"
        rule, step = finding.rule, finding.rule.treatment
        # Only a condition ends a counterpoint that still stands, or the two would take turns.
        is_blanket = not (rule.conditions or rule.unless)
        if is_blanket and any(flip.overall.rule.core == rule.core for flip in self._flips):
            return "contested"
        if not veto:
            return Lesson(finding, threshold)
        # An argument that few tasks share is their own data, and will be no lesson with more runs.
        if veto.is_provisional and not (
            isinstance(step, StepPredicate) and step.is_about_an_argument
        ):
            self._doubted.append(Lesson(finding, CONFIG.thresholds.candidate, doubt=veto.reason))
        return "narrow"

    def _new(self, lessons: Iterable[Lesson]) -> list[Lesson]:
        """Less those whose behaviour is in a rule about a more important target, or was in one."""
        told = [lesson.finding.rule for lesson in self._earlier]

        def is_new(lesson: Lesson) -> bool:
            ended = (rule for rule, row in self._outdated.items() if lesson.finding.since < row)
            return not any(_repeats(lesson.finding.rule, rule) for rule in (*told, *ended))

        return list(filter(is_new, lessons))


def _repeats(rule: Rule, told: Rule) -> bool:
    """Whether it is about the same behaviour, or about a longer or a shorter phrase for it."""
    step, other = rule.subject, told.subject
    if isinstance(step, StepPredicate) and isinstance(other, StepPredicate) and step != other:
        return bool(step.contains and other.contains) and is_same_step(step, other)
    return step == other


def _short_of_evidence(promising: Iterable[tuple[Finding, float]]) -> Iterator[Lesson]:
    """The findings that lack only more episodes, each with an estimate of how many."""
    for tested in sorted(promising, key=shortfall_in_evidence)[:_MAX_PROMISING_CHECKED]:
        finding, estimate = tested[0], tested[0].estimate
        if first_veto(finding, estimate.log_e_value) is None and not is_fading(finding):
            # A log e-value grows with half the square of z, and that with the number of episodes.
            growth = max(0.1, 2 * shortfall_in_evidence(tested) / estimate.z**2)
            more = 10 * math.ceil(growth * finding.sample.count_runs(finding.population) / 10)
            doubt = (
                f"it could still be chance; if it is real, some {more:,} more episodes will tell"
            )
            yield Lesson(finding, CONFIG.thresholds.candidate, doubt=doubt)


def _has_several_writers(flip: SignFlip) -> bool:
    """Two writers may disagree, but one that is on both sides has made the counterpoint alone."""
    sides = flip.helps, flip.hurts
    if any(map(holds_across_writers, sides)):
        return True
    one, other = ({name for name, _ in s.runs.writers.heaviest(s.treated_runs)} for s in sides)
    return one.isdisjoint(other)


def _subsumed(lesson: Lesson, chosen: list[Lesson]) -> Withdrawal:
    successor = max(
        chosen, key=lambda c: forward_selection.overlap(lesson.finding, c.finding), default=None
    )
    if successor is None:
        return Withdrawal("unsupported", "its effect no longer shows")
    return Withdrawal("subsumed", "another rule explains the same episodes better", successor)
