"""Commands that read the store."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from hardwon.ops.cli.options import Config, Files, Home, Json, Shared, Tenant, begin

if TYPE_CHECKING:
    from hardwon.schemas.memory import Memory


def list_memories(
    context: typer.Context,
    any_status: Annotated[
        bool, typer.Option("--all", help="Also those that were superseded or retracted.")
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
    min_grade: Annotated[
        Literal["observed", "tested", "trial"], typer.Option(help="The weakest evidence to accept.")
    ] = "observed",
    budget: Annotated[
        int | None, typer.Option(min=0, help="The most tokens for all statements together.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most memories.")] = 10,
    as_json: Json = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """Find what an agent should know, best first."""
    from hardwon.ops.store import open_projection
    from hardwon.recall import search

    settings, as_json = begin(context, Shared(as_json, home, config))
    projection = open_projection(settings)
    asked = search.Query(query, tenant, team, topic, min_grade, limit, budget)
    memories = search.recall(projection.collection, projection.embedder, asked)
    _show(memories, as_json, "No memory bears on that.")


def explain(
    context: typer.Context,
    memory_id: Annotated[str, typer.Argument(metavar="ID", help="An id, or the start of one.")],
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


def _show(memories: "list[Memory]", as_json: bool, if_none: str) -> None:
    from hardwon.ops.cli import terminal, views

    if as_json:
        for memory in memories:
            terminal.print_json(memory)
    elif memories:
        views.show_memories(memories)
    else:
        terminal.err.print(terminal.plain(if_none))
