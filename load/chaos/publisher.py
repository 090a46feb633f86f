"""Publishes probe episodes continuously, and records which ones Kafka acknowledged."""

import random
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from threading import Event

from confluent_kafka import KafkaError, Message, Producer

from hardwon.load.fleet import paced, probe_episode
from hardwon.load.testbed import Installation
from hardwon.streams.kafka.client_config import producer_config

_OPEN_TOPICS = 8
# The size of a topic. Topics come and go, so that jobs never grow rare.
_MIN_EPISODES, _MAX_EPISODES = 60, 400
_DUPLICATE_SHARE = 0.05
_BAD_SHARE = 0.005

_Episode = tuple[str, int]


@dataclass
class Acknowledged:
    episodes: defaultdict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    """The episodes' numbers, by topic."""
    bad: set[str] = field(default_factory=set)
    """The partition and offset of each invalid record."""


def publish_until(stop: Event, site: Installation, seed: int, rate: int) -> Acknowledged:
    """Publish until `stop` is set. A failed send is retried, as an agent would retry it."""
    acknowledged, retries = Acknowledged(), deque[_Episode]()
    producer, topic = Producer(producer_config(site.settings, None)), site.cluster.topics.episodes
    rng = random.Random(seed)

    def on_delivery(episode: _Episode | None, error: KafkaError | None, message: Message) -> None:
        if episode and error:
            retries.append(episode)
        elif episode:
            acknowledged.episodes[episode[0]].add(episode[1])
        elif not error:
            acknowledged.bad.add(f"{message.partition()}/{message.offset()}")

    def send(episode: _Episode) -> None:
        key, value = probe_episode(*episode)
        # A repeat takes any partition, and so may reach another worker at the same moment.
        for partition_key in [key.id, *[str(rng.random())] * (rng.random() < _DUPLICATE_SHARE)]:
            producer.produce(topic, value, partition_key, on_delivery=partial(on_delivery, episode))

    for episode in paced(_episodes(stop, rng), rate):
        send(episode)
        if rng.random() < _BAD_SHARE:
            producer.produce(topic, b"{cut short", on_delivery=partial(on_delivery, None))
        producer.poll(0)
    while producer.flush(1) or retries:
        while retries:
            send(retries.popleft())
    return acknowledged


def _episodes(stop: Event, rng: random.Random) -> Iterator[_Episode]:
    names = (f"topic-{number}" for number in count())
    sent: dict[str, int] = {}
    while not stop.is_set():
        if len(sent) < _OPEN_TOPICS:
            sent[next(names)] = 0
        topic = rng.choice(list(sent))
        yield topic, sent[topic]
        sent[topic] += 1
        if sent[topic] >= _MIN_EPISODES and rng.random() < 1 / max(1, _MAX_EPISODES - sent[topic]):
            del sent[topic]
    # Every topic must have enough for its lesson.
    yield from ((topic, n) for topic, done in sent.items() for n in range(done, _MIN_EPISODES))
