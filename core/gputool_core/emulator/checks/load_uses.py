"""Tells whether anything comes of a load that is in a race.

Correct kernels have such loads: a loop's last prefetch, or Triton's spare threads. Algorithm: the
race check notes each by its place in the order of accesses. A second run, with the same schedule,
makes their values unwritten, and sees whether those reach an op with an effect. A branch counts as
one, so it cannot see that a branch on such a value changes nothing.
"""

import numpy as np
from numpy.typing import NDArray

from gputool_core.emulator.ir.operands import Rows
from gputool_core.emulator.ir.ops import Mode, Op, OpKind, Trait
from gputool_core.emulator.ir.program import Program
from gputool_core.emulator.isa.memory_ops import MemoryOp
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.arena import allocate
from gputool_core.emulator.machine.observers import Observer, OpState, State
from gputool_core.emulator.machine.registers import origin_of, set_unwritten, unwritten_lanes
from gputool_core.emulator.machine.state import Access, Machine, Warp
from gputool_core.emulator.native.lanes import ALL
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64, bytes_at

LOAD_USES = Observer()  # It must listen before `uninitialized` does.

_MOST_LOADS = 1 << 18


class _Loads(State, on=Machine):
    order: int  # The accesses so far.
    count: int
    pairs: I64  # Each racing load's order and lanes. In the second run they are sorted.
    has_overflowed: bool


class _Use(OpState):
    """Loads whose values have met are one set, of a union-find."""

    parent: int  # Plus one.
    is_used: bool


def loads_of(program: Program) -> list[int]:
    """The ops that fill registers from memory, and do nothing else."""
    ops = (op for op in program.ops if isinstance(op, MemoryOp) and op.results)
    return [op.index for op in ops if not op.memory.mode & Mode.WRITE]


def next_order(machine: Machine) -> int:
    _Loads.of(machine).order += 1
    return _Loads.of(machine).order


def current_order(machine: Machine) -> int:
    return _Loads.of(machine).order


@routine
def note_racing_load(machine: Machine, order: int, lanes: int) -> None:
    loads = _Loads.of(machine)
    if not loads.pairs:
        loads.pairs = I64(allocate(machine, 16 * _MOST_LOADS))
    if loads.count and loads.pairs[2 * loads.count - 2] == order:
        loads.pairs[2 * loads.count - 1] |= lanes
    elif loads.count < _MOST_LOADS:
        loads.pairs[2 * loads.count], loads.pairs[2 * loads.count + 1] = order, lanes
        loads.count += 1
    else:
        loads.has_overflowed = True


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


def racing_loads(machine: Machine) -> NDArray[np.int64] | None:
    """After the first run. None if there are none, or too many to follow."""
    loads = _Loads.found_on(machine)
    if not loads or not loads.count or loads.has_overflowed:
        return None
    pairs = bytes_at(loads.pairs.address, 16 * loads.count).view(np.int64).reshape(-1, 2)
    return pairs[np.argsort(pairs[:, 0])]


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


@LOAD_USES.on(events.reading, events.writing)
def _count(access: Access) -> None:
    next_order(access.machine)


@LOAD_USES.on(events.loaded)
def _loaded(access: Access) -> None:
    loads, lanes, warp = _Loads.of(access.machine), 0, access.warp
    while loads.count and loads.pairs[0] <= loads.order:
        lanes |= loads.pairs[1] if loads.pairs[0] == loads.order else 0
        loads.pairs, loads.count = loads.pairs.at(2), loads.count - 1
    if not lanes:
        return
    for result in access.op.results:
        if unwritten_lanes(warp, result):
            _unite(warp.machine, access.op.index, origin_of(warp, result))
        # A lane of `ldmatrix` reads for other lanes.
        set_unwritten(
            warp, result, ALL if access.mode & Mode.COLLECTIVE else lanes, access.op.index, True
        )


@routine
def _joined(warp: Warp, rows: Rows, lanes: int, origin: int) -> int:
    """Unite `origin`, unless that is negative, with those of these rows. Return one of them."""
    for operand in rows:
        if unwritten_lanes(warp, operand) & lanes:
            if origin >= 0:
                _unite(warp.machine, origin, origin_of(warp, operand))
            origin = origin_of(warp, operand)
    return origin


@LOAD_USES.on(events.marked_operands)
def _used(warp: Warp, op: Op, lanes: int) -> None:
    passes_on = op.kind == OpKind.COMPUTE or op.traits & Trait.SETS_SHADOWS
    guard = origin_of(warp, op.guard) if unwritten_lanes(warp, op.guard) & warp.active else -1
    control = _joined(warp, op.controls, lanes, guard)
    if control >= 0 and op.kind != OpKind.COMPUTE:
        note_used(warp.machine, control)
    if (origin := _joined(warp, op.data, lanes, control)) < 0:
        return
    if passes_on:  # A register has one origin for all its lanes.
        _joined(warp, op.results, ~lanes, origin)
    else:
        note_used(warp.machine, origin)
