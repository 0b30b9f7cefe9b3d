"""Moves of matrix fragments: `ldmatrix`, `stmatrix`, `movmatrix`, and `wmma`'s loads and stores.

Each is ordinary loads or stores and a permutation, so it meets every check that those do.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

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
_PACKED_BITS = {"b4x16_p64": 4, "b6x16_p32": 6}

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


def _transposed_bytes(upper: Vector, lower: Vector) -> tuple[Vector, ...]:
    """Of a matrix of 16 by 16, in two registers of eight rows."""
    order = [16 * column + line for line in range(16) for column in range(16)]
    whole = upper.joined(lower).regrouped(8).shuffled(order).regrouped(32)
    return whole.part(0, 32), whole.part(32, 32)


def _bytes_by_column(fragment: Vector) -> Vector:
    """The eight columns of a matrix of 16 by 8, which the lanes hold as they do an accumulator."""
    order = [
        4 * (4 * (line % 8) + column // 2) + 2 * (line // 8) + column % 2
        for column in range(8)
        for line in range(16)
    ]
    return fragment.regrouped(8).shuffled(order).regrouped(32)


def _unpacked(bits: int, rows: Vector) -> Vector:
    """Each row starts with 16 packed values. Each gets the low bits of a byte."""
    starts = [128 * line + bits * index for line in range(8) for index in range(16)]
    order = [start // 8 + byte for start in starts for byte in (0, 1)]
    pairs = rows.regrouped(8).shuffled(order).regrouped(16)
    values = pairs >> pairs.like([start % 8 for start in starts]) & (1 << bits) - 1
    return values.resized(8).regrouped(32)


class _Step(NamedTuple):
    """A rearrangement of the bits of so many registers, across the warp."""

    name: str
    function: Callable[..., Vector | tuple[Vector, ...]]
    registers: int = 1

    def emit(self, decoder: Decoder, results: Rows, sources: Rows) -> None:
        for at in range(0, len(sources), self.registers):
            given, taken = (
                [Value((each,), B32) for each in rows[at : at + self.registers]]
                for rows in (results, sources)
            )
            traits = Trait.MOVES_BITS | Trait.NEEDS_WARP
            decoder.apply(self.function, given, taken, traits=traits, key=self.name)


_TRANSPOSES = {
    "m8n8": _Step("transpose", _transposed),
    "m16n16": _Step("transpose bytes", _transposed_bytes, 2),
    "m16n8": _Step("bytes by column", _bytes_by_column),
}


def _take_steps(decoder: Decoder, shape: str) -> list[_Step]:
    """What lies between the rows in shared memory and the registers, in the order it is done."""
    steps = []
    if shape != "m8n8" and decoder.opcode == "ldmatrix" and decoder.has("b8x16"):
        packing = decoder.require(*_PACKED_BITS)
        steps.append(_Step(packing, partial(_unpacked, _PACKED_BITS[packing])))
    elif shape == "m8n16" or not decoder.has("b16" if shape == "m8n8" else "b8"):
        decoder.refuse()
    if shape in _TRANSPOSES and decoder.has("trans"):
        steps.append(_TRANSPOSES[shape])
    elif shape.startswith("m16"):
        decoder.refuse("this shape needs .trans")
    return steps


@instruction("ldmatrix", "stmatrix")
def _move_matrices(decoder: Decoder) -> None:
    decoder.ignore("sync", "aligned")
    is_store = decoder.opcode == "stmatrix"
    shape = decoder.require("m8n8", *(["m16n8"] if is_store else ["m16n16", "m8n16"]))
    count = int(decoder.require("x1", "x2", "x4")[1]) * (2 if shape == "m16n16" else 1)
    if count > 4:
        decoder.refuse()
    steps, items = _take_steps(decoder, shape), decoder.items(decoder.operand(is_store), count)
    place = decoder.place(decoder.operand(not is_store), decoder.space())
    memory = place.reference(_ROW_BYTES, Mode.COLLECTIVE | (Mode.WRITE if is_store else Mode.READ))
    between = [decoder.temporary(type_named(f"b{32 * count}")).rows for _ in steps]
    stages = [decoder.rows(items), *between] if is_store else [*between, decoder.result_rows(items)]
    if not is_store:
        decoder.emit(MoveMatrices(memory=memory, loaded=stages[0]))
    for step, (sources, results) in zip(steps, pairwise(stages), strict=True):
        step.emit(decoder, results, sources)
    if is_store:
        decoder.emit(MoveMatrices(memory=memory, stored=stages[-1]))


@instruction("movmatrix")
def _transpose(decoder: Decoder) -> None:
    decoder.ignore("sync", "aligned", "m8n8", "trans", "b16")
    result, source = decoder.result_rows([decoder.operand(0)]), decoder.rows([decoder.operand(1)])
    _TRANSPOSES["m8n8"].emit(decoder, result, source)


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
