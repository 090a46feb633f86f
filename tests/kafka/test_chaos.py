"""Short fault runs, each on brokers and two Ray nodes of its own."""

import pytest

from hardwon.load.chaos import network
from hardwon.load.chaos.kinds import CLUSTER_FAULTS, LINK_FAULTS, PROCESS_FAULTS
from tests.kafka.conftest import require_java

NOTHING_WRONG = {"lost": 0, "double_counted": 0, "erased_back": 0, "contrary": 0}


@pytest.fixture(autouse=True)
def _java():
    require_java("a fault run needs Java and Maven")


def require_namespaces():
    if cause := network.why_unavailable():
        pytest.skip(f"no network namespaces: {cause}")


@pytest.mark.timeout(700)
def test_one_wave_of_faults_loses_nothing_and_counts_nothing_twice(hardwon):
    kinds = "kill-intake", "kill-window", "kill-consolidate", "kill-sink", "pause-consolidate"
    only = [word for kind in kinds for word in ("--only", kind)]
    report = hardwon("load", "chaos", "--faults", len(kinds), *only, "--rate", 10, "--json").summary
    assert report["by_kind"] == dict.fromkeys(kinds, 1)
    assert report["left_out"] == [*CLUSTER_FAULTS, *LINK_FAULTS]
    assert report.items() >= NOTHING_WRONG.items()
    assert report["acknowledged"] > 200
    assert min(report["erasures"], report["recovery_seconds"]["median"]) > 0


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_one_fault_of_each_kind_on_three_brokers(hardwon):
    require_namespaces()
    kinds = PROCESS_FAULTS + CLUSTER_FAULTS + LINK_FAULTS
    report = hardwon("load", "chaos", "--brokers", 3, "--faults", len(kinds), "--json").summary
    assert report["by_kind"] == dict.fromkeys(kinds, 1)
    assert report.items() >= NOTHING_WRONG.items()
    assert min(report["handovers"], report["reviews"], report["ray_nodes"] - 1) > 0


@pytest.mark.long
@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    ("safeguard", "options", "noticed"),
    [
        ("dedup", "--faults 2 --only kill-window", "double_counted"),
        ("restore", "--faults 2 --only kill-consolidate", "lost"),
        ("refill", "--faults 1 --only wipe-caches", "lost"),
        ("acks", "--brokers 3 --faults 4 --only cut-broker", "lost"),
        ("fencing", "--brokers 3 --faults 3 --only cut-off-worker", "double_counted"),
    ],
)
def test_the_checker_fails_without_each_safeguard(hardwon, safeguard, options, noticed):
    if "--brokers" in options:
        require_namespaces()
    arguments = *options.split(), "--without", safeguard, "--json"
    assert hardwon("load", "chaos", *arguments, status=1).summary[noticed] > 0


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_only_tombstones_keep_erased_text_out_once_duplicates_are_let_in(hardwon):
    run = "load", "chaos", "--faults", "1", "--only", "kill-window", "--json", "--without", "dedup"
    assert hardwon(*run, status=1).summary["erased_back"] == 0
    assert hardwon(*run, "--without", "tombstones", status=1).summary["erased_back"] > 0
