import json
import sqlite3
from concurrent.futures import Future
from contextlib import nullcontext
from datetime import UTC, datetime
from functools import partial

import pytest

from hardwon.ops.erase import erasure_of
from hardwon.schemas.job import JobFailure, JobResult, JobStats, Policy, in_this_thread
from hardwon.schemas.messages import Batch, Flush, Row, StreamKey
from hardwon.schemas.tracking import Monitor, Tracking
from hardwon.streams.processor import episode_store, featurising
from hardwon.streams.processor.eraser import is_erased
from hardwon.streams.processor.job_dispatcher import JobDispatcher, JobRunner
from hardwon.streams.processor.partition_processor import PartitionProcessor
from hardwon.streams.state.store import SqliteState

NOW = datetime(2026, 5, 1, tzinfo=UTC)
NO_LEDGER = partial(nullcontext, lambda _: [])


def new_state():
    return SqliteState(sqlite3.connect(":memory:"))


def letters(job):
    return "".join(json.loads(row)["task"] for row in job.rows)


def new_processor(state, run_jobs):
    runner = JobRunner(Policy(), in_this_thread(run_jobs))
    return PartitionProcessor(state, JobDispatcher(runner), NO_LEDGER)


class Jobs:
    def __init__(self):
        self.tasks, self.failing = [], set()

    def __call__(self, jobs):
        self.tasks.append([(job.key.topic, job.numbers[0], letters(job)) for job in jobs])
        return [
            JobFailure(cause="broken")
            if job.key.topic in self.failing
            else JobResult(knowledge=job.knowledge, survey=JobStats())
            for job in jobs
        ]


@pytest.fixture
def jobs():
    return Jobs()


@pytest.fixture
def apply(jobs):
    """Each call has a new processor, as after a restart."""
    state = new_state()
    return lambda *deliveries: new_processor(state, jobs).apply(deliveries, NOW)


def batch(topic, letters, trigger=None, tenant="t"):
    rows = [Row(ord(letter), 0, json.dumps({"task": letter}).encode()) for letter in letters]
    return Batch(key=StreamKey(tenant=tenant, team=None, topic=topic), rows=rows, trigger=trigger)


def test_streams_share_a_task_and_each_job_sees_the_rows_up_to_its_trigger(apply, jobs):
    apply(batch("x", "a", "count"), batch("x", "b", "count"), batch("y", "c", "idle"))
    assert jobs.tasks == [[("x", 0, "a"), ("y", 0, "c")], [("x", 0, "ab")]]


def test_a_replay_adds_no_row_and_runs_no_job(apply, jobs):
    apply(batch("x", "ab", "count"))
    replay = apply(batch("x", "ab", "count"), Flush())
    assert (replay.counters["accepted"], replay.counters["duplicates"]) == (0, 2)
    assert len(jobs.tasks) == 1


def test_a_failed_job_holds_up_no_other_stream_and_is_tried_again(apply, jobs):
    jobs.failing = {"x"}
    output = apply(batch("x", "a", "count"), batch("y", "b", "count"))
    assert (output.counters["jobs"], output.counters["job_failures"]) == (2, 1)
    apply(Flush())
    assert jobs.tasks[-1] == [("x", 0, "a")]


def test_past_the_cap_a_job_gets_the_latest_rows_under_their_own_numbers(apply, jobs, monkeypatch):
    monkeypatch.setattr(episode_store, "MAX_ROWS", 3)
    apply(batch("x", "ab"), batch("x", "cd"), batch("x", "e", "count"), batch("x", "f", "count"))
    assert jobs.tasks == [[("x", 2, "cde")], [("x", 3, "def")]]


def test_a_monitor_that_raises_is_dropped_and_loses_no_row(jobs, monkeypatch, caplog):
    def run_jobs(submitted):
        tracking = Tracking(discovered_at=1, directions=Policy().directions)
        update = {"tracking": tracking, "monitor": Monitor(1, 1, [])}
        return [result.model_copy(update=update) for result in jobs(submitted)]

    monkeypatch.setattr(featurising, "observe", lambda *_: 1 // 0)
    processor = new_processor(new_state(), run_jobs)
    processor.apply([batch("x", "a", "count"), batch("x", "b"), batch("x", "c", "count")], NOW)
    assert jobs.tasks[-1] == [("x", 0, "abc")]
    assert "featurising raised ZeroDivisionError" in caplog.text


def test_a_small_tenant_does_not_wait_for_a_large_one(apply, jobs):
    large = [batch(f"large-{n}", "abcdefghij", "count", tenant="large") for n in range(1_000)]
    apply(*large, batch("small", "abcdefghij", "count", tenant="small"))
    assert len(jobs.tasks) > 10
    assert "small" in [topic for topic, _, _ in jobs.tasks[0]]


def test_a_stream_with_a_long_job_queues_its_input_and_holds_up_no_other(jobs):
    long_job, quick = Future(), in_this_thread(jobs)

    def start(submitted):
        return long_job if submitted[0].key.topic == "large" else quick(submitted)

    dispatcher = JobDispatcher(JobRunner(Policy(), start, slots=2))
    processor = PartitionProcessor(new_state(), dispatcher, NO_LEDGER)
    large = batch("large", map(chr, range(100, 10_100)), "count")
    for position, message in enumerate([large, batch("large", "a"), batch("small", "a", "count")]):
        processor.accept([message], NOW, position)
        dispatcher.work(NOW, wait_seconds=0)
    assert jobs.tasks == [[("small", 0, "a")]]
    assert (processor.unfinished, processor.take_output().counters["accepted"]) == (0, 10_001)

    long_job.set_result([JobFailure(cause="slow")])
    dispatcher.work(NOW, wait_seconds=0)
    assert (processor.unfinished, processor.queued_bytes) == (None, 0)
    assert processor.take_output().counters["accepted"] == 1


def test_a_revoked_partitions_jobs_are_dropped_and_those_that_shared_their_task_run_again(jobs):
    shared = Future()
    tasks = iter([lambda submitted: shared, in_this_thread(jobs)])
    dispatcher = JobDispatcher(JobRunner(Policy(), lambda submitted: next(tasks)(submitted)))
    revoked, kept = (PartitionProcessor(new_state(), dispatcher, NO_LEDGER) for _ in range(2))
    revoked.accept([batch("running", "a", "count")], NOW)
    kept.accept([batch("kept", "b", "count")], NOW)
    dispatcher.work(NOW, wait_seconds=0)
    revoked.accept([batch("waiting", "c", "count")], NOW)

    dispatcher.drop(revoked.scheduler)
    dispatcher.work(NOW, wait_seconds=0)
    assert (shared.cancelled(), jobs.tasks) == (True, [[("kept", 0, "b")]])
    assert (kept.unfinished, dispatcher.is_busy) == (None, False)


def test_an_erasure_waits_for_running_jobs_and_holds_back_what_follows_it():
    running = Future()
    dispatcher = JobDispatcher(JobRunner(Policy(), lambda jobs: running))
    processor = PartitionProcessor(state := new_state(), dispatcher, NO_LEDGER)
    erasure = erasure_of("default", "agent", "nobody", "auditor")
    for position, message in enumerate([batch("one", "a", "count"), erasure, batch("other", "b")]):
        processor.accept([message], NOW, position)
        dispatcher.work(NOW, wait_seconds=0)
    assert (is_erased(state, erasure), processor.take_output().counters["accepted"]) == (False, 1)
    running.set_result([JobFailure(cause="slow")])
    dispatcher.work(NOW, wait_seconds=0)
    assert (is_erased(state, erasure), processor.take_output().counters["accepted"]) == (True, 1)
    assert (processor.unfinished, processor.queued_bytes) == (None, 0)
