"""One consolidation: a pure function from a stream's episodes and state to its next state.

A job that may not discover only confirms the held rules. Otherwise, for each group of like tasks,
it builds the features, applies people's decisions and the LLM's replies, runs every miner, and
reconciles their drafts with what the stream already holds.
"""

import gc
import time
import traceback
from collections.abc import Sequence
from copy import deepcopy
from functools import partial

from hardwon.consolidators.confirmation.tracker import Tracker, confirm_only
from hardwon.consolidators.deadline import DeadlineExceeded, deadline
from hardwon.consolidators.erasure.rederive import rederive
from hardwon.consolidators.features.episode_table import EpisodeTable, read_episodes
from hardwon.consolidators.features.retry_bursts import Numbered, without_retry_bursts
from hardwon.consolidators.investigation.planner import has_work_left, next_request
from hardwon.consolidators.investigation.registration import Registrar
from hardwon.consolidators.memories.metric_directions import misdirected
from hardwon.consolidators.memories.personal_values import withdraw_personal_rules
from hardwon.consolidators.memories.provenance import cited_by, keep_experiences
from hardwon.consolidators.memories.reconcile import Drafts, reconcile
from hardwon.consolidators.memories.review_decisions import apply_reviews
from hardwon.consolidators.memories.versions import Versions
from hardwon.consolidators.miners.base import MINERS, MinerInput
from hardwon.consolidators.pooling.citations import drop_taken_ids, note_cited_topics
from hardwon.consolidators.pooling.sample import pooled_episodes, rows_for_pool
from hardwon.consolidators.reflection.extraction_requests import extraction_requests
from hardwon.consolidators.reflection.replies import ReplyProcessor
from hardwon.consolidators.topic_clustering import cluster_episodes
from hardwon.consolidators.visual.clustering import cluster_regions
from hardwon.consolidators.visual.embeddings import embed_new_images
from hardwon.schemas.images import ImageEmbedding
from hardwon.schemas.job import Job, JobFailure, JobResult, JobStats
from hardwon.schemas.normalized import NormalizedEpisode
from hardwon.schemas.state import GroupState, LearnedState

_CHANGED_IN_PLACE = ("glosses", "reading", "investigation")


def consolidate_each(jobs: Sequence[Job]) -> list[JobResult | JobFailure]:
    """Runs some jobs in turn. One that raises or overruns is reported, and stops no other."""
    # A job makes millions of objects that all live to its end, and collecting meanwhile is waste.
    gc.disable()
    try:
        return [_run(job) for job in jobs]
    finally:
        gc.enable()


def consolidate(job: Job) -> JobResult:
    if not job.may_discover:
        return confirm_only(job)
    before = job.knowledge
    numbered = read_episodes(zip(job.numbers, job.rows, strict=True), job.policy.directions)
    if job.key.is_a_pool:
        numbered = pooled_episodes(numbered)
        drop_taken_ids(job.key, numbered, before.cited_topics)
    latest_event = max((e.effective_time or job.now for _, e in numbered), default=job.now)
    applied = {"inbox": [], "proposed": [], "words": {}, "rejudged": False}
    result = JobResult(
        knowledge=before.model_copy(update=applied),
        survey=JobStats(rows=len(job.rows)),
    )
    if job.key.topic:
        result.for_pool, result.knowledge.pooled = rows_for_pool(job.key, numbered, before.pooled)
    embeddings = embed_new_images(job, (episode for _, episode in numbered), result)
    groups: list[tuple[GroupState, list[Numbered] | None]]
    if job.key.topic is None:
        groups = list(cluster_episodes(numbered, result.knowledge))
    else:
        groups = [(before.groups[0] if before.groups else GroupState(), numbered)]
    result.knowledge.groups, result.knowledge.cited, result.knowledge.examples_only = [], {}, []
    for stored, members in groups:
        versions = Versions(job.key, stored.group, job.now, latest_event)
        group = apply_reviews(stored, before.words, versions)
        if members is None:
            for state in group.live:
                versions.withdraw(state.memory, [], "regrouped", "its tasks joined other groups")
        elif members or misdirected(group, job.policy.directions, before.rejudged):
            # Nothing tells which group a new episode is of, and a pool gets few episodes.
            tracker = Tracker(job, result, is_on=len(groups) == 1 and not job.key.is_a_pool)
            _consolidate_group(job, group, members, embeddings, versions, tracker, result)
        else:
            result.knowledge.groups.append(group.model_copy(update={"visuals": []}))
        result.entries += versions.entries
    if job.key.is_a_pool:
        note_cited_topics(job.key, numbered, result.knowledge)
    return result


def _consolidate_group(
    job: Job,
    before: GroupState,
    numbered: list[Numbered],
    embeddings: dict[str, ImageEmbedding],
    versions: Versions,
    tracker: Tracker,
    result: JobResult,
) -> None:
    """Adds what comes of one group to the result."""
    episodes = [episode for _, episode in numbered]
    runs = EpisodeTable(without_retry_bursts(numbered), job.policy.directions)
    copies = {name: deepcopy(getattr(before, name)) for name in _CHANGED_IN_PLACE}
    group, stats = before.model_copy(update=copies), _stats_of(job, numbered, runs)
    # With no vision model, visual concepts stay as they are. An erasure must reach them even so.
    if has_visual_concepts := bool(embeddings or (job.losses and group.visuals)):
        cluster_regions(runs.regions, embeddings, group, job.key)
    stats.unseen_regions = runs.regions.count_unseen()
    inbox = [reply for reply in job.knowledge.inbox if reply.shown.group == before.number]
    replies = ReplyProcessor(group, episodes, runs, versions)
    replies.apply(inbox)
    Registrar(group, episodes, runs, replies.counts).apply(inbox, job.knowledge.proposed)
    group.investigation.has_news |= replies.has_new_lessons
    withdraw_personal_rules(group, runs, versions)
    if tracker.confirmation:
        group.live = tracker.confirmation.since_their_changes(group.live)

    void = misdirected(group, job.policy.directions, job.knowledge.rejudged)
    observed = Drafts(list(replies.observations.live.values()), replies.observations.endings)
    images = job.viewing.at_hand if job.viewing else set()
    window = [pair for pair in numbered if pair[0] >= job.first_row]
    is_whole = len(window) == len(numbered) == len(runs)
    given = MinerInput(
        *(runs, group, versions, void, observed, images, has_visual_concepts, job.members),
        confirmation=tracker.confirmation,
        first_row=job.first_row,
        window=runs if is_whole else EpisodeTable(window, job.policy.directions),
        drafted=[],
        stats=stats,
        counts=result.counts,
    )
    miners = [m for m in MINERS if not job.key.is_a_pool or (m.pools and runs.is_pooled)]
    for miner in sorted(miners, key=lambda miner: miner.order):
        given.drafted.append(miner.mine(given))
    confirm, needs_approval = partial(tracker.confirm, runs, group), job.policy.requires_approval
    group = reconcile(group, given.drafted, void, runs, versions, needs_approval, confirm)

    stated = {statement.source.episode or "" for statement in replies.statements}
    _cite(job, group, stated, episodes, versions, result.knowledge)
    result.knowledge.groups.append(group)
    result.statements += replies.statements
    written = {entry.memory_id for entry in versions.entries}
    unchanged = sum(state.memory.id not in written for state in group.live)
    result.counts += [("proposals", *counted) for counted in replies.counts.items()]
    result.counts.append(("unwritten", "unchanged", unchanged))
    if job.policy.may_reflect and not job.key.is_a_pool:
        result.requests += filter(None, [next_request(job, numbered, runs, group)])
        result.is_unfinished |= has_work_left(job, numbered, group)
    if job.policy.may_extract and not job.losses:
        result.requests += extraction_requests(job, numbered, group)
    result.survey = _combined(result.survey, stats, group.group)
    tracker.finish(group)


def _cite(
    job: Job,
    group: GroupState,
    stated: set[str],
    episodes: list[NormalizedEpisode],
    versions: Versions,
    learned: LearnedState,
) -> None:
    """Keeps the cited episodes as Experiences, and notes them in `learned`."""
    written, were_examples = job.knowledge.cited, set(job.knowledge.examples_only)
    by_lessons = stated | cited_by([state.memory for state in group.live if state.is_a_lesson])
    wanted = stated | cited_by([state.memory for state in group.live])
    examples = ((wanted - written.keys()) | were_examples) - by_lessons
    cited = keep_experiences(
        episodes, wanted, written, versions, examples, were_examples - examples
    )
    learned.cited |= cited
    learned.examples_only += sorted(examples & cited.keys())


def _stats_of(job: Job, numbered: list[Numbered], runs: EpisodeTable) -> JobStats:
    return JobStats(
        rows=len(job.rows),
        episodes=len(numbered),
        retries=len(numbered) - len(runs),
        with_steps=int((runs.steps.lengths + runs.regions.counts > 0).sum()),
        with_statements=sum(bool(e.facts or e.decisions) for _, e in numbered),
        successes=int(runs.succeeded.sum()),
        failures=int(runs.failed.sum()),
        undirected_metrics=runs.undirected_metrics,
        undirected_scores=runs.undirected_scores,
    )


def _combined(so_far: JobStats, new: JobStats, group: str | None) -> JobStats:
    """The counts of the largest group, with the names of all."""
    return max(so_far, new, key=lambda stats: stats.episodes).model_copy(
        update={
            "groups": so_far.groups | ({group: new.episodes} if group else {}),
            "undirected_metrics": sorted({*so_far.undirected_metrics, *new.undirected_metrics}),
            "undirected_scores": sorted({*so_far.undirected_scores, *new.undirected_scores}),
        }
    )


def _run(job: Job) -> JobResult | JobFailure:
    if not job.losses:
        return _consolidate_or_fail(job) if job.may_mine else _apply_only_reviews(job)
    unmined = JobFailure(cause="the stream is not mined")
    return rederive(job, job.losses, _consolidate_or_fail if job.may_mine else lambda _: unmined)


def _apply_only_reviews(job: Job) -> JobResult:
    learned = job.knowledge.model_copy(update={"words": {}, "groups": []})
    result = JobResult(knowledge=learned, survey=JobStats())
    for group in job.knowledge.groups:
        versions = Versions(job.key, group.group, job.now, job.now)
        learned.groups.append(apply_reviews(group, job.knowledge.words, versions))
        result.entries += versions.entries
    return result


def _consolidate_or_fail(job: Job) -> JobResult | JobFailure:
    began = time.perf_counter()
    try:
        with deadline(job.time_limit, may_exit=job.is_isolated):
            result = consolidate(job)
    except DeadlineExceeded:
        is_final = not job.is_hurried or job.time_limit < job.usual_seconds
        cause = f"its job was not done after {job.time_limit:g} s"
        return JobFailure(kind="deadline" if is_final else "slow", cause=cause)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return JobFailure(cause=f"{type(error).__name__} in {frame.name}, line {frame.lineno}")
    result.seconds = time.perf_counter() - began
    return result
