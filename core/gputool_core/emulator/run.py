"""`run_kernel`: one launch, on a device that is made for it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gputool_core.devices import Device
from gputool_core.emulator.arguments import Arrays, label
from gputool_core.emulator.device.device import DEFAULT_TIMEOUT, EmulatedDevice
from gputool_core.emulator.device.modules import Ptx, modules_in
from gputool_core.emulator.device.parameters import check_count
from gputool_core.emulator.launch import Shape, choose_kernel
from gputool_core.emulator.result import RunResult
from gputool_core.emulator.symbols import set_symbols

__all__ = ["DEFAULT_TIMEOUT", "run_kernel"]


def run_kernel(
    ptx: Ptx,
    kernel: str | None = None,
    *,
    grid: Shape,
    block: Shape | None = None,
    args: Sequence[Any] = (),
    dynamic_smem: int = 0,
    cluster: Shape | None = None,
    arch: str | Device | None = None,
    symbols: Mapping[str, Any] | None = None,
    stack_size: int | None = None,
    races: bool = True,
    seed: int = 0,
    cpu_threads: int | None = None,
    profile: bool = False,
    timeout: float | None = DEFAULT_TIMEOUT,
    progress: Callable[[int, int], None] | None = None,
) -> RunResult:
    """Run one launch of a kernel on the CPU, with every check.

    Args:
        ptx: Text or bytes.
        kernel: Its symbol or C++ name. It may be left out if there is only one.
        grid: In blocks, also with clusters. A shape is a number, or x, y and z.
        block: In threads. By default, what the kernel requires.
        args: For each parameter, a number, a NumPy array (a pointer to it), None, bytes, an
            ArrayArgument, a TensorMapArgument, a tuple of those and NumPy scalars (a struct), or a
            list of those (a pointer to them).
        dynamic_smem: Bytes for each block.
        cluster: In blocks. By default, what the kernel requires.
        arch: The GPU or architecture whose limits and sums to use. By default, the PTX's target.
        symbols: Values for `__constant__` and `__device__` variables, by name. An array gives its
            contents, and the rest are as in `args`.
        stack_size: `cudaLimitStackSize`, in bytes.
        races: Whether to look for races and missing fences.
        seed: Picks the schedule. A seed always gives the same run.
        cpu_threads: The most cores to use. No result depends on it.
        profile: Whether to fill in the result's `lines`.
        timeout: Seconds, or None for no limit.
        progress: Called now and then with the blocks that are done, and the number of all.

    Returns:
        The findings and figures. The kernel's writes are in the arrays.

    Raises:
        UnsupportedError: The run reached an instruction that is not emulated, or a limit.
        RuleError: The arguments or the launch are wrong. Nothing has run.
        PtxError: The PTX cannot be read.
    """
    home, function, gpu = choose_kernel(modules_in(ptx), kernel, arch)
    options = {
        "seed": seed,
        "timeout": timeout,
        "cpu_threads": cpu_threads,
        "stack_size": stack_size,
    }
    device = EmulatedDevice(gpu, races=races, profile=profile, **options)  # type: ignore[arg-type]
    module = device.load([home], lacks_host=True)
    check_count(function.parameters, args)
    arrays = Arrays(device, args, symbols or {})
    set_symbols(device, module, symbols or {}, arrays)
    args = [arrays.on_device(arg, label(index)) for index, arg in enumerate(args)]
    shape = {"grid": grid, "block": block, "cluster": cluster, "dynamic_smem": dynamic_smem}
    result = device.launch(module, function.name, args=args, progress=progress, **shape)  # type: ignore[arg-type]
    unwritten = arrays.unwritten_bytes()
    return replace(result, unwritten_bytes=unwritten) if unwritten else result
