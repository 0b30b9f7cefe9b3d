"""What a gate says of one kernel."""

from enum import StrEnum
from typing import NamedTuple

from gputool_core.resources.kernel import KernelResources, RegisterSource
from gputool_core.resources.kernel_occupancy import KernelOccupancy


class Gate(StrEnum):
    LAUNCH = "launch"
    MIN_OCCUPANCY = "min-occupancy"
    MAX_REGISTERS = "max-registers"
    NO_SPILLS = "no-spills"
    BASELINE = "baseline"


class Objection(NamedTuple):
    """A gate that a kernel fails, or that the figures at hand cannot decide."""

    gate: Gate
    kernel: str | None
    device: str | None
    message: str
    decided: bool = True

    @classmethod
    def to(
        cls, report: KernelOccupancy, gate: Gate, message: str, decided: bool = True
    ) -> "Objection":
        return cls(gate, report.kernel.name, report.device.name, message, decided)


def how_to_get_registers(kernel: KernelResources) -> str:
    if kernel.register_usage.source in (RegisterSource.ESTIMATE, RegisterSource.DECLARED):
        return (
            "count them with ptxas (gputool's `ptxas` extra installs it), or give the built binary"
        )
    return "give the device-linked binary, or a log with nvlink's lines"


def how_to_get_spills(kernel: KernelResources) -> str:
    if kernel.register_usage.source is RegisterSource.BINARY:
        return "a binary records none, so give the `-Xptxas -v` log, or add --registers-from ptxas"
    if kernel.register_usage.source is RegisterSource.LOG:
        return "the log does not tie all spills to kernels, so give the PTX"
    return "only ptxas knows them; gputool's `ptxas` extra installs it"
