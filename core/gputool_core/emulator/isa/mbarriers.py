"""The mbarrier instructions (PTX ISA, section 9.7.13.15), on the counts of `tma.barrier`.

Scopes are ignored: CUTLASS arrives at a peer's barrier with the default scope, which is the block.
"""

from gputool_core.emulator.ir.operands import SINK, Control, Controls, Result, Results, Rows, Value
from gputool_core.emulator.ir.ops import Op, Scope, Space
from gputool_core.emulator.ir.program import Feature
from gputool_core.emulator.isa.decoder import B64, PRED, U32, Decoder
from gputool_core.emulator.isa.families import instruction
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.arena import stop
from gputool_core.emulator.machine.faults import Cause, halt, report, unsupported
from gputool_core.emulator.machine.progress import note_poll, note_progress
from gputool_core.emulator.machine.regions import locate, region_at, shared_region
from gputool_core.emulator.machine.registers import lane_word, row
from gputool_core.emulator.machine.state import MOST_MBARRIERS, Effect, MBarrier, Status, Warp
from gputool_core.emulator.native.lanes import each_lane, equal_to, fill, first
from gputool_core.emulator.native.routines import routine
from gputool_core.tma.barrier import MAX_COUNT, PENDING, PHASE, has_completed, initialise, update

_NOT_INITIALIZED = Cause(
    "barrier-misuse",
    "{op} uses {address:address}, where no mbarrier is initialized",
    "run mbarrier.init, and then a barrier, before any use",
)
_BAD_COUNT = Cause("barrier-misuse", "{op} is given the count {count:,}", f"use 1 to {MAX_COUNT:,}")
_TOO_MANY_ARRIVALS = Cause(
    "barrier-misuse",
    "{op} brings more arrivals to the mbarrier at {address:address} than the {pending} that are "
    "pending",
    "match the count of mbarrier.init to the arrivals of one phase, and wait before arriving again",
)
_TOO_MANY_BYTES = Cause(
    "barrier-misuse", f"{{op}} takes the byte count at {{address:address}} past {MAX_COUNT:,}"
)
_COMPLETED = Cause("barrier-misuse", "{op} ends the phase of the mbarrier at {address:address}")
_TOO_MANY = unsupported(f"the block has more than {MOST_MBARRIERS} mbarriers")


@routine
def mbarrier_at(warp: Warp, address: int) -> MBarrier:
    """The one that was ever initialized there, or null. The address is in shared memory."""
    block = shared_region(warp, address).block
    for index in range(block.mbarrier_count):
        if block.mbarriers[index].place == address:
            return block.mbarriers[index]
    return MBarrier(0)


@routine
def find_mbarrier(warp: Warp, op: Op, lanes: int, address: int) -> MBarrier:
    """The mbarrier that the lanes may use at `address`. If there is none, the run stops: null."""
    region = region_at(warp, op, address)
    is_whole = region.space == Space.SHARED and region.start <= address <= region.end - 8
    has_exited = is_whole and not region.block.live_warps  # That is reported, and the run goes on.
    if not (locate(warp, op, first(lanes), address, 8, 8, Space.CLUSTER, False) or has_exited):
        stop(warp.machine, Status.STOPPED)
        return MBarrier(0)
    barrier = mbarrier_at(warp, address)
    if not barrier or not barrier.is_valid:
        halt(warp, op, lanes, _NOT_INITIALIZED(address=address))
        return MBarrier(0)
    events.mbarrier_used(warp, op, first(lanes), barrier)
    if barrier.block != warp.block:
        events.peer_accessed(warp, op, lanes, barrier.block, barrier)
    return barrier


@routine
def signal(warp: Warp, op: Op, barrier: MBarrier, arrivals: int, size: int, drops: int) -> None:
    """Arrive, and expect `size` more bytes, or credit them if it is negative."""
    phase, pending, lanes = barrier.counts[PHASE], barrier.counts[PENDING], warp.active or 1
    if not update(barrier.counts, arrivals, size, drops):
        if arrivals > pending:
            halt(warp, op, lanes, _TOO_MANY_ARRIVALS(address=barrier.place, pending=pending))
        else:
            halt(warp, op, lanes, _TOO_MANY_BYTES(address=barrier.place))
        return
    note_progress(warp.machine)
    events.mbarrier_signalled(barrier, op, arrivals, size)
    if barrier.counts[PHASE] != phase:
        barrier.phases += 1
        events.phase_completed(barrier)


def mbarrier_address(decoder: Decoder, index: int, space: Space | None = None) -> Rows:
    decoder.needs(Feature.MBARRIERS)
    space = decoder.space() if space is None else space
    if space not in (Space.GENERIC, Space.SHARED, Space.CLUSTER):
        decoder.refuse()
    return decoder.generic_address(decoder.operand(index), space).rows


class InitializeMBarrier(Effect):
    address: Controls
    count: Control

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        machine, block = warp.machine, warp.block
        for lane in each_lane(lanes):
            address, expected = lane_word(warp, self.address, lane), row(warp, self.count)[lane]
            if not locate(warp, self, lane, address, 8, 8, Space.SHARED, True):
                continue
            if not 1 <= expected <= MAX_COUNT:
                halt(warp, self, 1 << lane, _BAD_COUNT(count=expected))
                return
            barrier = mbarrier_at(warp, address)
            if not barrier:
                if block.mbarrier_count == MOST_MBARRIERS:
                    halt(warp, self, 1 << lane, _TOO_MANY())
                    return
                barrier = block.mbarriers[block.mbarrier_count]
                barrier.machine = barrier.arriving.machine = barrier.completed.machine = machine
                barrier.block, barrier.number = block, block.mbarrier_count
                barrier.place, barrier.phases = address, 0
                block.mbarrier_count += 1
            initialise(barrier.counts, expected)
            barrier.is_valid = True
            events.point_cleared(barrier.arriving)
            events.point_cleared(barrier.completed)
            events.mbarrier_initialized(warp, self, lane, barrier)
            note_progress(machine)


@instruction("mbarrier.init")
def _initialize(decoder: Decoder) -> None:
    decoder.ignore("b64")
    address = mbarrier_address(decoder, 0)
    decoder.emit(InitializeMBarrier(address=address, count=decoder.row(decoder.operand(1), U32)))


class InvalidateMBarrier(Effect):
    address: Controls

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        for lane in each_lane(lanes):
            address = lane_word(warp, self.address, lane)
            is_there = locate(warp, self, lane, address, 8, 8, Space.SHARED, True)
            if is_there and mbarrier_at(warp, address):
                mbarrier_at(warp, address).is_valid = False


@instruction("mbarrier.inval")
def _invalidate(decoder: Decoder) -> None:
    decoder.ignore("b64")
    decoder.emit(InvalidateMBarrier(address=mbarrier_address(decoder, 0)))


def _alike(warp: Warp, rows: Rows, lanes: int) -> int:
    """The lanes that agree with the first in these rows."""
    lane = first(lanes)
    for operand in rows:
        lanes &= equal_to(row(warp, operand), row(warp, operand)[lane])
    return lanes


class SignalMBarrier(Effect):
    state: Results  # The phase, and the arrivals that were pending.
    address: Controls
    amount: Control  # Of bytes if any are named, and else of arrivals.
    arrives: bool
    drops: bool
    bytes_sign: int  # 1 to expect them, and -1 to credit them.
    must_not_complete: bool
    is_relaxed: bool

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        while lanes:
            group = _alike(warp, self.address, lanes)
            lanes &= ~group
            barrier = find_mbarrier(warp, self, group, lane_word(warp, self.address, first(group)))
            if not barrier:
                return
            if self.arrives and self.is_relaxed:
                events.arrived_relaxed(warp, group, barrier.arriving, Scope.BLOCK)
            elif self.arrives:
                events.released(warp, group, barrier.arriving)
            for lane in each_lane(group):
                amount, phase = row(warp, self.amount)[lane], barrier.counts[PHASE]
                arrivals = (1 if self.bytes_sign else amount) * self.arrives
                row(warp, self.state[0])[lane] = phase
                row(warp, self.state[1])[lane] = barrier.counts[PENDING]
                signal(
                    warp, self, barrier, arrivals, amount * self.bytes_sign, arrivals * self.drops
                )
                if self.must_not_complete and barrier.counts[PHASE] != phase:
                    report(warp, self, 1 << lane, _COMPLETED(address=barrier.place))


@instruction("mbarrier")
def _signal(decoder: Decoder) -> None:
    decoder.ignore("b64", "cta", "cluster", "release")
    arrival = decoder.take("arrive", "arrive_drop")
    bytes_sign = decoder.has("expect_tx") or (
        0 if arrival else -bool(decoder.require("complete_tx"))
    )
    at = int(bool(arrival))
    decoder.emit(
        SignalMBarrier(
            state=decoder.result_rows([decoder.operand(0)], B64) if arrival else (SINK, SINK),
            address=mbarrier_address(decoder, at),
            amount=decoder.row([*decoder.operands[at + 1 :], 1][0], U32),
            arrives=bool(arrival),
            drops=arrival == "arrive_drop",
            bytes_sign=int(bytes_sign),
            must_not_complete=decoder.has("noComplete"),
            is_relaxed=decoder.has("relaxed"),
        )
    )


class TestMBarrier(Effect):
    has_passed: Result
    address: Controls
    phase: Control  # Only its parity counts.
    is_relaxed: bool

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        while lanes:
            group = _alike(warp, self.controls, lanes)
            lanes, lane = lanes & ~group, first(group)
            barrier = find_mbarrier(warp, self, group, lane_word(warp, self.address, lane))
            if not barrier:
                return
            is_over = has_completed(barrier.counts, row(warp, self.phase)[lane] & 1)
            fill(row(warp, self.has_passed), group, is_over)
            if not is_over:
                note_poll(warp, self, barrier.place, barrier)
                continue
            events.phase_seen(warp, barrier)
            if self.is_relaxed:
                events.waited_relaxed(warp, group, barrier.completed)
            else:
                events.acquired(warp, group, barrier.completed)


@instruction("mbarrier.test_wait", "mbarrier.try_wait")
def _test(decoder: Decoder) -> None:
    decoder.ignore("b64", "cta", "cluster", "acquire", "parity")
    decoder.emit(
        TestMBarrier(
            address=mbarrier_address(decoder, 1),
            phase=decoder.row(decoder.operand(2), U32),
            has_passed=decoder.result(decoder.operand(0), PRED).rows[0],
            is_relaxed=decoder.has("relaxed"),
        )
    )


@instruction("mbarrier.pending_count")
def _pending_count(decoder: Decoder) -> None:
    pending = decoder.source(decoder.operand(1), decoder.type("b", [64])).rows[1:]
    decoder.copy([decoder.result(decoder.operand(0), U32)], [Value(pending, U32)])
