"""Memories, stories and summaries, laid out for a person."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from rich.table import Table
from rich.text import Text

from hardwon.ops.cli.terminal import out, plain
from hardwon.schemas.job import Survey
from hardwon.schemas.memory import Evidence, Memory
from hardwon.schemas.stream import StreamKey
from hardwon.schemas.tally import Tally

if TYPE_CHECKING:
    from hardwon.consolidators.checking import Check
    from hardwon.recall.browse import Story

_MOST_BARREN_SHOWN = 10
_VERDICT_STYLES = {"confirmed": "green", "contradicted": "red", "other_sign": "yellow"}


def show_memories(memories: Iterable[Memory]) -> None:
    for stream, of_stream in groupby(memories, key=lambda memory: memory.stream):
        _heading(str(stream))
        for memory in of_stream:
            _item(_bullet(memory), plain(memory.statement), plain(_details(memory), "dim"))


def show_barren(surveys: Mapping[StreamKey, Survey]) -> None:
    """Say why these streams have no lesson."""
    if surveys:
        _heading("no lesson yet")
    for key, survey in list(surveys.items())[:_MOST_BARREN_SHOWN]:
        _item(Text("·"), plain(f"{key}: {_why_nothing(survey)}"))
    if len(surveys) > _MOST_BARREN_SHOWN:
        _item(Text("·"), Text(f"and {len(surveys) - _MOST_BARREN_SHOWN:,} more"))


def show_tally(tally: Tally, opening: str) -> None:
    parts = [f"{tally['accepted']:,} new", counted(tally["duplicates"], "duplicate")]
    if tally["conflicts"]:
        parts[-1] += f" ({tally['conflicts']:,} with other content; the first was kept)"
    parts.append(f"{tally['rejected']:,} rejected")
    if tally["trimmed"]:
        parts.append(f"{tally['trimmed']:,} trimmed")
    line = f"{opening}: {', '.join(parts)}."
    if tally["llm_calls"]:
        line += f" {counted(tally['llm_calls'], 'LLM call')}, {tally['llm_failures']:,} failed."
    out.print(line)


def show_story(story: "Story") -> None:
    from hardwon.consolidators.wording import state_experience

    show_memories([story.memory])
    if story.memory.rule:
        _heading("rule")
        _item(Text(" "), plain(story.memory.rule.model_dump_json()))
    _heading("history")
    markers = {marker.version: marker for marker in story.markers}
    history = Table(box=None, header_style="dim")
    for name in ("version", "recorded", "status", "with", "without", "effect", "replaced for"):
        history.add_column(name)
    for version in story.versions:
        marker = markers.get(version.version)
        history.add_row(
            str(version.version),
            f"{version.recorded_at:%Y-%m-%d %H:%M}",
            version.status,
            *_sides(version),
            marker.reason.replace("_", " ") if marker else "",
        )
    out.print(history)
    if story.memory.status != "active" and story.markers:
        last = story.markers[-1]
        _heading(f"withdrawn as of {last.valid_at:%Y-%m-%d %H:%M} ({last.reason})")
        _item(Text(" "), plain(" ".join([*last.replaced_by, last.detail])))
    _heading("source episodes")
    for episode in story.episodes:
        source = " · ".join(filter(None, [episode.id, episode.agent]))
        _item(Text("·"), plain(state_experience(episode)), plain(source, "dim"))


def show_checks(checks: Sequence["Check"]) -> None:
    for check in checks:
        verdict = check.verdict.replace("_", " ")
        here = _effect(check.evidence) if check.evidence else "too few runs on one side"
        _item(
            Text(f"{verdict:<12}", _VERDICT_STYLES.get(check.verdict, "")),
            plain(check.statement),
            Text(f"here: {here} · {check.id}", "dim"),
        )
    tested = [check for check in checks if check.evidence]
    kept = sum(check.keeps_sign for check in tested)
    out.print(f"\n{kept} of {len(tested)} keep their sign; {len(checks) - len(tested)} untested.")


def _heading(text: str) -> None:
    out.print(Text("\n") + plain(text[0].upper() + text[1:], "bold"))


def _item(bullet: Text, *lines: Text) -> None:
    if not out.is_terminal:
        # Unwrapped, so that a pipe can search whole sentences.
        indent = Text("\n" + " " * (len(bullet) + 3))
        out.print(Text.assemble("  ", bullet, " ", indent.join(lines)), soft_wrap=True)
        return
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    grid.add_row(Text("  ") + bullet, Text("\n").join(lines))
    out.print(grid)


def _bullet(memory: Memory) -> Text:
    if memory.status != "active" or memory.rule is None:
        return Text("·")
    return Text("▲", "green") if memory.rule.effect == "helps" else Text("▼", "red")


def _details(memory: Memory) -> str:
    parts: list[str] = [] if memory.status == "active" else [memory.status]
    if memory.superseded_by:
        parts[-1] += f" by {', '.join(memory.superseded_by)}"
    if isinstance(evidence := memory.evidence, Evidence):
        parts.append(_effect(evidence))
        if evidence.adjusted_for:
            parts.append(f"adjusted for {', '.join(evidence.adjusted_for)}")
        parts.append(f"{counted(evidence.agents, 'agent')}, {counted(evidence.tasks, 'task')}")
    else:
        parts.append(f"episode {', '.join(memory.provenance.episodes)}")
    return " · ".join([*parts, f"{memory.id}@{memory.version}"])


def _effect(evidence: Evidence) -> str:
    effect, low, high = (f"{100 * x:+.0f}" for x in (evidence.effect, *evidence.interval))
    return f"{effect} points (95% interval {low} to {high})"


def _sides(memory: Memory) -> tuple[str, str, str]:
    if not isinstance(evidence := memory.evidence, Evidence):
        return "", "", ""
    taken, other = (f"{s.successes}/{s.episodes}" for s in (evidence.with_, evidence.without))
    return taken, other, f"{100 * evidence.effect:+.0f}"


def _why_nothing(survey: Survey) -> str:
    judged = survey.successes + survey.failures
    if not survey.rows:
        return "no job has finished."
    if not survey.episodes:
        return "only outcomes so far. Each needs its episode's tenant, team, visibility and topic."
    if not judged:
        return f"{counted(survey.episodes, 'episode')}, none with `outcome.success`."
    episodes = counted(judged, "judged episode")
    if not (survey.successes and survey.failures):
        return f"{episodes}, and no {'failure' if survey.successes else 'success'} to compare with."
    if not survey.compared:
        return f"{episodes}; no behaviour has 10 like runs with it and 10 without."
    return f"{episodes}; of {counted(survey.compared, 'behaviour')} compared, none clearly matters."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
