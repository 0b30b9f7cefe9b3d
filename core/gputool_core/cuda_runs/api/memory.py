"""Allocating and freeing device, pitched, pinned, registered and managed memory."""

from enum import IntEnum
from typing import Annotated

from gputool_core.cuda_runs.blocks import Block, MemoryKind
from gputool_core.cuda_runs.calls import Call, Pointer, Size, Unsigned, serves
from gputool_core.cuda_runs.errors import Code, CudaError, invalid, memory_error
from gputool_core.cuda_runs.facts import PITCH_ALIGNMENT
from gputool_core.cuda_runs.kernels import Module
from gputool_core.cuda_runs.streams import CudaStream
from gputool_core.cuda_runs.structs import Struct, c_enum, struct
from gputool_core.cuda_runs.transfers import Extent, Rows, checked_side
from gputool_core.quantities import round_up

EXTENT = struct("cudaExtent", "size_t width height depth")
PITCHED_POINTER = struct("cudaPitchedPtr", "pointer ptr; size_t pitch xsize ysize")
_POINTER_ATTRIBUTES = struct(
    "cudaPointerAttributes", "int type device; pointer devicePointer hostPointer"
)
_NO_DEVICE = -2  # cudaInvalidDeviceId


@c_enum("cudaMemoryType")
class MemoryType(IntEnum):
    Unregistered = 0
    Host = 1
    Device = 2
    Managed = 3


@c_enum("CU_POINTER_ATTRIBUTE_")
class PointerAttribute(IntEnum):
    CONTEXT = 1
    MEMORY_TYPE = 2
    DEVICE_POINTER = 3
    HOST_POINTER = 4
    BUFFER_ID = 7
    IS_MANAGED = 8
    DEVICE_ORDINAL = 9
    RANGE_START_ADDR = 11
    RANGE_SIZE = 12


_INT_ATTRIBUTES = PointerAttribute.MEMORY_TYPE, PointerAttribute.DEVICE_ORDINAL
_TYPES = {MemoryKind.DEVICE: MemoryType.Device, MemoryKind.MANAGED: MemoryType.Managed}


def _allocate(call: Call, size: int, kind: MemoryKind, flags: int = 0) -> int:
    blocks, context = call.process.blocks, call.context
    if not size:
        if call.is_driver and kind is not MemoryKind.PINNED:
            raise invalid("the size is 0")
        return 0
    if kind is MemoryKind.DEVICE:
        block = blocks.allocate(size, call.origin)
    else:
        block = blocks.allocate_shared(size, kind, call.origin, call.thread.channel)
    block.owner, block.flags = context, flags
    return block.allocation.address


@serves("cudaMalloc cuMemAlloc_v2")
def allocate(call: Call, pointer: Pointer, size: Size) -> None:
    call.set_word(pointer, _allocate(call, size, MemoryKind.DEVICE))


@serves("cudaMallocPitch cuMemAllocPitch_v2")
def allocate_rows(call: Call, pointer: Pointer, pitch: Pointer, width: Size, height: Size) -> None:
    call.set_word(pitch, row_bytes := round_up(width, PITCH_ALIGNMENT))
    allocate(call, pointer, row_bytes * height)


@serves("cudaMalloc3D")
def allocate_slices(call: Call, pitched: Pointer, extent: Annotated[Struct, EXTENT]) -> None:
    pitch = round_up(extent.width, PITCH_ALIGNMENT)
    address = _allocate(call, pitch * extent.height * extent.depth, MemoryKind.DEVICE)
    call.host.write(pitched, bytes(PITCHED_POINTER(address, pitch, extent.width, extent.height)))


@serves("cudaMallocManaged cuMemAllocManaged")
def allocate_managed(call: Call, pointer: Pointer, size: Size) -> None:
    call.set_word(pointer, _allocate(call, size, MemoryKind.MANAGED))


@serves("cudaMallocHost cuMemAllocHost_v2")
def allocate_pinned(call: Call, pointer: Pointer, size: Size) -> None:
    call.set_word(pointer, _allocate(call, size, MemoryKind.PINNED))


@serves("cudaHostAlloc cuMemHostAlloc")
def allocate_pinned_with_flags(call: Call, pointer: Pointer, size: Size, flags: Unsigned) -> None:
    call.set_word(pointer, _allocate(call, size, MemoryKind.PINNED, flags))


@serves("cudaHostRegister cuMemHostRegister_v2")
def register(call: Call, address: Pointer, size: Size, flags: Unsigned) -> None:
    if not size:
        raise invalid("the size is 0")
    context = call.context
    block = call.process.blocks.register(address, size, call.origin, call.thread.channel)
    block.owner, block.flags = context, flags


@serves("cudaFree cuMemFree_v2")
def free(call: Call, address: Pointer) -> None:
    _free(call, address, MemoryKind.DEVICE)


@serves("cudaFreeHost cuMemFreeHost")
def free_pinned(call: Call, address: Pointer) -> None:
    _free(call, address, MemoryKind.PINNED)


@serves("cudaHostUnregister cuMemHostUnregister")
def unregister(call: Call, address: Pointer) -> None:
    _free(call, address, MemoryKind.REGISTERED)


def _free(call: Call, address: int, kind: MemoryKind) -> None:
    """As with NVIDIA's driver, it first waits for the whole device."""
    if address:
        call.synchronize_device()
        blocks = call.process.blocks
        if (block := blocks.around(address)) and isinstance(block.owner, Module):
            raise memory_error("bad-free", f"{block.allocation.name} is a variable")
        _remove(call, blocks.take(address, kind.release, call.origin))


def release_block(call: Call, block: Block) -> None:
    """The GPU must be idle."""
    _remove(
        call, call.process.blocks.take(block.allocation.address, block.kind.release, call.origin)
    )


def _remove(call: Call, block: Block) -> None:
    """Another thread may have added work that uses it."""
    process = call.process
    ticket = process.queue.add(lambda: process.blocks.remove(block), may_run_here=True)
    with process.unlocked():
        process.queue.wait(ticket)
    process.blocks.unmap(block, call.thread.channel)


def _host_block(call: Call, address: int) -> Block:
    block = call.process.blocks.around(address)
    if not block or block.kind is MemoryKind.DEVICE:
        fix = "allocate it with cudaHostAlloc, or register it"
        raise invalid(f"{address:#x} is not pinned memory", fix)
    return block


@serves("cudaHostGetDevicePointer cuMemHostGetDevicePointer_v2")
def device_pointer(call: Call, pointer: Pointer, address: Pointer) -> None:
    _host_block(call, address)
    call.set_word(pointer, address)


@serves("cudaHostGetFlags cuMemHostGetFlags")
def host_flags(call: Call, flags: Pointer, address: Pointer) -> None:
    call.set_int(flags, _host_block(call, address).flags)


def _look_up(call: Call, address: int) -> tuple[MemoryType, int, int]:
    """What kind of memory an address is in, and where that starts and how large it is."""
    allocation = call.process.blocks.allocation_at(address)
    block = allocation and call.process.blocks.of(allocation)
    if not allocation or (block and block.freed_by):
        return MemoryType.Unregistered, 0, 0
    kind = _TYPES.get(block.kind, MemoryType.Host) if block else MemoryType.Device
    return kind, allocation.address, allocation.size


@serves("cudaPointerGetAttributes")
def pointer_attributes(call: Call, target: Pointer, address: Pointer) -> None:
    kind, _, _ = _look_up(call, address)
    pointers = address * bool(kind), address * (kind is not MemoryType.Device)
    call.host.write(target, bytes(_POINTER_ATTRIBUTES(kind, 0 if kind else _NO_DEVICE, *pointers)))


@serves("cuPointerGetAttribute")
def pointer_attribute(call: Call, target: Pointer, attribute: int, address: Pointer) -> None:
    if not _look_up(call, address)[0]:
        raise CudaError(Code.InvalidValue)  # The usual way to ask whether it is CUDA's.
    _set_attribute(call, target, attribute, address)


@serves("cuPointerGetAttributes")
def several_attributes(
    call: Call, count: Unsigned, attributes: Pointer, targets: Pointer, address: Pointer
) -> None:
    host = call.host
    for pair in zip(
        host.read_words(targets, count), host.read_words(attributes, count, "i"), strict=True
    ):
        _set_attribute(call, *pair, address)


def _set_attribute(call: Call, target: int, attribute: int, address: int) -> None:
    kind, start, size = _look_up(call, address)
    values: dict[int, int] = {
        PointerAttribute.CONTEXT: call.context.handle if kind and call.thread.contexts else 0,
        PointerAttribute.MEMORY_TYPE: min(kind, MemoryType.Device),
        PointerAttribute.DEVICE_POINTER: address * bool(kind),
        PointerAttribute.HOST_POINTER: address * (kind is not MemoryType.Device),
        PointerAttribute.BUFFER_ID: start,
        PointerAttribute.DEVICE_ORDINAL: 0 if kind else _NO_DEVICE,
        PointerAttribute.RANGE_START_ADDR: start,
        PointerAttribute.RANGE_SIZE: size,
    }
    if attribute == PointerAttribute.IS_MANAGED:  # Programs give a `bool` or a zeroed `int`.
        call.host.write(target, bytes([kind is MemoryType.Managed]))
    elif attribute not in values:
        raise call.refusal(f"of attribute {attribute}")
    else:
        (call.set_int if attribute in _INT_ATTRIBUTES else call.set_word)(target, values[attribute])


@serves("cuMemGetAddressRange_v2")
def address_range(call: Call, start: Pointer, size: Pointer, address: Pointer) -> None:
    kind, *values = _look_up(call, address)
    if not kind:
        raise CudaError(Code.SymbolNotFound)
    for target, value in zip((start, size), values, strict=True):
        if target:
            call.set_word(target, value)


@serves(
    "cudaMemPrefetchAsync cudaMemPrefetchAsync_v2 cuMemPrefetchAsync cuMemPrefetchAsync_v2 "
    "cudaMemAdvise cudaMemAdvise_v2 cuMemAdvise cuMemAdvise_v2"
)
def advise(call: Call, address: Pointer, size: Size) -> None:
    """Where managed pages lie changes only a GPU's speed."""
    if _look_up(call, address)[0] is not MemoryType.Managed:
        raise invalid(f"{address:#x} is not managed memory")
    checked_side(call, Rows(address), Extent(size), "range", on_device=True)


@serves("cudaStreamAttachMemAsync cuStreamAttachMemAsync")
def attach(call: Call, _stream: CudaStream, address: Pointer, size: Size) -> None:
    advise(call, address, size)
