"""Moves a warp's lanes apart, blocks them, and lets them go on.

Every lane has its own program counter. The ready lanes with the lowest run first, which rejoins
them, as the program is laid out with each block after those that lead to it.
"""

from gputool_core.emulator.ir.ops import Branch, Op
from gputool_core.emulator.machine.arena import stop
from gputool_core.emulator.machine.counting import count_again, count_entry, count_exit
from gputool_core.emulator.machine.progress import note_progress
from gputool_core.emulator.machine.state import Cluster, Status, Warp
from gputool_core.emulator.native.lanes import (
    count,
    equal_to,
    fill,
    first,
    increment,
    lowest,
    splat,
)
from gputool_core.emulator.native.routines import routine

_IDLE_POLLS_TO_DEFER = 4
_TURNS_TO_DEFER = 256
_NO_LIMIT = 1 << 32


def set_pcs(warp: Warp, lanes: int, pc: int) -> None:
    if lanes == warp.alive:
        splat(pc).store(warp.pcs)
    else:
        fill(warp.pcs, lanes, pc)
    warp.together, warp.together_pc = lanes, pc


def jump(warp: Warp, lanes: int, target: int) -> None:
    set_pcs(warp, lanes, target)
    warp.active &= ~lanes
    warp.limit = 0


def suspend(warp: Warp, op: Op, lanes: int) -> None:
    """Block lanes at `op`, until `resume` takes them past it."""
    jump(warp, lanes, op.index)
    warp.ready &= ~lanes


def resume(warp: Warp, lanes: int) -> None:
    if lanes == warp.together:
        set_pcs(warp, lanes, warp.together_pc + 1)
    else:
        increment(warp.pcs, lanes)
        warp.together = 0
    warp.ready |= lanes
    warp.limit = 0


@routine
def retry_later(warp: Warp, op: Op, lanes: int) -> None:
    """Block lanes until `wake` has them run `op` again."""
    suspend(warp, op, lanes)
    warp.retrying |= lanes
    count_again(warp.machine, op, -count(lanes))


def ask_python(warp: Warp, op: Op, lanes: int, argument: int) -> None:
    """Have Python call `op.serve`, and then these lanes run `op` again."""
    machine = warp.machine
    machine.request_op, machine.request = op.index, argument
    stop(machine, Status.NEEDS_PYTHON)
    jump(warp, lanes, op.index)
    count_again(machine, op, -count(lanes))


def wake(warp: Warp) -> None:
    warp.ready |= warp.retrying
    warp.meeting &= ~warp.retrying
    warp.retrying = warp.limit = 0


@routine
def wake_cluster(cluster: Cluster) -> None:
    machine = cluster.machine
    note_progress(machine)
    for index in range(machine.cluster_blocks * machine.block_warps):
        wake(cluster.warps[index])


@routine
def gather_warp(warp: Warp, op: Op, lanes: int) -> int:
    """Return the whole warp, made active, if `lanes` are the last to come to `op`; else 0."""
    waiting = warp.retrying & equal_to(warp.pcs, op.index)
    if lanes | waiting != warp.alive:
        retry_later(warp, op, lanes)
        return 0
    count_again(warp.machine, op, count(waiting))
    warp.retrying = warp.limit = 0
    warp.ready = warp.active = warp.alive
    return warp.alive


def choose_lanes(warp: Warp) -> int:
    """Make the next lanes active, and return their op's index. Some lane is ready."""
    ready = warp.ready
    pc = warp.together_pc if ready == warp.together else warp.pcs[first(ready)]
    if ready == warp.together or not ready & ~equal_to(warp.pcs, pc):
        warp.active, warp.limit = ready, _NO_LIMIT
        warp.deferred &= ~ready if ready & ~warp.deferred else 0
        return pc
    candidates = ready & ~warp.deferred
    if not candidates:
        warp.deferred, candidates = 0, ready
    pc = lowest(warp.pcs, candidates)
    warp.active = equal_to(warp.pcs, pc) & ready
    warp.deferred &= ~warp.active
    warp.limit = lowest(warp.pcs, candidates & ~warp.active)
    return pc


def goes_on(warp: Warp, pc: int) -> bool:
    """The active lanes have come to `pc`. Do as `choose_lanes` would, if that is to run them on."""
    others = warp.ready & ~warp.active
    if not others or others != warp.together or warp.deferred or pc > warp.together_pc:
        return False
    if pc == warp.together_pc:
        warp.active, warp.limit = warp.ready, _NO_LIMIT
    else:
        warp.limit = warp.together_pc
    return True


def give_way(warp: Warp, lanes: int) -> None:
    """End the warp's turn, and let its other lanes run before these do again."""
    warp.deferred |= lanes
    warp.fuel = warp.limit = warp.divergent_turns = 0


@routine
def end_of_loop(warp: Warp, length: int, lanes: int) -> None:
    """A warp gives up its turn here: when it has had its share, or has polled in vain."""
    machine = warp.machine
    is_idle = warp.has_polled and machine.changes == warp.changes_seen
    warp.has_polled, warp.changes_seen = False, machine.changes
    warp.idle_polls = warp.idle_polls + 1 if is_idle else 0
    warp.fuel -= length
    if is_idle or warp.fuel <= 0:
        warp.fuel = 0
        machine.schedule.polls += is_idle and not warp.polled_mbarrier
        warp.divergent_turns = warp.divergent_turns + 1 if warp.ready != lanes else 0
        # These lanes may be waiting for the others, which would like to wait for them to rejoin.
        is_stuck = warp.idle_polls >= _IDLE_POLLS_TO_DEFER or warp.divergent_turns > _TURNS_TO_DEFER
        if is_stuck or machine.schedule.rotates:
            give_way(warp, lanes)


def branches_at_once(warp: Warp, index: int, target: int, threads: int) -> bool:
    """All active lanes take the branch at `index`. Return whether they stay the ones to run."""
    machine = warp.machine
    if target <= index:
        if warp.has_polled or warp.deferred or warp.fuel <= index + 1 - target:
            return False
        warp.fuel -= index + 1 - target
        warp.idle_polls, warp.changes_seen = 0, machine.changes
    count_exit(machine, index + 1, threads)
    count_entry(machine, target, threads)
    return True


@routine
def branch_apart(warp: Warp, op: Branch, lanes: int) -> None:
    jump(warp, lanes, op.target)
    if op.target <= op.index:
        end_of_loop(warp, op.index + 1 - op.target, lanes)
