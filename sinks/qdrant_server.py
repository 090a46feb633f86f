"""A collection on a Qdrant server, through qdrant-client."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, Self
from urllib.parse import urlsplit

from qdrant_client import QdrantClient, models
from qdrant_client.common.client_exceptions import QdrantException
from qdrant_client.http.exceptions import ApiException, UnexpectedResponse

from hardwon.schemas.errors import HardwonError, UnavailableError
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
_POINTS_PER_WRITE = 64  # Of the largest Experiences, this many still fit a request of 32 MB.
_TIMEOUT_SECONDS = 20


class ServerCollection:
    def __init__(self, client: QdrantClient, name: str, address: str) -> None:
        self._client, self._name, self._address = client, name, address

    @classmethod
    def at(cls, url: str, api_key: str | None, name: str) -> Self:
        parts = urlsplit(url)
        address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        try:
            with warnings.catch_warnings(action="ignore"):
                client = QdrantClient(
                    url, api_key=api_key, timeout=_TIMEOUT_SECONDS, check_compatibility=False
                )
        except ValueError as error:
            raise HardwonError(f"{address} is not the URL of a Qdrant server") from error
        return cls(client, name, address)

    @contextmanager
    def open(self) -> Iterator[Points]:
        with self._errors_named():
            if not self._client.collection_exists(self._name):
                self._create()
            yield self

    def drop(self) -> None:
        with self._errors_named():
            self._client.delete_collection(self._name)

    def upsert(self, points: Sequence[Point]) -> None:
        for revision, group in by_revision(points).items():
            is_older = models.FieldCondition(key=REVISION, range=models.Range(lt=revision))
            structs = map(_point, group)
            while page := list(islice(structs, _POINTS_PER_WRITE)):
                self._client.upsert(self._name, page, update_filter=models.Filter(must=[is_older]))

    def retrieve(self, ids: Sequence[str]) -> list[Payload]:
        return [record.payload or {} for record in self._client.retrieve(self._name, ids)]

    def scroll(self, where: Where) -> Iterator[Payload]:
        offset = None
        while True:
            records, offset = self._client.scroll(self._name, _filter(where), _PAGE, offset=offset)
            yield from (record.payload or {} for record in records)
            if offset is None:
                return

    def search(
        self, query: list[float] | Sparse, where: Where, limit: int
    ) -> list[tuple[Payload, float]]:
        response = self._client.query_points(
            self._name,
            _sparse(query) if isinstance(query, Sparse) else query,
            using=SPARSE if isinstance(query, Sparse) else DENSE,
            query_filter=_filter(where),
            limit=limit,
        )
        return [(hit.payload or {}, hit.score) for hit in response.points]

    def _create(self) -> None:
        dense = models.VectorParams(size=DENSE_SIZE, distance=models.Distance.COSINE)
        sparse = models.SparseVectorParams(modifier=models.Modifier.IDF)
        try:
            self._client.create_collection(self._name, {DENSE: dense}, {SPARSE: sparse})
        except UnexpectedResponse:
            if not self._client.collection_exists(self._name):  # Else another process was first.
                raise
        for name in INDEXED_FIELDS:
            self._client.create_payload_index(self._name, name, models.PayloadSchemaType.KEYWORD)
        self._client.create_payload_index(self._name, REVISION, models.PayloadSchemaType.INTEGER)

    @contextmanager
    def _errors_named(self) -> Iterator[None]:
        try:
            yield
        except UnexpectedResponse as error:
            status = error.status_code or 500
            said = " ".join(error.content.decode(errors="replace").split())[:200]
            kind = UnavailableError if status >= 500 or status in (404, 429) else HardwonError
            raise kind(f"Qdrant at {self._address} answered HTTP {status}: {said}") from error
        except (ApiException, QdrantException, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise UnavailableError(f"cannot reach Qdrant at {self._address}: {cause}") from error


def _sparse(vector: Sparse) -> models.SparseVector:
    return models.SparseVector(indices=vector.indices, values=vector.values)


def _point(point: Point) -> models.PointStruct:
    vectors: dict[str, Any] = {DENSE: point.dense} if point.dense else {}
    if point.sparse:
        vectors[SPARSE] = _sparse(point.sparse)
    payload = point.payload | {REVISION: point.revision}
    return models.PointStruct(id=point.id, vector=vectors, payload=payload)


def _filter(where: Where) -> models.Filter:
    return models.Filter(
        must=[
            models.FieldCondition(key=name, match=models.MatchAny(any=list(values)))
            for name, values in where.items()
        ]
    )
