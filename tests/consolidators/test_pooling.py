"""Small topics learn together, within one tenant and audience."""

from dataclasses import replace
from datetime import timedelta

import pytest

from hardwon.consolidators.pooling import sample
from hardwon.schemas.erasure import AudienceChange, Erasure, RetentionSweep
from hardwon.schemas.messages import StreamKey
from tests.erasure.test_rederive import everything
from tests.support.fleets import START, fleet, split_outcomes
from tests.support.lab import Lab
from tests.support.trajectories import flags_of, repeats_its_query, retries

TOPICS = [f"shop-{number}" for number in range(8)]


def small_topics(topics=TOPICS, **fields):
    """Every topic uses the same ids, and none could learn alone."""
    return [episode for topic in topics for episode in retries(12, topic=topic, **fields)]


def test_small_topics_learn_one_lesson_together(hardwon, jsonl):
    assert hardwon("learn", jsonl(small_topics(TOPICS[:1])), "--json").lines[:-1] == []
    warning, summary = hardwon("learn", jsonl(small_topics()), "--json").lines
    assert (warning["kind"], warning["topic"], warning["topics"]) == ("warning", None, TOPICS)
    assert warning["evidence"]["with"]["episodes"] == sum(map(repeats_its_query, small_topics()))
    assert (summary["accepted"], summary["no_lesson"]) == (12 * 7, [])
    assert hardwon("recall", "--topic", "shop-3", "--json").lines == [warning]
    assert hardwon("recall", "--topic", "another", "--json").lines == []
    later = retries(20, topic="shop-3", first=100)
    assert [*map(bool, flags_of(hardwon, jsonl(later)))] == [*map(repeats_its_query, later)]
    story = hardwon("explain", warning["id"], "--json").summary
    assert any(map(repeats_its_query, story["episodes"]))
    assert (
        hardwon("check", jsonl(small_topics(first=50)), "--json").summary["verdict"] == "confirmed"
    )
    hardwon("retract", warning["id"], "--reason", "no")
    assert not any(flags_of(hardwon, jsonl(later)))


def test_a_rule_is_pooled_too_and_only_for_topics_that_have_its_step():
    episodes = [e for topic in TOPICS for e in fleet(18, topic=topic)]
    (rule,) = Lab().study(episodes + retries(15, share=0, topic="other")).memories()
    assert (rule["advice"], rule["topics"]) == ("Use `verify` before you finish", TOPICS)


def test_nothing_is_pooled_across_tenants_or_audiences():
    owners = [
        {"tenant": "a"},
        {"tenant": "b"},
        {},
        *({"team": t, "visibility": "team"} for t in "vwxyz"),
    ]
    episodes = [
        e for topic, own in zip(TOPICS, owners, strict=True) for e in small_topics([topic], **own)
    ]
    assert Lab().study(episodes).warnings() == []
    (private,) = Lab().study(small_topics(team="red", visibility="team")).memories(kind="warning")
    assert (private["team"], private["visibility"]) == ("red", "team")


def test_a_topic_in_which_it_is_no_mistake_is_left_out():
    polling = retries(60, topic="polling", repeat_works=1)
    (warning,) = Lab().study(small_topics() + polling).memories(kind="warning")
    assert warning["topics"] == TOPICS


def test_a_topic_that_has_its_own_lesson_is_not_told_twice():
    lab = Lab().learn(small_topics(TOPICS[:2]) + retries(150, topic="large"))
    found = sorted(lab.memories(kind="warning"), key=lambda memory: memory["topic"] or "")
    assert [(m["topic"], m.get("topics")) for m in found] == [(None, TOPICS[:2]), ("large", None)]
    lab.learn([e for topic in TOPICS[:2] for e in retries(150, topic=topic, first=12)])
    assert sorted(m["topic"] for m in lab.memories(kind="warning")) == ["large", *TOPICS[:2]]


def test_late_outcomes_reach_the_pool_and_count_once():
    bare, outcomes = split_outcomes(small_topics())
    lab = Lab().learn(bare)
    assert lab.memories(kind="warning")[0]["predicts"] == ["step_error"]
    (warning,) = lab.learn(outcomes).memories(kind="warning")
    assert warning["predicts"] == ["step_error", "failure"]
    assert warning["evidence"]["with"]["episodes"] == sum(map(repeats_its_query, bare))


def test_an_erasure_reaches_the_pools_copies_and_its_lessons():
    episodes = [e | {"task": f"{e['task']} for {e['agent']}-customer"} for e in small_topics()]
    lab = Lab().learn(episodes).forget("agent", "agent-1")
    (warning,) = lab.memories(kind="warning")
    kept = [episode for episode in episodes if episode["agent"] != "agent-1"]
    assert warning["evidence"]["with"]["episodes"] == sum(map(repeats_its_query, kept))
    assert "agent-1" not in everything(lab)
    assert lab.counters.by_label("erased")["episodes"] == len(episodes) - len(kept)


def test_retention_reaches_the_pools_copies():
    lab = Lab(evidence_days=1, experience_days=1).learn(small_topics(task_id="canary"))
    assert lab.warnings()
    lab.now = START + timedelta(days=3)
    assert "canary" not in everything(lab.apply([RetentionSweep()]))


def test_episodes_that_turn_out_to_be_private_leave_the_shared_pool():
    episodes = small_topics()
    lab, wide = Lab().learn(episodes), StreamKey("default", None, TOPICS[0])
    ids = [episode["id"] for episode in episodes[:12]]
    change = AudienceChange(episodes=ids, wide=wide, narrow=wide._replace(team="red"), writer=None)
    fields = {"id": "e", "tenant": "default", "name": "e", "by": "a late span", "at": lab.now}
    (warning,) = lab.apply([Erasure(what="episode", narrowing=change, **fields)]).memories(
        kind="warning"
    )
    assert warning["topics"] == TOPICS[1:]
    assert warning["evidence"]["with"]["episodes"] == sum(map(repeats_its_query, episodes[12:]))


@pytest.mark.parametrize("has_a_gap", [True, False])
def test_a_cited_id_never_passes_to_another_topics_episode(monkeypatch, has_a_gap):
    """An earlier version of the lesson would then seem to cite an episode that it never saw."""
    monkeypatch.setattr(sample, "_LIMITS", replace(sample._LIMITS, max_rows=12 * len(TOPICS)))
    lab = Lab().study(small_topics())
    first = [entry for entry in lab.entries if entry.record.kind == "experience"]
    if has_a_gap:
        lab.study(small_topics([f"other-{n}" for n in range(8)], first=100))
    later = [f"later-{n}" for n in range(8)]
    lab.study(small_topics(later))
    ids = {entry.memory_id for entry in first}
    assert ids
    assert [entry for entry in lab.entries if entry.memory_id in ids] == first
    (warning,) = lab.memories(kind="warning")
    assert warning["topics"] == later
