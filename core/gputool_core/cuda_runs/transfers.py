"""Copies and fills of one to three dimensions: their checks, and the work that does them."""

import time
import zlib
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputool_core.checks import Status
from gputool_core.cuda_runs.blocks import MemoryKind
from gputool_core.cuda_runs.calls import Call
from gputool_core.cuda_runs.errors import Code, CudaError, memory_error
from gputool_core.cuda_runs.graphs import Work
from gputool_core.emulator import Allocation, Finding, Stream
from gputool_core.emulator.machine.addresses import CONSTANT_BASE
from gputool_core.emulator.machine.wording import OwnerKind
from gputool_core.quantities import counted

_SCAN_BYTES = 1 << 24
_ALIGNMENT, _LARGE_STRUCT = 16, 96  # The strictest of CUDA's types; and bytes.
_LATE_SECONDS = 0.05


class Extent(NamedTuple):
    width: int  # Bytes.
    height: int = 1
    depth: int = 1

    @property
    def size(self) -> int:
        return self.width * self.height * self.depth


class Rows(NamedTuple):
    """Where a box of bytes starts, and the bytes from row to row and from slice to slice."""

    address: int
    pitch: int = 0
    slice_pitch: int = 0

    def span(self, extent: Extent) -> int:
        last_row = (extent.depth - 1) * self.slice_pitch + (extent.height - 1) * self.pitch
        return last_row + extent.width

    def starts(self, extent: Extent) -> Iterator[int]:
        places = product(range(extent.depth), range(extent.height))
        return (self.address + z * self.slice_pitch + y * self.pitch for z, y in places)

    def is_dense(self, extent: Extent) -> bool:
        return self.span(extent) == extent.size


class Unwritten(NamedTuple):
    size: int
    first: int  # Its offset in the allocation.
    may_be_padding: bool


class Side(NamedTuple):
    """What a call reads or writes. With no allocation, it is the host's pageable memory."""

    rows: Rows
    allocation: Allocation | None

    @property
    def is_device_only(self) -> bool:
        return bool(self.allocation and not self.allocation.is_shared_with_host)

    @property
    def is_pinned(self) -> bool:
        """Or managed: both the host and the GPU see it."""
        return bool(self.allocation and self.allocation.is_shared_with_host)

    def view(self, address: int, size: int) -> NDArray[np.uint8]:
        assert self.allocation
        return self.allocation.view(address - self.allocation.address, size)

    def overwritten(self, address: int, size: int) -> NDArray[np.uint8]:
        """A view of bytes that now count as written."""
        assert self.allocation
        self.allocation.mark_written(address - self.allocation.address, size)
        return self.view(address, size)

    def unwritten(self, extent: Extent) -> Unwritten:
        count, first, has_aligned, allocation = 0, 0, False, self.allocation
        for row in self.rows.starts(extent) if allocation and allocation.has_unwritten else ():
            assert allocation
            for done in range(0, extent.width, _SCAN_BYTES):
                offset = row + done - allocation.address
                flags = allocation.unwritten(offset, min(extent.width - done, _SCAN_BYTES))
                first = first if count else offset + int(flags.argmax())
                count += int(np.count_nonzero(flags))
                has_aligned |= bool(flags[-offset % _ALIGNMENT :: _ALIGNMENT].any())
        # Padding never lies at a multiple of a struct's alignment, and recurs in a long array.
        is_lone = count < _ALIGNMENT and extent.size > _LARGE_STRUCT
        return Unwritten(count, first, not has_aligned and not is_lone)


def checked_side(call: Call, rows: Rows, extent: Extent, role: str, *, on_device: bool) -> Side:
    """`role` is what a message calls it. Memory that is `on_device` must be CUDA's."""
    has_rows, has_slices = extent.height > 1, extent.depth > 1
    if (has_rows and rows.pitch < extent.width) or (
        has_slices and rows.slice_pitch < rows.span(extent._replace(depth=1))
    ):
        message = (
            f"the {role}'s rows of {extent.width:,} bytes overlap, at a pitch of {rows.pitch:,}"
        )
        raise CudaError(Code.InvalidPitchValue, message)
    process, address, size = call.process, rows.address, rows.span(extent)
    allocation = process.blocks.allocation_at(address)
    block = allocation and process.blocks.of(allocation)
    if allocation and block and block.freed_by:
        problem = f"the {role} is in {allocation.name}, which was freed by {block.freed_by}"
        raise memory_error("out-of-bounds", problem)
    if allocation and address + size <= allocation.address + allocation.size:
        return Side(rows, allocation)
    is_registered = bool(block and block.kind is MemoryKind.REGISTERED)
    if not on_device and address < CONSTANT_BASE and (is_registered or not allocation):
        try:
            call.host.probe(address, size)
        except CudaError as error:
            raise _misplaced(call, address, size, role, error.message) from None
        return Side(rows, None)
    raise _misplaced(call, address, size, role, f"{address:#x} is not device memory")


def _misplaced(call: Call, address: int, size: int, role: str, otherwise: str) -> CudaError:
    owner = call.process.device.memory.owner(address)
    is_near = owner and (address >= CONSTANT_BASE or 0 <= owner.offset < owner.size)
    if not address:
        return memory_error("out-of-bounds", f"the {role} is null")
    if not owner or not is_near:
        fix = "check the order of the pointers, and the direction" * ("not device" in otherwise)
        return memory_error("out-of-bounds", f"the {role} is wrong: {otherwise}", fix or None)
    if owner.kind is OwnerKind.FREED:
        return memory_error("out-of-bounds", f"the {role} is in {owner.name}, {owner.freed_text}")
    where = f"the {role} is {counted(size, 'byte')} from byte {owner.offset:,} of {owner.name}"
    return memory_error("out-of-bounds", f"{where}, which has {owner.size:,}")


class Accessor:
    """Reports what a call's work finds, long after the call has returned."""

    def __init__(self, call: Call) -> None:
        self.name, self._site, self._session = call.name, call.site, call.process.session

    def access(self, stream: Stream, side: Side, extent: Extent, *, is_write: bool) -> bool:
        """Look for races. Return whether the memory is still there, as a graph's may not be."""
        if side.allocation and side.allocation.is_freed:
            self.report(
                "out-of-bounds", f"{self.name} uses {side.allocation.name}, which was freed"
            )
            return False
        for z in range(extent.depth) if side.allocation and self._session.races else ():
            races = stream.access(
                side.rows.address + z * side.rows.slice_pitch,
                extent.width,
                is_write=is_write,
                what=self.name,
                place=self._site.place,
                rows=extent.height,
                pitch=side.rows.pitch,
            )
            if races:
                self._session.add_findings(races)
        return True

    def report(
        self, kind: str, message: str, fix: str | None = None, *, is_warning: bool = False
    ) -> None:
        status, where = Status.PASSED if is_warning else Status.FAILED, self._site.fields
        found = Finding(kind, status, message, fix=fix, is_warning=is_warning, **where)
        self._session.add_findings([found])


def copy_work(
    call: Call, target: Side, source: Side, extent: Extent, *, stages: bool = False
) -> Work:
    """If it `stages`, a pageable source is read at once, so the program may then change it."""
    accessor, host, device = Accessor(call), call.host, call.process.device
    if target.rows.is_dense(extent) and source.rows.is_dense(extent):
        extent = Extent(extent.size)
    width, staged = extent.width, None
    if stages and not source.allocation:
        staged = np.empty((extent.height * extent.depth, width), np.uint8)
        for row, start in zip(staged, source.rows.starts(extent), strict=True):
            host.read_into(row, start)

    def copy_row(number: int, to: int, origin: int) -> None:
        if source.allocation and target.is_device_only:
            device.copy(to, origin, width)
        elif target.allocation and not source.allocation and staged is None:
            host.read_into(target.overwritten(to, width), origin)
        else:
            if source.allocation:
                data = source.view(origin, width)
            elif staged is None:
                host.read_into(data := np.empty(width, np.uint8), origin)
            else:
                data = staged[number]
            if target.allocation:
                target.overwritten(to, width)[:] = data
            else:
                host.write(to, data.data)

    def work(stream: Stream) -> None:
        if not (
            accessor.access(stream, source, extent, is_write=False)
            and accessor.access(stream, target, extent, is_write=True)
        ):
            return
        if source.allocation and not target.is_device_only:
            _check_written(accessor, source, extent)
        rows = zip(target.rows.starts(extent), source.rows.starts(extent), strict=True)
        try:
            for number, (to, origin) in enumerate(rows):
                copy_row(number, to, origin)
        except CudaError as error:
            if host.mappings():  # Otherwise the process was killed meanwhile.
                accessor.report("out-of-bounds", f"{accessor.name} failed: {error.message}")

    return work


def started_late(call: Call, work: Work, source: Side, extent: Extent) -> Work:
    """An asynchronous copy of memory that the host sees, which shows up a host that does not wait.

    One that reads the destination gets the old bytes. One that changes the source is reported, if
    no earlier work could have changed it instead.
    """
    accessor, queue, due = Accessor(call), call.process.queue, time.monotonic() + _LATE_SECONDS
    is_watched = source.is_pinned and source.rows.is_dense(extent) and queue.done == queue.issued
    watched = source.view(source.rows.address, extent.size).data if is_watched else b""
    checksum = zlib.crc32(watched)

    def late_work(stream: Stream) -> None:
        queue.pause(due - time.monotonic())
        if source.allocation and call.process.session.races and zlib.crc32(watched) != checksum:
            message = (
                f"the host writes {source.allocation.name} while {accessor.name} is to read it"
            )
            accessor.report("race", message, "wait for the copy first, or use another buffer")
        work(stream)

    return late_work


def _check_written(accessor: Accessor, source: Side, extent: Extent) -> None:
    """Only a warning, since the host may never look at them."""
    count, first, may_be_padding = source.unwritten(extent)
    if count and not may_be_padding and source.allocation:
        message = (
            f"{accessor.name} brings {counted(count, 'unwritten byte')} to the host, the first at "
            f"byte {first:,} of {source.allocation.name}"
        )
        fix = "write them first, or copy only what was written"
        accessor.report("uninitialized", message, fix, is_warning=True)


def fill_work(call: Call, target: Side, extent: Extent, value: int, element_bytes: int) -> Work:
    accessor = Accessor(call)
    extent = Extent(extent.size) if target.rows.is_dense(extent) else extent
    element = value % 256**element_bytes

    def work(stream: Stream) -> None:
        if accessor.access(stream, target, extent, is_write=True):
            for start in target.rows.starts(extent):
                target.overwritten(start, extent.width).view(f"u{element_bytes}")[:] = element

    return work
