"""Runs jobs and reflections as Ray tasks, from one long-lived driver."""

import logging
import os
import secrets
import shutil
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from typing import Any
from urllib.parse import urlsplit

from hardwon.consolidators.consolidate import consolidate_each
from hardwon.consolidators.reflection import reflect
from hardwon.schemas.errors import UnavailableError
from hardwon.schemas.job import Job, JobFailure, JobResult, ReflectionRequest
from hardwon.schemas.settings import Llm
from hardwon.schemas.stream import Proposals

_ROWS_PER_TASK = 2_000
_CONNECT_SECONDS = 10
_OBJECT_STORE_BYTES = 512 << 20

# Ray would otherwise report usage, and copy the working folder when started under `uv run`.
_ALWAYS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
# One node on loopback, so no probe of an outside address to learn its own.
_LOCAL = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


class RayDriver:
    """Each method blocks until its tasks are done or `stop` is set. Any thread may call it."""

    def __init__(self, stop: Event) -> None:
        self._stop = stop

    def consolidate_each(self, jobs: Sequence[Job]) -> list[JobResult | JobFailure]:
        done = self._gather(consolidate_each, [(pack,) for pack in _packs(jobs)], cpus=1)
        return [result for results in done for result in results]

    def reflect_each(
        self, requests: Sequence[ReflectionRequest], llm: Llm
    ) -> list[Proposals | JobFailure]:
        # Waiting for an LLM holds no core, so a slow one does not keep jobs from running.
        return self._gather(reflect, [(request, llm) for request in requests], cpus=0)

    def _gather(
        self, function: Callable[..., Any], calls: list[tuple[Any, ...]], cpus: int
    ) -> list[Any]:
        import ray

        try:
            task = ray.remote(num_cpus=cpus)(function)
            results = [task.remote(*arguments) for arguments in calls]
            while not self._stop.is_set():
                _, unfinished = ray.wait(results, num_returns=len(results), timeout=0.5)
                if not unfinished:
                    return list(ray.get(results))
            raise UnavailableError("stopped while Ray tasks ran")
        except (ray.exceptions.RayError, ConnectionError) as error:
            cause = str(error).strip().rpartition("\n")[2]
            raise UnavailableError(f"a Ray task was lost: {cause}") from error


@contextmanager
def connect(address: str | None, stop: Event | None = None) -> Iterator[RayDriver]:
    """Join a cluster, or start one of a single node. Call it from the main thread."""
    os.environ.update(_ALWAYS if address else _ALWAYS | _LOCAL)
    import ray

    scratch = Path(tempfile.mkdtemp(prefix="hardwon-"))
    try:
        if address:
            _join(address)
        else:
            _start(scratch)
        yield RayDriver(stop or Event())
    finally:
        ray.shutdown()
        shutil.rmtree(scratch, ignore_errors=True)


def _join(address: str) -> None:
    import ray

    try:
        # Ray itself would go on trying for many minutes.
        place = urlsplit(address if "://" in address else f"//{address}")
        if place.hostname and place.port:
            socket.create_connection((place.hostname, place.port), _CONNECT_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UnavailableError(f"cannot reach Ray at {address}: {cause}") from error


def _start(scratch: Path) -> None:
    import ray

    # Unless it finds this file in its home, Ray asks for cloud metadata, whatever its flags say.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # Else Ray writes one to disk.
    home, os.environ["HOME"] = str(Path.home()), str(scratch)
    try:
        ray.init(
            "local",
            resources={"TPU": 0},  # Else it looks for one at the metadata address.
            include_dashboard=False,
            object_store_memory=_OBJECT_STORE_BYTES,
            logging_level=logging.ERROR,
            log_to_driver=False,
        )
    finally:
        os.environ["HOME"] = home


def _packs(jobs: Sequence[Job]) -> Iterator[list[Job]]:
    """Small jobs share a task, since a task costs as much as one of them."""
    pack: list[Job] = []
    rows = 0
    for job in jobs:
        pack.append(job)
        rows += len(job.rows)
        if rows >= _ROWS_PER_TASK:
            yield pack
            pack, rows = [], 0
    if pack:
        yield pack
