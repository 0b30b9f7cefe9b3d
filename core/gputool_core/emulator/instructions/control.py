"""Branches, calls and the stack (PTX ISA, sections 9.7.12 and 9.7.17).

Each function has its own rows, so only a recursive call saves registers. Parameters and local
variables lie in a frame in local memory, and return addresses apart, where no store reaches them.
"""

from collections.abc import Sequence

import numpy as np

from gputool_core.emulator.instructions.exits import end_threads
from gputool_core.emulator.instructions.loads_and_stores import emit_access
from gputool_core.emulator.instructions.system_calls import SYSTEM_CALLS
from gputool_core.emulator.native.lanes import each_lane, fill_bytes
from gputool_core.emulator.native.routines import helper, routine
from gputool_core.emulator.native.structs import I64
from gputool_core.emulator.program.decoder import B32, B64, U32, Decoder, Place, instruction
from gputool_core.emulator.program.handlers import Value
from gputool_core.emulator.runtime.divergence import jump
from gputool_core.emulator.runtime.findings import cause, halt, unsupported
from gputool_core.emulator.runtime.memory import lane_word
from gputool_core.emulator.runtime.rows import control, operand, row, shadow
from gputool_core.emulator.runtime.state import (
    BRANCHES,
    FRAME_POINTER,
    FUNCTION_BASE,
    LOCAL,
    LOCAL_BASE,
    ROW_BYTES,
    STACK_POINTER,
    WRITE,
    Op,
    Warp,
)
from gputool_core.jit.intrinsics import copy
from gputool_core.ptx.operands import Group, Name, Operand
from gputool_core.ptx.syntax import Body, Function, Variable
from gputool_core.quantities import round_up

PROLOGUE = "start of function"  # An opcode that no PTX can spell.
_ENTRY, _FRAME_SIZE, _FIRST_ROW, _ROWS, _ALIGNMENT, _FUNCTION_WORDS = range(6)
# A call's record follows the registers that it saves.
_CALL_OP, _FUNCTION, _OLD_FRAME, _OLD_TOP, _SAVED_ROWS, _RECORD_WORDS = range(6)
CALL_RECORD_BYTES = 8 * _RECORD_WORDS
_SLOT = 16  # Each parameter starts at a multiple of this, so caller and callee agree on its place.
_IDLE_POLLS_TO_DEFER = 4
_TURNS_TO_DEFER = 256

_UNSUPPORTED = unsupported("{op} cannot be run: {refusal}")
_STACK_LIMIT = unsupported("the stack is deeper than the emulator's limit, {0:bytes} a thread")
_TRAP = cause("trap", "the kernel runs {op}")
_BAD_INDEX = cause("out-of-bounds", "{op} has the index {0}, and its table has {1} labels")
_BAD_CALL = cause("out-of-bounds", "{op} goes to {0:#x}, where there is no function that fits it")
_BAD_STACK = cause("out-of-bounds", "{op} is given {0:#x}, which is not in this function's stack")


@helper
def _end_of_loop(warp: Warp, length: int, lanes: int) -> None:
    """A warp gives up its turn here: when it has had its share, or has polled in vain."""
    machine = warp.machine
    is_idle = warp.polled and machine.changes == warp.changes_seen
    warp.polled, warp.changes_seen = False, machine.changes
    warp.idle_polls = warp.idle_polls + 1 if is_idle else 0
    warp.fuel -= length
    if is_idle or warp.fuel <= 0:
        warp.fuel = 0
        machine.polls += is_idle and not warp.polled_mbarrier
        warp.divergent_turns = warp.divergent_turns + 1 if warp.ready != lanes else 0
        # These lanes may be waiting for the others, which would like to wait for them to rejoin.
        is_stuck = warp.idle_polls >= _IDLE_POLLS_TO_DEFER or warp.divergent_turns > _TURNS_TO_DEFER
        if is_stuck or machine.rotates:
            warp.deferred |= lanes
            warp.divergent_turns = 0


@routine
def _branch(warp: Warp, op: Op, lanes: int) -> None:
    jump(warp, lanes, op.target)
    if op.target <= op.index:
        _end_of_loop(warp, op.index + 1 - op.target, lanes)


@instruction("bra")
def _branch_instruction(decoder: Decoder) -> None:
    decoder.ignore("uni")
    if len(decoder.targets) != 1:
        decoder.refuse()
    decoder.emit(_branch, flags=BRANCHES, target=decoder.targets[0])


@routine
def _branch_by_index(warp: Warp, op: Op, lanes: int) -> None:
    for lane in each_lane(lanes):
        index = control(warp, op, 0)[lane]
        if index >= op.size:
            halt(warp, op, 1 << lane, _BAD_INDEX, index, op.size)
            return
        jump(warp, 1 << lane, op.table[index])
    _end_of_loop(warp, 8, lanes)


@instruction("brx.idx")
def _branch_by_index_instruction(decoder: Decoder) -> None:
    decoder.ignore("uni")
    index = decoder.rows([decoder.operand(0)], U32)
    decoder.emit(_branch_by_index, controls=index, size=len(decoder.targets))
    decoder.steps[-1].jump_table = decoder.targets


def frame_layout(function: Function, body: Body) -> tuple[dict[Variable, int], int]:
    """Return the offsets of a function's variables in local memory, and the bytes of them all.

    A parameter that is a register has a slot there too.
    """
    offsets, end = {}, 0
    for variable in () if function.is_kernel else (*function.results, *function.parameters):
        offsets[variable] = end
        end += round_up(variable.size or 4, _SLOT)
    for space in (".param", ".local"):  # Arrays last, so that an overrun leaves the frame.
        for variable in body.declared:
            if variable.space == space:
                offsets[variable] = start = round_up(end, variable.alignment)
                end = start + (variable.size or 0)
    return offsets, end


def _move_registers(decoder: Decoder, slots: dict[Operand, tuple[int, int]], access: int) -> None:
    """Store registers or numbers to their slots in the frame, or load them from there."""
    for item, (offset, size) in slots.items():
        kind = B64 if size == 8 else B32
        rows = decoder.rows([item], kind) if access else decoder.result_rows([item], kind)
        place = Place((FRAME_POINTER, *decoder.constant(0).rows), offset, LOCAL)
        emit_access(decoder, rows, place, kind.size, access)


def _register_slots(
    decoder: Decoder, variables: Sequence[Variable]
) -> dict[Operand, tuple[int, int]]:
    slots: dict[Operand, tuple[int, int]] = {}
    for variable in variables:
        if variable.space == ".reg":
            size = 8 if variable.type.bits == 64 else 4
            if variable.lanes * size > _SLOT or variable.type.bits > 64:
                decoder.refuse(f"{variable.name} is too wide a register to pass")
            for index, item in enumerate(decoder.items(Name(variable))):
                slots[item] = decoder.scope.frame[variable] + index * size, size
    return slots


@instruction(PROLOGUE)
def _prologue(decoder: Decoder) -> None:
    function = decoder.scope.function
    _move_registers(
        decoder, _register_slots(decoder, () if function.is_kernel else function.parameters), 0
    )


@helper
def _stack(warp: Warp, lane: int, offset: int) -> int:
    return LOCAL_BASE + lane * warp.machine.stack_bytes + offset


@routine
def _pass_values(
    warp: Warp, op: Op, lane: int, caller: int, callee: int, are_results: bool
) -> None:
    """The op's table has the counts of results and of both, then each one's offset and size."""
    local, table = warp.local, op.table
    for index in range(table[1]):
        offset, size = table[2 + 2 * index], table[3 + 2 * index]
        theirs, ours = _stack(warp, lane, callee), _stack(warp, lane, caller + offset)
        if (index < table[0]) == are_results:
            target, source = (ours, theirs) if are_results else (theirs, ours)
            copy(local.data + target, local.data + source, size)
            copy(local.shadow + target, local.shadow + source, size)
        callee += size + _SLOT - 1 & -_SLOT


@helper
def _record_below(warp: Warp, lane: int, depth: int) -> I64:
    return I64(warp.calls + lane * warp.machine.call_bytes + depth - CALL_RECORD_BYTES)


@routine
def _call(warp: Warp, op: Op, lanes: int) -> None:
    machine, frames, tops = warp.machine, row(warp, FRAME_POINTER), row(warp, STACK_POINTER)
    for lane in each_lane(lanes):
        number = lane_word(warp, op, 0, lane) - FUNCTION_BASE
        function = I64(machine.functions.address + 8 * _FUNCTION_WORDS * number)
        if not 0 <= number < machine.function_count - 1 or function[_FRAME_SIZE] < op.size:
            halt(warp, op, 1 << lane, _BAD_CALL, number + FUNCTION_BASE, 0)
            return
        depth = earlier = warp.call_depths[lane]
        while earlier and _record_below(warp, lane, earlier)[_FUNCTION] != number:
            earlier -= CALL_RECORD_BYTES + 8 * _record_below(warp, lane, earlier)[_SAVED_ROWS]
        rows = function[_ROWS] if earlier else 0
        frame = tops[lane] + function[_ALIGNMENT] - 1 & -function[_ALIGNMENT]
        depth += 8 * rows + CALL_RECORD_BYTES
        if depth > machine.call_bytes or frame + function[_FRAME_SIZE] > machine.stack_bytes:
            halt(warp, op, 1 << lane, _STACK_LIMIT, machine.stack_bytes, 0)
            return
        record = _record_below(warp, lane, depth)
        for index in range(rows):
            saved = function[_FIRST_ROW] - ROW_BYTES * index
            record[-1 - index] = row(warp, saved)[lane] | shadow(warp, saved)[lane] << 32
        record[_CALL_OP], record[_FUNCTION], record[_SAVED_ROWS] = op.index, number, rows
        record[_OLD_FRAME], record[_OLD_TOP] = frames[lane], tops[lane]
        fill_bytes(warp.local.shadow + _stack(warp, lane, frame), 0xFF, function[_FRAME_SIZE])
        _pass_values(warp, op, lane, frames[lane], frame, False)
        warp.call_depths[lane], frames[lane] = depth, frame
        tops[lane] = frame + function[_FRAME_SIZE]
        jump(warp, 1 << lane, function[_ENTRY])
    warp.fuel -= 16


@routine
def _return(warp: Warp, op: Op, lanes: int) -> None:
    machine, frames, tops = warp.machine, row(warp, FRAME_POINTER), row(warp, STACK_POINTER)
    for lane in each_lane(lanes):
        record = _record_below(warp, lane, warp.call_depths[lane])
        first_row = machine.functions[_FUNCTION_WORDS * record[_FUNCTION] + _FIRST_ROW]
        for index in range(record[_SAVED_ROWS]):
            saved = first_row - ROW_BYTES * index
            row(warp, saved)[lane] = record[-1 - index]
            shadow(warp, saved)[lane] = record[-1 - index] >> 32
        _pass_values(
            warp, machine.ops[record[_CALL_OP]], lane, record[_OLD_FRAME], frames[lane], True
        )
        frames[lane], tops[lane] = record[_OLD_FRAME], record[_OLD_TOP]
        warp.call_depths[lane] -= CALL_RECORD_BYTES + 8 * record[_SAVED_ROWS]
        jump(warp, 1 << lane, record[_CALL_OP] + 1)


def _argument_slots(
    decoder: Decoder, items: Sequence[Operand], declared: Sequence[Variable], start: int
) -> tuple[list[tuple[int, int]], dict[Operand, tuple[int, int]]]:
    """Each item's offset and size in the caller's frame, and the registers to move through it."""
    places, registers = [], dict[Operand, tuple[int, int]]()
    for index, item in enumerate(items):
        variable = item.target if isinstance(item, Name) else None
        if isinstance(variable, Variable) and variable.space != ".reg":
            if variable not in decoder.scope.frame:
                decoder.refuse(f"{variable.name} cannot be passed")
            places.append((decoder.scope.frame[variable], variable.size or 0))
            continue
        typed = declared[index] if index < len(declared) else variable
        size = 8 if isinstance(typed, Variable) and typed.type.bits == 64 else 4
        parts, offset = decoder.items(item), start + _SLOT * index
        if isinstance(typed, Variable) and typed.lanes > 1 and typed.space != ".reg":
            decoder.refuse()
        fresh = (part for part in parts if part not in registers)
        registers |= {part: (offset + n * size, size) for n, part in enumerate(fresh)}
        places.append((registers[parts[0]][0], min(size * len(parts), _SLOT)))
    return places, registers


@instruction("call")
def _call_instruction(decoder: Decoder) -> None:
    decoder.ignore("uni")
    scope, operands = decoder.scope, list(decoder.operands)
    outputs = decoder.items(operands.pop(0)) if isinstance(decoder.operand(0), Group) else ()
    target, *rest = operands or decoder.refuse()
    inputs = rest[0].items if rest and isinstance(rest[0], Group) else ()
    name = target.target if isinstance(target, Name) and isinstance(target.target, str) else None
    callee = scope.module.functions.get(name or "")
    start = round_up(scope.variable_bytes, _SLOT)
    results, loaded = _argument_slots(decoder, outputs, callee.results if callee else (), start)
    start += _SLOT * len(outputs)
    arguments, stored = _argument_slots(decoder, inputs, callee.parameters if callee else (), start)
    if loaded or stored:
        scope.frame_size = max(scope.frame_size, start + _SLOT * len(inputs))
    _move_registers(decoder, stored, WRITE)
    if name in scope.function_numbers or not name:
        scope.callees.add(scope.module.aliases.get(name or "", name or ""))
        scope.features |= set() if name else {"open stack"}
        table = np.array([len(results), len(results + arguments), *np.ravel(results + arguments)])
        size = sum(round_up(size, _SLOT) for _, size in results + arguments)
        decoder.emit(
            _call, controls=decoder.rows([target], B64), table=table.astype(np.int64), size=size
        )
    elif name in SYSTEM_CALLS:
        values = [decoder.temporary(B64) for _ in (*results, *arguments)]
        zero = decoder.constant(0).rows
        for value, (offset, size) in zip(values[len(results) :], arguments, strict=True):
            decoder.copy([value], [decoder.constant(0, B64)])
            place = Place((FRAME_POINTER, *zero), offset, LOCAL)
            emit_access(decoder, value.rows[: 1 + (size == 8)], place, 8 if size == 8 else 4, 0)
        SYSTEM_CALLS[name](decoder, values[: len(results)], values[len(results) :])
        for value, (offset, size) in zip(values, results, strict=False):
            place = Place((FRAME_POINTER, *zero), offset, LOCAL)
            emit_access(decoder, value.rows[: 1 + (size == 8)], place, 8 if size == 8 else 4, WRITE)
    else:
        decoder.refuse(f"{name} is not defined in this module")
    _move_registers(decoder, loaded, 0)


@instruction("ret", "exit")
def _end(decoder: Decoder) -> None:
    decoder.ignore("uni")
    function = decoder.scope.function
    if function.is_kernel or decoder.opcode == "exit":
        decoder.emit(end_threads)
    else:
        _move_registers(decoder, _register_slots(decoder, function.results), WRITE)
        decoder.emit(_return)


@routine
def _stop(warp: Warp, op: Op, lanes: int) -> None:
    halt(warp, op, lanes, _TRAP, 0, 0)


@instruction("trap", "brkpt")
def _trap(decoder: Decoder) -> None:
    decoder.emit(_stop)


@routine
def refuse(warp: Warp, op: Op, lanes: int) -> None:
    halt(warp, op, lanes, _UNSUPPORTED, 0, 0)


@routine
def _allocate_on_stack(warp: Warp, op: Op, lanes: int) -> None:
    tops = row(warp, STACK_POINTER)
    for lane in each_lane(lanes):
        start, size = tops[lane] + op.size - 1 & -op.size, lane_word(warp, op, 0, lane)
        if not 0 <= size <= warp.machine.stack_bytes - start:
            halt(warp, op, 1 << lane, _STACK_LIMIT, warp.machine.stack_bytes, 0)
            return
        fill_bytes(warp.local.shadow + _stack(warp, lane, start), 0xFF, size)
        operand(warp, op, 0)[lane], tops[lane] = start, start + size


@routine
def _restore_stack(warp: Warp, op: Op, lanes: int) -> None:
    for lane in each_lane(lanes):
        top = control(warp, op, 0)[lane]
        if not row(warp, FRAME_POINTER)[lane] + op.size <= top <= row(warp, STACK_POINTER)[lane]:
            halt(warp, op, 1 << lane, _BAD_STACK, top, 0)
            return
        row(warp, STACK_POINTER)[lane] = top


@instruction("alloca", "stacksave", "stackrestore")
def _stack_instruction(decoder: Decoder) -> None:
    kind, top = decoder.type("u", (32, 64)), Value((STACK_POINTER,), U32)
    decoder.scope.features.add("open stack")
    if decoder.opcode == "stackrestore":
        rows = decoder.rows([decoder.operand(0)])
        decoder.emit(_restore_stack, controls=rows, size=decoder.scope.frame_size)
        return
    if decoder.opcode == "alloca":
        alignment, top = (
            decoder.number(2) if len(decoder.operands) > 2 else 8,
            decoder.temporary(U32),
        )
        if alignment not in (1 << power for power in range(16)):
            decoder.refuse()
        size = (*decoder.rows([decoder.operand(1)], kind), *decoder.constant(0).rows)[:2]
        decoder.emit(_allocate_on_stack, top.rows, (), size, size=alignment)
    decoder.copy([decoder.result(decoder.operand(0), kind)], [top])
