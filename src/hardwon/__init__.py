"""Lessons for agent fleets, tested against outcomes.

The names in `__all__` are the whole public Python API. Of the pydantic models among them, only the
fields are public. Everything else may change between releases.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hardwon.recall.client.async_client import AsyncClient, AsyncRun
    from hardwon.recall.client.sync_client import Client, Run
    from hardwon.schemas.api import Flag, Guarded, Recalled, Story
    from hardwon.schemas.episode import Episode
    from hardwon.schemas.errors import ApiError, BadRecordError, HardwonError
    from hardwon.schemas.memory import Memory
    from hardwon.streams.kafka.publisher import Publisher

__all__ = [
    "ApiError",
    "AsyncClient",
    "AsyncRun",
    "BadRecordError",
    "Client",
    "Episode",
    "Flag",
    "Guarded",
    "HardwonError",
    "Memory",
    "Publisher",
    "Recalled",
    "Run",
    "Story",
]

# Imported on first use, so that the command line starts fast.
_MODULES = {
    "ApiError": "hardwon.schemas.errors",
    "AsyncClient": "hardwon.recall.client.async_client",
    "AsyncRun": "hardwon.recall.client.async_client",
    "BadRecordError": "hardwon.schemas.errors",
    "Client": "hardwon.recall.client.sync_client",
    "Episode": "hardwon.schemas.episode",
    "Flag": "hardwon.schemas.api",
    "Guarded": "hardwon.schemas.api",
    "HardwonError": "hardwon.schemas.errors",
    "Memory": "hardwon.schemas.memory",
    "Publisher": "hardwon.streams.kafka.publisher",
    "Recalled": "hardwon.schemas.api",
    "Run": "hardwon.recall.client.sync_client",
    "Story": "hardwon.schemas.api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'hardwon' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
