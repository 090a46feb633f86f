"""One consolidation: a pure function from a stream's rows and beliefs to its next beliefs."""

import gc
import traceback
from collections.abc import Sequence

from hardwon.consolidators.mining import mine
from hardwon.consolidators.prompt import request_if_due
from hardwon.consolidators.skills.convergence import find_routines
from hardwon.consolidators.skills.procedures import Paths
from hardwon.consolidators.tables.folding import fold_outcomes
from hardwon.consolidators.tables.runs import Runs
from hardwon.consolidators.tables.storms import without_storms
from hardwon.consolidators.watching import start_watch
from hardwon.consolidators.writing.citing import keep_experiences
from hardwon.consolidators.writing.reconciling import reconcile, with_approvals
from hardwon.consolidators.writing.versions import Versions
from hardwon.schemas.job import Job, JobFailure, JobResult, Survey


def consolidate(job: Job) -> JobResult:
    numbered = fold_outcomes(job.rows, job.first_row)
    episodes, rows = [episode for _, episode in numbered], job.first_row + len(job.rows)
    runs = Runs(without_storms(numbered))
    paths, held = Paths(runs), with_approvals(job.beliefs)
    verdicts = mine(runs, held)
    routines = find_routines(paths, held)
    latest_event = max((episode.time or job.now for episode in episodes), default=job.now)
    versions = Versions(job.key, job.now, latest_event)
    beliefs = reconcile(job, paths, verdicts, routines, versions)
    keep_experiences(episodes, beliefs, versions)
    request = request_if_due(job, runs, beliefs)
    if request:
        beliefs.reflected_at = rows
    survey = Survey(
        rows=len(job.rows),
        episodes=len(episodes),
        retries=len(episodes) - len(runs),
        with_steps=int((runs.steps.lengths > 0).sum()),
        successes=int(runs.succeeded.sum()),
        failures=int(runs.failed.sum()),
        compared=verdicts.compared,
        least_visible=verdicts.least_visible,
    )
    watch = start_watch(paths, beliefs.live, rows)
    return JobResult(
        beliefs=beliefs, entries=versions.entries, survey=survey, request=request, watch=watch
    )


def consolidate_each(jobs: Sequence[Job]) -> list[JobResult | JobFailure]:
    """A job that raises would raise again, so it is reported and must not halt other streams."""
    # A job makes millions of objects that all live to its end, and collecting meanwhile is waste.
    gc.disable()
    try:
        return [_consolidate_or_fail(job) for job in jobs]
    finally:
        gc.enable()


def _consolidate_or_fail(job: Job) -> JobResult | JobFailure:
    try:
        return consolidate(job)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return JobFailure(cause=f"{type(error).__name__} in {frame.name}, line {frame.lineno}")
