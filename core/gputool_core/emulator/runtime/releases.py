"""Ordering through memory: fences, releases and acquires (PTX ISA, section 8.8).

Any two threads of a grid may synchronise this way, which is too many for vector clocks. So each
release is a node of a graph, with what its threads knew of their own cluster. Acquiring costs one
node, and the graph is searched only for accesses that nothing else has ordered.
"""

from gputool_core.emulator.native.lanes import at_least, each_lane
from gputool_core.emulator.native.routines import helper, routine
from gputool_core.emulator.native.structs import size_of
from gputool_core.emulator.runtime.heap import allocate
from gputool_core.emulator.runtime.state import (
    ACQUIRES,
    NARROW_SCOPE,
    SHARED,
    Access,
    Flag,
    Machine,
    Op,
    Region,
    Release,
    Warp,
)

RELEASE_BYTES = size_of(Release)
_FLAGS_BYTES = 32 * size_of(Flag)


@routine
def join(machine: Machine, older: Release, newer: Release) -> Release:
    """A history that holds both."""
    if not older or (newer and (newer.left.address == older.address)):
        return newer
    if not newer or newer.address in (older.address, older.right.address):
        return older
    node = Release(allocate(machine, RELEASE_BYTES))
    node.left, node.right = older, newer
    return node


@helper
def _flag(machine: Machine, region: Region, address: int, is_needed: bool) -> Flag:
    line = region.lines[address >> 7]
    if is_needed and not line.flags:
        line.flags = Flag(allocate(machine, _FLAGS_BYTES))
    return line.flags[address >> 2 & 31] if line.flags else Flag(0)


@routine
def observe_flags(warp: Warp, op: Op, region: Region, lanes: int) -> None:
    """A strong read learns what was released through each lane's address."""
    machine = warp.machine
    for lane in each_lane(lanes):
        flag = _flag(machine, region, machine.addresses[lane], False)
        if flag:
            is_own = flag.owner.address == warp.cluster.identity.address
            history = flag.to_owner if is_own else flag.to_all
            if is_own or not op.flags & NARROW_SCOPE:
                warp.observed[lane] = join(machine, Release(warp.observed[lane]), history).address
                warp.has_history = True
                if is_own:
                    nearby = Release(warp.observed_nearby[lane])
                    warp.observed_nearby[lane] = join(machine, nearby, history).address
                if op.flags & ACQUIRES:
                    known = Release(warp.acquired[lane])
                    warp.acquired[lane] = join(machine, known, history).address


@routine
def set_flags(warp: Warp, op: Op, region: Region, lanes: int, release: Release) -> None:
    """A strong write passes on its own `release`, or else each lane's last fence.

    A read-modify-write, or part of a word, also keeps what was released there before.
    """
    machine, identity = warp.machine, warp.cluster.identity
    for lane in each_lane(lanes):
        nearby = join(machine, Release(warp.fenced[lane]), Release(warp.fenced_nearby[lane]))
        to_all = Release(warp.fenced[lane])
        if release:
            nearby = to_all = release
        if op.flags & NARROW_SCOPE or region.space == SHARED:
            to_all = Release(0)
        flag = _flag(machine, region, machine.addresses[lane], bool(nearby))
        if flag:
            if op.results or op.size < 4:
                is_own = flag.owner.address == identity.address
                nearby = join(machine, flag.to_owner if is_own else flag.to_all, nearby)
                is_same = bool(to_all) and nearby.right.address == to_all.address
                is_same &= nearby.left.address == flag.to_all.address
                to_all = nearby if is_same else join(machine, flag.to_all, to_all)
            flag.to_all, flag.to_owner, flag.owner = to_all, nearby, identity
            identity.has_released |= bool(to_all)


@helper
def _enqueue(machine: Machine, node: Release) -> None:
    if node and node.search != machine.search:
        node.search, node.next_in_search = machine.search, Release(0)
        if machine.search_next:
            machine.search_last.next_in_search = node
        else:
            machine.search_next = node
        machine.search_last = node


@routine
def unknown_lanes(machine: Machine, history: Release, access: Access, lanes: int) -> int:
    """Which of an access's `lanes` no release in `history` comes after.

    The search goes breadth first, and a later call with the same history continues it.
    """
    cluster = access.cluster
    if not history or cluster.is_closed:
        return lanes
    if history.address != machine.search_root.address:
        machine.search += 1
        machine.search_root, machine.search_next = history, Release(0)
        _enqueue(machine, history)
    node = cluster.found if cluster.search == machine.search else Release(0)
    while node and lanes:
        lanes &= ~at_least(node.times.address + 4 * access.agent, access.time)
        node = node.next_found
    while lanes and machine.search_next:
        node = machine.search_next
        machine.search_next = node.next_in_search
        _enqueue(machine, node.right)
        _enqueue(machine, node.left)
        if node.times:
            owner = node.cluster
            node.next_found = owner.found if owner.search == machine.search else Release(0)
            owner.found, owner.search = node, machine.search
            if owner.address == cluster.address:
                lanes &= ~at_least(node.times.address + 4 * access.agent, access.time)
    return lanes
