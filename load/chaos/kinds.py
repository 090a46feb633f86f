"""The names of the faults, and of the safeguards that a run can do without."""

from enum import StrEnum

Safeguard = StrEnum("Safeguard", ["dedup", "restore", "fencing", "acks", "tombstones", "refill"])

PROCESS_FAULTS = (
    *("kill-intake", "kill-window", "kill-consolidate", "kill-sink"),
    *("pause-window", "pause-consolidate", "rebalance"),
    *("kill-ray-worker", "kill-ray-head", "hang-job", "crash-job"),
    *("block-qdrant", "wipe-caches", "restart-broker"),
)
CLUSTER_FAULTS = (
    *("kill-leader", "kill-controller", "kill-coordinator"),
    *("rolling-restart", "too-few-replicas"),
)
"""These need `CLUSTER_SIZE` brokers."""
LINK_FAULTS = (
    "cut-off-worker",
    *(
        f"{effect}-{link}"
        for effect in ("cut", "one-way", "slow")
        for link in ("worker", "broker", "ray", "qdrant")
    ),
)
"""These need `CLUSTER_SIZE` brokers, and network namespaces."""
CLUSTER_SIZE = 3

Kind = StrEnum("Kind", {name: name for name in PROCESS_FAULTS + CLUSTER_FAULTS + LINK_FAULTS})  # type: ignore[misc]
