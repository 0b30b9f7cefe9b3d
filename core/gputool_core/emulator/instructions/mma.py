"""`mma.sync` and `wmma.mma`, whose operands are all in a warp's registers (PTX ISA, 9.7.14)."""

import re
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputool_core.emulator.native.lanes import ALL, fill_bytes
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import U16, Struct
from gputool_core.emulator.program import fragments
from gputool_core.emulator.program.decoder import B32, B64, Decoder, instruction, type_named
from gputool_core.emulator.program.fragments import Layout
from gputool_core.emulator.program.tensor_sums import Summation, sum_code, summation
from gputool_core.emulator.runtime.findings import cause, halt
from gputool_core.emulator.runtime.matrices import (
    A,
    B,
    C,
    Element,
    element_type,
    multiply,
    read_fragment,
    write_fragment,
)
from gputool_core.emulator.runtime.state import NEEDS_WARP, SETS_SHADOWS, Op, Warp
from gputool_core.ptx.types import Type

_SHAPE = re.compile(r"m([0-9]{1,2})n([0-9]{1,3})k([0-9]{1,3})")
_FLOATS = ("f16", "bf16", "tf32", "f64", "e4m3", "e5m2", "e3m2", "e2m3", "e2m1")
_ELEMENTS = (*_FLOATS, "s8", "u8", "s4", "u4", "b1")
_RESULTS = ("f16", "f32", "f64", "s32")

PARTIAL_WARP = cause(
    "barrier-misuse", "{op} needs all 32 lanes, and has {0:#010x}", "let no lane exit before it"
)


class Fragment(Struct):
    words: int  # Its rows.
    layout: U16
    element: Element


class Product(Struct):
    m: int
    n: int
    k: int
    code: int
    group: int
    fragments: Annotated[Fragment, 4]  # A, B, C and D.


class Shape(NamedTuple):
    m: int
    n: int
    k: int


_LAYOUTS: dict[bytes, NDArray[np.uint16]] = {}  # Ops point to these.


def take_shape(decoder: Decoder) -> Shape:
    found = next(filter(None, map(_SHAPE.fullmatch, decoder.modifiers)), None) or decoder.refuse()
    decoder.take(found[0])
    shape = Shape(*map(int, found.groups()))
    return shape if all(shape) and not shape.m % 8 and not shape.n % 8 else decoder.refuse()


def take_types(decoder: Decoder) -> list[Type]:
    names = [name for name in decoder.modifiers if name in (*_ELEMENTS, *_RESULTS)]
    decoder.ignore(*names)
    return list(map(type_named, names))


def slot_bits(kind: Type) -> int:
    """In a register, a 4-bit or 6-bit float takes a byte."""
    return max(kind.bits, 8) if kind.kind == "f" else kind.bits


def per_register(kind: Type) -> int:
    return max(32 // slot_bits(kind), 1)


def product_table(
    decoder: Decoder, shape: Shape, types: list[Type], layouts: list[Layout | None]
) -> NDArray[np.int64]:
    """Take the modifiers of the sum, and return a `Product`. The lists are of A, B, C and D."""
    a, b, c, d = types
    is_xor = a.bits == 1 and decoder.require("and", "xor") == "xor"
    decoder.ignore("popc")
    is_integer = a.kind != "f"
    is_alike = slot_bits(a) == slot_bits(b) and {b.kind != "f", c.kind == "s", d.kind == "s"} == {
        is_integer
    }
    is_double = {kind.bits == 64 for kind in types}
    if not is_alike or len(is_double) > 1 or not {c.element, d.element} <= set(_RESULTS):
        decoder.refuse()
    if is_integer:
        rule = Summation(
            min(shape.k, 64), "s32", mode="xor" if is_xor else decoder.take("satfinite")
        )
    elif a.bits == 64:
        rule = Summation(shape.k, "f64", mode=decoder.take("rn", "rz", "rm", "rp"))
    else:
        is_wgmma = decoder.opcode == "wgmma"
        rule, doubt = summation(
            decoder.scope.arch, a.element, a.bits, d.element, shape.k, is_wgmma=is_wgmma
        )
        decoder.unconfirmed += [doubt] if doubt else []
    if shape.k % rule.group:
        decoder.refuse()
    table = [*shape, sum_code(rule), rule.group]
    for kind, layout, width in zip(
        types, layouts, (shape.k, shape.n, shape.n, shape.n), strict=True
    ):
        indices = (layout[0] * width + layout[1] if layout else np.zeros(0)).astype(np.uint16)
        indices = _LAYOUTS.setdefault(indices.tobytes(), indices)
        element = element_type(
            "sign" if is_xor and kind.bits == 1 else kind.element, slot_bits(kind)
        )
        words = len(layout[0]) * -(-kind.bits // 32) if layout else 0
        table += [words, indices.ctypes.data, element.ctypes.data]
    return np.array(table, np.int64)


def fragment_rows(
    decoder: Decoder, index: int, kind: Type, layout: Layout, *, writes: bool = False
) -> tuple[int, ...]:
    items = decoder.items(decoder.operand(index), len(layout[0]))
    word = B64 if kind.bits == 64 else B32
    return decoder.result_rows(items, word) if writes else decoder.rows(items, word)


@routine
def finish_product(warp: Warp, op: Op, product: Product) -> None:
    parts = product.fragments
    a, b = parts[0].element, parts[1].element
    multiply(warp.machine, product.m, product.n, product.k, a, b, product.code, product.group)
    write_fragment(warp, op, parts[3].layout, parts[3].element)


@routine
def _multiply_registers(warp: Warp, op: Op, lanes: int) -> None:
    if lanes != ALL:
        halt(warp, op, lanes, PARTIAL_WARP, lanes, 0)
        return
    product, first = Product(op.table.address), op.results
    if op.mode:  # Only the diagonal blocks are given.
        fill_bytes(warp.machine.scratch + C, 0, 8 * product.m * product.n)
    for index in range(3):
        part = product.fragments[index]
        matrix = C if index == 2 else B if index else A
        read_fragment(warp, op, first, part.words, part.layout, part.element, matrix)
        first += part.words
    finish_product(warp, op, product)


def _emit(
    decoder: Decoder, shape: Shape, types: list[Type], layouts: list[Layout], mode: int = 0
) -> None:
    decoder.ignore("sync", "aligned")
    table = product_table(decoder, shape, types, [*layouts])
    data = [row for n in range(3) for row in fragment_rows(decoder, n + 1, types[n], layouts[n])]
    results = fragment_rows(decoder, 0, types[3], layouts[3], writes=True)
    flags = NEEDS_WARP | SETS_SHADOWS
    decoder.emit(_multiply_registers, results, data, table=table, flags=flags, mode=mode)


def operand_layout(decoder: Decoder, name: str, shape: Shape, kind: Type) -> Layout:
    """The layout of `a`, `b` or an accumulator."""
    m, n, k = shape
    if name not in "ab":
        return fragments.accumulator_layout(m, n, per_register(kind))
    if k % (4 * per_register(kind)) or k * kind.bits > 1024:
        decoder.refuse()
    if name == "a":
        return fragments.a_layout(m, k, per_register(kind))
    return fragments.b_layout(k, n, per_register(kind))


@instruction("mma")
def _mma(decoder: Decoder) -> None:
    if unknown := [name for name in decoder.modifiers if name.startswith(("sp", "block_scale"))]:
        decoder.refuse(f"its .{unknown[0]} is not emulated")
    shape, types = take_shape(decoder), take_types(decoder)
    majors = [decoder.require("row", "col") == "row" for _ in "ab"]
    decoder.ignore("kind::f8f6f4")
    if len(types) != 4 or shape.m > 16 or shape.n != 8:
        decoder.refuse()
    types = [*types[1:], types[0]]
    if shape == (8, 8, 4) and types[0].element == "f16":
        of_c, of_d = (
            fragments.volta_layouts(majors[0], majors[1], per_register(kind)) for kind in types[2:]
        )
        layouts = [*of_c, of_d[2]]
        _emit(decoder, Shape(32, 32, 4), types, layouts, mode=1)
    elif majors == [True, False]:
        layouts = [
            operand_layout(decoder, name, shape, kind)
            for name, kind in zip("abcd", types, strict=True)
        ]
        _emit(decoder, shape, types, layouts)
    else:
        decoder.refuse()


def wmma_layout(decoder: Decoder, name: str, shape: Shape, kind: Type) -> Layout:
    """The ISA keeps these opaque. They are `mma`'s here, and f16 operands repeat to 8 registers."""
    if shape.m * shape.n > 256:
        decoder.refuse()
    decoder.unconfirmed.append("which element of a wmma fragment each lane holds")
    rows, columns = operand_layout(decoder, name, shape, kind)
    copies = max(8 // len(rows), 1) if name in "ab" and kind.element == "f16" else 1
    return np.tile(rows, (copies, 1, 1)), np.tile(columns, (copies, 1, 1))


@instruction("wmma.mma")
def _wmma(decoder: Decoder) -> None:
    shape, types = take_shape(decoder), take_types(decoder)
    decoder.ignore("row", "col")  # Loads put both into the same places.
    if len(types) == 2:
        types[1:1] = [type_named("f16")] * 2
    if len(types) != 4:
        decoder.refuse()
    types = [*types[1:], types[0]]
    _emit(
        decoder,
        shape,
        types,
        [wmma_layout(decoder, name, shape, kind) for name, kind in zip("abcd", types, strict=True)],
    )
