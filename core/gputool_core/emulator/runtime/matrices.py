"""The work of a tensor core: operands become f64 matrices in scratch memory, and are multiplied.

An unwritten element becomes a NaN with a payload that no input can have, so the sums themselves
show which results it reaches.
"""

from functools import cache

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from gputool_core.emulator.native.lanes import ALL, fill, nonzero
from gputool_core.emulator.native.routines import helper, invoke, routine
from gputool_core.emulator.native.structs import I64, U16, Struct
from gputool_core.emulator.program.float_formats import FORMATS
from gputool_core.emulator.program.tensor_sums import COLUMNS, POWERS
from gputool_core.emulator.runtime.findings import cause, halt, report_pair
from gputool_core.emulator.runtime.memory import locate, region_at
from gputool_core.emulator.runtime.ranges import mark_shared
from gputool_core.emulator.runtime.rows import origin_of, row, set_origin, shadow
from gputool_core.emulator.runtime.state import (
    CLUSTER,
    RANK_SHIFT,
    SHARED_BASE,
    STOPPED,
    WRITE,
    Access,
    Machine,
    Op,
    Region,
    Warp,
)
from gputool_core.jit.intrinsics import as_bits, as_float, load, single_as_float, single_bits
from gputool_core.stage.matrix_descriptor import byte_address, swizzle_code

# Where the matrices lie in scratch memory, each row-major. A and B are followed by their powers.
A, B, C = 1 << 16, 1 << 18, 2 * POWERS
SCRATCH_BYTES = 3 * POWERS
UNWRITTEN = 0x7FF8_0000_0000_0001
F32, TF32, S32, F64 = range(4)  # `Element.values` of the types that have no table.
_EXPONENT, _ONE = 0x7FF << 52, 0x3FF << 52
_TABLE_TYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "ue4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e3m2": ml_dtypes.float6_e3m2fn,
    "e2m3": ml_dtypes.float6_e2m3fn,
    "e2m1": ml_dtypes.float4_e2m1fn,
    "ue8m0": ml_dtypes.float8_e8m0fnu,
}

_BAD_DESCRIPTOR = cause(
    "tma-fault", "{op} has the matrix descriptor {0:#018x}, whose swizzle is none"
)
_OTHER_SWIZZLE = cause(
    "tma-fault",
    "{op} reads {0:address} with the swizzle {1:swizzle}, but {other_op} at {other} wrote it with "
    "{2:swizzle}",
    "give the matrix descriptor the tensor map's swizzle",
    "warning",
)


class Element(Struct):
    bits: int
    values: int  # The address of an f64 for each code, or F32, TF32, S32 or F64.
    least_normal: int  # As the bits of an f64.


class SharedOperand(Struct):
    """Rows of A or columns of B in shared memory, and where to put their values."""

    descriptor: int
    rank: int
    is_mn_major: bool
    element: Element
    per_chunk: int  # The elements in 16 bytes.
    sign: int  # A bit to flip in each value.
    first: int  # Along M or N.
    count: int
    k: int
    target: int
    stride: int  # In elements, along M or N.
    k_stride: int


@cache
def element_type(name: str, bits: int) -> NDArray[np.int64]:
    """An `Element` and its table. `name` is a PTX type, or `sign` for bits that mean 1 and -1."""
    plain = {"f32": F32, "tf32": TF32, "s32": S32, "f64": F64}
    codes = np.arange(0 if name in plain else 1 << bits)
    if name in _TABLE_TYPES:
        dtype = np.dtype(_TABLE_TYPES[name])
        used = 8 if name[0] == "u" else FORMATS[name].bits
        # In a byte of its own, a 4-bit value lies in bits 2 to 5.
        codes = (codes >> 2 * (used == 4 < bits) & (1 << used) - 1).astype(f"u{dtype.itemsize}")
        with np.errstate(invalid="ignore"):
            values = codes.view(dtype).astype(np.float32).astype(np.float64)
    elif name == "sign":
        values = 1.0 - 2 * codes
    else:
        values = (codes - (codes >> bits - 1 << bits) * (name[0] == "s")).astype(np.float64)
    least = np.float64(FORMATS[name].least_normal if name in FORMATS else 0).view(np.int64)
    table = np.concatenate([[bits, plain.get(name, 0), least], values.view(np.int64)])
    table[1] = plain.get(name, table.ctypes.data + 24)
    return table


@helper
def value_of(element: Element, code: int) -> int:
    """The f64, as its bits."""
    values = element.values
    if values > F64:
        return I64(values)[code]
    if values == S32:
        return as_bits(float((code ^ 1 << 31) - (1 << 31)))
    return (
        code
        if values == F64
        else as_bits(single_as_float(code & -8192 if values == TF32 else code))
    )


@helper
def code_of(element: Element, bits: int) -> int:
    """The inverse, for a result: an f16, f32, s32 or f64 that the f64 holds exactly."""
    value = as_float(bits)
    if element.values == F64:
        return bits
    if value != value:
        return (1 << element.bits - 1) - 1
    if element.values == S32:
        return int(value) & ALL
    if element.values == F32:
        return single_bits(value)
    return bits >> 48 & 0x8000 | min(single_bits(abs(value) * 2.0**-112) >> 13, 0x7C00)


@helper
def is_unwritten(bits: int) -> bool:
    return bits & _EXPONENT == _EXPONENT and bits & 1 != 0


@routine
def read_fragment(
    warp: Warp, op: Op, first: int, words: int, layout: U16, element: Element, matrix: int
) -> None:
    """Put the op's operands from `first` on into a matrix. `layout` has each element's index."""
    target, bits = I64(warp.machine.scratch + matrix), element.bits
    count, step, mask = max(32 // bits, 1), max(bits // 32, 1), (1 << min(bits, 32)) - 1
    for word in range(0, words, step):
        source, at = op.operands[first + word], word // step * 32 * count
        low, high = row(warp, source), row(warp, op.operands[first + word + step - 1])
        for lane in range(32):
            for index in range(count):
                code = (
                    low[lane] | high[lane] << 32 if step > 1 else low[lane] >> index * bits & mask
                )
                target[layout[at + lane * count + index]] = value_of(element, code)
        if warp.is_watched and nonzero(shadow(warp, source)):
            warp.machine.origin = origin_of(warp, source)
            for place in range(32 * count):
                if shadow(warp, source)[place // count] >> place % count * bits & mask:
                    target[layout[at + place]] = UNWRITTEN


@routine
def write_fragment(warp: Warp, op: Op, layout: U16, element: Element) -> None:
    """Put the product into the op's results."""
    source, bits = I64(warp.machine.scratch + C), element.bits
    count, step = max(32 // bits, 1), max(bits // 32, 1)
    for word in range(op.results):
        result, at = op.operands[word], word // step * 32 * count
        target = row(warp, result)
        if warp.is_watched:
            fill(shadow(warp, result), ALL, 0)
        for lane in range(32):
            packed = 0
            for index in range(count):
                value = source[layout[at + lane * count + index]]
                packed |= code_of(element, value) >> 32 * (word % step) << index * bits
                if is_unwritten(value) and step == 1:
                    shadow(warp, result)[lane] |= (1 << bits) - 1 << index * bits
                    set_origin(warp, result, warp.machine.origin)
            target[lane] = packed


@routine
def _check_swizzle(warp: Warp, op: Op, lane: int, region: Region, address: int, code: int) -> None:
    write = Access(region.lines[address >> 7].lists[WRITE] if region.lines else 0)
    if write and write.swizzle and write.swizzle - 1 != code:
        report_pair(
            warp, op, 1 << lane, _OTHER_SWIZZLE, write.op, address, code, write.swizzle - 1, 0
        )


@routine
def read_shared(warp: Warp, op: Op, lane: int, operand: SharedOperand) -> bool:
    """Read an operand through its descriptor, or with no target only check and mark its bytes."""
    machine, element, descriptor = warp.machine, operand.element, operand.descriptor
    code, is_mn = swizzle_code(descriptor), operand.is_mn_major
    if code & 1 and code != 1:
        halt(warp, op, 1 << lane, _BAD_DESCRIPTOR, descriptor, 0)
        return False
    bits, per_chunk = element.bits, operand.per_chunk
    rows, length = (operand.k, operand.count) if is_mn else (operand.count, operand.k)
    across, down = (
        (operand.stride, operand.k_stride) if is_mn else (operand.k_stride, operand.stride)
    )
    first_row, first = (0, operand.first) if is_mn else (operand.first, 0)
    base, region = SHARED_BASE + (operand.rank << RANK_SHIFT), machine.buffers
    for index in range(rows):
        for start in range(0, length, per_chunk):
            address = base + byte_address(
                descriptor, is_mn, first_row + index, 16 * (first + start) // per_chunk
            )
            if not region.start <= address <= region.end - 16:
                region = region_at(warp, address)
                if not operand.target:
                    if not locate(warp, op, lane, address, 16, 1, CLUSTER):
                        machine.status = STOPPED
                        return False
                    _check_swizzle(warp, op, lane, region, address, code)
            if not operand.target:
                mark_shared(machine, address, 16)
                continue
            target = I64(operand.target + 8 * (index * down + start * across))
            for place in range(min(per_chunk, length - start)):
                at, shift, mask = address + (place * bits >> 3), place * bits & 7, (1 << bits) - 1
                value = value_of(element, load(region.data + at) >> shift & mask) ^ operand.sign
                if region.unwritten and load(region.shadow + at) >> shift & mask:
                    value, machine.origin = UNWRITTEN, op.index
                target[place * across] = value
    return True


@helper
def _set_powers(values: I64, count: int, least: int) -> None:
    powers = I64(values.address + POWERS)
    for index in range(count):
        bits = values[index]
        power = max(bits & _EXPONENT, least) if bits << 1 else 0
        powers[index] = _ONE if power == _EXPONENT else power


@routine
def multiply(
    machine: Machine, m: int, n: int, k: int, a: Element, b: Element, code: int, group: int
) -> None:
    """C += A B, by the `code` that `tensor_sums` generates for groups of products."""
    scratch = machine.scratch
    _set_powers(I64(scratch + A), m * k, a.least_normal)
    _set_powers(I64(scratch + B), k * n, b.least_normal)
    for depth in range(0, k, group):
        for column in range(0, n, COLUMNS):
            right = scratch + B + 8 * (depth * n + column)
            for index in range(m):
                left = scratch + A + 8 * (index * k + depth)
                invoke(code, scratch + C + 8 * (index * n + column), left, right, 8 * n)
