"""Tells whether anything comes of a load that is in a race.

Correct kernels have such loads: a loop's last prefetch, or Triton's spare threads. Algorithm: the
race check notes each by its place in the order of accesses. A second run for each cause, with the
same schedule, makes their values unwritten, and sees whether those reach an op with an effect. A
branch counts as one unless it only chooses between values. So it cannot see that a loop on such a
value is harmless.
"""

from typing import Annotated, cast

import numpy as np
from numpy.typing import NDArray

from gputool_core.emulator.checks.choosing_branches import JOINS, PARTS, Part
from gputool_core.emulator.ir.operands import Rows
from gputool_core.emulator.ir.ops import Compute, Mode, Op, OpKind, Trait
from gputool_core.emulator.ir.program import Program
from gputool_core.emulator.isa.memory_ops import MemoryOp
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.arena import take
from gputool_core.emulator.machine.observers import Observer, OpState, State
from gputool_core.emulator.machine.registers import origin_of, row, set_unwritten, unwritten_lanes
from gputool_core.emulator.machine.state import Access, Machine, Warp
from gputool_core.emulator.native.lanes import ALL, each_lane, nonzero
from gputool_core.emulator.native.routines import invoke, routine
from gputool_core.emulator.native.structs import I64, U32, bytes_at
from gputool_core.emulator.native.system import move_bytes

LOAD_USES = Observer(tables=[JOINS, PARTS])  # It must listen before `uninitialized` does,
CHOSEN_VALUES = Observer(tables=[JOINS, PARTS])  # and this after.

_FIRST_CAPACITY = 1 << 10


class _Loads(State, on=Machine):
    order: int  # The accesses so far.
    count: int
    pairs: I64  # Each racing load's order, and `cause << 32 | lanes`. A second run has them sorted.
    capacity: int


class _Use(OpState):
    """Loads whose values have met are one set, of a union-find."""

    parent: int  # Plus one.
    is_used: bool
    decided_by: int  # For a branch, one of the loads that have decided it, plus one.


class _Choices(State, on=Warp):
    branches: Annotated[U32, 32]  # For each lane, the outermost that such a value decided.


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


@LOAD_USES.on(events.reading, events.writing)
def _count(access: Access) -> None:
    next_order(access.machine)


@LOAD_USES.on(events.loaded)
def _loaded(access: Access) -> None:
    loads, lanes, warp = _Loads.of(access.machine), 0, access.warp
    while loads.count and loads.pairs[0] <= loads.order:
        lanes |= loads.pairs[1] & ALL if loads.pairs[0] == loads.order else 0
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


def _is_skippable(machine: Machine, branch: int, op: Op) -> bool:
    return bool(branch < op.index < JOINS.of(machine)[branch])


@routine
def _only_chooses(warp: Warp, branch: Op, lanes: int, origin: int) -> bool:
    """Whether neither way has an effect for these lanes. What either way computes gets `origin`."""
    machine, join = warp.machine, JOINS.of(warp.machine)[branch.index]
    for index in range(branch.index + 1, join):
        op, part = machine.ops[index], PARTS.of(machine)[index]
        if part & Part.MAKES_GUARD:
            if _joined(warp, op.data, lanes, -1) >= 0:
                return False
            invoke(cast(Compute, op).code, warp.frame, warp.constants, op.results, op.data, lanes)
        elif op.kind == OpKind.EFFECT and not op.traits & Trait.NO_WORK:
            running = nonzero(row(warp, op.guard)) ^ op.guard_negation
            if (running | unwritten_lanes(warp, op.guard)) & lanes:
                return False
        if part & Part.OUTLIVES:
            _joined(warp, op.results, ALL, origin)
            for result in op.results:
                set_unwritten(warp, result, lanes, origin, True)
    branches, use = _Choices.of(warp).branches, _Use.at(machine, branch)
    _unite(machine, origin, use.decided_by - 1 if use.decided_by else origin)
    use.decided_by = origin + 1
    for lane in each_lane(lanes):
        if _is_skippable(machine, branches[lane], branch):
            _unite(machine, origin, _Use.at(machine, machine.ops[branches[lane]]).decided_by - 1)
        else:
            branches[lane] = branch.index
    return bool(join)


@CHOSEN_VALUES.on(events.marked_operands)
def _chosen(warp: Warp, op: Op, lanes: int) -> None:
    """What is computed on the way that such a value chose depends on that value."""
    for lane in each_lane(lanes if PARTS.of(warp.machine)[op.index] & Part.OUTLIVES else 0):
        if _is_skippable(warp.machine, branch := _Choices.of(warp).branches[lane], op):
            origin = _Use.at(warp.machine, warp.machine.ops[branch]).decided_by - 1
            for result in op.results:
                if unwritten_lanes(warp, result):
                    _unite(warp.machine, origin, origin_of(warp, result))
                set_unwritten(warp, result, 1 << lane, origin, True)


@LOAD_USES.on(events.marked_operands)
def _used(warp: Warp, op: Op, lanes: int) -> None:
    passes_on = op.kind == OpKind.COMPUTE or op.traits & Trait.SETS_SHADOWS
    doubtful = unwritten_lanes(warp, op.guard) & warp.active
    guard = origin_of(warp, op.guard) if doubtful else -1
    if doubtful and op.kind == OpKind.BRANCH and _only_chooses(warp, op, doubtful, guard):
        return
    control = _joined(warp, op.controls, lanes, guard)
    if control >= 0 and op.kind != OpKind.COMPUTE:
        note_used(warp.machine, control)
    if (origin := _joined(warp, op.data, lanes, control)) < 0:
        return
    if passes_on:  # A register has one origin for all its lanes.
        _joined(warp, op.results, ~lanes, origin)
    else:
        note_used(warp.machine, origin)
