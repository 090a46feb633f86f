"""The check protocol, and its registry. docs/extending.md shows how to add one."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal, get_args

from hardwon.consolidators.features.targets import TargetKind
from hardwon.consolidators.registry import Registry
from hardwon.consolidators.rules.findings import Finding

Passes = Callable[[Finding, float], bool]
"""Whether a finding passes. The number is the log e-value that the finding had to clear."""

Stage = Literal["advice", "confounding", "replication"]
"""In the order in which they run: could an agent use it, is it real, and is it widely seen?"""

ALL_TARGETS: tuple[TargetKind, ...] = get_args(TargetKind)
MAXIMIZED: tuple[TargetKind, ...] = ("outcome", "gain")


@dataclass(frozen=True)
class Check:
    """One way in which a strong average can still be bad advice."""

    passes: Passes
    reason: str
    """Why a finding that fails is no lesson. Users read it, as a doubt or in a marker."""
    targets: Collection[TargetKind]
    stage: Stage
    is_in_sums: bool
    """Whether running sums make this test in its place, for an effect too small for a sample."""

    @property
    def is_provisional(self) -> bool:
        """Whether more episodes could lift its veto, so that the finding waits as a candidate."""
        return self.stage == "replication"


CHECKS = Registry[Check](__name__.rpartition(".")[0])


def check(
    reason: str,
    targets: Collection[TargetKind] = ALL_TARGETS,
    stage: Stage = "advice",
    is_in_sums: bool = False,
) -> Callable[[Passes], Passes]:
    """A decorator that registers a function as a check, under the function's name."""

    def register(passes: Passes) -> Passes:
        CHECKS.add(
            passes.__name__, Check(passes, reason, targets, stage, is_in_sums), passes.__module__
        )
        return passes

    return register


def first_veto(finding: Finding, threshold: float, has_running_sums: bool = False) -> Check | None:
    """The first check that the finding fails, or None if it passes them all."""
    applying = (one for one in CHECKS if finding.sample.target.kind in one.targets)
    applying = (one for one in applying if not (has_running_sums and one.is_in_sums))
    in_order = sorted(applying, key=lambda one: get_args(Stage).index(one.stage))
    return next((one for one in in_order if not one.passes(finding, threshold)), None)
