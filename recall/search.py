"""Finds what an agent should know, best first: lessons, then a few like experiences."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import get_args

from hardwon.recall.access import visible_to_agent
from hardwon.recall.situation import Situation
from hardwon.schemas.episode import DEFAULT_TENANT
from hardwon.schemas.memory import LESSON_KINDS, Evidence, Grade, Memory
from hardwon.sinks.embeddings import Embedder
from hardwon.sinks.layout import LATEST, memory_of, searchable_text
from hardwon.sinks.points import Collection, Payload, Points, Sparse, Where

_DEPTH = 50
_MOST_EXPERIENCES = 2
_MOST_SKILLS = 2
_LEAST_SIMILARITY = 0.2
_LEAST_SKILL_SIMILARITY = 0.6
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
    situation: Situation = field(default_factory=Situation)


def recall(collection: Collection, embedder: Embedder, query: Query) -> list[Memory]:
    grades = get_args(Grade)
    scope = {**visible_to_agent(query.tenant, query.team), "record": [LATEST], "status": ["active"]}
    scope |= {"topic": [query.topic]} if query.topic else {}
    scope |= {"grade": grades[grades.index(query.min_grade) :]}
    lessons = scope | {"kind": [kind for kind in LESSON_KINDS if kind != "skill"]}
    keywords = embedder.keywords(query.text, is_query=True)
    meaning = embedder.meaning(query.text)
    rankings, skills, experiences = [], [], []
    with collection.open() as points:
        if meaning:
            rankings.append(_near(points, meaning, lessons, _LEAST_SIMILARITY))
            skills = _near(points, meaning, scope | {"kind": ["skill"]}, _LEAST_SKILL_SIMILARITY)
        if keywords:
            rankings.append([hit for hit, _ in points.search(keywords, lessons, _DEPTH)])
            of_kind = partial(_likest, points, keywords, embedder)
            # A skill is for its own tasks, so one word in common is not enough.
            skills = (
                of_kind(scope | {"kind": ["skill"]}, least=0.6 * len(keywords.indices)) + skills
            )
            experiences = of_kind(scope | {"kind": ["experience"], "grade": grades})[
                :_MOST_EXPERIENCES
            ]
            rankings.append(_learned_on(points, lessons, experiences))
        # Whoever names a topic wants its lessons, even those that share no word with the query.
        rest = _surest_first(points.scroll(lessons)) if query.topic else []
    best_skills = list({hit["id"]: hit for hit in skills}.values())[:_MOST_SKILLS]
    found = {hit["id"]: hit for hit in [*_fuse([*rankings, best_skills]), *rest]}
    if query.min_grade == "observed":
        found |= {hit["id"]: hit for hit in experiences}
    fitting = (m for m in map(memory_of, found.values()) if query.situation.admits(m.rule))
    return _within_budget(islice(fitting, query.limit), query.budget)


def _near(points: Points, meaning: list[float], where: Where, least: float) -> list[Payload]:
    return [hit for hit, similarity in points.search(meaning, where, _DEPTH) if similarity >= least]


def _likest(
    points: Points, keywords: Sparse, embedder: Embedder, where: Where, least: float = 0
) -> list[Payload]:
    """Those that have the most of the query's words. BM25 alone lets one rare word decide."""

    def shared(hit: Payload) -> int:
        words = embedder.keywords(searchable_text(memory_of(hit)))
        return len(set(keywords.indices).intersection(words.indices if words else ()))

    counted = [(shared(hit), hit) for hit, _ in points.search(keywords, where, _DEPTH)]
    return [hit for count, hit in sorted(counted, key=lambda pair: -pair[0]) if count >= least]


def _learned_on(points: Points, lessons: Where, experiences: list[Payload]) -> list[Payload]:
    """The lessons of the stream that had the likest task. A task rarely shares their words."""
    if not experiences:
        return []
    return _surest_first(points.scroll({**lessons, "stream": [experiences[0]["stream"]]}))


def _surest_first(hits: Iterable[Payload]) -> list[Payload]:
    def sureness(hit: Payload) -> float:
        evidence = memory_of(hit).evidence
        return evidence.sureness if isinstance(evidence, Evidence) else 0.0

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
