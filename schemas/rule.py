"""Rules: where all of `when` and none of `unless` hold, a behaviour helps or hurts a target."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Scalar = bool | int | float | str
Effect = Literal["helps", "hurts"]


def _omitted() -> Any:
    return Field(default=None, exclude_if=lambda value: value is None)


class _Predicate(BaseModel):
    model_config = ConfigDict(frozen=True)


class StepPredicate(_Predicate):
    type: Literal["step"] = "step"
    action: str
    arg: str | None = _omitted()
    equals: Scalar | None = _omitted()
    contains: str | None = _omitted()
    first: bool = Field(default=False, exclude_if=lambda first: not first)


class ErrorPredicate(_Predicate):
    type: Literal["error"] = "error"
    action: str | None = _omitted()
    contains: str | None = _omitted()


Event = StepPredicate | ErrorPredicate


class OrderPredicate(_Predicate):
    type: Literal["order"] = "order"
    before: Annotated[Event, Field(discriminator="type")]
    after: Annotated[Event, Field(discriminator="type")]


class ContextPredicate(_Predicate):
    type: Literal["context"] = "context"
    key: str
    equals: Scalar


class UnknownPredicate(_Predicate):
    """One that a later release wrote. It is kept whole, and cannot be evaluated."""

    model_config = ConfigDict(extra="allow")
    type: str


Predicate = Annotated[
    StepPredicate | ErrorPredicate | OrderPredicate | ContextPredicate | UnknownPredicate,
    Field(union_mode="left_to_right"),
]


class Question(BaseModel):
    """A rule before the evidence has given it a direction."""

    model_config = ConfigDict(frozen=True)

    when: tuple[Predicate, ...] = ()
    unless: tuple[Predicate, ...] = ()
    behaviour: Predicate
    target: str = "success"

    @property
    def identity(self) -> str:
        """The same for every rule that makes this comparison, whichever way it came out."""
        fields = self.model_dump(include=set(Question.model_fields))
        return json.dumps(fields, sort_keys=True)

    def answered(self, effect: Effect) -> "Rule":
        fields = {name: getattr(self, name) for name in Question.model_fields}
        return Rule(**fields, effect=effect)


class Rule(Question):
    effect: Effect

    @property
    def sign(self) -> int:
        return 1 if self.effect == "helps" else -1
