"""Makes entries of each access, one for each line that it touches."""

from gputool_core.emulator.checks.load_uses import next_order
from gputool_core.emulator.checks.races import causes
from gputool_core.emulator.checks.races.clocks import view_of
from gputool_core.emulator.checks.races.history import (
    add_entry,
    bytes_of,
    clear_lines,
    find_line,
    line_at,
    note_task_line,
)
from gputool_core.emulator.checks.races.judging import compare_with_line
from gputool_core.emulator.checks.races.op_facts import BUTTERFLY_SHIFT, FACTS, Fact
from gputool_core.emulator.checks.races.records import (
    RACES,
    Detector,
    Entry,
    Release,
    Role,
    View,
    WarpState,
    identity_of,
)
from gputool_core.emulator.checks.races.releases import clear_flags, new_release, observe, release
from gputool_core.emulator.checks.unmarked import Parts, Use, is_skipped
from gputool_core.emulator.ir.ops import Mode, Scope, Space
from gputool_core.emulator.ir.program import Feature
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.elements import differing_lanes
from gputool_core.emulator.machine.faults import numbered_fault, report
from gputool_core.emulator.machine.state import Access, Region
from gputool_core.emulator.machine.unwritten import lanes_over_unwritten
from gputool_core.emulator.native.lanes import count, each_lane, equal_to, first, last, vector
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import U32, size_of
from gputool_core.emulator.native.system import bytes_differ, fill_bytes, low_bits, on_stack


def _role(mode: int, facts: int) -> int:
    if not mode & Mode.WRITE:
        return Role.STRONG_READ if mode & Mode.STRONG and not facts & Fact.READS_DATA else Role.READ
    if not mode & Mode.STRONG:
        return Role.WRITE
    if mode & Mode.VOLATILE:
        return Role.VOLATILE_WRITE
    return Role.BLIND_UPDATE if facts & Fact.IS_BLIND else Role.STRONG_WRITE


def _is_narrow(access: Access) -> bool:
    """Whether some thread that can reach the memory lies outside the access's scope."""
    if access.region.space != Space.SHARED:
        return access.scope < Scope.GRID
    return access.scope == Scope.BLOCK and access.machine.cluster_blocks > 1


@routine
def _add(access: Access, view: View, at: int, new: Entry) -> None:
    if not (line := line_at(access.region, max(at, access.region.start))):
        return
    role = int(new.role)
    if _is_narrow(access):
        role = Role.WRITE if new.mode & Mode.WRITE else Role.READ
    compare_with_line(access, view, line, at, new, role)
    if line.flags and new.role == Role.WRITE:
        clear_flags(access.machine, line, new.low, new.high, -1)
    if access.task:
        note_task_line(access.task, line)
    add_entry(access.machine, line, role, new)


def _bits_within(start: int, end: int, word_start: int) -> int:
    return low_bits(max(min(end - word_start, 64), 0)) & ~low_bits(max(start - word_start, 0))


def _add_range(access: Access, new: Entry) -> None:
    warp, lane, end = access.warp, first(access.lanes), access.base + access.span
    new.lanes, new.issuer, new.swizzle, new.agent = (
        1,
        lane,
        access.swizzle,
        warp.first_thread + lane,
    )
    if access.unit:
        new.agent, new.time = (
            Detector.of(access.machine).threads + access.unit - 1,
            access.unit_time,
        )
    view = view_of(warp, lane)
    for at in range(access.base & -128, end, 128):
        new.low = _bits_within(access.base, end, at) & access.low
        new.high = _bits_within(access.base, end, at + 64) & access.high
        _add(access, view, at, new)


def _is_store(access: Access) -> bool:
    """Whether `access.values` has what it writes."""
    return access.mode & (Mode.WRITE | Mode.UPDATE) == Mode.WRITE and not access.task


def _add_lanes(access: Access, new: Entry) -> bool:
    """Return whether any lanes may overlap."""
    lines: U32 = on_stack(U32, 16)
    offsets = vector(access.offsets) + (access.base & 127)
    (offsets & -128).store(lines)
    (offsets & 127).resized(8).store(new.offsets)
    unchanged = ~differing_lanes(access, access.size) if _is_store(access) else 0
    if unchanged & access.lanes and access.region.unwritten:
        unchanged &= ~lanes_over_unwritten(access)
    view, may_overlap = WarpState.of(access.warp).views, False
    while view:
        rest = view.lanes & access.lanes
        may_overlap |= rest not in (0, access.lanes)
        while rest:
            group = new.lanes = rest & equal_to(lines, lines[first(rest)])
            rest &= ~group
            new.low, new.high = bytes_of(new, group, 0), bytes_of(new, group, 1)
            new.unchanged = unchanged & group
            new.is_distinct = count(new.low) + count(new.high) == new.size * count(group)
            may_overlap |= not new.is_distinct
            _add(access, view, (access.base & -128) + lines[first(group)], new)
        view = view.next
    return may_overlap


@routine
def _check_collisions(access: Access, butterfly: int) -> None:
    warp, size, values = access.warp, access.size, access.values
    for lane in each_lane(access.lanes):
        winner = last(access.lanes & equal_to(access.offsets, access.offsets[lane]))
        is_lost = bytes_differ(values.address + lane * size, values.address + winner * size, size)
        if is_lost and (lane ^ winner) & ~butterfly:
            address = access.base + access.offsets[lane]
            fault = causes.LANES_COLLIDE(address=address)
            if access.mode & Mode.VOLATILE:
                fault = numbered_fault(causes.IN_LOCKSTEP.number, access.op.index, address, 0, 0, 0)
            report(warp, access.op, 1 << lane, fault)


@routine
def _pass_flags(access: Access, lanes: int, is_write: bool) -> None:
    """Let each lane of a strong access observe what was released there, or release."""
    if not lanes or not access.size or not access.machine.program.features & Feature.RELEASES:
        return
    releases = is_write and access.mode & Mode.RELEASES
    own = new_release(access.warp, lanes, False) if releases else Release(0)
    for lane in each_lane(lanes):
        address = access.base + access.offsets[lane]
        bits = low_bits(access.size) << (address & 63)
        low, high = (0, bits) if address & 64 else (bits, 0)
        if (line := find_line(access.region, address)) and is_write:
            release(access, lane, line, low, high, own)
        elif line:
            observe(access, lane, line, low, high)


@RACES.on(events.reading, events.writing)
def _access(access: Access) -> None:
    machine, warp, region, mode = access.machine, access.warp, access.region, access.mode
    order = next_order(machine)
    if region.space == Space.LOCAL:
        return
    if region.space == Space.GLOBAL:
        if mode & Mode.WRITE:
            is_skipped(access, Parts.of(region), Use.OTHER, 0)
        elif not mode & Mode.STRONG and is_skipped(access, Parts.of(region), Use.READ, 0):
            return
    new: Entry = on_stack(Entry, size_of(Entry) // 8)
    fill_bytes(new, 0, size_of(Entry))
    new.cluster, new.op, new.order, new.mode = identity_of(warp), access.op, order, mode
    new.agent, new.time, new.size = warp.first_thread, WarpState.of(warp).time, access.size
    new.scope, new.facts = access.scope, FACTS.of(machine)[access.op.index]
    new.role, new.ticket = Role(_role(mode, new.facts)), access.task.ticket if access.task else 0
    new.waits = WarpState.of(warp).tensor_waits[mode & Mode.WRITE] + 1
    if mode & Mode.OBSERVES:
        _pass_flags(access, access.lanes, False)
    if not access.size:
        _add_range(access, new)
        return
    is_store = _is_store(access)
    if _add_lanes(access, new) and is_store and (mode & Mode.VOLATILE or not mode & Mode.STRONG):
        _check_collisions(access, new.facts >> BUTTERFLY_SHIFT)
    if is_store and mode & Mode.STRONG:
        _pass_flags(access, access.lanes, True)


@RACES.on(events.updated)
def _updated(access: Access, lanes: int) -> None:
    _pass_flags(access, lanes, True)


@RACES.on(events.memory_renewed)
def _renewed(region: Region, start: int, size: int) -> None:
    clear_lines(region, start, size)
