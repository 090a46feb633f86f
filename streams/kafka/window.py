"""The `window` role: a Faust agent that drops duplicates and fires triggers.

It may repeat a row but never drops one. Faust acknowledges even the events that it skips in a
rebalance, so its acknowledgements are off, and the agent commits only what it has forwarded.
"""

import asyncio
import logging
import tempfile
import time
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Any

import faust
from faust.types import TP

from hardwon.schemas.errors import HardwonError, UnavailableError
from hardwon.schemas.stream import Batch, Flush
from hardwon.schemas.tally import Tally
from hardwon.streams.kafka.cluster import Cluster
from hardwon.streams.kafka.faust_app import make_app
from hardwon.streams.kafka.reader import decode
from hardwon.streams.state import StagedState
from hardwon.streams.windows import Windows

_TICK_SECONDS = 0.2
_STALL_SECONDS = 10
_MOST_RECOVERED = 100
_STOP_SECONDS = 10
_LONGEST_REBALANCE_SECONDS = 300

_logger = logging.getLogger(__name__)


def run_window(cluster: Cluster, idle: float, period: float, tally: Tally, stop: Event) -> None:
    """Any error ends this call. Faust does not clean up after itself, so end the process too."""

    async def run(scratch: Path) -> None:
        await _WindowAgent(cluster, make_app(cluster, scratch), idle, period, tally).run(stop)

    with tempfile.TemporaryDirectory(prefix="hardwon-") as scratch:
        # Not `asyncio.run`, which would wait for tasks of Faust's that ignore a cancellation.
        asyncio.new_event_loop().run_until_complete(run(Path(scratch)))


@dataclass
class _Tenure:
    """What the agent knows between two rebalances. None of it survives one."""

    generation: int
    state: StagedState
    windows: Windows
    next_offsets: dict[int, int]
    committed: dict[int, int]
    sweep_at: float | None
    checked_at: float


class _WindowAgent:
    def __init__(
        self, cluster: Cluster, app: faust.App, idle: float, period: float, tally: Tally
    ) -> None:
        self._cluster, self._topics, self._app = cluster, cluster.topics, app
        self._idle, self._period, self._tally = idle, period, tally
        changelog = app.topic(self._topics.window_state, key_type=str, value_type=bytes)
        self._table = app.Table("window", key_type=str, value_type=bytes, changelog_topic=changelog)
        self._turn = asyncio.Lock()
        self._tenure: _Tenure | None = None
        self._failure: Exception | None = None
        app.agent(app.topic(self._topics.batches, acks=False), name="window")(self._consume)

    async def run(self, stop: Event) -> None:
        starting = asyncio.create_task(self._app.start())
        in_charge_at = time.monotonic()
        try:
            while not stop.is_set():
                await asyncio.sleep(_TICK_SECONDS)
                if failure := self._failure or self._app.crash_reason:
                    raise failure
                if starting.done():
                    starting.result()
                if starting.done() and self._is_in_charge():
                    async with self._turn:
                        await self._tick(await self._current_tenure())
                    in_charge_at = time.monotonic()
                elif time.monotonic() - in_charge_at > _LONGEST_REBALANCE_SECONDS:
                    raise UnavailableError("Faust is stuck in a rebalance")
        except HardwonError:
            raise
        except Exception as error:
            raise UnavailableError(f"Faust stopped: {error!r}") from error
        finally:
            starting.cancel()
            await asyncio.wait([asyncio.create_task(self._app.stop())], timeout=_STOP_SECONDS)

    async def _consume(self, stream: "faust.StreamT[bytes]") -> None:
        async for event in stream.events():
            message = event.message
            try:
                async with self._turn:
                    tenure = await self._current_tenure()
                    if not self._failure and message.generation_id == tenure.generation:
                        await self._recover(tenure, message.partition, message.offset)
                        await self._handle(tenure, message.partition, message.offset, message.value)
            except Exception as error:  # Faust would restart the agent, and go on past the event.
                self._failure = self._failure or error

    async def _handle(self, tenure: _Tenure, partition: int, offset: int, value: Any) -> None:
        if offset < tenure.next_offsets[partition]:
            return
        batch, step = decode(Batch.model_validate_json, value, self._topics.batches), Tally()
        # 1. Forward the new rows, and wait until the broker has them.
        await self._forward(partition, tenure.windows.add(batch, time.monotonic(), step))
        # 2. Only then remember them as seen, in the changelog and in the table.
        changes = tenure.state.take_changes()
        send = self._table.changelog_topic.send
        await _all([await send(key=k, value=v, partition=partition) for k, v in changes.items()])
        for key, stored in changes.items():
            if stored is None:
                self._table.data.pop(key, None)
            else:
                self._table.data[key] = stored
        # 3. Only then let the offset be committed.
        tenure.next_offsets[partition] = offset + 1
        self._tally.absorb(step)

    async def _forward(self, partition: int, deliveries: Sequence[Batch | Flush]) -> None:
        jobs, send = self._topics.jobs, self._app.producer.send
        await _all(
            [await send(jobs, None, d.to_bytes(), partition, None, None) for d in deliveries]
        )

    async def _recover(self, tenure: _Tenure, partition: int, end: int) -> None:
        """Read for ourselves whatever Faust skipped before this offset."""
        while (start := tenure.next_offsets[partition]) < end:
            stop = min(end, start + _MOST_RECOVERED)
            skipped = self._cluster.read(
                self._topics.batches, {partition: start}, {partition: stop}
            )
            for message in await asyncio.to_thread(list, skipped):
                await self._handle(tenure, partition, message.offset() or 0, message.value())
            tenure.next_offsets[partition] = stop

    async def _tick(self, tenure: _Tenure) -> None:
        if self._failure:
            return
        now = time.monotonic()
        for batch in tenure.windows.due(now):
            await self._forward(batch.key.partition(self._cluster.partitions), [batch])
        if tenure.sweep_at is not None and now >= tenure.sweep_at:
            tenure.sweep_at = None
            for partition in self._owned():
                await self._forward(partition, [Flush()])
        done = {p: tenure.next_offsets[p] for p in self._owned()}
        if moved := {p: offset for p, offset in done.items() if offset != tenure.committed[p]}:
            tenure.checked_at = now
            offsets = {TP(self._topics.batches, p): offset for p, offset in moved.items()}
            if await self._app.consumer._commit(offsets):  # type: ignore[attr-defined]
                tenure.committed |= moved
        elif now - tenure.checked_at >= _STALL_SECONDS:
            # If Faust skipped a partition's last events, no later one will show the gap.
            tenure.checked_at = now
            ends = await asyncio.to_thread(self._cluster.ends, self._topics.batches)
            for partition, offset in done.items():
                await self._recover(
                    tenure, partition, min(ends[partition], offset + _MOST_RECOVERED)
                )

    async def _current_tenure(self) -> _Tenure:
        generation = self._app.consumer_generation_id
        if self._tenure is None or self._tenure.generation != generation:
            group, batches = self._topics.group("window"), self._topics.batches
            positions = await asyncio.to_thread(self._cluster.positions, group, batches)
            state, now = StagedState(self._table.data), time.monotonic()
            # The last owner's open windows died with it, so one flush stands in for their timers.
            timers = [seconds for seconds in (self._idle, self._period) if seconds]
            sweep_at = now + min(timers) if timers else None
            windows = Windows(state, self._idle, self._period)
            self._tenure = _Tenure(
                generation, state, windows, positions, {**positions}, sweep_at, now
            )
            _logger.info("reading %s, partitions %s", batches, self._owned())
        return self._tenure

    def _is_in_charge(self) -> bool:
        return not self._app.rebalancing and self._app.flow_control.is_active()

    def _owned(self) -> list[int]:
        assigned = self._app.consumer.assignment()
        return sorted(tp.partition for tp in assigned if tp.topic == self._topics.batches)


async def _all(acknowledgements: Sequence[Awaitable[object]]) -> None:
    for acknowledgement in acknowledgements:
        await acknowledgement
