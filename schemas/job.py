"""The input and output of one consolidation, which is a pure function between the two."""

from collections.abc import Callable, Sequence
from datetime import datetime

from pydantic import BaseModel, Field

from hardwon.schemas.memory import LedgerEntry, Memory
from hardwon.schemas.stored import Stored
from hardwon.schemas.stream import Proposal, Proposals, StreamKey, Trigger


class Belief(BaseModel):
    """The latest version of a Mental Model."""

    memory: Memory
    since: int = 0
    """The first row that counts as its evidence. A reversal moves this past the old regime."""


class Beliefs(BaseModel):
    """What one job of a stream hands to the next."""

    active: list[Belief] = Field(default_factory=list)
    retired: list[Belief] = Field(default_factory=list)
    """Withdrawn lately. Each may yet return, or turn out to have reversed."""
    forgotten: int = 0
    """How many have left `retired`. It salts new ids, so that none is used twice."""
    cited: dict[str, tuple[int, bool | None]] = Field(default_factory=dict)
    """The version and the outcome of each episode that was written as an Experience."""
    proposals: list[Proposal] = Field(default_factory=list)
    reflected_at: int = 0
    """How many rows the stream had when an LLM was last asked."""


class Job(BaseModel):
    key: StreamKey
    trigger: Trigger
    now: datetime
    first_row: int
    """The number of the oldest row that is still kept."""
    rows: list[str]
    beliefs: Beliefs
    may_reflect: bool


class ReflectionRequest(Stored):
    key: StreamKey
    prompt: str
    sources: list[str]
    """The episodes that the prompt quotes."""


class Survey(BaseModel):
    """What a job had to work with, which explains why it found nothing."""

    rows: int = 0
    episodes: int = 0
    successes: int = 0
    failures: int = 0
    compared: int = 0


class JobResult(BaseModel):
    beliefs: Beliefs
    entries: list[LedgerEntry]
    survey: Survey
    request: ReflectionRequest | None


class JobFailure(BaseModel):
    cause: str


RunJobs = Callable[[Sequence[Job]], list[JobResult | JobFailure]]
ReflectEach = Callable[[Sequence[ReflectionRequest]], list[Proposals | JobFailure]]
