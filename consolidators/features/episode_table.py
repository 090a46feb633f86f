"""A stream's episodes as columns, and which of them each predicate holds for."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeVar, cast

import numpy as np

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.detectors.base import detector_of
from hardwon.consolidators.features.columns import Column, codes_of, marked
from hardwon.consolidators.features.moment_table import MomentTable
from hardwon.consolidators.features.region_table import RegionTable
from hardwon.consolidators.features.step_table import StepTable
from hardwon.consolidators.features.writers import Writers
from hardwon.consolidators.stats import Floats, Mask, Positions
from hardwon.schemas.directions import Direction, Directions
from hardwon.schemas.normalized import NormalizedEpisode, read_normalized
from hardwon.schemas.predicates import Event, OrderPredicate, Predicate
from hardwon.schemas.rule import Hypothesis, is_a_metric

NEVER = 1 << 30
"""The position of a step that a run did not take."""

_MAX_CONTEXT_KEYS = 30
_MAX_NAMED = 20
_MAX_COVARIATES = 300

T = TypeVar("T")


class Covariates(NamedTuple):
    """The agent, the topic and the context of each run, as the terms of a linear model."""

    terms: Floats
    min_totals: Positions
    """How many runs must have each term before it is worth a degree of freedom."""
    of_agents: int
    """How many of the terms, from the first on, stand for agents."""


class EpisodeTable:
    """Episodes in order of arrival. A run is an episode's place in it.

    Every column is built on first use and then kept, so callers must not change what they get.
    """

    def __init__(
        self,
        numbered: Iterable[tuple[int, NormalizedEpisode]],
        directions: Directions | None = None,
    ) -> None:
        numbered = list(numbered)
        self.directions = directions or Directions()
        self.episodes = [episode for _, episode in numbered]
        self.row_numbers = np.array([row for row, _ in numbered], dtype=np.int64)
        """Each run's place among all the episodes that its stream has had."""
        self.steps = StepTable(self.episodes)
        self.target_values: dict[str, Floats] = {}
        self.labels: dict[str, dict[str, bool]] = {}
        """By question, an LLM's answer for each episode that it has read."""
        self._steps_where: dict[Predicate, Positions] = {}
        self._spans: dict[Predicate, tuple[Positions, Positions]] = {}
        self._masks: dict[Predicate, Mask] = {}
        self._fields: dict[str, Column] = {}
        self._contexts: dict[str, Column] = {}
        self._derived: dict[Callable[..., Any], Any] = {}

    def __len__(self) -> int:
        return len(self.episodes)

    def derived(self, build: Callable[["EpisodeTable"], T]) -> T:
        """`build(self)`, computed only once for this table."""
        if build not in self._derived:
            self._derived[build] = build(self)
        return cast(T, self._derived[build])

    def holds(self, predicate: Predicate, before: Event | None = None) -> Mask:
        """For each run, whether the predicate holds, perhaps as a condition of a step.

        Like every method that takes a predicate, it raises CannotEvaluateError for an unknown type.
        """
        if before:
            return detector_of(predicate).find_runs_before(predicate, self, before)
        if isinstance(predicate, OrderPredicate):  # There are thousands, and each is quick.
            return detector_of(predicate).find_runs(predicate, self)
        if (mask := self._masks.get(predicate)) is None:
            mask = self._masks[predicate] = detector_of(predicate).find_runs(predicate, self)
            mask.flags.writeable = False
        return mask

    def population(self, hypothesis: Hypothesis) -> Mask:
        """The runs that a hypothesis is about."""
        mask = self.meeting(hypothesis.when, hypothesis.unless, hypothesis.treatment)
        return mask & detector_of(hypothesis.behaviour).find_comparable(hypothesis.behaviour, self)

    def meeting(
        self, when: Iterable[Predicate], unless: Iterable[Predicate], before: Event | None = None
    ) -> Mask:
        """The runs for which every condition holds, and no exception."""
        mask = np.ones(len(self), dtype=bool)
        for condition in when:
            mask &= self.holds(condition, before)
        for exception in unless:
            mask &= ~self.holds(exception, before)
        return mask

    def steps_where(self, predicate: Predicate) -> Positions:
        """The rows of `steps` that match, in order."""
        if predicate not in self._steps_where:
            self._steps_where[predicate] = detector_of(predicate).find_steps(predicate, self)
        return self._steps_where[predicate]

    def step_mask(self, predicate: Predicate) -> Mask:
        return marked(self.steps_where(predicate), len(self.steps))

    def first(self, predicate: Predicate) -> Positions:
        """The position of each run's first matching step, or NEVER."""
        return self._span(predicate)[0]

    def last(self, predicate: Predicate) -> Positions:
        """The position of each run's last matching step, or -1."""
        return self._span(predicate)[1]

    def count(self, predicate: Predicate) -> Positions:
        """How many steps of each run match."""
        return np.bincount(self.steps.run[self.steps_where(predicate)], minlength=len(self))

    def field(self, name: Literal["task", "task_id", "agent", "text"]) -> Column:
        if name not in self._fields:
            self._fields[name] = Column([getattr(episode, name) for episode in self.episodes])
        return self._fields[name]

    def context(self, key: str) -> Column:
        if key not in self._contexts:
            self._contexts[key] = Column([e.context.get(key) for e in self.episodes])
        return self._contexts[key]

    def other_than(self, ids: Iterable[str]) -> Mask:
        return ~np.isin(self._ids, np.array([hash(id) for id in ids], dtype=np.int64))

    def served(self, memory_id: str) -> tuple[Mask, Mask]:
        """The runs that were served a memory, and those from which it was only withheld."""
        used, withheld = (marked(np.array(r[memory_id], dtype=int), len(self)) for r in self._uses)
        return used, withheld & ~used

    @cached_property
    def moments(self) -> MomentTable:
        return MomentTable(self.episodes, self.steps)

    @cached_property
    def regions(self) -> RegionTable:
        return RegionTable(self.episodes)

    @cached_property
    def writers(self) -> Writers:
        return Writers(self.episodes)

    @cached_property
    def succeeded(self) -> Mask:
        return np.array([episode.success is True for episode in self.episodes], dtype=bool)

    @cached_property
    def failed(self) -> Mask:
        return np.array([episode.success is False for episode in self.episodes], dtype=bool)

    @cached_property
    def agents(self) -> Positions:
        """Runs of one agent share a code."""
        return codes_of([episode.agent for episode in self.episodes])

    @cached_property
    def tasks(self) -> Positions:
        """Runs of one task share a code. Without a `task_id`, the task's text stands for it."""
        numbered = enumerate(self.episodes)
        return codes_of([(e.topic, e.task_id or e.task or run) for run, e in numbered])

    @cached_property
    def topics(self) -> Positions:
        """Runs of one topic share a code. Only a pool has more than one."""
        return codes_of([episode.topic for episode in self.episodes])

    @cached_property
    def is_pooled(self) -> bool:
        return bool(self.topics.any())

    @cached_property
    def task_count(self) -> int:
        return int(self.tasks.max(initial=-1)) + 1

    @cached_property
    def times(self) -> Floats:
        return np.array([e.time.timestamp() if e.time else 0.0 for e in self.episodes])

    @cached_property
    def context_keys(self) -> list[str]:
        keys = Counter(key for episode in self.episodes for key in episode.context)
        return [key for key, _ in keys.most_common(_MAX_CONTEXT_KEYS)]

    @cached_property
    def covariates(self) -> Covariates:
        least = CONFIG.estimation.min_runs_of_agent, CONFIG.estimation.min_runs_of_context
        agents, columns = (
            list(indicators(self.agents, least[0])),
            map(self.context, self.context_keys),
        )
        contexts = [term for column in columns for term in _terms(column, len(self))]
        terms = [*agents, *indicators(self.topics, least[1]), *contexts[:_MAX_COVARIATES]]
        min_totals = np.repeat(least, [len(agents), len(terms) - len(agents)])
        matrix = np.array(terms, dtype=float).reshape(len(terms), len(self))
        return Covariates(matrix, min_totals, len(agents))

    @cached_property
    def metric_names(self) -> list[str]:
        """The most common first."""
        names = Counter(name for episode in self.episodes for name in episode.metrics)
        return [name for name, _ in names.most_common() if name and is_a_metric(name)]

    @cached_property
    def score_directions(self) -> dict[str, Direction]:
        """The directions of the most common scores that have one."""
        ways = [(n, way) for n in self._score_names if (way := self.directions.of_score(n))]
        return dict(ways[:_MAX_NAMED])

    @property
    def undirected_metrics(self) -> list[str]:
        return [n for n in self.metric_names if not self.directions.of_metric(n)][:_MAX_NAMED]

    @property
    def undirected_scores(self) -> list[str]:
        return self.directions.undirected_scores(self._score_names)[:_MAX_NAMED]

    @cached_property
    def _score_names(self) -> list[str]:
        names = Counter(name for e in self.episodes if e.outcome for name in e.outcome.scores)
        return [name for name, _ in names.most_common() if name]

    @cached_property
    def _ids(self) -> Positions:
        return np.array([hash(episode.id) for episode in self.episodes], dtype=np.int64)

    @cached_property
    def _uses(self) -> tuple[defaultdict[str, list[int]], defaultdict[str, list[int]]]:
        """By memory id, the runs that were served it, and those from which it was withheld."""
        used, withheld = defaultdict[str, list[int]](list), defaultdict[str, list[int]](list)
        for run, episode in enumerate(self.episodes):
            for reference in episode.used_memories:
                used[reference.partition("@")[0]].append(run)
            for reference in episode.withheld_memories:
                withheld[reference.partition("@")[0]].append(run)
        return used, withheld

    def _span(self, predicate: Predicate) -> tuple[Positions, Positions]:
        if (span := self._spans.get(predicate)) is None:
            rows = self.steps_where(predicate)
            runs, positions = self.steps.run[rows], self.steps.position[rows]
            first, last = np.full(len(self), NEVER), np.full(len(self), -1)
            np.minimum.at(first, runs, positions)
            np.maximum.at(last, runs, positions)
            span = self._spans[predicate] = first, last
        return span


def _terms(context: Column, runs: int) -> Iterator[Mask | Floats]:
    """For a quantity, its rank and a step at each fifth. Otherwise an indicator of each value."""
    numbers, codes = np.full(runs, np.nan), np.zeros(runs, dtype=np.int64)
    numbers[context.places], codes[context.places] = context.numbers, context.codes + 1
    if len(np.unique(numbers[~np.isnan(numbers)])) > CONFIG.estimation.max_categories:
        ranks = np.searchsorted(np.sort(numbers), numbers) / runs
        yield ranks
        yield from (ranks >= fifth / 5 for fifth in range(1, 5))
    else:
        yield from indicators(codes, CONFIG.estimation.min_runs_of_context)


def indicators(codes: Positions, least: int) -> Iterator[Mask]:
    """A mask for each common code, unless all have it."""
    counts = np.bincount(codes)
    common = np.argsort(-counts, kind="stable")[:_MAX_COVARIATES]
    return (codes == code for code in common if least <= counts[code] < len(codes))


def read_episodes(
    rows: Iterable[tuple[int, bytes]], directions: Directions
) -> list[tuple[int, NormalizedEpisode]]:
    """Each with its row number. Named scores are judged here, so that a new setting reaches all."""
    episodes = []
    for number, row in rows:
        if row and isinstance(episode := read_normalized(row), NormalizedEpisode):
            if episode.outcome and episode.outcome.scores:
                episode.outcome = directions.resolve(episode.outcome)
            episodes.append((number, episode))
    return episodes
