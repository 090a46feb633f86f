"""The memories that a simulated fleet can have: hardwon, two baselines, none, and an oracle."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from statistics import NormalDist

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.features.episode_table import EpisodeTable
from hardwon.consolidators.features.targets import Sample
from hardwon.consolidators.rules.hypotheses import families_for
from hardwon.load.grade_rules import Reader
from hardwon.load.scratch import scratch_learner
from hardwon.load.worlds import Occasion, World
from hardwon.recall.query import Query
from hardwon.recall.search import recall
from hardwon.schemas.counters import Counters
from hardwon.schemas.episode import DEFAULT_TENANT
from hardwon.schemas.memory import Evidence
from hardwon.schemas.messages import Flush, StreamKey
from hardwon.schemas.normalized import NormalizedEpisode
from hardwon.schemas.rule import SUCCESS, Rule
from hardwon.streams.ingest.validate import validate_record


class NoMemory:
    name = "no memory"

    def __init__(self, world: World) -> None:
        self.world, self.reader = world, Reader(world)

    def record(self, occasions: Sequence[Occasion], is_the_end: bool = False) -> None:
        """Take in how some episodes went."""

    def rules(self) -> list[Rule]:
        """What it would tell an agent now, best first."""
        return []

    def guide(self, occasions: Sequence[Occasion]) -> list[Occasion]:
        """What agents choose, given this memory."""
        return self.reader.obeying(self.rules(), occasions)

    def close(self) -> None:
        pass


class Oracle(NoMemory):
    name = "oracle"

    def guide(self, occasions: Sequence[Occasion]) -> list[Occasion]:
        best = {habit.name: habit.effect > 0 for habit in self.world.planted}
        return [replace(occasion, choices=occasion.choices | best) for occasion in occasions]


class Hardwon(NoMemory):
    """The embedded pipeline with its own triggers, read through recall."""

    name = "hardwon"

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._stack, self._counters = ExitStack(), Counters()
        self._learner = self._stack.enter_context(scratch_learner(self._counters))
        self._recalled: tuple[int, list[Rule]] = 0, []

    def record(self, occasions: Sequence[Occasion], is_the_end: bool = False) -> None:
        self._learner.add(
            validate_record(json.dumps(self.world.episode(o)).encode(), None) for o in occasions
        )
        self._learner.deliver([Flush()] if is_the_end else [])

    def rules(self) -> list[Rule]:
        if self._recalled[0] != self._counters["versions"]:
            self._learner.project()
            store, query = (
                self._learner.projection,
                Query("Handle a case", topic=self.world.topic, limit=50),
            )
            memories = recall(store.collection, store.embedder, query)
            self._recalled = self._counters["versions"], [m.rule for m in memories if m.rule]
        return self._recalled[1]

    def evidence(self) -> dict[Rule, Evidence]:
        """That of each rule that it serves. A warning's effect is no estimate of a cause."""
        key = StreamKey(DEFAULT_TENANT, None, self.world.topic)
        served = (
            m for m in self._learner.processor.stream(key).knowledge.active if m.kind == "model"
        )
        return {m.rule: m.evidence for m in served if m.rule and isinstance(m.evidence, Evidence)}

    def close(self) -> None:
        self._stack.close()


class PooledCounting(NoMemory):
    """hardwon's own hypotheses about success, tested by raw rates with Bonferroni's correction."""

    name = "pooled counting"

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._episodes: list[NormalizedEpisode] = []
        self._counted: tuple[int, list[Rule]] = 0, []

    def record(self, occasions: Sequence[Occasion], is_the_end: bool = False) -> None:
        self._episodes += [self.world.kept(o) for o in occasions]

    def rules(self) -> list[Rule]:
        if self._counted[0] != len(self._episodes):
            scores = dict(_z_scores(EpisodeTable(enumerate(self._episodes))))
            least = NormalDist().inv_cdf(1 - 0.025 / max(1, len(scores)))
            ranked = sorted(scores, key=lambda rule: -scores[rule])
            self._counted = len(self._episodes), [rule for rule in ranked if scores[rule] >= least]
        return self._counted[1]


class NearestSuccess(NoMemory):
    """Copies the latest success on the same task, or else in the likest context."""

    name = "nearest success"

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._latest: dict[object, dict[str, bool]] = {}

    def record(self, occasions: Sequence[Occasion], is_the_end: bool = False) -> None:
        for occasion in occasions:
            if self.world.episode(occasion)["outcome"]["success"]:
                self._latest |= dict.fromkeys(_likenesses(occasion), occasion.choices)

    def guide(self, occasions: Sequence[Occasion]) -> list[Occasion]:
        def nearest(occasion: Occasion) -> dict[str, bool]:
            known = (self._latest[key] for key in _likenesses(occasion) if key in self._latest)
            return next(known, occasion.choices)

        return [replace(occasion, choices=nearest(occasion)) for occasion in occasions]


def _likenesses(occasion: Occasion) -> list[object]:
    """From the nearest to the furthest."""
    place = occasion.context["tier"], occasion.context["region"]
    return [
        (occasion.task, place),
        occasion.task,
        (place, occasion.context["seats"] // 100),
        place,
        None,
    ]


def _z_scores(runs: EpisodeTable) -> Iterator[tuple[Rule, float]]:
    for family in families_for(Sample(runs, SUCCESS)):
        for hypothesis in family.hypotheses:
            among, taken = runs.population(hypothesis), runs.holds(hypothesis.behaviour)
            one, other = runs.succeeded[among & taken], runs.succeeded[among & ~taken]
            if min(len(one), len(other)) >= CONFIG.estimation.min_runs and (
                spread := runs.succeeded[among].std()
            ):
                z = (one.mean() - other.mean()) / spread / math.sqrt(1 / len(one) + 1 / len(other))
                yield hypothesis.with_effect("helps" if z > 0 else "hurts"), abs(float(z))
