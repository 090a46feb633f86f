"""Records that the broker deletes before a role has read them."""

import json
import re

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from hardwon.schemas.counters import Counters
from hardwon.streams.envelope import write_envelope
from hardwon.streams.kafka.consumer import GroupConsumer
from tests.kafka.workers import faust_process, forwarded
from tests.support.fleets import fleet
from tests.support.loopback import eventually


@pytest.fixture
def admin(bootstrap):
    return AdminClient({"bootstrap.servers": bootstrap})


@pytest.fixture
def expire(admin):
    """Moves the start of a partition, as retention does."""

    def delete_before(topic, offset, partition=0):
        (deletion,) = admin.delete_records([TopicPartition(topic, partition, offset)]).values()
        deletion.result()

    return delete_before


def send(cluster, count):
    with cluster.sender() as producer:
        for episode in fleet(count):
            producer.send(cluster.topics.episodes, None, json.dumps(episode).encode(), partition=0)
        producer.flush()


def read_to_the_end(cluster, consumer):
    end = cluster.ends(cluster.topics.episodes)[0]

    def has_reached_it():
        consumer.commit(records := consumer.poll(1_000))
        return records.offsets.get(0) == end

    eventually(has_reached_it, "the end")


def intake_consumer(cluster):
    return GroupConsumer(cluster, cluster.topics.group("intake"), cluster.topics.episodes)


def dropped_in_a_run(cluster):
    cluster.counters = Counters()
    with intake_consumer(cluster) as consumer:
        read_to_the_end(cluster, consumer)
    return cluster.counters.by_label("dropped").get("kafka_retention", 0)


def test_only_what_was_never_read_is_counted_and_only_once(cluster, expire, caplog):
    episodes = cluster.topics.episodes
    send(cluster, 10)
    expire(episodes, 3)
    assert dropped_in_a_run(cluster) == 3  # The group had never committed.
    assert f"3 records of {episodes}, partition 0" in caplog.text
    send(cluster, 10)
    expire(episodes, 10)
    assert dropped_in_a_run(cluster) == 0
    send(cluster, 7)
    expire(episodes, 27)
    assert [dropped_in_a_run(cluster) for _ in range(2)] == [7, 0]


def test_a_role_that_is_paused_counts_what_it_loses_meanwhile(cluster, expire):
    send(cluster, 2)
    with intake_consumer(cluster) as consumer:
        read_to_the_end(cluster, consumer)
        consumer.pause([0])
        consumer.poll(1)
        send(cluster, 10)
        expire(cluster.topics.episodes, 8)
        consumer.pause([])
        read_to_the_end(cluster, consumer)
    assert cluster.counters.by_label("dropped") == {"kafka_retention": 6}


def test_markers_and_aborted_records_are_no_loss(cluster):
    with cluster.sender(cluster.topics.group("writer")) as producer:
        client = producer.producer
        client.init_transactions(60)
        for end in (client.commit_transaction, client.abort_transaction) * 2:
            client.begin_transaction()
            producer.send(cluster.topics.episodes, None, b"{}", partition=0)
            producer.flush()
            end(60)
    eventually(lambda: cluster.ends(cluster.topics.episodes)[0] == 8, "the last marker")
    assert dropped_in_a_run(cluster) == 0


def test_what_was_read_is_no_loss_when_the_broker_has_forgotten_the_group(cluster, admin, expire):
    group = cluster.topics.group("intake")
    send(cluster, 10)
    assert dropped_in_a_run(cluster) == 0
    admin.delete_consumer_groups([group])[group].result()
    send(cluster, 4)
    expire(cluster.topics.episodes, 14)
    assert dropped_in_a_run(cluster) == 4


def test_a_drain_reports_the_loss_of_each_role(cluster, expire, start_worker):
    topics = cluster.topics
    with cluster.sender() as producer:
        for topic, count in [(topics.episodes, 2), (topics.spans, 3), (topics.batches, 70)]:
            for _ in range(count):
                producer.send(topic, None, b"never read", partition=1)
            producer.flush()
            expire(topic, count, partition=1)
    send(cluster, 5)

    worker = start_worker("--drain", "--role", "intake", "--role", "window")
    printed, _ = worker.process.communicate(timeout=200)

    assert json.loads(printed)["dropped"] == 75
    logged = re.findall(r"deleted (\d+) records of \S+\.(\w+), partition 1", worker.log)
    assert sorted(logged) == [("2", "episodes"), ("3", "spans"), ("70", "batches")]
    assert sum(len(getattr(delivery, "rows", ())) for delivery in forwarded(cluster)) == 5


@pytest.mark.long
def test_a_window_that_hangs_counts_what_it_loses_meanwhile(
    cluster, expire, start_worker, monkeypatch
):
    monkeypatch.setenv("HARDWON_KAFKA_SESSION_SECONDS", "60")  # It is to keep its partitions.
    batches, worker = cluster.topics.batches, start_worker("--role", "window")
    worker.wait_until(lambda: worker.partitions("batches"), "its partitions")
    faust = faust_process(worker.process.pid)
    faust.suspend()
    # A fetch that it left waiting may still get the first 40.
    with cluster.sender() as producer:
        for _ in range(3):
            for _ in range(40):
                producer.send(batches, None, write_envelope([]), partition=0)
            producer.flush()
    expire(batches, 120)
    faust.resume()
    group = cluster.topics.group("window")
    worker.wait_until(lambda: cluster.positions(group, batches)[0] == 120, "its commit")
    worker.wait_until(lambda: worker.metric("dropped", what="kafka_retention") >= 80, "the count")
    assert worker.stop()["dropped"] <= 120
