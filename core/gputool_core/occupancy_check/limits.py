"""Fixed limits on occupancy, registers and spills. None passes on a figure that it lacks."""

from collections.abc import Iterator
from typing import NamedTuple

from gputool_core.checks import CheckResult
from gputool_core.errors import option
from gputool_core.occupancy.advice import percent
from gputool_core.occupancy.obstacles import LaunchStatus
from gputool_core.occupancy_check import gates
from gputool_core.occupancy_check.gates import Gate, failed, undecided
from gputool_core.quantities import counted
from gputool_core.resources.caveats import dynamic_smem_options
from gputool_core.resources.kernel import RegisterSource
from gputool_core.resources.kernel_occupancy import BlockSource, KernelOccupancy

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


def _is_what_runs(row: KernelOccupancy) -> bool:
    return row.kernel.register_usage.is_exact and not row.kernel.doubt


def _occupancy(row: KernelOccupancy, least: float) -> Iterator[CheckResult]:
    gate, occupancy = Gate.MIN_OCCUPANCY, row.result.occupancy
    source = row.kernel.register_usage.source
    if occupancy + _SHOWN_PRECISION < least and _is_what_runs(row):
        figure = ("at most " if row.is_upper_bound else "") + percent(occupancy)
        yield failed(row, gate, f"occupancy is {figure}, below {percent(least)}")
    elif doubt := gates.occupancy_doubt(row):
        yield undecided(row, gate, doubt)
    elif row.dynamic_smem is None:
        way_out = f"give it, or 0, with {dynamic_smem_options()}"
        yield undecided(row, gate, f"dynamic shared memory is unknown: {way_out}")
    elif row.block_size_from is BlockSource.BEST and source is RegisterSource.LOG:
        way_out = f"give the block with {option('block')} or {option('launches')}"
        message = f"a log does not show whether the best block is allowed: {way_out}"
        yield undecided(row, gate, message)


def _registers(row: KernelOccupancy, most: int) -> Iterator[CheckResult]:
    kernel, gate = row.kernel, Gate.MAX_REGISTERS
    if kernel.registers > most and _is_what_runs(row):
        at_least = "at least " if kernel.awaits_linking else ""
        yield failed(row, gate, f"it uses {at_least}{kernel.registers} registers, more than {most}")
    elif doubt := gates.registers_doubt(kernel):
        yield undecided(row, gate, doubt)


def _spills(row: KernelOccupancy) -> Iterator[CheckResult]:
    kernel, gate = row.kernel, Gate.NO_SPILLS
    if kernel.spills and _is_what_runs(row):
        message = gates.spills_message(kernel.spill_stores or 0, kernel.spill_loads or 0)
        if count := kernel.spill_instructions:
            message += f", in {counted(count, 'instruction')} that store or load"
        yield failed(row, gate, message)
    elif kernel.spills is None:
        yield undecided(row, gate, gates.spills_doubt(kernel))
    elif doubt := gates.registers_doubt(kernel):
        yield undecided(row, gate, doubt)
