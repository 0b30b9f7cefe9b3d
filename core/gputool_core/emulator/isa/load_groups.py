"""Does a run of loads from shared memory at once: those with one base need only one check."""

from collections.abc import Iterator, Sequence
from typing import cast

from gputool_core.emulator.ir.flow import Flow, read_rows
from gputool_core.emulator.ir.ops import Compute, Mode, Op, Space, Trait
from gputool_core.emulator.isa.memory_ops import Load
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.accesses import announce_read, load_announced, try_select
from gputool_core.emulator.machine.observers import listener_count
from gputool_core.emulator.machine.registers import has_marked_operand, row
from gputool_core.emulator.machine.scheduler import tell_of_marks
from gputool_core.emulator.machine.shadows import count_unwritten
from gputool_core.emulator.machine.state import Access, Warp
from gputool_core.emulator.native.lanes import ALL, CAN_PERMUTE, pick_words, vector
from gputool_core.emulator.native.records import Record
from gputool_core.emulator.native.routines import routine

_MOST_LOADS = 256
_MOST_BYTES_TO_SEARCH = 2048  # For unwritten bits, in all that a base's loads span.


class Base(Record):
    """Loads of one size that differ only in their offsets, the lowest first."""

    loads: tuple[Load, ...]
    reach: int  # From the lowest offset to the highest.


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


def _pick_all(access: Access, base: Base) -> bool:
    """Where each half of the warp reads within 32 words, a load is two permutations."""
    offsets = vector(access.offsets)
    low_start, high_start = offsets.part(0, 16).reduce("umin"), offsets.part(16, 16).reduce("umin")
    low, high = offsets.part(0, 16) - low_start >> 2, offsets.part(16, 16) - high_start >> 2
    if ((low | high) > 31).mask():
        return False
    warp, start = access.warp, access.region.data + access.base - base.loads[0].memory.offset
    for member in base.loads:
        at = start + member.memory.offset
        picked = pick_words(at + low_start, low).joined(pick_words(at + high_start, high))
        picked.store(row(warp, member.values[0]))
    return True


@routine
def _load_together(warp: Warp, base: Base, lanes: int) -> bool:
    access, lowest = warp.machine.access, base.loads[0]
    for member in base.loads:
        if not warp.marked_count:
            break
        if has_marked_operand(warp, member):
            return False
    if not try_select(warp, lowest, lowest.memory, lanes):
        return False
    region, start, span = access.region, access.base, access.span + base.reach
    if start + span > region.end:
        return False
    announce_read(access, base.reach)
    listeners = listener_count(warp.machine, events.reading)
    is_heard = access.indifferent < listeners or listener_count(warp.machine, events.loaded) > 0
    if CAN_PERMUTE and not is_heard and access.size == 4 and lanes == ALL:
        is_searched = span <= _MOST_BYTES_TO_SEARCH
        is_written = not region.unwritten or (
            is_searched and not count_unwritten(region, start, span)
        )
        if is_written and _pick_all(access, base):
            return True
    for member in base.loads:
        access.op, access.base = member, start + member.memory.offset - lowest.memory.offset
        if is_heard and member != lowest:
            announce_read(access)
        load_announced(access, member.values)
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
        if not (can_join or (isinstance(op, Compute) and not op.traits & Trait.NEEDS_WARP)):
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


def group_loads(flow: Flow) -> Iterator[Op]:
    """Yield the ops to put in place of those with the same index."""
    for block in flow.blocks:
        for run in _runs(flow.ops[block.start : block.stop]):
            alike: dict[object, list[Load]] = {}
            for member in sorted(run, key=lambda member: member.memory.offset):
                alike.setdefault((member.memory.address, member.memory.size), []).append(member)
            if len(alike) < len(run):
                bases = (
                    Base(loads=tuple(loads), reach=loads[-1].memory.offset - loads[0].memory.offset)
                    for loads in alike.values()
                )
                head = run[0]
                yield LoadGroup(
                    index=head.index, memory=head.memory, values=head.values, bases=tuple(bases)
                )
                yield from (member.replace(traits=Trait.NO_WORK) for member in run[1:])
