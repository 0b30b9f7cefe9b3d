"""A kernel's attributes and its occupancy, from its real figures and gputool's model."""

from bisect import bisect_left
from enum import IntEnum
from math import prod

from gputool_core.cuda_runs.api.launches import read_configuration
from gputool_core.cuda_runs.calls import Call, Pointer, Size, serves
from gputool_core.cuda_runs.errors import Code, CudaError, invalid
from gputool_core.cuda_runs.kernels import Kernel
from gputool_core.cuda_runs.structs import c_enum, struct
from gputool_core.devices import WARP_SIZE
from gputool_core.occupancy.clusters import LARGEST_CLUSTER_SIZE, PORTABLE_CLUSTER_SIZE
from gputool_core.quantities import round_up

_ATTRIBUTES = struct(
    "cudaFuncAttributes",
    "size_t sharedSizeBytes constSizeBytes localSizeBytes; int maxThreadsPerBlock numRegs "
    "ptxVersion binaryVersion cacheModeCA maxDynamicSharedSizeBytes preferredShmemCarveout "
    "clusterDimMustBeSet requiredClusterWidth requiredClusterHeight requiredClusterDepth "
    "clusterSchedulingPolicyPreference nonPortableClusterSizeAllowed",
)


@c_enum("CU_FUNC_ATTRIBUTE_")
class Attribute(IntEnum):
    """In the order of `cudaFuncAttributes`. The runtime's numbers are the same."""

    SHARED_SIZE_BYTES = 1
    CONST_SIZE_BYTES = 2
    LOCAL_SIZE_BYTES = 3
    MAX_THREADS_PER_BLOCK = 0
    NUM_REGS = 4
    PTX_VERSION = 5
    BINARY_VERSION = 6
    CACHE_MODE_CA = 7
    MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
    PREFERRED_SHARED_MEMORY_CARVEOUT = 9
    CLUSTER_SIZE_MUST_BE_SET = 10
    REQUIRED_CLUSTER_WIDTH = 11
    REQUIRED_CLUSTER_HEIGHT = 12
    REQUIRED_CLUSTER_DEPTH = 13
    CLUSTER_SCHEDULING_POLICY_PREFERENCE = 15
    NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14


def _values(kernel: Kernel) -> list[int]:
    """In the order of `Attribute`."""
    figures, settings, bounds = kernel.figures, kernel.settings, kernel.function.bounds
    constants = sum(item.size or 0 for item in kernel.home.variables if item.space == ".const")
    return [
        *(figures.static_smem, constants, figures.stack or 0),
        *(kernel.most_threads, figures.registers, kernel.home.target.number, figures.arch.number),
        *(0, kernel.most_dynamic_smem, settings.carveout, bounds.explicitcluster),
        *(bounds.reqnctapercluster or settings.cluster),
        *(settings.cluster_policy, settings.allows_large_clusters),
    ]


@serves("cudaFuncGetAttributes")
def get_attributes(call: Call, target: Pointer, kernel: Kernel) -> None:
    call.host.write(target, bytes(_ATTRIBUTES(*_values(kernel))))


@serves("cuFuncGetAttribute cuKernelGetAttribute")
def get_attribute(call: Call, value: Pointer, attribute: int, kernel: Kernel) -> None:
    values: dict[int, int] = dict(zip(Attribute, _values(kernel), strict=True))
    if attribute not in values:
        raise call.refusal(f"of attribute {attribute}")
    call.set_int(value, values[attribute])


@serves("cudaFuncSetAttribute cuFuncSetAttribute cudaKernelSetAttributeForDevice")
def set_attribute(call: Call, kernel: Kernel, attribute: int, value: int) -> None:
    settings, axis = kernel.settings, attribute - Attribute.REQUIRED_CLUSTER_WIDTH
    if attribute == Attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES:
        most = kernel.gpu.smem_per_block_optin - kernel.figures.static_smem
        if not 0 <= value <= most:
            raise invalid(
                f"`{kernel.name}` is to have {value:,} bytes of dynamic shared memory, and "
                f"{kernel.gpu.name} can give it at most {most:,}"
            )
        kernel.settings = settings._replace(most_dynamic_smem=value)
    elif attribute == Attribute.PREFERRED_SHARED_MEMORY_CARVEOUT:
        if not -1 <= value <= 100:
            raise invalid(f"the carveout is {value}", "give a percentage, or -1")
        kernel.settings = settings._replace(carveout=value)
    elif 0 <= axis < 3 and value >= 0:
        x, y, z = (value if n == axis else size for n, size in enumerate(settings.cluster))
        kernel.settings = settings._replace(cluster=(x, y, z))
    elif attribute == Attribute.NON_PORTABLE_CLUSTER_SIZE_ALLOWED:
        kernel.settings = settings._replace(allows_large_clusters=value)
    elif attribute == Attribute.CLUSTER_SCHEDULING_POLICY_PREFERENCE:
        kernel.settings = settings._replace(cluster_policy=value)
    elif attribute in list(Attribute):
        raise invalid(f"{Attribute(attribute).name} cannot be set to {value}")
    else:
        raise call.refusal(f"of attribute {attribute}")


@serves("cuKernelSetAttribute")
def set_attribute_of_library(call: Call, attribute: int, value: int, kernel: Kernel) -> None:
    set_attribute(call, kernel, attribute, value)


@serves(
    "cudaFuncSetCacheConfig cuFuncSetCacheConfig cuKernelSetCacheConfig "
    "cudaFuncSetSharedMemConfig cuFuncSetSharedMemConfig cuFuncLoad"
)
def hint(call: Call, _kernel: Kernel) -> None:
    """These change only a GPU's speed."""


@serves("cudaGetKernel cudaGetFuncBySymbol cuKernelGetFunction")
def get_handle(call: Call, handle: Pointer, kernel: Kernel) -> None:
    call.give(handle, kernel)


@serves("cuFuncGetModule cuKernelGetLibrary")
def get_module(call: Call, module: Pointer, kernel: Kernel) -> None:
    call.give(module, kernel.module)


@serves("cudaFuncGetName cuFuncGetName cuKernelGetName")
def get_name(call: Call, name: Pointer, kernel: Kernel) -> None:
    call.set_word(name, call.lasting_text(kernel.symbol))


@serves("cudaFuncGetParamInfo cuFuncGetParamInfo cuKernelGetParamInfo")
def parameter_info(call: Call, kernel: Kernel, index: Size, offset: Pointer, size: Pointer) -> None:
    if index >= len(kernel.parameters):
        raise CudaError(Code.InvalidValue)  # The usual way to count them.
    for target, value in zip((offset, size), list(kernel.parameters.items())[index], strict=True):
        if target:
            call.set_word(target, value)


@serves(
    "cudaOccupancyMaxActiveBlocksPerMultiprocessor cuOccupancyMaxActiveBlocksPerMultiprocessor "
    "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags "
    "cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags"
)
def active_blocks(call: Call, blocks: Pointer, kernel: Kernel, threads: int, smem: Size) -> None:
    call.set_int(blocks, kernel.active_blocks(_checked_threads(threads), smem))


@serves("cudaOccupancyAvailableDynamicSMemPerBlock cuOccupancyAvailableDynamicSMemPerBlock")
def available_smem(call: Call, size: Pointer, kernel: Kernel, blocks: int, threads: int) -> None:
    sizes = range(kernel.most_dynamic_smem + 1)
    threads = _checked_threads(threads)
    fitting = bisect_left(
        sizes, True, key=lambda smem: kernel.active_blocks(threads, smem) < blocks
    )
    if blocks < 1 or not fitting:
        raise invalid(f"an SM cannot hold {blocks} blocks of `{kernel.name}`")
    call.set_word(size, fitting - 1)


@serves("cuOccupancyMaxPotentialBlockSize cuOccupancyMaxPotentialBlockSizeWithFlags")
def best_block_size(
    call: Call,
    grid: Pointer,
    block: Pointer,
    kernel: Kernel,
    smem_for: Pointer,
    smem: Size,
    limit: int,
) -> None:
    """The largest of the sizes that put the most threads on an SM, as in cuda_occupancy.h."""
    largest = min(kernel.most_threads, limit if limit > 0 else kernel.most_threads)
    blocks = {}
    for rounded in range(round_up(largest, WARP_SIZE), 0, -WARP_SIZE):
        threads = min(rounded, largest)
        if smem_for:
            smem = call.thread.channel.call(smem_for, threads, refusal=Code.NotPermitted)
        blocks[threads] = kernel.active_blocks(threads, smem)
    best = max(blocks, key=lambda threads: threads * blocks[threads])
    call.set_int(grid, blocks[best] * (kernel.gpu.sm_count or 1))
    call.set_int(block, best if blocks[best] else 0)


@serves("cudaOccupancyMaxActiveClusters cuOccupancyMaxActiveClusters")
def active_clusters(call: Call, clusters: Pointer, kernel: Kernel, configuration: Pointer) -> None:
    shape, _ = read_configuration(call, configuration)
    size = prod(shape.cluster or kernel.required_cluster or (0,))
    if not 1 <= size <= _largest_cluster(kernel):
        raise CudaError(Code.InvalidClusterSize, f"the cluster has {size} blocks")
    threads = _checked_threads(prod(shape.block))
    call.set_int(clusters, kernel.active_clusters(threads, shape.dynamic_smem, size))


@serves("cudaOccupancyMaxPotentialClusterSize cuOccupancyMaxPotentialClusterSize")
def largest_cluster(call: Call, size: Pointer, kernel: Kernel, configuration: Pointer) -> None:
    shape, _ = read_configuration(call, configuration)
    fits = kernel.active_blocks(_checked_threads(prod(shape.block)), shape.dynamic_smem)
    required = kernel.required_cluster
    call.set_int(size, (prod(required) if required else _largest_cluster(kernel)) * bool(fits))


def _largest_cluster(kernel: Kernel) -> int:
    most = LARGEST_CLUSTER_SIZE if kernel.settings.allows_large_clusters else PORTABLE_CLUSTER_SIZE
    return (
        min(most, kernel.function.bounds.maxclusterrank or most)
        if kernel.gpu.arch.major >= 9
        else 1
    )


def _checked_threads(threads: int) -> int:
    if threads < 1:
        raise invalid(f"the block has {threads} threads")
    return threads
