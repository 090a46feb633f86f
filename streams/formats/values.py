"""Converts single values, as people and spreadsheets write them, to numbers, booleans and text."""

import ast
import math
import re
from typing import Any
from unicodedata import normalize

from pydantic_core import from_json, to_json

from hardwon.schemas.bounded_json import MAX_OBJECTS, require_few_values
from hardwon.schemas.errors import BadRecordError

_TRUE = (
    "true t yes y success succeeded successful pass passed resolved solved correct won "
    "wahr vrai verdadero vero"
)
_FALSE = (
    "false f no n failure fail failed unsuccessful unresolved unsolved incorrect lost "
    "falsch faux falso"
)
_BOOLEANS = dict.fromkeys(_TRUE.split(), True) | dict.fromkeys(_FALSE.split(), False)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?P<mark>[,.' ])\d{3}((?P=mark)\d{3})*([.,]\d+)?")
_CURRENCY = re.compile(r"^(?:USD|EUR|GBP|US\$) ?| ?(?:USD|EUR|GBP)$", re.IGNORECASE)
_REPR_START = re.compile(r"\s*[\[{][\s\[{(]{0,40}'")
_ODD_ESCAPE = re.compile(r"""\\[^'"nrtxuU]""")  # `repr` writes none, and Python warns of some.
_MAX_REPR_VALUES = 50_000  # Python's parser takes about a kilobyte for each.
AMBIGUOUS_COMMA = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
"""As in 1,250, where the comma may mark thousands or decimals."""


def as_number(value: Any) -> float | None:
    """Read a finite number, such as `1 250,5`, `$3`, `3 USD` or `40%`, or else None."""
    if isinstance(value, str):
        value = _parse_number(value) if len(value) < 40 else None
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return float(value) if abs(value) < 1e308 and math.isfinite(value) else None


def _parse_number(text: str) -> float | None:
    if _NUMBER.fullmatch(text := text.strip()):
        return float(text)
    text = _CURRENCY.sub("", normalize("NFKC", text)).replace("\u2212", "-").strip("$€£ ")
    scale, text = 100 if text.endswith("%") else 1, text.removesuffix("%").strip()
    if AMBIGUOUS_COMMA.fullmatch(text):
        return None
    if not _NUMBER.fullmatch(text) and (grouped := _GROUPED.fullmatch(text)):
        text = text.replace(grouped["mark"], "")
    text = text.replace(",", ".")
    return float(text) / scale if _NUMBER.fullmatch(text) else None


def as_measure(name: str, value: Any) -> float | None:
    """Read a score or a metric. Raise BadRecordError for an ambiguous one, such as 1,250."""
    if isinstance(value, str) and AMBIGUOUS_COMMA.fullmatch(value.strip()):
        meanings = (value.strip().replace(",", mark) for mark in ("", "."))
        raise BadRecordError(f"{name}: {value} is ambiguous: write {' or '.join(meanings)}")
    return float(value) if isinstance(value, bool) else as_number(value)


def infer_type(cell: Any) -> Any:
    """Return the JSON value that a cell's text stands for. A code such as 007 stays a string."""
    if not isinstance(cell, str):
        return cell
    if (word := cell.strip().lower()) in ("true", "false"):
        return word == "true"
    if len(word) < 16 and re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?", word):
        return int(number) if (number := float(word)).is_integer() else number
    return unpack_json(cell)


def as_truth(value: Any) -> bool | None:
    """Read a boolean or a verdict such as `passed`. A vague word such as `ok` gives None."""
    if isinstance(value, bool):
        return value
    if (number := as_number(value)) is not None:
        return bool(number) if number in (0, 1) else None
    return _BOOLEANS.get(value.strip().lower()) if isinstance(value, str) else None


def as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # Tables turn the id 7 into 7.0.
    return value if isinstance(value, str) else to_json(value).decode()


def text_or_none(value: Any) -> str | None:
    return None if value in (None, "") else as_text(value)


def unpack_json(value: Any) -> Any:
    """Return the object or the list that a string holds as JSON or as Python's `repr`.

    Any other value is returned as it is.
    """
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            if len(value) > MAX_OBJECTS:
                require_few_values(value.encode())
            return from_json(value)
        except (ValueError, TypeError):
            return _unpack_repr(value)
        except BadRecordError:
            pass
    return value


def _unpack_repr(text: str) -> Any:
    if not _REPR_START.match(text) or sum(map(text.count, ",[{(+-")) > _MAX_REPR_VALUES:
        return text
    if _ODD_ESCAPE.search(text.replace("\\\\", "")):
        return text
    source = text.replace("\xa0", " ")  # `repr` escapes its own, so these came with a web page.
    try:
        return from_json(to_json(ast.literal_eval(source.strip())))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError, OverflowError):
        return text


def unquote(value: Any) -> Any:
    """Decode a string that an export has encoded as JSON twice."""
    if isinstance(value, str) and value.startswith('"'):
        inner = unpack_json(f"[{value}]")
        return inner[0] if isinstance(inner, list) and len(inner) == 1 else value
    return value


def objects_in(value: Any) -> list[dict[str, Any]]:
    """Return the objects in a list, or none for any other value."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def object_in(value: Any) -> dict[str, Any]:
    """Return the object that the value is or holds as JSON, or else an empty one."""
    return fields if isinstance(fields := unpack_json(value), dict) else {}
