"""Seeded, made-up episodes whose truth is known."""

import random
from datetime import UTC, datetime, timedelta

START = datetime(2026, 1, 1, tzinfo=UTC)
PLANTED = {"type": "step", "action": "verify"}


def simulate(count, behave, seed=0, first=0, **fields):
    """`behave(chance, task, agent)` gives an episode's steps, its chance of success, and
    perhaps a dict of its other fields.
    """
    chance = random.Random(f"{seed}/{first}/{fields}")
    episodes = []
    for number in range(first, first + count):
        task, agent = chance.randrange(12), chance.randrange(4)
        steps, odds, *own = behave(chance, task, agent)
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
            | (own[0] if own else {})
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


def obedient_fleet(count, rate, **options):
    """Every run takes `verify`, so there is none to compare with."""

    def behave(chance, task, agent):
        return [
            "build",
            *some_of(chance, "lint"),
            "verify",
            *some_of(chance, "notify"),
            "ship",
        ], rate

    return simulate(count, behave, **options)


def conditional_fleet(count, **options):
    """`verify` helps in one region and hurts in the other, so only a condition shows a rule."""
    episodes = fleet(count, 0.8, context={"region": "eu"}, **options)
    others = fleet(count, -0.8, first=count, context={"region": "us"}, **options)
    return [episode for pair in zip(episodes, others, strict=True) for episode in pair]


def fleet_beyond_mining(count):
    """The same for an order of two steps, which mining does not try under conditions."""

    def behave(chance, task, agent):
        steps, region = chance.sample(["verify", "ship"], 2), chance.choice(["eu", "us"])
        is_right = (steps[0] == "verify") == (region == "eu")
        return steps, 0.9 if is_right else 0.1, {"context": {"region": region}}

    return simulate(count, behave)


def key_rotations(count, odds=0.97, **options):
    """Most runs take the same three steps, some with one that is not needed."""

    def behave(chance, task, agent):
        service, key = f"svc-{chance.randrange(999)}", f"key-{chance.randrange(10**6)}"
        steps = [
            {"action": "find_key", "args": {"service": service}, "result": {"current": key}},
            *(["read_docs"] if chance.random() < 0.3 else []),
            {"action": "rotate", "args": {"key": key, "grace": "1h"}},
            {"action": "restart", "args": {"name": service}},
        ]
        return (
            steps,
            odds,
            {"task": f"Rotate the key of {service}", "metrics": {"cost": len(steps) / 10}},
        )

    return simulate(count, behave, **options)
