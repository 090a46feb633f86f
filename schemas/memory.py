"""What is remembered, and the ledger entries that record it."""

from datetime import datetime
from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

from hardwon.schemas.episode import Episode
from hardwon.schemas.rule import Rule
from hardwon.schemas.stored import Stored, content_id
from hardwon.schemas.stream import StreamKey

Kind = Literal["model", "skill", "counterpoint", "fact", "decision", "experience"]
Status = Literal["candidate", "active", "superseded", "retracted"]
Grade = Literal["observed", "tested", "trial"]

LESSON_KINDS: tuple[Kind, ...] = tuple(kind for kind in get_args(Kind) if kind != "experience")


class Side(BaseModel):
    """The episodes on one side of a comparison."""

    episodes: int
    successes: int

    @property
    def rate(self) -> float:
        return self.successes / self.episodes if self.episodes else 0.0


class Evidence(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    grade: Grade = "tested"
    with_: Side = Field(alias="with")
    without: Side
    effect: float
    interval: tuple[float, float]
    adjusted_for: list[str]
    agents: int
    tasks: int


class Observed(BaseModel):
    """The evidence of a memory that compares no outcomes."""

    grade: Literal["observed"] = "observed"


class Provenance(BaseModel):
    episodes: list[str]
    proposed_by: str | None = Field(default=None, exclude_if=lambda model: model is None)


class Memory(Stored):
    """One version of one memory."""

    id: str
    version: int
    kind: Kind
    status: Status
    tenant: str
    team: str | None
    visibility: Literal["tenant", "team"]
    topic: str | None
    statement: str
    rule: Rule | None
    evidence: Evidence | Observed
    valid_from: datetime
    valid_to: datetime | None = None
    recorded_at: datetime
    superseded_by: list[str] = Field(default_factory=list)
    provenance: Provenance
    episode: Episode | None = Field(default=None, exclude_if=lambda episode: episode is None)

    @property
    def stream(self) -> StreamKey:
        return StreamKey(tenant=self.tenant, team=self.team, topic=self.topic)


class Marker(Stored):
    """Says what replaced one version of a memory, when and why."""

    memory: str
    version: int
    replaced_by: list[str]
    reason: str
    detail: str
    valid_at: datetime
    recorded_at: datetime


class LedgerEntry(Stored):
    tenant: str
    team: str | None
    """The team that alone may see the record, or None where the whole tenant may."""
    record: Memory | Marker

    @property
    def id(self) -> str:
        if isinstance(self.record, Memory):
            return f"memory/{self.record.id}@{self.record.version}"
        return f"marker/{self.record.memory}@{self.record.version}"


def experience_id(stream_id: str, episode_id: str) -> str:
    return content_id(stream_id, "experience", episode_id)
