"""What hardwon needs of Qdrant. The embedded engine and the client for servers both provide it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

DENSE = "meaning"
SPARSE = "keywords"
DENSE_SIZE = 384
REVISION = "revision"
INDEXED_FIELDS = (
    "record",
    "id",
    "tenant",
    "audience",
    "topic",
    "kind",
    "status",
    "grade",
    "stream",
)

Payload = dict[str, Any]
Where = Mapping[str, Sequence[str]]
"""Each field must have one of its values."""


class Sparse(NamedTuple):
    indices: list[int]
    values: list[float]


@dataclass(frozen=True)
class Point:
    id: str
    revision: int
    payload: Payload
    dense: list[float] | None = None
    sparse: Sparse | None = None


class Points(Protocol):
    def upsert(self, points: Sequence[Point]) -> None:
        """Write each point, unless one with its id is there at the same or a higher revision."""

    def retrieve(self, ids: Sequence[str]) -> list[Payload]: ...

    def scroll(self, where: Where) -> Iterator[Payload]: ...

    def search(
        self, query: list[float] | Sparse, where: Where, limit: int
    ) -> list[tuple[Payload, float]]:
        """The nearest points and their scores, best first."""


class Collection(Protocol):
    def open(self) -> AbstractContextManager[Points]:
        """Create the collection if it is missing. Other processes may wait while it is open."""

    def drop(self) -> None: ...


def by_revision(points: Iterable[Point]) -> dict[int, list[Point]]:
    """Qdrant takes one condition for a whole write, so each revision is a write of its own."""
    groups = defaultdict(list)
    for point in points:
        groups[point.revision].append(point)
    return groups
