"""Says who sent the episodes behind a memory, and keeps each cited one as an Experience."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from hardwon.consolidators.memories.statements import state_experience
from hardwon.consolidators.memories.versions import Versions
from hardwon.schemas.facts import Source
from hardwon.schemas.memory import (
    Contribution,
    LedgerEntry,
    Memory,
    Observed,
    Provenance,
    experience_id,
)
from hardwon.schemas.messages import StreamKey
from hardwon.schemas.normalized import NormalizedEpisode, Writer, in_full
from hardwon.schemas.state import EXPIRED, Cited

_MAX_TEAMS = 50
_MAX_WRITERS = 50
_CORRECTED = "outcome_corrected", "its outcome has changed"
_PROMOTED = "promoted", "a lesson now cites it"


class Origin(NamedTuple):
    """Where an episode came from."""

    team: str | None = None
    sender: Writer | None = None
    judge: Writer | None = None
    """The writer of its outcome, if that was sent separately."""


def sources_of(episodes: Sequence[NormalizedEpisode]) -> dict[str, Any]:
    """The fields of a `Provenance` that sum up all the episodes that a memory rests on."""
    until = max(filter(None, (episode.time for episode in episodes)), default=None)
    return summary_of(_origins_of(episodes), until)


def summary_of(origins: Mapping[Origin, int], until: datetime | None) -> dict[str, Any]:
    """As `sources_of`, given the number of episodes of each origin."""
    teams = Counter[str]()
    for origin, count in origins.items():
        teams.update({origin.team: count} if origin.team else {})
    return {"until": until, "teams": _largest(teams), "writers": _contributions(origins)}


def teams_of(sources: Iterable[NormalizedEpisode | Source]) -> list[str] | None:
    """The teams that sent the most, in alphabetical order."""
    return _largest(Counter(source.team for source in sources if source.team))


def writers_of(episodes: Sequence[NormalizedEpisode]) -> list[Contribution] | None:
    """The writers, those that sent the most first. None where only the operator wrote."""
    return _contributions(_origins_of(episodes))


def _origins_of(episodes: Sequence[NormalizedEpisode]) -> dict[Origin, int]:
    counts = Counter((e.team, e.writer, e.outcome.writer if e.outcome else None) for e in episodes)
    return {Origin(*origin): count for origin, count in counts.items()}


def _largest(teams: Counter[str]) -> list[str] | None:
    return sorted(team for team, _ in teams.most_common(_MAX_TEAMS)) or None


def _contributions(origins: Mapping[Origin, int]) -> list[Contribution] | None:
    known: dict[str | None, Writer | None] = {}
    sent, reported = Counter[str | None](), Counter[str | None]()
    for (_, sender, reporter), count in origins.items():
        known[id := sender.id if sender else None] = sender
        sent[id] += count
        if reporter and reporter.id != id:
            known[reporter.id] = reporter
            reported[reporter.id] += count
    if not any(known.values()):
        return None
    return [
        Contribution(
            name=writer.name if (writer := known[id]) else "the operator",
            id=id,
            episodes=sent[id],
            outcomes=reported[id] or None,
        )
        for id, _ in (sent + reported).most_common(_MAX_WRITERS)
    ]


def cited_by(memories: Sequence[Memory]) -> set[str]:
    """The ids of the episodes that these memories cite or quote."""
    quoted = {quote.episode for memory in memories for quote in memory.quotes}
    return quoted.union(*(memory.provenance.episodes for memory in memories))


def keep_experiences(
    episodes: Sequence[NormalizedEpisode],
    wanted: Collection[str],
    written: Cited,
    versions: Versions,
    examples_only: Collection[str] = (),
    promoted: Collection[str] = (),
) -> Cited:
    """Write each newly cited episode, and a new version of any whose outcome was corrected.

    `examples_only` are not to be recalled. The `promoted` were such, until a lesson cited them.
    """
    cited: Cited = {}
    for episode in episodes:
        if episode.id is None or (episode.id not in wanted and episode.id not in written):
            continue
        version, success = written.get(episode.id, (0, None))
        is_corrected = success != episode.success
        if not version or ((is_corrected or episode.id in promoted) and version != EXPIRED):
            draft = versions.draft(
                id=experience_id(versions.key.id, episode.id),
                kind="experience",
                statement=state_experience(episode),
                rule=None,
                evidence=Observed(),
                valid_from=episode.time or versions.now,
                provenance=Provenance(episodes=[episode.id], writers=writers_of([episode])),
                episode=in_full(episode),
                example_only=episode.id in examples_only or None,
            )
            why = _CORRECTED if is_corrected else _PROMOTED
            version = versions.write(draft, version, *why).version
        cited[episode.id] = version, episode.success
    return cited


def first_experiences(
    key: StreamKey, episodes: Sequence[NormalizedEpisode], now: datetime
) -> list[LedgerEntry]:
    """The first version of an Experience for each episode."""
    versions = Versions(key, None, now, now)
    keep_experiences(episodes, {episode.id or "" for episode in episodes}, {}, versions)
    return versions.entries
