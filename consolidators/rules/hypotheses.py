"""Collects the detectors' hypotheses, and divides the false-discovery budget among them."""

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.detectors.base import DETECTORS, Family
from hardwon.consolidators.features.episode_table import EpisodeTable
from hardwon.consolidators.features.personal_values import is_about_a_person
from hardwon.consolidators.features.targets import Sample, metrics_of, sample_of
from hardwon.schemas.predicates import CustomPredicate
from hardwon.schemas.rule import SCORE, STEP_ERROR, STEPS, SUCCESS


def budgeted_samples(runs: EpisodeTable, held_targets: list[str]) -> list[tuple[Sample, float]]:
    """Each target that varies, or that a held rule is about, with its part of the budget.

    The most important comes first, and a lesson is filed under the first that it bears on.
    """
    budget, others = CONFIG.budget, [*metrics_of(runs), STEPS]
    shares = {SUCCESS: budget.success, SCORE: budget.score, STEP_ERROR: budget.step_error}
    shares |= dict.fromkeys(others, budget.steps_and_metrics / len(others))
    shares |= {target: budget.rare_metric for target in held_targets if target not in shares}
    samples = (sample_of(runs, t) for t in shares if not (runs.is_pooled and t == STEPS))
    measured = [s for s in samples if s.varies or s.target.name in held_targets]
    total = sum(shares[sample.target.name] for sample in measured)
    return [(s, shares[s.target.name] / total * budget.false_discovery) for s in measured]


def families_for(sample: Sample) -> list[Family]:
    """Every detector's hypotheses about one target, the family with the largest share first.

    If the shares of those that have any add up to more than 1, all are scaled down.
    """
    pooled: dict[str, Family] = {}
    for detector in DETECTORS:
        for family in detector.hypotheses(sample.runs, sample.target):
            # The built-in detectors leave personal values out themselves.
            pooled.setdefault(family.name, family._replace(hypotheses=[])).hypotheses.extend(
                hypothesis
                for hypothesis in family.hypotheses
                if not isinstance(hypothesis.behaviour, CustomPredicate)
                or not is_about_a_person(sample.runs, hypothesis)
            )
    tested = [family for family in pooled.values() if family.hypotheses]
    total = max(1.0, round(sum(f.share * (1 + f.by_subgroup) for f in tested), 6))
    families = (family._replace(share=family.share / total) for family in tested)
    return sorted(families, key=lambda family: -family.share)
