"""The owner of some streams. While one waits for a job, its input queues and the others go on."""

from collections import deque
from collections.abc import Iterable
from datetime import datetime
from functools import partial
from typing import NamedTuple

from hardwon.schemas.job import JobFailure, JobResult
from hardwon.schemas.stream import Batch, Delivery, Flush, StreamKey, Trigger
from hardwon.streams.dispatcher import Dispatcher, Due
from hardwon.streams.keeper import Input, Keeper, Output, Stream
from hardwon.streams.packing import size_of
from hardwon.streams.state import ListableState

_BYTES_OF_A_WORD = 1_000


class _Queued(NamedTuple):
    position: int
    input: Input
    size: int


class Owner:
    """If a call raises, or its output is not committed, discard the owner with the state.

    What is queued is in no state. After a crash, deliver again all from `unfinished` on.
    """

    def __init__(self, state: ListableState, dispatcher: Dispatcher) -> None:
        self._keeper, self._dispatcher = Keeper(state, dispatcher.consolidator), dispatcher
        # A stream has a queue for just as long as it has a job that is due or running.
        self._queues: dict[StreamKey, deque[_Queued]] = {}
        self.queued_bytes = 0

    @property
    def unfinished(self) -> int | None:
        """The first position that has input queued, or a job to come."""
        return min((queue[0].position for queue in self._queues.values()), default=None)

    @property
    def has_news(self) -> bool:
        return bool(self._keeper.output.entries or self._keeper.output.requests)

    def stream(self, key: StreamKey) -> Stream:
        return self._keeper.stream(key)

    def accept(self, deliveries: Iterable[Delivery], position: int = 0) -> None:
        """It runs no job, and leaves those that fall due to the dispatcher."""
        for delivery in deliveries:
            if isinstance(delivery, Flush):
                keys = dict.fromkeys([*self._queues, *self._keeper.waiting()])
                self.accept([Batch(key, [], "flush") for key in keys], position)
                continue
            queue = self._queues.setdefault(delivery.key, deque())
            queue.append(self._queued(position, delivery))
            if len(queue) == 1:
                self._advance(delivery.key)

    def apply(self, deliveries: Iterable[Delivery], now: datetime) -> Output:
        """Accept them, and block until every job is done."""
        self.accept(deliveries)
        while self._dispatcher.is_busy:
            self._dispatcher.work(now, wait_seconds=1)
        return self.take_output()

    def take_output(self) -> Output:
        output, self._keeper.output = self._keeper.output, Output()
        return output

    def _queued(self, position: int, given: Input) -> _Queued:
        size = size_of(given) if isinstance(given, Batch) else _BYTES_OF_A_WORD
        self.queued_bytes += size
        return _Queued(position, given, size)

    def _advance(self, key: StreamKey) -> None:
        queue = self._queues[key]
        while queue:
            position, given, size = queue.popleft()
            self.queued_bytes -= size
            trigger, rest = self._keeper.take(given)
            if trigger:
                # Even where nothing is left, this holds the position until the job is settled.
                queue.appendleft(self._queued(position, rest or Batch(key, [])))
                prepare = partial(self._keeper.job, key, trigger)
                settle = partial(self._settle, key, trigger)
                self._dispatcher.add(Due(key.tenant, self._keeper.count_rows(key), prepare, settle))
                return
        del self._queues[key]

    def _settle(self, key: StreamKey, trigger: Trigger, result: JobResult | JobFailure) -> None:
        self._keeper.settle(key, trigger, result)
        self._advance(key)
