"""The `load chaos` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hardwon.consolidators.formatting import counted
from hardwon.load.chaos.kinds import Kind, Safeguard
from hardwon.ops.cli.options import Json
from hardwon.ops.cli.terminal import out, print_json, print_log, set_up

if TYPE_CHECKING:
    from hardwon.load.chaos.run import Report

_MAX_DISCREPANCIES_SHOWN = 10
_TOTALS = {
    "lost": "lost",
    "double_counted": "counted twice",
    "erased_back": "erased texts back",
    "contrary": "contrary versions active",
}


def chaos(
    context: typer.Context,
    faults: Annotated[int, typer.Option(min=0, help="How many faults.")] = 50,
    brokers: Annotated[
        int, typer.Option(min=1, max=9, help="With 3 or more, brokers and links fail too.")
    ] = 1,
    seed: Annotated[int, typer.Option(help="The seed of the faults and the traffic.")] = 0,
    rate: Annotated[int, typer.Option(min=10, help="Episodes to publish each second.")] = 20,
    only: Annotated[
        list[Kind] | None, typer.Option(help="Inject only this kind of fault. Repeatable.")
    ] = None,
    without: Annotated[
        list[Safeguard] | None,
        typer.Option(help="Disable this safeguard, to see the checker catch it. Repeatable."),
    ] = None,
    at_once: Annotated[int, typer.Option(min=1, max=10, help="How many faults may overlap.")] = 8,
    logs: Annotated[
        Path | None, typer.Option(file_okay=False, help="Keep the processes' logs in this folder.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Inject faults into a temporary cluster, and count lost or duplicated episodes."""
    from hardwon.load.chaos.launch import run_chaos
    from hardwon.load.chaos.run import Options

    set_up()
    kinds, disabled = [*map(str, only or [])], [*map(str, without or [])]
    report = run_chaos(Options(faults, brokers, seed, rate, kinds, disabled, at_once, logs))
    for kind, amount, what in report.discrepancies[:_MAX_DISCREPANCIES_SHOWN]:
        print_log("error", f"{kind.replace('_', ' ')}: {amount:,} {what}")
    (_print_json if as_json or context.obj.as_json else _print_text)(report)
    if report.discrepancies:
        raise typer.Exit(1)


def _print_json(report: "Report") -> None:
    print_json(
        {
            "faults": report.faults.total(),
            **{kind: report.total(kind) for kind in _TOTALS},
            "acknowledged": report.acknowledged,
            "ray_nodes": report.ray_nodes,
            "handovers": report.handovers,
            "erasures": report.erasures,
            "reviews": report.reviews,
            "recovery_seconds": report.recovery_seconds,
            "by_kind": report.faults,
            "left_out": report.left_out,
        }
    )


def _print_text(report: "Report") -> None:
    totals = ", ".join(f"{report.total(kind):,} {words}" for kind, words in _TOTALS.items())
    out.print(
        f"{counted(report.faults.total(), 'fault')}, {report.acknowledged:,} episodes "
        f"acknowledged, {counted(report.erasures, 'erasure')}, "
        f"jobs on {counted(report.ray_nodes, 'Ray node')}: {totals}."
    )
    if seconds := report.recovery_seconds:
        out.print(
            f"Lessons flowed again a median of {seconds['median']:.0f} s after the faults ended, "
            f"and after {seconds['worst']:.0f} s at worst."
        )
