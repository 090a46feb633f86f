"""Short fault runs, each on a broker and two Ray nodes of its own."""

import pytest

from hardwon.load.chaos.command import Kind
from tests.kafka.conftest import require_java


@pytest.fixture(autouse=True)
def _java():
    require_java("a fault run needs Java and Maven")


@pytest.mark.timeout(700)
def test_one_fault_of_each_kind_loses_nothing_and_counts_nothing_twice(hardwon):
    """Beside other tests, two cores cannot keep up with the usual rate."""
    report = hardwon("load", "chaos", "--faults", len(Kind), "--rate", 20, "--json").summary
    assert report["by_kind"] == dict.fromkeys(Kind, 1)
    assert (report["lost"], report["double_counted"]) == (0, 0)
    assert report["ray_nodes"] >= 2
    assert report["acknowledged"] > 1_000


@pytest.mark.long
def test_the_checker_fails_if_workers_do_not_restore_their_state(hardwon):
    faults = "--faults", 1, "--only", "kill-consolidate"
    report = hardwon("load", "chaos", *faults, "--without", "restore", "--json", status=1).summary
    assert report["lost"] > 0
