"""`cvt` (PTX ISA, sections 9.7.9.21 and 9.7.9.22)."""

from collections.abc import Callable
from functools import reduce
from operator import or_

from gputool_core.emulator.ir.operands import Value
from gputool_core.emulator.ir.ops import Trait
from gputool_core.emulator.isa.decoder import B32, F32, Decoder, type_named
from gputool_core.emulator.isa.families import instruction
from gputool_core.emulator.isa.float_formats import FORMATS, ROUNDINGS, flush, narrow, widen
from gputool_core.emulator.isa.integers import saturated
from gputool_core.emulator.isa.stochastic_rounding import convert_stochastically
from gputool_core.emulator.native.vectors import Vector
from gputool_core.ptx.types import Type

_TO_WHOLE = {f"{name}i": ROUNDINGS[name] for name in ("rn", "rz", "rm", "rp")}
_SCALE = "ue8m0"


def _slot_bits(kind: Type) -> int:
    """A 6-bit value takes a byte."""
    return 8 if kind.element_bits == 6 else kind.element_bits


def _container(kind: Type) -> Type:
    return type_named(f"b{_slot_bits(kind) * kind.packed}")


def _as_float(code: Vector, kind: Type) -> Vector:
    if kind.element == _SCALE:
        power = (code.resized(64) + (1023 - 127) << 52).as_float()
        return code.equals(0xFF).where(float("nan"), power)
    return code.as_float() if kind.element_bits >= 32 else widen(code, kind.element)


def _to_integer(value: Vector, kind: Type) -> Vector:
    """It always saturates. NaN gives 0, or the top bit if either type has 64 bits."""
    is_signed, nan = kind.kind == "s", (64 in (kind.bits, value.bits)) << kind.bits - 1
    low, high = -(1 << kind.bits - 1) * is_signed, 1 << kind.bits - is_signed
    inside = (value >= low) & (value < high)
    result = inside.where(value, 0).to_integer(max(kind.bits, 32), is_signed)
    return inside.where(
        result, (value < 0).where(low, (value > 0).where(result.like(high - 1), nan))
    )


def _exactly_roundable(value: Vector) -> Vector:
    """An f64 that rounds to 16 bits as the integer would: what it cannot hold becomes sticky."""
    if value.bits == 64:
        sticky = value & -4096 | (value & 4095).differs(0).resized(64) << 11
        value = (abs(value).signed(False) >= 2**53).where(sticky, value)
    return value.to_float(64)


def _to_scale(value: Vector, rounding: str | None, saturates: bool) -> Vector:
    bits = abs(value).resized(64).as_bits()
    power = (bits + ((1 << 52) - 1) * (rounding == "rp")).field(52, 32)
    code = (power.signed() - (1023 - 127)).clamp(0, 0xFE if saturates else 0xFF)
    return value.is_nan().where(0xFF, code)


def _float_result(decoder: Decoder, kind: Type, rounding: str | None) -> Callable[[Vector], Vector]:
    """The function that gives the code of a float, or of an integer, in the format `kind`."""
    saturates, is_relu, is_finite = map(decoder.has, ("sat", "relu", "satfinite"))
    flushes = kind == F32 and "ftz" in decoder.modifiers
    if kind.element not in (*FORMATS, "f64", _SCALE):
        decoder.refuse()

    def run(value: Vector) -> Vector:
        is_native = kind.element in ("f32", "f64")
        if not value.is_float:
            whole = value
            value = value.to_float(kind.bits) if is_native else _exactly_roundable(value)
            value = whole.equals(0).where(0, value)  # LLVM subtracts, so rounding down gives -0.
        if is_relu:
            value = (value <= 0).where(0, value)
        if saturates:
            value = value.clamp(0, 1)
        if is_native:
            return flush(value.resized(32), "f32") if flushes else value.resized(kind.bits)
        if kind.element == _SCALE:
            return _to_scale(value, rounding, is_finite)
        code = narrow(value.resized(64), kind.element, rounding or "rn", saturates=is_finite)
        return code << 13 if kind.element == "tf32" else code

    return run


@instruction("cvt")
def _convert_integers(decoder: Decoder) -> None:
    result, source, saturates = decoder.type("su"), decoder.type("su"), decoder.has("sat")

    def run(value: Vector) -> Vector:
        if not saturates:
            return value
        is_signed = result.kind == "s"
        low = -(1 << min(result.bits, source.bits) - 1) * (is_signed and value.is_signed)
        high = (1 << min(result.bits - is_signed, source.bits - value.is_signed)) - 1
        return value.clamp(low, high)

    decoder.compute(run, result, source, traits=Trait.NONE if saturates else Trait.MOVES_BITS)


@instruction("cvt", floats=True)
def _convert(decoder: Decoder) -> None:
    if decoder.has("rs"):
        convert_stochastically(decoder)
        return
    result, source = (decoder.type("suf", (4, 6, 8, 16, 32, 64)) for _ in range(2))
    to_whole, rounding = decoder.take(*_TO_WHOLE), decoder.take(*ROUNDINGS)
    if source.kind == "f" and source.element not in (*FORMATS, "f64", _SCALE):
        decoder.refuse()
    if result.kind == "f":
        encode = _float_result(decoder, result, rounding)
    elif to_whole and result.bits >= 8:
        decoder.ignore("sat")

        def encode(value: Vector) -> Vector:
            return _to_integer(value, result)
    else:
        decoder.refuse()
    flushes = decoder.has("ftz") and source == F32

    def convert(value: Vector) -> Vector:
        if source.kind == "f":
            value = _as_float(value, source)
            # A narrow format widens to f64, but NaN converts to an integer by the type named.
            value = value.resized(32) if source.element_bits < 32 else value
            value = flush(value, "f32") if flushes else value
        return encode(
            value.intrinsic(_TO_WHOLE[to_whole]) if to_whole and value.is_float else value
        )

    def run(*values: Vector) -> Vector:
        if result.packed == 1:
            return convert(*values)
        size = _slot_bits(source)  # The first operand goes in the upper half.
        halves = (
            values[::-1] if len(values) > 1 else [values[0].field(n * size, size) for n in (0, 1)]
        )
        return reduce(
            or_, (convert(half) << n * _slot_bits(result) for n, half in enumerate(halves))
        )

    count = result.packed // source.packed
    if len(decoder.operands) != 1 + count or not count or result.bits > 32 < 32 * result.packed:
        decoder.refuse()
    given = [decoder.source(operand, source) for operand in decoder.operands[1:]]
    sources = [
        Value(rows, _container(source) if source.kind == "f" else source) for rows, _ in given
    ]
    written = decoder.result(decoder.operand(0), result)
    if result.packed > 1:
        written = Value(written.rows, _container(result))
    is_native = result.element in ("f32", "f64")
    traits = Trait.MOVES_BITS if result.packed > 1 else Trait.NONE
    decoder.apply(run, [written], sources, rounding=rounding if is_native else None, traits=traits)


@instruction("cvt.pack.sat")
def _pack(decoder: Decoder) -> None:
    narrow_type, wide = decoder.type("su", (2, 4, 8, 16)), decoder.type("s", [32])
    bits, is_signed = narrow_type.bits, narrow_type.kind == "s"
    rest = [decoder.type("b", [32])] if bits < 16 else []

    def run(a: Vector, b: Vector, *earlier: Vector) -> Vector:
        high, low = (saturated(value, bits, is_signed) & (1 << bits) - 1 for value in (a, b))
        return reduce(or_, (value << 2 * bits for value in earlier), high << bits | low)

    decoder.compute(run, B32, wide, wide, *rest)
