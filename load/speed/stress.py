"""Measures two hard cases: a stream whose jobs hang or crash, and very late outcomes."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import count
from typing import get_args

import numpy as np
from msgspec import json

from hardwon.load.chaos.poison import Effect, Poison
from hardwon.load.fleet import Record, probe_episode
from hardwon.load.speed.latency import NO_IDLE_TIMER, Prober, background_load
from hardwon.load.speed.workload import Measurement
from hardwon.load.testbed import Installation, Testbed
from hardwon.ops.quarantine import quarantined
from hardwon.ops.store import open_projection
from hardwon.recall.query import Query
from hardwon.recall.search import recall
from hardwon.schemas.errors import HardwonError
from hardwon.schemas.settings import Settings

_PROBES = 30
_EPISODES_PER_SECOND = 200
_DEADLINE_SECONDS = 30
_TIMEOUT_SECONDS = 600

_logger = logging.getLogger(__name__)


def with_poisoned_stream(testbed: Testbed) -> Iterator[Measurement]:
    """Time the probes beside a healthy stream, and then beside each kind of poisoned one."""
    site = Installation(testbed, "poisoned", job_deadline_seconds=_DEADLINE_SECONDS)
    poison, deadline = Poison(testbed.folder / "poison"), time.monotonic() + _TIMEOUT_SECONDS
    effects: list[Effect | None] = [None, *get_args(Effect)]
    topics = {effect: [f"{effect}-{n}" for n in range(_PROBES)] for effect in effects}
    module, arguments = "hardwon.load.chaos.faulty_worker", (poison.folder, "none", "worker")
    seconds = {}
    with (
        site.start("worker", *arguments, module=module, more=NO_IDLE_TIMER) as worker,
        closing(Prober(site, worker, deadline)) as prober,
    ):
        prober.prepare([topic for names in topics.values() for topic in names])
        for effect in effects:
            _logger.info("the time to a lesson, beside jobs that %s", effect or "are sound")
            if effect:
                poison.folder.mkdir(exist_ok=True)
                (poison.folder / probe_episode(effect, 0).key.id).write_text(effect)
            load = (probe_episode(effect or "sound", number) for number in count())
            with background_load(site, load, _EPISODES_PER_SECOND):
                seconds[effect] = [prober.fire(topic) for topic in topics[effect]]
        while {health.key.topic for health in quarantined(site.settings)} != set(get_args(Effect)):
            if time.monotonic() > deadline:
                raise HardwonError("the poisoned streams were not the ones to be quarantined")
            time.sleep(1)
        worker.terminate()
        worker.finish(deadline)
    for name, share in [("median", 0.5), ("p95", 0.95), ("worst", 1)]:
        usual = float(np.quantile(seconds[None], share))
        yield Measurement(f"{name}_usual", f"{name} time to a lesson, in seconds", usual)
        for effect in get_args(Effect):
            ratio = float(np.quantile(seconds[effect], share)) / usual
            title = f"the same beside jobs that {effect}, against that"
            yield Measurement(f"{name}_{effect}_vs_usual", title, ratio, at_most=3)


def with_outcomes_last(testbed: Testbed, episodes: int) -> Iterator[Measurement]:
    """All the episodes are consolidated before the first outcome is sent."""
    parts = list(
        zip(*(_split_outcome(probe_episode("late", n)) for n in range(episodes)), strict=True)
    )
    for runtime in ("learn", "kafka"):
        _logger.info("%s episodes and then their outcomes, by %s", f"{episodes:,}", runtime)
        site, file = Installation(testbed, runtime), testbed.folder / "records.jsonl"
        for records in parts:
            file.write_bytes(b"\n".join(record.value for record in records))
            if runtime == "kafka":
                site.publish(records)
            arguments = ["worker", "--drain"] if runtime == "kafka" else ["learn", str(file)]
            with site.start("run", *arguments, "--json") as process:
                process.finish(time.monotonic() + _TIMEOUT_SECONDS)
        title = f"{episodes:,} outcomes after all their episodes, by {runtime}"
        joined, found = process.summary["joined"] / episodes, float(_has_the_rule(site.settings))
        yield Measurement(f"{runtime}_joined", f"{title}: joined", joined, at_least=1)
        yield Measurement(f"{runtime}_found", "the planted rule is found", found, at_least=1)


def _split_outcome(record: Record) -> tuple[Record, Record]:
    episode = json.decode(record.value)
    report = {"type": "outcome", "episode": episode["id"], "topic": episode["topic"]}
    report["outcome"] = episode.pop("outcome")
    return Record(record.key, json.encode(episode)), Record(record.key, json.encode(report))


def _has_the_rule(settings: Settings) -> bool:
    store = open_projection(settings)
    found = recall(store.collection, store.embedder, Query("verify"))
    return any(m.statement.startswith(("Use `verify`", "Avoid `hurry`")) for m in found)
