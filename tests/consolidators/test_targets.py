"""Lessons about a score, a step going through, the number of steps and cost."""

import pytest

from tests.support.fleets import fleet, simulate, some_of
from tests.support.lab import advice, lessons


def bash(command, error=None):
    return {"action": "bash", "args": {"command": command}, "error": error}


def without_outcomes(count, behave):
    return simulate(count, lambda *arguments: (behave(*arguments), 0), outcome=None)


def test_a_score_is_learned_from_with_a_mean_for_each_side():
    def behave(chance, task, agent):
        steps = ["draft", *some_of(chance, "cite", "polish")]
        return steps, 0, {"outcome": {"score": chance.gauss(70 if "cite" in steps else 55, 10)}}

    episodes = simulate(300, behave)
    (lesson,) = lessons(episodes)
    assert (lesson["rule"]["target"], lesson["rule"]["effect"]) == ("score", "helps")
    scores = [e["outcome"]["score"] for e in episodes if {"action": "cite"} in e["steps"]]
    assert lesson["evidence"]["with"]["mean"] == pytest.approx(sum(scores) / len(scores), abs=0.01)
    assert lesson["evidence"]["effect"] == pytest.approx(15, abs=3)


def test_a_lesson_that_shows_in_every_target_is_one_memory():
    episodes = fleet(400)
    for episode in episodes:
        success = episode["outcome"]["success"]
        episode["outcome"]["score"] = float(success)
        episode["metrics"] = {"cost": 1.0 if success else 3.0}
    assert [lesson["rule"]["target"] for lesson in lessons(episodes)] == ["success"]


def test_a_command_that_never_works_is_told_with_what_does_and_needs_no_outcome():
    def behave(chance, task, agent):
        suite = f"spec/unit_{chance.randrange(999)}.rb"
        steps = [bash(f"cat lib/f{chance.randrange(99)}.rb"), bash(f"grep x{task} lib")]
        if chance.random() < 0.7:
            steps += [bash(f"rspec {suite}", "sh: rspec: command not found"), bash("ls script")]
        return [
            *steps,
            bash(f"script/check {suite}", "2 examples failed" * (chance.random() < 0.2)),
        ]

    (lesson,) = lessons(without_outcomes(60, behave))
    assert lesson["statement"].startswith(
        'In `bash`, do not run a command with "rspec" (the usual error is "command not found"); '
        'use "script/check" instead: '
    )
    assert (lesson["rule"]["target"], lesson["evidence"]["with"]["successes"]) == ("step_error", 0)
    assert lesson["pitfall"]["error"] == "command not found"
    assert "phrase:script/check" in lesson["concepts"]


def test_a_test_that_fails_until_the_work_is_done_is_not_blamed():
    def behave(chance, task, agent):
        edits = [bash(f"sed s/a/b/ f{chance.randrange(99)}") for _ in range(3)]
        check = f"verify case{task}"
        return [step for edit in edits for step in (bash(check, "assertion failed"), edit)] + [
            bash(check)
        ]

    assert lessons(without_outcomes(80, behave)) == []


def test_an_action_that_merely_fails_more_than_another_is_no_lesson():
    def behave(chance, task, agent):
        return ["read", {"action": "fetch", "error": "timed out" * (chance.random() < 0.4)}]

    assert lessons(without_outcomes(400, behave)) == []


def test_an_argument_that_lets_a_step_through_is_learned():
    def behave(chance, task, agent):
        size = chance.choice([10, 100, 1000])
        error = "too large" * (chance.random() < (0.6 if size == 1000 else 0.1))
        return [{"action": "export", "args": {"rows": size}, "error": error}]

    assert advice(without_outcomes(300, behave)) == [
        'When you call `export`, do not set `rows` to 1000 (the usual error is "too large")'
    ]


def test_a_flag_is_compared_within_its_command():
    def behave(chance, task, agent):
        flags = some_of(chance, "--offline", "--quiet")
        error = "no route" * (chance.random() < (0.05 if "--offline" in flags else 0.6))
        build = bash(" ".join(["cargo", f"b{chance.randrange(99)}", *flags]), error)
        return [bash(f"cat f{chance.randrange(99)}"), build]

    assert advice(without_outcomes(300, behave)) == [
        'In `bash` with "cargo" in `command`, use "--offline"'
    ]


def test_what_lets_a_retry_through_is_learned():
    def behave(chance, task, agent):
        if chance.random() < 0.5:
            return ["call"]
        between = some_of(chance, "refresh_token", "wait")
        error = "token expired" * (chance.random() < (0.1 if "refresh_token" in between else 0.9))
        return [
            {"action": "call", "error": "token expired"},
            *between,
            {"action": "call", "error": error},
        ]

    (lesson,) = lessons(without_outcomes(300, behave))
    assert lesson["statement"].startswith(
        'After the error "token expired" from `call`, use `refresh_token`'
    )
    assert lesson["rule"]["target"] == "step_error"


def test_a_step_that_saves_steps_is_learned():
    def behave(chance, task, agent):
        index = some_of(chance, "read_index")
        return [*index, *["open"] * chance.randint(1, 3 if index else 12), "answer"], 0.6

    (lesson,) = lessons(simulate(300, behave))
    assert lesson["statement"].startswith("Use `read_index`")
    assert lesson["rule"]["target"] == "steps"
    assert lesson["evidence"]["effect"] == pytest.approx(-3.5, abs=1)


def test_a_step_that_leads_to_a_detour_is_learned():
    def behave(chance, task, agent):
        browse = some_of(chance, "browse")
        return [*browse, *["open"] * chance.randint(1, 14 if browse else 4), "answer"], 0.6

    assert advice(simulate(300, behave)) == ["Avoid `browse`"]


def priced(price_of, odds_of=lambda model: 0.6, metric="cost"):
    def behave(chance, task, agent):
        model = chance.choice(["small", "large"])
        cost = price_of[model] * chance.lognormvariate(0, 0.4)
        return (
            [{"action": "ask", "args": {"model": model}}],
            odds_of(model),
            {"metrics": {metric: cost}},
        )

    return simulate(300, behave)


def test_a_cheaper_choice_is_learned():
    (lesson,) = lessons(priced({"small": 0.1, "large": 0.3}))
    assert lesson["statement"].startswith('Use `model` = "small" when you call `ask`')
    assert lesson["rule"]["target"] == "cost"
    assert lesson["evidence"]["effect"] == pytest.approx(-0.21, abs=0.04)


def test_a_saving_that_costs_success_is_not_advised():
    episodes = priced({"small": 0.1, "large": 0.3}, {"small": 0.48, "large": 0.72}.get)
    assert "cost" not in [lesson["rule"]["target"] for lesson in lessons(episodes)]


def test_a_metric_that_may_be_a_gain_is_not_minimised():
    assert lessons(priced({"small": 10, "large": 30}, metric="revenue")) == []


@pytest.mark.parametrize("how", ["optional", "drawn"])
def test_that_a_step_adds_its_own_count_or_cost_is_no_lesson(how):
    prices = {"read": 1, "search": 2, "render": 20, "plan": 3}

    def behave(chance, task, agent):
        drawn = chance.choices(list(prices), k=chance.randint(1, 9))
        actions = ["begin", *(drawn if how == "drawn" else some_of(chance, *prices)), "end"]
        steps = [{"action": a, "args": {"mode": chance.choice("abc")}} for a in actions]
        return steps, 0.5, {"metrics": {"cost": sum(prices.get(a, 1) for a in actions)}}

    assert lessons(simulate(1500, behave)) == []
