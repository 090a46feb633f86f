"""The agents' own steps of many runs, in one table."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
from pydantic_core import from_json

from hardwon.consolidators.features.columns import Column, codes_of
from hardwon.consolidators.stats import Mask, Positions
from hardwon.privacy.personal_values import mask, personal_values
from hardwon.schemas.normalized import NormalizedEpisode, NormalizedStep

COMMAND_ARGS = ("command", "cmd")

_MAX_DEPTH = 3
_MAX_FIELDS = 100
_MAX_MASKED_LENGTH = 2_000
_VARYING = re.compile(r"""'[^']*'?|"[^"]*"?|\d+""")
_SET_UP = re.compile(r"\s*(?:(?:cd\s+\S+\s*(?:&&|;)|\w+=\S*)\s+)*(?:\./)?")


class StepTable:
    """A row for each step, run after run. `run` and `position` say where each row is from."""

    def __init__(self, episodes: Sequence[NormalizedEpisode]) -> None:
        of_runs = [episode.steps for episode in episodes]
        self.all = [*chain.from_iterable(of_runs)]
        if any(map(attrgetter("actor"), self.all)):
            of_runs = [episode.own_steps for episode in episodes]
            self.all = [*chain.from_iterable(of_runs)]
        self.lengths: Positions = np.array([len(steps) for steps in of_runs], dtype=np.int64)
        self.starts: Positions = np.cumsum(self.lengths) - self.lengths
        self.run: Positions = np.repeat(np.arange(len(of_runs)), self.lengths)
        self.position: Positions = np.arange(len(self.all)) - self.starts[self.run]
        self.failed: Mask = np.frombuffer(bytes([s.error is not None for s in self.all]), bool)
        self.actions = Column([step.action for step in self.all])
        self._results: dict[str, dict[str | None, Column]] = {}
        self._episodes = episodes
        self._personal: dict[int, set[str]] = {}
        self._replies: dict[str, Positions] = {}

    def __len__(self) -> int:
        return len(self.all)

    def of_run(self, run: int) -> range:
        return range(self.starts[run], self.starts[run] + self.lengths[run])

    def personal_values(self, run: int) -> set[str]:
        if run not in self._personal:
            self._personal[run] = personal_values(self._episodes[run])
        return self._personal[run]

    def masked(self, run: int, text: str) -> str:
        """The start of one of a run's texts. It is masked before any cut could part a value."""
        return mask(text[:_MAX_MASKED_LENGTH], self.personal_values(run))

    @cached_property
    def args(self) -> dict[tuple[str, str], Column]:
        """The values of each argument, by its action and its name."""
        places = defaultdict(list)
        for place, step in enumerate(self.all):
            for arg in step.args:
                places[step.action, arg].append(place)
        return {
            key: Column([self.all[place].args[key[1]] for place in at], at)
            for key, at in places.items()
        }

    @cached_property
    def errors(self) -> dict[str, Column]:
        """The error messages of each action."""
        places = defaultdict(list)
        for place in np.flatnonzero(self.failed).tolist():
            places[self.all[place].action].append(place)
        return {
            action: Column([self.all[place].error for place in at], at)
            for action, at in places.items()
        }

    @cached_property
    def verbs(self) -> list[str]:
        """What each step does: its action and, in a catch-all tool, its command."""
        return [
            f"{step.action}\n{command}"
            if step.args and (command := command_of(step))
            else step.action
            for step in self.all
        ]

    @cached_property
    def verb_codes(self) -> Positions:
        return codes_of(self.verbs)

    @cached_property
    def next_alike(self) -> Positions:
        """For each step, the next one of its run that has its verb, or -1."""
        kinds = self.run * len(self) + self.verb_codes
        order, following = np.argsort(kinds, kind="stable"), np.full(len(self), -1)
        is_followed = np.diff(kinds[order]) == 0
        following[order[:-1][is_followed]] = order[1:][is_followed]
        return following

    @cached_property
    def is_a_repeat(self) -> Mask:
        """Which steps repeat the one before them exactly, and fail or go through as it did."""
        steps, actions = self.all, self.actions.codes
        repeats: Mask = (actions == np.roll(actions, 1)) & (self.position > 0)
        repeats &= self.failed == np.roll(self.failed, 1)
        repeats[repeats] = [steps[at].args == steps[at - 1].args for at in np.flatnonzero(repeats)]
        return repeats

    def replies(self, action: str) -> Positions:
        """For each step of an action, a code for how its result starts, or 0 if that is no text."""
        if action not in self._replies:
            places, codes = self.actions.equal_to(action), np.zeros(len(self), dtype=np.int64)
            results = (self.all[place].result for place in places.tolist())
            starts = (
                _VARYING.sub("", r[:100])[:40] if isinstance(r, str) else None for r in results
            )
            codes[places] = codes_of([None, *starts])[1:]
            self._replies[action] = codes
        return self._replies[action]

    def results(self, action: str) -> dict[str | None, Column]:
        """What an action returned: whole under None, and each field of an object by its path."""
        if action not in self._results:
            places = self.actions.equal_to(action).tolist()
            results = [self.all[place].result for place in places]
            cells: defaultdict[str, dict[int, Any]] = defaultdict(dict)
            for place, result in zip(places, results, strict=True):
                if type(result) is dict or (type(result) is str and result.startswith("{")):
                    for path, value in fields_of(result):
                        if path in cells or len(cells) < _MAX_FIELDS:
                            cells[path][place] = value
            self._results[action] = {None: Column(results, places)}
            for path, found in cells.items():
                self._results[action][path] = Column([*found.values()], [*found])
        return self._results[action]


def word_with(marks: str) -> str:
    """A regular expression for a word that has one of these characters. It is linear in time."""
    return rf"(?:(?<!\S)[^\s{marks}]*+|[^\s{marks}]{{0,40}}+)[{marks}]\S*"


def is_a_command(verb: str) -> bool:
    return "\n" in verb


def command_line(text: str) -> str:
    """The first line, less any change of folder or variables set before the command."""
    set_up = _SET_UP.match(text)
    return text[set_up.end() if set_up else 0 :].partition("\n")[0]


def command_of(step: NormalizedStep) -> str | None:
    """The first word of a catch-all tool's argument, such as `git` or `SELECT`."""
    args = step.args
    text = args.get(COMMAND_ARGS[0], args.get(COMMAND_ARGS[1]))
    if text is None and step.action != "say":
        text = next(iter(args.values())) if len(args) == 1 else None
        if not (isinstance(text, str) and " " in text):
            return None
    return _first_word(text[:300]) if isinstance(text, str) else None


@lru_cache(maxsize=4096)
def _first_word(command: str) -> str | None:
    words = command_line(command).split(maxsplit=1)
    return words[0].lower() if words else None


def fields_of(result: Any) -> Iterator[tuple[str, Any]]:
    """Each plain value in a result that is an object, or the JSON of one, with its path."""
    if isinstance(result, str) and result.startswith("{"):
        try:
            result = from_json(result, allow_partial=True)  # Long results are often cut short.
        except ValueError:
            return
    if isinstance(result, dict):
        yield from _scalars(result, "", _MAX_DEPTH)


def _scalars(fields: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, dict) and depth > 1:
            yield from _scalars(value, f"{prefix}{name}.", depth - 1)
        elif not isinstance(value, dict | list):
            yield f"{prefix}{name}", value
