"""The one device: its facts and its limits."""

from enum import IntEnum

from gputool_core.cuda_runs import facts
from gputool_core.cuda_runs.calls import Call, Pointer, Size, Unsigned, serves
from gputool_core.cuda_runs.errors import Code, CudaError, invalid
from gputool_core.cuda_runs.structs import c_enum
from gputool_core.emulator.device.address_space import DEFAULT_HEAP_BYTES
from gputool_core.emulator.device.device import DEFAULT_STACK_SIZE, MOST_STACK_SIZE
from gputool_core.quantities import round_up

LOWEST_PRIORITY, HIGHEST_PRIORITY = 0, -5
_BUS_ID = b"0000:00:00.0"


@c_enum("cudaLimit")
class Limit(IntEnum):
    StackSize = 0
    PrintfFifoSize = 1
    MallocHeapSize = 2
    DevRuntimePendingLaunchCount = 4
    MaxL2FetchGranularity = 5
    PersistingL2CacheSize = 6


_DEFAULT_LIMITS: dict[int, int] = {
    Limit.StackSize: DEFAULT_STACK_SIZE,
    Limit.PrintfFifoSize: 1 << 20,
    Limit.MallocHeapSize: DEFAULT_HEAP_BYTES,
    Limit.DevRuntimePendingLaunchCount: 2048,
    Limit.MaxL2FetchGranularity: 64,
    Limit.PersistingL2CacheSize: 0,
}


def check_device(ordinal: int) -> None:
    if ordinal:
        raise CudaError(Code.InvalidDevice, f"there is no device {ordinal}: gputool emulates one")


@serves("cuInit", uses_gpu=False)
def initialize(call: Call) -> None:
    call.process.is_initialized = True


@serves("cudaGetDeviceCount cuDeviceGetCount")
def device_count(call: Call, count: Pointer) -> None:
    call.set_int(count, 1)


@serves("cudaGetDevice cudaChooseDevice")
def current_device(call: Call, device: Pointer) -> None:
    call.set_int(device, 0)


@serves("cuDeviceGet")
def device_by_ordinal(call: Call, device: Pointer, ordinal: int) -> None:
    check_device(ordinal)
    call.set_int(device, 0)


@serves("cudaSetDevice cudaInitDevice")
def set_device(call: Call, device: int) -> None:
    check_device(device)
    call.thread.contexts[-1] = call.process.primary


@serves("cudaSetDeviceFlags")
def set_flags(call: Call, flags: Unsigned) -> None:
    call.context.flags = flags


@serves("cudaGetDeviceProperties cudaGetDeviceProperties_v2")
def properties(call: Call, target: Pointer, device: int) -> None:
    check_device(device)
    gpu, release = call.process.session.gpu, call.export.library.release
    call.host.write(target, facts.properties_of(gpu, release))


@serves("cudaDeviceGetAttribute cuDeviceGetAttribute")
def attribute(call: Call, value: Pointer, number: int, device: int) -> None:
    check_device(device)
    if not 1 <= number <= facts.LAST_ATTRIBUTE:
        raise invalid(f"no attribute has the number {number}")
    call.set_int(value, facts.attributes_of(call.process.session.gpu).get(number, 0))


@serves("cuDeviceComputeCapability")
def compute_capability(call: Call, major: Pointer, minor: Pointer, device: int) -> None:
    check_device(device)
    call.set_int(major, call.process.session.gpu.arch.major)
    call.set_int(minor, call.process.session.gpu.arch.minor)


@serves("cuDeviceGetName cuDeviceGetPCIBusId cudaDeviceGetPCIBusId")
def name_or_bus(call: Call, target: Pointer, room: int, device: int) -> None:
    check_device(device)
    text = facts.name_of(call.process.session.gpu) if call.name.endswith("Name") else _BUS_ID
    if room < 1:
        raise invalid(f"the buffer has {room} bytes")
    call.host.write(target, text[: room - 1] + b"\0")


@serves("cuDeviceGetUuid cuDeviceGetUuid_v2")
def uuid(call: Call, target: Pointer, device: int) -> None:
    check_device(device)
    call.host.write(target, facts.UUID)


@serves("cuDeviceTotalMem_v2")
def total_memory(call: Call, size: Pointer, device: int) -> None:
    check_device(device)
    call.set_word(size, facts.TOTAL_BYTES)


@serves("cudaMemGetInfo cuMemGetInfo_v2")
def memory_info(call: Call, free: Pointer, total: Pointer) -> None:
    if free:
        call.set_word(free, max(facts.TOTAL_BYTES - call.process.blocks.used, 0))
    if total:
        call.set_word(total, facts.TOTAL_BYTES)


@serves("cudaDeviceCanAccessPeer cuDeviceCanAccessPeer")
def can_access_peer(call: Call, answer: Pointer, device: int, peer: int) -> None:
    check_device(device or peer)
    call.set_int(answer, False)


@serves("cudaDeviceGetStreamPriorityRange cuCtxGetStreamPriorityRange")
def priority_range(call: Call, lowest: Pointer, highest: Pointer) -> None:
    for target, priority in ((lowest, LOWEST_PRIORITY), (highest, HIGHEST_PRIORITY)):
        if target:
            call.set_int(target, priority)


@serves("cudaDeviceGetLimit cudaThreadGetLimit cuCtxGetLimit")
def get_limit(call: Call, value: Pointer, limit: int) -> None:
    _check_limit(limit)
    call.set_word(value, call.process.limits.get(limit, _DEFAULT_LIMITS[limit]))


@serves("cudaDeviceSetLimit cudaThreadSetLimit cuCtxSetLimit")
def set_limit(call: Call, limit: int, value: Size) -> None:
    _check_limit(limit)
    process = call.process
    if limit == Limit.StackSize and value > MOST_STACK_SIZE:
        raise invalid(f"a thread's stack has at most {MOST_STACK_SIZE:,} bytes, not {value:,}")
    call.wait(process.queue.issued)
    if limit == Limit.StackSize:
        value = process.device.stack_size = round_up(value, 16)
    elif limit == Limit.MallocHeapSize:
        process.device.memory.native.heap_limit = min(value, facts.TOTAL_BYTES)
    process.limits[limit] = value


def _check_limit(limit: int) -> None:
    if limit not in _DEFAULT_LIMITS:
        raise CudaError(Code.UnsupportedLimit, f"the GPU has no limit with the number {limit}")


@serves(
    "cudaDeviceSetCacheConfig cudaThreadSetCacheConfig cuCtxSetCacheConfig "
    "cudaDeviceSetSharedMemConfig cuCtxSetSharedMemConfig "
    "cudaCtxResetPersistingL2Cache cuCtxResetPersistingL2Cache "
    "cudaProfilerStart cudaProfilerStop cuProfilerStart cuProfilerStop"
)
def hint(call: Call) -> None:
    """These change only a GPU's speed, or what a profiler records."""
