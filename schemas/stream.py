"""What passes from intake to the windows, and from the windows to consolidation."""

from functools import lru_cache
from typing import Literal, NamedTuple

from msgspec import Struct
from pydantic import BaseModel

from hardwon.schemas.answer import Answer
from hardwon.schemas.episode import DEFAULT_TENANT
from hardwon.schemas.kept import Kept
from hardwon.schemas.stored import Stored, content_id

Trigger = Literal["count", "idle", "period", "flush", "surprise", "proposal", "approval"]

_id_of = lru_cache(maxsize=1 << 15)(content_id)


class StreamKey(NamedTuple):
    """Tenant, audience and topic: the unit that has one owner, one window and one memory."""

    tenant: str
    team: str | None
    """The team that alone may see the stream, or None where the whole tenant may."""
    topic: str | None

    @classmethod
    def of(cls, record: Kept) -> "StreamKey":
        team = record.team if record.visibility == "team" else None
        return cls(record.tenant, team, record.topic)

    @property
    def id(self) -> str:
        return _id_of(*self)

    def __str__(self) -> str:
        topic = f"topic {self.topic!r}" if self.topic else "no topic"
        tenant = [] if self.tenant == DEFAULT_TENANT else [f"tenant {self.tenant!r}"]
        return ", ".join([*tenant, *([f"team {self.team!r}"] if self.team else []), topic])

    def partition(self, partitions: int) -> int:
        return int(self.id, 16) % partitions


class Row(Struct, array_like=True, frozen=True, gc=False):
    """A valid record. Until a job opens it, only its two hashes are read."""

    identity: int
    digest: int
    json: bytes = b""


class Batch(Struct, array_like=True):
    """Rows of one stream in order of arrival, and the trigger that fired after the last."""

    key: StreamKey
    rows: list[Row]
    trigger: Trigger | None = None


class Flush(Stored):
    """Consolidate every stream of the partition that has rows which no job has seen."""

    type: Literal["flush"] = "flush"


class Author(BaseModel):
    model: str
    prompt_version: int


class Shown(BaseModel):
    """What a request showed to an LLM, by id. An answer names memories by their places."""

    group: int
    episodes: list[str]
    memories: list[str] = []

    def memory(self, place: int) -> str | None:
        return self.memories[place] if 0 <= place < len(self.memories) else None


class Reflection(Stored):
    """An LLM's answer, on its way back to the stream that asked."""

    type: Literal["reflection"] = "reflection"
    key: StreamKey
    request: str
    shown: Shown
    author: Author
    answer: Answer

    @property
    def trigger(self) -> Trigger:
        return "proposal"


class Approval(BaseModel):
    by: str
    reason: str


class Consent(Stored):
    """A person's approval of a candidate, on its way to the stream that holds it."""

    type: Literal["consent"] = "consent"
    key: StreamKey
    memory: str
    approval: Approval

    @property
    def trigger(self) -> Trigger:
        return "approval"


Delivery = Batch | Flush | Reflection | Consent
