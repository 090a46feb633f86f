"""Spans, events and chats on a real broker."""

import gzip
import json
import random
from base64 import b64encode

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from hardwon.ops.load_settings import load_settings
from hardwon.schemas.settings import KafkaSettings
from hardwon.streams.envelope import read_deliveries
from hardwon.streams.kafka.admin import Cluster
from hardwon.streams.kafka.dlq import read_dead_letters
from tests.conftest import SHARED_DATA
from tests.formats.test_langfuse import OBSERVATIONS, SCORE, TRACE
from tests.formats.test_spans_of_the_sdk import as_otlp_json
from tests.kafka.workers import PARTITIONS, read_all
from tests.serving.conftest import served
from tests.serving.test_otlp import require_learned
from tests.support.traced_agent import recorded_runs, run_agent, told

INTAKE = "--role", "intake"
SECRET = "sk-" + "a1" * 16


def write(cluster, *records, topic=None, **more):
    with cluster.sender() as producer:
        for record in records:
            value, headers = record if isinstance(record, tuple) else (record, None)
            value = value if isinstance(value, bytes) else json.dumps(value)
            producer.send(topic or cluster.topics.episodes, None, value, headers=headers, **more)
        producer.flush()


def protobuf(spans):
    return encode_spans(spans).SerializeToString()


def scatter(cluster, spans, topic=None):
    """Send spans as the Collector does: in batches of mixed traces, over every partition."""
    for number, start in enumerate(range(0, len(spans), 25)):
        batch = spans[start : start + 25]
        value = protobuf(batch) if number % 3 else as_otlp_json([batch])[0]
        write(cluster, value, topic=topic, partition=number % PARTITIONS)


def intake_output(cluster):
    """Return the records that intake has batched, without exact repeats."""
    messages = read_all(cluster, cluster.topics.batches)
    rows = (row for m in messages for batch in read_deliveries(m.value()) for row in batch.rows)
    return [json.loads(text) for text in dict.fromkeys(row.json for row in rows)]


def trace_state(cluster):
    state = {m.key(): m.value() for m in read_all(cluster, cluster.topics.trace_state)}
    return b"".join(filter(None, state.values()))


@pytest.mark.long
def test_the_collectors_topic_and_the_otlp_route_teach_one_lesson(
    kafka, hardwon, start_worker, monkeypatch
):
    theirs = f"{KafkaSettings().kafka_prefix}otlp_spans"
    monkeypatch.setenv("HARDWON_KAFKA_PINNED_TOPICS", json.dumps({theirs: {}}))
    runs, spans = recorded_runs(30, 0, topic="orders")
    random.Random(0).shuffle(spans)
    scatter(Cluster.connect(KafkaSettings()), spans + spans[:40], theirs)
    with served(load_settings(None)) as url:
        batches = BatchSpanProcessor(OTLPSpanExporter(f"{url}/v1/traces"), max_export_batch_size=37)
        runs += run_agent(batches, 30, 1, topic="orders")
    summary = start_worker("--drain").finish()
    assert (summary["accepted"], summary["duplicates"], summary["rejected"]) == (60, 0, 0)
    require_learned(hardwon, runs)


def test_no_trace_is_cut_by_a_worker_that_dies(cluster, start_worker, monkeypatch):
    monkeypatch.setenv("HARDWON_TRACE_WAIT_SECONDS", "2")
    runs, spans = recorded_runs(24, 2, topic="orders")
    random.Random(2).shuffle(spans)
    write(cluster, protobuf(recorded_runs(1, 0)[1][-1:]))  # So that the traces role starts.
    survivor, victim = start_worker(*INTAKE), start_worker(*INTAKE)

    def is_shared():
        workers, topics = (survivor, victim), ("episodes", "spans")
        return all(len(w.partitions(t)) == PARTITIONS // 2 for w in workers for t in topics)

    victim.wait_until(is_shared, "the partitions are shared")
    roots = [span for span in spans if span.parent is None]
    late = [span for span in spans if span.name == "execute_tool order"]
    scatter(cluster, [span for span in spans if span not in roots + late])
    victim.wait_until(lambda: victim.metric("spans") > 0, "it holds spans")
    victim.kill()
    # Each trace now looks whole to the survivor, while some of it waits for the dead worker.
    write(cluster, protobuf(late), partition=victim.partitions("episodes")[0])
    write(cluster, protobuf(roots), partition=survivor.partitions("episodes")[0])
    survivor.wait_until(lambda: len(intake_output(cluster)) >= len(runs), "every trace closes")
    survivor.stop()
    assert sorted(map(told, intake_output(cluster))) == sorted(runs)


def test_events_framed_records_and_whole_traces(cluster, hardwon, monkeypatch):
    monkeypatch.setenv("HARDWON_FIELD_MAP", "topic=kind")
    episode, event = (
        {"task": "Ship"},
        {"specversion": "1.0", "type": "run", "source": "/a", "id": "1"},
    )
    chat = {"id": "chat", "kind": "talk", "task": "Greet", "reward": 1}
    chat["messages"] = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yo"}]
    atif = {"schema_version": "ATIF-v1.4", "session_id": "atif", "agent": {"name": "a"}}
    atif["steps"] = [{"step_id": 1, "source": "user", "message": "Hi"}]
    text, frame = json.dumps(episode).encode(), b"\x00\x00\x00\x00\x2a"

    def binary(value, **attributes):
        return value, {f"ce_{name}": said for name, said in (event | attributes).items()}

    write(
        cluster,
        event | {"data": episode, "time": "2026-03-02T09:00:00Z"},
        binary(episode, time="2026-03-02T09:00:00Z"),
        binary(frame + text, source="/b", team="ops", visibility="team"),
        event | {"id": "2", "data_base64": b64encode(text).decode()},
        binary(episode | {"id": "own"}, id="3"),
        frame + json.dumps(episode | {"id": "framed"}).encode(),
        *(chat, atif, TRACE | {"observations": OBSERVATIONS}),
    )
    assert hardwon("worker", *INTAKE, "--drain", "--json").summary["read"] == 9
    records = intake_output(cluster)
    by_id = {record["id"]: record for record in records}
    ids = ["/a#1", "/a#2", "/b#1", "atif", "chat", "framed", "own", "t-1"]
    assert sorted(record["id"] for record in records) == ids
    assert (by_id["/a#1"]["time"][:4], by_id["/b#1"]["visibility"]) == ("2026", "team")
    assert (by_id["chat"]["topic"], len(by_id["chat"]["steps"])) == ("talk", 2)
    write(cluster, SCORE)
    hardwon("worker", *INTAKE, "--drain")
    (late,) = [record for record in intake_output(cluster) if record not in records]
    assert (late["episode"], late["outcome"]["success"]) == ("t-1", False)


def test_the_airline_chats_as_they_are_give_the_steps_that_their_file_does(cluster, hardwon):
    if not (path := SHARED_DATA / "traces/openai-messages/gpt-4o-airline.json.gz").exists():
        pytest.skip(f"the public traces are not at {SHARED_DATA}")
    hardwon("publish", path)
    hardwon("worker", *INTAKE, "--drain")
    published = intake_output(cluster)
    write(cluster, *json.loads(gzip.decompress(path.read_bytes())))
    hardwon("worker", *INTAKE, "--drain")
    raw = [record for record in intake_output(cluster) if record not in published]
    file, stream = (
        sorted(json.dumps([r["steps"], r["outcome"]]) for r in rs) for rs in (published, raw)
    )
    assert (len(stream), stream) == (200, file)


def test_dead_letters_of_spans_and_events_can_be_read_fixed_and_erased(cluster, hardwon, jsonl):
    (run,), misspelled = recorded_runs(1, 0, tennant="acme", task=f"Use {SECRET}")
    broken = encode_spans(recorded_runs(1, 1, task=SECRET, agent="mole")[1])
    broken.resource_spans[0].scope_spans[0].spans[0].span_id = b""
    event = {"ce_specversion": "1.0", "ce_source": "/a", "ce_id": "1"}
    write(
        cluster,
        protobuf(misspelled),
        broken.SerializeToString(),
        ({"tusk": "x"}, event),
        b"\x00\x00\x00\x00\x01\x02",
    )
    assert hardwon("worker", *INTAKE, "--drain", "--json", status=1).summary["rejected"] == 4
    letters = hardwon("dead-letters", "list", "--json").lines
    for cause in ("did you mean 'tenant'", "id of its trace", "needs one of task", "only JSON"):
        assert any(cause in letter["cause"] for letter in letters), cause
    spans = b"".join(message.value() for message in read_all(cluster, cluster.topics.spans))
    assert SECRET not in json.dumps(letters) + spans.decode()
    assert hardwon("forget", "--agent", "mole", "--json").summary["dead_letters"] == 1
    fixed = (
        json.dumps(one).replace("tennant", "tenant").replace("tusk", "task") for one in letters
    )
    hardwon("dead-letters", "replay", jsonl(fixed), status=1)
    hardwon("worker", *INTAKE, "--drain")
    assert {(r["id"], r.get("tenant")) for r in intake_output(cluster)} == {
        (run[0], "acme"),
        ("/a#1", None),
    }
    assert len(list(read_dead_letters(cluster))) == 1


def test_forget_reaches_spans_wherever_they_wait(cluster, hardwon, start_worker):
    runs, spans = recorded_runs(3, 0)
    traces = [[s for s in spans if f"{s.context.trace_id:032x}" == id] for id, *_ in runs]
    write(cluster, protobuf(traces[0][:-1]))
    worker = start_worker(*INTAKE)
    worker.wait_until(lambda: b"item 0" in trace_state(cluster), "the worker holds the first trace")
    worker.stop()
    write(cluster, protobuf(traces[1]), protobuf(traces[2]))
    for id, *_ in runs[:2]:
        assert hardwon("forget", "--episode", id, "--json").summary["in_flight"] == 1
    write(cluster, protobuf(traces[0]))
    hardwon("worker", *INTAKE, "--drain")
    assert [record["id"] for record in intake_output(cluster)] == [runs[2][0]]
    assert b"Initech" not in trace_state(cluster)
