"""Moves of matrix fragments: `ldmatrix`, `stmatrix`, `movmatrix`, and `wmma`'s loads and stores.

Each is ordinary loads or stores and a permutation, so it meets every check that those do.
"""

from collections.abc import Sequence
from functools import reduce
from operator import or_

import numpy as np

from gputool_core.emulator.instructions.loads_and_stores import emit_access, load, store
from gputool_core.emulator.instructions.mma import (
    PARTIAL_WARP,
    fragment_rows,
    take_shape,
    take_types,
    wmma_layout,
)
from gputool_core.emulator.instructions.moves import pack, unpack
from gputool_core.emulator.native.lanes import ALL
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.vectors import Vector
from gputool_core.emulator.program.decoder import B32, B64, Decoder, Place, instruction, type_named
from gputool_core.emulator.program.handlers import Value
from gputool_core.emulator.runtime.findings import cause, halt, report
from gputool_core.emulator.runtime.memory import lane_word
from gputool_core.emulator.runtime.rows import control
from gputool_core.emulator.runtime.state import (
    COLLECTIVE,
    GENERIC,
    MOVES_BITS,
    NEEDS_WARP,
    WRITE,
    Op,
    Warp,
)

Half = tuple[int, int, int]  # A row, a lane, and which 16 bits.

_MISALIGNED_MATRIX = cause(
    "misaligned",
    "{op} has its matrix at {0:address}, with rows {1:bytes} apart",
    "make both multiples of 16 bytes",
)


def _permute(
    decoder: Decoder, results: Sequence[int], sources: Sequence[int], moves: dict[Half, Half]
) -> None:
    """Give each half of the results the half of the sources that `moves` names."""

    def run(*rows: Vector) -> list[Vector]:
        words = [*rows, *rows * 3][:4]
        low, high = (words[n].shuffled(range(64), words[n + 1]) for n in (0, 2))

        def half(row: int, place: int) -> Vector:
            taken = [moves.get((row, lane, place), (0, 0, 0)) for lane in range(32)]
            word = low.shuffled([32 * source + lane for source, lane, _ in taken], high)
            return (word >> word.like([16 * which for *_, which in taken]) & 0xFFFF) << 16 * place

        return [reduce(or_, (half(row, place) for place in (0, 1))) for row in range(len(results))]

    written, read = ([Value((row,), B32) for row in rows] for rows in (results, sources))
    decoder.apply(run, written, read, flags=MOVES_BITS | NEEDS_WARP)


@routine
def move_rows(warp: Warp, op: Op, lanes: int) -> None:
    """The lanes of the op's `mode` each give the address of a row of 16 bytes."""
    if lanes != ALL:
        halt(warp, op, lanes, PARTIAL_WARP, lanes, 0)
    elif op.access & WRITE:
        store(warp, op, op.mode)
    else:
        load(warp, op, op.mode)


@instruction("ldmatrix", "stmatrix")
def _move_matrices(decoder: Decoder) -> None:
    decoder.ignore("sync", "aligned")
    decoder.require("m8n8"), decoder.require("b16")
    count, transposes = int(decoder.require("x1", "x2", "x4")[1]), decoder.has("trans")
    is_store = decoder.opcode == "stmatrix"
    items = decoder.items(decoder.operand(is_store), count)
    place = decoder.place(decoder.operand(not is_store), decoder.space())
    moves: dict[Half, Half] = {}  # From a register's half to its place in the rows.
    for matrix, lane, half in np.ndindex(count, 32, 2):
        row, column = (lane // 4, lane % 4 * 2 + half)[:: -1 if transposes else 1]
        moves[matrix, lane, half] = column // 2, 8 * matrix + row, column % 2
    rows = decoder.temporary(type_named("b128")).rows
    if is_store:
        _permute(decoder, rows, decoder.rows(items), {there: here for here, there in moves.items()})
    decoder.emit(
        move_rows,
        () if is_store else rows,
        rows if is_store else (),
        place.rows,
        space=place.space,
        offset=place.offset,
        size=16,
        access=COLLECTIVE | WRITE * is_store,
        flags=NEEDS_WARP,
        mode=(1 << 8 * count) - 1,
    )
    if not is_store:
        _permute(decoder, decoder.result_rows(items), rows, moves)


@instruction("movmatrix")
def _transpose(decoder: Decoder) -> None:
    decoder.ignore("sync", "aligned", "m8n8", "trans", "b16")
    moves = {
        (0, lane, half): (0, 4 * (lane % 4 * 2 + half) + lane // 8, lane // 4 % 2)
        for lane, half in np.ndindex(32, 2)
    }
    _permute(
        decoder,
        decoder.result_rows([decoder.operand(0)]),
        decoder.rows([decoder.operand(1)]),
        moves,
    )


@routine
def _check_matrix(warp: Warp, op: Op, lanes: int) -> None:
    address, pitch = lane_word(warp, op, 0, 0), control(warp, op, 2)[0] * op.size >> 3
    if lanes != ALL:
        halt(warp, op, lanes, PARTIAL_WARP, lanes, 0)
    elif (address | pitch) & 15:
        report(warp, op, lanes, _MISALIGNED_MATRIX, address, pitch)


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
    decoder.emit(
        _check_matrix, controls=(*start.rows, *pitch.rows), size=kind.bits, flags=NEEDS_WARP
    )

    def address(base: Vector, step: Vector, line: Vector, place: Vector) -> Vector:
        return base + ((line.resized(64) * step.resized(64) + place.resized(64)) * kind.bits >> 3)

    def move(value: Value, register: int, element: int) -> None:
        own, places = (
            decoder.temporary(B64),
            (part[register, :, element] for part in (major, minor)),
        )
        constants = (decoder.constant(tuple(part.tolist())) for part in places)
        decoder.apply(address, [own], [start, pitch, *constants])
        access = WRITE if is_store else COLLECTIVE
        emit_access(decoder, value.rows, Place(own.rows, 0, GENERIC), value.type.size, access)

    rows = fragment_rows(decoder, is_store, kind, layout, writes=not is_store)
    whole, count = B64 if kind.bits == 64 else B32, major.shape[2]
    # The results go to temporaries first, as one of them may be the address.
    words = [decoder.temporary(whole) for _ in major]
    if is_store:
        decoder.copy(
            [Value((row,), B32) for word in words for row in word.rows],
            [Value((row,), B32) for row in rows],
        )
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
        decoder.copy(
            [Value((row,), B32) for row in rows],
            [Value((row,), B32) for word in words for row in word.rows],
        )
