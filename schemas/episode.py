"""The records that agents send: episodes, and outcomes that are reported separately.

A benchmark loads this file by itself, so it must not import from hardwon.
"""

import json
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    model_validator,
)

DEFAULT_TENANT = "default"
MAX_NAME_LENGTH = 512


def in_utc(time: datetime) -> datetime:
    """Convert to UTC. A time with no zone is taken to be in UTC already."""
    try:
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError("the time is out of range") from None


def _error_text(error: Any) -> str | None:
    if not error:
        return None
    return error if isinstance(error, str) else json.dumps(error, ensure_ascii=False)


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _numeric_scores(scores: Any) -> dict[str, Any]:
    named = scores.items() if isinstance(scores, dict) else ()
    return {name: value for name, value in named if isinstance(value, int | float)}


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("is blank")
    return text


Time = Annotated[datetime, AfterValidator(in_utc)]
Name = Annotated[str, StringConstraints(min_length=1, max_length=MAX_NAME_LENGTH)]
OptionalName = Annotated[Name | None, BeforeValidator(lambda name: None if name == "" else name)]
Visibility = Annotated[Literal["tenant", "team"], BeforeValidator(_lower)]
Fields = Annotated[dict[str, Any], BeforeValidator(lambda value: {} if value is None else value)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Box = tuple[Fraction, Fraction, Fraction, Fraction]
"""Left, top, right and bottom, as fractions of an image's width and height."""


class _Input(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


class Step(_Input):
    """One action of an agent, such as a tool call, with its result or its error."""

    action: Name
    args: Fields = Field(default_factory=dict)
    result: Any = None
    error: Annotated[str | None, BeforeValidator(_error_text)] = None
    actor: OptionalName = None
    """Who took the step. Steps by `user` are not counted as the agent's behaviour."""
    attachment: str | int | None = None
    """The index or the `uri` of one of the episode's attachments."""


class Outcome(_Input):
    """How an episode ended. A missing value means unknown, never failure."""

    success: bool | None = None
    score: float | None = None
    """Higher is better."""
    note: str | None = None
    scores: Annotated[dict[str, bool | float], BeforeValidator(_numeric_scores)] = Field(
        default_factory=dict, exclude_if=lambda scores: not scores
    )
    """Named scores. Those with a known direction fill in a missing `success` or `score`."""


class Fact(_Input):
    """A statement that an attribute of a subject has a value."""

    subject: Annotated[Name, AfterValidator(_not_blank)]
    attribute: Annotated[Name, AfterValidator(_not_blank)]
    value: Any = None
    valid_from: Time | None = None
    valid_to: Time | None = None
    retracted: bool = False
    """Whether this says that the value no longer holds."""
    many: bool = False
    """Whether the attribute holds a set of values, so that this one replaces no other."""

    @model_validator(mode="after")
    def _check_interval(self) -> Self:
        if self.valid_from and self.valid_to and self.valid_to < self.valid_from:
            raise ValueError("valid_to is before valid_from")
        return self


class Decision(_Input):
    """What was decided about a subject, and why."""

    subject: Annotated[Name, AfterValidator(_not_blank)]
    verdict: Annotated[str, AfterValidator(_not_blank)]
    reason: str | None = None
    revisit_when: str | None = None
    """The condition under which the decision should be reconsidered."""
    valid_from: Time | None = None


class Region(_Input):
    """A part of an image that the agent attended to. A weight of 0 means that it did not."""

    box: Box | None = None
    point: tuple[Fraction, Fraction] | None = None
    label: OptionalName = None
    weight: float | None = None

    @model_validator(mode="after")
    def _check_box(self) -> Self:
        if self.box and (self.box[2] < self.box[0] or self.box[3] < self.box[1]):
            raise ValueError(
                "a box is left, top, right, bottom, but this one ends before it starts"
            )
        return self


class Attachment(_Input):
    """An image, and where in it the agent looked."""

    uri: str | None = None
    regions: list[Region] = Field(default_factory=list)
    heatmap: list[list[float]] | None = None

    @model_validator(mode="after")
    def _check_heatmap(self) -> Self:
        if len({len(row) for row in self.heatmap or []}) > 1:
            raise ValueError("the rows of a heatmap must be of one length")
        return self


class Addressed(_Input):
    """The fields that say which stream a record belongs to, and when it happened."""

    tenant: Name = DEFAULT_TENANT
    team: OptionalName = None
    visibility: Visibility = "tenant"
    """Who may see what is learned from the record: the whole tenant, or only its team."""
    topic: OptionalName = None
    time: Time | None = None

    @model_validator(mode="after")
    def _check_team(self) -> Self:
        if self.visibility == "team" and self.team is None:
            raise ValueError("visibility is 'team', but no team is named")
        return self


class Episode(Addressed):
    """What one agent did on one task, and how it went."""

    id: OptionalName = None
    agent: OptionalName = None
    task: str | None = None
    task_id: OptionalName = None
    """Marks repeats of one task. Without it, equal `task` texts do."""
    context: Fields = Field(default_factory=dict)
    """What the agent knew before it acted. Comparisons are adjusted for it."""
    steps: list[Step] = Field(default_factory=list)
    outcome: Outcome | None = None
    metrics: dict[str, float | None] = Field(default_factory=dict)
    text: str | None = None
    """A transcript or a reflection, which only an LLM reads."""
    facts: list[Fact] = Field(default_factory=list)
    decisions: list[Decision] = Field(default_factory=list)
    attachments: list[Attachment] = Field(default_factory=list)
    used_memories: list[str] = Field(default_factory=list)
    """The memories that recall or the guard served, as `id` or `id@version`."""
    withheld_memories: list[str] = Field(default_factory=list)
    """The memories that a hold-out withheld at random, in the same form."""

    @model_validator(mode="after")
    def _check_content(self) -> Self:
        if not (self.task or self.text or self.steps or self.facts or self.decisions):
            raise ValueError("an episode needs one of task, text, steps, facts or decisions")
        return self

    @property
    def success(self) -> bool | None:
        return self.outcome.success if self.outcome else None


class OutcomeRecord(Addressed):
    """An outcome that is sent separately from its episode, before or after it."""

    type: Annotated[Literal["outcome"], BeforeValidator(_lower)]
    id: OptionalName = None
    episode: Name
    """The id of the episode."""
    outcome: Outcome
