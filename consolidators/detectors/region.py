"""The agent attended to a region of an image, known by its label or by its visual concept."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.detectors.base import Detector, Family, detector, hypotheses_of
from hardwon.consolidators.features.episode_table import EpisodeTable
from hardwon.consolidators.features.personal_values import copies_a_personal_value
from hardwon.consolidators.features.targets import Target
from hardwon.consolidators.formatting import quote
from hardwon.consolidators.stats import Mask
from hardwon.schemas.predicates import RegionPredicate
from hardwon.schemas.rule import Rule

_MAX_LABELS = 60


@detector
class RegionDetector(Detector[RegionPredicate]):
    type = "region"

    def candidates(self, runs: EpisodeTable) -> Iterator[RegionPredicate]:
        """The common labels, and the visual concepts that no single label stands for."""
        labels, labels_of = Counter[str](), defaultdict(list)
        for region, concept in zip(runs.regions.all, runs.regions.concepts, strict=True):
            labels.update([region.label] if region.label else [])
            labels_of[concept].append(region.label)
        least = CONFIG.estimation.min_runs
        for label, count in labels.most_common(_MAX_LABELS):
            if count >= least:
                yield RegionPredicate(label=label)
        for concept, own in labels_of.items():
            if concept and len(own) - max(map(own.count, {*own} - {None}), default=0) >= least:
                yield RegionPredicate(concept=concept)

    def hypotheses(self, runs: EpisodeTable, target: Target) -> Iterator[Family]:
        if target.is_maximized:
            found = [r for r in self.candidates(runs) if not copies_a_personal_value(runs, r)]
            share = CONFIG.outcome_families.actions
            yield Family("actions", share, hypotheses_of(found, target), by_subgroup=True)

    def find_runs(self, predicate: RegionPredicate, runs: EpisodeTable) -> Mask:
        return runs.regions.holds(predicate)

    def find_comparable(self, predicate: RegionPredicate, runs: EpisodeTable) -> Mask:
        return runs.regions.can_tell(predicate)

    def name(self, predicate: RegionPredicate) -> str:
        return f"the region {quote(predicate.label) if predicate.label else predicate.concept}"

    def describe(self, predicate: RegionPredicate) -> str:
        if container := predicate.within or predicate.outside:
            return f"it lies {'inside' if predicate.within else 'outside'} {quote(container)}"
        return f"the agent attends to {self.name(predicate)}"

    def advise(self, predicate: RegionPredicate, rule: Rule) -> str:
        return f"{'look at' if rule.effect == 'helps' else 'beware of'} {self.name(predicate)}"

    def concepts(self, predicate: RegionPredicate) -> Iterator[str]:
        labels = predicate.label, predicate.within, predicate.outside
        yield from (f"region:{label}" for label in labels if label)
        if predicate.concept:
            yield f"visual:{predicate.concept}"
