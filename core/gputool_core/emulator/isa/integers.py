"""Integer arithmetic (PTX ISA, sections 9.7.1 and 9.7.2)."""

from collections.abc import Callable, Sequence

from gputool_core.emulator.ir.operands import CARRY, Value
from gputool_core.emulator.isa.decoder import B32, PRED, S32, Decoder, type_named, words
from gputool_core.emulator.isa.families import instruction
from gputool_core.emulator.isa.undefined import DivisionByZero
from gputool_core.emulator.native.vectors import Vector
from gputool_core.ptx.types import Type


def saturated(value: Vector, bits: int, is_signed: bool) -> Vector:
    """Clamp a wider, signed value to the range of a type."""
    return value.clamp(-(1 << bits - 1) * is_signed, (1 << bits - is_signed) - 1)


def _integer(decoder: Decoder) -> Type:
    return decoder.type("su", (16, 32, 64))


def _product(a: Vector, b: Vector, part: str) -> Vector:
    if part == "lo":
        return a * b
    whole = a.resized(2 * a.bits) * b.resized(2 * a.bits)
    return whole if part == "wide" else whole.field(a.bits, a.bits)


def _sum_with_carry(
    decoder: Decoder, kind: Type, terms: Callable[..., Sequence[Vector]], count: int
) -> None:
    """Add or subtract the two `terms(*sources)`, with the carry flag in, out or both."""
    sources = [decoder.source(decoder.operand(1 + index), kind) for index in range(count)]
    results = [decoder.result(decoder.operand(0), kind)]
    subtracts, carry = decoder.opcode.startswith("sub"), Value((CARRY,), PRED)
    results += [carry] * decoder.has("cc")
    takes_carry = decoder.opcode.endswith("c")

    def run(flag: Vector, *values: Vector) -> list[Vector]:
        a, b = (term.signed(False) for term in terms(*values))
        # The flag is an adder's carry, so after a subtraction it is set if nothing was borrowed.
        partial = a + (~b if subtracts else b)
        total = partial + (flag.resized(a.bits) if takes_carry else int(subtracts))
        return [total, (partial < a) | (total < partial)][: len(results)]

    decoder.apply(run, results, [carry if takes_carry else decoder.constant(0, PRED), *sources])


def _long_sum(a_low: Vector, a_high: Vector, b_low: Vector, b_high: Vector) -> list[Vector]:
    """Addresses are mostly sums and shifts, which are several times quicker word by word."""
    low = a_low + b_low
    return [low, (low < a_low).where(a_high + b_high + 1, a_high + b_high)]


def _result_words(decoder: Decoder, kind: Type) -> list[Value]:
    result = words(decoder.result(decoder.operand(0), kind))
    return result if len(result) == 2 else decoder.refuse()


def _scale(decoder: Decoder, kind: Type, result: Type, shift: int) -> None:
    """`mul.wide` by a power of two."""
    sources = [decoder.source(decoder.operand(1), kind)]
    decoder.apply(
        lambda a: [a << shift, a >> 32 - shift], _result_words(decoder, result), sources, key=shift
    )


@instruction("add", "sub", "addc", "subc")
def _add(decoder: Decoder) -> None:
    kind, sign = _integer(decoder), -1 if decoder.opcode == "sub" else 1
    if "cc" in decoder.modifiers or decoder.opcode.endswith("c"):
        _sum_with_carry(decoder, kind, lambda a, b: (a, b), 2)
    elif kind == S32 and decoder.has("sat"):
        decoder.compute(
            lambda a, b: saturated(a.resized(64) + b.resized(64) * sign, 32, True), *[kind] * 3
        )
    elif kind.bits == 64 and sign > 0 and len(decoder.operands) == 3:
        terms = (decoder.source(operand, kind) for operand in decoder.operands[1:])
        decoder.apply(
            _long_sum,
            _result_words(decoder, kind),
            [w for term in terms for w in words(term)],
            key="add.64",
        )
    else:
        decoder.compute(lambda a, b: a + b if sign > 0 else a - b, kind, kind, kind)


@instruction("mul", "mad", "madc")
def _multiply(decoder: Decoder) -> None:
    part = decoder.require("lo", "hi", "wide")
    kind = result = decoder.type("su", (16, 32) if part == "wide" else (16, 32, 64))
    if part == "wide":
        result = type_named(f"{kind.kind}{2 * kind.bits}")
    factor = (
        decoder.operand(2) if decoder.mnemonic.startswith("mul.wide") and kind.bits == 32 else 0
    )
    if isinstance(factor, int) and 0 < factor < 1 << 31 and factor.bit_count() == 1:
        _scale(decoder, kind, result, factor.bit_length() - 1)
    elif decoder.opcode == "mul":
        decoder.compute(lambda a, b: _product(a, b, part), result, kind, kind)
    elif part != "wide" and ("cc" in decoder.modifiers or decoder.opcode == "madc"):
        _sum_with_carry(decoder, kind, lambda a, b, c: (_product(a, b, part), c), 3)
    elif result == S32 and decoder.has("sat"):
        decoder.compute(
            lambda a, b, c: saturated(_product(a, b, part).resized(64) + c.resized(64), 32, True),
            *[kind] * 4,
        )
    else:
        decoder.compute(lambda a, b, c: _product(a, b, part) + c, result, kind, kind, result)


@instruction("mul24", "mad24")
def _multiply_24(decoder: Decoder) -> None:
    low, kind = 16 * (decoder.require("lo", "hi") == "hi"), decoder.type("su", [32])
    saturates = decoder.has("sat")

    def run(a: Vector, b: Vector, *addend: Vector) -> Vector:
        product = ((a << 8 >> 8).resized(64) * (b << 8 >> 8).resized(64)).field(low, 32)
        total = sum((value.resized(64) for value in addend), product.resized(64))
        return saturated(total, 32, True) if saturates else total

    decoder.compute(run, *[kind] * (3 if decoder.opcode == "mul24" else 4))


@instruction("div", "rem")
def _divide(decoder: Decoder) -> None:
    kind, remainder = _integer(decoder), decoder.opcode == "rem"

    def run(a: Vector, b: Vector) -> Vector:
        negates = b.equals(-1) & a.is_signed  # x86 traps on the minimum over -1.
        divisor = (b.equals(0) | negates).where(1, b)
        if a.bits == 64:
            quotient = a.divide(divisor)
        else:  # Exact, and a vector unit has it.
            quotient = (a.to_float(64) / divisor.to_float(64)).to_integer(a.bits, a.is_signed)
        answer = a - quotient * divisor if remainder else quotient
        return b.equals(0).where(-1, negates.where(-answer, answer))  # All ones, as on a GPU.

    divisor = decoder.operand(2)
    if isinstance(divisor, int) and divisor:
        decoder.compute(run, kind, kind, kind)
        return
    is_zero = decoder.derive("is_zero", lambda b: b.equals(0), PRED, decoder.source(divisor, kind))
    decoder.compute(run, kind, kind, kind)
    quotient = decoder.result(decoder.operand(0), kind).rows
    decoder.emit(DivisionByZero(quotient=quotient, computed=quotient, is_zero=is_zero.rows[0]))


@instruction("abs", "neg")
def _change_sign(decoder: Decoder) -> None:
    kind = _integer(decoder)
    decoder.compute(lambda a: abs(a) if decoder.opcode == "abs" else -a, kind, kind)


@instruction("min", "max")
def _choose(decoder: Decoder) -> None:
    kind, is_relu = _integer(decoder), decoder.has("relu")

    def run(a: Vector, b: Vector) -> Vector:
        chosen = a.min(b) if decoder.opcode == "min" else a.max(b)
        return chosen.max(0) if is_relu else chosen

    decoder.compute(run, kind, kind, kind)


@instruction("sad")
def _absolute_difference(decoder: Decoder) -> None:
    decoder.compute(lambda a, b, c: a.max(b) - a.min(b) + c, *[_integer(decoder)] * 4)


@instruction("dp4a", "dp2a")
def _dot_product(decoder: Decoder) -> None:
    terms = 4 if decoder.opcode == "dp4a" else 2
    skipped = 16 * (terms == 2 and decoder.require("lo", "hi") == "hi")

    def run(a: Vector, b: Vector, total: Vector) -> Vector:
        for index in range(terms):
            left = a.field(32 // terms * index, 32 // terms).resized(32)
            total += left * b.field(skipped + 8 * index, 8).resized(32)
        return total

    decoder.compute(run, B32, decoder.type("su", [32]), decoder.type("su", [32]), B32)
