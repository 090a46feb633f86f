"""The normal form of a record, which intake stores and jobs read.

`episode.py` defines what is accepted, and explains what is wrong with the rest. These types mirror
it, but accept only one spelling of each field, and so parse about ten times as fast.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, json

from hardwon.schemas.episode import DEFAULT_TENANT, MAX_NAME_LENGTH, Box, Episode

_MAX_ATTENDED_REGIONS = 20

_Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
_Text = Annotated[str, Meta(min_length=1)]


@dataclass(frozen=True)
class Writer:
    """The API key or the pinned topic that sent a record. The operator's own records have none."""

    id: str
    name: str
    teams: tuple[str, ...] = ()
    admin: bool = False

    def may_change(self, team: str | None, author: "Writer | None") -> bool:
        """Whether this writer may override what `author` wrote for `team`.

        An admin and the author may, and so may a member of the same team. Writers with no team
        count as one team.
        """
        if self.admin or (author is not None and author.id == self.id):
            return True
        owners = (team,) if team else author.teams if author else ()
        return not set(owners).isdisjoint(self.teams) if owners else not self.teams


class NormalizedStep(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    action: _Name
    args: dict[str, Any] = {}
    result: Any = None
    error: _Text | None = None
    actor: _Name | None = None
    attachment: str | int | None = None

    @property
    def is_the_users(self) -> bool:
        return self.actor is not None and self.actor.lower() == "user"


class NormalizedOutcome(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    success: bool | None = None
    score: float | None = None
    note: str | None = None
    scores: dict[str, bool | float] = {}
    time: datetime | None = None
    """The time of the outcome record, if the outcome was sent separately from its episode."""
    writer: Writer | None = None
    """The writer of that outcome record."""

    @property
    def is_given(self) -> bool:
        return self.success is not None or self.score is not None or bool(self.scores)


class NormalizedRegion(Struct, omit_defaults=True, gc=False):
    box: tuple[float, float, float, float] | None = None
    point: tuple[float, float] | None = None
    label: str | None = None
    weight: float | None = None


class NormalizedAttachment(Struct, omit_defaults=True, gc=False):
    uri: str | None = None
    """After intake, the hash of the image, or None if the image could not be used."""
    regions: list[NormalizedRegion] = []
    heatmap: list[list[float]] | None = None
    """Intake converts this into regions."""

    @property
    def attended(self) -> list[NormalizedRegion]:
        """The regions that the agent attended to most, highest weight first."""
        regions = (region for region in self.regions if region.weight is None or region.weight > 0)
        return sorted(regions, key=lambda region: -(region.weight or 0))[:_MAX_ATTENDED_REGIONS]

    @property
    def boxes_to_embed(self) -> list[Box]:
        return [region.box for region in self.attended if region.box]


class _Addressed(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    id: _Name | None = None
    tenant: _Name = DEFAULT_TENANT
    team: _Name | None = None
    visibility: Literal["tenant", "team"] = "tenant"
    topic: _Name | None = None
    time: datetime | None = None
    received: datetime | None = None
    """The arrival time. It is set only if `time` lay in the future on arrival."""
    writer: Writer | None = None

    @property
    def effective_time(self) -> datetime | None:
        """The time by which records override each other. A future time cannot win for ever."""
        return self.received or self.time


class NormalizedEpisode(_Addressed):
    agent: _Name | None = None
    task: str | None = None
    task_id: _Name | None = None
    context: dict[str, Any] = {}
    steps: list[NormalizedStep] = []
    outcome: NormalizedOutcome | None = None
    metrics: dict[str, float | None] = {}
    text: str | None = None
    facts: list[Any] = []
    decisions: list[Any] = []
    attachments: list[NormalizedAttachment] = []
    used_memories: list[str] = []
    withheld_memories: list[str] = []

    @property
    def success(self) -> bool | None:
        return self.outcome.success if self.outcome else None

    @property
    def own_steps(self) -> list[NormalizedStep]:
        """The agent's behaviour: every step but the user's."""
        return [step for step in self.steps if not (step.actor and step.is_the_users)]


class NormalizedOutcomeRecord(_Addressed, kw_only=True):
    """An outcome that is sent separately from its episode."""

    type: Literal["outcome"]
    episode: _Name
    outcome: NormalizedOutcome


class RecordHeader(Struct, gc=False):
    """The fields that the outcome join needs. They are parsed without building the rest."""

    id: str | None = None
    episode: str | None = None
    """The id of the episode that an outcome record is for. None in an episode."""
    outcome: NormalizedOutcome | None = None

    @property
    def is_judged(self) -> bool:
        return self.outcome is not None and self.outcome.is_given


NormalizedRecord = NormalizedEpisode | NormalizedOutcomeRecord

read_header = json.Decoder(RecordHeader).decode
_read_episode = json.Decoder(NormalizedEpisode).decode
_read_outcome_record = json.Decoder(NormalizedOutcomeRecord).decode


def read_normalized(text: bytes) -> NormalizedRecord:
    """Parse a record. Raises `ValueError` unless the JSON is in normal form."""
    try:
        return _read_episode(text)
    except ValueError:
        return _read_outcome_record(text)


def in_full(episode: NormalizedEpisode) -> Episode:
    """Convert to the public type, which a memory holds."""
    return Episode.model_validate_json(json.encode(episode))


def to_normalized(episode: Episode) -> NormalizedEpisode:
    return _read_episode(json.encode(episode.model_dump(exclude_defaults=True)))
