"""Carries out an erasure on all that one partition holds."""

from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import chain

from msgspec import json

from hardwon.schemas.erasure import BLANK, CancelRequests, Erasable, ErasedData, Erasure, Tombstones
from hardwon.schemas.facts import Statement, folded
from hardwon.schemas.job import Job, JobResult
from hardwon.schemas.memory import LedgerEntry, Memory
from hardwon.schemas.messages import StreamKey
from hardwon.schemas.normalized import NormalizedEpisode, read_normalized, to_normalized
from hardwon.schemas.stored import Stored, content_id
from hardwon.streams.erasure_selector import AudienceSelector, Selector, belongs_to, episode_id
from hardwon.streams.processor.fact_store import FactStore
from hardwon.streams.processor.stream_state import StreamStore
from hardwon.streams.state.store import ListableState

Archive = Callable[[str], list[LedgerEntry]]
"""Returns the ledger entries of a stream or a fact key, each in its latest edition."""


class _Receipt(Stored):
    """Records a finished erasure. The erased name is kept only as a hash, in the state key."""

    what: Erasable
    by: str
    at: datetime


def is_erased(state: ListableState, erasure: Erasure) -> bool:
    return state.get(_receipt_prefix(erasure) + erasure.id) is not None


def was_erased_before(state: ListableState, erasure: Erasure) -> bool:
    """Whether any erasure of the same name has finished."""
    return state.has(_receipt_prefix(erasure))


class Eraser:
    """Facts are erased at once. Each affected stream needs a job, to derive its memories again.

    No foreground job may be running. The state may be committed between any two calls.
    """

    def __init__(
        self,
        erasure: Erasure,
        streams: StreamStore,
        facts: FactStore,
        ledger: Archive,
        now: datetime,
    ) -> None:
        self._erasure, self._streams, self._facts = erasure, streams, facts
        self._ledger, self.now = ledger, now
        self._remaining: set[StreamKey] = set()
        self._in_jobs: dict[StreamKey, ErasedData] = {}
        self._selector = Selector(erasure)
        if change := erasure.narrowing:
            episodes = streams.episodes(change.wide)
            rows = chain(_experiences(ledger(change.wide.id)), episodes) if episodes.end else ()
            self._selector = AudienceSelector(erasure, change, rows)

    def begin(self) -> list[StreamKey]:
        """Erase from the facts, and return the streams that need a job."""
        streams, tenant = self._streams, self._erasure.tenant
        if isinstance(selector := self._selector, AudienceSelector):
            wide = selector.wide
            streams.tombstones.add(dict.fromkeys(selector.identities, True))  # Some are in flight.
            facts = [(id, key) for id, key in self._facts.of(wide.tenant) if key.team == wide.team]
            keys = [key for key in (wide, wide.pool) if streams.episodes(key).end]
        else:
            streams.tombstones.add(self._erasure.bars)
            facts = list(self._facts.of(tenant))
            keys = [key for key in streams if key.tenant == tenant]
        for fact_key, audience in facts:
            self._erase_statements(fact_key, audience)
        keys = [key for key in keys if self._begin_in(key)]
        self._remaining = set(keys)
        return keys

    def prepare(self, job: Job) -> None:
        """Take the erased data out of a job's rows. The stored rows change only in `complete`."""
        job.ledger = self._ledger(job.key.id)
        erased = self._find_erased(job.key, job.ledger) or ErasedData(erasure=self._erasure)
        job.losses = self._in_jobs[job.key] = erased
        job.rows = [self._remainder(job.key, row, erased) for row in job.rows]

    def complete(self, key: StreamKey, result: JobResult) -> None:
        """Erase a stream's stored rows, now that its job has succeeded."""
        erased, output = self._in_jobs.pop(key), self._streams.output
        self._streams.episodes(key).rewrite(lambda _, row: self._remainder(key, row, erased))
        self._remaining.remove(key)
        if key.is_a_pool:  # It has only copies. Their topics count them, and make their tombstones.
            return
        if isinstance(self._selector, AudienceSelector):
            output.moved += self._selector.moved_batches(self.now)
        affected, erasures = sorted({*erased.episodes, *erased.remnants}), result.knowledge.erasures
        self._add_tombstones({key.identity_of(id): id in erased.episodes for id in affected})
        output.requests.append(CancelRequests(key=key, episodes=affected, erasures=erasures))
        output.counters.add("erased", len(erased.episodes), label="episodes")
        output.counters.add("erased", len(erased.remnants), label="mentions")
        output.counters.add("erased", label="streams")

    def finish_if_done(self) -> bool:
        """If no stream is left, store the receipt and return True."""
        if not self._remaining:
            erasure = self._erasure
            receipt = _Receipt(what=erasure.what, by=erasure.by, at=erasure.at)
            self._streams.state.put(_receipt_prefix(erasure) + erasure.id, receipt.to_bytes())
        return not self._remaining

    def _begin_in(self, key: StreamKey) -> bool:
        """Erase from a stream's features, and return whether the stream is affected at all."""
        streams, what, name = self._streams, self._erasure.what, self._erasure.name
        erased, tracking = self._find_erased(key, self._ledger(key.id)), streams.tracking(key)
        if tracking is None:
            return erased is not None
        ids = erased.episodes if erased else set()
        is_one_episode = what == "episode" and not self._erasure.narrowing
        identities = set(map(key.identity_of, ids | {name} if is_one_episode else ids))
        agent, blank = name if what == "agent" else None, self._selector.left_of_header
        removed = streams.features(key).erase(
            identities, agent, blank if what == "subject" else None
        )
        if older := removed - set(map(key.identity_of, ids)):
            streams.output.counters.add("erased", len(older), label="episodes")
            streams.triggers.mark(key, "erasure")  # After a crash, nothing else would show it.
        return bool(erased or older) or self._selector.is_named_in(tracking.texts)

    def _remainder(self, key: StreamKey, row: bytes, erased: ErasedData) -> bytes:
        """An episode's outcomes go with it. In a pool, its id may also be another topic's."""
        is_erased = not key.is_a_pool and belongs_to(row, erased.episodes)
        return b"" if is_erased else self._selector.left_of(row)

    def _erase_statements(self, fact_key: str, key: StreamKey) -> None:
        selector, output = self._selector, self._streams.output
        before = self._facts.statements(fact_key)
        if before and selector.is_namesake(before[0].subject):
            output.namesakes.add(before[0].subject)
            return
        removed = [statement for statement in before if selector.takes(statement)]
        ids = {statement.id for statement in removed}
        after = [_without_name(s, selector) for s in before if s.id not in ids]
        if after == before:
            return
        episodes = {s.source.episode or "" for s in removed} - {s.source.episode for s in after}
        texts = [statement.model_dump_json().encode() for statement in removed]
        erased = ErasedData(erasure=self._erasure, texts=texts, episodes=episodes)
        ledger = self._ledger(fact_key)
        self._facts.update(
            fact_key, key, self.now, before, after, output, erased=erased, ledger=ledger
        )
        self._add_tombstones({s.origin: self._erasure.what != "subject" for s in removed})
        # The LLM scheduler remembers the subjects that an LLM named, which no episode may contain.
        for source in (statement.source for statement in removed if statement.author):
            stream, named = key._replace(topic=source.topic), [source.episode or ""]
            output.requests.append(CancelRequests(key=stream, episodes=named, erasures=0))
        output.counters.add("erased", len(removed), label="statements")

    def _find_erased(self, key: StreamKey, ledger: Sequence[LedgerEntry]) -> ErasedData | None:
        """Return what the erasure takes from a stream, or None if the stream is not affected."""
        erased, stored = ErasedData(erasure=self._erasure), self._streams.episodes(key)
        # An Experience may have outlived its row, and has the later outcome.
        for row in filter(None, chain(stored, _experiences(ledger))):
            if (left := self._selector.left_of(row)) != row:
                erased.texts.append(row)
                if not left:
                    erased.episodes.add(episode_id(row))
                elif isinstance(read_normalized(row), NormalizedEpisode):
                    erased.remnants[episode_id(row)] = left
        if erased.episodes:
            erased.texts += (row for row in stored if belongs_to(row, erased.episodes))
        erased.texts = list(dict.fromkeys(erased.texts))
        return erased if self._find_in_memories(ledger, erased) or erased.texts else None

    def _find_in_memories(self, ledger: Sequence[LedgerEntry], erased: ErasedData) -> bool:
        """Whether a memory has the name from episodes that are gone. This may add to `erased`."""
        what, name = self._erasure.what, self._erasure.name
        memories = (entry.record for entry in ledger if isinstance(entry.record, Memory))
        for memory in (memory for memory in memories if not memory.episode):
            if what == "episode" and name in memory.provenance.episodes:
                erased.episodes.add(name)
                return True
            if what == "agent" and f"agent:{name}" in memory.concepts:
                erased.texts.append(json.encode(name))
                return True
            quotes = [quote.text for quote in memory.provenance.quotes or []]
            texts = [memory.statement, *quotes, memory.word and memory.word.reason]
            if self._selector.is_named_in([*texts, memory.reason and memory.reason.model_dump()]):
                return True
        return False

    def _add_tombstones(self, tombstones: Tombstones) -> None:
        self._streams.tombstones.add(tombstones)
        self._streams.output.tombstones |= tombstones


def _receipt_prefix(erasure: Erasure) -> str:
    name = folded(erasure.name) if erasure.what == "subject" else erasure.name
    return f"erasures/{content_id(erasure.tenant, erasure.what, name)}/"


def _experiences(ledger: Sequence[LedgerEntry]) -> list[bytes]:
    memories = (entry.record for entry in ledger if isinstance(entry.record, Memory))
    return [json.encode(to_normalized(memory.episode)) for memory in memories if memory.episode]


def _without_name(statement: Statement, selector: Selector) -> Statement:
    if selector.is_named_in(statement.source.agent):
        source = statement.source.model_copy(update={"agent": None})
        statement = statement.model_copy(update={"source": source})
    if statement.word and selector.is_named_in(statement.word.reason):
        decision = statement.word.model_copy(update={"reason": BLANK})
        return statement.model_copy(update={"word": decision})
    return statement
