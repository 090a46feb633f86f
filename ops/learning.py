"""The embedded runtime: the whole pipeline in one process, on one SQLite transaction a step."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from hardwon.consolidators import ray_driver
from hardwon.consolidators.consolidate import consolidate_each
from hardwon.consolidators.reflection import reflect_each
from hardwon.consolidators.watching import observe
from hardwon.ops.store import make_home, open_projection
from hardwon.schemas.job import Consolidator, ReflectEach, in_this_thread
from hardwon.schemas.settings import Settings
from hardwon.schemas.stream import Delivery, Flush, Row, StreamKey
from hardwon.schemas.tally import Tally
from hardwon.sinks.ledger import Ledger, open_ledger
from hardwon.sinks.projection import Projection
from hardwon.streams.dispatcher import Dispatcher
from hardwon.streams.intake import Admitted
from hardwon.streams.keeper import Stream
from hardwon.streams.owner import Owner
from hardwon.streams.packing import in_chunks, pack
from hardwon.streams.replies import gather_replies
from hardwon.streams.state import SqliteState
from hardwon.streams.windows import Windows

_STEP_BYTES = 4 << 20

_logger = logging.getLogger(__name__)


def learn(records: Iterable[Admitted], settings: Settings, tally: Tally) -> dict[StreamKey, Stream]:
    """Add the records to the store, and return where each of their streams now stands."""
    with open_learner(settings, tally) as learner:
        keys = learner.add(records)
        learner.deliver([Flush()])
        return {key: learner.owner.stream(key) for key in keys}


@contextmanager
def open_learner(settings: Settings, tally: Tally) -> Iterator["Learner"]:
    """Hold the store's lock. On the way out, Qdrant is brought up to date."""
    projection = open_projection(settings)
    home = make_home(settings)
    with ExitStack() as stack:
        stack.enter_context(_sole_learner(home))
        ledger = stack.enter_context(open_ledger(home))
        start, reflect, slots = in_this_thread(consolidate_each), reflect_each, 1
        if settings.ray_address:
            driver = stack.enter_context(ray_driver.connect(settings.ray_address))
            start, reflect = driver.start, driver.reflect_each
            slots = settings.ray_tasks or driver.usual_slots()
        ask = partial(reflect, llm=settings.llm) if settings.llm else None
        consolidator = Consolidator(start, observe, settings.policy, slots)
        learner = Learner(ledger, projection, consolidator, ask, tally)
        yield learner
        learner.project()
    if tally["projected"]:
        projection.embed_missing()


class Learner:
    def __init__(
        self,
        ledger: Ledger,
        projection: Projection,
        consolidator: Consolidator,
        ask: ReflectEach | None,
        tally: Tally,
    ) -> None:
        self._ledger, self.projection, self._ask, self._tally = ledger, projection, ask, tally
        state = SqliteState(ledger.connection)
        self._windows = Windows(state)
        self.owner = Owner(state, Dispatcher(consolidator))

    def add(self, records: Iterable[Admitted]) -> list[StreamKey]:
        """Run the jobs that the records trigger, and return their streams."""
        keys: dict[StreamKey, None] = {}
        for step in in_chunks(records, lambda record: len(record.json), _STEP_BYTES):
            rows = [(record.key, record.row(datetime.now(UTC))) for record in step]
            keys |= dict.fromkeys(key for key, _ in rows)
            self.deliver(self._windowed(rows))
        return list(keys)

    def deliver(self, deliveries: Iterable[Delivery]) -> None:
        with self._ledger.transaction():
            output = self.owner.apply(deliveries, datetime.now(UTC))
            self._ledger.append(output.entries)
        self._tally.absorb(output.tally)
        if output.requests and self._ask:
            self.deliver(gather_replies(output.requests, self._ask, self._tally))

    def project(self) -> None:
        self._tally.add("projected", self.projection.catch_up(self._ledger))

    def _windowed(self, rows: Sequence[tuple[StreamKey, Row]]) -> Iterator[Delivery]:
        """Lazy, so that the windows' writes fall inside the transaction that consumes it."""
        for batch in pack(rows):
            yield from self._windows.add(batch, now=0, tally=self._tally)
        self._windows.save()


@contextmanager
def _sole_learner(home: Path) -> Iterator[None]:
    lock = FileLock(home / "learn.lock")
    try:
        lock.acquire(timeout=1)
    except Timeout:
        _logger.warning("waiting for another `learn` to finish with %s", home)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
