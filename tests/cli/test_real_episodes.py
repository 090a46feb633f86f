"""Every command on public runs of real agents. Skipped where those are absent."""

import pytest


@pytest.mark.parametrize(
    ("name", "min_rules"),
    [
        ("airline", 1),
        pytest.param("coding", 1, marks=pytest.mark.long),
        *(pytest.param(name, 3, marks=pytest.mark.long) for name in ("office", "sql")),
    ],
)
def test_learn_list_recall_and_explain(hardwon, real_episodes, name, min_rules):
    *lessons, summary = hardwon("learn", real_episodes(name), "--json").lines
    assert summary["accepted"] == summary["read"] > 0
    assert sum(bool(lesson["rule"]) for lesson in lessons) >= min_rules
    assert [m for m in hardwon("list", "--json").lines if m["kind"] != "failure_mode"] == lessons
    for lesson in [lesson for lesson in lessons if lesson["rule"]][:3]:
        advice = lesson["statement"].partition(": ")[0]
        assert lesson in hardwon("recall", advice, "--json").lines
        (story,) = hardwon("explain", lesson["id"], "--json").lines
        assert {e["id"] for e in story["episodes"]} >= set(lesson["provenance"]["episodes"])
    assert hardwon("learn", real_episodes(name), "--json").lines[:-1] == lessons


@pytest.mark.long
def test_no_blanket_rule_warns_against_cancelling(hardwon, real_episodes):
    *lessons, _ = hardwon("learn", real_episodes("airline"), "--json").lines
    kinds = {
        lesson["kind"] for lesson in lessons if "tool:cancel_reservation" in lesson["concepts"]
    }
    assert "counterpoint" in kinds
    assert "model" not in kinds


@pytest.mark.long
def test_running_the_tests_of_sympy_leads_to_its_own_runner(hardwon, real_episodes):
    hardwon("learn", real_episodes("coding"))
    first = hardwon("recall", "run the tests", "--topic", "sympy", "--json").lines[0]
    assert first["pitfall"]["instead"]["contains"] == "bin/test"
