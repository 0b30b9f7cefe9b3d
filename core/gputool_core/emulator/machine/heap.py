"""The heap of `malloc` in device code. It lasts as long as the device, and reuses no address."""

from gputool_core.emulator.machine import mappings
from gputool_core.emulator.machine.addresses import HEAP_BASE
from gputool_core.emulator.machine.device_memory import DeviceMemory, Mapping, Permit
from gputool_core.emulator.machine.regions import GLOBAL_PERMITS, forget_region, global_region
from gputool_core.emulator.machine.shadows import SPARE_BYTES, add_shadow
from gputool_core.emulator.machine.state import Machine
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import size_of
from gputool_core.emulator.native.system import calloc, free, lock, unlock

BLOCK_BITS = 33  # Each block starts amid so many bits of addresses.
_SMALLEST_BLOCK = 16


def _charge(size: int) -> int:
    return max(size, _SMALLEST_BLOCK)


@routine
def new_block(memory: DeviceMemory, size: int) -> int:
    """Return its address, or null if the heap is full."""
    if not 0 <= size < 1 << BLOCK_BITS - 1 or _charge(size) > memory.heap_limit - memory.heap_bytes:
        return 0
    block = Mapping(calloc(size_of(Mapping) + size + SPARE_BYTES, 1))
    if not block:
        return 0
    lock(memory.lock)
    start = block.start = HEAP_BASE + (2 * memory.heap_blocks + 1 << BLOCK_BITS - 1)
    block.end, block.data = start + size, block.address + size_of(Mapping) - start
    block.permits = GLOBAL_PERMITS | Permit.WRITE
    if add_shadow(block, True) and mappings.insert(memory.mappings, block):
        memory.heap_blocks += 1
        memory.heap_bytes += _charge(size)
    else:
        mappings.free_shadow(block)
        free(block)
        start = 0
    unlock(memory.lock)
    return start


@routine
def free_block(machine: Machine, start: int) -> bool:
    """Return whether `start` is that of a block."""
    memory, region = machine.memory, global_region(machine, start)
    block = region.mapping
    if start < HEAP_BASE or not block or region.start != start:
        return False
    forget_region(region)
    lock(memory.lock)
    mappings.remove(memory.mappings, block)
    memory.heap_bytes -= _charge(block.end - start)
    unlock(memory.lock)
    mappings.free_shadow(block)
    free(block)
    return True
