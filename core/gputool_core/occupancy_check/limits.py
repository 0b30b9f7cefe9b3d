"""Fixed limits on occupancy, registers and spills. None passes on a figure that it lacks."""

from collections.abc import Iterator
from typing import NamedTuple

from gputool_core.checks import CheckResult
from gputool_core.occupancy.advice import percent
from gputool_core.occupancy.obstacles import LaunchStatus
from gputool_core.occupancy_check.gates import (
    Gate,
    failed,
    registers_doubt,
    spills_doubt,
    undecided,
)
from gputool_core.resources.kernel_occupancy import DYNAMIC_SMEM_OPTIONS, KernelOccupancy

_SHOWN_PRECISION = 0.0005  # So that the 66.7% in a table meets a limit of 66.7%.


class Limits(NamedTuple):
    min_occupancy: float | None = None
    max_registers: int | None = None
    no_spills: bool = False

    def check(self, row: KernelOccupancy) -> Iterator[CheckResult]:
        """Yield a result for each limit that the kernel breaks, or may break."""
        if self.min_occupancy and row.status is not LaunchStatus.FAILS:
            yield from _occupancy(row, self.min_occupancy)
        if self.max_registers is not None:
            yield from _registers(row, self.max_registers)
        if self.no_spills:
            yield from _spills(row)


def _occupancy(row: KernelOccupancy, least: float) -> Iterator[CheckResult]:
    gate, occupancy = Gate.MIN_OCCUPANCY, row.result.occupancy
    if occupancy + _SHOWN_PRECISION < least and row.kernel.register_usage.is_exact:
        figure = ("at most " if row.is_upper_bound else "") + percent(occupancy)
        yield failed(row, gate, f"occupancy is {figure}, below {percent(least)}")
    elif doubt := registers_doubt(row.kernel):
        yield undecided(row, gate, doubt)
    elif row.dynamic_smem is None:
        way_out = f"give it, or 0, with {DYNAMIC_SMEM_OPTIONS}"
        yield undecided(row, gate, f"dynamic shared memory is unknown: {way_out}")
    elif row.is_upper_bound:
        yield undecided(row, gate, "the log gives no count of barriers: give the PTX or the binary")


def _registers(row: KernelOccupancy, most: int) -> Iterator[CheckResult]:
    kernel, gate = row.kernel, Gate.MAX_REGISTERS
    if kernel.registers > most and kernel.register_usage.is_exact:
        at_least = "at least " if kernel.awaits_linking else ""
        yield failed(row, gate, f"it uses {at_least}{kernel.registers} registers, more than {most}")
    elif doubt := registers_doubt(kernel):
        yield undecided(row, gate, doubt)


def _spills(row: KernelOccupancy) -> Iterator[CheckResult]:
    kernel, gate = row.kernel, Gate.NO_SPILLS
    if kernel.spill_stores or kernel.spill_loads:
        message = f"it spills {kernel.spill_stores:,} bytes, and loads {kernel.spill_loads:,} back"
        yield failed(row, gate, message)
    elif kernel.spill_stores is None:
        yield undecided(row, gate, spills_doubt(kernel))
    elif doubt := registers_doubt(kernel):
        yield undecided(row, gate, doubt)
