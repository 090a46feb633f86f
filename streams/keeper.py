"""What is kept of each stream, and how input and jobs change it."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from pydantic import Field

from hardwon.schemas.job import (
    Consolidator,
    Job,
    JobFailure,
    JobResult,
    Knowledge,
    Survey,
    Watch,
)
from hardwon.schemas.memory import LedgerEntry, Marker
from hardwon.schemas.reflection import ReflectionRequest
from hardwon.schemas.stored import Stored
from hardwon.schemas.stream import Batch, Consent, Reflection, Row, StreamKey, Trigger
from hardwon.schemas.tally import Tally
from hardwon.streams.dedup import SeenByStream
from hardwon.streams.evidence import Evidence
from hardwon.streams.state import ListableState

_HORIZON = 1_000_000
_MOST_CACHED_BYTES = 32 << 20
_MOST_UNHEARD = 32
_MOST_ANSWERED = 256

_logger = logging.getLogger(__name__)

Input = Batch | Reflection | Consent


class Stream(Stored):
    """Where the last job left a stream."""

    knowledge: Knowledge = Field(default_factory=Knowledge)
    survey: Survey = Field(default_factory=Survey)


class _Waiting(Stored):
    """Marks a stream that has input which no job has seen, or whose last job left work."""

    key: StreamKey
    is_surprised: bool = False
    """A replay repeats every other trigger, but the rows that surprised are duplicates by then."""


@dataclass
class Output:
    """What must be committed together with the state, or not at all."""

    entries: list[LedgerEntry] = field(default_factory=list)
    requests: list[ReflectionRequest] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)


class Keeper:
    """It has the last word on duplicates. Between any two calls, the state may be committed."""

    def __init__(self, state: ListableState, consolidator: Consolidator) -> None:
        self._state, self._consolidator = state, consolidator
        self._seen = SeenByStream(state, _HORIZON, _MOST_CACHED_BYTES)
        self.output = Output()

    def stream(self, key: StreamKey) -> Stream:
        stored = self._state.get(f"stream/{key.id}")
        return Stream.model_validate_json(stored) if stored else Stream()

    def waiting(self) -> Iterator[StreamKey]:
        for name in self._state.keys("waiting/"):
            yield _Waiting.model_validate_json(self._state.get(name) or b"").key

    def count_rows(self, key: StreamKey) -> int:
        return len(Evidence(self._state, key))

    def take(self, given: Input) -> tuple[Trigger | None, Batch | None]:
        """Return the trigger of the job that is now due, and the rows that must wait for it."""
        key, rest = given.key, None
        if isinstance(given, Batch):
            is_news, rest = self._add_rows(given)
        elif isinstance(given, Reflection):
            is_news = self._add_reflection(given)
        else:
            is_news = self._add_approval(given)
        stored = self._state.get(f"waiting/{key.id}")
        if rest or (is_news and not stored):
            stored = _Waiting(key=key, is_surprised=bool(rest)).to_bytes()
            self._state.put(f"waiting/{key.id}", stored)
        if not stored:
            return None, None
        is_surprised = _Waiting.model_validate_json(stored).is_surprised
        return "surprise" if is_surprised else given.trigger, rest

    def job(self, key: StreamKey, trigger: Trigger, now: datetime) -> Job:
        first_row, rows = Evidence(self._state, key).read()
        knowledge, policy = self.stream(key).knowledge, self._consolidator.policy
        return Job(
            key=key,
            trigger=trigger,
            now=now,
            first_row=first_row,
            rows=rows,
            knowledge=knowledge,
            policy=policy,
        )

    def settle(self, key: StreamKey, trigger: Trigger, result: JobResult | JobFailure) -> None:
        output = self.output
        output.tally.add("jobs", label=trigger)
        if isinstance(result, JobFailure):
            output.tally.add("job_failures")
            _logger.error("a job failed (%s), and its episodes are kept: %s", key, result.cause)
            self._state.put(f"waiting/{key.id}", _Waiting(key=key).to_bytes())
            return
        stream = Stream(knowledge=result.knowledge, survey=result.survey)
        self._state.put(f"stream/{key.id}", stream.to_bytes())
        waiting = _Waiting(key=key).to_bytes() if result.is_unfinished else None
        self._state.put(f"waiting/{key.id}", waiting)
        self._renew_watch(key, trigger, result.watch)
        output.entries += result.entries
        output.requests += result.requests
        for verdict, count in result.proposals.items():
            output.tally.add("proposals", count, label=verdict)
        for entry in result.entries:
            if isinstance(entry.record, Marker):
                output.tally.add("markers", label=entry.record.reason)
            else:
                output.tally.add("versions", label=entry.record.kind)

    def _add_rows(self, batch: Batch) -> tuple[bool, Batch | None]:
        """Up to a surprise, so that its job sees the same rows however they were batched."""
        if not batch.rows:
            return False, None
        seen, rest = self._seen[batch.key], None
        rows = seen.sift(batch.rows, self.output.tally)
        if rows and (taken := self._observe(batch.key, rows)) is not None:
            rows, rest = rows[:taken], Batch(batch.key, rows[taken:], batch.trigger)
        seen.remember(rows)
        Evidence(self._state, batch.key).add([row.json for row in rows])
        self.output.tally.add("accepted", len(rows))
        return bool(rows), rest

    def _observe(self, key: StreamKey, rows: list[Row]) -> int | None:
        if (watch := self._watch(key)) is None:
            return None
        try:
            taken = self._consolidator.observe(watch, [row.json for row in rows])
        except Exception as error:  # It would raise again on every replay, and halt the partition.
            _logger.error("%s is unwatched until its next job (%s)", key, type(error).__name__)
            self._state.put(f"watch/{key.id}", None)
            return None
        self._state.put(f"watch/{key.id}", watch.to_bytes())
        return taken

    def _add_approval(self, consent: Consent) -> bool:
        stream = self.stream(consent.key)
        memories = (belief.memory for belief in stream.knowledge.live)
        if not any(m.id == consent.memory and m.status == "candidate" for m in memories):
            return False
        stream.knowledge.approvals[consent.memory] = consent.approval
        self._state.put(f"stream/{consent.key.id}", stream.to_bytes())
        return True

    def _add_reflection(self, reply: Reflection) -> bool:
        stream = self.stream(reply.key)
        known = stream.knowledge
        if reply.request in known.answered:
            return False
        known.inbox = [*known.inbox, reply][-_MOST_UNHEARD:]
        known.answered = [*known.answered, reply.request][-_MOST_ANSWERED:]
        self._state.put(f"stream/{reply.key.id}", stream.to_bytes())
        return True

    def _renew_watch(self, key: StreamKey, trigger: Trigger, new: Watch | None) -> None:
        """A surprise that has changed nothing yet goes on building up."""
        old = self._watch(key)
        goes_on = trigger == "surprise" and old and new and old.subjects == new.subjects
        if (old or new) and not goes_on:
            self._state.put(f"watch/{key.id}", new.to_bytes() if new else None)

    def _watch(self, key: StreamKey) -> Watch | None:
        stored = self._state.get(f"watch/{key.id}")
        return Watch.model_validate_json(stored) if stored else None
