"""An mbarrier is an agent whose time is its phase. Its initialization must precede every use."""

from gputool_core.emulator.checks.races.clocks import merge_point, set_time, view_of
from gputool_core.emulator.checks.races.records import RACES, Detector, WarpState, times_of
from gputool_core.emulator.ir.ops import Op
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.faults import Cause, report
from gputool_core.emulator.machine.observers import State
from gputool_core.emulator.machine.state import MOST_MBARRIERS, MBarrier, Warp

_UNORDERED_INIT = Cause(
    "race",
    "{op} uses the mbarrier at {address:address}, but nothing orders {other_op} at {other} "
    "before it",
    "put a barrier after the initialization: a cluster barrier, if peers use it",
)


class _Initialization(State, on=MBarrier):
    op: int
    thread: int
    time: int
    generation: int


def agent_of(barrier: MBarrier) -> int:
    first = Detector.of(barrier.machine).first_mbarrier
    return first + barrier.block.rank * MOST_MBARRIERS + barrier.number


@RACES.on(events.mbarrier_initialized)
def _initialized(warp: Warp, op: Op, lane: int, barrier: MBarrier) -> None:
    init = _Initialization.of(barrier)
    init.op, init.thread, init.time = op.index, warp.first_thread + lane, WarpState.of(warp).time
    init.generation = warp.cluster_generations[lane]


@RACES.on(events.mbarrier_used)
def _used(warp: Warp, op: Op, lane: int, barrier: MBarrier) -> None:
    init = _Initialization.of(barrier)
    # A relaxed cluster barrier orders nothing else, but CUTLASS shows new mbarriers with one.
    if init.generation < warp.block.generation or init.thread == warp.first_thread + lane:
        return
    if times_of(view_of(warp, lane).clock)[init.thread] < init.time:
        report(warp, op, 1 << lane, _UNORDERED_INIT(other=init.op, address=barrier.place))


@RACES.on(events.phase_completed)
def _completed(barrier: MBarrier) -> None:
    set_time(barrier.arriving, agent_of(barrier), barrier.phases)
    merge_point(barrier.completed, barrier.arriving)
