"""The actions, arguments, phrases and errors that a stream has often enough to compare."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.features import ngrams
from hardwon.consolidators.features.columns import Column, distinct
from hardwon.consolidators.features.episode_table import EpisodeTable
from hardwon.consolidators.features.personal_values import copies_a_personal_value
from hardwon.consolidators.stats import Mask, Positions
from hardwon.schemas.predicates import ErrorPredicate, Scalar, StepPredicate, canonical

# Bounds on the work of one job. Each keeps the most common of its kind.
_MAX_ACTIONS = 200
_MAX_ARGS = 60
_MAX_VALUES = 30
_MAX_PHRASES = 400
_MAX_COMMANDS = 25
_MAX_LINES = 8
_MAX_ERRORS = 30
_MAX_VALUE_LENGTH = 80
_FEW_COMMANDS = 5

_Arg = tuple[str, str]


class Vocabulary:
    """Each list has the most common first, and holds no personal value."""

    def __init__(self, runs: EpisodeTable) -> None:
        self._runs, self._steps = runs, runs.steps
        names = common_values(self._steps.actions, self._steps.run, _MAX_ACTIONS)
        self.actions = [StepPredicate(action=name) for name in names]
        args = self._common_args()
        texts = [arg for arg in args if is_free_text(self._steps.args[arg])]
        self.free_text_actions = {action for action, _ in texts}
        """The actions that take prose or code."""
        self.values = self._impersonal(v for arg in args for v in self._values(arg, arg in texts))
        """Optional arguments, and the values of arguments that are a choice among a few."""
        self.commands = self._phrases(texts, ngrams.opening_words, _MAX_COMMANDS)
        """The opening words of free text, such as `git push` in a shell tool."""
        phrases = self._phrases(texts, ngrams.words, _MAX_PHRASES)
        self.phrases = [phrase for phrase in phrases if phrase not in self.commands]
        self.lines = self._impersonal(line for arg in texts for line in self._whole_lines(arg))
        """Short texts that many tasks use word for word."""
        self.errors = common_errors(runs)
        self.failing_actions = {error.action for error in self.errors}

    def _impersonal(self, steps: Iterable[StepPredicate]) -> list[StepPredicate]:
        return [step for step in steps if not copies_a_personal_value(self._runs, step)]

    def _common_args(self) -> list[_Arg]:
        steps = self._steps
        users = {arg: len(distinct(steps.run[own.places])) for arg, own in steps.args.items()}
        common = [arg for arg, count in users.items() if count >= CONFIG.estimation.min_runs]
        return sorted(common, key=lambda arg: (-users[arg], arg))[:_MAX_ARGS]

    def _values(self, key: _Arg, is_text: bool) -> Iterator[StepPredicate]:
        (action, arg), column = key, self._steps.args[key]
        if len(column) < len(self._steps.actions.equal_to(action)):
            yield StepPredicate(action=action, arg=arg)
        for value in [] if is_text else common_values(column, self._steps.run, _MAX_VALUES):
            yield StepPredicate(action=action, arg=arg, equals=value)

    def _whole_lines(self, key: _Arg) -> Iterator[StepPredicate]:
        column, runs = self._steps.args[key], self._runs
        for value in common_values(column, self._steps.run, _MAX_LINES):
            tasks = ngrams.count_tasks(runs, self._steps.run[column.equal_to(value)].tolist())
            if len(str(value)) <= _MAX_VALUE_LENGTH and ngrams.is_widespread(runs, tasks):
                yield StepPredicate(action=key[0], arg=key[1], equals=value)

    def _phrases(self, args: list[_Arg], split: ngrams.Split, most: int) -> list[StepPredicate]:
        steps = []
        for action, arg in args:
            column, share = self._steps.args[action, arg], max(2, most // len(args))
            found = ngrams.recurring(self._runs, column, self._steps.run, split, share)
            column.search(found)
            for phrase, holders in found.items():
                step = StepPredicate(action=action, arg=arg, contains=phrase)
                if is_whole_word(holders, self._runs.holds(step)):
                    steps.append(step)
        return self._impersonal(steps)


def common_errors(runs: EpisodeTable) -> list[ErrorPredicate]:
    """Each kind of error that an action often meets, or any error of it where no kinds show."""
    steps, errors = runs.steps, []
    failing = {action: len(distinct(steps.run[c.places])) for action, c in steps.errors.items()}
    actions = [action for action in failing if failing[action] >= CONFIG.estimation.min_runs]
    for action in sorted(actions, key=lambda action: (-failing[action], action)):
        column, share = steps.errors[action], max(3, _MAX_ERRORS // len(actions))
        fragments = ngrams.recurring(runs, column, steps.run, ngrams.error_fragments, share)
        fragments = {
            text: holders
            for text, holders in fragments.items()
            if not copies_a_personal_value(runs, ErrorPredicate(action=action, contains=text))
        }
        kinds = [text for text, holders in fragments.items() if holders < failing[action]]
        for kind in kinds or list(fragments) or [""]:
            error = ErrorPredicate(action=action, contains=kind or None)
            if not kind or is_whole_word(fragments[kind], runs.holds(error)):
                errors.append(error)
    return errors[:_MAX_ERRORS]


def finishing_action(runs: EpisodeTable) -> str | None:
    """The action that ends many runs, and is hardly ever taken anywhere else."""
    steps = runs.steps
    last = (steps.starts + steps.lengths - 1)[steps.lengths > 1]
    if not len(last):
        return None
    endings = np.bincount(steps.actions.codes[last])
    action = steps.actions.values[endings.argmax()]
    is_common = endings.max() >= CONFIG.trajectories.finishing_share * len(runs)
    is_final = endings.max() >= CONFIG.shares.nearly_all * len(steps.actions.equal_to(action))
    return str(action) if is_common and is_final else None


def common_values(column: Column, run_of: Positions, most: int) -> list[Any]:
    """The scalar values that enough runs have, the most common first."""
    pairs = distinct(column.codes * (run_of.max(initial=0) + 1) + run_of[column.places])
    counts = np.bincount(pairs // (run_of.max(initial=0) + 1))
    common: Iterable[int] = np.flatnonzero(counts >= CONFIG.estimation.min_runs).tolist()
    ranked = sorted(common, key=lambda code: (-counts[code], canonical(column.values[code])))
    return [column.values[c] for c in ranked if isinstance(column.values[c], Scalar)][:most]


def is_comparable(treated: Mask, population: Mask) -> bool:
    """Whether enough runs of the population are treated, and enough are not."""
    count, size = int(np.count_nonzero(treated & population)), int(np.count_nonzero(population))
    return CONFIG.estimation.min_runs <= count <= size - CONFIG.estimation.min_runs


def is_whole_word(holders: int, matches: Mask) -> bool:
    """Whether most runs that match a phrase have it as whole words, unlike "age" in "language"."""
    return bool(holders >= CONFIG.shares.most * matches.sum())


def holds_commands(column: Column) -> bool:
    """Whether its texts are commands, which start with one of a few words and then vary."""
    starts = [text[:40].split(maxsplit=1) for text in column.lowered]
    firsts = Counter(words[0] for words in starts if len(words) > 1)
    few = sum(count for _, count in firsts.most_common(_FEW_COMMANDS))
    return len(starts) > 4 * _FEW_COMMANDS and few > CONFIG.shares.majority * len(starts)


def is_free_text(column: Column) -> bool:
    """Whether it holds prose or code, as against a choice among a few values."""
    texts = column.lowered
    has_many = len(texts) > CONFIG.estimation.max_categories
    is_long = any(len(text) > _MAX_VALUE_LENGTH for text in texts)
    return is_long or (has_many and any(len(text.split()) > 1 for text in texts))
