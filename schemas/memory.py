"""What is remembered, and the ledger entries that record it."""

from datetime import datetime
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

from hardwon.schemas.episode import Episode
from hardwon.schemas.rule import Rule, StepPredicate
from hardwon.schemas.stored import Stored, content_id, omitted
from hardwon.schemas.stream import Approval, Author, StreamKey

Kind = Literal["model", "skill", "counterpoint", "fact", "decision", "experience"]
Status = Literal["candidate", "active", "superseded", "retracted"]
Grade = Literal["observed", "tested", "trial"]

LESSON_KINDS: tuple[Kind, ...] = tuple(kind for kind in get_args(Kind) if kind != "experience")


class Side(BaseModel):
    """The episodes on one side of a comparison."""

    episodes: int
    successes: int
    mean: float | None = omitted()
    """Of the target, where that is a number."""

    @property
    def level(self) -> float:
        """The mean of a number, or else the rate of success."""
        if self.mean is not None:
            return self.mean
        return self.successes / self.episodes if self.episodes else 0.0


class Usage(BaseModel):
    """The episodes that were served a memory, and those from which it was withheld at random."""

    served: Side
    followed: int
    """How many of the served did as it says."""
    withheld: Side | None = omitted()
    effect: float | None = omitted()
    interval: tuple[float, float] | None = omitted()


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
    usage: Usage | None = omitted()

    @property
    def sureness(self) -> float:
        """The effect in widths of its interval, which is alike for every target."""
        low, high = self.interval
        return abs(self.effect) / max(high - low, 1e-9)


class Observed(BaseModel):
    """The evidence of a memory that compares no outcomes."""

    grade: Literal["observed"] = "observed"


class Pitfall(BaseModel):
    """How a step goes wrong, and what the runs that met it did next."""

    error: str | None = omitted()
    instead: StepPredicate | None = omitted()
    switched: Side | None = omitted()
    """The runs that went on to `instead`, and those in which it went through."""


class Claim(BaseModel):
    """One side of a counterpoint."""

    statement: str
    rule: Rule
    tasks: list[str]
    evidence: Evidence


class Parameter(BaseModel):
    name: str
    source: str | None
    """`task`, or the action whose result held the value, where either is seen to."""
    examples: list[Any]


class SkillStep(BaseModel):
    action: str
    args: dict[str, Any]
    """The arguments that never vary."""
    parameters: dict[str, str]
    """For each other argument, the parameter that fills it."""
    starts: dict[str, str] = Field(default_factory=dict)
    """For some of those, the words that it always starts with."""
    repeats: bool = False
    """Whether it is usually taken several times in a row, as for each item of a list."""


class Skill(BaseModel):
    name: str
    tasks: list[str]
    """Some of the tasks that it does."""
    steps: list[SkillStep]
    parameters: list[Parameter]
    followed: Side
    others: Side
    saves: dict[str, float]
    """Steps and costs an episode, against the runs of those tasks that went another way."""


LinkType = Literal[
    "correlates_with", "causes", "distinct_from", "exception_to", "supersedes", "contradicts"
]


class Link(BaseModel):
    type: LinkType
    to: str
    """A memory's id, or a concept."""


class Quote(BaseModel, frozen=True):
    episode: str
    text: str


class Reason(BaseModel):
    """Why a rule holds, as an LLM read it in one episode. It is not tested."""

    text: str
    quote: Quote


class Fact(BaseModel):
    subject: str
    attribute: str
    value: Any


class Decision(BaseModel):
    subject: str
    verdict: str
    reason: str | None = None
    revisit_when: str | None = None


class Provenance(BaseModel):
    episodes: list[str]
    quotes: list[Quote] | None = omitted()
    proposed_by: str | None = omitted()
    edited_by: str | None = omitted()
    """The model behind its wording, its reason or a link."""
    prompt_version: int | None = omitted()

    @classmethod
    def of(cls, author: Author | None) -> "Provenance":
        if author is None:
            return cls(episodes=[])
        return cls(episodes=[], proposed_by=author.model, prompt_version=author.prompt_version)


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
    group: str | None = omitted()
    """Among episodes with no topic, the group of like tasks that it is about."""
    statement: str
    rule: Rule | None
    evidence: Evidence | Observed
    valid_from: datetime
    valid_to: datetime | None = None
    recorded_at: datetime
    superseded_by: list[str] = Field(default_factory=list)
    provenance: Provenance
    concepts: list[str] = Field(default_factory=list)
    links: list[Link] = Field(default_factory=list)
    doubt: str | None = omitted()
    """Why a candidate is not active."""
    approval: Approval | None = omitted()
    reason: Reason | None = omitted()
    fact: Fact | None = omitted()
    decision: Decision | None = omitted()
    pitfall: Pitfall | None = omitted()
    sides: list[Claim] | None = omitted()
    skill: Skill | None = omitted()
    episode: Episode | None = omitted()
    withheld: bool | None = omitted()
    """Set only by recall, on a rule that it holds out and has blanked."""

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
