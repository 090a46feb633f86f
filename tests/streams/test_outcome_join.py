import json
import random
from datetime import timedelta

import pytest

from hardwon.schemas.access import Pin
from hardwon.schemas.erasure import RetentionSweep
from hardwon.schemas.messages import StreamKey
from hardwon.schemas.normalized import Writer, read_normalized
from hardwon.streams.processor import episode_store
from hardwon.streams.processor.episode_store import EpisodeStore, JoinBuffers
from tests.support.fleets import PLANTED, fleet, sides, split_outcomes, true_sides
from tests.support.lab import Lab

DEPLOYS = StreamKey("default", None, "deploys")


@pytest.fixture
def small_window(monkeypatch):
    monkeypatch.setattr(episode_store, "MAX_ROWS", 200)
    monkeypatch.setattr(episode_store, "_SEGMENT_BYTES", 20_000)


def api_key(name, *teams, admin=False):
    return Pin(teams=teams, writer=Writer(name, name, teams, admin))


def episode(id="a", **fields):
    return {"id": id, "topic": "deploys", "task": "Ship", "time": "2026-01-02T00:00:00Z"} | fields


def report(outcome, id="a", **fields):
    return {"type": "outcome", "episode": id, "topic": "deploys", "outcome": outcome} | fields


def outcomes(lab):
    episodes = (read_normalized(row) for _, row in EpisodeStore(lab.state, DEPLOYS).read())
    return {episode.id: episode.outcome for episode in episodes}


def buffered(lab):
    return [len(table) for table in JoinBuffers.of(lab.state, None)]


def test_10_500_episodes_and_only_then_their_outcomes(hardwon, jsonl):
    bare, reports = split_outcomes(fleet(10_500))
    hardwon("learn", jsonl(bare))
    assert hardwon("status", "--json").summary["hardwon_unjoined"]["episodes"] == 10_500
    *memories, summary = hardwon("learn", jsonl(reports), "--json").lines
    assert (summary["joined"], summary["unmatched"], summary["dropped"]) == (10_500, 0, 0)
    (rule,) = (memory for memory in memories if memory["rule"])
    assert rule["rule"]["behaviour"] == PLANTED
    assert 10_000 <= sum(side["episodes"] for side in sides(rule).values()) <= 10_500
    assert rule["evidence"]["effect"] == pytest.approx(0.6, abs=0.03)
    assert hardwon("status", "--json").summary["hardwon_unjoined"]["episodes"] == 0


def test_large_episodes_of_which_only_the_older_half_is_judged(monkeypatch):
    monkeypatch.setattr(episode_store, "_MAX_BYTES", 320_000)
    bare, reports = split_outcomes(episodes := fleet(340, context={"notes": "x" * 1_700}))
    (rule,) = Lab().learn(bare).learn(reports[:150]).memories()
    assert sides(rule) == true_sides(episodes[:150])


@pytest.mark.parametrize("seed", range(4))
def test_any_order_and_batching_gives_each_episode_its_outcome(seed, small_window):
    bare, reports = split_outcomes(episodes := fleet(600))
    rng, lab = random.Random(seed), Lab()
    records = rng.sample(bare + reports, 1_200)
    for start in range(0, 1_200, size := rng.choice([70, 500])):
        lab.study(records[start : start + size])
    truth = {e["id"]: e["outcome"]["success"] for e in episodes}
    latest = [record["id"] for record in records if "id" in record][-200:]
    read = {id: outcome.success for id, outcome in outcomes(lab).items()}
    assert read == {id: truth[id] for id in {*latest, *read}}
    assert 200 < len(read) <= 220  # The rest are the sample of older episodes.
    assert (lab.counters.by_label("joins"), buffered(lab)) == ({"joined": 600}, [0, 0, 0])
    assert lab.state.count("judged/") <= 400


def test_failures_that_are_reported_late_are_not_mined_without_the_successes(small_window):
    episodes = fleet(150)
    failures = [e for e in episodes if not e["outcome"]["success"]]
    bare, reports = split_outcomes(failures)
    first = [bare[0], *(e for e in episodes if e not in failures), *bare[1:]]
    lab = Lab().study(first).study(split_outcomes(fleet(600, first=150))[0]).study(reports)
    assert sides(lab.memories()[0]) == true_sides(episodes)


@pytest.mark.parametrize(
    ("inline", "day", "score"),
    [({"score": 1}, 1, 1), ({"score": 1}, 3, 0), ({"note": "sent"}, 1, 0)],
)
@pytest.mark.parametrize("order", [1, -1])
def test_the_latest_judgement_wins_whichever_came_first(inline, day, score, order):
    records = [episode(outcome=inline), report({"score": 0}, time=f"2026-01-0{day}T00:00:00Z")]
    assert outcomes(Lab().study(records[::order]))["a"].score == score


def test_named_scores_add_to_a_verdict():
    lab = Lab().study([episode(), report({"success": True}), report({"scores": {"tone": 1}})])
    outcome = outcomes(lab.study([report({"scores": {"depth": 2}})]))["a"]
    assert (outcome.success, outcome.scores) == (True, {"tone": 1, "depth": 2})


def test_a_wait_ends_after_a_week_and_what_is_dropped_is_counted(small_window):
    lab = Lab().study([episode("old"), report({"success": True}, "nobody")])
    lab.study(fleet(600)).study([episode("recent")])
    for days, left in [(6, [2, 1, 0]), (2, [0, 0, 0])]:
        lab.now += timedelta(days=days)
        assert buffered(lab.apply([RetentionSweep()])) == left
    lab.study([report({"success": True}, "old"), report({"success": True}, "recent")])
    assert outcomes(lab)["recent"].success
    assert lab.counters.by_label("joins") == {"never_judged": 2, "joined": 1}
    assert lab.counters.by_label("dropped") == {"unmatched_outcome": 1, "late_outcome": 1}
    assert not lab.state.has("timers/")


def test_learn_and_status_name_outcomes_that_match_no_episode(hardwon, jsonl):
    bare, reports = split_outcomes(fleet(30))
    output = hardwon("learn", jsonl(bare + [r | {"topic": "Deploys"} for r in reports])).out
    assert "topic 'Deploys': 30 outcomes with no episode yet" in " ".join(output.split())
    assert "30 outcomes, 30 episodes" in hardwon("status").out


def test_episodes_that_no_job_saw_are_counted(small_window):
    assert Lab().study(fleet(500)).counters.by_label("skipped") == {"episodes_beyond_a_job": 300}


def test_an_erasure_reaches_the_join_buffers(small_window):
    named = [episode("a", task="Call Alice Smith"), episode("b", agent="rogue")]
    lab = Lab().study([*named, report({"note": "for Alice Smith"}, "nobody")]).study(fleet(600))
    lab.forget("subject", "Alice Smith").forget("agent", "rogue")
    stored = b"".join(EpisodeStore(lab.state, DEPLOYS))
    assert b"run-599" in stored
    assert b"Alice" not in stored
    assert b"rogue" not in stored


def test_retention_reaches_the_join_buffers(small_window):
    lab = Lab(evidence_days=30).study([episode()]).study(fleet(600)).apply([RetentionSweep()])
    assert (buffered(lab), any(EpisodeStore(lab.state, DEPLOYS))) == ([0, 0, 0], False)


@pytest.mark.parametrize(
    ("sender", "is_allowed"),
    [
        (api_key("a2", "a"), True),
        (api_key("both", "a", "b"), True),
        (api_key("boss", "b", admin=True), True),
        (None, True),
        (api_key("b1", "b"), False),
        (api_key("nobody's"), False),
    ],
)
@pytest.mark.parametrize("inline", [None, {"success": True}])
@pytest.mark.parametrize("is_early", [False, True])
def test_only_its_own_team_or_an_admin_may_judge_an_episode(sender, is_allowed, inline, is_early):
    sent = [([episode(outcome=inline)], api_key("a1", "a")), ([report({"success": False})], sender)]
    lab = Lab()
    for records, pin in sent[:: -1 if is_early else 1]:
        lab.study(records, pin)
    outcome = outcomes(lab)["a"]
    assert (outcome is not None and outcome.success is False) == is_allowed
    assert lab.counters.by_label("dropped") == ({} if is_allowed else {"forbidden_outcome": 1})
    if is_allowed:
        assert outcome.writer == (sender and sender.writer)


def test_a_foreign_outcome_cannot_displace_the_own_teams_while_both_wait():
    lab = Lab().study([report({"success": True})], api_key("a1", "a"))
    lab.study([report({"success": False}, time="2026-05-01T00:00:00Z")], api_key("b1", "b"))
    assert outcomes(lab.study([episode()], api_key("a1", "a")))["a"].success is True


def test_a_key_cannot_sign_as_another():
    claimed = {"writer": {"id": "boss", "name": "boss", "admin": True}}
    lab = Lab().study([episode()], api_key("a1", "a"))
    lab.study([report({"success": False} | claimed, **claimed)], api_key("b1", "b"))
    assert outcomes(lab)["a"] is None


@pytest.mark.parametrize(
    "future", [episode(outcome={"success": False}), report({"success": False})]
)
def test_a_future_time_cannot_win(future):
    lab = Lab().study([future | {"time": "9999-01-01T00:00:00Z"}, episode()])
    assert outcomes(lab.study([report({"success": True})]))["a"].success is True


def test_check_joins_outcomes_that_follow_all_their_episodes(hardwon, jsonl, small_window):
    hardwon("learn", jsonl(fleet(200)))
    bare, reports = split_outcomes(fleet(700, seed=1))
    checked = json.dumps(hardwon("check", jsonl(bare + reports), "--json").lines)
    assert '"verdict": "confirmed"' in checked
