"""Whether what an agent says of itself rules a lesson out."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hardwon.schemas.rule import AgentPredicate, ContextPredicate, NotPredicate, Predicate, Rule


@dataclass(frozen=True)
class Situation:
    agent: str | None = None
    context: Mapping[str, Any] = field(default_factory=dict)

    def admits(self, rule: Rule | None) -> bool:
        """A condition that cannot be told from here is left to the agent, which reads it."""
        if rule is None:
            return True
        # What holds for one agent is no advice to a caller that may be any other.
        if self.agent is None and any(isinstance(p, AgentPredicate) for p in rule.when):
            return False
        is_outside = any(self._holds(condition) is False for condition in rule.when)
        return not (is_outside or any(map(self._holds, rule.unless)))

    def _holds(self, predicate: Predicate) -> bool | None:
        if isinstance(predicate, AgentPredicate) and self.agent is not None:
            return predicate.equals == self.agent
        if isinstance(predicate, ContextPredicate) and predicate.key in self.context:
            return any(map(predicate.accepts, _readings(self.context[predicate.key])))
        if isinstance(predicate, NotPredicate) and (inner := self._holds(predicate.of)) is not None:
            return not inner
        return None


def _readings(value: Any) -> list[Any]:
    """On a command line, 5 may be a number or a text."""
    try:
        return [value, json.loads(value)] if isinstance(value, str) else [value]
    except (ValueError, RecursionError):
        return [value]
