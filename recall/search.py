"""Finds what an agent should know, best first: lessons, then a few like experiences."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import get_args

from hardwon.recall.access import visible_to_agent
from hardwon.schemas.episode import DEFAULT_TENANT
from hardwon.schemas.memory import LESSON_KINDS, Evidence, Grade, Memory
from hardwon.sinks.embeddings import Embedder
from hardwon.sinks.layout import LATEST, memory_of, searchable_text
from hardwon.sinks.points import Collection, Payload, Points, Sparse, Where

_DEPTH = 50
_MOST_EXPERIENCES = 2
_LEAST_SIMILARITY = 0.2
_FUSION_DAMPING = 10
_BYTES_PER_TOKEN = 3.5


@dataclass(frozen=True)
class Query:
    text: str
    tenant: str = DEFAULT_TENANT
    team: str | None = None
    topic: str | None = None
    min_grade: Grade = "observed"
    limit: int = 10
    budget: int | None = None


def recall(collection: Collection, embedder: Embedder, query: Query) -> list[Memory]:
    grades = get_args(Grade)
    scope = {**visible_to_agent(query.tenant, query.team), "record": [LATEST], "status": ["active"]}
    scope |= {"topic": [query.topic]} if query.topic else {}
    lessons = scope | {"kind": LESSON_KINDS, "grade": grades[grades.index(query.min_grade) :]}
    keywords = embedder.keywords(query.text, is_query=True)
    meaning = embedder.meaning(query.text)
    rankings, experiences = [], []
    with collection.open() as points:
        if meaning:
            near = points.search(meaning, lessons, _DEPTH)
            rankings.append([hit for hit, similarity in near if similarity >= _LEAST_SIMILARITY])
        if keywords:
            rankings.append([hit for hit, _ in points.search(keywords, lessons, _DEPTH)])
            alike = points.search(keywords, scope | {"kind": ["experience"]}, _DEPTH)
            experiences = _likest([hit for hit, _ in alike], keywords, embedder)
            rankings.append(_learned_on(points, lessons, experiences))
        # Whoever names a topic wants its lessons, even those that share no word with the query.
        rest = _surest_first(points.scroll(lessons)) if query.topic else []
    found = {hit["id"]: hit for hit in [*_fuse(rankings), *rest]}
    if query.min_grade == "observed":
        found |= {hit["id"]: hit for hit in experiences}
    return _within_budget(map(memory_of, list(found.values())[: query.limit]), query.budget)


def _likest(experiences: list[Payload], keywords: Sparse, embedder: Embedder) -> list[Payload]:
    """Those that have the most of the query's words. BM25 alone lets one rare word decide."""

    def shared(hit: Payload) -> int:
        words = embedder.keywords(searchable_text(memory_of(hit)))
        return len(set(keywords.indices).intersection(words.indices if words else ()))

    return sorted(experiences, key=shared, reverse=True)[:_MOST_EXPERIENCES]


def _learned_on(points: Points, lessons: Where, experiences: list[Payload]) -> list[Payload]:
    """The lessons of the stream that had the likest task. A task rarely shares their words."""
    if not experiences:
        return []
    return _surest_first(points.scroll({**lessons, "stream": [experiences[0]["stream"]]}))


def _surest_first(hits: Iterable[Payload]) -> list[Payload]:
    def sureness(hit: Payload) -> float:
        if not isinstance(evidence := memory_of(hit).evidence, Evidence):
            return 0.0
        low, high = evidence.interval
        return abs(evidence.effect) / max(high - low, 0.001)

    return sorted(hits, key=lambda hit: (-sureness(hit), hit["id"]))


def _fuse(rankings: list[list[Payload]]) -> list[Payload]:
    """Reciprocal rank fusion."""
    scores: Counter[str] = Counter()
    hits = {}
    for ranking in rankings:
        for rank, hit in enumerate(ranking):
            scores.update({hit["id"]: 1 / (_FUSION_DAMPING + rank)})
            hits[hit["id"]] = hit
    return [hits[id] for id, _ in scores.most_common()]


def _within_budget(memories: Iterable[Memory], budget: int | None) -> list[Memory]:
    kept, left = [], math.inf if budget is None else budget
    for memory in memories:
        tokens = math.ceil(len(memory.statement.encode()) / _BYTES_PER_TOKEN)
        if tokens <= left:
            kept.append(memory)
            left -= tokens
    return kept
