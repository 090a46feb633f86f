"""One event came before another: a step that prepares for a step, or one that follows an error."""

from collections.abc import Iterable, Iterator
from itertools import product

import numpy as np

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.detectors.base import Detector, Family, detector, name_of, use_or_avoid
from hardwon.consolidators.features.episode_table import NEVER, EpisodeTable
from hardwon.consolidators.features.moment import Moment
from hardwon.consolidators.features.targets import Target
from hardwon.consolidators.features.vocabulary import Vocabulary, is_comparable
from hardwon.consolidators.formatting import code, quote
from hardwon.consolidators.stats import Mask, Positions
from hardwon.schemas.normalized import NormalizedStep
from hardwon.schemas.predicates import ErrorPredicate, Event, OrderPredicate, StepPredicate
from hardwon.schemas.rule import Hypothesis, Rule

_MAX_STEPS = 25
_MAX_FOR_STEP_ERRORS = 200


@detector
class OrderDetector(Detector[OrderPredicate]):
    type = "order"

    def hypotheses(self, runs: EpisodeTable, target: Target) -> Iterator[Family]:
        def preparations(orders: Iterable[OrderPredicate]) -> list[Hypothesis]:
            """Among the runs that took a step, did another come before it?"""
            return [Hypothesis(when=(o.after,), behaviour=o, target=target.name) for o in orders]

        def recoveries(orders: Iterable[OrderPredicate]) -> list[Hypothesis]:
            """Among the runs that met an error, what came after it?"""
            return [Hypothesis(when=(o.before,), behaviour=o, target=target.name) for o in orders]

        if target.is_maximized:
            pairs, shares = runs.derived(_Pairs), CONFIG.outcome_families
            yield Family("swapped", shares.swapped_steps, preparations(pairs.swapped))
            yield Family("fixed", shares.fixed_steps, preparations(pairs.fixed))
            yield Family("reactions", shares.reactions, recoveries(pairs.reactions))
            yield Family("sequels", shares.sequels, recoveries(pairs.sequels))
        elif target.kind == "step_error":
            pairs, own, most = (
                runs.derived(_Pairs),
                CONFIG.step_error_families,
                _MAX_FOR_STEP_ERRORS,
            )
            failing = runs.derived(Vocabulary).failing_actions
            orders = [*pairs.swapped, *pairs.habitual, *pairs.fixed]
            orders = [order for order in orders if order.after.action in failing]
            yield Family("preparations", own.preparations, preparations(orders[:most]))
            yield Family("reactions", own.reactions, recoveries(pairs.reactions))
            yield Family("sequels", own.sequels, recoveries(pairs.sequels[:most]))

    def find_runs(self, predicate: OrderPredicate, runs: EpisodeTable) -> Mask:
        return runs.first(predicate.before) < runs.last(predicate.after)

    def find_steps(self, predicate: OrderPredicate, runs: EpisodeTable) -> Positions:
        rows, steps = runs.steps_where(predicate.after), runs.steps
        later: Positions = rows[
            steps.position[rows] > runs.first(predicate.before)[steps.run[rows]]
        ]
        return later

    def holds_before(self, predicate: OrderPredicate, moment: Moment) -> bool:
        steps = iter(enumerate(moment.earlier))  # The second search goes on from the first.
        return all(
            any(_is_event(event, place, step) for place, step in steps)
            for event in (predicate.before, predicate.after)
        )

    def describe(self, predicate: OrderPredicate) -> str:
        return f"{name_of(predicate.before)} comes before {name_of(predicate.after)}"

    def advise(self, predicate: OrderPredicate, rule: Rule) -> str:
        place, before, after = _name_pair(predicate.before, predicate.after)
        helps, retry = rule.effect == "helps", StepPredicate(action=predicate.before.action or "")
        if rule.anchor == predicate.before and predicate.after == retry:
            return f"after {before}, {'try' if helps else 'do not try'} it again"
        if rule.anchor == predicate.before:
            return f"{place}after {before}, {use_or_avoid(rule)} {after}"
        if rule.anchor == predicate.after and helps:
            return f"{place}before {after}, use {before}"
        return f"{place}{use_or_avoid(rule)} {before} before {after}"

    def better_move(self, predicate: OrderPredicate, runs: EpisodeTable) -> str | None:
        """For a remedy that is one word of a command, the whole line that runs mostly gave."""
        step, rows = predicate.after, runs.steps_where(predicate)
        if isinstance(predicate.before, ErrorPredicate) and step.contains:
            for line in runs.derived(Vocabulary).lines:
                is_usual = runs.step_mask(line)[rows].sum() > CONFIG.shares.majority * len(rows)
                if is_usual and line.equals != step.contains:
                    return f"most runs used {quote(line.equals)}"
        return None


def is_same_step(step: StepPredicate, other: StepPredicate) -> bool:
    """Whether one is a case of the other. Their order would then only say how long a run was."""
    one, another = (step.contains or "").lower(), (other.contains or "").lower()
    return step.action == other.action and (one in another or another in one)


def _is_event(event: Event, place: int, step: NormalizedStep) -> bool:
    if isinstance(event, ErrorPredicate):
        return event.accepts(step.action, step.error)
    return event.accepts(step.action, step.args) and not (event.first and place)


class _Pairs:
    """The orders that are worth testing, sorted by how likely each is to be a lesson."""

    def __init__(self, runs: EpisodeTable) -> None:
        self.swapped: list[OrderPredicate] = []
        """Two steps that runs take in either order."""
        self.fixed: list[OrderPredicate] = []
        """Two steps that runs take in one order, if they take both."""
        self.habitual: list[OrderPredicate] = []
        """The same, where nearly every run takes the later step."""
        self.reactions: list[OrderPredicate] = []
        """An error, and a step that is far more common after it."""
        self.sequels: list[OrderPredicate] = []
        """An error, and any other step after it."""
        seen, self._min_runs = runs.derived(Vocabulary), CONFIG.estimation.min_runs
        steps = seen.actions[:_MAX_STEPS] + seen.commands
        common = [
            step for step in steps if np.count_nonzero(runs.holds(step)) >= 2 * self._min_runs
        ]
        for before, after in product(steps, common):
            if not is_same_step(before, after):
                self._add_steps(runs, before, after)
        for error, step in product(seen.errors, steps + seen.values[:_MAX_STEPS]):
            self._add_recovery(runs, error, step)

    def _add_steps(self, runs: EpisodeTable, before: StepPredicate, after: StepPredicate) -> None:
        early, late = runs.first(before), runs.first(after)
        has_later, is_swapped = late < NEVER, (late < early) & (early < NEVER)
        if any(is_comparable(early < end, has_later) for end in (runs.last(after), late)):
            unswapped = self.fixed if (~has_later).sum() >= 2 * self._min_runs else self.habitual
            orders = self.swapped if is_swapped.sum() >= self._min_runs else unswapped
            orders.append(OrderPredicate(before=before, after=after))

    def _add_recovery(self, runs: EpisodeTable, error: ErrorPredicate, step: StepPredicate) -> None:
        met, follows = runs.holds(error), runs.first(error) < runs.last(step)
        if follows.sum() >= self._min_runs:
            usual = runs.holds(step)[~met].mean() if not met.all() else 0.0
            is_a_reaction = follows[met].mean() >= CONFIG.candidates.reaction_ratio * usual
            orders = self.reactions if is_a_reaction else self.sequels
            orders.append(OrderPredicate(before=error, after=step))


def _name_pair(before: Event, after: Event) -> tuple[str, str, str]:
    """An opening, and each event's name. Two phrases of one action name that action only once."""
    if not (before.action and before.action == after.action and before.contains and after.contains):
        return "", name_of(before), name_of(after)
    first, second = (
        ("the error " if isinstance(event, ErrorPredicate) else "") + quote(event.contains)
        for event in (before, after)
    )
    return f"in {code(before.action)}, ", first, second
