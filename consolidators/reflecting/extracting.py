"""Facts and decisions that an LLM found in free text, each with its quote."""

import re
from collections.abc import Mapping
from typing import Any

from hardwon.consolidators.reflecting.grounding import RefusedError, Sources
from hardwon.consolidators.reflecting.terms import is_negative, squeezed, stems
from hardwon.consolidators.writing.versions import Versions
from hardwon.schemas.answer import ProposedDecision, ProposedFact
from hardwon.schemas.kept import KeptEpisode
from hardwon.schemas.memory import Decision, Fact, Memory, Observed, Provenance
from hardwon.schemas.stored import content_id
from hardwon.schemas.stream import Author

_LONGEST_ATTRIBUTE = 40


def extracted(
    found: ProposedFact | ProposedDecision,
    sources: Sources,
    author: Author,
    episodes: Mapping[str, KeptEpisode],
    versions: Versions,
) -> Memory:
    quote, *_ = sources.find([found.quote])
    episode, said = episodes[quote.episode], squeezed(quote.text)
    is_about_it = bool(found.subject.strip()) and squeezed(found.subject) in squeezed(
        episode.text or ""
    )
    fields: dict[str, Any]
    if isinstance(found, ProposedFact):
        is_named = 0 < len(found.attribute.strip()) <= _LONGEST_ATTRIBUTE
        is_said = is_named and bool(found.value.strip()) and _has_whole(said, squeezed(found.value))
        statement = f"The {found.attribute} of {found.subject} is {found.value}"
        fields = {"kind": "fact", "fact": Fact.model_validate(found.model_dump())}
    else:
        is_said = bool(stems(found.verdict) & stems(said))
        is_said &= is_negative(found.verdict) <= is_negative(said)
        statement = f"On {found.subject}: {found.verdict}"
        statement += f". Why: {found.reason}" if found.reason else ""
        statement += f". Revisit when {found.revisit_when}" if found.revisit_when else ""
        given = {name: value for name, value in found if value}
        fields = {
            "kind": "decision",
            "decision": Decision.model_validate(given) if is_said else None,
        }
    if not (is_about_it and is_said):
        raise RefusedError("ungrounded")
    statement = sources.require_grounded(statement, [quote], known=f"{found.subject} why revisit")
    provenance = Provenance.of(author)
    provenance.episodes, provenance.quotes = [quote.episode], [quote]
    return versions.draft(
        id=content_id(versions.key.id, fields["kind"], quote.episode, squeezed(statement)),
        statement=f"{statement.rstrip('.')}.",
        rule=None,
        evidence=Observed(),
        valid_from=episode.time or versions.now,
        provenance=provenance,
        **fields,
    )


def _has_whole(text: str, value: str) -> bool:
    """Not as a part of a longer number or Latin word."""
    return re.search(rf"(?<![a-z0-9]){re.escape(value)}(?![a-z0-9])", text) is not None
