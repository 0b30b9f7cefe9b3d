"""The one path to memory. An op describes an access in `machine.access`, and checks hear of it.

Lanes' accesses go `try_select` or `select_lanes`, then `load` or `store`. Copy engines and tensor
cores `begin_ranges`, and then `announce_range` for each.
"""

from typing import ClassVar

from gputool_core.emulator.ir.operands import ROW_BYTES, STACK_POINTER, Controls, Rows
from gputool_core.emulator.ir.ops import Mode, Op, Scope, Space
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.addresses import LOCAL_BASE, SHARED_BASE
from gputool_core.emulator.machine.elements import (
    differing_lanes,
    elements_at,
    from_rows,
    scatter,
    to_rows,
)
from gputool_core.emulator.machine.events import Refusal
from gputool_core.emulator.machine.progress import may_be_stuck, note_private_change, note_progress
from gputool_core.emulator.machine.regions import (
    needed_permits,
    refusal_of,
    region_at,
    shared_region,
)
from gputool_core.emulator.machine.registers import (
    Mark,
    any_marks,
    row,
    set_shadow,
    shadow,
    unwritten_lanes,
)
from gputool_core.emulator.machine.state import (
    Access,
    MBarrier,
    Region,
    Status,
    Task,
    Warp,
)
from gputool_core.emulator.machine.unwritten import load_shadows, store_shadows, take_shadows
from gputool_core.emulator.native.lanes import (
    ALL,
    copy_lanes,
    each_lane,
    fill,
    first,
    lane_ids,
    last,
    of_mask,
    splat,
    vector,
)
from gputool_core.emulator.native.records import Record
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import U32
from gputool_core.emulator.native.system import prefetch
from gputool_core.emulator.native.vectors import Vector

_WARPS_AHEAD = 16
_FARTHEST = 1 << 30  # From the first lane's address, in one access.


class Reference(Record):
    """Where each lane reads or writes `size` bytes, and how."""

    derived: ClassVar = {"low": int, "high": int}

    address: Controls  # Two rows. Shared and local memory use only the first.
    offset: int = 0
    space: Space
    size: int
    mode: Mode = Mode.READ
    scope: Scope = Scope.GRID
    element_bytes: int = 0  # Of a vector, where that matters: each is strong on its own.

    @property
    def low(self) -> int:
        return self.address[0]

    @property
    def high(self) -> int:
        return self.address[1]


def address_in(warp: Warp, memory: Reference, lane: int) -> int:
    """One lane's generic address."""
    low = row(warp, memory.low)[lane]
    if memory.space < Space.SHARED:
        return (low | row(warp, memory.high)[lane] << 32) + memory.offset
    base = LOCAL_BASE if memory.space == Space.LOCAL else SHARED_BASE
    return base + (low + memory.offset & 0xFFFFFFFF)


def _describe(access: Access, lanes: int, address: int, distances: Vector, size: int) -> None:
    """`address` is that of the first lane, and `distances` are signed."""
    lane, chosen = first(lanes), of_mask(lanes)
    access.is_consecutive = not lanes & ~distances.equals((lane_ids() - lane) * size).mask()
    least, most, inside = 0, (last(lanes) - lane) * size, chosen.where(distances, 0)
    inside.store(access.offsets)
    if not access.is_consecutive:
        most = access.offsets[last(lanes)] & _FARTHEST - 1
        if (inside > most).mask():  # Mostly the first lane is the lowest, and the last the highest.
            least, most = inside.signed().reduce("smin"), inside.signed().reduce("smax")
            chosen.where(distances - least, 0).store(access.offsets)
    access.lanes, access.base, access.span = lanes, address + least, most - least + size


def _local_lanes(warp: Warp, lanes: int, address: int, distances: Vector, size: int) -> int:
    """The lanes that are aligned, and within their own stacks."""
    offsets, tops = distances + address, vector(row(warp, STACK_POINTER))
    is_inside = (offsets < tops) & (offsets + size <= tops) & (offsets & size - 1).equals(0)
    return lanes & is_inside.mask() if address - LOCAL_BASE < _FARTHEST else 0


def _leave_out(access: Access, lane: int) -> int:
    """A refused load gives zeros, so that nothing depends on what the registers held."""
    access.lanes = 0
    for result in access.op.results:
        fill(row(access.warp, result), ALL if access.mode & Mode.COLLECTIVE else 1 << lane, 0)
    return 1 << lane


@routine
def _select_some(warp: Warp, op: Op, memory: Reference, lanes: int) -> int:
    """For lanes that lie in different regions or in none."""
    access, size, lane = warp.machine.access, memory.size, first(lanes)
    region, address = access.region, address_in(warp, memory, lane)
    is_local, group = region.space == Space.LOCAL, 0
    for other in each_lane(lanes):
        at = address_in(warp, memory, other)
        end = LOCAL_BASE + row(warp, STACK_POINTER)[other] if is_local else region.end
        is_inside = region.start <= at <= end - size
        if is_inside and not at & size - 1 and abs(at - address) < _FARTHEST:
            group |= 1 << other
        elif other == lane:
            refusal = Refusal.MISALIGNED if is_inside else Refusal.OUTSIDE
            events.access_refused(warp, op, lane, refusal, at, size, size if is_inside else end)
            return _leave_out(access, lane)
        access.offsets[other] = at - address
    if forbidden := refusal_of(warp, region, memory.space, memory.mode & Mode.WRITE):
        events.access_refused(warp, op, lane, forbidden, address, size, size)
        return _leave_out(access, lane)
    stride = warp.machine.program.stack_bytes * is_local
    distances = vector(access.offsets) + (lane_ids() - lane) * stride
    _describe(access, group, address + lane * stride, distances, size)
    if region.space == Space.SHARED and region.block != warp.block:
        events.peer_accessed(warp, op, group, region.block, MBarrier(0))
    return group


def _is_strided(warp: Warp, memory: Reference, distances: Vector, stride: int) -> bool:
    """Whether each lane's address is so far past that of the lane before it."""
    apart = distances ^ lane_ids() * stride
    if memory.space < Space.SHARED:
        highs = row(warp, memory.high)
        apart |= vector(highs) ^ highs[0]
    return not apart.differs(0).mask() and row(warp, memory.low)[0] < (1 << 32) - 32 * stride


def try_select(warp: Warp, op: Op, memory: Reference, lanes: int) -> bool:
    """Describe the access of all these lanes, if that is plainly one access and allowed."""
    access, size, lane = warp.machine.access, memory.size, first(lanes)
    lows, address = row(warp, memory.low), address_in(warp, memory, lane)
    is_shared = memory.space in (Space.SHARED, Space.CLUSTER)
    region = shared_region(warp, address) if is_shared else region_at(warp, op, address)
    access.warp, access.op, access.region, access.size = warp, op, region, size
    access.mode, access.scope, access.task, access.unit = memory.mode, memory.scope, Task(0), 0
    distances = vector(lows) - lows[lane]
    needed = needed_permits(memory.space, memory.mode & Mode.WRITE)
    if region.permits & needed != needed or (
        region.space == Space.SHARED and region.block != warp.block
    ):
        return False
    for stride in (size, 0):
        if (
            lanes == ALL
            and region.space != Space.LOCAL
            and _is_strided(warp, memory, distances, stride)
        ):
            distances.store(access.offsets)
            access.lanes, access.is_consecutive = ALL, stride != 0
            access.base, access.span = address, 31 * stride + size
            return region.start <= address <= region.end - access.span and not address & size - 1
    is_odd = (distances + address & size - 1).differs(0)
    if memory.space < Space.SHARED:  # The upper halves must agree, and the lower ones be near.
        highs = row(warp, memory.high)
        is_odd |= vector(highs).differs(highs[lane])
        is_odd |= (vector(lows) < lows[lane]) ^ (distances.signed() < 0)
    if is_odd.mask() & lanes:
        return False
    if region.space == Space.LOCAL:
        if _local_lanes(warp, lanes, address, distances, size) != lanes:
            return False
        stride = warp.machine.program.stack_bytes
        address, distances = address + lane * stride, distances + (lane_ids() - lane) * stride
    _describe(access, lanes, address, distances, size)
    return region.start <= access.base <= region.end - access.span


@routine
def select_lanes(warp: Warp, op: Op, memory: Reference, lanes: int) -> int:
    """Describe the access of the first lane, and of those in the same region. Return those lanes.

    If the first lane is refused, it alone is returned, and the access has no lanes.
    """
    return lanes if try_select(warp, op, memory, lanes) else _select_some(warp, op, memory, lanes)


def announce_read(access: Access, reach: int = 0) -> None:
    machine, region = access.machine, access.region
    if region.space == Space.GLOBAL:
        machine.global_reads += 1
        machine.host_reads += region.is_shared_with_host
        if region.is_unset:
            events.unset_constant_read(access)
    access.reach, access.indifferent = reach, 0
    events.reading(access)


def announce_write(access: Access) -> bool:
    """Return whether to go on and write."""
    events.writing(access)
    return access.machine.status != Status.ABANDONED


def _prefetch_next(access: Access, size: int) -> None:
    """Later blocks mostly go on from here, but warps run in too mixed an order for a CPU to see."""
    if access.is_consecutive and access.region.space == Space.GLOBAL:
        ahead = access.region.data + access.base + _WARPS_AHEAD * 32 * size
        for line in range(0, 32 * size, 64):
            prefetch(ahead + line)


def load(access: Access, size: int, rows: Rows) -> None:
    """Read into registers."""
    announce_read(access)
    load_announced(access, size, rows)


def load_announced(access: Access, size: int, rows: Rows) -> None:
    region = access.region
    _prefetch_next(access, size)
    to_rows(access, size, elements_at(access, size, region.data, access.values), rows)
    if region.unwritten:
        load_shadows(access, rows)
    events.loaded(access)


def store(access: Access, size: int, rows: Rows) -> None:
    """Write from registers."""
    warp = access.warp
    from_rows(access, size, rows)
    access.has_unwritten = False
    if warp.marked_count and any_marks(warp, rows) & Mark.UNWRITTEN:
        take_shadows(access, rows)
    store_values(access, size)


def store_values(access: Access, size: int) -> None:
    """Write `access.values`, and `access.shadows` if it has unwritten bits."""
    if not announce_write(access):
        return
    region = access.region
    has_changed = not may_be_stuck(access.warp) or differing_lanes(access, size) & access.lanes != 0
    _prefetch_next(access, size)
    scatter(access, size, region.data, access.values)
    if region.unwritten or access.has_unwritten:
        has_changed |= store_shadows(access)
    if has_changed and region.space == Space.LOCAL:
        note_private_change(access.warp)
    elif has_changed:
        note_progress(access.machine)


def _lanes_holding(access: Access, index: int) -> int:
    """In a register that holds eight lanes' 16 bytes, the lanes that have those of the access."""
    return int((splat(access.lanes >> 8 * index) >> (lane_ids() >> 2) & 1).differs(0).mask())


@routine
def load_whole(access: Access, rows: Rows) -> None:
    """`load`, for rows that hold the elements just as they follow each other."""
    announce_read(access)
    warp, region = access.warp, access.region
    values = U32(elements_at(access, access.size, region.data, access.values).address)
    shadows = U32(0)
    if region.unwritten:
        shadows = U32(elements_at(access, access.size, region.shadow, access.shadows).address)
    for index in range(len(rows)):
        lanes = ALL if access.lanes == ALL else _lanes_holding(access, index)
        copy_lanes(row(warp, rows[index]), lanes, values.at(32 * index))
        if shadows:
            set_shadow(warp, rows[index], lanes, shadows.at(32 * index), access.op.index, False)
    events.loaded(access)


@routine
def store_whole(access: Access, rows: Rows) -> None:
    """Likewise."""
    warp, access.has_unwritten = access.warp, False
    for index in range(len(rows)):
        vector(row(warp, rows[index])).store(access.values.at(ROW_BYTES * index))
        vector(shadow(warp, rows[index])).store(access.shadows.at(ROW_BYTES * index))
        access.has_unwritten |= unwritten_lanes(warp, rows[index]) != 0
    store_values(access, access.size)


@routine
def begin_ranges(warp: Warp, op: Op, lane: int, mode: Mode, task: Task) -> Access:
    """Say who makes the range accesses that follow. The caller may then set a unit or a mask."""
    access = warp.machine.access
    access.warp, access.op, access.lanes, access.mode = warp, op, 1 << lane, mode
    access.scope, access.task, access.low, access.high = Scope.GRID, task, -1, -1
    access.size, access.unit, access.unit_task, access.swizzle = 0, 0, Task(0), 0
    return access


@routine
def announce_range(access: Access, region: Region, start: int, size: int) -> None:
    """The range must lie within the region."""
    access.region, access.base, access.span = region, start, size
    if size and access.mode & Mode.WRITE:
        announce_write(access)
    elif size:
        announce_read(access)
