"""Floating-point arithmetic in f16, bf16, f32 and f64 (PTX ISA, sections 9.7.3 to 9.7.5).

An approximate instruction gives the correctly rounded result, which is within its stated error
but is not always the GPU's.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import and_

from gputool_core.emulator.ir.operands import Value
from gputool_core.emulator.ir.ops import Trait
from gputool_core.emulator.isa.decoder import B32, F32, PRED, Decoder
from gputool_core.emulator.isa.families import instruction
from gputool_core.emulator.isa.float_formats import flush, narrow, sum_rounded_to_odd, widen
from gputool_core.emulator.isa.transcendentals import FUNCTIONS
from gputool_core.emulator.native.vectors import Vector
from gputool_core.ptx.types import Type

_APPROXIMATE = (
    "`.approx` results are correctly rounded here, and a GPU's may differ in the last bits"
)
_NAN_FILL = 0x7FF7  # As `tma.plan` has it.
_UNFUSED = "`mul` and `add` round separately here, and ptxas may fuse them"


def float_type(decoder: Decoder) -> Type:
    kind = decoder.type("f", (16, 32, 64))
    return kind if kind.element in ("f16", "bf16", "f32", "f64") else decoder.refuse()


def _rounded(value: Vector, kind: Type) -> Vector:
    if kind.element_bits >= 32:
        return value.resized(kind.element_bits)
    return widen(narrow(value, kind.element), kind.element)


def _with_first_nan(result: Vector, sources: Sequence[Vector]) -> Vector:
    """An f64 keeps a NaN's payload. LLVM may swap operands, so say whose."""
    nan = result.as_bits().like(0xFFF8 << 48)
    for source in reversed(sources):
        nan = source.is_nan().where(source.as_bits() | 1 << 51, nan)
    return result.is_nan().where(nan.as_float(), result)


def _arithmetic(decoder: Decoder, function: Callable[..., Vector], count: int) -> None:
    """Apply `function` to `count` sources, under the modifiers that all of these share."""
    kind = float_type(decoder)
    sources = [kind] * count
    if kind == F32 and decoder.modifiers[-1:] in (["f16"], ["bf16"]):  # Mixed precision.
        sources[:-1] = [float_type(decoder)] * (count - 1)
    rounding = (
        decoder.take("rn", "rz", "rm", "rp") if kind.element_bits > 16 else decoder.take("rn")
    )
    flushes = decoder.has("ftz") and kind.element != "f64"
    saturates, is_relu = decoder.has("sat"), decoder.has("relu")
    if decoder.take("approx", "full"):
        decoder.unconfirmed.append(_APPROXIMATE)
    elif decoder.opcode == "mul" and not rounding:
        decoder.unconfirmed.append(_UNFUSED)

    def run(*values: Vector) -> Vector:
        values = tuple(value.resized(32) if kind == F32 else value for value in values)
        result = function(*(flush(value, kind.element) if flushes else value for value in values))
        if kind.element == "f64" and count > 1:
            result = _with_first_nan(result, values)
        if flushes:
            result = flush(_rounded(result, kind), kind.element)
        if is_relu:
            result = (result <= 0).where(0, result)
        return result.clamp(0, 1) if saturates else result

    is_blind = set(sources) == {F32} and "xorsign" not in decoder.mnemonic
    traits = Trait.IGNORES_NAN_BITS if is_blind else Trait.NONE
    decoder.compute(run, kind, *sources, rounding=rounding, traits=traits)


@instruction("add", floats=True)
def _add(decoder: Decoder) -> None:
    _arithmetic(decoder, lambda a, b: a + b, 2)


@instruction("sub", floats=True)
def _subtract(decoder: Decoder) -> None:
    _arithmetic(decoder, lambda a, b: a - b, 2)


@instruction("mul", floats=True)
def _multiply(decoder: Decoder) -> None:
    _arithmetic(decoder, lambda a, b: a * b, 2)


def _in_bounds(decoder: Decoder) -> Value:
    """Ones in each half where neither factor is the NaN that a tensor copy fills with."""

    def run(a: Vector, b: Vector) -> Vector:
        low, high = (
            (a.field(at, 16).differs(_NAN_FILL) & b.field(at, 16).differs(_NAN_FILL)).resized(32)
            for at in (0, 16)
        )
        return (low | high << 16) * 0xFFFF

    factors = [decoder.source(decoder.operand(index), B32) for index in (1, 2)]
    decoder.apply(run, [kept := decoder.temporary(B32)], factors, key="in bounds")
    return kept


@instruction("fma", "mad", floats=True)
def _multiply_add(decoder: Decoder) -> None:
    if any(name.startswith(("f32", "f64")) for name in decoder.modifiers):
        _arithmetic(decoder, lambda a, b, c: a.intrinsic("fma", b, c), 3)
        return
    kept = _in_bounds(decoder) if decoder.has("oob") else None
    _arithmetic(decoder, lambda a, b, c: sum_rounded_to_odd(a * b, c), 3)
    if kept:
        result = decoder.result(decoder.operand(0), B32)
        decoder.apply(and_, [result], [result, kept], traits=Trait.MOVES_BITS, key="and")


@instruction("div", floats=True)
def _divide(decoder: Decoder) -> None:
    if "approx" in decoder.modifiers:  # It multiplies by a reciprocal, which may be flushed.
        _arithmetic(
            decoder, lambda a, b: (abs(b) > 2.0**126).where(a * flush(1 / b, "f32"), a / b), 2
        )
    else:
        _arithmetic(decoder, lambda a, b: a / b, 2)


def _upper_word_only(decoder: Decoder, function: Callable[[Vector], Vector]) -> None:
    """`rcp.approx.ftz.f64` and its `rsqrt` read and write only the upper 32 bits."""

    def cut(value: Vector) -> Vector:
        bits = value.as_bits()
        kept = (abs(value) < 2.0**-1022).where(bits.like(1 << 63), -(1 << 32))
        return value.is_nan().where(0x7FFFFFFF << 32, bits & kept).as_float()

    if {"approx", "ftz", "f64"} <= set(decoder.modifiers):
        _arithmetic(decoder, lambda a: cut(function(cut(a))), 1)
    else:
        _arithmetic(decoder, function, 1)


@instruction("rcp")
def _reciprocal(decoder: Decoder) -> None:
    _upper_word_only(decoder, lambda a: 1 / a)


@instruction("rsqrt")
def _reciprocal_root(decoder: Decoder) -> None:
    _upper_word_only(decoder, lambda a: (1 / a.resized(64).intrinsic("sqrt")).resized(a.bits))


@instruction("sqrt")
def _square_root(decoder: Decoder) -> None:
    _arithmetic(decoder, lambda a: a.intrinsic("sqrt"), 1)


@instruction(*FUNCTIONS)
def _transcendental(decoder: Decoder) -> None:
    _arithmetic(decoder, lambda a: FUNCTIONS[decoder.opcode](a.resized(64)), 1)


@instruction("abs", "neg", floats=True)
def _change_sign(decoder: Decoder) -> None:
    _arithmetic(decoder, lambda a: abs(a) if decoder.opcode == "abs" else -a, 1)


def extreme(a: Vector, b: Vector, is_min: bool, keeps_nan: bool) -> Vector:
    """PTX's `min` or `max`: a NaN loses unless it is kept, and -0 is less than +0."""
    tie = a.as_bits() | b.as_bits() if is_min else a.as_bits() & b.as_bits()
    chosen = a.equals(b).where(tie.as_float(), a.min(b) if is_min else a.max(b))
    return a.is_nan().where(a, chosen) if keeps_nan else b.is_nan().where(a, chosen)


@instruction("min", "max", floats=True)
def _choose(decoder: Decoder) -> None:
    keeps_nan, xors_signs, of_sizes = map(decoder.has, ("NaN", "xorsign", "abs"))

    def run(*values: Vector) -> Vector:
        sizes = map(abs, values) if of_sizes else values
        result = reduce(lambda a, b: extreme(a, b, decoder.opcode == "min", keeps_nan), sizes)
        sign = (values[0].as_bits() ^ values[1].as_bits()).as_float()
        return result.intrinsic("copysign", sign) if xors_signs else result

    _arithmetic(decoder, run, 3 if len(decoder.operands) == 4 else 2)


@instruction("copysign")
def _copy_sign(decoder: Decoder) -> None:
    kind = decoder.type("f", (32, 64))
    sign = 1 << kind.bits - 1
    decoder.compute(
        lambda a, b: a.as_bits() & sign | b.as_bits() & sign - 1,
        kind,
        kind,
        kind,
        traits=Trait.MOVES_BITS,
    )


_CLASSES: dict[str, Callable[[Vector, float], Vector]] = {
    "finite": lambda size, _: size < float("inf"),
    "infinite": lambda size, _: size.equals(float("inf")),
    "number": lambda size, _: ~size.is_nan(),
    "notanumber": lambda size, _: size.is_nan(),
    # The ISA counts zero as normal.
    "normal": lambda size, least: (size >= least) & (size < float("inf")) | size.equals(0),
    "subnormal": lambda size, least: (size < least) & (size > 0),
}


@instruction("testp")
def _classify(decoder: Decoder) -> None:
    test, kind = _CLASSES[decoder.require(*_CLASSES)], decoder.type("f", (32, 64))
    decoder.compute(lambda a: test(abs(a), 2.0 ** (-126 if a.bits == 32 else -1022)), PRED, kind)
