"""Memory that is allocated and freed in a stream's order."""

from dataclasses import dataclass, field
from enum import IntEnum

from gputool_core.cuda_runs.api.devices import check_device
from gputool_core.cuda_runs.blocks import Block, MemoryKind
from gputool_core.cuda_runs.calls import Call, Pointer, Size, serves
from gputool_core.cuda_runs.errors import Code, CudaError, invalid
from gputool_core.cuda_runs.graphs import Graph, NodeType
from gputool_core.cuda_runs.handles import Handle
from gputool_core.cuda_runs.streams import CudaStream
from gputool_core.cuda_runs.structs import c_enum, struct
from gputool_core.cuda_runs.transfers import Accessor, Extent, Rows, Side
from gputool_core.emulator import Stream

struct("cudaMemLocation", "int type id")
_PROPERTIES = struct("cudaMemPoolProps", "int allocType handleTypes; cudaMemLocation location")
_ON_DEVICE = 1  # cudaMemLocationTypeDevice


@c_enum("cudaMemPool")
class PoolAttribute(IntEnum):
    ReuseFollowEventDependencies = 1
    ReuseAllowOpportunistic = 2
    ReuseAllowInternalDependencies = 3
    AttrReleaseThreshold = 4
    AttrReservedMemCurrent = 5
    AttrReservedMemHigh = 6
    AttrUsedMemCurrent = 7
    AttrUsedMemHigh = 8


_SWITCHES = range(1, PoolAttribute.AttrReleaseThreshold)  # These are `int`s, and start as 1.


@dataclass(eq=False)
class Pool(Handle):
    """It reuses no address, so that a stale pointer is found, and reserves only what is used."""

    noun, error_code = "memory pool", Code.InvalidValue

    is_default: bool = False
    is_current: bool = False
    settings: dict[int, int] = field(default_factory=dict)
    most_used: int = 0


def _default_pool(call: Call) -> Pool:
    handles = call.process.handles
    return handles.first(Pool, lambda pool: pool.is_default) or handles.add(Pool(is_default=True))


def _current_pool(call: Call) -> Pool:
    pool = call.process.handles.first(Pool, lambda pool: pool.is_current) or _default_pool(call)
    pool.is_current = True  # So that the next search ends at it.
    return pool


@serves("cudaDeviceGetDefaultMemPool cuDeviceGetDefaultMemPool")
def default_pool(call: Call, pool: Pointer, device: int) -> None:
    check_device(device)
    call.give(pool, _default_pool(call))


@serves("cudaDeviceGetMemPool cuDeviceGetMemPool")
def current_pool(call: Call, pool: Pointer, device: int) -> None:
    check_device(device)
    call.give(pool, _current_pool(call))


@serves("cudaDeviceSetMemPool cuDeviceSetMemPool")
def set_pool(call: Call, device: int, pool: Pool) -> None:
    check_device(device)
    _current_pool(call).is_current = False
    pool.is_current = True


@serves("cudaMemPoolCreate cuMemPoolCreate")
def create(call: Call, pool: Pointer, properties: Pointer) -> None:
    location = call.host.read_struct(_PROPERTIES, properties).location
    if location.type != _ON_DEVICE:
        raise call.refusal("of host or managed memory")
    check_device(location.id)
    call.give(pool, Pool())


@serves("cudaMemPoolDestroy cuMemPoolDestroy")
def destroy(call: Call, pool: Pool) -> None:
    if pool.is_default:
        raise invalid("the default pool cannot be destroyed")
    call.process.handles.remove(pool)


@serves("cudaMemPoolTrimTo cuMemPoolTrimTo")
def trim(call: Call, _pool: Pool) -> None:
    """It holds nothing that is not in use."""


@serves("cudaMemPoolSetAttribute cuMemPoolSetAttribute")
def set_attribute(call: Call, pool: Pool, attribute: int, value: Pointer) -> None:
    if attribute in (PoolAttribute.AttrReservedMemHigh, PoolAttribute.AttrUsedMemHigh):
        pool.most_used = call.process.blocks.used_by[pool]
    elif attribute in (*_SWITCHES, PoolAttribute.AttrReleaseThreshold):
        code = "i" if attribute in _SWITCHES else "Q"
        pool.settings[attribute] = call.host.read_words(value, 1, code)[0]
    else:
        raise invalid(f"attribute {attribute} cannot be set")


@serves("cudaMemPoolGetAttribute cuMemPoolGetAttribute")
def get_attribute(call: Call, pool: Pool, attribute: int, value: Pointer) -> None:
    if attribute in _SWITCHES:
        call.set_int(value, pool.settings.get(attribute, 1))
    elif attribute == PoolAttribute.AttrReleaseThreshold:
        call.set_word(value, pool.settings.get(attribute, 0))
    elif attribute in (PoolAttribute.AttrReservedMemHigh, PoolAttribute.AttrUsedMemHigh):
        call.set_word(value, pool.most_used)
    elif attribute in (PoolAttribute.AttrReservedMemCurrent, PoolAttribute.AttrUsedMemCurrent):
        call.set_word(value, call.process.blocks.used_by[pool])
    else:
        raise call.refusal(f"of attribute {attribute}")


@serves("cudaMallocAsync cuMemAllocAsync")
def allocate(call: Call, pointer: Pointer, size: Size, stream: CudaStream) -> None:
    allocate_from(call, pointer, size, _current_pool(call), stream)


@serves("cudaMallocFromPoolAsync cuMemAllocFromPoolAsync")
def allocate_from(call: Call, pointer: Pointer, size: Size, pool: Pool, stream: CudaStream) -> None:
    """It counts as a write, so that a use which does not come after it is a race."""
    if not size:
        call.set_word(pointer, 0)
        return
    blocks, accessor = call.process.blocks, Accessor(call)
    block = blocks.allocate(size, call.origin, stream.capture.graph if stream.capture else pool)
    pool.most_used = max(pool.most_used, blocks.used_by[pool])

    def work(order: Stream) -> None:
        if _write_all(accessor, order, block) and isinstance(block.owner, Graph):
            block.allocation.mark_unwritten()

    call.process.streams.submit(stream, NodeType.MemAlloc, work, is_brief=True)
    call.set_word(pointer, block.allocation.address)


@serves("cudaFreeAsync cuMemFreeAsync")
def free(call: Call, address: Pointer, stream: CudaStream) -> None:
    """A graph's memory keeps its address for the graph's next launch, and only loses its bytes."""
    if not address:
        return
    blocks, accessor = call.process.blocks, Accessor(call)
    found = blocks.around(address)
    if found and found.kind is MemoryKind.MANAGED:
        raise CudaError(Code.NotSupported, f"{found.allocation.name} is managed", "use cudaFree")
    is_kept = bool(found and isinstance(found.owner, Graph) and found.allocation.address == address)
    if stream.capture and not is_kept:
        raise stream.capture.fail(Code.InvalidValue, "a graph can free only a graph's memory")
    block = found if found and is_kept else blocks.take(address, "cudaFree", call.origin)

    def work(order: Stream) -> None:
        if _write_all(accessor, order, block):
            block.allocation.mark_unwritten() if is_kept else blocks.remove(block)

    call.process.streams.submit(stream, NodeType.MemFree, work, is_brief=True)


def _write_all(accessor: Accessor, stream: Stream, block: Block) -> bool:
    whole = Side(Rows(block.allocation.address), block.allocation)
    return accessor.access(stream, whole, Extent(block.allocation.size), is_write=True)
