"""Simulates seeded topics whose truth is known: planted rules among confounders and decoys."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import msgspec

from hardwon.load.habits import (
    APPLICABLE_SHARE,
    ENDING,
    FOR_SOME_TASKS,
    IN_CONTEXT,
    SHAPES,
    STEP,
    Habit,
    Shape,
)
from hardwon.schemas.normalized import NormalizedEpisode

EFFECT = 0.3

_START = datetime(2026, 1, 1, tzinfo=UTC)
_NAMES = """amber birch cedar delta ember flint grove heron indigo juniper kestrel lagoon maple
nectar onyx pebble quartz raven sierra timber""".split()  # noqa: SIM905
_REGIONS = ("north", "south", "east")
_TROUBLE_SHARE = 0.25
# How far each moves the probability of success, which stays within 0 and 1 with two rules.
_CONFOUNDER_EFFECTS = {"agent": 0.05, "task": 0.05, "context": 0.04, "time": 0.03, "trouble": 0.03}
_SEASON_EPISODES = 350


@dataclass
class Occasion:
    """The circumstances of one simulated episode, and the agent's choices in it."""

    number: int
    agent: int
    task: int
    context: dict[str, Any]
    signs: dict[str, bool]
    """For each confounder, whether it favours this episode."""
    arises: dict[str, bool]
    """For each habit, whether it applies to this episode."""
    choices: dict[str, bool]
    """For each habit, whether the agent shows it. Advice may override these."""


class World:
    def __init__(
        self,
        seed: str,
        rules: int = 2,
        agents: int | None = None,
        has_lures: bool = True,
        shapes: Sequence[Shape] = SHAPES,
    ) -> None:
        """`has_lures` adds habits that have no effect, but correlate with something that has.

        The rules take different ones of `shapes`.
        """
        self.topic = seed
        self.afresh: Callable[[], World] = partial(World, seed, rules, agents, has_lures, shapes)
        self._rng = rng = random.Random(seed)
        self._agents = agents or rng.choice([4, 8, 16])
        self._tasks = rng.choice([12, 40, 10**9])
        self._has_scores = rng.random() < 0.5
        names = iter(rng.sample(_NAMES, len(_NAMES)))

        def habit(shape: Shape, **fields: Any) -> Habit:
            # A habit that needs an occasion must still appear in a quarter of all episodes.
            needs_one = shape.has_occasion and shape is not IN_CONTEXT
            min_share = 0.25 / (APPLICABLE_SHARE if needs_one else 1)
            return Habit(next(names), shape, share=rng.uniform(min_share, 0.75), **fields)

        self.planted = [
            habit(shape=shape, effect=EFFECT * (shape.sign or rng.choice([1, -1])))
            for shape in rng.sample(shapes, rules)
        ]
        correlated = [habit(shape=STEP, follows=planted.name) for planted in self.planted]
        confounded = [habit(shape=STEP, follows=cause) for cause in _CONFOUNDER_EFFECTS]
        has_an_ending = any(planted.shape is ENDING for planted in self.planted)
        spare = [shape for shape in SHAPES if not (shape is ENDING and has_an_ending)]
        decoys = [habit(shape=shape) for shape in rng.sample(spare, 5)]
        self.habits = [*self.planted, *([*correlated, *confounded] if has_lures else []), *decoys]
        self._step_order = rng.sample(self.habits, len(self.habits))
        self._step_order.sort(key=lambda one: one.shape is ENDING)
        self._count = 0

    def occasions(self, count: int) -> list[Occasion]:
        return [self._occasion() for _ in range(count)]

    def _occasion(self) -> Occasion:
        rng, number = self._rng, self._count
        self._count += 1
        agent, task = rng.randrange(self._agents), rng.randrange(self._tasks)
        is_trial = rng.random() >= APPLICABLE_SHARE
        context = {
            "region": rng.choice(_REGIONS),
            "tier": "trial" if is_trial else "paid",
            "seats": rng.randrange(1, 500),
        }
        signs = {
            "agent": agent % 2 == 0,
            # A task that never comes again cannot be adjusted for, so it confounds nothing here.
            "task": task % 2 == 0 and self._tasks < 1000,
            "context": context["region"] == _REGIONS[0],
            "time": number // _SEASON_EPISODES % 2 == 1,
            "trouble": rng.random() >= _TROUBLE_SHARE,
        }
        arises: dict[str, bool] = {}
        choices: dict[str, bool] = {}
        for habit in self.habits:
            if habit.shape is IN_CONTEXT:
                applies = not is_trial
            elif habit.shape is FOR_SOME_TASKS:
                applies = (
                    random.Random(f"{self.topic}/{habit.name}/{task}").random() < APPLICABLE_SHARE
                )
            else:
                applies = rng.random() < APPLICABLE_SHARE
            arises[habit.name] = applies or not habit.shape.has_occasion
            share = habit.share
            if habit.follows:
                cue = (signs | choices)[habit.follows] != (habit.follows == "trouble")
                share = 0.75 if cue else 0.25
            choices[habit.name] = rng.random() < share
        return Occasion(number, agent, task, context, signs, arises, choices)

    def chance_of_success(self, occasion: Occasion) -> float:
        confounding = sum(
            effect if occasion.signs[cause] else -effect
            for cause, effect in _CONFOUNDER_EFFECTS.items()
        )
        effects = (
            habit.effect * (occasion.choices[habit.name] - 0.5) * occasion.arises[habit.name]
            for habit in self.planted
        )
        return 0.5 + confounding + sum(effects)

    def episode(self, occasion: Occasion) -> dict[str, Any]:
        """The same occasion and choices always give the same episode."""
        rng = random.Random(f"{self.topic}/{occasion.number}")
        success = rng.random() < self.chance_of_success(occasion)
        outcome = {"success": success, "score": round(0.6 * success + 0.4 * rng.random(), 2)}
        steps = [
            {"action": "begin", "error": None if occasion.signs["trouble"] else "out of memory"}
        ]
        for habit in self._step_order:
            is_shown, arises = occasion.choices[habit.name], occasion.arises[habit.name]
            steps += habit.shape.steps(habit.name, is_shown, arises, rng)
        steps.append({"action": "finish", "error": "timed out" if rng.random() < 0.1 else None})
        own = (habit.name for habit in self.habits if habit.shape is FOR_SOME_TASKS)
        words = [name for name in own if occasion.arises[name]]
        return {
            "id": f"run-{occasion.number}",
            "topic": self.topic,
            "time": (_START + timedelta(minutes=occasion.number)).isoformat(),
            "agent": f"agent-{occasion.agent}",
            "task": ", ".join([f"Handle case {occasion.task}", *words]),
            "context": occasion.context,
            "steps": steps,
            "outcome": outcome if self._has_scores else {"success": success},
            "metrics": {"cost": round(len(steps) * 0.01 * rng.lognormvariate(0, 0.3), 4)},
        }

    def kept(self, occasion: Occasion) -> NormalizedEpisode:
        return msgspec.convert(self.episode(occasion), NormalizedEpisode)
