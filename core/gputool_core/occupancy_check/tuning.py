"""Advice on registers that was tried: each figure comes from assembling the kernel again."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from gputool_core.devices import MAX_REGISTERS_PER_THREAD
from gputool_core.errors import GputoolError, InputError
from gputool_core.names import short_name
from gputool_core.occupancy.advice import percent
from gputool_core.occupancy.sweep import Axis, Step, Sweep
from gputool_core.ptx.syntax import PtxModule
from gputool_core.resources import register_caps
from gputool_core.resources.from_ptx import RegisterOptions
from gputool_core.resources.kernel_occupancy import KernelOccupancy
from gputool_core.resources.register_caps import Cap
from gputool_core.resources.selection import Choice

MOST_KERNELS_TRIED = 16  # Each trial is a run of ptxas.
_MOST_TRIED_AMONG_MANY = 4  # A library's listing does not wait for more.


def try_caps(
    chosen: Mapping[KernelOccupancy, Choice], options: RegisterOptions, also_tighter: bool
) -> None:
    """Set each row's `tried_advice`: a looser cap if it spills, and else perhaps a tighter one."""
    if options.method not in ("auto", "ptxas"):
        return
    rows = [row for row in chosen if row.kernel.spills and _could_have_more(row)]
    if len(chosen) > MOST_KERNELS_TRIED and len(rows) > _MOST_TRIED_AMONG_MANY:
        return
    if also_tighter and len(chosen) <= MOST_KERNELS_TRIED:
        rows += [r for r in chosen if r.kernel.spills is False and register_caps.tighter_cap(r)]
    for row in rows:
        # With setmaxnreg, the counts in the code would have to change with the cap.
        if not (row.kernel.moves_registers or row.kernel.doubt or row.kernel.awaits_linking):
            with suppress(InputError):  # Then the advice says that nothing was tried.
                row.tried_advice = _try(row, chosen[row], options)


def _could_have_more(row: KernelOccupancy) -> bool:
    return row.kernel.registers < MAX_REGISTERS_PER_THREAD


def _try(row: KernelOccupancy, choice: Choice, options: RegisterOptions) -> str | None:
    if not (module := register_caps.ptx_of(choice)):
        return None
    row = _with_bounds_of(module, row)
    cap = (register_caps.looser_cap if row.kernel.spills else register_caps.tighter_cap)(row)
    if cap is None:
        return None
    return _trade(cap, row, register_caps.assemble_under(cap, row, choice, module, options))


def _with_bounds_of(module: PtxModule, row: KernelOccupancy) -> KernelOccupancy:
    """The PTX has directives that a cubin built from it does not record."""
    kernel = replace(row.kernel, bounds=module.functions[row.kernel.name].bounds)
    return KernelOccupancy(kernel, row.device, row.request._replace(block=row.shape))


def sweep_caps(row: KernelOccupancy, choice: Choice, options: RegisterOptions) -> Sweep:
    """Assemble the kernel at each step of occupancy, until a higher cap would change nothing.

    Raises GputoolError if the input has no PTX for it, or if ptxas builds it under no cap.
    """
    name, steps = short_name(row.kernel.name), list[Step]()
    if not (module := register_caps.ptx_of(choice)):
        raise GputoolError(f"{name} came with no PTX, so it cannot be assembled under other caps")
    row = _with_bounds_of(module, row)
    failure: object = "no block of it launches"
    for count in register_caps.occupancy_steps(row.launch):
        try:
            cap = register_caps.cap_of(row.kernel, count)
            tried = register_caps.assemble_under(cap, row, choice, module, options)
        except InputError as error:  # Some instructions need more registers than a low cap leaves.
            failure = error
            continue
        kernel = tried.kernel
        built = kernel.registers, kernel.spill_stores, kernel.spill_loads
        steps.append(Step(count, count, tried.result, *built))
        if not kernel.spills and kernel.registers < count >= row.kernel.registers:
            break
    if not steps:
        raise GputoolError(f"{name} was built under no cap: {failure}")
    return Sweep(Axis.MAX_REGISTERS, row.kernel.registers, tuple(steps))


def _trade(cap: Cap, row: KernelOccupancy, tried: KernelOccupancy) -> str:
    """`Tried launch bounds (1024, 1): 57 registers, no spills, 50%.`"""
    kernel = tried.kernel
    spills = f"{kernel.spill_stores:,} bytes spilled" if kernel.spills else "no spills"
    occupancy = ("at most " if tried.is_upper_bound else "") + percent(tried.result.occupancy)
    text = f"{kernel.registers} registers, {spills}, {occupancy}"
    if tried.launch.block_size != row.launch.block_size:
        text += f" with a block of {tried.launch.block_size}"
    version = kernel.toolchain.version
    with_other = f", with ptxas {version}" if version != row.kernel.toolchain.version else ""
    return f"Tried {cap}{with_other}: {text}."
