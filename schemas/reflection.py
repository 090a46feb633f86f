"""A request to an LLM, from the job that makes it to the call that carries it."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Literal

from pydantic import BaseModel

from hardwon.schemas.answer import Answer
from hardwon.schemas.stored import Stored, content_id
from hardwon.schemas.stream import Shown, StreamKey

Purpose = Literal["lessons", "extracts"]


class ReflectionRequest(Stored):
    key: StreamKey
    purpose: Purpose
    slot: str
    """A later request of the stream with the same slot replaces this one, which bounds them."""
    material: dict[str, Any]
    shown: Shown

    @property
    def id(self) -> str:
        return content_id(self.key.id, self.purpose, self.material, self.shown.model_dump())


class Call(BaseModel):
    """The material of some requests of one tenant, audience and purpose."""

    purpose: Purpose
    topics: list[dict[str, Any]]


class CallResult(BaseModel):
    answer: Answer | None = None
    cause: str = ""
    """Why there is no answer. It quotes nothing from the reply, which may repeat the key."""
    is_paid: bool = True
    """False only where the server is known to have done no work."""
    tokens: tuple[int, int] | None = None
    """Of the prompt and of the reply, if the server said."""
    retry_after: float = 0


StartCall = Callable[[Call], Future[CallResult]]
