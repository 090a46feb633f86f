"""The `load generate` command."""

import gzip
import math
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hardwon.ops.cli.options import Bootstrap, Config, Json, prepare
from hardwon.ops.cli.terminal import err, print_json

if TYPE_CHECKING:
    from hardwon.load.fleet import Record

_MAX_TOPICS_IN_JSON = 100


def _finite(value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise typer.BadParameter("it must be a number")
    return value


def _number(help: str, low: float = 0, high: float | None = 1) -> Any:
    return typer.Option(min=low, max=high, help=help, callback=_finite)


def generate(
    context: typer.Context,
    file: Annotated[
        Path | None,
        typer.Argument(help="The file to write, gzipped if it ends in .gz. Default: stdout."),
    ] = None,
    kafka: Annotated[bool, typer.Option("--kafka", help="Send to Kafka, not a file.")] = False,
    episodes: Annotated[int, typer.Option(min=0, help="How many distinct episodes.")] = 10_000,
    seed: Annotated[int, typer.Option(help="The same seed gives the same records.")] = 0,
    rate: Annotated[float, _number("Records per second. 0 is unlimited.", high=None)] = 0,
    burst: Annotated[float, _number("Send in bursts this many times as fast.", 1, 1_000)] = 1,
    agents: Annotated[int, typer.Option(min=1, help="How many agents per topic.")] = 20,
    tenants: Annotated[int, typer.Option(min=1, help="How many tenants share the topics.")] = 1,
    topics: Annotated[int, typer.Option(min=1, max=100_000, help="How many topics.")] = 10,
    skew: Annotated[float, _number("Zipf exponent of the topics. 0 is uniform.", high=10)] = 1,
    hot: Annotated[float | None, _number("The first topic's share of the traffic.")] = None,
    size: Annotated[
        int, typer.Option(min=0, max=1_000_000, help="Pad to these mean bytes.")
    ] = 2_000,
    duplicates: Annotated[float, _number("The share of episodes that are sent twice.")] = 0,
    late: Annotated[float, _number("The share that arrive up to 1,000 records late.")] = 0,
    late_outcomes: Annotated[float, _number("The share whose outcome is sent separately.")] = 0,
    bad: Annotated[float, _number("Invalid records per episode.")] = 0,
    rules: Annotated[int, typer.Option(min=0, max=2, help="Rules to plant in each topic.")] = 2,
    drift: Annotated[float, _number("The share of topics where a rule reverses halfway.")] = 0,
    realistic: Annotated[
        bool, typer.Option("--realistic", help="Add many tools, long results and errors.")
    ] = False,
    kafka_bootstrap: Bootstrap = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Generate synthetic episodes with known rules planted in them."""
    from dataclasses import fields

    from hardwon.load.fleet import Fleet, Traffic, paced

    settings, as_json = prepare(context, as_json, None, config, kafka_bootstrap=kafka_bootstrap)
    if file and kafka:
        raise typer.BadParameter("give a file or --kafka, not both")
    if burst > 1 and not rate:
        raise typer.BadParameter("it needs a --rate", param_hint="--burst")
    if tenants > topics:
        raise typer.BadParameter("there are more tenants than topics", param_hint="--tenants")
    fleet = Fleet(Traffic(**{field.name: context.params[field.name] for field in fields(Traffic)}))
    records, file = paced(fleet.records(), rate, burst), None if file == Path("-") else file
    if kafka:
        from hardwon.load.testbed import publish_unvalidated
        from hardwon.streams.kafka.admin import Cluster

        publish_unvalidated(records, Cluster.connect(settings))
    else:
        _write(records, file, is_live=bool(rate))
    kinds = ("episodes", "outcomes", "duplicates", "bad", "reversals")
    counts = {kind: fleet.sent[kind] for kind in kinds}
    if as_json and (file or kafka):
        planted = [
            {"tenant": key.tenant, "topic": key.topic, "name": habit.name}
            | {"shape": habit.shape.name, "effect": habit.effect}
            for key, world in list(fleet.worlds.items())[:_MAX_TOPICS_IN_JSON]
            for habit in world.planted
        ]
        print_json(counts | {"planted": planted})
    else:
        summary = ", ".join(
            f"{n:,} {kind}" for kind, n in counts.items() if n or kind == "episodes"
        )
        err.print(f"Generated {summary}.")


def _write(records: Iterable["Record"], path: Path | None, is_live: bool) -> None:
    with (
        path.open("wb") if path else nullcontext(sys.stdout.buffer) as raw,
        gzip.GzipFile("", "wb", 1, raw, mtime=0)
        if path and path.suffix == ".gz"
        else nullcontext(raw) as file,
    ):
        for record in records:
            file.write(record.value + b"\n")
            if is_live:
                file.flush()
