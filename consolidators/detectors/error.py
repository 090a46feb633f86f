"""A step failed, perhaps with certain words in its error."""

from collections.abc import Iterator

from hardwon.consolidators.detectors.base import Detector, detector
from hardwon.consolidators.features.columns import union
from hardwon.consolidators.features.episode_table import EpisodeTable
from hardwon.consolidators.features.moment import Moment
from hardwon.consolidators.formatting import code, quote
from hardwon.consolidators.stats import Positions
from hardwon.schemas.predicates import ErrorPredicate
from hardwon.schemas.rule import Rule


@detector
class ErrorDetector(Detector[ErrorPredicate]):
    """It has no candidates: an error is the moment of a lesson, and never the advice."""

    type = "error"

    def find_steps(self, predicate: ErrorPredicate, runs: EpisodeTable) -> Positions:
        return union(
            column.containing(predicate.contains or "")
            for action, column in runs.steps.errors.items()
            if predicate.action in (None, action)
        )

    def holds_before(self, predicate: ErrorPredicate, moment: Moment) -> bool:
        return any(predicate.accepts(s.action, s.error) for s in moment.earlier if s.error)

    def name(self, predicate: ErrorPredicate) -> str:
        error = f"the error {quote(predicate.contains)}" if predicate.contains else "an error"
        return f"{error} from {code(predicate.action)}" if predicate.action else error

    def describe(self, predicate: ErrorPredicate) -> str:
        return f"there is {self.name(predicate)}"

    def advise(self, predicate: ErrorPredicate, rule: Rule) -> str:
        if not (predicate.action and predicate.contains):
            return super().advise(predicate, rule)
        action, error = code(predicate.action), quote(predicate.contains)
        return f"write each {action} so as not to draw the error {error}"

    def concepts(self, predicate: ErrorPredicate) -> Iterator[str]:
        if predicate.action:
            yield f"tool:{predicate.action}"
        if predicate.contains:
            yield f"error:{predicate.contains.lower()}"
