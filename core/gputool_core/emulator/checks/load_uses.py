"""Tells whether anything comes of a load that is in a race.

Correct kernels have such loads: a loop's last prefetch, Triton's spare threads, or the rows that
pad an MMA. Algorithm: the race check notes each by its place in the order of accesses. A second run
for each cause, with the same schedule, makes their values unwritten, and sees whether those reach
an op with an effect. A branch counts as one unless it only chooses between values. So it cannot see
that a loop on such a value is harmless.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gputool_core.emulator.checks.choosing_branches import (
    chooser_of,
    is_chosen,
    only_chooses,
    skipped_by,
)
from gputool_core.emulator.ir.operands import Rows
from gputool_core.emulator.ir.ops import Mode, Op, OpKind, Space, Trait
from gputool_core.emulator.ir.program import Program
from gputool_core.emulator.isa.memory_ops import MemoryOp
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.arena import take
from gputool_core.emulator.machine.doubted_lines import doubt_line
from gputool_core.emulator.machine.observers import Observer, OpState, State
from gputool_core.emulator.machine.registers import origin_of, set_unwritten, unwritten_lanes
from gputool_core.emulator.machine.state import Access, Effect, Machine, Warp
from gputool_core.emulator.native.lanes import ALL
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64, bytes_at
from gputool_core.emulator.native.system import move_bytes

LOAD_USES = Observer()  # It must listen before `uninitialized` does.

_FIRST_CAPACITY = 1 << 10
_MMAS = ("wgmma.mma_async", "tcgen05.mma")


class _Loads(State, on=Machine):
    order: int  # The accesses so far.
    count: int
    pairs: I64  # Each racing load's order, and `cause << 32 | lanes`. A second run has them sorted.
    capacity: int
    keeps_more: bool


class _Use(OpState):
    """Loads whose values have met are one set, of a union-find."""

    parent: int  # Plus one.
    is_used: bool


def multiplies(program: Program, op: Op) -> bool:
    """Whether it is an MMA that reads shared memory."""
    return isinstance(op, Effect) and program.origins[op.index].mnemonic.startswith(_MMAS)


def loads_of(program: Program) -> Iterator[list[int]]:
    """The ops that read memory and make nothing but values of it, in groups that share their fate.

    Tensor cores are one group, as their sums pass from one to the next.
    """
    for op in program.ops:
        if isinstance(op, MemoryOp) and op.results and not op.memory.mode & Mode.WRITE:
            yield [op.index]
    names = enumerate(origin.mnemonic for origin in program.origins)
    yield [index for index, name in names if name.startswith((*_MMAS, "tcgen05.ld"))]


def next_order(machine: Machine) -> int:
    _Loads.of(machine).order += 1
    return _Loads.of(machine).order


@routine
def keep_more_loads(machine: Machine) -> None:
    """Before a run. A racing load that the race check has let go of counts as used."""
    _Loads.of(machine).keeps_more = True


def keeps_more_loads(machine: Machine) -> bool:
    return _Loads.of(machine).keeps_more


def current_order(machine: Machine) -> int:
    return _Loads.of(machine).order


@routine
def note_racing_load(machine: Machine, order: int, lanes: int, cause: int) -> None:
    loads = _Loads.of(machine)
    if loads.count == loads.capacity:
        capacity = max(2 * loads.count, _FIRST_CAPACITY)
        if not (larger := take(machine, 16 * capacity)):
            return
        move_bytes(larger, loads.pairs, 16 * loads.count)
        loads.pairs, loads.capacity = I64(larger), capacity
    last = loads.pairs.at(2 * loads.count - 2)
    if loads.count and last[0] == order and last[1] >> 32 & ALL == cause:
        last[1] |= lanes
    else:
        last[2], last[3] = order, cause << 32 | lanes
        loads.count += 1


def _root(machine: Machine, index: int) -> int:
    while parent := _Use.at(machine, machine.ops[index]).parent:
        index = parent - 1
    return index


@routine
def note_used(machine: Machine, index: int) -> None:
    _Use.at(machine, machine.ops[_root(machine, index)]).is_used = True


@routine
def is_used(machine: Machine, index: int) -> bool:
    """Whether a racing value of the load with this index has reached an effect, or may have."""
    return _Use.at(machine, machine.ops[_root(machine, index)]).is_used


def racing_loads(machine: Machine) -> dict[int, NDArray[np.int64]]:
    """After the first run, by the race's cause."""
    loads = _Loads.found_on(machine)
    if not loads or not loads.count:
        return {}
    pairs = bytes_at(loads.pairs.address, 16 * loads.count).view(np.int64).reshape(-1, 2)
    pairs = pairs[np.argsort(pairs[:, 0])]
    causes = pairs[:, 1] >> 32 & ALL
    return {int(cause): pairs[causes == cause] for cause in np.unique(causes)}


@routine
def follow_loads(machine: Machine, pairs: I64, count: int) -> None:
    """Before the second run."""
    _Loads.of(machine).pairs, _Loads.of(machine).count = pairs, count


def _unite(machine: Machine, index: int, other: int) -> None:
    root, other_root = _root(machine, index), _root(machine, other)
    if root != other_root:
        kept, joined = (
            _Use.at(machine, machine.ops[root]),
            _Use.at(machine, machine.ops[other_root]),
        )
        kept.is_used, joined.parent = kept.is_used or joined.is_used, root + 1


def _racing_lanes(machine: Machine) -> int:
    """Of the latest access."""
    loads, lanes = _Loads.of(machine), 0
    while loads.count and loads.pairs[0] <= loads.order:
        lanes |= loads.pairs[1] & ALL if loads.pairs[0] == loads.order else 0
        loads.pairs, loads.count = loads.pairs.at(2), loads.count - 1
    return lanes


@LOAD_USES.on(events.reading, events.writing)
def _count(access: Access) -> None:
    next_order(access.machine)
    if access.unit and not access.size and access.region.space == Space.SHARED:
        doubt_line(access, _racing_lanes(access.machine) != 0)


@LOAD_USES.on(events.loaded)
def _loaded(access: Access) -> None:
    lanes, warp = _racing_lanes(access.machine), access.warp
    if not lanes:
        return
    for result in access.op.results:
        if unwritten_lanes(warp, result):
            _unite(warp.machine, access.op.index, origin_of(warp, result))
        # A lane of `ldmatrix` reads for other lanes.
        set_unwritten(
            warp, result, ALL if access.mode & Mode.COLLECTIVE else lanes, access.op.index, True
        )


def _united(warp: Warp, operand: int, origin: int) -> int:
    if origin >= 0:
        _unite(warp.machine, origin, origin_of(warp, operand))
    return origin_of(warp, operand)


@routine
def _joined(warp: Warp, rows: Rows, lanes: int, origin: int) -> int:
    """Unite `origin`, unless that is negative, with those of these rows. Return one of them."""
    for operand in rows:
        if unwritten_lanes(warp, operand) & lanes:
            origin = _united(warp, operand, origin)
    return origin


@LOAD_USES.on(events.marked_operands)
def _used(warp: Warp, op: Op, lanes: int) -> None:
    passes_on = op.kind == OpKind.COMPUTE or op.traits & Trait.SETS_SHADOWS
    doubtful = unwritten_lanes(warp, op.guard) & warp.active
    guard = origin_of(warp, op.guard) if doubtful else -1
    if doubtful and op.kind == OpKind.BRANCH and only_chooses(warp, op, doubtful):
        for index in range(op.index + 1, op.index + 1 + skipped_by(warp.machine, op)):
            if is_chosen(warp.machine, skipped := warp.machine.ops[index]):
                _joined(warp, skipped.results, ALL, guard)
        return
    chooser = chooser_of(warp.machine, op)
    while chooser.index and op.kind == OpKind.COMPUTE and is_chosen(warp.machine, op):
        if unwritten_lanes(warp, chooser.guard) & lanes:
            guard = _united(warp, chooser.guard, guard)
        chooser = chooser_of(warp.machine, chooser)
    control = _joined(warp, op.controls, lanes, guard)
    if control >= 0 and op.kind != OpKind.COMPUTE:
        note_used(warp.machine, control)
    if (origin := _joined(warp, op.data, lanes, control)) < 0:
        return
    if passes_on and op.kind != OpKind.COMPUTE:  # It may name itself as its results' origin.
        _unite(warp.machine, origin, op.index)
    if passes_on:  # A register has one origin for all its lanes.
        _joined(warp, op.results, ~lanes, origin)
    else:
        note_used(warp.machine, origin)
