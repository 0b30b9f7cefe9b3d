"""The operations of `cp.reduce.async.bulk.tensor`, on bit patterns held in int64."""

import math

from gputool_core.jit import subroutine

REPLACE, ADD, MIN, MAX, INC, DEC, AND, OR, XOR = range(9)
OPERATIONS = {
    "add": ADD,
    "min": MIN,
    "max": MAX,
    "inc": INC,
    "dec": DEC,
    "and": AND,
    "or": OR,
    "xor": XOR,
}

UNSIGNED, SIGNED = 0, -1  # Any other kind of number is a float with that many mantissa bits.
KINDS = {"s32": SIGNED, "s64": SIGNED, "f16": 10, "bf16": 7, "f32": 23}


@subroutine
def combine(operation: int, kind: int, bits: int, old: int, new: int) -> int:
    """The element that a reduction leaves. Bits above the element's size are to be dropped."""
    if operation >= AND:
        return old & new if operation == AND else old | new if operation == OR else old ^ new
    if operation == INC:
        return 0 if old >= new else old + 1
    if operation == DEC:
        return new if (old == 0) | (old > new) else old - 1
    sign = 1 << bits - 1
    if kind > 0:
        return _combine_floats(operation, kind, sign, old, new)
    if operation == ADD:
        return old + new
    # Shifted to the top of the word, with an unsigned number's top bit flipped, both sort as int64.
    flip = sign if kind == UNSIGNED else 0
    old_is_less = (old ^ flip) << 64 - bits < (new ^ flip) << 64 - bits
    return old if old_is_less == (operation == MIN) else new


@subroutine
def _combine_floats(operation: int, mantissa: int, sign: int, old: int, new: int) -> int:
    nan = magnitude = sign - 1  # The canonical NaN has every bit but the sign.
    infinity = magnitude >> mantissa << mantissa
    old_size, new_size = old & magnitude, new & magnitude
    if operation != ADD:  # As PTX's min and max: a NaN loses, and -0 is less than +0.
        if max(old_size, new_size) > infinity:
            return (
                nan if min(old_size, new_size) > infinity else old if old_size < new_size else new
            )
        old_is_less = (~old_size if old & sign else old) < (~new_size if new & sign else new)
        return old if old_is_less == (operation == MIN) else new

    if (max(old_size, new_size) > infinity) | ((old_size == infinity) & (old ^ new == sign)):
        return nan
    larger = old if old_size > new_size else new
    if larger & magnitude == infinity:
        return larger
    # In units of the smallest subnormal. A double has over twice these formats' precision, so
    # rounding the sum to a double first cannot change how it rounds to them.
    old_units, new_units = _units(old_size, mantissa), _units(new_size, mantissa)
    total = abs(old_units - new_units) if (old ^ new) & sign else old_units + new_units
    if total == 0:
        return old & new & sign
    scale = max(math.frexp(total)[1] - 1 - mantissa, 0)
    rounded = (scale << mantissa) + round(math.ldexp(total, -scale))
    return larger & sign | min(rounded, infinity)


@subroutine
def _units(magnitude: int, mantissa: int) -> float:
    scale = max((magnitude >> mantissa) - 1, 0)
    return math.ldexp(float(magnitude - (scale << mantissa)), scale)
