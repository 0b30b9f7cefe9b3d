"""Which rows of the tensor a copy visits, and whether it may be issued at all.

Tiled and im2col copies share one walk: an odometer over dimensions 1 to 4. It yields runs of rows
that are all inside the tensor or all outside, so that bounds are tested once a run.
"""

from typing import cast

import numpy as np

from gputool_core.jit import subroutine
from gputool_core.jit.intrinsics import Words
from gputool_core.swizzle import LINE_BYTES
from gputool_core.tensormap.copy import GATHERED_ROWS
from gputool_core.tensormap.copy_rules import COORDINATE_LIMIT
from gputool_core.tma import plan as at

Cursor = tuple[int, int, int, int]

OUTSIDE = -1
ZERO = cast(int, np.int64(0))  # For a plain 0, numba would compile the callee a second time.


@subroutine
def is_legal(plan: Words, operands: Words, tensor_bytes: int, shared_bytes: int) -> bool:
    """Whether a copy breaks no rule that holds both ways, and stays within both arrays."""
    address, column = operands[at.SMEM_ADDRESS], operands[at.COORDS]
    gathers, im2col = operands[at.GATHERS] != 0, plan[at.IS_IM2COL] != 0
    legal = (
        (tensor_bytes >= plan[at.TENSOR_BYTES])
        & (address >= 0)
        & (address <= shared_bytes - row_count(plan, operands) * plan[at.PITCH])
        & (address % LINE_BYTES == 0)
        & (column & plan[at.COLUMN_MULTIPLE] - 1 == 0)
        & (operands[at.GATHERS] <= plan[at.CAN_GATHER])
        & (operands[at.HALO] >= 0)
        & (operands[at.HALO] <= plan[at.MAX_HALO])
    )
    for word in range(at.COORDS, at.GATHERS):
        legal &= (operands[word] >= -COORDINATE_LIMIT) & (operands[word] < COORDINATE_LIMIT)
    for axis in range(at.OUTER_AXES):
        start, offset = operands[at.COORDS + 1 + plan[at.AXES + axis]], operands[at.OFFSETS + axis]
        legal &= gathers | ((offset >= 0) & (offset <= plan[at.MAX_OFFSET]))
        # A wide copy may start to the left of its box.
        may_start = (start >= plan[at.FIRSTS + axis]) | (plan[at.IS_WIDE] != 0)
        legal &= ~im2col | (may_start & (start <= plan[at.LASTS + axis]))
    return bool(legal)


@subroutine
def is_legal_load(plan: Words, operands: Words, tensor_bytes: int, shared_bytes: int) -> bool:
    """`copy_rules` says why not."""
    return plan[at.CAN_LOAD] != 0 and is_legal(plan, operands, tensor_bytes, shared_bytes)


@subroutine
def is_legal_store(plan: Words, operands: Words, tensor_bytes: int, shared_bytes: int) -> bool:
    legal = plan[at.CAN_STORE] != 0 and is_legal(plan, operands, tensor_bytes, shared_bytes)
    for word in range(at.COORDS, at.GATHERS):
        legal &= operands[word] >= 0
    return bool(legal)


@subroutine
def column_bytes(plan: Words, column: int) -> int:
    offset: int = column * plan[at.ELEMENT_BITS] >> 3
    return offset


@subroutine
def row_count(plan: Words, operands: Words) -> int:
    rows: int = GATHERED_ROWS if operands[at.GATHERS] else plan[at.ROWS] + operands[at.HALO]
    return rows


@subroutine
def swizzle_mask(masks: int, smem_address: int) -> int:
    return masks >> (smem_address >> 4 & 0b111000) & 0xFF


@subroutine
def first_cursor(plan: Words, operands: Words) -> Cursor:
    return (
        operands[at.COORDS + 1 + plan[at.AXES]] + operands[at.OFFSETS],
        operands[at.COORDS + 1 + plan[at.AXES + 1]] + operands[at.OFFSETS + 1],
        operands[at.COORDS + 1 + plan[at.AXES + 2]] + operands[at.OFFSETS + 2],
        operands[at.COORDS + 1 + plan[at.AXES + 3]],
    )


@subroutine
def next_run(plan: Words, operands: Words, cursor: Cursor, row: int) -> tuple[int, int, Cursor]:
    """The run at `row`: its length, its first row's byte offset or OUTSIDE, and the new cursor."""
    size, step = plan[at.SIZES], plan[at.STEPS]
    if operands[at.GATHERS]:
        index = operands[at.GATHER_ROWS + row]
        return 1, index * plan[at.STRIDES] if (index >= 0) & (index < size) else OUTSIDE, cursor

    anchors = at.OFFSETS if plan[at.IS_IM2COL] else at.COORDS + 1
    x, y, z, w = cursor
    anchor_x = operands[anchors + plan[at.AXES]]
    stop = last = anchor_x + plan[at.LASTS]
    offset = OUTSIDE
    if (
        (x < size)
        & (min(y, z, w) >= 0)
        & (y < plan[at.SIZES + 1])
        & (z < plan[at.SIZES + 2])
        & (w < plan[at.SIZES + 3])
    ):
        stop = min(last, -1 if x < 0 else size - 1)
        if x >= 0:
            offset = x * plan[at.STRIDES] + y * plan[at.STRIDES + 1]
            offset += z * plan[at.STRIDES + 2] + w * plan[at.STRIDES + 3]
    length = min((stop - x) // step + 1, plan[at.ROWS] + operands[at.HALO] - row)

    x += length * step
    if x > last:
        anchor_y = operands[anchors + plan[at.AXES + 1]]
        anchor_z = operands[anchors + plan[at.AXES + 2]]
        x = anchor_x + plan[at.FIRSTS]
        y += plan[at.STEPS + 1]
        if y > anchor_y + plan[at.LASTS + 1]:
            y = anchor_y + plan[at.FIRSTS + 1]
            z += plan[at.STEPS + 2]
            if z > anchor_z + plan[at.LASTS + 2]:
                z = anchor_z + plan[at.FIRSTS + 2]
                w += plan[at.STEPS + 3]
    return length, offset, (x, y, z, w)
