"""Caps on a kernel's registers: the one in force, and the kernel assembled under another."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from gputool_core.devices import MAX_REGISTERS_PER_THREAD
from gputool_core.occupancy.model import Launch
from gputool_core.occupancy.search import most_registers
from gputool_core.ptx.parser import parse_ptx
from gputool_core.ptx.syntax import LaunchBounds, PtxModule
from gputool_core.quantities import commas
from gputool_core.resources.estimate.budget import LOWEST_CAP, register_ceiling
from gputool_core.resources.from_ptx import RegisterOptions, collect_resources
from gputool_core.resources.kernel import KernelResources, RegisterSource
from gputool_core.resources.kernel_occupancy import KernelOccupancy
from gputool_core.resources.selection import Choice

_BLOCK_STEP = 128
_CAPPING_DIRECTIVES = re.compile(
    r"\.(?:maxnreg|minnctapersm|maxnctapersm|maxntid)[\s,0-9a-fA-FxXU]*"
)


class Cap(NamedTuple):
    """A way to limit a kernel's registers: by its directives, or else by -maxrregcount."""

    registers: int
    bounds: LaunchBounds
    is_flag: bool = False

    def __str__(self) -> str:
        bounds = self.bounds
        if self.is_flag:
            return f"-maxrregcount={self.registers}"
        if bounds.maxnreg:
            return f"maxnreg {bounds.maxnreg}"
        if not bounds.max_threads:  # A cubin does not say which of the two it was.
            return "-maxrregcount or maxnreg"
        blocks = f", {bounds.minnctapersm}" if bounds.minnctapersm else ""
        return f"launch bounds ({bounds.max_threads}{blocks})"


def cap_in_force(kernel: KernelResources) -> Cap | None:
    """Return the kernel's cap; None if it has none, or if its input does not say."""
    registers, bounds = kernel.register_cap, kernel.bounds
    if not registers or registers >= MAX_REGISTERS_PER_THREAD:
        return None
    is_from_ptxas = kernel.register_usage.source is RegisterSource.PTXAS
    if is_from_ptxas or bounds.maxnreg or bounds.minnctapersm:
        return Cap(registers, bounds, is_flag=not (bounds.maxnreg or bounds.max_threads))
    # A cubin records the cap, and not the second launch bound, which follows from it.
    for blocks in range(1, 33) if bounds.max_threads else ():
        if (cap := _with_bounds(kernel, minnctapersm=blocks)).registers == registers:
            return cap if blocks > 1 else Cap(registers, bounds)
    return Cap(registers, replace(bounds, maxnreg=registers) if bounds.max_threads else bounds)


def looser_cap(row: KernelOccupancy) -> Cap | None:
    """Return the next cap above the one in force, set in the same way; None if there is none."""
    if not (cap := cap_in_force(row.kernel)):
        return _stated_budget(row)
    kernel, bounds = row.kernel, cap.bounds
    if bounds.maxnreg or not bounds.max_threads:
        higher = (count for count in occupancy_steps(row.launch) if count > cap.registers)
        return next((cap_of(kernel, count) for count in higher), None)
    candidates = [
        _with_bounds(kernel, minnctapersm=n) for n in range((bounds.minnctapersm or 1) - 1, 0, -1)
    ]
    if not bounds.minnctapersm and kernel.registers < cap.registers:
        return _with_bounds(kernel, minnctapersm=1)  # Without it, ptxas aims for more blocks.
    if not bounds.reqntid:
        sizes = range((bounds.max_threads - 1) // _BLOCK_STEP * _BLOCK_STEP, 0, -_BLOCK_STEP)
        candidates += [_with_bounds(kernel, maxntid=(n, 1, 1), minnctapersm=1) for n in sizes]
    return next((other for other in candidates if other.registers > cap.registers), None)


def _stated_budget(row: KernelOccupancy) -> Cap | None:
    """With no cap, ptxas may spill to fit more blocks. Given one, it spends registers up to it."""
    kernel = row.kernel
    count = next((n for n in occupancy_steps(row.launch) if n > kernel.registers), None)
    if count and kernel.bounds.maxntid and kernel.bounds.max_threads == row.launch.block_size:
        return _with_bounds(kernel, minnctapersm=row.launch._replace(registers=count).blocks())
    return cap_of(kernel, count) if count else None


def tighter_cap(row: KernelOccupancy) -> Cap | None:
    """Return the loosest cap that makes room for another block; None if registers do not bind."""
    kernel, blocks = row.kernel, row.result.active_blocks + 1
    registers = most_registers(row.launch, blocks)
    if not registers or not LOWEST_CAP <= registers < kernel.registers:
        return None
    if row.launch._replace(registers=registers).blocks() < blocks:
        return None
    if kernel.bounds.maxntid and kernel.bounds.max_threads == row.launch.block_size:
        return _with_bounds(kernel, minnctapersm=blocks, maxnreg=None)
    return cap_of(kernel, registers)


def cap_of(kernel: KernelResources, registers: int) -> Cap:
    """ptxas ignores -maxrregcount for a kernel that has bounds, so such a one gets `.maxnreg`."""
    if kernel.bounds.max_threads or kernel.bounds.maxnreg:
        return Cap(registers, replace(kernel.bounds, maxnreg=registers, minnctapersm=None))
    return Cap(registers, kernel.bounds, is_flag=True)


def occupancy_steps(launch: Launch) -> Iterator[int]:
    """Yield, in rising order, the most registers that allow each number of blocks."""
    most_blocks = launch._replace(registers=LOWEST_CAP).blocks()
    counts = (most_registers(launch, blocks) for blocks in range(most_blocks, 0, -1))
    yield from dict.fromkeys(count for count in counts if count)


def ptx_of(choice: Choice) -> PtxModule | None:
    """Return the PTX that the kernel is, or that came with its cubin."""
    variant = choice.variant
    if isinstance(variant.code, PtxModule):
        return variant.code
    modules = variant.ptx() if variant.ptx else ()
    return next((module for module in modules if variant.name in module.kernels), None)


def assemble_under(
    cap: Cap, row: KernelOccupancy, choice: Choice, module: PtxModule, options: RegisterOptions
) -> KernelOccupancy:
    """Return the kernel's occupancy when ptxas builds it under the cap.

    The block shrinks if the cap's bounds allow no more. Raises InputError if ptxas refuses.
    """
    if cap.is_flag:
        options = options.with_arguments(f"-maxrregcount={cap.registers}")
    else:
        module = _with_directives(module, choice.variant.name, cap.bounds)
        options = options.with_arguments()
    variant = replace(choice.variant, code=module, arch=module.target)
    device = replace(choice.device, arch=row.kernel.arch)
    (kernel,) = collect_resources([Choice(variant, device)], options)
    most_threads = kernel.bounds.max_threads or row.launch.block_size
    block = row.shape if row.launch.block_size <= most_threads else (most_threads,)
    kernel = replace(kernel, tensor_memory=row.kernel.tensor_memory)
    return KernelOccupancy(kernel, row.device, row.request._replace(block=block, grid=None))


def _with_bounds(kernel: KernelResources, **changes: tuple[int, ...] | int | None) -> Cap:
    bounds = replace(kernel.bounds, **changes)  # type: ignore[arg-type]
    return Cap(register_ceiling(bounds, kernel.arch, ()).registers, bounds)


def _with_directives(module: PtxModule, name: str, bounds: LaunchBounds) -> PtxModule:
    text, span = module.source.text, module.functions[name].body_span
    assert span
    header, body = text.rfind(".entry", 0, span[0]), span[0] - 1
    values = {
        "maxntid": bounds.maxntid and commas(bounds.maxntid),
        "minnctapersm": bounds.minnctapersm,
        "maxnreg": bounds.maxnreg,
    }
    directives = "".join(f" .{key} {value} " for key, value in values.items() if value)
    kept = _CAPPING_DIRECTIVES.sub(" ", text[header:body])
    edited = text[module.start : header] + kept + directives + text[body : module.end]
    (copy,) = parse_ptx(edited, module.source.name)
    copy.recorded_options = module.recorded_options
    return copy
