"""Asynchronous work: it is issued by an op, and done when a wait or the schedule says."""

from gputool_core.emulator.native.routines import helper, invoke, routine
from gputool_core.emulator.native.structs import I64, size_of
from gputool_core.emulator.runtime.heap import allocate
from gputool_core.emulator.runtime.state import PENDING, Cluster, Op, Task, Warp
from gputool_core.jit.intrinsics import wrapping_mul

_TASK_BYTES = size_of(Task)
_MOST_DELAY = 7  # Rounds of the scheduler.


@helper
def random_bits(cluster: Cluster) -> int:
    """24 bits of Knuth's MMIX generator. Each cluster has its own, so cores change nothing."""
    cluster.random = wrapping_mul(cluster.random, 6364136223846793005) ^ 1442695040888963407
    return cluster.random >> 40 & 0xFFFFFF


@routine
def new_task(warp: Warp, op: Op, lanes: int) -> Task:
    machine = warp.machine
    task = machine.spare_tasks
    if task:
        machine.spare_tasks = task.next
    else:
        task = Task(allocate(machine, _TASK_BYTES))
    warp.cluster.tickets += 1
    task.next, task.op, task.warp, task.lanes, task.moved = Task(0), op, warp, lanes, 0
    task.ticket, task.is_ordered = warp.cluster.tickets & PENDING - 1, False
    machine.task = task
    machine.changes += 1
    return task


@helper
def append_task(link: I64, task: Task) -> None:
    while link[0]:
        link = I64(link[0])
    link[0] = task.address


@routine
def schedule(task: Task) -> None:
    cluster = task.warp.cluster
    task.due = cluster.round + 1 + (random_bits(cluster) & _MOST_DELAY)
    append_task(cluster.tasks, task)


@routine
def free_task(link: I64, task: Task) -> None:
    """Take `task` out of the list in which `link` points to it."""
    machine = task.warp.machine
    link[0] = task.next.address
    while task.lines:
        entry, task.lines = task.lines, task.lines.next
        entry.next, machine.spare_accesses = machine.spare_accesses, entry
    task.next, machine.spare_tasks = machine.spare_tasks, task


@routine
def finish_due_tasks(cluster: Cluster) -> None:
    link, is_held = cluster.tasks, False
    while link[0]:
        task = Task(link[0])
        if task.due > cluster.round or (is_held and task.is_ordered):
            is_held |= task.is_ordered
            link = I64(task.address)
        else:
            invoke(task.op.follow_up, task, task.lanes)
            task.warp.machine.changes += 1
            free_task(link, task)
