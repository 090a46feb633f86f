"""The measure itself is sound. The figures that it gives are a benchmark's business."""

from statistics import mean
from xml.etree import ElementTree

import pytest

from hardwon.load.grade_rules import Reader
from hardwon.load.habits import IN_CONTEXT
from hardwon.load.quality import plot, scenarios
from hardwon.load.quality.compared_systems import (
    Hardwon,
    NearestSuccess,
    NoMemory,
    Oracle,
    PooledCounting,
)
from hardwon.load.worlds import EFFECT, World
from hardwon.schemas.predicates import ContextPredicate, StepPredicate
from hardwon.schemas.rule import Rule
from tests.consolidators.test_checks import earlier_error
from tests.support.fleets import fleet


@pytest.mark.parametrize("seed", "abcde")
def test_a_world_is_seeded_and_has_the_effects_and_shares_that_it_claims(seed):
    world = World(seed)
    occasions = world.occasions(3000)
    assert world.episode(occasions[9]) == World(seed).episode(World(seed).occasions(10)[9])
    assert all(0 <= round(world.chance_of_success(occasion), 9) <= 1 for occasion in occasions)
    assert all(
        0.22 < mean(o.choices[habit.name] for o in occasions) < 0.78 for habit in world.habits
    )
    for habit in world.planted:
        arising = [
            (o.choices[habit.name], world.episode(o)) for o in occasions if o.arises[habit.name]
        ]
        kept, not_kept = (
            mean(e["outcome"]["success"] for c, e in arising if c == side) for side in (True, False)
        )
        assert abs(kept - not_kept) == pytest.approx(EFFECT, abs=0.07)


def test_a_rule_is_true_only_with_its_direction_and_its_condition():
    world = next(w for w in map(World, map(str, range(99))) if w.planted[0].shape is IN_CONTEXT)
    habit, shadow = world.planted[0], world.habits[2]
    right, wrong = ("helps", "hurts")[:: 1 if habit.effect > 0 else -1]
    paid = (ContextPredicate(key="tier", equals="paid"),)

    def is_true(name, effect, when):
        rule = Rule(behaviour=StepPredicate(action=f"check_{name}"), effect=effect, when=when)
        return Reader(world).is_the_truth(rule, habit)

    assert is_true(habit.name, right, paid)
    assert not is_true(habit.name, wrong, paid)
    assert not is_true(habit.name, right, ())
    assert not is_true(shadow.name, right, paid)


@pytest.mark.long
def test_every_memory_lies_between_none_and_the_oracle(monkeypatch):
    monkeypatch.setattr(scenarios, "CURVE_EPISODES", 500)
    methods = (NoMemory, Oracle, Hardwon, PooledCounting, NearestSuccess)
    curves = {method.name: scenarios.learning_curve(method, "a") for method in methods}
    floor, ceiling, *others = (mean(curve[-4:]) for curve in curves.values())
    assert all(floor < level <= ceiling + 1e-9 for level in others)
    drawing = ElementTree.fromstring(plot.draw(curves, 500, fleets=1))
    assert len(drawing.findall("{*}polyline")) == len(methods)


def test_files_are_learned_in_part_and_retested_on_the_rest(hardwon, jsonl, home):
    lines = hardwon(
        "load", "evaluate", jsonl(fleet(300)), "--seeds", 0, "--processes", 1, "--json"
    ).lines
    kept, confirmed = lines[:2]
    assert (kept["values"], kept["of"], confirmed["met"]) == (
        {"hardwon": 1.0},
        {"hardwon": 6},
        True,
    )
    assert not home.exists()
    assert "needs files" in hardwon("load", "evaluate", "--seeds", 0, status=2).err


@pytest.mark.long
def test_a_check_can_be_left_out_to_see_what_it_buys(hardwon, jsonl):
    episodes, _ = earlier_error()
    command = ("load", "evaluate", jsonl(episodes), "--seeds", 0, "--processes", 1, "--json")
    assert hardwon(*command).lines[0]["of"] == {"hardwon": 0}
    assert hardwon(*command, "--without", "earlier_error").lines[0]["of"] == {"hardwon": 6}
    assert "run_length" in hardwon(*command, "--without", "nonsense", status=2).err
