"""Parses the body of a request to the guard. It comes before every step, so this must be quick."""

from typing import Annotated, Any

from fastapi.exceptions import RequestValidationError
from msgspec import Meta, Raw, Struct, convert, json
from pydantic import ValidationError

from hardwon.privacy.redaction import redact
from hardwon.schemas.api import GuardRequest
from hardwon.schemas.bounded_json import require_few_values
from hardwon.schemas.episode import MAX_NAME_LENGTH
from hardwon.schemas.normalized import NormalizedEpisode, NormalizedStep

_Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]


class _Body(Struct, forbid_unknown_fields=True, gc=False):
    """`GuardRequest` in its usual spelling, which parses five times as fast."""

    topic: _Name | None = None
    task: str | None = None
    task_id: _Name | None = None
    agent: _Name | None = None
    context: dict[str, Any] = {}
    steps: list[NormalizedStep] = []
    step: NormalizedStep | None = None
    episode: _Name | None = None


_split, _split_steps = json.Decoder(dict[str, Raw]).decode, json.Decoder(list[Raw]).decode
_decode, _decode_step = json.Decoder(_Body).decode, json.Decoder(NormalizedStep).decode


def read_run(body: bytes) -> tuple[NormalizedEpisode, NormalizedStep | None]:
    """Return the run so far and the planned step, or raise an error that names the bad field.

    Secrets are redacted as at intake, since the evidence was counted on redacted episodes.
    """
    require_few_values(body)
    try:
        own = _parsed(body)
    except (ValueError, RecursionError):
        own = convert(_validated(redact(body)).model_dump(), _Body)
    run = NormalizedEpisode(id=own.episode, topic=own.topic, agent=own.agent, context=own.context)
    run.task, run.task_id, run.steps = own.task, own.task_id, own.steps
    return run, own.step


def _parsed(body: bytes) -> _Body:
    """Each step is redacted by itself, so that a secret in one does not slow all the others."""
    fields = _split(body)
    steps = _split_steps(fields.pop("steps", b"[]"))
    own = _decode(redact(json.encode(fields)))
    own.steps = [_decode_step(redact(bytes(step))) for step in steps]
    return own


def _validated(body: bytes) -> GuardRequest:
    try:
        return GuardRequest.model_validate_json(body)
    except ValidationError as error:
        first = error.errors()[0]
        raise RequestValidationError([first | {"loc": ("body", *first["loc"])}]) from None
