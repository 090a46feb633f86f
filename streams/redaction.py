"""Blanks credentials of well-known shapes. No match holds a quote, so JSON stays valid."""

import hashlib
import re

_SECRET = re.compile(
    rb"""
    sk-[\w-]{20,} | [sr]k_live_\w{16,} | gh[pousr]_\w{30,} | github_pat_\w{30,} | glpat-[\w-]{20,}
    | xox[abprs]-[\w-]{10,} | A[KS]IA[0-9A-Z]{16} | AIza[\w-]{35} | hf_[A-Za-z0-9]{30,}
    | eyJ[\w-]{8,2000}\.eyJ[\w-]{8,}\.[\w-]{8,}
    | Bearer\ [\w.~+/=-]{20,}
    | -----BEGIN\ [A-Z ]{0,20}PRIVATE\ KEY-----(?:[\w\s+/=:,-]|\\+[nr/])*
    """,
    re.VERBOSE,
)
_ENDS_IN_A_WORD = re.compile(rb"(?<!\\)[A-Za-z0-9]\Z")


def redact(raw: bytes) -> bytes:
    return _SECRET.sub(_blank, raw)


def _blank(match: re.Match[bytes]) -> bytes:
    before = match.string[max(0, match.start() - 6) : match.start()]
    # "task-…" holds "sk-…", but a JSON escape before a key does not make it part of a word.
    if _ENDS_IN_A_WORD.search(before) and not before.startswith(b"\\u"):
        return match[0]
    # Distinct secrets stay distinct, or two ids that look like keys would become duplicates.
    return b"[secret %s]" % hashlib.blake2b(match[0], digest_size=6).hexdigest().encode()
