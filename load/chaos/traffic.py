"""Publishes the episodes of a fault run, and notes what Kafka has acknowledged.

Most belong to counted topics, whose one lesson counts every episode. Beside them run topics whose
lesson reverses, facts that change, late outcomes, repeats, bad records and customers to be erased.
"""

import heapq
import json
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from queue import SimpleQueue
from random import Random
from threading import Event
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, Message, Producer

from hardwon.load.chaos.deployment import AbortedError, Deployment
from hardwon.load.fleet import paced, probe_episode
from hardwon.schemas.episode import DEFAULT_TENANT
from hardwon.schemas.messages import StreamKey
from hardwon.streams.kafka.client_config import producer_config

REVERSING = "reversing"
"""How the names of the topics begin whose lesson reverses."""

# The size of a topic. Topics come and go, so that the frequent jobs of young topics never stop.
_MIN_EPISODES, _MAX_EPISODES = 200, 800
_EPISODES_FOR_A_LESSON = 60
_REVERSAL_EPISODES = 120
_REVERSING_SHARE = 0.1
_DUPLICATE_SHARE = 0.05
_LATE_SHARE, _MAX_LATE_SECONDS = 0.1, 20
_FACT_SHARE, _SUBJECTS = 0.01, 5
_BAD_SHARE = 0.005
_BATCHED = {"linger.ms": 1000}  # A request for each record would keep the brokers busy.

_Json = dict[str, Any]


class Customer(NamedTuple):
    """One episode, whose id, agent and subject all have this name, and which is to be erased."""

    name: str
    secret: str
    """Text that only this episode has."""
    topic: str


@dataclass
class Acknowledged:
    episodes: defaultdict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    """The episodes' numbers, by counted topic. The customers' episodes are not among them."""
    bad: set[str] = field(default_factory=set)
    """The partition and offset of each invalid record."""
    facts: dict[str, int] = field(default_factory=dict)
    """The value that each subject was last given."""


class _Record(NamedTuple):
    content: _Json
    on_acknowledged: Callable[[], object] = lambda: None


class Traffic:
    def __init__(self, deployment: Deployment, seed: int) -> None:
        self._deployment, self._rng, self.stop = deployment, Random(seed), Event()
        self._cluster = deployment.site.cluster
        self._producer = Producer(producer_config(deployment.site.settings, None) | _BATCHED)
        self._retries: deque[_Record] = deque()
        self._late: list[tuple[float, int, _Record]] = []
        self._serial = count()
        self._requests: SimpleQueue[_Record] = SimpleQueue()
        self.acknowledged = Acknowledged()
        self.sent_at: defaultdict[str, list[float]] = defaultdict(list)
        """When each episode of each counted topic was first sent."""

    def run(self, rate: int) -> None:
        """Publish until `stop` is set and all is acknowledged. A failed send is retried."""
        for episode in paced(self._episodes(), rate):
            self._send(episode)
            if self._rng.random() < _BAD_SHARE:
                topic, noted = self._cluster.topics.episodes, self._on_bad_delivery
                self._producer.produce(topic, b"{cut short", on_delivery=noted)
            self._send_the_due(time.monotonic())
            self._producer.poll(0)
        while self._producer.flush(1) or self._retries or self._late:
            self._send_the_due(float("inf"))

    def send_customer(self, customer: Customer) -> None:
        """Send the customer's episode from another thread, and block until it is acknowledged."""
        name, secret, topic = customer
        episode = json.loads(probe_episode(topic, 0).value) | {
            "id": name,
            "agent": name,
            "task": f"Call {name} on {secret}",
            "facts": [{"subject": name, "attribute": "phone", "value": secret}],
        }
        self._send_and_wait(episode)

    def send_late_outcome(self, customer: Customer) -> None:
        """Like `send_customer`, but the record is a new one that repeats the erased text."""
        name, secret, topic = customer
        outcome = {"success": False, "note": f"Nobody answered on {secret}"}
        self._send_and_wait(
            {"type": "outcome", "episode": name, "topic": topic, "outcome": outcome}
        )

    def _send_and_wait(self, content: _Json) -> None:
        self._requests.put(_Record(content, (done := Event()).set))
        self._deployment.wait_until(done.is_set, "Kafka to acknowledge a customer's record")

    def _send_the_due(self, now: float) -> None:
        if self._deployment.aborted.is_set():
            raise AbortedError
        while not self._requests.empty():
            self._send(self._requests.get())
        while self._late and self._late[0][0] <= now:
            self._send(heapq.heappop(self._late)[2])
        for _ in range(len(self._retries)):
            self._send(self._retries.popleft())

    def _send(self, record: _Record) -> None:
        keys = [record.content["topic"]]
        if self._rng.random() < _DUPLICATE_SHARE:
            # A repeat takes any partition, and so may reach another worker at the same moment.
            keys.append(str(self._rng.random()))
        topic, noted = self._cluster.topics.episodes, partial(self._on_delivery, record)
        for key in keys:
            self._producer.produce(topic, json.dumps(record.content), key, on_delivery=noted)

    def _on_delivery(self, record: _Record, error: KafkaError | None, _: Message) -> None:
        if error:
            self._retries.append(record)
        else:
            record.on_acknowledged()

    def _on_bad_delivery(self, error: KafkaError | None, message: Message) -> None:
        if not error:
            self.acknowledged.bad.add(f"{message.partition()}/{message.offset()}")

    def _episodes(self) -> Iterator[_Record]:
        """Each partition always has an open topic, so that a stall of any partition shows."""
        rng, reversing = self._rng, self._reversing_episodes()
        names = [self._topics_of(number) for number in range(self._cluster.partitions)]
        topics = [next(one) for one in names]
        while not self.stop.is_set():
            if rng.random() < _REVERSING_SHARE:
                yield next(reversing)
            yield self._counted_episode(topics[partition := rng.randrange(len(topics))])
            size = len(self.sent_at[topics[partition]])
            if size >= _MIN_EPISODES and rng.random() < 1 / max(1, _MAX_EPISODES - size):
                topics[partition] = next(names[partition])
        for topic in topics:
            while len(self.sent_at[topic]) < _EPISODES_FOR_A_LESSON:
                yield self._counted_episode(topic)

    def _topics_of(self, partition: int) -> Iterator[str]:
        keys = (StreamKey(DEFAULT_TENANT, None, f"topic-{number}") for number in count())
        total = self._cluster.partitions
        return (str(key.topic) for key in keys if key.partition(total) == partition)

    def _counted_episode(self, topic: str) -> _Record:
        rng, number, now = self._rng, len(self.sent_at[topic]), time.monotonic()
        self.sent_at[topic].append(now)
        episode, serial = json.loads(probe_episode(topic, number).value), next(self._serial)
        if rng.random() < _LATE_SHARE:
            late = {"type": "outcome", "episode": episode["id"], "topic": topic}
            late |= {"id": f"outcome-{number}", "outcome": episode.pop("outcome")}
            due = now + rng.uniform(0, _MAX_LATE_SECONDS)
            heapq.heappush(self._late, (due, serial, _Record(late)))
        if rng.random() < _FACT_SHARE:
            subject = f"service-{rng.randrange(_SUBJECTS)}"
            fact = {"subject": subject, "attribute": "build", "value": serial}
            episode["facts"] = [fact | {"valid_from": time.time()}]
            self.acknowledged.facts[subject] = serial  # It is retried until it is acknowledged.
        return _Record(episode, partial(self.acknowledged.episodes[topic].add, number))

    def _reversing_episodes(self) -> Iterator[_Record]:
        for topic in (f"{REVERSING}-{number}" for number in count()):
            for number in range(2 * _REVERSAL_EPISODES):
                episode = json.loads(probe_episode(topic, number).value)
                episode["outcome"]["success"] ^= number >= _REVERSAL_EPISODES
                yield _Record(episode)
