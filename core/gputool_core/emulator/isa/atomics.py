"""`atom` and `red` (PTX ISA, sections 9.7.13.5 and 9.7.13.6)."""

from typing import Annotated

from gputool_core.emulator.ir.operands import Data, Value
from gputool_core.emulator.ir.ops import Mode, Space
from gputool_core.emulator.isa.decoder import Decoder
from gputool_core.emulator.isa.families import instruction
from gputool_core.emulator.isa.loads_and_stores import (
    access_shape,
    ordering,
    packed_rows,
    result_values,
)
from gputool_core.emulator.isa.memory_ops import Update
from gputool_core.emulator.isa.moves import unpack
from gputool_core.emulator.isa.reductions import Reduction
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.accesses import announce_write, select_lanes
from gputool_core.emulator.machine.arena import abandon, take
from gputool_core.emulator.machine.elements import from_rows, to_rows
from gputool_core.emulator.machine.faults import Cause, halt
from gputool_core.emulator.machine.observers import State
from gputool_core.emulator.machine.progress import note_poll, note_progress
from gputool_core.emulator.machine.registers import Mark, any_marks
from gputool_core.emulator.machine.state import Access, Machine, MBarrier, Shortcut, Warp
from gputool_core.emulator.machine.unwritten import load_shadows, update_shadows
from gputool_core.emulator.native.lanes import each_lane
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import U8, U32, Struct, size_of
from gputool_core.emulator.native.system import (
    bytes_differ,
    compare_and_swap,
    low_bits,
    move_bytes,
    on_stack,
    read_bits,
    write_bits,
)
from gputool_core.tma.reductions import ADD, OPERATIONS, REPLACE, UNSIGNED

_MOST_DEFERRED_BYTES = 256 << 20

_ON_LOCAL = Cause(
    "out-of-bounds",
    "{op} is given an address in local memory, where a GPU has no atomics",
    "point it at global or shared memory",
)
_VECTOR_ON_SHARED = Cause(
    "out-of-bounds", "{op} is given {address:address}, but a vector atomic needs global memory"
)


class _Deferred(Struct):
    """A warp's reduction, put off. The lanes' operands follow."""

    next: "_Deferred"
    op: "Atomic"
    start: int  # On the host.
    lanes: int
    offsets: Annotated[U32, 32]


class _Log(State, on=Machine):
    first: _Deferred
    last: _Deferred
    size: int


class Atomic(Update):
    reduction: Reduction
    is_vector: bool
    operand: Data
    expected: Data = ()  # By a compare-and-swap.

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        access = warp.machine.access
        while lanes:
            lanes &= ~select_lanes(warp, self, self.memory, lanes)
            if not access.lanes:
                continue
            if access.region.space == Space.LOCAL:
                halt(warp, self, access.lanes, _ON_LOCAL())
            elif access.region.space == Space.SHARED and self.is_vector:
                halt(warp, self, access.lanes, _VECTOR_ON_SHARED(address=access.base))
            else:
                self._update(warp, access)

    def _update(self, warp: Warp, access: Access) -> None:
        machine, region = warp.machine, access.region
        expected: U8 = on_stack(U8, 64)
        if len(self.expected):
            from_rows(access, self.memory.size, self.expected)
            move_bytes(expected, access.values, 32 * access.size)
        from_rows(access, self.memory.size, self.operand)
        access.has_unwritten = False
        if region.space == Space.GLOBAL:
            machine.global_reads += 1
            machine.host_reads += region.is_shared_with_host
        if not announce_write(access):
            return
        is_marked = warp.marked_count and any_marks(warp, self.data) & Mark.UNWRITTEN
        if machine.is_one_of_several and region.space == Space.GLOBAL:
            _defer(self, access, bool(is_marked or region.unwritten))
            return
        old: U8 = on_stack(U8, 128)
        written = _apply(self, access, expected, old)
        if len(self.old):
            to_rows(access, self.memory.size, old, self.old)
            note_poll(warp, self, access.base, MBarrier(0))
        if region.unwritten or is_marked:
            load_shadows(access, self.old)
            update_shadows(
                access, self.data, self.reduction.operation == REPLACE and not len(self.expected)
            )
        events.updated(access, written)


@routine
def _reduce_lanes(
    op: Atomic, start: int, offsets: U32, lanes: int, operands: U8, old: U8, is_global: bool
) -> bool:
    """Return whether memory changes."""
    reduction, size, changes = op.reduction, op.memory.size, 0
    step = reduction.element_bytes
    if size == step == 4 and reduction.operation == ADD and reduction.number_kind <= UNSIGNED:
        for lane in each_lane(lanes):
            word, added = U32(start + offsets[lane]), U32(operands.address)[lane]
            U32(old.address)[lane] = word[0]
            word[0] += added
            changes |= added
        return changes != 0
    for lane in each_lane(lanes):
        for at in range(0, size, step):
            before = read_bits(start + offsets[lane] + at, step)
            after = reduction.result(
                before, read_bits(operands.address + lane * size + at, step), is_global
            )
            write_bits(old.address + lane * size + at, step, before)
            write_bits(start + offsets[lane] + at, step, after)
            changes |= (before ^ after) & low_bits(8 * step)
    return changes != 0


@routine
def _update_lane(op: Atomic, access: Access, lane: int, expected: U8, old: U8) -> bool:
    """Do one lane's as a true atomic of the host's. Return whether it writes."""
    size, step, at = access.size, op.reduction.element_bytes, 0
    address, is_global = (
        access.region.data + access.base + access.offsets[lane],
        access.region.space == Space.GLOBAL,
    )
    while at < size:
        before, place = read_bits(address + at, step), lane * size + at
        write_bits(old.address + place, step, before)
        if len(op.expected) and not at:
            move_bytes(old.at(place + step), address + step, size - step)
            if bytes_differ(old.address + place, expected.address + place, size):
                return False
        after = op.reduction.result(
            before, read_bits(access.values.address + place, step), is_global
        )
        if compare_and_swap(address + at, step, before, after):
            at += step
            if (before ^ after) & low_bits(8 * step):
                note_progress(access.machine)
    return True


def _apply(op: Atomic, access: Access, expected: U8, old: U8) -> int:
    """Return the lanes that write."""
    region, written = access.region, 0
    if len(op.expected) or region.is_shared_with_host:
        for lane in each_lane(access.lanes):
            written |= _update_lane(op, access, lane, expected, old) << lane
        return written
    start, is_global = region.data + access.base, region.space == Space.GLOBAL
    if _reduce_lanes(op, start, access.offsets, access.lanes, access.values, old, is_global):
        note_progress(access.machine)
    return access.lanes


@routine
def _defer(op: Atomic, access: Access, has_unwritten: bool) -> None:
    """Machines that run side by side do theirs at the end, in turn, which is the order of one."""
    machine, size = access.machine, size_of(_Deferred) + 32 * access.size
    log = _Log.of(machine)
    log.size += size
    entry = _Deferred(take(machine, size))
    if (
        not entry
        or has_unwritten
        or len(op.old)
        or len(op.expected)
        or log.size > _MOST_DEFERRED_BYTES
    ):
        abandon(machine, Shortcut.SEVERAL_CORES)
        return
    entry.next, entry.op, entry.lanes = _Deferred(0), op, access.lanes
    entry.start = access.region.data + access.base
    move_bytes(entry.offsets, access.offsets, 128)
    move_bytes(entry[1], access.values, 32 * access.size)
    if log.last:
        log.last.next = entry
    else:
        log.first = entry
    log.last = entry


@routine
def apply_deferred(machine: Machine) -> None:
    entry = _Log.of(machine).first
    while entry:
        operands = U8(entry[1].address)
        _reduce_lanes(
            entry.op, entry.start, entry.offsets, entry.lanes, operands, on_stack(U8, 128), True
        )
        entry = entry.next


@instruction("atom", "red")
def _read_modify_write(decoder: Decoder) -> None:
    name, (length, kind, whole) = decoder.require(*OPERATIONS, "exch", "cas"), access_shape(decoder)
    (mode, scope), returns_old = ordering(decoder, is_atomic=True), decoder.opcode == "atom"
    decoder.ignore("noftz", "L2::")
    mode |= Mode.WRITE | Mode.UPDATE | (Mode.OBSERVES if returns_old else Mode.READ)
    place = decoder.place(decoder.operand(returns_old), decoder.space())
    operands = [
        packed_rows(decoder, returns_old + 1 + n, length, kind) for n in range(1 + (name == "cas"))
    ]
    if whole.size > 16 and name == "cas":
        decoder.refuse()
    results, rows = result_values(decoder, length, kind) if returns_old else ([], ())
    old = decoder.temporary(whole) if rows is None else Value(rows, whole)
    decoder.emit(
        Atomic(
            memory=place.reference(whole.size, mode, scope=scope, element_bytes=kind.size),
            reduction=Reduction.of(name, kind),
            is_vector=length > 1,
            corrects_stale_read=name in ("cas", "min", "max"),
            old=old.rows,
            operand=operands[-1],
            expected=operands[0] if name == "cas" else (),
        )
    )
    if rows is None:
        unpack(decoder, results, old)
