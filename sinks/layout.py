"""How memories and markers lie in Qdrant: a few fields to filter by, and the record as JSON."""

import uuid
from collections.abc import Iterator

from hardwon.schemas.memory import LedgerEntry, Marker, Memory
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
        "stream": memory.stream.id + (f"/{memory.group}" if memory.group else ""),
    }


def searchable_text(memory: Memory) -> str:
    """What a memory is about. Not its statement, most of whose words all lessons share."""
    if skill := memory.skill:
        return " ".join([*skill.tasks, *(step.action for step in skill.steps)])
    if rule := memory.rule or (memory.sides[0].rule if memory.sides else None):
        parts = [
            rule.behaviour,
            *rule.when,
            *rule.unless,
            *([memory.pitfall] if memory.pitfall else []),
        ]
        terms = dict.fromkeys(term for part in parts for term in _terms(part.model_dump()))
        return f"{memory.topic or memory.group or ''}: {', '.join(terms)}"
    if memory.kind == "model":
        return memory.statement.rpartition(": ")[0]
    return (memory.episode and (memory.episode.task or memory.episode.text)) or memory.statement


def _terms(fields: dict[str, object]) -> Iterator[str]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _terms(value) if name != "switched" else ()
        elif name == "first":
            yield "start"
        elif name != "type" or value == "error":
            yield str(value)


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
