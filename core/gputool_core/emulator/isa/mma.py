"""`mma.sync` and `wmma.mma`, whose operands are all in a warp's registers (PTX ISA, 9.7.14)."""

import re
from typing import Any, NamedTuple

import numpy as np

from gputool_core.emulator.ir.operands import Controls, Data, Results, Rows
from gputool_core.emulator.ir.ops import Op, Trait
from gputool_core.emulator.isa import block_scales, fragments
from gputool_core.emulator.isa.block_scales import BlockScales, take_block_scales
from gputool_core.emulator.isa.decoder import B16, B32, B64, Decoder, type_named
from gputool_core.emulator.isa.families import instruction
from gputool_core.emulator.isa.fragments import Layout
from gputool_core.emulator.isa.matrices import (
    Fragment,
    Matrix,
    element_type,
    matrix,
    multiply,
    read_fragment,
    set_powers,
    write_fragment,
)
from gputool_core.emulator.isa.sparsity import (
    DISTINCT,
    ORDERED,
    UNCONFIRMED_SUMS,
    Sparsity,
    sparsity,
)
from gputool_core.emulator.isa.tensor_sums import DoubleSum, IntegerSum, Summation, summation
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.faults import Cause, halt
from gputool_core.emulator.machine.state import Effect, Warp
from gputool_core.emulator.native.lanes import ALL
from gputool_core.emulator.native.records import Record
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.system import ROUNDINGS, fill_bytes
from gputool_core.ptx.types import Type

_SHAPE = re.compile(r"m([0-9]{1,2})n([0-9]{1,3})k([0-9]{1,3})")
_FLOATS = ("f16", "bf16", "tf32", "f64", "e4m3", "e5m2", "e3m2", "e2m3", "e2m1")
_ELEMENTS = (*_FLOATS, "s8", "u8", "s4", "u4", "b1")
_RESULTS = ("f16", "f32", "f64", "s32")

_PARTIAL_WARP = Cause(
    "barrier-misuse", "{op} needs all 32 lanes, and has {lanes:#010x}", "let no lane exit before it"
)
_FRAGMENTS: dict[object, Fragment] = {}


def is_whole_warp(warp: Warp, op: Op, lanes: int) -> bool:
    """For an op that is `.sync.aligned`. If it is not, the run stops."""
    if lanes == ALL:
        events.warp_converged(warp, True)
    else:
        halt(warp, op, lanes, _PARTIAL_WARP(lanes=lanes))
    return lanes == ALL


class Product(Record):
    m: int
    n: int
    k: int  # The values in a row of A, which are half of B's rows if it is sparse.
    rule: Summation
    a: Fragment
    b: Fragment
    c: Fragment
    d: Fragment
    is_scaled: bool = False
    sparsity: Sparsity | None = None
    metadata: Fragment | None = None

    def b_k(self) -> int:
        return 2 * self.k if self.sparsity else self.k

    def finish(self, warp: Warp, op: Op, metadata: Rows, results: Rows) -> None:
        """Once A, B and C are in scratch memory."""
        machine, m, n = warp.machine, self.m, self.n
        set_powers(matrix(machine, Matrix.A), m * self.k, self.a.element, self.is_scaled)
        set_powers(matrix(machine, Matrix.B), self.b_k() * n, self.b.element, self.is_scaled)
        if self.sparsity and self.metadata:
            read_fragment(warp, metadata, self.metadata, matrix(machine, Matrix.METADATA))
            self.sparsity.multiply(warp, op, ALL, m, n, self.k, self.rule)
        else:
            multiply(machine, m, n, self.k, self.rule)
        write_fragment(warp, results, self.d)


class Shape(NamedTuple):
    m: int
    n: int
    k: int


def take_shape(decoder: Decoder) -> Shape:
    found = next(filter(None, map(_SHAPE.fullmatch, decoder.modifiers)), None) or decoder.refuse()
    decoder.take(found[0])
    shape = Shape(*map(int, found.groups()))
    return shape if all(shape) and not shape.m % 8 and not shape.n % 8 else decoder.refuse()


def take_types(decoder: Decoder) -> list[Type]:
    names = [name for name in decoder.modifiers if name in (*_ELEMENTS, *_RESULTS)]
    decoder.ignore(*names)
    return list(map(type_named, names))


def per_register(kind: Type) -> int:
    return max(32 // kind.bits, 1)


def _fragment(name: str, bits: int, layout: Layout | None, width: int) -> Fragment:
    indices = (layout[0] * width + layout[1] if layout else np.zeros(0)).astype(np.uint16)
    element = element_type(name, bits)
    fragment = Fragment(element=element, layout=indices)
    return _FRAGMENTS.setdefault((element, indices.tobytes()), fragment)


def take_product(
    decoder: Decoder, shape: Shape, types: list[Type], layouts: list[Layout | None]
) -> Product:
    """Take the modifiers of the sum. The lists are of A, B, C and D, and K is A's as stored."""
    a, b, c, d = types
    is_xor = a.bits == 1 and decoder.require("and", "xor") == "xor"
    decoder.ignore("popc")
    is_integer = a.kind != "f"
    is_alike = a.bits == b.bits and {b.kind != "f", c.kind == "s", d.kind == "s"} == {is_integer}
    is_double = {kind.bits == 64 for kind in types}
    if (
        32 % min(a.bits, 32)
        or not is_alike
        or len(is_double) > 1
        or not {c.element, d.element} <= set(_RESULTS)
    ):
        decoder.refuse()
    if is_integer:
        saturates, group = decoder.has("satfinite"), min(shape.k, 64)
        rule: Summation = IntegerSum(group=group, saturates=saturates, counts_differences=is_xor)
    elif a.bits == 64:
        rule = DoubleSum(group=shape.k, rounding=ROUNDINGS[decoder.take(*ROUNDINGS) or "rn"])
    else:
        is_wgmma = decoder.opcode == "wgmma"
        rule, doubt = summation(
            decoder.context.arch, a.element, a.bits, d.element, shape.k, is_wgmma=is_wgmma
        )
        decoder.unconfirmed += [doubt] if doubt else []
    if shape.k % rule.group:
        decoder.refuse()
    parts: dict[str, Any] = {}
    widths = shape.k, shape.n, shape.n, shape.n
    for name, kind, layout, width in zip("abcd", types, layouts, widths, strict=True):
        element = "sign" if is_xor and kind.bits == 1 else kind.element
        parts[name] = _fragment(element, kind.bits, layout, width)
    return Product(**shape._asdict(), rule=rule, **parts)


def made_sparse(
    decoder: Decoder, product: Product, codes: tuple[int, ...], selector: int
) -> Product:
    """`codes` are those of the metadata that the instruction defines."""
    bits = product.a.element.bits
    if product.m != 16 or bits not in (4, 8, 16, 32) or product.k * bits not in (128, 256):
        decoder.refuse()
    pattern = sparsity(bits, codes)
    count = product.k // pattern.group
    if selector not in range(16 // count):
        decoder.refuse(f"its sparsity selector must be below {16 // count}")
    if product.rule.result != "s32":
        decoder.unconfirmed.append(UNCONFIRMED_SUMS)
    layout = fragments.metadata_layout(count, bits, selector)
    return product.replace(sparsity=pattern, metadata=_fragment("u4", 4, layout, count))


def fragment_rows(
    decoder: Decoder, index: int, kind: Type, layout: Layout, *, writes: bool = False
) -> Rows:
    items = decoder.items(decoder.operand(index), len(layout[0]))
    word = B64 if kind.bits == 64 else B32
    return decoder.result_rows(items, word) if writes else decoder.rows(items, word)


class Mma(Effect):
    traits: Trait = Trait.NEEDS_WARP | Trait.SETS_SHADOWS
    product: Product
    has_diagonal_blocks: bool = False  # Only those of C are given.
    d: Results
    a: Data
    b: Data
    c: Data
    metadata: Data = ()
    scales: BlockScales | None = None
    factors: Data = ()
    selectors: Controls = ()

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        if not is_whole_warp(warp, self, lanes):
            return
        machine, product = warp.machine, self.product
        if self.has_diagonal_blocks:
            fill_bytes(matrix(machine, Matrix.C), 0, 8 * product.m * product.n)
        read_fragment(warp, self.a, product.a, matrix(machine, Matrix.A))
        read_fragment(warp, self.b, product.b, matrix(machine, Matrix.B))
        read_fragment(warp, self.c, product.c, matrix(machine, Matrix.C))
        if self.scales and not self.scales.apply(
            warp, self, self.factors, self.selectors, product.k, product.b_k()
        ):
            return
        product.finish(warp, self, self.metadata, self.d)


def _plain_mma(decoder: Decoder, shape: Shape, types: list[Type], layouts: list[Layout]) -> Mma:
    decoder.ignore("sync", "aligned")
    product = take_product(decoder, shape, types, [*layouts])
    a, b, c = (fragment_rows(decoder, n + 1, types[n], layouts[n]) for n in range(3))
    d = fragment_rows(decoder, 0, types[3], layouts[3], writes=True)
    return Mma(product=product, d=d, a=a, b=b, c=c)


def _with_scales(decoder: Decoder, op: Mma, scales: BlockScales) -> Mma:
    """The last four operands are the factors of A and their selectors, and then those of B."""
    first = 6 if op.metadata else 4
    a, of_a, b, of_b = map(decoder.operand, range(first, first + 4))
    return op.replace(
        product=op.product.replace(is_scaled=True),
        scales=scales,
        factors=decoder.rows([*decoder.items(a, 1), *decoder.items(b, 1)]),
        selectors=decoder.rows([*decoder.items(of_a, 2), *decoder.items(of_b, 2)], B16),
    )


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
    sparse = decoder.take("sp", "sp::ordered_metadata")
    kind = decoder.take("kind::f8f6f4", *block_scales.KINDS) or ""
    scales = take_block_scales(decoder, kind) if kind in block_scales.KINDS else None
    shape, types = take_shape(decoder), take_types(decoder)
    majors = [decoder.require("row", "col") == "row" for _ in "ab"]
    if len(types) != 4 or shape.m > 16 or shape.n != 8:
        decoder.refuse()
    # But for the kinds that pack them, a 4-bit or 6-bit float takes a byte of its register.
    least_bits = block_scales.KINDS[kind][0] if scales else 8
    types = [_padded(each, least_bits) for each in (*types[1:], types[0])]
    if shape == (8, 8, 4) and types[0].element == "f16" and not (sparse or scales):
        of_c, of_d = (
            fragments.volta_layouts(majors[0], majors[1], per_register(each)) for each in types[2:]
        )
        op = _plain_mma(decoder, Shape(32, 32, 4), types, [*of_c, of_d[2]])
        decoder.emit(op.replace(has_diagonal_blocks=True))
        return
    stored = shape._replace(k=shape.k // 2) if sparse else shape
    if majors != [True, False] or (scales and (shape.m, stored.k * types[0].bits) != (16, 256)):
        decoder.refuse()
    layouts = [
        operand_layout(decoder, name, stored if name == "a" else shape, each)
        for name, each in zip("abcd", types, strict=True)
    ]
    op = _plain_mma(decoder, stored, types, layouts)
    if sparse:
        codes = DISTINCT if sparse == "sp" else ORDERED
        product = made_sparse(decoder, op.product, codes, decoder.number(5))
        metadata = decoder.rows(decoder.items(decoder.operand(4), 1))
        op = op.replace(product=product, metadata=metadata)
    decoder.emit(_with_scales(decoder, op, scales) if scales else op)


def _padded(kind: Type, least_bits: int) -> Type:
    is_narrow = kind.kind == "f" and kind.bits < least_bits
    return kind._replace(element_bits=least_bits) if is_narrow else kind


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
    layouts = [
        wmma_layout(decoder, name, shape, kind) for name, kind in zip("abcd", types, strict=True)
    ]
    decoder.emit(_plain_mma(decoder, shape, types, layouts))
