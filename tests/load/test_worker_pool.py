import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from hardwon.load.chaos.network import LOOPBACK
from hardwon.load.chaos.poison import Poison
from hardwon.load.chaos.workers import WorkerPool
from hardwon.load.processes import Process
from hardwon.schemas.errors import HardwonError
from hardwon.streams.state.local_copy import COPIES_FOLDER
from tests.support.loopback import eventually


def crashing_workers(folder, without):
    def start(label, *_, **__):
        return Process([sys.executable, "-S", "-c", "1 / 0"], {}, folder / f"{label}.log")

    site = SimpleNamespace(settings=SimpleNamespace(home=folder / "sink"), start=start)
    return closing(WorkerPool(site, lambda: LOOPBACK, {}, Poison(folder), without))


def first_to_crash(pool):
    pool.supervise()
    eventually(lambda: not pool.all[0].process.is_running, "the crash")
    return pool.all[0]


@pytest.mark.parametrize("without", [[], ["acks"]])
def test_a_crash_that_no_fault_caused_ends_the_run(tmp_path, without):
    with crashing_workers(tmp_path, without) as pool:
        first_to_crash(pool)
        with pytest.raises(HardwonError, match="ZeroDivisionError"):
            pool.supervise()


def test_without_fencing_a_crashed_worker_starts_again_without_its_local_copy(tmp_path):
    with crashing_workers(tmp_path, ["fencing"]) as pool:
        worker = first_to_crash(pool)
        (copies := worker.home / COPIES_FOLDER).mkdir(parents=True)
        pool.supervise()
        assert (len(worker.processes), copies.exists()) == (2, False)
