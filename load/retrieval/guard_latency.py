"""Times the guard over HTTP, against recall from the same server and the same lessons."""

import json
import random
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import numpy as np

from hardwon.consolidators.detectors.base import concepts_in
from hardwon.consolidators.memories.statements import advise, state_rule
from hardwon.consolidators.memories.versions import Versions
from hardwon.load.retrieval import synthetic_store
from hardwon.load.retrieval.server import WARM_UP, serving, timed
from hardwon.load.scratch import scratch_settings
from hardwon.ops.store import open_projection
from hardwon.schemas.memory import LedgerEntry, Provenance
from hardwon.schemas.messages import StreamKey
from hardwon.schemas.rule import Rule
from hardwon.schemas.stored import content_id
from hardwon.sinks.ledger import open_ledger

LESSONS, STEPS = 200, 50

_TOPIC = "orders"
_TOOLS = [f"{verb}_order" for verb in "fetch update cancel verify search merge refund".split()]  # noqa: SIM905
_ROUNDS, _CALLS_PER_ROUND = 5, 200
_RESULT_WORDS = 100
_ERROR_SHARE = 0.15


@dataclass(frozen=True)
class GuardLatency:
    """The times are 95th percentiles, in milliseconds."""

    guard: float
    recall: float
    flags: float
    """The mean number of flags in an answer."""


def measure_guard(seed: int) -> GuardLatency:
    """Alternate the two, since the machine's speed drifts. No run or question is repeated."""
    rng, guards, recalls, flags = random.Random(seed), [], [], []
    with scratch_settings(keywords_only=False) as settings:
        with open_ledger(settings.home) as ledger:
            with ledger.transaction():
                ledger.append(list(_entries(rng)))
            open_projection(settings).catch_up(ledger)
        with serving(settings.home) as post:
            for _ in range(_ROUNDS):
                calls = range(WARM_UP + _CALLS_PER_ROUND)
                runs = [json.dumps(_run(rng)).encode() for _ in calls]
                guards += timed(
                    lambda run: flags.append(len(post("/v1/guard", run)["flags"])), runs
                )
                asked = ({"query": synthetic_store.question(rng)} for _ in calls)
                bodies = [json.dumps(question).encode() for question in asked]
                recalls += timed(lambda body: post("/v1/recall", body), bodies)
    guard, recall = (float(np.percentile(times, 95)) for times in (guards, recalls))
    return GuardLatency(guard, recall, float(np.mean(flags)))


def _entries(rng: random.Random) -> Iterator[LedgerEntry]:
    now = datetime(2026, 1, 1, tzinfo=UTC)
    versions = Versions(StreamKey("default", None, _TOPIC), None, now, now)
    for number, rule in enumerate(islice(_rules(rng), LESSONS)):
        evidence, advice = synthetic_store.evidence(rng), advise(rule)
        lesson = versions.draft(
            id=content_id(number),
            kind="model",
            statement=state_rule(advice, rule, evidence),
            rule=rule,
            evidence=evidence,
            predicts=["failure"],
            valid_from=now,
            provenance=Provenance(episodes=[]),
            concepts=concepts_in(rule.behaviour),
        )
        versions.write(lesson)
    yield from versions.entries


def _rules(rng: random.Random) -> Iterator[Rule]:
    """Rules of every detector in turn, each about any of a few tools."""
    while True:
        action, other = rng.sample(_TOOLS, 2)
        call, word = {"action": action, "arg": "id"}, f"w{rng.randrange(50)}"
        step, before = {"type": "step", "action": action}, {"type": "step", "action": other}
        field = {"path": "state", "equals": word}
        hurts: list[dict[str, Any]] = [
            step | {"arg": "note", "contains": f"{word} {word}"},
            {
                "type": "loop",
                "how": rng.choice(["failed", "near", "same_result"]),
                "action": action,
            },
            {"type": "origin", "how": "nowhere", **call},
            {"type": "shape", "how": "format", "form": "#" * rng.randint(1, 9), **call},
            {"type": "ending", "how": "error", "action": action},
            {"type": "unverified", "action": action, "check": other},
            {"type": "precondition", "action": action, "source": other, "fields": [field]},
        ]
        yield from (Rule.model_validate({"behaviour": one, "effect": "hurts"}) for one in hurts)
        order = {"type": "order", "before": before, "after": step}
        yield Rule.model_validate({"behaviour": order, "when": [step], "effect": "helps"})
        mend = {"type": "mend", "how": "suggested", "error": f"{word} is locked by <*>", **call}
        yield Rule.model_validate({"behaviour": mend, "effect": "helps"})


def _run(rng: random.Random) -> dict[str, Any]:
    """Each result is the JSON of a record, of about 500 bytes. One run in ten wishes to finish."""

    def words(count: int) -> str:
        return " ".join(f"w{rng.randrange(999)}" for _ in range(count))

    def call() -> dict[str, Any]:
        args = {"id": f"ref-{rng.randrange(1000, 1030)}", "note": words(6)}
        return {"action": rng.choice(_TOOLS), "args": args}

    def taken(step: dict[str, Any]) -> dict[str, Any]:
        if rng.random() < _ERROR_SHARE:
            return step | {"error": f"the order is locked by process {rng.randrange(999)}"}
        record = {"id": step["args"]["id"], "state": "open", "text": words(_RESULT_WORDS)}
        return step | {"result": json.dumps(record)}

    steps, planned = [taken(call()) for _ in range(STEPS)], call() if rng.random() < 0.9 else None
    return {"topic": _TOPIC, "task": synthetic_store.question(rng), "steps": steps, "step": planned}
