"""A metric or a score teaches only in the direction that a setting or its exact name gives."""

import json
from datetime import UTC, datetime

import pytest

from hardwon.consolidators.job import consolidate
from hardwon.consolidators.memories.metric_directions import holds_a_misdirected_lesson
from hardwon.consolidators.retest import retest_rules
from hardwon.schemas.directions import UNSET
from hardwon.schemas.job import Job, Policy
from hardwon.schemas.memory import Marker
from hardwon.schemas.messages import StreamKey
from hardwon.schemas.settings import Settings
from hardwon.schemas.state import LearnedState
from tests.support.fleets import fleet, key_rotations, simulate, some_of
from tests.support.lab import Lab


def higher(*names):
    return Settings(higher_is_better=names).directions


def lower(*names):
    return Settings(lower_is_better=names).directions


def offers(metric, count=300, first=0, factor=3, costs=lambda is_offered: {}):
    """`offer`, which ends its run, multiplies the metric."""

    def behave(chance, task, agent):
        steps = ["greet", *some_of(chance, "chat", "offer")]
        amount = (factor if "offer" in steps else 1) * 10 * chance.lognormvariate(0, 0.3)
        return steps, 0.6, {"metrics": costs("offer" in steps) | {metric: amount}}

    return simulate(count, behave, first=first)


def plans(metric):
    def behave(chance, task, agent):
        plan = chance.choice(["basic", "premium"])
        amount = (30 if plan == "premium" else 10) * chance.lognormvariate(0, 0.3)
        return [{"action": "offer", "args": {"plan": plan}}], 0.6, {"metrics": {metric: amount}}

    return simulate(300, behave, outcome=None)


def scored(episodes, name):
    """The score is true where the run failed."""
    return [e | {"outcome": {"scores": {name: not e["outcome"]["success"]}}} for e in episodes]


class Stream:
    """Jobs on the same episodes, each under its own directions."""

    def __init__(self, episodes):
        self.episodes, self.knowledge = episodes, LearnedState()

    def job(self, directions=UNSET):
        job = Job(
            key=StreamKey("default", None, "deploys"),
            trigger="flush",
            now=datetime(2026, 6, 1, tzinfo=UTC),
            numbers=list(range(len(self.episodes))),
            end_row=len(self.episodes),
            rows=[json.dumps(episode).encode() for episode in self.episodes],
            knowledge=self.knowledge,
            policy=Policy(directions=directions),
        )
        result = consolidate(job)
        self.knowledge, self.survey = result.knowledge, result.survey
        markers = (e.record for e in result.entries if isinstance(e.record, Marker))
        self.why = [marker.detail for marker in markers if marker.reason == "misdirected"]
        return [memory.statement.partition(": ")[0] for memory in self.knowledge.active]


BASIC, PREMIUM = (f'Use `plan` = "{plan}" when you call `offer`' for plan in ("basic", "premium"))


@pytest.mark.parametrize("metric", ["revenue_usd", "calls_booked", "time_saved", "Cost Saved"])
def test_a_metric_teaches_only_once_it_has_a_direction(metric):
    stream = Stream(plans(metric))
    assert (stream.job(), stream.survey.undirected_metrics) == ([], [metric])
    assert (stream.job(higher(metric)), stream.survey.undirected_metrics) == ([PREMIUM], [])


def test_a_gain_is_told_in_its_own_unit_and_is_not_crowded_out_by_costs():
    def costs(is_offered):
        return {"tokens": 100, "cost": 1, "seconds": 3, "retries": 0}

    lab = Lab(directions=higher("revenue_usd")).study(offers("revenue_usd", costs=costs))
    (lesson,) = lab.memories()
    assert lesson["statement"].startswith("Use `offer` before you finish: 30.7")
    assert "in `revenue_usd` on average with it" in lesson["statement"]
    assert lesson["evidence"]["effect"] == pytest.approx(21, abs=2)


def test_a_set_metric_that_is_no_cost_can_warn_of_a_step():
    assert Stream(offers("complaints")).job(lower("complaints")) == ["Avoid `offer`"]


def test_that_a_step_adds_its_own_cost_is_no_lesson_under_a_set_name_either():
    prices = {"read": 1, "search": 2, "render": 20, "plan": 3}

    def behave(chance, task, agent):
        steps = ["begin", *some_of(chance, *prices), "end"]
        return steps, 0.5, {"metrics": {"gpu": sum(prices.get(step, 1) for step in steps)}}

    assert Stream(simulate(400, behave)).job(lower("gpu")) == []


def test_a_setting_wins_over_a_well_known_name():
    assert Stream(plans("tokens")).job() == [BASIC]
    assert Stream(plans("tokens")).job(higher("tokens")) == [PREMIUM]


def test_a_rule_whose_metric_has_lost_its_direction_is_withdrawn_and_may_return():
    stream = Stream(plans("revenue_usd"))
    assert stream.job(lower("revenue_usd")) == [BASIC]
    assert not holds_a_misdirected_lesson(stream.knowledge, lower("revenue_usd"))
    assert holds_a_misdirected_lesson(stream.knowledge, UNSET)
    assert stream.job() == []
    assert stream.why == [
        "it was taught as if lower `revenue_usd` were better, and no setting or well-known name "
        "gives a direction"
    ]
    assert not holds_a_misdirected_lesson(stream.knowledge, UNSET)
    assert stream.job(lower("revenue_usd")) == [BASIC]


@pytest.mark.parametrize(
    ("episodes", "wrong", "right", "advice"),
    [
        (plans("x"), lower("x"), higher("x"), PREMIUM),
        (scored(fleet(300), "x"), higher("x"), lower("x"), "Use `verify` before you finish"),
    ],
    ids=["metric", "score"],
)
def test_one_job_corrects_a_lesson_that_was_taught_the_other_way(episodes, wrong, right, advice):
    stream = Stream(episodes)
    assert stream.job(wrong) not in ([], [advice])
    assert stream.job(right) == [advice]
    assert len(stream.why) == 1
    assert (stream.job(), len(stream.why)) == ([], 1)


def test_a_skill_goes_with_the_direction_of_its_score():
    stream = Stream(scored(key_rotations(60), "needs_human"))
    assert (stream.job(), stream.survey.undirected_scores) == ([], ["needs_human"])
    assert len(stream.job(lower("needs_human"))) == 1
    assert (stream.job(), len(stream.why)) == ([], 1)


@pytest.mark.parametrize("episodes", [fleet(300), key_rotations(60)], ids=["rule", "skill"])
def test_what_rested_on_guessed_outcomes_is_withdrawn_for_that_reason(episodes):
    stream = Stream(episodes)
    advice = stream.job()
    stream.knowledge.rejudged = True
    assert (stream.job(), stream.why) == (advice, [])
    stream.episodes, stream.knowledge.rejudged = scored(episodes, "needs_human"), True
    assert stream.job() == []
    assert stream.why == [
        "it rested on outcomes whose direction was guessed from the names of scores"
    ]


def test_check_tests_a_rule_in_the_direction_that_is_set():
    stream = Stream(offers("revenue_usd"))
    stream.job(gain := higher("revenue_usd"))
    rows = [json.dumps(episode).encode() for episode in offers("revenue_usd", first=300)]
    verdicts = [
        c.verdict for d in (gain, UNSET) for c in retest_rules(stream.knowledge.active, rows, d)
    ]
    assert verdicts == ["confirmed", "untested"]


@pytest.mark.parametrize("name", ["revenue_usd", "needs_human"])
def test_the_watch_knows_the_directions(name):
    if name == "revenue_usd":
        directions, steady, turned = higher(name), offers(name, 1400), offers(name, 75, 1400, 0.3)
    else:
        directions = lower(name)
        steady, turned = scored(fleet(1400), name), scored(fleet(75, -0.6, first=1400), name)
    lab = Lab(directions=directions).stream(steady)
    before = lab.counters.by_label("jobs").get("surprise", 0)
    assert lab.stream(turned).counters.by_label("jobs")["surprise"] > before
