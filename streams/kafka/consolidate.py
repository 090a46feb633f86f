"""The `consolidate` role: owns partitions of streams, and commits each step in one transaction."""

import sqlite3
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from threading import Event

from confluent_kafka import KafkaException, TopicPartition

from hardwon.schemas.errors import UnavailableError
from hardwon.schemas.job import Consolidator
from hardwon.schemas.stream import DELIVERY, Delivery
from hardwon.schemas.tally import Tally
from hardwon.streams.kafka.cluster import Cluster
from hardwon.streams.kafka.reader import Reader, decode
from hardwon.streams.owner import Owner
from hardwon.streams.state import RecordedState

_MOST_DELIVERIES = 500
_MOST_AT_ONCE = 8


def run_consolidate(
    cluster: Cluster, consolidator: Consolidator, tally: Tally, stop: Event
) -> None:
    """An error ends this call and all it holds. Call it again to start from the last commit."""
    topics = cluster.topics
    held: dict[int, _Partition] = {}

    def take_over(partitions: list[int]) -> None:
        holdings.close()
        held.clear()
        for number in partitions:
            held[number] = _Partition(cluster, number, consolidator, holdings)
        # 1. Fence each earlier owner. This also aborts whatever it had begun.
        list(pool.map(_Partition.fence, held.values()))
        # 2. Only now is the state final, and so are the offsets that the reader looks up next.
        for message in cluster.read_all(topics.state, partitions):
            held[message.partition() or 0].restore(message.key() or b"", message.value())

    with (
        ExitStack() as holdings,
        ThreadPoolExecutor(_MOST_AT_ONCE) as pool,
        Reader(cluster, topics.group("consolidate"), topics.jobs, take_over) as reader,
    ):
        while not stop.is_set():
            taken = reader.take(_MOST_DELIVERIES)
            deliveries = defaultdict(list)
            for message in taken.messages:
                delivery = decode(DELIVERY.validate_json, message.value(), topics.jobs)
                deliveries[message.partition() or 0].append(delivery)
            membership = reader.consumer.consumer_group_metadata()
            steps = [
                pool.submit(held[number].step, its_own, taken.offsets[number], membership, tally)
                for number, its_own in deliveries.items()
            ]
            for step in steps:
                step.result()


class _Partition:
    """The streams of one partition: their state in a cache, and the right to change it."""

    def __init__(
        self, cluster: Cluster, number: int, consolidator: Consolidator, keep: ExitStack
    ) -> None:
        self._topics, self._number = cluster.topics, number
        self._timeout = cluster.settings.send_timeout_seconds
        # The id is the partition's and not the worker's, so a worker that wakes finds it taken.
        self._sender = keep.enter_context(cluster.sender(self._topics.group(f"owner-{number}")))
        # With no name, SQLite keeps a private file that it deletes, even if the process is killed.
        cache = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        self._state = RecordedState(keep.enter_context(closing(cache)))
        self._owner = Owner(self._state, consolidator)

    def fence(self) -> None:
        try:
            self._sender.producer.init_transactions(self._timeout)
        except KafkaException as error:
            raise UnavailableError(
                f"Kafka starts no transaction ({error.args[0].str()}); with fewer than three "
                "brokers, lower its transaction.state.log.replication.factor and .min.isr"
            ) from error

    def restore(self, key: bytes, value: bytes | None) -> None:
        self._state.restore(key.decode(), value)

    def step(
        self, deliveries: list[Delivery], offset: int, membership: object, tally: Tally
    ) -> None:
        topics, sender, here = self._topics, self._sender, self._number
        # 3. Work on the cache alone, outside the transaction, which must stay short.
        output = self._owner.apply(deliveries, datetime.now(UTC))
        # 4. State, ledger entries, LLM requests and the offset stand or fall together.
        sender.producer.begin_transaction()
        for key, value in self._state.take_changes().items():
            sender.send(topics.state, key, value, partition=here)
        for entry in output.entries:
            sender.send(topics.ledger, entry.id, entry.to_bytes(), partition=here)
        for request in output.requests:
            sender.send(topics.reflections, request.key.id, request.to_bytes())
        done = [TopicPartition(topics.jobs, here, offset)]
        sender.producer.send_offsets_to_transaction(done, membership, self._timeout)
        sender.producer.commit_transaction(self._timeout)
        # 5. Count only what was committed.
        tally.absorb(output.tally)
