"""Opens the store that the settings name, and makes its Qdrant side again."""

import logging
from pathlib import Path

from hardwon.schemas.errors import HardwonError, NoRoomError
from hardwon.schemas.settings import Settings
from hardwon.sinks.embeddings import Embedder
from hardwon.sinks.ledger import has_ledger, open_ledger
from hardwon.sinks.points import Collection
from hardwon.sinks.projection import Projection

_logger = logging.getLogger(__name__)


def make_home(settings: Settings) -> Path:
    try:
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise HardwonError(f"cannot use {settings.home} as the store: {error.strerror}") from None
    return settings.home


def open_projection(settings: Settings) -> Projection:
    """Qdrant, with all that the embedded ledger holds. Raises if it cannot be reached."""
    projection = Projection(_collection(settings), Embedder(settings.keywords_only))
    try:
        _catch_up(projection, settings)
    except NoRoomError:
        projection.identity()  # If there is a collection, it can still be read.
        _logger.warning("the disk is too full to bring Qdrant up to date")
    return projection


def rebuild(settings: Settings) -> int:
    """Fill a new collection from every ledger that is set. Return the number of entries."""
    from hardwon.streams.kafka.cluster import Cluster
    from hardwon.streams.kafka.sink import whole_ledger

    # Both ledgers are tried first, so that nothing is dropped which cannot be made again.
    cluster = Cluster.connect(settings) if settings.kafka_bootstrap else None
    if has_ledger(settings.home):
        with open_ledger(settings.home):
            pass
    elif cluster is None:
        raise HardwonError(
            f"no ledger to rebuild from: {settings.home} has none, "
            "and HARDWON_KAFKA_BOOTSTRAP is not set"
        )
    projection = Projection(_collection(settings), Embedder(settings.keywords_only))
    projection.collection.drop()
    written = _catch_up(projection, settings)
    for entries in whole_ledger(cluster) if cluster else []:
        projection.write(entries)
        written += len(entries)
    return written


def _catch_up(projection: Projection, settings: Settings) -> int:
    """Either way this opens the collection, and so raises if it cannot be used."""
    if not has_ledger(settings.home):
        projection.identity()
        return 0
    with open_ledger(settings.home) as ledger:
        return projection.catch_up(ledger)


def _collection(settings: Settings) -> Collection:
    if settings.qdrant_url:
        from hardwon.sinks.qdrant_server import ServerCollection

        key = settings.qdrant_api_key.get_secret_value() if settings.qdrant_api_key else None
        return ServerCollection.at(settings.qdrant_url, key, settings.qdrant_collection)
    from hardwon.sinks.qdrant_embedded import EmbeddedCollection

    return EmbeddedCollection(make_home(settings) / "qdrant")
