"""The `guard` command, which replays episodes through the guard."""

import logging
from typing import TYPE_CHECKING, Annotated

import typer

from hardwon.consolidators.formatting import counted
from hardwon.ops.cli.options import (
    Config,
    Dates,
    Files,
    Format,
    Home,
    Json,
    Map,
    Tenant,
    open_inputs,
    prepare,
)
from hardwon.ops.cli.terminal import heading, item, print_json, print_line

if TYPE_CHECKING:
    from hardwon.schemas.api import Flag
    from hardwon.schemas.normalized import NormalizedEpisode

_PREDICTIONS = {"step_error": "the step fails", "failure": "the run fails"}

_logger = logging.getLogger(__name__)


def guard(
    context: typer.Context,
    files: Files,
    file_format: Format = "auto",
    mappings: Map = None,
    dates: Dates = None,
    tenant: Tenant = "default",
    teams: Annotated[
        list[str] | None,
        typer.Option("--team", help="Also use this team's private lessons. Repeatable."),
    ] = None,
    holdout: Annotated[
        float | None, typer.Option(help="Withhold each lesson with this probability.")
    ] = None,
    as_json: Json = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """Show where the guard would have warned in some episodes, without changing the store."""
    from hardwon.ops.store import open_projection
    from hardwon.recall.access_control import Audience
    from hardwon.recall.guard import Guard
    from hardwon.schemas.episode import DEFAULT_TENANT
    from hardwon.schemas.normalized import NormalizedEpisode

    settings, as_json = prepare(context, as_json, home, config, holdout=holdout)
    # What is trimmed from a long episode depends on its later steps, which no flag may.
    inputs = open_inputs(settings, files, file_format, mappings, None, dates, trims=False)
    store, episodes, flagged, foreign = open_projection(settings), 0, 0, 0
    the_guard = Guard(store, settings.holdout)
    for episode in (valid.record for valid in inputs.records()):
        if not isinstance(episode, NormalizedEpisode):
            continue
        audience = Audience(tenant, tuple(filter(None, [episode.team, *(teams or ())])))
        is_foreign = episode.tenant not in (DEFAULT_TENANT, tenant)
        flags = [] if is_foreign else list(the_guard.replay(audience, episode))
        episodes, flagged, foreign = episodes + 1, flagged + bool(flags), foreign + is_foreign
        if as_json:
            print_json({"episode": episode.id, "flags": [flag.model_dump() for flag in flags]})
        elif flags:
            _show(episode, flags)
    if not as_json:
        print_line("")
        print_line(f"The guard would have warned in {flagged:,} of {counted(episodes, 'episode')}.")
    if foreign:
        problem = "%s of another tenant got no flags: name that tenant with --tenant"
        _logger.warning(problem, counted(foreign, "episode"))
    if inputs.is_faulty:
        raise typer.Exit(1)


def _show(episode: "NormalizedEpisode", flags: list["Flag"]) -> None:
    heading(f"episode {episode.id}")
    for memory, flag in {flag.memory: flag for flag in flags}.items():
        steps = [own.step for own in flags if own.memory == memory]
        places = [f"step {n} ({episode.steps[n].action})" for n in steps[:1] if n is not None]
        places += [counted(len(steps) - 1, "later moment")] if steps[1:] else []
        where = f"before {' and '.join(places)}" if steps[0] is not None else "at the finish"
        predicts = " and ".join(_PREDICTIONS[prediction] for prediction in flag.predicts)
        item("!", f"{flag.advice}.", note=f"{where} · predicts that {predicts} · {memory}")
