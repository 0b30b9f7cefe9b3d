"""Does a run of loads from shared memory at once: those with one base need only one check."""

from collections.abc import Iterator, Sequence
from typing import ClassVar, cast

from gputool_core.emulator.ir.flow import Flow, read_rows
from gputool_core.emulator.ir.ops import Compute, Mode, Op, Space, Trait
from gputool_core.emulator.isa.memory_ops import Load
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.accesses import (
    Reference,
    announce_read,
    load_announced,
    try_select,
)
from gputool_core.emulator.machine.observers import listener_count
from gputool_core.emulator.machine.registers import has_marked_operand
from gputool_core.emulator.machine.scheduler import tell_of_marks
from gputool_core.emulator.machine.shadows import count_unwritten
from gputool_core.emulator.machine.state import Access, Warp
from gputool_core.emulator.native.lanes import ALL, CAN_PERMUTE, lane_ids, pick_words, splat, vector
from gputool_core.emulator.native.records import Record
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import U32

_MOST_LOADS = 256
_MOST_BYTES_TO_SEARCH = 2048  # For unwritten bits, in all that a base's loads span.


class _SharedRead(Reference):
    fixed: ClassVar = {"space": Space.SHARED, "mode": Mode.READ}


class Base(Record):
    """Loads of one size that differ only in their offsets, the lowest first."""

    loads: tuple[Load, ...]
    reach: int  # From the lowest offset to the highest.
    steps: tuple[int, ...]  # Each load's offset from the lowest, and then its first row.


class LoadGroup(Load):
    """The first load of a run. The others stay in the program, with no work of their own."""

    bases: tuple[Base, ...]

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        for base in self.bases:
            if not _load_together(warp, base, lanes):
                for member in base.loads:
                    if warp.marked_count and member.index != self.index:
                        tell_of_marks(warp, member, lanes)
                    member.run(warp, lanes)


def _broadcast_all(access: Access, base: Base) -> None:
    start, frame = access.region.data + access.base - base.loads[0].memory.offset, access.warp.frame
    for member in base.loads:
        words, rows = U32(start + member.memory.offset), member.values
        for index in range(len(rows)):
            splat(words[index]).store(frame + rows[index])


def _pick_all(access: Access, base: Base) -> bool:
    """The usual patterns of a half warp: one word, words in a row, or any among 32."""
    offsets, frame, steps = vector(access.offsets), access.warp.frame, base.steps
    start, low, high = access.region.data + access.base, offsets.part(0, 16), offsets.part(16, 16)
    low_start, high_start = low.reduce("umin"), high.reduce("umin")
    low, high = low - low_start >> 2, high - high_start >> 2
    low_start, high_start, in_a_row = start + low_start, start + high_start, lane_ids().part(0, 16)
    if not (low | high).differs(0).mask():
        for at in range(0, len(steps), 2):
            words = U32(low_start + steps[at])[0], U32(high_start + steps[at])[0]
            low.like(words[0]).joined(low.like(words[1])).store(frame + steps[at + 1])
    elif not (low ^ in_a_row | high ^ in_a_row).differs(0).mask():
        for at in range(0, len(steps), 2):
            halves = vector(low_start + steps[at], 32, 16), vector(high_start + steps[at], 32, 16)
            halves[0].joined(halves[1]).store(frame + steps[at + 1])
    elif CAN_PERMUTE and not ((low | high) > 31).mask():
        for at in range(0, len(steps), 2):
            halves = (
                pick_words(low_start + steps[at], low),
                pick_words(high_start + steps[at], high),
            )
            halves[0].joined(halves[1]).store(frame + steps[at + 1])
    else:
        return False
    return True


@routine
def _load_together(warp: Warp, base: Base, lanes: int) -> bool:
    access, lowest = warp.machine.access, base.loads[0]
    for member in base.loads:
        if not warp.marked_count:
            break
        if has_marked_operand(warp, member):
            return False
    if not try_select(warp, lowest, cast(_SharedRead, lowest.memory), lanes):
        return False
    region, start, span = access.region, access.base, access.span + base.reach
    if start + span > region.end:
        return False
    announce_read(access, base.reach)
    listeners = listener_count(warp.machine, events.reading)
    is_heard = access.indifferent < listeners or listener_count(warp.machine, events.loaded) > 0
    if not is_heard and access.size >= 4 and lanes == ALL:
        is_searched = span <= _MOST_BYTES_TO_SEARCH
        is_written = not region.unwritten or (
            is_searched and not count_unwritten(region, start, span)
        )
        if is_written and access.span == access.size:
            _broadcast_all(access, base)
            return True
        if is_written and access.size == 4 and _pick_all(access, base):
            return True
    for member in base.loads:
        access.op, access.base = member, start + member.memory.offset - lowest.memory.offset
        if is_heard and member != lowest:
            announce_read(access)
        load_announced(access, access.size, member.values)
    return True


def _is_groupable(op: Op) -> bool:
    if type(op) is not Load or op.guard or op.traits:
        return False
    memory = op.memory
    is_aligned = not memory.offset % memory.size
    return memory.space == Space.SHARED and memory.mode == Mode.READ and is_aligned


def _runs(ops: Sequence[Op]) -> Iterator[list[Load]]:
    """Only computing lies between a run's loads, and none of it minds their coming first."""
    run, written, read = list[Load](), set[int](), set[int]()
    for op in ops:
        is_load = _is_groupable(op)
        can_join = is_load and written.isdisjoint(op.controls) and len(run) < _MOST_LOADS
        can_join = can_join and (written | read).isdisjoint(op.results) if run else is_load
        only_computes = isinstance(op, Compute) or op.traits & Trait.NO_WORK
        if not (can_join or (only_computes and not op.traits & Trait.NEEDS_WARP)):
            yield run
            run = []
        if not run:
            written, read = set(), set()
        if is_load and not set(op.results) & set(op.controls):
            run.append(cast(Load, op))
        elif is_load:
            yield run
            run = []
        written.update(op.results)
        read.update(read_rows(op))
    yield run


def _base(loads: Sequence[Load]) -> Base:
    offsets = [member.memory.offset - loads[0].memory.offset for member in loads]
    steps = (
        n for offset, member in zip(offsets, loads, strict=True) for n in (offset, member.values[0])
    )
    return Base(loads=tuple(loads), reach=offsets[-1], steps=tuple(steps))


def group_loads(flow: Flow) -> Iterator[Op]:
    """Yield the ops to put in place of those with the same index."""
    for block in flow.blocks:
        for run in _runs(flow.ops[block.start : block.stop]):
            alike: dict[object, list[Load]] = {}
            for member in sorted(run, key=lambda member: member.memory.offset):
                alike.setdefault((member.memory.address, member.memory.size), []).append(member)
            if len(alike) < len(run):
                head = run[0]
                yield LoadGroup(
                    index=head.index,
                    memory=head.memory,
                    values=head.values,
                    bases=tuple(map(_base, alike.values())),
                )
                yield from (member.replace(traits=Trait.NO_WORK) for member in run[1:])
