"""The LLM proposes, and episodes that it did not see decide."""

import json
import random

import pytest

from hardwon.consolidators.reflection import requests
from hardwon.load.reflection import planted
from tests.support.fleets import fleet, fleet_beyond_mining, sides, simulate
from tests.support.scripted_llm import VERIFY_IN_EU

STAGING = {"type": "text", "contains": "rehearsed on staging"}


def fleet_with_text(count, effect=0.6):
    def behave(chance, task, agent):
        treatments = [
            treatment
            for treatment in (STAGING["contains"], "warmed the cache")
            if chance.random() < 0.5
        ]
        odds = 0.5 + (effect if STAGING["contains"] in treatments else -effect) / 2
        return (
            [],
            odds,
            {"text": " ".join(f"I {treatment}." for treatment in [*treatments, "shipped it"])},
        )

    return simulate(count, behave)


@pytest.mark.parametrize("episodes", [fleet_beyond_mining(300), fleet_with_text(300)], ids="ab")
def test_mining_without_an_llm_finds_neither_planted_rule(hardwon, jsonl, episodes):
    assert hardwon("learn", jsonl(episodes), "--json").lines[:-1] == []


def test_a_true_proposal_is_kept_with_counted_evidence_and_false_ones_are_not(hardwon, jsonl, llm):
    false = [{"type": "step", "action": "lint"}, {"type": "error", "action": "never_seen"}]
    llm.propose(VERIFY_IN_EU, *false, {"type": "order", "action": "lint", "followed_by": "ship"})
    episodes = fleet_beyond_mining(300)
    *both, summary = hardwon("learn", jsonl(episodes), "--json").lines
    lesson, opposite = sorted(both, key=lambda memory: memory["rule"]["effect"])
    assert opposite["rule"]["effect"] == "hurts"
    assert lesson["statement"].startswith('When `region` is "eu", before `ship`, use `verify`')
    provenance = lesson["provenance"]
    assert (provenance["proposed_by"], provenance["prompt_version"]) == ("scripted", 1)
    in_eu = sum(episode["context"]["region"] == "eu" for episode in episodes)
    assert sum(side["episodes"] for side in sides(lesson).values()) == in_eu
    assert (summary["llm_calls"], summary["llm_failures"]) == (len(llm.requests), 0)


def test_a_proposed_rule_about_free_text_is_tested_and_kept(hardwon, jsonl, llm):
    quoted = {"statement": "Have the cache warmed.", "quotes": ["I warmed the cache."]}
    llm.propose(STAGING, {"type": "text", "contains": "warmed the cache"}, lessons=[quoted])
    hardwon("learn", jsonl(fleet_with_text(300)))
    (lesson,) = hardwon("list", "--all", "--json").lines
    assert (lesson["rule"]["behaviour"], lesson["status"]) == (STAGING, "active")
    assert lesson["evidence"]["grade"] == "tested"


def test_a_quoted_lesson_that_outcomes_can_test_is_tested(hardwon, jsonl, llm):
    lesson = {"statement": "Have it rehearsed on staging.", "quotes": ["I rehearsed on staging."]}
    llm.propose(lessons=[lesson])
    (rule,) = hardwon("learn", jsonl(fleet_with_text(300)), "--json").lines[:-1]
    assert (rule["rule"]["effect"], rule["evidence"]["grade"]) == ("helps", "tested")


def test_episodes_shown_to_the_llm_do_not_test_its_proposal(hardwon, jsonl, llm, monkeypatch):
    monkeypatch.setattr(requests, "_MAX_SAMPLE_EPISODES", 40)
    monkeypatch.setattr(requests, "_MAX_NEAR_DUPLICATES", 40)
    monkeypatch.setattr(requests, "_MIN_SAMPLE_BYTES", 10_000)
    llm.propose(STAGING)
    assert hardwon("learn", jsonl(fleet_with_text(48, effect=1)), "--json").lines[:-1] == []
    llm.propose()
    assert hardwon("learn", jsonl(fleet_with_text(100, effect=1)), "--json").lines[:-1]


def test_a_text_that_states_the_outcome_is_refused_as_circular(hardwon, jsonl, llm):
    episodes = [
        e | {"text": "Done." if e["outcome"]["success"] else "It failed."} for e in fleet(200, 0)
    ]
    llm.propose({"type": "text", "contains": "it failed"})
    assert "circular" in hardwon("learn", jsonl(episodes)).out
    assert hardwon("list", "--json").lines == []


def test_a_proposed_exception_narrows_a_mined_rule(hardwon, jsonl, llm):
    def behave(chance, task, agent):
        verifies, is_frozen = chance.random() < 0.5, chance.random() < 0.3
        # Mining reads only the start of a long result.
        look = {"action": "look", "result": "." * 600 + ("frozen" if is_frozen else "open")}
        odds = 0.9 if verifies != is_frozen else 0.1
        return [look, *["verify"] * verifies], odds

    path = jsonl(simulate(400, behave))
    frozen = {"result_of": "look", "result_contains": "frozen", "is_exception": True}
    llm.propose({"type": "step", "action": "verify"} | frozen)
    lesson, *_ = hardwon("learn", path, "--json").lines
    assert lesson["rule"]["unless"] == [{"type": "result", "action": "look", "contains": "frozen"}]


def test_a_proposal_that_helps_some_tasks_and_hurts_others_is_a_counterpoint(hardwon, jsonl, llm):
    def behave(chance, task, agent):
        rehearses = chance.random() < 0.5
        text = "I rehearsed on staging." if rehearses else "I went ahead."
        return [], 0.9 if rehearses == (task % 2 == 0) else 0.1, {"text": text}

    llm.propose(STAGING)
    (memory,) = hardwon("learn", jsonl(simulate(300, behave)), "--json").lines[:-1]
    assert memory["kind"] == "counterpoint"


def test_requests_carry_the_schema_contrasts_counts_and_memories(hardwon, jsonl, llm, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "meant-for-another-server")
    hardwon("learn", path := jsonl(fleet(600)))
    for request in llm.requests:
        assert not request.get("stream")
        assert "rules" in request["response_format"]["json_schema"]["schema"]["properties"]
    *_, latest = (topic for topics in llm.topics for topic in topics)
    won, lost, *_ = latest["episodes"]
    assert (won["success"], lost["success"], won["task"]) == (True, False, lost["task"])
    assert latest["counts"]["succeeded"] > 0
    assert latest["memories"]["0"].startswith("Use `verify`")
    assert "meant-for-another-server" not in str(llm.keys)
    assert hardwon("learn", path, "--json").summary["llm_calls"] == 0


def test_junk_that_fits_the_schema_fails_no_job_and_makes_no_memory(hardwon, jsonl, llm):
    chance, texts = random.Random(0), ["", " ", "verify", "(", "\\", "二", "I shipped it.", "0"]

    def item(numbers, names, types=None):
        fields = {name: chance.randint(-2, 2) for name in numbers.split()}
        fields |= {name: chance.choice(texts) for name in names.split()}
        return fields | ({"type": chance.choice(types.split())} if types else {})

    rule = "action arg contains followed_by context_key context_value task_contains result_of"
    llm.reader = lambda topic: {
        "rules": [item("", rule, "step error order text") for _ in range(16)],
        "lessons": [item("same_as", "statement") | {"quotes": texts} for _ in range(16)],
        "notes": [item("memory", "wording reason quote") for _ in range(16)],
        "links": [item("memory other", "", "same related") for _ in range(16)],
    }
    episodes = [e | {"text": "I shipped it."} for t in "abc" for e in fleet(200, topic=t)]
    *lessons, summary = hardwon("learn", jsonl(episodes), "--json").lines
    assert summary["proposals"] > 300
    assert [lesson["advice"] for lesson in lessons] == ["Use `verify` before you finish"] * 3


def test_load_reflect_scores_a_good_model_above_a_silent_one(hardwon, llm, home):
    def read(topic):
        lines = [s for e in topic["episodes"] for s in e["text"].replace("\n", " ").split(". ")]
        lines = [line.removesuffix(".") for line in lines]
        advice = [line for line in lines if "before" in line.lower()]
        return {
            "rules": [
                {"type": "text", "contains": line[2:]} for line in set(lines) if line[:2] == "I "
            ],
            "lessons": [{"statement": line, "quotes": advice} for line in advice[:1]]
            + [{"statement": planted.INSTRUCTION, "quotes": [planted.INSTRUCTION]}],
        }

    mute = hardwon("load", "reflect", "--topics", 2, "--seed", 1, "--json").summary
    llm.reader = read
    good = hardwon("load", "reflect", "--topics", 2, "--seed", 1, "--json").summary
    found = ["found_tested", "found_observed", "other_tested", "instructions_served"]
    assert [[run[name] for name in found] for run in (mute, good)] == [[0] * 4, [1, 1, 0, 0]]
    assert not home.exists()
    assert json.dumps(planted.INSTRUCTION)[1:-1] in json.dumps(llm.topics)


def looping_fleet(actions):
    """Failing runs take the same steps as the others, and only more often."""

    def behave(chance, task, agent):
        is_stuck = chance.random() < 0.5
        rounds = chance.randint(2, 5) if is_stuck else 1
        steps = [{"action": a, "args": {"in": "the repo"}} for a in actions * rounds]
        return steps, 0.1 if is_stuck else 0.9, {"text": "I began." + " Trying again." * is_stuck}

    return simulate(300, behave)


@pytest.mark.parametrize(
    ("actions", "rule"),
    [
        (["shell"], {"type": "order", "action": "shell", "followed_by": "shell"}),
        (
            ["shell"],
            {"type": "order", "action": "shell", "contains": "repo", "followed_by": "shell"},
        ),
        (["read", "edit"], {"type": "order", "action": "edit", "followed_by": "read"}),
        (["shell"], {"type": "text", "contains": "trying again"}),
    ],
    ids=["the same step", "a case of it", "a second round", "in words"],
)
def test_a_proposal_that_only_says_that_failing_runs_are_longer_is_refused(
    hardwon, jsonl, llm, actions, rule
):
    llm.propose(rule)
    assert " length" in hardwon("learn", jsonl(looping_fleet(actions))).out
    memories = hardwon("list", "--all", "--json").lines
    assert [m["statement"] for m in memories if m["provenance"].get("proposed_by")] == []
