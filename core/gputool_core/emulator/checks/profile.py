"""Counts what each op asks of memory: wavefronts of shared memory, and sectors of global memory.

The model of the banks is that of `stage.banks`, which the tests hold it to. These are counts of
requests. It knows nothing of caches, or of time.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from gputool_core.checks import Location
from gputool_core.emulator.ir.ops import Space
from gputool_core.emulator.ir.program import Program
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.observers import Observer, OpState, OpTable
from gputool_core.emulator.machine.state import Access, Machine
from gputool_core.emulator.machine.wording import own_lines
from gputool_core.emulator.native.lanes import (
    count,
    each_lane,
    equal_to,
    first,
    of_mask,
    splat,
    vector,
)
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import U32, bytes_at, offset_of, size_of
from gputool_core.emulator.native.system import on_stack
from gputool_core.emulator.result import LineProfile, SharedAccess

_SECTOR_BYTES = 32
_WIDEST = 16
_MATRIX_OPCODES = ("ldmatrix", "stmatrix")
_SUMMED = ("wavefronts", "ideal_wavefronts", "sectors", "ideal_sectors", "local_accesses")


def _matrix_ops(program: Program) -> Iterator[int]:
    return (origin.instruction.opcode in _MATRIX_OPCODES for origin in program.origins)


_IS_MATRIX = OpTable(_matrix_ops)
PROFILE = Observer(tables=[_IS_MATRIX])


class _Costs(OpState):
    wavefronts: int
    ideal_wavefronts: int
    sectors: int
    ideal_sectors: int
    local_accesses: int
    # Most ops repeat one pattern. Offsets are from the start of the lowest address's 128 bytes.
    lanes: int
    space: int
    offsets: Annotated[U32, 32]
    cost: int
    ideal: int
    worst_lanes: int
    worst_offsets: Annotated[U32, 32]
    worst_wavefronts: int
    worst_ideal: int
    width: int


def _distinct(values: U32, lanes: int) -> int:
    """The first lane with each value."""
    firsts = 0
    while lanes:
        firsts |= lanes & -lanes
        lanes &= ~equal_to(values, values[first(lanes)])
    return firsts


def _is_paired(offsets: U32, lanes: int, distance: int) -> bool:
    for lane in each_lane(lanes):
        if lanes >> (lane ^ distance) & 1 and offsets[lane ^ distance] != offsets[lane]:
            return False
    return True


@routine
def _cost_in_banks(costs: _Costs, width: int, is_matrix: bool) -> None:
    """Accesses are aligned, so lanes that share their first bank share all."""
    lanes, group = costs.lanes, 128 // max(width, 4)
    if not is_matrix and (
        _is_paired(costs.offsets, lanes, 1) or _is_paired(costs.offsets, lanes, 2)
    ):
        group = min(2 * group, 32)
    words: U32 = on_stack(U32, 16)
    wanted: U32 = on_stack(U32, 16)
    (vector(costs.offsets) >> 2).store(words)
    costs.cost = costs.ideal = 0
    for start in range(0, 32, group):
        splat(0).store(wanted)
        served, passes = lanes & (1 << group) - 1 << start, 0
        for lane in each_lane(_distinct(words, served)):
            wanted[words[lane] & 31] += 1
            passes = max(passes, wanted[words[lane] & 31])
        costs.cost += passes
        costs.ideal += served != 0
    if (
        not costs.worst_lanes
        or costs.cost - costs.ideal > costs.worst_wavefronts - costs.worst_ideal
    ):
        costs.worst_lanes, costs.worst_wavefronts, costs.worst_ideal = (
            lanes,
            costs.cost,
            costs.ideal,
        )
        vector(costs.offsets).store(costs.worst_offsets)
        costs.width = width


@routine
def _cost_in_sectors(costs: _Costs, size: int) -> None:
    sectors: U32 = on_stack(U32, 16)
    (vector(costs.offsets) >> 5).store(sectors)
    costs.cost = count(_distinct(sectors, costs.lanes))
    wanted = count(_distinct(costs.offsets, costs.lanes)) * size
    costs.ideal = (wanted + _SECTOR_BYTES - 1) // _SECTOR_BYTES


@PROFILE.on(events.reading, events.writing)
def _count(access: Access) -> None:
    machine, region, lanes = access.machine, access.region, access.lanes
    if not access.size or region.is_constant:
        return
    costs = _Costs.at(machine, access.op)
    if region.space == Space.LOCAL:
        costs.local_accesses += count(lanes)
        return
    offsets = of_mask(lanes).where(vector(access.offsets) + (access.base & 127), 0)
    is_new = lanes != costs.lanes or offsets.differs(vector(costs.offsets)).mask()
    if is_new or region.space != costs.space:
        costs.lanes, costs.space = lanes, region.space
        offsets.store(costs.offsets)
        if region.space == Space.SHARED:
            is_matrix = _IS_MATRIX.of(machine)[access.op.index] != 0
            _cost_in_banks(costs, min(access.size, _WIDEST), is_matrix)
        else:
            _cost_in_sectors(costs, access.size)
    if region.space == Space.SHARED:
        costs.wavefronts += costs.cost
        costs.ideal_wavefronts += costs.ideal
    else:
        costs.sectors += costs.cost
        costs.ideal_sectors += costs.ideal


def line_profiles(
    program: Program, machines: Sequence[Machine], counts: NDArray[np.int64]
) -> tuple[LineProfile, ...]:
    """For each source line that ran, or each PTX line where there is no source.

    `counts` has the threads and the warps that ran each instruction's first op.
    """
    size, columns = size_of(_Costs), [offset_of(_Costs, name) // 8 for name in _SUMMED]
    sums = np.zeros((len(program.ops), len(_SUMMED)), np.int64)
    accesses: dict[Location, list[tuple[int, _Costs, int]]] = defaultdict(list)
    places, line_of_op = own_lines(program)
    for table in filter(None, map(_Costs.found_on, machines)):
        words = bytes_at(table.address, size * len(sums)).view(np.int64).reshape(len(sums), -1)
        sums += words[:, columns]
        for index in np.flatnonzero(words[:, columns[0]]).tolist():
            costs = _Costs(table.address + index * size)
            conflicts = costs.worst_wavefronts - costs.worst_ideal
            accesses[places[line_of_op[index]]].append((conflicts, costs, index))
    totals = np.zeros((len(places), 2 + len(_SUMMED)), np.int64)
    np.add.at(totals, line_of_op, np.hstack([counts, sums]))
    lines = []
    for place, (threads, warps, *shared_and_global, local) in zip(
        places, totals.tolist(), strict=True
    ):
        if threads or any(shared_and_global):
            found = max(accesses[place], key=itemgetter(0), default=None)
            worst = found and _worst_access(found[1], program.origins[found[2]].instruction.opcode)
            lines.append(
                LineProfile._make([place, threads, *shared_and_global, worst, warps, local])
            )
    return tuple(lines)


def _worst_access(costs: _Costs, opcode: str) -> SharedAccess:
    lanes = costs.worst_lanes
    offsets = bytes_at(costs.worst_offsets.address, 128).view(np.uint32).tolist()
    addresses = tuple(offsets[lane] if lanes >> lane & 1 else None for lane in range(32))
    return SharedAccess(
        addresses, costs.width, opcode in _MATRIX_OPCODES, costs.worst_wavefronts, costs.worst_ideal
    )
