"""The flags that commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

if TYPE_CHECKING:
    from hardwon.schemas.settings import Settings

Json = Annotated[bool, typer.Option("--json", help="Print only JSON, one object a line.")]
Home = Annotated[Path | None, typer.Option(help="The embedded store's folder.")]
Config = Annotated[
    Path | None, typer.Option(help="A TOML file of settings. By default, HARDWON_CONFIG.")
]
Tenant = Annotated[str, typer.Option(help="Whose memory to read.")]
MemoryId = Annotated[str, typer.Argument(metavar="ID", help="An id, or the start of one.")]
Files = Annotated[
    list[Path], typer.Argument(help="One episode a line, plain or gzipped. - is standard input.")
]
Format = Annotated[Literal["episodes"], typer.Option("--format", help="The format of the files.")]
Bootstrap = Annotated[str | None, typer.Option(help="Brokers, as host:port with commas between.")]


@dataclass(frozen=True)
class Shared:
    """These flags may stand before the command's name or after it."""

    as_json: bool
    home: Path | None
    config: Path | None


def begin(context: typer.Context, own: Shared, **flags: Any) -> tuple["Settings", bool]:
    """Set up the terminal. Return the settings, and whether to print JSON."""
    from hardwon.ops.cli.terminal import set_up
    from hardwon.ops.configuration import load_settings

    set_up()
    before: Shared = context.obj
    settings = load_settings(own.config or before.config, home=own.home or before.home, **flags)
    return settings, own.as_json or before.as_json
