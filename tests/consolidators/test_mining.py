"""What is believed, on fleets whose truth is known."""

import json
from datetime import UTC, datetime

import numpy as np
import pytest

from hardwon.consolidators.comparison import Comparison
from hardwon.consolidators.consolidate import consolidate
from hardwon.consolidators.folding import fold_outcomes
from hardwon.consolidators.runs import Runs
from hardwon.schemas.job import Beliefs, Job
from hardwon.schemas.rule import StepPredicate
from hardwon.schemas.stream import StreamKey
from tests.support.fleets import PLANTED, fleet, sides, simulate, some_of, true_sides


def lessons(episodes):
    job = Job(
        key=StreamKey(tenant="default", team=None, topic="deploys"),
        trigger="flush",
        now=datetime.now(UTC),
        first_row=0,
        rows=[json.dumps(episode) for episode in episodes],
        beliefs=Beliefs(),
        may_reflect=False,
    )
    return [belief.memory.model_dump(mode="json") for belief in consolidate(job).beliefs.active]


def advice(episodes):
    return [lesson["statement"].partition(": ")[0] for lesson in lessons(episodes)]


def test_a_planted_rule_is_found_with_true_counts_and_sources():
    episodes = fleet(300)
    (lesson,) = lessons(episodes)
    assert (lesson["rule"]["behaviour"], lesson["rule"]["effect"]) == (PLANTED, "helps")
    assert sides(lesson) == true_sides(episodes)
    low, high = lesson["evidence"]["interval"]
    assert low < 0.6 < high
    assert lesson["evidence"]["adjusted_for"] == ["task", "agent"]
    cited = [episode for episode in episodes if episode["id"] in lesson["provenance"]["episodes"]]
    assert true_sides(cited) == {
        "with": {"episodes": 8, "successes": 8},
        "without": {"episodes": 4, "successes": 0},
    }


def test_the_estimate_is_that_of_least_squares_with_a_term_for_each_task_and_agent():
    runs = Runs(fold_outcomes(map(json.dumps, fleet(200))))
    taken = runs.holds(StepPredicate(action="verify"))
    design = np.column_stack([taken, np.eye(12)[runs.tasks], np.eye(4)[runs.agents]])
    expected = np.linalg.lstsq(design, runs.success.astype(float))[0][0]
    estimate = Comparison(runs, np.ones(200, dtype=bool)).estimate(taken)
    assert estimate.effect == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(10))
def test_where_nothing_matters_nothing_is_learned(seed):
    assert lessons(fleet(300, effect=0, seed=seed)) == []


@pytest.mark.parametrize("cause", ["task", "agent"])
def test_a_habit_of_easy_tasks_or_of_good_agents_is_no_lesson(cause):
    def behave(chance, task, agent):
        is_favoured = {"task": task, "agent": agent}[cause] % 2
        has_habit = chance.random() < (0.85 if is_favoured else 0.15)
        return ["build", *["verify"] * has_habit], 0.85 if is_favoured else 0.15

    episodes = simulate(800, behave)
    taken, other = (side["successes"] / side["episodes"] for side in true_sides(episodes).values())
    assert taken - other > 0.4
    assert lessons(episodes) == []


def test_one_lesson_in_several_guises_is_one_memory():
    def behave(chance, task, agent):
        verifies = chance.random() < 0.5
        shadows = [name for name in ("log", "tag") if verifies == (chance.random() < 0.85)]
        return ["build", *["verify"] * verifies, *shadows], 0.8 if verifies else 0.2

    assert advice(simulate(600, behave)) == ["Use `verify`"]


def test_a_step_that_only_some_tasks_use_is_not_advised_for_all():
    def behave(chance, task, agent):
        if task >= 4:
            return ["build"], 0.6
        return (["build", "sign"], 0.9) if chance.random() < 0.6 else (["build"], 0.1)

    assert advice(simulate(600, behave)) == ["Use `sign` when the task calls for it"]


def test_an_argument_is_learned():
    def behave(chance, task, agent):
        mode = chance.choice(["canary", "all", "half"])
        return [{"action": "ship", "args": {"mode": mode}}], 0.8 if mode == "canary" else 0.3

    assert advice(simulate(400, behave)) == ['Use `ship` with `mode` = "canary"']


def test_an_order_is_learned():
    def behave(chance, task, agent):
        steps = [*some_of(chance, "lint", "tag", "log"), "backup", "migrate"]
        chance.shuffle(steps)
        return steps, 0.8 if steps.index("backup") < steps.index("migrate") else 0.2

    assert advice(simulate(400, behave)) == ["Before `migrate`, use `backup`"]


def test_what_mends_an_error_is_learned():
    def behave(chance, task, agent):
        is_locked, after = chance.random() < 0.4, some_of(chance, "unlock", "notify")
        error = f"lock held by process {chance.randrange(999)}" if is_locked else None
        odds = 0.1 if is_locked and "unlock" not in after else 0.8
        return [{"action": "migrate", "error": error}, *after], odds

    mend = 'After the error "lock held by process" from `migrate`, use `unlock`'
    assert mend in advice(simulate(700, behave))


def test_a_phrase_that_alone_draws_an_error_is_blamed_for_it():
    def behave(chance, task, agent):
        flags = some_of(chance, "--force", "--quiet", "--tags")
        command = " ".join(["git push", f"r{chance.randrange(99)}", *flags])
        error = "denied by policy" if "--force" in flags else None
        return [{"action": "sh", "args": {"cmd": command}, "error": error}], 0.1 if error else 0.8

    assert advice(simulate(400, behave)) == ['Avoid `sh` with "--force" in `cmd`']


def test_the_words_of_steps_that_were_doomed_anyway_are_no_lessons():
    def behave(chance, task, agent):
        word = chance.choice(["sorry", "perhaps", "kindly", "maybe"])
        step = {"action": "sh", "args": {"cmd": f"make t{chance.randrange(99)} {word}"}}
        if chance.random() < 0.7:
            return [step | {"args": {"cmd": f"make t{chance.randrange(99)}"}}], 0.8
        return [step | {"error": "not a command"}], 0.05

    assert advice(simulate(800, behave)) == ['Avoid the error "not a command" from `sh`']


def test_a_step_that_only_follows_trouble_is_not_blamed():
    def behave(chance, task, agent):
        in_trouble = chance.random() < 0.4
        steps = [{"action": "build", "error": "out of memory" if in_trouble else None}]
        asks = chance.random() < (0.8 if in_trouble else 0.1)
        return [*steps, *["ask_for_help"] * asks], 0.15 if in_trouble else 0.85

    assert advice(simulate(600, behave)) == ['Avoid the error "out of memory" from `build`']


def test_what_the_user_did_is_not_the_agents_behaviour():
    episodes = fleet(300)
    for step in (step for episode in episodes for step in episode["steps"]):
        step["actor"] = "user" if step["action"] == "verify" else None
    assert lessons(episodes) == []


def test_a_missing_outcome_is_not_a_failure():
    judged, unknown = fleet(200), fleet(200, first=200, outcome=None)
    (lesson,) = lessons(judged + unknown)
    assert sides(lesson) == true_sides(judged)


def test_odd_values_in_contexts_and_arguments_are_only_data():
    odd = [10**400, -1e308, None, "", [], {"a": [1]}, True, "\x00(*[", "İ"]
    episodes = fleet(300)
    for number, episode in enumerate(episodes):
        episode["context"] = {"size": number if number % 9 else odd[0], "": odd[number % 9]}
        episode["steps"][0]["args"] = {"^.*$": odd[number % 9]}
    assert advice(episodes) == ["Use `verify`"]
