"""Gives a simulated episode the bulk of a real run: many tools, long results, errors and retries.

None of it changes the outcome.
"""

import random
from typing import Any

from hardwon.load.habits import Step

_VERBS = ("get", "list", "search", "update", "create", "delete")
_THINGS = ("order", "user", "file", "ticket", "event", "invoice", "page", "branch", "table", "mail")
_TOOLS = [f"{verb}_{thing}" for thing in _THINGS for verb in _VERBS]
_WEIGHTS = [1 / rank for rank in range(1, len(_TOOLS) + 1)]
_ERRORS = (
    "{id} was not found",
    "Permission denied for '{id}'",
    "Request timed out after 30 s",
    "Traceback (most recent call last):\n  File \"tool.py\", line 40\nKeyError: '{id}'",
)
_MEAN_CALLS = 8
_ERROR_SHARE, _RETRY_SHARE = 0.15, 0.5
_MEDIAN_RESULT_BYTES, _RESULT_SPREAD, _MAX_RESULT_BYTES = 400, 1.0, 8_000


def add_routine_work(episode: dict[str, Any], rng: random.Random, prose: str) -> None:
    """Insert the steps in place, after the episode's first."""

    def text(size: float) -> str:
        start = rng.randrange(len(prose) - _MAX_RESULT_BYTES)
        return prose[start : start + min(int(size), _MAX_RESULT_BYTES)]

    def call(action: str, args: dict[str, str]) -> Step:
        if rng.random() < _ERROR_SHARE:
            return {"action": action, "args": args, "error": rng.choice(_ERRORS).format(**args)}
        body = text(_MEDIAN_RESULT_BYTES * rng.lognormvariate(0, _RESULT_SPREAD))
        record = {"id": args["id"], "status": rng.choice(["open", "closed"]), "body": body}
        return {"action": action, "args": args, "result": record if "get" in action else body}

    steps = []
    for action in rng.choices(_TOOLS, _WEIGHTS, k=int(rng.expovariate(1 / _MEAN_CALLS))):
        args = {"id": f"id-{rng.randrange(10**6)}"}
        args |= {"query": text(60)} if "search" in action else {}
        steps.append(call(action, args))
        if "error" in steps[-1] and rng.random() < _RETRY_SHARE:
            steps.append(call(action, args))
    episode["steps"][1:1] = steps
    episode["text"] = text(300)
