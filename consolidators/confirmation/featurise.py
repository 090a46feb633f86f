"""Turns episodes into features: a few numbers each, which outlast the episodes' own text."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from msgspec import json, structs
from xxhash import xxh3_64_intdigest, xxh32_intdigest

from hardwon.consolidators.features.episode_table import EpisodeTable
from hardwon.consolidators.features.retry_bursts import signature_of
from hardwon.consolidators.features.targets import Sample, sample_of
from hardwon.consolidators.skills.procedures import StepSequences
from hardwon.consolidators.stats import Floats, Mask, Positions
from hardwon.schemas.messages import StreamKey
from hardwon.schemas.normalized import NormalizedEpisode
from hardwon.schemas.predicates import canonical
from hardwon.schemas.rule import SCORE, SUCCESS
from hardwon.schemas.state import Procedure
from hardwon.schemas.tracking import TrackedHypothesis, Tracking

Columns = dict[str, list[Any]]
"""Features by name, with a value for each episode. `segments.py` has their types."""

WITH, WITHOUT, SERVED, WITHHELD = 1, 2, 4, 8
"""The bits of a hypothesis's column. A run can have steps both with a behaviour and without."""
OUTCOMES = (SUCCESS, SCORE)
"""The targets that can arrive late or be corrected, and so are read from an episode's header."""
ERROR_BITS = 16

_MAX_SCORES = 20


class Side(NamedTuple):
    runs: Mask
    values: Floats
    """Each run's mean of the target, over its cases on this side. It may be NaN."""


class Featuriser:
    """Each hypothesis is evaluated only once, for both the features and the monitor."""

    def __init__(self, runs: EpisodeTable) -> None:
        self.runs = runs
        self._samples: dict[str, Sample] = {}
        self._sides: dict[int, tuple[Side, Side]] = {}

    def sample(self, target: str) -> Sample:
        if target not in self._samples:
            self._samples[target] = sample_of(self.runs, target)
        return self._samples[target]

    def sides(self, tracked: TrackedHypothesis) -> tuple[Side, Side]:
        """The runs in its scope that show its behaviour, and those that do not."""
        if tracked.number not in self._sides:
            sample, subject = self.sample(tracked.target), tracked.subject
            if isinstance(subject, Procedure):
                scope = treated = self.runs.derived(StepSequences).attempts(subject)
            else:
                scope, treated = sample.in_scope(subject), sample.treated(subject)
            sides = _side(sample, scope & treated), _side(sample, scope & ~treated)
            self._sides[tracked.number] = sides
        return self._sides[tracked.number]

    def of_hypotheses(self, hypotheses: Iterable[TrackedHypothesis]) -> Columns:
        columns: Columns = {"number": self.runs.row_numbers.tolist()}
        for tracked in (one for one in hypotheses if not isinstance(one.subject, Procedure)):
            treated, untreated = self.sides(tracked)
            bits = WITH * treated.runs + WITHOUT * untreated.runs
            if tracked.memory:
                served, withheld = self.runs.served(tracked.memory)
                bits += SERVED * served + WITHHELD * withheld
            columns[tracked.column] = bits.tolist()
            if tracked.is_summed and tracked.target not in OUTCOMES:
                columns[f"{tracked.column}.with"] = treated.values.tolist()
                columns[f"{tracked.column}.without"] = untreated.values.tolist()
        return columns

    def of_episodes(self, key: StreamKey, tracking: Tracking) -> Columns:
        """The features that do not depend on any hypothesis."""
        runs, episodes = self.runs, self.runs.episodes
        columns: Columns = {
            "number": runs.row_numbers.tolist(),
            "identity": [key.identity_of(episode.id) for episode in episodes],
            "time": [t.timestamp() if (t := e.effective_time) else 0.0 for e in episodes],
            "agent": [hash_of(episode.agent or "") for episode in episodes],
            "task": [hash_of(task) if (task := e.task_id or e.task) else None for e in episodes],
            "signature": [signature_of(episode) for episode in episodes],
            "header": [header_of(episode) for episode in episodes],
            "steps": runs.steps.lengths.tolist(),
            "errors": _error_bits(runs).tolist(),
        }
        for name, cuts in tracking.context.items():
            columns[f"context.{hash_of(name):x}"] = _classes(runs, name, cuts).tolist()
        return columns


def hash_of(text: str) -> int:
    return xxh3_64_intdigest(text.encode(errors="replace"))


def header_of(episode: NormalizedEpisode) -> str:
    """The JSON of an episode with only what a correction of its outcome needs."""
    outcome = episode.outcome
    if outcome and (outcome.note or len(outcome.scores) > _MAX_SCORES):
        scores = dict(list(outcome.scores.items())[:_MAX_SCORES])
        outcome = structs.replace(outcome, note=None, scores=scores)
    header = NormalizedEpisode(team=episode.team, writer=episode.writer, outcome=outcome)
    return json.encode(header).decode()


def _side(sample: Sample, cases: Mask) -> Side:
    if sample.target.kind != "step_error":
        return Side(cases, np.where(cases, sample.values, np.nan))
    runs, size = sample.run[cases], len(sample.runs)
    counts, sums = (np.bincount(runs, part, size) for part in (None, sample.values[cases]))
    return Side(counts > 0, np.where(counts > 0, sums / np.maximum(counts, 1), np.nan))


def _error_bits(runs: EpisodeTable) -> Positions:
    """For each run, a bit for each tool that failed in it. Tools may share a bit."""
    steps, bits = runs.steps, np.zeros(len(runs), dtype=np.int64)
    of_action = np.array([1 << hash_of(a) % ERROR_BITS for a in steps.actions.values], np.int64)
    np.bitwise_or.at(bits, steps.run[steps.failed], of_action[steps.actions.codes[steps.failed]])
    return bits


def _classes(runs: EpisodeTable, key: str, cuts: list[float]) -> Positions:
    """A short code for each run's value, which many other values share. It is 0 for none."""
    column, classes = runs.context(key), np.zeros(len(runs), dtype=np.int64)
    if cuts:
        is_a_number = ~np.isnan(column.numbers)
        classes[column.places[is_a_number]] = 1 + np.searchsorted(cuts, column.numbers[is_a_number])
    else:
        codes = [
            xxh32_intdigest(canonical(v).encode(errors="replace")) >> 16 for v in column.values
        ]
        classes[column.places] = np.array(codes, dtype=np.int64)[column.codes]
    return classes
