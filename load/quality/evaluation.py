"""Runs every measure of lesson quality for hardwon and its baselines, side by side."""

import multiprocessing
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import mean, median
from typing import TypeVar

from pydantic import BaseModel

from hardwon.consolidators.rules.checks.base import CHECKS
from hardwon.load.habits import SHAPES
from hardwon.load.quality import folds, scenarios
from hardwon.load.quality.compared_systems import (
    Hardwon,
    NearestSuccess,
    NoMemory,
    Oracle,
    PooledCounting,
)

T = TypeVar("T")

_TOPICS_PER_SEED = 5
_NULL_TOPICS_PER_SEED = 15
_LONG, _LONGEST = 120_000, 500_000
_SEEDS_PER_SMALL_EFFECT = 4
_NOISE = "topics in which nothing matters that end with a rule or a warning"
_COVERAGE = "95% intervals of true rules that cover the planted effect"
_MAKE_RULES = (Hardwon, PooledCounting)
_GUIDE = (*_MAKE_RULES, NearestSuccess)
_FLAGGED = {"failed runs": None, "good runs": 0.1, "failing steps": None, "good steps": 0.08}
"""The most of each that the guard may flag."""
_UNTIL_EXIT = ExitStack()


class Measure(BaseModel):
    measure: str
    title: str
    values: dict[str, float | None]
    """By method. None where there was nothing to measure."""
    of: dict[str, int]
    """How many rules, topics or fleets each value rests on."""
    at_least: float | None = None
    at_most: float | None = None
    is_a_share: bool = True

    @property
    def is_met(self) -> bool | None:
        value = self.values[Hardwon.name]
        if value is None or (self.at_least, self.at_most) == (None, None):
            return None
        return (self.at_least or 0) <= value <= (self.at_most or value)


class Evaluation:
    def __init__(self, pool: Executor, seeds: range) -> None:
        self._pool, self._seeds = pool, seeds
        self.curves: dict[str, list[float]] = {}

    def simulated(self) -> Iterator[Measure]:
        yield from self._planted()
        yield self._nothing_matters()
        yield self._steady(scenarios.EPISODES, _TOPICS_PER_SEED)
        yield self._steady(scenarios.LONG_EPISODES, 1)
        yield from map(self._reversal, (False, True))
        yield from self._following()

    def long_streams(self) -> Iterator[Measure]:
        """One topic a seed, and only hardwon, since the baselines would take hours."""
        name, long = Hardwon.name, f"after {_LONG:,} episodes"
        counts = {
            name: _total(
                self._each(partial(scenarios.planted_rules, Hardwon, episodes=_LONG), "long")
            )
        }
        yield _share("long_precision", f"precision {long}", counts, ["true"], "rules", 0.95)
        yield _share("long_recall", f"recall {long}", counts, ["found"], "planted", 0.9)
        yield _share(
            "long_coverage", f"{_COVERAGE}, {long}", counts, ["covering"], "intervals", 0.92
        )
        title = f"episodes in the evidence of a rule about all of them, {long}"
        yield _share("long_counted", title, counts, ["counted"], "episodes", 0.9)
        found = self._each(
            partial(scenarios.finds_a_rule_in_nothing, Hardwon, episodes=_LONG), "void"
        )
        counts = {name: Counter(topics=len(found), false=sum(found))}
        measure = _share("long_false_topics", f"{_NOISE}, {long}", counts, ["false"], "topics")
        yield measure.model_copy(update={"at_most": 0.02})
        yield from (self._reversal(is_obeyed, (Hardwon,), _LONG) for is_obeyed in (False, True))
        run = partial(scenarios.small_effect, episodes=_LONGEST)
        seeds = [f"small-{seed}" for seed in self._seeds[::_SEEDS_PER_SMALL_EFFECT]]
        counts, small = (
            {name: _total(list(self._pool.map(run, seeds)))},
            f"an effect of 2 points in {_LONGEST:,} episodes",
        )
        yield _share("small_found", f"{small}: found", counts, ["found"], "planted", 0.9)
        yield _share("small_coverage", f"{small}: covered", counts, ["covering"], "intervals", 0.92)
        yield _share("small_precision", f"{small}: precision", counts, ["true"], "rules", 0.95)

    def _each(self, run: Callable[[str], T], label: str, topics: int = 1) -> list[T]:
        names = [f"{label}-{seed}-{topic}" for seed in self._seeds for topic in range(topics)]
        return list(self._pool.map(run, names))

    def _planted(self) -> Iterator[Measure]:
        counts = {
            method.name: _total(
                self._each(partial(scenarios.planted_rules, method), "planted", _TOPICS_PER_SEED)
            )
            for method in _MAKE_RULES
        }
        yield _share("precision", "planted rules: precision", counts, ["true"], "rules", 0.95)
        yield _share("recall", "planted rules: recall", counts, ["found"], "planted", 0.9)
        own = {Hardwon.name: counts[Hardwon.name]}
        yield _share("coverage", _COVERAGE, own, ["covering"], "intervals", 0.92)
        for name in (shape.name for shape in SHAPES):
            yield _share(
                f"recall: {name}", f"recall: {name}", counts, [f"found {name}"], f"planted {name}"
            )

    def _nothing_matters(self) -> Measure:
        found = {
            method.name: self._each(
                partial(scenarios.finds_a_rule_in_nothing, method), "nothing", _NULL_TOPICS_PER_SEED
            )
            for method in _MAKE_RULES
        }
        return Measure(
            measure="false_topics",
            title=_NOISE,
            values={name: sum(each) / len(each) for name, each in found.items()},
            of={name: len(each) for name, each in found.items()},
            at_most=0.02,
        )

    def _steady(self, episodes: int, topics: int) -> Measure:
        each = self._each(partial(scenarios.steady_rules, episodes=episodes), "steady", topics)
        title = f"steady rules that are active after {episodes:,} episodes"
        counts = {Hardwon.name: _total(each)}
        return _share(f"steady_{episodes}", title, counts, ["active"], "planted", 0.99)

    def _reversal(
        self, is_obeyed: bool, methods: Sequence[scenarios.Method] = _GUIDE, earlier: int = 0
    ) -> Measure:
        delays = {}
        for method in methods:
            run = partial(
                scenarios.delay_after_reversal, method, is_obeyed=is_obeyed, earlier=earlier
            )
            delays[method.name] = [d for d in self._each(run, "reversal") if d is not None]
        fleet = "obeys" if is_obeyed else "ignores"
        after = f", after {earlier:,} episodes" if earlier else ""
        return Measure(
            measure=f"{'long_' * bool(earlier)}reversal_{fleet}",
            title=f"median episodes until a reversed rule goes, if the fleet {fleet} it{after}",
            values={name: median(each) if each else None for name, each in delays.items()},
            of={name: len(each) for name, each in delays.items()},
            at_most=150,
            is_a_share=False,
        )

    def _following(self) -> Iterator[Measure]:
        for method in (Oracle, *_GUIDE, NoMemory):
            curves = self._each(partial(scenarios.learning_curve, method), "following")
            self.curves[method.name] = [mean(chances) for chances in zip(*curves, strict=True)]
        end = scenarios.CURVE_EPISODES
        for name, start, target in [
            ("gap_closed", scenarios.EPISODES, 0.8),
            ("gap_closed_overall", 0, None),
        ]:
            level = {n: mean(curve[start // scenarios.ROUND :]) for n, curve in self.curves.items()}
            floor, gap = level[NoMemory.name], level[Oracle.name] - level[NoMemory.name]
            yield Measure(
                measure=name,
                title=f"gap to an oracle closed, episodes {start + 1:,} to {end:,}",
                values={method.name: (level[method.name] - floor) / gap for method in _GUIDE},
                of={method.name: len(self._seeds) for method in _GUIDE},
                at_least=target,
            )

    def real(self, files: Sequence[Path]) -> Iterator[Measure]:
        """An untested rule counts against both shares."""
        pending = {
            (path, split): [
                self._pool.submit(folds.run_fold, path, split, fold) for fold in range(folds.FOLDS)
            ]
            for path in files
            for split in folds.SPLITS
        }
        results = {key: [future.result() for future in each] for key, each in pending.items()}
        parts = {key: _total([fold.verdicts for fold in each]) for key, each in results.items()}
        for counts in parts.values():
            counts["rules"] = counts.total()
        named = {f"{path.name}, {split}": counts for (path, split), counts in parts.items()}
        for part, counts in {"real files": _total(list(parts.values())), **named}.items():
            own, is_the_total = {Hardwon.name: counts}, part not in named
            for name, verdicts, target in [
                ("keep their sign", ["confirmed", "same_sign"], 0.9),
                ("confirmed", ["confirmed"], 0.7),
                ("untested", ["untested"], None),
            ]:
                title = f"{part}: {name}"
                yield _share(title, title, own, verdicts, "rules", target if is_the_total else None)
        for path in files:
            flags = {Hardwon.name: _total([fold.flags for fold in results[path, folds.BY_TASK]])}
            for cases, at_most in _FLAGGED.items():
                title = f"{path.name}, {folds.BY_TASK}: {cases} flagged"
                measure = _share(title, title, flags, [f"{cases} flagged"], cases)
                yield measure.model_copy(update={"at_most": at_most})


@contextmanager
def open_evaluation(
    seeds: range, processes: int | None, without: Sequence[str] = ()
) -> Iterator[Evaluation]:
    """`without` names the checks that hardwon is to do without."""
    spawn = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(processes, spawn, _leave_checks_out, tuple(without))
    try:
        yield Evaluation(pool, seeds)
    finally:
        pool.shutdown(cancel_futures=True)


def _leave_checks_out(*names: str) -> None:
    """Leave the checks out for the life of a pool's process, so the context is never closed."""
    _UNTIL_EXIT.enter_context(CHECKS.without(*names))


def _total(counts: list[Counter[str]]) -> Counter[str]:
    return sum(counts, Counter())


def _share(
    name: str,
    title: str,
    counts: dict[str, Counter[str]],
    parts: list[str],
    whole: str,
    at_least: float | None = None,
) -> Measure:
    values = {
        n: sum(c[part] for part in parts) / c[whole] if c[whole] else None
        for n, c in counts.items()
    }
    of = {method: count[whole] for method, count in counts.items()}
    return Measure(measure=name, title=title, values=values, of=of, at_least=at_least)
