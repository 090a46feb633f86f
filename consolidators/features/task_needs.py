"""Finds the words of a task that say whether its runs use a step. No outcome is read."""

import math

import numpy as np

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.features import ngrams
from hardwon.consolidators.features.episode_table import EpisodeTable
from hardwon.consolidators.features.personal_values import copies_a_personal_value
from hardwon.consolidators.features.vocabulary import Vocabulary, is_whole_word
from hardwon.consolidators.stats import Mask
from hardwon.schemas.predicates import StepPredicate, TaskPredicate

_MAX_PHRASES = 80
_MAX_STEPS = 60
_PHRASES_FOR_A_STEP = 2


def task_phrases(runs: EpisodeTable) -> list[TaskPredicate]:
    """The words and pairs of words that the most tasks share."""
    each = np.arange(len(runs))
    found, read = ngrams.recurring_in_sample(runs, runs.field("task"), each, _MAX_PHRASES)
    runs.field("task").search(found)
    phrases = {TaskPredicate(contains=phrase): holders for phrase, holders in found.items()}
    return [p for p, holders in phrases.items() if is_whole_word(holders, runs.holds(p)[read])]


def task_needs(runs: EpisodeTable) -> dict[StepPredicate, list[TaskPredicate]]:
    """For each step that belongs to some tasks, the phrases that best pick those tasks out."""
    phrases = [p for p in runs.derived(task_phrases) if not runs.holds(p).all()]
    if not phrases:
        return {}
    seen, needs = runs.derived(Vocabulary), {}
    have = np.array([_of_tasks(runs, runs.holds(phrase)) for phrase in phrases])
    for step in (*seen.actions, *seen.commands)[:_MAX_STEPS]:
        use = _of_tasks(runs, runs.holds(step))
        both, inside = (have & use).sum(1), have.sum(1)
        share_outside = (use.sum() - both) / np.maximum(1, len(use) - inside)
        # Where each task is run once, a task that skips the step is no sign that it is needless.
        is_telling = share_outside * inside <= CONFIG.shares.negligible * both
        if runs.task_count < len(runs) / 2:
            is_telling &= both >= CONFIG.subgroups.task_need_share * inside
        surprise = {
            phrases[n]: -_log_hypergeometric(len(use), use.sum(), inside[n], both[n])
            for n in np.flatnonzero(is_telling & (both >= CONFIG.candidates.min_tasks))
        }
        least = math.log(len(phrases) / CONFIG.subgroups.budget)
        ranked = sorted((p for p in surprise if surprise[p] >= least), key=lambda p: -surprise[p])
        if best := [
            p for p in ranked[:_PHRASES_FOR_A_STEP] if not copies_a_personal_value(runs, p)
        ]:
            needs[step] = best
    return needs


def _of_tasks(runs: EpisodeTable, of_runs: Mask) -> Mask:
    """The tasks in which more than a stray run is among these."""
    shares = np.bincount(runs.tasks, of_runs) / np.bincount(runs.tasks)
    has_some: Mask = shares > 1 - CONFIG.shares.most
    return has_some


def _log_hypergeometric(tasks: int, users: int, inside: int, both: int) -> float:
    """The log chance that just so many of the users fall inside, if the phrase says nothing."""

    def log_choose(n: int, k: int) -> float:
        return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)

    ways = log_choose(inside, both) + log_choose(tasks - inside, users - both)
    return round(ways - log_choose(tasks, users), 6)
