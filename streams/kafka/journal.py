"""State in a local cache, which one writer at a time copies to a partition of a compacted topic."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from confluent_kafka import KafkaException, TopicPartition

from hardwon.schemas.errors import UnavailableError
from hardwon.streams.kafka.cluster import Cluster
from hardwon.streams.kafka.sender import Sender
from hardwon.streams.state import RecordedState


class Journal:
    """Fence, restore, change the state, commit. After any error, discard it."""

    def __init__(
        self, cluster: Cluster, topic: str, partition: int, writer: str, keep: ExitStack
    ) -> None:
        self._topic, self._partition = topic, partition
        self._timeout = cluster.settings.send_timeout_seconds
        # The id is the partition's and not the worker's, so a worker that wakes finds it taken.
        self._sender = keep.enter_context(cluster.sender(cluster.topics.group(writer)))
        # With no name, SQLite keeps a private file that it deletes, even if the process is killed.
        cache = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        cache.execute("PRAGMA journal_mode = OFF")
        self.state = RecordedState(keep.enter_context(closing(cache)))

    def fence(self) -> None:
        try:
            self._sender.producer.init_transactions(self._timeout)
        except KafkaException as error:
            raise UnavailableError(
                f"Kafka starts no transaction ({error.args[0].str()}); with fewer than three "
                "brokers, lower its transaction.state.log.replication.factor and .min.isr"
            ) from error

    def restore(self, key: bytes, value: bytes | None) -> None:
        self.state.restore(key.decode(), value)

    @contextmanager
    def transaction(self, done: list[TopicPartition], membership: object) -> Iterator[Sender]:
        """The state's changes, whatever the block sends, and the offsets stand or fall together."""
        sender = self._sender
        sender.producer.begin_transaction()
        for key, value in self.state.take_changes().items():
            sender.send(self._topic, key, value, partition=self._partition)
        yield sender
        if done:
            sender.producer.send_offsets_to_transaction(done, membership, self._timeout)
        sender.producer.commit_transaction(self._timeout)
