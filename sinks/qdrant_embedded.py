"""Qdrant Edge: Qdrant's own engine, in this process, on a folder."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import qdrant_edge as edge
from filelock import FileLock, Timeout

from hardwon.schemas.errors import HardwonError, NoRoomError, UnavailableError
from hardwon.sinks.points import (
    DENSE,
    DENSE_SIZE,
    INDEXED_FIELDS,
    REVISION,
    SPARSE,
    Payload,
    Point,
    Points,
    Sparse,
    Where,
    by_revision,
)

_PAGE = 500
_LONGEST_WAIT_SECONDS = 60
# Edge writes through sparse memory maps, so a full disk would kill the process without a word.
_ROOM_TO_CREATE = 128 << 20
_ROOM_TO_WRITE = 64 << 20
_ROOM_TO_OPEN = 1 << 20
_COPIES_OF_A_PAYLOAD = 4


class EmbeddedCollection:
    """Only one process may hold the folder, so each takes it briefly, in turn."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = FileLock(folder.with_suffix(".lock"))

    @contextmanager
    def open(self) -> Iterator[Points]:
        with self._turn():
            shard = self._load()
            try:
                yield _Shard(shard, self._folder)
            finally:
                shard.close()

    def drop(self) -> None:
        with self._turn():
            if self._folder.exists():
                shutil.rmtree(self._folder)

    def _turn(self) -> AbstractContextManager[object]:
        try:
            return self._lock.acquire(timeout=_LONGEST_WAIT_SECONDS)
        except Timeout:
            raise UnavailableError(f"another process does not let go of {self._folder}") from None

    def _load(self) -> edge.EdgeShard:
        if not (self._folder.exists() and any(self._folder.iterdir())):
            with _writing(self._folder, _ROOM_TO_CREATE):
                self._create()
        _require_room(self._folder, _ROOM_TO_OPEN)
        try:
            return edge.EdgeShard.load(str(self._folder))
        except Exception as error:  # Edge raises nothing narrower.
            cause = str(error).splitlines()[0]
            raise HardwonError(
                f"cannot open {self._folder} ({cause}): `hardwon rebuild` makes it again"
            ) from error

    def _create(self) -> None:
        """Build it aside, so that a crash cannot leave half of one."""
        draft = self._folder.with_suffix(".new")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        config = edge.EdgeConfig(
            vectors={DENSE: edge.EdgeVectorParams(size=DENSE_SIZE, distance=edge.Distance.Cosine)},
            sparse_vectors={SPARSE: edge.EdgeSparseVectorParams(modifier=edge.Modifier.Idf)},
        )
        shard = edge.EdgeShard.create(str(draft), config)
        keyword = edge.PayloadSchemaType.Keyword
        for name in INDEXED_FIELDS:
            shard.update(edge.UpdateOperation.create_field_index(name, keyword))
        shard.flush()
        shard.close()
        draft.replace(self._folder)


class _Shard:
    def __init__(self, shard: edge.EdgeShard, folder: Path) -> None:
        self._shard, self._folder = shard, folder

    def upsert(self, points: Sequence[Point]) -> None:
        size = sum(len(point.payload.get("json", "")) for point in points)
        with _writing(self._folder, _ROOM_TO_WRITE + _COPIES_OF_A_PAYLOAD * size):
            for revision, group in by_revision(points).items():
                is_older = edge.FieldCondition(REVISION, range=edge.RangeFloat(lt=revision))
                write = edge.UpdateOperation.upsert_points(
                    [_point(point) for point in group], condition=edge.Filter(must=[is_older])
                )
                self._shard.update(write)
            self._shard.flush()

    def retrieve(self, ids: Sequence[str]) -> list[Payload]:
        records = self._shard.retrieve(list(ids), with_payload=True, with_vector=False)
        return [record.payload or {} for record in records]

    def scroll(self, where: Where) -> Iterator[Payload]:
        offset = None
        while True:
            request = edge.ScrollRequest(offset, _PAGE, _filter(where), with_payload=True)
            records, offset = self._shard.scroll(request)
            yield from (record.payload or {} for record in records)
            if offset is None:
                return

    def search(
        self, query: list[float] | Sparse, where: Where, limit: int
    ) -> list[tuple[Payload, float]]:
        if isinstance(query, Sparse):
            nearest = edge.Query.Nearest(edge.SparseVector(*query), using=SPARSE)
        else:
            nearest = edge.Query.Nearest(query, using=DENSE)
        request = edge.QueryRequest(limit, query=nearest, filter=_filter(where), with_payload=True)
        return [(hit.payload or {}, hit.score) for hit in self._shard.query(request)]


def _require_room(folder: Path, room: int) -> None:
    if shutil.disk_usage(folder.parent).free < room:
        raise NoRoomError(
            f"the disk is too full: {folder} needs {room >> 20} MiB free, and nothing is lost"
        )


@contextmanager
def _writing(folder: Path, room: int) -> Iterator[None]:
    _require_room(folder, room)
    try:
        yield
    except Exception as error:  # Edge raises nothing narrower.
        cause = str(error).partition("\n")[0]
        raise UnavailableError(f"cannot write to {folder}: {cause}") from error


def _point(point: Point) -> edge.Point:
    vectors: dict[str, Any] = {DENSE: point.dense} if point.dense else {}
    if point.sparse:
        vectors[SPARSE] = edge.SparseVector(*point.sparse)
    return edge.Point(point.id, vectors, point.payload | {REVISION: point.revision})


def _filter(where: Where) -> edge.Filter:
    return edge.Filter(
        must=[edge.FieldCondition(name, edge.MatchAny(list(where[name]))) for name in where]
    )
