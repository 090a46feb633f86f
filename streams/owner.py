"""The owner of some streams: it has the last word on duplicates, keeps evidence and runs jobs."""

import logging
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime

from pydantic import Field

from hardwon.schemas.job import (
    Beliefs,
    Job,
    JobFailure,
    JobResult,
    ReflectionRequest,
    RunJobs,
    Survey,
)
from hardwon.schemas.memory import LedgerEntry, Marker
from hardwon.schemas.stored import Stored
from hardwon.schemas.stream import Batch, Delivery, Flush, Proposals, StreamKey, Trigger
from hardwon.schemas.tally import Tally
from hardwon.streams.chunk_log import ChunkLog
from hardwon.streams.dedup import Deduplicator
from hardwon.streams.state import ListableState

MOST_ROWS = 20_000
_MOST_CHARACTERS = 64_000_000
_HORIZON = 1_000_000
_MOST_CACHED = 1_000_000
_MOST_PROPOSALS = 64

_logger = logging.getLogger(__name__)


class Stream(Stored):
    """Where the last job left a stream."""

    beliefs: Beliefs = Field(default_factory=Beliefs)
    survey: Survey = Field(default_factory=Survey)


class _Waiting(Stored):
    """Marks a stream that has input which no job has seen."""

    key: StreamKey


@dataclass
class Output:
    """What must be committed together with the state, or not at all."""

    entries: list[LedgerEntry] = field(default_factory=list)
    requests: list[ReflectionRequest] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)


class Owner:
    """If `apply` raises, or its output is not committed, discard the owner with the state."""

    def __init__(self, state: ListableState, run_jobs: RunJobs, may_reflect: bool) -> None:
        self._state, self._run_jobs, self._may_reflect = state, run_jobs, may_reflect
        self._seen = Deduplicator(state, "seen", _HORIZON, _MOST_CACHED)

    def apply(self, deliveries: Iterable[Delivery], now: datetime) -> Output:
        """Take deliveries in order. This blocks for as long as their jobs run."""
        output = Output()
        queues: defaultdict[StreamKey, deque[Batch | Proposals]] = defaultdict(deque)
        for delivery in deliveries:
            if isinstance(delivery, Flush):
                self._work_off(queues, now, output)
                for key in self._waiting():
                    queues[key].append(Batch(key=key, rows=[], trigger="flush"))
            else:
                queues[delivery.key].append(delivery)
        self._work_off(queues, now, output)
        return output

    def stream(self, key: StreamKey) -> Stream:
        stored = self._state.get(f"stream/{key.id}")
        return Stream.model_validate_json(stored) if stored else Stream()

    def _work_off(
        self, queues: dict[StreamKey, deque[Batch | Proposals]], now: datetime, output: Output
    ) -> None:
        """Each round takes streams to their next trigger, and runs those jobs side by side."""
        while queues:
            jobs: list[Job] = []
            rows = 0
            for key in list(queues):
                if trigger := self._advance(queues[key], output.tally):
                    jobs.append(self._job(key, trigger, now))
                    rows += len(jobs[-1].rows)
                if not queues[key]:
                    del queues[key]
                if rows >= MOST_ROWS:
                    break
            for job, result in zip(jobs, self._run_jobs(jobs) if jobs else [], strict=True):
                self._settle(job, result, output)

    def _advance(self, queue: deque[Batch | Proposals], tally: Tally) -> Trigger | None:
        while queue:
            delivery = queue.popleft()
            key = delivery.key
            if isinstance(delivery, Proposals):
                is_news = self._add_proposals(delivery)
            else:
                is_news = self._add_rows(delivery, tally)
            if is_news:
                self._state.put(f"waiting/{key.id}", _Waiting(key=key).to_bytes())
            if delivery.trigger and self._state.get(f"waiting/{key.id}"):
                return delivery.trigger
        return None

    def _add_rows(self, batch: Batch, tally: Tally) -> bool:
        rows = self._seen.keep_new(batch.key, batch.rows, tally)
        self._evidence(batch.key).append([row.json for row in rows])
        tally.add("accepted", len(rows))
        return bool(rows)

    def _add_proposals(self, reply: Proposals) -> bool:
        stream = self.stream(reply.key)
        held = stream.beliefs.proposals
        asked = {proposal.question for proposal in held}
        new = [proposal for proposal in reply.proposals if proposal.question not in asked]
        if new:
            stream.beliefs.proposals = (held + new)[-_MOST_PROPOSALS:]
            self._state.put(f"stream/{reply.key.id}", stream.to_bytes())
        return bool(new)

    def _job(self, key: StreamKey, trigger: Trigger, now: datetime) -> Job:
        evidence = self._evidence(key)
        rows: list[str] = []
        characters = 0
        for row in evidence.newest_first():
            characters += len(row)
            if len(rows) == MOST_ROWS or characters > _MOST_CHARACTERS:
                break
            rows.append(row)
        evidence.keep_last(len(rows))
        return Job(
            key=key,
            trigger=trigger,
            now=now,
            first_row=evidence.end - len(rows),
            rows=rows[::-1],
            beliefs=self.stream(key).beliefs,
            may_reflect=self._may_reflect,
        )

    def _settle(self, job: Job, result: JobResult | JobFailure, output: Output) -> None:
        output.tally.add("jobs", label=job.trigger)
        if isinstance(result, JobFailure):
            output.tally.add("job_failures")
            _logger.error("a job failed (%s), and its episodes are kept: %s", job.key, result.cause)
            return
        stream = Stream(beliefs=result.beliefs, survey=result.survey)
        self._state.put(f"stream/{job.key.id}", stream.to_bytes())
        self._state.put(f"waiting/{job.key.id}", None)
        output.entries += result.entries
        output.requests += [result.request] if result.request else []
        for entry in result.entries:
            if isinstance(entry.record, Marker):
                output.tally.add("markers", label=entry.record.reason)
            else:
                output.tally.add("versions", label=entry.record.kind)

    def _waiting(self) -> Iterator[StreamKey]:
        for name in self._state.keys("waiting/"):
            yield _Waiting.model_validate_json(self._state.get(name) or b"").key

    def _evidence(self, key: StreamKey) -> ChunkLog:
        return ChunkLog(self._state, f"rows/{key.id}")
