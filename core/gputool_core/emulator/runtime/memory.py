"""Finds the buffer or variable at an address, and refuses every access that leaves it."""

from gputool_core.emulator.native.lanes import (
    aligned_within,
    all_aligned_within,
    each_lane,
    first,
    set_addresses,
    set_short_addresses,
)
from gputool_core.emulator.native.routines import helper, routine
from gputool_core.emulator.runtime.findings import NO_OP, cause, report, report_pair
from gputool_core.emulator.runtime.rows import control, row
from gputool_core.emulator.runtime.state import (
    CLUSTER,
    GENERIC,
    GLOBAL,
    LOCAL,
    LOCAL_BASE,
    LOCAL_WINDOW,
    RANK_SHIFT,
    SHARED,
    SHARED_BASE,
    SHARED_LINES,
    SHARED_WINDOW,
    STACK_POINTER,
    WINDOW_BITS,
    WRITE,
    Op,
    Region,
    Warp,
)

OUT_OF_BOUNDS = cause("out-of-bounds", "{op} of {1:bytes} {0:outside}", "{0:bounds_fix}")
MISALIGNED = cause(
    "misaligned",
    "{op} at {0:address} needs an address that is a multiple of {1}",
    "align the data, or use narrower accesses",
)
_READ_ONLY = cause("out-of-bounds", "{op} writes to {0:address}, which is read-only")
_WRONG_SPACE = cause(
    "out-of-bounds",
    "{op} is given {0:address}, which is not in the state space that it names",
    "convert the address with cvta, or name the right space",
)
_PEER_EXITED = cause(
    "race",
    "{op} reaches {0:address}, but that block has exited",
    "end the kernel with a cluster barrier",
)


@helper
def find_addresses(warp: Warp, op: Op, index: int, space: int, offset: int) -> None:
    """Set `machine.addresses` to the generic addresses in two controls, from `index` on."""
    addresses, low = warp.machine.addresses, control(warp, op, index)
    if space >= SHARED:
        set_short_addresses(addresses, low, offset, LOCAL_BASE if space == LOCAL else SHARED_BASE)
    else:
        set_addresses(addresses, low, control(warp, op, index + 1), offset)


@helper
def lane_word(warp: Warp, op: Op, index: int, lane: int) -> int:
    """One lane's 64 bits in two controls, from `index` on."""
    return control(warp, op, index)[lane] | control(warp, op, index + 1)[lane] << 32


@helper
def lane_address(warp: Warp, op: Op, index: int, lane: int, space: int) -> int:
    word = lane_word(warp, op, index, lane)
    return SHARED_BASE + (word & 0xFFFFFFFF) if space in (SHARED, CLUSTER) else word


@helper
def region_at(warp: Warp, address: int) -> Region:
    """The region that `address` is in, if it is in any. Buffer 0 is empty."""
    machine, window = warp.machine, address >> WINDOW_BITS
    if window == SHARED_WINDOW:
        rank, line = address - SHARED_BASE >> RANK_SHIFT, (address & (1 << RANK_SHIFT) - 1) >> 7
        if rank < machine.cluster_blocks and line < SHARED_LINES:
            return warp.cluster.blocks[rank].regions[machine.shared_variables[line]]
    elif window == LOCAL_WINDOW:
        return warp.local
    return machine.buffers[window if 0 <= window < machine.window_count else 0]


@helper
def _refusal(warp: Warp, region: Region, space: int, is_write: bool) -> int:
    """Why an access within a region is not allowed, or 0."""
    if region.space == SHARED:
        if not region.block.live_warps:
            return _PEER_EXITED
        is_foreign = space == SHARED and region.block.address != warp.block.address
        return _WRONG_SPACE if space == GLOBAL or is_foreign else 0
    if space != GENERIC and space != region.space:
        return _WRONG_SPACE
    return _READ_ONLY if is_write and region.is_read_only else 0


@routine
def _select_slowly(warp: Warp, op: Op, region: Region, lanes: int) -> int:
    addresses, lane = warp.machine.addresses, first(lanes)
    address, end, group = addresses[lane], region.end, 0
    if region.space == LOCAL:
        tops = row(warp, STACK_POINTER)
        end = LOCAL_BASE + tops[lane]
        for other in each_lane(lanes):
            offset = addresses[other] - LOCAL_BASE
            if 0 <= offset <= tops[other] - op.size and not offset & op.size - 1:
                group |= 1 << other
    if region.start <= address <= end - op.size:
        found = _refusal(warp, region, op.space, bool(op.access & WRITE))
        if not found and group >> lane & 1:
            for other in each_lane(group):
                addresses[other] += other * warp.machine.stack_bytes
            return group
        report(warp, op, 1 << lane, found if found else MISALIGNED, address, op.size)
    else:
        report_pair(warp, op, 1 << lane, OUT_OF_BOUNDS, NO_OP, address, op.size, end, 0)
    return 0


@routine
def visit(warp: Warp, op: Op, region: Region, lanes: int) -> None:
    """Note an access to a peer's shared memory, which must come before that block's exit."""
    block = region.block
    block.has_visitors = True
    for lane in each_lane(lanes):
        entry = 3 * (warp.agent + lane)
        block.visitors[entry], block.visitors[entry + 1] = warp.time, op.index
        block.visitors[entry + 2] = warp.cluster_generations[lane]


@routine
def select_lanes(warp: Warp, op: Op, lanes: int) -> int:
    """Set `machine.region` to that of the first lane, and return the lanes that lie within it.

    If the first lane's access is at fault, report it and return 0.
    """
    machine = warp.machine
    lane = first(lanes)
    region = machine.region = region_at(warp, machine.addresses[lane])
    group, last = lanes, region.end - op.size
    if not all_aligned_within(machine.addresses, region.start, last, op.size):
        group &= aligned_within(machine.addresses, region.start, last, op.size)
    is_write = bool(op.access & WRITE)
    if region.space == LOCAL or not group >> lane & 1 or _refusal(warp, region, op.space, is_write):
        return _select_slowly(warp, op, region, lanes)
    if region.space != SHARED:
        machine.global_reads += 1
    elif region.block.address != warp.block.address:
        visit(warp, op, region, group)
    return group


@routine
def locate(
    warp: Warp, op: Op, lane: int, address: int, size: int, align: int, space: int
) -> Region:
    """Return the region of one lane's range of bytes. If it is at fault, report it: null.

    A negative `size` means a write.
    """
    region, length = region_at(warp, address), abs(size)
    if region.space == LOCAL or not region.start <= address <= region.end - length:
        report_pair(warp, op, 1 << lane, OUT_OF_BOUNDS, NO_OP, address, length, region.end, 0)
        return Region(0)
    found = MISALIGNED if address & align - 1 else _refusal(warp, region, space, size < 0)
    if found:
        report(warp, op, 1 << lane, found, address, align)
        return Region(0)
    return region
