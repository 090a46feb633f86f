"""Commands that change the store."""

import typer

from hardwon.ops.cli.options import Config, Files, Format, Home, Json, Shared, begin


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
        from hardwon.recall.browse import reading_order

        streams = learning.learn(inputs.records(on_progress), settings, inputs.tally)
    held = [belief.memory for stream in streams.values() for belief in stream.beliefs.active]
    lessons = sorted(held, key=reading_order)
    if as_json:
        for lesson in lessons:
            terminal.print_json(lesson)
        terminal.print_json(inputs.tally.totals())
    else:
        views.show_tally(inputs.tally, f"Read {views.counted(inputs.tally['read'], 'record')}")
        views.show_memories(lessons)
        views.show_barren({key: s.survey for key, s in streams.items() if not s.beliefs.active})
    if inputs.is_faulty or inputs.tally["job_failures"] or inputs.tally["llm_failures"]:
        raise typer.Exit(1)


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
