"""Erases customers and reviews lessons during a fault run, as the commands would for a person."""

from collections.abc import Callable
from contextlib import suppress
from itertools import count, cycle
from random import Random
from threading import Event

from confluent_kafka import KafkaException

from hardwon.load.chaos.deployment import Deployment
from hardwon.load.chaos.traffic import REVERSING, Customer, Traffic
from hardwon.ops.erase import erasure_of, forget
from hardwon.ops.review import rule, word_of
from hardwon.schemas.episode import DEFAULT_TENANT
from hardwon.schemas.erasure import Erasable
from hardwon.schemas.errors import UnavailableError
from hardwon.schemas.memory import Memory
from hardwon.schemas.messages import ReviewAction
from hardwon.streams.kafka.roles.sink import whole_ledger

_SECONDS_BETWEEN_ERASURES = 30
_SECONDS_BETWEEN_REVIEWS = 10
_MAX_SECONDS_BEFORE_ERASURE = 10
_AUTHOR = "operator"


class Operator:
    """It repeats a command that an outage fails, until the command succeeds."""

    def __init__(self, deployment: Deployment, traffic: Traffic, seed: int) -> None:
        self._deployment, self._traffic, self._seed = deployment, traffic, seed
        self.stop = Event()
        self.erased: list[Customer] = []
        self.reviews: dict[str, ReviewAction] = {}
        """The one decision about each memory that it has reviewed."""

    def erase_customers(self) -> None:
        """Erase each customer while in flight or soon after, and then send the text again."""
        rng, settings = Random(self._seed), self._deployment.site.settings
        selectors: cycle[Erasable] = cycle(["episode", "agent", "subject"])
        for number in count():
            topic = rng.choice(list(self._traffic.sent_at)[-self._partitions :])
            customer = Customer(f"customer-{number}", f"line{rng.getrandbits(48):x}", topic)
            self._traffic.send_customer(customer)
            self._deployment.sleep(rng.choice([0, rng.uniform(0, _MAX_SECONDS_BEFORE_ERASURE)]))
            erasure = erasure_of(DEFAULT_TENANT, next(selectors), customer.name, _AUTHOR)
            self._until_done(forget, settings, erasure, False)
            self.erased.append(customer)
            self._traffic.send_customer(customer)
            is_last = self.stop.wait(_SECONDS_BETWEEN_ERASURES)
            # The copy above may overtake the erasure, which then removes it with the original.
            self._traffic.send_customer(customer)
            self._traffic.send_late_outcome(customer)
            if is_last:
                return

    def review_lessons(self) -> None:
        """Pin a lesson of a counted topic, or retract one that is going to reverse."""
        rng = Random(self._seed)
        while not self.stop.wait(_SECONDS_BETWEEN_REVIEWS):
            with suppress(UnavailableError, KafkaException):
                if lessons := self._unreviewed_lessons(rng.randrange(self._partitions)):
                    self._review(rng.choice(lessons[-3:]))

    @property
    def _partitions(self) -> int:
        return self._deployment.site.cluster.partitions

    def _unreviewed_lessons(self, partition: int) -> list[Memory]:
        pages = whole_ledger(self._deployment.site.cluster, [partition])
        records = (entry.record for page in pages for entry in page)
        latest = {one.id: one for one in records if isinstance(one, Memory) and one.topic}
        active = (one for one in latest.values() if (one.kind, one.status) == ("model", "active"))
        return [one for one in active if one.id not in self.reviews]

    def _review(self, memory: Memory) -> None:
        action: ReviewAction = "retract" if REVERSING in str(memory.topic) else "pin"
        decision = word_of(action, _AUTHOR, "to see that the decision arrives")
        self._until_done(rule, self._deployment.site.settings, memory, decision)
        self.reviews[memory.id] = action

    def _until_done(self, command: Callable[..., object], *arguments: object) -> None:
        def has_succeeded() -> bool:
            with suppress(UnavailableError, KafkaException):
                command(*arguments)
                return True
            return False

        self._deployment.wait_until(has_succeeded, f"`{command.__name__}` to succeed")
