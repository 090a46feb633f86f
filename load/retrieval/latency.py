"""Times recall over HTTP, against one embedding and one bare query of the same collection."""

import json
import logging
import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hardwon.load.retrieval import synthetic_store
from hardwon.load.retrieval.server import WARM_UP, serving, timed
from hardwon.load.scratch import scratch_settings
from hardwon.ops.store import open_projection
from hardwon.schemas.errors import HardwonError
from hardwon.sinks.ledger import open_ledger
from hardwon.sinks.projection import Projection

_ROUNDS, _QUERIES_PER_ROUND = 4, 100

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Latency:
    """The times are 95th percentiles, in milliseconds."""

    embedding: float
    bare_query: float
    both: float
    over_http: float
    served: float
    """The mean number of memories in an answer."""


def measure_latency(count: int, seed: int) -> Latency:
    with scratch_settings(keywords_only=False) as settings:
        store = open_projection(settings)
        if store.embedder.meaning("probe") is None:
            raise HardwonError("this benchmark needs the embedding model")
        _logger.info("writing %s memories", f"{count:,}")
        with open_ledger(settings.home) as ledger, store.collection.kept_open():
            with ledger.transaction():
                ledger.append(synthetic_store.entries(count, seed))
            Projection(store.collection, synthetic_store.BagOfWordsEmbedder()).catch_up(ledger)
        return compare(store, settings.home, seed)


def compare(store: Projection, home: Path, seed: int) -> Latency:
    """Alternate the measurements, since the machine's speed drifts. No question is repeated."""
    rng, embeddings, queries, calls, sizes = random.Random(seed), [], [], [], []
    questions = list(dict.fromkeys(synthetic_store.question(rng) for _ in range(5_000)))
    with serving(home) as post:

        def ask(text: str) -> int:
            return len(post("/v1/recall", json.dumps({"query": text}).encode())["memories"])

        for _ in range(_ROUNDS):
            batch = [questions.pop() for _ in range(WARM_UP + _QUERIES_PER_ROUND)]
            calls += timed(lambda text: sizes.append(ask(text)), batch)
            with store.collection.open() as points:
                embeddings += timed(store.embedder.meaning, batch)
                vectors = [store.embedder.meaning(text) or [] for text in batch]
                queries += timed(lambda vector: points.search(vector, {}, 10), vectors)
    both = np.add(embeddings, queries)
    figures = (float(np.percentile(times, 95)) for times in (embeddings, queries, both, calls))
    embedding, bare_query, together, over_http = figures
    return Latency(embedding, bare_query, together, over_http, float(np.mean(sizes)))
