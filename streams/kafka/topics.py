"""The topics and consumer groups of one installation, all under one prefix."""

LARGEST_MESSAGE = 8 << 20


class Topics:
    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.episodes = f"{prefix}episodes"
        self.dead_letters = f"{prefix}dead-letters"
        self.batches = f"{prefix}batches"
        self.window_state = f"{prefix}window-state"
        self.jobs = f"{prefix}jobs"
        self.state = f"{prefix}state"
        self.reflections = f"{prefix}reflections"
        self.ledger = f"{prefix}ledger"
        # A stream has the same partition in each of these, so their count must never change.
        self.keyed = [self.batches, self.window_state, self.jobs, self.state, self.ledger]
        self.all = [*self.keyed, self.reflections, self.episodes, self.dead_letters]

    def config(self, topic: str) -> dict[str, str]:
        is_kept = topic in (self.window_state, self.state, self.ledger)
        return {
            "cleanup.policy": "compact" if is_kept else "delete",
            "max.message.bytes": str(LARGEST_MESSAGE),
        }

    def group(self, role: str) -> str:
        return f"{self.prefix}{role}"
