"""Happens-before within a cluster, by vector clocks with a time for each agent."""

from gputool_core.emulator.checks.races.records import (
    KNOWS_WORDS,
    Clock,
    Detector,
    PointState,
    Release,
    View,
    WarpState,
    releases_of,
    times_of,
)
from gputool_core.emulator.machine.arena import allocate, stop
from gputool_core.emulator.machine.state import Machine, Status, SyncPoint, Warp
from gputool_core.emulator.native.lanes import each_lane, fill, vector
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64, size_of
from gputool_core.emulator.native.system import fill_bytes, move_bytes

_LAST_TIME = 0xFFFFFFFF
_PADDING_WORDS = 32  # A whole row may be read from any agent's time on.


@routine
def new_clock(machine: Machine) -> Clock:
    """It may hold garbage."""
    detector = Detector.of(machine)
    if clock := detector.spare_clocks:
        detector.spare_clocks = clock.next_spare
    else:
        clock = Clock(
            allocate(machine, size_of(Clock) + 4 * (detector.clock_words + _PADDING_WORDS))
        )
    clock.holders = 1
    return clock


def shared(clock: Clock) -> Clock:
    clock.holders += 1
    return clock


def let_go(machine: Machine, clock: Clock) -> None:
    if clock:
        clock.holders -= 1
        if not clock.holders:
            detector = Detector.of(machine)
            clock.next_spare, detector.spare_clocks = detector.spare_clocks, clock


@routine
def writable(machine: Machine, clock: Clock) -> Clock:
    """Trade a clock, or null, for an equal one that nobody else holds."""
    detector = Detector.of(machine)
    if not clock:
        clock = shared(detector.empty_clock)
    if clock.holders > 1:
        clock.holders -= 1
        source, clock = clock, new_clock(machine)
        move_bytes(times_of(clock), times_of(source), 4 * detector.clock_words)
    detector.versions += 1
    clock.version = detector.versions
    return clock


@routine
def _raised(machine: Machine, clock: Clock, source: Clock) -> Clock:
    """Trade a clock, or null, for one that has all that `source` has too."""
    if not clock:
        return shared(source)
    clock = writable(machine, clock)
    for agent in range(0, Detector.of(machine).clock_words, 32):
        times = times_of(clock).at(agent)
        vector(times).max(vector(times_of(source).at(agent))).store(times)
    return clock


def tick(warp: Warp) -> None:
    state = WarpState.of(warp)
    state.time += 1
    if state.time >= _LAST_TIME:
        stop(warp.machine, Status.FULL)


def view_of(warp: Warp, lane: int) -> View:
    view = WarpState.of(warp).views
    while view.next and not view.lanes >> lane & 1:
        view = view.next
    return view


@routine
def join(machine: Machine, older: Release, newer: Release) -> Release:
    """Releases that hold both."""
    if not older or (newer and newer.left == older and not newer.only_shared):
        return newer
    if not newer or newer in (older, older.right):
        return older
    node = Release(allocate(machine, size_of(Release)))
    node.left, node.right = older, newer
    return node


def add_releases(machine: Machine, known: I64, index: int, more: Release) -> None:
    if more and more.address != known[index]:
        known[index] = join(machine, Release(known[index]), more).address


@routine
def _join_all(machine: Machine, known: I64, more: I64) -> None:
    for index in range(KNOWS_WORDS):
        add_releases(machine, known, index, Release(more[index]))


def clear_point(point: SyncPoint) -> None:
    state = PointState.of(point)
    let_go(point.machine, state.clock)
    state.clock, state.merged, state.has_releases = Clock(0), 0, False
    fill_bytes(state.releases, 0, 8 * KNOWS_WORDS)


@routine
def merge_point(point: SyncPoint, source: SyncPoint) -> None:
    state, other = PointState.of(point), PointState.of(source)
    if other.clock:
        state.clock = _raised(point.machine, state.clock, other.clock)
    if other.has_releases:
        state.has_releases = True
        _join_all(point.machine, state.releases, other.releases)


@routine
def set_time(point: SyncPoint, agent: int, time: int) -> None:
    state = PointState.of(point)
    state.clock = writable(point.machine, state.clock)
    times_of(state.clock)[agent] = max(times_of(state.clock)[agent], time)


@routine
def publish(warp: Warp, lanes: int, point: SyncPoint) -> None:
    """Add to `point` all that these lanes have done and know."""
    machine, own, state = warp.machine, WarpState.of(warp), PointState.of(point)
    view = own.views
    while view:
        if view.lanes & lanes and state.merged != view.clock.version:
            state.clock, state.merged = (
                _raised(machine, state.clock, view.clock),
                view.clock.version,
            )
        view = view.next
    state.clock = writable(machine, state.clock)
    fill(times_of(state.clock).at(warp.first_thread), lanes, own.time)
    tick(warp)
    # Strictly a fence serves only its own thread's writes. But "store, fence, barrier, one
    # thread's atomic" ships everywhere, so fences are passed on with the rest.
    for lane in each_lane(lanes if own.has_releases else 0):
        state.has_releases = True
        _join_all(machine, state.releases, releases_of(warp, lane))


def _new_view(warp: Warp, lanes: int, clock: Clock) -> None:
    view = WarpState.of(warp).views
    while view.lanes and view.next:
        view = view.next
    if view.lanes:
        view.next = View(allocate(warp.machine, size_of(View)))
        view = view.next
    shared(clock)
    let_go(warp.machine, view.clock)
    view.lanes, view.clock, view.learned = lanes, clock, 0


@routine
def set_view(warp: Warp, lanes: int, clock: Clock) -> None:
    """These lanes now know just that."""
    own = WarpState.of(warp)
    if not own.views:
        own.views = View(allocate(warp.machine, size_of(View)))
    view = own.views
    while view:
        view.lanes &= ~lanes
        view = view.next
    _new_view(warp, lanes, clock)


@routine
def separate(warp: Warp, lanes: int) -> None:
    """Split views, so that each has only these lanes or none of them."""
    view = WarpState.of(warp).views
    while view:
        if (chosen := view.lanes & lanes) and view.lanes & warp.alive & ~lanes:
            view.lanes &= ~lanes
            _new_view(warp, chosen, view.clock)
        view = view.next


def _learn_releases(warp: Warp, lanes: int, state: PointState, replaces: bool) -> None:
    for lane in each_lane(lanes if state.has_releases else 0):
        WarpState.of(warp).has_releases = True
        if replaces:
            move_bytes(releases_of(warp, lane), state.releases, 8 * KNOWS_WORDS)
        else:
            _join_all(warp.machine, releases_of(warp, lane), state.releases)


@routine
def learn(warp: Warp, lanes: int, point: SyncPoint) -> None:
    """Order all that `point` holds before what these lanes do next."""
    state = PointState.of(point)
    if state.clock:
        separate(warp, lanes)
        view = WarpState.of(warp).views
        while view:
            if view.lanes & lanes and view.learned != state.clock.version:
                view.clock = _raised(warp.machine, view.clock, state.clock)
                view.learned = state.clock.version
            view = view.next
    _learn_releases(warp, lanes, state, False)


@routine
def adopt(warp: Warp, lanes: int, point: SyncPoint) -> None:
    """`learn`, for lanes that have just published to `point`: they now share its clock."""
    set_view(warp, lanes, PointState.of(point).clock)
    _learn_releases(warp, lanes, PointState.of(point), True)


@routine
def learn_time(warp: Warp, lanes: int, agent: int, time: int) -> None:
    separate(warp, lanes)
    view = WarpState.of(warp).views
    while view:
        if view.lanes & lanes:
            view.clock = writable(warp.machine, view.clock)
            times_of(view.clock)[agent] = max(times_of(view.clock)[agent], time)
        view = view.next
