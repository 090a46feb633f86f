"""Lists a tenant's memories, and tells the story of one."""

from pydantic import BaseModel

from hardwon.recall.access import visible_to_operator
from hardwon.schemas.episode import Episode
from hardwon.schemas.errors import HardwonError
from hardwon.schemas.memory import LESSON_KINDS, Evidence, Kind, Marker, Memory, experience_id
from hardwon.sinks.layout import LATEST, MARKER, VERSION, marker_of, memory_of
from hardwon.sinks.points import Collection, Points, Where

_SHORTEST_PREFIX = 4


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
    """Take an id, the start of one, or `id@version` as agents cite it."""
    visible = visible_to_operator(tenant)
    with collection.open() as points:
        memory = _find(points, {**visible, "record": [LATEST]}, reference.partition("@")[0])
        if memory is None:
            raise HardwonError(f"tenant {tenant!r} has no memory {reference!r}")
        history = {**visible, "id": [memory.id]}
        versions = list(map(memory_of, points.scroll(history | {"record": [VERSION]})))
        markers = list(map(marker_of, points.scroll(history | {"record": [MARKER]})))
        versions.sort(key=lambda version: version.version)
        sources = [id for version in [memory, *versions] for id in version.provenance.episodes]
        cited = [experience_id(memory.stream.id, id) for id in dict.fromkeys(sources)]
        kept = points.scroll({**visible, "record": [LATEST], "id": cited})
        episodes = {payload["id"]: memory_of(payload).episode for payload in kept}
    return Story(
        memory=memory,
        versions=versions,
        markers=sorted(markers, key=lambda marker: marker.version),
        episodes=[episode for id in cited if (episode := episodes.get(id))],
    )


def _find(points: Points, latest: Where, start: str) -> Memory | None:
    matches = list(points.scroll({**latest, "id": [start]}))
    if not matches and len(start) >= _SHORTEST_PREFIX:
        matches = [payload for payload in points.scroll(latest) if payload["id"].startswith(start)]
    if len(matches) > 1:
        raise HardwonError(f"{len(matches)} ids start with {start!r}: give more of it")
    return memory_of(matches[0]) if matches else None


def reading_order(memory: Memory) -> tuple[object, ...]:
    effect = memory.evidence.effect if isinstance(memory.evidence, Evidence) else 0.0
    is_past = memory.status != "active"
    return (
        memory.tenant,
        memory.topic or "",
        memory.team or "",
        is_past,
        effect < 0,
        -abs(effect),
        memory.id,
    )
