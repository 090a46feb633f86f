"""A run as its agent knew it at one moment. Nothing that came later can be read from it."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar

from msgspec import json

from hardwon.consolidators.features.error_templates import suggestions_in
from hardwon.schemas.normalized import NormalizedEpisode, NormalizedStep

Name = tuple[Any, ...]
Feature = tuple[Name, Hashable]
"""A name and a value, such as `("words", "search", "query")` and 4. A name can have several."""
Reader = Callable[["Moment"], Iterable[Feature]]
R = TypeVar("R", bound=Callable[..., Iterable[Feature]])

WITH_ARGS, REPEATED, FINISH = 1, 2, 4
"""The bits of a moment's kind: a call with arguments, a tool's later call, and the finish."""
MOMENT_KINDS = range(FINISH + 1)

_MAX_EMPTY_LENGTH = 80
_MAX_SEARCHED_STEPS = 200
_NOTHING = re.compile(
    r"\s*(?:\[\s*\]|\{\s*\}|\(\s*\)"
    r"|(?:found )?(?:no|0) (?:\w+ ){0,2}(?:results?|matches|rows|found)\b.*"
    r'|\{\s*"\w+":\s*\[\s*\]\s*(?:,\s*"\w+":\s*0\s*)?\})?\s*',
    re.IGNORECASE,
)


class Moment:
    """The agent is about to call `action` with `args`, or to finish if `action` is None."""

    def __init__(self, episode: NormalizedEpisode) -> None:
        """The moment before the episode's first step."""
        self.agent, self.context = episode.agent, episode.context
        self.task, self.task_id = episode.task, episode.task_id
        self.action: str | None = None
        self.args: dict[str, Any] = {}
        self.steps: list[NormalizedStep] = []
        """All steps so far, with their results."""
        self.earlier: list[NormalizedStep] = []
        """The agent's own among them."""
        self.calls: dict[str, list[NormalizedStep]] = {}
        """The same, by action."""
        self._user_steps: list[NormalizedStep] = []
        self._told: str | None = None
        self._outputs: list[str] = []
        self._features: dict[Reader, dict[Name, list[Hashable]]] = {}

    @classmethod
    def after(cls, episode: NormalizedEpisode, planned: NormalizedStep | None) -> "Moment":
        """The moment after all of an episode's steps. With no planned step, the agent finishes."""
        moment = cls(episode)
        for step in episode.steps:
            moment.record(step)
        if planned:
            moment.action, moment.args = planned.action, planned.args
        return moment

    def record(self, step: NormalizedStep) -> None:
        """Move on, past a step that has been taken."""
        self._features.clear()
        self.steps.append(step)
        if step.actor and step.is_the_users:
            self._user_steps.append(step)
            self._told = None
        else:
            self.earlier.append(step)
            self.calls.setdefault(step.action, []).append(step)

    def features(self, read: Reader) -> dict[Name, list[Hashable]]:
        """What a detector reads here. It reads only once, however many lessons ask."""
        if (features := self._features.get(read)) is None:
            features = self._features[read] = {}
            for name, value in read(self):
                features.setdefault(name, []).append(value)
        return features

    @property
    def told(self) -> str:
        """The task, the context and what the user has said, in lower case."""
        if self._told is None:
            said = [[step.args, step.result] for step in self._user_steps]
            self._told = f"{self.task or ''}\n{_text([self.context, said])}".lower()
        return self._told

    def outputs(self) -> Iterator[tuple[NormalizedStep, str]]:
        """Each earlier step with its result or its error in lower case, the latest first."""
        for step in self.earlier[len(self._outputs) :]:
            self._outputs.append(suggestions_in(step) if step.error else _text(step.result).lower())
        latest = slice(None, -_MAX_SEARCHED_STEPS - 1, -1)
        return zip(self.earlier[latest], self._outputs[latest], strict=True)

    def as_episode(self, with_planned: bool) -> NormalizedEpisode:
        """The run so far, perhaps with the planned call as a last step that has no result."""
        planned = [NormalizedStep(self.action, self.args)] if with_planned and self.action else []
        return NormalizedEpisode(
            agent=self.agent,
            task=self.task,
            task_id=self.task_id,
            context=self.context,
            steps=[*self.earlier, *planned],
        )


def only_at(kind: int) -> Callable[[R], R]:
    """Declares that a reader finds nothing at other kinds of moment, so a job can skip them."""

    def declare(read: R) -> R:
        vars(read)["only_at"] = kind
        return read

    return declare


def is_read_at(read: Reader, kind: int) -> bool:
    needed: int = getattr(read, "only_at", 0)
    return kind & needed == needed


def moments_of(episode: NormalizedEpisode) -> Iterator[tuple[int | None, Moment]]:
    """The moment before each of the agent's steps, with its place in `steps`, and then the finish.

    One object is moved along the run, so a moment must be read before the next is asked for.
    """
    moment = Moment(episode)
    for place, step in enumerate(episode.steps):
        if not (step.actor and step.is_the_users):
            moment.action, moment.args = step.action, step.args
            yield place, moment
        moment.record(step)
    moment.action, moment.args = None, {}
    yield None, moment


def is_empty(result: Any) -> bool:
    """Whether a result says that nothing was found. None says only that it was not recorded."""
    if isinstance(result, str):
        return len(result) <= _MAX_EMPTY_LENGTH and _NOTHING.fullmatch(result) is not None
    if isinstance(result, dict):
        parts = [part for part in result.values() if isinstance(part, list | dict)]
        return not result or (len(result) <= 3 and [] in parts and not any(parts))
    return isinstance(result, list) and not result


def has_word(text: str, word: str) -> bool:
    """Whether the word stands in the text other than as part of a longer name."""
    start = text.find(word)
    while start >= 0:
        edges = text[max(0, start - 1) : start] + text[start + len(word) : start + len(word) + 1]
        if not any(edge.isalnum() or edge == "_" for edge in edges):
            return True
        start = text.find(word, start + len(word) or start + 1)
    return False


def texts_in(args: dict[str, Any]) -> str:
    """The values of a call's arguments as one text, in lower case."""
    return " ".join(map(_text, args.values())).lower()


def _text(value: Any) -> str:
    return value if type(value) is str else "" if value is None else json.encode(value).decode()
