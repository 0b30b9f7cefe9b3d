"""Finds the region at any address, and refuses every access that leaves it."""

from gputool_core.emulator.ir.ops import Op, Space
from gputool_core.emulator.machine import events, mappings
from gputool_core.emulator.machine.addresses import (
    LOCAL_WINDOW,
    PARAMETER_BASE,
    PARAMETER_WINDOW,
    RANK_SHIFT,
    SHARED_BASE,
    SHARED_LINES,
    SHARED_WINDOW,
    SLOT_BITS,
    WINDOW_BITS,
    shared_offset,
    slot_address,
)
from gputool_core.emulator.machine.arena import allocate, stop
from gputool_core.emulator.machine.device_memory import Mapping, Permit
from gputool_core.emulator.machine.events import Refusal
from gputool_core.emulator.machine.state import Machine, Region, Status, Warp
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import size_of
from gputool_core.emulator.native.system import lock, move_bytes, unlock

GLOBAL_PERMITS = 1 << Space.GENERIC | 1 << Space.GLOBAL


def needed_permits(space: Space, is_write: int) -> int:
    return 1 << space | Permit.WRITE * bool(is_write)


def _new_region(machine: Machine) -> Region:
    region = machine.spare_regions
    if region:
        machine.spare_regions = region.next_spare
    else:
        region = Region(allocate(machine, size_of(Region)))
    region.machine, region.space = machine, Space.GLOBAL
    return region


def _parameter_region(machine: Machine, address: int) -> Region:
    number = address - PARAMETER_BASE >> SLOT_BITS
    if number >= len(machine.setup.parameters):
        return Region(0)
    parameter, start = machine.setup.parameters[number], slot_address(PARAMETER_BASE, number)
    if not start <= address < start + parameter.size:
        return Region(0)
    region = Region(allocate(machine, size_of(Region)))
    region.machine, region.space, region.is_constant = machine, Space.GLOBAL, True
    region.start, region.end = start, start + parameter.size
    region.data = machine.launch_bytes + parameter.offset - start
    region.permits = GLOBAL_PERMITS | Permit.WRITE * parameter.is_writable
    return region


def _allocation_region(machine: Machine, address: int) -> Region:
    mapping = mappings.find_on_device(machine.memory, address)
    if not mapping:
        return Region(0)
    region = _new_region(machine)
    move_bytes(region, mapping, size_of(Mapping))
    region.mapping, region.unwritten_before = mapping, region.unwritten
    return region


@routine
def global_region(machine: Machine, address: int) -> Region:
    """A machine makes its view of an allocation when it first meets it."""
    region = Region(mappings.find(machine.regions, address).address)
    if region:
        return region
    is_parameter = address >> WINDOW_BITS == PARAMETER_WINDOW
    if is_parameter:
        region = _parameter_region(machine, address)
    else:
        region = _allocation_region(machine, address)
    if region and not mappings.insert(machine.regions, region):
        stop(machine, Status.FULL)
    return region if region else machine.no_region


def shared_region(warp: Warp, address: int) -> Region:
    """The shared array at or before `address`."""
    machine = warp.machine
    rank, line = address - SHARED_BASE >> RANK_SHIFT, shared_offset(address) >> 7
    if rank < machine.cluster_blocks and line < SHARED_LINES:
        return warp.cluster.blocks[rank].regions[machine.setup.array_at_line[line]]
    return machine.no_region


def region_at(warp: Warp, op: Op, address: int) -> Region:
    """The region that `address` is in, if it is in any."""
    machine, window = warp.machine, address >> WINDOW_BITS
    if window == SHARED_WINDOW:
        return shared_region(warp, address)
    if window == LOCAL_WINDOW:
        return warp.local
    region = Region(machine.latest_regions[op.index])
    if not region or not region.start <= address < region.end:
        region = global_region(machine, address)
        machine.latest_regions[op.index] = region.address
    return region


@routine
def forget_region(region: Region) -> None:
    """Its allocation has been freed by the kernel."""
    machine = region.machine
    events.memory_renewed(region, region.start, region.end - region.start)
    mappings.remove(machine.regions, region)
    region.start, region.end, region.mapping = 0, -1, Mapping(0)
    region.next_spare, machine.spare_regions = machine.spare_regions, region


@routine
def commit_regions(machine: Machine) -> None:
    """Tell the device how many bits of each allocation the machine has left unwritten."""
    lock(machine.memory.lock)
    for index in range(machine.regions.count):
        region = Region(machine.regions.items[index])
        if region.mapping:
            change = region.unwritten - region.unwritten_before
            region.mapping.unwritten = max(region.mapping.unwritten + change, 0)
    unlock(machine.memory.lock)


def refusal_of(warp: Warp, region: Region, space: Space, is_write: int) -> int:
    """Why an access within a region is not allowed, or 0."""
    if region.space == Space.SHARED:
        if not region.block.live_warps:
            return Refusal.OWNER_EXITED
        if space == Space.SHARED and region.block != warp.block:
            return Refusal.WRONG_SPACE
    if not region.permits >> space & 1:
        return Refusal.WRONG_SPACE
    return Refusal.READ_ONLY if is_write and not region.permits & Permit.WRITE else 0


@routine
def locate(
    warp: Warp,
    op: Op,
    lane: int,
    address: int,
    size: int,
    alignment: int,
    space: Space,
    is_write: bool,
) -> Region:
    """Return the region of one lane's range of bytes. If it is refused, checks hear: null."""
    region = region_at(warp, op, address)
    if region.space == Space.LOCAL or not region.start <= address <= region.end - size:
        events.access_refused(warp, op, lane, Refusal.OUTSIDE, address, size, region.end)
        return Region(0)
    refusal = refusal_of(warp, region, space, is_write)
    if refusal or address & alignment - 1:
        events.access_refused(
            warp, op, lane, refusal or Refusal.MISALIGNED, address, size, alignment
        )
        return Region(0)
    return region
