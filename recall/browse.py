"""Lists a tenant's memories, and tells the story of one."""

from typing import get_args

from pydantic import BaseModel

from hardwon.recall.access import visible_to_operator
from hardwon.schemas.episode import Episode
from hardwon.schemas.errors import HardwonError
from hardwon.schemas.memory import (
    LESSON_KINDS,
    Evidence,
    Kind,
    Marker,
    Memory,
    Status,
    experience_id,
)
from hardwon.schemas.rule import SUCCESS
from hardwon.sinks.layout import LATEST, MARKER, VERSION, marker_of, memory_of
from hardwon.sinks.points import Collection, Points

_SHORTEST_PREFIX = 4
_READING_ORDER = {"model": 0, "counterpoint": 1, "skill": 2}


class Story(BaseModel):
    memory: Memory
    versions: list[Memory]
    markers: list[Marker]
    episodes: list[Episode]
    """Those that the latest version cites, then those that only earlier ones did."""


def list_memories(
    collection: Collection, tenant: str, kind: Kind | None = None, any_status: bool = False
) -> list[Memory]:
    """The latest version of each: by topic, then the largest effect first."""
    kinds = (kind,) if kind else LESSON_KINDS
    where = {**visible_to_operator(tenant), "record": [LATEST], "kind": kinds}
    with collection.open() as points:
        payloads = points.scroll(where if any_status else where | {"status": ["active"]})
        return sorted(map(memory_of, payloads), key=reading_order)


def explain(collection: Collection, tenant: str, reference: str) -> Story:
    visible = visible_to_operator(tenant)
    with collection.open() as points:
        memory = find(points, tenant, reference)
        history = {**visible, "id": [memory.id]}
        versions = list(map(memory_of, points.scroll(history | {"record": [VERSION]})))
        markers = list(map(marker_of, points.scroll(history | {"record": [MARKER]})))
        versions.sort(key=lambda version: version.version)
        sources = [id for version in [memory, *versions] for id in version.provenance.episodes]
        sources += [memory.reason.quote.episode] if memory.reason else []
        cited = [experience_id(memory.stream.id, id) for id in dict.fromkeys(sources)]
        kept = points.scroll({**visible, "record": [LATEST], "id": cited})
        episodes = {payload["id"]: memory_of(payload).episode for payload in kept}
    return Story(
        memory=memory,
        versions=versions,
        markers=sorted(markers, key=lambda marker: marker.version),
        episodes=[episode for id in cited if (episode := episodes.get(id))],
    )


def find(points: Points, tenant: str, reference: str) -> Memory:
    """Take an id, the start of one, or `id@version` as agents cite it."""
    latest, start = {**visible_to_operator(tenant), "record": [LATEST]}, reference.partition("@")[0]
    matches = list(points.scroll({**latest, "id": [start]}))
    if not matches and len(start) >= _SHORTEST_PREFIX:
        matches = [payload for payload in points.scroll(latest) if payload["id"].startswith(start)]
    if len(matches) > 1:
        raise HardwonError(f"{len(matches)} ids start with {start!r}: give more of it")
    if not matches:
        raise HardwonError(f"tenant {tenant!r} has no memory {reference!r}")
    return memory_of(matches[0])


def reading_order(memory: Memory) -> tuple[object, ...]:
    rule, evidence = memory.rule, memory.evidence
    effect = evidence.effect if isinstance(evidence, Evidence) else 0.0
    return (
        memory.tenant,
        memory.topic or "",
        memory.team or "",
        memory.group or "",
        get_args(Status).index(memory.status) if memory.status != "active" else -1,
        _READING_ORDER.get(memory.kind, len(_READING_ORDER)),
        (rule.target != SUCCESS, rule.target, rule.effect) if rule else (),
        -(memory.skill.followed.episodes if memory.skill else abs(effect)),
        memory.id,
    )
