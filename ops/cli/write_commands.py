"""Commands that change the store."""

from typing import Annotated

import typer

from hardwon.ops.cli.options import (
    Config,
    Files,
    Format,
    Home,
    Json,
    MemoryId,
    Shared,
    Tenant,
    begin,
)

_MOST_SKILLS_SHOWN = 3
_MOST_REASONS = 100


def learn(
    context: typer.Context,
    files: Files,
    file_format: Format = "episodes",
    as_json: Json = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """Learn from files of episodes, in this process, and add the lessons to the store."""
    from hardwon.ops.cli import terminal, views
    from hardwon.ops.inputs import Inputs

    settings, as_json = begin(context, Shared(as_json, home, config))
    inputs = Inputs(files)
    with terminal.progress_bar("Learning", inputs.size) as on_progress:
        from hardwon.ops import learning
        from hardwon.ops.cli.barren import reasons_for_nothing
        from hardwon.recall.browse import reading_order

        learned = learning.learn(inputs.records(on_progress), settings, inputs.tally)
    streams = learned.streams
    live = [belief.memory for stream in streams.values() for belief in stream.knowledge.live]
    live.sort(key=reading_order)
    barren = reasons_for_nothing(streams)
    if as_json:
        for memory in live:
            if memory.status == "active":
                terminal.print_json(memory)
        why = [key._asdict() | {"why": reason} for key, reason in barren.items()]
        groups = [
            {"tenant": key.tenant, "team": key.team, "group": name, "episodes": episodes}
            for key, stream in streams.items()
            for name, episodes in stream.survey.groups.items()
        ]
        more = {"llm_waiting": learned.llm_waiting, "groups": groups}
        terminal.print_json(inputs.tally.totals() | more | {"no_lesson": why[:_MOST_REASONS]})
    else:
        views.show_tally(inputs.tally, f"Read {terminal.counted(inputs.tally['read'], 'record')}")
        views.show_memories(live, _MOST_SKILLS_SHOWN)
        views.show_barren(barren)
    if learned.llm_waiting:
        waiting = terminal.counted(learned.llm_waiting, "request")
        terminal.complain(
            "warning", f"the LLM has yet to answer {waiting}; a later `learn` asks again"
        )
    if inputs.is_faulty or inputs.tally["job_failures"] or learned.has_llm_failed:
        raise typer.Exit(1)


def approve(
    context: typer.Context,
    memory_id: MemoryId,
    reason: Annotated[str, typer.Option(help="Why. It is kept with the memory.")],
    by: Annotated[str | None, typer.Option(help="Who. By default, your login name.")] = None,
    tenant: Tenant = "default",
    as_json: Json = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """Make a candidate active."""
    from hardwon.ops import approving
    from hardwon.ops.cli import terminal, views

    settings, as_json = begin(context, Shared(as_json, home, config))
    memory = approving.approve(settings, tenant, memory_id, approving.word_of(by, reason))
    if as_json:
        terminal.print_json(memory)
    elif memory.status == "active":
        views.show_memories([memory])
    else:
        terminal.out.print(f"Sent to Kafka. {memory.id} becomes active when a worker takes it.")


def rebuild(
    context: typer.Context, as_json: Json = False, home: Home = None, config: Config = None
) -> None:
    """Make the Qdrant collection again from the ledger."""
    from hardwon.ops import store
    from hardwon.ops.cli import terminal

    settings, as_json = begin(context, Shared(as_json, home, config))
    written = store.rebuild(settings)
    if as_json:
        terminal.print_json({"projected": written})
    else:
        terminal.out.print(f"Rebuilt Qdrant from {written:,} ledger entries.")
