"""The `intake` role: validates episodes, and packs them into batches by stream."""

import logging
from collections.abc import Iterator
from datetime import UTC, datetime
from threading import Event

from confluent_kafka import Message

from hardwon.schemas.errors import BadRecordError
from hardwon.schemas.stream import Row, StreamKey
from hardwon.schemas.tally import Tally
from hardwon.streams.intake import admit
from hardwon.streams.kafka.cluster import Cluster
from hardwon.streams.kafka.reader import Reader
from hardwon.streams.kafka.sender import Sender
from hardwon.streams.packing import pack
from hardwon.streams.redaction import redact

_MOST_RECORDS = 2_000
_LARGEST_DEAD_LETTER = 4 << 20
_LAST_TIMESTAMP_MS = 253_402_300_799_000  # The end of the year 9999.

_logger = logging.getLogger(__name__)


def run_intake(cluster: Cluster, tally: Tally, stop: Event) -> None:
    topics = cluster.topics
    with (
        Reader(cluster, topics.group("intake"), topics.episodes) as reader,
        cluster.sender() as sender,
    ):
        while not stop.is_set():
            taken, step = reader.take(_MOST_RECORDS), Tally()
            for batch in pack(_rows(taken.messages, sender, topics.dead_letters, step)):
                partition = batch.key.partition(cluster.partitions)
                sender.send(topics.batches, batch.key.id, batch.to_bytes(), partition=partition)
            sender.flush()
            tally.absorb(step)
            reader.commit(taken)


def _rows(
    messages: list[Message], sender: Sender, dead_letters: str, tally: Tally
) -> Iterator[tuple[StreamKey, Row]]:
    tally.add("read", len(messages))
    for message in messages:
        place = f"partition {message.partition()}, offset {message.offset()}"
        try:
            admitted = admit(message.value() or b"", place)
        except BadRecordError as error:
            tally.add("rejected")
            _logger.warning("%s, %s goes to %s: %s", message.topic(), place, dead_letters, error)
            _dead_letter(sender, dead_letters, message, str(error))
            continue
        tally.add("trimmed", admitted.is_trimmed)
        yield admitted.key, admitted.row(_time_of(message))


def _dead_letter(sender: Sender, topic: str, message: Message, cause: str) -> None:
    headers = {
        "cause": cause[:1000],
        "topic": message.topic(),
        "partition": str(message.partition()),
        "offset": str(message.offset()),
    }
    key, value = message.key(), message.value()
    kept = value and redact(value[:_LARGEST_DEAD_LETTER])
    sender.send(topic, key and redact(key[:1000]), kept, headers=headers)


def _time_of(message: Message) -> datetime:
    _, milliseconds = message.timestamp()
    if 0 < milliseconds <= _LAST_TIMESTAMP_MS:
        return datetime.fromtimestamp(milliseconds / 1000, UTC)
    return datetime.now(UTC)
