"""An effect too small for discovery's sample is proven by running sums, unless it is a confound."""

import pytest

from hardwon.schemas.access import Pin
from hardwon.schemas.normalized import Writer
from tests.support.fleets import sides, simulate, some_of, true_sides
from tests.support.lab import Lab

COUNT, EFFECT = 40_000, 0.035


def learn(episodes):
    """The first part registers the probes, and the rest tests them."""
    return Lab().study(episodes[:1_500]).study(episodes[1_500:])


def with_verify(chance, share, *more):
    return ["build", *some_of(chance, "lint"), *["verify"] * (chance.random() < share), *more]


def cause(chance, task, agent):
    steps = with_verify(chance, 0.5)
    return steps, 0.5 + EFFECT * ("verify" in steps)


def earlier_error(chance, task, agent):
    fails = chance.random() < 0.5
    first = {"action": "fetch", "error": "no route" if fails else None}
    return [first, *with_verify(chance, 0.7 if fails else 0.3)], 0.55 - 0.1 * fails


def shadow(chance, task, agent):
    tests = chance.random() < 0.5
    return with_verify(chance, 0.56 if tests else 0.44, *["test"] * tests), 0.35 + 0.3 * tests


def longer_failures(chance, task, agent):
    """A run that will fail takes more steps, each of which may be any tool."""
    won = chance.random() < 0.5
    length = chance.randint(2, 6) + (not won and chance.random() < 0.5)
    return chance.choices(["verify", *["read"] * 7], k=length), won


def one_agent(chance, task, agent):
    steps = with_verify(chance, 0.5)
    return steps, 0.45 + 4 * EFFECT * ("verify" in steps and agent == 0)


def seasons():
    episodes = []
    for first in range(0, COUNT, 200):
        high = first // 200 % 2

        def behave(chance, task, agent, high=high):
            return with_verify(chance, 0.7 if high else 0.3), 0.45 + 0.1 * high

        episodes += simulate(200, behave, first=first)
    return episodes


def test_a_small_effect_becomes_a_rule_and_stays_one():
    lab = learn(episodes := simulate(COUNT, cause))
    (rule,) = lab.memories()
    low, high = rule["evidence"]["interval"]
    assert (rule["advice"], 0 < low < EFFECT < high) == ("Use `verify` before you finish", True)
    assert sides(rule)["with"]["episodes"] == true_sides(episodes)["with"]["episodes"]
    (later,) = lab.study(simulate(12_000, cause, first=COUNT)).memories()
    assert (later["id"], set(lab.reasons(rule))) == (rule["id"], {"more_evidence"})


@pytest.mark.parametrize("behave", [earlier_error, shadow, longer_failures, one_agent, None])
def test_a_confound_of_the_same_size_does_not(behave):
    episodes = simulate(COUNT, behave) if behave else seasons()
    one, other = (side["successes"] / side["episodes"] for side in true_sides(episodes).values())
    assert abs(one - other) > 0.028
    blanket = ("Use `verify` before you finish", "Avoid `verify`")
    assert not set(blanket) & set(learn(episodes).advice())


@pytest.mark.parametrize(
    ("effects", "advice"), [((1, 1), ["Use `verify` before you finish"]), ((0, 2), [])]
)
def test_one_writer_cannot_make_one_alone(effects, advice):
    def send(name, effect, first, count):
        def behave(chance, task, agent):
            steps = with_verify(chance, 0.5)
            return steps, 0.45 + effect * ("verify" in steps)

        lab.add(simulate(count, behave, first=first), Pin(writer=Writer(name, name)))

    lab = Lab()
    for first in range(0, COUNT, 1_000):
        send("one", effects[0] * EFFECT, first, 500)
        send("other", effects[1] * EFFECT, first + 500, 500)
        if first == 1_000:
            lab.flush()
    assert lab.flush().advice() == advice
