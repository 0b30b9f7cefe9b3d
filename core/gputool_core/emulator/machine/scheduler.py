"""Runs warps in turns, op by op or through compiled code. Both give the same schedule."""

from typing import cast

from gputool_core.emulator.ir.ops import Branch, Compute, Op, OpKind, Trait
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.clusters import add_cluster, start_cluster
from gputool_core.emulator.machine.counting import count_entry, count_exit
from gputool_core.emulator.machine.divergence import (
    branch_apart,
    branches_at_once,
    choose_lanes,
    gather_warp,
    goes_on,
    set_pcs,
)
from gputool_core.emulator.machine.progress import judge_progress, note_progress
from gputool_core.emulator.machine.registers import has_marked_operand, row, set_written
from gputool_core.emulator.machine.state import Cluster, Effect, Machine, Status, Warp
from gputool_core.emulator.machine.tasks import finish_due_tasks, random_bits
from gputool_core.emulator.native.lanes import count, nonzero
from gputool_core.emulator.native.routines import invoke, routine
from gputool_core.emulator.native.structs import I64
from gputool_core.emulator.native.system import nanoseconds

_FEWEST_OPS_A_TURN = 256
_ROUNDS_BETWEEN_CLOCKS = 16


@routine
def tell_of_marks(warp: Warp, op: Op, lanes: int) -> int:
    """Before an op of a warp that has marked registers. Return the lanes that are still to run."""
    if op.traits & Trait.NO_WORK or not has_marked_operand(warp, op):
        return lanes
    events.marked_operands(warp, op, lanes)
    if op.kind == OpKind.EFFECT and not op.traits & Trait.SETS_SHADOWS:
        for result in op.results:
            set_written(warp, result, lanes)
    return lanes & warp.active


def _step(warp: Warp, op: Op, active: int) -> int:
    """Run one op, and return the index of the active lanes' next."""
    lanes = active
    if op.guard:
        lanes &= nonzero(row(warp, op.guard)) ^ op.guard_negation
    if op.traits & Trait.NEEDS_WARP and lanes and lanes != warp.alive:
        lanes = gather_warp(warp, op, lanes)
    if warp.marked_count:
        lanes = tell_of_marks(warp, op, lanes)
    if not lanes or op.traits & Trait.NO_WORK:
        return op.index + 1
    if op.kind == OpKind.COMPUTE:
        invoke(cast(Compute, op).code, warp.frame, warp.constants, op.results, op.data, lanes)
    elif op.kind == OpKind.EFFECT:
        cast(Effect, op).run(warp, lanes)
    else:
        branch = cast(Branch, op)
        if lanes == active and branches_at_once(warp, op.index, branch.target, count(active)):
            return branch.target
        branch_apart(warp, branch, lanes)
    return op.index + 1


def _run_lanes(machine: Machine, warp: Warp, pc: int) -> int:
    """Run the active lanes up to the warp's limit, and return where they have come to."""
    ops, compiled, active = machine.ops, machine.compiled, warp.active
    count_entry(machine, pc, count(active))
    while pc < warp.limit:
        if compiled[pc]:
            pc = invoke(compiled[pc], warp, pc, active)
            if pc >= 0:
                continue
            pc = ~pc  # It has left this op to be interpreted.
        if pc < warp.limit:
            pc = _step(warp, ops[pc], active)
    count_exit(machine, pc, count(active))
    return pc


def _run_warp(machine: Machine, warp: Warp) -> None:
    """Run until the warp blocks, or gives up its turn at the end of a loop."""
    machine.warp, warp.changes_seen, pc = warp, machine.changes, choose_lanes(warp)
    while True:
        pc = _run_lanes(machine, warp, pc)
        can_run = warp.ready and warp.fuel > 0 and machine.status == Status.RUNNING
        if warp.active:
            if can_run and goes_on(warp, pc):
                continue
            set_pcs(warp, warp.active, pc)
        if not can_run:
            return
        pc = choose_lanes(warp)


def _run_round(machine: Machine, cluster: Cluster) -> None:
    """Give each warp a turn, in an order that the seed picks. After a pause, go on from there."""
    warps = machine.cluster_blocks * machine.block_warps
    if not cluster.turns_left:
        cluster.round += 1
        cluster.turns_left, cluster.order, cluster.has_run = warps, random_bits(cluster), False
        if cluster.tasks[0]:
            cluster.has_run = True
            finish_due_tasks(cluster)
    start = (cluster.order >> 1) % warps
    while cluster.turns_left and machine.status == Status.RUNNING:
        index = start + (cluster.turns_left if cluster.order & 1 else warps - cluster.turns_left)
        warp = cluster.warps[index - warps if index >= warps else index]
        if warp.ready:
            if warp.fuel <= 0:
                warp.fuel = _FEWEST_OPS_A_TURN + (random_bits(cluster) & 4095)
            cluster.has_run = True
            _run_warp(machine, warp)
            if machine.status != Status.RUNNING:
                return
        cluster.turns_left -= 1


def _start_more(machine: Machine) -> bool:
    """Return whether another cluster is wanted, and work toward starting it."""
    schedule = machine.schedule
    has_room = schedule.running_count < min(schedule.wanted, schedule.most)
    if not has_room or schedule.next_cluster >= schedule.end_cluster:
        return False
    if schedule.spare:
        start_cluster(machine)
    elif (
        2 * schedule.running_count * machine.cluster_blocks >= machine.setup.sm_count
        and not schedule.knows_residency
    ):
        machine.status = Status.NEEDS_RESIDENCY  # Finding out takes ptxas, so it is put off.
    else:
        add_cluster(machine)
    return True


def _take_turn(machine: Machine, cluster: Cluster) -> None:
    schedule = machine.schedule
    _run_round(machine, cluster)
    if cluster.turns_left:
        return
    if not cluster.live_threads and not cluster.tasks[0]:
        events.cluster_ended(cluster)
        schedule.turn[0] = cluster.next.address
        cluster.next, schedule.spare = schedule.spare, cluster
        schedule.running_count -= 1
        schedule.finished += 1
    elif cluster.has_run:
        if cluster.tasks[0]:
            note_progress(machine)
        schedule.turn = I64(cluster.address)
    else:
        machine.status = Status.DEADLOCKED


@routine
def run_machine(machine: Machine, deadline: int) -> None:
    """Run until `status` changes, or about until `deadline`. A pause never changes the schedule."""
    schedule, rounds = machine.schedule, 0
    while machine.status == Status.RUNNING:
        if not schedule.turn:
            if _start_more(machine):
                continue
            if not schedule.running_count:
                machine.status = Status.FINISHED
            schedule.turn = schedule.running
        if not schedule.turn[0]:
            schedule.turn = I64(0)
            if schedule.running_count:
                judge_progress(machine)
            continue
        _take_turn(machine, Cluster(schedule.turn[0]))
        rounds += 1
        if not rounds % _ROUNDS_BETWEEN_CLOCKS and nanoseconds() >= deadline:
            return
