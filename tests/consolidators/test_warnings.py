"""How a warning is earned, which traps it avoids, and how it ends."""

import pytest

from tests.consolidators.test_writers import by, shared
from tests.support.fleets import fleet, simulate
from tests.support.lab import Lab
from tests.support.trajectories import NOT_FOUND, call, code, repeats_its_query, retries

REPEAT = "Do not repeat a call that has already failed in this run; change the call"


def test_a_repeated_failure_is_one_warning_with_counted_evidence():
    episodes = retries(300)
    lab = Lab().learn(episodes)
    (warning,) = lab.memories(kind="warning")
    assert (warning["advice"], warning["predicts"]) == (REPEAT, ["step_error", "failure"])
    assert warning["statement"].startswith(f"{REPEAT}: 100% of such calls failed")
    flagged = [episode for episode in episodes if repeats_its_query(episode)]
    wins = sum(episode["outcome"]["success"] for episode in flagged)
    assert warning["evidence"]["with"] == {"episodes": len(flagged), "successes": wins}
    assert lab.advice() == []


def test_a_warning_about_steps_needs_no_outcome():
    episodes = [episode | {"outcome": None} for episode in retries(200)]
    (warning,) = Lab().study(episodes).memories(kind="warning")
    assert (warning["predicts"], warning["rule"]["target"]) == (["step_error"], "step_error")


def test_where_nobody_chose_otherwise_only_the_mistake_is_told():
    assert Lab().study(retries(200, share=1)).warnings() == [REPEAT.partition(";")[0]]


def test_a_retry_that_often_works_is_no_warning():
    assert Lab().study(retries(400, repeat_works=0.6)).warnings() == []


def test_the_one_error_that_passes_is_named_as_an_exception():
    def behave(chance, task, agent):
        error, key = chance.choice(["busy now", "no key", "bad key", "no access"]), code(chance)
        repeats = chance.random() < 0.5
        fails = repeats and error != "busy now"
        again = call("get", error * fails, key=key if repeats else code(chance))
        return [call("get", error, key=key), again, "log", "end"], 0.5

    (advice,) = Lab().study(simulate(500, behave)).warnings()
    assert 'has already failed in this run, unless the error was "busy now"' in advice


def test_what_only_long_runs_get_round_to_is_no_warning():
    def behave(chance, task, agent):
        fails = chance.random() < 0.5
        pages = [n if n < 5 or chance.random() < 0.7 else n - 1 for n in range(12 if fails else 4)]
        return [call("read", result=code(chance), page=page) for page in pages], 0.9 * (not fails)

    lab = Lab().study(simulate(600, behave))
    assert [text for text in lab.warnings() + lab.advice() if "again" in text] == []


@pytest.mark.parametrize("field", ["task", "agent"])
def test_a_habit_of_hard_tasks_or_of_a_weak_agent_is_no_warning(field):
    def behave(chance, task, agent):
        is_doomed = task < 5 if field == "task" else agent == 0
        first = call("read", page=chance.randrange(999))
        repeats = chance.random() < (0.8 if is_doomed else 0.01)
        return [first, first if repeats else call("read", page=0)], 0.02 if is_doomed else 0.8

    assert Lab().study(simulate(600, behave)).warnings() == []


def test_a_few_tasks_cannot_earn_one():
    def behave(chance, task, agent):
        first, repeats = (
            call("read", page=chance.randrange(999)),
            task < 2 and chance.random() < 0.5,
        )
        return [first, first if repeats else call("read", page=0)], 0.8 * (not repeats)

    assert Lab().study(simulate(600, behave)).warnings() == []


def test_a_plain_rule_is_not_told_again_as_a_warning():
    def behave(chance, task, agent):
        steps = chance.sample(["unlock", "sign"], 2)
        return steps, 0.9 if steps[0] == "unlock" else 0.1

    lab = Lab().learn(simulate(300, behave))
    assert (len(lab.advice()), lab.warnings()) == (1, [])


def test_it_is_withdrawn_when_it_stops_holding_and_comes_back_as_itself():
    lab = Lab().learn(retries(300))
    (warning,) = lab.memories(kind="warning")
    assert lab.learn(retries(40, repeat_works=1, first=300)).warnings() == []
    assert lab.reasons(warning)[-1] == "faded"
    (again,) = lab.learn(retries(300, first=340)).memories(kind="warning")
    assert again["id"] == warning["id"]


def test_a_fleet_that_obeys_keeps_it_until_nothing_shows_that_it_holds():
    lab = Lab().learn(retries(300))
    (warning,) = lab.memories(kind="warning")
    assert lab.learn(retries(500, share=0, first=300)).warnings() == [REPEAT]
    assert lab.learn(retries(600, share=0, first=800)).warnings() == []
    assert lab.reasons(warning)[-1] == "stale"
    assert lab.learn(retries(30, first=1400)).warnings() == [REPEAT]


def test_it_is_withdrawn_when_those_who_heed_it_do_no_better():
    def behave(chance, task, agent):
        return [call("query", NOT_FOUND, table=code(chance)) for _ in range(2)] + [
            "log",
            "report",
        ], 0

    lab = Lab().learn(retries(300))
    assert lab.learn(simulate(300, behave, first=300)).warnings() == []


def test_one_writer_can_neither_make_nor_end_one():
    honest = shared(retries(200, share=0), "alice", "bob")
    assert Lab().study(honest + by("mallory", retries(200, first=200))).warnings() == []
    lab = Lab().learn(shared(retries(300), "alice", "bob"))
    assert lab.learn(by("mallory", retries(100, repeat_works=1, first=300))).warnings() == [REPEAT]


def test_a_retracted_warning_comes_back_in_no_form():
    lab = Lab().learn(retries(200))
    lab.rule("retract", lab.memories(kind="warning")[0]).learn(retries(300, first=200))
    assert [text for text in lab.warnings() + lab.advice() if "failed" in text] == []


def test_the_lesson_that_would_gain_most_comes_first(hardwon, jsonl):
    def behave(chance, task, agent):
        rare, common = chance.random() < 0.1, chance.random() < 0.5
        return ["go", *["force"] * rare, *["guess"] * common], 0.95 - 0.55 * rare - 0.35 * common

    hardwon("learn", jsonl(simulate(900, behave)))
    for command in (["list"], ["recall", "--topic", "deploys"]):
        first, second = hardwon(*command, "--json").lines[:2]
        assert (first["advice"], second["advice"]) == ("Avoid `guess`", "Avoid `force`")
        assert first["gain"] == pytest.approx(0.5 * 0.35, abs=0.04)


def test_check_tests_a_warning_by_its_precision(hardwon, jsonl):
    hardwon("learn", jsonl(retries(200)))
    same, mended = (retries(200, first=200, repeat_works=share) for share in (0, 1))
    verdicts = [hardwon("check", jsonl(e), "--json").summary["verdict"] for e in (same, mended)]
    assert verdicts[0] == "confirmed"
    assert verdicts[1] in ("other_sign", "contradicted")


def test_a_dip_that_passes_gives_the_rule_back_with_all_its_evidence():
    lab = Lab().learn(fleet(200, effect=0.5))
    (rule,) = lab.memories()
    assert lab.learn(fleet(150, effect=-0.05, first=200)).memories() == []
    (again,) = lab.learn(fleet(400, effect=0.5, first=350)).memories()
    assert again["id"] == rule["id"]
    assert sum(again["evidence"][side]["episodes"] for side in ("with", "without")) == 750


def test_a_topic_whose_rule_was_withdrawn_says_so(hardwon, jsonl):
    rule, _ = hardwon("learn", jsonl(fleet(200)), "--json").lines
    (topic,) = hardwon("learn", jsonl(fleet(300, effect=0, first=200)), "--json").summary[
        "no_lesson"
    ]
    assert "was withdrawn because the latest episodes" in topic["why"]
    assert rule["id"] in topic["why"]
