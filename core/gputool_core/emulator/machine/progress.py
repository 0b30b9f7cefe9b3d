"""Notices when the clusters that run can never go on: their state repeats while no memory changes.

Then more clusters start, in case these wait for them. If none can, the launch hangs.
"""

from gputool_core.emulator.ir.ops import Op
from gputool_core.emulator.machine.state import Cluster, Machine, MBarrier, Status, Warp
from gputool_core.emulator.native.lanes import each_lane
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64
from gputool_core.emulator.native.system import mixed

_FEWEST_QUIET_ROUNDS = 8
_LONGEST_CYCLE = 48  # Rounds.


def note_progress(machine: Machine) -> None:
    """Something has happened that may end a wait."""
    machine.changes += 1


def note_private_change(warp: Warp) -> None:
    """The same, for what no register shows and no other warp sees: a poll is still in vain."""
    warp.machine.changes += 1
    warp.changes_seen += 1


def may_be_stuck(warp: Warp) -> bool:
    """If not, it does no harm to take any store of its for progress."""
    is_quiet = warp.machine.changes == warp.machine.schedule.changes_before
    return bool(is_quiet or warp.has_polled or warp.idle_polls)


def note_poll(warp: Warp, op: Op, address: int, barrier: MBarrier) -> None:
    warp.has_polled, warp.polled_op = True, op
    warp.polled_address, warp.polled_mbarrier = address, barrier


@routine
def _state_hash(machine: Machine) -> int:
    digest, cluster = 0, Cluster(machine.schedule.running[0])
    size = machine.program.register_bytes
    while cluster:
        for index in range(machine.cluster_blocks * machine.block_warps):
            warp = cluster.warps[index]
            digest = mixed(digest, warp.ready ^ warp.deferred << 32)
            for word in range(size >> 3 if warp.alive else 0):
                digest = mixed(digest, I64(warp.frame - size)[word])
            for lane in each_lane(warp.alive):
                digest = mixed(digest, warp.pcs[lane] ^ warp.call_depths[lane] << 32)
        cluster = cluster.next
    return digest


def _is_repeating(machine: Machine) -> bool:
    """After a round in which no memory changed: whether every lane is back where it once was.

    The state is noted at rounds 8, 16, 32 and so on, and looked for in the rounds just after.
    """
    schedule = machine.schedule
    schedule.quiet_rounds += 1
    rounds = schedule.quiet_rounds
    if rounds < _FEWEST_QUIET_ROUNDS:
        return False
    if not rounds & rounds - 1:
        schedule.quiet_hash, schedule.quiet_since = _state_hash(machine), rounds
        schedule.quiet_reads, schedule.quiet_host_reads = machine.global_reads, machine.host_reads
        return False
    is_recent = rounds - schedule.quiet_since <= _LONGEST_CYCLE
    return is_recent and _state_hash(machine) == schedule.quiet_hash


def judge_progress(machine: Machine) -> None:
    """After each round."""
    schedule = machine.schedule
    if machine.changes != schedule.changes_before:
        schedule.quiet_rounds, schedule.rotates = 0, False
    elif _is_repeating(machine):
        schedule.quiet_rounds = 0
        can_start = schedule.next_cluster < schedule.end_cluster
        if not schedule.rotates:  # Some lanes may not have had a turn.
            schedule.rotates = True
        elif machine.global_reads == schedule.quiet_reads:
            machine.status = Status.DEADLOCKED
        elif can_start and schedule.wanted < schedule.most:
            schedule.wanted *= 2
        else:
            machine.status = Status.IDLE
    schedule.changes_before = machine.changes
    schedule.rounds += 1
    if schedule.polls and not schedule.rounds & 63:  # A wait that counts never repeats a state.
        schedule.wanted = max(schedule.wanted, 2 * schedule.running_count)
    schedule.polls = 0


def polls_the_host(machine: Machine) -> bool:
    """Whether an idle machine waits on memory that the host may change."""
    return machine.host_reads != machine.schedule.quiet_host_reads
