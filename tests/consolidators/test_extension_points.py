"""The files of docs/extending.md work, each as the one new file in its folder."""

import sys
from importlib import import_module

import pytest

from hardwon.consolidators.detectors.base import DETECTORS
from hardwon.consolidators.miners.base import MINERS
from hardwon.consolidators.registry import Registry
from hardwon.consolidators.rules.checks.base import CHECKS
from tests.docs.pages import blocks, page
from tests.support.fleets import simulate, some_of
from tests.support.lab import Lab, advice

DETECTOR, DETECTOR_TEST, CHECK, MINER = blocks("docs/extending.md", "python")


@pytest.fixture
def add_file(tmp_path, monkeypatch):
    """Puts a module in a package, as far as this test can tell."""
    added = []

    def add(registry, source):
        package = import_module(registry._package)
        (tmp_path / "added.py").write_text(source)
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(tmp_path)])
        monkeypatch.setattr(registry, "_registered", list(registry._registered))
        monkeypatch.setattr(registry, "_by_name", None)
        added.append(f"{package.__name__}.added")

    for registry in (DETECTORS, CHECKS, MINERS):
        list(registry)  # The built-in ones register only once, so that must not be undone.
    yield add
    for name in added:
        del sys.modules[name]


def transfers(count, odds=0.2, **options):
    def behave(chance, task, agent):
        source, other = chance.sample(range(1000, 9999), 2)
        target, odds_of_run = (source, odds) if chance.random() < 0.5 else (other, 0.8)
        return [{"action": "transfer", "args": {"from": source, "to": target}}], odds_of_run

    return simulate(count, behave, **options)


def test_the_guides_own_test_of_its_detector_passes(add_file):
    add_file(DETECTORS, DETECTOR)
    exec(DETECTOR_TEST, module := {})
    module["test_a_transfer_to_the_same_account_is_learned"]()


def test_a_new_detectors_rule_is_mined_served_guarded_and_checked(add_file, hardwon, jsonl):
    assert advice(transfers(300)) == []
    add_file(DETECTORS, DETECTOR)
    hardwon("learn", jsonl(transfers(300)))
    (served,) = hardwon("recall", "transfer with the same value", "--json").lines
    assert served["rule"]["behaviour"] == {"type": "same_value", "action": "transfer"}
    assert hardwon("recall", "--step", '{"action": "transfer"}', "--json").lines == [served]
    (verdict,) = hardwon("check", jsonl(transfers(300, first=300)), "--json").lines
    assert verdict["verdict"] == "confirmed"
    later = transfers(20, first=600)
    flagged = [bool(line["flags"]) for line in hardwon("guard", jsonl(later), "--json").lines]
    assert flagged == [len({*episode["steps"][0]["args"].values()}) == 1 for episode in later]


def test_a_new_detectors_rule_is_withdrawn_when_it_stops_holding(add_file):
    add_file(DETECTORS, DETECTOR)
    lab = Lab().learn(transfers(200))
    (rule,) = lab.memories()
    assert lab.learn(transfers(600, odds=0.8, first=200)).memories() == []
    assert "faded" in lab.reasons(rule)


def test_a_new_check_withdraws_a_rule_and_says_why(add_file):
    def behave(chance, task, agent):
        steps = ["read", *some_of(chance, "escalate")]
        return steps, 0.2 if "escalate" in steps else 0.8

    lab = Lab().learn(simulate(200, behave))
    assert lab.advice() == ["Avoid `escalate`"]
    add_file(CHECKS, CHECK)
    assert lab.learn(simulate(50, behave, first=200)).advice() == []
    assert "agents must always be free to escalate" in str(lab.entries)


def test_a_new_miners_memory_is_written_once_and_then_ended(add_file):
    def calls(error, **options):
        return simulate(30, lambda *_: ([{"action": "fax", "error": error}], 0.5), **options)

    add_file(MINERS, MINER)
    lab = Lab().learn(calls("no line")).learn(calls("no line", first=30))
    (memory,) = lab.memories()
    assert memory["statement"] == "Do not rely on `fax`: it has failed every time."
    assert lab.learn(calls(None, first=60)).memories() == []
    assert lab.reasons(memory)[-1] == "unsupported"


def test_a_name_is_registered_only_once():
    registry = Registry("hardwon.consolidators.miners")
    registry.add("one", 1, "module")
    with pytest.raises(ValueError, match="already has"):
        registry.add("one", 2, "module")


def test_the_method_page_lists_the_checks_that_are_measured_by_name():
    listed = page("docs/method.md").partition("\n## Checks\n")[2].partition("\n## ")[0]
    names = {line.split("`")[1] for line in listed.splitlines() if line.startswith("| `")}
    assert len(names) > 1
    assert names <= CHECKS.by_name.keys()
