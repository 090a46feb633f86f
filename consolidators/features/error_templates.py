"""Reduces an error message to its template, which is the same whenever that error recurs."""

import re
from collections.abc import Iterator
from functools import lru_cache

from hardwon.schemas.normalized import NormalizedStep

WILDCARD = "<*>"

_MAX_READ = 2_000
_MAX_LINE_LENGTH = 300
_MAX_WORDS = 14
_MIN_VALUE_LENGTH = 3
_TAG = re.compile(r"</?[a-z_]{1,30}>")
_EXCEPTION = re.compile(r"^[\w.]{0,80}(?:Error|Exception)\b.*", re.MULTILINE)
_PROSE = re.compile(r"[^\W\d_]{2}\W{1,3}[^\W\d_]{2}")
_QUOTED = r"""(?<!\w)'(.*?)(?:'(?!\w)|$)|"([^"]*)"?|`([^`]*)`?|\[([^\]]*)\]?"""
_QUOTED_TERM = re.compile(_QUOTED)
_VARIABLE = re.compile(rf"""{_QUOTED}|\{{.*|(?<!\S)[^\s'"`\[]*[\d/\\@_\0][^\s,;]*""")
_WORD_CHARACTER = re.compile(r"\w")
_WILDCARDS = re.compile(r"\0(?:\W*\0)*")


def template_of(step: NormalizedStep) -> str:
    """The most telling line of a step's error, with a wildcard for each part that varies."""
    line = _headline(step.error or "")
    for value in _own_values(step) if step.args else ():
        line = _without(value, line) if value in line else line
    return _masked(line)


def fits(template: str, message: str) -> bool:
    """Whether the message has the template's fixed words, in their order."""
    text, start = _plain(message), 0
    pieces = [piece for piece in map(_plain, template.split(WILDCARD)) if piece.strip()]
    for piece in pieces:
        if (start := text.find(piece, start)) < 0:
            return False
        start += len(piece) - 1
    return bool(pieces)


def quoted_terms(message: str) -> tuple[str, ...]:
    """What the message's most telling line has in quotes or brackets, in lower case."""
    return _quoted_in(_headline(message))


def suggestions_in(step: NormalizedStep) -> str:
    """A step's error in lower case, less the place where it echoes each argument."""
    text = (step.error or "")[:_MAX_READ].lower()
    for value in _own_values(step):
        text = text.replace(value.lower(), " ", 1)
    return text


def _own_values(step: NormalizedStep) -> Iterator[str]:
    for value in step.args.values():
        if type(value) is str and _MIN_VALUE_LENGTH <= len(value) <= _MAX_LINE_LENGTH:
            yield value


def _without(value: str, line: str) -> str:
    """Marks each place where it stands as a word. To compile a pattern for each is too slow."""
    left, (before, found, after) = "", line.partition(value)
    while found:
        left += before
        is_a_word = not _WORD_CHARACTER.search(left[-1:] + after[:1])
        left += "\0" if is_a_word else value
        before, found, after = after.partition(value)
    return left + before


def _headline(message: str) -> str:
    """A traceback's last exception, or else the first line that has words."""
    if "\n" not in message:
        return message[:_MAX_LINE_LENGTH]
    if "Traceback" in message and (raised := _EXCEPTION.findall(message[-_MAX_READ:])):
        return str(raised[-1][:_MAX_LINE_LENGTH])
    lines = _TAG.sub(" ", message[:_MAX_READ]).splitlines()
    return next(filter(_PROSE.search, lines), "").strip()[:_MAX_LINE_LENGTH]


@lru_cache(maxsize=4096)
def _masked(line: str) -> str:
    words = _WILDCARDS.sub(WILDCARD, _VARIABLE.sub("\0", line)).split()
    return " ".join(words[:_MAX_WORDS]).rstrip(".,;:")


@lru_cache(maxsize=4096)
def _quoted_in(line: str) -> tuple[str, ...]:
    terms = ("".join(groups).strip() for groups in _QUOTED_TERM.findall(line.lower()))
    return tuple(term for term in terms if len(term) > 1)


def _plain(text: str) -> str:
    return " " + " ".join(re.findall(r"[^\W\d]+", text.casefold())) + " "
