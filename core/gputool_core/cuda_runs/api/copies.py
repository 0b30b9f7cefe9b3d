"""Copies and fills.

Which of them make the host wait is from "API synchronization behavior", in the runtime's manual.
"""

from enum import IntEnum
from typing import Annotated, NamedTuple

from gputool_core.cuda_runs.api.devices import check_device
from gputool_core.cuda_runs.api.memory import EXTENT, PITCHED_POINTER
from gputool_core.cuda_runs.arrays import CudaArray
from gputool_core.cuda_runs.calls import Call, Pointer, Size, Unsigned, serves
from gputool_core.cuda_runs.errors import Code, CudaError, invalid, memory_error
from gputool_core.cuda_runs.graphs import NodeType, Work, no_work
from gputool_core.cuda_runs.loading import find_variable
from gputool_core.cuda_runs.structs import Struct, c_enum, struct
from gputool_core.cuda_runs.transfers import (
    Extent,
    Rows,
    Side,
    checked_side,
    copy_work,
    fill_work,
    started_late,
)

struct("cudaPos", "size_t x y z")
_RUNTIME_3D = struct(
    "cudaMemcpy3DParms",
    "pointer srcArray; cudaPos srcPos; cudaPitchedPtr srcPtr; "
    "pointer dstArray; cudaPos dstPos; cudaPitchedPtr dstPtr; cudaExtent extent; int kind",
)
_DRIVER_2D = struct(
    "CUDA_MEMCPY2D",
    "size_t srcXInBytes srcY; int srcMemoryType; pointer srcHost srcDevice srcArray; "
    "size_t srcPitch dstXInBytes dstY; int dstMemoryType; pointer dstHost dstDevice dstArray; "
    "size_t dstPitch WidthInBytes Height",
)
_DRIVER_3D = struct(
    "CUDA_MEMCPY3D",
    "size_t srcXInBytes srcY srcZ srcLOD; int srcMemoryType; "
    "pointer srcHost srcDevice srcArray reserved0; size_t srcPitch srcHeight; "
    "size_t dstXInBytes dstY dstZ dstLOD; int dstMemoryType; "
    "pointer dstHost dstDevice dstArray reserved1; size_t dstPitch dstHeight; "
    "size_t WidthInBytes Height Depth",
)


@c_enum("cudaMemcpy")
class Direction(IntEnum):
    """A bit for the destination, and one for the source, says that it is on the device."""

    HostToHost = 0
    HostToDevice = 1
    DeviceToHost = 2
    DeviceToDevice = 3
    Default = 4


@c_enum("CU_MEMORYTYPE_")
class DriverMemory(IntEnum):
    HOST = 1
    DEVICE = 2
    ARRAY = 3
    UNIFIED = 4


_DRIVER_DIRECTIONS = {
    "HtoD": Direction.HostToDevice,
    "DtoH": Direction.DeviceToHost,
    "DtoD": Direction.DeviceToDevice,
}


class Copy(NamedTuple):
    target: Rows
    source: Rows
    extent: Extent
    direction: int

    def sides(self, call: Call) -> tuple[Side, Side]:
        if not 0 <= self.direction <= Direction.Default:
            raise CudaError(Code.InvalidMemcpyDirection, f"the direction is {self.direction}")
        to_device, from_device = bool(self.direction & 1), bool(self.direction & 2)
        target = checked_side(call, self.target, self.extent, "destination", on_device=to_device)
        source = checked_side(call, self.source, self.extent, "source", on_device=from_device)
        is_mislabelled = target.is_device_only > to_device or source.is_device_only > from_device
        if is_mislabelled and self.direction != Direction.Default:
            message = (
                f"{call.name} is given cudaMemcpy{Direction(self.direction).name}, and what that "
                "calls the host's memory is the device's"
            )
            call.warn("api-error", message, "give the right direction, or cudaMemcpyDefault")
        return target, source

    def as_node(self, call: Call) -> Work:
        return copy_work(call, *self.sides(call), self.extent) if self.extent.size else no_work

    def issue(self, call: Call, handle: int) -> None:
        """`handle` is a stream's if the call is asynchronous, and otherwise garbage."""
        is_async = call.name.endswith("Async")
        stream = call.stream(handle if is_async else 0)
        if not self.extent.size:
            return
        target, source = self.sides(call)
        if is_async:
            waits = not target.allocation or not (target.is_device_only or source.allocation)
            waits &= not stream.capture
        else:
            waits = not (target.is_device_only and source.is_device_only)
        work = copy_work(call, target, source, self.extent, stages=not (waits or stream.capture))
        is_late = (source.is_pinned or target.is_pinned) and not (waits or stream.capture)
        if is_late:
            work = started_late(call, work, source, self.extent)
        call.process.streams.submit(stream, NodeType.Memcpy, work, is_brief=not is_late)
        if waits:
            call.synchronize(stream)


@serves("cudaMemcpy cudaMemcpyAsync")
def copy(
    call: Call, target: Pointer, source: Pointer, size: Size, direction: int, stream: Pointer
) -> None:
    Copy(Rows(target), Rows(source), Extent(size), direction).issue(call, stream)


@serves(
    "cuMemcpy cuMemcpyAsync cuMemcpyHtoD_v2 cuMemcpyHtoDAsync_v2 cuMemcpyDtoH_v2 "
    "cuMemcpyDtoHAsync_v2 cuMemcpyDtoD_v2 cuMemcpyDtoDAsync_v2"
)
def driver_copy(call: Call, target: Pointer, source: Pointer, size: Size, stream: Pointer) -> None:
    direction = _DRIVER_DIRECTIONS.get(call.name.removeprefix("cuMemcpy")[:4], Direction.Default)
    copy(call, target, source, size, direction, stream)


@serves("cudaMemcpyPeer cudaMemcpyPeerAsync")
def copy_between_devices(
    call: Call, target: Pointer, to: int, source: Pointer, origin: int, size: Size, stream: Pointer
) -> None:
    check_device(to or origin)
    copy(call, target, source, size, Direction.DeviceToDevice, stream)


@serves("cudaMemcpy2D cudaMemcpy2DAsync")
def copy_rows(
    call: Call,
    target: Pointer,
    target_pitch: Size,
    source: Pointer,
    source_pitch: Size,
    width: Size,
    height: Size,
    direction: int,
    stream: Pointer,
) -> None:
    rows = Rows(target, target_pitch), Rows(source, source_pitch)
    Copy(*rows, Extent(width, height), direction).issue(call, stream)


@serves("cudaMemcpy3D cudaMemcpy3DAsync")
def copy_slices(call: Call, parameters: Pointer, stream: Pointer) -> None:
    read_runtime_copy(call, parameters).issue(call, stream)


@serves("cuMemcpy2D_v2 cuMemcpy2DAsync_v2 cuMemcpy2DUnaligned_v2 cuMemcpy3D_v2 cuMemcpy3DAsync_v2")
def driver_copy_box(call: Call, parameters: Pointer, stream: Pointer) -> None:
    read_driver_copy(call, parameters, has_slices="3D" in call.name).issue(call, stream)


def read_runtime_copy(call: Call, address: int) -> Copy:
    given = call.host.read_struct(_RUNTIME_3D, address)
    handles = given.dstArray, given.srcArray
    arrays = [call.process.handles.get(handle, CudaArray) if handle else None for handle in handles]
    texel_bytes = next(
        (array.format.size for array in arrays if array), 1
    )  # An array counts those.
    extent = _extent(given.extent)._replace(width=given.extent.width * texel_bytes)

    def rows(array: CudaArray | None, pitched: Struct, place: Struct) -> Rows:
        if array:
            return array.rows((place.x * array.format.size, place.y, place.z), extent)
        return _rows_from(pitched.ptr, pitched.pitch, pitched.ysize, (place.x, place.y, place.z))

    target, source = map(rows, arrays, (given.dstPtr, given.srcPtr), (given.dstPos, given.srcPos))
    return Copy(target, source, extent, given.kind)


def read_driver_copy(call: Call, address: int, *, has_slices: bool = True) -> Copy:
    given = call.host.read_struct(_DRIVER_3D if has_slices else _DRIVER_2D, address)

    def rows(side: str) -> Rows:
        kind, host, device, pitch, height, *place = (
            getattr(given, side + member, 0)
            for member in ("MemoryType", "Host", "Device", "Pitch", "Height", "XInBytes", "Y", "Z")
        )
        if kind == DriverMemory.ARRAY:
            array = call.process.handles.get(getattr(given, f"{side}Array"), CudaArray)
            return array.rows(tuple(place), extent)
        return _rows_from(
            host if kind == DriverMemory.HOST else device, pitch, height, tuple(place)
        )

    extent = Extent(given.WidthInBytes, given.Height, getattr(given, "Depth", 1))
    return Copy(rows("dst"), rows("src"), extent, Direction.Default)


def _rows_from(address: int, pitch: int, height: int, place: tuple[int, ...]) -> Rows:
    x, y, z = place
    return Rows(address + x + pitch * (y + height * z), pitch, pitch * height)


def _extent(given: Struct) -> Extent:
    return Extent(given.width, given.height, given.depth)


@serves("cudaMemcpyToSymbol cudaMemcpyToSymbolAsync")
def copy_to_symbol(
    call: Call,
    symbol: Pointer,
    source: Pointer,
    size: Size,
    offset: Size,
    direction: int,
    stream: Pointer,
) -> None:
    copy(call, _in_variable(call, symbol, offset, size), source, size, direction, stream)


@serves("cudaMemcpyFromSymbol cudaMemcpyFromSymbolAsync")
def copy_from_symbol(
    call: Call,
    target: Pointer,
    symbol: Pointer,
    size: Size,
    offset: Size,
    direction: int,
    stream: Pointer,
) -> None:
    copy(call, target, _in_variable(call, symbol, offset, size), size, direction, stream)


def _in_variable(call: Call, symbol: int, offset: int, size: int) -> int:
    variable = find_variable(call, symbol)
    if offset + size > variable.size:
        message = (
            f"{size:,} bytes at byte {offset:,} leave {variable.name} ({variable.size:,} bytes)"
        )
        raise memory_error("out-of-bounds", message)
    return variable.address + offset


@serves("cudaGetSymbolAddress")
def symbol_address(call: Call, address: Pointer, symbol: Pointer) -> None:
    call.set_word(address, find_variable(call, symbol).address)


@serves("cudaGetSymbolSize")
def symbol_size(call: Call, size: Pointer, symbol: Pointer) -> None:
    call.set_word(size, find_variable(call, symbol).size)


class Fill(NamedTuple):
    target: Rows
    extent: Extent
    value: int
    element_bytes: int = 1

    def side(self, call: Call) -> Side:
        if self.element_bytes not in (1, 2, 4):
            raise invalid(f"an element has {self.element_bytes} bytes; give it 1, 2 or 4")
        if (self.target.address | self.target.pitch) % self.element_bytes:
            raise invalid(f"the address or the pitch is no multiple of {self.element_bytes}")
        return checked_side(call, self.target, self.extent, "destination", on_device=True)

    def as_node(self, call: Call) -> Work:
        return fill_work(call, self.side(call), *self[1:]) if self.extent.size else no_work

    def issue(self, call: Call, handle: int) -> None:
        """The host waits only for a synchronous call that fills memory which it can see."""
        is_async = call.name.endswith("Async")
        stream = call.stream(handle if is_async else 0)
        if self.extent.size:
            side = self.side(call)
            work = fill_work(call, side, *self[1:])
            call.process.streams.submit(stream, NodeType.Memset, work, is_brief=True)
            if not is_async and not side.is_device_only:
                call.synchronize(stream)


def _element_bytes(call: Call) -> int:
    """That of `cuMemsetD16` is 2."""
    return int(call.name.removesuffix("Async").rpartition("D")[2]) // 8 if call.is_driver else 1


@serves(
    "cudaMemset cudaMemsetAsync cuMemsetD8_v2 cuMemsetD16_v2 cuMemsetD32_v2 "
    "cuMemsetD8Async cuMemsetD16Async cuMemsetD32Async"
)
def fill(call: Call, target: Pointer, value: Unsigned, count: Size, stream: Pointer) -> None:
    fill_rows(call, target, 0, value, count, 1, stream)


@serves(
    "cudaMemset2D cudaMemset2DAsync cuMemsetD2D8_v2 cuMemsetD2D16_v2 cuMemsetD2D32_v2 "
    "cuMemsetD2D8Async cuMemsetD2D16Async cuMemsetD2D32Async"
)
def fill_rows(
    call: Call,
    target: Pointer,
    pitch: Size,
    value: Unsigned,
    width: Size,
    height: Size,
    stream: Pointer,
) -> None:
    size = _element_bytes(call)
    Fill(Rows(target, pitch), Extent(width * size, height), value, size).issue(call, stream)


@serves("cudaMemset3D cudaMemset3DAsync")
def fill_slices(
    call: Call,
    target: Annotated[Struct, PITCHED_POINTER],
    value: Unsigned,
    extent: Annotated[Struct, EXTENT],
    stream: Pointer,
) -> None:
    rows = _rows_from(target.ptr, target.pitch, target.ysize, (0, 0, 0))
    Fill(rows, _extent(extent), value).issue(call, stream)
