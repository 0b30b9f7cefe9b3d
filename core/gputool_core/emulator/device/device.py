"""`EmulatedDevice`: a GPU whose memory and modules last from launch to launch."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from typing import Any

from gputool_core.checks import Status
from gputool_core.devices import Device, find_device
from gputool_core.emulator.device.allocations import Allocation
from gputool_core.emulator.device.execution import Attempt, Execution
from gputool_core.emulator.device.findings import UnusedLoads
from gputool_core.emulator.device.footprints import Touch
from gputool_core.emulator.device.kernels import Kernel, kernel_for
from gputool_core.emulator.device.memory import DeviceMemoryCalls
from gputool_core.emulator.device.modules import MOST_MODULES, LoadedModule, Ptx, link, modules_in
from gputool_core.emulator.device.parameters import check_count, parameter_bytes
from gputool_core.emulator.device.repeats import Outcome, Repeats
from gputool_core.emulator.device.results import run_result
from gputool_core.emulator.device.streams import Stream, Timeline
from gputool_core.emulator.device.workers import Job
from gputool_core.emulator.ir.dump import dump
from gputool_core.emulator.launch import Shape, choose_kernel, plan_launch, with_sms
from gputool_core.emulator.result import RunResult, UnsupportedError, finding_line
from gputool_core.errors import RuleError
from gputool_core.names import brief
from gputool_core.ptx.syntax import Function, PtxModule
from gputool_core.quantities import checked_integer

DEFAULT_TIMEOUT = 600.0
DEFAULT_STACK_SIZE = 1024  # cudaLimitStackSize
MOST_STACK_SIZE = 512 << 10
_MOST_PARAMETER_BYTES = 32764


class EmulatedDevice(DeviceMemoryCalls):
    """Any thread may use it. Launches run one at a time, each to its end.

    Args:
        arch: The GPU or architecture whose limits and sums to use.
        races: Whether to look for races and missing fences.
        seed: Picks the schedule. A seed always gives the same run.
        timeout: Seconds for each launch, or None for no limit.
        cpu_threads: The most cores to use. No result depends on it.
        stack_size: `cudaLimitStackSize`, in bytes.
        profile: Whether to fill in each result's `lines`.
        reuses_launches: Whether to skip a launch that is sure to repeat one that changed nothing.
    """

    def __init__(
        self,
        arch: str | Device,
        *,
        races: bool = True,
        seed: int = 0,
        timeout: float | None = DEFAULT_TIMEOUT,
        cpu_threads: int | None = None,
        stack_size: int | None = None,
        profile: bool = False,
        reuses_launches: bool = False,
    ) -> None:
        super().__init__()
        self.gpu = with_sms(find_device(arch) if isinstance(arch, str) else arch)
        self.races, self.profile, self.timeout = races, profile, _checked_timeout(timeout)
        self.seed = checked_integer("seed", seed, lowest=0, below=2**63)
        self.cpu_threads = (
            None if cpu_threads is None else checked_integer("cpu_threads", cpu_threads)
        )
        self.stack_size = DEFAULT_STACK_SIZE
        if stack_size is not None:
            self.stack_size = checked_integer(
                "stack_size", stack_size, lowest=0, below=MOST_STACK_SIZE + 1
            )
        self._repeats = Repeats() if reuses_launches else None
        self._timeline, self._launching = Timeline(self.memory), threading.Lock()
        self._modules = self._launches = 0

    def load(self, ptx: Ptx, *, lacks_host: bool = False) -> LoadedModule:
        """Load PTX, and link it if it has several modules. Each load has variables of its own.

        `lacks_host` says that the host code that belongs to it does not run. Then a `__constant__`
        that nothing has set, or a pointer to the host's memory, leaves a launch undecided.
        """
        code = link(tuple(modules_in(ptx)))
        with self._timeline.lock:
            self._modules += 1
            return LoadedModule(
                code, self.memory, self._modules % MOST_MODULES, lacks_host=lacks_host
            )

    def unload(self, module: LoadedModule) -> None:
        """Free its variables."""
        for allocation in module.allocations.values():
            if not allocation.is_freed:
                self.free(allocation)
        module.allocations.clear()

    def free(self, allocation: Allocation, *, by: str = "") -> None:
        super().free(allocation, by=by)
        with self._timeline.lock:  # Any later access is a fault of its own.
            self._timeline.records.pop(allocation.address, None)

    def new_stream(self, name: str | None = None) -> Stream:
        return Stream(self._timeline, name)

    def synchronize(self) -> None:
        """The host waits for every stream."""
        self._timeline.host_waited(dict(self._timeline.issued))

    def dump(self, module: LoadedModule, kernel: str | None = None) -> str:
        """The ops that the emulator makes of a kernel, as text."""
        return dump(
            self._kernel(module, *choose_kernel(module.code.modules, kernel, self.gpu)[:2]).program
        )

    def launch(
        self,
        module: LoadedModule,
        kernel: str | None = None,
        *,
        grid: Shape,
        block: Shape | None = None,
        args: Sequence[Any] = (),
        dynamic_smem: int = 0,
        cluster: Shape | None = None,
        stream: Stream | None = None,
        dependent: bool = False,
        cooperative: bool | None = None,
        registers: int | None = None,
        timeout: float | None = None,
        progress: Callable[[int, int], None] | None = None,
        on_touches: Callable[[Sequence[Touch]], None] | None = None,
    ) -> RunResult:
        """Run a kernel to its end. What is not described here is as for `run_kernel`.

        Args:
            args: For each parameter, a number, an Allocation, None, bytes, or a tuple of those.
            stream: With none, it is ordered with all other work.
            dependent: It may start before the work before it on its stream has ended.
            cooperative: If true, the whole grid must be resident. If false, `grid.sync()` traps.
            registers: For each thread, where the caller knows. It decides what is resident.
            timeout: In place of the device's.
            on_touches: Gets the bytes that each source line read and wrote.

        Raises:
            UnsupportedError: The run reached an instruction that is not emulated, or a limit.
            RuleError: The arguments or the launch are wrong. Nothing has run.
        """
        home, function, _ = choose_kernel(module.code.modules, kernel, self.gpu)
        shapes = grid, block, cluster, dynamic_smem
        launch = plan_launch(
            home, function, self.gpu, *shapes, may_sync_grid=cooperative is not False
        )
        values, prepared = _values(function, args), self._kernel(module, home, function)
        with self._launching, self.memory.held():
            self._launches += 1
            job = Job(
                prepared,
                launch,
                self.memory,
                prepared.launch_bytes(module, self._launches, values),
                self.races,
                self.profile,
                self.seed,
                self.stack_size,
                self.cpu_threads,
                _checked_timeout(timeout) or self.timeout,
                progress,
                registers,
                wants_footprint=bool(on_touches or (stream and self.races)),
                lacks_host=module.lacks_host,
                wants_changes=bool(self._repeats),
                has_other_streams=bool(stream) and self._timeline.stream_count > 1,
            )
            if cooperative:
                _check_residency(job)
            result, touches = self._run(job)
        if on_touches:
            on_touches(touches)
        if stream and self.races:
            races = stream.add_work(touches, f"`{brief(result.kernel)}`", is_dependent=dependent)
            found = (replace(finding, subject=result.kernel) for finding in races)
            result = replace(result, findings=(*found, *result.findings)) if races else result
        for finding in result.findings:
            if finding.status is Status.UNDECIDED:
                raise UnsupportedError("\n".join([finding_line(finding), *finding.details]), result)
        return result

    def _kernel(self, module: LoadedModule, home: PtxModule, function: Function) -> Kernel:
        return kernel_for(module.code, home, function.name, self.gpu.arch.number, self.stack_size)

    def _run(self, job: Job) -> Outcome:
        repeats = self._repeats
        key = repeats and (
            job.kernel,
            job.launch,
            job.launch_bytes[4:],
            job.wants_footprint,
            job.seed,
            job.races,
            job.profile,
        )
        if repeats and (known := repeats.find(key)):
            return known._replace(result=replace(known.result, is_reused=True))

        def finish(attempt: Attempt, unused_loads: UnusedLoads) -> Outcome:
            touches = (
                [touch for found in attempt.touches for touch in found]
                if job.wants_footprint
                else []
            )
            outcome = Outcome(run_result(attempt, unused_loads), touches)
            if repeats:
                repeats.note(key, attempt, outcome)
            return outcome

        return Execution(job).run(finish)


def _checked_timeout(timeout: float | None) -> float | None:
    if timeout is not None and not timeout > 0:
        raise RuleError("timeout", f"the timeout is {timeout}; give a positive number of seconds")
    return timeout


def _values(function: Function, args: Sequence[Any]) -> list[bytes]:
    check_count(function.parameters, args)
    pairs = enumerate(zip(function.parameters, args, strict=True))
    values = [parameter_bytes(*pair, f"argument {index}") for index, pair in pairs]
    if (size := sum(map(len, values))) > _MOST_PARAMETER_BYTES:
        message = (
            f"the parameters have {size:,} bytes; a launch takes at most {_MOST_PARAMETER_BYTES:,}"
        )
        raise RuleError("arguments", message)
    return values


def _check_residency(job: Job) -> None:
    (clusters, is_exact), launch = job.residency, job.launch
    if is_exact and job.clusters > clusters:
        raise RuleError(
            "cooperative",
            f"the cooperative grid has {prod(launch.grid):,} blocks, and {launch.device.full_name} "
            f"holds {clusters * prod(launch.cluster):,} of them at once",
        )
