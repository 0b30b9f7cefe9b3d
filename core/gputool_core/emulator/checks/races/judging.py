"""Compares a new entry with those of its line, and reports the pairs that nothing orders."""

from gputool_core.emulator.checks.load_uses import note_racing_load, note_used
from gputool_core.emulator.checks.races import causes
from gputool_core.emulator.checks.races.history import (
    bytes_of,
    is_observer,
    lane_bytes,
    lanes_touching,
    unlink,
)
from gputool_core.emulator.checks.races.op_facts import ELEMENT_SHIFT, Fact
from gputool_core.emulator.checks.races.proxies import check_proxies, check_tensor_wait
from gputool_core.emulator.checks.races.records import (
    ROLES,
    Detector,
    Entry,
    Knows,
    Line,
    Release,
    Role,
    View,
    WarpState,
    releases_of,
    times_of,
)
from gputool_core.emulator.checks.races.releases import unreleased
from gputool_core.emulator.ir.ops import Mode, Scope, Space
from gputool_core.emulator.machine.faults import is_reported, numbered_fault, report
from gputool_core.emulator.machine.state import Access, Machine, Task, Warp
from gputool_core.emulator.native.lanes import at_least, each_lane, first, vector
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64

_CONFLICTS = {
    Role.READ: (Role.WRITE, Role.STRONG_WRITE, Role.VOLATILE_WRITE, Role.BLIND_UPDATE),
    Role.WRITE: tuple(Role),
    Role.STRONG_READ: (Role.WRITE,),
    Role.STRONG_WRITE: (Role.READ, Role.WRITE),
    Role.VOLATILE_WRITE: (Role.READ, Role.WRITE, Role.VOLATILE_WRITE, Role.BLIND_UPDATE),
    Role.BLIND_UPDATE: (Role.READ, Role.WRITE, Role.VOLATILE_WRITE),
}
_CONFLICT_BITS = sum(
    1 << 8 * role + other for role, others in _CONFLICTS.items() for other in others
)
_NO_CAUSE = 0


def _conflicts(role: int) -> int:
    return _CONFLICT_BITS >> 8 * role & 0xFF


def element_bytes(entry: Entry) -> int:
    return entry.facts >> ELEMENT_SHIFT & 0xFF


def _distance(machine: Machine, new: Entry, old: Entry) -> int:
    """The narrowest scope that holds both."""
    if old.cluster != new.cluster:
        return Scope.GRID
    threads = 32 * machine.block_warps
    return Scope.BLOCK if old.agent // threads == new.agent // threads else Scope.CLUSTER


def _are_morally_strong(machine: Machine, new: Entry, old: Entry) -> bool:
    """Sizes aside (PTX ISA, section 8.7)."""
    if not new.mode & old.mode & Mode.STRONG or _conflicts(new.role) >> old.role & 1:
        return False
    return min(new.scope, old.scope) >= _distance(machine, new, old)


def _is_read_wider(new: Entry, old: Entry) -> bool:
    read, write = (old, new) if new.mode & Mode.WRITE else (new, old)
    return not read.mode & Mode.WRITE and element_bytes(read) > element_bytes(write) > 0


def _unordered(machine: Machine, view: View, new: Entry, old: Entry) -> int:
    """The lanes of `old` that the view does not order before `new`."""
    if _are_morally_strong(machine, new, old) and not _is_read_wider(new, old):
        return 0
    if old.ticket or old.cluster != new.cluster:
        return old.lanes
    if old.agent == new.agent and old.agent >= Detector.of(machine).threads:
        return 0  # A tensor core works in order.
    times = times_of(view.clock)
    if old.mode & Mode.COLLECTIVE and at_least(times.at(old.agent & -32), old.time):
        return 0
    lanes = old.lanes & ~at_least(times.at(old.agent), old.time)
    # Most often each lane comes back to its own bytes.
    if (
        lanes
        and old.agent == new.agent
        and old.size == new.size
        and old.is_distinct & new.is_distinct
    ):
        own = vector(old.offsets, 8).equals(vector(new.offsets, 8)).mask() & old.lanes
        return lanes if new.lanes & ~own else 0
    return lanes


@routine
def _was_observed(view: View, line: Line, new: Entry, old: Entry) -> bool:
    """Whether the strong write `old` was since read strongly, by a read known to precede `new`.

    That orders it with no acquire (PTX ISA, section 8.9.5), as when the last block to count itself
    resets the counter.
    """
    low, high = old.low & new.low, old.high & new.high
    for role in range(ROLES if line.observed > old.order else 0):
        read = Entry(line.lists[role])
        while read and read.order > old.order and low | high:
            if read.cluster == new.cluster and is_observer(read):
                known = at_least(times_of(view.clock).at(read.agent), read.time)
                known = read.lanes & (known | (new.lanes if read.agent == new.agent else 0))
                low, high = low & ~bytes_of(read, known, 0), high & ~bytes_of(read, known, 1)
            read = read.next
    return not low | high


def _follows_own_store(warp: Warp, new: Entry, old: Entry) -> bool:
    """A bulk copy after the same thread's bulk store has left shared memory, as Triton has it."""
    task = Task(warp.tasks[0])
    while task and task.ticket != old.ticket:
        task = task.next
    are_bulk = new.mode & old.mode & Mode.ASYNC_PROXY and old.mode & Mode.WRITE
    return bool(are_bulk and task and task.moved >> new.issuer & 1)


def _cause(warp: Warp, new: Entry, old: Entry, lane: int, old_lane: int) -> int:
    machine, modes, facts = warp.machine, new.mode | old.mode, new.facts | old.facts
    is_near, both_write = old.cluster == new.cluster, new.mode & old.mode & Mode.WRITE
    is_same_warp = is_near and old.agent >> 5 == warp.first_thread >> 5
    if modes & Mode.FREES:
        return causes.FREED_EARLY.number
    if old.ticket:
        is_own = is_same_warp and _follows_own_store(warp, new, old)
        return causes.AFTER_OWN_STORE.number if is_own else causes.IN_FLIGHT.number
    if is_near and old.agent >= Detector.of(machine).threads:
        return causes.AFTER_ASYNC.number
    if _are_morally_strong(machine, new, old):
        return causes.MIXED_SIZES.number
    if both_write and new.unchanged >> lane & 1:
        return _NO_CAUSE
    if is_same_warp and new.mode & old.mode & Mode.VOLATILE:
        return causes.IN_LOCKSTEP.number
    if not both_write and (new.unchanged >> lane | old.unchanged >> old_lane) & 1:
        return causes.SAME_VALUE.number
    if facts & Fact.CORRECTS_STALE_READ and not both_write:
        return _NO_CAUSE if modes & Mode.VOLATILE else causes.BEFORE_CAS.number
    if facts & Fact.LEAVES_SIGHT and new.mode & old.mode & Mode.STRONG:
        return causes.PERHAPS_A_FLAG.number
    if old.facts & Fact.GIVES_COLUMNS and warp.block.generation and not both_write:
        return causes.COLUMNS_UNSHOWN.number
    if is_same_warp:
        if new.mode & Mode.COLLECTIVE:
            return causes.IN_COLLECTIVE.number
        is_after_vote = not old.mode & Mode.WRITE and old.time <= WarpState.of(warp).converged
        return causes.AFTER_VOTE.number if is_after_vote else causes.IN_WARP.number
    if not is_near:
        return causes.IN_GRID.number
    is_same_block = (old.agent >> 5) // machine.block_warps == warp.block.rank
    return causes.IN_BLOCK.number if is_same_block else causes.IN_CLUSTER.number


def _after_releases(access: Access, thread: int, old: Entry, others: int, cause: int) -> int:
    """The cause that is left once the graph of releases has been searched."""
    warp, is_shared = access.warp, access.region.space == Space.SHARED
    if not WarpState.of(warp).has_releases or is_reported(warp, access.op, cause, old.op.index):
        return cause
    known = releases_of(warp, thread)
    others = unreleased(warp.machine, Release(known[Knows.ACQUIRED]), old, others, 0, is_shared)
    if not others:
        return _NO_CAUSE
    for index in range(Knows.OBSERVED, Knows.FENCED):
        others = unreleased(warp.machine, Release(known[index]), old, others, 0, is_shared)
    return cause if others else causes.NO_ACQUIRE.number


def _may_go_unused(access: Access, entry: Entry) -> bool:
    if entry.facts & (Fact.MULTIPLIES | Fact.MOVES_CELLS) and access.region.space != Space.SHARED:
        note_used(access.machine, entry.op.index)
        return False
    return entry.facts & (Fact.FILLS_REGISTERS | Fact.MULTIPLIES) != 0


def _note_loads(
    access: Access, line: Line, new: Entry, lane: int, old: Entry, others: int, cause: int
) -> None:
    machine, is_old_a_load = access.machine, _may_go_unused(access, old)
    if _may_go_unused(access, new):
        note_racing_load(machine, new.order, 1 << lane, cause)
    elif is_old_a_load:
        if line.dropped_reads[0] & new.low | line.dropped_reads[1] & new.high:
            note_used(machine, old.op.index)
        note_racing_load(machine, old.order, others, cause)


def _all_have_acquired(access: Access, new: Entry, old: Entry, lanes: int) -> bool:
    """After a grid's barrier all lanes know the same releases, so one search serves for all."""
    warp = access.warp
    if not new.size or not WarpState.of(warp).has_releases:
        return False
    root = releases_of(warp, first(new.lanes))[Knows.ACQUIRED]
    for lane in each_lane(new.lanes):
        if releases_of(warp, lane)[Knows.ACQUIRED] != root:
            return False
    is_shared = access.region.space == Space.SHARED
    return not unreleased(warp.machine, Release(root), old, lanes, 0, is_shared)


@routine
def _judge(access: Access, line: Line, at: int, new: Entry, old: Entry, unordered: int) -> int:
    """Look lane by lane at an overlap with `unordered` lanes of `old`. Return those at fault."""
    warp, at_fault = access.warp, 0
    is_own_warp = old.cluster == new.cluster and old.agent >> 5 == warp.first_thread >> 5
    for lane in each_lane(0 if _all_have_acquired(access, new, old, unordered) else new.lanes):
        low, high = lane_bytes(new, lane, 0) & old.low, lane_bytes(new, lane, 1) & old.high
        thread = lane if new.size else new.issuer
        others = unordered & lanes_touching(old, low, high) if low | high else 0
        if is_own_warp and not old.ticket:
            others &= 0 if old.mode & Mode.COLLECTIVE else ~(1 << thread >> (old.agent & 31))
        cause = _cause(warp, new, old, lane, first(others)) if others else _NO_CAUSE
        if cause := _after_releases(access, thread, old, others, cause) if cause else _NO_CAUSE:
            address = at + (first(low) if low else 64 + first(high))
            cluster = causes.SEVERAL_CLUSTERS if old.is_merged else old.cluster.index
            fault = numbered_fault(
                cause, old.op.index, address, old.agent + first(others), cluster, old.mode
            )
            report(warp, access.op, 1 << thread, fault)
            _note_loads(access, line, new, lane, old, others, cause)
            at_fault |= 1 << lane
    return at_fault


def _check_ordered(access: Access, view: View, at: int, new: Entry, old: Entry) -> None:
    """Some pairs need more than order."""
    low, high = old.low & new.low, old.high & new.high
    address = at + (first(low) if low else 64 + first(high))
    if new.mode & ~old.mode & Mode.ASYNC_PROXY and access.region.space != Space.TENSOR:
        check_proxies(access, view, new, old, address)
    if old.facts & Fact.MOVES_CELLS:
        check_tensor_wait(access, view, new, old, address)
    if new.mode & Mode.NONCOHERENT and (lanes := new.lanes & lanes_touching(new, low, high)):
        report(
            access.warp, access.op, lanes, causes.STALE_CACHE(other=old.op.index, address=address)
        )


@routine
def _compare(access: Access, view: View, line: Line, at: int, new: Entry, role: int) -> None:
    machine, link, low, high = access.machine, line.lists.at(role), new.low, new.high
    replaces = new.role == Role.WRITE and not new.mode & Mode.FREES
    while link[0] and low | high:
        old = Entry(link[0])
        if old.low & low | old.high & high:
            unordered = _unordered(machine, view, new, old)
            is_write = old.mode & Mode.WRITE
            if unordered and new.unchanged == new.lanes and is_write and not old.ticket:
                break  # Many threads may set one flag, and each must not visit them all.
            is_kept = old.ticket or (not unordered and is_observer(old))  # For `_was_observed`.
            if (
                unordered
                and is_write
                and old.mode & Mode.STRONG
                and _was_observed(view, line, new, old)
            ):
                unordered = 0
            if not (unordered and _judge(access, line, at, new, old, unordered)):
                _check_ordered(access, view, at, new, old)
                if old.role == Role.WRITE and not new.mode & Mode.WRITE:
                    # It reads this write, and any earlier one stored the same or was reported.
                    low, high = low & ~old.low, high & ~old.high
            is_overwritten = new.role == old.role == Role.VOLATILE_WRITE and not new.unchanged
            if (replaces or is_overwritten) and not is_kept:
                old.low, old.high = old.low & ~new.low, old.high & ~new.high
                if not old.low | old.high:
                    unlink(machine, link, old)
                    line.added -= line.added > 0
                    continue
        link = I64(old.address)


def compare_with_line(
    access: Access, view: View, line: Line, at: int, new: Entry, role: int
) -> None:
    """`at` is the line's address, and `role` the list that the new entry will join."""
    roles, element = _conflicts(role), element_bytes(new)
    if role == Role.STRONG_READ:
        line.widest_read = max(line.widest_read, element)
        roles |= _conflicts(Role.READ) if 0 < line.narrowest_write < element else 0
    elif role > Role.STRONG_READ and element:
        line.narrowest_write = min(line.narrowest_write or element, element)
        roles |= (line.widest_read > element) << Role.STRONG_READ
    for other in each_lane(roles if line.touched[0] & new.low | line.touched[1] & new.high else 0):
        if line.lists[other]:
            _compare(access, view, line, at, new, other)
    if new.role == Role.WRITE:
        line.dropped_reads[0] &= ~new.low
        line.dropped_reads[1] &= ~new.high
