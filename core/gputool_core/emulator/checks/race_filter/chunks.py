"""Keeps marks in chunks, each for 4 KiB of memory, and made when that is first accessed.

A chunk has a mark for each element of the smallest size that has been used on it. Its marks hold
epochs from its own base, which moves up when they would no longer fit.
"""

from gputool_core.emulator.checks.race_filter.marks import EPOCH_SHIFT, PENDING
from gputool_core.emulator.machine.arena import allocate_table, take
from gputool_core.emulator.machine.observers import State
from gputool_core.emulator.machine.state import Machine, Region
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import U32, Struct, size_of
from gputool_core.emulator.native.system import fill_bytes

CHUNK_BITS = 12
CHUNK_BYTES = 1 << CHUNK_BITS
MOST_EPOCHS_AT_ONCE = 0x4000  # Between two barriers.
_EARLIER_BLOCK, _EARLIER_BARRIER, _SINCE_BARRIER = 1, 2, 3  # The epochs of a new base.


class Epochs(State, on=Machine):
    block: int
    barrier: int
    latest: int  # Of any warp.
    oldest_base: int  # That still serves.


class Chunk(Struct):
    marks: U32
    element_bits: int
    base: int  # 0 until it has marks.


class Chunks(State, on=Region):
    """By address, from that of the region's start."""

    table: Chunk


def begin_period(epochs: Epochs) -> None:
    epochs.barrier = epochs.latest = max(epochs.latest, PENDING) + 1
    epochs.oldest_base = epochs.barrier + MOST_EPOCHS_AT_ONCE - PENDING + 2


def block_mark(chunk: Chunk, epochs: Epochs) -> int:
    return max(epochs.block - chunk.base, _EARLIER_BARRIER) << EPOCH_SHIFT


def _rebase(chunk: Chunk, epochs: Epochs) -> None:
    """It has not been accessed since the last barrier."""
    block = block_mark(chunk, epochs)
    for index in range(CHUNK_BYTES >> chunk.element_bits):
        mark = chunk.marks[index]
        if mark and mark >> EPOCH_SHIFT != PENDING:
            epoch = _EARLIER_BLOCK if mark < block else _EARLIER_BARRIER
            chunk.marks[index] = mark & 0xFFFF | epoch << EPOCH_SHIFT
    chunk.base = epochs.barrier - _SINCE_BARRIER


@routine
def _prepare(region: Region, address: int, element_bits: int) -> Chunk:
    machine, chunks, epochs = region.machine, Chunks.of(region), Epochs.of(region.machine)
    if not chunks.table:
        size = size_of(Chunk) * ((region.end - region.start >> CHUNK_BITS) + 2)
        chunks.table = Chunk(allocate_table(machine, size))
    if not chunks.table:
        return Chunk(0)
    chunk = chunks.table[(address >> CHUNK_BITS) - (region.start >> CHUNK_BITS)]
    old, count = chunk.marks, CHUNK_BYTES >> element_bits
    if old and chunk.base < epochs.oldest_base:
        _rebase(chunk, epochs)
    if old and chunk.element_bits <= element_bits:
        return chunk
    if not (marks := U32(take(machine, 4 * count + 128))):
        return Chunk(0)
    fill_bytes(marks, 0, 4 * count)
    for index in range(count if old else 0):
        marks[index] = old[index >> chunk.element_bits - element_bits]
    chunk.marks, chunk.element_bits = marks, element_bits
    chunk.base = chunk.base or epochs.barrier - _SINCE_BARRIER
    return chunk


def chunk_at(
    region: Region, table: Chunk, address: int, element_bits: int, oldest_base: int
) -> Chunk:
    """Ready for an access with elements of that size. Null if memory has run out."""
    chunk = table[(address >> CHUNK_BITS) - (region.start >> CHUNK_BITS)]
    if table and chunk.element_bits <= element_bits and chunk.base >= oldest_base:
        return chunk
    return _prepare(region, address, element_bits)


def marks_at(chunk: Chunk, address: int) -> U32:
    return chunk.marks.at((address & CHUNK_BYTES - 1) >> chunk.element_bits)
