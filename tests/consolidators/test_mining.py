"""What is believed, on fleets whose truth is known."""

import json
from datetime import timedelta

import numpy as np
import pytest

from hardwon.consolidators.features.episode_table import EpisodeTable, read_episodes
from hardwon.consolidators.features.targets import Sample
from hardwon.consolidators.rules.comparison import Comparison
from hardwon.schemas.directions import UNSET
from hardwon.schemas.predicates import StepPredicate
from tests.support.fleets import PLANTED, START, fleet, sides, simulate, some_of, true_sides
from tests.support.lab import Lab, advice, lessons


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
    runs = EpisodeTable(read_episodes(enumerate(map(json.dumps, fleet(200))), UNSET))
    taken = runs.holds(StepPredicate(action="verify"))
    design = np.column_stack([taken, np.eye(12)[runs.tasks], np.eye(4)[runs.agents]])
    expected = np.linalg.lstsq(design, runs.succeeded.astype(float))[0][0]
    estimate = Comparison(Sample(runs, "success"), np.ones(200, dtype=bool)).estimate(taken)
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

    assert advice(simulate(600, behave)) == ["Use `verify` before you finish"]


def signings(words, count=600, tasks=12):
    """A third of the tasks fail unless they `sign`. The others never use it."""

    def behave(chance, *_):
        task = chance.randrange(tasks)
        if task % 3:
            return ["build", "ship"], 0.6, {"task": f"Ship service {task}"}
        signs = ["sign"] * (chance.random() < 0.6)
        return ["build", *signs, "ship"], 0.9 if signs else 0.3, {"task": f"Ship {words} {task}"}

    return simulate(count, behave)


@pytest.mark.parametrize("tasks", [12, 10**6])
def test_a_step_that_only_some_tasks_use_says_which(tasks):
    assert advice(signings("firmware", tasks=tasks)) == [
        'When the task mentions "Ship firmware", use `sign` before you finish'
    ]


def test_a_step_whose_tasks_cannot_be_told_is_not_served():
    lab = Lab().study(signings("service"))
    (candidate,) = lab.memories("candidate")
    assert (lab.advice(), candidate["doubt"][:22]) == ([], "only some tasks use it")


def test_an_argument_is_learned():
    def behave(chance, task, agent):
        mode = chance.choice(["canary", "all", "half"])
        return [{"action": "ship", "args": {"mode": mode}}], 0.8 if mode == "canary" else 0.3

    assert advice(simulate(400, behave)) == ['Use `mode` = "canary" when you call `ship`']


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
    assert advice(simulate(700, behave)) == [mend]


def test_a_phrase_that_alone_draws_an_error_is_blamed_for_it():
    def behave(chance, task, agent):
        flags = some_of(chance, "--force", "--quiet", "--tags")
        command = " ".join(["git push", f"r{chance.randrange(99)}", *flags])
        error = "denied by policy" if "--force" in flags else None
        return [{"action": "sh", "args": {"cmd": command}, "error": error}], 0.1 if error else 0.8

    assert advice(simulate(400, behave)) == ['In `sh`, do not run a command with "--force"']


def test_the_words_of_steps_that_were_doomed_anyway_are_no_lessons():
    def behave(chance, task, agent):
        word = chance.choice(["sorry", "perhaps", "kindly", "maybe"])
        step = {"action": "sh", "args": {"cmd": f"make t{chance.randrange(99)} {word}"}}
        if chance.random() < 0.7:
            return [step | {"args": {"cmd": f"make t{chance.randrange(99)}"}}], 0.8
        return [step | {"error": "not a command"}], 0.05

    assert advice(simulate(800, behave)) == []


def test_a_step_that_only_follows_trouble_is_not_blamed():
    def behave(chance, task, agent):
        in_trouble = chance.random() < 0.4
        steps = [{"action": "build", "error": "out of memory" if in_trouble else None}]
        asks = chance.random() < (0.8 if in_trouble else 0.1)
        return [*steps, *["ask_for_help"] * asks], 0.15 if in_trouble else 0.85

    assert advice(simulate(600, behave)) == []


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
    assert advice(episodes) == ["Use `verify` before you finish"]


def test_the_command_inside_a_catch_all_tool_is_learned_as_it_is_written():
    def behave(chance, task, agent):
        commands = [
            f"cat f{chance.randrange(99)}",
            *some_of(chance, "cd /app && make -B", "git log"),
        ]
        steps = [{"action": "bash", "args": {"command": command}} for command in commands]
        return steps, 0.8 if "make" in str(commands) else 0.3

    assert advice(simulate(400, behave)) == [
        'Use `bash` with "make -B" in `command` before you finish'
    ]


def test_a_habit_that_spread_while_results_improved_anyway_is_no_lesson():
    def period(share, odds, first):
        return simulate(
            400, lambda c, *_: (["build", *["verify"] * (c.random() < share)], odds), first=first
        )

    episodes = period(0.2, 0.3, 0) + period(0.8, 0.7, 400)
    taken, other = (side["successes"] / side["episodes"] for side in true_sides(episodes).values())
    assert taken - other > 0.2
    assert Lab().learn(episodes).memories() == []


@pytest.mark.parametrize("key", [lambda e: e["outcome"]["success"], lambda e: len(e["steps"])])
def test_a_file_that_is_sorted_and_has_no_times_gives_the_same_lesson(key):
    assert Lab().learn(sorted(fleet(300, time=None), key=key)).advice() == [
        "Use `verify` before you finish"
    ]


def test_what_is_not_yet_believed_is_a_candidate_and_keeps_its_id_once_it_is():
    lab, episodes = Lab(), fleet(900, effect=0.25)
    for start in range(0, 900, 30):
        if candidates := lab.learn(episodes[start : start + 30]).memories("candidate"):
            break
    assert lab.memories() == []
    assert "more episodes" in candidates[0]["doubt"]
    (lesson,) = lab.learn(episodes).memories()
    assert (lesson["id"], "doubt" in lesson) == (candidates[0]["id"], False)
    assert "promoted" in lab.reasons(lesson)


def storm(count, first, minutes_apart):
    """One agent fails one task the same way, but for a counter."""
    return [
        {
            "id": f"retry-{number}",
            "topic": "deploys",
            "agent": "agent-0",
            "task": "Ship service 3",
            "time": (START + timedelta(minutes=first + number * minutes_apart)).isoformat(),
            "steps": [{"action": "build", "args": {"attempt": number}}, {"action": "verify"}],
            "outcome": {"success": False},
        }
        for number in range(count)
    ]


def test_a_retry_storm_counts_once():
    calm, retries = fleet(300), storm(200, first=300, minutes_apart=0.1)
    lab = Lab().learn(calm + retries)
    (lesson,) = lab.memories()
    assert sides(lesson) == true_sides([*calm, retries[0]])
    assert lab.survey.retries == 199


def test_like_runs_are_no_storm_if_they_are_days_apart_or_by_other_agents_or_by_chance():
    by_others = [run | {"agent": run["id"]} for run in storm(50, first=0, minutes_apart=0.1)]
    two_ways = simulate(600, lambda c, *_: (some_of(c, "verify"), 0.9), agent="solo", task="Ship")
    for episodes in (storm(50, first=0, minutes_apart=1440), by_others, two_ways):
        assert Lab().study(episodes).survey.retries == 0


def test_one_loud_agent_makes_no_rule_for_the_fleet():
    others = simulate(200, lambda chance, *_: (["build", *some_of(chance, "lint"), "ship"], 0.5))
    lab = Lab().learn(others + fleet(600, first=200, agent="loud"))
    assert lab.memories() == []
    (candidate,) = lab.memories("candidate")
    assert candidate["doubt"].startswith("one agent carries it")


def test_a_fleet_of_one_agent_still_learns():
    assert (
        advice(fleet(300, agent="solo"))
        == advice(fleet(300, agent=None))
        == ["Use `verify` before you finish"]
    )


def with_longer_failures(seed, effect):
    """Failing runs go on for longer, so they have more of every step but `force`."""

    def behave(chance, task, agent):
        forces = chance.random() < 0.5
        succeeds = chance.random() < 0.5 + effect * (forces - 0.5)
        count = chance.randint(2, 6) + (0 if succeeds else chance.randint(0, 5))
        steps = chance.choices([f"tool_{number}" for number in range(10)], k=count)
        steps[(at := chance.randrange(count)) : at] = ["force"] * forces
        return steps, succeeds

    return simulate(700, behave, seed=seed)


@pytest.mark.parametrize("seed", range(4))
def test_that_failing_runs_are_longer_neither_makes_a_lesson_nor_hides_one(seed):
    assert Lab().learn(with_longer_failures(seed, effect=0)).advice() == []
    assert advice(with_longer_failures(seed, effect=-0.35)) == ["Avoid `force`"]
