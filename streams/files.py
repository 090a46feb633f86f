"""Reads files of one record a line, as people save them: gzipped, with a BOM, in UTF-16."""

import codecs
import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple, cast

from hardwon.schemas.errors import HardwonError
from hardwon.streams.intake import LARGEST_RECORD

STANDARD_INPUT = Path("-")


class Line(NamedTuple):
    number: int
    content: bytes
    """Cut short once it is past the largest record, so that no line can fill the memory."""
    bytes_read: int
    """How far into the file, as it lies on disk, the reader has come."""


def size_of(path: Path) -> int | None:
    """The size of a file, or None for a pipe. Raises if the file cannot be read."""
    try:
        if path == STANDARD_INPUT or path.is_fifo():
            return None
        with path.open("rb"):
            return path.stat().st_size
    except OSError as error:
        raise HardwonError(f"cannot read {path}: {error.strerror}") from None


def read_lines(path: Path) -> Iterator[Line]:
    """Yield each line that is not blank. A damaged file raises after its last whole line."""
    number = 0
    try:
        with sys.stdin.buffer if path == STANDARD_INPUT else path.open("rb") as file:
            is_seekable = file.seekable()
            for number, content in enumerate(_lines(file), 1):
                content = content.removeprefix(codecs.BOM_UTF8)
                if number == 1 and content.strip() == b"[":
                    raise HardwonError(f"{path} is a JSON array: `jq -c '.[]'` gives one a line")
                if content.strip(b" \t\r\n\x1a"):
                    yield Line(number, content, file.tell() if is_seekable else 0)
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        raise HardwonError(f"cannot read {path} past line {number}: {error}") from None


def _lines(file: IO[bytes]) -> Iterator[bytes]:
    if _starts_with(file, b"\x1f\x8b"):
        file = cast(IO[bytes], gzip.GzipFile(fileobj=file))
    is_utf16 = _starts_with(file, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    encoding = "utf-16" if is_utf16 else "utf-8"
    # Bytes that are not UTF-8 pass through, so that intake rejects only their own line.
    text = io.TextIOWrapper(file, encoding, errors="surrogateescape")
    try:
        while line := text.readline(LARGEST_RECORD + 1):
            rest = line
            while rest and not rest.endswith("\n"):
                rest = text.readline(LARGEST_RECORD)
            yield line.removesuffix("\n").encode(errors="surrogateescape")
    finally:
        if not file.closed:
            text.detach()


def _starts_with(file: IO[bytes], *prefixes: bytes) -> bool:
    return cast(io.BufferedReader, file).peek(2).startswith(prefixes)
