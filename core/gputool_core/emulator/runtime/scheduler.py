"""Runs warps in turns, starts clusters, and notices when nothing can ever happen again."""

from gputool_core.emulator.native.lanes import ALL, count, each_lane, fill, fill_bytes, nonzero
from gputool_core.emulator.native.routines import helper, invoke, routine
from gputool_core.emulator.native.structs import I64, fields_of, size_of
from gputool_core.emulator.runtime.clocks import clear_clock
from gputool_core.emulator.runtime.divergence import choose_lanes, gather_warp
from gputool_core.emulator.runtime.heap import allocate
from gputool_core.emulator.runtime.races import clear_line
from gputool_core.emulator.runtime.rows import row
from gputool_core.emulator.runtime.shadows import watch
from gputool_core.emulator.runtime.state import (
    BRANCHES,
    COMPUTES,
    DEADLOCKED,
    FINISHED,
    IDLE,
    NEEDS_CLUSTER,
    NEEDS_WARP,
    ROW_BYTES,
    RUNNING,
    STACK_POINTER,
    Block,
    Cluster,
    Identity,
    Machine,
    Warp,
)
from gputool_core.emulator.runtime.tasks import finish_due_tasks, random_bits
from gputool_core.jit.intrinsics import copy, wrapping_mul

_IDENTITY_BYTES = size_of(Identity)
_WARP_BYTES, _WARP_START = size_of(Warp), fields_of(Warp)["alive"].offset
_FEWEST_QUIET_ROUNDS = 8
_LONGEST_CYCLE = 48  # Rounds.
_MIX = 0x2545F4914F6CDD1D


@routine
def run_warp(warp: Warp) -> None:
    """Run until the warp blocks, or gives up its turn at the end of a loop."""
    machine, frame = warp.machine, warp.frame
    ops = machine.ops
    warp.changes_seen = machine.changes
    while warp.ready and warp.fuel > 0 and machine.status == RUNNING:
        pc = choose_lanes(warp)
        active = warp.active
        threads = count(active)
        while pc < warp.limit:
            op = ops[pc]
            op.executed += threads
            pc += 1
            lanes, flags = active, op.flags
            if op.guard:
                lanes &= nonzero(row(warp, op.guard)) ^ op.negation
            if flags & NEEDS_WARP and lanes and lanes != warp.alive:
                lanes = gather_warp(warp, op, lanes)
            if warp.is_watched:
                watch(warp, op, lanes)
            if not lanes:
                continue
            if flags & COMPUTES:
                invoke(op.handler, frame, op.operands, lanes)
            elif flags & BRANCHES and lanes == active and op.target >= pc:
                pc = op.target
            else:
                machine.ran_by[32 * op.index + warp.index] |= lanes
                invoke(op.handler, warp, op, lanes)
                if machine.status != RUNNING:
                    break
        fill(warp.pcs, warp.active, pc)


@routine
def _start_warp(warp: Warp) -> None:
    machine, frame = warp.machine, warp.frame
    watched_bytes = machine.frame_bytes if warp.is_watched else 0
    fill_bytes(frame - machine.frame_bytes, 0, machine.frame_bytes + watched_bytes)
    fill_bytes(warp.mma_groups, 0, watched_bytes >> 5)
    fill_bytes(warp.address + _WARP_START, 0, _WARP_BYTES - _WARP_START)
    threads = min(machine.block_threads - 32 * warp.index, 32)
    warp.alive = warp.ready = (1 << threads) - 1
    warp.time, warp.registers = 1, machine.registers
    fill(warp.pcs, ALL, machine.entry)
    fill(row(warp, STACK_POINTER), ALL, machine.kernel_frame)
    for lane in each_lane(ALL if machine.kernel_frame else 0):
        stack = warp.local.shadow + warp.local.start + lane * machine.stack_bytes
        fill_bytes(stack, 0xFF, machine.kernel_frame)
    pair = machine.thread_rows
    while pair[0]:
        copy(frame + pair[0], pair[1] + ROW_BYTES * warp.index, ROW_BYTES)
        pair = I64(pair.address + 16)
    pair = machine.block_rows
    while pair[0]:
        fill(frame + pair[0], ALL, warp.block.ids[pair[1]])
        pair = I64(pair.address + 16)
    view = warp.views
    if view:
        fill_bytes(view.times, 0, 4 * machine.clock_words)
        view.lanes = ALL
        while view.next:
            view = view.next
            view.lanes = 0


@routine
def _start_block(machine: Machine, block: Block, cluster_index: int) -> None:
    rank, rest, place, stride = block.rank, cluster_index, 0, 1
    for axis in range(3):
        size = machine.cluster_shape[axis]
        block.ids[3 + axis], block.ids[6 + axis] = rest % machine.grid[axis], rank % size
        block.ids[axis] = block.ids[3 + axis] * size + block.ids[6 + axis]
        place += block.ids[axis] * stride
        rest, rank, stride = (
            rest // machine.grid[axis],
            rank // size,
            stride * machine.grid[axis] * size,
        )
    block.index, block.ids[11] = place, place % machine.sm_count
    block.live_warps = (1 << machine.block_warps) - 1
    block.mbarrier_count = block.spare_registers = block.generation = block.live_when_apart = 0
    block.gave_up_permit = False
    if block.has_visitors:
        fill_bytes(block.visitors, 0, 24 * machine.threads)
    block.has_visitors = False
    clear_clock(machine, block.exited)
    for index in range(16):
        block.barriers[index].arrived = 0
    for index in range(machine.shared_count):
        region = block.regions[index]
        size = region.end - region.start
        region.unwritten = 0 if region.starts_zeroed else 8 * size
        fill_bytes(region.data + region.start, 0, size)
        fill_bytes(region.shadow + region.start, 0 if region.starts_zeroed else 0xFF, size)
        for line in range(region.start >> 7, region.end + 127 >> 7 if region.lines else 0):
            clear_line(machine, region.lines[line])
    for index in range(machine.block_warps):
        _start_warp(block.warps[index])


@helper
def _start_cluster(machine: Machine) -> None:
    cluster, index = machine.spare, machine.next_cluster
    machine.spare = cluster.next
    cluster.next, machine.running[0] = Cluster(machine.running[0]), cluster.address
    machine.next_cluster += 1
    machine.running_count += 1
    cluster.identity = Identity(allocate(machine, _IDENTITY_BYTES))
    cluster.identity.index = index
    cluster.random = wrapping_mul(wrapping_mul(machine.seed, _MIX) ^ index + 1, _MIX)
    cluster.live_threads = machine.cluster_blocks * machine.block_threads
    cluster.round = cluster.ticks = cluster.tickets = cluster.arrived = cluster.generation = 0
    clear_clock(machine, cluster.arriving)
    clear_clock(machine, cluster.completed)
    for rank in range(machine.cluster_blocks):
        _start_block(machine, cluster.blocks[rank], index)


@routine
def _run_round(machine: Machine, cluster: Cluster) -> None:
    """Give each warp a turn, in an order that the seed picks. After a pause, go on from there."""
    warps = machine.cluster_blocks * machine.block_warps
    if not cluster.turns_left:
        cluster.round += 1
        cluster.turns_left, cluster.order, cluster.has_run = warps, random_bits(cluster), False
        if cluster.tasks[0]:
            cluster.has_run = True
            finish_due_tasks(cluster)
    while cluster.turns_left and machine.status == RUNNING:
        step = cluster.turns_left if cluster.order & 1 else warps - cluster.turns_left
        warp = cluster.warps[((cluster.order >> 1) + step) % warps]
        if warp.ready:
            if warp.fuel <= 0:
                warp.fuel = 256 + (random_bits(cluster) & 4095)
            cluster.has_run = True
            run_warp(warp)
            if machine.status != RUNNING:
                return
        cluster.turns_left -= 1


@routine
def _state_hash(machine: Machine) -> int:
    digest, cluster = 0, Cluster(machine.running[0])
    while cluster:
        for index in range(machine.cluster_blocks * machine.block_warps):
            warp = cluster.warps[index]
            digest = wrapping_mul(digest ^ warp.ready ^ warp.deferred << 32, _MIX)
            words = I64(warp.frame - machine.frame_bytes)
            for word in range(machine.frame_bytes >> 3 if warp.alive else 0):
                digest = wrapping_mul(digest ^ digest >> 32 ^ words[word], _MIX)
            for lane in each_lane(warp.alive):
                digest = wrapping_mul(digest ^ warp.pcs[lane] ^ warp.call_depths[lane] << 32, _MIX)
        cluster = cluster.next
    return digest


@helper
def _is_repeating(machine: Machine) -> bool:
    """After a round in which no memory changed: whether every lane is back where it once was.

    The state is noted at rounds 8, 16, 32 and so on, and looked for in the rounds just after.
    """
    machine.quiet_rounds += 1
    rounds = machine.quiet_rounds
    if rounds < _FEWEST_QUIET_ROUNDS:
        return False
    if not rounds & rounds - 1:
        machine.quiet_hash, machine.quiet_reads = _state_hash(machine), machine.global_reads
        machine.quiet_since = rounds
        return False
    return rounds - machine.quiet_since <= _LONGEST_CYCLE and (
        _state_hash(machine) == machine.quiet_hash
    )


@helper
def _judge_progress(machine: Machine) -> None:
    """Start more clusters if those that run may be waiting for them, or else find the hang."""
    if machine.changes != machine.changes_before:
        machine.quiet_rounds, machine.rotates = 0, False
    elif _is_repeating(machine):
        machine.quiet_rounds = 0
        can_start = machine.next_cluster < machine.end_cluster
        if not machine.rotates:  # Some lanes may not have had a turn.
            machine.rotates = True
        elif machine.global_reads == machine.quiet_reads:
            machine.status = DEADLOCKED
        elif can_start and machine.wanted_clusters < machine.most_clusters:
            machine.wanted_clusters *= 2
        else:
            machine.status = IDLE if machine.has_host else DEADLOCKED
    machine.changes_before = machine.changes
    machine.rounds += 1
    # A wait that counts its tries never repeats a state.
    if machine.polls and not machine.rounds & 63:
        machine.wanted_clusters = max(machine.wanted_clusters, 2 * machine.running_count)
    machine.polls = 0


@routine
def run_machine(machine: Machine) -> None:
    """Run until `status` or `must_stop` says otherwise. Stopping never changes the schedule."""
    while machine.status == RUNNING and not machine.must_stop:
        if not machine.link:
            wanted = min(machine.wanted_clusters, machine.most_clusters)
            if machine.running_count < wanted and machine.next_cluster < machine.end_cluster:
                if machine.spare:
                    _start_cluster(machine)
                else:
                    machine.status = NEEDS_CLUSTER
                continue
            if not machine.running_count:
                machine.status = FINISHED
            machine.link = machine.running
        cluster = Cluster(machine.link[0])
        if not cluster:
            machine.link = I64(0)
            if machine.running_count:
                _judge_progress(machine)
            continue
        _run_round(machine, cluster)
        if cluster.turns_left:
            continue
        if not cluster.live_threads and not cluster.tasks[0]:
            cluster.identity.is_closed = not cluster.identity.has_released
            machine.link[0] = cluster.next.address
            cluster.next, machine.spare = machine.spare, cluster
            machine.running_count -= 1
            machine.finished += 1
        elif cluster.has_run:
            machine.changes += cluster.tasks[0] != 0
            machine.link = I64(cluster.address)
        else:
            machine.status = DEADLOCKED
