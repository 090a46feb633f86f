"""How memories and markers lie in Qdrant: a few fields to filter by, and the record as JSON."""

import uuid

from hardwon.schemas.memory import LedgerEntry, Marker, Memory, experience_id
from hardwon.schemas.stored import FORMAT_VERSION
from hardwon.sinks.points import Payload, Point

LATEST = "latest"
VERSION = "version"
MARKER = "marker"

_NAMESPACE = uuid.UUID("6f1c0a52-7d0e-4c56-9f0b-3a1d5e8b7c24")


def point_id(name: str) -> str:
    return str(uuid.uuid5(_NAMESPACE, name))


def audience(team: str | None) -> str:
    return f"team:{team}" if team else "tenant"


def history_point(entry: LedgerEntry) -> Point:
    """A version or a marker. Neither ever changes, and neither is searched."""
    record = entry.record
    if isinstance(record, Memory):
        fields = {"record": VERSION, "id": record.id}
    else:
        fields = {"record": MARKER, "id": record.memory}
    return Point(point_id(entry.id), 0, fields | _common(record, entry.tenant, entry.team))


def latest_payload(memory: Memory) -> Payload:
    return _common(memory, memory.tenant, memory.team) | {
        "record": LATEST,
        "id": memory.id,
        "kind": memory.kind,
        "status": memory.status,
        "topic": memory.topic,
        "grade": memory.evidence.grade,
        "statement": memory.statement,
        "cites": cited_experiences(memory),
    }


def cited_experiences(memory: Memory) -> list[str]:
    return [experience_id(memory.stream.id, episode) for episode in memory.provenance.episodes]


def memory_of(payload: Payload) -> Memory:
    return Memory.model_validate_json(payload["json"])


def marker_of(payload: Payload) -> Marker:
    return Marker.model_validate_json(payload["json"])


def _common(record: Memory | Marker, tenant: str, team: str | None) -> Payload:
    # As text, because Qdrant's own JSON reorders keys and rounds large numbers.
    return {
        "schema_version": FORMAT_VERSION,
        "tenant": tenant,
        "audience": audience(team),
        "version": record.version,
        "json": record.model_dump_json(),
    }
