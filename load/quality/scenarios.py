"""One seeded run of each measure, for one memory. Every memory meets the same episodes."""

import math
import random
from collections import Counter
from contextlib import closing
from statistics import mean

from hardwon.load.habits import STEP, Habit
from hardwon.load.quality.compared_systems import Hardwon, NoMemory
from hardwon.load.worlds import World

EPISODES = 700
LONG_EPISODES = 10_000
ROUND = 25
"""A fleet asks its memory again after this many episodes."""
CURVE_EPISODES = 1_500
LONGEST_WAIT = 700
SMALL_EFFECT = 0.02

_EPISODES_AT_ONCE = 10_000

Method = type[NoMemory]


def planted_rules(method: Method, seed: str, episodes: int = EPISODES) -> Counter[str]:
    """Count `rules` and the `true` ones, and for each shape those planted and those found."""
    return _grade(method, World(seed), episodes)


def small_effect(seed: str, episodes: int) -> Counter[str]:
    """The same for one step whose effect is smaller than those of the confounders beside it."""
    world = World(seed, rules=1, shapes=(STEP,))
    world.planted[0].effect = math.copysign(SMALL_EFFECT, world.planted[0].effect)
    return _grade(Hardwon, world, episodes)


def _grade(method: Method, world: World, episodes: int) -> Counter[str]:
    with closing(method(world)) as memory:
        _feed(memory, episodes)
        rules, evidence = memory.rules(), memory.evidence() if isinstance(memory, Hardwon) else {}
    true = {r: h for r in rules for h in world.planted if memory.reader.is_the_truth(r, h)}
    counts = Counter(rules=len(rules), true=len(true))
    for habit in world.planted:
        is_found = any(memory.reader.is_the_truth(rule, habit) for rule in true)
        counts.update({"planted": 1, f"planted {habit.shape.name}": 1})
        counts.update({"found": is_found, f"found {habit.shape.name}": is_found})
    for rule in true.keys() & evidence.keys():
        own, habit = evidence[rule], true[rule]
        # A rule may advise the opposite of what was planted, and then has the opposite effect.
        is_covered = own.interval[0] <= rule.sign * abs(habit.effect) <= own.interval[1]
        counts.update(intervals=1, covering=is_covered)
        if not habit.shape.has_occasion:
            counts.update(episodes=episodes, counted=own.with_.episodes + own.without.episodes)
    return counts


def _feed(memory: NoMemory, episodes: int, is_the_end: bool = True) -> None:
    for start in range(0, episodes, _EPISODES_AT_ONCE):
        count = min(_EPISODES_AT_ONCE, episodes - start)
        memory.record(memory.world.occasions(count), is_the_end and start + count == episodes)


def steady_rules(seed: str, episodes: int) -> Counter[str]:
    """Count the `planted` steps, whose effect never changes, and those `active` at the end."""
    world = World(seed, shapes=(STEP, STEP))
    with closing(Hardwon(world)) as memory:
        memory.record(world.occasions(episodes), is_the_end=True)
        rules, is_true = memory.rules(), memory.reader.is_the_truth
    active = sum(any(is_true(rule, habit) for rule in rules) for habit in world.planted)
    return Counter(planted=len(world.planted), active=active)


def finds_a_rule_in_nothing(method: Method, seed: str, episodes: int = EPISODES) -> bool:
    world = World(seed, rules=0)
    with closing(method(world)) as memory:
        _feed(memory, episodes)
        return bool(memory.rules())


def delay_after_reversal(
    method: Method, seed: str, is_obeyed: bool, earlier: int = 0
) -> int | None:
    """Episodes until the memory stops steering agents the old way. None if it never began to.

    The stream starts with `earlier` episodes, in which the fleet asked no advice.
    """
    world = World(seed)
    probes = World(seed).occasions(200)

    def play() -> None:
        occasions = world.occasions(ROUND)
        memory.record(memory.guide(occasions) if is_obeyed else occasions)

    def steers(habit: Habit, way: bool) -> bool:
        """Whether most agents that would by themselves go the other way are turned."""
        strays = [o for o in probes if o.arises[habit.name] and o.choices[habit.name] != way]
        return mean(o.choices[habit.name] == way for o in memory.guide(strays)) > 0.5

    with closing(method(world)) as memory:
        _feed(memory, earlier, is_the_end=False)
        # At a different point of the triggers' cycle for each seed.
        for _ in range(EPISODES // ROUND + random.Random(seed).randrange(12)):
            play()
        habit = next((habit for habit in world.planted if steers(habit, habit.effect > 0)), None)
        if habit is None:
            return None
        habit.effect = -habit.effect
        for delay in range(ROUND, LONGEST_WAIT, ROUND):
            play()
            if not steers(habit, habit.effect < 0):
                return delay
    return LONGEST_WAIT


def learning_curve(method: Method, seed: str) -> list[float]:
    """The true chance of success in each round of a fleet that does all that its memory says."""
    world, curve = World(seed), []
    with closing(method(world)) as memory:
        for _ in range(CURVE_EPISODES // ROUND):
            occasions = memory.guide(world.occasions(ROUND))
            curve.append(mean(map(world.chance_of_success, occasions)))
            memory.record(occasions)
    return curve
