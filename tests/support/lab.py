"""The pipeline in memory: windows, a partition processor and its jobs, with no Qdrant."""

import json
import sqlite3
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta

from hardwon.consolidators.job import consolidate, consolidate_each
from hardwon.ops.erase import erasure_of
from hardwon.schemas.counters import Counters
from hardwon.schemas.job import Policy, in_this_thread
from hardwon.schemas.memory import Marker, Memory
from hardwon.schemas.messages import Flush, ReviewDecision, ReviewMessage
from hardwon.streams.batches import pack
from hardwon.streams.ingest.validate import validate_record
from hardwon.streams.processor.job_dispatcher import JobDispatcher, JobRunner
from hardwon.streams.processor.partition_processor import PartitionProcessor
from hardwon.streams.state.store import SqliteState
from hardwon.streams.triggers import Windows

NOW = datetime(2026, 6, 1, tzinfo=UTC)


def _run(jobs):
    """Unlike `consolidate_each`, this lets a job's error reach the test."""
    return [consolidate_each([job])[0] if job.losses else consolidate(job) for job in jobs]


class Lab:
    def __init__(self, **policy):
        self.state = SqliteState(sqlite3.connect(":memory:"))
        dispatcher = JobDispatcher(JobRunner(Policy(**policy), in_this_thread(_run)))
        self._windows = Windows(self.state)
        self._processor = PartitionProcessor(
            self.state, dispatcher, lambda: nullcontext(self._written_by)
        )
        self._ledger, self.counters, self.now = {}, Counters(), NOW

    @property
    def entries(self):
        return list(self._ledger.values())

    def copy(self, **policy):
        """Another lab with the same state and ledger, and with its counters at zero."""
        other = Lab(**policy)
        for name in self.state.keys(""):
            other.state.put(name, self.state.get(name))
        other._ledger, other._key = dict(self._ledger), self._key
        return other

    def add(self, records, pin=None):
        """Add records with no trigger."""
        return self.apply(self._batches(records, pin))

    def flush(self):
        return self.apply([Flush()])

    def stream(self, records):
        """Add records as a worker does, so that only triggers start jobs."""
        batches = self._batches(records)
        return self.apply(
            [part for b in batches for part in self._windows.add(b, 0, self.counters)]
        )

    def learn(self, records):
        """Add records as `learn` does: as a stream, followed by a flush."""
        return self.stream(records).flush()

    def study(self, records, pin=None):
        """Mine the records in one job, which is quicker where the history does not matter."""
        return self.apply([*self._batches(records, pin), Flush()])

    def forget(self, what, name):
        return self.apply([erasure_of("default", what, name, "auditor")])

    def rule(self, action, memory):
        self.now += timedelta(seconds=1)
        decision = ReviewDecision(action=action, by="lead", reason="I know better", at=self.now)
        stream, fact_key = Memory.model_validate(memory).stream, memory.get("matter")
        return self.apply(
            [ReviewMessage(key=stream, matter=fact_key, memory=memory["id"], word=decision)]
        )

    def apply(self, deliveries):
        output = self._processor.apply(deliveries, self.now)
        self._ledger |= {entry.id: entry for entry in output.entries}
        self.counters.absorb(output.counters)
        return self

    def latest(self):
        versions = (e for e in self.entries if not isinstance(e.record, Marker))
        last = {e.memory_id: e.record for e in sorted(versions, key=lambda e: e.record.version)}
        return [record for record in last.values() if isinstance(record, Memory)]

    def memories(self, status="active", kind="model"):
        chosen = (m for m in self.latest() if (m.status, m.kind) == (status, kind))
        return [memory.model_dump(mode="json") for memory in chosen]

    def advice(self, status="active"):
        return sorted(memory["advice"] for memory in self.memories(status))

    def warnings(self, status="active"):
        return sorted(memory["advice"] for memory in self.memories(status, "warning"))

    def values(self, status="active"):
        return sorted(memory["fact"]["value"] for memory in self.memories(status, "fact"))

    def reasons(self, memory):
        markers = (e.record for e in self.entries if isinstance(e.record, Marker))
        return [marker.reason for marker in markers if marker.memory == memory["id"]]

    @property
    def survey(self):
        return self._processor.stream(self._key).survey

    def _written_by(self, owner):
        return [entry for entry in self.entries if entry.owner == owner]

    def _batches(self, records, pin=None):
        valid = [validate_record(json.dumps(record).encode(), None, pin) for record in records]
        self._key = valid[0].key
        return pack((record.key, record.row(NOW)) for record in valid)


def lessons(episodes):
    return Lab().study(episodes).memories()


def advice(episodes):
    return Lab().study(episodes).advice()
