"""Turns raw bytes into a valid, compact row of one stream, or names what is wrong with them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from hardwon.schemas.episode import Episode, OutcomeRecord, Record
from hardwon.schemas.errors import BadRecordError, name_fields
from hardwon.schemas.stream import Row, StreamKey
from hardwon.streams.field_names import normalise_names
from hardwon.streams.redaction import redact
from hardwon.streams.trimming import compact, fits, trim

LARGEST_RECORD = 16 << 20
_DEEPEST = 100  # JSON parsers stop at 200, and the ledger nests an episode further.


@dataclass(frozen=True)
class Admitted:
    record: Record
    json: str
    is_trimmed: bool

    @property
    def key(self) -> StreamKey:
        return StreamKey.of(self.record)

    def row(self, now: datetime) -> Row:
        """`now` stands in for a missing time. It is in neither hash, so a replay is a duplicate."""
        record = self.record
        # An episode may be given several outcomes, so only an exact repeat of one is a duplicate.
        identity = f"episode {record.id}" if isinstance(record, Episode) else self.json
        timed = self.json if record.time else compact(record.model_copy(update={"time": now}))
        return Row(_hash(identity), _hash(self.json), timed)


def admit(raw: bytes, position: str | None) -> Admitted:
    """Raise BadRecordError unless the bytes are an episode or an outcome.

    `position`, a line or an offset, tells apart records that have neither an id nor a time. Where
    it is not yet known, such a record stays without an id.
    """
    record = _validate(_parse(raw))
    if record.id is None and (record.time or position):
        place = "" if record.time else position
        record.id = xxh3_128_hexdigest(f"{compact(record)}{place}".encode())[:24]
    if fits(text := compact(record)):
        return Admitted(record, text, is_trimmed=False)
    record = trim(record)
    return Admitted(record, compact(record), is_trimmed=True)


def _parse(raw: bytes) -> dict[str, Any]:
    if len(raw) > LARGEST_RECORD:
        raise BadRecordError(f"larger than {LARGEST_RECORD >> 20} MiB")
    try:
        raw.decode()
        fields = from_json(redact(raw))
    except UnicodeDecodeError as error:
        raise BadRecordError(f"not UTF-8, at byte {error.start + 1}") from None
    except ValueError as error:
        raise BadRecordError(f"not JSON: {str(error).replace(' line 1 ', ' ')}") from None
    if not isinstance(fields, dict):
        raise BadRecordError("not a JSON object: write one episode a line")
    if raw.count(b"[") + raw.count(b"{") > _DEEPEST and _depth(fields) > _DEEPEST:
        raise BadRecordError(f"nested more than {_DEEPEST} levels deep")
    return normalise_names(fields)


def _validate(fields: dict[str, Any]) -> Record:
    is_outcome = str(fields.get("type")).lower() == "outcome"
    try:
        return (OutcomeRecord if is_outcome else Episode).model_validate(fields)
    except ValidationError as error:
        raise BadRecordError(name_fields(error)) from None


def _depth(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


def _hash(text: str) -> int:
    return xxh3_64_intdigest(text.encode())
