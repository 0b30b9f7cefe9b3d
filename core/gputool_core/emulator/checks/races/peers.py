"""An access to another block's shared memory or mbarrier must come before that block's exit."""

from gputool_core.emulator.checks.races.records import (
    RACES,
    Detector,
    PointState,
    WarpState,
    times_of,
)
from gputool_core.emulator.ir.ops import Op
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.arena import allocate
from gputool_core.emulator.machine.faults import Cause, report
from gputool_core.emulator.machine.observers import State
from gputool_core.emulator.machine.state import Block, MBarrier, Warp
from gputool_core.emulator.native.lanes import at_least, each_lane
from gputool_core.emulator.native.structs import Struct, size_of
from gputool_core.emulator.native.system import fill_bytes

_MAY_HAVE_EXITED = Cause(
    "race",
    "{op} reaches the shared memory of block {block:block}, which may have exited by then",
    "end the kernel with a cluster barrier",
)


class _Visit(Struct):
    """A thread's latest."""

    op: Op
    time: int
    generation: int
    barrier: MBarrier
    phase: int


class _Visits(State, on=Block):
    by_thread: _Visit


class _Phases(State, on=MBarrier):
    seen: int  # How many its own block has seen end.


@RACES.on(events.peer_accessed)
def _visited(warp: Warp, op: Op, lanes: int, block: Block, barrier: MBarrier) -> None:
    visits = _Visits.of(block)
    if not visits.by_thread:
        size = size_of(_Visit) * Detector.of(warp.machine).threads
        visits.by_thread = _Visit(allocate(warp.machine, size))
    for lane in each_lane(lanes):
        visit = visits.by_thread[warp.first_thread + lane]
        visit.op, visit.time, visit.generation = (
            op,
            WarpState.of(warp).time,
            warp.cluster_generations[lane],
        )
        visit.barrier, visit.phase = barrier, barrier.phases if barrier else 0


@RACES.on(events.mbarrier_initialized)
def _initialized(warp: Warp, op: Op, lane: int, barrier: MBarrier) -> None:
    _Phases.of(barrier).seen = barrier.phases


@RACES.on(events.phase_seen)
def _seen(warp: Warp, barrier: MBarrier) -> None:
    if warp.block == barrier.block:
        _Phases.of(barrier).seen = barrier.phases


def _precedes_exit(block: Block, thread: int, visit: _Visit) -> bool:
    times = times_of(PointState.of(block.exited).clock)
    if visit.generation < block.generation or times[thread] >= visit.time:
        return True
    if not visit.barrier:
        return False
    # FlashAttention 4 orders an arrival only through a later one, which another lane may make.
    return (
        _Phases.of(visit.barrier).seen > visit.phase
        or at_least(times.at(thread & -32), visit.time) != 0
    )


@RACES.on(events.block_ended)
def _ended(block: Block) -> None:
    visits = _Visits.of(block).by_thread
    for thread in range(Detector.of(block.machine).threads if visits else 0):
        visit = visits[thread]
        if visit.op and not _precedes_exit(block, thread, visit):
            fault = _MAY_HAVE_EXITED(block=block.index)
            report(block.cluster.warps[thread >> 5], visit.op, 1 << (thread & 31), fault)
        fill_bytes(visit, 0, size_of(_Visit))
