"""The fault run's plan, its network, and its measure of recovery."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from hardwon.consolidators.ray import driver
from hardwon.load.chaos import network
from hardwon.load.chaos.faults.injector import FAULTS, plan
from hardwon.load.chaos.faulty_worker import patches_for
from hardwon.load.chaos.flow import Arrival, seconds_until_flow
from hardwon.load.chaos.kinds import Kind
from hardwon.load.chaos.poison import Poison

ROOT = Path(__file__).parents[2]


def test_every_kind_has_a_fault():
    assert FAULTS.keys() == set(Kind)


@pytest.mark.parametrize("arguments", [["worker"], ["worker", "--role", "consolidate"]])
def test_a_worker_that_runs_jobs_can_be_poisoned(arguments, tmp_path):
    with ExitStack() as stack:
        for one in patches_for(tmp_path, [], arguments):
            stack.enter_context(one)
        assert driver.consolidate_each.__self__ == Poison(tmp_path)


def test_a_plan_is_seeded_and_has_every_kind():
    kinds = [*map(str, Kind)]
    waves = plan(kinds, 50, at_once=5, seed=1)
    assert (sum(map(len, waves)), max(map(len, waves))) == (50, 5)
    assert {kind for wave in waves for kind in wave} == set(kinds)
    assert waves == plan(kinds, 50, 5, seed=1) != plan(kinds, 50, 5, seed=2)


def test_faults_that_exclude_each_other_get_waves_of_their_own():
    waves = plan(["kill-leader", "kill-controller"], 4, at_once=5, seed=0)
    assert [len(wave) for wave in waves] == [1, 1, 1, 1]


def test_lessons_flow_again_only_once_every_partition_serves_a_later_episode():
    quick = [Arrival(at=12, as_of=11)]
    stalled = [Arrival(at=13, as_of=9)]  # It was only working off its backlog.
    assert seconds_until_flow([quick, stalled], since=10) is None
    assert seconds_until_flow([quick, [*stalled, Arrival(at=40, as_of=30)]], since=10) == 30


def test_a_fault_that_needs_more_brokers_is_refused(hardwon):
    refused = hardwon("load", "chaos", "--only", "kill-leader", status=2)
    assert "needs --brokers 3" in refused.err


def test_a_machine_without_namespaces_names_the_cause(hardwon, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    refused = hardwon("load", "chaos", "--brokers", 3, "--only", "cut-ray", status=2)
    assert "`unshare` is not on PATH" in " ".join(refused.err.split())
    skipped = hardwon("load", "chaos", "--brokers", 3, status=1)  # It then finds no Java either.
    assert "leaving out cut-off-worker, cut-worker" in " ".join(skipped.err.split())


def test_links_drop_only_the_chosen_direction_until_the_last_fault_ends():
    if cause := network.why_unavailable():
        pytest.skip(f"no network namespaces: {cause}")
    command = [*network.ISOLATE, sys.executable, "-m", "tests.load.link_probe"]
    probe = subprocess.run(command, capture_output=True, text=True, check=False, cwd=ROOT)
    assert probe.stdout.splitlines() == [
        "whole: there back",
        "one way, twice: back",
        "one way, once: back",
        "mended: there back",
        "slow: drops a burst",
        "fast: passes a burst",
    ], probe.stderr
