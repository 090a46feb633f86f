"""Writes skills as `SKILL.md` files, in the Agent Skills format."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from hardwon.schemas.memory import Memory, Parameter, Skill, SkillStep
from hardwon.schemas.stored import FORMAT_VERSION

_FILE_NAME = "SKILL.md"
_LONGEST_DESCRIPTION = 1024
_LINE_BREAKS = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def export(memories: Iterable[Memory], folder: Path) -> Iterator[tuple[str, Path]]:
    """Write the active skills, and remove the files of the others. Yield what was done to each."""
    for memory in memories:
        if memory.skill is None:
            continue
        path = folder / memory.skill.name / _FILE_NAME
        if memory.status == "active":
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(render(memory, memory.skill), encoding="utf-8")
            yield "written", path
        elif path.is_file() and memory.id.encode() in path.read_bytes():
            path.unlink()
            with suppress(OSError):  # Whatever else someone put there stays.
                path.parent.rmdir()
            yield "removed", path


def render(memory: Memory, skill: Skill) -> str:
    actions = ", then ".join(step.action for step in skill.steps)
    use = f"tasks like: {' / '.join(skill.tasks)}" if skill.tasks else f"the topic {memory.topic}"
    description = f"Runs {actions[:400]}. Use it for {use}"[:_LONGEST_DESCRIPTION]
    lines = [
        "---",
        f"name: {skill.name}",
        f"description: {_quoted(description)}",
        "metadata:",
        f'  hardwon-memory: "{memory.id}@{memory.version}"',
        f'  hardwon-format: "{FORMAT_VERSION}"',
        "---",
        "",
        f"# {skill.name}",
        *_section("Parameters", map(_parameter, skill.parameters)),
        *_section("Steps", (f"{n}. {_step(step)}" for n, step in enumerate(skill.steps, 1))),
        *_section("Evidence", _evidence(memory, skill)),
    ]
    return "\n".join(lines) + "\n"


def _section(title: str, lines: Iterable[str]) -> list[str]:
    body = list(lines)
    return ["", f"## {title}", "", *body] if body else []


def _parameter(parameter: Parameter) -> str:
    parts = []
    if parameter.source:
        is_given = parameter.source == "task"
        parts.append(
            "from the task" if is_given else f"from the result of {_code(parameter.source)}"
        )
    if parameter.examples:
        parts.append(f"such as {' or '.join(_value(value) for value in parameter.examples)}")
    return f"- {_code(parameter.name)}" + (f": {', '.join(parts)}" if parts else "")


def _step(step: SkillStep) -> str:
    args = [f"{_code(arg)} = {_value(value)}" for arg, value in step.args.items()]
    for arg, name in step.parameters.items():
        start = f", which starts with {_value(step.starts[arg])}" if arg in step.starts else ""
        args.append(f"{_code(arg)} = {_code(f'{{{name}}}')}{start}")
    call = f"Call {_code(step.action)}" + (f" with {', '.join(args)}" if args else "")
    return call + (", once for each item." if step.repeats else ".")


def _evidence(memory: Memory, skill: Skill) -> Iterator[str]:
    followed = skill.followed
    yield f"- {followed.successes:,} of {followed.episodes:,} runs that followed it succeeded."
    if skill.others.episodes:
        yield f"- {skill.others.successes:,} of {skill.others.episodes:,} other runs did."
    for cost, amount in skill.saves.items():
        if amount:
            yield f"- The shortest way saves {amount:g} in {_code(cost)} a run."
    yield f"- When you use it, add `{memory.id}@{memory.version}` to the episode's `used_memories`."


def _quoted(value: object) -> str:
    """JSON is also YAML, once the characters that only YAML reads as line breaks are escaped."""
    text = json.dumps(value, ensure_ascii=False)
    return _LINE_BREAKS.sub(lambda character: f"\\u{ord(character[0]):04x}", text)


def _value(value: object) -> str:
    return _span(_quoted(value))


def _code(name: str) -> str:
    return _span(_quoted(name)[1:-1])


def _span(text: str) -> str:
    """Inline code that no backtick in the text can end."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if len(fence) > 1 else f"`{text}`"
