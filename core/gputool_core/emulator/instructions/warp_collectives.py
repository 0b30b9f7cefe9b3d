"""Shuffles, votes and the other instructions in which the lanes of a mask meet (9.7.9.6, 9.7.13).

The lanes need not come from one place in the code, only with the same operation and mask. Each
leaves its inputs in `warp.inputs`, and the last to come works out the results for all.
"""

from collections.abc import Callable

from gputool_core.emulator.native.lanes import (
    ALL,
    copy_lanes,
    count,
    each_lane,
    equal_to,
    fill,
    first,
    nonzero,
)
from gputool_core.emulator.native.routines import entry_point, invoke, routine
from gputool_core.emulator.native.structs import U32
from gputool_core.emulator.program.decoder import PRED, Decoder, instruction
from gputool_core.emulator.runtime.clocks import adopt, clear_clock, publish
from gputool_core.emulator.runtime.divergence import resume, retry_later
from gputool_core.emulator.runtime.findings import cause, report
from gputool_core.emulator.runtime.releases import join
from gputool_core.emulator.runtime.rows import control, operand, origin_of, set_origin, shadow
from gputool_core.emulator.runtime.state import SETS_SHADOWS, SINK, Op, Release, Warp
from gputool_core.tma.reductions import KINDS, OPERATIONS, UNSIGNED, combine

# Offsets of rows: in `warp.inputs`, and among the outputs.
_A, _B, _C, _UNWRITTEN = range(0, 128, 32)
_VALUE, _FLAG, _SHADOW = range(0, 96, 32)
_SHUFFLES = ("up", "down", "bfly", "idx")
_VOTES = ("all", "any", "uni", "ballot")
_OF_SIZES, _KEEPS_NAN = 16, 32

_OUTSIDE_MASK = cause(
    "barrier-misuse",
    "{op} is run by a lane that its mask, {0:#010x}, leaves out",
    "name every lane that runs it",
)


@routine
def _deliver(warp: Warp, op: Op, members: int, outputs: U32) -> None:
    copy_lanes(operand(warp, op, 0), members, outputs.address + 4 * _VALUE)
    copy_lanes(operand(warp, op, 1), members, outputs.address + 4 * _FLAG)
    unwritten = nonzero(outputs.address + 4 * _SHADOW) & members
    if unwritten or warp.is_watched:
        source = op.operands[2]
        came = source < 0 and nonzero(warp.inputs.address + 4 * _UNWRITTEN) & members
        origin = origin_of(warp, source) if came else op.index
        fill(shadow(warp, op.operands[1]), members, 0)
        copy_lanes(shadow(warp, op.operands[0]), members, outputs.address + 4 * _SHADOW)
        if unwritten:
            set_origin(warp, op.operands[0], origin)


@routine
def meet(warp: Warp, op: Op, lanes: int) -> None:
    """Its data is `a`, and its controls are the mask, `b` and `c`."""
    machine, inputs = warp.machine, warp.inputs.address
    copy_lanes(warp.masks, lanes, control(warp, op, 0))
    copy_lanes(inputs + 4 * _A, lanes, operand(warp, op, 2))
    copy_lanes(inputs + 4 * _B, lanes, control(warp, op, 1))
    copy_lanes(inputs + 4 * _C, lanes, control(warp, op, 2))
    if warp.is_watched:
        copy_lanes(inputs + 4 * _UNWRITTEN, lanes, shadow(warp, op.operands[2]))
    while lanes:
        mask = warp.masks[first(lanes)]
        alike = equal_to(warp.masks, mask)
        group, waiting = lanes & alike, 0
        lanes &= ~group
        if group & ~mask:
            report(warp, op, group & ~mask, _OUTSIDE_MASK, mask, 0)
        for lane in each_lane(warp.meeting & alike & mask):
            other = machine.ops[warp.pcs[lane]]
            waiting |= (other.follow_up == op.follow_up and other.mode == op.mode) << lane
        members = group | waiting
        if mask & warp.alive & ~members:
            if group & mask:
                retry_later(warp, op, group & mask)
                warp.meeting |= group & mask
            continue
        outputs = U32(machine.scratch)
        is_unwritten = nonzero(inputs + 4 * _UNWRITTEN) & members
        fill(outputs.address + 4 * _SHADOW, ALL, ALL if is_unwritten else 0)
        invoke(op.follow_up, warp, op, members, outputs)
        _deliver(warp, op, group, outputs)
        while waiting:
            other = machine.ops[warp.pcs[first(waiting)]]
            group = waiting & equal_to(warp.pcs, other.index)
            _deliver(warp, other, group, outputs)
            other.executed += count(group)
            waiting &= ~group
            warp.meeting &= ~group
            warp.retrying &= ~group
            resume(warp, group)


@routine
def _shuffle(warp: Warp, op: Op, members: int, outputs: U32) -> None:
    inputs, mode = warp.inputs, op.mode
    for lane in each_lane(members):
        step, segment = inputs[_B + lane] & 31, inputs[_C + lane] >> 8 & 31
        bound = lane & segment | inputs[_C + lane] & 31 & ~segment
        source = lane ^ step if mode == 2 else lane & segment | step & ~segment
        if mode < 2:
            source = lane + step if mode else lane - step
        is_inside = source <= bound if mode else source >= bound
        source = source if is_inside else lane
        outputs[_VALUE + lane], outputs[_FLAG + lane] = inputs[_A + source], int(is_inside)
        # What a lane outside the meeting gives is undefined, which matters only if it is used.
        outputs[_SHADOW + lane] = inputs[_UNWRITTEN + source] if members >> source & 1 else ALL
        # The ISA gives a shuffle no ordering. But one lane acquires and broadcasts what it read in
        # NVIDIA's own cooperative groups, and the value cannot arrive before it was read.
        if mode == 3 and warp.has_history:
            for history in (warp.acquired, warp.observed):
                mine, theirs = Release(history[lane]), Release(history[source])
                history[lane] = join(warp.machine, mine, theirs).address


@routine
def _vote(warp: Warp, op: Op, members: int, outputs: U32) -> None:
    votes = nonzero(warp.inputs) & members
    if op.mode == 3:
        fill(
            outputs.address + 4 * _SHADOW,
            ALL,
            nonzero(warp.inputs.address + 4 * _UNWRITTEN) & members,
        )
    else:
        is_unanimous = votes == members or (op.mode == 2 and not votes)
        votes = int(votes != 0 if op.mode == 1 else is_unanimous)
    fill(outputs, ALL, votes)


@routine
def _match(warp: Warp, op: Op, members: int, outputs: U32) -> None:
    inputs = warp.inputs
    for lane in each_lane(members):
        same = equal_to(inputs, inputs[_A + lane]) & members
        same &= equal_to(inputs.address + 4 * _B, inputs[_B + lane])
        outputs[_VALUE + lane] = 0 if op.mode and same != members else same
        outputs[_FLAG + lane] = int(same == members)


@routine
def _reduce(warp: Warp, op: Op, members: int, outputs: U32) -> None:
    kept = 0x7FFFFFFF if op.mode & _OF_SIZES else ALL
    total, has_nan = warp.inputs[first(members)] & kept, False
    for lane in each_lane(members):
        has_nan |= warp.inputs[lane] & 0x7FFFFFFF > 0x7F800000
        if lane != first(members):
            total = combine(op.mode & 15, op.mode >> 8, 32, total, warp.inputs[lane] & kept) & ALL
    fill(outputs, ALL, 0x7FFFFFFF if has_nan and op.mode & _KEEPS_NAN else total)


@routine
def _elect(warp: Warp, op: Op, members: int, outputs: U32) -> None:
    """The ISA leaves the choice open. A GB300 picks the lowest lane."""
    fill(outputs, ALL, first(members))
    fill(outputs.address + 4 * _FLAG, ALL, 0)
    outputs[_FLAG + first(members)] = 1


@routine
def _synchronize(warp: Warp, op: Op, members: int, outputs: U32) -> None:
    clock = warp.machine.scratch_clock
    clear_clock(warp.machine, clock)
    publish(warp, members, clock)
    adopt(warp, members, clock)


def _emit(decoder: Decoder, finish: Callable[..., None], mode: int, *inputs: int) -> None:
    """The first of several operands is `value|predicate`, and the last is the mask."""
    decoder.require("sync")
    items = decoder.items(decoder.operand(0))[:2] if len(decoder.operands) > 1 else ()
    rows = [*(decoder.result(item, PRED).rows[0] for item in items), SINK, SINK][:2]
    a, *others = (*inputs, *decoder.constant(0).rows * 3)[:3]
    controls = *decoder.rows(decoder.operands[-1:] or decoder.refuse()), *others
    follow_up = entry_point(finish)
    decoder.emit(meet, rows, [a], controls, follow_up=follow_up, mode=mode, flags=SETS_SHADOWS)


@instruction("shfl")
def _shuffle_instruction(decoder: Decoder) -> None:
    mode, kind = _SHUFFLES.index(decoder.require(*_SHUFFLES)), decoder.type("b", [32])
    _emit(decoder, _shuffle, mode, *decoder.rows(map(decoder.operand, (1, 2, 3)), kind))


@instruction("vote")
def _vote_instruction(decoder: Decoder) -> None:
    decoder.type("bp", (1, 32))
    mode = _VOTES.index(decoder.require(*_VOTES))
    _emit(decoder, _vote, mode, *decoder.rows([decoder.operand(1)], PRED))


@instruction("match")
def _match_instruction(decoder: Decoder) -> None:
    mode, kind = decoder.require("any", "all") == "all", decoder.type("b", (32, 64))
    _emit(decoder, _match, mode, *decoder.rows([decoder.operand(1)], kind))


@instruction("redux")
def _reduce_instruction(decoder: Decoder) -> None:
    name, kind = decoder.require(*OPERATIONS), decoder.type("bsuf", [32])
    mode = OPERATIONS[name] | _OF_SIZES * decoder.has("abs") | _KEEPS_NAN * decoder.has("NaN")
    mode |= KINDS.get(kind.element, UNSIGNED) << 8
    _emit(decoder, _reduce, mode, *decoder.rows([decoder.operand(1)], kind))


@instruction("elect")
def _elect_instruction(decoder: Decoder) -> None:
    _emit(decoder, _elect, 0)


@instruction("bar.warp")
def _synchronize_instruction(decoder: Decoder) -> None:
    _emit(decoder, _synchronize, 0)


@routine
def _active_mask(warp: Warp, op: Op, lanes: int) -> None:
    fill(operand(warp, op, 0), lanes, lanes)


@instruction("activemask")
def _active_mask_instruction(decoder: Decoder) -> None:
    decoder.unconfirmed.append("lanes rejoin as early as they can, and on a GPU they need not")
    decoder.emit(_active_mask, decoder.result_rows([decoder.operand(0)], decoder.type("b", [32])))
