"""Predicates on an episode's own fields, its task, agent and text, and the negation of any."""

from collections import Counter
from collections.abc import Iterator

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.detectors.base import (
    ConditionFamily,
    Detector,
    Family,
    FieldDetector,
    describe,
    detector,
    detector_of,
)
from hardwon.consolidators.features.columns import marked
from hardwon.consolidators.features.episode_table import EpisodeTable
from hardwon.consolidators.features.moment import Moment
from hardwon.consolidators.features.targets import Target
from hardwon.consolidators.features.task_needs import task_needs, task_phrases
from hardwon.consolidators.formatting import quote
from hardwon.consolidators.stats import Mask
from hardwon.schemas.predicates import (
    AgentPredicate,
    Event,
    NotPredicate,
    TaskPredicate,
    TextPredicate,
    as_text,
)
from hardwon.schemas.rule import Hypothesis, Rule

_MAX_CONDITIONS = 80
_MAX_TASK_LENGTH = 500


@detector
class TaskDetector(FieldDetector[TaskPredicate]):
    type = "task"

    def conditions(self, runs: EpisodeTable) -> Iterator[ConditionFamily]:
        yield ConditionFamily(CONFIG.condition_families.task_words, runs.derived(task_phrases))
        # A task that has no id is named by its text.
        tasks = Counter((e.task_id, None if e.task_id else e.task) for e in runs.episodes)
        named = (
            TaskPredicate(id=task_id, contains=text)
            for (task_id, text), count in tasks.most_common(_MAX_CONDITIONS)
            if count >= 2 * CONFIG.estimation.min_runs
            if task_id or (text and len(text) <= _MAX_TASK_LENGTH)
        )
        yield ConditionFamily(CONFIG.condition_families.task_ids, named)

    def hypotheses(self, runs: EpisodeTable, target: Target) -> Iterator[Family]:
        """A step that only some tasks use is tested among the tasks that their words pick out."""
        if target.kind == "outcome":
            found = [
                Hypothesis(when=(phrase,), behaviour=step, target=target.name)
                for step, phrases in runs.derived(task_needs).items()
                for phrase in phrases
            ]
            yield Family("task_needs", CONFIG.outcome_families.task_needs, found)

    def holds_before(self, predicate: TaskPredicate, moment: Moment) -> bool:
        if predicate.id is not None:
            return predicate.id == moment.task_id
        return moment.task is not None and (predicate.contains or "").lower() in moment.task.lower()

    def find_runs(self, predicate: TaskPredicate, runs: EpisodeTable) -> Mask:
        if predicate.id is not None:
            return marked(runs.field("task_id").equal_to(predicate.id), len(runs))
        return marked(runs.field("task").containing(predicate.contains or ""), len(runs))

    def describe(self, predicate: TaskPredicate) -> str:
        verb = "mentions" if predicate.id is None else "is"
        return f"the task {verb} {quote(predicate.id or predicate.contains)}"

    def concepts(self, predicate: TaskPredicate) -> list[str]:
        return [f"task:{as_text(predicate.id or predicate.contains)}"]


@detector
class AgentDetector(FieldDetector[AgentPredicate]):
    type = "agent"

    def conditions(self, runs: EpisodeTable) -> Iterator[ConditionFamily]:
        agents = Counter(episode.agent for episode in runs.episodes).most_common(_MAX_CONDITIONS)
        found = (AgentPredicate(equals=name) for name, _ in agents if name)
        yield ConditionFamily(CONFIG.condition_families.agents, found)

    def find_runs(self, predicate: AgentPredicate, runs: EpisodeTable) -> Mask:
        return marked(runs.field("agent").equal_to(predicate.equals), len(runs))

    def holds_before(self, predicate: AgentPredicate, moment: Moment) -> bool:
        return predicate.equals == moment.agent

    def describe(self, predicate: AgentPredicate) -> str:
        return f"the agent is {quote(predicate.equals)}"

    def concepts(self, predicate: AgentPredicate) -> list[str]:
        return [f"agent:{predicate.equals}"]


@detector
class TextDetector(Detector[TextPredicate]):
    """It has no candidates: only an LLM proposes a phrase of an episode's `text`."""

    type = "text"

    def find_runs(self, predicate: TextPredicate, runs: EpisodeTable) -> Mask:
        return marked(runs.field("text").containing(predicate.contains), len(runs))

    def describe(self, predicate: TextPredicate) -> str:
        return f"the run's text mentions {quote(predicate.contains)}"

    def advise(self, predicate: TextPredicate, rule: Rule) -> str:
        verb = "do" if rule.effect == "helps" else "avoid"
        return f"{verb} what other runs describe as {quote(predicate.contains)}"

    def concepts(self, predicate: TextPredicate) -> list[str]:
        return [f"phrase:{predicate.contains}"]


@detector
class NotDetector(Detector[NotPredicate]):
    type = "not"

    def find_runs(self, predicate: NotPredicate, runs: EpisodeTable) -> Mask:
        return ~runs.holds(predicate.of)

    def find_runs_before(self, predicate: NotPredicate, runs: EpisodeTable, step: Event) -> Mask:
        return ~runs.holds(predicate.of, before=step)

    def holds_before(self, predicate: NotPredicate, moment: Moment) -> bool:
        return not detector_of(predicate.of).holds_before(predicate.of, moment)

    def find_moments_after(self, predicate: NotPredicate, runs: EpisodeTable) -> Mask:
        return ~detector_of(predicate.of).find_moments_after(predicate.of, runs)

    def describe(self, predicate: NotPredicate) -> str:
        return f"it is not so that {describe(predicate.of)}"
