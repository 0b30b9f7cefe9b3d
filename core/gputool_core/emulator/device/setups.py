"""Builds what launches of one kernel with one shape and one set of checks have in common."""

from collections.abc import Mapping
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputool_core.emulator.device.kernels import Kernel
from gputool_core.emulator.ir.operands import ROW_BYTES
from gputool_core.emulator.ir.program import Program, SharedArray
from gputool_core.emulator.isa.barriers import SetRegisters
from gputool_core.emulator.isa.special_registers import BLOCK_REGISTERS
from gputool_core.emulator.launch import Launch
from gputool_core.emulator.machine.addresses import PARAMETER_BASE, SHARED_LINES, slot_address
from gputool_core.emulator.machine.observers import Observer, OpTable, listeners_by_event
from gputool_core.emulator.machine.setup import Setup, SpecialRow
from gputool_core.emulator.native.records import Image
from gputool_core.errors import RuleError
from gputool_core.quantities import round_up


class PlacedSetup(NamedTuple):
    setup: Setup
    image: Image
    address: int


@lru_cache(maxsize=256)
def setup_for(kernel: Kernel, launch: Launch, observers: tuple[Observer, ...]) -> PlacedSetup:
    program = kernel.program
    _check_shared_memory(launch, program)
    observers = tuple(observer for observer in observers if observer.applies(program))
    tables = {table.slot.value: kernel.table(table) for item in observers for table in item.tables}
    dynamic = SharedArray(name="", start=program.dynamic_start, size=launch.dynamic_smem)
    arrays = (*program.shared_arrays, dynamic)
    starts = [array.start for array in arrays]
    line_ends = np.arange(1, SHARED_LINES + 1) * 128
    constants = _constants(program, _shape_registers(launch, program))
    setup = Setup(
        grid=launch.cluster_grid,
        cluster=launch.cluster,
        block_threads=prod(launch.block),
        sm_count=launch.device.sm_count or 1,
        registers=_registers_at_entry(launch, program),
        constants=constants,
        constant_bytes=constants.nbytes,
        launch_rows=kernel.launch_rows,
        parameters=tuple(kernel.parameters),
        special_rows=tuple(_special_row(launch, *item) for item in program.special_rows.items()),
        shared_arrays=arrays,
        array_at_line=(np.searchsorted(starts, line_ends) - 1).clip(0).astype(np.uint16),
        listeners=listeners_by_event(observers),
        op_tables=tuple(map(tables.get, range(OpTable.count))),
    )
    image = Image([setup])
    return PlacedSetup(setup, image, image.address_of(setup))


def _check_shared_memory(launch: Launch, program: Program) -> None:
    static, most = program.static_smem, launch.device.smem_per_block_optin
    if static + launch.dynamic_smem > most or program.dynamic_start + most > 128 * SHARED_LINES:
        raise RuleError(
            "shared-memory",
            f"a block needs {static:,} static and {launch.dynamic_smem:,} dynamic bytes of shared "
            f"memory, and {launch.device.full_name} gives it at most {most:,}",
        )


def _registers_at_entry(launch: Launch, program: Program) -> int:
    """ptxas gives a kernel its cap, or else the most that a `setmaxnreg.inc` asks for."""
    counts = [op.count for op in program.ops if isinstance(op, SetRegisters) and op.is_increase]
    return min(launch.register_cap, max(counts, default=launch.register_cap))


def _shape_registers(launch: Launch, program: Program) -> dict[str, int]:
    shapes = {"ntid": launch.block, "nctaid": launch.grid, "nclusterid": launch.cluster_grid}
    shapes["cluster_nctaid"] = launch.cluster
    values = {
        f"%{name}.{axis}": size
        for name, shape in shapes.items()
        for axis, size in zip("xyz", shape, strict=True)
    }
    barrier = slot_address(PARAMETER_BASE, len(launch.kernel.parameters)) * launch.may_sync_grid
    smem_unit = 128 if launch.device.arch.major >= 8 else 256  # PTX ISA, section 10.30.
    total_smem = round_up(program.static_smem + launch.dynamic_smem, smem_unit)
    return values | {
        "%cluster_nctarank": prod(launch.cluster),
        "%is_explicit_cluster": launch.is_clustered,
        "%nwarpid": launch.device.max_warps_per_sm,
        "%nsmid": launch.device.sm_count or 1,
        "%dynamic_smem_size": launch.dynamic_smem,
        "%total_smem_size": total_smem,
        "%aggr_smem_size": total_smem + launch.device.smem_reserved_per_block,
        "%envreg1": barrier >> 32,
        "%envreg2": barrier & 0xFFFFFFFF,
    }


def _constants(program: Program, registers: Mapping[str, int]) -> NDArray[np.uint32]:
    rows = np.zeros((len(program.constants) + 1, 32), np.uint32)
    for key, row in program.constants.items():
        if type(key) is tuple or isinstance(key, int):
            rows[row // ROW_BYTES] = np.array(key, np.int64)
        elif isinstance(key, str):
            rows[row // ROW_BYTES] = registers.get(key, 0)
    return rows


def _special_row(launch: Launch, name: str, row: int) -> SpecialRow:
    if name in BLOCK_REGISTERS:
        return SpecialRow(row=row, block_id=BLOCK_REGISTERS[name])
    threads, (x, y, _) = np.arange(32 * launch.warps, dtype=np.uint32), launch.block
    values = {"%tid.x": threads % x, "%tid.y": threads // x % y, "%tid.z": threads // (x * y)}
    return SpecialRow(row=row, by_thread=values.get(name, threads // 32))
