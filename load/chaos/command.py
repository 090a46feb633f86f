"""The `load chaos` command."""

from enum import StrEnum
from typing import Annotated, Literal

import typer

from hardwon.consolidators.formatting import counted
from hardwon.ops.cli.options import Json
from hardwon.ops.cli.terminal import out, print_json, print_log, set_up

_MAX_DISCREPANCIES_SHOWN = 10


class Kind(StrEnum):
    KILL_INTAKE = "kill-intake"
    KILL_WINDOW = "kill-window"
    KILL_CONSOLIDATE = "kill-consolidate"
    KILL_SINK = "kill-sink"
    PAUSE_WINDOW = "pause-window"
    PAUSE_CONSOLIDATE = "pause-consolidate"
    REBALANCE = "rebalance"
    KILL_RAY_WORKER = "kill-ray-worker"
    KILL_RAY_HEAD = "kill-ray-head"
    HANG_JOB = "hang-job"
    CRASH_JOB = "crash-job"
    BLOCK_QDRANT = "block-qdrant"
    WIPE_CACHES = "wipe-caches"
    RESTART_BROKER = "restart-broker"


def chaos(
    context: typer.Context,
    faults: Annotated[
        int, typer.Option(min=0, help=f"How many faults. {len(Kind)} gives one of each kind.")
    ] = 50,
    seed: Annotated[int, typer.Option(help="The seed of the faults and the traffic.")] = 0,
    rate: Annotated[int, typer.Option(min=1, help="Episodes to publish each second.")] = 60,
    only: Annotated[
        list[Kind] | None, typer.Option(help="Inject only this kind of fault. Repeatable.")
    ] = None,
    without: Annotated[
        Literal["dedup", "restore"] | None,
        typer.Option(help="Disable this safeguard, to see the checker catch the errors."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Inject faults into a temporary cluster, and count lost or duplicated episodes."""
    from hardwon.load.chaos.run import run_chaos

    set_up()
    report = run_chaos(faults, seed, rate, [kind.value for kind in only or []], without)
    for kind, amount, what in report.discrepancies[:_MAX_DISCREPANCIES_SHOWN]:
        print_log("error", f"{kind.replace('_', ' ')}: {amount:,} {what}")
    lost, doubled = report.total("lost"), report.total("double_counted")
    if as_json or context.obj.as_json:
        print_json(
            {
                "faults": report.faults.total(),
                "lost": lost,
                "double_counted": doubled,
                "acknowledged": report.acknowledged,
                "ray_nodes": report.ray_nodes,
                "by_kind": report.faults,
            }
        )
    else:
        out.print(
            f"{counted(report.faults.total(), 'fault')}, {report.acknowledged:,} episodes "
            f"acknowledged, jobs on {counted(report.ray_nodes, 'Ray node')}: "
            f"{lost:,} lost, {doubled:,} counted twice."
        )
    if report.discrepancies:
        raise typer.Exit(1)
