"""Matches runs to procedures and to kinds of task, and detects when a procedure starts to fail."""

import re
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import compress, pairwise

import numpy as np
from xxhash import xxh3_64_hexdigest

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.features.episode_table import EpisodeTable
from hardwon.consolidators.features.step_table import word_with
from hardwon.consolidators.stats import Mask
from hardwon.consolidators.stats.changepoint import fall_from_rate, scan_threshold
from hardwon.schemas.normalized import NormalizedEpisode
from hardwon.schemas.state import Procedure

MAX_TASK_PREFIX = 500

# What differs between two tasks of one kind: quoted values, numbers, addresses and names.
_TASK_SPECIFICS = re.compile(
    r"""(?<!\w)'[^']*'|"[^"]*"|""" + word_with(r"\d@/_") + r"|(?<=\w )[A-Z][\w-]*(?: [A-Z][\w-]*)*"
)

Verbs = tuple[str, ...]


class StepSequences:
    """The sequence of steps that each run took, and the kinds of its task."""

    def __init__(self, runs: EpisodeTable) -> None:
        self.runs = runs

    @cached_property
    def kinds(self) -> list[list[str]]:
        return [task_kinds(episode) for episode in self.runs.episodes]

    @cached_property
    def taken(self) -> list[Verbs]:
        """The verbs of each run's steps that did not fail."""
        steps = self.runs.steps
        verbs = tuple(compress(steps.verbs, (~steps.failed).tolist()))
        ends = np.bincount(steps.run[~steps.failed], minlength=len(self.runs)).cumsum().tolist()
        return [verbs[start:end] for start, end in pairwise([0, *ends])]

    def of_kinds(self, kinds: Sequence[str] | None) -> Mask:
        """Select the runs of any of these kinds of task. None means every kind."""
        if kinds is None:
            return np.ones(len(self.runs), dtype=bool)
        wanted = set(kinds)
        return np.array([not wanted.isdisjoint(of_run) for of_run in self.kinds], dtype=bool)

    def attempts(self, procedure: Procedure) -> Mask:
        """Select the runs that followed the procedure to its end, or until a step of it failed."""
        attempts = self.of_kinds(procedure.kinds)
        for run in np.flatnonzero(attempts).tolist():
            attempts[run] = self.is_attempt(run, procedure.verbs)
        return attempts

    def labelled_since(self, row: int) -> Mask:
        """Select the runs from this row on that have an outcome."""
        runs = self.runs
        labelled: Mask = (runs.succeeded | runs.failed) & (runs.row_numbers >= row)
        return labelled

    def is_attempt(self, run: int, verbs: Sequence[str]) -> bool:
        steps, done = self.runs.steps, len(match_positions(self.taken[run], verbs))
        if done == len(verbs):
            return True
        return any(steps.failed[at] and steps.verbs[at] == verbs[done] for at in steps.of_run(run))


def task_kinds(episode: NormalizedEpisode) -> list[str]:
    """Return the episode's kinds of task: its `task_id`, and a hash of its task's template."""
    kinds = [f"id:{episode.task_id}"] if episode.task_id else []
    return [*kinds, _kind_of_text(episode.task[:MAX_TASK_PREFIX])] if episode.task else kinds


@lru_cache(maxsize=4096)
def _kind_of_text(text: str) -> str:
    return f"text:{xxh3_64_hexdigest(task_template(text).lower().encode())}"


def task_template(text: str) -> str:
    return " ".join(_TASK_SPECIFICS.sub("…", text).split())


def match_positions(path: Sequence[str], verbs: Sequence[str]) -> list[int]:
    """Return the positions at which a path takes the verbs in order, for as far as it does."""
    positions: list[int] = []
    for position, verb in enumerate(path):
        if len(positions) < len(verbs) and verb == verbs[len(positions)]:
            positions.append(position)
    return positions


def failure_change_point(succeeded: Mask, rate: float) -> int | None:
    """Return the place from which attempts fail too often for a skill with this success rate."""
    limits, drift = CONFIG.skills, CONFIG.drift
    rate = min(max(rate, limits.min_success_rate), limits.max_assumed_success_rate)
    fall = fall_from_rate(
        succeeded.astype(float), rate, drift.recent_runs, drift.min_spread, drift.min_fallen_runs
    )
    is_sure = fall.z >= scan_threshold(len(succeeded), drift.false_alarm)
    is_large = fall.size >= CONFIG.shares.substantial * (rate - limits.failing_rate)
    return fall.place if is_sure and is_large else None
