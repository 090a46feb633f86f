"""What the search for rules concludes, before any of it is written."""

from collections import Counter
from dataclasses import dataclass, field

from hardwon.consolidators.rules.findings import Finding
from hardwon.consolidators.rules.sign_flips import SignFlip
from hardwon.consolidators.stats.estimate import Estimate
from hardwon.schemas.memory import Pitfall, Prediction
from hardwon.schemas.state import MemoryState


@dataclass(eq=False)
class Lesson:
    """A finding that is to be a rule, or with a `doubt`, a candidate."""

    finding: Finding
    threshold: float
    """The log e-value that it had to have."""
    held: MemoryState | None = None
    """The memory that it continues."""
    reverses: MemoryState | None = None
    restores: MemoryState | None = None
    """The withdrawn memory that it brings back."""
    doubt: str | None = None
    pitfall: Pitfall | None = None
    predicts: list[Prediction] = field(default_factory=list)
    disputed_by: str | None = None
    """The writer whose runs were left out, since they alone speak against it."""


@dataclass(frozen=True)
class Withdrawal:
    reason: str
    detail: str
    successor: object = None
    """The lesson, the sign flip or the warning that takes its place, if any."""
    since: int | None = None
    """The row from which the rule has not held, where there is one."""


@dataclass(frozen=True)
class Confirmed:
    """What the running sums say of a held rule."""

    benefit: Estimate
    is_small: bool
    """Whether they alone have shown it, since its effect is too small for a sample to."""
    withdrawal: Withdrawal | None


@dataclass
class SearchResult:
    """A held rule that is in none of these cannot be tested today, and stays as it is."""

    lessons: list[Lesson] = field(default_factory=list)
    flips: list[SignFlip] = field(default_factory=list)
    withdrawn: dict[str, Withdrawal] = field(default_factory=dict)
    compared: int = 0
    checked: Counter[str] = field(default_factory=Counter)
    """How many findings passed the checks, and how many did not for each reason."""
    detectable_effect: float | None = None
