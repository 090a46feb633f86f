"""Vetoes findings that are true, but that an agent could not use or would gain nothing by."""

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.detectors.order import is_same_step
from hardwon.consolidators.features.targets import Sample, metrics_of
from hardwon.consolidators.rules.checks.base import MAXIMIZED, check
from hardwon.consolidators.rules.comparison import Comparison
from hardwon.consolidators.rules.findings import Finding
from hardwon.schemas.predicates import ErrorPredicate, OrderPredicate, StepPredicate
from hardwon.schemas.rule import SCORE, SUCCESS


@check("the difference is too small to act on", targets=("gain", "cost"))
def small_saving(finding: Finding, threshold: float) -> bool:
    usual = abs(float(finding.sample.values[finding.population].mean()))
    difference = abs(finding.estimate.effect * finding.sample.unit)
    return difference >= CONFIG.checks.min_metric_share * usual


@check("it comes with failure, or with a loss that matters more", targets=("gain", "cost"))
def greater_loss(finding: Finding, threshold: float) -> bool:
    """Outcomes matter more than any metric, and a gain that a setting names more than a cost."""
    runs, is_a_cost = finding.runs, finding.sample.target.kind == "cost"
    gains = [name for name in metrics_of(runs) if runs.directions.of_metric(name) == 1]
    for target in (SUCCESS, SCORE, *(gains if is_a_cost else ())):
        sample = Sample(runs, target)
        if (population := finding.population & sample.known).any():
            estimate = Comparison(sample, population).estimate(finding.treated)
            if finding.rule.sign * estimate.z <= -CONFIG.z.agreeing:
                return False
    return True


@check("it only shows that failing runs are longer", targets=MAXIMIZED)
def repeated_step(finding: Finding, threshold: float) -> bool:
    order = finding.rule.behaviour
    return not (
        isinstance(order, OrderPredicate)
        and isinstance(order.before, StepPredicate)
        and isinstance(order.after, StepPredicate)
        and is_same_step(order.before, order.after)
    )


@check("it names an error, and not the step that draws it or mends it", targets=MAXIMIZED)
def bare_error(finding: Finding, threshold: float) -> bool:
    return not isinstance(finding.rule.behaviour, ErrorPredicate)


@check("the step does as much without that error or later step", targets=MAXIMIZED)
def needless_order(finding: Finding, threshold: float) -> bool:
    """An order may only say that the step was taken at all, which is a plainer rule."""
    rule = finding.rule
    if rule.anchor is None or rule.treatment is None:
        return True
    took_it = finding.runs.holds(rule.treatment)
    if (took_it & finding.untreated).sum() >= CONFIG.estimation.min_runs:
        return finding.is_clear_in(finding.given(took_it)) or finding.is_a_remedy
    everywhere = finding.sample.population(rule.regardless_of(rule.anchor), finding.since)
    elsewhere = everywhere & ~finding.population
    there = finding.comparisons.estimate(elsewhere, took_it).times(rule.sign)
    is_weaker = there.effect < CONFIG.shares.substantial * finding.benefit.effect
    return not there.is_known or (is_weaker and finding.benefit.minus(there).z >= CONFIG.z.sure)


@check("it only shows that the action was taken at all", targets=MAXIMIZED, is_in_sums=True)
def needless_argument(finding: Finding, threshold: float) -> bool:
    step = finding.rule.behaviour
    if not (isinstance(step, StepPredicate) and step.is_about_an_argument):
        return True
    return finding.is_clear_in(finding.given(finding.runs.holds(StepPredicate(action=step.action))))
