"""Joins each outcome to its episode, whichever comes first and however many records lie between.

Whichever is first waits in the state, on disk, until its timer expires. Every outcome is counted
once, as joined, superseded or dropped. Below, a "report" is a record that holds only an outcome.
"""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime

from msgspec import json, msgpack, structs
from xxhash import xxh3_64_hexdigest

from hardwon.schemas.counters import Counters
from hardwon.schemas.messages import Row, StreamKey
from hardwon.schemas.normalized import (
    NormalizedEpisode,
    NormalizedOutcome,
    NormalizedOutcomeRecord,
    read_header,
)
from hardwon.schemas.stored import unversioned, versioned
from hardwon.streams.batches import batched
from hardwon.streams.processor.episode_store import EpisodeStore
from hardwon.streams.processor.feature_store import FeatureStore
from hardwon.streams.state.row_table import RowTable
from hardwon.streams.state.store import ListableState

_UNNUMBERED = -1
_KEYS_PER_TIMER = 10_000

_read_episode = json.Decoder(NormalizedEpisode).decode
_read_report = json.Decoder(NormalizedOutcomeRecord).decode


class OutcomeJoin:
    """The join of one stream. Its input must be free of duplicates."""

    def __init__(self, state: ListableState, key: StreamKey, counters: Counters) -> None:
        self._state, self._key, self._counters = state, key, counters
        self._store = EpisodeStore(state, key)
        self._awaiting, self._early, self._corrections = self._store.join_buffers
        self._features, self._timers = FeatureStore(state, key), f"timers/{key.id}/"
        self.judged: dict[int, bytes] = {}
        """By number, the episodes to which this join has given an outcome."""

    def add(
        self, rows: Sequence[Row], was_added: Callable[[int], bool], now: datetime
    ) -> list[Row]:
        """Join the rows and store the episodes. Return the episodes as they arrived.

        `was_added` says whether an earlier call added the episode with a given identity.
        """
        episodes: dict[int, Row] = {}
        texts: list[bytes] = []
        buffered: list[str] = []
        has_early, is_awaiting = bool(self._early), bool(self._awaiting)
        for row in rows:
            header = read_header(row.json)
            if header.episode is not None:
                identity = self._key.identity_of(header.episode)
                if self._join_awaiting(identity, row.json):
                    is_awaiting = bool(self._awaiting)
                elif identity in episodes or was_added(identity):
                    self._buffer(self._corrections, identity, row.json)
                else:
                    buffered.append(self._buffer(self._early, identity, row.json))
                    has_early = True
                continue
            number, text = self._store.end + len(texts), row.json
            if has_early and (reports := self._pop(self._early, row.identity)):
                header = read_header(text := self._joined(text, reports))
                self.judged[number] = text
            if not header.is_judged:
                self._awaiting.put(name := _hex(row.identity), number, text)
                buffered.append(self._awaiting.prefix + name)
                is_awaiting = True
            elif is_awaiting:  # Else only late outcomes, a biased sample, would outlast the window.
                self._store.put_judged(number, text)
            episodes[row.identity] = row
            texts.append(text)
        self._store.add(texts)
        self._start_timers(buffered, now)
        return list(episodes.values())

    def corrects(self, episodes: Iterable[str]) -> bool:
        """Whether a buffered correction is for an episode with one of these ids."""
        names = {name.partition("/")[0] for name in self._corrections.names()}
        return bool(names) and any(_hex(self._key.identity_of(id)) in names for id in episodes)

    def correct(self) -> None:
        """Apply the buffered corrections. If there are any, this reads every stored episode."""
        if not self._corrections:
            return
        names, corrected = {name.partition("/")[0] for name in self._corrections.names()}, {}
        for number, row in self._store.episodes().items():
            if _hex(identity := self._identity_of(row)) in names:
                corrected[number] = self._joined(row, self._pop(self._corrections, identity))
        self._store.replace(corrected)
        # An episode that is too old to be stored may still have its features.
        left = {int(name.partition("/")[0], 16) for name in self._corrections.names()}
        for identity, number, header in self._features.headers(left):
            corrected[number] = self._joined(header, self._pop(self._corrections, identity))
        self._features.set_outcomes(corrected)
        for name in self._corrections.names():
            self._corrections.delete(name)
            self._counters.add("dropped", label="late_outcome")

    def migrate_window(self, now: datetime) -> None:
        """Join the rows of format 1, which kept outcomes in the window among the episodes."""
        reports: list[tuple[int, bytes]] = []

        def take_report(number: int, row: bytes) -> bytes:
            if number < 0 or (episode := read_header(row).episode) is None:
                return row
            reports.append((self._key.identity_of(episode), row))
            return b""

        self._store.rewrite(take_report)
        known = {self._identity_of(row) for row in self._store.episodes().values()}
        buffered = []
        for identity, report in reports:
            if identity in known:
                self._buffer(self._corrections, identity, report)
            else:
                buffered.append(self._buffer(self._early, identity, report))
        self.correct()
        for number, row in self._store.episodes().items():
            if not read_header(row).is_judged:
                self._awaiting.put(name := _hex(self._identity_of(row)), number, row)
                buffered.append(self._awaiting.prefix + name)
        self._start_timers(buffered, now)

    def expire(self, cutoff: datetime) -> None:
        """Stop waiting for records that arrived before the cutoff. Episodes stay in the window."""
        for timer in self._state.keys(self._timers, before=_timer_key(cutoff)):
            for name in msgpack.decode(unversioned(self._state.get(timer) or b"")):
                if self._state.get(name) is None:
                    continue
                self._state.put(name, None)
                if name.startswith(self._early.prefix):
                    self._counters.add("dropped", label="unmatched_outcome")
                else:
                    self._counters.add("joins", label="never_judged")
            self._state.put(timer, None)

    def _identity_of(self, episode: bytes) -> int:
        return self._key.identity_of(read_header(episode).id)

    def _join_awaiting(self, identity: int, report: bytes) -> bool:
        """Join an outcome to an episode that awaits it. Return whether there was one."""
        if not (found := self._awaiting.get(name := _hex(identity))):
            return False
        number, row = found
        if (joined := self._joined(row, [_read_report(report)])) == row:
            return True
        self._store.put_judged(number, joined)
        self.judged[number] = joined
        if read_header(joined).is_judged:
            self._awaiting.delete(name)
        else:
            self._awaiting.put(name, number, joined)
        return True

    def _buffer(self, table: RowTable, identity: int, row: bytes) -> str:
        """Keep each writer's latest outcome, since only the episode tells who may judge it."""
        report = _read_report(row)
        name = f"{_hex(identity)}/{xxh3_64_hexdigest(json.encode(report.writer))}"
        if found := table.get(name):
            earlier, later = sorted([_read_report(found[1]), report], key=_time_of)
            later.outcome = _merge_outcomes(earlier.outcome, later.outcome)
            row = json.encode(later)
            self._counters.add("joins", label="superseded")
        table.put(name, _UNNUMBERED, row)
        return table.prefix + name

    def _pop(self, table: RowTable, identity: int) -> list[NormalizedOutcomeRecord]:
        reports = []
        for name, _, row in table.items(f"{_hex(identity)}/"):
            reports.append(_read_report(row))
            table.delete(name)
        return sorted(reports, key=_time_of)

    def _joined(self, row: bytes, reports: Iterable[NormalizedOutcomeRecord]) -> bytes:
        episode = _read_episode(row)
        before = episode.outcome
        for report in reports:
            if report.writer and not report.writer.may_change(episode.team, episode.writer):
                self._counters.add("dropped", label="forbidden_outcome")
            elif _is_superseded(report, episode):
                self._counters.add("joins", label="superseded")
            else:
                outcome = _merge_outcomes(episode.outcome, report.outcome)
                episode.outcome = structs.replace(
                    outcome, time=_time_of(report), writer=report.writer
                )
                self._counters.add("joins", label="joined")
        return row if episode.outcome is before else json.encode(episode)

    def _start_timers(self, names: list[str], now: datetime) -> None:
        for chunk in batched(names, _KEYS_PER_TIMER):
            content = msgpack.encode(chunk)
            timer = f"{self._timers}{_timer_key(now)}/{xxh3_64_hexdigest(content)}"
            self._state.put(timer, versioned(content))


def _is_superseded(report: NormalizedOutcomeRecord, episode: NormalizedEpisode) -> bool:
    current = episode.outcome
    since = current and (current.time or (current.is_given and episode.effective_time))
    return isinstance(since, datetime) and _time_of(report) < since


def _merge_outcomes(old: NormalizedOutcome | None, new: NormalizedOutcome) -> NormalizedOutcome:
    """An outcome with only named scores adds to the old outcome. Any other replaces it."""
    if old and new.scores and new.success is None and new.score is None:
        return structs.replace(old, scores=old.scores | new.scores, note=new.note or old.note)
    return new


def _time_of(report: NormalizedOutcomeRecord) -> datetime:
    assert report.effective_time is not None, "intake gives every row a time"
    return report.effective_time


def _hex(identity: int) -> str:
    return f"{identity:016x}"


def _timer_key(time: datetime) -> str:
    """Format a time so that keys sort in time order."""
    return f"{max(0, int(time.timestamp())):012}"
