"""Asynchronous work: it is issued by an op, and done when a wait or the schedule says."""

from gputool_core.emulator.ir.ops import Mode
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.arena import allocate
from gputool_core.emulator.machine.progress import note_progress
from gputool_core.emulator.machine.state import AsyncEffect, Cluster, MBarrier, Task, Warp
from gputool_core.emulator.native.lanes import copy_lanes
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64, U32, size_of

_MOST_DELAY = 7  # Rounds of the scheduler.


def random_bits(cluster: Cluster) -> int:
    """24 bits of Knuth's MMIX generator. Each cluster has its own, so cores change nothing."""
    cluster.random = cluster.random * 6364136223846793005 ^ 1442695040888963407
    return cluster.random >> 40 & 0xFFFFFF


@routine
def new_task(warp: Warp, op: AsyncEffect, lanes: int) -> Task:
    machine = warp.machine
    task = machine.spare_tasks
    if task:
        machine.spare_tasks = task.next
    else:
        task = Task(allocate(machine, size_of(Task)))
        task.machine = task.point.machine = machine
    warp.cluster.tickets += 1
    task.next, task.op, task.warp, task.lanes, task.moved = Task(0), op, warp, lanes, 0
    task.ticket, task.is_ordered = warp.cluster.tickets, False
    note_progress(machine)
    return task


def _append(link: I64, task: Task) -> None:
    while link[0]:
        link = I64(link[0])
    link[0] = task.address


def _free(link: I64, task: Task) -> None:
    """Take `task` out of the list in which `link` points to it."""
    link[0] = task.next.address
    task.next, task.machine.spare_tasks = task.machine.spare_tasks, task


@routine
def schedule(task: Task) -> None:
    """Let it end some rounds from now."""
    cluster = task.warp.cluster
    task.due = cluster.round + 1 + (random_bits(cluster) & _MOST_DELAY)
    _append(cluster.tasks, task)


@routine
def finish_due_tasks(cluster: Cluster) -> None:
    link, is_held = cluster.tasks, False
    while link[0]:
        task = Task(link[0])
        if task.due > cluster.round or (is_held and task.is_ordered):
            is_held |= task.is_ordered
            link = I64(task.address)
        else:
            task.op.finish(task, task.lanes)
            note_progress(cluster.machine)
            _free(link, task)


def commit_counts(warp: Warp, mode: int) -> U32:
    """How many groups each lane has committed: of bulk copies, or else of `cp.async`."""
    return warp.commits.at(32 if mode & Mode.ASYNC_PROXY else 0)


@routine
def add_to_group(task: Task) -> None:
    """Let it end as late as it may: in the wait that covers it."""
    copy_lanes(task.groups, task.lanes, commit_counts(task.warp, task.op.mode))
    _append(task.warp.tasks, task)


@routine
def finish_in_group(link: I64, task: Task, lanes: int, reads_only: bool) -> bool:
    """End a task for some lanes, which then know that. Return whether it is gone."""
    if lanes & ~task.moved:
        task.op.finish(task, lanes & ~task.moved)
        task.moved |= lanes
        note_progress(task.machine)
    events.task_ended(task, lanes, reads_only, MBarrier(0))
    if not reads_only:
        task.lanes &= ~lanes
    if task.lanes:
        return False
    _free(link, task)
    return True


@routine
def finish_unwaited(warp: Warp) -> None:
    """At the end of a block. Nothing is ordered after these."""
    while warp.tasks[0]:
        task = Task(warp.tasks[0])
        if task.lanes & ~task.moved:
            task.op.finish(task, task.lanes & ~task.moved)
        _free(warp.tasks, task)
