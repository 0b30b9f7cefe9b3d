"""Calls, returns and the stack (PTX ISA, sections 9.7.12 and 9.7.17).

Arguments and results pass word by word through rows that all functions share.
"""

from collections.abc import Sequence

from gputool_core.emulator.ir.operands import (
    FRAME_POINTER,
    ROW_BYTES,
    STACK_POINTER,
    Control,
    Controls,
    Data,
    Result,
    Results,
    Rows,
    Value,
)
from gputool_core.emulator.ir.ops import Trait
from gputool_core.emulator.ir.program import Callee, Feature
from gputool_core.emulator.isa import special_registers as special
from gputool_core.emulator.isa.control import Exit
from gputool_core.emulator.isa.decoder import B32, B64, U32, Decoder
from gputool_core.emulator.isa.families import instruction
from gputool_core.emulator.isa.frames import move_variable, words_of
from gputool_core.emulator.isa.system_calls import SYSTEM_CALLS
from gputool_core.emulator.isa.undefined import Unassigned
from gputool_core.emulator.machine.calls import CallRecord, clear_frame, record_below
from gputool_core.emulator.machine.divergence import jump
from gputool_core.emulator.machine.faults import Cause, halt, unsupported
from gputool_core.emulator.machine.registers import lane_word, marks, row, set_shadow, shadow
from gputool_core.emulator.machine.state import Effect, Warp
from gputool_core.emulator.machine.wording import Case
from gputool_core.emulator.native.lanes import each_lane, equal_to, first, splat
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64, size_of
from gputool_core.emulator.native.structs import U32 as Words
from gputool_core.emulator.native.system import on_stack
from gputool_core.errors import option
from gputool_core.ptx.operands import Group, Name, Operand
from gputool_core.ptx.syntax import Variable

PROLOGUE = "start of function"  # An opcode that no PTX can spell.
_CALL_COST = 16  # In ops, toward the end of a warp's turn.


def _stack_fix(_: Case) -> str:
    return f"raise cudaLimitStackSize (here {option('stack_size')}), or recurse less deeply"


_OVERFLOW = Cause(
    "out-of-bounds",
    "{op} overflows the stack: the thread needs {needed:bytes}, and has {limit:,}",
    _stack_fix,
)
_TOO_DEEP = unsupported("the stack is deeper than the emulator's limit, {limit:bytes} a thread")
_BAD_CALL = Cause("out-of-bounds", "{op} goes to {target:#x}, where no function fits it")
_BAD_STACK = Cause("out-of-bounds", "{op} is given {top:#x}, which is not in this function's stack")


def _is_running(warp: Warp, lane: int, callee: Callee) -> bool:
    depth = warp.call_depths[lane]
    while depth and record_below(warp, lane, depth).callee != callee:
        depth = record_below(warp, lane, depth).depth_before
    return depth != 0


def _stack_in_use(warp: Warp, lane: int) -> int:
    callees, depth = warp.machine.program.callees, warp.call_depths[lane]
    below = record_below(warp, lane, depth)
    return below.stack_bytes if depth else callees[len(callees) - 1].stack_bytes


@routine
def _save_rows(warp: Warp, lane: int, record: CallRecord) -> None:
    for index in range(record.saved_rows):
        saved = record.callee.first_row - ROW_BYTES * index
        I64(record.address)[-1 - index] = row(warp, saved)[lane] | shadow(warp, saved)[lane] << 32


@routine
def _restore_rows(warp: Warp, lane: int, record: CallRecord) -> None:
    bits: Words = on_stack(Words, ROW_BYTES // 8)
    for index in range(record.saved_rows):
        saved, word = record.callee.first_row - ROW_BYTES * index, I64(record.address)[-1 - index]
        row(warp, saved)[lane] = word
        if word >> 32 or marks(warp, saved):
            splat(word >> 32).store(bits)
            set_shadow(warp, saved, 1 << lane, bits, record.callee.entry, False)


class Call(Effect):
    traits: Trait = Trait.SETS_SHADOWS
    returned: Results
    arguments: Data
    target: Controls
    function_space: Control

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        warp.fuel -= _CALL_COST
        while lanes:
            address = lane_word(warp, self.target, first(lanes))
            group = lanes & equal_to(row(warp, self.target[0]), address)
            group &= equal_to(row(warp, self.target[1]), address >> 32)
            lanes &= ~group
            number = address - (row(warp, self.function_space)[0] << 32)
            callees, found = warp.machine.program.callees, 0
            while found < len(callees) - 1 and callees[found].number != number:
                found += 1
            if found == len(callees) - 1 or callees[found].parameter_words < len(self.arguments):
                halt(warp, self, group, _BAD_CALL(target=address))
                return
            for lane in each_lane(group):
                if not self._push(warp, lane, callees[found]):
                    return
            jump(warp, group, callees[found].entry)

    def _push(self, warp: Warp, lane: int, callee: Callee) -> bool:
        machine, frames, tops = warp.machine, row(warp, FRAME_POINTER), row(warp, STACK_POINTER)
        program, used = machine.program, _stack_in_use(warp, lane) + callee.stack_bytes
        recurses = program.features & Feature.OPEN_STACK and _is_running(warp, lane, callee)
        if recurses and used > machine.stack_limit:  # The driver makes room for all else.
            halt(warp, self, 1 << lane, _OVERFLOW(needed=used, limit=machine.stack_limit))
            return False
        rows = callee.rows if recurses else 0
        frame = tops[lane] + program.frame_alignment - 1 & -program.frame_alignment
        top = frame + callee.frame_bytes
        depth = warp.call_depths[lane] + 8 * rows + size_of(CallRecord)
        if depth > program.call_bytes or top > program.stack_bytes:
            halt(warp, self, 1 << lane, _TOO_DEEP(limit=program.stack_bytes))
            return False
        record = record_below(warp, lane, depth)
        record.call, record.callee, record.saved_rows, record.stack_bytes = self, callee, rows, used
        record.frame_before, record.top_before = frames[lane], tops[lane]
        record.depth_before = warp.call_depths[lane]
        if rows:
            _save_rows(warp, lane, record)
        if callee.frame_bytes:
            clear_frame(warp, lane, frame, callee.frame_bytes)
        warp.call_depths[lane], frames[lane], tops[lane] = depth, frame, top
        return True


class Return(Effect):
    traits: Trait = Trait.LEAVES
    returned: Data

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        frames, tops = row(warp, FRAME_POINTER), row(warp, STACK_POINTER)
        for lane in each_lane(lanes):
            record = record_below(warp, lane, warp.call_depths[lane])
            if record.saved_rows:
                _restore_rows(warp, lane, record)
            frames[lane], tops[lane] = record.frame_before, record.top_before
            warp.together = 0
            warp.call_depths[lane], warp.pcs[lane] = record.depth_before, record.call.index + 1
        warp.active &= ~lanes
        warp.limit = 0


def _move_all(decoder: Decoder, variables: Sequence[Variable], *, into: bool) -> Rows:
    rows, start = decoder.storage.transfer(sum(map(words_of, variables))), 0
    for variable in variables:
        move_variable(decoder, variable, rows[start:][: words_of(variable)], into=into)
        start += words_of(variable)
    return rows


@instruction(PROLOGUE)
def _prologue(decoder: Decoder) -> None:
    function = decoder.context.defined.function
    decoder.emit(Unassigned())
    _move_all(decoder, () if function.is_kernel else function.parameters, into=True)


@instruction("ret")
def _return(decoder: Decoder) -> None:
    decoder.ignore("uni")
    function = decoder.context.defined.function
    if function.is_kernel:
        decoder.emit(Exit())
    else:
        decoder.emit(Return(returned=_move_all(decoder, function.results, into=False)))


def _sizes(items: Sequence[Operand], declared: Sequence[Variable]) -> list[int]:
    """In words. A register or a number has the size of its parameter, where that is known."""

    def size(index: int, item: Operand) -> int:
        given = item.target if isinstance(item, Name) else None
        if not isinstance(given, Variable) or given.space == ".reg":
            given = declared[index] if index < len(declared) else given
        return words_of(given) if isinstance(given, Variable) else 1

    return [size(index, item) for index, item in enumerate(items)]


def _pass(decoder: Decoder, items: Sequence[Operand], sizes: Sequence[int], *, into: bool) -> None:
    for index, (item, size) in enumerate(zip(items, sizes, strict=True)):
        rows = decoder.storage.transfer(sum(sizes))[sum(sizes[:index]) :][:size]
        match item:
            case Name(Variable(space=".reg" | ".param") as variable, "", 0, ""):
                move_variable(decoder, variable, rows, into=into)
            case _ if into:
                decoder.copy_rows(decoder.result_rows(decoder.items(item)), rows)
            case _:
                parts = decoder.items(item)
                decoder.copy_rows(rows, decoder.rows(parts, B64 if size > len(parts) else B32))


@instruction("call")
def _call(decoder: Decoder) -> None:
    decoder.ignore("uni")
    context, operands = decoder.context, list(decoder.operands)
    outputs = decoder.items(operands.pop(0)) if isinstance(decoder.operand(0), Group) else ()
    target, *rest = operands or decoder.refuse()
    inputs = rest[0].items if rest and isinstance(rest[0], Group) else ()
    name = target.target if isinstance(target, Name) and isinstance(target.target, str) else None
    prototype = context.defined.module.functions.get(name or "")
    given = _sizes(inputs, prototype.parameters if prototype else ())
    wanted = _sizes(outputs, prototype.results if prototype else ())
    _pass(decoder, inputs, given, into=False)
    arguments, returned = map(decoder.storage.transfer, (sum(given), sum(wanted)))
    callee = context.code.function(context.defined.module, name) if name else None
    if callee or not name:
        context.callees |= {callee} if callee else set()
        decoder.needs(Feature.NONE if callee else Feature.OPEN_STACK)
        space, address = (
            decoder.storage.constant(special.FUNCTION_SPACE),
            decoder.rows([target], B64),
        )
        decoder.emit(
            Call(returned=returned, arguments=arguments, target=address, function_space=space)
        )
    elif name in SYSTEM_CALLS:
        SYSTEM_CALLS[name](decoder, returned, arguments)
    elif str(name).startswith(("__cudaCDP", "cudaLaunchDevice", "cudaGetParameterBuffer")):
        decoder.refuse(f"{name} is for dynamic parallelism, which is not emulated")
    else:
        decoder.refuse(f"{name} is not defined in this module")
    _pass(decoder, outputs, wanted, into=True)


class Alloca(Effect):
    start: Result
    size: Controls
    alignment: int

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        tops, most = row(warp, STACK_POINTER), warp.machine.program.stack_bytes
        for lane in each_lane(lanes):
            start = tops[lane] + self.alignment - 1 & -self.alignment
            size = lane_word(warp, self.size, lane)
            if not 0 <= size <= most - start:
                halt(warp, self, 1 << lane, _TOO_DEEP(limit=most))
                return
            clear_frame(warp, lane, start, size)
            row(warp, self.start)[lane], tops[lane] = start, start + size


class RestoreStack(Effect):
    top: Control
    frame_bytes: int

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        frames, tops = row(warp, FRAME_POINTER), row(warp, STACK_POINTER)
        for lane in each_lane(lanes):
            top = row(warp, self.top)[lane]
            if not frames[lane] + self.frame_bytes <= top <= tops[lane]:
                halt(warp, self, 1 << lane, _BAD_STACK(top=top))
                return
            tops[lane] = top


@instruction("alloca", "stacksave", "stackrestore")
def _stack_instruction(decoder: Decoder) -> None:
    kind, top = decoder.type("u", (32, 64)), Value((STACK_POINTER,), U32)
    decoder.needs(Feature.OPEN_STACK)
    if decoder.opcode == "stackrestore":
        given = decoder.row(decoder.operand(0))
        decoder.emit(RestoreStack(top=given, frame_bytes=decoder.context.frame_bytes))
        return
    if decoder.opcode == "alloca":
        alignment, top = (
            decoder.number(2) if len(decoder.operands) > 2 else 8,
            decoder.temporary(U32),
        )
        if alignment not in (1 << power for power in range(16)):
            decoder.refuse()
        size = (*decoder.rows([decoder.operand(1)], kind), *decoder.constant(0).rows)[:2]
        decoder.emit(Alloca(start=top.rows[0], size=size, alignment=alignment))
    decoder.copy([decoder.result(decoder.operand(0), kind)], [top])
