"""How each GPU's tensor cores add, which the ISA leaves open.

The rule and its figures are those measured by the authors of
https://github.com/north-numerical-computing/MATLAB-tensor-core. A group of exact products and the
accumulator are aligned to the largest exponent, a product's being the sum of its operands'. Each
is cut to so many fraction bits, they are added exactly, and the sum is cut to f32, or rounded
to f16.
"""

from typing import Any

from gputool_core.emulator.isa.float_formats import FORMATS, narrow, widen
from gputool_core.emulator.native.lanes import doubles
from gputool_core.emulator.native.records import Record
from gputool_core.emulator.native.routines import routine, staged
from gputool_core.emulator.native.structs import I64
from gputool_core.emulator.native.system import ROUNDINGS, as_float, set_rounding
from gputool_core.emulator.native.vectors import Vector

COLUMNS = 8  # Done at once.
POWERS = 1 << 17  # The elements from a value to the power of two that is its exponent.
EXPONENT = 0x7FF << 52
_INFINITY = float("inf")


def _power_of_two(exponent: int) -> float:
    return as_float(1023 + exponent << 52)


def _term(a: I64, b: I64) -> Vector:
    return doubles(b, COLUMNS) * as_float(a[0])


class Summation(Record):
    group: int  # The products that are added at once.
    result: str  # f16, f32, f64 or s32.

    @routine
    def add(self, c: I64, a: I64, b: I64, stride: int) -> None:
        """For one group of A's row and 8 of B's columns, in f64. `stride` is that of B's rows."""


def _round_to_half(_builder: Any, total: Vector) -> Vector:
    return widen(narrow(total, "f16"), "f16")


_rounded_to_half = staged(_round_to_half)
_LEAST_HALF, _LEAST_SINGLE = FORMATS["f16"].least_normal, FORMATS["f32"].least_normal


class FloatSum(Summation):
    is_half: bool
    fraction_bits: int
    least_exponent: int

    @routine
    def add(self, c: I64, a: I64, b: I64, stride: int) -> None:
        total = doubles(c, COLUMNS)
        top = (
            (total.as_bits() & EXPONENT)
            .as_float()
            .max(_LEAST_HALF if self.is_half else _LEAST_SINGLE)
        )
        top = (total.intrinsic("fabs") < _INFINITY).where(total.equals(0).where(0, top), 1)
        top = other = top.max(_power_of_two(self.least_exponent))
        for index in range(0, self.group, 2):  # Two chains, which the processor overlaps.
            top = top.max(_term(a.at(POWERS + index), b.at(POWERS + index * stride)))
            other = other.max(_term(a.at(POWERS + index + 1), b.at(POWERS + (index + 1) * stride)))
        top = top.max(other)
        scale = ((2046 + self.fraction_bits << 52) - top.as_bits()).as_float()
        total, other = (total * scale).intrinsic("trunc"), total.like(-0.0)
        for index in range(0, self.group, 2):  # These are whole numbers, so the sums are exact.
            total += (_term(a.at(index), b.at(index * stride)) * scale).intrinsic("trunc")
            other += (_term(a.at(index + 1), b.at((index + 1) * stride)) * scale).intrinsic("trunc")
        total = (total + other) * (top * _power_of_two(-self.fraction_bits))
        if self.is_half:
            rounded = _rounded_to_half(total)
        else:
            rounded = (total.as_bits() & -1 << 52 - min(self.fraction_bits, 23)).as_float()
            rounded = ((rounded * 2.0**149).intrinsic("trunc") * 2.0**-149).resized(32).resized(64)
        total.is_nan().where(total, rounded).store(c)  # A NaN's payload marks what is unwritten.


class IntegerSum(Summation):
    result: str = "s32"
    saturates: bool = False
    counts_differences: bool = False  # For xor, whose bits are read as 1 and -1.

    @routine
    def add(self, c: I64, a: I64, b: I64, stride: int) -> None:
        dot = _term(a, b)
        for index in range(1, self.group):
            dot += _term(a.at(index), b.at(index * stride))
        if self.counts_differences:
            dot = (float(self.group) - dot) * 0.5
        total = doubles(c, COLUMNS) + dot
        if self.saturates:
            total.is_nan().where(total, total.clamp(-(2**31), 2**31 - 1)).store(c)
        else:
            (total - ((total + 2.0**31) * 2.0**-32).intrinsic("floor") * 2.0**32).store(c)


@routine
def _add_doubles(c: I64, a: I64, b: I64, stride: int, count: int) -> None:
    total = doubles(c, COLUMNS)
    for index in range(count):
        left = total.like(as_float(a[index]))
        total = left.intrinsic("fma", doubles(b.at(index * stride), COLUMNS), total)
    total.store(c)


class DoubleSum(Summation):
    result: str = "f64"
    rounding: int  # One of `system.ROUNDINGS`.

    @routine
    def add(self, c: I64, a: I64, b: I64, stride: int) -> None:
        set_rounding(self.rounding)
        _add_doubles(c, a, b, stride, self.group)  # A call keeps it between the changes of mode.
        set_rounding(ROUNDINGS["rn"])


def summation(
    arch: int, element: str, bits: int, result: str, k: int, *, is_wgmma: bool = False
) -> tuple[Summation, str | None]:
    """Return how sm_`arch` adds products of floats, and what of that no record confirms."""
    generation = 0 if arch < 75 else 1 if arch < 90 else 2
    group, fraction_bits = (4, 8, 16)[generation] * 16 // max(bits, 8), 23 + generation
    is_recorded = arch in (70, 80, 86, 89, 90, 100) and bits >= 8
    if bits == 8 and (arch == 89 or is_wgmma):
        fraction_bits = 13
    elif bits == 8:
        is_recorded = False
    least = (-19 if result == "f16" else -131) - generation
    doubt = None if is_recorded else f"how sm_{arch} rounds this sum of {element} products"
    figures = {"fraction_bits": fraction_bits, "least_exponent": least}
    return FloatSum(group=min(group, k), result=result, is_half=result == "f16", **figures), doubt
