"""Gathers the 16-byte chunks that a swizzled access touches, to announce each line only once."""

from typing import Annotated

from gputool_core.emulator.machine.accesses import announce_range
from gputool_core.emulator.machine.addresses import (
    SHARED_BASE,
    SHARED_LINES,
    in_block,
    shared_offset,
)
from gputool_core.emulator.machine.observers import State
from gputool_core.emulator.machine.regions import shared_region
from gputool_core.emulator.machine.state import Access, Machine
from gputool_core.emulator.native.lanes import first
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import U8, U16


class _Chunks(State, on=Machine):
    count: int
    lines: Annotated[U16, SHARED_LINES]
    masks: Annotated[U8, SHARED_LINES]  # A bit for each chunk.


def add_chunk(machine: Machine, address: int) -> None:
    chunks, line = _Chunks.of(machine), shared_offset(address) >> 7
    if not chunks.masks[line]:
        chunks.lines[chunks.count] = line
        chunks.count += 1
    chunks.masks[line] |= 1 << (address >> 4 & 7)


def _byte_mask(chunks: int) -> int:
    return (chunks & 1 | (chunks & 2) << 15 | (chunks & 4) << 30 | (chunks & 8) << 45) * 0xFFFF


@routine
def announce_chunks(access: Access, rank: int) -> None:
    """They lie in the shared memory of that block."""
    chunks = _Chunks.of(access.machine)
    for index in range(chunks.count):
        line = chunks.lines[index]
        address, mask = in_block(SHARED_BASE, rank) + (line << 7), chunks.masks[line]
        access.low, access.high, chunks.masks[line] = _byte_mask(mask), _byte_mask(mask >> 4), 0
        start = address + 16 * first(mask)
        announce_range(access, shared_region(access.warp, start), start, address + 128 - start)
    chunks.count, access.low, access.high = 0, -1, -1
