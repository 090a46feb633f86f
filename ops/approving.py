"""Takes a person's approval to whichever runtime owns the memory's stream."""

import getpass

from hardwon.ops.learning import open_learner
from hardwon.ops.store import open_projection
from hardwon.recall.browse import find
from hardwon.schemas.errors import HardwonError, UsageError
from hardwon.schemas.memory import Memory
from hardwon.schemas.settings import Settings
from hardwon.schemas.stream import Approval, Consent
from hardwon.schemas.tally import Tally
from hardwon.sinks.ledger import has_ledger

_LONGEST_WORD = 2_000


def word_of(by: str | None, reason: str) -> Approval:
    if not reason.strip():
        raise UsageError("--reason is empty: say why")
    if len(reason) + len(by or "") > _LONGEST_WORD:
        raise UsageError(f"--reason and --by may have {_LONGEST_WORD:,} characters together")
    try:
        return Approval(by=by or getpass.getuser(), reason=reason)
    except (KeyError, OSError):
        raise UsageError("this user has no login name: give --by") from None


def approve(settings: Settings, tenant: str, reference: str, approval: Approval) -> Memory:
    """Return the memory as it now stands. On Kafka it is a candidate until a worker acts."""
    collection = open_projection(settings).collection
    with collection.open() as points:
        memory = find(points, tenant, reference)
    if memory.status == "active":
        return memory
    if memory.status != "candidate":
        raise HardwonError(f"{memory.id} is {memory.status}, and only a candidate can be approved")
    consent = Consent(key=memory.stream, memory=memory.id, approval=approval)
    if not (has_ledger(settings.home) and _deliver_here(settings, consent)):
        _send(settings, consent)
        return memory
    with collection.open() as points:
        memory = find(points, tenant, memory.id)
    if memory.status != "active":
        raise HardwonError(f"{memory.id} did not become active: `hardwon explain` it to see why")
    return memory


def _deliver_here(settings: Settings, consent: Consent) -> bool:
    with open_learner(settings, Tally()) as learner:
        groups = learner.owner.stream(consent.key).knowledge.groups
        is_here = any(b.memory.id == consent.memory for g in groups for b in (*g.live, *g.retired))
        learner.deliver([consent] if is_here else [])
    return is_here


def _send(settings: Settings, consent: Consent) -> None:
    from hardwon.streams.kafka.cluster import Cluster

    cluster, key = Cluster.connect(settings), consent.key
    with cluster.sender() as sender:
        partition = key.partition(cluster.partitions)
        sender.send(cluster.topics.jobs, key.id, consent.to_bytes(), partition=partition)
        sender.flush()
