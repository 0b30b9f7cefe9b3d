"""Fixed limits on occupancy, registers and spills. None passes on a figure that it lacks."""

from collections.abc import Iterator
from typing import NamedTuple

from gputool_core.occupancy.advice import percent
from gputool_core.occupancy.obstacles import Verdict
from gputool_core.occupancy_check.gates import (
    Gate,
    Objection,
    how_to_get_registers,
    how_to_get_spills,
)
from gputool_core.resources.kernel import RegisterSource
from gputool_core.resources.kernel_occupancy import KernelOccupancy

_SHOWN_PRECISION = 0.0005  # So that the 66.7% in a table meets a limit of 66.7%.


class Limits(NamedTuple):
    min_occupancy: float | None = None
    max_registers: int | None = None
    no_spills: bool = False

    def objections(self, report: KernelOccupancy) -> Iterator[Objection]:
        if self.min_occupancy and report.verdict is not Verdict.FAILS:
            yield from _occupancy(report, self.min_occupancy)
        if self.max_registers is not None:
            yield from _registers(report, self.max_registers)
        if self.no_spills:
            yield from _spills(report)


def _occupancy(report: KernelOccupancy, least: float) -> Iterator[Objection]:
    kernel, gate = report.kernel, Gate.MIN_OCCUPANCY
    low, high = report.occupancy_range
    is_declared = kernel.register_usage.source is RegisterSource.DECLARED
    if high + _SHOWN_PRECISION < least and not is_declared:
        at_most = "at most " if low < high or report.is_upper_bound else ""
        yield Objection.to(
            report, gate, f"occupancy is {at_most}{percent(high)}, below {percent(least)}"
        )
    elif low + _SHOWN_PRECISION < least or is_declared or kernel.awaits_linking:
        message = f"occupancy rests on registers that are not final: {how_to_get_registers(kernel)}"
        yield Objection.to(report, gate, message, decided=False)
    elif report.dynamic_smem is None:
        message = (
            "dynamic shared memory is unknown: give it, or 0, with --dynamic-smem or --launches"
        )
        yield Objection.to(report, gate, message, decided=False)
    elif report.is_upper_bound:
        message = "the log gives no count of barriers: give the PTX or the binary"
        yield Objection.to(report, gate, message, decided=False)


def _registers(report: KernelOccupancy, most: int) -> Iterator[Objection]:
    kernel, gate = report.kernel, Gate.MAX_REGISTERS
    _, low, high, source = kernel.register_usage
    if low > most and source is not RegisterSource.DECLARED:
        at_least = "at least " if low < high or kernel.awaits_linking else ""
        uses = "is estimated to use" if source is RegisterSource.ESTIMATE else "uses"
        yield Objection.to(report, gate, f"it {uses} {at_least}{low} registers, more than {most}")
    elif high > most or kernel.awaits_linking or source is RegisterSource.DECLARED:
        message = f"the registers are not final: {how_to_get_registers(kernel)}"
        yield Objection.to(report, gate, message, decided=False)


def _spills(report: KernelOccupancy) -> Iterator[Objection]:
    kernel, gate = report.kernel, Gate.NO_SPILLS
    if kernel.spill_stores or kernel.spill_loads:
        message = f"it spills {kernel.spill_stores:,} bytes, and loads {kernel.spill_loads:,} back"
        yield Objection.to(report, gate, message)
    elif kernel.spill_stores is None:
        yield Objection.to(report, gate, f"spills are unknown: {how_to_get_spills(kernel)}", False)
    elif kernel.awaits_linking:
        message = "code from other modules may spill: give a log with nvlink's lines"
        yield Objection.to(report, gate, message, decided=False)
