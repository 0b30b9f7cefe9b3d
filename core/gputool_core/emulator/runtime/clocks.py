"""Happens-before within a cluster, by vector clocks with an entry for each thread.

A warp's lanes share a counter, which stamps their accesses and goes up whenever any of them tells
others what it has done. Lanes that know the same things share one vector, their view.
"""

from gputool_core.emulator.native.lanes import each_lane, fill, fill_bytes, raise_to
from gputool_core.emulator.native.routines import helper, routine
from gputool_core.emulator.native.structs import U32, size_of
from gputool_core.emulator.runtime.heap import allocate
from gputool_core.emulator.runtime.releases import RELEASE_BYTES, join
from gputool_core.emulator.runtime.state import FULL, PENDING, Clock, Machine, Release, View, Warp
from gputool_core.jit.intrinsics import copy

PADDING_WORDS = 32  # A whole row may be read from any agent's entry.
_VIEW_BYTES = size_of(View)


@helper
def new_times(machine: Machine) -> U32:
    return U32(allocate(machine, 4 * (machine.clock_words + PADDING_WORDS)))


@helper
def _raise_times(machine: Machine, times: U32, source: U32) -> None:
    offset, end = 0, 4 * machine.clock_words
    while offset < end:
        raise_to(times.address + offset, source.address + offset)
        offset += 128


@helper
def tick(warp: Warp) -> None:
    warp.time += 1
    if warp.time >= PENDING:
        warp.machine.status = FULL


@routine
def clear_clock(machine: Machine, clock: Clock) -> None:
    if clock.times:
        fill_bytes(clock.times, 0, 4 * machine.clock_words)
    clock.acquired = clock.observed = clock.fenced = Release(0)


@routine
def add_clock(machine: Machine, clock: Clock, source: Clock) -> None:
    if source.times:
        if not clock.times:
            clock.times = new_times(machine)
        _raise_times(machine, clock.times, source.times)
        if source.observed or source.fenced:
            clock.acquired = join(machine, clock.acquired, source.acquired)
            clock.observed = join(machine, clock.observed, source.observed)
            clock.fenced = join(machine, clock.fenced, source.fenced)


@routine
def publish(warp: Warp, lanes: int, clock: Clock) -> None:
    """Add to `clock` all that these lanes have done and know."""
    machine = warp.machine
    if not machine.checks_races:
        return
    if not clock.times:
        clock.times = new_times(machine)
    view = warp.views
    while view:
        if view.lanes & lanes:
            _raise_times(machine, clock.times, view.times)
        view = view.next
    fill(clock.times.address + 4 * warp.agent, lanes, warp.time)
    tick(warp)
    for lane in each_lane(lanes if warp.has_history else 0):
        clock.acquired = join(machine, clock.acquired, Release(warp.acquired[lane]))
        clock.observed = join(machine, clock.observed, Release(warp.observed[lane]))
        # Strictly a fence serves only its own thread's writes. But "store, fence, barrier, one
        # thread's atomic" ships everywhere.
        clock.fenced = join(machine, clock.fenced, Release(warp.fenced[lane]))


@helper
def _empty_view(warp: Warp) -> View:
    view = warp.views
    while view.lanes and view.next:
        view = view.next
    if view.lanes:
        view.next = View(allocate(warp.machine, _VIEW_BYTES))
        view = view.next
        view.times = new_times(warp.machine)
    return view


@routine
def separate(warp: Warp, lanes: int) -> None:
    """Split views, so that each has only these lanes or none of them."""
    view = warp.views
    while view:
        if view.lanes & lanes and view.lanes & warp.alive & ~lanes:
            twin = _empty_view(warp)
            copy(twin.times, view.times, 4 * warp.machine.clock_words)
            twin.lanes = view.lanes & lanes
            view.lanes &= ~lanes
        view = view.next


@routine
def _learn_history(warp: Warp, lanes: int, clock: Clock, replaces: bool) -> None:
    machine, keep = warp.machine, 0 if replaces else -1
    warp.has_history = True
    for lane in each_lane(lanes):
        acquired, observed = warp.acquired[lane] & keep, warp.observed[lane] & keep
        warp.acquired[lane] = join(machine, Release(acquired), clock.acquired).address
        warp.observed[lane] = join(machine, Release(observed), clock.observed).address
        warp.fenced[lane] = join(machine, Release(warp.fenced[lane] & keep), clock.fenced).address


@routine
def learn(warp: Warp, lanes: int, clock: Clock) -> None:
    """Order all that `clock` holds before what these lanes do next."""
    if clock.times:
        separate(warp, lanes)
        view = warp.views
        while view:
            if view.lanes & lanes:
                _raise_times(warp.machine, view.times, clock.times)
            view = view.next
        if clock.observed or clock.fenced:
            _learn_history(warp, lanes, clock, False)


@routine
def adopt(warp: Warp, lanes: int, clock: Clock) -> None:
    """`learn`, for lanes that have just published to `clock`: they now share one view."""
    if clock.times:
        view = warp.views
        while view:
            view.lanes &= warp.alive & ~lanes
            view = view.next
        view = _empty_view(warp)
        view.lanes = lanes
        copy(view.times, clock.times, 4 * warp.machine.clock_words)
        if clock.observed or clock.fenced:
            _learn_history(warp, lanes, clock, True)


@routine
def learn_time(warp: Warp, lanes: int, agent: int, time: int) -> None:
    separate(warp, lanes)
    view = warp.views
    while view:
        if view.lanes & lanes:
            view.times[agent] = max(view.times[agent], time)
        view = view.next


@routine
def fence_proxies(warp: Warp, lanes: int) -> None:
    """Order all that these lanes have done and know before later work of the async proxy."""
    machine = warp.machine
    separate(warp, lanes)
    view = warp.views
    while view:
        if view.lanes & lanes:
            fenced = view.times.address + 4 * machine.agents
            copy(fenced, view.times, 4 * (machine.clock_words - machine.agents))
            fill(fenced + 4 * warp.agent, view.lanes & lanes, warp.time)
        view = view.next
    tick(warp)


@routine
def new_release(warp: Warp, lanes: int) -> Release:
    """A node for all that these lanes have done and know. As on a GPU, they release together."""
    machine = warp.machine
    clock = machine.scratch_clock
    clock.times = U32(0)
    clear_clock(machine, clock)
    publish(warp, lanes, clock)
    node = Release(allocate(machine, RELEASE_BYTES))
    node.left, node.cluster, node.times = clock.observed, warp.cluster.identity, clock.times
    clock.times = U32(0)
    return node
