"""The `consolidate` role: runs a partition processor for each partition that it is assigned."""

import logging
import time
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

from hardwon.streams.envelope import read_deliveries
from hardwon.streams.kafka.admin import Cluster
from hardwon.streams.kafka.backpressure import overfull_partitions
from hardwon.streams.kafka.changelog import processor_changelog, take_over
from hardwon.streams.kafka.consumer import GroupConsumer, PolledRecords, decode
from hardwon.streams.kafka.roles.lifecycle import Role, Subscription
from hardwon.streams.kafka.roles.offset_commit import AssignedPartition
from hardwon.streams.processor.gauges import set_gauges
from hardwon.streams.processor.job_dispatcher import JobDispatcher, JobRunner
from hardwon.streams.state.local_copy import delete_unused_copies

_MAX_RECORDS = 100
_MAX_PARALLEL_COMMITS = 8
_JOB_WAIT_SECONDS = 0.02
_GAUGE_SECONDS = 10
_MAX_SWEEP_SECONDS = 600

_logger = logging.getLogger(__name__)


class ConsolidateRole(Role):
    """Processes each record exactly once, and goes on reading while jobs run."""

    def __init__(self, cluster: Cluster, runner: JobRunner, folder: Path) -> None:
        """`folder` keeps the local copies of the partitions' state."""
        self._cluster, self._dispatcher, self._folder = cluster, JobDispatcher(runner), folder
        self._partitions: dict[int, AssignedPartition] = {}
        self._gauges_at = 0.0
        # No sweep yet, since a worker that restarts may wait for its partitions to come back.
        self._sweep_seconds = min(_MAX_SWEEP_SECONDS, cluster.settings.segment_seconds)
        self._sweep_at = time.monotonic() + self._sweep_seconds

    def open(self, resources: ExitStack) -> Subscription:
        self._pool = resources.enter_context(ThreadPoolExecutor(_MAX_PARALLEL_COMMITS))
        group, topic = self._cluster.topics.group("consolidate"), self._cluster.topics.jobs
        return Subscription(group, topic, _MAX_RECORDS, is_cooperative=True)

    def assign(self, partitions: Mapping[int, ExitStack]) -> None:
        changelogs = {
            number: processor_changelog(self._cluster, number, resources, self._folder)
            for number, resources in partitions.items()
        }
        if changelogs:
            count = take_over(self._cluster, changelogs, self._pool)
            _logger.info("restored partitions %s from %d records", [*changelogs], count)
            self._sweep_at = 0
        for number, changelog in changelogs.items():
            self._partitions[number] = AssignedPartition(self._cluster, changelog, self._dispatcher)
            partitions[number].callback(self._revoke, number)

    def _revoke(self, number: int) -> None:
        processor = self._partitions.pop(number).processor
        self._dispatcher.drop(processor.scheduler)
        processor.close()

    @property
    def is_busy(self) -> bool:
        return self._dispatcher.is_busy

    def process(self, records: PolledRecords, consumer: GroupConsumer) -> None:
        # 1. Work on the local state alone, so that the transactions stay short.
        now = datetime.now(UTC)
        for partition in self._partitions.values():
            partition.run_maintenance(now)
        polled = defaultdict(list)
        for message in records.messages:
            for delivery in decode(read_deliveries, message.value(), message.topic()):
                polled[message.partition() or 0].append((message.offset() or 0, delivery))
        for number, deliveries in polled.items():
            self._partitions[number].processor.accept_each(deliveries, now)
        for number, offset in records.offsets.items():
            self._partitions[number].position = offset
        self._dispatcher.work(now, 0 if records.messages else _JOB_WAIT_SECONDS)
        # 2. Commit each partition in a transaction of its own.
        if due := [partition for partition in self._partitions.values() if partition.is_commit_due]:
            group_metadata = consumer.group_metadata()
            commits = [self._pool.submit(partition.commit, group_metadata) for partition in due]
            # Every commit must end before an error closes the producers.
            for error in filter(None, [commit.exception() for commit in commits]):
                raise error

    def partitions_to_pause(self, consumer: GroupConsumer) -> list[int]:
        queued_bytes = {n: p.processor.queued_bytes for n, p in self._partitions.items()}
        return overfull_partitions(queued_bytes, consumer.paused)

    def tick(self) -> None:
        if time.monotonic() >= self._gauges_at:
            self._gauges_at = time.monotonic() + _GAUGE_SECONDS
            states = [partition.changelog.state for partition in self._partitions.values()]
            set_gauges(states, self._cluster.counters)
        if time.monotonic() >= self._sweep_at:
            self._sweep_at = time.monotonic() + self._sweep_seconds
            delete_unused_copies(self._folder)
