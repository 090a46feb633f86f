"""The LLM proposes and the evidence decides, against a scripted server."""

import json

import pytest

from tests.support.fleets import fleet, fleet_beyond_mining, sides
from tests.support.scripted_llm import VERIFY_IN_EU


def test_mining_alone_does_not_find_the_conditional_rule(hardwon, jsonl):
    assert hardwon("learn", jsonl(fleet_beyond_mining(300)), "--json").lines[:-1] == []


def test_a_true_proposal_is_kept_with_counted_evidence_and_false_ones_are_not(hardwon, jsonl, llm):
    false = [{"type": "step", "action": "lint"}, {"type": "error", "action": "never_seen"}]
    llm.propose(VERIFY_IN_EU, *false, {"type": "order", "action": "lint", "followed_by": "ship"})
    episodes = fleet_beyond_mining(300)
    lesson, opposite, summary = hardwon("learn", jsonl(episodes), "--json").lines
    assert opposite["rule"]["effect"] == "hurts"
    assert lesson["statement"].startswith('When `region` is "eu", before `ship`, use `verify`')
    assert lesson["provenance"]["proposed_by"] == "scripted"
    in_eu = sum(episode["context"]["region"] == "eu" for episode in episodes)
    assert sum(side["episodes"] for side in sides(lesson).values()) == in_eu
    assert (summary["llm_calls"], summary["llm_failures"]) == (len(llm.requests), 0)


def test_requests_are_few_batched_and_carry_the_schema(hardwon, jsonl, llm, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "meant-for-another-server")
    summary = hardwon("learn", path := jsonl(fleet(600)), "--json").summary
    assert 1 <= len(llm.requests) <= 4 < summary["jobs"]
    for request in llm.requests:
        assert not request.get("stream")
        assert "rules" in request["response_format"]["json_schema"]["schema"]["properties"]
        shown = json.loads(request["messages"][-1]["content"])["episodes"]
        assert [episode["success"] for episode in shown] == [True, False] * 4
    assert "meant-for-another-server" not in str(llm.keys)
    assert hardwon("learn", path, "--json").summary["llm_calls"] == 0


def test_no_prompt_mixes_tenants(hardwon, jsonl, llm, monkeypatch):
    monkeypatch.setenv("HARDWON_LLM_API_KEY", "key")
    hardwon(
        "learn", jsonl(e for name in ("acme", "zeta") for e in fleet(60, tenant=name, task=name))
    )
    prompts = [request["messages"][-1]["content"] for request in llm.requests]
    assert sorted(("acme" in p, "zeta" in p) for p in prompts) == [(False, True), (True, False)]
    assert set(llm.keys) == {"Bearer key"}


@pytest.mark.parametrize(
    "fault",
    [
        {"status": 500},
        {"status": 429},
        {"delay": 2},
        {"content": '{"rules": [{"type": "st'},
        {"content": "I have no information."},
        {"content": '{"error": "overloaded"}'},
        {"content": ""},
        {"raw": b"<html>"},
        {"raw": {"choices": []}},
        {"raw": []},
    ],
    ids=str,
)
def test_a_broken_llm_is_counted_and_mined_rules_keep_coming(
    hardwon, jsonl, llm, monkeypatch, fault
):
    monkeypatch.setenv("HARDWON_LLM_TIMEOUT_SECONDS", "1" if "delay" in fault else "30")
    vars(llm).update(fault)
    result = hardwon("learn", jsonl(fleet(99, effect=0.9)), "--json", status=1)
    lesson, summary = result.lines
    assert lesson["statement"].startswith("Use `verify`")
    assert summary["llm_calls"] == summary["llm_failures"] == 1 >= len(llm.requests)
    assert "the LLM failed" in result.err
