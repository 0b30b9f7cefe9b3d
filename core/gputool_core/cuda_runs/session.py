"""One run of a command: its settings, and what all of its processes add up to."""

import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple

from gputool_core.cuda_runs.call_sites import Symbols
from gputool_core.devices import Device, find_device
from gputool_core.emulator import EmulatedDevice, Finding, RunResult
from gputool_core.emulator.device.device import DEFAULT_TIMEOUT
from gputool_core.emulator.launch import with_sms
from gputool_core.emulator.report.summary import Build, Summary
from gputool_core.emulator.report.suppressions import Policy
from gputool_core.progress import Progress, no_progress
from gputool_core.resources.launch_request import LaunchRequest

DEFAULT_GPU = "H100"

ProgressBar = Callable[[str], AbstractContextManager[Progress]]  # It is given a description.


class Leak(NamedTuple):
    size: int = 0
    allocations: int = 0


@dataclass(eq=False)
class Session:
    """Any thread may add to it.

    Attributes:
        timeout: Seconds for each launch.
        wants_coverage: Whether to read the code that is never launched too.
        leaks: What was never freed, by the call that allocated it.
        launches: By kernel symbol, the launch with the lowest occupancy, and that occupancy.
        bug: The first exception that gputool did not expect.
    """

    gpu: Device
    races: bool = True
    seed: int = 0
    timeout: float = DEFAULT_TIMEOUT
    summary: Summary = field(default_factory=Summary)
    progress_bar: ProgressBar = lambda description: nullcontext(no_progress)
    wants_coverage: bool = False
    leaks: dict[str, Leak] = field(default_factory=dict)
    launches: dict[str, tuple[LaunchRequest, float]] = field(default_factory=dict)
    bug: Exception | None = None
    symbols: Symbols = field(default_factory=Symbols)
    showing_progress: threading.Lock = field(default_factory=threading.Lock)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def new_device(self) -> EmulatedDevice:
        return EmulatedDevice(
            self.gpu,
            races=self.races,
            seed=self.seed,
            timeout=self.timeout,
            profile=True,
            reuses_launches=True,
        )

    def add_findings(self, findings: Iterable[Finding]) -> None:
        with self._lock:
            self.summary.add_findings(findings)

    def add_launch(self, result: RunResult, build: Build, occupancy: float | None) -> None:
        with self._lock:
            self.summary.add_launch(result, build, occupancy=occupancy, is_reused=result.is_reused)

    def add_request(self, symbol: str, request: LaunchRequest, occupancy: float) -> None:
        with self._lock:
            if symbol not in self.launches or occupancy < self.launches[symbol][1]:
                self.launches[symbol] = request, occupancy

    def add_leak(self, origin: str, size: int) -> None:
        with self._lock:
            before = self.leaks.get(origin, Leak())
            self.leaks[origin] = Leak(before.size + size, before.allocations + 1)

    def add_compiled_lines(self, lines: Iterable[tuple[str, int]]) -> None:
        with self._lock:
            for file, line in lines:
                self.summary.compiled_lines.setdefault(file, set()).add(line)

    def add_note(self, sentence: str) -> None:
        with self._lock:
            self.summary.notes.add(sentence)


def new_session(
    arch: str | None = None,
    *,
    races: bool = True,
    seed: int | None = None,
    timeout: float | None = None,
    policy: Policy = Policy(),
) -> Session:
    """None stands for the default. Raises RuleError for an unknown GPU or a wrong number."""
    gpu = with_sms(find_device(arch or DEFAULT_GPU))
    seconds = DEFAULT_TIMEOUT if timeout is None else timeout
    session = Session(gpu, races, seed or 0, seconds, Summary(policy))
    session.new_device()  # It checks the numbers.
    return session
