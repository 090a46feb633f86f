"""Decides which records an erasure removes, and which text it blanks in the others."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any

from msgspec import json, structs

from hardwon.privacy.mentions import Mention, halves_of_a_name
from hardwon.privacy.unescape import readings
from hardwon.schemas.erasure import BLANK, AudienceChange, Erasure
from hardwon.schemas.facts import Statement, folded
from hardwon.schemas.messages import Batch, Row, StreamKey
from hardwon.schemas.normalized import (
    NormalizedEpisode,
    NormalizedRecord,
    Writer,
    read_header,
    read_normalized,
)
from hardwon.schemas.predicates import as_text
from hardwon.streams.ingest.validate import ValidRecord

# The fields that route a record, such as its tenant and topic, are never blanked.
_TEXT_FIELDS = (
    *("agent", "task", "task_id", "text", "context", "steps", "outcome", "metrics", "attachments"),
)
_MIN_IDENTIFYING_LENGTH = 4


class Selector:
    def __init__(self, erasure: Erasure) -> None:
        self.erasure = erasure
        self._mention = Mention(erasure.name) if erasure.what == "subject" else None
        self._encoded_name = json.encode(erasure.name)

    def left_of(self, row: bytes) -> bytes:
        """Return the row as it is, the row with some text blanked, or nothing if it is removed."""
        if self._mention:
            return self._without_subject(row) if self.may_be_in(row) else row
        if self._encoded_name not in row:
            return row
        record = read_normalized(row)
        if self.erasure.what == "episode":
            name = record.id if isinstance(record, NormalizedEpisode) else record.episode
        else:
            name = record.agent if isinstance(record, NormalizedEpisode) else None
        return b"" if name == self.erasure.name else row

    def left_of_header(self, header: str) -> str:
        """Return the header of an episode's features, less the scores that name the subject."""
        if not self.may_be_in(header.encode()):
            return header
        fields = json.decode(header)
        if outcome := fields.get("outcome"):
            fields["outcome"] = _blanked(outcome, self.is_named_in, is_free=False)
        return json.encode(fields).decode()

    def may_be_in(self, text: bytes) -> bool:
        """A quick prefilter on JSON text. It has false positives, but no false negatives."""
        if self._mention:
            return self._mention.may_be_in(text.decode(errors="replace"))
        quoted = f'"{self.erasure.name}"'
        return self._encoded_name in text or any(
            quoted in reading for reading in readings(text.decode(errors="replace"))
        )

    def takes(self, statement: Statement) -> bool:
        """Whether the erasure removes the statement."""
        source, name = statement.source, self.erasure.name
        if self.erasure.what != "subject":
            origin = source.episode if self.erasure.what == "episode" else source.agent
            return origin == name and source.episode is not None
        if self.is_namesake(statement.subject):
            return False
        texts = [statement.subject, statement.attribute, statement.value, statement.quote]
        return self.is_named_in([*texts, statement.reason, statement.revisit_when, source.episode])

    def is_namesake(self, subject: str) -> bool:
        """Whether this is another subject, whose name contains the erased subject's name."""
        return folded(subject) != folded(self.erasure.name) and self.is_named_in(subject)

    def is_named_in(self, value: Any) -> bool:
        mention = self._mention
        return mention is not None and any(map(mention.is_in, _texts(value)))

    def _without_subject(self, row: bytes) -> bytes:
        fields = json.decode(row)
        if self.is_named_in([fields.get("id"), fields.get("episode")]):  # An id cannot be blanked.
            return b""
        stated = [item for name in ("facts", "decisions") for item in fields.get(name, [])]
        about = [item for item in stated if folded(item["subject"]) == folded(self.erasure.name)]
        values = (folded(text) for item in about for text in _texts(item.get("value")))
        identifying = [Mention(v) for v in values if len(v) >= _MIN_IDENTIFYING_LENGTH]

        def matches(text: str) -> bool:
            return self.is_named_in(text) or any(value.is_in(text) for value in identifying)

        left = dict(fields)
        for name in (name for name in _TEXT_FIELDS if name in fields):
            left[name] = _blanked(fields[name], matches, is_free=name in ("context", "metrics"))
        for name in (name for name in ("facts", "decisions") if name in fields):
            left[name] = [s for s in fields[name] if not self.is_named_in(list(s.values()))]
        if about:  # The text is where those statements came from.
            left.pop("text", None)
        # Drop blanked fields, or episodes that lost their task or agent would seem to share one.
        left = {name: v for name, v in left.items() if v != BLANK or name not in _TEXT_FIELDS}
        if left == fields:
            return row
        for attachment in left.get("attachments", []):  # Nobody can tell what an image shows.
            attachment.pop("uri", None)
        has_content = any(map(left.get, ("task", "text", "steps", "facts", "decisions", "episode")))
        return json.encode(read_normalized(json.encode(left))) if has_content else b""


class AudienceSelector(Selector):
    """Selects the episodes that an audience change moves from a wide stream to a narrow one.

    A writer chooses its episodes' ids, and may have named another team's. Those episodes stay.
    """

    def __init__(self, erasure: Erasure, change: AudienceChange, rows: Iterable[bytes]) -> None:
        """`rows` are the wide stream's. Of several copies of an episode, the last counts."""
        super().__init__(erasure)
        self.wide, self._narrow, self._writer = change.wide, change.narrow, change.writer
        self._ids, self._topics = set(change.episodes), (None, change.wide.topic)
        records = [read_normalized(row) for row in rows if row and not self.left_of(row)]
        episodes = {_episode_of(r): r for r in records if isinstance(r, NormalizedEpisode)}
        self._ids -= {id for id, e in episodes.items() if not self._may_change(e.team, e.writer)}
        self.identities = set(map(self.wide.identity_of, self._ids))
        outcomes = [record for record in records if not isinstance(record, NormalizedEpisode)]
        self._records: list[NormalizedRecord] = [*episodes.values(), *outcomes]

    def left_of(self, row: bytes) -> bytes:
        """A pool also has the episodes of other topics, which may use the same ids."""
        is_moved = belongs_to(row, self._ids) and read_normalized(row).topic in self._topics
        return b"" if is_moved else row

    def takes(self, statement: Statement) -> bool:
        return statement.origin in self.identities and self._may_change(*statement.submitter)

    def moved_batches(self, now: datetime) -> list[Batch]:
        """Return the records for the narrow stream. They skip the windows, and so carry a flush."""
        moved = [record for record in self._records if _episode_of(record) in self._ids]
        if (key := self._narrow) is None or not moved:
            return []
        moved.sort(key=lambda record: record.effective_time or now)
        return [Batch(key, [_row_for(key, r, now) for r in moved], "flush", now.timestamp())]

    def _may_change(self, team: str | None, author: Writer | None) -> bool:
        return self._writer is None or self._writer.may_change(team, author)


def episode_id(row: bytes) -> str:
    header = read_header(row)
    return header.episode or header.id or ""


def belongs_to(row: bytes, episodes: set[str]) -> bool:
    """Whether the row is one of the episodes, or an outcome of one."""
    return bool(episodes and row) and episode_id(row) in episodes


def _episode_of(record: NormalizedRecord) -> str:
    return (record.id if isinstance(record, NormalizedEpisode) else record.episode) or ""


def _row_for(key: StreamKey, record: NormalizedRecord, now: datetime) -> Row:
    record = structs.replace(record, tenant=key.tenant)
    if key.team:
        record.team, record.visibility = key.team, "team"
    return ValidRecord(key, record, json.encode(record), is_trimmed=False).row(now)


def _blanked(value: Any, matches: Callable[[str], bool], is_free: bool) -> Any:
    """Blank each matching text whole. Keys and numbers are checked only in free-form parts."""
    if isinstance(value, dict):
        halves = halves_of_a_name(value) if is_free else []
        if halves and matches(" ".join(value[half] for half in halves)):
            value = value | dict.fromkeys(halves, BLANK)
        return {
            name: _blanked(item, matches, is_free or name in ("args", "result", "scores"))
            for name, item in value.items()
            if not (is_free and (matches(name) or _is_matching_number(item, matches)))
        }
    if isinstance(value, list):
        kept = (item for item in value if not (is_free and _is_matching_number(item, matches)))
        return [_blanked(item, matches, is_free) for item in kept]
    return BLANK if isinstance(value, str) and matches(value) else value


def _is_matching_number(value: Any, matches: Callable[[str], bool]) -> bool:
    return type(value) in (int, float) and matches(as_text(value))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        whole_name = " ".join(value[half] for half in halves_of_a_name(value))
        yield from _texts([*value, *value.values(), whole_name or None])
    elif isinstance(value, list):
        yield from (text for item in value for text in _texts(item))
    elif value is not None and not isinstance(value, bool):
        yield as_text(value)
