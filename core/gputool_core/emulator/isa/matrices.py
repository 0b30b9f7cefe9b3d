"""The work of a tensor core: operands become f64 matrices in scratch memory, and are multiplied.

An unwritten element becomes a NaN with a payload that no input can have, so the sums themselves
show which results it reaches.
"""

from enum import IntEnum, auto
from functools import cache

import numpy as np
from numpy.typing import NDArray

from gputool_core.emulator.ir.operands import Rows
from gputool_core.emulator.isa.float_formats import FORMATS, values_of_codes
from gputool_core.emulator.isa.tensor_sums import COLUMNS, EXPONENT, POWERS, Summation
from gputool_core.emulator.machine.observers import State
from gputool_core.emulator.machine.registers import Mark, marks, origin_of, row, set_shadow, shadow
from gputool_core.emulator.machine.state import Machine, Warp
from gputool_core.emulator.native.lanes import ALL, splat, vector
from gputool_core.emulator.native.records import Record
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64, U16, U32
from gputool_core.emulator.native.system import (
    as_bits,
    as_float,
    low_bits,
    on_stack,
    single_as_float,
    single_bits,
)

UNWRITTEN = 0x7FF8_0000_0000_0001
SIGN = -(1 << 63)
_ONE = 0x3FF << 52


class Matrix(IntEnum):
    """Where each lies in scratch memory, row-major, in elements. Powers follow the factors."""

    A = 1 << 13
    B = 1 << 15
    CHOSEN_ROWS = 2 << 15  # Of B, by one row of a sparse A.
    METADATA = 3 << 15  # A sparse A's codes, or scale factors.
    C = 2 * POWERS


class Encoding(IntEnum):
    TABLE = 0
    F32 = auto()
    TF32 = auto()
    S32 = auto()
    F64 = auto()


class Element(Record):
    name: str
    bits: int
    encoding: Encoding
    values: NDArray[np.int64]  # For a table, each code's f64.
    least_normal: int  # As the bits of an f64.

    def value(self, code: int) -> int:
        """The f64, as its bits."""
        if self.encoding == Encoding.TABLE:
            return int(self.values[code])
        if self.encoding == Encoding.S32:
            return as_bits(float((code ^ 1 << 31) - (1 << 31)))
        if self.encoding == Encoding.F64:
            return code
        return as_bits(single_as_float(code & -8192 if self.encoding == Encoding.TF32 else code))

    def code(self, bits: int) -> int:
        """The inverse, for a result: an f16, f32, s32 or f64 that the f64 holds exactly."""
        value = as_float(bits)
        if self.encoding == Encoding.F64:
            return bits
        if value != value:
            return (1 << self.bits - 1) - 1
        if self.encoding == Encoding.F32:
            return single_bits(value)
        if self.encoding == Encoding.S32:
            return int(value) & ALL
        return bits >> 48 & 0x8000 | min(single_bits(abs(value) * 2.0**-112) >> 13, 0x7C00)


@cache
def element_type(name: str, bits: int) -> Element:
    """`name` is a PTX type, or `sign` for bits that mean 1 and -1. `bits` is the room for one."""
    encoding = Encoding.__members__.get(name.upper(), Encoding.TABLE)
    codes = np.arange(0 if encoding else 1 << bits)
    if name == "sign":
        values = 1.0 - 2 * codes
    elif name == "ue8m0":
        values = np.where(codes == 0xFF, np.nan, 2.0 ** (codes - 127.0))
    elif name == "ue4m3" or (name in FORMATS and not encoding):
        used = FORMATS[name.removeprefix("u")].bits
        # In a byte of its own, a 4-bit value lies in bits 2 to 5.
        values = values_of_codes(
            codes >> 2 * (used == 4 < bits) & (1 << used) - 1, name.removeprefix("u")
        )
    else:
        values = (codes - (codes >> bits - 1 << bits) * (name[0] == "s")).astype(np.float64)
    least = int(np.float64(FORMATS[name].least_normal if name in FORMATS else 0).view(np.int64))
    return Element(
        name=name, bits=bits, encoding=encoding, values=values.view(np.int64), least_normal=least
    )


class Fragment(Record):
    """Part of a matrix in a warp's registers."""

    element: Element
    layout: NDArray[np.uint16]  # Each element's index in the matrix, by register and lane.


class UnwrittenOrigin(State, on=Machine):
    op: int  # That which brought the latest unwritten elements.


def matrix(machine: Machine, which: int) -> I64:
    return I64(machine.scratch).at(which)


def is_unwritten(bits: int) -> bool:
    return bits & EXPONENT == EXPONENT and bits & 1 != 0


@routine
def read_fragment(warp: Warp, rows: Rows, fragment: Fragment, target: I64) -> None:
    element, layout = fragment.element, fragment.layout
    bits, values = element.bits, element.values
    count, step, mask = max(32 // bits, 1), max(bits // 32, 1), low_bits(min(bits, 32))
    for word in range(0, len(rows), step):
        at, low, high = (
            word // step * 32 * count,
            row(warp, rows[word]),
            row(warp, rows[word + step - 1]),
        )
        if element.encoding == Encoding.F32:
            for lane in range(32):
                target[layout[at + lane]] = as_bits(single_as_float(low[lane]))
        elif bits == 16:
            for index in range(64):
                target[layout[at + index]] = values[U16(low.address)[index]]
        else:
            for lane in range(32):
                for index in range(count):
                    code = (
                        low[lane] | high[lane] << 32
                        if step > 1
                        else low[lane] >> index * bits & mask
                    )
                    target[layout[at + lane * count + index]] = element.value(code)
        if marks(warp, rows[word]) & Mark.UNWRITTEN:
            UnwrittenOrigin.of(warp.machine).op = origin_of(warp, rows[word])
            for place in range(32 * count):
                if shadow(warp, rows[word])[place // count] >> place % count * bits & mask:
                    target[layout[at + place]] = UNWRITTEN


@routine
def write_fragment(warp: Warp, rows: Rows, fragment: Fragment) -> None:
    """Put the product into registers."""
    element, layout, source = fragment.element, fragment.layout, matrix(warp.machine, Matrix.C)
    bits = element.bits
    count, step = max(32 // bits, 1), max(bits // 32, 1)
    unwritten: U32 = on_stack(U32, 16)
    for word in range(len(rows)):
        at, target, payloads = word // step * 32 * count, row(warp, rows[word]), 0
        if element.encoding == Encoding.F32:
            for lane in range(32):
                value = source[layout[at + lane]]
                target[lane], payloads = single_bits(as_float(value)), payloads | value
            vector(target).as_float().is_nan().where(0x7FFFFFFF, vector(target)).store(target)
        else:
            for lane in range(32):
                packed = 0
                for index in range(count):
                    value = source[layout[at + lane * count + index]]
                    packed |= element.code(value) >> 32 * (word % step) << index * bits
                    payloads |= value
                target[lane] = packed
        if payloads & 1 or marks(warp, rows[word]) & Mark.UNWRITTEN:
            splat(0).store(unwritten)
            for place in range(32 * count):
                if is_unwritten(source[layout[at + place]]) and step == 1:
                    unwritten[place // count] |= low_bits(bits) << place % count * bits
            set_shadow(warp, rows[word], ALL, unwritten, UnwrittenOrigin.of(warp.machine).op, True)


def scale_values(values: I64, count: int, stride: int, factor: int) -> None:
    for index in range(0, count * stride, stride):
        values[index] = as_bits(as_float(values[index]) * as_float(factor))


@routine
def set_powers(values: I64, count: int, element: Element, is_scaled: bool) -> None:
    """Note the exponent of each of a factor's values, by which a sum aligns their products.

    A subnormal value has that of the least normal one. A scaled value may lie far below that.
    """
    least = 0 if is_scaled else element.least_normal
    for index in range(0, count, COLUMNS):
        bits = vector(values.at(index), 64, COLUMNS)
        power = (bits << 1).equals(0).where(0, (bits & EXPONENT).max(least))
        power.equals(EXPONENT).where(_ONE, power).store(values.at(POWERS + index))


@routine
def multiply(machine: Machine, m: int, n: int, k: int, rule: Summation) -> None:
    """C += A B, once the powers of both are set."""
    left, right, sums = (
        matrix(machine, Matrix.A),
        matrix(machine, Matrix.B),
        matrix(machine, Matrix.C),
    )
    for depth in range(0, k, rule.group):
        for column in range(0, n, COLUMNS):
            for index in range(m):
                rule.add(
                    sums.at(index * n + column),
                    left.at(index * k + depth),
                    right.at(depth * n + column),
                    n,
                )
