"""Measures the time from the episode that fires a trigger until its memory is in Qdrant."""

import json
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import takewhile
from threading import Event

import numpy as np
from confluent_kafka import TopicPartition

from hardwon.load.fleet import Record, paced, probe_episode
from hardwon.load.processes import DeadlineError, Process
from hardwon.load.testbed import Installation
from hardwon.ops.store import open_projection
from hardwon.recall.query import Query
from hardwon.recall.search import recall
from hardwon.schemas.errors import HardwonError
from hardwon.schemas.memory import Evidence
from hardwon.streams.triggers import next_trigger

_EPISODES = next_trigger(20)  # Later, the rule would have settled, and a job might be skipped.
_POLL_SECONDS = 0.02
_SETTLING_SECONDS = 3

NO_IDLE_TIMER = {"HARDWON_IDLE_SECONDS": "0"}
"""The probed worker's environment. After an idle job, a probe's count trigger would be skipped."""


def p95_idle_and_loaded(
    site: Installation, prober: "Prober", load: Iterable[Record], rate: float, probes: int
) -> tuple[float, float]:
    """Each probe is a topic of its own, kept one episode short of a trigger until it is fired."""
    idle, loaded = ([f"{name}-{n}" for n in range(probes)] for name in ("idle", "loaded"))
    prober.prepare([*idle, *loaded])
    when_idle = [prober.fire(topic) for topic in idle]
    with background_load(site, load, rate):
        time.sleep(_SETTLING_SECONDS)
        when_loaded = [prober.fire(topic) for topic in loaded]
    _require_recallable(site, [*idle, *loaded])
    return float(np.quantile(when_idle, 0.95)), float(np.quantile(when_loaded, 0.95))


class Prober:
    """Watches the ledger and the sink's offsets, since polling Qdrant Edge would block the sink."""

    def __init__(self, site: Installation, worker: Process, deadline: float) -> None:
        self._site, self._worker, self._deadline = site, worker, deadline
        self._cluster, self._topics = site.cluster, site.cluster.topics
        self._sender = self._cluster.sender()
        self._ledger = self._cluster.consumer(self._topics.group("probe"))
        self._sink = self._cluster.consumer(self._topics.group("sink"))
        ends = self._cluster.ends(self._topics.ledger).items()
        self._ledger.assign([TopicPartition(self._topics.ledger, *end) for end in ends])

    def close(self) -> None:
        self._ledger.close()
        self._sink.close()
        self._sender.producer.close()

    def prepare(self, topics: list[str]) -> None:
        self._site.publish(probe_episode(t, n) for t in topics for n in range(_EPISODES - 1))
        self.catch_up()

    def catch_up(self) -> None:
        """Block until every role has dealt with all that has been published."""
        stages = ["intake", "window", "consolidate", "sink"]
        inputs = self._topics.episodes, self._topics.batches, self._topics.jobs, self._topics.ledger
        for role, topic in zip(stages, inputs, strict=True):
            while any(self._cluster.lags(self._topics.group(role), topic).values()):
                self._wait(0.5)

    def fire(self, topic: str) -> float:
        """Send the topic's last episode, and return the seconds until the sink has its rule."""
        key, value = probe_episode(topic, _EPISODES - 1)
        started = time.monotonic()
        self._sender.send(self._topics.episodes, key.id, value)
        self._sender.flush()
        while not (position := self._next_entry_about(topic)):
            self._wait(0)
        while self._sink.committed([position], self._cluster.timeout)[0].offset <= position.offset:
            self._wait(_POLL_SECONDS)
        return time.monotonic() - started

    def _next_entry_about(self, topic: str) -> TopicPartition | None:
        if (message := self._ledger.poll(0.5)) is None or message.error() or not message.value():
            return None
        record = json.loads(message.value() or b"")["record"]
        is_the_rule = (record.get("topic"), record.get("kind")) == (topic, "model")
        if not is_the_rule or record["evidence"]["tasks"] != _EPISODES:
            return None
        return TopicPartition(self._topics.ledger, message.partition() or 0, message.offset() or 0)

    def _wait(self, seconds: float) -> None:
        if not self._worker.is_running:
            raise self._worker.failure()
        if time.monotonic() > self._deadline:
            raise DeadlineError("the probes did not end in time")
        time.sleep(seconds)


@contextmanager
def background_load(site: Installation, load: Iterable[Record], rate: float) -> Iterator[None]:
    stop = Event()
    with ThreadPoolExecutor(1) as pool:
        flow = pool.submit(site.publish, takewhile(lambda _: not stop.is_set(), paced(load, rate)))
        try:
            yield
            if flow.done():
                flow.result()
                raise DeadlineError("the load ran out before the last probe")
        finally:
            stop.set()


def _require_recallable(site: Installation, topics: list[str]) -> None:
    store = open_projection(site.settings)
    for topic in topics[:: max(1, len(topics) // 10)]:
        found = recall(store.collection, store.embedder, Query("verify", topic=topic))
        if not any(isinstance(e := m.evidence, Evidence) and e.tasks == _EPISODES for m in found):
            raise HardwonError(f"recall does not return the memory of the probe {topic}")
