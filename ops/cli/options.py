"""The flags that several commands share, and the set-up that turns them into settings."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from hardwon.ops.cli import terminal

if TYPE_CHECKING:
    from hardwon.ops.inputs import Inputs
    from hardwon.schemas.settings import Settings
    from hardwon.streams.ingest.timestamps import DateOrder


def _parse_time(text: str) -> datetime:
    from hardwon.schemas.episode import in_utc

    try:
        return in_utc(datetime.fromisoformat(text.strip().upper()))
    except ValueError:
        raise typer.BadParameter(
            f"{text!r} is not a time: write it as 2026-03-02 or 2026-03-02T09:00:00+01:00"
        ) from None


def time_option(help: str) -> Any:
    return typer.Option(parser=_parse_time, metavar="TIME", help=help)


AsOf = Annotated[datetime | None, time_option("Show what was true at this time (UTC if no zone).")]
KnownAt = Annotated[datetime | None, time_option("Use only what had been learned by this time.")]
By = Annotated[str | None, typer.Option(help="Who is doing this. Default: your login name.")]
Json = Annotated[bool, typer.Option("--json", help="Print only JSON, one object per line.")]
Home = Annotated[Path | None, typer.Option(help="The folder of the embedded store.")]
Config = Annotated[
    Path | None, typer.Option(help="A TOML file of settings. Default: $HARDWON_CONFIG.")
]
Tenant = Annotated[str, typer.Option(help="The tenant whose memories to use.")]
MemoryId = Annotated[str, typer.Argument(metavar="ID", help="A memory's id, or a prefix of it.")]
Files = Annotated[
    list[Path],
    typer.Argument(
        help="Files or folders of episodes, traces or tables. Use - for standard input."
    ),
]
Format = Annotated[
    Literal["auto", "episodes", "chat", "fenced", "atif", "otel", "langfuse", "csv", "parquet"],
    typer.Option("--format", help="The format of the files. `auto` detects it."),
]
Map = Annotated[
    list[str] | None,
    typer.Option(
        "--map",
        metavar="FIELD=PATH",
        help="Read a field from a path (outcome=info.passed) or a test (outcome=status==won), "
        "or set it to a constant (topic:=sales). Repeatable.",
    ),
]
OutcomeFile = Annotated[
    Path | None, typer.Option(help="A file of outcomes, matched by episode id or task id.")
]
Dates = Annotated[
    Literal["day-first", "month-first"] | None,
    typer.Option(help="How to read a date such as 03/04/2026."),
]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Show how the files would be read, and change nothing.")
]
Bootstrap = Annotated[str | None, typer.Option(help="Kafka brokers, as host:port,host:port.")]


@dataclass(frozen=True)
class GlobalFlags:
    """The flags given before the command's name. The same flags after the name take precedence."""

    as_json: bool
    home: Path | None
    config: Path | None


def open_inputs(
    settings: "Settings",
    files: list[Path],
    file_format: str,
    mappings: list[str] | None,
    outcomes: Path | None,
    dates: "DateOrder | None",
    trims: bool = True,
) -> "Inputs":
    from hardwon.ops.inputs import Inputs
    from hardwon.streams.formats.mapping import FieldMap
    from hardwon.streams.ingest.read_file import Reading

    field_map, folders = FieldMap.parse(mappings or []), settings.attachment_folders
    return Inputs(files, Reading(file_format, field_map, outcomes, dates, folders, trims))


def prepare(
    context: typer.Context,
    as_json: bool,
    home: Path | None = None,
    config: Path | None = None,
    **overrides: Any,
) -> tuple["Settings", bool]:
    """Load the settings and set up logging. Return the settings, and whether to print JSON."""
    from hardwon.ops.load_settings import load_settings

    terminal.set_up()  # Before the settings, so that an error in them can be logged.
    flags: GlobalFlags = context.obj
    settings = load_settings(config or flags.config, home=home or flags.home, **overrides)
    is_service = context.info_name in ("worker", "serve") and not terminal.err.is_terminal
    if settings.log_format == "json" or (settings.log_format is None and is_service):
        terminal.set_up(log_json=True)
    return settings, as_json or flags.as_json
