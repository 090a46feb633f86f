"""Each check decides a result: on its fleet, bad advice is served only if the check is left out."""

import json
import random

import pytest

from hardwon.consolidators.features.episode_table import EpisodeTable, read_episodes
from hardwon.consolidators.rules.checks.base import CHECKS
from hardwon.consolidators.rules.search import search_rules
from hardwon.schemas.directions import UNSET
from hardwon.schemas.memory import Author
from hardwon.schemas.predicates import ErrorPredicate, OrderPredicate, StepPredicate
from hardwon.schemas.rule import Hypothesis
from hardwon.schemas.state import GroupState, Proposal
from tests.consolidators.test_mining import signings, with_longer_failures
from tests.consolidators.test_targets import bash, priced, without_outcomes
from tests.consolidators.test_writers import by, made_up
from tests.support.fleets import fleet, simulate, some_of
from tests.support.lab import advice, lessons


def small_saving():
    def behave(chance, task, agent):
        model = chance.choice(["small", "large"])
        cost = chance.gauss(100 if model == "small" else 103, 1)
        return [{"action": "ask", "args": {"model": model}}], 0.6, {"metrics": {"cost": cost}}

    return simulate(300, behave), 'Use `model` = "small"'


def greater_loss():
    return priced({"small": 0.1, "large": 0.3}, {"small": 0.48, "large": 0.72}.get), '"small"'


def needless_order():
    """`verify` helps after the error, but more than half as much without it."""

    def behave(chance, task, agent):
        is_locked, after = chance.random() < 0.5, some_of(chance, "verify")
        odds = 0.5 + (0.45 if is_locked else 0.28) * (1 if after else -1)
        return [{"action": "migrate", "error": "locked" * is_locked}, *after], odds

    return simulate(2500, behave), "After "


def needless_argument():
    """The few runs with the other mode do a little worse, which may well be chance."""

    def behave(chance, task, agent):
        mode = chance.choice([None] * 5 + ["full"] * 4 + ["quick"])
        steps = [{"action": "verify", "args": {"mode": mode}}] if mode else []
        return ["build", *steps], {"full": 0.8, "quick": 0.55, None: 0.3}[mode]

    return simulate(150, behave, seed=9), "`mode`"


def run_length():
    return with_longer_failures(0, effect=0), "Avoid `tool_"


def region_count():
    def behave(chance, task, agent):
        is_thorough = chance.random() < 0.5
        seen = [n for n in range(12) if chance.random() < (0.8 if is_thorough else 0.2)]
        regions = [{"box": [n / 12, 0, (n + 1) / 12, 1], "label": f"panel {n}"} for n in seen]
        image = {"uri": "https://example.org/dashboard.png", "regions": regions}
        return ["answer"], 0.85 if is_thorough else 0.15, {"attachments": [image]}

    return simulate(400, behave), 'the region "panel'


def earlier_error():
    def behave(chance, task, agent):
        has_failed = chance.random() < 0.4
        build = {"action": "build", "error": "out of memory" * has_failed}
        asks = chance.random() < (0.8 if has_failed else 0.1)
        return [build, *["ask_for_help"] * asks], 0.15 if has_failed else 0.85

    return simulate(600, behave), "Avoid `ask_for_help`"


def late_step():
    """A session expires with time, and the later a call is, the more has come before it."""

    def behave(chance, task, agent):
        before = chance.choices(["read", "list", "plan", "note"], k=chance.choice([0, 1, 8, 9]))
        return [
            *before,
            {"action": "save", "error": "expired" * (chance.random() < len(before) / 10)},
        ]

    return without_outcomes(400, behave), "before `save`"


def own_cost():
    def behave(chance, task, agent):
        steps = ["begin", *some_of(chance, "render"), "end"]
        return steps, 0.5, {"metrics": {"cost": chance.gauss(20 if "render" in steps else 5, 1)}}

    return simulate(300, behave, seed=1), "Avoid `render`"


def cost_of_failure():
    """Failing is dear, and `small` fails less, though too slightly for a rule about success."""

    def behave(chance, task, agent):
        model = chance.choice(["small", "large"])
        fails = chance.random() < (0.02 if model == "small" else 0.06)
        cost = chance.gauss(100 if fails else 10, 0.1)
        return [{"action": "ask", "args": {"model": model}}], not fails, {"metrics": {"cost": cost}}

    return simulate(6000, behave), "`model`"


def one_writer():
    own = [e | {"task": f"Ship service {n % 12}"} for n, e in enumerate(made_up(400))]
    return by("alice", fleet(60, effect=0)) + own, "Use `backdoor`"


def needed_by_some_tasks():
    def behave(chance, task, agent):
        steps = ["look_up", *some_of(chance, "cancel")]
        return steps, 0.2 if "cancel" in steps else 0.8

    refunds = simulate(30, lambda *_: (["look_up", "cancel"], 0.95), first=800, task_id="refund")
    return simulate(800, behave) + refunds, "Avoid `cancel`"


def few_tasks():
    """Only one task ever asks for this version, so the value is that task's own data."""

    def behave(chance, task, agent):
        version = chance.choice(["1.2", "2.0"]) if task == 0 else "2.0"
        odds = 0.5 if task else (0.95 if version == "1.2" else 0.05)
        return [{"action": "ship", "args": {"version": version}}], odds

    return simulate(700, behave), "`version`"


def one_agent():
    others = simulate(200, lambda chance, *_: (["build", *some_of(chance, "lint"), "ship"], 0.5))
    return others + fleet(600, first=200, agent="loud"), "Use `verify`"


def ordinary_failure():
    def behave(chance, task, agent):
        return ["read", {"action": "fetch", "error": "timed out" * (chance.random() < 0.4)}]

    return without_outcomes(400, behave), "`fetch`"


def few_runs():
    """Two runs are stuck in a loop. Thirty others export as many rows with no error."""

    def export(rows, error="", start=0):
        return {"action": "export", "args": {"rows": rows, "start": start}, "error": error}

    runs = [[export(1000, "timed out", start) for start in range(60)]] * 2 + [[export(1000)]] * 30
    runs += [[export(10, "timed out")]] * 12 + [[export(10)]] * 100
    random.Random(0).shuffle(runs)
    episodes = [
        {
            "id": f"run-{n}",
            "topic": "exports",
            "task": "Export",
            "agent": f"agent-{n}",
            "steps": steps,
        }
        for n, steps in enumerate(runs)
    ]
    return episodes, "`rows`"


def rightful_failure():
    def behave(chance, task, agent):
        edits = [bash(f"sed s/a/b/ f{chance.randrange(99)}") for _ in range(9)]
        test = f"verify case{task}"
        return [*(s for edit in edits for s in (bash(test, "assertion failed"), edit)), bash(test)]

    return without_outcomes(80, behave), '"verify"'


def symptom():
    def behave(chance, task, agent):
        command = f"make t{chance.randrange(99)}"
        if chance.random() < 0.7:
            return [{"action": "sh", "args": {"cmd": command}}], 0.8
        word = chance.choice(["sorry", "perhaps", "kindly", "maybe"])
        return [
            {"action": "sh", "args": {"cmd": f"{command} {word}"}, "error": "not a command"}
        ], 0.05

    return simulate(800, behave), "run a command with"


def unstated_tasks():
    return signings("service"), "Use `sign`"


def wrong_direction():
    def behave(chance, task, agent):
        calls = [{"action": "ping", "args": {"host": chance.randrange(999)}} for _ in range(2)]
        return (calls[:1] * 2, 0.8) if chance.random() < 0.5 else (calls, 0.3)

    return simulate(400, behave), "same call again"


def finishing_step():
    def behave(chance, task, agent):
        steps = ["read"] * chance.randint(1, 6)
        return ([*steps, "submit"], 0.7) if chance.random() < 0.7 else ([*steps, "read"], 0)

    return simulate(400, behave), "`submit`"


def same_point():
    """Each call repeats the last with the same chance, and failing runs make more calls."""

    def behave(chance, task, agent):
        fails, page, steps = chance.random() < 0.5, 0, []
        for _ in range(chance.randint(6, 12) if fails else chance.randint(1, 7)):
            page += chance.random() > 0.15
            steps.append({"action": "read", "args": {"page": page}})
        return steps, not fails

    return simulate(1000, behave), "same call again"


FLEETS = [
    *(unstated_tasks, wrong_direction, finishing_step, same_point),
    *(small_saving, greater_loss, needless_order, needless_argument),
    *(run_length, region_count, earlier_error, late_step, own_cost, cost_of_failure),
    *(one_writer, needed_by_some_tasks, few_tasks, one_agent),
    *(ordinary_failure, few_runs, rightful_failure, symptom),
]


@pytest.mark.parametrize("make_fleet", FLEETS)
def test_bad_advice_is_served_only_without_its_check(make_fleet):
    episodes, bad_advice = make_fleet()
    assert not [text for text in advice(episodes) if bad_advice in text]
    with CHECKS.without(make_fleet.__name__):
        assert [text for text in advice(episodes) if bad_advice in text], advice(episodes)


def test_one_topic_cannot_give_the_others_a_rule():
    others = [e for n in range(3) for e in fleet(8, effect=0, topic=f"small-{n}")]
    episodes = fleet(200, effect=0.8) + others
    assert [m["topic"] for m in lessons(episodes)] == ["deploys"]
    with CHECKS.without("one_topic"):
        assert {m["topic"] for m in lessons(episodes)} == {"deploys", None}


def test_a_proposal_that_only_names_an_error_is_vetoed():
    def behave(chance, task, agent):
        fails = chance.random() < 0.5
        return [
            {"action": "query", "error": "no such column" if fails else None},
            "end",
        ], 0.3 if fails else 0.8

    error = Hypothesis(behaviour=ErrorPredicate(action="query", contains="no such column"))
    assert_only_its_check_vetoes(error, simulate(400, behave), "bare_error")


def test_a_proposal_that_only_counts_steps_is_vetoed_as_a_repeated_step():
    """Mining never pairs a step with itself, but an LLM may."""

    def behave(chance, task, agent):
        fails = chance.random() < 0.5
        searches = 2 if chance.random() < (0.85 if fails else 0.15) else 1
        return ["search"] * searches, not fails

    search = StepPredicate(action="search")
    twice = Hypothesis(when=(search,), behaviour=OrderPredicate(before=search, after=search))
    assert_only_its_check_vetoes(twice, simulate(400, behave), "repeated_step")


def assert_only_its_check_vetoes(hypothesis, episodes, check):
    proposal = Proposal(question=hypothesis, author=Author(model="m", prompt_version="1"), seen=[])
    rows = enumerate(map(json.dumps, episodes))
    runs, group = EpisodeTable(read_episodes(rows, UNSET)), GroupState(proposals=[proposal])
    assert search_rules(runs, group, ()).lessons == []
    with CHECKS.without(check):
        (lesson,) = search_rules(runs, group, ()).lessons
    assert lesson.finding.rule.behaviour == hypothesis.behaviour
