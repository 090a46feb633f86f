import json

import pytest

from hardwon.streams.envelope import read_deliveries
from tests.formats.files import episodes_in, sample
from tests.kafka.workers import read_all


@pytest.mark.long
@pytest.mark.parametrize(
    "roles",
    [["--role", "intake", "--role", "window"], []],
    ids=["up to the window", "every role"],
)
def test_the_airline_chats_give_the_same_steps_through_a_file_and_through_kafka(
    cluster, hardwon, start_worker, roles
):
    path = sample("openai-messages/gpt-4o-airline.json.gz")
    assert hardwon("publish", path, "--json").summary["published"] == 200
    start_worker("--drain", *roles).finish()
    forwarded = [
        json.loads(row.json)
        for message in read_all(cluster, cluster.topics.jobs)
        for delivery in read_deliveries(message.value())
        for row in getattr(delivery, "rows", ())
    ]
    assert {e["id"]: (e["steps"], e["outcome"]) for e in forwarded} == {
        e["id"]: (e["steps"], e["outcome"]) for e in episodes_in(path)
    }
