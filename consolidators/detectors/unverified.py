"""The run ends with a change unverified: the step that usually follows it never came."""

from collections.abc import Iterator
from functools import lru_cache

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.detectors.base import detector
from hardwon.consolidators.detectors.trajectory import MIN_RUNS, Pattern, TrajectoryDetector
from hardwon.consolidators.features.episode_table import EpisodeTable
from hardwon.consolidators.features.moment import FINISH, Feature, Moment, only_at
from hardwon.consolidators.features.moment_table import Clause, one_of
from hardwon.consolidators.features.step_table import command_of
from hardwon.consolidators.features.vocabulary import finishing_action
from hardwon.consolidators.formatting import code, quote
from hardwon.schemas.moment_predicates import UnverifiedPredicate
from hardwon.schemas.rule import Rule

_STEPS_READ = 200
_MAX_VERBS = 12

_Verb = tuple[str, str | None]
"""An action and, in a catch-all tool, its command."""


@detector
class UnverifiedDetector(TrajectoryDetector[UnverifiedPredicate]):
    type = "unverified"

    @only_at(FINISH)
    def read(self, moment: Moment) -> tuple[Feature, ...]:
        if moment.action is not None:
            return ()
        steps = moment.earlier[: -_STEPS_READ - 1 : -1]
        # A test that fails has still been run, but a change that failed has changed nothing.
        verbs = [((step.action, command_of(step)), step.error is None) for step in steps]
        return _features(tuple(dict.fromkeys(verbs)))

    def candidates(self, runs: EpisodeTable) -> Iterator[UnverifiedPredicate]:
        """Pairs whose order says more than that the later step is taken at all."""
        moments, finish = runs.moments, runs.derived(finishing_action)
        used = moments.values(self.read, ("used",))
        for _, verbs in moments.common(self.read, "changed", 2 * MIN_RUNS):
            for change in verbs[:_MAX_VERBS]:
                changed = set(moments.values(self.read, ("changed",))[change].tolist())
                for check, rows in moments.values(self.read, ("followed", change)).items():
                    is_usual = len(rows) >= CONFIG.trajectories.verified_share * len(changed)
                    if not is_usual or check[0] == finish:
                        continue
                    too_early = len(changed.intersection(used[check].tolist())) - len(rows)
                    is_its_sequel = len(rows) >= CONFIG.shares.nearly_all * len(used[check])
                    is_optional = len(changed) <= CONFIG.shares.most * len(runs)
                    if too_early >= MIN_RUNS or (is_its_sequel and is_optional):
                        yield UnverifiedPredicate(
                            action=change[0],
                            command=change[1],
                            check=check[0],
                            check_command=check[1],
                        )

    def targets(self, predicate: UnverifiedPredicate) -> tuple[str, ...]:
        return ("outcome",)

    def pattern(self, predicate: UnverifiedPredicate) -> Pattern:
        change, check = _verbs_of(predicate)
        unverified = Clause(("followed", change), (check,), "none_of")
        return Pattern((one_of(("changed",), change),), (unverified,))

    def describe(self, predicate: UnverifiedPredicate) -> str:
        change, check = map(_name, _verbs_of(predicate))
        return f"the run ends with no {check} after its last {change}"

    def advise(self, predicate: UnverifiedPredicate, rule: Rule) -> str:
        change, check = map(_name, _verbs_of(predicate))
        return f"after your last {change}, use {check} before you finish"

    def concepts(self, predicate: UnverifiedPredicate) -> list[str]:
        return [f"tool:{predicate.action}", f"tool:{predicate.check}"]


@lru_cache(maxsize=1024)
def _features(latest_first: tuple[tuple[_Verb, bool], ...]) -> tuple[Feature, ...]:
    features: list[Feature] = []
    later: dict[_Verb, None] = {}
    for verb, went_through in latest_first:
        if went_through:
            features.append((("changed",), verb))
            features += [(("followed", verb), other) for other in later if other != verb]
        later[verb] = None
    return (*features, *((("used",), verb) for verb in later))


def _verbs_of(predicate: UnverifiedPredicate) -> tuple[_Verb, _Verb]:
    return (predicate.action, predicate.command), (predicate.check, predicate.check_command)


def _name(verb: _Verb) -> str:
    action, command = verb
    return f"{quote(command)} in {code(action)}" if command else code(action)
