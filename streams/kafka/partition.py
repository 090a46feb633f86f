"""The streams of one partition: their state in a cache, and the right to change it."""

import time
from contextlib import ExitStack

from confluent_kafka import TopicPartition

from hardwon.schemas.tally import Tally
from hardwon.streams.dispatcher import Dispatcher
from hardwon.streams.kafka.cluster import Cluster
from hardwon.streams.kafka.journal import Journal
from hardwon.streams.kafka.topics import DESK_PARTITION
from hardwon.streams.owner import Owner

_COMMIT_SECONDS = 1.0
_MOST_UNCOMMITTED_BYTES = 4 << 20


class Partition:
    """Restore its journal, give the owner its input, commit. After any error, discard it."""

    def __init__(
        self, cluster: Cluster, number: int, dispatcher: Dispatcher, keep: ExitStack
    ) -> None:
        self._topics, self._number = cluster.topics, number
        self.journal = Journal(cluster, self._topics.state, number, f"owner-{number}", keep)
        self._state = self.journal.state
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

    def commit(self, membership: object, tally: Tally) -> None:
        """State, ledger entries, LLM requests and the offset stand or fall together."""
        topics, here = self._topics, self._number
        output, offset = self.owner.take_output(), self._done_to
        assert offset is not None, "nothing changes before the first input"
        done = [TopicPartition(topics.jobs, here, offset)]
        with self.journal.transaction(done, membership) as sender:
            for entry in output.entries:
                sender.send(topics.ledger, entry.id, entry.to_bytes(), partition=here)
            for request in output.requests:
                sender.send(topics.reflections, None, request.to_bytes(), partition=DESK_PARTITION)
        self._committed, self._committed_at = offset, time.monotonic()
        tally.absorb(output.tally)
