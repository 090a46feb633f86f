"""The real release 0.1.0 and this one, on one broker, while episodes keep arriving."""

import json
import signal

import httpx
import pytest

from hardwon.load.fleet import probe_episode
from hardwon.ops.local_broker import free_port
from hardwon.schemas.settings import KafkaSettings
from hardwon.streams.kafka.admin import Cluster
from hardwon.streams.kafka.control_messages import post_trace_messages
from hardwon.streams.traces.messages import CloseAll
from tests.kafka.first_release import FirstRelease, finish, stop, unpack
from tests.kafka.traffic import Traffic
from tests.kafka.workers import in_thread, lag, read_all
from tests.support.loopback import eventually

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]

REFUSAL = "the stored data has format 2, and this release reads up to 1: upgrade hardwon"
SHUT_OUT = "starts again from its last commit: JoinGroup failed: Broker: Inconsistent group"
LESSONS = {"billing": "Compare invoices in UTC", "launches": "Warm the cache before a launch"}
PATIENCE = 400


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("release"))


@pytest.fixture
def old(source, kafka, llm, tmp_path, monkeypatch):
    monkeypatch.setenv("HARDWON_IDLE_SECONDS", "2")
    monkeypatch.setenv("HARDWON_TRACE_WAIT_SECONDS", "3600")
    llm.reader = read_notes
    with FirstRelease(source, tmp_path) as release:
        yield release


def notes(topic):
    openings = enumerate(["Next time:", "Note to self:", "I learned this:", "Tip:"])
    return [{"id": f"n{n}", "topic": topic, "text": f"{o} {LESSONS[topic]}."} for n, o in openings]


def read_notes(topic):
    texts = [episode.get("text", "") for episode in topic["episodes"]]
    quotes = {lesson: [text for text in texts if lesson in text] for lesson in LESSONS.values()}
    return {"lessons": [{"statement": s, "quotes": q} for s, q in quotes.items() if q]}


def spans(numbers, *names):
    """An OTLP export with the `tool` or the `root` span of probe episodes of the topic `traced`."""

    def span(number, name):
        episode = json.loads(probe_episode("traced", number).value)
        root = {"gen_ai.operation.name": "invoke_agent", "hardwon.topic": "traced"}
        root |= {"hardwon.task": episode["task"]}
        root |= {"hardwon.success": json.dumps(episode["outcome"]["success"])}
        tool = {"gen_ai.operation.name": "execute_tool"}
        tool |= {"gen_ai.tool.name": episode["steps"][0]["action"]}
        ids = {"spanId": "01" * 8} if name == "root" else {"spanId": "02" * 8}
        ids |= {"traceId": f"{number + 1:032x}", "parentSpanId": "01" * 8 * (name != "root")}
        values = (root if name == "root" else tool).items()
        attributes = [{"key": key, "value": {"stringValue": value}} for key, value in values]
        return ids | {"name": name, "startTimeUnixNano": str(10**18), "attributes": attributes}

    chosen = [span(number, name) for number in numbers for name in names]
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": chosen}]}]}).encode()


def backlog(cluster):
    """How many offsets each role has yet to read."""
    return {role: lag(cluster, role, topic) for role, topic in cluster.topics.inputs.items()}


def catch_up(cluster, *roles):
    """Wait until each role in turn has read what is there for it now."""
    for role in roles:
        group, topic = cluster.topics.group(role), cluster.topics.inputs[role]
        ends = cluster.ends(topic)
        eventually(lambda: cluster.has_consumed(group, topic, ends), role, PATIENCE)  # noqa: B023


def leave_work_in_every_topic(old, cluster, traffic, jsonl):
    """Run each old role on its own, and stop them from the last to the first."""
    roles = {
        r: old.start("worker", "--role", r) for r in ("sink", "consolidate", "window", "intake")
    }
    server = old.start("serve", "--port", port := free_port())
    traffic.send(spans(range(40), "tool", "root"))
    traffic.send(spans(range(40, 80), "tool"))  # These traces stay open.
    catch_up(cluster, "intake", "traces", "window", "consolidate", "sink")
    stop(roles.pop("sink"))
    old.run("publish", jsonl(notes("launches")))
    old.run("record", "fact", "db", "region", "eu")
    for role, worker in roles.items():
        waiting = ["sink", "reflect"] if role == "consolidate" else []
        eventually(lambda: all(map(backlog(cluster).get, waiting)), "output", PATIENCE)  # noqa: B023
        stop(worker)
        eventually(lambda: backlog(cluster)[role] > 20, f"input for {role}")  # noqa: B023
    old.run("record", "fact", "db", "port", "5432")
    httpx.post(
        f"http://127.0.0.1:{port}/v1/traces",
        content=spans(range(80, 120), "tool", "root"),
        headers={"Content-Type": "application/json"},
        timeout=60,
    ).raise_for_status()
    stop(server, statuses=(0, -signal.SIGTERM))


def test_an_upgrade_under_load_counts_every_episode_once(
    old, hardwon, jsonl, start_worker, llm, tmp_path, monkeypatch
):
    old.run("publish", jsonl(notes("billing")))
    cluster = Cluster(KafkaSettings())
    traffic, topics = Traffic(cluster), cluster.topics
    with in_thread(traffic.publish_until):
        llm.status = 500  # So that a request is left in the LLM's queue.
        old.run("worker", "--drain", statuses=(1,))
        old.run("worker", "--drain", "--role", "consolidate")
        old.run("export", tmp_path / "before.gz")
        leave_work_in_every_topic(old, cluster, traffic, jsonl)
        assert all(backlog(cluster).values())
        assert {m.value()[0] for m in read_all(cluster, topics.batches)} == {1}
        assert any(
            m.key().startswith(b"llm/waiting/") for m in read_all(cluster, topics.reflect_state)
        )

        # The steps of the changelog, of which the second is done.
        llm.status = 200
        (config := tmp_path / "hardwon.toml").write_text('higher_is_better = ["revenue"]')
        monkeypatch.setenv("HARDWON_CONFIG", str(config))
        worker = start_worker()
        traffic.send(spans(range(40, 80), "root"))
        traffic.acknowledged["traced"] = set(range(120))
        traffic.send_held()
        catch_up(cluster, "intake", "traces", "window", "consolidate", "reflect", "sink")
        assert hardwon("migrate", "--json").summary["deleted"]
        worker.stop()
        start_worker("--drain", "--role", "consolidate").finish()
        hardwon("export", tmp_path / "after.gz")
        worker = start_worker()
        hardwon("rebuild")

        monkeypatch.delenv("HARDWON_CONFIG")
        old.run("publish", jsonl(probe_episode("later", n).value.decode() for n in range(60)))
        traffic.acknowledged["later"] = set(range(60))
    catch_up(cluster, "intake")
    worker.stop()
    start_worker("--drain").finish()

    traffic.assert_counted_once()
    memories = hardwon("list", "--all", "--json").lines
    assert {m["fact"]["value"] for m in memories if m["kind"] == "fact"} == {"eu", 5432}
    assert all(any(lesson in m["statement"] for m in memories) for lesson in LESSONS.values())


def all_that_is_stored(cluster, hardwon):
    """The records that hardwon has written, how far each role has read, and Qdrant's memories."""
    topics = cluster.topics
    own = [topic for topic in topics.all if topic != topics.episodes]
    # An old window asks for a flush when it starts, which changes no count.
    records = {
        t: {
            (m.partition(), m.offset())
            for m in read_all(cluster, t)
            if b'"flush"' not in (m.value() or b"")
        }
        for t in own
    }
    positions = {
        role: cluster.positions(topics.group(role), t) for role, t in topics.inputs.items()
    }
    return records, positions, hardwon("list", "--all", "--json").lines


def test_an_old_worker_that_starts_by_mistake_damages_nothing(
    old, cluster, hardwon, jsonl, start_worker
):
    def drain(role, status=0):
        start_worker("--drain", "--role", role).finish(status)

    def assert_refuses(*command):
        before = all_that_is_stored(cluster, hardwon)
        assert REFUSAL in old.run(*command, statuses=(1,))
        assert all_that_is_stored(cluster, hardwon) == before

    traffic, topics = Traffic(cluster), cluster.topics
    with in_thread(traffic.publish_until):
        worker = start_worker()
        traffic.send(spans(range(60), "tool", "root"))
        traffic.acknowledged["traced"] = set(range(60))
        catch_up(cluster, "intake", "traces", "window", "consolidate", "sink")

        # Beside the new workers, only `window` is let into its group.
        assert REFUSAL in old.run("worker", "--role", "window", statuses=(1,))
        roles = "intake", "consolidate", "reflect", "sink"
        stray = old.start("worker", *(f"--role={role}" for role in roles))
        eventually(lambda: all(f"{r} {SHUT_OUT}" in stray.output for r in roles), "it", PATIENCE)
        assert "reading" not in stop(stray)
        worker.stop()

        # Alone, each with records of this release waiting for it.
        hardwon("publish", jsonl(notes("billing")))
        traffic.send_bad()
        drain("intake", status=1)
        assert_refuses("worker", "--role", "window")
        drain("window")
        assert_refuses("worker", "--role", "consolidate")
        drain("consolidate")
        assert_refuses("worker", "--role", "reflect")
        assert_refuses("worker", "--role", "sink")
        assert_refuses("rebuild")
        assert_refuses("forget", "--episode", "run-0")
        old.run("record", "fact", "db", "port", "5432")  # Now only an old record is waiting.
        assert_refuses("worker", "--role", "consolidate")

        # Episodes have no format version, so `intake` works until it meets this release's spans.
        stray = old.start("worker", "--role", "intake")
        catch_up(cluster, "intake")
        post_trace_messages(cluster, [CloseAll()])
        assert REFUSAL in finish(stray, statuses=(1,))
        assert {m.value()[0] for m in read_all(cluster, topics.batches)} == {1, 2}
        worker = start_worker("--role", "intake")
    catch_up(cluster, "intake")
    worker.stop()
    start_worker("--drain").finish()

    traffic.assert_counted_once()
    assert [m["fact"]["value"] for m in hardwon("list", "--kind", "fact", "--json").lines] == [5432]
