"""The `load bench`, `load stress` and `load restart` commands."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from hardwon.load.tables import print_head, print_row
from hardwon.ops.cli.options import Json
from hardwon.ops.cli.terminal import print_json, set_up

if TYPE_CHECKING:
    from hardwon.load.speed.workload import Measurement, Run

_EPISODES, _GROWTH_EPISODES = 200_000, 100_000
_TIME_LIMIT_SECONDS = 570


def bench(
    context: typer.Context,
    episodes: Annotated[
        int | None,
        typer.Option(min=1_000, help="Default: 200,000, with a ten-minute limit."),
    ] = None,
    seed: Annotated[int, typer.Option(help="The seed of the episodes.")] = 0,
    brief: Annotated[bool, typer.Option("--brief", help="Measure only throughput.")] = False,
    full: Annotated[bool, typer.Option("--full", help="Shorten no run, and set no limit.")] = False,
    growth: Annotated[
        bool, typer.Option("--growth", help="Compare 100,000 episodes with ten times as many.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Measure speed on a temporary broker, against a bare consumer and Quix Streams."""
    deadline = time.monotonic() + (
        float("inf") if episodes or growth or full else _TIME_LIMIT_SECONDS
    )
    from hardwon.load.speed.bench import Bench, Scope
    from hardwon.load.testbed import open_testbed

    set_up()
    with open_testbed() as testbed:
        episodes = episodes or (_GROWTH_EPISODES if growth else _EPISODES)
        scope: Scope = "brief" if brief else "full" if full else "default"
        benchmark = Bench(testbed, episodes, seed, deadline)
        measurements = list(benchmark.growth() if growth else benchmark.against_baselines(scope))
    if not (as_json or context.obj.as_json):
        _show_runs(benchmark.runs)
        _show_measurements(measurements)
        return
    for run in benchmark.runs:
        usage = run.usage._asdict() | {"per_cpu_second": run.rate, "undiscovered": run.undiscovered}
        print_json({"run": run.name, "episodes": run.episodes} | usage)
    _print_json(measurements)


def stress(
    context: typer.Context,
    episodes: Annotated[int, typer.Option(min=100, help="How many late outcomes.")] = 50_000,
    as_json: Json = False,
) -> None:
    """Measure learning while one stream's jobs hang or crash, and with very late outcomes."""
    from hardwon.load.speed.stress import with_outcomes_last, with_poisoned_stream
    from hardwon.load.testbed import open_testbed

    set_up()
    with open_testbed() as testbed:
        testbed.start_broker()
        measurements = [*with_poisoned_stream(testbed), *with_outcomes_last(testbed, episodes)]
    (_print_json if as_json or context.obj.as_json else _show_measurements)(measurements)


def restart(
    context: typer.Context,
    streams: Annotated[int, typer.Option(min=10, help="How many streams to restore.")] = 100,
    as_json: Json = False,
) -> None:
    """Measure how soon a worker resumes, with its local copies of the state and without.

    It is measured with a tenth as many streams too.
    """
    from hardwon.load.speed.restart import warm_against_cold
    from hardwon.load.testbed import open_testbed

    set_up()
    with open_testbed() as testbed:
        testbed.start_broker()
        measurements = list(warm_against_cold(testbed, [streams // 10, streams]))
    (_print_json if as_json or context.obj.as_json else _show_measurements)(measurements)


def _print_json(measurements: "list[Measurement]") -> None:
    missed = [result.name for result in measurements if result.is_missed]
    print_json({result.name: result.value for result in measurements} | {"missed": missed})


def _show_runs(runs: "list[Run]") -> None:
    print_head(
        "run", "episodes", "per CPU second", "CPU seconds", "seconds", "peak MB", "only confirmed"
    )
    for run in runs:
        cpu, seconds, peak = run.usage
        figures = run.episodes, run.rate, cpu, seconds, peak / 1e6, run.undiscovered
        print_row(run.name, *("" if n is None else f"{n:,.0f}" for n in figures))
    print()


def _show_measurements(measurements: "list[Measurement]") -> None:
    print_head("measure", "name", "figure", "target")
    for result in measurements:
        bounds = [("at least", result.at_least), ("at most", result.at_most)]
        target = "".join(f"{words} {bound:g}" for words, bound in bounds if bound is not None)
        value = "out of time" if result.value is None else f"{result.value:.2f}"
        print_row(
            result.title,
            f"`{result.name}`",
            value,
            target + ": MISSED" * result.is_missed,
        )
