"""A tensor map and a copy's operands, flattened to the int64 words that kernels read."""

import struct
import weakref
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gputool_core.errors import RuleError
from gputool_core.swizzle import LINE_BYTES
from gputool_core.tensormap.copy import GATHERED_ROWS, unmodelled
from gputool_core.tensormap.copy_rules import (
    MAX_HALOS,
    check_direction,
    column_multiple,
    offset_limit,
)
from gputool_core.tensormap.descriptor import Descriptor
from gputool_core.tensormap.tensor_map import TensorMap

OUTER_AXES = 4  # Dimensions 1 to 4. Those that a map lacks have size 1.

# The words of a plan.
(
    IS_IM2COL,
    IS_WIDE,
    CAN_GATHER,
    CAN_LOAD,
    CAN_STORE,
    ELEMENT_BITS,
    IS_PADDED,  # Each 16 packed values have 16 bytes of shared memory.
    COLUMN_MULTIPLE,
    ROW_BYTES,
    ROWS,
    PITCH,
    TENSOR_ROW_BYTES,
    TENSOR_BYTES,
    MASKS,  # Byte k is the swizzle's XOR mask for line k modulo 8.
    FILL,
    ROUNDS_TO_TF32,
    FLUSHES_SUBNORMALS,
    MAX_OFFSET,
    MAX_HALO,
    _SCALARS,
) = range(20)
# These have a word for each axis of the walk, and AXES says which outer axis that is. The walk runs
# from FIRSTS to LASTS, counted from a tiled copy's coordinates or from an im2col copy's offsets.
AXES, SIZES, STRIDES, STEPS, FIRSTS, LASTS, PLAN_WORDS = range(_SCALARS, _SCALARS + 25, OUTER_AXES)

# The words of one copy's operands. Those that it does not use are zero.
SMEM_ADDRESS = 0
COORDS = 1  # Five, innermost first.
OFFSETS = GATHER_ROWS = 6  # Four.
GATHERS = 10  # 1 for gather4 and scatter4.
HALO = 11  # The pixels that a wide im2col load adds.
OPERAND_WORDS = 12

_NAN_FILL = 0x7FF7_7FF7_7FF7_7FF7  # Measured by warplens on a B200, for every element size.
_ENDLESS = 2**62  # More than any array's size, with room left to add a coordinate.


@dataclass(frozen=True, slots=True)
class CopyPlan:
    words: NDArray[np.int64]
    rank: int
    expect_tx: int
    # These pack operands, and refuse a wrong number of them or anything but 64-bit integers.
    plain: struct.Struct
    with_offsets: struct.Struct
    with_rows: struct.Struct


# By identity: hashing a map's fields would cost as much as copying a tile.
_plans: dict[int, CopyPlan] = {}


def plan_for(tensor_map: TensorMap) -> CopyPlan:
    plan = _plans.get(id(tensor_map))
    if plan is None:
        plan = _plans[id(tensor_map)] = _build(tensor_map)
        weakref.finalize(tensor_map, _plans.pop, id(tensor_map), None)
    return plan


def _build(tensor_map: TensorMap) -> CopyPlan:
    if not isinstance(tensor_map, TensorMap):
        raise RuleError("operands", f"got {type(tensor_map).__name__}; give a TensorMap")
    require_modelled(tensor_map)
    rank = tensor_map.rank
    return CopyPlan(
        flatten(tensor_map),
        rank,
        tensor_map.expect_tx,
        plain=_operand_format(rank, 0),
        with_offsets=_operand_format(rank, len(tensor_map.lower)),
        with_rows=_operand_format(1, GATHERED_ROWS + 1),
    )


def require_modelled(descriptor: Descriptor, halo: int | None = None) -> None:
    if transfer := unmodelled(descriptor, halo):
        raise RuleError(
            "not-modelled",
            f"{transfer} is not emulated: the descriptor is valid, but no source establishes "
            "which bytes the hardware moves",
        )


def operand_table(
    smem_address: ArrayLike, coords: Sequence[ArrayLike], offsets: Sequence[ArrayLike] = ()
) -> NDArray[np.int64]:
    """Many copies' operands, along a new last axis. The arrays broadcast against each other."""
    words = {SMEM_ADDRESS: smem_address, **dict(enumerate(coords, COORDS))}
    words.update(enumerate(offsets, OFFSETS))
    table = np.zeros((*np.broadcast(*words.values()).shape, OPERAND_WORDS), np.int64)
    for word, values in words.items():
        table[..., word] = values
    return table


def _operand_format(coords: int, extras: int) -> struct.Struct:
    gap, rest = OFFSETS - COORDS - coords, OPERAND_WORDS - OFFSETS - extras
    return struct.Struct(f"q{coords}q{8 * gap}x{extras}q{8 * rest}x")


def flatten(descriptor: Descriptor) -> NDArray[np.int64]:
    """The plan's words. The walk itself needs none of the driver's limits to hold."""
    im2col, data_type = descriptor.is_im2col, descriptor.data_type
    lines = range(0, 8 * LINE_BYTES, LINE_BYTES)
    masks = bytes(descriptor.pattern.apply(line) ^ line for line in lines)
    words = np.zeros(PLAN_WORDS, np.int64)
    words[IS_IM2COL], words[IS_WIDE] = im2col, descriptor.is_wide
    words[CAN_GATHER] = descriptor.box[1:] == (1,)
    within_image = min((0, *descriptor.lower)) == 0 == max((0, *descriptor.upper))
    words[CAN_LOAD] = not any(check_direction(descriptor, store=False))
    has_store = within_image and not descriptor.is_wide
    words[CAN_STORE] = has_store and not any(check_direction(descriptor, store=True))
    words[ELEMENT_BITS] = data_type.bits
    words[IS_PADDED] = data_type.is_padded
    words[COLUMN_MULTIPLE] = column_multiple(descriptor)
    words[ROW_BYTES] = descriptor.row_bytes
    words[ROWS] = descriptor.rows
    words[PITCH] = descriptor.pitch
    words[TENSOR_ROW_BYTES] = descriptor.tensor_row_bytes
    words[TENSOR_BYTES] = min(descriptor.tensor_bytes, _ENDLESS)
    words[MASKS] = int.from_bytes(masks, "little")
    words[FILL] = _NAN_FILL if descriptor.oob_fill == "nan" else 0
    words[ROUNDS_TO_TF32] = data_type.rounds_to_tf32
    words[FLUSHES_SUBNORMALS] = data_type.flushes_subnormals
    words[MAX_OFFSET] = offset_limit(descriptor) if im2col else 0
    words[MAX_HALO] = 0 if unmodelled(descriptor, halo=1) else MAX_HALOS.get(descriptor.mode, 0)

    steps = descriptor.element_strides[1:]
    walks = [range(extent) for extent in descriptor.box[1:]]
    if im2col:  # The images are walked one by one, and never wrap.
        unbounded = [range(-_ENDLESS, _ENDLESS)] * (len(steps) - len(descriptor.pixel_box))
        steps, walks = (*steps[:-1], 1), [*descriptor.pixel_box, *unbounded]
    words[SIZES : SIZES + OUTER_AXES] = words[STEPS : STEPS + OUTER_AXES] = 1
    # An axis with one position goes last: the rows keep their order, and runs of them grow long.
    order = sorted(range(len(walks)), key=lambda axis: not im2col and len(walks[axis]) == 1)
    if descriptor.is_wide:  # The images come next after W, so that H and D stay as they are.
        order.insert(1, order.pop())
    words[AXES : AXES + OUTER_AXES] = [*order, *range(len(order), OUTER_AXES)]
    for place, axis in enumerate(order):
        words[SIZES + place] = descriptor.dims[axis + 1]
        words[STRIDES + place] = descriptor.strides[axis]
        words[STEPS + place] = steps[axis]
        words[FIRSTS + place], words[LASTS + place] = walks[axis].start, walks[axis].stop - 1
    return words
