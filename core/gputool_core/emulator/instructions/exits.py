"""The end of a thread, and what a block must not leave undone (PTX ISA, section 9.7.12.7)."""

from gputool_core.emulator.instructions.barriers import (
    arrive_as_warp,
    at_cluster_barrier,
    complete_cluster_if_full,
    complete_if_full,
)
from gputool_core.emulator.native.lanes import count
from gputool_core.emulator.native.routines import invoke, routine
from gputool_core.emulator.runtime.clocks import publish
from gputool_core.emulator.runtime.divergence import wake
from gputool_core.emulator.runtime.findings import cause, report
from gputool_core.emulator.runtime.state import ASYNC_PROXY, Block, Op, Task, Warp
from gputool_core.emulator.runtime.tasks import free_task

_EXIT_UNDER_PEER = cause(
    "race",
    "{op} reaches the shared memory of block {0}, which may have exited by then",
    "end the kernel with a cluster barrier",
)
_EXIT_UNDER_STORE = cause(
    "race",
    "the block exits while this {op} may still be reading its shared memory",
    "wait for it with cp.async.bulk.wait_group.read first",
    "warning",
)
_COLUMNS_KEPT = cause(
    "tensor-memory",
    "the block exits without freeing the {0} columns of this {op}",
    "free them with tcgen05.dealloc",
)


@routine
def _end_block(block: Block) -> None:
    machine, cluster = block.warps.machine, block.warps.cluster
    for index in range(machine.block_warps):
        warp = block.warps[index]
        while warp.tasks[0]:
            task = Task(warp.tasks[0])
            if task.lanes & ~task.moved:
                if task.op.access & ASYNC_PROXY:
                    report(warp, task.op, task.lanes, _EXIT_UNDER_STORE, 0, 0)
                invoke(task.op.follow_up, task, task.lanes & ~task.moved)
            free_task(warp.tasks, task)
    for agent in range(machine.threads if block.has_visitors and machine.checks_races else 0):
        time, generation = block.visitors[3 * agent], block.visitors[3 * agent + 2]
        if time > block.exited.times[agent] and generation >= block.generation:
            visitor, index = cluster.warps[agent >> 5], block.visitors[3 * agent + 1]
            report(visitor, machine.ops[index], 1 << (agent & 31), _EXIT_UNDER_PEER, block.index, 0)
    for place in range(32 if block.allocation_op else 0):
        if block.allocations[place]:
            report(block.warps, block.allocation_op, 1, _COLUMNS_KEPT, block.allocations[place], 0)
            block.allocations[place] = 0


@routine
def end_threads(warp: Warp, op: Op, lanes: int) -> None:
    machine, block, cluster = warp.machine, warp.block, warp.cluster
    if machine.has_barriers:
        publish(warp, lanes, block.exited)
    warp.alive &= ~lanes
    warp.ready &= ~lanes
    warp.active &= ~lanes
    wake(warp)
    machine.changes += 1
    cluster.live_threads -= count(lanes)
    if cluster.arrived:
        cluster.arrived -= count(lanes & at_cluster_barrier(warp))
        complete_cluster_if_full(cluster)
    if warp.alive:
        if warp.at_barrier == warp.alive:
            arrive_as_warp(warp)
        return
    block.live_warps &= ~(1 << warp.index)
    for number in range(16 if machine.has_barriers else 0):
        if block.barriers[number].arrived:
            complete_if_full(block, block.barriers[number])
    if not block.live_warps:
        _end_block(block)
