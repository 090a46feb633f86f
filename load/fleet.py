"""Generates a seeded stream of records: many topics, with duplicate, late and invalid ones."""

import heapq
import random
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

from msgspec import json

from hardwon.load.routine_work import add_routine_work
from hardwon.load.worlds import World
from hardwon.schemas.episode import DEFAULT_TENANT
from hardwon.schemas.messages import StreamKey

T = TypeVar("T")

_MAX_DELAY_RECORDS = 1_000
_BURST_CYCLE_SECONDS = 10
_SIZE_SPREAD = 0.3
_WORDS, _PROSE_WORDS = 5_000, 600_000
_EMPTY_RESULT_BYTES = len(',"result":""')


@dataclass(frozen=True)
class Traffic:
    """`load generate --help` says what each field means."""

    episodes: int = 10_000
    seed: int = 0
    agents: int = 20
    tenants: int = 1
    topics: int = 10
    skew: float = 1.0
    hot: float | None = None
    size: int = 2_000
    duplicates: float = 0.0
    late: float = 0.0
    late_outcomes: float = 0.0
    bad: float = 0.0
    rules: int = 2
    drift: float = 0.0
    realistic: bool = False


class Record(NamedTuple):
    key: StreamKey
    value: bytes


class Fleet:
    def __init__(self, traffic: Traffic) -> None:
        self.traffic = traffic
        self.worlds: dict[StreamKey, World] = {}
        """The truth about each topic that has had an episode."""
        self.sent: Counter[str] = Counter()
        self._rng = random.Random(traffic.seed)
        self._prose = _prose(self._rng)

    def records(self) -> Iterator[Record]:
        """Yield every record in order of arrival. Call this only once."""
        delayed: list[tuple[int, int, Record]] = []
        for number, topic in enumerate(self._topics()):
            if number == self.traffic.episodes // 2:
                self._drift()
            for kind, record, is_late in self._records_of_episode(topic):
                self.sent[kind] += 1
                due = number + is_late * self._rng.randint(1, _MAX_DELAY_RECORDS)
                heapq.heappush(delayed, (due, self.sent.total(), record))
            while delayed and delayed[0][0] <= number:
                yield heapq.heappop(delayed)[2]
        yield from (record for _, _, record in sorted(delayed))

    def topic(self, number: int) -> tuple[StreamKey, World]:
        traffic = self.traffic
        tenant = f"tenant-{number % traffic.tenants}" if traffic.tenants > 1 else DEFAULT_TENANT
        key = StreamKey(tenant, None, name := f"topic-{traffic.seed}-{number}")
        if key not in self.worlds:
            self.worlds[key] = World(name, traffic.rules, traffic.agents, has_lures=False)
        return key, self.worlds[key]

    def _topics(self) -> Iterator[int]:
        traffic = self.traffic
        weights = [rank**-traffic.skew for rank in range(1, traffic.topics + 1)]
        if traffic.hot is not None and traffic.topics > 1:
            rest = sum(weights[1:])
            weights = [traffic.hot, *((1 - traffic.hot) * weight / rest for weight in weights[1:])]
        topics, totals = range(traffic.topics), list(accumulate(weights))
        for _ in range(traffic.episodes):
            yield self._rng.choices(topics, cum_weights=totals)[0]

    def _records_of_episode(self, topic: int) -> Iterator[tuple[str, Record, bool]]:
        """Yield the records for one new episode, each with its kind and whether it is late."""
        traffic, happens = self.traffic, self._happens
        key, world = self.topic(topic)
        episode = world.episode(*world.occasions(1)) | {"tenant": key.tenant}
        if traffic.realistic:
            add_routine_work(episode, self._rng, self._prose)
        self._pad(episode)
        if happens(traffic.late_outcomes):
            report = {
                "type": "outcome",
                "episode": episode["id"],
                "outcome": episode.pop("outcome"),
            }
            report |= {name: episode[name] for name in ("tenant", "topic", "time")}
            yield "outcomes", Record(key, json.encode(report)), True
        record = Record(key, json.encode(episode))
        yield "episodes", record, happens(traffic.late)
        if happens(traffic.duplicates):
            yield "duplicates", record, True
        if happens(traffic.bad):
            yield "bad", Record(key, self._corrupt(episode)), False

    def _pad(self, episode: dict[str, Any]) -> None:
        """Fill the episode to its size with tool results, which are the bulk of a real one."""
        rng, steps = self._rng, [step for step in episode["steps"] if "result" not in step]
        size = self.traffic.size * rng.lognormvariate(-(_SIZE_SPREAD**2) / 2, _SIZE_SPREAD)
        result_bytes = int((size - len(json.encode(episode))) / len(steps)) - _EMPTY_RESULT_BYTES
        for step in steps if result_bytes > 0 else []:
            start = int(rng.random() * max(0, len(self._prose) - result_bytes))
            step["result"] = self._prose[start : start + result_bytes]

    def _corrupt(self, episode: dict[str, Any]) -> bytes:
        variants = [
            json.encode(episode)[:-20],
            json.encode(episode | {"tennant": "acme"}),
            json.encode(episode | {"outcome": {"success": "maybe"}}),
        ]
        return self._rng.choice(variants)

    def _drift(self) -> None:
        for world in self.worlds.values():
            if world.planted and self._happens(self.traffic.drift):
                world.planted[0].effect *= -1
                self.sent["reversals"] += 1

    def _happens(self, share: float) -> bool:
        return share > 0 and self._rng.random() < share


def paced(items: Iterable[T], rate: float, burst: float = 1) -> Iterator[T]:
    """Yield items at a mean `rate` per second, or at once if that is 0.

    Each cycle's items are sent `burst` times as fast, and the rest of the cycle is idle.
    """
    started = time.monotonic()
    for number, item in enumerate(items):
        if rate:
            cycle, within = divmod(number / rate, _BURST_CYCLE_SECONDS)
            early = started + cycle * _BURST_CYCLE_SECONDS + within / burst - time.monotonic()
            if early > 0.005:
                time.sleep(early)
        yield item


def _prose(rng: random.Random) -> str:
    """Return made-up words whose frequencies follow Zipf's law."""
    syllables = [start + vowel for start in "bdfgklmnprstvz" for vowel in "aeiou"]
    words = ["".join(rng.choices(syllables, k=rng.randint(1, 4))) for _ in range(_WORDS)]
    weights = [1 / rank for rank in range(1, _WORDS + 1)]
    return " ".join(rng.choices(words, weights, k=_PROSE_WORDS))


def probe_episode(topic: str, number: int) -> Record:
    """Return an episode whose topic yields one rule that counts every episode, so a loss shows.

    Each is a task of its own. Those with an even number verify, and only they succeed.
    """
    verifies = number % 2 == 0
    episode = {
        "id": f"run-{number}",
        "topic": topic,
        "task": f"Ship release {number}",
        "steps": [{"action": "verify" if verifies else "hurry"}],
        "outcome": {"success": verifies},
    }
    return Record(StreamKey(DEFAULT_TENANT, None, topic), json.encode(episode))
