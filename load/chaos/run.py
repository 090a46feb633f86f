"""One fault run: publish, inject faults, let the workers catch up, and check the result."""

import logging
import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from threading import Event

from hardwon.load.chaos.checker import Discrepancy, check
from hardwon.load.chaos.faults import Faults
from hardwon.load.chaos.poison import Poison
from hardwon.load.chaos.publisher import publish_until
from hardwon.load.chaos.ray_nodes import RayNodes
from hardwon.load.chaos.workers import REPLICAS, WorkerPool
from hardwon.load.processes import DeadlineError
from hardwon.load.testbed import Installation, open_testbed
from hardwon.ops.store import open_projection
from hardwon.streams.kafka.roles.drain import drain

_SETTINGS = {
    "kafka_partitions": 4,
    "kafka_session_seconds": 6,
    "keywords_only": True,
    "job_deadline_seconds": 10,
}
_SECONDS_APART = 3, 7
_TIMEOUT_SECONDS = 180

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Report:
    faults: Counter[str]
    acknowledged: int
    ray_nodes: int
    """How many Ray nodes ran jobs."""
    discrepancies: list[Discrepancy]

    def total(self, kind: str) -> int:
        return sum(found.amount for found in self.discrepancies if found.kind == kind)


def run_chaos(count: int, seed: int, rate: int, only: Sequence[str], without: str | None) -> Report:
    with open_testbed() as testbed:
        _logger.info("starting Kafka, two Ray nodes and %d workers", sum(REPLICAS.values()))
        testbed.start_broker()
        site = Installation(testbed, "chaos", **_SETTINGS)
        with (
            closing(RayNodes(testbed.folder)) as ray,
            closing(
                WorkerPool(site, ray.environment, Poison(testbed.folder / "poison"), without)
            ) as workers,
            ThreadPoolExecutor(1) as pool,
        ):
            ray.wait_until_up(_TIMEOUT_SECONDS)  # The workers would only slow its start.
            faults, stop = Faults(testbed, site, workers, ray, seed), Event()
            run = _Run(site, workers, faults)
            run.wait_until(run.shares_partitions, "the workers to share the partitions")
            publishing = pool.submit(publish_until, stop, site, seed, rate)
            try:
                run.wait_until(workers.ray_nodes_used, "the first job")
                injected = run.inject(faults.plan(count, only), random.Random(seed))
                run.wait_until(lambda: not faults.is_any_active, "the last fault to end")
            finally:
                stop.set()
            run.wait_until(publishing.done, "Kafka to acknowledge every episode")
            run.catch_up(pool)
            acknowledged = publishing.result()
            episodes = sum(map(len, acknowledged.episodes.values()))
            return Report(injected, episodes, workers.ray_nodes_used(), check(site, acknowledged))


class _Run:
    def __init__(self, site: Installation, workers: WorkerPool, faults: Faults) -> None:
        self._site, self._workers, self._faults = site, workers, faults

    def shares_partitions(self) -> bool:
        """Whether every worker has partitions, and no two workers of a role share one."""
        return all(
            all(shares) and sum(map(len, shares)) == self._site.cluster.partitions
            for shares in map(self._workers.partitions, REPLICAS)
        )

    def inject(self, plan: list[str], rng: random.Random) -> Counter[str]:
        for number, kind in enumerate(plan, 1):
            self._sleep(rng.uniform(*_SECONDS_APART))
            done = self.wait_until(self._faults.kinds[kind], f"a chance to {kind}")
            _logger.info("fault %d of %d: %s", number, len(plan), done)
        return Counter(plan)

    def catch_up(self, pool: ThreadPoolExecutor) -> None:
        _logger.info("waiting for the workers to catch up")
        site, stop = self._site, Event()
        drained = pool.submit(drain, site.cluster, REPLICAS, open_projection(site.settings), stop)
        try:
            self.wait_until(drained.done, "the workers to catch up")
        finally:
            stop.set()
        drained.result()

    def wait_until(self, condition: Callable[[], object], what: str) -> object:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not (result := condition()):
            if time.monotonic() > deadline:
                raise DeadlineError(f"gave up waiting for {what}")
            self._sleep(0.2)
        return result

    def _sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (now := time.monotonic()) < end:
            self._faults.run_due_timers(now)
            self._workers.supervise()
            time.sleep(min(0.2, end - now))
