"""Runs hardwon beside its baselines, on the same episodes and one after another."""

import json
import logging
import multiprocessing
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from hardwon.load.fleet import Traffic
from hardwon.load.plain_episodes import plain_episode
from hardwon.load.processes import OutOfTimeError, Usage
from hardwon.load.rig import Installation, Rig
from hardwon.load.speed import peers
from hardwon.load.speed.latency import p95_idle_and_loaded
from hardwon.load.speed.workloads import Workload
from hardwon.schemas.errors import HardwonError

T = TypeVar("T")

_DUPLICATES = 0.02
_MANY_TOPICS = 10_000
_HOT_SHARE = 0.8
_PROBES = 30
_LOAD_SECONDS = 90
_USUAL_RATE = 1_500  # Only to size the load for the probes.
_GROWTH = 10

_logger = logging.getLogger(__name__)


class Run(NamedTuple):
    name: str
    episodes: int
    usage: Usage

    @property
    def rate(self) -> float:
        """Episodes per CPU second."""
        return self.episodes / self.usage.cpu_seconds


class Figure(NamedTuple):
    name: str
    title: str
    value: float | None
    """None where the time ran out."""
    at_least: float | None = None
    at_most: float | None = None

    @property
    def is_missed(self) -> bool:
        if self.value is None:
            return False
        return not (self.at_least or 0) <= self.value <= (self.at_most or self.value)


class Bench:
    def __init__(self, rig: Rig, episodes: int, seed: int, deadline: float) -> None:
        self._rig, self._episodes, self._deadline = rig, episodes, deadline
        self._traffic = Traffic(episodes=episodes, seed=seed, duplicates=_DUPLICATES)
        self.runs: list[Run] = []

    def beside_peers(self, is_brief: bool) -> Iterator[Figure]:
        """Unless it is brief, also latency and other spreads of topics, while there is time."""
        spare = 0 if is_brief else _LOAD_SECONDS * _USUAL_RATE
        usual = self._workload("usual", episodes=self._episodes + spare)
        hot = self._workload("hot", hot=_HOT_SHARE)
        many = self._workload("many", topics=_MANY_TOPICS, skew=0)
        python = self._prepare([usual] if is_brief else [usual, hot, many], peers.install_quix)
        site = self._installation("peers", usual)
        _logger.info("the bare consumer, and Quix Streams %s", peers.QUIX_VERSION)
        self._note("bare consumer", peers.run_bare_consumer(site, self._episodes, self._deadline))
        usage, distinct = peers.run_quix(python, site, self._episodes, self._deadline)
        peer = self._note("Quix Streams", usage)
        stream, counts = self._drain("intake and window", site, "--role=intake", "--role=window")
        _require_equal(counts["read"] - counts["duplicates"], distinct)
        site = self._installation("usual", usual)
        whole, counts = self._drain("every stage", site)
        _require_equal(counts["accepted"], distinct)
        found, planted = usual.rules_found(site.settings)
        yield Figure("stream_vs_peer", "intake and window against Quix", stream.rate / peer.rate, 2)
        yield Figure("pipeline_vs_peer", "every stage against Quix", whole.rate / peer.rate, 0.5)
        yield Figure("rules_found", f"share found of {planted} planted rules", found / planted, 0.9)
        if not is_brief:
            yield from self._latency(site, usual, whole)
            yield self._spread("hot_topic", "one topic with 80% of the traffic", hot, whole)
            yield self._spread("many_topics", f"{_MANY_TOPICS:,} topics", many, whole)

    def growth(self) -> Iterator[Figure]:
        small = self._workload("small")
        large = self._workload("large", episodes=_GROWTH * self._episodes)
        self._prepare([small, large], lambda: None)
        for runtime, run in [("learn", self._learn), ("worker", self._work)]:
            before, after = run(small), run(large)
            title = f"{runtime}, {_GROWTH} times the episodes"
            slower, larger = after.seconds / before.seconds, after.peak_bytes / before.peak_bytes
            yield Figure(f"{runtime}_time_growth", f"{title}: time", slower, at_most=11)
            yield Figure(f"{runtime}_memory_growth", f"{title}: peak memory", larger, at_most=1.5)

    def _latency(self, site: Installation, usual: Workload, whole: Run) -> Iterator[Figure]:
        rate, load = whole.episodes / whole.usage.seconds / 2, usual.records(self._episodes)
        _logger.info("latency, idle and at %s episodes a second", f"{rate:,.0f}")
        title = "p95 from a trigger to a recallable memory"
        try:
            idle, loaded = p95_idle_and_loaded(site, load, rate, _PROBES, self._deadline)
        except OutOfTimeError as error:
            _logger.warning("%s", error)
            yield Figure("latency_vs_idle", f"{title}, loaded against idle", None, at_most=3)
            return
        yield Figure("latency_idle", f"{title}, idle, in seconds", idle)
        yield Figure("latency_loaded", f"the same at {rate:,.0f} episodes a second", loaded)
        yield Figure("latency_vs_idle", "the one against the other", loaded / idle, at_most=3)

    def _spread(self, name: str, title: str, workload: Workload, usual: Run) -> Figure:
        figure = Figure(f"{name}_vs_usual", f"{title}, against the usual rate", None, 0.5)
        try:
            run, _ = self._drain(f"every stage, {title}", self._installation(name, workload))
        except OutOfTimeError as error:
            _logger.warning("%s", error)
            return figure
        # A hot topic could also leave cores idle, so the clock counts as well.
        by_clock = usual.usage.seconds / run.usage.seconds
        return figure._replace(value=min(run.rate / usual.rate, by_clock))

    def _learn(self, workload: Workload) -> Usage:
        site, episodes = Installation(self._rig, "learn"), workload.traffic.episodes
        _logger.info("learn, %s episodes", f"{episodes:,}")
        with site.start("learn", "learn", workload.path, "--json") as learn:
            usage = learn.finish(self._deadline)
        shutil.rmtree(site.settings.home)
        return self._note("learn", usage, episodes).usage

    def _work(self, workload: Workload) -> Usage:
        episodes = workload.traffic.episodes
        site = self._installation(workload.path.stem, workload, episodes)
        return self._drain("worker", site, episodes=episodes)[0].usage

    def _workload(self, name: str, **changes: Any) -> Workload:
        return Workload(replace(self._traffic, **changes), self._rig.folder / f"{name}.jsonl")

    def _prepare(self, workloads: Sequence[Workload], meanwhile: Callable[[], T]) -> T:
        """All that would disturb a measurement is done before the first."""
        _logger.info("generating episodes, and starting Kafka")
        with ProcessPoolExecutor(len(workloads), multiprocessing.get_context("spawn")) as pool:
            written = pool.map(Workload.write, workloads)
            self._rig.start_broker()
            result = meanwhile()
            self._warm_up()
            list(written)
        return result

    def _warm_up(self) -> None:
        """A first run compiles bytecode, and may download the embedding model."""
        site = Installation(self._rig, "warm-up")
        site.publish(plain_episode("warm-up", number) for number in range(100))
        with site.start("drain", "worker", "--drain") as worker:
            worker.finish(self._deadline)

    def _installation(self, name: str, workload: Workload, records: int = 0) -> Installation:
        if time.monotonic() > self._deadline:
            raise OutOfTimeError(f"no time is left for {name}")
        site = Installation(self._rig, name)
        site.publish(workload.records(stop=records or self._episodes))
        return site

    def _drain(
        self, name: str, site: Installation, *roles: str, episodes: int = 0
    ) -> tuple[Run, dict[str, int]]:
        _logger.info("hardwon: %s", name)
        with site.start("drain", "worker", "--drain", "--json", *roles) as worker:
            usage = worker.finish(self._deadline)
            summary = [line for line in worker.output.splitlines() if line.startswith("{")][-1]
        return self._note(f"hardwon: {name}", usage, episodes), json.loads(summary)

    def _note(self, name: str, usage: Usage, episodes: int = 0) -> Run:
        self.runs.append(Run(name, episodes or self._episodes, usage))
        return self.runs[-1]


def _require_equal(own: int, peers: int) -> None:
    if own != peers:
        raise HardwonError(f"hardwon took {own:,} episodes as new, and Quix Streams {peers:,}")
