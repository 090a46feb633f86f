"""The detector protocol, and its registry. docs/extending.md shows how to add one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.features.moment import Moment
from hardwon.consolidators.registry import Registry
from hardwon.consolidators.stats import Mask, Positions
from hardwon.schemas.normalized import NormalizedEpisode
from hardwon.schemas.predicates import Event, Predicate, leaves
from hardwon.schemas.rule import Hypothesis, Rule

if TYPE_CHECKING:
    from hardwon.consolidators.features.episode_table import EpisodeTable
    from hardwon.consolidators.features.targets import Target

P = TypeVar("P", bound=Predicate)
D = TypeVar("D", bound="type[Detector[Any]]")


class Family(NamedTuple):
    """Hypotheses that share one part of the false-discovery budget equally."""

    name: str
    """Families of one name are pooled, and have their share only once."""
    share: float
    hypotheses: list[Hypothesis]
    by_subgroup: bool = False
    """Whether each is also tested under every condition, for as much of the budget again."""


class ConditionFamily(NamedTuple):
    """Conditions that share one part of the budget for conditions, the likeliest first."""

    share: float
    conditions: Iterable[Predicate]


class Detector(ABC, Generic[P]):
    """Finds the predicates of one type that are worth testing, evaluates them, and words them.

    A new detector needs `candidates`, `evaluate` and `describe`. The built-in ones override
    `hypotheses`, `find_steps` and `find_runs` in their place, to work on whole columns at once.
    No method may read an outcome: what is tested must not depend on how it would come out.
    """

    type: ClassVar[str]
    """The `type` of its predicates. Rules are stored with it, so it can never change."""

    def candidates(self, runs: EpisodeTable) -> Iterable[P]:
        """The behaviours to test against outcomes. Each one raises the threshold for them all."""
        return ()

    def evaluate(self, predicate: P, episode: NormalizedEpisode) -> Iterable[int]:
        """The places in `episode.own_steps` at which the behaviour shows."""
        return ()

    @abstractmethod
    def describe(self, predicate: P) -> str:
        """A clause that can follow "when" or "a run in which", such as "a call is repeated"."""

    def name(self, predicate: P) -> str:
        """A noun phrase that can follow "use" or "avoid"."""
        return f"a run in which {self.describe(predicate)}"

    def advise(self, predicate: P, rule: Rule) -> str:
        """What a rule about this behaviour tells an agent to do, in lower case."""
        return f"{use_or_avoid(rule)} {self.name(predicate)}"

    def better_move(self, predicate: P, runs: EpisodeTable) -> str | None:
        """What other runs did in place of a mistake, as a clause that can follow the advice."""
        return None

    def concepts(self, predicate: P) -> Iterable[str]:
        """What it is about, such as `tool:search`. Recall finds and links memories by these."""
        return ()

    def hypotheses(self, runs: EpisodeTable, target: Target) -> Iterator[Family]:
        if target.is_maximized and (found := list(dict.fromkeys(self.candidates(runs)))):
            yield Family(self.type, CONFIG.budget.new_detector, hypotheses_of(found, target))

    def conditions(self, runs: EpisodeTable) -> Iterable[ConditionFamily]:
        """What an agent can know before it acts, and a rule may therefore depend on."""
        return ()

    def find_steps(self, predicate: P, runs: EpisodeTable) -> Positions:
        """The rows of `runs.steps` at which it shows, in order."""
        rows = [
            runs.steps.of_run(run)[place]
            for run, episode in enumerate(runs.episodes)
            for place in self.evaluate(predicate, episode)
        ]
        return np.unique(np.array(rows, dtype=np.int64))

    def find_runs(self, predicate: P, runs: EpisodeTable) -> Mask:
        """For each run, whether it holds."""
        return runs.last(predicate) >= 0

    def find_runs_before(self, predicate: P, runs: EpisodeTable, step: Event) -> Mask:
        """For each run, whether it holds as a condition of that step."""
        return runs.holds(predicate)

    def find_comparable(self, predicate: P, runs: EpisodeTable) -> Mask:
        """The runs that could have shown it."""
        return np.ones(len(runs), dtype=bool)

    def shows_at(self, predicate: P, moment: Moment) -> bool:
        """For the guard: whether the planned call shows it."""
        return len(moment.earlier) in self.evaluate(predicate, moment.as_episode(with_planned=True))

    def holds_before(self, predicate: P, moment: Moment) -> bool:
        """For the guard: whether it holds of the run so far."""
        return any(True for _ in self.evaluate(predicate, moment.as_episode(with_planned=False)))

    def find_moments(self, predicate: P, runs: EpisodeTable) -> Mask:
        """`shows_at`, for each row of `runs.moments`."""
        return runs.moments.of_steps(runs.step_mask(predicate))

    def find_moments_after(self, predicate: P, runs: EpisodeTable) -> Mask:
        """`holds_before`, for each row of `runs.moments`."""
        is_later: Mask = runs.moments.position > runs.first(predicate)[runs.moments.run]
        return is_later

    def find_occasions(self, predicate: P, runs: EpisodeTable) -> Mask:
        """The moments at which an agent could have shown it."""
        return ~runs.moments.is_finish


class FieldDetector(Detector[P]):
    """A detector of something that is known from the start of a run, such as its task."""

    def find_moments_after(self, predicate: P, runs: EpisodeTable) -> Mask:
        return runs.holds(predicate)[runs.moments.run]


class CannotEvaluateError(Exception):
    """A stored rule has a predicate that no registered detector can evaluate."""


DETECTORS = Registry[Detector[Any]](__name__.rpartition(".")[0])


def detector(kind: D) -> D:
    """A class decorator that registers a detector."""
    DETECTORS.add(kind.type, kind(), kind.__module__)
    return kind


def detector_of(predicate: Predicate) -> Detector[Any]:
    if (found := DETECTORS.by_name.get(predicate.type)) is None:
        raise CannotEvaluateError(predicate.type)
    return found


def describe(predicate: Predicate) -> str:
    return detector_of(predicate).describe(predicate)


def name_of(predicate: Predicate) -> str:
    return detector_of(predicate).name(predicate)


def concepts_in(predicate: Predicate) -> list[str]:
    return [concept for leaf in leaves(predicate) for concept in detector_of(leaf).concepts(leaf)]


def hypotheses_of(behaviours: Iterable[Predicate], target: Target) -> list[Hypothesis]:
    return [Hypothesis(behaviour=behaviour, target=target.name) for behaviour in behaviours]


def use_or_avoid(rule: Rule) -> str:
    return "use" if rule.effect == "helps" else "avoid"
