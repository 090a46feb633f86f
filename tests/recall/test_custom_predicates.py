"""A rule from an added detector is served by its statement and concepts, with no edit to recall."""

import json

import pytest
from playwright.sync_api import expect

from hardwon import Client
from hardwon.privacy.redact_memory import clean_memory
from hardwon.recall.filters import Situation
from hardwon.recall.holdout import Advice
from hardwon.sinks.embeddings import Embedder
from hardwon.sinks.ledger import open_ledger
from tests.recall.test_holdout import experience, rule, skill, step, text_lesson
from tests.serving.conftest import serve  # noqa: F401
from tests.serving.test_console import page  # noqa: F401
from tests.support.fleets import fleet

ID = "c" * 20
PREDICATE = {"type": "repeats_failed_call", "times": 2, "tools": ["upload"]}
STATEMENT = "Avoid repeating a failed call: 10% succeeded with it (of 70), against 80% (of 80)."
LESSON = rule("hurts", PREDICATE, statement=STATEMENT, concepts=["tool:upload"])


@pytest.fixture
def stored(hardwon, jsonl, home):
    """Adds the rule to the ledger, with the evidence and the sources of a mined rule."""
    mined = hardwon("learn", jsonl(fleet(150)), "--json").lines[0]
    with open_ledger(home) as ledger, ledger.transaction():
        entries = {entry.id: entry for _, entries in ledger.pages_after(0) for entry in entries}
        entry = entries[f"memory/{mined['id']}@{mined['version']}"]
        fields = {
            name: getattr(LESSON, name) for name in ("rule", "statement", "advice", "concepts")
        }
        record = entry.record.model_copy(update=fields | {"id": ID, "version": 1})
        ledger.append([entry.model_copy(update={"record": record})])


def test_the_rule_is_recalled_and_explained(stored, hardwon):
    planned = json.dumps({"action": "upload"})
    for query in (["repeating a failed call"], ["upload", "--goal"], ["--step", planned]):
        (memory,) = hardwon("recall", *query, "--json").lines
        assert (memory["id"], memory["rule"]["behaviour"]) == (ID, PREDICATE)
    assert hardwon("recall", "--error", "the upload failed", "--json").lines == []
    assert STATEMENT in hardwon("recall", "upload", "--prompt").out
    for command in (["list"], ["explain", ID]):
        assert "Avoid repeating a failed call" in hardwon(*command).out


def test_the_rule_is_shown_in_the_console(stored, page, serve):  # noqa: F811
    page.goto(f"{serve()}/#/?query=upload")
    page.get_by_role("link", name=STATEMENT).click()
    expect(page.locator(".chart .with")).to_be_visible()
    page.get_by_role("link", name="Graph").click()
    expect(page.locator(".graph circle.hurts")).to_have_count(1)


def test_the_rule_is_withheld_from_some_episodes(stored, serve):  # noqa: F811
    with Client(serve(holdout=0.5)) as client:
        recalls = [client.recall("upload", episode=f"run-{n}") for n in range(16)]
    arms = {(*recalled.withheld_memories, STATEMENT in recalled.prompt) for recalled in recalls}
    assert arms == {(f"{ID}@1", False), (True,)}


@pytest.mark.parametrize(
    ("other", "is_withheld_too"),
    [
        (skill(step("upload")), True),
        (skill(step("build"), topic="deploys"), True),
        (experience("upload"), True),
        (rule("helps", step("upload"), concepts=["tool:upload"]), True),
        (text_lesson("Never repeat a call that failed"), True),
        (skill(step("build")), False),
        (experience("build"), False),
        (rule("helps", step("lint"), concepts=["tool:lint"]), False),
        (text_lesson("Convert timestamps to UTC"), False),
    ],
)
def test_its_advice_is_recognised_in_other_memories(other, is_withheld_too):
    assert Advice(LESSON, Embedder(keywords_only=True)).is_given_by(other) == is_withheld_too


def test_a_condition_of_an_unknown_type_is_left_to_the_agent():
    conditional = rule("helps", step("verify"), [{"type": "not", "of": PREDICATE}])
    assert Situation(agent="a", context={"times": 3}).admits(conditional.rule)


def test_secrets_and_personal_values_are_cleaned_from_any_field():
    assert clean_memory(LESSON) is LESSON
    url = "postgres://app:hunter22@db"
    leaky = rule(
        "hurts",
        PREDICATE | {"target": url, "notify": ["ops@example.org"]},
        statement=f"Avoid retrying `{url}` for ops@example.org: 10% succeeded.",
        concepts=["tool:upload", "value:ops@example.org", f"url:{url}/shop"],
    )
    cleaned = clean_memory(leaky)
    assert cleaned.rule.behaviour.model_dump() == PREDICATE | {"target": "…", "notify": "…"}
    assert cleaned.statement == "Avoid retrying `postgres://app:…@db` for …: 10% succeeded."
    assert cleaned.concepts == ["tool:upload"]
    assert clean_memory(cleaned) is cleaned
