"""The sink ends an erasure with a fresh collection on a Qdrant server."""

import pytest

from tests.support.qdrant_stand_in import qdrant_stand_in
from tests.support.reports import fact


@pytest.mark.long
def test_an_erasure_ends_in_a_fresh_collection_and_a_repeat_says_so(
    kafka, hardwon, jsonl, start_worker, monkeypatch
):
    def values():
        return [memory["fact"]["value"] for memory in hardwon("list", "--json").lines]

    def is_pending():
        return hardwon("forget", "--agent", "rogue", "--json").summary["pending"]

    with qdrant_stand_in() as qdrant:
        monkeypatch.setenv("HARDWON_QDRANT_URL", qdrant.url)
        hardwon("publish", jsonl([fact(1, 5432), fact(2, "canary", "rogue")]))
        worker = start_worker()
        worker.wait_until(lambda: values() == ["canary"], "the fact")
        assert is_pending()
        worker.wait_until(lambda: "fresh collection" in worker.log, "the purge")
        worker.wait_until(lambda: not is_pending(), "the erasure to be complete")
        assert (qdrant.collections_with("canary"), values()) == ([], [5432])

        # The topic is not yet compacted, so a rebuild and then the sink read the text again.
        hardwon("rebuild")
        hardwon("publish", jsonl([fact(3, 6432)]))
        worker.wait_until(lambda: values() == [6432], "the sink, in the new collection")
        worker.wait_until(lambda: not is_pending(), "the sink's second purge")
        assert (qdrant.collections_with("canary"), len(qdrant.stored)) == ([], 1)
