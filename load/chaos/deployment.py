"""Everything that runs during a fault run: brokers, Ray, Qdrant and the workers."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, closing
from threading import Event, current_thread, main_thread
from typing import TypeVar

from hardwon.load.chaos.brokers import Brokers
from hardwon.load.chaos.network import LOOPBACK, Network
from hardwon.load.chaos.poison import Poison
from hardwon.load.chaos.qdrant import EmbeddedQdrant, QdrantServer
from hardwon.load.chaos.ray_nodes import RayNodes
from hardwon.load.chaos.workers import REPLICAS, WorkerPool
from hardwon.load.processes import DeadlineError
from hardwon.load.testbed import Installation, Testbed

T = TypeVar("T")

_SETTINGS = {
    "kafka_partitions": 4,
    "kafka_session_seconds": 6,
    "keywords_only": True,
    "job_deadline_seconds": 20,
    "period_seconds": 8,  # Or the time until lessons flow would mostly be the wait for a trigger.
    "log_format": "json",  # It has the times.
}
_TIMEOUT_SECONDS = 240
_POLL_SECONDS = 0.3


class AbortedError(Exception):
    """Ends a thread that still waits when the run has ended."""


class Deployment:
    """Without a network, every process runs on loopback."""

    def __init__(
        self,
        testbed: Testbed,
        resources: ExitStack,
        network: Network | None,
        brokers: int,
        without: list[str],
    ) -> None:
        """Start everything, and block until the workers share the partitions."""
        self.network, self.aborted, folder = network, Event(), testbed.folder
        self._is_supervising = False
        add_host = network.add_host if network else lambda: LOOPBACK
        self.brokers = Brokers(folder, [add_host() for _ in range(brokers)])
        resources.callback(self.brokers.close)
        self.qdrant = (
            QdrantServer(folder, add_host()) if network else EmbeddedQdrant(folder / "chaos")
        )
        resources.callback(self.qdrant.close)
        self.wait_until(self.brokers.are_up, "Kafka to start")
        self.ray = resources.enter_context(closing(RayNodes(folder, add_host())))
        addresses = {"kafka_bootstrap": self.brokers.bootstrap, "qdrant_url": self.qdrant.url}
        known = {name: address for name, address in addresses.items() if address}
        self.site = Installation(testbed, "chaos", **_SETTINGS, **known)
        poison = Poison(folder / "poison")
        self.workers = WorkerPool(self.site, add_host, self.ray.environment, poison, without)
        resources.callback(self.workers.close)
        self.wait_until(self.qdrant.is_up, "Qdrant to start")
        self.wait_until(self.ray.is_up, "Ray to start")  # The workers would only slow its start.
        self._is_supervising = True
        self.wait_until(
            lambda: all(map(self.workers.share_partitions, REPLICAS)),
            "the workers to share the partitions",
        )

    def wait_until(self, condition: Callable[[], T | None], what: str) -> T:
        """Return the condition's first true value. Raises `DeadlineError` after some minutes."""
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not (result := condition()):
            if time.monotonic() > deadline:
                raise DeadlineError(f"gave up waiting for {what}")
            self.sleep(_POLL_SECONDS)
        return result

    def result_of(self, future: Future[T], what: str) -> T:
        self.wait_until(future.done, what)
        return future.result()

    def sleep(self, seconds: float) -> None:
        """The main thread meanwhile restarts the workers that have ended."""
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            if self._is_supervising and current_thread() is main_thread():
                self.workers.supervise()
            if self.aborted.wait(min(_POLL_SECONDS, left)):
                raise AbortedError
