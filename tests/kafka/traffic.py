"""Publishes without a pause, and compares what Kafka acknowledged with the ledger and Qdrant."""

import json
from collections import defaultdict
from itertools import count, takewhile
from queue import SimpleQueue

from confluent_kafka import Producer

from hardwon.load.chaos.checker import in_evidence, in_ledger
from hardwon.load.fleet import paced, probe_episode
from hardwon.ops.load_settings import load_settings
from hardwon.ops.store import projection_at
from tests.kafka.workers import read_all

_TOPICS = 6
_RATE = 10


class Traffic:
    """Each episode is a task of its own, so that a loss and a duplicate cannot cancel out.

    One outcome in ten, and a second copy of one episode in ten, are held back until `send_held`.
    """

    def __init__(self, cluster):
        self._cluster, self._held = cluster, SimpleQueue()
        config = {"bootstrap.servers": cluster.settings.kafka_bootstrap}
        self._producer = Producer(config | {"enable.idempotence": True})
        self.acknowledged = defaultdict(set)
        """The episodes' numbers, by topic."""
        self._bad, self._errors = set(), []

    def publish_until(self, stop):
        for sent in paced(takewhile(lambda _: not stop.is_set(), count()), _RATE):
            number, topic = divmod(sent, _TOPICS)
            self._publish(f"topic-{topic}", number)
            if sent % 100 == 0:
                self.send_bad()
        self.send_held()

    def send_bad(self):
        self.send(b"{cut short", lambda m: self._bad.add(f"{m.partition()}/{m.offset()}"))
        self._producer.flush(60)

    def send_held(self):
        while not self._held.empty():
            self.send(self._held.get())
        assert (self._producer.flush(60), self._errors) == (0, [])

    def send(self, value, on_acknowledged=lambda message: None):
        def on_delivery(error, message):
            self._errors.append(error) if error else on_acknowledged(message)

        self._producer.produce(self._cluster.topics.episodes, value, on_delivery=on_delivery)
        self._producer.poll(0)

    def _publish(self, topic, number):
        value = probe_episode(topic, number).value
        if number % 10 == 3:
            episode = json.loads(value)
            outcome = {"episode": episode["id"], "topic": topic, "outcome": episode.pop("outcome")}
            self._held.put(json.dumps({"type": "outcome"} | outcome).encode())
            value = json.dumps(episode).encode()
        elif number % 10 == 6:
            self._held.put(value)
        self.send(value, lambda _: self.acknowledged[topic].add(number))

    def assert_counted_once(self):
        cluster, topics = self._cluster, self._cluster.topics
        ledger = [json.loads(m.value())["record"] for m in read_all(cluster, topics.ledger)]
        found = [*in_evidence(self.acknowledged, ledger), *in_ledger(ledger)]
        assert [discrepancy for discrepancy in found if discrepancy.amount] == []
        assert {m.key().decode() for m in read_all(cluster, topics.dead_letters)} == self._bad
        with projection_at(load_settings(None)).collection.open() as points:
            history = [
                json.loads(p["json"]) for p in points.scroll({"record": ["version", "marker"]})
            ]
        assert _names(history) == _names(ledger)


def _names(records):
    return {(r.get("id"), r.get("memory"), r["version"], r.get("status")) for r in records}
