"""`load trial` with the real TextWorld and a scripted model, which proves only the plumbing."""

import json
import os
import re
from contextlib import contextmanager
from importlib.util import find_spec
from random import Random

import pytest

from hardwon.load.trial import MAX_GAMES
from hardwon.load.trial.analysis import analyse, bootstrap_mean
from hardwon.load.trial.run_log import RunLog
from hardwon.load.trial.runs import Design, Run, Turn
from hardwon.schemas.errors import HardwonError, UsageError
from hardwon.schemas.settings import Settings
from tests.support.loopback import serve

DESIGN = Design(model="scripted", seed=7, learning_games=2, attempts=31, random_attempts=1)


@pytest.fixture
def textworld(monkeypatch, tmp_path):
    if not find_spec("textworld"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("TextWorld is not installed")
    monkeypatch.setattr("hardwon.load.trial.experiment.user_cache_path", lambda _: tmp_path)


def careless_cook(body):
    """Follows the recipe, and then cooks the meal until it burns, unless it is warned."""
    schema = body["response_format"]["json_schema"]["schema"]
    commands, heard = schema["properties"]["command"]["enum"], body["messages"][-1]["content"]
    answers = " ".join(m["content"] for m in body["messages"] if m["role"] == "user")
    if not (recipe := re.search(r"(fry|roast) the (.+?) prepare meal", answers)):
        return "examine cookbook"
    appliance, food = {"fry": "stove", "roast": "oven"}[recipe[1]], recipe[2]
    if f"take {food}" in commands:
        return f"take {food}"
    if "eat meal" in commands:
        return "eat meal" if "Warning" in heard else "cook meal with oven"
    is_cooked = re.search("You (fried|roasted)", answers)
    return "prepare meal" if is_cooked else f"cook {food} with {appliance}"


@contextmanager
def scripted(choose):
    """Yields the LLM's settings, and the list of its requests."""
    requests = []

    def answer(method, path, headers, body):
        requests.append(body)
        message = {"role": "assistant", "content": json.dumps({"command": choose(body)})}
        return 200, {"choices": [{"message": message}], "usage": {"total_tokens": 10}}

    with serve(answer) as url:
        yield Settings(llm_base_url=url, llm_model="scripted").llm, requests


def finished(planned, score):
    return planned.model_copy(update={"score": score, "is_won": score == 1})


@pytest.mark.long
def test_a_mistake_of_the_learning_runs_is_recalled_and_flagged_in_other_games(
    textworld, embedding_model, tmp_path
):
    from hardwon.load.trial.experiment import run_trial

    log = RunLog(path := tmp_path / "runs.jsonl", DESIGN)
    luck = Random(0)
    for run in DESIGN.learning_runs()[:60]:  # Made up, so that there is one plain lesson.
        cooked, score = luck.choice([("egg", 1), ("tuna", 1), ("meal", 0.75), ("meal", 0.75)])
        commands = ["examine cookbook", f"cook {cooked} with oven", "prepare meal", "eat meal"]
        turns = [Turn(command=command, answer="Done.") for command in commands]
        log.add(finished(run, score).model_copy(update={"task": "Cook", "turns": turns}))
    with scripted(careless_cook) as (llm, requests):
        results = run_trial(DESIGN, 1, llm, RunLog(path, DESIGN), lambda _: None)

    played = [(run.player, run.tokens > 0) for run in results.learning if run.task != "Cook"]
    assert played == 2 * [("model", True)] + 2 * [("random", False)]
    alone, shown, helped, _ = results.test
    assert (alone.is_won, alone.score, alone.advice) == (False, 0.75, "")
    assert (helped.is_won, helped.score) == (True, 1)
    assert [turn.flagged for turn in helped.turns] == 4 * [None] + ["cook meal with oven"]
    assert any(lesson in helped.advice for lesson in results.lessons)
    assert "> eat meal" in shown.advice
    prompts = {body["messages"][0]["content"] for body in requests}
    assert all(any(run.advice in prompt for prompt in prompts) for run in results.test)
    assert len(RunLog(path, DESIGN).runs) == len(results.learning + results.test)


def test_a_finished_log_is_reported_without_the_llm(
    hardwon, llm, textworld, embedding_model, tmp_path
):
    design = Design(model="scripted", seed=0, learning_games=1, attempts=1, random_attempts=0)
    log = RunLog(path := tmp_path / "runs.jsonl", design)
    scores = {"no memory": 0.25, "nearest success": 0.5, "hardwon": 0.5, "right advice": 1}
    for run in design.learning_runs() + design.test_runs(10):
        log.add(finished(run, scores[run.arm]).model_copy(update={"task": "Cook"}))
    flags = "--learning-games", 1, "--attempts", 1, "--test-games", 10, "--log", path

    out = hardwon("load", "trial", *flags).out
    assert "| right advice | 100.0% | 10 of 10 |" in out
    assert "| hardwon against no memory | +25.0 (+25.0 to +25.0) |" in out
    assert "hardwon is not shown to be ahead" in out
    summary = hardwon("load", "trial", *flags, "--json").summary
    assert (summary["hardwon_is_ahead"], summary["follows_advice"]) == (False, True)
    assert not llm.requests


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"content": "I would take the egg."}, "must enforce the JSON schema"),
        ({"content": '{"command": "fly"}'}, "must enforce the JSON schema"),
        ({"raw": {"error": "overloaded"}}, "must enforce the JSON schema"),
        ({"status": 401}, "HTTP 401"),
    ],
)
def test_a_fault_of_the_server_is_an_error_and_not_a_lost_game(llm, fault, cause):
    from hardwon.load.trial.players import Model

    vars(llm).update(fault)
    model = Model(Settings(llm_base_url=llm.url, llm_model="scripted").llm)
    with pytest.raises(HardwonError, match=cause):
        model.choose([{"role": "user", "content": "Cook"}], ["take egg"], seed=0)


def test_without_an_llm_it_says_which_settings_it_needs(hardwon):
    assert "HARDWON_LLM_BASE_URL" in hardwon("load", "trial", status=2).err


def test_the_log_of_another_trial_or_any_other_file_is_refused_and_left_alone(tmp_path):
    RunLog(path := tmp_path / "runs.jsonl", DESIGN)
    with pytest.raises(UsageError, match="another trial"):
        RunLog(path, DESIGN.model_copy(update={"model": "larger"}))
    path.write_text("notes\n")
    with pytest.raises(UsageError, match="not from the log"):
        RunLog(path, DESIGN)
    assert path.read_text() == "notes\n"


def test_no_game_is_in_two_phases_or_in_the_trials_of_two_seeds():
    largest = {"learning_games": MAX_GAMES, "attempts": 1, "random_attempts": 0}
    designs = [Design(model="any", seed=seed, **largest) for seed in (0, 1)]
    runs = [run for one in designs for run in one.learning_runs() + one.test_runs(MAX_GAMES)]
    assert len({run.game for run in runs}) == 4 * MAX_GAMES


def test_the_interval_of_a_coin_is_the_textbook_one():
    assert bootstrap_mean([0, 1] * 50) == pytest.approx((50, 40.2, 59.8), abs=1)


@pytest.mark.parametrize(("nearest", "is_ahead"), [(0, True), (0.1, False)])
def test_arms_are_compared_game_by_game_and_hardwon_must_beat_both(nearest, is_ahead):
    gains = {"no memory": 0, "nearest success": nearest, "hardwon": 0.05, "right advice": 0}
    runs = [
        finished(Run(phase="test", arm=arm, game=game), game / 12 + gain)
        for game in range(10)
        for arm, gain in gains.items()
    ]
    Random(0).shuffle(runs)
    analysis = analyse(runs)
    assert analysis.comparisons[0].score == (5, 5, 5)
    assert (analysis.is_hardwon_ahead, analysis.follows_advice) == (is_ahead, False)
