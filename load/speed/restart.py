"""Measures how much sooner `consolidate` resumes with local copies of its state than without."""

import logging
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from statistics import median

from hardwon.load.fleet import Fleet, Traffic
from hardwon.load.speed.workload import Measurement
from hardwon.load.testbed import Installation, Testbed
from hardwon.schemas.job import Policy
from hardwon.schemas.messages import Batch, Row, StreamKey
from hardwon.streams.ingest.validate import validate_record
from hardwon.streams.kafka.admin import Cluster
from hardwon.streams.kafka.changelog import processor_changelog, take_over
from hardwon.streams.kafka.roles.consolidate import ConsolidateRole
from hardwon.streams.kafka.roles.offset_commit import AssignedPartition
from hardwon.streams.processor.job_dispatcher import JobDispatcher, JobRunner

_EPISODES_PER_STREAM = 10_000
_MISSED_EPISODES = 100
_ROWS_PER_BATCH = 100
_REPEATS = 5

_logger = logging.getLogger(__name__)


def warm_against_cold(testbed: Testbed, sizes: Sequence[int]) -> Iterator[Measurement]:
    """Each size is a number of full streams. The copies have missed the last episodes of each."""
    now, records = datetime.now(UTC), Fleet(Traffic(_EPISODES_PER_STREAM, topics=1)).records()
    rows = [validate_record(record.value, None).row(now) for record in records]
    for streams in sizes:
        _logger.info("restarts with %d full streams", streams)
        cluster = Installation(testbed, f"restart-{streams}").cluster
        saved, folder = (testbed.folder / f"{name}-{streams}" for name in ("saved", "copies"))
        keys = [StreamKey("default", None, f"topic-{number}") for number in range(streams)]
        _store(cluster, keys, rows[:-_MISSED_EPISODES], saved)
        _store(cluster, keys, rows[-_MISSED_EPISODES:], None)
        pairs = [[_resume(cluster, s, folder) for s in (None, saved)] for _ in range(_REPEATS)]
        cold, warm = map(median, zip(*pairs, strict=True))
        megabytes = sum(path.stat().st_size for path in saved.iterdir()) / 1e6
        title = f"{streams} streams, {megabytes:,.0f} MB: seconds to resume cold"
        yield Measurement(f"cold_{streams}", title, cold)
        yield Measurement(f"warm_vs_cold_{streams}", "warm, against that", warm / cold, at_most=0.2)


def _store(cluster: Cluster, keys: list[StreamKey], rows: list[Row], folder: Path | None) -> None:
    """Give every stream these rows, as a worker would. No job runs, since none adds much state."""
    for number in range(cluster.partitions):
        with ExitStack() as resources:
            changelog = processor_changelog(cluster, number, resources, folder)
            take_over(cluster, {number: changelog})
            partition = AssignedPartition(cluster, changelog, JobDispatcher(JobRunner(Policy())))
            for key in (key for key in keys if key.partition(cluster.partitions) == number):
                for start in range(0, len(rows), _ROWS_PER_BATCH):
                    batch = Batch(key, rows[start : start + _ROWS_PER_BATCH])
                    partition.processor.accept([batch], datetime.now(UTC))
                partition.commit(None)


def _resume(cluster: Cluster, saved: Path | None, folder: Path) -> float:
    """The seconds from an assignment of every partition until the role can process records."""
    shutil.rmtree(folder, ignore_errors=True)
    if saved:
        shutil.copytree(saved, folder)
    os.sync()  # Or the first checkpoint would pay for writing what was copied.
    role = ConsolidateRole(cluster, JobRunner(Policy()), folder)
    with ExitStack() as stack:
        role.open(stack)
        began = time.monotonic()
        role.assign({n: stack.enter_context(ExitStack()) for n in range(cluster.partitions)})
        return time.monotonic() - began
