"""The barriers of a block and of a cluster, and `setmaxnreg` (PTX ISA, 9.7.13.1 and 9.7.13.3)."""

from gputool_core.emulator.native.lanes import (
    ALL,
    at_least,
    copy_lanes,
    count,
    each_lane,
    equal_to,
    fill,
    first,
)
from gputool_core.emulator.native.routines import helper, routine
from gputool_core.emulator.program.decoder import PRED, U32, Decoder, instruction
from gputool_core.emulator.runtime.clocks import add_clock, adopt, clear_clock, learn, publish
from gputool_core.emulator.runtime.divergence import resume, retry_later, suspend, wake_cluster
from gputool_core.emulator.runtime.findings import cause, halt, report, report_pair
from gputool_core.emulator.runtime.rows import control, operand
from gputool_core.emulator.runtime.state import (
    NEEDS_WARP,
    STOPPED,
    Barrier,
    Block,
    Cluster,
    Op,
    Warp,
)

_SYNC, _ARRIVE, _POPC, _AND, _OR = range(5)
_ALIGNED = 8

_SPLIT_WARP = cause(
    "barrier-misuse",
    "some lanes of a warp wait at this {op}, and others at the one at {other}",
    "make every thread of the warp reach the same barrier",
)
# The ISA forbids this, but kernels whose warps have roles do it, and a GPU only counts arrivals.
_WARPS_APART = cause(
    "barrier-misuse",
    "some warps wait at this {op}, and others at the one at {other}",
    "make every warp reach the same barrier, or use barrier.sync, which allows this",
    "warning",
)
_WARPS_OUT_OF_STEP = cause(
    "barrier-misuse",
    "some warps wait at this {op}, and others at the one at {other}; they pass different numbers "
    "of barriers",
    "take the barrier out of the branch or loop that only some warps run",
)
AT_DIFFERENT_BARRIERS = (_WARPS_APART, _WARPS_OUT_OF_STEP)
_BAD_OPERANDS = cause(
    "barrier-misuse",
    "{op} names barrier {0} for {1} threads",
    "use a barrier from 0 to 15, and a multiple of 32 threads",
)
_ARRIVED_TWICE = cause(
    "barrier-misuse",
    "a warp comes to barrier {0} again before it has completed",
    "make it wait for the others in between",
)
_MISMATCH = cause(
    "barrier-misuse",
    "{op} joins barrier {0} with another thread count or reduction than {other_op} at {other}",
    "give every warp the same",
)
_EXITS_COUNTED = cause(
    "barrier-misuse", "warps that have exited count toward a barrier's threads", None, "unconfirmed"
)
_CLUSTER_ORDER = cause(
    "barrier-misuse",
    "{op} is out of turn",
    "let each thread arrive at the cluster's barrier, and then wait, once each",
)
_WRONG_DIRECTION = cause(
    "barrier-misuse",
    "{op} asks for {0} registers when the warp has {1}",
    "use .inc to gain registers, and .dec to give them up",
)


@routine
def _give_results(warp: Warp, barrier: Barrier) -> None:
    for lane in each_lane(warp.alive):
        op, votes = warp.machine.ops[warp.pcs[lane]], barrier.votes
        if op.mode & 7 != _POPC:
            votes = int(votes == barrier.voters if op.mode & 7 == _AND else votes > 0)
        if op.results:
            operand(warp, op, 0)[lane] = votes


@routine
def complete_if_full(block: Block, barrier: Barrier) -> None:
    machine, threads = block.warps.machine, 32 * count(barrier.arrived)
    has_all = not block.live_warps & ~barrier.arrived
    if threads < barrier.expected <= 32 * machine.block_warps and has_all and barrier.waiting:
        report(block.warps[first(barrier.waiting)], barrier.op, 1, _EXITS_COUNTED, 0, 0)
    elif not (threads >= barrier.expected if barrier.expected else has_all):
        return
    if has_all:  # It could not end before the other threads had exited.
        add_clock(machine, barrier.clock, block.exited)
    if block.live_when_apart & ~block.live_warps and not barrier.expected:
        warp = block.warps[block.warp_apart]
        report_pair(warp, block.op_apart, ALL, _WARPS_OUT_OF_STEP, block.other_apart, 0, 0, 0, 0)
        block.live_when_apart = 0
    for index in each_lane(barrier.waiting):
        warp = block.warps[index]
        if barrier.op.mode & 7 >= _POPC:
            _give_results(warp, barrier)
        adopt(warp, warp.alive, barrier.clock)
        resume(warp, warp.alive)
    barrier.arrived = 0


@routine
def _note_apart(block: Block, warp: Warp, op: Op, other: Op) -> None:
    if not block.live_when_apart:
        block.live_when_apart, block.warp_apart = block.live_warps, warp.index
        block.op_apart, block.other_apart = op, other.index


@routine
def arrive_as_warp(warp: Warp) -> None:
    """A thread first waits for the rest of its warp, and then the warp arrives."""
    machine, lanes, lane = warp.machine, warp.alive, first(warp.alive)
    op, number = machine.ops[warp.pcs[lane]], warp.barrier_ids[lane]
    expected, warp.at_barrier = control(warp, op, 1)[lane], 0
    apart = lanes & ~equal_to(warp.barrier_ids, number)
    if op.mode & _ALIGNED:
        apart |= lanes & ~equal_to(warp.pcs, op.index)
    if apart:
        report_pair(warp, op, lanes & ~apart, _SPLIT_WARP, warp.pcs[first(apart)], 0, 0, 0, 0)
        machine.status = STOPPED
        return
    if number >= 16 or expected & 31:
        halt(warp, op, lanes, _BAD_OPERANDS, number, expected)
        return
    barrier, bit = warp.block.barriers[number], 1 << warp.index
    if not barrier.arrived:
        barrier.waiting = barrier.voters = barrier.votes = 0
        barrier.expected, barrier.op = expected, op
        clear_clock(machine, barrier.clock)
    elif barrier.arrived & bit:
        halt(warp, op, lanes, _ARRIVED_TWICE, number, 0)
        return
    everyone = 32 * machine.block_warps
    if (expected or everyone) != (barrier.expected or everyone) or op.results != barrier.op.results:
        report_pair(warp, op, lanes, _MISMATCH, barrier.op.index, number, 0, 0, 0)
    elif op.mode & barrier.op.mode & _ALIGNED and not expected and op.index != barrier.op.index:
        report_pair(warp, op, lanes, _WARPS_APART, barrier.op.index, 0, 0, 0, 0)
        _note_apart(warp.block, warp, op, barrier.op)
    for voter in each_lane(lanes if op.results else 0):
        barrier.voters += 1
        barrier.votes += control(warp, machine.ops[warp.pcs[voter]], 2)[voter] != 0
    barrier.arrived |= bit
    publish(warp, lanes, barrier.clock)
    if op.mode & 7 == _ARRIVE:
        resume(warp, lanes)
    else:
        barrier.waiting |= bit
    complete_if_full(warp.block, barrier)


@routine
def block_barrier(warp: Warp, op: Op, lanes: int) -> None:
    copy_lanes(warp.barrier_ids, lanes, control(warp, op, 0))
    suspend(warp, op, lanes)
    warp.at_barrier |= lanes
    if warp.at_barrier == warp.alive:
        arrive_as_warp(warp)


@instruction("bar", "barrier")
def _barrier(decoder: Decoder) -> None:
    decoder.ignore("cta")
    decoder.scope.features.add("barriers")
    is_aligned = decoder.has("aligned") or decoder.opcode == "bar"
    action, operands = decoder.require("sync", "arrive", "red"), decoder.operands
    results, vote = [], decoder.constant(0).rows
    if action == "red":
        action = decoder.require("popc", "and", "or")
        results = [decoder.result(decoder.operand(0), decoder.type("up", (1, 32))).rows[0]]
        operands, vote = operands[1:-1], decoder.rows(operands[-1:], PRED)
    if not 1 + (action == "arrive") <= len(operands) <= 2:
        decoder.refuse()
    mode = ("sync", "arrive", "popc", "and", "or").index(action) | _ALIGNED * is_aligned
    controls = *decoder.rows((*operands, 0)[:2], U32), *vote
    decoder.emit(block_barrier, results, (), controls, mode=mode)


@routine
def complete_cluster_if_full(cluster: Cluster) -> None:
    if cluster.arrived and cluster.arrived >= cluster.live_threads:
        cluster.arrived = 0
        cluster.generation += 1
        add_clock(cluster.warps.machine, cluster.completed, cluster.arriving)
        wake_cluster(cluster)


@helper
def at_cluster_barrier(warp: Warp) -> int:
    """The lanes that have arrived in the phase that is under way."""
    return at_least(warp.cluster_generations, warp.cluster.generation + 1)


@routine
def _cluster_arrive(warp: Warp, op: Op, lanes: int) -> None:
    cluster = warp.cluster
    if at_cluster_barrier(warp) & lanes:
        halt(warp, op, lanes, _CLUSTER_ORDER, 0, 0)
    fill(warp.cluster_generations, lanes, cluster.generation + 1)
    if op.mode:
        publish(warp, lanes, cluster.arriving)
    cluster.arrived += count(lanes)
    complete_cluster_if_full(cluster)


@routine
def cluster_wait(warp: Warp, op: Op, lanes: int) -> None:
    if equal_to(warp.cluster_generations, 0) & lanes:
        halt(warp, op, lanes, _CLUSTER_ORDER, 0, 0)
    elif at_cluster_barrier(warp) & lanes:
        retry_later(warp, op, lanes)
    else:
        warp.block.generation = warp.cluster.generation
        learn(warp, lanes, warp.cluster.completed)


@instruction("barrier.cluster")
def _cluster_barrier(decoder: Decoder) -> None:
    decoder.ignore("aligned", "release", "acquire")
    if decoder.require("arrive", "wait") == "wait":
        decoder.emit(cluster_wait)
    else:
        decoder.emit(_cluster_arrive, mode=not decoder.has("relaxed"))


@routine
def set_registers(warp: Warp, op: Op, lanes: int) -> None:
    block, wanted = warp.block, op.size - warp.registers
    if not warp.registers:  # Without launch bounds, ptxas ignores the instruction.
        return
    if wanted * op.mode < 0:
        report(warp, op, lanes, _WRONG_DIRECTION, op.size, warp.registers)
    if wanted > block.spare_registers:
        retry_later(warp, op, lanes)
    elif wanted:
        block.spare_registers -= wanted
        warp.registers = op.size
        wake_cluster(warp.cluster)


@instruction("setmaxnreg")
def _set_registers(decoder: Decoder) -> None:
    direction = 1 if decoder.require("inc", "dec") == "inc" else -1
    decoder.ignore("sync", "aligned", "u32")
    if decoder.number(0) not in range(24, 257, 8):
        decoder.refuse("its count must be a multiple of 8 from 24 to 256")
    decoder.emit(set_registers, size=decoder.number(0), mode=direction, flags=NEEDS_WARP)
