import ipaddress
import shutil
import subprocess
import sys

import psutil
import pytest
from confluent_kafka import Message

from hardwon import BadRecordError, HardwonError, Publisher
from hardwon.schemas.episode import Episode
from hardwon.sinks.qdrant.edge import EmbeddedCollection
from tests.consolidators.test_pooling import TOPICS, small_topics
from tests.docs.pages import blocks
from tests.kafka.workers import read_all
from tests.support.fleets import fleet, fleet_beyond_mining, sides, split_outcomes, true_sides
from tests.support.qdrant_stand_in import qdrant_stand_in
from tests.support.scripted_llm import VERIFY_IN_EU
from tests.support.trajectories import repeats_its_query


def test_a_drain_gives_the_very_memories_that_learn_does(
    kafka, hardwon, jsonl, start_worker, tmp_path, home
):
    def memories(*flags):
        lines = hardwon("list", "--all", "--json", *flags).lines
        return [line | {"recorded_at": None} for line in lines]

    reversing = fleet(200) + fleet(200, effect=-0.6, first=200)
    # Each audience has one topic, since the runtimes do not mine a pool at the same times.
    late = split_outcomes(fleet(150, topic="late"))
    bare, outcomes = ([r | {"team": "sales", "visibility": "team"} for r in own] for own in late)
    private = fleet(150, team="ops", visibility="team", id=None)
    path = jsonl([*reversing, *bare, *private, *reversing[:50], *outcomes])
    learned = hardwon("learn", path, "--json", "--home", tmp_path / "embedded").summary
    assert hardwon("publish", path, "--json").summary["published"] == 900

    drained = start_worker("--drain").finish()

    only_of_learn = ("groups", "no_lesson", "no_direction", "quarantined", "unmatched", "unused")
    assert not any(learned.pop(name) for name in ("llm_waiting", "investigations", *only_of_learn))
    assert [finding["kind"] for finding in learned.pop("first_findings")] == ["change"]
    assert drained == learned
    assert len(expected := memories("--home", tmp_path / "embedded")) == 4
    assert memories() == expected
    shutil.rmtree(home / "qdrant")
    hardwon("rebuild")
    assert memories() == expected


@pytest.mark.long
def test_a_drain_pools_the_topics_of_all_partitions(kafka, hardwon, jsonl, start_worker):
    episodes = small_topics()
    hardwon("publish", jsonl(episodes))
    start_worker("--drain").finish()
    (warning,) = hardwon("list", "--kind", "warning", "--json").lines
    assert (warning["kind"], warning["topics"]) == ("warning", TOPICS)
    assert warning["evidence"]["with"]["episodes"] == sum(map(repeats_its_query, episodes))


def test_a_running_worker_serves_reads_fires_timers_and_sets_bad_records_aside(
    kafka, request, hardwon, start_worker, monkeypatch, home
):
    def shows(episodes):
        return [sides(m) for m in hardwon("list", "--json").lines] == [true_sides(episodes)]

    monkeypatch.setenv("HARDWON_IDLE_SECONDS", "1")
    worker = start_worker()
    worker.wait_until(lambda: worker.partitions("batches"), "its first partitions")
    cluster = request.getfixturevalue("cluster")
    episodes = fleet(160)
    bare, outcomes = split_outcomes(episodes)
    with cluster.sender() as producer:
        for bad in (b"{oops sk-" + b"a1" * 20, None):
            producer.send(cluster.topics.episodes, "key", bad, partition=1)
        producer.flush()
    with Publisher() as publisher:
        for record in [*map(Episode.model_validate, bare), *outcomes]:
            publisher.publish(record)

    worker.wait_until(lambda: shows(episodes), "a lesson that counts every episode")
    assert hardwon("recall", "verify", "--json").lines[0]["kind"] == "model"

    episodes += fleet(1, first=160)
    idle_jobs = worker.metric("jobs", trigger="idle")
    with Publisher() as publisher:
        publisher.publish(episodes[-1])
    worker.wait_until(lambda: shows(episodes), "the idle trigger")
    assert worker.metric("jobs", trigger="idle") == idle_jobs + 1
    assert worker.metric("jobs", trigger="count") > 5
    assert (worker.metric("records_accepted"), worker.metric("records_rejected")) == (321, 2)
    letter, empty = sorted(read_all(cluster, cluster.topics.dead_letters), key=Message.key)
    headers = {name: value.decode() for name, value in letter.headers()}
    assert headers.pop("cause").startswith("not JSON")
    assert (bool(headers.pop("time")), headers.pop("schema_version")) == (True, "1")
    assert headers == {"topic": cluster.topics.episodes, "partition": "1", "offset": "0"}
    assert letter.value().startswith(b"{oops [secret ")
    assert empty.value() == b""

    EmbeddedCollection(home / "qdrant").drop()
    worker.wait_until(lambda: shows(episodes), "the sink to fill a new collection")

    for process in worker.processes():
        for connection in process.net_connections():
            if connection.status == psutil.CONN_LISTEN:
                assert ipaddress.ip_address(connection.laddr.ip.removeprefix("::ffff:")).is_loopback
    assert worker.stop()["accepted"] == 321


@pytest.mark.long
def test_roles_run_apart_with_an_llm_a_period_and_a_qdrant_that_goes_away(
    kafka, hardwon, jsonl, start_worker, llm, monkeypatch
):
    llm.propose(VERIFY_IN_EU)
    monkeypatch.setenv("HARDWON_IDLE_SECONDS", "0")
    monkeypatch.setenv("HARDWON_PERIOD_SECONDS", "2")
    with qdrant_stand_in() as qdrant:
        monkeypatch.setenv("HARDWON_QDRANT_URL", qdrant.url)
        front = start_worker("--role", "intake", "--role", "window")
        middle = start_worker("--role", "consolidate", "--role", "reflect")
        sink = start_worker("--role", "sink")
        sink.wait_until(lambda: sink.partitions("ledger"), "its first partitions")
        middle.wait_until(lambda: middle.partitions("jobs"), "its first partitions")
        qdrant.is_down = True
        hardwon("publish", jsonl(fleet_beyond_mining(300)))
        middle.wait_until(lambda: middle.metric("memory_versions", kind="model"), "a lesson")
        sink.wait_until(lambda: "HTTP 503" in sink.log, "the outage to show")
        qdrant.is_down = False

        lesson, *_ = sink.wait_until(lambda: hardwon("list", "--json").lines, "the lesson")
        hardwon("publish", jsonl(fleet(1, topic="trickle")))
        other = [
            "--advice",
            "Elsewhere, ship first",
            "--applies",
            VERIFY_IN_EU["applies"] + " IS 0",
        ]
        detector = "SELECT i FROM steps WHERE action = 'verify' AND i = 0"
        proposed = hardwon(
            "propose", "--topic", "deploys", "--detector", detector, *other, "--json"
        )
        assert proposed.summary["status"] == "active"
        topics = [line for line in hardwon("report", "--json").lines if line["type"] == "topic"]
        assert [line["lessons"] > 0 for line in topics if line["topic"] == "deploys"] == [True]
        middle.wait_until(lambda: middle.metric("jobs", trigger="period"), "the period trigger")

    assert lesson["provenance"]["proposed_by"] == "scripted"
    first, second = front.stop(), middle.stop()
    assert (first["read"], first["jobs"], second["read"]) == (301, 0, 0)
    assert second["llm_calls"] == len(llm.requests) < second["jobs"]


@pytest.mark.long
def test_a_drain_waits_for_the_llm(kafka, hardwon, jsonl, start_worker, llm):
    llm.propose(VERIFY_IN_EU)
    llm.delay = 1
    hardwon("publish", jsonl(fleet_beyond_mining(198)))
    assert start_worker("--drain").finish()["llm_calls"] == len(llm.requests) > 0
    assert llm.asked("reviews")
    assert hardwon("list", "--json").summary["advice"] == VERIFY_IN_EU["advice"]


@pytest.mark.long
def test_ten_episodes_in_a_run_of_429s_are_read_once_the_llm_is_back_and_after_a_crash(
    kafka, hardwon, jsonl, start_worker, llm, monkeypatch
):
    said = "It pays to convert timestamps to UTC"
    llm.propose(lessons=[{"statement": "Convert timestamps to UTC", "quotes": [said]}])
    llm.status = 429
    monkeypatch.setenv("HARDWON_IDLE_SECONDS", "1")
    hardwon("publish", jsonl({"text": f"{said}, says desk {desk}."} for desk in "abcdefghij"))
    worker = start_worker()
    worker.wait_until(lambda: worker.metric("llm_failures") >= 4, "a parked request's next try")
    worker.kill()
    llm.status = 200

    successor = start_worker("--role", "reflect", "--role", "consolidate", "--role", "sink")

    (lesson,) = successor.wait_until(lambda: hardwon("list", "--json").lines, "the lesson")
    assert len(lesson["provenance"]["episodes"]) == 10
    assert successor.stop()["llm_calls"] == 1


def test_publish_names_bad_lines_and_sends_the_rest(cluster, hardwon, jsonl):
    result = hardwon("publish", jsonl(["{oops", {"text": "x" * 5_000_000}]), "--json", status=1)
    assert result.summary == {"read": 2, "published": 1, "rejected": 1}
    assert "line 1: not JSON" in result.err
    assert len(read_all(cluster, cluster.topics.episodes)) == 1


def test_the_publisher_refuses_bad_records_at_once_and_use_after_closing(cluster):
    with Publisher() as publisher:
        for bad in ({"task": "x", "tennant": "acme"}, {"task": object()}):
            with pytest.raises(BadRecordError):
                publisher.publish(bad)
    with pytest.raises(HardwonError, match="closed"):
        publisher.publish({"task": "x"})
    assert read_all(cluster, cluster.topics.episodes) == []


def test_a_script_that_never_closes_its_publisher_loses_nothing(cluster):
    script = "from hardwon import Publisher; Publisher().publish({'task': 'x'})"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert len(read_all(cluster, cluster.topics.episodes)) == 1


def test_another_partition_count_is_refused(cluster, hardwon, monkeypatch):
    monkeypatch.setenv("HARDWON_KAFKA_PARTITIONS", "9")
    assert "has 4 partitions" in hardwon("worker", status=1).err


def test_the_docs_example_publishes(cluster):
    (example,) = blocks("docs/kafka.md", "python")
    exec(example)
    assert len(read_all(cluster, cluster.topics.episodes)) == 2


@pytest.mark.long
def test_an_approval_reaches_the_worker_and_an_alarm_withdraws_the_rule(
    kafka, hardwon, jsonl, start_worker, monkeypatch
):
    monkeypatch.setenv("HARDWON_REQUIRE_APPROVAL", "true")
    hardwon("publish", jsonl(fleet(1400)))
    worker = start_worker()
    worker.wait_until(lambda: worker.metric("records_accepted") == 1400, "every episode")
    held, *_ = worker.wait_until(lambda: hardwon("list", "--all", "--json").lines, "a candidate")
    assert "Sent to Kafka" in hardwon("approve", held["id"], "--reason", "sound").out
    (active,) = worker.wait_until(lambda: hardwon("list", "--json").lines, "the approval")
    assert active["word"]["reason"] == "sound"
    hardwon("publish", jsonl(fleet(100, effect=-0.6, first=1400)))
    worker.wait_until(lambda: not hardwon("list", "--json").lines, "the withdrawal")
    worker.wait_until(lambda: worker.metric("jobs", trigger="surprise"), "its trigger")
