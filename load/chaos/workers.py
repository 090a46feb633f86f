"""Runs one process per worker of a fault run, and restarts them as an orchestrator would."""

import logging
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from threading import RLock

from hardwon.load.chaos.network import Host
from hardwon.load.chaos.poison import Poison
from hardwon.load.processes import Process
from hardwon.load.testbed import Installation
from hardwon.streams.state.local_copy import COPIES_FOLDER

REPLICAS = {"intake": 2, "window": 2, "consolidate": 2, "sink": 1}

_OUTAGE_AT_START = re.compile(r'"level": ?"error".*cannot reach (Kafka|Qdrant)')

_logger = logging.getLogger(__name__)


@dataclass(eq=False)
class Worker:
    role: str
    name: str
    host: Host
    home: Path
    processes: list[Process] = field(default_factory=list)
    """Every process that it has been, each with a log of its own."""
    is_expected_to_exit: bool = False

    @property
    def process(self) -> Process:
        return self.processes[-1]

    @property
    def partitions(self) -> list[str]:
        """The partitions that its present process was last assigned."""
        if self.is_expected_to_exit or not self.processes:
            return []
        assignments = re.findall(r"reading \S+, partitions \[(.*?)\]", self.process.output)
        return re.findall(r"\d+", assignments[-1]) if assignments else []


class WorkerPool:
    """Any thread may call its methods."""

    def __init__(
        self,
        site: Installation,
        add_host: Callable[[], Host],
        environment: Mapping[str, str],
        poison: Poison,
        without: list[str],
    ) -> None:
        self._site, self._environment, self._without = site, environment, without
        self.poison, self._lock, home = poison, RLock(), site.settings.home
        names = [(role, f"{role}-{n}") for role, size in REPLICAS.items() for n in range(size)]
        self.all = [
            Worker(role, name, add_host(), home if role == "sink" else home.with_name(name))
            for role, name in names
        ]

    def close(self) -> None:
        with self._lock:
            for worker in self.all:
                if worker.processes:
                    worker.process.kill()

    def of(self, role: str) -> list[Worker]:
        return [worker for worker in self.all if worker.role == role]

    def supervise(self) -> None:
        """Start every missing worker. Raises if one ended although no fault stopped it."""
        with self._lock:
            for worker in self.all:
                if worker.processes:
                    if worker.process.is_running:
                        continue
                    if not (worker.is_expected_to_exit or _started_in_an_outage(worker.process)):
                        self._handle_crash(worker)
                    worker.process.kill()
                worker.processes.append(self._start(worker))
                worker.is_expected_to_exit = False

    def kill(self, worker: Worker) -> None:
        with self._lock:
            worker.is_expected_to_exit = True
            worker.process.kill()

    def terminate(self, worker: Worker) -> None:
        with self._lock:
            worker.is_expected_to_exit = True
            worker.process.terminate()

    @contextmanager
    def wiping(self) -> Iterator[None]:
        """Kill the workers that keep files, delete those, and restart nothing during the block."""
        with self._lock:
            for worker in (*self.of("sink"), *self.of("consolidate")):
                self.kill(worker)
                shutil.rmtree(worker.home / COPIES_FOLDER, ignore_errors=True)
            yield

    def share_partitions(self, role: str) -> bool:
        """Whether each of the role's workers has partitions, and no two share one."""
        shares = [worker.partitions for worker in self.of(role)]
        return all(shares) and sum(map(len, shares)) == self._site.cluster.partitions

    def ray_nodes_used(self) -> int:
        logs = "".join(one.output for worker in self.of("consolidate") for one in worker.processes)
        return len(set(re.findall(r"the Ray node (\w+)", logs)))

    def _handle_crash(self, worker: Worker) -> None:
        """Only without fencing does the run go on, so that the checker can count the damage."""
        if "fencing" not in self._without:
            raise worker.process.failure()
        # An unfenced commit checkpoints the old owner's copy beyond writes that the copy never got.
        _logger.warning("%s. It starts again without its local copy", worker.process.failure())
        shutil.rmtree(worker.home / COPIES_FOLDER, ignore_errors=True)

    def _start(self, worker: Worker) -> Process:
        return self._site.start(
            f"{worker.name}.{len(worker.processes)}",
            *(self.poison.folder, ",".join(self._without), "worker", "--role", worker.role),
            module="hardwon.load.chaos.faulty_worker",
            more={**self._environment, "HARDWON_HOME": str(worker.home)},
            prefix=worker.host.prefix,
        )


def _started_in_an_outage(process: Process) -> bool:
    """Such a worker exits with an error, and an orchestrator starts it again."""
    return bool(_OUTAGE_AT_START.search(process.output.strip().rpartition("\n")[2]))
