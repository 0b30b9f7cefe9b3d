"""Each line's entries: the accesses to it that a later one could race with, the latest first."""

from gputool_core.emulator.checks.load_uses import keeps_more_loads
from gputool_core.emulator.checks.races.op_facts import Fact
from gputool_core.emulator.checks.races.records import (
    ROLES,
    Detector,
    Entry,
    Identity,
    Line,
    Role,
    identity_of,
)
from gputool_core.emulator.checks.races.releases import clear_flags
from gputool_core.emulator.ir.ops import Mode
from gputool_core.emulator.machine.arena import allocate, allocate_table
from gputool_core.emulator.machine.observers import State
from gputool_core.emulator.machine.state import Machine, Region, Task
from gputool_core.emulator.native.lanes import count, each_lane, first, of_mask, vector
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64, Struct, size_of
from gputool_core.emulator.native.system import fill_bytes, low_bits, move_bytes

_FEWEST_TO_COMPACT = 64
_FEWEST_CLOSED_TO_COMPACT = 6
_FEWEST_WHEN_KEEPING_MORE = 8192
_MOST_CLOSED_TO_COMPARE = 8


class _Lines(State, on=Region):
    table: I64
    capacity: int


class _Link(Struct):
    next: "_Link"
    line: Line


class _SpareLinks(State, on=Machine):
    first: _Link


class _TaskLines(State, on=Task):
    """Where a task has entries."""

    first: _Link
    cluster: Identity
    ticket: int


def find_line(region: Region, address: int) -> Line:
    """Null if it has never been accessed."""
    lines, index = _Lines.of(region), (address >> 7) - (region.start >> 7)
    return Line(lines.table[index] if index < lines.capacity else 0)


@routine
def line_at(region: Region, address: int) -> Line:
    """Null only if memory has run out."""
    lines, index = _Lines.of(region), (address >> 7) - (region.start >> 7)
    if index >= lines.capacity:  # The first access, or else a heap's region serves a larger block.
        needed = (region.end - region.start >> 7) + 2
        if not (table := I64(allocate_table(region.machine, 8 * needed))):
            return Line(0)
        move_bytes(table, lines.table, 8 * lines.capacity)
        lines.table, lines.capacity = table, needed
    if not lines.table[index]:
        lines.table[index] = allocate(region.machine, size_of(Line))
    return Line(lines.table[index])


def copy_of(machine: Machine, source: Entry) -> Entry:
    detector = Detector.of(machine)
    if entry := detector.spare_entries:
        detector.spare_entries = entry.next
    else:
        entry = Entry(allocate(machine, size_of(Entry)))
    move_bytes(entry, source, size_of(Entry))
    return entry


def unlink(machine: Machine, link: I64, entry: Entry) -> None:
    """Take `entry` out of the list in which `link` points to it."""
    detector = Detector.of(machine)
    link[0] = entry.next.address
    entry.next, detector.spare_entries = detector.spare_entries, entry


@routine
def clear_lines(region: Region, start: int, size: int) -> None:
    for address in range(start & -128, start + size if _Lines.of(region).table else 0, 128):
        line = find_line(region, address)
        if line and line.touched[0] | line.touched[1]:
            for role in range(ROLES):
                while line.lists[role]:
                    unlink(region.machine, line.lists.at(role), Entry(line.lists[role]))
            clear_flags(region.machine, line, -1, -1, -1)
            fill_bytes(line, 0, size_of(Line))


def lane_bytes(entry: Entry, lane: int, half: int) -> int:
    """In the lower or the upper 64 bytes of the line."""
    if not entry.size:
        return entry.high if half else entry.low
    offset = entry.offsets[lane]
    return low_bits(entry.size) << (offset & 63) if offset >> 6 == half else 0


def bytes_of(entry: Entry, lanes: int, half: int) -> int:
    if count(lanes) == 1:
        return lane_bytes(entry, first(lanes), half)
    offsets = vector(entry.offsets, 8).resized(64) - 64 * half
    return int(of_mask(lanes).where(offsets.like(low_bits(entry.size)) << offsets, 0).reduce("or"))


@routine
def lanes_touching(entry: Entry, low: int, high: int) -> int:
    if not entry.size:
        return int(bool(entry.low & low | entry.high & high))
    offsets = vector(entry.offsets, 8).resized(64)
    bits = offsets.like(low) >> offsets | offsets.like(high) >> offsets - 64
    return int((bits & low_bits(entry.size)).differs(0).mask())


def is_observer(entry: Entry) -> bool:
    return entry.mode & Mode.OBSERVES != 0 and not entry.facts & (Fact.IS_BLIND | Fact.READS_DATA)


def _note_dropped(line: Line, entry: Entry) -> None:
    if not entry.mode & Mode.WRITE:
        line.dropped_reads[0] |= entry.low
        line.dropped_reads[1] |= entry.high


def _merge(closed: Entry, entry: Entry) -> None:
    is_unchanged = closed.unchanged == closed.lanes and entry.unchanged == entry.lanes
    closed.low, closed.high = closed.low | entry.low, closed.high | entry.high
    closed.lanes, closed.unchanged, closed.size, closed.is_merged = 1, int(is_unchanged), 0, True


def _drop_repeats(covered: I64, entry: Entry, lanes: int) -> None:
    """Take out those of these lanes whose agents came back to the same bytes later."""
    for lane in each_lane(lanes):
        at, low, high = (
            2 * (entry.agent + lane),
            lane_bytes(entry, lane, 0),
            lane_bytes(entry, lane, 1),
        )
        if not (low & ~covered[at] | high & ~covered[at + 1]):
            entry.lanes &= ~(1 << lane)
        covered[at] |= low
        covered[at + 1] |= high
    entry.unchanged &= entry.lanes


@routine
def _compact(machine: Machine, line: Line, role: int, cluster: Identity) -> None:
    """Drop what a later access by the same agent, or by a closed cluster, stands for."""
    covered, entry = Detector.of(machine).covered, Entry(line.lists[role])
    while entry:
        for lane in each_lane(entry.lanes):
            covered[2 * (entry.agent + lane)] = covered[2 * (entry.agent + lane) + 1] = 0
        entry = entry.next
    closed, closed_low, closed_high, link = Entry(0), 0, 0, line.lists.at(role)
    while link[0]:
        entry = Entry(link[0])
        lanes = entry.lanes
        if entry.cluster.is_closed and not entry.ticket:
            if closed and closed.op == entry.op:
                _merge(closed, entry)
                entry.lanes = 0
            elif entry.low & ~closed_low | entry.high & ~closed_high:
                closed = entry
            else:
                entry.lanes = 0
            closed_low, closed_high = closed_low | entry.low, closed_high | entry.high
        elif entry.cluster == cluster and not entry.ticket:
            _drop_repeats(covered, entry, entry.unchanged if role == Role.WRITE else entry.lanes)
        if entry.lanes != lanes:
            _note_dropped(line, entry)
        if entry.lanes:
            line.kept = min(line.kept + 1, 0x7000)
            link = I64(entry.address)
        else:
            unlink(machine, link, entry)


def _is_covered_by_closed(old: Entry, new: Entry) -> bool:
    """Then whatever races with it races with those."""
    low, high = new.low, new.high
    for _ in range(_MOST_CLOSED_TO_COMPARE):
        if not old or not old.cluster.is_closed:
            break
        low, high, old = low & ~old.low, high & ~old.high, old.next
    return not low | high


def add_entry(machine: Machine, line: Line, role: int, new: Entry) -> None:
    """Keep a copy of it in that list."""
    head = Entry(line.lists[role])
    line.touched[0] |= new.low
    line.touched[1] |= new.high
    if is_observer(new):
        line.observed = new.order
    is_plain = not new.ticket and not new.mode & Mode.OBSERVES
    may_drop = is_plain and (role != Role.WRITE or new.unchanged == new.lanes)
    keeps_more = keeps_more_loads(machine)
    if may_drop and not keeps_more and _is_covered_by_closed(head, new):
        _note_dropped(line, new)
        return
    entry = copy_of(machine, new)
    entry.next, line.lists[role] = head, entry.address
    line.added += 1
    is_closed = head and head.cluster.is_closed
    fewest = _FEWEST_CLOSED_TO_COMPACT if is_closed else _FEWEST_TO_COMPACT
    if line.added > line.kept + (_FEWEST_WHEN_KEEPING_MORE if keeps_more else fewest):
        line.added = line.kept = 0
        for each in range(ROLES):
            _compact(machine, line, each, new.cluster)


@routine
def note_task_line(task: Task, line: Line) -> None:
    lines, spare = _TaskLines.of(task), _SpareLinks.of(task.machine)
    if lines.ticket != task.ticket or lines.cluster != identity_of(task.warp):
        lines.ticket, lines.cluster = task.ticket, identity_of(task.warp)
        while link := lines.first:
            lines.first, link.next, spare.first = link.next, spare.first, link
    if lines.first and lines.first.line == line:
        return
    if link := spare.first:
        spare.first = link.next
    else:
        link = _Link(allocate(task.machine, size_of(_Link)))
    link.next, link.line, lines.first = lines.first, line, link


def _settle(machine: Machine, entry: Entry, lanes: int, agent: int, time: int) -> None:
    if not entry.size:
        if lanes >> entry.issuer & 1:
            entry.agent, entry.time, entry.ticket = agent or entry.agent, time, 0
    elif entry.lanes & lanes:
        if entry.lanes & ~lanes:
            entry.next = copy_of(machine, entry)
            entry.next.lanes = entry.lanes & ~lanes
        entry.lanes, entry.time, entry.ticket = entry.lanes & lanes, time, 0


@routine
def settle(task: Task, lanes: int, reads_only: bool, agent: int, time: int) -> None:
    """Give these lanes of a task's entries the time of their end, and perhaps a new agent."""
    lines, cluster = _TaskLines.of(task), identity_of(task.warp)
    link = lines.first if lines.ticket == task.ticket and lines.cluster == cluster else _Link(0)
    while link:
        for role in range(1 if reads_only else ROLES):
            entry = Entry(link.line.lists[role])
            while entry:
                if entry.ticket == task.ticket and entry.cluster == cluster:
                    _settle(task.machine, entry, lanes, agent, time)
                entry = entry.next
        link = link.next
