"""The floating-point formats narrower than f32, to and from f64, on vectors."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputool_core.emulator.native.vectors import Vector

# LLVM's way to round to a whole number, by the first two letters of PTX's modifier, or all three.
ROUNDINGS = {"rn": "roundeven", "rna": "round", "rz": "trunc", "rm": "floor", "rp": "ceil"}
CANONICAL_NAN = 0x7FFFFFFF


class Format(NamedTuple):
    exponent_bits: int
    mantissa_bits: int
    largest: int  # The code of the largest finite value.
    has_infinity: bool = True

    @property
    def bits(self) -> int:
        return 1 + self.exponent_bits + self.mantissa_bits

    @property
    def bias(self) -> int:
        return (1 << self.exponent_bits - 1) - 1

    @property
    def nan(self) -> int:
        """Every bit but the sign. A format with no NaN has its largest value there."""
        return (1 << self.bits - 1) - 1

    @property
    def least_normal(self) -> float:
        return 2.0 ** (1 - self.bias)


FORMATS = {
    "f32": Format(8, 23, 0x7F7FFFFF),
    "tf32": Format(8, 10, 0x3FBFF),
    "f16": Format(5, 10, 0x7BFF),
    "bf16": Format(8, 7, 0x7F7F),
    "e5m2": Format(5, 2, 0x7B),
    "e4m3": Format(4, 3, 0x7E, has_infinity=False),
    "e3m2": Format(3, 2, 0x1F, has_infinity=False),
    "e2m3": Format(2, 3, 0x1F, has_infinity=False),
    "e2m1": Format(2, 1, 0x7, has_infinity=False),
}


def widen(code: Vector, name: str) -> Vector:
    """The exact value of each code, as an f64."""
    form, code = FORMATS[name], code.signed(False).resized(32)
    magnitude = code & form.nan
    value = (magnitude << 23 - form.mantissa_bits).as_float() * 2.0 ** (127 - form.bias)
    special = (magnitude.equals(form.largest + 1) & form.has_infinity).where(
        code.like(0x7F800000), CANONICAL_NAN
    )
    bits = (magnitude > form.largest).where(special, value.as_bits())
    return (bits | code >> form.bits - 1 << 31).as_float().resized(64)


def narrow(
    value: Vector, name: str, rounding: str | Vector = "rn", *, saturates: bool = False
) -> Vector:
    """The code, in 32 bits, to which each f64 rounds. It `saturates` at the largest finite one.

    `rounding` is a mode, or else a fraction of the last place to add before the rest is cut off.
    """
    form, bits = FORMATS[name], value.as_bits()
    sign, lowest = bits.field(63, 32), 1023 + 1 - form.bias
    exponent = (bits.field(52, 32) & 0x7FF).clamp(lowest, lowest + (1 << form.exponent_bits) - 2)
    scale = ((2046 + form.mantissa_bits - exponent).resized(64) << 52).as_float()
    if isinstance(rounding, str):
        units = abs((value * scale).intrinsic(ROUNDINGS[rounding]))
        away = {"rz": sign & 0, "rm": sign, "rp": sign ^ 1}.get(rounding, sign | 1)
    else:
        units, away = (abs(value * scale) + rounding).intrinsic("trunc"), sign | 1
    units = units.min(2.0 ** (form.mantissa_bits + 1))
    code = (exponent - lowest << form.mantissa_bits) + units.to_integer(32).signed(False)
    ceiling = code.like(form.largest)
    if form.has_infinity and not saturates:
        ceiling += away | abs(value).equals(float("inf")).resized(32)
    return value.is_nan().where(form.nan, code.min(ceiling) | sign << form.bits - 1)


def flush(value: Vector, name: str) -> Vector:
    """Make what is subnormal in the named format a zero of the same sign."""
    is_subnormal = abs(value) < FORMATS[name].least_normal
    return is_subnormal.where(value.like(0).intrinsic("copysign", value), value)


def sum_rounded_to_odd(left: Vector, right: Vector) -> Vector:
    """An f64 that rounds to narrower formats as the exact sum would (Boldo and Melquiond)."""
    total = left + right
    moved = total - left
    error = (left - (total - moved)) + (right - moved)
    is_too_far = (total.as_bits() ^ error.as_bits()) >> 63
    return error.differs(0).where((total.as_bits() - is_too_far | 1).as_float(), total)


def values_of_codes(codes: NDArray[np.int64], name: str) -> NDArray[np.float64]:
    """`widen`, for a table."""
    form = FORMATS[name]
    magnitude = codes & form.nan
    exponent, mantissa = np.divmod(magnitude, 1 << form.mantissa_bits)
    units = mantissa + (1 << form.mantissa_bits) * (exponent > 0)
    values: NDArray[np.float64] = np.ldexp(
        units.astype(np.float64), exponent.clip(1) - form.bias - form.mantissa_bits
    )
    values[magnitude > form.largest] = np.nan
    values[(magnitude == form.largest + 1) & form.has_infinity] = np.inf
    values[codes >> form.bits - 1 != 0] *= -1
    return values
