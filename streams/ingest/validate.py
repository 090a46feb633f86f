"""Turns native JSON into a valid, redacted record of one stream, or names what is wrong with it."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from msgspec import json, structs
from xxhash import xxh3_128_hexdigest

from hardwon.privacy.redaction import redact
from hardwon.schemas.access import Pin
from hardwon.schemas.bounded_json import MAX_RECORD_BYTES, require_few_values
from hardwon.schemas.errors import BadRecordError, TooLargeError
from hardwon.schemas.messages import Row, StreamKey
from hardwon.schemas.normalized import NormalizedEpisode, NormalizedRecord
from hardwon.streams.ingest.dedup_key import dedup_key
from hardwon.streams.ingest.normalize import normalize, parse_object
from hardwon.streams.ingest.truncate import MAX_STORED_BYTES, truncate

_CLOCK_SKEW = timedelta(minutes=1)
_EPISODE_FIELDS = frozenset(["type", *NormalizedEpisode.__struct_fields__])


class ValidRecord(NamedTuple):
    key: StreamKey
    record: NormalizedRecord
    json: bytes
    is_trimmed: bool
    images: tuple[bytes, ...] = ()
    faults: tuple[BadRecordError, ...] = ()
    """The errors of the images that were left out."""

    def to_send(self, text: bytes | None = None) -> bytes:
        """Return the record's JSON, or the given JSON of its row, with the images inline."""
        if not self.images:
            return text or self.json
        from hardwon.streams.ingest.attachments import inline_images

        return inline_images(text or self.json, self.images)

    def row(self, now: datetime) -> Row:
        """`now` replaces a missing or future time. No hash includes it, so a replay matches."""
        record, text = self.record, self.json
        identity, digest = dedup_key(self.key, record, text)
        if record.time is None:
            text = json.encode(structs.replace(record, time=now))
        elif is_in_the_future(record.time, now):
            text = json.encode(structs.replace(record, received=now))
        return Row(identity, digest, text, self.images)


def is_in_the_future(time: datetime, now: datetime) -> bool:
    return time - now > _CLOCK_SKEW


def validate_record(
    raw: bytes,
    position: str | None,
    pin: Pin | None = None,
    folders: Sequence[Path] = (),
    trims: bool = True,
) -> ValidRecord:
    """Raise BadRecordError unless the bytes are an episode or an outcome.

    `position`, a line or an offset, gives an id to a record with neither an id nor a time. With no
    position, such a record stays without an id. A pinned source may name no image file, since the
    folders hold every tenant's. Only a source with no pin may name another writer, as a server does
    on the open topic. Without `trims`, a record may be too large to store.
    """
    if len(raw) > MAX_RECORD_BYTES:
        raise TooLargeError(MAX_RECORD_BYTES)
    require_few_values(raw)
    record = normalize(redact(raw))
    if pin:
        pin.apply(record)
    writer, record.writer, record.received = record.writer, None, None
    if record.outcome:
        record.outcome.writer = record.outcome.time = None
    images: dict[str, bytes] = {}
    faults: Sequence[BadRecordError] = ()
    if isinstance(record, NormalizedEpisode) and record.attachments:
        from hardwon.streams.ingest.attachments import detach_images

        images, faults = detach_images(record, () if pin else folders)
    if record.id is None and (record.time or position):
        place = "" if record.time else str(position)
        record.id = xxh3_128_hexdigest(json.encode(record) + place.encode())[:24]
    record.writer = writer
    text = json.encode(record)
    if is_trimmed := trims and len(text) > MAX_STORED_BYTES:
        record = truncate(record)
        text = json.encode(record)
    referenced = (
        tuple(image for uri, image in images.items() if uri.encode() in text) if images else ()
    )
    return ValidRecord(StreamKey.of(record), record, text, is_trimmed, referenced, tuple(faults))


def validate_if_native(raw: bytes, validate: Callable[[bytes], ValidRecord]) -> ValidRecord | None:
    """Return None unless the bytes are a valid native record, and could be in no other format.

    Validating first spares native records, which are most, a second parse to detect their format.
    """
    try:
        valid = validate(raw)
        # With no steps, an unknown field may hold a chat, which validation has left out.
        has_no_steps = isinstance(valid.record, NormalizedEpisode) and not valid.record.steps
        return None if has_no_steps and parse_object(raw).keys() - _EPISODE_FIELDS else valid
    except BadRecordError:
        return None
