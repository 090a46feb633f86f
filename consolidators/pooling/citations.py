"""Makes each id that a pool cites mean one episode for good, although topics may share ids."""

from collections.abc import Mapping, Sequence

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.features.retry_bursts import Numbered
from hardwon.schemas.memory import experience_id
from hardwon.schemas.messages import StreamKey
from hardwon.schemas.state import LearnedState


def drop_taken_ids(
    key: StreamKey, numbered: Sequence[Numbered], cited_topics: Mapping[str, str | None]
) -> None:
    """Take the id from each episode whose id means another one. It counts, but is never cited."""
    topics = dict(cited_topics)
    for _, episode in numbered:
        id = experience_id(key.id, episode.id or "")
        if topics.setdefault(id, episode.topic) != episode.topic:
            episode.id = None


def note_cited_topics(key: StreamKey, numbered: Sequence[Numbered], learned: LearnedState) -> None:
    """Bring `learned.cited_topics` up to date with `learned.cited`."""
    current = {
        experience_id(key.id, episode.id): episode.topic
        for _, episode in numbered
        if episode.id and episode.id in learned.cited
    }
    former = [id for id in learned.cited_topics if id not in current]
    learned.cited_topics = dict.fromkeys(former[-CONFIG.pooling.max_former_citations :]) | current
