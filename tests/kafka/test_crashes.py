"""Single guards against crashes. `load chaos` tries them all together."""

import logging
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from functools import partial
from json import dumps
from threading import Event
from unittest.mock import Mock

import pytest
from confluent_kafka import KafkaException

from hardwon.schemas.counters import Counters
from hardwon.schemas.errors import HardwonError, UnavailableError
from hardwon.schemas.job import Policy
from hardwon.schemas.messages import Batch
from hardwon.streams.envelope import write_envelope
from hardwon.streams.ingest.validate import validate_record
from hardwon.streams.kafka.changelog import processor_changelog
from hardwon.streams.kafka.faust import window_agent
from hardwon.streams.kafka.faust.process import WindowRole
from hardwon.streams.kafka.roles.lifecycle import run_role
from hardwon.streams.kafka.roles.offset_commit import AssignedPartition
from hardwon.streams.processor.job_dispatcher import JobDispatcher, JobRunner
from tests.kafka.workers import faust_process, forwarded, in_thread, lag, read_all
from tests.support.fleets import fleet
from tests.support.loopback import eventually


@pytest.mark.long
def test_the_window_process_is_replaced_if_it_dies_and_ends_with_its_worker(
    cluster, hardwon, jsonl, start_worker
):
    worker = start_worker("--role", "intake", "--role", "window")
    worker.wait_until(lambda: worker.partitions("batches"), "its first partitions")
    faust_process(worker.process.pid).kill()
    hardwon("publish", jsonl(fleet(5)))
    worker.wait_until(lambda: forwarded(cluster), "a second window process")
    second = faust_process(worker.process.pid)
    worker.process.kill()
    eventually(lambda: not second.is_running() or second.status() == "zombie", "the orphan", 30)


def test_the_window_process_relays_logs_and_counts_and_ignores_the_working_directory(
    cluster, caplog, tmp_path, monkeypatch
):
    (tmp_path / "pickle.py").write_text("raise ImportError('a file of the user')")
    monkeypatch.chdir(tmp_path)
    logger = logging.getLogger("hardwon")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    send_batches(cluster, [batch_of(fleet(3))] * 2)
    with in_thread(partial(run_role, cluster, partial(WindowRole, cluster, 0, 0))):
        eventually(lambda: cluster.counters["duplicates"] == 3, "the child's count", 60)
    partitions = list(range(cluster.partitions))
    assert cluster.assignments == {cluster.topics.batches: partitions}
    logged = [(record.msg, record.args) for record in caplog.records]
    assert ("reading %s, partitions %s", (cluster.topics.batches, partitions)) in logged


def test_a_fatal_error_of_the_window_process_stays_fatal_in_the_worker(cluster):
    with cluster.sender() as producer:
        producer.send(cluster.topics.batches, None, b"\x01 no envelope", partition=0)
        producer.flush()
    with pytest.raises(HardwonError, match="hardwon did not write") as raised:
        run_role(cluster, partial(WindowRole, cluster, 0, 0), Event())
    assert not isinstance(raised.value, UnavailableError)


def send_batches(cluster, batches):
    with cluster.sender() as producer:
        for batch in batches:
            producer.send(cluster.topics.batches, None, write_envelope([batch]), partition=0)
        producer.flush()


def batch_of(episodes, trigger=None):
    records = [validate_record(dumps(episode).encode(), None) for episode in episodes]
    rows = [record.row(datetime.now(UTC)) for record in records]
    return Batch(key=records[0].key, rows=rows, trigger=trigger)


def test_a_job_whose_worker_is_fenced_in_the_middle_of_it_finishes_once(cluster):
    """No group guards this commit, so only the partition's transactional id can stop it."""
    topics, counters, batch = cluster.topics, cluster.counters, batch_of(fleet(150), "count")
    dispatcher = JobDispatcher(JobRunner(Policy()))
    with ExitStack() as stack:
        outsider = stack.enter_context(closing(cluster.consumer(topics.group("consolidate"))))
        group_metadata = outsider.consumer_group_metadata()
        changelogs = [processor_changelog(cluster, 0, stack) for _ in range(2)]
        zombie, successor = (AssignedPartition(cluster, log, dispatcher) for log in changelogs)
        for partition in (zombie, successor):
            partition.changelog.fence()
            partition.processor.accept([batch], datetime.now(UTC))
            partition.position = 1
        while dispatcher.is_busy:
            dispatcher.work(datetime.now(UTC), wait_seconds=1)
        with pytest.raises((KafkaException, UnavailableError), match=r"fenced|epoch"):
            zombie.commit(group_metadata)
        assert read_all(cluster, topics.ledger) == read_all(cluster, topics.state) == []
        assert counters["accepted"] == 0

        successor.commit(group_metadata)
    assert (counters["accepted"], counters["jobs"]) == (150, 1)
    assert len(read_all(cluster, topics.ledger)) == counters["versions"] > 0


@pytest.mark.filterwarnings("ignore:Producer abort_transaction failed")
@pytest.mark.parametrize("noticed_by", ["send", "flush"])
def test_a_fenced_producer_raises_what_restarts_its_role(cluster, noticed_by):
    with cluster.sender(cluster.topics.group("one")) as zombie:
        zombie.producer.init_transactions(30)
        zombie.producer.begin_transaction()
        with cluster.sender(cluster.topics.group("one")) as successor:
            successor.producer.init_transactions(30)
        send = partial(zombie.send, cluster.topics.state, "key", b"value")
        send()
        with pytest.raises((KafkaException, UnavailableError), match=r"fenced|epoch"):
            eventually(send if noticed_by == "send" else zombie.flush, "a refusal")


def test_offsets_that_the_client_never_sends_raise_what_restarts_the_role(cluster):
    """librdkafka can ignore this call's timeout."""
    stuck, client = Event(), Mock()
    client.send_offsets_to_transaction.side_effect = lambda *_: stuck.wait(30)
    with cluster.sender() as producer:
        producer.producer = client
        with pytest.raises(UnavailableError, match="in time"):
            producer.send_offsets([], None, timeout=0)
    stuck.set()
    assert not client.close.called


def test_the_window_recovers_events_that_faust_skips(cluster, monkeypatch):
    consume = window_agent._WindowAgent._consume

    class Lossy:
        def __init__(self, stream):
            self._stream = stream

        async def events(self):
            async for event in self._stream.events():
                if event.message.offset not in (0, 2, 4):
                    yield event

    async def consume_some(agent, stream):
        await consume(agent, Lossy(stream))

    monkeypatch.setattr(window_agent._WindowAgent, "_consume", consume_some)
    monkeypatch.setattr(window_agent, "_STALL_SECONDS", 1)
    batches = [batch_of(fleet(1, first=number)) for number in range(5)]
    send_batches(cluster, batches)
    with running_agent(cluster):
        eventually(lambda: not lag(cluster, "window", cluster.topics.batches), "every commit", 60)
    assert forwarded(cluster) == batches


def test_a_window_worker_starts_again_if_a_rebalance_gave_the_partitions_to_nobody(
    cluster, monkeypatch
):
    """Faust's assignor skips a topic that the broker has not yet told it about."""
    nothing = classmethod(lambda *_: {})
    monkeypatch.setattr("faust.assignor.PartitionAssignor._get_copartitioned_groups", nothing)
    monkeypatch.setattr(window_agent, "_UNREAD_SECONDS", 1)
    send_batches(cluster, [batch_of(fleet(1))])
    with pytest.raises(UnavailableError, match="no worker reads"):
        window_agent.run_window(cluster, 0, 0, Event())


def test_the_window_remembers_across_a_restart(cluster):
    duplicates = []
    for episodes in (fleet(9)[:6], fleet(9) + fleet(1, first=9)):
        send_batches(cluster, [batch_of(episodes)])
        cluster.counters = Counters()
        with running_agent(cluster):
            eventually(lambda: not lag(cluster, "window", cluster.topics.batches), "a commit", 60)
        duplicates.append(cluster.counters["duplicates"])
    assert duplicates == [0, 6]
    assert [(len(b.rows), b.trigger) for b in forwarded(cluster)] == [(6, None), (4, "count")]


def running_agent(cluster):
    return in_thread(partial(window_agent.run_window, cluster, 0, 0))
