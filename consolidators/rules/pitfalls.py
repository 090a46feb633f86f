"""For a step that tends to fail, finds its usual error and what runs did in its place."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.features.columns import marked
from hardwon.consolidators.features.episode_table import EpisodeTable
from hardwon.consolidators.features.error_templates import WILDCARD, template_of
from hardwon.consolidators.features.ngrams import INFORMATIVE_LENGTH, as_written, error_fragments
from hardwon.consolidators.features.personal_values import copies_a_personal_value
from hardwon.consolidators.features.step_table import StepTable, command_of
from hardwon.consolidators.features.vocabulary import Vocabulary
from hardwon.consolidators.rules.results import Lesson
from hardwon.consolidators.stats import Mask, Positions
from hardwon.schemas.memory import Pitfall, Side
from hardwon.schemas.moment_predicates import (
    OriginPredicate,
    PreconditionPredicate,
    ShapePredicate,
)
from hardwon.schemas.normalized import NormalizedStep
from hardwon.schemas.predicates import ErrorPredicate, Predicate, StepPredicate, as_text
from hardwon.schemas.rule import STEP_ERROR

_STEPS_AHEAD = 6
_MAX_MESSAGES_READ = 300
_MAX_RETRIES_READ = 500
_WORD = re.compile(r"[\w./@-][\w./@:-]*")
_OF_AN_OPERAND = re.compile(r"[\d_./@].")

_LIMITS = CONFIG.step_errors


def with_pitfalls(lessons: Iterable[Lesson]) -> list[Lesson]:
    """Sets each lesson's `pitfall`, and keeps only the first few wordings that draw one error."""
    kept, errors = [], Counter[object]()
    for lesson in lessons:
        finding = lesson.finding
        rule, step = finding.rule, finding.rule.treatment
        if (rule.target, rule.effect) == (STEP_ERROR, "hurts"):
            lesson.pitfall = pitfall_of(finding.runs, rule.behaviour, finding.treated)
        free_text = finding.runs.derived(Vocabulary).free_text_actions
        if lesson.pitfall and step and step.action in free_text:
            errors[step.action, lesson.pitfall.error] += 1
            if errors[step.action, lesson.pitfall.error] > _LIMITS.max_rules_per_error:
                continue
        kept.append(lesson)
    return kept


def usual_error(runs: EpisodeTable, action: str, among: Mask) -> str | None:
    """The words that best mark the failures of these steps, if a good part of them share any."""
    failures = first_failures(runs.steps, among)
    messages = [runs.steps.all[failure].error or "" for failure in failures.tolist()]
    counts = Counter(f for text in messages for f in dict.fromkeys(error_fragments(text.lower())))

    def merit(fragment: str) -> tuple[float, int]:
        fails_so = runs.step_mask(ErrorPredicate(action=action, contains=fragment))
        return counts[fragment] * share_of(among, fails_so), min(len(fragment), INFORMATIVE_LENGTH)

    least = _LIMITS.usual_error_share * len(failures)
    common = [fragment for fragment, count in counts.most_common(10) if count >= least]
    for fragment in sorted(common, key=merit, reverse=True):
        error = as_written(fragment, messages)
        if not copies_a_personal_value(runs, ErrorPredicate(action=action, contains=error)):
            return error
    return None


def first_failures(steps: StepTable, among: Mask, most: int = _MAX_MESSAGES_READ) -> Positions:
    """The first of these steps to fail in each run, for the latest runs."""
    rows = np.flatnonzero(among & steps.failed)
    return rows[np.unique(steps.run[rows], return_index=True)[1]][-most:]


def share_of(part: Mask, whole: Mask) -> float:
    return float((part & whole).sum()) / max(1.0, float(whole.sum()))


def pitfall_of(runs: EpisodeTable, step: Predicate, among: Mask) -> Pitfall | None:
    """How these steps fail, if `step` is a way of making one call."""
    steps = runs.steps
    if isinstance(step, OriginPredicate | PreconditionPredicate) or (
        isinstance(step, ShapePredicate) and step.how != "command"
    ):
        error = _usual_template(runs, step.action, among)
        return Pitfall(error=error) if error else None
    if not isinstance(step, StepPredicate | ShapePredicate):
        return None
    pitfall = Pitfall(error=usual_error(runs, step.action, among))
    failures = first_failures(steps, among, _MAX_RETRIES_READ)
    is_the_step = runs.step_mask(step)
    next_tries = (_next_try(steps, failure, is_the_step) for failure in failures.tolist())
    tries = np.array([row for row in next_tries if row is not None], dtype=np.int64)
    if instead := _workaround(runs, tries, failures):
        is_instead = runs.step_mask(instead)
        switches = tries[is_instead[tries]]
        # A test runner that starts at last may still report failing tests for a while.
        has_worked = marked(steps.run[is_instead & ~steps.failed], len(runs))
        if (worked := int(has_worked[steps.run[switches]].sum())) > len(switches) / 2:
            pitfall.instead = instead
            pitfall.switched = Side(episodes=len(switches), successes=worked)
    return pitfall


def _usual_template(runs: EpisodeTable, action: str, among: Mask) -> str | None:
    failures = first_failures(runs.steps, among).tolist()
    for template, count in Counter(template_of(runs.steps.all[f]) for f in failures).most_common(1):
        pieces = (ErrorPredicate(action=action, contains=p) for p in template.split(WILDCARD) if p)
        is_usual = count >= CONFIG.shares.majority * len(failures)
        if is_usual and not any(copies_a_personal_value(runs, piece) for piece in pieces):
            return template or None
    return None


def _next_try(steps: StepTable, failure: int, is_the_step: Mask) -> int | None:
    """The next other step on the same file, id or address; or else the next of the same kind."""
    operands = _operands(steps.all[failure])
    end = min(failure + 1 + _STEPS_AHEAD, steps.of_run(steps.run[failure]).stop)
    ahead = [row for row in range(failure + 1, end) if not is_the_step[row]]
    on_the_same = (row for row in ahead if operands & _operands(steps.all[row]))
    of_its_kind = (row for row in ahead if steps.verbs[row] == steps.verbs[failure])
    at_once = failure + 1 if failure + 1 in ahead and not operands else None
    return next(on_the_same, None) or next(of_its_kind, None) or at_once


def _operands(step: NormalizedStep) -> set[str]:
    texts = (as_text(value)[:1000] for value in step.args.values())
    words = (word.rstrip("./@:-") for text in texts for word in _WORD.findall(text))
    found = {word for word in words if len(word) > 3 and _OF_AN_OPERAND.search(word)}
    return {operand for operand in found if operand.lower() != command_of(step)}


def _workaround(runs: EpisodeTable, tries: Positions, failures: Positions) -> StepPredicate | None:
    """What most of the next tries have, and the steps that failed did not."""
    seen = runs.derived(Vocabulary)
    counts = {
        step: int(matches[tries].sum())
        for step in (*seen.values, *seen.commands, *seen.actions)
        if (matches := runs.step_mask(step))[failures].mean() < _LIMITS.max_workaround_overlap
    }
    best = max(counts, key=lambda step: (counts[step], len(step.contains or "")), default=None)
    least = max(_LIMITS.min_switches, len(tries) / 2, _LIMITS.min_switch_share * len(failures))
    return best if best and counts[best] >= least else None
