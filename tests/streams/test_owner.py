import sqlite3
from datetime import UTC, datetime

import pytest

from hardwon.schemas.job import Consolidator, JobFailure, JobResult, Policy, Survey, Watch
from hardwon.schemas.stream import Batch, Flush, Row, StreamKey
from hardwon.streams import owner as owner_module
from hardwon.streams.owner import Owner
from hardwon.streams.state import SqliteState

NOW = datetime(2026, 5, 1, tzinfo=UTC)


class Jobs:
    def __init__(self):
        self.rounds, self.failing = [], set()

    def __call__(self, jobs):
        self.rounds.append([(job.key.topic, job.first_row, job.rows) for job in jobs])
        return [
            JobFailure(cause="broken")
            if job.key.topic in self.failing
            else JobResult(beliefs=job.beliefs, entries=[], survey=Survey(), request=None)
            for job in jobs
        ]


@pytest.fixture
def jobs():
    return Jobs()


@pytest.fixture
def apply(jobs):
    """Each call has a new owner, as after a restart."""
    state = SqliteState(sqlite3.connect(":memory:"))
    consolidator = Consolidator(jobs, observe=lambda watch, rows: None, policy=Policy())
    return lambda *deliveries: Owner(state, consolidator).apply(deliveries, NOW)


def batch(topic, letters, trigger=None):
    rows = [Row(ord(letter), 0, letter) for letter in letters]
    return Batch(key=StreamKey(tenant="t", team=None, topic=topic), rows=rows, trigger=trigger)


def test_streams_share_a_round_and_each_job_sees_the_rows_up_to_its_trigger(apply, jobs):
    apply(batch("x", "a", "count"), batch("x", "b", "count"), batch("y", "c", "idle"))
    assert jobs.rounds == [[("x", 0, ["a"]), ("y", 0, ["c"])], [("x", 0, ["a", "b"])]]


def test_a_replay_adds_no_row_and_runs_no_job(apply, jobs):
    apply(batch("x", "ab", "count"))
    replay = apply(batch("x", "ab", "count"), Flush())
    assert (replay.tally["accepted"], replay.tally["duplicates"], len(jobs.rounds)) == (0, 2, 1)


def test_a_failed_job_holds_up_no_other_stream_and_is_tried_again(apply, jobs):
    jobs.failing = {"x"}
    output = apply(batch("x", "a", "count"), batch("y", "b", "count"))
    assert (output.tally["jobs"], output.tally["job_failures"]) == (2, 1)
    apply(Flush())
    assert jobs.rounds[-1] == [("x", 0, ["a"])]


def test_past_the_cap_a_job_gets_the_latest_rows_under_their_own_numbers(apply, jobs, monkeypatch):
    monkeypatch.setattr(owner_module, "MOST_ROWS", 3)
    apply(batch("x", "ab"), batch("x", "cd"), batch("x", "e", "count"), batch("x", "f", "count"))
    assert jobs.rounds == [[("x", 2, list("cde"))], [("x", 3, list("def"))]]


def test_a_watch_that_raises_is_dropped_and_loses_no_row(jobs):
    def run_jobs(asked):
        watch = Watch(rows=0, threshold=1, sentinels=[])
        return [result.model_copy(update={"watch": watch}) for result in jobs(asked)]

    consolidator = Consolidator(run_jobs, observe=lambda watch, rows: 1 // 0, policy=Policy())
    owner = Owner(SqliteState(sqlite3.connect(":memory:")), consolidator)
    owner.apply([batch("x", "a", "count"), batch("x", "b"), batch("x", "c", "count")], NOW)
    assert jobs.rounds[-1] == [("x", 0, list("abc"))]
