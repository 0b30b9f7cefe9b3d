"""The gates' names, and what they say when a figure is missing."""

from dataclasses import replace
from enum import StrEnum

from gputool_core.checks import CheckResult, Status
from gputool_core.errors import option
from gputool_core.resources.kernel import KernelResources, RegisterSource
from gputool_core.resources.kernel_occupancy import KernelOccupancy


class Gate(StrEnum):
    LAUNCH = "launch"
    MIN_OCCUPANCY = "min-occupancy"
    MAX_REGISTERS = "max-registers"
    NO_SPILLS = "no-spills"
    BASELINE = "baseline"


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
    return None


def spills_doubt(kernel: KernelResources) -> str:
    """Why the kernel's spills are not known, with the way to know them."""
    way_out = {
        RegisterSource.BINARY: "a binary records none, so give the `-Xptxas -v` log, or add "
        + option("registers_from", "ptxas"),
        RegisterSource.LOG: "the log does not tie all spills to kernels, so give the PTX",
    }
    return (
        f"spills are unknown: {way_out.get(kernel.register_usage.source, 'only ptxas knows them')}"
    )
