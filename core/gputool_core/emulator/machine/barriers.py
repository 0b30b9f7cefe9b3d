"""Completes the barriers of blocks and clusters, which an arrival or an exit may do."""

from enum import IntEnum, auto
from typing import cast

from gputool_core.emulator.ir.operands import Control, Results
from gputool_core.emulator.ir.ops import Op
from gputool_core.emulator.ir.program import Feature
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.clusters import BARRIERS
from gputool_core.emulator.machine.divergence import resume, suspend, wake, wake_cluster
from gputool_core.emulator.machine.faults import Cause, halt, report
from gputool_core.emulator.machine.progress import note_progress
from gputool_core.emulator.machine.registers import row
from gputool_core.emulator.machine.state import Barrier, Block, Cluster, Effect, Warp
from gputool_core.emulator.machine.tasks import finish_unwaited
from gputool_core.emulator.native.lanes import (
    at_least,
    copy_lanes,
    count,
    each_lane,
    equal_to,
    first,
    splat,
)
from gputool_core.emulator.native.routines import routine

_SPLIT_WARP = Cause(
    "barrier-misuse",
    "some lanes of a warp wait at this {op}, and others at the one at {other}",
    "make every thread of the warp reach the same barrier",
    priority=1,
)
_BAD_OPERANDS = Cause(
    "barrier-misuse",
    "{op} names barrier {number} for {threads} threads",
    "use a barrier from 0 to 15, and a multiple of 32 threads",
)
_ARRIVED_TWICE = Cause(
    "barrier-misuse",
    "a warp comes to barrier {number} again before it has completed",
    "make it wait for the others in between",
    priority=1,
)
_MISMATCH = Cause(
    "barrier-misuse",
    "{op} joins barrier {number} with another thread count or reduction than {other_op} at {other}",
    "give every warp the same",
    priority=1,
)


class BarrierAction(IntEnum):
    SYNC = 0
    ARRIVE = auto()
    POPC = auto()
    AND = auto()
    OR = auto()


class BlockBarrier(Effect):
    """A thread first waits for the rest of its warp, and then the warp arrives."""

    action: BarrierAction
    is_aligned: bool
    number: Control
    threads: Control  # 0 for all that have not exited.
    vote: Control
    outcome: Results
    is_plain: bool  # It is `__syncthreads`: barrier 0, of all threads, with no vote.

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        suspend(warp, self, lanes)
        if self.is_plain and lanes == warp.alive and _joins_at_once(warp, self):
            return
        copy_lanes(warp.barrier_ids, lanes, row(warp, self.number))
        warp.at_barrier |= lanes
        if warp.at_barrier == warp.alive:
            _arrive(warp, self, lanes == warp.alive)


def _joins_at_once(warp: Warp, op: BlockBarrier) -> bool:
    """The usual case of `_arrive`."""
    block, barrier, bit = warp.block, warp.block.barriers, 1 << warp.index
    if not block.barriers_in_use & 1:
        _open(block, 0, op, 0)
    elif barrier.op != op:
        return False
    splat(0).store(warp.barrier_ids)
    barrier.arrived |= bit
    barrier.waiting |= bit
    events.released(warp, warp.alive, barrier.point)
    if not block.live_warps & ~barrier.arrived:
        _complete(block, 0)
    return True


def _open(block: Block, number: int, op: Op, expected: int) -> None:
    barrier = block.barriers[number]
    block.barriers_in_use |= 1 << number
    barrier.arrived = barrier.waiting = barrier.voters = barrier.votes = 0
    barrier.expected, barrier.op = expected, op
    events.point_cleared(barrier.point)


def _barrier_op(warp: Warp, lane: int) -> BlockBarrier:
    return cast(BlockBarrier, warp.machine.ops[warp.pcs[lane]])


@routine
def _give_outcomes(warp: Warp, barrier: Barrier) -> None:
    for lane in each_lane(warp.alive):
        op, votes = _barrier_op(warp, lane), barrier.votes
        if op.action != BarrierAction.POPC:
            votes = int(votes == barrier.voters if op.action == BarrierAction.AND else votes > 0)
        if len(op.outcome):
            row(warp, op.outcome[0])[lane] = votes


@routine
def _complete(block: Block, number: int) -> None:
    barrier = block.barriers[number]
    if not block.live_warps & ~barrier.arrived:  # It could not end before the others had exited.
        events.point_merged(barrier.point, block.exited)
    events.barrier_completed(block, barrier)
    for index in each_lane(barrier.waiting):
        warp = block.warps[index]
        if len(barrier.op.results):
            _give_outcomes(warp, barrier)
        resume(warp, warp.alive)
    block.barriers_in_use &= ~(1 << number)


def _complete_if_full(block: Block, number: int) -> None:
    """A warp that has exited is not waited for, unless there is a count: a GB300 then hangs."""
    barrier = block.barriers[number]
    if barrier.expected:
        is_full = 32 * count(barrier.arrived) >= barrier.expected
    else:
        is_full = not block.live_warps & ~barrier.arrived
    if is_full:
        _complete(block, number)


def _is_whole(warp: Warp, op: BlockBarrier, number: int, came_together: bool) -> bool:
    apart = warp.alive & ~equal_to(warp.barrier_ids, number)
    if op.is_aligned and not came_together:
        apart |= warp.alive & ~equal_to(warp.pcs, op.index)
    if apart:
        halt(warp, op, warp.alive & ~apart, _SPLIT_WARP(other=warp.pcs[first(apart)]))
    return not apart


def _arrive(warp: Warp, latest: BlockBarrier, came_together: bool) -> None:
    block, lanes, lane = warp.block, warp.alive, first(warp.alive)
    op = latest if came_together else _barrier_op(warp, lane)
    number, expected, warp.at_barrier = warp.barrier_ids[lane], row(warp, op.threads)[lane], 0
    if not _is_whole(warp, op, number, came_together):
        return
    if number >= BARRIERS or expected & 31 or (op.action == BarrierAction.ARRIVE and not expected):
        halt(warp, op, lanes, _BAD_OPERANDS(number=number, threads=expected))
        return
    barrier, bit, everyone = block.barriers[number], 1 << warp.index, 32 * warp.machine.block_warps
    if not block.barriers_in_use >> number & 1:
        _open(block, number, op, expected)
    elif barrier.arrived & bit:
        halt(warp, op, lanes, _ARRIVED_TWICE(number=number))
        return
    is_alike = (expected or everyone) == (barrier.expected or everyone)
    if not is_alike or len(op.outcome) != len(barrier.op.results):
        report(warp, op, lanes, _MISMATCH(other=barrier.op.index, number=number))
    elif op != barrier.op:
        events.barrier_differs(warp, op, barrier)
    for voter in each_lane(lanes if len(op.outcome) else 0):
        barrier.voters += 1
        barrier.votes += row(warp, _barrier_op(warp, voter).vote)[voter] != 0
    barrier.arrived |= bit
    events.released(warp, lanes, barrier.point)
    if op.action == BarrierAction.ARRIVE:
        resume(warp, lanes)
    else:
        barrier.waiting |= bit
    _complete_if_full(block, number)


@routine
def complete_cluster_if_full(cluster: Cluster) -> None:
    if cluster.arrived and cluster.arrived >= cluster.live_threads:
        cluster.arrived = 0
        cluster.generation += 1
        events.point_merged(cluster.completed, cluster.arriving)
        wake_cluster(cluster)


def at_cluster_barrier(warp: Warp) -> int:
    """The lanes that have arrived in the phase that is under way."""
    return at_least(warp.cluster_generations, warp.cluster.generation + 1)


@routine
def _release_waiters(warp: Warp, lanes: int) -> None:
    """Barriers no longer wait for these lanes, which have exited."""
    block, cluster = warp.block, warp.cluster
    if cluster.arrived:
        cluster.arrived -= count(lanes & at_cluster_barrier(warp))
        complete_cluster_if_full(cluster)
    if warp.alive and warp.at_barrier == warp.alive:
        _arrive(warp, _barrier_op(warp, first(warp.alive)), False)
    for number in each_lane(0 if warp.alive else block.barriers_in_use):
        _complete_if_full(block, number)


def end_threads(warp: Warp, op: Op, lanes: int) -> None:
    machine, block, cluster = warp.machine, warp.block, warp.cluster
    events.threads_exiting(warp, op, lanes)
    if machine.program.features & Feature.BARRIERS or machine.cluster_blocks > 1:
        events.released(warp, lanes, block.exited)
    warp.alive &= ~lanes
    warp.ready &= ~lanes
    warp.active &= ~lanes
    wake(warp)
    note_progress(machine)
    cluster.live_threads -= count(lanes)
    if not warp.alive:
        block.live_warps &= ~(1 << warp.index)
    if cluster.arrived or warp.at_barrier or block.barriers_in_use:
        _release_waiters(warp, lanes)
    if not block.live_warps:
        events.block_ended(block)
        for index in range(machine.block_warps):
            if block.warps[index].tasks[0]:
                finish_unwaited(block.warps[index])
