"""Wraps a function of vectors in the code that reads its sources' rows and writes its results'."""

from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

from gputool_core.emulator.native.vectors import Vector, generate
from gputool_core.emulator.program.float_formats import CANONICAL_NAN, narrow, widen
from gputool_core.jit.intrinsics import WORD, emit_load
from gputool_core.ptx.types import Type

Function = Callable[..., Vector | Sequence[Vector]]

_GENERATED: dict[Hashable, int] = {}


class Value(NamedTuple):
    """An operand as an instruction takes it: its rows, lowest first, and how to read them."""

    rows: tuple[int, ...]
    type: Type

    @property
    def raw(self) -> "Value":
        """The same rows, as plain bits."""
        is_predicate, bits = self.type.kind == "p", self.type.bits
        return self if is_predicate else Value(self.rows, Type(f"b{bits}", "b", bits))


def handler_for(
    key: Hashable,
    function: Function,
    results: Sequence[Value],
    sources: Sequence[Value],
    rounding: str | None,
) -> int:
    """Return the address of code that applies `function`, which `key` must tell from all others.

    The function gets integers and predicates as they are, f32 and f64 as floats, and f16 and bf16
    as f64. If a result is packed, it is called for each element.
    """
    key = key, *((len(value.rows), value.type) for value in (*results, *sources))

    def emit(builder: Any, frame: Any, operands: Any, lanes: Any) -> None:
        def addresses(count: int) -> list[Any]:
            places = (builder.add(operands, WORD(8 * next(indices))) for _ in range(count))
            words = [emit_load(builder, place, WORD) for place in places]
            return [builder.add(w, builder.and_(frame, builder.ashr(w, WORD(63)))) for w in words]

        indices = iter(range(1 << 16))
        targets = [addresses(len(value.rows)) for value in results]
        words = [[Vector.load(builder, at) for at in addresses(len(v.rows))] for v in sources]
        elements = []
        for index in range(results[0].type.packed):
            inputs = [_read(*pair, index) for pair in zip(words, sources, strict=True)]
            outputs = function(*inputs)
            elements.append([outputs] if isinstance(outputs, Vector) else outputs)
        for value, places, parts in zip(results, targets, zip(*elements, strict=True), strict=True):
            bits = _packed(parts, value)
            for index, at in enumerate(places):
                bits.field(32 * index, 32).store_lanes(at, lanes)

    if key not in _GENERATED:
        _GENERATED[key] = generate(emit, 3, rounding)
    return _GENERATED[key]


def _read(words: list[Vector], value: Value, index: int) -> Vector:
    element, kind, bits, packed = value.type
    if kind == "p":
        return words[0].differs(0)
    low = bits * (index if packed > 1 else 0)
    if bits <= 32:
        given = words[low // 32].field(low % 32, bits)
    else:
        given = reduce(or_, (word.resized(bits) << 32 * n for n, word in enumerate(words)))
    if kind != "f":
        return given.signed(kind == "s")
    return given.as_float() if bits >= 32 else widen(given, element)


def _packed(parts: Sequence[Vector], value: Value) -> Vector:
    element, kind, bits, _ = value.type
    codes = []
    for index, part in enumerate(parts):
        if part.is_float and bits == 32:
            part = part.is_nan().where(CANONICAL_NAN, part.resized(32).as_bits())
        elif part.is_float:
            part = part.as_bits() if bits == 64 else narrow(part, element)
        whole = part.resized(bits).signed(kind == "s" and len(parts) == 1)
        codes.append(whole.resized(32 * len(value.rows)).signed(False) << bits * index)
    return reduce(or_, codes)
