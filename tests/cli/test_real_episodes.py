"""Every command on public runs of real agents. Skipped where those are absent."""

import pytest


@pytest.mark.parametrize(
    ("name", "least_rules"), [("office", 3), ("sql", 3), ("airline", 1), ("coding", 0)]
)
def test_learn_list_recall_and_explain(hardwon, real_episodes, name, least_rules):
    *lessons, summary = hardwon("learn", real_episodes(name), "--json").lines
    assert summary["accepted"] == summary["read"] > 0
    assert len(lessons) >= least_rules
    assert hardwon("list", "--json").lines == lessons
    assert not any(lesson["statement"].startswith("Avoid `cancel") for lesson in lessons)
    for lesson in lessons[:3]:
        advice = lesson["statement"].partition(": ")[0]
        assert lesson in hardwon("recall", advice, "--json").lines
        (story,) = hardwon("explain", lesson["id"], "--json").lines
        assert {e["id"] for e in story["episodes"]} >= set(lesson["provenance"]["episodes"])
    assert hardwon("learn", real_episodes(name), "--json").lines[:-1] == lessons
