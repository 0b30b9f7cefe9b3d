"""Which bits of memory are unwritten. They move with the data; `checks.uninitialized` judges them.

A shadow starts as zeros whether memory starts written or not, so that untouched pages cost nothing.
"""

from gputool_core.emulator.machine.device_memory import Mapping
from gputool_core.emulator.machine.state import Region
from gputool_core.emulator.native.lanes import count
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64, U8
from gputool_core.emulator.native.system import (
    calloc,
    fill_bytes,
    lock,
    low_bits,
    read_bits,
    unlock,
    write_bits,
)

SPARE_BYTES = 128  # After memory of the emulator's own, which may be read a row at a time.
ALWAYS = 1 << 61  # As a count of unwritten bits: the shadow is always read.


@routine
def add_shadow(mapping: Mapping, is_unwritten: bool) -> bool:
    """Return False if there is no memory for it."""
    size = mapping.end - mapping.start
    start = calloc(size + SPARE_BYTES, 1)
    if start:
        mapping.shadow, mapping.flip = start - mapping.start, -int(is_unwritten)
        mapping.unwritten = 8 * size * is_unwritten
    return start != 0


@routine
def ensure_shadow(region: Region) -> bool:
    """Another machine may be giving the same allocation one."""
    memory, mapping = region.machine.memory, region.mapping
    if not region.shadow and mapping:
        lock(memory.lock)
        if mapping.shadow or add_shadow(mapping, False):
            region.shadow, region.flip = mapping.shadow, mapping.flip
        unlock(memory.lock)
    return region.shadow != 0


def unwritten_bits(mapping: Mapping, address: int, size: int) -> int:
    """Of 1, 2, 4 or 8 bytes."""
    if not mapping.unwritten:
        return 0
    return (read_bits(mapping.shadow + address, size) ^ mapping.flip) & low_bits(8 * size)


def set_unwritten_bits(mapping: Mapping, address: int, size: int, bits: int) -> None:
    """Likewise. It must have a shadow."""
    old = (read_bits(mapping.shadow + address, size) ^ mapping.flip) & low_bits(8 * size)
    write_bits(mapping.shadow + address, size, bits ^ mapping.flip)
    mapping.unwritten += count(bits) - count(old)


@routine
def count_unwritten(mapping: Mapping, address: int, size: int) -> int:
    """In bits."""
    if not mapping.unwritten:
        return 0
    total, start, flip = 0, mapping.shadow + address, mapping.flip
    for word in range(size >> 3):
        total += count(I64(start)[word] ^ flip)
    return total + count((I64(start)[size >> 3] ^ flip) & low_bits(8 * (size & 7)))


@routine
def mark_written(mapping: Mapping, address: int, size: int) -> int:
    """Return how many bits were unwritten."""
    cleared = count_unwritten(mapping, address, size)
    if cleared:
        fill_bytes(mapping.shadow + address, mapping.flip, size)
        mapping.unwritten -= cleared
    return cleared


@routine
def mark_unwritten(mapping: Mapping, address: int, size: int) -> None:
    """It must have a shadow."""
    mapping.unwritten += 8 * size - count_unwritten(mapping, address, size)
    fill_bytes(mapping.shadow + address, ~mapping.flip, size)


@routine
def copy_shadow(target: Mapping, to: int, source: Mapping, start: int, size: int) -> None:
    """Both must have a shadow. The ranges may overlap."""
    target.unwritten += count_unwritten(source, start, size) - count_unwritten(target, to, size)
    new, old = U8(target.shadow + to), U8(source.shadow + start)
    for step in range(size):
        offset = step if new.address <= old.address else size - 1 - step
        new[offset] = old[offset] ^ source.flip ^ target.flip
