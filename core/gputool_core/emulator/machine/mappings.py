"""Sorted tables of mappings: the device's of all allocations, and each machine's of its regions."""

from gputool_core.emulator.machine.addresses import HEAP_BASE
from gputool_core.emulator.machine.device_memory import DeviceMemory, Mapping, MappingTable
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64
from gputool_core.emulator.native.system import calloc, free, lock, move_bytes, unlock


@routine
def count_up_to(table: MappingTable, address: int) -> int:
    """How many start at or before `address`."""
    low, high = 0, table.count
    while low < high:
        middle = low + high >> 1
        if Mapping(table.items[middle]).start <= address:
            low = middle + 1
        else:
            high = middle
    return low


def find(table: MappingTable, address: int) -> Mapping:
    """The one that holds `address`, or starts there, or null."""
    before = count_up_to(table, address)
    found = Mapping(table.items[before - 1] if before else 0)
    return found if found and address < max(found.end, found.start + 1) else Mapping(0)


@routine
def insert(table: MappingTable, mapping: Mapping) -> bool:
    """Return False if there is no memory for it."""
    if table.count == table.capacity:
        larger = I64(calloc(2 * table.capacity + 16, 8))
        if not larger:
            return False
        move_bytes(larger, table.items, 8 * table.count)
        free(table.items)
        table.items, table.capacity = larger, 2 * table.capacity + 16
    place = count_up_to(table, mapping.start)
    move_bytes(table.items.at(place + 1), table.items.at(place), 8 * (table.count - place))
    table.items[place] = mapping.address
    table.count += 1
    return True


@routine
def remove(table: MappingTable, mapping: Mapping) -> None:
    after = count_up_to(table, mapping.start)
    move_bytes(table.items.at(after - 1), table.items.at(after), 8 * (table.count - after))
    table.count -= 1


@routine
def add_to_device(memory: DeviceMemory, mapping: Mapping) -> bool:
    lock(memory.lock)
    has_room = insert(memory.mappings, mapping)
    unlock(memory.lock)
    return has_room


@routine
def remove_from_device(memory: DeviceMemory, mapping: Mapping) -> None:
    lock(memory.lock)
    remove(memory.mappings, mapping)
    unlock(memory.lock)


@routine
def find_on_device(memory: DeviceMemory, address: int) -> Mapping:
    lock(memory.lock)
    found = find(memory.mappings, address)
    unlock(memory.lock)
    return found


@routine
def overlaps_on_device(memory: DeviceMemory, address: int, size: int) -> bool:
    lock(memory.lock)
    before = count_up_to(memory.mappings, address + size - 1)
    last = Mapping(memory.mappings.items[before - 1] if before else 0)
    overlaps = bool(last) and max(last.end, last.start + 1) > address
    unlock(memory.lock)
    return overlaps


@routine
def free_shadow(mapping: Mapping) -> None:
    """Make it all written."""
    if mapping.shadow:
        free(mapping.shadow + mapping.start)
    mapping.shadow = mapping.unwritten = 0


@routine
def free_device(memory: DeviceMemory) -> None:
    """Free all that routines have allocated for it."""
    table = memory.mappings
    for index in range(table.count):
        mapping = Mapping(table.items[index])
        free_shadow(mapping)
        if mapping.start >= HEAP_BASE:
            free(mapping)
    free(table.items)
    table.items, table.count, table.capacity = I64(0), 0, 0
