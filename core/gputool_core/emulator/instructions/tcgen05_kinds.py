"""What each kind of `tcgen05.mma` takes (PTX ISA, sections 9.7.16.2, 9.7.16.4 and 9.7.16.10).

An MMA's op has its `Kind` for a table, its blocks in `size`, and in `mode` whether A is in tensor
memory. Its shape and types come at run time, in the instruction descriptor.
"""

from typing import Annotated

import numpy as np

from gputool_core.emulator.native.routines import helper, routine
from gputool_core.emulator.native.structs import I64, Struct
from gputool_core.emulator.program.decoder import Decoder
from gputool_core.emulator.program.tensor_sums import Summation, sum_code, summation
from gputool_core.emulator.runtime.findings import cause, unsupported
from gputool_core.emulator.runtime.matrices import element_type
from gputool_core.emulator.runtime.state import Op

_SMALL_FLOATS = {0: "e4m3", 1: "e5m2", 3: "e2m3", 4: "e3m2", 5: "e2m1"}
# Each kind's K, and its operands' types by their codes.
KINDS = {
    "f16": (16, {0: "f16", 1: "bf16"}),
    "tf32": (8, {2: "tf32"}),
    "i8": (32, {0: "u8", 1: "s8"}),
    "f8f6f4": (32, _SMALL_FLOATS),
    "mxf8f6f4": (32, _SMALL_FLOATS),
    "mxf4": (64, {1: "e2m1"}),
    "mxf4nvf4": (64, {1: "e2m1"}),
}
_BITS = {"f16": 16, "bf16": 16, "tf32": 32, "e2m3": 6, "e3m2": 6, "e2m1": 4}
_ATOM32 = 1  # The code of the 128-byte swizzle with 32-byte atoms.

_HAS = "{op} has the instruction descriptor {0:#010x}, "
_BAD_SHAPE = cause(
    "tensor-memory",
    _HAS + "whose M or N it cannot take",
    "give each block 64 or 128 rows, and make N a multiple of 8 for each block, up to 256; "
    "i8 and a transposed 8-bit B need multiples of 16",
)
_BAD_TYPES = cause("tensor-memory", _HAS + "whose types its kind cannot take")
_BAD_SCALE_ID = cause(
    "tensor-memory",
    _HAS + "whose scale factor ID is not aligned",
    "use a multiple of the number of factors in a row",
)
_BAD_NEGATION = cause("tensor-memory", _HAS + "but cannot negate integers")
_BAD_TRANSPOSE = cause(
    "tensor-memory",
    _HAS + "but cannot transpose that operand",
    "keep 4-bit kinds and an A in tensor memory K-major; to transpose tf32, and only tf32, "
    "use the 128-byte swizzle with 32-byte atoms",
)
_SPARSE = unsupported("{op} is sparse, or has K = 96, which is not emulated")


class Kind(Struct):
    k: int
    group: int
    scales: int  # For each row; 0 without block scaling.
    accumulator_shift: int
    in_shared: Annotated[I64, 8]  # Elements, by the type's code.
    in_tensor_memory: Annotated[I64, 8]
    results: Annotated[I64, 4]  # By the result's code; the last is a saturated s32.
    codes: Annotated[I64, 4]
    scale_types: Annotated[I64, 2]


def kind_table(decoder: Decoder, name: str, scales: int, shift: int) -> np.ndarray:
    k, types = KINDS[name]
    bits = [_BITS.get(types[code], 8) if code in types else 0 for code in range(8)]
    slots = [size and 256 // k for size in bits]
    if name == "i8":
        rules = {2: Summation(k, "s32"), 3: Summation(k, "s32", mode="satfinite")}
    else:
        results = ("f16", "f32") if name in ("f16", "f8f6f4") else ("", "f32")
        rules = {}
        for code, result in filter(lambda pair: pair[1], enumerate(results)):
            rules[code], doubt = summation(decoder.scope.arch, name, 256 // k, result, k)
        decoder.unconfirmed.append(doubt or "tcgen05.mma rounds its sums as mma.sync was seen to")

    def element(kind: str, size: int) -> int:
        return int(element_type(kind, size).ctypes.data) if size else 0

    table = [k, next(iter(rules.values())).group, scales, shift]
    table += [
        element(types.get(code, ""), size)
        for sizes in (bits, slots)
        for code, size in enumerate(sizes)
    ]
    table += [element(rules[n].result, 32 if n else 16) if n in rules else 0 for n in range(4)]
    table += [sum_code(rules[n]) if n in rules else 0 for n in range(4)]
    return np.array([*table, element("ue4m3", 8), element("ue8m0", 8)], np.int64)


@helper
def block_rows(op: Op, flags: int) -> int:
    """The rows of D in each block."""
    return (flags >> 24 & (24 if Kind(op.table.address).scales else 31)) * 16 // op.size


@helper
def n_of(flags: int) -> int:
    return (flags >> 17 & 63) * 8


@helper
def _has_types(kind: Kind, flags: int) -> bool:
    a, b, result = flags >> 7 & 7, flags >> 10 & 7, flags >> 4 & 3
    if not (kind.in_shared[a] and kind.in_shared[b]):
        return False
    if kind.scales:  # ue4m3 scales only blocks of 16.
        return kind.scales == 4 or flags >> 23 & 1 != 0
    is_bf16 = kind.k == 16 and a | b != 0
    return result < 3 and kind.results[result] != 0 and not (is_bf16 and result == 0)


@helper
def _can_transpose(kind: Kind, swizzle: int) -> bool:
    return kind.k != 64 and (swizzle == _ATOM32) == (kind.k == 8)


@routine
def descriptor_problem(op: Op, flags: int, a_swizzle: int, b_swizzle: int) -> int:
    """The cause for which the ISA rules out this instruction descriptor, or 0."""
    kind, rows, n = Kind(op.table.address), block_rows(op, flags), n_of(flags)
    is_integer, transposes_a, transposes_b = kind.results[2] != 0, flags >> 15 & 1, flags >> 16 & 1
    is_coarse = (is_integer and (n > 32 or op.size == 2)) or (transposes_b and kind.k == 32)
    if flags & 4 or (kind.scales and flags >> 31):
        return _SPARSE
    if rows not in (64, 128) or not 0 < n <= 256 or n % (op.size * (16 if is_coarse else 8)):
        return _BAD_SHAPE
    if not _has_types(kind, flags):
        return _BAD_TYPES
    if kind.scales and (flags >> 4 | flags >> 29) & kind.scales - 1:
        return _BAD_SCALE_ID
    if is_integer and flags >> 13 & 3:
        return _BAD_NEGATION
    if transposes_a and (op.mode or not _can_transpose(kind, a_swizzle)):
        return _BAD_TRANSPOSE
    return _BAD_TRANSPOSE if transposes_b and not _can_transpose(kind, b_swizzle) else 0
