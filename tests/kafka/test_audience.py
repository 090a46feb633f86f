"""Late audiences, writers, stale reviews and merged name variants, across real partitions."""

import httpx
import pytest

from hardwon import Client
from hardwon.ops import export_file
from hardwon.ops.backup import into_kafka
from hardwon.ops.load_settings import load_settings
from hardwon.recall.api_keys import Keys
from hardwon.schemas.access import Caller
from hardwon.streams.kafka.roles.sink import whole_ledger
from tests.facts.released_export import EXPORT
from tests.facts.test_attribute_variants import current, require_merged
from tests.formats.test_spans_conventions import span
from tests.serving.conftest import served
from tests.serving.test_private_traces import PRIVATE, RUNS, children, counted, for_each_run
from tests.support.reports import fact


@pytest.mark.long
def test_a_late_span_takes_episodes_back_to_their_team(
    kafka, home, start_worker, monkeypatch, hardwon
):
    monkeypatch.setenv("HARDWON_TRACE_WAIT_SECONDS", "0.5")
    monkeypatch.setenv("HARDWON_IDLE_SECONDS", "1")
    callers = (Caller(name=team, role="write", teams=(team,)) for team in ("ops", "sales"))
    own, other = (Keys(home / "keys.json").create(caller)[1] for caller in callers)
    worker = start_worker()
    with served(load_settings(None)) as url, Client(url, own) as ops, Client(url, other) as sales:

        def send(spans):
            headers = {"authorization": f"Bearer {own}"}
            httpx.post(f"{url}/v1/traces", json={"spans": spans}, headers=headers)

        def lessons(client):
            found = (m for m in client.memories(kind="model") if m.rule.target == "success")
            return [(memory.team, counted(memory)) for memory in found]

        send(children() + for_each_run(span("root", {})))
        worker.wait_until(lambda: lessons(sales) == [(None, RUNS)], "the shared lesson")
        send(for_each_run(span("late", PRIVATE, parent="root")))
        worker.wait_until(lambda: lessons(ops) == [("ops", RUNS)], "the private lesson")
        worker.wait_until(lambda: not [*sales.memories(kind="experience")], "the erasure")
        (lesson,) = (m for m in ops.memories(kind="model") if m.rule.target == "success")
        assert [writer.name for writer in lesson.provenance.writers] == ["ops"]
        assert worker.metric("dropped", what="late_audience") == RUNS

        ops.publish(fact(1, 5432))
        worker.wait_until(lambda: [*sales.memories(kind="fact")], "the fact")
        sales.publish(fact(2, 5432, retracted=True))
        worker.wait_until(lambda: worker.metric("dropped", what="foreign_retraction"), "the count")
        assert [memory.fact.value for memory in ops.memories(kind="fact")] == [5432]


@pytest.mark.long
def test_stored_variants_meet_in_one_partition_which_drops_a_stale_review(
    cluster, hardwon, start_worker
):
    head, *records, _ = export_file.read(EXPORT)
    into_kafka(cluster, head.id, records)  # `import` would merge them first.
    start_worker("--drain").finish()
    require_merged(hardwon)

    seen = "{id}@{version}".format(**current(hardwon)["Oslo"])
    hardwon("retract", seen, "--reason", "she has moved")
    hardwon("approve", seen, "--reason", "looks fine")
    hardwon("forget", "--episode", "teal")
    assert start_worker("--drain").finish()["dropped"] == 1
    assert set(current(hardwon)) == {"mauve", "weekends", "9Z"}
    latest = {entry.id: entry for page in whole_ledger(cluster) for entry in page}
    assert [id for id, entry in latest.items() if b"teal" in entry.to_bytes()] == []
