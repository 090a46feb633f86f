"""One seeded run of each measure, for one memory. Every memory meets the same episodes."""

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

Method = type[NoMemory]


def planted_rules(method: Method, seed: str) -> Counter[str]:
    """Count `rules` and the `true` ones, and for each shape those planted and those found."""
    world = World(seed)
    with closing(method(world)) as memory:
        memory.record(world.occasions(EPISODES), is_the_end=True)
        rules = memory.rules()
    true = [r for r in rules if any(memory.reader.is_the_truth(r, h) for h in world.planted)]
    counts = Counter(rules=len(rules), true=len(true))
    for habit in world.planted:
        is_found = any(memory.reader.is_the_truth(rule, habit) for rule in true)
        counts.update({"planted": 1, f"planted {habit.shape.name}": 1})
        counts.update({"found": is_found, f"found {habit.shape.name}": is_found})
    return counts


def steady_rules(seed: str, episodes: int) -> Counter[str]:
    """Count the `planted` steps, whose effect never changes, and those `active` at the end."""
    world = World(seed, shapes=(STEP, STEP))
    with closing(Hardwon(world)) as memory:
        memory.record(world.occasions(episodes), is_the_end=True)
        rules, is_true = memory.rules(), memory.reader.is_the_truth
    active = sum(any(is_true(rule, habit) for rule in rules) for habit in world.planted)
    return Counter(planted=len(world.planted), active=active)


def finds_a_rule_in_nothing(method: Method, seed: str) -> bool:
    world = World(seed, rules=0)
    with closing(method(world)) as memory:
        memory.record(world.occasions(EPISODES), is_the_end=True)
        return bool(memory.rules())


def delay_after_reversal(method: Method, seed: str, is_obeyed: bool) -> int | None:
    """Episodes until the memory stops steering agents the old way. None if it never began to."""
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
