"""One role's place in its consumer group: takes records in bulk, and commits them when told."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition
from pydantic import ValidationError

from hardwon.schemas.errors import HardwonError, name_fields
from hardwon.streams.kafka.cluster import Cluster, Offsets

T = TypeVar("T")

_WAIT_SECONDS = 0.2
_MOST_BYTES = 8 << 20
_REBALANCED = (
    KafkaError.REBALANCE_IN_PROGRESS,
    KafkaError.ILLEGAL_GENERATION,
    KafkaError.UNKNOWN_MEMBER_ID,
    KafkaError._ASSIGNMENT_LOST,
)

_logger = logging.getLogger(__name__)


@dataclass
class Taken:
    messages: list[Message] = field(default_factory=list)
    offsets: Offsets = field(default_factory=dict)
    """What to commit once they are done."""


class Reader:
    def __init__(
        self,
        cluster: Cluster,
        group: str,
        topic: str,
        on_assign: Callable[[list[int]], None] = lambda _: None,
    ) -> None:
        """`on_assign` gets each whole assignment, before the group's offsets are looked up."""
        self.consumer = cluster.consumer(group)
        self._topic, self._on_assign = topic, on_assign
        self._taken = Taken()
        self.consumer.subscribe([topic], on_assign=self._assigned, on_revoke=self._revoked)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.consumer.close()

    def take(self, most: int) -> Taken:
        """Wait briefly for a record, then take those that are already here."""
        # One at a time, since `consume` may return records from before a rebalance and after it.
        self._taken, size, wait = Taken(), 0, _WAIT_SECONDS
        while len(self._taken.messages) < most and size < _MOST_BYTES:
            if (message := self.consumer.poll(wait)) is None:
                break
            wait, error = 0, message.error()
            if error and error.code() != KafkaError._PARTITION_EOF:
                raise KafkaException(error)
            partition, offset = message.partition(), message.offset()
            assert partition is not None
            assert offset is not None
            self._taken.offsets[partition] = offset if error else offset + 1
            if not error:
                self._taken.messages.append(message)
                size += len(message)
        return self._taken

    def commit(self, taken: Taken) -> None:
        """If the partitions have moved on meanwhile, their new owner repeats the work."""
        places = [TopicPartition(self._topic, p, offset) for p, offset in taken.offsets.items()]
        try:
            if places:
                self.consumer.commit(offsets=places, asynchronous=False)
        except KafkaException as error:
            if error.args[0].code() not in _REBALANCED:
                raise

    def _assigned(self, _: Consumer, places: list[TopicPartition]) -> None:
        partitions = sorted(place.partition for place in places)
        self._on_assign(partitions)
        _logger.info("reading %s, partitions %s", self._topic, partitions)

    def _revoked(self, _: Consumer, places: list[TopicPartition]) -> None:
        self._taken = Taken()


def decode(parse: Callable[[bytes], T], value: bytes | None, topic: str | None) -> T:
    """Only hardwon writes its inner topics, so a bad record there stops the worker."""
    try:
        return parse(value or b"")
    except ValidationError as error:
        raise HardwonError(f"{topic} holds a foreign record: {name_fields(error)}") from None
