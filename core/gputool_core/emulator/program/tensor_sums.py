"""How each GPU's tensor cores add, which the ISA leaves open.

The rule and its figures are those measured by the authors of
https://github.com/north-numerical-computing/MATLAB-tensor-core. A group of exact products and the
accumulator are aligned to the largest exponent, a product's being the sum of its operands'. Each
is cut to so many fraction bits, they are added exactly, and the sum is cut to f32, or rounded
to f16.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from gputool_core.emulator.native.vectors import FLOATS, Vector, generate
from gputool_core.emulator.program.float_formats import FORMATS, narrow, widen
from gputool_core.jit.intrinsics import WORD

COLUMNS = 8  # Done at once.
POWERS = 1 << 20  # The bytes from a value to the power of two that is its exponent.
_EXPONENT = 0x7FF << 52


class Summation(NamedTuple):
    group: int  # The products that are added at once.
    result: str  # f16, f32, f64 or s32.
    fraction_bits: int = 0
    least_exponent: int = 0
    mode: str | None = None  # `satfinite` or `xor` for integers, and a rounding for f64.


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
    return Summation(min(group, k), result, fraction_bits, least), doubt


def _add_floats(rule: Summation, total: Vector, terms: Callable[[int], list[Vector]]) -> Vector:
    least = FORMATS[rule.result].least_normal
    top = (total.as_bits() & _EXPONENT).as_float()
    top = (abs(total) < float("inf")).where(total.equals(0).where(0, top.max(least)), 1)
    for power in terms(POWERS):
        top = top.max(power)
    top = top.max(2.0**rule.least_exponent)
    scale = 2.0**rule.fraction_bits / top
    total = (total * scale).intrinsic("trunc")
    for product in terms(0):
        total += (product * scale).intrinsic("trunc")
    total *= top * 2.0**-rule.fraction_bits
    if rule.result == "f16":
        rounded = widen(narrow(total, "f16"), "f16")
    else:
        rounded = (total.as_bits() & -1 << 52 - min(rule.fraction_bits, 23)).as_float()
        rounded = ((rounded * 2.0**149).intrinsic("trunc") * 2.0**-149).resized(32).resized(64)
    return total.is_nan().where(total, rounded)  # A NaN's payload marks what is unwritten.


def _add_integers(rule: Summation, total: Vector, products: list[Vector]) -> Vector:
    dot = sum(products[1:], products[0])
    # For xor, bits are read as 1 and -1, so the dot product counts agreements less differences.
    total += (rule.group - dot) * 0.5 if rule.mode == "xor" else dot
    if rule.mode == "satfinite":
        return total.is_nan().where(total, total.clamp(-(2**31), 2**31 - 1))
    return total - ((total + 2.0**31) * 2.0**-32).intrinsic("floor") * 2.0**32


@cache
def sum_code(rule: Summation) -> int:
    """Generate `add(c, a, b, stride)`, for one group of A's row and 8 of B's columns, in f64."""

    def emit(builder: Any, c: Any, a: Any, b: Any, stride: Any) -> None:
        def factors(index: int, offset: int) -> tuple[Vector, Vector]:
            row = builder.add(builder.add(b, WORD(offset)), builder.mul(stride, WORD(index)))
            left = Vector.load(builder, builder.add(a, WORD(offset + 8 * index)), FLOATS[64], 1)
            return left.shuffled([0] * COLUMNS), Vector.load(builder, row, FLOATS[64], COLUMNS)

        def terms(offset: int) -> list[Vector]:
            return [x * y for x, y in (factors(index, offset) for index in range(rule.group))]

        total = Vector.load(builder, c, FLOATS[64], COLUMNS)
        if rule.result == "f64":
            for left, right in (factors(index, 0) for index in range(rule.group)):
                total = left.intrinsic("fma", right, total)
        elif rule.result == "s32":
            total = _add_integers(rule, total, terms(0))
        else:
            total = _add_floats(rule, total, terms)
        total.store(c)

    return generate(emit, 4, rule.mode)
