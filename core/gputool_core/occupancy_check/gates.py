"""The gates' names, and what they say when a figure is missing."""

from dataclasses import replace
from enum import StrEnum

from gputool_core.checks import CheckResult, Rule, Status
from gputool_core.errors import option
from gputool_core.resources.kernel import KernelResources, RegisterSource
from gputool_core.resources.kernel_occupancy import KernelOccupancy


class Gate(StrEnum):
    BUILD = "build"
    LAUNCH = "launch"
    MIN_OCCUPANCY = "min-occupancy"
    MAX_REGISTERS = "max-registers"
    NO_SPILLS = "no-spills"
    BASELINE = "baseline"


RULES: dict[str, Rule] = {
    Gate.BUILD: Rule(
        "The build failed",
        "The build's log has an error of the compiler, the assembler or the linker.",
        "Mend that error. Until then, the log's figures are those of an incomplete build.",
    ),
    Gate.LAUNCH: Rule(
        "The kernel cannot launch",
        "The block, the grid or the kernel's resources exceed what the GPU allows, or the GPU "
        "cannot run its code.",
        "The message names the limit. Use a smaller launch or fewer resources, or build for "
        "that GPU.",
    ),
    Gate.MIN_OCCUPANCY: Rule(
        "Occupancy is too low",
        "Fewer of an SM's warps can be resident than the gate asks for.",
        "Use less of the resource that limits it, or another block size.",
    ),
    Gate.MAX_REGISTERS: Rule(
        "Too many registers",
        "A thread uses more registers than the gate allows.",
        "Keep fewer values live at once, or cap them with __launch_bounds__ or __maxnreg__.",
    ),
    Gate.NO_SPILLS: Rule(
        "Registers spill",
        "The kernel or a function that it calls keeps registers' values in local memory.",
        "Raise the cap on registers, or keep fewer values live at once.",
    ),
    Gate.BASELINE: Rule(
        "Worse than the baseline",
        "The kernel has fewer resident warps or larger spills than the baseline records, or no "
        "longer launches.",
        "Undo the change that caused it. If it is meant, save a new baseline.",
    ),
}


def failed(row: KernelOccupancy, gate: Gate, message: str) -> CheckResult:
    return CheckResult(
        gate, Status.FAILED, message, subject=row.kernel.name, device=row.device.name
    )


def undecided(row: KernelOccupancy, gate: Gate, message: str) -> CheckResult:
    return replace(failed(row, gate, message), status=Status.UNDECIDED)


def registers_doubt(kernel: KernelResources) -> str | None:
    """Why the kernel's registers are not final, with the way to ones that are; else None."""
    if not kernel.register_usage.is_exact:
        return "its registers are not exact: count them with ptxas, or give the built binary"
    if kernel.awaits_linking:
        return "it awaits linking: give the device-linked binary, or a log with nvlink's lines"
    return kernel.doubt


def occupancy_doubt(row: KernelOccupancy) -> str | None:
    """Why the occupancy may be lower than it is shown, dynamic shared memory aside; else None."""
    if row.device.provisional:
        return f"the limits of {row.device.arch} are provisional: judge another architecture"
    return registers_doubt(row.kernel) or next(iter(row.unknowns), None)


def spills_message(stores: int, loads: int) -> str:
    figures = f" {stores:,} bytes, and loads {loads:,} back" if stores or loads else ""
    return f"it spills{figures}"


def spills_doubt(kernel: KernelResources) -> str:
    """Why the kernel's spills are not known, with the way to know them."""
    way_out = {
        RegisterSource.BINARY: "this cubin does not show them, so give the `-Xptxas -v` log, or "
        f"add {option('registers_from', 'ptxas')}",
        RegisterSource.LOG: "the log does not tie all spills to kernels, so give the PTX",
    }.get(kernel.register_usage.source, "only ptxas knows them")
    return f"spills are unknown: {way_out}"
