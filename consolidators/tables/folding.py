"""Turns a stream's rows into episodes, each with the latest outcome reported for it."""

from collections.abc import Iterable

from pydantic_core import from_json

from hardwon.schemas.episode import Episode, OutcomeRecord, Record


def open_row(row: str) -> Record:
    fields = from_json(row)
    return (OutcomeRecord if fields.get("type") == "outcome" else Episode).model_validate(fields)


def fold_outcomes(rows: Iterable[str], first_row: int = 0) -> list[tuple[int, Episode]]:
    """Return each episode with its row number. An outcome with no episode yet is passed over."""
    episodes: list[tuple[int, Episode]] = []
    reported: dict[str | None, OutcomeRecord] = {}
    for number, row in enumerate(rows, first_row):
        record = open_row(row)
        if isinstance(record, Episode):
            episodes.append((number, record))
            continue
        known = reported.get(record.episode)
        if known is None or _is_as_recent(record, known):
            reported[record.episode] = record
    for _, episode in episodes:
        late = reported.get(episode.id)
        if late and (episode.success is None or _is_as_recent(late, episode)):
            episode.outcome = late.outcome
    return episodes


def _is_as_recent(record: OutcomeRecord, other: Episode | OutcomeRecord) -> bool:
    return record.time is None or other.time is None or record.time >= other.time
