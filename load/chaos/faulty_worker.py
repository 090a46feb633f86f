"""Runs the command line with jobs that can be poisoned, and optionally without some safeguards.

Arguments: the poison's folder, the safeguards to disable joined by commas, and those of `hardwon`.
"""

import sys
import uuid
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

from hardwon.ops import cli

_STREAMS = "hardwon.streams"


def _patches_without(safeguard: str) -> list[AbstractContextManager[object]]:
    match safeguard:
        case "dedup":
            return [patch(f"{_STREAMS}.dedup.Deduplicator.new_rows", lambda _, rows, __: [*rows])]
        case "restore":
            return [
                patch(f"{_STREAMS}.kafka.changelog.Changelog.restore"),
                patch(f"{_STREAMS}.state.local_copy.LocalCopy.checkpoint"),
            ]
        case "fencing" | "acks":
            change = _with_own_id if safeguard == "fencing" else _with_one_acknowledgement
            from hardwon.streams.kafka.client_config import producer_config

            target = f"{_STREAMS}.kafka.admin.producer_config"
            return [patch(target, lambda *arguments: change(producer_config(*arguments)))]
        case "tombstones":
            target = f"{_STREAMS}.processor.tombstone_store.TombstoneStore._merge"
            return [patch(target)]
        case "refill":  # Every collection then continues where the one before it had stopped.
            target = f"{_STREAMS}.kafka.roles.sink.sink_group"
            return [patch(target, lambda cluster, _: cluster.topics.group("sink"))]
    return []


def _with_own_id(config: dict[str, Any]) -> dict[str, Any]:
    return config | ({"transactional.id": uuid.uuid4().hex} if "transactional.id" in config else {})


def _with_one_acknowledgement(config: dict[str, Any]) -> dict[str, Any]:
    leader_only = {"acks": 1, "enable.idempotence": False}
    return config | ({} if "transactional.id" in config else leader_only)


def patches_for(
    folder: Path, disabled: list[str], arguments: list[str]
) -> list[AbstractContextManager[object]]:
    """A fault run gives each worker one role. `load stress` times one worker that has them all."""
    patches = [one for safeguard in disabled for one in _patches_without(safeguard)]
    if has_one_role := "--role" in arguments:
        # Idle consumers would otherwise ask three brokers so often that two cores do little else.
        patches.append(patch(f"{_STREAMS}.kafka.client_config.FETCH_WAIT_MS", 500))
    if "consolidate" in arguments or not has_one_role:
        from hardwon.load.chaos.poison import Poison

        jobs = "hardwon.consolidators.ray.driver.consolidate_each"
        patches.append(patch(jobs, Poison(folder).consolidate_each))
    return patches


if __name__ == "__main__":
    folder, disabled = Path(sys.argv.pop(1)), sys.argv.pop(1).split(",")
    with ExitStack() as stack:
        for one in patches_for(folder, disabled, sys.argv):
            stack.enter_context(one)
        cli.run()
