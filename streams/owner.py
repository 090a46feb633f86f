"""The owner of some streams: it has the last word on duplicates, keeps evidence and runs jobs."""

import logging
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime

from pydantic import Field

from hardwon.schemas.job import (
    Beliefs,
    Consolidator,
    Job,
    JobFailure,
    JobResult,
    ReflectionRequest,
    Survey,
    Watch,
)
from hardwon.schemas.memory import LedgerEntry, Marker
from hardwon.schemas.stored import Stored
from hardwon.schemas.stream import Batch, Consent, Delivery, Flush, Proposals, StreamKey, Trigger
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


@dataclass(frozen=True)
class _Admitted:
    """Rows that are known to be new, and the trigger that fired after the last."""

    key: StreamKey
    rows: list[str]
    trigger: Trigger | None


_Queue = deque[Batch | Proposals | Consent | _Admitted]


class Owner:
    """If `apply` raises, or its output is not committed, discard the owner with the state."""

    def __init__(self, state: ListableState, consolidator: Consolidator) -> None:
        self._state, self._consolidator = state, consolidator
        self._seen = Deduplicator(state, "seen", _HORIZON, _MOST_CACHED)

    def apply(self, deliveries: Iterable[Delivery], now: datetime) -> Output:
        """Take deliveries in order. This blocks for as long as their jobs run."""
        output = Output()
        queues: defaultdict[StreamKey, _Queue] = defaultdict(deque)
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

    def _work_off(self, queues: dict[StreamKey, _Queue], now: datetime, output: Output) -> None:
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
            for job, result in zip(
                jobs, self._consolidator.run_jobs(jobs) if jobs else [], strict=True
            ):
                self._settle(job, result, output)

    def _advance(self, queue: _Queue, tally: Tally) -> Trigger | None:
        while queue:
            delivery = queue.popleft()
            key = delivery.key
            if isinstance(delivery, Batch):
                delivery = self._admit(delivery, tally)
            if isinstance(delivery, _Admitted):
                delivery = self._up_to_a_surprise(delivery, queue)
                self._evidence(key).append(delivery.rows)
                is_news = bool(delivery.rows)
            elif isinstance(delivery, Proposals):
                is_news = self._add_proposals(delivery)
            else:
                is_news = self._add_approval(delivery)
            if is_news:
                self._state.put(f"waiting/{key.id}", _Waiting(key=key).to_bytes())
            if delivery.trigger and self._state.get(f"waiting/{key.id}"):
                return delivery.trigger
        return None

    def _admit(self, batch: Batch, tally: Tally) -> _Admitted:
        rows = self._seen.keep_new(batch.key, batch.rows, tally)
        tally.add("accepted", len(rows))
        return _Admitted(batch.key, [row.json for row in rows], batch.trigger)

    def _up_to_a_surprise(self, batch: _Admitted, queue: _Queue) -> _Admitted:
        """The rest goes back, so that the job sees the same rows however they were batched."""
        if not batch.rows or (watch := self._watch(batch.key)) is None:
            return batch
        try:
            taken = self._consolidator.observe(watch, batch.rows)
        except Exception as error:  # It would raise again on every replay, and halt the partition.
            _logger.error(
                "%s is unwatched until its next job (%s)", batch.key, type(error).__name__
            )
            self._state.put(f"watch/{batch.key.id}", None)
            return batch
        self._state.put(f"watch/{batch.key.id}", watch.to_bytes())
        if taken is None:
            return batch
        queue.appendleft(_Admitted(batch.key, batch.rows[taken:], batch.trigger))
        return _Admitted(batch.key, batch.rows[:taken], "surprise")

    def _add_approval(self, consent: Consent) -> bool:
        stream = self.stream(consent.key)
        memories = (belief.memory for belief in stream.beliefs.live)
        if not any(m.id == consent.memory and m.status == "candidate" for m in memories):
            return False
        stream.beliefs.approvals[consent.memory] = consent.approval
        self._state.put(f"stream/{consent.key.id}", stream.to_bytes())
        return True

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
            policy=self._consolidator.policy,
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
        self._renew_watch(job, result.watch)
        output.entries += result.entries
        output.requests += [result.request] if result.request else []
        for entry in result.entries:
            if isinstance(entry.record, Marker):
                output.tally.add("markers", label=entry.record.reason)
            else:
                output.tally.add("versions", label=entry.record.kind)

    def _renew_watch(self, job: Job, new: Watch | None) -> None:
        """A surprise that has changed nothing yet goes on building up."""
        old = self._watch(job.key)
        goes_on = job.trigger == "surprise" and old and new and old.subjects == new.subjects
        if (old or new) and not goes_on:
            self._state.put(f"watch/{job.key.id}", new.to_bytes() if new else None)

    def _watch(self, key: StreamKey) -> Watch | None:
        stored = self._state.get(f"watch/{key.id}")
        return Watch.model_validate_json(stored) if stored else None

    def _waiting(self) -> Iterator[StreamKey]:
        for name in self._state.keys("waiting/"):
            yield _Waiting.model_validate_json(self._state.get(name) or b"").key

    def _evidence(self, key: StreamKey) -> ChunkLog:
        return ChunkLog(self._state, f"rows/{key.id}")
