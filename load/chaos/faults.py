"""Injects each kind of fault. A lasting fault ends on a timer, so faults may overlap."""

import random
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

import psutil
from confluent_kafka import KafkaException
from filelock import FileLock

from hardwon.load.chaos.poison import Effect
from hardwon.load.chaos.ray_nodes import RayNodes
from hardwon.load.chaos.workers import REPLICAS, WorkerId, WorkerPool
from hardwon.load.testbed import Installation, Testbed
from hardwon.ops.quarantine import quarantined, release
from hardwon.schemas.errors import UnavailableError

_PAUSE_BEYOND_SESSION_SECONDS = 4
_OUTAGE_SECONDS = 8
_POLL_SECONDS = 4
# A broker takes so long to come back that it is restarted only in every third round.
_ROUNDS_PER_RESTART = 3


class Faults:
    """Each function in `kinds` returns what it did, or None if it has no target yet."""

    def __init__(
        self, testbed: Testbed, site: Installation, workers: WorkerPool, ray: RayNodes, seed: int
    ) -> None:
        self._testbed, self._site, self._workers, self._ray = testbed, site, workers, ray
        self._rng = random.Random(seed)
        self._timers: list[tuple[float, Callable[[], object]]] = []
        self._is_poison_offered = False
        self._poisoned: set[str] = set()
        self.kinds: dict[str, Callable[[], str | None]] = {
            **{f"kill-{role}": partial(self._kill, role) for role in REPLICAS},
            "pause-window": partial(self._pause, "window"),
            "pause-consolidate": partial(self._pause, "consolidate"),
            "rebalance": self._rebalance,
            "kill-ray-worker": self._kill_ray_worker,
            "kill-ray-head": self._kill_ray_head,
            "hang-job": partial(self._poison, "hang"),
            "crash-job": partial(self._poison, "crash"),
            "block-qdrant": self._block_qdrant,
            "wipe-caches": self._wipe_caches,
            "restart-broker": self._restart_broker,
        }

    def plan(self, count: int, only: Sequence[str]) -> list[str]:
        """Return `count` kinds of fault, in shuffled rounds of every kind."""

        def rounds() -> Iterator[str]:
            for number in range(count):
                kinds = list(only or self.kinds)
                if not only and number % _ROUNDS_PER_RESTART:
                    kinds.remove("restart-broker")
                yield from self._rng.sample(kinds, len(kinds))

        return list(islice(rounds(), count))

    def run_due_timers(self, now: float) -> None:
        due = [end for at, end in self._timers if at <= now]
        self._timers = [(at, end) for at, end in self._timers if at > now]
        for end in due:
            end()

    @property
    def is_any_active(self) -> bool:
        return bool(self._timers)

    def _random_worker(self, role: str) -> WorkerId:
        return role, self._rng.randrange(REPLICAS[role])

    def _kill(self, role: str) -> str:
        self._workers.kill(worker_id := self._random_worker(role))
        return f"SIGKILL to {role} {worker_id[1]}"

    def _pause(self, role: str) -> str:
        worker = self._workers.processes[worker_id := self._random_worker(role)]
        worker.signal_all(signal.SIGSTOP)
        seconds = self._site.settings.kafka_session_seconds + _PAUSE_BEYOND_SESSION_SECONDS
        self._timers.append((time.monotonic() + seconds, lambda: worker.signal_all(signal.SIGCONT)))
        return f"{role} {worker_id[1]} is paused for {seconds} s, and loses its partitions"

    def _rebalance(self) -> str:
        role = self._rng.choice([role for role, size in REPLICAS.items() if size > 1])
        self._workers.terminate(worker_id := self._random_worker(role))
        return f"{role} {worker_id[1]} leaves its group, and joins again"

    def _kill_ray_worker(self) -> str | None:
        for worker in self._ray.workers():
            with suppress(psutil.NoSuchProcess):
                worker.kill()
                return "SIGKILL to a Ray worker"
        return None

    def _kill_ray_head(self) -> str | None:
        if not self._ray.kill_head():
            return None
        self._timers.append((time.monotonic() + _OUTAGE_SECONDS, self._replace_ray))
        return f"SIGKILL to Ray's head; a new cluster takes its address in {_OUTAGE_SECONDS} s"

    def _replace_ray(self) -> None:
        self._ray.replace()
        self._await_ray()

    def _await_ray(self) -> None:
        if not self._ray.is_up():
            self._timers.append((time.monotonic() + 1, self._await_ray))

    def _poison(self, effect: Effect) -> str | None:
        if not self._is_poison_offered:
            self._workers.poison.offer(effect)
            self._is_poison_offered = True
        for stream in self._workers.poison.streams() - self._poisoned:
            self._is_poison_offered = False
            self._poisoned.add(stream)
            self._release_once_quarantined(stream)
            return f"every job of stream {stream} is made to {effect}, until it is quarantined"
        return None

    def _release_once_quarantined(self, stream: str) -> None:
        with suppress(UnavailableError, KafkaException):  # The broker may have just come back.
            if any(health.key.id == stream for health in quarantined(self._site.settings)):
                self._workers.poison.remove(stream)
                release(self._site.settings, stream)
                self._poisoned.remove(stream)
                return
        again = partial(self._release_once_quarantined, stream)
        self._timers.append((time.monotonic() + _POLL_SECONDS, again))

    def _block_qdrant(self) -> str | None:
        lock, waiter = (
            FileLock(self._site.settings.home / f"qdrant.{n}") for n in ("lock", "wanted")
        )
        # The sink keeps the folder until another process asks for it.
        with suppress(TimeoutError), waiter.acquire(timeout=1):
            lock.acquire(timeout=1)
            self._timers.append((time.monotonic() + _OUTAGE_SECONDS, lock.release))
            return f"Qdrant cannot be opened for {_OUTAGE_SECONDS} s"
        return None

    def _wipe_caches(self) -> str:
        self._workers.wipe()
        return "the sink and consolidate workers lose their local files, Qdrant's folder too"

    def _restart_broker(self) -> str:
        self._testbed.kill_broker()
        self._testbed.start_broker()
        return "SIGKILL to the broker, and a restart"
