"""Accesses that cover ranges of bytes, as those of copy engines and tensor cores do."""

from gputool_core.emulator.native.lanes import count, fill_bytes
from gputool_core.emulator.native.routines import helper, routine
from gputool_core.emulator.native.structs import U8
from gputool_core.emulator.runtime.findings import report_pair
from gputool_core.emulator.runtime.memory import region_at
from gputool_core.emulator.runtime.races import ACCESS_BYTES, add_access, new_access
from gputool_core.emulator.runtime.shadows import REACHES_MEMORY
from gputool_core.emulator.runtime.state import (
    GLOBAL,
    PENDING,
    RANGE,
    RANK_SHIFT,
    SHARED_BASE,
    SHARED_LINES,
    WRITE,
    Access,
    Line,
    Machine,
    Op,
    Region,
    Task,
    Warp,
)
from gputool_core.jit.intrinsics import copy

_MARKED = 2 * SHARED_LINES
MARK_WORDS = 3 * SHARED_LINES + 1


@helper
def _bits_within(start: int, end: int, word_start: int) -> int:
    low, high = max(start - word_start, 0), min(end - word_start, 64)
    return (-1 if high == 64 else (1 << high) - 1) & -1 << low if low < high else 0


@routine
def stamp(warp: Warp, op: Op, lane: int, flags: int, agent: int, time: int) -> None:
    """Say who makes the range accesses that follow: `agent`, as `lane` has told it to."""
    new = warp.machine.stamp
    new.cluster, new.op, new.flags = warp.cluster.identity, op.index, flags | RANGE
    new.agent, new.time, new.lanes, new.swizzle = agent, time, 1, 0
    new.size = lane  # A range has no use for a size.


@routine
def add_bytes(warp: Warp, region: Region, line: int, low: int, high: int) -> None:
    stamped, view = warp.machine.stamp, warp.views
    while not view.lanes >> stamped.size & 1:
        view = view.next
    new = new_access(warp, warp.machine.ops, 0, 0, 0)
    copy(new, stamped, ACCESS_BYTES)
    new.low, new.high = low, high
    add_access(warp, view, region, line, new, stamped.size)


@routine
def add_range(warp: Warp, region: Region, start: int, size: int) -> None:
    end, is_write = start + size, warp.machine.stamp.flags & WRITE
    for line in range(start & -128, end if region.lines or region.footprint else 0, 128):
        low, high = _bits_within(start, end, line), _bits_within(start, end, line + 64)
        if region.footprint:
            region.footprint[(line >> 5) + is_write] |= low
            region.footprint[(line >> 5) + 2 + is_write] |= high
        if region.lines:
            add_bytes(warp, region, line, low, high)


@helper
def mark_shared(machine: Machine, address: int, size: int) -> None:
    """Note up to 16 bytes, so that `add_marked` makes one access of all that share a line."""
    marks, line = machine.marks, (address & (1 << RANK_SHIFT) - 1) >> 7
    if not marks[2 * line] | marks[2 * line + 1]:
        marks[_MARKED] += 1
        marks[_MARKED + marks[_MARKED]] = line
    marks[2 * line + (address >> 6 & 1)] |= (1 << size) - 1 << (address & 63)


@routine
def add_marked(warp: Warp, rank: int) -> None:
    marks = warp.machine.marks
    for index in range(marks[_MARKED]):
        line = marks[_MARKED + 1 + index]
        address = SHARED_BASE + (rank << RANK_SHIFT) + (line << 7)
        if warp.machine.checks_races:
            add_bytes(warp, region_at(warp, address), address, marks[2 * line], marks[2 * line + 1])
        marks[2 * line] = marks[2 * line + 1] = 0
    marks[_MARKED] = 0


@routine
def settle(task: Task, lanes: int, reads_only: bool, agent: int, time: int) -> None:
    """Give these lanes of a task's pending accesses the agent and time by which they ended."""
    warp, entry = task.warp, task.lines
    while entry:
        for kind in range(0, 4, 2 if reads_only else 1):
            access = Access(Line(entry.low).lists[kind])
            while access:
                is_own = access.cluster.address == warp.cluster.identity.address
                if is_own and access.time == PENDING | task.ticket:
                    if access.flags & RANGE:
                        if lanes >> access.size & 1:
                            access.agent = agent if agent >= warp.machine.threads else access.agent
                            access.time = time
                    elif access.lanes & lanes:
                        if access.lanes & ~lanes:
                            twin = new_access(warp, task.op, 0, 0, 0)
                            copy(twin, access, ACCESS_BYTES)
                            twin.lanes, access.next = access.lanes & ~lanes, twin
                        access.lanes, access.time = access.lanes & lanes, time
                access = access.next
        entry = entry.next


@routine
def copy_shadow(task: Task, target: Region, to: int, source: Region, start: int, size: int) -> None:
    """Pass on which bits are unwritten. A null `source` has none. In a buffer they are a result."""
    brought = 0
    for offset in range(size if source and source.unwritten else 0):
        brought += count(U8(source.shadow + start)[offset])
    if task.op.mode and target.unwritten:  # A reduction reads its target too.
        for offset in range(size):
            brought += count(U8(target.shadow + to)[offset])
    if brought and (target.space == GLOBAL or task.op.mode):
        report_pair(task.warp, task.op, task.lanes, REACHES_MEMORY, task.op.index, to, 0, 0, 0)
        brought = 0
    if brought or target.unwritten:
        for offset in range(size):
            target.unwritten -= count(U8(target.shadow + to)[offset])
        target.unwritten += brought
        if brought:
            copy(target.shadow + to, source.shadow + start, size)
        else:
            fill_bytes(target.shadow + to, 0, size)
