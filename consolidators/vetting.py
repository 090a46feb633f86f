"""Ways in which a strong average can still be bad advice. A rule must survive them all."""

import math

import numpy as np

from hardwon.consolidators.comparison import Comparisons, Estimate
from hardwon.consolidators.findings import Finding
from hardwon.consolidators.reversal import contrary_tail
from hardwon.consolidators.runs import Runs
from hardwon.consolidators.symptoms import is_a_symptom
from hardwon.schemas.rule import ErrorPredicate, Event, OrderPredicate, Rule, StepPredicate

_CLEAR_Z = 2.0
_ACROSS_TASKS_Z = 1.645
# An argument often only repeats what its task said, so more tasks must agree on it.
_ARGUMENT_ACROSS_TASKS_Z = 2.5


def objection(comparisons: Comparisons, finding: Finding) -> str | None:
    """Why the finding is no lesson, or None."""
    if isinstance(finding.rule.behaviour, ErrorPredicate) and finding.rule.effect == "helps":
        return "nobody can act on an error that helps"
    for survives, reason in [
        (_holds_across_tasks, "too few tasks agree on it"),
        (_is_more_than_its_action, "it only shows that the action was taken at all"),
        (_is_more_than_a_symptom, "it stands in steps that go wrong for another reason"),
        (_is_more_than_length, "longer runs contain more of everything"),
        (_comes_before_trouble, "it follows errors, and does not cause them"),
    ]:
        if not survives(comparisons, finding):
            return reason
    return None


def is_turning(comparisons: Comparisons, finding: Finding) -> bool:
    """Whether the latest runs disagree with the average."""
    tail = contrary_tail(comparisons, finding.rule, finding.since)
    return tail is not None and abs(tail.estimate.z) >= _CLEAR_Z


def _is_clear(finding: Finding, estimate: Estimate) -> bool:
    return finding.rule.sign * estimate.z >= _CLEAR_Z


def _deed(rule: Rule) -> Event | None:
    """The one event that the rule recommends or warns of."""
    behaviour = rule.behaviour
    if isinstance(behaviour, OrderPredicate):
        return behaviour.before if behaviour.after in rule.when else behaviour.after
    return behaviour if isinstance(behaviour, Event) else None


def _is_about_an_argument(event: Event | None) -> bool:
    return isinstance(event, StepPredicate) and (event.arg or event.contains) is not None


def _holds_across_tasks(comparisons: Comparisons, finding: Finding) -> bool:
    """Count each task as one observation, so that no single task can carry a rule."""
    runs, comparison = comparisons.runs, finding.comparison
    gains = np.bincount(runs.tasks[comparison.among], weights=comparison.gains(finding.taken))
    z = finding.rule.sign * gains.sum() / math.sqrt(gains @ gains)
    is_argument = _is_about_an_argument(_deed(finding.rule))
    needed = _ARGUMENT_ACROSS_TASKS_Z if is_argument else _ACROSS_TASKS_Z
    # k tasks can reach the root of k at most, and a fleet with few tasks must still learn.
    return bool(z >= min(needed, 0.8 * math.sqrt(runs.task_count)))


def _is_more_than_its_action(comparisons: Comparisons, finding: Finding) -> bool:
    step = finding.rule.behaviour
    if not (isinstance(step, StepPredicate) and _is_about_an_argument(step)):
        return True
    acted = comparisons.runs.holds(StepPredicate(action=step.action))
    return _is_clear(finding, finding.comparison.given([acted]).estimate(finding.taken))


def _is_more_than_a_symptom(comparisons: Comparisons, finding: Finding) -> bool:
    step = _deed(finding.rule)
    if finding.rule.effect == "helps" or not (isinstance(step, StepPredicate) and step.contains):
        return True
    return not is_a_symptom(comparisons.runs, step)


def _is_more_than_length(comparisons: Comparisons, finding: Finding) -> bool:
    """Compare runs of like length, or else runs that were still going at the same step."""
    runs, comparison = comparisons.runs, finding.comparison
    deed = _deed(finding.rule)
    length = np.log1p(runs.lengths)
    length_could_explain = finding.rule.sign * comparison.estimate(length).effect > 0
    if deed is None or not length_could_explain or _is_opening(runs, deed):
        return True
    alike = comparison.given([length, runs.lengths.astype(float)]).estimate(finding.taken)
    # Where the behaviour is all that makes a run longer, length is no rival to it.
    if math.isinf(alike.error) or _is_clear(finding, alike):
        return True
    positions = runs.first(deed)
    landmark = int(np.median(positions[finding.taken]))
    still_going = comparisons.among(comparison.among & (runs.lengths > landmark))
    return _is_clear(finding, still_going.estimate(finding.taken & (positions <= landmark)))


def _is_opening(runs: Runs, event: Event) -> bool:
    return bool(runs.last(event).max() == 0)


def _comes_before_trouble(comparisons: Comparisons, finding: Finding) -> bool:
    runs, rule = comparisons.runs, finding.rule
    deed = _deed(rule)
    if rule.effect == "helps" or finding.is_a_remedy or not isinstance(deed, StepPredicate):
        return True
    provoked = finding.taken & (runs.first(deed) > runs.first(ErrorPredicate()))
    return _is_clear(finding, finding.comparison.given([provoked]).estimate(finding.taken))
