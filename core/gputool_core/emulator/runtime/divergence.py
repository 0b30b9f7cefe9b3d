"""Moves a warp's lanes apart, blocks them, and lets them go on.

Every lane has its own program counter. The ready lanes with the lowest run first, which rejoins
them, as the program is laid out with each block after those that lead to it.
"""

from gputool_core.emulator.native.lanes import count, equal_to, fill, increment, lowest
from gputool_core.emulator.native.routines import helper, routine
from gputool_core.emulator.runtime.state import Cluster, Op, Warp


@helper
def jump(warp: Warp, lanes: int, target: int) -> None:
    fill(warp.pcs, lanes, target)
    warp.active &= ~lanes
    warp.limit = 0


@helper
def suspend(warp: Warp, op: Op, lanes: int) -> None:
    """Block lanes at `op`, until `resume` takes them past it."""
    jump(warp, lanes, op.index)
    warp.ready &= ~lanes


@helper
def resume(warp: Warp, lanes: int) -> None:
    increment(warp.pcs, lanes)
    warp.ready |= lanes
    warp.limit = 0


@routine
def retry_later(warp: Warp, op: Op, lanes: int) -> None:
    """Block lanes until `wake` has them run `op` again."""
    suspend(warp, op, lanes)
    warp.retrying |= lanes
    op.executed -= count(lanes)


@helper
def wake(warp: Warp) -> None:
    warp.ready |= warp.retrying
    warp.meeting &= ~warp.retrying
    warp.retrying = warp.limit = 0


@routine
def wake_cluster(cluster: Cluster) -> None:
    machine = cluster.warps.machine
    machine.changes += 1
    for index in range(machine.cluster_blocks * machine.block_warps):
        wake(cluster.warps[index])


@routine
def gather_warp(warp: Warp, op: Op, lanes: int) -> int:
    """Return the whole warp, made active, if `lanes` are the last to come to `op`; else 0."""
    waiting = warp.retrying & equal_to(warp.pcs, op.index)
    if lanes | waiting != warp.alive:
        retry_later(warp, op, lanes)
        return 0
    op.executed += count(waiting)
    warp.retrying = warp.limit = 0
    warp.ready = warp.active = warp.alive
    return warp.alive


@helper
def choose_lanes(warp: Warp) -> int:
    """Make the next lanes active, and return their op's index. Some lane is ready."""
    candidates = warp.ready & ~warp.deferred
    if not candidates:
        warp.deferred, candidates = 0, warp.ready
    pc = lowest(warp.pcs, candidates)
    warp.active = equal_to(warp.pcs, pc) & warp.ready
    warp.deferred &= ~warp.active
    warp.limit = lowest(warp.pcs, candidates & ~warp.active)
    return pc
