"""The `reflect` role: asks the LLM, and sends each reply back to its stream as ordinary input."""

from threading import Event

from hardwon.schemas.job import ReflectEach, ReflectionRequest
from hardwon.schemas.tally import Tally
from hardwon.streams.kafka.cluster import Cluster
from hardwon.streams.kafka.reader import Reader, decode
from hardwon.streams.replies import gather_replies

_MOST_AT_ONCE = 4


def run_reflect(cluster: Cluster, reflect_each: ReflectEach, tally: Tally, stop: Event) -> None:
    topics = cluster.topics
    with (
        Reader(cluster, topics.group("reflect"), topics.reflections) as reader,
        cluster.sender() as sender,
    ):
        while not stop.is_set():
            taken = reader.take(_MOST_AT_ONCE)
            requests = [
                decode(ReflectionRequest.model_validate_json, message.value(), topics.reflections)
                for message in taken.messages
            ]
            for reply in gather_replies(requests, reflect_each, tally) if requests else []:
                partition = reply.key.partition(cluster.partitions)
                sender.send(topics.jobs, reply.key.id, reply.to_bytes(), partition=partition)
            sender.flush()
            reader.commit(taken)
