"""The stored state of a partition's streams."""

from collections.abc import Iterator
from functools import lru_cache

from msgspec import msgpack
from pydantic import Field

from hardwon.schemas.job import JobStats, Members, Policy
from hardwon.schemas.messages import StreamKey
from hardwon.schemas.state import LearnedState
from hardwon.schemas.stored import Stored, unversioned, versioned
from hardwon.schemas.tracking import Monitor, Tracking
from hardwon.streams.processor.episode_store import EpisodeStore
from hardwon.streams.processor.feature_store import FeatureStore
from hardwon.streams.processor.image_store import ImageStore
from hardwon.streams.processor.outcome_join import OutcomeJoin
from hardwon.streams.processor.output import Output
from hardwon.streams.processor.tombstone_store import TombstoneStore
from hardwon.streams.state.store import ListableState, read_model, read_models
from hardwon.streams.triggers import Triggers

_read_monitor = msgpack.Decoder(Monitor).decode
# Every batch of rows needs its stream's tracking, which changes only with a job.
_read_tracking = lru_cache(maxsize=256)(Tracking.model_validate_json)


class StreamState(Stored):
    """What a stream's last job left for its next job."""

    knowledge: LearnedState = Field(default_factory=LearnedState)
    survey: JobStats = Field(default_factory=JobStats)
    members: Members = Field(default_factory=dict)
    """In a pool, the topics that have sent to it lately."""
    read_to: int = 0
    """The number of the first row that the last job did not see."""
    revision: int = 0
    """Rises with every change that the result of an earlier job would undo."""


class _Registration(Stored):
    key: StreamKey


class StreamStore:
    """Gives access to all that a partition keeps for its streams, and collects its output."""

    def __init__(self, state: ListableState, policy: Policy) -> None:
        self.state, self.policy = state, policy
        self.tombstones, self.triggers = TombstoneStore(state), Triggers(state)
        self.output = Output()

    def __iter__(self) -> Iterator[StreamKey]:
        yield from (stream.key for stream in read_models(self.state, "named/", _Registration))

    def register(self, key: StreamKey) -> None:
        self.state.put(f"named/{key.id}", _Registration(key=key).to_bytes())

    def get(self, key: StreamKey) -> StreamState:
        return read_model(self.state, f"stream/{key.id}", StreamState) or StreamState()

    def put(self, key: StreamKey, stream: StreamState) -> None:
        self.state.put(f"stream/{key.id}", stream.to_bytes())

    def revise(self, key: StreamKey, stream: StreamState) -> None:
        """Store a change that makes the result of any running job stale."""
        stream.revision += 1
        self.put(key, stream)

    def tracking(self, key: StreamKey) -> Tracking | None:
        """The result is shared, so it must not be changed."""
        return _read_tracking(stored) if (stored := self.state.get(f"tracked/{key.id}")) else None

    def set_tracking(self, key: StreamKey, tracking: Tracking | None) -> None:
        self._replace(f"tracked/{key.id}", tracking.to_bytes() if tracking else None)

    def monitor(self, key: StreamKey) -> Monitor | None:
        stored = self.state.get(f"monitor/{key.id}")
        return _read_monitor(unversioned(stored)) if stored else None

    def set_monitor(self, key: StreamKey, monitor: Monitor | None) -> None:
        self._replace(f"monitor/{key.id}", versioned(msgpack.encode(monitor)) if monitor else None)

    def features(self, key: StreamKey) -> FeatureStore:
        return FeatureStore(self.state, key)

    def episodes(self, key: StreamKey) -> EpisodeStore:
        return EpisodeStore(self.state, key)

    def images(self, key: StreamKey) -> ImageStore:
        return ImageStore(self.state, key, self.policy)

    def outcome_join(self, key: StreamKey) -> OutcomeJoin:
        return OutcomeJoin(self.state, key, self.output.counters)

    def _replace(self, name: str, value: bytes | None) -> None:
        if self.state.get(name) != value:
            self.state.put(name, value)
