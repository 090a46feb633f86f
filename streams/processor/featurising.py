"""Featurises a stream's episodes as they arrive, and moves its monitor over them."""

import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hardwon.consolidators.confirmation.featurise import Columns, Featuriser
from hardwon.consolidators.confirmation.monitor import observe
from hardwon.consolidators.features.episode_table import EpisodeTable, read_episodes
from hardwon.schemas.messages import Row, StreamKey
from hardwon.schemas.normalized import NormalizedEpisode, read_normalized
from hardwon.schemas.tracking import Monitor, Tracking
from hardwon.streams.processor.stream_state import StreamStore

_logger = logging.getLogger(__name__)


class Arrival(NamedTuple):
    features: Columns | None = None
    alarm: int | None = None
    """The number of rows read up to the alarm, if any. The rest have no features yet."""


def featurise(streams: StreamStore, key: StreamKey, rows: Sequence[Row]) -> Arrival:
    """Call this before the rows are joined and stored. It stores the monitor, and nothing else."""
    if not ((tracking := streams.tracking(key)) and (monitor := streams.monitor(key))):
        return Arrival()
    try:
        arrival = _featurise(streams, key, rows, tracking, monitor)
    except Exception as error:  # It would raise again on every replay, and halt the partition.
        _stop_until_discovery(streams, key, error)
        return Arrival()
    streams.set_monitor(key, monitor)
    return arrival


def store_features(
    streams: StreamStore, key: StreamKey, features: Columns | None, judged: Mapping[int, bytes]
) -> None:
    """`judged` are the episodes to which the join has just given an outcome."""
    if (tracking := streams.tracking(key)) is None or tracking.is_young:
        return
    store = streams.features(key)
    if features:
        store.add(features)
    # An episode that has waited since before the last discovery may lack today's hypotheses.
    if waited := [(n, row) for n, row in sorted(judged.items()) if n < tracking.discovered_at]:
        try:
            runs = EpisodeTable(read_episodes(waited, tracking.directions), tracking.directions)
            store.add(_features_of(Featuriser(runs), key, tracking))
        except Exception as error:
            _stop_until_discovery(streams, key, error)
    store.set_outcomes(judged)


def _featurise(
    streams: StreamStore, key: StreamKey, rows: Sequence[Row], tracking: Tracking, monitor: Monitor
) -> Arrival:
    records = [read_normalized(row.json) for row in rows]
    episodes = [record for record in records if isinstance(record, NormalizedEpisode)]
    for episode in episodes:
        episode.outcome = episode.outcome and tracking.directions.resolve(episode.outcome)
    runs = EpisodeTable(enumerate(episodes, streams.episodes(key).end), tracking.directions)
    featuriser = Featuriser(runs)
    features = None if tracking.is_young else _features_of(featuriser, key, tracking)
    alarm, counts = observe(monitor, key, tracking, records, featuriser)
    monitor.has_news |= any(row.images for row in rows[:alarm])  # Discovery embeds them.
    for count, amount in counts.items():
        streams.output.counters.add(count, amount)
    if features and alarm:
        taken = sum(isinstance(record, NormalizedEpisode) for record in records[:alarm])
        features = {name: values[:taken] for name, values in features.items()}
    return Arrival(features, alarm)


def _features_of(featuriser: Featuriser, key: StreamKey, tracking: Tracking) -> Columns:
    return featuriser.of_episodes(key, tracking) | featuriser.of_hypotheses(tracking.hypotheses)


def _stop_until_discovery(streams: StreamStore, key: StreamKey, error: Exception) -> None:
    """With no monitor, the next job discovers, and featurises the episodes that it reads."""
    _logger.error("featurising raised %s (%s); the next job restarts it", type(error).__name__, key)
    streams.set_monitor(key, None)
