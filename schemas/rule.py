"""Rules: where all of `when` and none of `unless` hold, a behaviour helps or hurts a target."""

import json
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

from hardwon.schemas.moment_predicates import MomentPredicate
from hardwon.schemas.predicates import (
    Event,
    OrderPredicate,
    Predicate,
)
from hardwon.schemas.stored import content_id

Effect = Literal["helps", "hurts"]

SUCCESS = "success"
SCORE = "score"
STEP_ERROR = "step_error"
STEPS = "steps"


def is_a_metric(target: str) -> bool:
    """Whether it is a key of an episode's `metrics`, and not a target that every stream has."""
    return target not in (SUCCESS, SCORE, STEP_ERROR, STEPS)


class Hypothesis(BaseModel):
    """A rule before the evidence has given it a direction."""

    model_config = ConfigDict(frozen=True)

    when: tuple[Predicate, ...] = ()
    unless: tuple[Predicate, ...] = ()
    behaviour: Predicate
    target: str = SUCCESS

    @property
    def identity(self) -> str:
        """The same for every rule that makes this comparison, whichever way it came out."""
        fields = self.model_dump(include=set(Hypothesis.model_fields))
        return json.dumps(fields, sort_keys=True)

    @property
    def anchor(self) -> Event | None:
        """The half of an order that is given: the step to prepare for, or the error to remedy."""
        if isinstance(order := self.behaviour, OrderPredicate):
            return next((e for e in (order.before, order.after) if e in self.when), None)
        return None

    @property
    def treatment(self) -> Event | None:
        """The one event that the rule recommends or warns of."""
        if isinstance(order := self.behaviour, OrderPredicate):
            return order.before if self.anchor == order.after else order.after
        return self.behaviour if isinstance(self.behaviour, Event) else None

    @property
    def subject(self) -> Predicate:
        """What the rule is about: its treatment if it has one, and else its behaviour."""
        return self.treatment or self.behaviour

    @property
    def premises(self) -> tuple[Event, ...]:
        """The part of `when` that is about the run's own steps, such as the anchor."""
        return tuple(predicate for predicate in self.when if isinstance(predicate, Event))

    @property
    def conditions(self) -> tuple[Predicate, ...]:
        """The rest of `when`."""
        return tuple(predicate for predicate in self.when if not isinstance(predicate, Event))

    @property
    def core(self) -> tuple[object, ...]:
        """The part of a rule that stays the same while its conditions come and go."""
        return self.behaviour, self.premises, self.target

    def only_when(self, condition: Predicate) -> Self:
        return self.model_copy(update={"when": (*self.when, condition)})

    def but_not_when(self, exception: Predicate) -> Self:
        return self.model_copy(update={"unless": (*self.unless, exception)})

    def regardless_of(self, predicate: Predicate) -> Self:
        when, unless = (tuple(p for p in ps if p != predicate) for ps in (self.when, self.unless))
        return self.model_copy(update={"when": when, "unless": unless})

    def with_effect(self, effect: Effect) -> "Rule":
        fields = {name: getattr(self, name) for name in Hypothesis.model_fields}
        return Rule.model_construct(**fields, effect=effect)


class Rule(Hypothesis):
    effect: Effect

    @property
    def sign(self) -> int:
        return 1 if self.effect == "helps" else -1

    @property
    def lesson_id(self) -> str:
        """The same for the rules of different topics that give one piece of advice."""
        if isinstance(self.behaviour, MomentPredicate):
            return content_id(*self.behaviour.mistake)
        return content_id(self.behaviour.model_dump(), self.effect)
