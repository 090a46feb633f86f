"""The topics and consumer groups of one installation, all under one prefix."""

from dataclasses import dataclass

LARGEST_MESSAGE = 8 << 20


@dataclass(frozen=True)
class Topics:
    prefix: str

    @property
    def episodes(self) -> str:
        return f"{self.prefix}episodes"

    @property
    def dead_letters(self) -> str:
        return f"{self.prefix}dead-letters"

    @property
    def batches(self) -> str:
        return f"{self.prefix}batches"

    @property
    def window_state(self) -> str:
        return f"{self.prefix}window-state"

    @property
    def jobs(self) -> str:
        return f"{self.prefix}jobs"

    @property
    def state(self) -> str:
        return f"{self.prefix}state"

    @property
    def reflections(self) -> str:
        return f"{self.prefix}reflections"

    @property
    def ledger(self) -> str:
        return f"{self.prefix}ledger"

    @property
    def keyed(self) -> list[str]:
        """A stream has the same partition in each of these, so their count must never change."""
        return [self.batches, self.window_state, self.jobs, self.state, self.ledger]

    @property
    def all(self) -> list[str]:
        return [*self.keyed, self.reflections, self.episodes, self.dead_letters]

    def config(self, topic: str) -> dict[str, str]:
        is_kept = topic in (self.window_state, self.state, self.ledger)
        return {
            "cleanup.policy": "compact" if is_kept else "delete",
            "max.message.bytes": str(LARGEST_MESSAGE),
        }

    def group(self, role: str) -> str:
        return f"{self.prefix}{role}"
