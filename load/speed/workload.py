"""A benchmark's input, and its results."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from hardwon.load.fleet import Fleet, Record, Traffic
from hardwon.load.grade_rules import Reader
from hardwon.load.processes import Usage
from hardwon.ops.store import open_projection
from hardwon.recall.access_control import Audience
from hardwon.recall.browse import list_memories
from hardwon.schemas.episode import DEFAULT_TENANT
from hardwon.schemas.messages import StreamKey
from hardwon.schemas.settings import Settings

_TOPIC_FIELD = b'"topic":"'


@dataclass(frozen=True)
class Workload:
    """A fleet's records in a file, so that every run gets the same and none waits for them."""

    traffic: Traffic
    path: Path

    def write(self) -> None:
        with self.path.open("wb") as file:
            file.writelines(record.value + b"\n" for record in Fleet(self.traffic).records())

    def records(self, start: int = 0, stop: int | None = None) -> Iterator[Record]:
        with self.path.open("rb") as file:
            for line in islice(file, start, stop):
                topic = line[:200].partition(_TOPIC_FIELD)[2].partition(b'"')[0].decode()
                yield Record(StreamKey(DEFAULT_TENANT, None, topic), line[:-1])

    def rules_found(self, settings: Settings) -> tuple[int, int]:
        """How many of the planted rules are active in Qdrant, and how many there are."""
        models = list_memories(open_projection(settings).collection, Audience(), "model")
        fleet, found = Fleet(self.traffic), 0
        for topic in range(self.traffic.topics):
            key, world = fleet.topic(topic)
            reader, rules = Reader(world), [m.rule for m in models if m.rule and m.stream == key]
            found += sum(any(reader.is_the_truth(r, h) for r in rules) for h in world.planted)
        return found, self.traffic.topics * self.traffic.rules


class Run(NamedTuple):
    name: str
    episodes: int
    usage: Usage
    undiscovered: int | None = None
    """The episodes that only confirmed lessons, since no discovery read them."""

    @property
    def rate(self) -> float:
        """Episodes per CPU second."""
        return self.episodes / self.usage.cpu_seconds

    def less(self, start_up: Usage) -> "Run":
        """The same run, without what it took to start."""
        cpu, seconds, peak = self.usage
        left = Usage(
            max(cpu - start_up.cpu_seconds, 0.1), max(seconds - start_up.seconds, 0.1), peak
        )
        return self._replace(usage=left)


class Measurement(NamedTuple):
    name: str
    title: str
    value: float | None
    """None if the time ran out."""
    at_least: float | None = None
    at_most: float | None = None

    @property
    def is_missed(self) -> bool:
        if self.value is None:
            return False
        return not (self.at_least or 0) <= self.value <= (self.at_most or self.value)
