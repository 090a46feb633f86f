"""The streams of one partition: their state in a cache, and the right to change it."""

import sqlite3
import time
from contextlib import ExitStack, closing

from confluent_kafka import KafkaException, TopicPartition

from hardwon.schemas.errors import UnavailableError
from hardwon.schemas.tally import Tally
from hardwon.streams.dispatcher import Dispatcher
from hardwon.streams.kafka.cluster import Cluster
from hardwon.streams.owner import Owner
from hardwon.streams.state import RecordedState

_COMMIT_SECONDS = 1.0
_MOST_UNCOMMITTED_BYTES = 4 << 20


class Partition:
    """Fence, restore, give the owner its input, commit. After any error, discard it."""

    def __init__(
        self, cluster: Cluster, number: int, dispatcher: Dispatcher, keep: ExitStack
    ) -> None:
        self._topics, self._number = cluster.topics, number
        self._timeout = cluster.settings.send_timeout_seconds
        # The id is the partition's and not the worker's, so a worker that wakes finds it taken.
        self._sender = keep.enter_context(cluster.sender(self._topics.group(f"owner-{number}")))
        # With no name, SQLite keeps a private file that it deletes, even if the process is killed.
        cache = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        cache.execute("PRAGMA journal_mode = OFF")
        self._state = RecordedState(keep.enter_context(closing(cache)))
        self.owner = Owner(self._state, dispatcher)
        self.read_to: int | None = None
        """The offset after the last that the owner was given."""
        self._committed: int | None = None
        self._committed_at = 0.0

    @property
    def is_due(self) -> bool:
        """A new memory goes out at once. All else waits, to share a transaction."""
        if self.owner.has_news or self._state.changed_bytes > _MOST_UNCOMMITTED_BYTES:
            return True
        is_time = time.monotonic() - self._committed_at >= _COMMIT_SECONDS
        return is_time and (self._state.changed_bytes > 0 or self._done_to != self._committed)

    @property
    def _done_to(self) -> int | None:
        unfinished = self.owner.unfinished
        return self.read_to if unfinished is None else unfinished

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

    def commit(self, membership: object, tally: Tally) -> None:
        """State, ledger entries, LLM requests and the offset stand or fall together."""
        topics, sender, here = self._topics, self._sender, self._number
        output, offset = self.owner.take_output(), self._done_to
        assert offset is not None, "nothing changes before the first input"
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
        self._committed, self._committed_at = offset, time.monotonic()
        tally.absorb(output.tally)
