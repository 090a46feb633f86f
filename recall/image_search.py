"""Finds the lessons for an image, and locates each lesson's region in that image."""

import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from hardwon.recall.query import Query
from hardwon.recall.ranking import by_gain
from hardwon.schemas.images import Example, image_id
from hardwon.schemas.memory import Memory
from hardwon.sinks.payload import is_visual_concept, latest_id, memory_of, topic_key
from hardwon.sinks.qdrant.base import IMAGE, REGIONS, Collection, Payload, Points, take

if TYPE_CHECKING:
    from PIL.Image import Image

    from hardwon.vision.locate import RegionTemplate

_MIN_IMAGE_SIMILARITY = 0.72
_MIN_CROP_SIMILARITY = 0.85
_MARGIN = 0.05  # Images within this of the best similarity count as equally similar.
_MAX_IMAGES = 30
_MAX_HITS = 200
_MAX_LOCATED = 8
_MAX_CONCEPTS = 3
_CACHE_SIZE = 200

_SimilarImages = dict[str, tuple[float, str]]
"""By each image's URI, its similarity to the query's image and the id of its stream."""


class _Target(NamedTuple):
    """A memory whose region is to be located."""

    hit: Payload
    memory: Memory
    images: dict[str, str]
    """The examples that are still stored, as data URIs by their hashes."""


class ImageSearch:
    """A thread-safe search by image. It caches the templates of the examples that it has used."""

    def __init__(self, model: str) -> None:
        self._model_name = model
        self._templates: OrderedDict[Example, RegionTemplate] = OrderedDict()
        self._lock = threading.Lock()

    def hits_for(self, collection: Collection, query: Query, content: bytes) -> list[Payload]:
        """Return located rules, other lessons of similar images, visual concepts, experiences."""
        from hardwon.vision.decode import open_image
        from hardwon.vision.model import load_model

        # The model is slow, so it never runs while the collection is locked.
        model, image = load_model(self._model_name), open_image(content)
        whole, part = model.embed_image(image).tolist(), model.embed_region(image).tolist()
        with collection.open() as points:
            similar = self._similar_images(points, query, whole, part)
            lessons = _similar_lessons(points, query, similar)
            targets = list(_targets(points, query, lessons, similar))
            shown = {**query.scope(["experience"]), "shows": list(similar)}
            experiences = take(points, shown, _MAX_IMAGES) if similar else []
        located = list(self._locate(image, targets))
        rules = [hit for hit in located if not is_visual_concept(hit)]
        rules += [hit for hit in lessons if not hit["shows"]]
        experiences.sort(key=lambda hit: -_similarity(hit, similar))
        concepts = [hit for hit in located if is_visual_concept(hit)]
        concepts.sort(key=lambda hit: -hit["look_at"].score - _similarity(hit, similar))
        experiences = experiences if query.min_grade == "observed" else []
        return rules + concepts[:_MAX_CONCEPTS] + experiences

    def has_missed_some(self, collection: Collection, query: Query) -> bool:
        """Return whether some images were learned without this model, and so cannot be found."""
        with collection.open() as points:
            images = take(points, query.scope(["image"]), _MAX_IMAGES)
        return any(image.get("seen_by") != self._model_name for image in images)

    def _similar_images(
        self, points: Points, query: Query, whole: list[float], part: list[float]
    ) -> _SimilarImages:
        """Search whole images, and also regions, since the query may be a crop of an image."""
        where = {**query.audience.visible, "seen_by": [self._model_name]}
        where |= {"shelf": [topic_key(query.topic)]} if query.topic else {}
        images = points.search(whole, where, _MAX_IMAGES, IMAGE)
        crops = points.search(part, where, _MAX_IMAGES, REGIONS)
        hits = [hit for hit in images if hit[1] >= _MIN_IMAGE_SIMILARITY]
        hits += [hit for hit in crops if hit[1] >= _MIN_CROP_SIMILARITY]
        hits.sort(key=lambda hit: hit[1])
        return {hit["shows"][0]: (similarity, hit["owner"]) for hit, similarity in hits}

    def _locate(self, image: "Image", targets: Sequence[_Target]) -> Iterator[Payload]:
        from hardwon.vision.locate import Scene
        from hardwon.vision.model import load_model

        scene, has_rule = Scene(load_model(self._model_name), image), False
        for hit, memory, images in targets:
            # Once a rule is located, a concept that agents merely attend to adds little.
            if has_rule and not (memory.rule or _has_neighbours(memory)):
                continue
            examples = (example for example in memory.examples or [] if example.uri in images)
            if found := scene.locate([self._template(e, images[e.uri]) for e in examples]):
                has_rule |= memory.rule is not None
                yield hit | {"look_at": found}

    def _template(self, example: Example, data: str) -> "RegionTemplate":
        from hardwon.vision.decode import open_image
        from hardwon.vision.locate import RegionTemplate
        from hardwon.vision.model import load_model
        from hardwon.vision.sources import read_image

        with self._lock:
            template = self._templates.pop(example, None)
        template = template or RegionTemplate(
            load_model(self._model_name), open_image(read_image(data)), example.box
        )
        with self._lock:
            self._templates[example] = template
            if len(self._templates) > _CACHE_SIZE:
                self._templates.popitem(last=False)
        return template


def _similar_lessons(points: Points, query: Query, similar: _SimilarImages) -> list[Payload]:
    """Return the lessons of the streams with the most similar images, and of the query's topic."""
    best = max((similarity for similarity, _ in similar.values()), default=0)
    closest = {owner for similarity, owner in similar.values() if similarity >= best - _MARGIN}
    scope = query.scope(["model", "counterpoint", "skill"])
    hits = take(points, {**scope, "owner": sorted(closest)}, _MAX_HITS) if closest else []
    if query.topic:
        hits += take(points, {**scope, "shelf": [topic_key(query.topic)]}, _MAX_HITS)
    return by_gain({hit["id"]: hit for hit in hits}.values())


def _targets(
    points: Points, query: Query, lessons: list[Payload], similar: _SimilarImages
) -> Iterator[_Target]:
    """Yield helpful regions, harmful regions, then concepts. Similar images have priority."""
    best = max((similarity for similarity, _ in similar.values()), default=0)
    hits = [hit for hit in lessons if hit["shows"]]
    hits.sort(key=lambda hit: _similarity(hit, similar) < best - _MARGIN)
    pairs = [(hit, m) for hit in hits if query.situation.admits((m := memory_of(hit)).rule)]
    rules = [(hit, memory) for hit, memory in pairs if memory.rule][:_MAX_LOCATED]
    rules.sort(key=lambda pair: pair[1].rule is not None and pair[1].rule.effect == "hurts")
    concepts = [(hit, memory) for hit, memory in pairs if not memory.rule]
    concepts.sort(key=lambda pair: (not _has_neighbours(pair[1]), -_similarity(pair[0], similar)))
    for hit, memory in (rules + concepts)[:_MAX_LOCATED]:
        ids = [latest_id(image_id(hit["owner"], uri)) for uri in hit["shows"]]
        kept = (memory_of(found).picture for found in points.retrieve(ids) if "shows" in found)
        if images := {picture.uri: picture.data for picture in kept if picture}:
            yield _Target(hit, memory, images)


def _has_neighbours(concept: Memory) -> bool:
    return len(concept.concepts) > 1


def _similarity(hit: Payload, similar: _SimilarImages) -> float:
    return max((similar[uri][0] for uri in hit["shows"] if uri in similar), default=0)
