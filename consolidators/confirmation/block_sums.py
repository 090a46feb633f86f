"""Sums up one block for each hypothesis. A stream's running sums are those of all its blocks.

An episode adds to them by the product of two residuals: that of its behaviour, and that of its
outcome. Only an episode that discovery had not seen does so, though every episode is counted.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from msgspec import msgpack

from hardwon.consolidators.confirmation import segments
from hardwon.consolidators.confirmation.block import Block, Cases, scaled_outcome
from hardwon.consolidators.confirmation.featurise import SERVED, WITH, WITHHELD, WITHOUT
from hardwon.consolidators.stats import Floats, Mask
from hardwon.consolidators.stats.residuals import increments, leave_each_out, residualize
from hardwon.schemas.rule import STEP_ERROR, SUCCESS
from hardwon.schemas.tracking import TrackedHypothesis, Tracking

Part = Literal["source", "side", "agent", "task", "length", "trial"]
"""How the cases are divided. The last two are other comparisons, and are not divided."""

INCREMENTS = ("score", "contrast", "noise")

_BUCKETS = 32  # Agents and tasks can be too many for sums of their own.


class BlockSums(NamedTuple):
    sums: pl.DataFrame
    """A row for each hypothesis, part and key."""
    members: pl.DataFrame
    """A row for each agent and each task, with a column for each hypothesis that it counts for."""

    def to_bytes(self) -> bytes:
        return msgpack.encode([segments.to_bytes(frame) for frame in self])

    @classmethod
    def from_bytes(cls, stored: bytes) -> "BlockSums":
        return cls(*map(segments.from_bytes, msgpack.decode(stored)))


def sum_block(features: pl.DataFrame, tracking: Tracking) -> BlockSums:
    block = Block(features, tracking.directions)
    found = {one.number: block.cases(one) for one in tracking.hypotheses if one.is_summed}
    summed = [one for one in tracking.hypotheses if one.is_summed and len(found[one.number].run)]
    effects, at_like_length = _of_probes(block, tracking, summed, found)
    parts: list[pl.LazyFrame] = []
    members: dict[str, Mask] = {}
    for tracked in summed:
        cases = found[tracked.number]
        own = effects.get(tracked.number)
        own = _of_rule(block, tracked, cases) if own is None else own
        parts += _by_part(block, tracked, cases, own)
        if (other := at_like_length.get(tracked.number)) is not None:
            parts.append(_total(tracked, "length", other))
        if (trial := _of_trial(block, tracked, cases)) is not None:
            parts.append(_total(tracked, "trial", trial))
        members[tracked.column] = np.bincount(cases.run, minlength=len(block.frame)) > 0
    counted = block.frame.select("agent", "task").with_columns(**members)
    by_member = [
        counted.group_by(code=name).agg(pl.col(list(members)).any()).with_columns(of=pl.lit(name))
        for name in ("agent", "task")
    ]
    sums = pl.concat(pl.collect_all(parts), how="diagonal_relaxed") if parts else pl.DataFrame()
    return BlockSums(sums, pl.concat(by_member))


def _of_rule(block: Block, tracked: TrackedHypothesis, cases: Cases) -> Floats:
    """The increments of each case."""
    is_unseen = block.numbers[cases.run] >= tracked.unseen_from
    return _compare(block, tracked, cases, cases.treated, is_unseen)


def _of_trial(block: Block, tracked: TrackedHypothesis, cases: Cases) -> Floats | None:
    """The same for being served the rule, where a hold-out withheld it from other runs."""
    bits = block.bits(tracked)[cases.run]
    if tracked.target == STEP_ERROR or not (bits & WITHHELD).any():
        return None
    return _compare(block, tracked, cases, bits & SERVED > 0, bits & (SERVED | WITHHELD) > 0)


def _compare(
    block: Block, tracked: TrackedHypothesis, cases: Cases, treated: Mask, among: Mask
) -> Floats:
    found = np.zeros((len(INCREMENTS), len(cases.run)))
    if treated[among].any() and not treated[among].all():
        variables = np.array([scaled_outcome(tracked, cases.values[among]), treated[among]])
        (y, x), freedom = block.residualize(cases.run[among], variables)
        found[:, among] = increments(x, y, freedom)
    return found


def _of_probes(
    block: Block, tracking: Tracking, summed: Sequence[TrackedHypothesis], found: dict[int, Cases]
) -> tuple[dict[int, Floats], dict[int, Floats]]:
    """Each probe's increments with all other behaviours and errors held equal, and with length.

    Next to a small effect no confounder is negligible, and discovery's checks cannot see one.
    """
    probes = [one for one in tracking.hypotheses if one.probe]
    lessons = [one for one in tracking.hypotheses if not one.probe and one.target == SUCCESS]
    controls = [block.bits(one) & side > 0 for one in lessons for side in (WITH, WITHOUT)]
    steps = block.frame["steps"].to_numpy().astype(float)
    lengths = [np.log1p(steps), np.log1p(steps) ** 2, steps / max(1.0, steps.max())]
    behaviours, errors = [block.bits(one) & WITH > 0 for one in probes], list(block.errors())
    rows = np.array([block.frame[SUCCESS].to_numpy(), *behaviours, *errors, *controls, *lengths])
    at_controls, at_lengths = len(behaviours) + len(errors), -len(lengths)

    effects: dict[int, Floats] = {}
    at_like_length: dict[int, Floats] = {}
    for group in _with_the_same_cases(block, [one for one in summed if one.probe], found):
        cases = found[group[0].number]
        is_unseen = block.numbers[cases.run] >= group[0].unseen_from
        for one in group:
            effects[one.number] = np.zeros((len(INCREMENTS), len(cases.run)))
        if len(run := cases.run[is_unseen]):
            residuals, freedom = block.residualize(run, rows[:, run])
            y, others = residuals[0], residuals[1:]
            own, outcomes = leave_each_out(others[:at_lengths], y)
            plain = residualize(residuals[: 1 + len(behaviours)], others[at_controls:])
            for one in group:
                place, left = probes.index(one), freedom - len(others)
                effects[one.number][:, is_unseen] = increments(own[place], outcomes[place], left)
                at_like_length[one.number] = increments(plain[1 + place], plain[0], left)
    return effects, at_like_length


def _with_the_same_cases(
    block: Block, probes: Sequence[TrackedHypothesis], found: dict[int, Cases]
) -> Iterator[list[TrackedHypothesis]]:
    groups = defaultdict(list)
    for one in probes:
        run = found[one.number].run
        groups[run.tobytes(), block.numbers[run].searchsorted(one.unseen_from)].append(one)
    return iter(groups.values())


def _by_part(
    block: Block, tracked: TrackedHypothesis, cases: Cases, own: Floats
) -> Iterator[pl.LazyFrame]:
    bits = block.bits(tracked)[cases.run] & (SERVED | WITHHELD)
    table = block.frame.select("number", "time", "agent", "task", "source", SUCCESS)[cases.run]
    rows = table.lazy().with_columns(
        side=pl.Series(bits + np.where(cases.treated, WITH, WITHOUT)),
        total=pl.Series(cases.values),
        agent=pl.col("agent") % _BUCKETS,
        task=pl.col("task") % _BUCKETS,
        **{name: pl.Series(values) for name, values in zip(INCREMENTS, own, strict=True)},
    )
    sums = pl.col("total", SUCCESS, *INCREMENTS).sum(), pl.col("time").max()
    counts = {
        "episodes": pl.col("number").is_first_distinct().sum()
        if tracked.target == STEP_ERROR
        else pl.len(),
        "unseen": (pl.col("number") >= tracked.unseen_from).sum(),
    }
    for part in ("source", "side", *(("agent", "task") if tracked.probe else ())):
        yield (
            rows.group_by(key=part, maintain_order=True)
            .agg(*sums, **counts)
            .with_columns(
                pl.col("key").cast(pl.String), hypothesis=tracked.number, part=pl.lit(part)
            )
        )


def _total(tracked: TrackedHypothesis, part: Part, own: Floats) -> pl.LazyFrame:
    sums = dict(zip(INCREMENTS, own.sum(axis=1).tolist(), strict=True))
    return pl.LazyFrame({"hypothesis": [tracked.number], "part": part, "key": "", **sums})
