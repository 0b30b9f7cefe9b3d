"""`cvt.rs`, which adds random bits below the last place and then cuts the rest off.

The ISA (section 9.7.9.21) says which 16 bits a pair of narrow values shares, and no more. On a B200
the second value of a pair takes them as they are and the first takes them reversed, as the authors
of FlashInfer (`mamba/conversion.cuh`) and of vkuzo/quant_cast_bench each found.
"""

from functools import reduce
from operator import or_

from gputool_core.emulator.ir.ops import Trait
from gputool_core.emulator.isa.decoder import B32, F32, Decoder, type_named
from gputool_core.emulator.isa.float_formats import narrow
from gputool_core.emulator.native.vectors import Vector

# The bits that each value takes of the result.
_SLOT_BITS = {"f16x2": 16, "bf16x2": 16, "e2m1x4": 4}
_SLOT_BITS |= dict.fromkeys(("e4m3x4", "e5m2x4", "e3m2x4", "e2m3x4"), 8)
_UNCONFIRMED = {
    "f16": "cvt.rs to a subnormal f16 adds its random bits just below the last place",
    "e3m2": "cvt.rs to 6 bits shares out its random bits as that to 8 bits does",
    "e2m3": "cvt.rs to 6 bits shares out its random bits as that to 8 bits does",
}


def _fractions(random: Vector, element: str) -> list[Vector]:
    """What is added to each value, in units of its last place. The lowest value's is first."""
    halves = [random & 0xFFFF, random >> 16]
    if element == "f16":
        halves = [(half & 0x1FFF) << 3 for half in halves]
    elif element == "e2m1":
        halves = [(random >> low & 0xFF) | (random >> low + 8 & 0xFF00) for low in (0, 8)]
    if element not in ("f16", "bf16"):
        halves = [bits for half in halves for bits in (half, half.intrinsic("bitreverse") >> 16)]
    return [bits.to_float(64) * 2.0**-16 for bits in halves]


def convert_stochastically(decoder: Decoder) -> None:
    name, _ = decoder.require(*_SLOT_BITS), decoder.require("f32")
    element, count, slot = name[:-2], int(name[-1]), _SLOT_BITS[name]
    is_relu, saturates = decoder.has("relu"), decoder.has("satfinite")
    if len(decoder.operands) != (4 if count == 2 else 3) or not (saturates or count == 2):
        decoder.refuse()
    decoder.unconfirmed += [_UNCONFIRMED[element]] if element in _UNCONFIRMED else []

    def convert(value: Vector, fraction: Vector) -> Vector:
        value = (value <= 0).where(0, value) if is_relu else value
        return narrow(value.resized(64), element, fraction, saturates=saturates)

    def run(random: Vector, *values: Vector) -> Vector:
        codes = map(convert, values[::-1], _fractions(random, element))
        return reduce(or_, (code << index * slot for index, code in enumerate(codes)))

    given = decoder.operands[1:3] if count == 2 else decoder.items(decoder.operands[1], 4)
    sources = [decoder.source(decoder.operands[-1], B32)]
    sources += [decoder.source(operand, F32) for operand in given]
    result = decoder.result(decoder.operand(0), type_named(f"b{count * slot}"))
    decoder.apply(run, [result], sources, traits=Trait.MOVES_BITS)
