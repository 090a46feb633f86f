"""The behaviours that a simulated agent may show, and the steps that each one produces."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Step = dict[str, Any]

APPLICABLE_SHARE = 0.6
"""The share of episodes in which a behaviour that needs an occasion has one."""

_SUBJECTS = ("order", "account", "invoice", "renewal", "delivery", "contract", "upgrade", "refund")
_FILLER = ("today", "shortly", "please", "kindly", "as agreed", "once more", "with thanks", "soon")


@dataclass(frozen=True)
class Shape:
    """One way in which a behaviour can appear in an episode's steps."""

    name: str
    steps: Callable[[str, bool, bool, random.Random], list[Step]]
    """Builds the steps from the habit's name, whether it is shown, and whether it applies."""
    has_occasion: bool = False
    """Whether the behaviour applies in only some episodes."""
    sign: int | None = None
    """The sign of its effect, where only one makes sense."""


def _step(name: str, is_shown: bool, _: bool, rng: random.Random) -> list[Step]:
    return [{"action": f"check_{name}"}] if is_shown else []


def _argument(name: str, is_shown: bool, _: bool, rng: random.Random) -> list[Step]:
    mode = rng.choice(["quick", "plain"])
    return [{"action": f"set_{name}", "args": {"mode": "full" if is_shown else mode}}]


def _phrase(name: str, is_shown: bool, _: bool, rng: random.Random) -> list[Step]:
    words = [f"about your {rng.choice(_SUBJECTS)}", *rng.sample(_FILLER, 2)]
    words.insert(rng.randrange(4), name if is_shown else "")
    return [{"action": "say", "args": {"text": ", ".join(filter(None, words))}}]


def _command(name: str, is_shown: bool, _: bool, rng: random.Random) -> list[Step]:
    commands = [f"cat notes/{rng.randrange(999)}.txt", f"{name}ctl job{rng.randrange(999)}"]
    return [{"action": "bash", "args": {"command": c}} for c in commands[: 1 + is_shown]]


def _order(name: str, is_shown: bool, _: bool, rng: random.Random) -> list[Step]:
    return [{"action": f"save_{name}"}, {"action": f"edit_{name}"}][:: 1 if is_shown else -1]


def _remedy(name: str, is_shown: bool, applies: bool, rng: random.Random) -> list[Step]:
    error = f"{name} is locked by process {rng.randrange(999)}" if applies else None
    remedy = [{"action": f"unlock_{name}"}] if applies and is_shown else []
    return [{"action": f"open_{name}", "error": error}, *remedy]


def _after_lookup(name: str, is_shown: bool, applies: bool, rng: random.Random) -> list[Step]:
    lookup = {"action": f"get_{name}", "result": {"plan": "insured" if applies else "basic"}}
    return [lookup, *([{"action": f"claim_{name}"}] if is_shown else [])]


def _code(rng: random.Random) -> str:
    return f"ref-{rng.randrange(10**5, 10**6)}"


def _may_fail(rng: random.Random, error: str) -> str | None:
    """A second try fails as often as a first, whatever the agent chose."""
    return error if rng.random() < APPLICABLE_SHARE else None


def _loop(name: str, is_shown: bool, applies: bool, rng: random.Random) -> list[Step]:
    keys, error = [_code(rng), _code(rng)], "the shard is down"
    first = {
        "action": f"fetch_{name}",
        "args": {"key": keys[0]},
        "error": error if applies else None,
    }
    second = first | {"args": {"key": keys[not is_shown]}, "error": _may_fail(rng, error)}
    return [first, second] if applies else [first]


def _origin(name: str, is_shown: bool, _: bool, rng: random.Random) -> list[Step]:
    listed, invented = _code(rng), _code(rng)
    use = {"action": f"assign_{name}", "args": {"id": invented if is_shown else listed}}
    return [{"action": f"list_{name}", "result": [listed, _code(rng)]}, use]


def _format(name: str, is_shown: bool, _: bool, rng: random.Random) -> list[Step]:
    year, month, day = rng.randrange(2020, 2030), rng.randrange(1, 13), rng.randrange(1, 29)
    date = f"{day:02}/{month:02}/{year}" if is_shown else f"{year}-{month:02}-{day:02}"
    return [{"action": f"book_{name}", "args": {"date": date}}]


def _mend(name: str, is_shown: bool, applies: bool, rng: random.Random) -> list[Step]:
    asked, suggested, other = (_code(rng) for _ in range(3))
    error = f"No page is called that. Did you mean '{suggested}'?"
    first = {"action": f"read_{name}", "args": {"page": asked}, "error": error if applies else None}
    retry = {"args": {"page": suggested if is_shown else other}, "error": _may_fail(rng, error)}
    return [first, first | retry] if applies else [first]


def _ending(name: str, is_shown: bool, applies: bool, rng: random.Random) -> list[Step]:
    found, empty = ({"action": f"search_{name}", "result": hits} for hits in ([_code(rng)], []))
    if applies:
        return [empty] if is_shown else [empty, found]
    return [dict(found) for _ in range(rng.randint(1, 2))]


def _unverified(name: str, is_shown: bool, _: bool, rng: random.Random) -> list[Step]:
    steps = [{"action": f"write_{name}"}, {"action": f"test_{name}"}] * 2
    return [dict(step) for step in (steps[:-1] if is_shown else steps)]


def _precondition(name: str, is_shown: bool, applies: bool, rng: random.Random) -> list[Step]:
    first, second = _code(rng), _code(rng)
    states = {first: "frozen" if applies else "open", second + "0" * (first == second): "open"}
    lookups = [
        {"action": f"show_{name}", "args": {"id": id}, "result": {"state": state}}
        for id, state in rng.sample(list(states.items()), 2)
    ]
    return [*lookups, {"action": f"close_{name}", "args": {"id": list(states)[not is_shown]}}]


def _for_some_tasks(name: str, is_shown: bool, applies: bool, rng: random.Random) -> list[Step]:
    return [{"action": f"escalate_{name}"}] if is_shown and applies else []


STEP = Shape("step", _step)
ENDING = Shape("ending on an empty result", _ending, has_occasion=True, sign=-1)
FOR_SOME_TASKS = Shape("step, for some tasks", _for_some_tasks, has_occasion=True, sign=1)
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
    FOR_SOME_TASKS,
    Shape("repeat of a failed call", _loop, has_occasion=True, sign=-1),
    Shape("argument from nowhere", _origin, sign=-1),
    Shape("format of an argument", _format),
    Shape("suggestion of an error", _mend, has_occasion=True, sign=1),
    ENDING,
    Shape("change left unverified", _unverified, sign=-1),
    Shape("action on a record in one state", _precondition, has_occasion=True, sign=-1),
)


@dataclass
class Habit:
    """One behaviour of a simulated world, with its true effect."""

    name: str
    shape: Shape
    share: float
    """How often agents show it without advice."""
    effect: float = 0.0
    """The change in the probability of success, in the episodes where it applies."""
    follows: str | None = None
    """What it correlates with: `agent`, `task`, `context`, `time`, `trouble` or another habit."""
