"""The evidence test: what the outcomes say to a question, and how much they must say."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hardwon.consolidators.comparison import LEAST_RUNS, Comparison, Comparisons, Estimate
from hardwon.consolidators.runs import Mask, Runs
from hardwon.schemas.memory import Evidence, Side
from hardwon.schemas.rule import ErrorPredicate, Question, Rule

FALSE_DISCOVERY_BUDGET = 0.05
"""The chance, at most, that a stream in which nothing matters ever gets a rule."""

_LEAST_EFFECT = 0.05


@dataclass(frozen=True, eq=False)
class Finding:
    rule: Rule
    since: int
    comparison: Comparison
    taken: Mask
    """The runs of the rule's population that had the behaviour."""
    estimate: Estimate

    @property
    def not_taken(self) -> Mask:
        return self.comparison.among & ~self.taken

    @property
    def is_a_remedy(self) -> bool:
        """Whether it is about what to do after an error."""
        return any(isinstance(condition, ErrorPredicate) for condition in self.rule.when)

    def is_backed_by(self, estimate: Estimate, bar: float) -> bool:
        return self.rule.sign * estimate.effect >= _LEAST_EFFECT and estimate.strength >= bar


def bar_for(questions: int, share: float) -> float:
    """The strength that a finding needs, when it is one of this many that were tried."""
    return math.log(max(1, questions) / (FALSE_DISCOVERY_BUDGET * share))


def answer(
    comparisons: Comparisons, questions: Sequence[Question], since: int = 0
) -> list[Finding]:
    """Answer those questions that have enough like runs on both sides."""
    runs = comparisons.runs
    by_comparison: defaultdict[Comparison, list[tuple[Question, Mask]]] = defaultdict(list)
    for question in questions:
        among = runs.population(question, since)
        taken = among & runs.holds(question.behaviour)
        if LEAST_RUNS <= taken.sum() <= among.sum() - LEAST_RUNS:
            by_comparison[comparisons.among(among)].append((question, taken))
    findings = []
    for comparison, asked in by_comparison.items():
        estimates = comparison.estimates([taken for _, taken in asked])
        for (question, taken), estimate in zip(asked, estimates, strict=True):
            if math.isfinite(estimate.error):
                rule = question.answered("helps" if estimate.effect > 0 else "hurts")
                findings.append(Finding(rule, since, comparison, taken, estimate))
    return findings


def evidence_of(runs: Runs, finding: Finding) -> Evidence:
    among = finding.comparison.among

    def side(members: Mask) -> Side:
        return Side(episodes=int(members.sum()), successes=int(runs.success[members].sum()))

    def points(difference: float) -> float:
        # A linear model can overshoot what a difference of two chances can be.
        return round(max(-1.0, min(1.0, difference)), 3)

    low, high = finding.estimate.interval
    return Evidence(
        with_=side(finding.taken),
        without=side(finding.not_taken),
        effect=points(finding.estimate.effect),
        interval=(points(low), points(high)),
        adjusted_for=finding.comparison.adjusted_for,
        agents=len(np.unique(runs.agents[among])),
        tasks=len(np.unique(runs.tasks[among])),
    )
