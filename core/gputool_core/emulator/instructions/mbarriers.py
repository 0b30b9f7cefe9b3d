"""The mbarrier instructions (PTX ISA, section 9.7.13.15), on the counts of `tma.barrier`.

Scopes are ignored: CUTLASS arrives at a peer's barrier with the default scope, which is the block.
"""

from gputool_core.emulator.native.lanes import each_lane, equal_to, fill, first
from gputool_core.emulator.native.routines import helper, routine
from gputool_core.emulator.program.decoder import B64, PRED, U32, Decoder, instruction
from gputool_core.emulator.program.handlers import Value
from gputool_core.emulator.runtime.clocks import add_clock, clear_clock, learn, new_times, publish
from gputool_core.emulator.runtime.findings import cause, halt, report, report_pair, unsupported
from gputool_core.emulator.runtime.memory import lane_word, locate, region_at
from gputool_core.emulator.runtime.rows import control, operand
from gputool_core.emulator.runtime.state import (
    CLUSTER,
    GENERIC,
    MAX_MBARRIERS,
    RELEASES,
    SHARED,
    SINK,
    STOPPED,
    MBarrier,
    Op,
    Warp,
)
from gputool_core.tma.barrier import MAX_COUNT, PENDING, PHASE, has_completed, initialise, update

_ARRIVES, _DROPS, _NEVER_COMPLETES, _EXPECTS, _COMPLETES = (1 << bit for bit in range(5))

_NOT_INITIALIZED = cause(
    "barrier-misuse",
    "{op} uses {0:address}, where no mbarrier is initialized",
    "run mbarrier.init, and then a barrier, before any use",
)
_UNORDERED_INIT = cause(
    "race",
    "{op} uses the mbarrier at {0:address}, but nothing orders {other_op} at {other} before it",
    "put a barrier after the initialization: a cluster barrier, if peers use it",
)
_BAD_COUNT = cause("barrier-misuse", "{op} is given the count {0:,}", f"use 1 to {MAX_COUNT:,}")
_TOO_MANY_ARRIVALS = cause(
    "barrier-misuse",
    "{op} brings more arrivals to the mbarrier at {0:address} than the {1} that are pending",
    "match the count of mbarrier.init to the arrivals of one phase, and wait before arriving again",
)
_TOO_MANY_BYTES = cause(
    "barrier-misuse", f"{{op}} takes the byte count at {{0:address}} past {MAX_COUNT:,}"
)
_COMPLETED = cause("barrier-misuse", "{op} ends the phase of the mbarrier at {0:address}")
_TOO_MANY = unsupported(f"the block has more than {MAX_MBARRIERS} mbarriers")


@routine
def mbarrier_at(warp: Warp, address: int) -> MBarrier:
    """The one that was ever initialized there, or null. The address is in shared memory."""
    block = region_at(warp, address).block
    for index in range(block.mbarrier_count):
        if block.mbarriers[index].place == address:
            return block.mbarriers[index]
    return MBarrier(0)


@routine
def find_mbarrier(warp: Warp, op: Op, lane: int, address: int) -> MBarrier:
    """The mbarrier that a lane may use at `address`. If there is none, the run stops: null."""
    if not locate(warp, op, lane, address, 8, 8, CLUSTER):
        warp.machine.status = STOPPED
        return MBarrier(0)
    barrier, view = mbarrier_at(warp, address), warp.views
    if not barrier or not barrier.is_valid:
        halt(warp, op, 1 << lane, _NOT_INITIALIZED, address, 0)
        return MBarrier(0)
    # A relaxed cluster barrier orders nothing else, but CUTLASS shows new mbarriers with one.
    is_shown = barrier.init_generation < warp.block.generation
    while view and not is_shown and barrier.init_thread != warp.agent + lane:
        if view.lanes >> lane & 1 and view.times[barrier.init_thread] < barrier.init_time:
            report_pair(
                warp, op, 1 << lane, _UNORDERED_INIT, barrier.init_op.index, address, 0, 0, 0
            )
        view = view.next
    return barrier


@routine
def signal(warp: Warp, op: Op, barrier: MBarrier, arrivals: int, size: int, drops: int) -> None:
    """Arrive, and expect `size` more bytes, or credit them if it is negative."""
    machine, phase = warp.machine, barrier.state[PHASE]
    if not update(barrier.state, arrivals, size, drops):
        found = _TOO_MANY_ARRIVALS if arrivals > barrier.state[PENDING] else _TOO_MANY_BYTES
        halt(
            warp,
            op,
            warp.active if warp.active else 1,
            found,
            barrier.place,
            barrier.state[PENDING],
        )
        return
    machine.changes += 1
    if arrivals > 0:
        barrier.arrive_op = op
    if size > 0:
        barrier.expect_op = op
        barrier.expected_bytes += size
    elif size:
        barrier.copy_op = op
        barrier.copied_bytes -= size
    if barrier.state[PHASE] != phase:
        barrier.time += 1
        barrier.expected_bytes = barrier.copied_bytes = 0
        if machine.checks_races:
            barrier.arriving.times[barrier.agent] = barrier.time
            add_clock(machine, barrier.completed, barrier.arriving)


@routine
def _initialize(warp: Warp, op: Op, lanes: int) -> None:
    machine, block = warp.machine, warp.block
    for lane in each_lane(lanes):
        address, expected = lane_word(warp, op, 0, lane), control(warp, op, 2)[lane]
        if not locate(warp, op, lane, address, -8, 8, SHARED):
            continue
        if not 1 <= expected <= MAX_COUNT:
            halt(warp, op, 1 << lane, _BAD_COUNT, expected, 0)
            return
        barrier = mbarrier_at(warp, address)
        if not barrier:
            if block.mbarrier_count == MAX_MBARRIERS:
                halt(warp, op, 1 << lane, _TOO_MANY, 0, 0)
                return
            barrier = block.mbarriers[block.mbarrier_count]
            barrier.place, barrier.time = address, 0
            barrier.agent = machine.threads + machine.threads // 32
            barrier.agent += block.rank * MAX_MBARRIERS + block.mbarrier_count
            block.mbarrier_count += 1
        initialise(barrier.state, expected)
        barrier.is_valid, barrier.init_op, barrier.init_thread = True, op, warp.agent + lane
        barrier.init_time, barrier.init_generation = warp.time, warp.cluster_generations[lane]
        barrier.arrive_op = barrier.expect_op = barrier.copy_op = Op(0)
        barrier.expected_bytes = barrier.copied_bytes = 0
        clear_clock(machine, barrier.arriving)
        clear_clock(machine, barrier.completed)
        if machine.checks_races and not barrier.arriving.times:
            barrier.arriving.times = new_times(machine)
        machine.changes += 1


@routine
def _invalidate(warp: Warp, op: Op, lanes: int) -> None:
    for lane in each_lane(lanes):
        address = lane_word(warp, op, 0, lane)
        if locate(warp, op, lane, address, -8, 8, SHARED) and mbarrier_at(warp, address):
            mbarrier_at(warp, address).is_valid = False


@helper
def _alike(warp: Warp, op: Op, lanes: int, controls: int) -> int:
    """The lanes that agree with the first in their first controls."""
    lane = first(lanes)
    for index in range(controls):
        lanes &= equal_to(control(warp, op, index), control(warp, op, index)[lane])
    return lanes


@routine
def _arrive(warp: Warp, op: Op, lanes: int) -> None:
    """Its result is the phase, and the arrivals that were pending."""
    while lanes:
        group = _alike(warp, op, lanes, 2)
        lanes &= ~group
        barrier = find_mbarrier(warp, op, first(group), lane_word(warp, op, 0, first(group)))
        if not barrier:
            return
        if op.flags & RELEASES:
            publish(warp, group, barrier.arriving)
        for lane in each_lane(group):
            amount, phase = control(warp, op, 2)[lane], barrier.state[PHASE]
            size = amount if op.mode & _EXPECTS else -amount if op.mode & _COMPLETES else 0
            arrivals = (1 if op.mode & _EXPECTS else amount) if op.mode & _ARRIVES else 0
            operand(warp, op, 0)[lane], operand(warp, op, 1)[lane] = phase, barrier.state[PENDING]
            signal(warp, op, barrier, arrivals, size, arrivals if op.mode & _DROPS else 0)
            if op.mode & _NEVER_COMPLETES and barrier.state[PHASE] != phase:
                report(warp, op, 1 << lane, _COMPLETED, barrier.place, 0)


@routine
def _test(warp: Warp, op: Op, lanes: int) -> None:
    while lanes:
        group = _alike(warp, op, lanes, 3)
        lanes, lane = lanes & ~group, first(group)
        barrier = find_mbarrier(warp, op, lane, lane_word(warp, op, 0, lane))
        if not barrier:
            return
        is_over = has_completed(barrier.state, control(warp, op, 2)[lane] & 1)
        fill(operand(warp, op, 0), group, is_over)
        if not is_over:
            warp.polled, warp.polled_op, warp.polled_mbarrier = True, op, barrier
        elif op.mode:
            learn(warp, group, barrier.completed)


def mbarrier_address(decoder: Decoder, index: int, space: int | None = None) -> tuple[int, ...]:
    decoder.scope.features.add("mbarriers")
    space = decoder.space() if space is None else space
    if space not in (GENERIC, SHARED, CLUSTER):
        decoder.refuse()
    return decoder.generic_address(decoder.operand(index), space).rows


@instruction("mbarrier.init")
def _initialize_instruction(decoder: Decoder) -> None:
    decoder.ignore("b64")
    controls = *mbarrier_address(decoder, 0), *decoder.rows([decoder.operand(1)], U32)
    decoder.emit(_initialize, controls=controls)


@instruction("mbarrier.inval")
def _invalidate_instruction(decoder: Decoder) -> None:
    decoder.ignore("b64")
    decoder.emit(_invalidate, controls=mbarrier_address(decoder, 0))


@instruction("mbarrier")
def _arrive_instruction(decoder: Decoder) -> None:
    decoder.ignore("b64", "cta", "cluster", "release")
    arrival, is_relaxed = decoder.take("arrive", "arrive_drop"), decoder.has("relaxed")
    mode = _ARRIVES * bool(arrival) | _DROPS * (arrival == "arrive_drop")
    mode |= _EXPECTS * decoder.has("expect_tx") | _NEVER_COMPLETES * decoder.has("noComplete")
    mode = mode or _COMPLETES * bool(decoder.require("complete_tx"))
    at = int(bool(arrival))
    results = decoder.result_rows([decoder.operand(0)], B64) if arrival else (SINK, SINK)
    amount = decoder.rows([*decoder.operands[at + 1 :], 1][:1], U32)
    flags = RELEASES * (bool(arrival) and not is_relaxed)
    decoder.emit(
        _arrive, results, (), (*mbarrier_address(decoder, at), *amount), mode=mode, flags=flags
    )


@instruction("mbarrier.test_wait", "mbarrier.try_wait")
def _test_instruction(decoder: Decoder) -> None:
    decoder.ignore("b64", "cta", "cluster", "acquire", "parity")
    controls = *mbarrier_address(decoder, 1), *decoder.rows([decoder.operand(2)], U32)
    results = decoder.result_rows([decoder.operand(0)], PRED)
    decoder.emit(_test, results, (), controls, mode=not decoder.has("relaxed"))


@instruction("mbarrier.pending_count")
def _pending_count(decoder: Decoder) -> None:
    pending = decoder.source(decoder.operand(1), decoder.type("b", [64])).rows[1:]
    decoder.copy([decoder.result(decoder.operand(0), U32)], [Value(pending, U32)])
