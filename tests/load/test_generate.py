import gzip
import json
import time
from collections import Counter
from statistics import mean

import pytest

from hardwon.load import fleet
from hardwon.load.fleet import Fleet, Traffic, paced


def generated(**traffic):
    return [json.loads(record.value) for record in Fleet(Traffic(**traffic)).records()]


def test_the_seed_decides_every_byte(hardwon, tmp_path):
    files = [tmp_path / name for name in ("one.jsonl.gz", "same.jsonl", "other.jsonl")]
    for path, seed in zip(files, (1, 1, 2), strict=True):
        hardwon("load", "generate", path, "--episodes", 50, "--seed", seed)
    one, same, other = (path.read_bytes() for path in files)
    assert gzip.decompress(one) == same != other


def test_a_realistic_fleet_has_many_tools_long_results_and_errors():
    episodes = generated(episodes=300, topics=1, realistic=True)
    steps = [step for episode in episodes for step in episode["steps"]]
    assert len({step["action"] for step in steps}) > 50
    assert max(len(str(step.get("result"))) for step in steps) > 4_000
    assert len({step.get("error") for step in steps}) > 100


def test_traffic_has_the_shape_that_was_asked_for():
    episodes = generated(episodes=2_000, topics=6, tenants=3, agents=5, hot=0.8, size=3_000)
    (_, hottest), *others = Counter(episode["topic"] for episode in episodes).most_common()
    assert (hottest / 2_000, len(others)) == (pytest.approx(0.8, abs=0.03), 5)
    assert [len({e[field] for e in episodes}) for field in ("tenant", "agent")] == [3, 5]
    sizes = (len(json.dumps(episode, separators=",:")) for episode in episodes)
    assert mean(sizes) == pytest.approx(3_000, rel=0.05)


def test_late_episodes_come_out_of_order_and_none_is_missing():
    times = [episode["time"] for episode in generated(episodes=500, topics=1, late=0.2)]
    assert times != sorted(times)
    assert len(set(times)) == 500


def test_learn_counts_what_the_generator_says_it_sent(hardwon, tmp_path):
    path, shares = tmp_path / "fleet.jsonl", ["--duplicates", "--late-outcomes", "--bad"]
    flags = ["--episodes", 300, "--topics", 30, *(x for flag in shares for x in (flag, 0.1))]
    sent = hardwon("load", "generate", path, *flags, "--json").summary
    learned = hardwon("learn", path, "--json", status=1).summary
    assert min(sent["duplicates"], sent["outcomes"], sent["bad"]) > 10
    assert (learned["accepted"], learned["duplicates"], learned["rejected"]) == (
        300 + sent["outcomes"],
        sent["duplicates"],
        sent["bad"],
    )


def test_drift_reverses_a_planted_rule():
    steady, drifting = (Fleet(Traffic(episodes=20, topics=1, drift=drift)) for drift in (0, 1))
    for each in (steady, drifting):
        list(each.records())
    assert drifting.topic(0)[1].planted[0].effect == -steady.topic(0)[1].planted[0].effect


def test_bursts_are_faster_and_keep_the_mean_rate(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(fleet.time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(fleet.time, "sleep", lambda seconds: clock.append(clock.pop() + seconds))
    times = [time.monotonic() for _ in paced(range(201), rate=10, burst=5)]
    assert [times[n] for n in (50, 100, 150, 200)] == pytest.approx([1, 10, 11, 20])


@pytest.mark.parametrize(
    "flags", [["--burst", 2], ["--tenants", 11], ["--bad", "nan"], ["x", "--kafka"]]
)
def test_invalid_flags_are_refused(hardwon, flags):
    assert hardwon("load", "generate", *flags, status=2).out == ""
