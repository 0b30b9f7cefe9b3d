"""Finds warps that meet at different `__syncthreads`, and threads that skip one and work on.

Algorithm: it compares the ops by which warps arrive. Kernels whose warps have roles do that, and a
GPU only counts arrivals, so it is an error only once the warps prove to pass different numbers of
barriers. It cannot see a skipped barrier if the threads that skip it store nothing.
"""

from typing import cast

from gputool_core.emulator.ir.ops import Op, Space
from gputool_core.emulator.ir.program import Feature
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.barriers import BlockBarrier
from gputool_core.emulator.machine.faults import Cause, Level, report
from gputool_core.emulator.machine.observers import Observer, State
from gputool_core.emulator.machine.state import Access, Barrier, Block, Warp
from gputool_core.emulator.machine.wording import Case, flow_of, source_line
from gputool_core.emulator.native.lanes import ALL, first

CHECK = Observer(lambda program: program.features & Feature.BARRIERS)


def _are_two_statements(case: Case) -> bool:
    """The compiler may have made two copies of one barrier."""
    own, other = (list(map(source_line, case.wording.chain(op))) for op in (case.op, case.other))
    return own != other


def _work_follows_barrier(case: Case) -> bool:
    return case.other in flow_of(case.wording.program).reachable(case.op)


_APART: Cause = Cause(
    "barrier-misuse",
    "some warps wait at this {op}, and others at the one at {other}",
    "make every warp reach the same barrier, or use barrier.sync, which allows this",
    Level.WARNING,
    review=lambda case: _APART if _are_two_statements(case) else None,
    priority=1,
)
_SKIPPED: Cause = Cause(
    "barrier-misuse",
    "some threads skip this {op}, and go on to {other_op} at {other} while the others wait",
    "make every thread of the block reach it equally often",
    Level.WARNING,
    review=lambda case: _SKIPPED if _work_follows_barrier(case) else None,
    priority=1,
    merges_by=lambda case: source_line(case.chains[0][0]),
)
_OUT_OF_STEP: Cause = Cause(
    "barrier-misuse",
    "some warps wait at this {op}, and others at the one at {other}; they pass different numbers "
    "of barriers",
    "take the barrier out of the branch or loop that only some warps run",
    review=lambda case: _OUT_OF_STEP if _are_two_statements(case) else None,
    priority=2,
    replaces=[_APART, _SKIPPED],
)


class _Meetings(State, on=Block):
    live_when_apart: int  # The warps, when some first arrived by different ops.
    warp_apart: Warp
    op_apart: Op
    other_apart: int
    last_work: int  # The latest op, plus one, by which threads that have since exited stored.


class _Work(State, on=Warp):
    store: int  # The latest, plus one.
    lanes: int


@CHECK.on(events.block_started)
def _started(block: Block) -> None:
    meetings = _Meetings.of(block)
    meetings.live_when_apart = meetings.last_work = 0


@CHECK.on(events.writing)
def _wrote(access: Access) -> None:
    if access.region.space != Space.LOCAL:
        work = _Work.of(access.warp)
        work.store, work.lanes = access.op.index + 1, access.lanes


@CHECK.on(events.threads_exiting)
def _exiting(warp: Warp, op: Op, lanes: int) -> None:
    work, meetings = _Work.of(warp), _Meetings.of(warp.block)
    if work.lanes & lanes:
        meetings.last_work, work.lanes = max(meetings.last_work, work.store), work.lanes & ~lanes


@CHECK.on(events.barrier_differs)
def _differs(warp: Warp, op: Op, barrier: Barrier) -> None:
    are_aligned = cast(BlockBarrier, op).is_aligned and cast(BlockBarrier, barrier.op).is_aligned
    if are_aligned and not barrier.expected:
        report(warp, op, warp.alive, _APART(other=barrier.op.index))
        meetings = _Meetings.of(warp.block)
        if not meetings.live_when_apart:
            meetings.live_when_apart, meetings.warp_apart = warp.block.live_warps, warp
            meetings.op_apart, meetings.other_apart = op, barrier.op.index


@CHECK.on(events.barrier_completed)
def _completed(block: Block, barrier: Barrier) -> None:
    meetings = _Meetings.of(block)
    if barrier.expected or not meetings.last_work | meetings.live_when_apart:
        return
    if meetings.live_when_apart & ~block.live_warps:
        report(
            meetings.warp_apart, meetings.op_apart, ALL, _OUT_OF_STEP(other=meetings.other_apart)
        )
        meetings.live_when_apart = 0
    if meetings.last_work - 1 > barrier.op.index and cast(BlockBarrier, barrier.op).is_aligned:
        warp = block.warps[first(barrier.arrived)]
        report(warp, barrier.op, warp.alive, _SKIPPED(other=meetings.last_work - 1))
    meetings.last_work = 0
