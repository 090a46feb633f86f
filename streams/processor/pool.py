"""Sends a sample of each topic's episodes to its pool, and takes them in at the pool.

A pool is an ordinary stream of the same tenant and audience, so erasure and retention reach it.
"""

from datetime import datetime

from hardwon.schemas.job import JobResult
from hardwon.schemas.messages import Batch, PoolMember, StreamKey
from hardwon.schemas.state import LearnedState
from hardwon.streams.processor.stream_state import StreamStore

_MAX_MEMBERS = 500


def batches_for_pool(key: StreamKey, before: LearnedState, result: JobResult) -> list[Batch]:
    """None unless the job has rows for the pool, or has changed what its topic knows."""
    lessons = _lessons_in(result.knowledge)
    if not key.topic or not (result.for_pool or lessons != _lessons_in(before)):
        return []
    return [Batch(key.pool, result.for_pool, member=PoolMember(key.topic, lessons))]


def add_to_pool(streams: StreamStore, batch: Batch, member: PoolMember, now: datetime) -> None:
    """A row may come twice, or again with a new outcome. The pool's job takes its last copy."""
    key, episodes = batch.key, streams.episodes(batch.key)
    if not episodes.end:
        streams.register(key)
    episodes.add([row.json for row in batch.rows if row.identity not in streams.tombstones])
    stream = streams.get(key)
    if stream.members.get(member.topic) != member.lessons:
        stream.members.pop(member.topic, None)
        latest = [*stream.members.items(), (member.topic, member.lessons)][-_MAX_MEMBERS:]
        stream.members = dict(latest)
        streams.put(key, stream)
    if len(stream.members) > 1:
        streams.triggers.on_input(key, now.timestamp())


def _lessons_in(learned: LearnedState) -> list[str]:
    """A lesson that a person has retracted counts, so that the pool does not bring it back."""
    retracted = (s for group in learned.groups for s in group.retired if s.memory.is_struck)
    states = [*(state for state in learned.live if state.is_earned), *retracted]
    return sorted({state.rule.lesson_id for state in states if state.memory.rule})
