"""Moves of matrix fragments: `ldmatrix`, `stmatrix`, `movmatrix`, and `wmma`'s loads and stores.

Each is ordinary loads or stores and a permutation, so it meets every check that those do.
"""

from gputool_core.emulator.ir.operands import Control, Controls, Data, Results, Rows, Value
from gputool_core.emulator.ir.ops import Mode, Space, Trait
from gputool_core.emulator.isa.decoder import B32, B64, Decoder, Place, type_named
from gputool_core.emulator.isa.families import instruction
from gputool_core.emulator.isa.memory_ops import MemoryOp, emit_access
from gputool_core.emulator.isa.mma import (
    fragment_rows,
    is_whole_warp,
    take_shape,
    take_types,
    wmma_layout,
)
from gputool_core.emulator.isa.moves import pack, unpack
from gputool_core.emulator.machine.accesses import load_whole, select_lanes, store_whole
from gputool_core.emulator.machine.faults import Cause, report
from gputool_core.emulator.machine.registers import lane_word, row
from gputool_core.emulator.machine.state import Effect, Warp
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.vectors import Vector

_ROW_BYTES = 16

_MISALIGNED_MATRIX = Cause(
    "misaligned",
    "{op} has its matrix at {address:address}, with rows {pitch:bytes} apart",
    "make both multiples of 16 bytes",
)


class MoveMatrices(MemoryOp):
    """Eight lanes give the addresses of each matrix's rows, and a register holds it row by row."""

    traits: Trait = Trait.NEEDS_WARP
    loaded: Results = ()
    stored: Data = ()

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        access, rest = warp.machine.access, (1 << 8 * (len(self.loaded) + len(self.stored))) - 1
        if not is_whole_warp(warp, self, lanes):
            return
        while rest:
            rest &= ~select_lanes(warp, self, self.memory, rest)
            if access.lanes and len(self.loaded):
                load_whole(access, self.loaded)
            elif access.lanes:
                store_whole(access, self.stored)


def _transposed(matrix: Vector) -> Vector:
    order = [8 * column + line for line in range(8) for column in range(8)]
    return matrix.regrouped(16).shuffled(order).regrouped(32)


def _transpose_all(decoder: Decoder, results: Rows, sources: Rows) -> None:
    for result, source in zip(results, sources, strict=True):
        values, traits = (
            (Value((result,), B32), Value((source,), B32)),
            Trait.MOVES_BITS | Trait.NEEDS_WARP,
        )
        decoder.apply(_transposed, values[:1], values[1:], traits=traits, key="transpose")


@instruction("ldmatrix", "stmatrix")
def _move_matrices(decoder: Decoder) -> None:
    decoder.ignore("sync", "aligned")
    decoder.require("m8n8"), decoder.require("b16")
    count, transposes = int(decoder.require("x1", "x2", "x4")[1]), decoder.has("trans")
    is_store = decoder.opcode == "stmatrix"
    items = decoder.items(decoder.operand(is_store), count)
    place = decoder.place(decoder.operand(not is_store), decoder.space())
    memory = place.reference(_ROW_BYTES, Mode.COLLECTIVE | (Mode.WRITE if is_store else Mode.READ))
    registers = decoder.rows(items) if is_store else decoder.result_rows(items)
    rows = decoder.temporary(type_named(f"b{32 * count}")).rows if transposes else registers
    if is_store and transposes:
        _transpose_all(decoder, rows, registers)
    decoder.emit(MoveMatrices(memory=memory, stored=rows * is_store, loaded=rows * (not is_store)))
    if transposes and not is_store:
        _transpose_all(decoder, registers, rows)


@instruction("movmatrix")
def _transpose(decoder: Decoder) -> None:
    decoder.ignore("sync", "aligned", "m8n8", "trans", "b16")
    result, source = decoder.result_rows([decoder.operand(0)]), decoder.rows([decoder.operand(1)])
    _transpose_all(decoder, result, source)


class CheckMatrix(Effect):
    traits: Trait = Trait.NEEDS_WARP
    address: Controls
    pitch: Control  # In elements.
    element_bits: int

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        address = lane_word(warp, self.address, 0)
        pitch = row(warp, self.pitch)[0] * self.element_bits >> 3
        if is_whole_warp(warp, self, lanes) and (address | pitch) & 15:
            report(warp, self, lanes, _MISALIGNED_MATRIX(address=address, pitch=pitch))


@instruction("wmma.load", "wmma.store")
def _move_fragment(decoder: Decoder) -> None:
    decoder.ignore("sync", "aligned")
    is_store, name = decoder.name == "wmma.store", decoder.require(*"abcd")
    shape, types, is_row_major = (
        take_shape(decoder),
        take_types(decoder),
        decoder.require("row", "col") == "row",
    )
    kind = types[0] if len(types) == 1 else decoder.refuse()
    layout = wmma_layout(decoder, name, shape, kind)
    major, minor = layout if is_row_major else layout[::-1]
    pitch = decoder.source([*decoder.operands[2:], int(minor.max()) + 1][0], B32)
    start = decoder.generic_address(decoder.operand(not is_store), decoder.space())
    decoder.emit(CheckMatrix(address=start.rows, pitch=pitch.rows[0], element_bits=kind.bits))

    def address(base: Vector, step: Vector, line: Vector, place: Vector) -> Vector:
        return base + ((line.resized(64) * step.resized(64) + place.resized(64)) * kind.bits >> 3)

    def move(value: Value, register: int, element: int) -> None:
        own, places = (
            decoder.temporary(B64),
            (part[register, :, element] for part in (major, minor)),
        )
        constants = (decoder.constant(tuple(part.tolist())) for part in places)
        decoder.apply(address, [own], [start, pitch, *constants])
        place, mode = Place(own.rows, 0, Space.GENERIC), Mode.WRITE if is_store else Mode.COLLECTIVE
        emit_access(decoder, value.rows, place.reference(value.type.size, mode))

    rows = fragment_rows(decoder, is_store, kind, layout, writes=not is_store)
    whole, count = B64 if kind.bits == 64 else B32, major.shape[2]
    # The results go to temporaries first, as one of them may be the address.
    words = [decoder.temporary(whole) for _ in major]
    if is_store:
        decoder.copy_rows((part for word in words for part in word.rows), rows)
    for register, word in enumerate(words):
        if (major[register] == major[register, :, :1]).all():  # Its elements lie side by side.
            move(word, register, 0)
            continue
        parts = (
            [decoder.temporary(type_named(f"b{kind.bits}")) for _ in range(count)]
            if kind.bits >= 8
            else decoder.refuse()
        )
        if is_store:
            unpack(decoder, parts, word)
        for element, part in enumerate(parts):
            move(part, register, element)
        if not is_store:
            pack(decoder, word, parts)
    if not is_store:
        decoder.copy_rows(rows, (part for word in words for part in word.rows))
