"""The phrases that recur in arguments and error messages, less those of a single task."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import polars as pl

from hardwon.consolidators.comparison import LEAST_RUNS
from hardwon.consolidators.runs import Runs

# Alone, these say that there was prose, but not what about.
_FUNCTION_WORDS = frozenset(
    """a about all also an and any are as at be been but by can could did do does for from had has
    have he her here his how i if in into is it its me more my no not of on or our out she so some
    than that the their them then there these they this to was we were what when which who will
    with would you your""".split()  # noqa: SIM905
)
_WORD = r"[^\W\d](?:[\w./-]*\w)?(?:['’](?:s|t|d|m|ll|re|ve)\b)?"  # noqa: RUF001
_TOKEN = re.compile(rf"(?<![\w-])(?:--?)?{_WORD}")
# What varies between two messages of one error: quoted values, tags, numbers, paths, lines.
_VARYING = re.compile(
    r"""(?<!\w)'[^'\n]*'?|"[^"\n]*"?|`[^`\n]*`?|<[^<>\n]*>|\S*[\d/\\]\S*|[\n()\[\]{}]|[.:;,!?]\s"""
)
_LONGEST_PHRASE = 60
_LEAST_TASKS = 3

TELLING_LENGTH = 24
"""Up to this length, a longer phrase tells a reader more."""


def words(text: str) -> Iterator[str]:
    """Each word and each pair of adjacent words, as they stand in the text."""
    previous, previous_end = "", -2
    for token in _TOKEN.finditer(text):
        word, start = token[0], token.start()
        is_content = word not in _FUNCTION_WORDS
        if is_content and len(word) > 2:
            yield word
        is_adjacent = start == previous_end + 1 and text[previous_end] == " "
        if is_adjacent and (is_content or previous not in _FUNCTION_WORDS):
            yield f"{previous} {word}"
        previous, previous_end = word, token.end()


def opening_words(text: str) -> Iterator[str]:
    """The first word and the first two: the command inside a catch-all tool."""
    start = text.lstrip()
    return (phrase for phrase in islice(words(start), 3) if start.startswith(phrase))


def error_fragments(message: str) -> Iterator[str]:
    """The fixed stretches of a message."""
    for stretch in _VARYING.split(message):
        fragment = stretch.strip(" \t\r.:;,!?=-_*#^~")
        if len(fragment) > _LONGEST_PHRASE:
            fragment = fragment[:_LONGEST_PHRASE].rsplit(" ", 1)[0]
        if len(fragment) > 2 and fragment not in _FUNCTION_WORDS:
            yield fragment


def recurring(
    runs: Runs, table: pl.DataFrame, column: str, split: Callable[[str], Iterable[str]], most: int
) -> dict[str, int]:
    """The phrases of a column that span the most tasks, each with its number of runs.

    Of phrases that stand in the very same runs, only the first of some length is kept.
    """
    found: defaultdict[str, set[int]] = defaultdict(set)
    for text, holders in table.group_by(column, maintain_order=True).agg("run").iter_rows():
        for phrase in split(text):
            found[phrase].update(holders)
    distinct: dict[frozenset[int], str] = {}
    common = [p for p in found if len(found[p]) >= LEAST_RUNS and len(p) <= _LONGEST_PHRASE]
    for phrase in sorted(common, key=lambda phrase: -min(len(phrase), TELLING_LENGTH)):
        distinct.setdefault(frozenset(found[phrase]), phrase)
    tasks = {
        phrase: len(set(runs.tasks[list(holders)].tolist())) for holders, phrase in distinct.items()
    }
    widespread = [p for p in tasks if tasks[p] >= min(_LEAST_TASKS, runs.task_count)]
    widespread.sort(key=lambda phrase: -tasks[phrase])
    return {phrase: len(found[phrase]) for phrase in widespread[:most]}
