"""The video instructions, scalar and SIMD (PTX ISA, section 9.7.18)."""

import re
from collections.abc import Callable

from gputool_core.emulator.ir.ops import Function
from gputool_core.emulator.isa.comparisons import ORDERED
from gputool_core.emulator.isa.decoder import B32, Decoder
from gputool_core.emulator.isa.families import instruction
from gputool_core.emulator.isa.integers import saturated
from gputool_core.emulator.native.vectors import Vector
from gputool_core.ptx.operands import Name

_OPERATIONS: dict[str, Callable[[Vector, Vector], Vector]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "absdiff": lambda a, b: abs(a - b),
    "min": lambda a, b: a.min(b),
    "max": lambda a, b: a.max(b),
    "avrg": lambda a, b: a + b + (a + b >= 0).resized(64) >> 1,
    "shl": lambda a, b: a << b,
    "shr": lambda a, b: a >> b,
}
_SCALAR = ("add", "sub", "absdiff", "min", "max", "shl", "shr", "set")
_SIMD = ("add", "sub", "absdiff", "min", "max", "avrg", "set")


def _part(word: Vector, index: int, bits: int, is_signed: bool) -> Vector:
    return word.field(index * bits, bits).signed(is_signed).resized(64).signed()


def _scalar_part(word: Vector, selector: str, is_signed: bool) -> Vector:
    return _part(word, int(selector[1:] or 0), _bits(selector), is_signed)


def _bits(selector: str) -> int:
    return {"b": 8, "h": 16}.get(selector[:1], 32)


def _merged(word: Vector, part: Vector, index: int, bits: int) -> Vector:
    mask = (1 << bits) - 1 << index * bits
    return word & ~mask | part.resized(32) << index * bits & mask


def _selectors(decoder: Decoder, pattern: str) -> list[str]:
    operands = map(decoder.operand, range(3))
    found = [operand.selector if isinstance(operand, Name) else "" for operand in operands]
    return found if all(re.fullmatch(pattern, text) for text in found) else decoder.refuse()


def _operation(
    decoder: Decoder, name: str
) -> tuple[Callable[[Vector, Vector], Vector], list[bool]]:
    """The operation, and whether the result and the two sources are signed."""
    signs = [decoder.type("su", [32]).kind == "s" for _ in range(2 if name == "set" else 3)]
    if name != "set":
        return _OPERATIONS[name], signs
    test = ORDERED[decoder.require(*ORDERED)]
    return lambda a, b: test(a, b).resized(64).signed(), [False, *signs]


def _apply(decoder: Decoder, function: Function) -> None:
    marks = [(op.selector, op.sign) if isinstance(op, Name) else () for op in decoder.operands]
    result, *sources = (
        op._replace(selector="", sign="") if isinstance(op, Name) else op for op in decoder.operands
    )
    values = [decoder.source(operand, B32) for operand in (*sources, 0)[:3]]
    decoder.apply(function, [decoder.result(result, B32)], values, key=tuple(marks))


@instruction(*(f"v{name}" for name in _SCALAR))
def _scalar(decoder: Decoder) -> None:
    name, (target, *selectors) = decoder.opcode[1:], _selectors(decoder, "|b[0-3]|h[01]")
    operation, (is_signed, *signs) = _operation(decoder, name)
    mode = decoder.require("clamp", "wrap") if name.startswith("sh") else None
    saturates, second = decoder.has("sat"), decoder.take("add", "min", "max")

    def run(a: Vector, b: Vector, c: Vector) -> Vector:
        a, b = map(_scalar_part, (a, b), selectors, signs)
        result = operation(a, {None: b, "clamp": b.min(32), "wrap": b & 31}[mode])
        if saturates:
            result = saturated(result, _bits(target), is_signed)
        if second:
            return _OPERATIONS[second](result, _scalar_part(c, "", is_signed))
        return _merged(c, result, int(target[1:] or 0), _bits(target))

    _apply(decoder, run)


@instruction("vmad")
def _multiply_add(decoder: Decoder) -> None:
    _, *selectors = _selectors(decoder, "|b[0-3]|h[01]")
    _, *signs = (decoder.type("su", [32]).kind == "s" for _ in range(3))
    minus = [isinstance(op, Name) and op.sign == "-" for op in map(decoder.operand, (1, 2, 3))]
    is_signed = any(signs) or minus[0] != minus[1] or minus[2]
    plus_one, saturates = decoder.has("po"), decoder.has("sat")
    shift = int((decoder.take("shr7", "shr15") or "shr0")[3:])

    def run(a: Vector, b: Vector, c: Vector) -> Vector:
        a, b = (value.resized(128) for value in map(_scalar_part, (a, b), selectors, signs))
        c = _scalar_part(c, "", is_signed).resized(128)
        total = (-(a * b) if minus[0] != minus[1] else a * b) + (-c if minus[2] else c)
        total = total + int(plus_one) >> shift
        return saturated(total, 32, is_signed) if saturates else total

    _apply(decoder, run)


@instruction(*(f"v{name}{count}" for name in _SIMD for count in (2, 4)))
def _simd(decoder: Decoder) -> None:
    count = int(decoder.opcode[-1])
    given = _selectors(decoder, "|h[0-3]{1,2}" if count == 2 else "|b[0-7]{1,4}")
    defaults = ("h10", "h10", "h32") if count == 2 else ("b3210", "b3210", "b7654")
    written, *picks = (
        [int(digit) for digit in (text or default)[:0:-1]]
        for text, default in zip(given, defaults, strict=True)
    )
    if max(written) >= count or {len(indices) for indices in picks} != {count}:
        decoder.refuse()
    operation, (is_signed, *signs) = _operation(decoder, decoder.opcode[1:-1])
    saturates, accumulates, bits = decoder.has("sat"), decoder.has("add"), 32 // count

    def run(a: Vector, b: Vector, result: Vector) -> Vector:
        both = b.resized(64) << 32 | a.resized(64)
        for index in written:
            parts = (_part(both, picks[side][index], bits, signs[side]) for side in (0, 1))
            part = operation(*parts)
            part = saturated(part, bits, is_signed) if saturates else part
            result = (
                result + part.resized(32) if accumulates else _merged(result, part, index, bits)
            )
        return result

    _apply(decoder, run)
