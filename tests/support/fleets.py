"""Seeded, made-up episodes whose truth is known."""

import random
from datetime import UTC, datetime, timedelta

START = datetime(2026, 1, 1, tzinfo=UTC)
PLANTED = {"type": "step", "action": "verify"}


def simulate(count, behave, seed=0, first=0, **fields):
    """`behave(chance, task, agent)` gives an episode's steps and its chance of success."""
    chance = random.Random(f"{seed}/{first}/{fields}")
    episodes = []
    for number in range(first, first + count):
        task, agent = chance.randrange(12), chance.randrange(4)
        steps, odds = behave(chance, task, agent)
        episodes.append(
            {
                "id": f"run-{number}",
                "time": (START + timedelta(minutes=number)).isoformat(),
                "topic": "deploys",
                "agent": f"agent-{agent}",
                "task": f"Ship service {task}",
                "steps": [{"action": s} if isinstance(s, str) else s for s in steps],
                "outcome": {"success": chance.random() < odds},
            }
            | fields
        )
    return episodes


def some_of(chance, *actions):
    return [action for action in actions if chance.random() < 0.5]


def fleet(count, effect=0.6, **options):
    """`verify` changes the chance of success by `effect`, and no other step does."""

    def behave(chance, task, agent):
        steps = ["build", *some_of(chance, "lint", "verify", "notify"), "ship"]
        return steps, 0.5 + (effect if "verify" in steps else -effect) / 2

    return simulate(count, behave, **options)


def split_outcomes(episodes):
    """The episodes without their outcomes, and those as records of their own."""
    bare = [{name: e[name] for name in e if name != "outcome"} for e in episodes]
    outcomes = [
        {"type": "outcome", "episode": e["id"], "topic": e["topic"], "outcome": e["outcome"]}
        for e in episodes
    ]
    return bare, outcomes


def true_sides(episodes):
    """The counts that the planted rule's evidence must show, worked out the plain way."""
    sides = {name: {"episodes": 0, "successes": 0} for name in ("with", "without")}
    for episode in episodes:
        side = sides["with" if {"action": "verify"} in episode["steps"] else "without"]
        side["episodes"] += 1
        side["successes"] += episode["outcome"]["success"]
    return sides


def sides(memory):
    return {name: memory["evidence"][name] for name in ("with", "without")}


def conditional_fleet(count, **options):
    """`verify` helps in one region and hurts in the other, so only a condition shows a rule."""
    episodes = fleet(count, 0.8, context={"region": "eu"}, **options)
    others = fleet(count, -0.8, first=count, context={"region": "us"}, **options)
    return [episode for pair in zip(episodes, others, strict=True) for episode in pair]
