"""Keeps Qdrant in step with a ledger. Writing an entry twice, or out of order, does no harm."""

import uuid
from collections.abc import Iterable, Sequence

from hardwon.schemas.memory import LESSON_KINDS, LedgerEntry, Memory
from hardwon.schemas.stored import FORMAT_VERSION, require_readable
from hardwon.sinks.embeddings import Embedder
from hardwon.sinks.layout import (
    LATEST,
    history_point,
    latest_payload,
    memory_of,
    point_id,
    searchable_text,
)
from hardwon.sinks.ledger import Ledger
from hardwon.sinks.points import REVISION, Collection, Point, Points, Where

_IDENTITY = point_id("identity")


class Projection:
    def __init__(self, collection: Collection, embedder: Embedder) -> None:
        self.collection = collection
        self.embedder = embedder

    def identity(self) -> str:
        """A name that lasts as long as the collection. A new one has seen no entry yet."""
        with self.collection.open() as points:
            return _identity(points)

    def write(self, entries: Sequence[LedgerEntry]) -> str:
        """Return the identity of the collection that now holds them."""
        ready = self._points(entries)
        with self.collection.open() as points:
            points.upsert(ready)
            return _identity(points)

    def catch_up(self, ledger: Ledger) -> int:
        """Write what the collection lacks of an embedded ledger, and return how much that was."""
        written = 0
        with self.collection.open() as points:
            # Named after the collection too: should it be dropped meanwhile, this mark is void.
            mark = point_id(f"position/{ledger.id}/{_identity(points)}")
            start = next((payload[REVISION] for payload in points.retrieve([mark])), 0)
        for position, entries in ledger.pages_after(start):
            ready = self._points(entries)
            with self.collection.open() as points:
                points.upsert(ready)
                points.upsert([Point(mark, position, {"record": "position"})])
            written += len(entries)
        return written

    def embed_missing(self) -> None:
        """Give a meaning to the lessons that were written while the model could not be had."""
        lessons: Where = {"record": [LATEST], "status": ["active"], "kind": LESSON_KINDS}
        with self.collection.open() as points:
            lacking = [memory_of(p) for p in points.scroll(lessons) if p[REVISION] % 2 == 0]
        if ready := [point for point in self._latest(lacking) if point.dense]:
            with self.collection.open() as points:
                points.upsert(ready)

    def _points(self, entries: Sequence[LedgerEntry]) -> list[Point]:
        memories = [entry.record for entry in entries if isinstance(entry.record, Memory)]
        latest = {memory.id: memory for memory in sorted(memories, key=lambda m: m.version)}
        return [*map(history_point, entries), *self._latest(latest.values())]

    def _latest(self, memories: Iterable[Memory]) -> list[Point]:
        points = []
        for memory in memories:
            text = searchable_text(memory)
            is_lesson = memory.kind != "experience" and memory.status == "active"
            dense = self.embedder.meaning(text) if is_lesson else None
            # With a vector, a version outranks itself without one, and nothing else.
            revision = 2 * memory.version + (dense is not None)
            name, payload = point_id(f"latest/{memory.id}"), latest_payload(memory)
            points.append(Point(name, revision, payload, dense, self.embedder.keywords(text)))
        return points


def _identity(points: Points) -> str:
    if not (found := points.retrieve([_IDENTITY])):
        name = uuid.uuid4().hex[:12]
        payload = {"record": "identity", "name": name, "schema_version": FORMAT_VERSION}
        points.upsert([Point(_IDENTITY, 0, payload)])
        found = points.retrieve([_IDENTITY])
    require_readable(found[0]["schema_version"])
    return str(found[0]["name"])
