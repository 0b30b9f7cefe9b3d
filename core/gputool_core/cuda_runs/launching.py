"""The work of one launch, and what its result means for the process."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from gputool_core.cuda_runs.call_sites import CallSite
from gputool_core.cuda_runs.calls import Call
from gputool_core.cuda_runs.errors import Code, CudaError, invalid
from gputool_core.cuda_runs.graphs import Work
from gputool_core.cuda_runs.kernels import Kernel, LaunchShape
from gputool_core.cuda_runs.process import Process
from gputool_core.emulator import RunResult, Stream, UnsupportedError
from gputool_core.emulator.device.execution import StopLaunchError
from gputool_core.emulator.device.footprints import Touch
from gputool_core.names import template_name
from gputool_core.progress import Progress, no_progress
from gputool_core.resources.launch_request import LaunchRequest

_END, _BUFFER_POINTER, _BUFFER_SIZE = range(3)  # CU_LAUNCH_PARAM_
_FAULTS = {
    "out-of-bounds": Code.IllegalAddress,
    "misaligned": Code.MisalignedAddress,
    "deadlock": Code.LaunchTimeout,
}


def kernel_work(
    call: Call, kernel: Kernel, shape: LaunchShape, pointers: int, extra: int = 0
) -> Work:
    """Check the launch, and read its arguments. The last two are `cuLaunchKernel`'s."""
    process = call.process
    site = call.leave_out_launcher(kernel.symbol)
    try:
        occupancy = kernel.checked_occupancy(shape, kernel.settings)
        arguments = _arguments(call, kernel, pointers, extra)
    except CudaError as error:
        error.kernel = kernel.name
        raise
    cluster, carveout = shape.cluster or kernel.required_cluster, kernel.settings.carveout
    request = LaunchRequest(
        shape.block,
        shape.dynamic_smem,
        None if carveout < 0 else carveout,
        grid=shape.grid,
        cluster=cluster,
        cooperative=shape.is_cooperative or None,
    )

    def work(stream: Stream) -> None:
        if process.may_work:  # An earlier node of its graph may have faulted.
            result = _run(process, kernel, shape, request, arguments, stream)
            process.session.add_request(kernel.symbol, request, occupancy)
            _conclude(process, kernel, result, site, occupancy)

    return work


def _arguments(call: Call, kernel: Kernel, pointers: int, extra: int) -> list[bytes]:
    host, sizes = call.host, kernel.parameters
    if pointers or not sizes:
        addresses = host.read_words(pointers, len(sizes))
        return [host.read(*pair) for pair in zip(addresses, sizes.values(), strict=True)]
    given: dict[int, int] = {}
    while extra and (key := host.read_words(extra + 16 * len(given), 1)[0]) != _END:
        if key in given or key not in (_BUFFER_POINTER, _BUFFER_SIZE):
            raise invalid(f"`extra` has the key {key:#x}")
        given[key] = host.read_words(extra + 16 * len(given) + 8, 1)[0]
    if len(given) < 2:
        raise invalid("the kernel has parameters, and none are given")
    size, needed = host.read_words(given[_BUFFER_SIZE], 1)[0], max(map(sum, sizes.items()))
    if size < needed:
        raise invalid(f"the parameters take {needed:,} bytes, and their buffer has {size:,}")
    buffer = host.read(given[_BUFFER_POINTER], needed)
    return [buffer[offset : offset + size] for offset, size in sizes.items()]


def _run(
    process: Process,
    kernel: Kernel,
    shape: LaunchShape,
    request: LaunchRequest,
    arguments: Sequence[bytes],
    stream: Stream,
) -> RunResult:
    session, memory = process.session, process.device.memory
    show: Progress = no_progress

    def progress(done: int, total: int) -> None:
        nonlocal show
        if not process.may_work:
            raise StopLaunchError
        if show is no_progress and session.showing_progress.acquire(blocking=False):
            bars.callback(session.showing_progress.release)
            description = f"Launch {session.summary.launches + 1:,}: {template_name(kernel.symbol)}"
            show = bars.enter_context(session.progress_bar(description))
        show(done, total)

    def forget_unwritten(touches: Sequence[Touch]) -> None:
        """The host may write these bytes next, which nothing would show."""
        for touch in touches:
            allocation = memory.allocations.get(touch.allocation)
            if allocation and allocation.is_shared_with_host and allocation.has_unwritten:
                allocation.mark_written()

    with ExitStack() as bars:
        try:
            return process.device.launch(
                kernel.module.loaded,
                kernel.symbol,
                grid=shape.grid,
                block=shape.block,
                args=arguments,
                dynamic_smem=shape.dynamic_smem,
                cluster=request.cluster,
                stream=stream,
                dependent=shape.is_dependent,
                cooperative=shape.is_cooperative,
                registers=kernel.build.registers,
                progress=progress,
                on_touches=forget_unwritten if memory.shared_with_host else None,
            )
        except UnsupportedError as error:
            was_stopped = not process.may_work
            process.stop()
            return _as_stopped(error.result) if was_stopped else error.result


def _as_stopped(result: RunResult) -> RunResult:
    message = "the kernel was still running when its process ended"
    findings = (replace(f, message=message) if f.kind == "limit" else f for f in result.findings)
    return replace(result, findings=tuple(findings))


def _conclude(
    process: Process, kernel: Kernel, result: RunResult, site: CallSite, occupancy: float
) -> None:
    if result.output:
        process.output.append(result.output.encode())
    if not result.finished:
        errors = [finding for finding in result.findings if finding.failed]
        if any(error.kind == "trap" and "assert" in error.message for error in errors):
            process.fault = Code.Assert
        else:
            codes = (_FAULTS[error.kind] for error in errors if error.kind in _FAULTS)
            process.fault = next(codes, Code.LaunchFailure)
    if result.findings and site.suffix:
        launched = f"First launched{site.suffix}."
        findings = (replace(item, details=(*item.details, launched)) for item in result.findings)
        result = replace(result, findings=tuple(findings))
    process.session.add_launch(result, kernel.build, occupancy if kernel.build.registers else None)
