"""Global to shared memory. Other kernels may call `load_checked`, or check once and `load_tile`."""

import numpy as np
from numpy.typing import NDArray

from gputool_core.jit import intrinsics, kernel, subroutine
from gputool_core.jit.intrinsics import Words, address_of, load, prefetch, store, words_at
from gputool_core.swizzle import LINE_BYTES
from gputool_core.tensormap.descriptor import CHUNK_BYTES
from gputool_core.tma import plan as at
from gputool_core.tma import walk
from gputool_core.tma.vectors import blend_chunk, convert_chunk, move32, move64, move128, move_chunk
from gputool_core.tma.walk import OUTSIDE, ZERO, swizzle_mask

Bytes = NDArray[np.uint8]
Integers = NDArray[np.int64]

REFUSED = -1

_CACHE_LINE = 64
_TARGET_AHEAD = 4096  # The hardware's own prefetcher stops at the end of a page.
_HALF = CHUNK_BYTES // 2
_FLIPS = 0x0808_0808_0808_0808  # The bit of each mask that swaps a chunk's halves.
_spare_chunk = intrinsics.scratch(CHUNK_BYTES)


@kernel
def load_checked(plan: Integers, operands: Integers | bytes, tensor: Bytes, shared: Bytes) -> int:
    """Do one copy and return the bytes it credits, or do nothing and return REFUSED."""
    plan_words, operand_words = words_at(address_of(plan)), words_at(address_of(operands))
    if not walk.is_legal_load(plan_words, operand_words, tensor.size, shared.size):
        return REFUSED
    return load_tile(plan_words, operand_words, address_of(tensor), address_of(shared), ZERO)


@kernel
def first_illegal(plan: Integers, table: Integers, tensor_bytes: int, shared_bytes: int) -> int:
    """The index of the first row of operands that may not be loaded, or the number of rows."""
    for index in range(len(table)):
        operands = words_at(address_of(table) + 8 * at.OPERAND_WORDS * index)
        if not walk.is_legal_load(words_at(address_of(plan)), operands, tensor_bytes, shared_bytes):
            return index
    return len(table)


@kernel
def load_each(plan: Integers, table: Integers, tensor: Bytes, shared: Bytes) -> None:
    """Do the copies in order. `first_illegal` must have passed them all."""
    plan_words = words_at(address_of(plan))
    for index in range(len(table)):
        operands = words_at(address_of(table) + 8 * at.OPERAND_WORDS * index)
        ahead = 0
        if index + 1 < len(table):
            following = words_at(address_of(table) + 8 * at.OPERAND_WORDS * (index + 1))
            ahead = source_distance(plan_words, operands, following)
        load_tile(plan_words, operands, address_of(tensor), address_of(shared), ahead)


@subroutine
def source_distance(plan: Words, operands: Words, following: Words) -> int:
    """The bytes from one copy's first row to another's: what to pass `load_tile` as `ahead`."""
    distance = walk.column_bytes(plan, following[at.COORDS] - operands[at.COORDS])
    for axis in range(at.OUTER_AXES):
        word = at.COORDS + 1 + plan[at.AXES + axis]
        moved = following[word] - operands[word]
        moved += following[at.OFFSETS + axis] - operands[at.OFFSETS + axis]
        distance += moved * plan[at.STRIDES + axis]
    return distance


@subroutine
def load_tile(plan: Words, operands: Words, tensor: int, shared: int, ahead: int) -> int:
    """Do a copy that `is_legal` passed, prefetching `ahead` bytes past each row that it reads."""
    row_bytes: int = plan[at.ROW_BYTES]
    column = walk.column_bytes(plan, operands[at.COORDS])
    # The bytes of each row that lie in the tensor. Only `end` can fall within a chunk.
    begin, end = max(-column, 0), min(plan[at.TENSOR_ROW_BYTES] - column, row_bytes)
    limit = tensor + plan[at.TENSOR_BYTES]
    rows, row, cursor = walk.row_count(plan, operands), ZERO, walk.first_cursor(plan, operands)
    while row < rows:
        length, offset, cursor = walk.next_run(plan, operands, cursor, row)
        address = operands[at.SMEM_ADDRESS] + row * plan[at.PITCH]
        source = tensor + offset + column
        is_inside = (offset != OUTSIDE) & (end - begin == row_bytes)
        if plan[at.IS_PADDED]:
            _copy_padded(plan, shared, address, source, length, is_inside)
        elif is_inside:
            _copy_rows(plan, shared, address, source, length, ahead)
        else:
            if offset == OUTSIDE or end - begin <= row_bytes - CHUNK_BYTES:
                _fill_rows(plan, shared, address, length)
            for byte in range(begin, end * (offset != OUTSIDE), CHUNK_BYTES):
                inside = min(end - byte, CHUNK_BYTES)
                _copy_column(plan, shared, address + byte, source + byte, length, inside, limit)
        row += length
    if plan[at.ROUNDS_TO_TF32] | plan[at.FLUSHES_SUBNORMALS] | plan[at.MASKS] & _FLIPS:
        _convert_tile(plan, shared, operands[at.SMEM_ADDRESS], rows)
    return rows * row_bytes


@subroutine
def _copy_rows(plan: Words, shared: int, address: int, source: int, rows: int, ahead: int) -> None:
    row_bytes, pitch, masks = plan[at.ROW_BYTES], plan[at.PITCH], plan[at.MASKS] & ~_FLIPS
    step = plan[at.STRIDES] * plan[at.STEPS]
    if row_bytes == LINE_BYTES:
        for _ in range(rows):
            if step > LINE_BYTES:  # The processor foresees dense rows by itself.
                prefetch(source + ahead + _CACHE_LINE - 1)
                prefetch(source + ahead + LINE_BYTES - 1)
            prefetch(shared + address + _TARGET_AHEAD)
            prefetch(shared + address + _TARGET_AHEAD + _CACHE_LINE)
            move128(shared, address, source, swizzle_mask(masks, address))
            address += LINE_BYTES
            source += step
        return
    for _ in range(rows):
        prefetch(source + ahead)
        mask = swizzle_mask(masks, address)
        if row_bytes == 64:
            move64(shared, address, source, mask)
        elif row_bytes == 32:
            move32(shared, address, source, mask)
        else:
            for byte in range(0, row_bytes, CHUNK_BYTES):
                move_chunk(shared + (address + byte ^ mask), source + byte)
        address += pitch
        source += step


@subroutine
def _fill_rows(plan: Words, shared: int, address: int, rows: int) -> None:
    row_bytes, pitch, fill = plan[at.ROW_BYTES], plan[at.PITCH], plan[at.FILL]
    if row_bytes == pitch:  # A swizzle only moves the fill within a row.
        words = words_at(shared + address)
        for word in range(rows * row_bytes >> 3):
            words[word] = fill
        return
    for start in range(address, address + rows * pitch, pitch):
        for byte in range(0, row_bytes, _HALF):
            store(shared + (start + byte ^ swizzle_mask(plan[at.MASKS], start)), fill)


@subroutine
def _copy_column(
    plan: Words, shared: int, address: int, source: int, rows: int, inside: int, tensor_end: int
) -> None:
    """One chunk of each row, of which the first `inside` bytes are in the tensor."""
    fill, masks = plan[at.FILL], plan[at.MASKS] & ~_FLIPS
    pitch, step = plan[at.PITCH], plan[at.STRIDES] * plan[at.STEPS]
    if source + (rows - 1) * step + CHUNK_BYTES > tensor_end:  # Read nothing past its last byte.
        for row in range(rows):
            start, chunk = address + row * pitch, _spare_chunk()
            intrinsics.copy(chunk, source + row * step, inside)
            blend_chunk(shared + (start ^ swizzle_mask(masks, start)), chunk, inside, fill)
        return
    for _ in range(rows):
        blend_chunk(shared + (address ^ swizzle_mask(masks, address)), source, inside, fill)
        address += pitch
        source += step


@subroutine
def _copy_padded(
    plan: Words, shared: int, address: int, source: int, rows: int, is_inside: bool
) -> None:
    """Spread each 16 packed values to a chunk. A row is a line, and never partly outside."""
    group_bytes, step = 2 * plan[at.ELEMENT_BITS], plan[at.STRIDES] * plan[at.STEPS]
    for row in range(rows):
        line = address + row * LINE_BYTES
        for chunk in range(LINE_BYTES // CHUNK_BYTES):
            target = shared + (line + chunk * CHUNK_BYTES ^ swizzle_mask(plan[at.MASKS], line))
            group = source + row * step + chunk * group_bytes
            for byte in range(0, group_bytes, 4):
                word = intrinsics.load32(group + byte) if is_inside else 0
                intrinsics.store32(target + byte, word)


@subroutine
def _convert_tile(plan: Words, shared: int, address: int, rows: int) -> None:
    """Round, flush and flip a loaded tile in place. Both kinds of fill come through unchanged."""
    rounds, flushes = plan[at.ROUNDS_TO_TF32], plan[at.FLUSHES_SUBNORMALS]
    for _ in range(rows):
        mask = swizzle_mask(plan[at.MASKS], address)
        for byte in range(0, plan[at.ROW_BYTES], CHUNK_BYTES):
            chunk = shared + (address + byte ^ mask & ~_HALF)
            if mask & _HALF:
                low = load(chunk)
                store(chunk, load(chunk + _HALF))
                store(chunk + _HALF, low)
            convert_chunk(chunk, rounds, flushes)
        address += plan[at.PITCH]
