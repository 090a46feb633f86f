"""Finds the personal values and secrets in a predicate, without looking at any episode."""

from hardwon.privacy.personal_values import MASK, is_personal
from hardwon.privacy.redaction import redact_value
from hardwon.schemas.moment_predicates import MomentPredicate, PreconditionPredicate
from hardwon.schemas.predicates import (
    AgentPredicate,
    ContextPredicate,
    CustomPredicate,
    Predicate,
    ResultPredicate,
    StepPredicate,
)

_USER_TEXT_FIELDS = ("equals", "contains", "id", "label", "within", "outside", "arg", "path", "key")


def key_of(predicate: Predicate) -> str:
    """Return the path of the value that a predicate compares, or "" if there is none."""
    if isinstance(predicate, StepPredicate):
        return f"{predicate.action}.{predicate.arg or ''}"
    if isinstance(predicate, ResultPredicate):
        return f"{predicate.action}.{predicate.path or ''}"
    return predicate.key if isinstance(predicate, ContextPredicate) else ""


def is_plainly_personal(predicate: Predicate) -> bool:
    """Return whether a leaf predicate holds a personal value, a secret or a mask."""
    if isinstance(predicate, PreconditionPredicate):
        values = ((f"{predicate.source}.{test.path}", test.equals) for test in predicate.fields)
        return any(is_private(key, value) for key, value in values)
    if isinstance(predicate, MomentPredicate):
        return any(MASK in text or is_private("", text) for text in predicate.texts)
    return any(personal_fields(predicate))


def personal_fields(predicate: Predicate) -> list[str]:
    """Return the names of the fields that hold a personal value, a secret or a mask."""
    if isinstance(predicate, AgentPredicate):  # An agent may well be called Emma.
        return ["equals"] if "@" in predicate.equals or MASK in predicate.equals else []
    if isinstance(predicate, CustomPredicate):  # Any of its fields may hold a user's text.
        fields = {name: (name, value) for name, value in predicate if name != "type"}
    elif isinstance(predicate, MomentPredicate):
        fields = {name: ("", value) for name, value in predicate if value in predicate.texts}
    else:
        fields = {
            name: (key_of(predicate) if name == "equals" else "", value)
            for name, value in predicate
            if name in _USER_TEXT_FIELDS
        }
    return [
        name
        for name, (key, value) in fields.items()
        if value is not None
        and ((isinstance(value, str) and MASK in value) or is_private(key, value))
    ]


def is_private(key: str, value: object) -> bool:
    """Return whether a value is personal, or is a secret that intake did not redact."""
    keyed = {key: value}
    return is_personal(key, value) or redact_value(keyed) is not keyed
