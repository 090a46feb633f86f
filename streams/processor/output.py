"""What a partition processor emits. It must be committed together with the state, or not at all."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from hardwon.schemas.counters import Counters
from hardwon.schemas.erasure import CancelRequests, Tombstones
from hardwon.schemas.facts import FactBatch, Statement
from hardwon.schemas.llm_requests import ReflectionRequest
from hardwon.schemas.memory import RULE_KINDS, SOURCE_KINDS, Gap, LedgerEntry, Marker, Memory
from hardwon.schemas.messages import Batch, StreamKey
from hardwon.streams.batches import in_chunks

_FACT_BATCH_BYTES = 500_000


@dataclass
class Output:
    entries: list[LedgerEntry] = field(default_factory=list)
    requests: list[ReflectionRequest | CancelRequests] = field(default_factory=list)
    """Messages for the LLM scheduler."""
    fact_batches: list[FactBatch] = field(default_factory=list)
    """Statements for the partitions that own their fact keys."""
    moved: list[Batch] = field(default_factory=list)
    """Rows for another stream: copies for a pool, or what an audience change has narrowed."""
    tombstones: Tombstones = field(default_factory=dict)
    """The tombstones that erasures have added."""
    namesakes: set[str] = field(default_factory=set)
    """The subjects that were kept, though their names contain an erased subject's name."""
    counters: Counters = field(default_factory=Counters)

    def write(self, entries: Iterable[LedgerEntry], arrived: float = 0) -> None:
        """Add and count ledger entries. `arrived` is when the input behind them arrived."""
        for entry in entries:
            self.entries.append(entry)
            if _is_flip_flop(entry):
                self.counters.add("flip_flops")
            if isinstance(entry.record, Memory) and entry.record.kind not in SOURCE_KINDS:
                entry.arrived = arrived or None
            if isinstance(entry.record, Marker) and not entry.edition:
                self.counters.add("markers", label=entry.record.reason)
            elif isinstance(entry.record, Memory) and not entry.edition:
                self.counters.add("versions", label=entry.record.kind)
            elif isinstance(entry.record, Gap):
                self.counters.add("erased", label="versions")

    def add_statements(
        self, key: StreamKey, statements: Iterable[Statement], arrived: float = 0
    ) -> None:
        """Add the statements, in batches of one fact key each."""
        by_fact_key = defaultdict(list)
        for statement in statements:
            by_fact_key[statement.matter(key.tenant, key.team)].append(statement)
        self.fact_batches += (
            FactBatch(tenant=key.tenant, team=key.team, statements=chunk, arrived=arrived)
            for group in by_fact_key.values()
            for chunk in in_chunks(group, lambda s: len(s.model_dump_json()), _FACT_BATCH_BYTES)
        )


def _is_flip_flop(entry: LedgerEntry) -> bool:
    """Whether a memory returns, or a rule or decision that superseded another is superseded."""
    if entry.edition or isinstance(record := entry.record, Gap):
        return False
    if isinstance(record, Marker):
        return record.reason == "reinstated"
    is_successor = any(link.type == "supersedes" for link in record.links)
    return (
        is_successor and record.status == "superseded" and record.kind in (*RULE_KINDS, "decision")
    )
