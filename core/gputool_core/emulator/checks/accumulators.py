"""Finds a use of a register that a `wgmma` may still be writing.

Algorithm: its results are marked with their group until a wait retires that, and a copy passes the
mark on. It is a warning, since ptxas puts in the missing wait (its note C7517). It cannot see a
write to a register that a `wgmma` may still be reading.
"""

from gputool_core.emulator.ir.operands import ROW_BYTES, SINK, row_number
from gputool_core.emulator.ir.ops import Op, Trait
from gputool_core.emulator.ir.program import Feature
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.arena import allocate
from gputool_core.emulator.machine.faults import Cause, Level, report
from gputool_core.emulator.machine.observers import Observer, State
from gputool_core.emulator.machine.registers import Mark, marks, set_marks
from gputool_core.emulator.machine.state import Warp
from gputool_core.emulator.native.lanes import each_lane
from gputool_core.emulator.native.structs import U32

CHECK = Observer(lambda program: program.features & Feature.TENSOR_CORE_TASKS)

_IN_FLIGHT = Cause(
    "race",
    "{op} uses a register that a wgmma may still be writing, so ptxas must add a wait",
    "wait for it with wgmma.commit_group and wgmma.wait_group first",
    Level.WARNING,
)


class _Groups(State, on=Warp):
    by_row: U32


def _rows(warp: Warp) -> int:
    return warp.machine.program.register_bytes // ROW_BYTES + 1


def _set_group(warp: Warp, register: int, group: int) -> None:
    """0 for none."""
    if register != SINK:
        _Groups.of(warp).by_row[row_number(register)] = group
        others = marks(warp, register) & ~int(Mark.IN_FLIGHT)
        set_marks(warp, register, others | Mark.IN_FLIGHT * bool(group))


@CHECK.on(events.accumulators_issued)
def _issued(warp: Warp, op: Op, group: int) -> None:
    if not _Groups.of(warp).by_row:
        _Groups.of(warp).by_row = U32(allocate(warp.machine, 4 * _rows(warp)))
    for result in op.results:
        _set_group(warp, result, group)


@CHECK.on(events.accumulators_retired)
def _retired(warp: Warp) -> None:
    groups = _Groups.of(warp).by_row
    for word in range(_rows(warp) // 64 + 1 if groups else 0):
        for bit in each_lane(warp.marked[word]):
            if groups[64 * word + bit] <= warp.mma_retired:
                _set_group(warp, -ROW_BYTES * (64 * word + bit), 0)


@CHECK.on(events.marked_operands)
def _used(warp: Warp, op: Op, lanes: int) -> None:
    groups, group = _Groups.of(warp).by_row, 0
    if not groups or not lanes or op.traits & Trait.SETS_SHADOWS:
        return
    for source in op.data:
        if marks(warp, source) & Mark.IN_FLIGHT:
            group = max(group, groups[row_number(source)])
    if group and not op.traits & Trait.COPIES:
        report(warp, op, lanes, _IN_FLIGHT())
    for result in op.results:
        _set_group(warp, result, group if op.traits & Trait.COPIES else 0)
