"""The messages that pass between the roles: batches of rows, and control messages."""

from datetime import datetime
from functools import lru_cache
from typing import Literal, NamedTuple

from msgspec import Struct
from pydantic import BaseModel, Field
from xxhash import xxh3_64_intdigest

from hardwon.schemas.episode import DEFAULT_TENANT
from hardwon.schemas.llm_replies import Answer
from hardwon.schemas.normalized import NormalizedRecord
from hardwon.schemas.stored import Stored, content_id

Trigger = Literal[
    "count",
    "idle",
    "period",
    "flush",
    "surprise",
    "proposal",
    "ruling",
    "erasure",
    "images",
    "release",
    "settings",
    "migration",
]
"""Why a consolidation job runs.

`count`, `idle` and `period` are the window's triggers, and `flush` ends a run. `surprise` is an
alarm of the change detector, `proposal` an LLM's reply or a person's hypothesis, `ruling` a review
decision, and `release` the end of a quarantine.
"""

Purpose = Literal["lessons", "repairs", "reviews", "labels", "extracts", "subgoals"]
"""What an LLM is asked for. The first four are the steps of an investigation."""

POOL = ""
"""The topic of the stream that pools an audience's topics. No episode can name it."""

_cached_id = lru_cache(maxsize=1 << 15)(content_id)


class StreamKey(NamedTuple):
    """Names a stream: the episodes of one tenant, audience and topic, which are mined together."""

    tenant: str
    team: str | None
    """The only team that may see the stream, or None if the whole tenant may."""
    topic: str | None

    @classmethod
    def of(cls, record: NormalizedRecord) -> "StreamKey":
        team = record.team if record.visibility == "team" else None
        return cls(record.tenant, team, record.topic)

    @property
    def id(self) -> str:
        return _cached_id(*self)

    @property
    def pool(self) -> "StreamKey":
        return self._replace(topic=POOL)

    @property
    def is_a_pool(self) -> bool:
        return self.topic == POOL

    def __str__(self) -> str:
        unnamed = "across topics" if self.is_a_pool else "no topic"
        topic = f"topic {self.topic!r}" if self.topic else unnamed
        tenant = [] if self.tenant == DEFAULT_TENANT else [f"tenant {self.tenant!r}"]
        return ", ".join([*tenant, *([f"team {self.team!r}"] if self.team else []), topic])

    def partition(self, partitions: int) -> int:
        return partition_of(self.id, partitions)

    def identity_of(self, episode: str | None) -> int:
        """Return the `Row.identity` of the episode with this id."""
        return xxh3_64_intdigest(f"{self.id} {episode}".encode())


def partition_of(owner: str, partitions: int) -> int:
    """Return the partition that owns a stream's id or a fact key."""
    return int(owner, 16) % partitions


class Row(Struct, array_like=True, omit_defaults=True, frozen=True, gc=False):
    """A validated record. Its JSON stays unparsed until a job needs it."""

    identity: int
    """A hash of the stream and the record's id, which identifies duplicates."""
    digest: int
    """A hash of the content, which tells a conflicting duplicate from an exact one."""
    json: bytes = b""
    images: tuple[bytes, ...] = ()
    """The images that the JSON names by their hashes."""

    @property
    def size(self) -> int:
        return len(self.json) + sum(map(len, self.images)) if self.images else len(self.json)


class PoolMember(Struct, array_like=True):
    """A topic that sends rows to its pool."""

    topic: str
    lessons: list[str]
    """The `lesson_id` of each rule and warning that it has learned by itself."""


class Batch(Struct, array_like=True, omit_defaults=True):
    """Rows of one stream in order of arrival, and the trigger that fired after the last."""

    key: StreamKey
    rows: list[Row]
    trigger: Trigger | None = None
    arrived: float = 0
    """When the first row arrived, in Unix seconds, or 0 if that is unknown."""
    member: PoolMember | None = None
    """In a batch for a pool, where it comes from."""


class Flush(Stored):
    """Tells a partition to consolidate every stream that has rows which no job has seen."""

    type: Literal["flush"] = "flush"


class ReleaseQuarantine(Stored):
    """Lets a quarantined stream run jobs again."""

    type: Literal["release"] = "release"
    stream: str | None = None
    """The stream's id, or None for all streams."""


class Author(BaseModel):
    """The LLM and the prompt that produced a reply."""

    model: str
    prompt_version: int


class ShownToLlm(BaseModel):
    """The ids of what a request showed to an LLM. The reply refers to memories by index."""

    group: int
    """The number of the stream's group of tasks that the request is about."""
    episodes: list[str]
    memories: list[str] = []
    """The memories or the hypotheses that it numbered."""
    turn: int = Field(default=0, exclude_if=lambda turn: not turn)
    """The request's place in its investigation, from 1."""
    erasures: int = 0
    """How many erasures the stream had had when the request was made."""

    def memory(self, index: int) -> str | None:
        """Return the id of the memory at this index, or None if the index is out of range."""
        return self.memories[index] if 0 <= index < len(self.memories) else None


class LlmReply(Stored):
    """An LLM's answer, on its way back to the stream that asked."""

    type: Literal["reflection"] = "reflection"
    key: StreamKey
    request: str
    """The id of the request that it answers."""
    shown: ShownToLlm
    author: Author
    answer: Answer
    purpose: Purpose = "lessons"
    tokens: tuple[int, int] = (0, 0)
    """The request's share of the tokens of its call's prompt and reply."""

    @property
    def trigger(self) -> Trigger:
        return "proposal"


class Proposer(BaseModel):
    """The person or the API key that proposed a hypothesis."""

    name: str
    is_admin: bool
    """Whether their words are taken on trust."""


class HypothesisMessage(Stored):
    """A person's or an agent's hypothesis, on its way to the stream that will test it."""

    type: Literal["hypothesis"] = "hypothesis"
    key: StreamKey
    proposer: Proposer
    advice: str
    detector: str
    applies: str | None = None
    seen: list[str] = Field(default_factory=list)
    """The episodes that its author has read, which cannot test it."""

    @property
    def owner(self) -> str:
        return self.key.id

    @property
    def trigger(self) -> Trigger:
        return "proposal"


ReviewAction = Literal["approve", "retract", "pin"]


class ReviewDecision(BaseModel):
    """A person's approval, retraction or pin of a memory."""

    action: ReviewAction
    by: str
    reason: str
    at: datetime

    @property
    def done(self) -> str:
        """The action in the past tense."""
        return {"approve": "approved", "retract": "retracted", "pin": "pinned"}[self.action]

    def follows(self, other: "ReviewDecision | None") -> bool:
        """Whether this decision is later than the other, and so overrides it."""
        return other is None or self.at > other.at


class ReviewMessage(Stored):
    """A review decision, on its way to the partition that owns the memory."""

    type: Literal["ruling"] = "ruling"
    key: StreamKey
    matter: str | None = None
    """The memory's fact key, if it has one."""
    memory: str
    word: ReviewDecision
    version: int | None = None
    """The version that the person saw, if they named one. A later version voids the decision."""

    @property
    def owner(self) -> str:
        """The fact key or the stream's id, which decides the partition."""
        return self.matter or self.key.id

    @property
    def trigger(self) -> Trigger:
        return "ruling"
