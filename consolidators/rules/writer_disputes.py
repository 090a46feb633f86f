"""Keeps one writer from ending or changing a rule that the other writers' runs still support."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.features.targets import Sample
from hardwon.consolidators.rules.checks.replication import shortfall_z
from hardwon.consolidators.rules.comparison import Comparisons
from hardwon.consolidators.rules.conditions import Conditions
from hardwon.consolidators.rules.findings import estimate_fully
from hardwon.consolidators.rules.results import Lesson, Withdrawal
from hardwon.consolidators.rules.revalidation import is_unchanged, revalidate
from hardwon.consolidators.stats import Mask
from hardwon.schemas.state import MemoryState

_MAX_DISSENTERS = 2


def revalidate_across_writers(
    comparisons: Comparisons, conditions: Conditions, held: MemoryState
) -> Lesson | Withdrawal | None:
    """As `revalidate`. But where one writer alone makes the difference, the others' runs decide."""
    verdict = revalidate(comparisons, conditions, held)
    if verdict is None or not comparisons.runs.writers.are_several or is_unchanged(verdict, held):
        return verdict
    for name, own in _dissenters(comparisons, held):
        rest = comparisons.without(own)
        if not _overrules(verdict, held, rest.sample):
            continue
        theirs = revalidate(rest, conditions, held)
        if isinstance(theirs, Lesson) and _overrules(verdict, held, rest.sample, theirs):
            return replace(theirs, disputed_by=name)
        # With this many followers, a fall among them would have shown.
        followers = rest.sample.count_runs(_followers(held, rest.sample))
        if theirs is None and followers >= CONFIG.drift.min_followers:
            return None
    return verdict


def _dissenters(comparisons: Comparisons, held: MemoryState) -> Iterator[tuple[str, Mask]]:
    """The writers whose runs fall furthest short of the rule's effect, and those that sent most."""
    runs, sample, weights = comparisons.runs, comparisons.sample, []
    if finding := estimate_fully(comparisons, held.rule, held.since):
        scores, contrasts = finding.comparison.sums_by(np.arange(len(runs)), finding.treated)
        weights.append(abs(finding.estimate.effect) * contrasts - held.rule.sign * scores)
    # Where a fleet obeys, a fall among the followers is all that can speak against a rule.
    if (followers := _followers(held, sample)).any():
        falls = sample.scaled_outcome[followers].mean() - sample.scaled_outcome[followers]
        weights.append(np.bincount(sample.run[followers], falls, len(runs)).astype(float))
    seen = set()
    for by in (*weights, np.ones(len(runs))):
        for name, own in runs.writers.heaviest(by, _MAX_DISSENTERS):
            if own.tobytes() not in seen:
                seen.add(own.tobytes())
                yield name, own


def _overrules(
    verdict: Lesson | Withdrawal, held: MemoryState, rest: Sample, theirs: Lesson | None = None
) -> bool:
    """Whether a verdict takes from the other writers what their runs, or their own verdict, hold.

    An exception that leaves out only the dissenter's runs does not. Nor does a change point that
    the others' runs show as well, though they are too few to show it by themselves.
    """
    rule, since = (theirs.finding.rule, theirs.finding.since) if theirs else (held.rule, held.since)
    population = rest.population(rule, since)
    change = verdict.finding.since if isinstance(verdict, Lesson) else verdict.since
    if change and change > since:
        early, late = population & (rest.rows < change), population & (rest.rows >= change)
        return shortfall_z(rest, rest.follows(rule), early, late) < CONFIG.z.clear
    if isinstance(verdict, Withdrawal):
        return True
    return bool((population != rest.population(verdict.finding.rule, verdict.finding.since)).any())


def _followers(held: MemoryState, sample: Sample) -> Mask:
    return sample.population(held.rule, held.since) & sample.follows(held.rule)
