"""Commands that read the store."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from hardwon.ops.cli.options import Config, Files, Home, Json, MemoryId, Shared, Tenant, begin

if TYPE_CHECKING:
    from hardwon.schemas.memory import Memory


def list_memories(
    context: typer.Context,
    any_status: Annotated[
        bool, typer.Option("--all", help="Also candidates, and those that were withdrawn.")
    ] = False,
    kind: Annotated[
        Literal["model", "skill", "counterpoint", "fact", "decision", "experience"] | None,
        typer.Option(help="Only this kind. By default, all but experiences."),
    ] = None,
    tenant: Tenant = "default",
    as_json: Json = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """List the active memories."""
    from hardwon.ops.store import open_projection
    from hardwon.recall import browse

    settings, as_json = begin(context, Shared(as_json, home, config))
    memories = browse.list_memories(open_projection(settings).collection, tenant, kind, any_status)
    _show(memories, as_json, f"Tenant {tenant!r} has no such memories yet.")


def recall(
    context: typer.Context,
    query: Annotated[str, typer.Argument(help="The task at hand, or a question.")],
    tenant: Tenant = "default",
    team: Annotated[str | None, typer.Option(help="Add this team's private memories.")] = None,
    topic: Annotated[str | None, typer.Option(help="Only this topic.")] = None,
    agent: Annotated[str | None, typer.Option(help="Who asks.")] = None,
    known: Annotated[
        list[str] | None,
        typer.Option("--context", metavar="K=V", help="What the agent knows. It may be repeated."),
    ] = None,
    min_grade: Annotated[
        Literal["observed", "tested", "trial"], typer.Option(help="The weakest evidence to accept.")
    ] = "observed",
    budget: Annotated[
        int | None, typer.Option(min=0, help="The most tokens for all statements together.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most memories.")] = 10,
    holdout: Annotated[
        float | None, typer.Option(help="Withhold each rule with this chance, for a trial.")
    ] = None,
    episode: Annotated[
        str | None, typer.Option(help="The episode's id, so that its recalls withhold alike.")
    ] = None,
    as_json: Json = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """Find what an agent should know, best first."""
    from hardwon.ops.store import open_projection
    from hardwon.recall import search
    from hardwon.recall.holdout import hold_out
    from hardwon.recall.situation import Situation

    settings, as_json = begin(context, Shared(as_json, home, config), holdout=holdout)
    situation = Situation(agent, dict(map(_key_and_value, known or [])))
    projection = open_projection(settings)
    asked = search.Query(query, tenant, team, topic, min_grade, limit, budget, situation)
    memories = search.recall(projection.collection, projection.embedder, asked)
    _show(list(hold_out(memories, settings.holdout, episode)), as_json, "No memory bears on that.")


def explain(
    context: typer.Context,
    memory_id: MemoryId,
    tenant: Tenant = "default",
    as_json: Json = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """Show a memory's versions, markers, evidence and source episodes."""
    from hardwon.ops.cli import terminal, views
    from hardwon.ops.store import open_projection
    from hardwon.recall import browse

    settings, as_json = begin(context, Shared(as_json, home, config))
    story = browse.explain(open_projection(settings).collection, tenant, memory_id)
    if as_json:
        terminal.print_json(story)
    else:
        views.show_story(story)


def check(
    context: typer.Context,
    files: Files,
    tenant: Tenant = "default",
    as_json: Json = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """Re-test the active models on other episodes, and change nothing."""
    from hardwon.ops.cli import terminal, views
    from hardwon.ops.inputs import Inputs
    from hardwon.ops.retesting import retest
    from hardwon.ops.store import open_projection
    from hardwon.recall import browse

    settings, as_json = begin(context, Shared(as_json, home, config))
    inputs = Inputs(files)
    models = browse.list_memories(open_projection(settings).collection, tenant, "model")
    with terminal.progress_bar("Checking", inputs.size) as on_progress:
        checks = list(retest(models, inputs.records(on_progress)))
    if as_json:
        for result in checks:
            terminal.print_json(result)
    else:
        views.show_checks(checks)
    if inputs.is_faulty:
        raise typer.Exit(1)


def skills(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(help="Each skill gets a folder in it.")],
    tenant: Tenant = "default",
    team: Annotated[str | None, typer.Option(help="Add this team's private skills.")] = None,
    as_json: Json = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """Write the active skills as SKILL.md files, and remove those of retired ones."""
    from hardwon.ops.cli import terminal
    from hardwon.ops.store import open_projection
    from hardwon.recall import browse, skill_files

    settings, as_json = begin(context, Shared(as_json, home, config))
    memories = browse.list_memories(open_projection(settings).collection, tenant, "skill", True)
    done = list(skill_files.export((m for m in memories if m.team in (None, team)), folder))
    for what, path in done:
        if as_json:
            terminal.print_json({what: str(path)})
        else:
            terminal.out.print(terminal.plain(f"{what} {path}"), soft_wrap=True)
    if not (done or as_json):
        terminal.err.print(terminal.plain(f"Tenant {tenant!r} has no active skill yet."))


def _key_and_value(pair: str) -> tuple[str, str]:
    key, equals, value = pair.partition("=")
    if not equals:
        raise typer.BadParameter(f"{pair!r} is not K=V", param_hint="--context")
    return key, value


def _show(memories: "list[Memory]", as_json: bool, if_none: str) -> None:
    from hardwon.ops.cli import terminal, views

    if as_json:
        for memory in memories:
            terminal.print_json(memory)
    elif memories:
        views.show_memories(memories)
    else:
        terminal.err.print(terminal.plain(if_none))
