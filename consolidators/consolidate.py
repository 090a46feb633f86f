"""One consolidation: a pure function from a stream's rows and beliefs to its next beliefs."""

import traceback
from collections.abc import Sequence

from hardwon.consolidators.comparison import Comparisons
from hardwon.consolidators.folding import fold_outcomes
from hardwon.consolidators.mining import mine
from hardwon.consolidators.prompt import request_if_due
from hardwon.consolidators.reconciling import reconcile
from hardwon.consolidators.runs import Runs
from hardwon.consolidators.versions import Versions
from hardwon.schemas.job import Job, JobFailure, JobResult, Survey


def consolidate(job: Job) -> JobResult:
    episodes = fold_outcomes(job.rows, job.first_row)
    runs = Runs(episodes)
    verdicts = mine(Comparisons(runs), job.beliefs)
    latest_event = max((episode.time or job.now for _, episode in episodes), default=job.now)
    versions = Versions(job.key, job.now, latest_event)
    beliefs = reconcile(runs, job.beliefs, verdicts, versions)
    request = request_if_due(job, runs, beliefs)
    if request:
        beliefs.reflected_at = job.first_row + len(job.rows)
    successes = int(runs.success.sum())
    survey = Survey(
        rows=len(job.rows),
        episodes=len(episodes),
        successes=successes,
        failures=len(runs) - successes,
        compared=verdicts.compared,
    )
    return JobResult(beliefs=beliefs, entries=versions.entries, survey=survey, request=request)


def consolidate_each(jobs: Sequence[Job]) -> list[JobResult | JobFailure]:
    """A job that raises would raise again, so it is reported and must not halt other streams."""
    results: list[JobResult | JobFailure] = []
    for job in jobs:
        try:
            results.append(consolidate(job))
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            cause = f"{type(error).__name__} in {frame.name}, line {frame.lineno}"
            results.append(JobFailure(cause=cause))
    return results
