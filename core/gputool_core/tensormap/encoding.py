"""The descriptor's 128 bytes.

NVIDIA does not document them. The warplens and ptxv projects each recovered this layout from over
a thousand encoded maps, and agree on all but the `large` flag. Neither has a wide im2col map. The
emulator gives one the bytes of an im2col map with a flag of its own, which no GPU would take.
"""

import math
import struct
from collections.abc import Iterable
from typing import Any, NamedTuple

from gputool_core.errors import RuleError
from gputool_core.swizzle import MODES
from gputool_core.tensormap.descriptor import COPY_MODES, FILLS, INTERLEAVES, Descriptor
from gputool_core.tensormap.dtypes import DATA_TYPES
from gputool_core.tensormap.findings import TensorMapError, error
from gputool_core.tensormap.rules import CORNER_BITS, MAX_RANK

ENCODED_BYTES = 128
DEFINED_BYTES = 64  # Maps that cuBLAS and the CuTe DSL build hold nothing reliable past these.

# Address, flags, strides' bits 4..35, their bits 36..39, dims, element strides, box[0], the rest.
_HEAD = struct.Struct("<QI16sI20sHxB8s")
_TAIL = struct.Struct("<QQ48x")  # The tile's size, rounded down, and eight spans.
_FLAGS = {  # name: (lowest bit, bits)
    "im2col": (0, 1),
    "library": (1, 1),
    "rank": (4, 3),
    "type": (7, 4),
    "interleave": (11, 2),
    "swizzle": (13, 2),
    "fill": (15, 1),
    "tf32": (16, 1),
    "l2": (17, 2),
    "atom": (19, 2),
    "large": (21, 1),
}
_KNOWN_FLAGS = sum((1 << bits) - 1 << low for low, bits in _FLAGS.values())
_WIDE_SHIFT = 30  # Of the emulator's own flag, which counts COPY_MODES from im2col.
_WIDE_CORNER_RANK = 3  # A wide box has the one corner of this rank.
LARGE_BYTES = 128 * 1024  # Of addressed span, as driver 610 has it; driver 580 counts elements.
_SWIZZLE_128B = 3


def encode(descriptor: Descriptor, *, for_emulator: bool = False) -> bytes:
    if descriptor.is_wide and not for_emulator:
        raise RuleError("not-modelled", "no source gives the encoding of a wide im2col descriptor")
    data_type = descriptor.data_type
    swizzle = list(MODES).index(descriptor.swizzle)
    flags = {
        "im2col": descriptor.is_im2col,
        "rank": descriptor.rank - 1,
        "type": data_type.code,
        "interleave": INTERLEAVES.index(descriptor.interleave),
        "swizzle": min(swizzle, _SWIZZLE_128B),
        "fill": FILLS.index(descriptor.oob_fill),
        "tf32": data_type.rounds_to_tf32,
        "l2": descriptor.l2,
        "atom": max(swizzle - _SWIZZLE_128B, 0),
        "large": descriptor.tensor_bytes >= LARGE_BYTES,
    }
    wide = COPY_MODES.index(descriptor.mode) - 1 if descriptor.is_wide else 0
    if descriptor.is_im2col:
        bits = CORNER_BITS[_WIDE_CORNER_RANK if wide else descriptor.rank]
        corners = (_pack(descriptor.lower, bits), _pack(descriptor.upper, bits))
        shape = struct.pack("<HHI", *corners, descriptor.rows - 1)
        elements = descriptor.channels * descriptor.rows
    else:
        shape = bytes(extent - 1 for extent in descriptor.box[1:])
        axes = zip(descriptor.box, descriptor.element_strides, strict=True)
        elements = math.prod(extent // step for extent, step in axes)
    head = _HEAD.pack(
        descriptor.address,
        sum(value << _FLAGS[name][0] for name, value in flags.items()) | wide << _WIDE_SHIFT,
        _pack((stride >> 4 for stride in descriptor.strides), 32).to_bytes(16, "little"),
        _pack((stride >> 36 for stride in descriptor.strides), 4),
        _pack((size - 1 for size in descriptor.dims), 32).to_bytes(20, "little"),
        _pack((step - 1 for step in descriptor.element_strides), 3),
        descriptor.inner_extent - 1,
        shape,
    )
    unit = 0 if data_type.is_packed else descriptor.element_bits // 8
    return head + _TAIL.pack(unit * elements, 8 * descriptor.pattern.span or 16)


def decode(raw: bytes, *, for_emulator: bool = False) -> dict[str, Any]:
    """The fields that the bytes hold, valid or not."""
    if len(raw) not in (DEFINED_BYTES, ENCODED_BYTES):
        raise _undecodable(f"got {len(raw)} bytes", "give all 128, or the first 64")
    if not any(raw):
        raise _undecodable("every byte is zero", "read the descriptor after it is encoded")
    address, word, low_strides, high_strides, dims, steps, inner, shape = _HEAD.unpack_from(raw)
    flags = {name: word >> low & (1 << bits) - 1 for name, (low, bits) in _FLAGS.items()}
    rank, wide = flags["rank"] + 1, word >> _WIDE_SHIFT
    wide *= for_emulator and flags["im2col"] and wide < 3
    unknown = word & ~_KNOWN_FLAGS ^ wide << _WIDE_SHIFT
    if unknown or rank > MAX_RANK or (flags["im2col"] and rank not in CORNER_BITS):
        raise _undecodable(
            f"no known tiled or im2col descriptor has the flags {word:#010x} at byte 8",
            "check that the bytes are in memory order",
        )
    types = {(known.code, known.rounds_to_tf32): name for name, known in DATA_TYPES.items()}
    swizzle = flags["swizzle"] + flags["atom"]
    lows = _unpack(int.from_bytes(low_strides, "little"), 32, rank - 1)
    highs = _unpack(high_strides, 4, rank - 1)
    fields = {
        "mode": COPY_MODES[flags["im2col"] + wide],
        "dtype": types.get((flags["type"], flags["tf32"]), f"code {flags['type']}"),
        "address": address,
        "dims": [size + 1 for size in _unpack(int.from_bytes(dims, "little"), 32, rank)],
        "strides": [low << 4 | high << 36 for low, high in zip(lows, highs, strict=True)],
        "element_strides": [step + 1 for step in _unpack(steps, 3, rank)],
        "interleave": (*INTERLEAVES, "code 3")[flags["interleave"]],
        "swizzle": list(MODES)[swizzle]
        if flags["swizzle"] == min(swizzle, _SWIZZLE_128B)
        else f"code {flags['swizzle']} with atom {flags['atom']}",
        "oob_fill": FILLS[flags["fill"]],
        "l2": flags["l2"],
    }
    if not flags["im2col"]:
        return fields | {"box": [extent + 1 for extent in (inner, *shape[: rank - 1])]}
    *corners, pixels = struct.unpack("<HHI", shape)
    rank = _WIDE_CORNER_RANK if wide else rank
    sign = 1 << CORNER_BITS[rank] - 1
    lower, upper = (
        [(value ^ sign) - sign for value in _unpack(corner, CORNER_BITS[rank], rank - 2)]
        for corner in corners
    )
    return fields | {"lower": lower, "upper": upper, "channels": inner + 1, "pixels": pixels + 1}


def has_large_bit(raw: bytes) -> bool:
    """Whether bit 85 says that the tensor spans LARGE_BYTES or more."""
    return bool(_HEAD.unpack_from(raw)[1] >> _FLAGS["large"][0] & 1)


class BitField(NamedTuple):
    """`bits` bits from bit `low` of the descriptor, which hold `value - bias >> shift`."""

    low: int
    bits: int
    bias: int = 0
    shift: int = 0


def replaced_bits(name: str, axis: int) -> list[BitField]:
    """Return where a tiled descriptor keeps a field, in pieces that each lie in one 32-bit word."""
    if name in _FLAGS:
        return [BitField(64 + _FLAGS[name][0], _FLAGS[name][1])]
    return {
        "address": [BitField(0, 32), BitField(32, 32, shift=32)],
        "stride": [BitField(96 + 32 * axis, 32, shift=4), BitField(224 + 4 * axis, 4, shift=36)],
        "dims": [BitField(256 + 32 * axis, 32, bias=1)],
        "element_strides": [BitField(416 + 3 * axis, 3, bias=1)],
        "box": [BitField(440 + 8 * axis, 8, bias=1)],
    }[name]


def _pack(values: Iterable[int], bits: int) -> int:
    return sum((value & (1 << bits) - 1) << slot * bits for slot, value in enumerate(values))


def _unpack(word: int, bits: int, slots: int) -> list[int]:
    return [word >> slot * bits & (1 << bits) - 1 for slot in range(slots)]


def _undecodable(message: str, fix: str) -> TensorMapError:
    return TensorMapError([error("encoding", message, fix)])
