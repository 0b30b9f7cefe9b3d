"""The settings that Triton's launches run with, and the record of those that have run."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple, NoReturn

from gputool_core.checks import Status
from gputool_core.devices import Device
from gputool_core.emulator import (
    EmulatedDevice,
    Finding,
    KernelError,
    LoadedModule,
    RunResult,
    Stream,
    UnsupportedError,
)
from gputool_core.emulator.report.suppressions import Policy
from gputool_core.emulator.result import finding_line
from gputool_core.errors import GputoolError, option
from gputool_core.resources.kernel_occupancy import KernelOccupancy
from gputool_core.triton_runs.kernels import CompiledKernel
from gputool_core.triton_runs.tracebacks import calling_line, raise_at_kernel_line


class Autotune(StrEnum):
    """Which of an autotuned kernel's configurations run."""

    ALL = "all"
    FIRST = "first"


class NotEmulatedError(GputoolError, NotImplementedError):
    """The program asked for something that gputool does not emulate, or reached a limit."""


class TritonLaunch(NamedTuple):
    """One launch that has run. Launches of one compiled kernel share their `occupancy`."""

    result: RunResult
    occupancy: KernelOccupancy  # From the cubin that Triton built.
    configuration: str  # Such as `4 warps, 3 stages, 128x64 f16`.
    constants: Mapping[str, str]  # The arguments that were compiled in, as text.
    is_autotuning: bool


class Note(str):
    """A sentence on how the program was run, which its summary shows once."""

    __slots__ = ()


@dataclass(eq=False)
class TritonEmulation:
    """What `emulate_triton` yields.

    Attributes:
        launches: In order, those that raised included.
        notes: Where the run differed from one on a GPU, such as in what was not autotuned.
        deadline: The `time.monotonic()` after which no launch goes on.
        uses_cuda: The program has put a tensor on `cuda`, so kernels refuse host tensors.
    """

    device: Device
    races: bool
    seed: int
    timeout: float | None
    on_launch: Callable[[TritonLaunch], None] | None = None
    autotune: Autotune = Autotune.ALL
    policy: Policy = field(default_factory=Policy)
    launches: list[TritonLaunch] = field(default_factory=list)
    notes: set[str] = field(default_factory=set)
    deadline: float | None = None
    uses_cuda: bool = False

    def __post_init__(self) -> None:
        self.emulator = EmulatedDevice(
            self.device, races=self.races, seed=self.seed, timeout=self.timeout, profile=True
        )
        self.lock = threading.RLock()  # For the emulator's memory and streams.
        self.before_launch: list[Callable[[], None]] = []
        self.streams: dict[int, Stream] = {}  # By handle.
        self._modules: dict[CompiledKernel, LoadedModule] = {}

    def module_of(self, kernel: CompiledKernel) -> LoadedModule:
        if kernel not in self._modules:
            # A pointer to the host may be to pinned memory, so following one decides nothing.
            self._modules[kernel] = self.emulator.load(kernel.modules, lacks_host=True)
        return self._modules[kernel]

    def stream(self, handle: int) -> Stream:
        if handle not in self.streams:
            name = f"stream {handle}" if handle else "the default stream"
            self.streams[handle] = self.emulator.new_stream(name)
        return self.streams[handle]

    def record(self, event: TritonLaunch | Finding | Note) -> None:
        if isinstance(event, TritonLaunch):
            self.launches.append(event)
            if self.on_launch:
                self.on_launch(event)

    def note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.add(sentence)
            self.record(Note(sentence))

    def report(self, findings: Sequence[Finding], operator: str) -> None:
        """Record what was found in one of PyTorch's operators, and raise for its errors."""
        findings = tuple(replace(finding, subject=operator) for finding in findings)
        for finding in findings:
            self.record(finding)
        self.raise_for(RunResult(operator, self.device.full_name, (), (), self.races, findings, 0))

    def raise_for(self, result: RunResult) -> None:
        findings = self.policy.apply(result.findings, finished=result.finished).findings
        result = replace(result, findings=findings)
        if stops := [finding for finding in findings if finding.status is Status.UNDECIDED]:
            message = "\n".join([finding_line(stops[0]), *stops[0].details])
            raise_at_kernel_line(UnsupportedError(message, result))
        if errors := [finding for finding in findings if finding.failed]:
            raise_at_kernel_line(KernelError("\n".join(map(finding_line, errors)), result))

    def refuse(self, what: str, fix: str | None = None) -> NoReturn:
        self.stop("unsupported", f"{what} is not emulated", fix)

    def stop(self, kind: str, message: str, fix: str | None = None) -> NoReturn:
        """Raise NotEmulatedError. The run is undecided even if the program catches it."""
        places = calling_line()
        finding = Finding(kind, Status.UNDECIDED, message, fix=fix, locations=places, places=places)
        self.record(finding)
        raise NotEmulatedError(finding_line(finding))

    def time_left(self) -> float | None:
        """Until the deadline, if there is one."""
        left = self.deadline and self.deadline - time.monotonic()
        if left is not None and left <= 0:
            self.stop("limit", self._out_of_time())
        return left

    def with_own_time_limit(self, result: RunResult) -> RunResult:
        """The emulator's message names only the time that was left to one launch."""
        if self.deadline is None or time.monotonic() < self.deadline:
            return result
        message = self._out_of_time()
        findings = (
            replace(f, message=message) if f.kind == "limit" else f for f in result.findings
        )
        return replace(result, findings=tuple(findings))

    def _out_of_time(self) -> str:
        return f"the test did not finish in {self.timeout:g} s; raise {option('timeout')}"


# The emulations that have begun and not ended. Launches go to the last.
running: list[TritonEmulation] = []


def current() -> TritonEmulation:
    if not running:
        raise GputoolError("this belongs to an `emulate_triton` block that has ended")
    return running[-1]
