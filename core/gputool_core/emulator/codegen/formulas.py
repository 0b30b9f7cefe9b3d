"""Applies a formula to rows of words. Both tiers compute through this, and so agree."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from gputool_core.emulator.ir.ops import Formula
from gputool_core.emulator.isa.float_formats import CANONICAL_NAN, narrow, widen
from gputool_core.emulator.native.vectors import Vector
from gputool_core.ptx.types import Type


class Row(NamedTuple):
    words: Vector
    single: Vector | None = None  # The same f32 values, before their NaNs were made canonical.


def evaluate(formula: Formula, rows: Sequence[Row], *, ignores_nan_bits: bool) -> list[Row]:
    """The function gets integers and predicates as they are, f32 and f64 as floats, and f16 and
    bf16 as f64. If a result is packed, it is called for each element.
    """
    rest = iter(rows if ignores_nan_bits else (Row(row.words) for row in rows))
    sources = [([next(rest) for _ in range(count)], kind) for kind, count in formula.sources]
    elements = []
    for index in range(formula.results[0][0].packed):
        outputs = formula.function(*(_read(*source, index) for source in sources))
        elements.append([outputs] if isinstance(outputs, Vector) else outputs)
    results = []
    for (kind, count), parts in zip(formula.results, zip(*elements, strict=True), strict=True):
        bits = _packed(parts, kind, count)
        single = (
            parts[0].resized(32)
            if parts[0].is_float and kind.bits == 32 == kind.element_bits
            else None
        )
        results += [Row(bits.field(32 * n, 32), None if n else single) for n in range(count)]
    return results


def _read(rows: list[Row], value_type: Type, index: int) -> Vector:
    element, kind, bits, packed = value_type
    if kind == "p":
        return rows[0].words.differs(0)
    if kind == "f" and value_type.bits == bits == 32 and rows[0].single:
        return rows[0].single
    low = bits * (index if packed > 1 else 0)
    if bits <= 32:
        given = rows[low // 32].words.field(low % 32, bits)
    else:
        given = reduce(or_, (row.words.resized(bits) << 32 * n for n, row in enumerate(rows)))
    if kind != "f":
        return given.signed(kind == "s")
    return given.as_float() if bits >= 32 else widen(given, element)


def _packed(parts: Sequence[Vector], value_type: Type, rows: int) -> Vector:
    element, kind, bits, _ = value_type
    codes = []
    for index, part in enumerate(parts):
        if part.is_float and bits == 32:
            part = part.is_nan().where(CANONICAL_NAN, part.resized(32).as_bits())
        elif part.is_float:
            part = part.as_bits() if bits == 64 else narrow(part, element)
        whole = part.resized(bits).signed(kind == "s" and len(parts) == 1)
        codes.append(whole.resized(32 * rows).signed(False) << bits * index)
    return reduce(or_, codes)
