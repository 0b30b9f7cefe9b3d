"""The settings that Triton's launches run with, and the record of those that have run."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from math import prod
from typing import Any, NamedTuple, NoReturn

from gputool_core.checks import Status
from gputool_core.devices import Device
from gputool_core.emulator import Finding, KernelError, RunResult, UnsupportedError, run_kernel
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
    """The program asked for something that a GPU gives, and gputool does not."""


class OutOfTimeError(GputoolError):
    """The emulation's deadline has passed."""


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
    _lock: threading.RLock = field(default_factory=threading.RLock)

    def launch(
        self,
        kernel: CompiledKernel,
        programs: Sequence[int],
        args: Sequence[Any],
        *,
        is_autotuning: bool,
    ) -> None:
        """Run a grid of programs, each of which is a cluster. Raise if a finding is an error."""
        occupancy = kernel.occupancy
        with self._lock:
            try:
                result = run_kernel(
                    kernel.modules,
                    occupancy.kernel.name,
                    grid=(programs[0] * prod(occupancy.cluster or ()), *programs[1:]),
                    block=occupancy.shape,
                    cluster=occupancy.cluster,
                    args=args,
                    dynamic_smem=occupancy.dynamic_smem or 0,
                    arch=self.device,
                    races=self.races,
                    seed=self.seed,
                    profile=True,
                    timeout=self._time_left(),
                )
            except UnsupportedError as error:
                result = self._reworded(error.result)
        configuration = occupancy.request.configuration or ""
        self.record(TritonLaunch(result, occupancy, configuration, kernel.constants, is_autotuning))
        self._raise_for(result)

    def note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.add(sentence)
            self.record(Note(sentence))

    def refuse(self, what: str, fix: str | None = None) -> NoReturn:
        """Raise NotEmulatedError. The run is undecided even if the program catches it."""
        finding = _undecided("unsupported", f"{what} is not emulated", fix)
        self.record(finding)
        raise NotEmulatedError(finding_line(finding))

    def record(self, event: TritonLaunch | Finding | Note) -> None:
        if isinstance(event, TritonLaunch):
            self.launches.append(event)
            if self.on_launch:
                self.on_launch(event)

    def _time_left(self) -> float | None:
        if self.deadline is None:
            return self.timeout
        if (left := self.deadline - time.monotonic()) > 0:
            return min(left, self.timeout or left)
        finding = _undecided("limit", _out_of_time(self.timeout), None)
        self.record(finding)
        raise OutOfTimeError(finding_line(finding))

    def _reworded(self, result: RunResult) -> RunResult:
        """The emulator knows only how much of the time was left to this launch."""
        if self.deadline is None or time.monotonic() < self.deadline:
            return result
        message = _out_of_time(self.timeout)
        findings = (
            replace(f, message=message) if f.kind == "limit" else f for f in result.findings
        )
        return replace(result, findings=tuple(findings))

    def _raise_for(self, result: RunResult) -> None:
        findings = self.policy.apply(result.findings, finished=result.finished).findings
        result = replace(result, findings=findings)
        if stops := [finding for finding in findings if finding.status is Status.UNDECIDED]:
            message = "\n".join([finding_line(stops[0]), *stops[0].details])
            raise_at_kernel_line(UnsupportedError(message, result))
        if errors := [finding for finding in findings if finding.failed]:
            raise_at_kernel_line(KernelError("\n".join(map(finding_line, errors)), result))


def _out_of_time(seconds: float | None) -> str:
    return f"the test did not finish in {seconds:g} s; raise {option('timeout')}"


def _undecided(kind: str, message: str, fix: str | None) -> Finding:
    places = calling_line()
    return Finding(kind, Status.UNDECIDED, message, fix=fix, locations=places, places=places)


# The emulations that have begun and not ended. Launches go to the last.
running: list[TritonEmulation] = []


def current() -> TritonEmulation:
    if not running:
        raise GputoolError("this belongs to an `emulate_triton` block that has ended")
    return running[-1]
