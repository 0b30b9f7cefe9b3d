"""Records exactly which bytes of global memory each source line of a launch reads and writes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputool_core.checks import Location
from gputool_core.emulator.ir.ops import Mode, Scope, Space
from gputool_core.emulator.ir.program import Program
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.arena import allocate, allocate_table
from gputool_core.emulator.machine.observers import Observer, OpState, OpTable, State
from gputool_core.emulator.machine.state import Access, Cluster, Machine, Region, Warp
from gputool_core.emulator.machine.wording import own_lines
from gputool_core.emulator.native.lanes import count, each_lane, first, last
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64, Struct, size_of
from gputool_core.emulator.native.system import low_bits

_CHUNK_BITS = 12
_CHUNK_WORDS = 1 << _CHUNK_BITS - 6
_KEPT_MODES = Mode.WRITE | Mode.STRONG | Mode.UPDATE | Mode.ASYNC_PROXY


def _lines(program: Program) -> NDArray[np.int64]:
    return own_lines(program)[1]


_LINES = OpTable(_lines)
FOOTPRINTS = Observer(tables=[_LINES])


class Touch(NamedTuple):
    """Bytes of one allocation that one source line accessed in one way.

    Attributes:
        allocation: Its address.
        edges: The address at which each run of bytes starts, and the one after its end, in order.
        is_early: It came before the cluster's `griddepcontrol.wait`, or there was none.
    """

    allocation: int
    edges: NDArray[np.int64]
    mode: Mode
    place: Location | None
    is_early: bool = False

    @property
    def is_write(self) -> bool:
        return bool(self.mode & Mode.WRITE)

    def first_shared_with(self, other: "Touch") -> int | None:
        """The lowest address that both have."""
        if self.edges[0] >= other.edges[-1] or other.edges[0] >= self.edges[-1]:
            return None
        starts, ends = other.edges[::2], other.edges[1::2]
        following = np.searchsorted(self.edges[1::2], starts, "right")
        own_starts = np.append(self.edges[::2], ends[-1])[following]
        shared = np.flatnonzero(own_starts < ends)
        return int(max(own_starts[shared[0]], starts[shared[0]])) if shared.size else None


class _Bitmap(Struct):
    next: "_Bitmap"  # Of the machine.
    next_in_region: "_Bitmap"
    allocation: int
    line: int
    mode: int
    is_early: bool
    origin: int  # The address of the first chunk.
    table: I64
    first_chunk: int
    end_chunk: int


class _Bitmaps(State, on=Machine):
    first: _Bitmap


class _RegionBitmaps(State, on=Region):
    first: _Bitmap


class _Latest(OpState):
    bitmap: _Bitmap


class _Dependency(State, on=Cluster):
    has_waited: bool


@routine
def _bitmap_for(access: Access, mode: int, is_early: bool) -> _Bitmap:
    machine, region = access.machine, access.region
    line, bitmap = _LINES.of(machine)[access.op.index], _RegionBitmaps.of(region).first
    while bitmap and bitmap.allocation == region.start:
        if bitmap.line == line and bitmap.mode == mode and bitmap.is_early == is_early:
            return bitmap
        bitmap = bitmap.next_in_region
    bitmap, origin = _Bitmap(allocate(machine, size_of(_Bitmap))), region.start & -1 << _CHUNK_BITS
    bitmap.allocation, bitmap.line, bitmap.mode, bitmap.is_early = (
        region.start,
        line,
        mode,
        is_early,
    )
    bitmap.origin, bitmap.first_chunk = origin, (region.end - origin >> _CHUNK_BITS) + 1
    bitmap.table = I64(allocate_table(machine, 8 * bitmap.first_chunk))
    bitmap.next, _Bitmaps.of(machine).first = _Bitmaps.of(machine).first, bitmap
    bitmap.next_in_region, _RegionBitmaps.of(region).first = _RegionBitmaps.of(region).first, bitmap
    return bitmap


def _set_bits(machine: Machine, bitmap: _Bitmap, offset: int, bits: int) -> None:
    index = offset >> _CHUNK_BITS
    if not bitmap.table[index]:
        bitmap.table[index] = allocate(machine, 8 * _CHUNK_WORDS)
        bitmap.first_chunk, bitmap.end_chunk = (
            min(bitmap.first_chunk, index),
            max(bitmap.end_chunk, index + 1),
        )
    I64(bitmap.table[index])[offset >> 6 & _CHUNK_WORDS - 1] |= bits << (offset & 63)


@FOOTPRINTS.on(events.reading, events.writing)
def _access(access: Access) -> None:
    machine, region, lanes = access.machine, access.region, access.lanes
    if region.space != Space.GLOBAL or not region.mapping:
        access.indifferent += 1
        return
    mode = access.mode & (_KEPT_MODES if access.scope == Scope.GRID else Mode.WRITE)
    is_early, latest = (
        not _Dependency.of(access.warp.cluster).has_waited,
        _Latest.at(machine, access.op),
    )
    bitmap = latest.bitmap
    if (
        not bitmap
        or bitmap.allocation != region.start
        or bitmap.mode != mode
        or bitmap.is_early != is_early
    ):
        bitmap = latest.bitmap = _bitmap_for(access, mode, is_early)
    if not bitmap.table:
        return
    offset, is_unbroken = (
        access.base - bitmap.origin,
        count(lanes) == last(lanes) + 1 - first(lanes),
    )
    if access.span == access.size or not access.size or (access.is_consecutive and is_unbroken):
        end = offset + access.span
        while offset < end:
            _set_bits(machine, bitmap, offset, low_bits(end - offset))
            offset = (offset | 63) + 1
    else:
        for lane in each_lane(lanes):
            _set_bits(machine, bitmap, offset + access.offsets[lane], low_bits(access.size))


@FOOTPRINTS.on(events.cluster_started)
def _started(cluster: Cluster) -> None:
    _Dependency.of(cluster).has_waited = False


@FOOTPRINTS.on(events.grid_dependency_waited)
def _waited(warp: Warp, lanes: int) -> None:
    _Dependency.of(warp.cluster).has_waited = True


@routine
def _list_edges(bitmap: _Bitmap, edges: I64, room: int) -> int:
    """Return how many there are, which may be more than there is room for."""
    total = carry = 0
    for index in range(bitmap.first_chunk, bitmap.end_chunk + 1):
        chunk = I64(bitmap.table[index] if index < bitmap.end_chunk else 0)
        for word in range(_CHUNK_WORDS if chunk else 1):
            bits = chunk[word] if chunk else 0
            for bit in each_lane(bits ^ (bits << 1 | carry)):
                if total < room:
                    edges[total] = bitmap.origin + (index << _CHUNK_BITS) + 64 * word + bit
                total += 1
            carry = bits >> 63 & 1
    return total


def touches(program: Program, machine: Machine) -> Iterator[Touch]:
    bitmaps = _Bitmaps.found_on(machine)
    bitmap = bitmaps.first if bitmaps else _Bitmap(0)
    while bitmap:
        edges = np.empty(8, np.int64)
        while (total := _list_edges(bitmap, I64(edges.ctypes.data), len(edges))) > len(edges):
            edges = np.empty(total, np.int64)
        if total:
            place = own_lines(program)[0][bitmap.line]
            yield Touch(
                bitmap.allocation, edges[:total], Mode(bitmap.mode), place, bool(bitmap.is_early)
            )
        bitmap = bitmap.next
