"""Memories that depended on erased data are derived again."""

from datetime import timedelta

import pytest

from hardwon.consolidators import job
from hardwon.schemas.erasure import RetentionSweep
from hardwon.schemas.memory import Gap
from tests.support.fleets import START, fleet, key_rotations, sides, split_outcomes, true_sides
from tests.support.lab import Lab
from tests.support.remains import unpacked
from tests.support.reports import decision, fact


def everything(lab):
    state = (unpacked(lab.state.get(key)) for key in lab.state.keys(""))
    return b"".join([*state, *(entry.to_bytes() for entry in lab.entries)]).decode(errors="replace")


def test_counts_fall_and_the_rule_keeps_its_id_and_its_history():
    episodes = fleet(300)
    bare, outcomes = split_outcomes(episodes)
    lab = Lab().learn(bare).learn(outcomes)
    (before,) = lab.memories()
    (after,) = lab.forget("agent", "agent-1").memories()
    assert after["id"] == before["id"]
    assert sides(after) == true_sides([e for e in episodes if e["agent"] != "agent-1"])
    assert lab.reasons(after) == [*["more_evidence"] * (before["version"] - 1), "erased"]
    gone = [e["id"] for e in episodes if e["agent"] == "agent-1"]
    assert not any(f'"{name}"' in everything(lab) for name in [*gone, "agent-1"])


@pytest.mark.parametrize("others", [0, 15, 100])
def test_a_rule_goes_with_the_episodes_that_supported_it(others):
    rest = fleet(others, effect=0, first=500)
    loud = [episode | {"agent": f"loud-{n % 4}"} for n, episode in enumerate(fleet(400))]
    lab = Lab().study(rest + loud)
    assert lab.advice() == ["Use `verify` before you finish"]
    for number in range(4):
        lab.forget("agent", f"loud-{number}")
    assert lab.advice() == []
    assert ("verify" in everything(lab)) == bool(others)


def test_a_skill_loses_the_examples_of_an_erased_episode_and_keeps_its_review_decision():
    episodes = key_rotations(40)
    lab = Lab().learn(episodes)
    (skill,) = lab.memories(kind="skill")
    key = next(p for p in skill["skill"]["parameters"] if p["name"] == "key")["examples"][0]
    source = next(e for e in episodes if e["steps"][0]["result"]["current"] == key)
    (after,) = lab.rule("pin", skill).forget("episode", source["id"]).memories(kind="skill")
    assert (after["id"], after["word"]["action"]) == (skill["id"], "pin")
    assert key not in everything(lab)
    assert source["task"] + '"' not in everything(lab)


def test_a_displaced_fact_returns_and_a_supported_one_keeps_its_id():
    reports = [fact(1, 5432), fact(2, 5432), fact(3, "canary", "rogue")]
    lab = Lab().learn(reports)
    (displaced,) = lab.memories("superseded", "fact")
    (current,) = (
        lab.forget("agent", "rogue").forget("episode", reports[0]["id"]).memories(kind="fact")
    )
    assert (current["id"], current["evidence"]["statements"]) == (displaced["id"], 1)
    assert lab.reasons(current)[-2:] == ["reinstated", "erased"]
    assert "canary" not in everything(lab)


def test_an_erased_reason_leaves_the_history_of_later_verdicts():
    verdicts = [decision(1, "tabs", "yes", "canary said so"), decision(2, "tabs", "no", "slow")]
    lab = Lab().learn(verdicts).forget("episode", verdicts[0]["id"])
    assert [m["decision"]["verdict"] for m in lab.memories(kind="decision")] == ["no"]
    assert "canary" not in everything(lab)


def test_a_subject_goes_from_every_text_and_the_episodes_still_count():
    episodes = fleet(200)
    episodes[0] |= fact(1, "z@example.org", subject="Zorblax Q", attribute="email")
    episodes[0]["facts"].append({"subject": "shop", "attribute": "open", "value": "daily"})
    episodes[0] |= {"text": "is unwell", "context": {"to": "z@example.org"}}
    for episode in episodes[100:]:
        episode["task"] += " for ZORBLAX  q."
    others = [
        fact(1, "Zorblax Q", subject="shop", attribute="owner"),
        fact(1, "large", subject="Zorblax Q-2", attribute="size"),
    ]
    lab = Lab().learn(episodes + others).forget("subject", "zorblax q")
    assert lab.values() == ["daily", "large"]
    assert sides(lab.memories()[0]) == true_sides(episodes)
    left = everything(lab).lower().replace("zorblax q-2", "")
    assert not any(text in left for text in ("zorblax", "z@example", "unwell"))


def test_a_fact_stays_when_the_agent_that_stated_it_bears_the_subjects_name():
    lab = Lab().learn([fact(1, 5432, agent="Zorblax Q")]).forget("subject", "zorblax q")
    assert lab.values() == [5432]
    assert "zorblax" not in everything(lab).lower()


def test_nothing_erased_comes_back_even_past_the_dedup_horizon():
    episodes = [fact(1, "canary"), *fleet(30)]
    lab = Lab().learn(episodes).forget("episode", episodes[0]["id"]).forget("episode", "run-3")
    for key in [*lab.state.keys("seen/")]:
        lab.state.put(key, None)
    lab._processor._input._dedup._cached.clear()
    late = {
        "type": "outcome",
        "episode": "run-3",
        "topic": "deploys",
        "outcome": {"note": "canary"},
    }
    lab.study([episodes[0], episodes[4], late])
    assert (lab.counters["duplicates"], "canary" in everything(lab)) == (3, False)


def test_an_erasure_goes_through_where_mining_fails(monkeypatch):
    lab = Lab().learn(fleet(200, text="plain") + fleet(1, first=200, text="canary"))
    monkeypatch.setattr(job, "consolidate", lambda *_: 1 / 0)
    assert "canary" not in everything(lab.forget("episode", "run-200"))


def test_retention_drops_old_rows_and_experiences_and_leaves_the_lesson():
    lab = Lab(evidence_days=1, experience_days=2).learn(fleet(200, text="canary"))
    (rule,), kept = lab.memories(), lab.memories(kind="experience")
    lab.now = START + timedelta(days=1, minutes=100)
    assert lab.apply([RetentionSweep()]).counters.by_label("erased") == {"old_rows": 100}
    assert lab.memories(kind="experience") == kept

    lab.now = START + timedelta(days=3)
    lab.apply([RetentionSweep()]).learn(fleet(5, first=9_000))
    assert "canary" not in everything(lab)
    assert [memory["id"] for memory in lab.memories()] == [rule["id"]]
    assert lab.reasons(kept[0]) == ["expired"]
    assert {e.record.cause for e in lab.entries if isinstance(e.record, Gap)} == {"expired"}
