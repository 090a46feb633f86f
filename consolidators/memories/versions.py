"""Collects the ledger entries of one job. A memory changes only by gaining a version."""

from datetime import datetime
from typing import Any

from hardwon.schemas.memory import LedgerEntry, Marker, Memory, Status
from hardwon.schemas.messages import StreamKey


class Versions:
    """`latest_event` is the time of the newest episode. `owner` defaults to the stream's id."""

    def __init__(
        self,
        key: StreamKey,
        group: str | None,
        now: datetime,
        latest_event: datetime,
        owner: str | None = None,
    ) -> None:
        self.key = key
        self._owner = owner or key.id
        self.group = group
        self.now = now
        self.latest_event = latest_event
        self.entries: list[LedgerEntry] = []

    def draft(self, **fields: Any) -> Memory:
        """An active first version, addressed to the stream's audience and not yet written."""
        return Memory(
            version=1,
            status="active",
            tenant=self.key.tenant,
            team=self.key.team,
            visibility="team" if self.key.team else "tenant",
            topic=self.key.topic or None,
            topics=[] if self.key.is_a_pool else None,
            group=self.group,
            recorded_at=self.now,
            **fields,
        )

    def write(
        self,
        draft: Memory,
        after: int = 0,
        reason: str = "",
        detail: str = "",
        successors: list[str] | None = None,
        at: datetime | None = None,
    ) -> Memory:
        """Write the version that comes after another, and mark that one as replaced."""
        memory = draft.model_copy(update={"version": after + 1, "recorded_at": self.now})
        self._append(memory)
        if after:
            marker = Marker(
                memory=memory.id,
                version=after,
                replaced_by=[memory.id] if successors is None else successors,
                reason=reason,
                detail=detail,
                valid_at=at or self.latest_event,
                recorded_at=self.now,
            )
            self._append(marker)
        return memory

    def withdraw(
        self,
        memory: Memory,
        successors: list[str],
        reason: str,
        detail: str,
        at: datetime | None = None,
    ) -> Memory:
        """End a memory: superseded where it has a successor, else retracted."""
        status: Status = "superseded" if successors else "retracted"
        valid_to = max(at or self.latest_event, memory.valid_from)
        ended = {"status": status, "superseded_by": successors, "valid_to": valid_to}
        last = memory.model_copy(update=ended)
        return self.write(last, memory.version, reason, detail, successors, valid_to)

    def _append(self, record: Memory | Marker) -> None:
        tenant, team, _ = self.key
        self.entries.append(LedgerEntry(tenant=tenant, team=team, owner=self._owner, record=record))
