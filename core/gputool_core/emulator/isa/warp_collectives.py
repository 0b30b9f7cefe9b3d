"""Shuffles, votes and the other instructions in which the lanes of a mask meet (9.7.9.6, 9.7.13).

The lanes need not come from one place in the code, only with the same operation and mask. Each
leaves its inputs in `warp.inputs`, and the last to come works out the results for all.
"""

import zlib
from enum import IntEnum, auto
from typing import Annotated, Any, cast

from gputool_core.emulator.ir.operands import SINK, Control, Datum, Result, Value
from gputool_core.emulator.ir.ops import Trait
from gputool_core.emulator.ir.program import Feature
from gputool_core.emulator.isa.decoder import PRED, Decoder
from gputool_core.emulator.isa.families import instruction
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.counting import count_again
from gputool_core.emulator.machine.divergence import resume, retry_later
from gputool_core.emulator.machine.faults import Cause, report
from gputool_core.emulator.machine.observers import listener_count
from gputool_core.emulator.machine.registers import (
    Mark,
    marks,
    origin_of,
    row,
    set_shadow,
    set_written,
    shadow,
)
from gputool_core.emulator.machine.state import Effect, Warp
from gputool_core.emulator.native.lanes import (
    ALL,
    CAN_PERMUTE,
    copy_lanes,
    count,
    each_lane,
    equal_to,
    fill,
    first,
    lane_ids,
    nonzero,
    of_mask,
    pick_words,
    splat,
    vector,
)
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import U32, Struct, size_of
from gputool_core.emulator.native.system import on_stack

_OUTSIDE_MASK = Cause(
    "barrier-misuse",
    "{op} is run by a lane that its mask, {mask:#010x}, leaves out",
    "name every lane that runs it",
)


class Inputs(Struct):
    a: U32
    b: U32
    c: U32
    unwritten: U32  # The bits of `a` that are.


class Outputs(Struct):
    value: Annotated[U32, 32]
    flag: Annotated[U32, 32]
    unwritten: Annotated[U32, 32]


class Collective(Effect):
    traits: Trait = Trait.SETS_SHADOWS
    operation: int  # The same for all that can meet.
    value: Result
    flag: Result
    a: Datum
    mask: Control
    b: Control
    c: Control

    @routine
    def combine(self, warp: Warp, members: int, inputs: Inputs, outputs: Outputs) -> None:
        """Unless it says otherwise, all outputs are unwritten if any input is."""

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        inputs, masks = on_stack(Inputs, size_of(Inputs) // 8), row(warp, self.mask)
        if lanes == ALL and equal_to(masks, ALL) == ALL:
            inputs.a, inputs.b, inputs.c = row(warp, self.a), row(warp, self.b), row(warp, self.c)
            inputs.unwritten = shadow(warp, self.a)
            _meet(self, warp, inputs, ALL, 0)
            return
        inputs.a, inputs.b, inputs.c = warp.inputs, warp.inputs.at(32), warp.inputs.at(64)
        inputs.unwritten = warp.inputs.at(96)
        copy_lanes(warp.masks, lanes, masks)
        copy_lanes(inputs.a, lanes, row(warp, self.a))
        copy_lanes(inputs.b, lanes, row(warp, self.b))
        copy_lanes(inputs.c, lanes, row(warp, self.c))
        copy_lanes(inputs.unwritten, lanes, shadow(warp, self.a))
        while lanes:
            mask = warp.masks[first(lanes)]
            alike = equal_to(warp.masks, mask)
            group, waiting = lanes & alike, 0
            lanes &= ~group
            if group & ~mask:
                report(warp, self, group & ~mask, _OUTSIDE_MASK(mask=mask))
            for lane in each_lane(warp.meeting & alike & mask):
                waiting |= (_op_of(warp, lane).operation == self.operation) << lane
            if not mask & warp.alive & ~(group | waiting):
                _meet(self, warp, inputs, group, waiting)
            elif group & mask:
                retry_later(warp, self, group & mask)
                warp.meeting |= group & mask


@routine
def _meet(op: Collective, warp: Warp, inputs: Inputs, group: int, waiting: int) -> None:
    members = group | waiting
    outputs: Outputs = on_stack(Outputs, size_of(Outputs) // 8)
    splat(ALL if nonzero(inputs.unwritten) & members else 0).store(outputs.unwritten)
    op.combine(warp, members, inputs, outputs)
    if members == warp.alive:
        events.warp_converged(warp, False)
    _deliver(warp, op, group, outputs)
    while waiting:
        other = _op_of(warp, first(waiting))
        group = waiting & equal_to(warp.pcs, other.index)
        _deliver(warp, other, group, outputs)
        count_again(warp.machine, other, count(group))
        waiting &= ~group
        warp.meeting &= ~group
        warp.retrying &= ~group
        resume(warp, group)


def _op_of(warp: Warp, lane: int) -> Collective:
    return cast(Collective, warp.machine.ops[warp.pcs[lane]])


def _deliver(warp: Warp, op: Collective, lanes: int, outputs: Outputs) -> None:
    copy_lanes(row(warp, op.value), lanes, outputs.value)
    copy_lanes(row(warp, op.flag), lanes, outputs.flag)
    if warp.marked_count or nonzero(outputs.unwritten) & lanes:
        given = marks(warp, op.a)
        origin = origin_of(warp, op.a) if given & Mark.UNWRITTEN else op.index
        is_computed = given != Mark.UNWRITTEN
        set_written(warp, op.flag, lanes)
        set_shadow(warp, op.value, lanes, outputs.unwritten, origin, is_computed)


class Shuffling(IntEnum):
    UP = 0
    DOWN = auto()
    BFLY = auto()
    IDX = auto()


def _pick(target: U32, table: U32, sources: U32) -> None:
    if CAN_PERMUTE:
        low, high = vector(sources, 32, 16), vector(sources.at(16), 32, 16)
        pick_words(table, low).joined(pick_words(table, high)).store(target)
    else:
        for lane in range(32):
            target[lane] = table[sources[lane]]


class Shuffle(Collective):
    shuffling: Shuffling

    @routine
    def combine(self, warp: Warp, members: int, inputs: Inputs, outputs: Outputs) -> None:
        lane, step, segment = lane_ids().signed(), vector(inputs.b) & 31, vector(inputs.c) >> 8 & 31
        bound = lane & segment | vector(inputs.c) & 31 & ~segment
        source = lane & segment | step & ~segment
        if self.shuffling == Shuffling.BFLY:
            source = lane ^ step
        elif self.shuffling != Shuffling.IDX:
            source = lane - step if self.shuffling == Shuffling.UP else lane + step
        is_inside = source >= bound if self.shuffling == Shuffling.UP else source <= bound
        sources: U32 = on_stack(U32, 16)
        is_inside.where(source, lane).store(sources)
        is_inside.resized(32).store(outputs.flag)
        _pick(outputs.value, inputs.a, sources)
        if inputs.unwritten != warp.machine.zeros:
            _pick(outputs.unwritten, inputs.unwritten, sources)
        # What a lane outside the meeting gives is undefined, which matters only if it is used.
        if members != ALL:
            absent = (splat(members) >> vector(sources) & 1).equals(0).mask()
            fill(outputs.value, absent, 0)
            fill(outputs.unwritten, absent, ALL)
        is_broadcast = (
            self.shuffling == Shuffling.IDX and warp.machine.program.features & Feature.RELEASES
        )
        if is_broadcast and listener_count(warp.machine, events.lane_broadcast):
            for taker in each_lane(members):
                events.lane_broadcast(warp, taker, sources[taker])


class Voting(IntEnum):
    ALL = 0
    ANY = auto()
    UNI = auto()
    BALLOT = auto()


class Vote(Collective):
    voting: Voting

    @routine
    def combine(self, warp: Warp, members: int, inputs: Inputs, outputs: Outputs) -> None:
        votes = nonzero(inputs.a) & members
        if self.voting == Voting.BALLOT:
            splat(nonzero(inputs.unwritten) & members).store(outputs.unwritten)
        else:
            is_unanimous = votes == members or (self.voting == Voting.UNI and not votes)
            votes = int(votes != 0 if self.voting == Voting.ANY else is_unanimous)
        splat(votes).store(outputs.value)


class Match(Collective):
    needs_all: bool

    @routine
    def combine(self, warp: Warp, members: int, inputs: Inputs, outputs: Outputs) -> None:
        for lane in each_lane(members):
            same = equal_to(inputs.a, inputs.a[lane]) & equal_to(inputs.b, inputs.b[lane]) & members
            outputs.value[lane] = 0 if self.needs_all and same != members else same
            outputs.flag[lane] = int(same == members)


class Reducing(IntEnum):
    ADD = 0
    AND = auto()
    OR = auto()
    XOR = auto()
    MIN = auto()
    MAX = auto()


class Redux(Collective):
    reducing: Reducing
    is_signed: bool
    is_float: bool
    of_sizes: bool
    keeps_nan: bool

    @routine
    def combine(self, warp: Warp, members: int, inputs: Inputs, outputs: Outputs) -> None:
        values = vector(inputs.a) & (0x7FFFFFFF if self.of_sizes else ALL)
        nans = (values & 0x7FFFFFFF > 0x7F800000).mask() & members if self.is_float else 0
        chosen, flip = of_mask(members & ~nans), 1 << 31 if self.is_signed or self.is_float else 0
        if self.is_float:  # Floats sort as integers do, once negative ones are turned around.
            values ^= values.signed() >> 31 & 0x7FFFFFFF
        if self.reducing >= Reducing.MIN:
            turn = flip ^ (ALL if self.reducing == Reducing.MIN else 0)
            total = chosen.where(values ^ turn, 0).reduce("umax") ^ turn
        elif self.reducing == Reducing.AND:
            total = chosen.where(values, ALL).reduce("and")
        elif self.reducing == Reducing.ADD:
            total = chosen.where(values, 0).reduce("add")
        else:
            kept = chosen.where(values, 0)
            total = kept.reduce("or") if self.reducing == Reducing.OR else kept.reduce("xor")
        if self.is_float and total >> 31:
            total ^= 0x7FFFFFFF
        is_nan = nans and (self.keeps_nan or nans == members)
        splat(0x7FFFFFFF if is_nan else total).store(outputs.value)


class Elect(Collective):
    """The ISA leaves the choice open. A GB300 picks the lowest lane."""

    @routine
    def combine(self, warp: Warp, members: int, inputs: Inputs, outputs: Outputs) -> None:
        splat(first(members)).store(outputs.value)
        lane_ids().equals(first(members)).resized(32).store(outputs.flag)


class SyncWarp(Collective):
    @routine
    def combine(self, warp: Warp, members: int, inputs: Inputs, outputs: Outputs) -> None:
        events.lanes_synchronized(warp, members)


def _emit(decoder: Decoder, kind: type[Collective], *inputs: int, **fields: Any) -> None:
    """The first of several operands is `value|predicate`, and the last is the mask."""
    has_mask = decoder.has("sync")
    items = decoder.items(decoder.operand(0))[:2] if len(decoder.operands) > 1 else ()
    value, flag = [*(decoder.result(item, PRED).rows[0] for item in items), SINK, SINK][:2]
    a, b, c = (*inputs, *decoder.constant(0).rows * 3)[:3]
    if has_mask:
        mask = decoder.row((decoder.operands or decoder.refuse())[-1])
    else:  # As before sm_70, it is for the lanes that happen to run it together.
        mask = _emit_active_mask(decoder, decoder.temporary())
    operation = zlib.crc32(f"{kind.__name__} {fields}".encode())
    decoder.emit(
        kind(operation=operation, value=value, flag=flag, a=a, b=b, c=c, mask=mask, **fields)
    )


def _take(decoder: Decoder, choices: Any) -> Any:
    return choices[decoder.require(*(choice.name.lower() for choice in choices)).upper()]


@instruction("shfl")
def _shuffle(decoder: Decoder) -> None:
    shuffling, kind = _take(decoder, Shuffling), decoder.type("b", [32])
    inputs = decoder.rows(map(decoder.operand, (1, 2, 3)), kind)
    _emit(decoder, Shuffle, *inputs, shuffling=shuffling)


@instruction("vote")
def _vote(decoder: Decoder) -> None:
    decoder.type("bp", (1, 32))
    _emit(decoder, Vote, decoder.row(decoder.operand(1), PRED), voting=_take(decoder, Voting))


@instruction("match")
def _match(decoder: Decoder) -> None:
    needs_all, kind = decoder.require("any", "all") == "all", decoder.type("b", (32, 64))
    _emit(decoder, Match, *decoder.rows([decoder.operand(1)], kind), needs_all=needs_all)


@instruction("redux")
def _reduce(decoder: Decoder) -> None:
    reducing, kind = _take(decoder, Reducing), decoder.type("bsuf", [32])
    _emit(
        decoder,
        Redux,
        decoder.row(decoder.operand(1), kind),
        reducing=reducing,
        is_signed=kind.kind == "s",
        is_float=kind.kind == "f",
        of_sizes=decoder.has("abs"),
        keeps_nan=decoder.has("NaN"),
    )


@instruction("elect")
def _elect(decoder: Decoder) -> None:
    _emit(decoder, Elect)


@instruction("bar.warp")
def _synchronize(decoder: Decoder) -> None:
    _emit(decoder, SyncWarp)


class ActiveMask(Effect):
    mask: Result

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        fill(row(warp, self.mask), lanes, lanes)


def _emit_active_mask(decoder: Decoder, result: Value) -> int:
    decoder.unconfirmed.append("lanes rejoin as early as they can, and on a GPU they need not")
    decoder.emit(ActiveMask(mask=result.rows[0]))
    return result.rows[0]


@instruction("activemask")
def _active_mask(decoder: Decoder) -> None:
    _emit_active_mask(decoder, decoder.result(decoder.operand(0), decoder.type("b", [32])))
