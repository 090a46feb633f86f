"""What the running sums of all a stream's blocks say of one hypothesis."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import polars as pl
from msgspec import json

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.confirmation.block_sums import INCREMENTS, BlockSums, Part
from hardwon.consolidators.confirmation.featurise import SERVED, WITH, WITHHELD, WITHOUT
from hardwon.consolidators.formatting import rounded
from hardwon.consolidators.memories.provenance import Origin, summary_of
from hardwon.consolidators.rules.holdout_trials import Experiment
from hardwon.consolidators.stats import Floats, Mask
from hardwon.consolidators.stats.changepoint import clearest_fall
from hardwon.consolidators.stats.estimate import Estimate
from hardwon.consolidators.stats.evalues import confidence_radius
from hardwon.consolidators.stats.residuals import estimate_from
from hardwon.schemas.memory import Side, Usage
from hardwon.schemas.rule import STEP_ERROR, SUCCESS
from hardwon.schemas.tracking import BLOCK_ROWS, TrackedHypothesis

_LIMITS = CONFIG.confirmation

_read_source = lru_cache(maxsize=1_024)(json.Decoder(Origin).decode)


class RunningSums:
    def __init__(self, blocks: Mapping[int, BlockSums]) -> None:
        self._blocks = blocks = dict(sorted(blocks.items()))
        found = [own.sums.with_columns(block=n) for n, own in blocks.items() if len(own.sums)]
        sums = pl.concat(found, how="diagonal_relaxed") if found else None
        self._sums = {} if sums is None else sums.partition_by("hypothesis", as_dict=True)

    def of(self, tracked: TrackedHypothesis) -> "RunningEvidence | None":
        """None if no episode counts for it."""
        if (sums := self._sums.get((tracked.number,))) is None:
            return None
        sums = sums.filter(pl.col("block") >= tracked.since // BLOCK_ROWS)
        return RunningEvidence(tracked, sums) if len(sums) else None

    def breadth(self, tracked: TrackedHypothesis) -> dict[str, int]:
        """How many agents and how many tasks count for it."""
        members = pl.concat(
            own.members.lazy().filter(tracked.column).select("of", "code")
            for number, own in self._blocks.items()
            if number >= tracked.since // BLOCK_ROWS and tracked.column in own.members.columns
        )
        counts = members.group_by("of").agg(pl.col("code").n_unique()).collect()
        return {f"{name}s": count for name, count in counts.iter_rows()}


class RunningEvidence:
    """Effects are on the scale of a rate, and come from the episodes that discovery did not see."""

    def __init__(self, tracked: TrackedHypothesis, sums: pl.DataFrame) -> None:
        self.tracked = tracked
        self._parts = {part: rows for (part,), rows in sums.group_by("part", maintain_order=True)}
        self._by_source = self._parts["source"]
        self._increments = _increments_in(self._by_source)
        self._block = self._by_source["block"].to_numpy()

    @cached_property
    def estimate(self) -> Estimate:
        """UNKNOWN until there are enough such episodes."""
        return _estimate(self._increments)

    @property
    def episodes(self) -> int:
        return int(self._by_source["episodes"].sum())

    @property
    def is_mostly_unseen(self) -> bool:
        return bool(self._by_source["unseen"].sum() >= CONFIG.shares.majority * self.episodes)

    def side(self, *bits: int, without: int = 0) -> Side:
        """The counts of the cases that have all of these bits."""
        rows = [
            r for r in self._sides if all(r["key"] & b for b in bits) and not r["key"] & without
        ]
        count, total, won = (sum(row[n] for row in rows) for n in ("episodes", "total", SUCCESS))
        if self.tracked.target in (SUCCESS, STEP_ERROR):
            return Side(episodes=count, successes=round(total))
        return Side(episodes=count, successes=round(won), mean=rounded(total / max(1, count)))

    def in_own_unit(self, estimate: Estimate) -> tuple[float, tuple[float, float]]:
        """The effect with its 95% confidence sequence, which holds however often it is read."""

        def convert(difference: float) -> float:
            if self.tracked.target in (SUCCESS, STEP_ERROR):
                return round(max(-1.0, min(1.0, difference)), 4)
            return rounded(difference * self.tracked.unit)

        low, high = sorted(map(convert, bounds_of(estimate)))
        return convert(estimate.effect), (low, high)

    def sources(self) -> dict[str, Any]:
        """The fields of a `Provenance` that sum up its episodes."""
        until = datetime.fromtimestamp(self._by_source["time"].to_numpy().max(), UTC)
        counts = Counter[Origin]()
        for key, episodes in self._by_source.select("key", "episodes").drop_nulls().iter_rows():
            counts[_read_source(key)] += episodes
        return summary_of(counts, until)

    def experiment(self) -> Experiment | None:
        """None if no run in its scope was served it."""
        served, withheld = self.side(SERVED), self.side(WITHHELD, without=SERVED)
        if not served.episodes or self.tracked.target == STEP_ERROR:
            return None
        follows = WITH if self.tracked.rule.effect == "helps" else WITHOUT
        usage, uptake = Usage(served=served, followed=self.side(SERVED, follows).episodes), 0.0
        if withheld.episodes:
            unprompted = self.side(WITHHELD, follows, without=SERVED).episodes / withheld.episodes
            usage.withheld, uptake = withheld, usage.followed / served.episodes - unprompted
        if (gain := self.in_comparison("trial", CONFIG.estimation.min_contrast)).is_known:
            usage.effect, usage.interval = self.in_own_unit(gain)
        return Experiment(usage, gain, uptake)

    def in_comparison(self, part: Part, min_contrast: float = _LIMITS.min_contrast) -> Estimate:
        rows = self._parts.get(part, self._by_source.clear())
        return estimate_from(_increments_in(rows).sum(axis=0), min_contrast)

    def without_each_group(self) -> Iterator[Estimate]:
        """Its effect without each writer, agent and bucket of tasks, if others are left."""
        yield from (_estimate(self._increments[rest]) for rest in self._without_each_writer())
        for part in ("agent", "task"):
            groups = self._parts[part].group_by("key").agg(pl.col("episodes", *INCREMENTS).sum())
            sums, episodes = _increments_in(groups), groups["episodes"].to_numpy()
            has_others = episodes < (1 - CONFIG.checks.stray_share) * episodes.sum()
            for own in sums[has_others]:
                yield estimate_from(sums.sum(axis=0) - own, _LIMITS.min_contrast)

    def is_below(self, least: float) -> bool:
        """Whether the rule surely gains less than this, whichever writer is left out."""
        sign = self.tracked.rule.sign
        parts = self._increments, *(self._increments[r] for r in self._without_each_writer())
        estimates = (_estimate(part).times(sign) for part in parts)
        return all(one.is_known and bounds_of(one)[1] < least for one in estimates)

    def change_point(self) -> int | None:
        """The first row of the block from which the effect has clearly been another."""
        if (block := self._changed_block(np.ones(len(self._block), dtype=bool))) is None:
            return None
        is_shared = all(self._changed_block(rest) for rest in self._without_each_writer())
        return block * BLOCK_ROWS if is_shared else None

    def _changed_block(self, among: Mask) -> int | None:
        scores, contrasts, variances = (
            np.bincount(self._block[among] - self._block[0], part).astype(float)
            for part in self._increments[among].T
        )
        if contrasts.sum() < 2 * (least := _LIMITS.min_contrast_of_a_change):
            return None
        spread = float(np.sqrt(variances.sum() / contrasts.sum()))
        falls = (clearest_fall(s * scores, contrasts, spread, least) for s in (1, -1))
        fall = max(falls, key=lambda fall: fall.z)
        is_large = fall.size >= CONFIG.shares.negligible * abs(scores.sum() / contrasts.sum())
        return int(self._block[0]) + fall.place if fall.z >= _LIMITS.change_z and is_large else None

    def _without_each_writer(self) -> Iterator[Mask]:
        """As in discovery, the operator and a grader that judges nearly every run are trusted."""
        episodes = self._by_source["episodes"].to_numpy()
        senders, judges = (
            np.array([writer.name if writer else "" for writer in writers])
            for writers in zip(*((s.sender, s.judge) for s in self._sources), strict=True)
        )
        for name in sorted({*senders, *judges} - {""}):
            is_a_grader = (
                episodes[judges == name].sum() >= CONFIG.shares.nearly_all * episodes.sum()
            )
            rest = (senders != name) & ((judges != name) | is_a_grader)
            if episodes[rest].sum() >= CONFIG.estimation.min_runs:
                yield rest

    @cached_property
    def _sources(self) -> list[Origin]:
        """Rare sources have no key, and count as one that has no name."""
        return [_read_source(key) if key else Origin() for key in self._by_source["key"]]

    @cached_property
    def _sides(self) -> list[dict[str, Any]]:
        sides = self._parts["side"].group_by(pl.col("key").cast(pl.Int64))
        return sides.agg(pl.col("episodes", "total", SUCCESS).sum()).sort("key").to_dicts()


def bounds_of(estimate: Estimate) -> tuple[float, float]:
    """The 95% confidence sequence of a known estimate."""
    radius = confidence_radius(estimate.error, _LIMITS.prior_effect)
    return estimate.effect - radius, estimate.effect + radius


def _increments_in(rows: pl.DataFrame) -> Floats:
    return rows.select(INCREMENTS).to_numpy()


def _estimate(increments: Floats) -> Estimate:
    return estimate_from(increments.sum(axis=0), _LIMITS.min_contrast)
