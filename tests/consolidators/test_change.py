"""Rules are withdrawn when they stop holding, and only then."""

import random

import pytest

from hardwon.streams.processor import episode_store
from tests.support.fleets import fleet, obedient_fleet, simulate, some_of, split_outcomes
from tests.support.lab import Lab


def episodes_until_withdrawn(lab, later, together=1):
    (rule,) = lab.memories()
    for start in range(0, len(later), 25 * together):
        lab.stream(later[start : start + 25 * together])
        if rule["id"] not in [memory["id"] for memory in lab.memories()]:
            return start // together + 25
    return None


@pytest.mark.parametrize("outcomes_apart", [False, True])
def test_surprise_brings_mining_forward(outcomes_apart):
    lab, later = Lab().stream(fleet(1400)), fleet(200, effect=-0.6, first=1400)
    if outcomes_apart:
        later = [record for pair in zip(*split_outcomes(later), strict=True) for record in pair]
    counted = lab.counters.by_label("jobs")["count"]
    assert episodes_until_withdrawn(lab, later, 1 + outcomes_apart) <= 75
    assert lab.counters.by_label("jobs")["count"] == counted


def test_a_steady_stream_is_seldom_surprised():
    lab = Lab().stream(fleet(3000, effect=0.3))
    assert lab.advice() == ["Use `verify` before you finish"]
    jobs = lab.counters.by_label("jobs")
    assert jobs.get("surprise", 0) <= jobs["count"] / 4


def test_jobs_and_memories_do_not_depend_on_how_rows_are_batched():
    episodes = fleet(400) + fleet(200, effect=-0.6, first=400)
    whole, in_parts, chance = Lab().stream(episodes), Lab(), random.Random(0)
    while episodes:
        size = chance.randint(1, 40)
        in_parts.stream(episodes[:size])
        episodes = episodes[size:]
    assert whole.counters.by_label("jobs")["surprise"] >= 1
    assert in_parts.entries == whole.entries


def test_a_faded_rule_is_retired_and_neither_it_nor_its_shadow_returns_on_old_evidence():
    def period(count, effect, first=0):
        def behave(chance, task, agent):
            verifies = chance.random() < 0.5
            logs = verifies == (chance.random() < 0.9)
            return ["build", *["verify"] * verifies, *["log"] * logs], 0.5 + effect * (
                verifies - 0.5
            )

        return simulate(count, behave, first=first)

    lab = Lab().learn(period(1000, 0.6))
    (rule,) = lab.memories()
    assert lab.learn(period(500, 0, first=1000)).memories() == []
    assert lab.reasons(rule)[-1] == "faded"
    (back,) = lab.learn(period(400, 0.6, first=1500)).memories()
    assert (back["id"], "reinstated" in lab.reasons(rule)) == (rule["id"], True)


def test_a_weakened_rule_shows_what_it_is_worth_now():
    lab = Lab().learn(fleet(600, effect=0.8))
    (old,) = lab.memories()
    (new,) = lab.learn(fleet(900, effect=0.35, first=600)).memories()
    assert new["id"] == old["id"]
    assert new["evidence"]["effect"] == pytest.approx(0.35, abs=0.1)


def test_an_obeyed_rule_outlives_its_comparison_group_and_is_still_watched(monkeypatch):
    monkeypatch.setattr(episode_store, "MAX_ROWS", 500)
    lab = Lab().learn(fleet(300))
    (rule,) = lab.memories()
    for first in range(300, 1300, 50):
        (held,) = lab.learn(obedient_fleet(50, 0.8, first=first)).memories()
        assert held["id"] == rule["id"]
    assert episodes_until_withdrawn(lab, obedient_fleet(200, 0.2, first=1300)) <= 75
    assert lab.reasons(rule)[-1] == "faded"


def test_a_bad_spell_for_everyone_does_not_count_against_a_rule():
    def behave(chance, task, agent):
        steps = ["build", *some_of(chance, "lint", "verify", "notify"), "ship"]
        return steps, 0.45 if "verify" in steps else 0.05

    lab = Lab().learn(simulate(500, lambda *a: (lambda s, odds: (s, odds + 0.45))(*behave(*a))))
    assert episodes_until_withdrawn(lab, simulate(400, behave, first=500)) is None


def in_trial(memory, count, is_the_cause):
    """Left alone, agents verify when they are careful. Served the rule, they all do."""
    reference = [f"{memory['id']}@1"] if memory else []

    def behave(chance, task, agent):
        is_careful, is_served = chance.random() < 0.5, bool(memory) and chance.random() < 0.7
        verifies = is_careful or is_served
        fields = {"used_memories" if is_served else "withheld_memories": reference}
        odds = 0.85 if (verifies if is_the_cause else is_careful) else 0.15
        return ["build", *some_of(chance, "lint", "notify"), *["verify"] * verifies], odds, fields

    return simulate(count, behave, first=1000 if memory else 0)


def test_a_hold_out_earns_the_grade_trial():
    lab = Lab().learn(in_trial(None, 200, is_the_cause=True))
    (tested,) = lab.memories()
    (proven,) = lab.learn(later := in_trial(tested, 300, is_the_cause=True)).memories()
    assert (tested["evidence"]["grade"], proven["evidence"]["grade"]) == ("tested", "trial")
    usage, served = proven["evidence"]["usage"], sum("used_memories" in e for e in later)
    assert (usage["served"]["episodes"], usage["followed"]) == (served, served)
    assert usage["withheld"]["episodes"] == 300 - served
    assert usage["effect"] == pytest.approx(0.35, abs=0.15)
    assert [link["type"] for link in tested["links"] + proven["links"]] == [
        "correlates_with",
        "causes",
    ]


def test_use_without_a_hold_out_is_counted_and_is_no_trial():
    lab = Lab().learn(fleet(200))
    (rule,) = lab.memories()
    (used,) = lab.learn(fleet(100, first=200, used_memories=[f"{rule['id']}@2"])).memories()
    usage = used["evidence"]["usage"]
    assert (used["evidence"]["grade"], usage["served"]["episodes"]) == ("tested", 100)
    assert (
        usage["followed"]
        == used["evidence"]["with"]["episodes"] - rule["evidence"]["with"]["episodes"]
    )


def test_a_trial_exposes_a_hidden_confounder_for_good():
    lab = Lab().learn(in_trial(None, 300, is_the_cause=False))
    (rule,) = lab.memories()
    assert lab.learn(in_trial(rule, 900, is_the_cause=False)).memories() == []
    assert lab.reasons(rule)[-1] in ("refuted", "faded")
    unprompted = [e | {"id": f"later-{e['id']}"} for e in in_trial(None, 600, is_the_cause=False)]
    assert lab.learn(unprompted).memories() == []
