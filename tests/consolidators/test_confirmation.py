"""Every episode counts, however long the stream, and most jobs read none of them."""

import random
from copy import deepcopy
from datetime import timedelta
from functools import cache

import pytest

from hardwon.consolidators.confirmation import segments
from hardwon.schemas.access import Pin
from hardwon.schemas.erasure import RetentionSweep
from hardwon.schemas.normalized import Writer
from hardwon.streams.processor import feature_store
from tests.support.fleets import START, fleet, sides, simulate, some_of, split_outcomes, true_sides
from tests.support.lab import Lab

COUNT = 23_000
"""Over twice as many episodes as a stream keeps."""


@cache
def long_stream():
    episodes = fleet(COUNT, 0.3)
    return Lab().learn(episodes), episodes


def copy_of_long_stream(**policy):
    lab, episodes = long_stream()
    return lab.copy(**policy), deepcopy(episodes)


def report(episode, success):
    outcome = {"success": success}
    return {"type": "outcome", "episode": episode["id"], "topic": "deploys", "outcome": outcome}


def test_every_episode_is_counted_and_the_effect_is_from_those_that_discovery_did_not_see():
    lab, episodes = long_stream()
    (rule,) = lab.memories()
    low, high = rule["evidence"]["interval"]
    assert sides(rule) == true_sides(episodes)
    assert (rule["evidence"]["confirmed"], low < 0.3 < high, high - low < 0.05) == (True,) * 3
    assert (rule["evidence"]["agents"], rule["evidence"]["tasks"]) == (4, 12)
    assert lab.counters.by_label("skipped") == {"episodes_only_confirmed": COUNT - 10_000 - 1_722}


def test_the_runs_that_made_a_rule_do_not_inflate_its_effect():
    lab = Lab().study(fleet(300, 0.5))
    (rule,) = lab.study(later := fleet(1_400, 0.36, first=300)).memories()
    one, other = (side["successes"] / side["episodes"] for side in true_sides(later).values())
    assert sum(side["episodes"] for side in sides(rule).values()) == 1_700
    assert rule["evidence"]["effect"] == pytest.approx(one - other, abs=0.01)


def test_a_job_after_one_new_episode_reads_none_and_counts_it():
    lab, episodes = copy_of_long_stream()
    (rule,) = lab.learn(more := fleet(1, first=COUNT)).memories()
    assert (lab.counters["jobs"], lab.counters["discoveries"]) == (1, 0)
    assert sides(rule) == true_sides(episodes + more)


def test_a_correction_reaches_an_episode_whose_text_is_gone_unless_its_writer_may_not():
    lab, episodes = copy_of_long_stream()
    for episode in (corrected := episodes[2_000:2_050] + episodes[-2_050:-2_000]):
        episode["outcome"]["success"] = not episode["outcome"]["success"]
    lab.learn(report(e, e["outcome"]["success"]) for e in corrected)
    outsider = Pin(teams=("sales",), writer=Writer("sales", "sales", ("sales",)))
    lab.study([report(e, True) for e in episodes[3_000:3_050]], outsider)
    assert sides(lab.memories()[0]) == true_sides(episodes)
    assert lab.counters.by_label("dropped") == {"forbidden_outcome": 50}


def test_outcomes_count_however_late_or_early_they_come():
    lab, episodes = copy_of_long_stream()
    bare, reports = split_outcomes(more := fleet(12_000, 0.3, first=COUNT))
    lab.stream(reports[:100]).learn(bare).learn(reports[100:])
    assert sides(lab.memories()[0]) == true_sides(episodes + more)


def test_erased_episodes_leave_the_counts_though_their_text_was_gone():
    lab, episodes = copy_of_long_stream()
    lab.forget("episode", episodes.pop(2_345)["id"])
    assert sides(lab.memories()[0]) == true_sides(episodes)
    (rule,) = lab.forget("agent", "agent-2").memories()
    left = [episode for episode in episodes if episode["agent"] != "agent-2"]
    assert (sides(rule), rule["evidence"]["agents"]) == (true_sides(left), 3)
    assert lab.counters.by_label("erased")["episodes"] == COUNT - len(left)


def test_expired_episodes_leave_the_counts():
    lab, episodes = copy_of_long_stream(evidence_days=1)
    lab.now = START + timedelta(days=1, minutes=4_321)
    lab.apply([RetentionSweep()]).learn(more := fleet(1, first=COUNT))
    assert sides(lab.memories()[0]) == true_sides(episodes[4_321:] + more)


def test_the_state_stops_growing_at_the_horizon(monkeypatch):
    monkeypatch.setattr(feature_store, "HORIZON_ROWS", 10_000)
    lab, episodes = copy_of_long_stream()
    lab.learn(more := fleet(1, first=COUNT))
    assert (lab.state.count("features/"), lab.state.count("sums/")) == (14, 2)
    assert sides(lab.memories()[0]) == true_sides(episodes[10_000:] + more)
    assert 250 < lab.state.count("sampled/") <= 1_000


def test_a_burst_of_retries_counts_once():
    lab, episodes = copy_of_long_stream()
    (first,) = fleet(1, first=COUNT)
    lab.learn(first | {"id": f"retry-{number}"} for number in range(20))
    assert sides(lab.memories()[0]) == true_sides([*episodes, first])


def test_a_new_tool_starts_discovery_long_before_the_stream_has_grown():
    def behave(chance, task, agent):
        steps = ["build", *some_of(chance, "lint", "verify", "notify", "hurry"), "ship"]
        return steps, 0.5 + 0.3 * ("verify" in steps) - 0.3 * ("hurry" in steps)

    lab, _ = copy_of_long_stream()
    assert "Avoid `hurry`" in lab.learn(simulate(1_000, behave, first=COUNT)).advice()


def test_an_effect_that_changes_too_little_for_an_alarm_is_counted_from_its_change():
    lab = Lab().stream(fleet(20_000, 0.2))
    (rule,) = lab.learn(later := fleet(20_000, 0.33, first=20_000)).memories()
    assert sides(rule) == true_sides(later)
    assert rule["evidence"]["effect"] == pytest.approx(0.33, abs=0.02)


def test_a_grown_stream_ends_the_same_however_it_is_batched():
    episodes = fleet(2_400, 0.3) + fleet(300, -0.4, first=2_400)
    whole, in_parts, chance = Lab().learn(episodes), Lab(), random.Random(0)
    while episodes:
        in_parts.stream(episodes[: (size := chance.randint(1, 150))])
        episodes = episodes[size:]
    assert whole.counters.by_label("jobs")["surprise"] >= 1
    assert in_parts.flush().entries == whole.entries


def test_a_hold_out_is_counted_over_all_episodes():
    lab, _ = copy_of_long_stream()
    reference = [f"{lab.memories()[0]['id']}@1"]

    def behave(chance, task, agent):
        is_served = chance.random() < 0.5
        verifies = is_served or chance.random() < 0.5
        fields = {"used_memories" if is_served else "withheld_memories": reference}
        steps = ["build", *some_of(chance, "lint", "notify"), *["verify"] * verifies, "ship"]
        return steps, 0.65 if verifies else 0.35, fields

    (rule,) = lab.learn(trial := simulate(3_000, behave, first=COUNT)).memories()
    usage, served = rule["evidence"]["usage"], sum("used_memories" in e for e in trial)
    assert (lab.counters["discoveries"], rule["evidence"]["grade"]) == (0, "trial")
    assert (usage["served"]["episodes"], usage["withheld"]["episodes"]) == (served, 3_000 - served)
    assert usage["interval"][0] < 0.15 < usage["interval"][1]


def test_the_name_of_an_erased_subject_is_in_no_probe_or_header():
    def behave(chance, task, agent):
        steps = ["build", *some_of(chance, "page_quillfeather", "verify")]
        outcome = {"success": chance.random() < 0.5, "scores": {"pleased Quillfeather": 1}}
        return steps, 0, {"outcome": outcome, "context": {"Quillfeather": task % 2}}

    def copies():
        stored = {name: lab.state.get(name) for name in lab.state.keys("")}
        frames = (value[9:] for name, value in stored.items() if name.startswith("features/"))
        headers = [h for frame in frames for h in segments.from_bytes(frame)["header"].unique()]
        (tracked,) = (value for name, value in stored.items() if name.startswith("tracked/"))
        return [b"Quillfeather" in tracked, any("Quillfeather" in header for header in headers)]

    lab = Lab().study(simulate(1_600, behave))
    assert copies() == [True, True]
    lab.forget("subject", "Quillfeather")
    assert copies() == [False, False]
