"""Checks the wordings, reasons and links that an LLM proposes for existing memories."""

import re

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.detectors.step import BEFORE_FINISHING
from hardwon.consolidators.features.ngrams import FUNCTION_WORDS
from hardwon.consolidators.reflection.grounding import MAX_CLAIM_LENGTH, RefusedError, ShownEpisodes
from hardwon.consolidators.reflection.tokens import NEGATIONS, stems, tokenize, word_overlap
from hardwon.schemas.llm_replies import ProposedLink, ProposedNote
from hardwon.schemas.memory import Link, LinkType, Memory, Reason
from hardwon.schemas.state import Annotation

_MAX_LINKS = 5
_LINK_TYPES: dict[str, LinkType] = {
    "related": "correlates_with",
    "exception": "exception_to",
    "contradicts": "contradicts",
}
_LITERAL = re.compile(r'`([^`]+)`|(?<!\\)"((?:[^"\\]|\\.)++)"')
_CONNECTIVES = dict.fromkeys(NEGATIONS, "not") | {
    "if": "when",
    "except": "unless",
    "first": "start",
    "begin": "start",
    **{word: word for word in ("when", "unless", "before", "after", "start", "instead", "or")},
    **{word: word for word in ("over", "under", "again", "but")},
}
# None of these can reverse advice, as "rarely" or "refrain" would.
_NEUTRAL_WORDS = FUNCTION_WORDS | {
    *("use", "using", "call", "run", "set", "pass", "take", "make", "sure", "choose", "say"),
    *("include", "always", "step", "tool", "argument", "words", "error", "returned", "returns"),
    "command",
}


def apply_note(
    memory: Memory, note: ProposedNote, shown: ShownEpisodes, annotation: Annotation
) -> Annotation:
    """Return the annotation with the note's wording and reason, or raise `RefusedError`.

    A memory gets each of them only once, because repeated rewriting drifts.
    """
    advice = memory.advice if memory.rule else None
    if advice is None or not (note.wording or note.reason):
        raise RefusedError("unsupported")
    if note.wording and advice != annotation.wording:
        wording = shown.require_impersonal(_require_same_meaning(advice, note.wording))
        annotation = annotation.model_copy(update={"advice": advice, "wording": wording})
    if not note.reason or annotation.reason:
        return annotation
    quote, *_ = shown.verify_quotes([note.quote])
    text = shown.require_grounded(note.reason, [quote], known=advice)
    if not stems(text) & stems(quote.text) - stems(advice):
        raise RefusedError("ungrounded")
    reason = Reason(text=shown.masked(text), quote=shown.mask_quote(quote))
    return annotation.model_copy(update={"reason": reason})


def apply_link(
    memory: Memory, other: Memory, link: ProposedLink, annotation: Annotation
) -> Annotation:
    """Return the annotation with the link added.

    Raise `RefusedError` unless the memories share a concept, an episode or some of their words.
    """
    text, other_text = (m.advice or m.statement for m in (memory, other))
    if not (
        set(memory.concepts) & set(other.concepts)
        or set(memory.provenance.episodes) & set(other.provenance.episodes)
        or word_overlap(text, other_text) >= CONFIG.reflection.min_link_overlap
    ):
        raise RefusedError("unsupported")
    links = [known for known in annotation.links if known.to != other.id]
    links.append(Link(type=_LINK_TYPES[link.type], to=other.id))
    return annotation.model_copy(update={"links": links[-_MAX_LINKS:]})


def _require_same_meaning(advice: str, wording: str) -> str:
    """Return the wording if it has the advice's literals and connectives, in the same order."""
    wording = " ".join(wording.split()).rstrip(".:")
    literals = [name or value for name, value in _LITERAL.findall(advice)]
    is_too_long = len(wording) > MAX_CLAIM_LENGTH
    # Every step is taken before the finish, so a wording need not say that.
    own, other = (
        _skeleton(text.replace(BEFORE_FINISHING, ""), literals) for text in (wording, advice)
    )
    if is_too_long or own != other:
        raise RefusedError("meaning")
    return wording


def _skeleton(advice: str, literals: list[str]) -> list[str]:
    """Return the advice's literals, connectives and other words that are not neutral, in order."""
    longest_first = sorted(literals, key=len, reverse=True)
    patterns = [re.escape(literal).replace("_", "[_ ]") for literal in longest_first]
    parts = re.split(rf"(?<![\w-])({'|'.join(patterns) or '$^'})(?![\w-])", advice)
    skeleton = []
    for between, literal in zip(parts[::2], [*parts[1::2], None], strict=True):
        words = (w for w in tokenize(between) if w in _CONNECTIVES or w not in _NEUTRAL_WORDS)
        skeleton += [_CONNECTIVES.get(word, word) for word in words]
        skeleton += [literal.replace("_", " ")] if literal else []
    return skeleton
