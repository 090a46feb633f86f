"""The things that a simulated agent may do or not, and how each shows in its steps."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Step = dict[str, Any]

_SUBJECTS = ("order", "account", "invoice", "renewal", "delivery", "contract", "upgrade", "refund")
_FILLER = ("today", "shortly", "please", "kindly", "as agreed", "once more", "with thanks", "soon")


@dataclass(frozen=True)
class Shape:
    name: str
    steps: Callable[[str, bool, bool, random.Random], list[Step]]
    """From the habit's name, whether it is kept, and whether its occasion arises."""
    has_occasion: bool = False
    """Whether it matters in only some episodes."""


def _step(name: str, is_kept: bool, _: bool, chance: random.Random) -> list[Step]:
    return [{"action": f"check_{name}"}] if is_kept else []


def _argument(name: str, is_kept: bool, _: bool, chance: random.Random) -> list[Step]:
    mode = chance.choice(["quick", "plain"])
    return [{"action": f"set_{name}", "args": {"mode": "full" if is_kept else mode}}]


def _phrase(name: str, is_kept: bool, _: bool, chance: random.Random) -> list[Step]:
    words = [f"about your {chance.choice(_SUBJECTS)}", *chance.sample(_FILLER, 2)]
    words.insert(chance.randrange(4), name if is_kept else "")
    return [{"action": "say", "args": {"text": ", ".join(filter(None, words))}}]


def _command(name: str, is_kept: bool, _: bool, chance: random.Random) -> list[Step]:
    commands = [f"cat notes/{chance.randrange(999)}.txt", f"{name}ctl job{chance.randrange(999)}"]
    return [{"action": "bash", "args": {"command": c}} for c in commands[: 1 + is_kept]]


def _order(name: str, is_kept: bool, _: bool, chance: random.Random) -> list[Step]:
    return [{"action": f"save_{name}"}, {"action": f"edit_{name}"}][:: 1 if is_kept else -1]


def _remedy(name: str, is_kept: bool, arises: bool, chance: random.Random) -> list[Step]:
    error = f"{name} is locked by process {chance.randrange(999)}" if arises else None
    remedy = [{"action": f"unlock_{name}"}] if arises and is_kept else []
    return [{"action": f"open_{name}", "error": error}, *remedy]


def _after_lookup(name: str, is_kept: bool, arises: bool, chance: random.Random) -> list[Step]:
    lookup = {"action": f"get_{name}", "result": {"plan": "insured" if arises else "basic"}}
    return [lookup, *([{"action": f"claim_{name}"}] if is_kept else [])]


STEP = Shape("step", _step)
IN_CONTEXT = Shape("step, in one context", _step, has_occasion=True)
REMEDY = Shape("remedy for an error", _remedy, has_occasion=True)
SHAPES = (
    STEP,
    Shape("argument", _argument),
    Shape("phrase", _phrase),
    Shape("command in bash", _command),
    Shape("order", _order),
    REMEDY,
    IN_CONTEXT,
    Shape("step, after one result", _after_lookup, has_occasion=True),
)


@dataclass
class Habit:
    name: str
    shape: Shape
    share: float
    """How often agents keep it when left to themselves."""
    effect: float = 0.0
    """On the chance of success, where its occasion arises."""
    follows: str | None = None
    """What it goes with, if anything: `agent`, `task`, `context`, `time`, `trouble` or a habit."""
