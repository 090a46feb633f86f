"""The input and output of one consolidation, which is a pure function between the two."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import datetime

from pydantic import BaseModel, Field

from hardwon.schemas.memory import LedgerEntry, Memory
from hardwon.schemas.rule import Rule
from hardwon.schemas.stored import Stored
from hardwon.schemas.stream import Approval, Proposal, Proposals, StreamKey, Trigger


class Procedure(BaseModel):
    """What tells the runs of a skill from others."""

    verbs: list[str]
    kinds: list[str] | None
    """The kinds of task that it is for, or None where it is for the whole topic."""


class Belief(BaseModel):
    """The latest version of a rule, a counterpoint or a skill."""

    memory: Memory
    since: int = 0
    """The first row that counts as its evidence. A change in the effect moves this past it."""
    is_earned: bool = True
    """Whether the evidence has borne it out. Such a candidate only awaits approval."""
    procedure: Procedure | None = None

    @property
    def rule(self) -> Rule:
        assert self.memory.rule is not None, "only a Mental Model is asked for its rule"
        return self.memory.rule


class Beliefs(BaseModel):
    """What one job of a stream hands to the next."""

    live: list[Belief] = Field(default_factory=list)
    """The active ones and the candidates."""
    retired: list[Belief] = Field(default_factory=list)
    """Withdrawn lately. Each may yet return, or turn out to have reversed."""
    forgotten: int = 0
    """How many have left `retired`. It salts new ids, so that none is used twice."""
    cited: dict[str, tuple[int, bool | None]] = Field(default_factory=dict)
    """The version and the outcome of each episode that was written as an Experience."""
    proposals: list[Proposal] = Field(default_factory=list)
    approvals: dict[str, Approval] = Field(default_factory=dict)
    """Those that the next job is to act on, by the memory's id."""
    reflected_at: int = 0
    """How many rows the stream had when an LLM was last asked."""

    @property
    def active(self) -> list[Memory]:
        return [belief.memory for belief in self.live if belief.memory.status == "active"]


class Sentinel(BaseModel):
    """What one active memory predicts of the runs that follow it, and of those that do not."""

    memory: str
    subject: Rule | Procedure
    expected: tuple[float, float]
    """How well those two do, in that order. More is better."""
    benefit: float
    spread: float
    surprise: tuple[float, float] = (0.0, 0.0)
    """For each, a running log-likelihood ratio that it has lost or gained the benefit."""


class Watch(Stored):
    """Scores a stream's new rows between its jobs."""

    rows: int
    """How many of the stream's rows it has seen."""
    threshold: float
    sentinels: list[Sentinel]
    awaited: dict[str, list[tuple[int, int]]] = Field(default_factory=dict)
    """For each episode whose outcome is yet to come, its sentinels and its side of each."""

    @property
    def subjects(self) -> dict[str, Rule | Procedure]:
        return {sentinel.memory: sentinel.subject for sentinel in self.sentinels}


class Policy(BaseModel):
    may_reflect: bool = False
    requires_approval: bool = False


class Job(BaseModel):
    key: StreamKey
    trigger: Trigger
    now: datetime
    first_row: int
    """The number of the oldest row that is still kept."""
    rows: list[bytes]
    beliefs: Beliefs
    policy: Policy


class ReflectionRequest(Stored):
    key: StreamKey
    prompt: str
    sources: list[str]
    """The episodes that the prompt quotes."""


class Survey(BaseModel):
    """What a job had to work with, which explains why it found nothing."""

    rows: int = 0
    episodes: int = 0
    retries: int = 0
    """Episodes that were part of a retry storm, and so did not count."""
    with_steps: int = 0
    successes: int = 0
    failures: int = 0
    compared: int = 0
    least_visible: float | None = None
    """The smallest difference in the chance of success that would have been believed."""


class JobResult(BaseModel):
    beliefs: Beliefs
    entries: list[LedgerEntry]
    survey: Survey
    request: ReflectionRequest | None
    watch: Watch | None = None


class JobFailure(BaseModel):
    cause: str


Results = list[JobResult | JobFailure]
StartJobs = Callable[[Sequence[Job]], Future[Results]]
"""Runs some jobs as one task. It may block until they are done."""
Observe = Callable[[Watch, Sequence[bytes]], int | None]
"""Moves a watch over some rows. If one surprises, it stops and says how many it took."""
ReflectEach = Callable[[Sequence[ReflectionRequest]], list[Proposals | JobFailure]]


@dataclass(frozen=True)
class Consolidator:
    """What a runtime lends to the owners of its streams."""

    start: StartJobs
    observe: Observe
    policy: Policy
    slots: int = 1
    """How many tasks may run at once."""


def in_this_thread(run: Callable[[Sequence[Job]], Results]) -> StartJobs:
    def start(jobs: Sequence[Job]) -> Future[Results]:
        done: Future[Results] = Future()
        done.set_result(run(jobs))
        return done

    return start
