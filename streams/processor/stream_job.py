"""Builds a job from a stream's state, and stores the job's result."""

import logging
from datetime import datetime
from typing import NamedTuple

from hardwon.schemas.job import Job, JobResult
from hardwon.schemas.messages import StreamKey, Trigger
from hardwon.schemas.metrics import UNMINED
from hardwon.schemas.state import Cited
from hardwon.streams.processor.pool import batches_for_pool
from hardwon.streams.processor.stream_state import StreamState, StreamStore
from hardwon.streams.triggers import PendingWork

_logger = logging.getLogger(__name__)


class JobSnapshot(NamedTuple):
    """How a stream stood when its job was built. It goes on changing during a background job."""

    key: StreamKey
    trigger: Trigger
    revision: int
    cited: Cited
    window: range
    """The row numbers of the evidence window."""
    pending: PendingWork | None
    usual_seconds: float

    @property
    def input_arrived(self) -> float:
        return self.pending.since if self.pending else 0


def build_job(
    streams: StreamStore, key: StreamKey, trigger: Trigger, now: datetime, with_rows: bool = True
) -> tuple[Job, JobSnapshot]:
    episodes, stream = streams.episodes(key), streams.get(key)
    if with_rows:
        streams.outcome_join(key).correct()
    numbered = episodes.read() if with_rows else []
    rows = [row for _, row in numbered]
    job = Job(
        key=key,
        trigger=trigger,
        now=now,
        rows=rows,
        numbers=[number for number, _ in numbered],
        end_row=episodes.end,
        knowledge=stream.knowledge,
        policy=streams.policy,
        members=stream.members,
        viewing=streams.images(key).for_job(rows),
    )
    cited, window = dict(stream.knowledge.cited), range(episodes.start, episodes.end)
    work = streams.triggers.pending(key)
    return job, JobSnapshot(key, trigger, stream.revision, cited, window, work, job.usual_seconds)


def is_stale(streams: StreamStore, snapshot: JobSnapshot) -> bool:
    return streams.get(snapshot.key).revision != snapshot.revision


def store_result(
    streams: StreamStore, snapshot: JobSnapshot, result: JobResult, now: datetime
) -> None:
    """Store what a job learned, and add its ledger entries and messages to the output."""
    key, output = snapshot.key, streams.output
    output.moved += batches_for_pool(key, streams.get(key).knowledge, result)
    stream = _updated_state(streams, snapshot, result)
    if (unmined := snapshot.window.start - stream.read_to) > 0 and not key.is_a_pool:
        output.counters.add("skipped", unmined, label=UNMINED)
    stream.survey, stream.read_to = result.survey, snapshot.window.stop
    streams.revise(key, stream)
    if result.embedding_error:
        _logger.warning("images are not embedded (%s): %s", key, result.embedding_error)
    streams.episodes(key).prune()
    output.write(streams.images(key).store_result(result, now))
    # After an alarm that has changed no memory yet, the old monitor goes on accumulating.
    old, new = streams.monitor(key), result.watch
    keeps_old = snapshot.trigger == "surprise" and old and new and old.subjects == new.subjects
    if (old or new) and not keeps_old:
        streams.set_monitor(key, new)
    output.write(result.entries, snapshot.input_arrived)
    output.requests += result.requests
    output.add_statements(key, result.statements)
    output.counters.time("job", result.seconds)
    for count, label, amount in result.counts:
        output.counters.add(count, amount, label)


def store_reviews(streams: StreamStore, snapshot: JobSnapshot, result: JobResult) -> None:
    """Store the result of a job that only applied review decisions."""
    streams.revise(snapshot.key, _updated_state(streams, snapshot, result))
    streams.output.write(result.entries)


def _updated_state(streams: StreamStore, snapshot: JobSnapshot, result: JobResult) -> StreamState:
    """Take the job's learned state, and keep the citations that changed while it ran."""
    stream = streams.get(snapshot.key)
    cited = stream.knowledge.cited.items()
    result.knowledge.cited |= {id: new for id, new in cited if snapshot.cited.get(id) != new}
    stream.knowledge = result.knowledge
    return stream
