"""The functions behind `ex2`, `lg2`, `tanh`, `sin` and `cos`, on f64 to within a few of its ulps.

That is some 2^27 times finer than an f32 needs, so results are almost always correctly rounded.
The commonest are series, which a vector unit sums at once for all lanes.
"""

from collections.abc import Callable, Sequence
from math import factorial, inf, log, nan, sqrt

from gputool_core.emulator.native.vectors import Vector

_EXP2_TERMS = [log(2) ** power / factorial(power) for power in range(14)]
_ATANH_TERMS = [2 / log(2) / power for power in range(1, 22, 2)]
_LARGEST_POWER = 200  # Beyond any f32.


def _series(x: Vector, terms: Sequence[float]) -> Vector:
    total = x.like(terms[-1])
    for term in terms[-2::-1]:
        total = total.intrinsic("fma", x, term)
    return total


def _split_power(x: Vector) -> tuple[Vector, Vector]:
    """2^n for the whole number n nearest to x, and 2^(x - n) - 1."""
    x = x.clamp(-_LARGEST_POWER, _LARGEST_POWER)
    whole = x.intrinsic("roundeven")
    scale = ((whole.to_integer(32) + 1023).resized(64) << 52).as_float()
    return scale, (x - whole) * _series(x - whole, _EXP2_TERMS[1:])


def _exp2(x: Vector) -> Vector:
    scale, rest = _split_power(x)
    return x.is_nan().where(x, scale.intrinsic("fma", rest, scale))


def _tanh(x: Vector) -> Vector:
    scale, rest = _split_power(abs(x) * (2 / log(2)))
    less_one = scale.intrinsic("fma", rest, scale - 1)
    return x.is_nan().where(x, (less_one / (less_one + 2)).intrinsic("copysign", x))


def _log2(x: Vector) -> Vector:
    """The mantissa is brought near 1, where its logarithm is 2 atanh((m - 1) / (m + 1))."""
    power = ((x * sqrt(2)).as_bits() >> 52).signed() - 1023
    mantissa = (x.as_bits() - (power << 52)).as_float()
    ratio = (mantissa - 1) / (mantissa + 1)
    result = ratio.intrinsic(
        "fma", _series(ratio * ratio, _ATANH_TERMS), power.resized(32).to_float(64)
    )
    special = x.equals(0).where(-inf, (x > 0).where(x, nan))
    return ((x > 0) & (x < inf)).where(result, special)


FUNCTIONS: dict[str, Callable[[Vector], Vector]] = {
    "ex2": _exp2,
    "lg2": _log2,
    "tanh": _tanh,
    "sin": lambda x: x.c_function("sin"),
    "cos": lambda x: x.c_function("cos"),
}
