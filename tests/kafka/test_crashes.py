"""Nothing is lost or counted twice, whenever a worker dies or sleeps."""

import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from itertools import count
from json import dumps
from threading import Event

import pytest
from confluent_kafka import KafkaException

from hardwon import Publisher
from hardwon.consolidators.consolidate import consolidate_each
from hardwon.consolidators.watching import observe
from hardwon.schemas.errors import UnavailableError
from hardwon.schemas.job import Consolidator, Policy
from hardwon.schemas.stream import Batch
from hardwon.schemas.tally import Tally
from hardwon.streams.intake import admit
from hardwon.streams.kafka import window
from hardwon.streams.kafka.consolidate import _Partition
from tests.kafka.workers import forwarded, lag, read_all
from tests.support.fleets import PLANTED, fleet, sides, true_sides
from tests.support.loopback import eventually

TOPICS = [f"topic-{number}" for number in range(8)]


@contextmanager
def steady_traffic():
    """Publishes until the block ends, some episodes twice. Yields those of each topic."""
    sent, stop = {topic: [] for topic in TOPICS}, Event()

    def publish():
        with Publisher() as publisher:
            for first in count(0, 2):
                for topic in TOPICS:
                    sent[topic] += fleet(2, effect=0.8, first=first, topic=topic)
                    for episode in sent[topic][-3:]:
                        publisher.publish(episode)
                if stop.wait(0.25) and first >= 150:  # Enough for every lesson to show.
                    return

    with ThreadPoolExecutor() as pool:
        publishing = pool.submit(publish)
        try:
            yield sent
        finally:
            stop.set()
        publishing.result()


def assert_exact(hardwon, cluster, sent):
    lessons = [m for m in hardwon("list", "--json").lines if m["rule"]["behaviour"] == PLANTED]
    assert {m["topic"]: sides(m) for m in lessons} == {t: true_sides(sent[t]) for t in TOPICS}
    written = Counter(message.key() for message in read_all(cluster, cluster.topics.ledger))
    assert set(written.values()) == {1}
    for lesson in lessons:
        (story,) = hardwon("explain", lesson["id"], "--json").lines
        assert [v["version"] for v in story["versions"]] == list(range(1, lesson["version"] + 1))


def wait_until_mid_stream(worker, cluster):
    """It has committed some of the stream, and is at work on more."""
    worker.wait_until(
        lambda: worker.metric("jobs") and lag(cluster, "consolidate", cluster.topics.jobs) > 2,
        "work in hand",
    )


def test_workers_killed_in_mid_stream(cluster, hardwon, start_worker):
    with steady_traffic() as sent:
        for _ in range(2):
            worker = start_worker()
            wait_until_mid_stream(worker, cluster)
            worker.kill()
    assert start_worker("--drain").finish()["accepted"] < sum(map(len, sent.values()))
    assert_exact(hardwon, cluster, sent)


def test_a_worker_paused_until_another_took_over_and_then_woken(
    cluster, hardwon, start_worker, tmp_path
):
    def shares(worker):
        return [len(worker.partitions(topic)) for topic in ("batches", "jobs")]

    with steady_traffic() as sent:
        sleeper = start_worker()
        wait_until_mid_stream(sleeper, cluster)
        sleeper.signal_all(signal.SIGSTOP)
        heir = start_worker("--home", tmp_path / "heir")
        heir.wait_until(lambda: shares(heir) == [4, 4] and heir.metric("jobs"), "the takeover")
        sleeper.signal_all(signal.SIGCONT)
        sleeper.wait_until(lambda: shares(sleeper) == [2, 2], "the sleeper to rejoin")
        accepted = sleeper.metric("records_accepted")
        sleeper.wait_until(lambda: sleeper.metric("records_accepted") > accepted, "its new work")
    sleeper.stop()
    heir.stop()
    start_worker("--drain").finish()
    assert_exact(hardwon, cluster, sent)


def test_the_window_process_is_replaced_if_it_dies_and_ends_with_its_worker(
    cluster, hardwon, jsonl, start_worker
):
    worker = start_worker("--role", "intake", "--role", "window")
    worker.wait_until(lambda: worker.partitions("batches"), "its first partitions")
    _, first = worker.processes()
    first.kill()
    hardwon("publish", jsonl(fleet(5)))
    worker.wait_until(lambda: forwarded(cluster), "a second window process")
    _, second = worker.processes()
    worker.process.kill()
    eventually(lambda: not second.is_running() or second.status() == "zombie", "the orphan", 30)


def batch_of(episodes, trigger=None):
    records = [admit(dumps(episode).encode(), None) for episode in episodes]
    rows = [record.row(datetime.now(UTC)) for record in records]
    return Batch(key=records[0].key, rows=rows, trigger=trigger)


def test_an_owner_that_was_replaced_during_a_job_commits_nothing(cluster):
    """No group guards this commit, so only the partition's transactional id can stop it."""
    topics, tally, batch = cluster.topics, Tally(), batch_of(fleet(150), "count")
    with ExitStack() as stack:
        outsider = stack.enter_context(closing(cluster.consumer(topics.group("consolidate"))))
        membership = outsider.consumer_group_metadata()
        heir = _Partition(cluster, 0, Consolidator(consolidate_each, observe, Policy()), stack)

        def sleep_through_a_takeover(jobs):
            heir.fence()
            return consolidate_each(jobs)

        sleepy = Consolidator(sleep_through_a_takeover, observe, Policy())
        sleeper = _Partition(cluster, 0, sleepy, stack)
        sleeper.fence()
        with pytest.raises((KafkaException, UnavailableError), match=r"fenced|epoch"):
            sleeper.step([batch], 1, membership, tally)
        assert read_all(cluster, topics.ledger) == read_all(cluster, topics.state) == []
        assert tally["accepted"] == 0

        heir.step([batch], 1, membership, tally)
    assert tally["accepted"] == 150
    assert len(read_all(cluster, topics.ledger)) == tally["versions"] > 0


def test_the_window_recovers_events_that_faust_skips(cluster, monkeypatch):
    consume = window._WindowAgent._consume

    class Lossy:
        def __init__(self, stream):
            self._stream = stream

        async def events(self):
            async for event in self._stream.events():
                if event.message.offset not in (0, 2, 4):
                    yield event

    async def consume_some(agent, stream):
        await consume(agent, Lossy(stream))

    monkeypatch.setattr(window._WindowAgent, "_consume", consume_some)
    monkeypatch.setattr(window, "_STALL_SECONDS", 1)
    batches = [batch_of(fleet(1, first=number)) for number in range(5)]
    with cluster.sender() as sender:
        for batch in batches:
            sender.send(cluster.topics.batches, None, batch.to_bytes(), partition=0)
        sender.flush()
    with window_role(cluster):
        eventually(lambda: not lag(cluster, "window", cluster.topics.batches), "every commit", 60)
    assert forwarded(cluster) == batches


def test_the_window_remembers_across_a_restart(cluster):
    tallies = []
    for episodes in (fleet(9)[:6], fleet(9) + fleet(1, first=9)):
        with cluster.sender() as sender:
            sender.send(cluster.topics.batches, None, batch_of(episodes).to_bytes(), partition=0)
            sender.flush()
        with window_role(cluster) as tally:
            eventually(lambda: not lag(cluster, "window", cluster.topics.batches), "a commit", 60)
        tallies.append(tally["duplicates"])
    assert tallies == [0, 6]
    assert [(len(b.rows), b.trigger) for b in forwarded(cluster)] == [(6, None), (4, "count")]


@contextmanager
def window_role(cluster):
    stop, tally = Event(), Tally()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(window.run_window, cluster, 0, 0, tally, stop)
        try:
            yield tally
        finally:
            stop.set()
            running.result()
