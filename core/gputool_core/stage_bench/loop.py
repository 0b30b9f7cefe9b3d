"""The N-stage pipeline as one compiled loop: the producer, the consumer and their barriers."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputool_core.jit import kernel, subroutine
from gputool_core.jit.intrinsics import Words, address_of, load8, prefetch, store8, words_at
from gputool_core.swizzle import LINE_BYTES
from gputool_core.tensormap.descriptor import CHUNK_BYTES
from gputool_core.tma import plan as at
from gputool_core.tma.barrier import STATE_WORDS, has_completed, initialise, update
from gputool_core.tma.load_kernels import load_tile, source_distance
from gputool_core.tma.vectors import blend_chunk, move128, move_chunk
from gputool_core.tma.walk import OUTSIDE, ZERO, column_bytes, first_cursor, is_legal_load, next_run

FINISHED = -1
# The scratch array holds the operands of a copy, and then the barriers.
_COPY_BYTES = 8 * at.OPERAND_WORDS
_BARRIER_BYTES = 8 * STATE_WORDS


class OperandAddresses(NamedTuple):
    """One operand, as addresses and sizes. Whoever makes it keeps the arrays alive."""

    plan: int
    tensor: int
    tensor_bytes: int
    shared: int
    buffer_bytes: int
    by_block: int  # A copy's operands are the sum of a row of this table and a row of the next.
    by_step: int
    copies: int  # For each stage.
    vector_targets: int  # Where each vector of each copy goes; 0 if TMA does the copies.
    vector_bytes: int
    snapshots: int  # Where the consumer copies each stage that it waited for; 0 for nowhere.


def scratch_for(depth: int) -> NDArray[np.int64]:
    return np.zeros(at.OPERAND_WORDS + 2 * depth * STATE_WORDS, np.int64)


def full_barrier(scratch: NDArray[np.int64], slot: int) -> list[int]:
    state: list[int] = scratch[at.OPERAND_WORDS + 2 * slot * STATE_WORDS :][:STATE_WORDS].tolist()
    return state


@kernel
def run_steps(
    ports: tuple[OperandAddresses, OperandAddresses],
    scratch: NDArray[np.int64],
    depth: int,
    expect_tx: int,
    grid: tuple[int, int, int],
    first: int,
    steps: int,
) -> int:
    """Stage some steps of the grid, K fastest. Returns FINISHED, or how many came before a hang."""
    barriers = address_of(scratch) + _COPY_BYTES  # Each slot's full one, then its empty one.
    for index in range(2 * depth):
        initialise(words_at(barriers + index * _BARRIER_BYTES), 1)
    for turn in range(steps + depth - 1):
        if turn < steps:
            lap, slot = divmod(turn, depth)
            full = words_at(barriers + 2 * slot * _BARRIER_BYTES)
            if not has_completed(words_at(barriers + (2 * slot + 1) * _BARRIER_BYTES), ~lap & 1):
                return turn
            update(full, ZERO + 1, expect_tx, ZERO)
            block, k = divmod(first + turn, grid[2])
            blocks = divmod(block, grid[1])
            for side in range(2):
                credited = _fill(ports[side], address_of(scratch), blocks[side], k, grid[2], slot)
                update(full, ZERO, -credited, ZERO)
        consumed = turn - (depth - 1)
        if consumed >= 0:
            lap, slot = divmod(consumed, depth)
            if not has_completed(words_at(barriers + 2 * slot * _BARRIER_BYTES), lap & 1):
                return consumed
            for side in range(2):
                _snapshot(ports[side], slot, consumed)
            update(words_at(barriers + (2 * slot + 1) * _BARRIER_BYTES), ZERO + 1, ZERO, ZERO)
    return FINISHED


@subroutine
def _fill(port: OperandAddresses, scratch: int, block: int, k: int, k_steps: int, slot: int) -> int:
    """Issue one stage's copies, and return the bytes that they credit."""
    plan, operands = words_at(port.plan), words_at(scratch)
    buffer, credited = port.shared + slot * port.buffer_bytes, 0
    next_k = k + 1 if k + 1 < k_steps else 0
    for copy in range(port.copies):
        by_block = words_at(port.by_block + (block * port.copies + copy) * _COPY_BYTES)
        by_step = words_at(port.by_step + (k * port.copies + copy) * _COPY_BYTES)
        for word in range(at.OPERAND_WORDS):
            operands[word] = by_block[word] + by_step[word]
        ahead = 0
        if plan[at.TENSOR_ROW_BYTES] >= plan[at.ROW_BYTES]:  # Only whole rows are prefetched.
            by_next_step = words_at(port.by_step + (next_k * port.copies + copy) * _COPY_BYTES)
            ahead = source_distance(plan, by_step, by_next_step)
        if port.vector_targets:
            credited += _copy_vectors(port, operands, buffer, ahead)
        elif is_legal_load(plan, operands, port.tensor_bytes, port.buffer_bytes):
            # A buffer starts the swizzle's pattern, so offsets in it swizzle as addresses do.
            credited += load_tile(plan, operands, port.tensor, buffer, ahead)
    return credited


@subroutine
def _copy_vectors(port: OperandAddresses, operands: Words, buffer: int, ahead: int) -> int:
    """What a block's threads do with `cp.async`: a vector each, and zeros outside the tensor."""
    plan, size = words_at(port.plan), port.vector_bytes
    rows, row_bytes = plan[at.ROWS], plan[at.ROW_BYTES]
    column = column_bytes(plan, operands[at.COORDS])
    step, vectors = plan[at.STRIDES] * plan[at.STEPS], row_bytes // size
    targets = port.vector_targets + operands[at.SMEM_ADDRESS] // size * 8
    row, cursor = ZERO, first_cursor(plan, operands)
    while row < rows:
        length, offset, cursor = next_run(plan, operands, cursor, row)
        inside = (plan[at.TENSOR_ROW_BYTES] - column) * (offset != OUTSIDE)
        source, places = port.tensor + offset + column, words_at(targets + 8 * vectors * row)
        if size < CHUNK_BYTES:
            _copy_narrow(buffer, places, size, source, step, length, row_bytes, inside)
        elif inside < row_bytes:
            for chunk in range(vectors):  # The operand's rows are allocated in whole chunks.
                kept = min(inside - chunk * CHUNK_BYTES, CHUNK_BYTES)
                start, gap = (source + chunk * CHUNK_BYTES, step) if kept > 0 else (port.tensor, 0)
                for index in range(length):
                    target = buffer + places[index * vectors + chunk]
                    blend_chunk(target, start + index * gap, max(kept, 0), ZERO)
        else:
            for index in range(length):
                start = source + index * step
                prefetch(start + ahead)
                prefetch(start + ahead + row_bytes - 1)
                for chunk in range(vectors):
                    target = buffer + places[index * vectors + chunk]
                    move_chunk(target, start + chunk * CHUNK_BYTES)
        row += length
    credited: int = rows * row_bytes
    return credited


@subroutine
def _copy_narrow(
    buffer: int,
    places: Words,
    size: int,
    source: int,
    step: int,
    rows: int,
    width: int,
    inside: int,
) -> None:
    """Vectors of fewer than 16 bytes, which are rare enough to go a byte at a time."""
    for row in range(rows):
        for byte in range(width):
            value = load8(source + row * step + byte) if byte < inside else 0
            store8(buffer + places[(row * width + byte) // size] + byte % size, value)


@subroutine
def _snapshot(port: OperandAddresses, slot: int, index: int) -> None:
    if port.snapshots:
        source = port.shared + slot * port.buffer_bytes
        target = port.snapshots + index * port.buffer_bytes
        for byte in range(0, port.buffer_bytes, LINE_BYTES):
            move128(target, byte, source + byte, ZERO)
