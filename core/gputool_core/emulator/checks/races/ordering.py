"""Listens to all that orders threads, apart from mbarriers and flags in memory."""

from gputool_core.emulator.checks.races.clocks import (
    add_releases,
    adopt,
    clear_point,
    learn,
    learn_time,
    merge_point,
    new_clock,
    publish,
    set_time,
    set_view,
    tick,
)
from gputool_core.emulator.checks.races.history import settle
from gputool_core.emulator.checks.races.mbarriers import agent_of
from gputool_core.emulator.checks.races.records import (
    KNOWS_WORDS,
    RACES,
    ClusterState,
    Detector,
    Identity,
    Knows,
    PointState,
    Release,
    WarpState,
    releases_of,
)
from gputool_core.emulator.checks.races.releases import fence, new_node
from gputool_core.emulator.ir.ops import Mode, Scope
from gputool_core.emulator.ir.program import Feature
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.arena import allocate
from gputool_core.emulator.machine.state import (
    MOST_MBARRIERS,
    Barrier,
    Block,
    Cluster,
    Machine,
    MBarrier,
    SyncPoint,
    Task,
    Warp,
)
from gputool_core.emulator.native.lanes import ALL, each_lane
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64, size_of
from gputool_core.emulator.native.system import fill_bytes


def _number_agents(machine: Machine, detector: Detector) -> None:
    features, warps = machine.program.features, machine.cluster_blocks * machine.block_warps
    detector.threads, detector.first_wait = 32 * warps, 33 * warps
    detector.first_mbarrier = 35 * warps
    mbarriers = MOST_MBARRIERS * machine.cluster_blocks if features & Feature.MBARRIERS else 0
    words = detector.first_mbarrier + mbarriers + 31 & -32
    detector.covered = I64(allocate(machine, 16 * (words + 32)))
    if features & Feature.ASYNC_PROXY:
        detector.shared_proxy, words = words, words + detector.threads
    if features & Feature.ASYNC_GLOBAL_READS:
        detector.global_proxy, words = words, words + detector.threads
    detector.clock_words, detector.versions = words, 1
    detector.empty_clock = new_clock(machine)
    detector.empty_clock.version = 1


@RACES.on(events.cluster_started)
def _started(cluster: Cluster) -> None:
    machine, detector = cluster.machine, Detector.of(cluster.machine)
    if not detector.threads:
        _number_agents(machine, detector)
    identity = ClusterState.of(cluster).identity = Identity(allocate(machine, size_of(Identity)))
    identity.index = cluster.index
    fill_bytes(ClusterState.of(cluster).map_acquires, 0, 8 * 64)
    for index in range(machine.cluster_blocks * machine.block_warps):
        state = WarpState.of(cluster.warps[index])
        if state.has_releases:
            fill_bytes(state.releases, 0, 8 * 32 * KNOWS_WORDS)
        state.time, state.converged, state.has_releases = 1, 0, False
        state.tensor_waits[0] = state.tensor_waits[1] = 0
        set_view(cluster.warps[index], ALL, detector.empty_clock)


@RACES.on(events.cluster_ended)
def _ended(cluster: Cluster) -> None:
    identity = ClusterState.of(cluster).identity
    identity.is_closed = not identity.has_released


@RACES.on(events.released, events.copies_arrived)
def _released(warp: Warp, lanes: int, point: SyncPoint) -> None:
    publish(warp, lanes, point)


@RACES.on(events.acquired)
def _acquired(warp: Warp, lanes: int, point: SyncPoint) -> None:
    learn(warp, lanes, point)


@RACES.on(events.arrived_relaxed)
def _arrived_relaxed(warp: Warp, lanes: int, point: SyncPoint, scope: Scope) -> None:
    state = PointState.of(point)
    for lane in each_lane(lanes if WarpState.of(warp).has_releases else 0):
        state.has_releases, fenced = True, Release(releases_of(warp, lane)[Knows.FENCED + scope])
        add_releases(warp.machine, state.releases, Knows.ACQUIRED, fenced)


@RACES.on(events.waited_relaxed)
def _waited_relaxed(warp: Warp, lanes: int, point: SyncPoint) -> None:
    state = PointState.of(point)
    node = Release(state.releases[Knows.ACQUIRED])
    if state.clock:
        node = new_node(warp, node, state.clock)
    for lane in each_lane(lanes):
        WarpState.of(warp).has_releases = True
        add_releases(warp.machine, releases_of(warp, lane), Knows.OBSERVED, node)


@RACES.on(events.point_cleared)
def _cleared(point: SyncPoint) -> None:
    clear_point(point)


@RACES.on(events.point_merged)
def _merged(point: SyncPoint, source: SyncPoint) -> None:
    merge_point(point, source)


@RACES.on(events.fenced)
def _fenced(warp: Warp, lanes: int, mode: Mode, scope: Scope, only_shared: bool) -> None:
    fence(warp, lanes, mode, scope, only_shared)


@RACES.on(events.barrier_completed)
def _passed_barrier(block: Block, barrier: Barrier) -> None:
    for index in each_lane(barrier.waiting):
        adopt(block.warps[index], block.warps[index].alive, barrier.point)


@routine
def _synchronize(warp: Warp, lanes: int) -> None:
    point = warp.machine.point
    publish(warp, lanes, point)
    adopt(warp, lanes, point)
    clear_point(point)


@RACES.on(events.lanes_synchronized)
def _passed_syncwarp(warp: Warp, lanes: int) -> None:
    _synchronize(warp, lanes)


@RACES.on(events.warp_converged)
def _converged(warp: Warp, is_aligned: bool) -> None:
    if is_aligned:
        _synchronize(warp, warp.alive)
    else:
        WarpState.of(warp).converged = WarpState.of(warp).time
        tick(warp)


@RACES.on(events.lane_broadcast)
def _broadcast(warp: Warp, lane: int, source: int) -> None:
    """One lane polls a flag, and tells the rest. They still need an acquire of their own."""
    for index in range(Knows.FENCED if WarpState.of(warp).has_releases and lane != source else 0):
        if index != Knows.PROXIED:
            known = Release(releases_of(warp, source)[index])
            to = max(index, Knows.OBSERVED)
            add_releases(warp.machine, releases_of(warp, lane), to, known)


@RACES.on(events.task_ended)
def _task_ended(task: Task, lanes: int, reads_only: bool, barrier: MBarrier) -> None:
    if barrier:
        settle(task, lanes, False, agent_of(barrier), barrier.phases + 1)
    else:
        settle(task, lanes, reads_only, 0, WarpState.of(task.warp).time)


@RACES.on(events.unit_waited)
def _unit_waited(warp: Warp, lanes: int, unit: int, time: int) -> None:
    learn_time(warp, lanes, Detector.of(warp.machine).threads + unit - 1, time)


@RACES.on(events.unit_committed)
def _unit_committed(point: SyncPoint, unit: int, time: int) -> None:
    set_time(point, Detector.of(point.machine).threads + unit - 1, time)
