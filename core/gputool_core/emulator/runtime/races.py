"""Finds races: overlapping accesses, one a write, that happens-before does not order.

Each line of 128 bytes lists the accesses to it that a later one could race with, one entry for
each instruction and not for each lane. A write takes its bytes away from the entries before it.
"""

from gputool_core.emulator.native.lanes import (
    ALL,
    at_least,
    bytes_of,
    count,
    each_lane,
    first,
    in_line,
    lanes_touching,
    same_offsets,
    set_line_offsets,
)
from gputool_core.emulator.native.routines import helper, routine
from gputool_core.emulator.native.structs import I64, size_of
from gputool_core.emulator.runtime import race_causes
from gputool_core.emulator.runtime.findings import find_record, report_pair
from gputool_core.emulator.runtime.heap import allocate
from gputool_core.emulator.runtime.releases import unknown_lanes
from gputool_core.emulator.runtime.state import (
    ASYNC_PROXY,
    ATOMIC,
    COLLECTIVE,
    DISTINCT,
    NONCOHERENT,
    PENDING,
    RANGE,
    SHARED,
    STRONG,
    TOLERATES_RACES,
    VOLATILE,
    WRITE,
    Access,
    Flag,
    Line,
    Machine,
    Op,
    Region,
    Release,
    View,
    Warp,
)

ACCESS_BYTES = size_of(Access)
_FEWEST_TO_COMPACT = 64
_MOST_CLOSED = 8


@helper
def new_access(warp: Warp, op: Op, flags: int, agent: int, time: int) -> Access:
    machine = warp.machine
    access = machine.spare_accesses
    if access:
        machine.spare_accesses = access.next
    else:
        access = Access(allocate(machine, ACCESS_BYTES))
    access.cluster, access.op, access.flags = warp.cluster.identity, op.index, flags
    machine.accesses += 1
    access.agent, access.time, access.order = agent, time, machine.accesses
    access.lanes, access.unchanged, access.swizzle = 1, 0, 0
    return access


@helper
def _free(machine: Machine, link: I64, access: Access) -> None:
    """Take `access` out of the list in which `link` points to it."""
    link[0] = access.next.address
    access.next, machine.spare_accesses = machine.spare_accesses, access


@routine
def clear_line(machine: Machine, line: Line) -> None:
    for kind in range(4):
        link = I64(line.lists.address + 8 * kind)
        while link[0]:
            _free(machine, link, Access(link[0]))
    line.flags = Flag(0)
    line.added = line.kept = 0


@helper
def _lane_bytes(access: Access, lane: int, half: int) -> int:
    if access.flags & RANGE:
        return access.high if half else access.low
    offset = access.offsets[lane]
    return (1 << access.size) - 1 << (offset & 63) if offset >> 6 == half else 0


@routine
def _compact(machine: Machine, line: Line, cluster: int) -> None:
    """Drop what a later access by the same agent, or by a closed cluster, stands for."""
    covered = machine.covered
    line.added = line.kept = 0
    for kind in range(4):
        access = Access(line.lists[kind])
        while access:
            for lane in each_lane(access.lanes):
                covered[2 * (access.agent + lane)] = covered[2 * (access.agent + lane) + 1] = 0
            access = access.next
        closed_low = closed_high = 0
        link = I64(line.lists.address + 8 * kind)
        while link[0]:
            access = Access(link[0])
            if access.cluster.is_closed:
                if not (access.low & ~closed_low | access.high & ~closed_high):
                    access.lanes = 0
                closed_low, closed_high = closed_low | access.low, closed_high | access.high
            elif access.cluster.address == cluster and access.time < PENDING:
                for lane in each_lane(access.unchanged if kind == WRITE else access.lanes):
                    entry = 2 * (access.agent + lane)
                    low, high = _lane_bytes(access, lane, 0), _lane_bytes(access, lane, 1)
                    if not (low & ~covered[entry] | high & ~covered[entry + 1]):
                        access.lanes &= ~(1 << lane)
                    covered[entry] |= low
                    covered[entry + 1] |= high
                access.unchanged &= access.lanes
            if access.lanes:
                line.kept += 1
                link = I64(access.address)
            else:
                _free(machine, link, access)


@helper
def _race_cause(warp: Warp, new: Access, old: Access, lane: int, old_lane: int) -> int:
    machine = warp.machine
    is_near = old.cluster.address == new.cluster.address
    if old.time >= PENDING:
        return race_causes.IN_FLIGHT
    if is_near and old.agent >= machine.threads:
        return race_causes.AFTER_ASYNC
    if (new.unchanged >> lane | old.unchanged >> old_lane) & 1:
        return race_causes.SAME_VALUE
    is_cas = (machine.ops[new.op].flags | machine.ops[old.op].flags) & TOLERATES_RACES
    if is_cas and not new.flags & old.flags & WRITE:
        return race_causes.BEFORE_CAS
    if not is_near:
        return race_causes.IN_GRID
    if old.agent >> 5 == warp.agent >> 5:
        return race_causes.IN_COLLECTIVE if new.flags & COLLECTIVE else race_causes.IN_WARP
    is_same_block = (old.agent >> 5) // machine.block_warps == warp.block.rank
    return race_causes.IN_BLOCK if is_same_block else race_causes.IN_CLUSTER


@routine
def _judge(warp: Warp, new: Access, old: Access, unknown: int, issuer: int, address: int) -> int:
    """Look lane by lane at an overlap with `unknown` lanes of `old`. Return the lanes at fault.

    `issuer` is the lane that started `new`, if that is a range.
    """
    machine = warp.machine
    op, is_near, at_fault = machine.ops[new.op], old.cluster.address == new.cluster.address, 0
    for lane in each_lane(new.lanes):
        low, high = _lane_bytes(new, lane, 0) & old.low, _lane_bytes(new, lane, 1) & old.high
        thread = issuer if new.flags & RANGE else lane
        others = unknown if low | high else 0
        if others and not old.flags & RANGE:
            others &= lanes_touching(old.offsets, old.size, low, high)
        if is_near and old.time < PENDING and old.agent >> 5 == warp.agent >> 5:
            others &= 0 if old.flags & COLLECTIVE else ~(1 << thread >> (old.agent & 31))
        if not others:
            continue
        found = _race_cause(warp, new, old, lane, first(others))
        if found == race_causes.SAME_VALUE and new.flags & old.flags & WRITE:
            if new.unchanged >> lane & 1:
                continue
            found = race_causes.IN_BLOCK if is_near else race_causes.IN_GRID
        if warp.has_history and not find_record(op, found, old.op):
            acquired, observed = Release(warp.acquired[thread]), Release(warp.observed[thread])
            if not unknown_lanes(machine, acquired, old, others):
                continue
            if not unknown_lanes(machine, observed, old, others):
                found = race_causes.NO_ACQUIRE
        at = address + (first(low) if low else 64 + first(high))
        agent = old.agent + first(others)
        report_pair(warp, op, 1 << thread, found, old.op, at, agent, old.cluster.index, old.flags)
        record = find_record(op, found, old.op)
        if is_near and old.agent < machine.threads and not old.flags & RANGE:
            record.other_lanes[(old.agent >> 5) % machine.block_warps] |= others
        else:
            record.other_lanes[warp.index] = ALL
        at_fault |= 1 << lane
    return at_fault


@helper
def _unknown(warp: Warp, view: View, new: Access, old: Access) -> int:
    """The lanes of `old` that may not be ordered before `new`."""
    lanes = old.lanes
    if old.cluster.address != new.cluster.address:
        return lanes
    is_same_unit = old.agent == new.agent and old.agent >= warp.machine.threads
    if old.flags & new.flags & ATOMIC or is_same_unit:  # A tensor core works in order.
        return 0
    if old.flags & COLLECTIVE and at_least(view.times.address + 4 * (old.agent & -32), old.time):
        return 0
    lanes &= ~at_least(view.times.address + 4 * old.agent, old.time)
    # Most often each lane comes back to its own bytes.
    is_alike = old.agent == new.agent and old.size == new.size and old.time < PENDING
    if lanes and is_alike and old.flags & new.flags & DISTINCT:
        own = same_offsets(old.offsets, new.offsets) & old.lanes
        return lanes if new.lanes & ~own else 0
    return lanes


@helper
def _is_observer(machine: Machine, access: Access) -> bool:
    return access.flags & ATOMIC != 0 and machine.ops[access.op].results > 0


@routine
def _was_observed(warp: Warp, view: View, line: Line, new: Access, old: Access) -> bool:
    """Whether the strong write `old` was since read strongly, by a read known to precede `new`.

    That orders it with no acquire (PTX ISA, section 8.9.5), as when the last block to count itself
    resets the counter.
    """
    low, high = old.low & new.low, old.high & new.high
    for kind in range(4):
        read = Access(line.lists[kind])
        while read and read.order > old.order and low | high:
            is_near = read.cluster.address == new.cluster.address
            if is_near and _is_observer(warp.machine, read):
                known = at_least(view.times.address + 4 * read.agent, read.time)
                known = read.lanes & (known | (new.lanes if read.agent == new.agent else 0))
                low &= ~bytes_of(read.offsets, read.size, known, 0)
                high &= ~bytes_of(read.offsets, read.size, known, 1)
            read = read.next
    return not low | high


@routine
def _check_proxies(warp: Warp, view: View, new: Access, old: Access, issuer: int, at: int) -> None:
    machine = warp.machine
    if old.cluster.address != new.cluster.address or old.agent >= machine.threads:
        return
    # One word that a whole warp reads is an address or a count, which it uses at once. Triton
    # keeps tensor memory's address in the first stage of its pipeline, which a copy overwrites.
    is_done = not old.flags & (WRITE | DISTINCT) or new.flags & old.flags & WRITE != 0
    if is_done and count(old.low) + count(old.high) <= 4:
        return
    lanes = old.lanes & ~at_least(view.times.address + 4 * (machine.agents + old.agent), old.time)
    if old.flags & COLLECTIVE and lanes != old.lanes:
        return
    if not old.flags & RANGE:
        lanes &= lanes_touching(old.offsets, old.size, new.low & old.low, new.high & old.high)
    if lanes:
        found = (
            race_causes.NO_PROXY_FENCE_BEFORE_WRITE
            if new.flags & WRITE
            else race_causes.NO_PROXY_FENCE
        )
        report_pair(warp, machine.ops[new.op], 1 << issuer, found, old.op, at, 0, 0, 0)


@routine
def _check_lockstep(warp: Warp, view: View, line: Line, new: Access, at: int) -> None:
    """Volatile accesses are strong, and so never race. But their order within a warp is luck.

    Such code does it on line after line, so only the first is reported.
    """
    machine = warp.machine
    for kind in range(STRONG if new.flags & WRITE else STRONG | WRITE, 4):
        old = Access(line.lists[kind])
        while old:
            is_alike = old.agent == new.agent and machine.ops[old.op].flags & VOLATILE
            unknown = old.lanes & ~at_least(view.times.address + 4 * old.agent, old.time)
            for lane in each_lane(new.lanes if is_alike and unknown else 0):
                low, high = (
                    _lane_bytes(new, lane, 0) & old.low,
                    _lane_bytes(new, lane, 1) & old.high,
                )
                if unknown & ~(1 << lane) & lanes_touching(old.offsets, old.size, low, high):
                    op, address = machine.ops[new.op], at + new.offsets[lane]
                    report_pair(
                        warp, op, 1 << lane, race_causes.IN_LOCKSTEP, old.op, address, 0, 0, 0
                    )
                    machine.relies_on_lockstep = True
                    return
            old = old.next


@routine
def add_access(warp: Warp, view: View, region: Region, at: int, new: Access, issuer: int) -> None:
    """Check `new` against the line at address `at`, and add it there."""
    machine, line, kind = warp.machine, region.lines[at >> 7], new.flags & 3
    op = machine.ops[new.op]
    if op.flags & VOLATILE and region.space == SHARED and not machine.relies_on_lockstep:
        _check_lockstep(warp, view, line, new, at)
    for other in range(4):
        if not line.lists[other] or not (kind | other) & WRITE or kind & other & STRONG:
            continue
        low, high = new.low, new.high
        link = I64(line.lists.address + 8 * other)
        while link[0] and low | high:
            old = Access(link[0])
            if old.low & low | old.high & high:
                unknown = _unknown(warp, view, new, old)
                if unknown and new.unchanged == new.lanes and other == WRITE and old.time < PENDING:
                    break  # Many threads may set one flag, and each must not visit them all.
                # `_was_observed` needs this one for the entries that follow.
                is_kept = not unknown and _is_observer(machine, old)
                if unknown and other & WRITE and old.flags & ~new.flags & ATOMIC:
                    unknown = 0 if _was_observed(warp, view, line, new, old) else unknown
                at_fault = _judge(warp, new, old, unknown, issuer, at) if unknown else 0
                if not at_fault and new.flags & ~old.flags & ASYNC_PROXY and region.space == SHARED:
                    _check_proxies(warp, view, new, old, issuer, at)
                if not at_fault and op.flags & NONCOHERENT:
                    address = at + (
                        first(old.low & low) if old.low & low else 64 + first(old.high & high)
                    )
                    report_pair(
                        warp, op, new.lanes, race_causes.STALE_CACHE, old.op, address, 0, 0, 0
                    )
                if not at_fault and other == WRITE and not kind & WRITE:
                    # It reads this write, and any earlier one stored the same or was reported.
                    low, high = low & ~old.low, high & ~old.high
                if kind == WRITE and old.time < PENDING and not new.flags & ATOMIC and not is_kept:
                    old.low &= ~new.low
                    old.high &= ~new.high
                    if not old.low | old.high:
                        _free(machine, link, old)
                        line.added -= line.added > 0
                        continue
            link = I64(old.address)

    if new.time >= PENDING:
        entry = new_access(warp, machine.ops, 0, 0, 0)
        entry.low, entry.next, machine.task.lines = line.address, machine.task.lines, entry
    link = I64(line.lists.address + 8 * kind)
    old, low, high = Access(link[0]), new.low, new.high
    for _ in range(_MOST_CLOSED if region.space != SHARED and new.time < PENDING else 0):
        if not old or not old.cluster.is_closed:
            break
        low, high, old = low & ~old.low, high & ~old.high, old.next
    new.next, link[0] = Access(link[0]), new.address
    is_observer = _is_observer(machine, new)
    if not low | high and not is_observer and (kind != WRITE or new.unchanged == new.lanes):
        _free(machine, link, new)  # Whatever races with it races with those.
        return
    line.added += 1
    if line.added > _FEWEST_TO_COMPACT + line.kept:
        _compact(machine, line, new.cluster.address)


@routine
def track(warp: Warp, op: Op, region: Region, lanes: int, flags: int, time: int, same: int) -> bool:
    """Check and record the lanes' accesses at `machine.addresses`.

    `same` has the lanes that stored what was there already. Return whether any lanes overlap.
    """
    addresses, size, overlaps = warp.machine.addresses, op.size, False
    if flags & ATOMIC and region.space == SHARED:
        flags |= STRONG
    view = warp.views
    while view:
        rest = view.lanes & lanes
        overlaps |= rest not in (0, lanes)
        while rest:
            line = addresses[first(rest)] & -128
            new = new_access(warp, op, flags, warp.agent, time)
            group = in_line(addresses, line) & rest
            rest &= ~group
            set_line_offsets(new.offsets, addresses)
            low, high = bytes_of(new.offsets, size, group, 0), bytes_of(new.offsets, size, group, 1)
            new.low, new.high, new.lanes, new.size = low, high, group, size
            new.unchanged = same & group
            if count(low) + count(high) == size * count(group):
                new.flags |= DISTINCT
            else:
                overlaps = True
            add_access(warp, view, region, line, new, 0)
        view = view.next
    return overlaps
