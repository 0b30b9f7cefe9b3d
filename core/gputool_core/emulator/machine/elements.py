"""Moves lanes' elements between memory, a buffer that has them lane after lane, and registers.

`size` is `access.size`, given apart so that it can be a constant.
"""

from typing import Any

from gputool_core.emulator.ir.operands import Rows
from gputool_core.emulator.machine.registers import row
from gputool_core.emulator.machine.state import Access
from gputool_core.emulator.native.lanes import (
    ALL,
    each_lane,
    first,
    lane_ids,
    masked_store,
    masked_vector,
    put,
    vector,
)
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import U8, U32
from gputool_core.emulator.native.system import move_bytes, on_stack
from gputool_core.emulator.native.vectors import Vector

_HALVES_FIRST_LANES = (0,) * 16 + (16,) * 16
_SIZES = (4, 16, 8, 2, 1, 32)  # A loop over these gives each size code of its own.


def is_dense(access: Access) -> bool:
    return access.is_consecutive and access.lanes == ALL


def lane_zero(access: Access, size: int, bias: int) -> int:
    """Where lane 0's element would be on the host, if they are consecutive."""
    return bias + access.base - first(access.lanes) * size


def _has_consecutive_halves(offsets: U32) -> bool:
    """As a block that is 16 threads wide has."""
    steps = vector(offsets) - (lane_ids() & 15) * 4
    return not steps.differs(steps.shuffled(_HALVES_FIRST_LANES)).mask()


@routine
def _gather(access: Access, bias: int, buffer: U8) -> None:
    start, offsets, lanes = bias + access.base, access.offsets, access.lanes
    if access.size == 4 and lanes == ALL and _has_consecutive_halves(offsets):
        move_bytes(buffer, start + offsets[0], 64)
        move_bytes(buffer.at(64), start + offsets[16], 64)
        return
    for size in _SIZES:
        if access.size == size and lanes == ALL:
            for lane in range(32):
                move_bytes(buffer.at(lane * size), start + offsets[lane], size)
        elif access.size == size:
            for lane in each_lane(lanes):
                move_bytes(buffer.at(lane * size), start + offsets[lane], size)


def elements_at(access: Access, size: int, bias: int, buffer: U8) -> U8:
    """The lanes' elements, lane after lane: where they lie, or else gathered in `buffer`."""
    if is_dense(access):
        return U8(bias + access.base)
    if size == 4 and access.span == 4:
        vector(buffer).like(U32(bias + access.base)[0]).store(buffer)
    elif size == 4 and access.is_consecutive:
        masked_vector(lane_zero(access, size, bias), access.lanes).store(buffer)
    else:
        _gather(access, bias, buffer)
    return buffer


@routine
def _scatter(access: Access, bias: int, buffer: U8) -> None:
    start, offsets, lanes = bias + access.base, access.offsets, access.lanes
    for size in _SIZES:
        if access.size == size and is_dense(access):
            move_bytes(start, buffer, 32 * size)
        elif access.size == size:
            for lane in each_lane(lanes):
                move_bytes(start + offsets[lane], buffer.at(lane * size), size)


def scatter(access: Access, size: int, bias: int, buffer: U8) -> None:
    """Of lanes with one address, the highest is left."""
    if size == 4 and is_dense(access):
        vector(buffer).store(bias + access.base)
    elif size == 4 and access.is_consecutive:
        masked_store(lane_zero(access, size, bias), access.lanes, vector(buffer))
    else:
        _scatter(access, bias, buffer)


@routine
def _differing_lanes(size: int, left: U8, right: U8) -> int:
    found = 0
    for known in (1, 2, 4, 8):
        if size == known:
            return int(vector(left, 8 * known).differs(vector(right, 8 * known)).mask())
    for lane in range(32):
        for at in range(lane * size, (lane + 1) * size, 16):
            found |= (
                bool(vector(left.at(at), 64, 2).differs(vector(right.at(at), 64, 2)).mask()) << lane
            )
    return found


def unequal_lanes(size: int, left: U8, right: U8) -> int:
    """Of two buffers."""
    if size == 4:
        return int(vector(left).differs(vector(right)).mask())
    return _differing_lanes(size, left, right)


def differing_lanes(access: Access, size: int) -> int:
    """Those for which memory holds something other than `access.values`."""
    old = elements_at(access, size, access.region.data, on_stack(U8, 128))
    return unequal_lanes(size, old, access.values)


def word_of_each(elements: U8, size: int, word: Any) -> Vector:
    """The nth 32 bits of every lane's element. A narrower element is extended."""
    if size < 4:
        return vector(elements, 8 * size).resized(32)
    return vector(elements, 32, 8 * size).part(word, 32, size // 4)


def split_elements(size: int, elements: U8, words: U32) -> None:
    """Make a row of each word of the elements."""
    for known in (1, 2, 4, 8, 16):
        if size == known:
            for word in (0, 1, 2, 3):
                if 4 * word < known:
                    word_of_each(elements, known, word).store(words.at(32 * word))
            return
    for index in range(8 * size):
        words[32 * (index & 7) + (index >> 3)] = U32(elements.address)[index]


def join_elements(size: int, words: U32, elements: U8) -> None:
    """The inverse."""
    if size == 1:
        vector(words).resized(8).store(elements)
    elif size == 2:
        vector(words).resized(16).store(elements)
    elif size == 4:
        vector(words).store(elements)
    elif size == 8:
        vector(words).interleaved(vector(words.at(32))).store(elements)
    elif size == 16:
        even = vector(words).interleaved(vector(words.at(64)))
        even.interleaved(vector(words.at(32)).interleaved(vector(words.at(96)))).store(elements)
    else:
        for index in range(8 * size):
            U32(elements.address)[index] = words[32 * (index & 7) + (index >> 3)]


def to_rows(access: Access, size: int, elements: U8, rows: Rows) -> None:
    warp, lanes = access.warp, access.lanes
    if size == 4:
        put(row(warp, rows[0]), lanes, vector(elements))
        return
    words: U32 = on_stack(U32, 128)
    split_elements(size, elements, words)
    for index in range(size + 3 >> 2):
        put(row(warp, rows[index]), lanes, vector(words.at(32 * index)))


def from_rows(access: Access, size: int, rows: Rows) -> None:
    """Fill `access.values`."""
    if size == 4:
        vector(row(access.warp, rows[0])).store(access.values)
        return
    words: U32 = on_stack(U32, 128)
    for index in range(size + 3 >> 2):
        vector(row(access.warp, rows[index])).store(words.at(32 * index))
    join_elements(size, words, access.values)
