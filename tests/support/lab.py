"""One stream's windows, owner and jobs in memory, with no Qdrant."""

import json
import sqlite3
from datetime import UTC, datetime

from hardwon.consolidators.consolidate import consolidate
from hardwon.consolidators.watching import observe
from hardwon.schemas.job import Consolidator, Policy, in_this_thread
from hardwon.schemas.memory import Marker
from hardwon.schemas.stream import Batch, Flush
from hardwon.schemas.tally import Tally
from hardwon.streams.dispatcher import Dispatcher
from hardwon.streams.intake import admit
from hardwon.streams.owner import Owner
from hardwon.streams.state import SqliteState
from hardwon.streams.windows import Windows

NOW = datetime(2026, 6, 1, tzinfo=UTC)


class Lab:
    def __init__(self):
        state = SqliteState(sqlite3.connect(":memory:"))
        # Unlike the product's, this lets a job's error through.
        consolidator = Consolidator(
            in_this_thread(lambda jobs: list(map(consolidate, jobs))), observe, Policy()
        )
        self._windows, self._owner = Windows(state), Owner(state, Dispatcher(consolidator))
        self.entries, self.tally = [], Tally()

    def stream(self, records):
        """As a worker takes them: only triggers start jobs."""
        batch = self._batch(records)
        return self._apply(self._windows.add(batch, 0, self.tally))

    def learn(self, records):
        """As `learn` takes them: as a stream, and then a flush."""
        return self.stream(records)._apply([Flush()])

    def study(self, records):
        """All in one job, which is quicker where the history does not matter."""
        return self._apply([self._batch(records), Flush()])

    def memories(self, status="active", kind="model"):
        latest = {e.record.id: e.record for e in self.entries if not isinstance(e.record, Marker)}
        chosen = (m for m in latest.values() if (m.status, m.kind) == (status, kind))
        return [memory.model_dump(mode="json") for memory in chosen]

    def advice(self, status="active"):
        return sorted(memory["statement"].partition(": ")[0] for memory in self.memories(status))

    def reasons(self, memory):
        markers = (e.record for e in self.entries if isinstance(e.record, Marker))
        return [marker.reason for marker in markers if marker.memory == memory["id"]]

    @property
    def survey(self):
        return self._owner.stream(self._key).survey

    def _batch(self, records):
        admitted = [admit(json.dumps(record).encode(), None) for record in records]
        self._key = admitted[0].key
        return Batch(key=self._key, rows=[record.row(NOW) for record in admitted])

    def _apply(self, deliveries):
        output = self._owner.apply(deliveries, NOW)
        self.entries += output.entries
        self.tally.absorb(output.tally)
        return self


def lessons(episodes):
    return Lab().study(episodes).memories()


def advice(episodes):
    return Lab().study(episodes).advice()
