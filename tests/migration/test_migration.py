import gzip
import json
import sqlite3
import tarfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from hardwon.ops import export_file
from hardwon.ops.embedded import create_processor
from hardwon.schemas.job import Policy
from hardwon.schemas.llm_requests import ReflectionRequest
from hardwon.sinks.ledger import open_ledger
from hardwon.streams.migration.scrub import Scrubber, redact_llm_state
from hardwon.streams.processor.job_dispatcher import JobRunner
from hardwon.streams.state.store import SqliteState
from tests.migration.story import ADDRESS, PASSWORD, SECRETS, THEIR_OUTCOMES
from tests.support.fleets import fleet, sides, true_sides
from tests.support.lab import Lab
from tests.support.remains import places_of, unpacked

HERE = Path(__file__).parent
EXPORT = HERE / "export-0.1.0.jsonl.gz"


@pytest.fixture
def folder(home):
    with tarfile.open(HERE / "home-0.1.0.tar.xz") as archive:
        archive.extractall(home, filter="data")
    assert all(len(places_of(secret, home)) >= 3 for secret in SECRETS)


@pytest.fixture(params=["folder", "export"])
def opened(request, hardwon):
    request.getfixturevalue("folder") if request.param == "folder" else hardwon("import", EXPORT)


def assert_migrated(hardwon):
    """The sound lessons stand, and each of the others is withdrawn with its reason."""
    everything = hardwon("list", "--all", "--json").lines
    active = {(m["kind"], m["topic"]) for m in everything if m["status"] == "active"}
    assert active - {("skill", "offers")} == {
        ("model", "deploys"),
        ("skill", "backups"),
        ("fact", None),
    }
    last = {}
    for memory in (m for m in everything if m["rule"] and m["status"] == "retracted"):
        explained = hardwon("explain", memory["id"], "--json").summary
        last.setdefault(memory["topic"], []).append(explained["markers"][-1])
        assert ADDRESS not in json.dumps([explained["versions"], explained["markers"]])
    reasons = {topic: {marker["reason"] for marker in markers} for topic, markers in last.items()}
    assert all("personal" in reasons[topic] for topic in ("logins", "mails"))
    assert all("misdirected" in reasons[topic] for topic in ("offers", "support"))
    assert "as if lower `revenue_usd` were better" in json.dumps(last["offers"])
    assert "direction was guessed" in json.dumps(last["support"])


def test_the_first_read_cleans_the_store_and_withdraws_what_was_guessed(opened, hardwon, home):
    assert PASSWORD not in hardwon("recall", "login password").out
    assert [places_of(secret, home) for secret in SECRETS] == [[], [], []]
    assert_migrated(hardwon)


def test_a_migrated_store_goes_on_learning(opened, hardwon, jsonl, monkeypatch):
    monkeypatch.setenv("HARDWON_HIGHER_IS_BETTER", "revenue_usd")
    monkeypatch.setenv("HARDWON_LOWER_IS_BETTER", "needs_human")
    more = fleet(60, first=120)
    assert hardwon("learn", jsonl(THEIR_OUTCOMES + more), "--json").summary["joined"] == 60
    rules = {m["topic"]: m for m in hardwon("list", "--kind", "model", "--json").lines}
    assert sides(rules["deploys"]) == true_sides(fleet(120) + more)
    assert sides(rules["late"]) == true_sides(fleet(60, topic="late"))
    advice = {topic: rule["statement"].partition(":")[0] for topic, rule in rules.items()}
    assert advice["support"] in ("Avoid `snap_back`", "Use `apologise` before you finish")
    assert ("annual" in advice["offers"]) == (rules["offers"]["rule"]["effect"] == "helps")


def test_a_migrated_stream_loses_its_old_monitor_and_grows_into_running_sums(
    opened, hardwon, jsonl, home, tmp_path
):
    hardwon("learn", jsonl(more := fleet(1_700, first=120)))
    with open_ledger(home) as ledger:
        assert not SqliteState(ledger.connection).has("watch/")
    hardwon("export", file := tmp_path / "store.gz")
    hardwon("import", file, "--home", other := tmp_path / "other")
    last = jsonl(fleet(10, first=1_820))
    (rule,) = (m for m in hardwon("learn", last, "--home", other, "--json").lines if m.get("rule"))
    assert sides(rule) == true_sides(fleet(120) + more + fleet(10, first=1_820))
    assert rule["evidence"]["confirmed"]


def test_an_export_of_a_migrated_store_has_no_secret(folder, hardwon, tmp_path):
    hardwon("export", file := tmp_path / "store.gz")
    states = (r.value for r in export_file.read(file) if isinstance(r, export_file.StateRecord))
    whole = gzip.decompress(file.read_bytes()) + b"".join(map(unpacked, states))
    assert [secret for secret in SECRETS if secret.encode() in whole] == []


@pytest.mark.parametrize("steps", [1, 4, 7])
def test_a_migration_that_is_interrupted_after_a_commit_is_finished(folder, hardwon, home, steps):
    with open_ledger(home) as ledger, ledger.transaction():
        processor = create_processor(ledger, JobRunner(Policy()))
        assert not any(processor.migrate(datetime.now(UTC), seconds=-1) for _ in range(steps))
        ledger.append(processor.take_output().entries)
    assert_migrated(hardwon)
    assert [places_of(secret, home) for secret in SECRETS] == [[], [], []]


def test_a_newer_store_is_refused(folder, hardwon, home):
    with closing(sqlite3.connect(home / "ledger.sqlite3")) as connection:
        connection.execute("PRAGMA user_version = 3")
    assert "upgrade hardwon" in hardwon("list", status=1).err


def test_a_secret_that_a_lesson_quotes_without_its_key_is_masked():
    lab = Lab().study(
        [json.loads(json.dumps(e).replace("verify", "tr0ub4dor")) for e in fleet(120)]
    )
    assert b"tr0ub4dor" in (before := b"".join(entry.to_bytes() for entry in lab.entries))
    cleaned = {entry.id: entry for entry in Scrubber({"tr0ub4dor"}).entries(lab.entries)}
    after = b"".join(cleaned.get(entry.id, entry).to_bytes() for entry in lab.entries)
    assert (b"tr0ub4dor" in after, after.count(b"ship")) == (False, before.count(b"ship"))


def test_a_request_that_waits_for_an_llm_loses_its_secrets_and_stays_whole():
    shown = {"group": 0, "episodes": ["a"]}
    material = {"episodes": [{"steps": [{"action": "login", "args": {"password": PASSWORD}}]}]}
    fields = {"key": ["default", None, "logins"], "shown": shown, "material": material}
    request = ReflectionRequest.model_validate(fields | {"purpose": "lessons", "slot": "0"})
    state = SqliteState(sqlite3.connect(":memory:"))
    state.put("llm/waiting/a", b'{"request":%s}' % request.to_bytes())
    redact_llm_state(state)
    left = ReflectionRequest.model_validate(json.loads(state.get("llm/waiting/a"))["request"])
    assert left == request.model_copy(update={"material": left.material})
    assert json.dumps(left.material) == json.dumps(material).replace(PASSWORD, "[secret]")
