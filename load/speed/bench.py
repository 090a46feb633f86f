"""Runs hardwon and its baselines on the same episodes, one after another."""

import logging
import multiprocessing
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from hardwon.load.fleet import Traffic, probe_episode
from hardwon.load.processes import DeadlineError, Usage
from hardwon.load.speed import baselines
from hardwon.load.speed.latency import NO_IDLE_TIMER, Prober, p95_idle_and_loaded
from hardwon.load.speed.workload import Measurement, Run, Workload
from hardwon.load.testbed import Installation, Testbed
from hardwon.schemas.errors import HardwonError

T = TypeVar("T")
Scope = Literal["brief", "default", "full"]
"""The default shortens all runs but the usual ones, so that it ends within ten minutes."""

_DUPLICATES = 0.02
_HOT_SHARE = 0.8
_PROBES = 30
_LOAD_EPISODES = 60_000
_GROWTH = 10
_TINY_TOPIC, _SMALL_TOPIC = 20, 500
_SMALL_TOPICS_EPISODES = 2.5  # Times the usual run's, which makes 1,000 topics.
_SHORTENED_SHARE = 0.1

_logger = logging.getLogger(__name__)


class _OtherFleet(NamedTuple):
    name: str
    title: str
    workload: Workload
    target: float


class Bench:
    def __init__(self, testbed: Testbed, episodes: int, seed: int, deadline: float) -> None:
        self._testbed, self._episodes, self._deadline = testbed, episodes, deadline
        self._traffic = Traffic(episodes=episodes, seed=seed, duplicates=_DUPLICATES)
        self.runs: list[Run] = []
        self._start_up: Usage

    def against_baselines(self, scope: Scope) -> Iterator[Measurement]:
        """Compare throughput. Unless it is brief, also measure latency and other kinds of fleet."""
        share, episodes = 1 if scope == "full" else _SHORTENED_SHARE, self._episodes
        # The usual run is followed by more for a worker that knows the topics, and then by a load.
        more = 0 if scope == "brief" else (episodes if scope == "full" else episodes // 2)
        usual = self._workload("usual", episodes=episodes + more + (more and _LOAD_EPISODES))
        real = self._workload("real", episodes=int(share * episodes), topics=2, realistic=True)
        others = [] if scope == "brief" else list(self._other_fleets(share))
        workloads = [usual, *([real] if others else []), *(fleet.workload for fleet in others)]
        python = self._prepare(workloads, baselines.install_quix)
        site = self._installation("peers", usual, episodes)
        _logger.info("the bare consumer, and Quix Streams %s", baselines.QUIX_VERSION)
        self._record_run(
            "bare consumer", baselines.run_bare_consumer(site, episodes, self._deadline)
        )
        peer, distinct = self._run_quix("Quix Streams", python, site, episodes)
        stream, counts = self._drain("intake and window", site, "--role=intake", "--role=window")
        _require_equal(counts["read"] - counts["duplicates"], distinct)
        site = self._installation("usual", usual, episodes)
        all_stages, counts = self._drain("every stage", site)
        _require_equal(counts["accepted"], distinct)
        found, planted = usual.rules_found(site.settings)
        yield Measurement(
            "stream_vs_peer", "intake and window against Quix", stream.rate / peer.rate, 2
        )
        yield Measurement(
            "pipeline_vs_peer", "every stage against Quix", all_stages.rate / peer.rate, 0.5
        )
        yield Measurement(
            "rules_found", f"share found of {planted} planted rules", found / planted, 0.9
        )
        if others:
            yield from self._running_on(site, usual, more, all_stages, peer)
            yield self._realistic(python, real)
            yield from (self._compare_workload(fleet, all_stages) for fleet in others)

    def _other_fleets(self, share: float) -> Iterator["_OtherFleet"]:
        shortened = {} if share == 1 else {"episodes": self._episodes // 4, "topics": 3}
        hot = self._workload("hot", hot=_HOT_SHARE, **shortened)
        yield _OtherFleet("hot_topic", "one topic with 80% of the traffic", hot, 0.5)
        for name, size, times, target in [
            ("many_topics", _TINY_TOPIC, 1, 0.5),
            ("small_topics", _SMALL_TOPIC, _SMALL_TOPICS_EPISODES, 0.3),
        ]:
            # Each topic costs the same, so a shortened run only has fewer of them.
            topics = max(1, int((times if share == 1 else share) * self._episodes / size))
            workload = self._workload(name, episodes=topics * size, topics=topics, skew=0)
            yield _OtherFleet(name, f"{topics:,} topics of {size} episodes", workload, target)

    def growth(self) -> Iterator[Measurement]:
        small = self._workload("small")
        large = self._workload("large", episodes=_GROWTH * self._episodes)
        self._prepare([small, large], lambda: None)
        for runtime, run in [("learn", self._learn), ("worker", self._work)]:
            before, after = run(small), run(large)
            title = f"{runtime}, {_GROWTH} times the episodes"
            slower, larger = after.seconds / before.seconds, after.peak_bytes / before.peak_bytes
            yield Measurement(f"{runtime}_time_growth", f"{title}: time", slower, at_most=11)
            yield Measurement(
                f"{runtime}_memory_growth", f"{title}: peak memory", larger, at_most=1.5
            )

    def _running_on(
        self, site: Installation, usual: Workload, more: int, all_stages: Run, peer: Run
    ) -> Iterator[Measurement]:
        """Measure a running worker, once it has started and knows the topics."""
        known = Measurement("known_topics_vs_peer", "the same, once the topics are known", None, 1)
        title, end = "p95 from a trigger to a recallable memory", self._episodes + more
        latency = Measurement("latency_vs_idle", f"{title}, loaded against idle", None, at_most=3)
        rate = all_stages.episodes / all_stages.usage.seconds / 2
        try:
            with (
                site.start("worker", "worker", more=NO_IDLE_TIMER) as worker,
                closing(Prober(site, worker, self._deadline)) as prober,
            ):
                _logger.info("hardwon: every stage, once the topics are known")
                prober.prepare(["started"])
                before = worker.usage_so_far()
                site.publish(usual.records(self._episodes, end))
                prober.catch_up()
                run = Run("hardwon: every stage, topics known", more, worker.usage_so_far())
                self.runs.append(run := run.less(before))
                known = known._replace(value=run.rate / peer.rate)
                _logger.info("latency, idle and at %s episodes a second", f"{rate:,.0f}")
                idle, loaded = p95_idle_and_loaded(site, prober, usual.records(end), rate, _PROBES)
        except DeadlineError as error:
            _logger.warning("%s", error)
            yield from (known, latency)
            return
        yield known
        yield Measurement("latency_idle", f"{title}, idle, in seconds", idle)
        yield Measurement("latency_loaded", f"the same at {rate:,.0f} episodes a second", loaded)
        yield latency._replace(value=loaded / idle)

    def _realistic(self, python: Path, workload: Workload) -> Measurement:
        title, episodes = "episodes shaped like real runs", workload.traffic.episodes
        measurement = Measurement("realistic_vs_peer", f"every stage against Quix, {title}", None)
        try:
            site = self._installation("realistic", workload, episodes)
            peer, _ = self._run_quix(f"Quix Streams, {title}", python, site, episodes)
            run, _ = self._drain(f"every stage, {title}", site, episodes=episodes)
        except DeadlineError as error:
            _logger.warning("%s", error)
            return measurement
        return measurement._replace(value=run.rate / peer.rate)

    def _compare_workload(self, fleet: "_OtherFleet", usual: Run) -> Measurement:
        """The runs differ in length, so the time that a worker takes to start is left out."""
        name, title, workload, target = fleet
        measurement = Measurement(
            f"{name}_vs_usual", f"{title}, against the usual rate", None, target
        )
        try:
            site = self._installation(name, workload, episodes := workload.traffic.episodes)
            run, _ = self._drain(f"every stage, {title}", site, episodes=episodes)
        except DeadlineError as error:
            _logger.warning("%s", error)
            return measurement
        run, usual = run.less(self._start_up), usual.less(self._start_up)
        # A hot topic could also leave cores idle, so the wall time counts as well.
        by_clock = run.episodes / run.usage.seconds / (usual.episodes / usual.usage.seconds)
        return measurement._replace(value=min(run.rate / usual.rate, by_clock))

    def _run_quix(
        self, name: str, python: Path, site: Installation, episodes: int
    ) -> tuple[Run, int]:
        usage, distinct = baselines.run_quix(python, site, episodes, self._deadline)
        return self._record_run(name, usage, episodes), distinct

    def _learn(self, workload: Workload) -> Usage:
        site, episodes = Installation(self._testbed, "learn"), workload.traffic.episodes
        _logger.info("learn, %s episodes", f"{episodes:,}")
        with site.start("learn", "learn", workload.path, "--json") as learn:
            usage = learn.finish(self._deadline)
        shutil.rmtree(site.settings.home)
        return self._record_run("learn", usage, episodes).usage

    def _work(self, workload: Workload) -> Usage:
        episodes = workload.traffic.episodes
        site = self._installation(workload.path.stem, workload, episodes)
        return self._drain("worker", site, episodes=episodes)[0].usage

    def _workload(self, name: str, **changes: Any) -> Workload:
        return Workload(replace(self._traffic, **changes), self._testbed.folder / f"{name}.jsonl")

    def _prepare(self, workloads: Sequence[Workload], meanwhile: Callable[[], T]) -> T:
        """Do everything that would disturb a measurement before the first one starts."""
        _logger.info("generating episodes, and starting Kafka")
        with ProcessPoolExecutor(None, multiprocessing.get_context("spawn")) as pool:
            written = pool.map(Workload.write, workloads)
            self._testbed.start_broker()
            result = meanwhile()
            self._warm_up("warm-up")
            list(written)
        self._start_up = self._warm_up("start-up")
        return result

    def _warm_up(self, name: str) -> Usage:
        """A first run compiles bytecode, and may download the embedding model."""
        site = Installation(self._testbed, name)
        site.publish(probe_episode("warm-up", number) for number in range(100))
        with site.start("drain", "worker", "--drain") as worker:
            return worker.finish(self._deadline)

    def _installation(self, name: str, workload: Workload, records: int) -> Installation:
        if time.monotonic() > self._deadline:
            raise DeadlineError(f"no time is left for {name}")
        site = Installation(self._testbed, name)
        site.publish(workload.records(stop=records))
        return site

    def _drain(
        self, name: str, site: Installation, *roles: str, episodes: int = 0
    ) -> tuple[Run, dict[str, int]]:
        _logger.info("hardwon: %s", name)
        with site.start("drain", "worker", "--drain", "--json", *roles) as worker:
            usage = worker.finish(self._deadline)
        counts = worker.summary
        undiscovered = None if roles else counts["skipped"]
        self.runs.append(Run(f"hardwon: {name}", episodes or self._episodes, usage, undiscovered))
        return self.runs[-1], counts

    def _record_run(self, name: str, usage: Usage, episodes: int = 0) -> Run:
        self.runs.append(Run(name, episodes or self._episodes, usage))
        return self.runs[-1]


def _require_equal(count: int, peers: int) -> None:
    if count != peers:
        raise HardwonError(f"hardwon took {count:,} episodes as new, and Quix Streams {peers:,}")
