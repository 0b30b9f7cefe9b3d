"""Ordering through memory: fences, releases and acquires (PTX ISA, section 8.8).

Any two threads of a grid may synchronise this way, which is too many for vector clocks. So each
release is a node of a graph, with what its threads knew of their own cluster. Acquiring costs one
node, and the graph is searched only for accesses that nothing else has ordered.
"""

from gputool_core.emulator.checks.races.clocks import add_releases, join, shared, tick
from gputool_core.emulator.checks.races.records import (
    Clock,
    Detector,
    Entry,
    Flag,
    Knows,
    Line,
    Release,
    WarpState,
    identity_of,
    releases_of,
    times_of,
)
from gputool_core.emulator.ir.ops import Mode, Scope
from gputool_core.emulator.ir.program import Feature
from gputool_core.emulator.machine.arena import allocate
from gputool_core.emulator.machine.state import Access, Machine, Warp
from gputool_core.emulator.native.lanes import at_least, each_lane
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64, offset_of, size_of


def narrowest_scope(machine: Machine) -> int:
    """Only a program that names a narrow scope pays for telling scopes apart."""
    return Scope.BLOCK if machine.program.features & Feature.NARROW_SCOPES else Scope.GRID


def new_node(warp: Warp, left: Release, clock: Clock) -> Release:
    node = Release(allocate(warp.machine, size_of(Release)))
    node.left, node.cluster, node.clock = left, identity_of(warp), shared(clock)
    return node


@routine
def all_known(warp: Warp, lanes: int) -> Release:
    """The releases that these lanes have acquired, or only observed."""
    known = Release(0)
    for lane in each_lane(lanes if WarpState.of(warp).has_releases else 0):
        for index in range(Knows.FENCED):
            if index != Knows.PROXIED:
                known = join(warp.machine, known, Release(releases_of(warp, lane)[index]))
    return known


@routine
def new_release(warp: Warp, lanes: int, only_shared: bool) -> Release:
    """All that these lanes have done and know. As on a GPU, they release together."""
    own = WarpState.of(warp)
    node, view = Release(0) if only_shared else all_known(warp, lanes), own.views
    while view:
        if view.lanes & lanes:
            node = new_node(warp, node, view.clock)
            node.first_thread, node.lanes, node.time = (
                warp.first_thread,
                view.lanes & lanes,
                own.time,
            )
            node.only_shared = only_shared
        view = view.next
    tick(warp)
    return node


@routine
def fence(warp: Warp, lanes: int, mode: Mode, scope: Scope, only_shared: bool) -> None:
    machine = warp.machine
    node = new_release(warp, lanes, only_shared) if mode & Mode.RELEASES else Release(0)
    WarpState.of(warp).has_releases = True
    for lane in each_lane(lanes):
        known = releases_of(warp, lane)
        for reach in range(scope + 1):
            if mode & Mode.ACQUIRES:
                add_releases(machine, known, Knows.ACQUIRED, Release(known[Knows.OBSERVED + reach]))
                known[Knows.OBSERVED + reach] = 0
            if only_shared:
                add_releases(machine, known, Knows.FENCED + reach, node)
            elif node:
                known[Knows.FENCED + reach] = node.address


def _owner(warp: Warp, scope: int) -> int:
    return (
        warp.block.index if scope == Scope.BLOCK else warp.cluster.index * (scope == Scope.CLUSTER)
    )


@routine
def observe(access: Access, lane: int, line: Line, low: int, high: int) -> None:
    """A strong read learns what was released through these bytes."""
    warp, flag = access.warp, line.flags
    while flag:
        is_reached = flag.scope <= access.scope and flag.owner == _owner(warp, flag.scope)
        if flag.low & low | flag.high & high and is_reached:
            index = Knows.ACQUIRED if access.mode & Mode.ACQUIRES else Knows.OBSERVED + flag.scope
            add_releases(warp.machine, releases_of(warp, lane), index, flag.released)
            WarpState.of(warp).has_releases = True
        flag = flag.next


@routine
def clear_flags(machine: Machine, line: Line, low: int, high: int, kept_writer: int) -> None:
    link, detector = I64(line.address + offset_of(Line, "flags")), Detector.of(machine)
    while link[0]:
        flag = Flag(link[0])
        if flag.writer != kept_writer:
            flag.low, flag.high = flag.low & ~low, flag.high & ~high
        if flag.low | flag.high:
            link = I64(flag.address)
        else:
            link[0] = flag.next.address
            flag.next, detector.spare_flags = detector.spare_flags, flag


def _flag_for(warp: Warp, line: Line, low: int, high: int, scope: int) -> Flag:
    flag, owner, detector = line.flags, _owner(warp, scope), Detector.of(warp.machine)
    while flag:
        if flag.low == low and flag.high == high and flag.scope == scope and flag.owner == owner:
            return flag
        flag = flag.next
    if flag := detector.spare_flags:
        detector.spare_flags = flag.next
    else:
        flag = Flag(allocate(warp.machine, size_of(Flag)))
    flag.next, line.flags = line.flags, flag
    flag.low, flag.high, flag.scope, flag.owner, flag.released = (
        low,
        high,
        Scope(scope),
        owner,
        Release(0),
    )
    return flag


@routine
def release(access: Access, lane: int, line: Line, low: int, high: int, own: Release) -> None:
    """A strong write passes on its `own` release, or else its thread's last fence.

    An atomic keeps what was released there before, and so does the same thread's store.
    """
    warp, machine = access.warp, access.machine
    writer = warp.cluster.index << 16 | warp.first_thread + lane
    if not access.mode & Mode.UPDATE:
        clear_flags(machine, line, low, high, writer)
    for scope in range(narrowest_scope(machine), access.scope + 1):
        if node := own if own else Release(releases_of(warp, lane)[Knows.FENCED + scope]):
            flag = _flag_for(warp, line, low, high, scope)
            flag.released, flag.writer = join(machine, flag.released, node), writer
            identity_of(warp).has_released |= scope == Scope.GRID


def _enqueue(detector: Detector, node: Release) -> None:
    if node and node.search != detector.search:
        node.search, node.next_in_search = detector.search, Release(0)
        if detector.search_next:
            detector.search_last.next_in_search = node
        else:
            detector.search_next = node
        detector.search_last = node


def _known_to(node: Release, entry: Entry, section: int, is_shared: bool) -> int:
    if node.only_shared and not is_shared:
        return 0
    known = at_least(times_of(node.clock).at(section + entry.agent), entry.time)
    is_own = not section and entry.agent & -32 == node.first_thread and entry.time <= node.time
    return known | (node.lanes >> (entry.agent & 31) if is_own else 0)


@routine
def unreleased(
    machine: Machine, root: Release, entry: Entry, lanes: int, section: int, is_shared: bool
) -> int:
    """Which of an entry's `lanes` no release from `root` comes after, by that section of clocks.

    The search goes breadth first, and a later call with the same root continues it.
    """
    detector, cluster = Detector.of(machine), entry.cluster
    if not root or cluster.is_closed or entry.ticket:
        return lanes
    if root != detector.search_root:
        detector.search += 1
        detector.search_root, detector.search_next = root, Release(0)
        _enqueue(detector, root)
    node = cluster.found if cluster.search == detector.search else Release(0)
    while node and lanes:
        lanes &= ~_known_to(node, entry, section, is_shared)
        node = node.next_found
    while lanes and detector.search_next:
        node = detector.search_next
        detector.search_next = node.next_in_search
        _enqueue(detector, node.right)
        _enqueue(detector, node.left)
        if node.clock:
            owner = node.cluster
            node.next_found = owner.found if owner.search == detector.search else Release(0)
            owner.found, owner.search = node, detector.search
            if owner == cluster:
                lanes &= ~_known_to(node, entry, section, is_shared)
    return lanes
