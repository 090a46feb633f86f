"""A process that a measurement starts, with all that it starts in turn."""

import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import psutil

from hardwon.schemas.errors import HardwonError

_SAMPLE_SECONDS = 0.25
_SAMPLES_FOR_ONE_OF_MEMORY = 4


class OutOfTimeError(HardwonError):
    pass


class Usage(NamedTuple):
    cpu_seconds: float
    seconds: float
    peak_bytes: int


class Process:
    """Leaving its `with` block kills whatever of it still runs."""

    def __init__(
        self, command: Sequence[object], environment: Mapping[str, str], log: Path
    ) -> None:
        self._log, self._began = log, time.monotonic()
        with log.open("ab") as output:
            self._popen = subprocess.Popen(
                [str(word) for word in command],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
            )
        self._family = {psutil.Process(self._popen.pid)}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def output(self) -> str:
        return self._log.read_text(errors="replace")

    @property
    def is_running(self) -> bool:
        return self._popen.poll() is None

    def failure(self) -> HardwonError:
        last = " / ".join(self.output.strip().splitlines()[-3:])
        return HardwonError(f"{self._log.stem} ended with status {self._popen.returncode}: {last}")

    def family(self) -> list[psutil.Process]:
        """Those that still run, also where their parent does not."""
        with suppress(psutil.NoSuchProcess):
            if self._popen.returncode is None:
                self._family.update(psutil.Process(self._popen.pid).children(recursive=True))
        self._family = {member for member in self._family if member.is_running()}
        return list(self._family)

    def signal_all(self, number: int) -> None:
        for member in self.family():
            with suppress(psutil.NoSuchProcess):
                member.send_signal(number)

    def kill(self) -> None:
        self.signal_all(signal.SIGKILL)
        self._popen.communicate()

    def ask_to_stop(self) -> None:
        self.family()
        self._popen.terminate()

    def finish(self, deadline: float, statuses: Sequence[int] = (0,)) -> Usage:
        """Wait for its end, and return what it and its descendants used."""
        cpu: dict[psutil.Process, float] = {}
        peak = samples = 0
        before = _cpu_of_ended_children()
        while self.is_running:
            if time.monotonic() > deadline:
                raise OutOfTimeError(f"{self._log.stem} did not end in time")
            memory, samples = 0, samples + 1
            for member in self.family():
                with suppress(psutil.Error):
                    cpu[member] = sum(member.cpu_times()[:2])
                    memory += 0 if samples % _SAMPLES_FOR_ONE_OF_MEMORY else _memory_of(member)
            peak = max(peak, memory)
            with suppress(subprocess.TimeoutExpired):
                self._popen.wait(_SAMPLE_SECONDS)
        if self._popen.returncode not in statuses:
            raise self.failure()
        # Samples miss each process's last moments, and the kernel's sum misses orphans.
        used = max(sum(cpu.values()), _cpu_of_ended_children() - before)
        return Usage(used, time.monotonic() - self._began, peak)


def _cpu_of_ended_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _memory_of(process: psutil.Process) -> int:
    """Shared pages are split among those that share them, where the system can tell."""
    memory = process.memory_full_info()
    return int(getattr(memory, "pss", memory.uss))
