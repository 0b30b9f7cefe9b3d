"""Follows unwritten bits through registers, and reports them where they reach a result.

Algorithm: each bit of memory and of a register has a shadow bit. Reading unwritten memory is no
fault, as correct kernels read padding and drop it, and nor is copying it, as compilers copy a
struct's padding. The fault is to let such bits decide an effect or an address, to store what was
computed from them in global memory, or to copy them into an array of numbers.

An op that moves bits is run again with the unwritten ones flipped, to see which results change.
Any other makes all of a lane's results unwritten. So it cannot see that `0 * x` is 0.
"""

from typing import cast

from gputool_core.emulator.checks.choosing_branches import (
    TABLES,
    chooser_of,
    is_chosen,
    only_chooses,
    skipped_by,
)
from gputool_core.emulator.ir.operands import ROW_BYTES
from gputool_core.emulator.ir.ops import Compute, Op, OpKind, Space, Trait
from gputool_core.emulator.isa.decoder import MOST_TRACED_ROWS
from gputool_core.emulator.isa.undefined import DivisionByZero, Unassigned
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.faults import Cause, report
from gputool_core.emulator.machine.observers import Observer
from gputool_core.emulator.machine.registers import (
    Mark,
    marks,
    origin_of,
    row,
    set_shadow,
    set_unwritten,
    set_written,
    shadow,
    unwritten_lanes,
)
from gputool_core.emulator.machine.state import Access, Region, Task, Warp
from gputool_core.emulator.machine.unwritten import lanes_with_shadows
from gputool_core.emulator.machine.wording import Case, source_line
from gputool_core.emulator.native.lanes import ALL, first, nonzero, splat, vector
from gputool_core.emulator.native.routines import invoke, routine
from gputool_core.emulator.native.structs import I64, U32
from gputool_core.emulator.native.system import on_stack
from gputool_core.emulator.result import own_place

CHECK = Observer(tables=TABLES)

_LONGER_THAN_PADDING = 16  # Bytes.
_TRACED_WORDS = MOST_TRACED_ROWS * ROW_BYTES // 8


def _is_shuffle(case: Case) -> bool:
    return case.wording.program.origins[case.other].instruction.opcode == "shfl"


def _source(case: Case) -> tuple[str, str]:
    """What the value is, and the fix."""
    op, place = case.wording.program.ops[case.other], case.text("{other_op} at {other}")
    if isinstance(op, Unassigned):
        return "a variable that was never assigned", "give it a value on every path"
    if isinstance(op, DivisionByZero):
        return f"the result of a division by zero, {place}", "test the divisor first"
    if _is_shuffle(case):
        fix = "name the source lane in the mask, or do not use that value"
        return f"a value that {place} read from a lane that takes no part", fix
    fix = "write that memory first, or do not use the value"
    return f"a value that {place} read from unwritten memory", fix


def _stored(case: Case) -> str:
    return f"{case.text('{op} stores to {address:address}')} {_source(case)[0]}"


def _decides(case: Case) -> str:
    return f"{case.wording.mnemonic(case.op)} depends on {_source(case)[0]}"


def _of_absent_lane(case: Case) -> str:
    return _stored(case) if case.values else _decides(case)


def _fix(case: Case) -> str:
    return _source(case)[1]


def _read_line(case: Case) -> object:
    """The cause is the read, wherever its value goes."""
    is_vague = isinstance(case.wording.program.ops[case.other], Unassigned)
    return case.source_lines() if is_vague else source_line(own_place(case.chains[-1]))


_ABSENT_LANE = Cause("barrier-misuse", _of_absent_lane, _fix, merges_by=_read_line)


def _review(case: Case) -> Cause:
    return _ABSENT_LANE if _is_shuffle(case) else _STORED if case.values else _DECIDES


_STORED = Cause(
    "uninitialized", _stored, _fix, values=["address"], review=_review, merges_by=_read_line
)
_DECIDES = Cause("uninitialized", _decides, _fix, review=_review, merges_by=_read_line)


def _run_on_copies(warp: Warp, op: Compute, flipped: int, results: U32) -> None:
    """Flip the unwritten bits of the sources that `flipped` has a bit for."""
    sources: U32 = on_stack(U32, _TRACED_WORDS)
    places: I64 = on_stack(I64, 2 * MOST_TRACED_ROWS)
    for index in range(len(op.data)):
        source, copy = op.data[index], sources.at(32 * index)
        (vector(row(warp, source)) ^ vector(shadow(warp, source)) & -(flipped >> index & 1)).store(
            copy
        )
        places[index] = copy.address
    for index in range(len(op.results)):
        places[MOST_TRACED_ROWS + index] = results.at(32 * index).address
    invoke(op.code, 0, 0, places.at(MOST_TRACED_ROWS), places, ALL)


@routine
def _trace_bits(warp: Warp, op: Compute, changed: U32) -> None:
    """Each source's unwritten bits are flipped alone, and then all together."""
    plain: U32 = on_stack(U32, _TRACED_WORDS)
    trial: U32 = on_stack(U32, _TRACED_WORDS)
    count = len(op.data)
    _run_on_copies(warp, op, 0, plain)
    for at in range(0, 32 * len(op.results), 32):
        splat(0).store(changed.at(at))
    for index in range(count + 1):
        if index == count or unwritten_lanes(warp, op.data[index]):
            _run_on_copies(warp, op, 1 << index if index < count else -1, trial)
            for at in range(0, 32 * len(op.results), 32):
                more = vector(plain.at(at)) ^ vector(trial.at(at))
                (vector(changed.at(at)) | more).store(changed.at(at))


def _propagate(warp: Warp, op: Compute, lanes: int) -> None:
    unwritten, origin, is_computed = 0, 0, op.traits & Trait.ALTERS
    for source in op.data:
        if found := unwritten_lanes(warp, source) & lanes:
            unwritten, origin = unwritten | found, origin_of(warp, source)
            is_computed |= marks(warp, source) & Mark.COMPUTED
    doubtful = unwritten_lanes(warp, op.guard) & warp.active if op.guard else 0
    guard_origin = origin_of(warp, op.guard) if doubtful else 0
    chooser = chooser_of(warp.machine, op)
    while chooser.index and is_chosen(warp.machine, op):
        if chosen := unwritten_lanes(warp, chooser.guard) & lanes:
            doubtful, guard_origin = doubtful | chosen, origin_of(warp, chooser.guard)
        chooser = chooser_of(warp.machine, chooser)
    changed: U32 = on_stack(U32, _TRACED_WORDS)
    is_traced = unwritten and op.traits & Trait.MOVES_BITS
    if is_traced:
        _trace_bits(warp, op, changed)
    for index in range(len(op.results)):
        result = op.results[index]
        if is_traced:
            set_shadow(warp, result, lanes, changed.at(32 * index), origin, is_computed != 0)
        else:
            set_written(warp, result, lanes & ~unwritten)
            set_unwritten(warp, result, unwritten, origin, True)
        if doubtful:
            set_unwritten(warp, result, doubtful, guard_origin, True)


def _check_control(warp: Warp, op: Op, operand: int, lanes: int) -> None:
    if lanes := lanes & nonzero(shadow(warp, operand)):
        report(warp, op, lanes, _DECIDES(other=origin_of(warp, operand)))


def _passes_on(warp: Warp, branch: Op) -> bool:
    """A branch that only chooses between values is no use yet. Those values become unwritten."""
    machine, lanes = warp.machine, unwritten_lanes(warp, branch.guard) & warp.active
    if not lanes or not only_chooses(warp, branch, lanes):
        return False
    for index in range(branch.index + 1, branch.index + 1 + skipped_by(machine, branch)):
        if is_chosen(machine, machine.ops[index]):
            for result in machine.ops[index].results:
                set_unwritten(warp, result, lanes, origin_of(warp, branch.guard), True)
    return True


@CHECK.on(events.marked_operands)
def _follow(warp: Warp, op: Op, lanes: int) -> None:
    if op.kind == OpKind.COMPUTE:
        _propagate(warp, cast(Compute, op), lanes)
        return
    if op.kind == OpKind.BRANCH and _passes_on(warp, op):
        return
    _check_control(warp, op, op.guard, warp.active)
    for control in op.controls:
        _check_control(warp, op, control, lanes)


def _is_more_than_padding(access: Access, lanes: int) -> bool:
    """Whether a run of bytes that is too long for padding is unwritten."""
    if access.size < _LONGER_THAN_PADDING and not access.is_consecutive:
        return False
    run = 0
    for at in range(32 * access.size):
        run = run + 1 if lanes >> at // access.size & 1 and access.shadows[at] else 0
        if run >= _LONGER_THAN_PADDING:
            return True
    return False


@CHECK.on(events.storing_unwritten)
def _store(access: Access, origin: int, is_computed: bool) -> None:
    if access.region.space != Space.GLOBAL:
        if is_computed:
            access.region.computed_from = origin + 1
        return
    lanes, element_bytes = lanes_with_shadows(access), access.region.element_bytes
    if is_computed or element_bytes > 1 or (element_bytes and _is_more_than_padding(access, lanes)):
        address = access.base + access.offsets[first(lanes) & 31]
        report(access.warp, access.op, lanes, _STORED(other=origin, address=address))
        access.has_unwritten = False  # Once is enough.


@CHECK.on(events.copying_unwritten)
def _copy(task: Task, target: Region, address: int, source: Region) -> None:
    origin = source.computed_from - 1 if source and source.computed_from else task.op.index
    is_stored = source and target.space == Space.GLOBAL
    if not source or (is_stored and (target.element_bytes or source.computed_from)):
        report(task.warp, task.op, task.lanes, _STORED(other=origin, address=address))
    elif source.computed_from:
        target.computed_from = source.computed_from
