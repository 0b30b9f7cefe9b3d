"""What a program is told of its GPU, in `cudaDeviceProp` and as attributes."""

import ctypes
import re
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from gputool_core.cuda_runs.blocks import MACHINE_BYTES
from gputool_core.cuda_runs.structs import Struct, struct
from gputool_core.devices import (
    MAX_BLOCK_SHAPE,
    MAX_GRID_SHAPE,
    MAX_THREADS_PER_BLOCK,
    WARP_SIZE,
    Device,
)

DRIVER_VERSION = 13000
RUNTIME_VERSIONS = {12: 12090, 13: 13000}
TOTAL_BYTES = MACHINE_BYTES // 4 >> 20 << 20  # Following unwritten bits takes as much again.
UUID = b"gputool-emulated"
TEXTURE_PITCH_ALIGNMENT = 32
PITCH_ALIGNMENT = 512
LAST_ATTRIBUTE = 161  # In CUDA 13.5.

# The members in parentheses are those that CUDA 13 dropped.
_PROPERTIES = """
    char name[256] uuid[16] luid[8]; unsigned luidDeviceNodeMask;
    size_t totalGlobalMem sharedMemPerBlock; int regsPerBlock warpSize; size_t memPitch;
    int maxThreadsPerBlock maxThreadsDim[3] maxGridSize[3] (clockRate); size_t totalConstMem;
    int major minor; size_t textureAlignment texturePitchAlignment;
    int (deviceOverlap) multiProcessorCount (kernelExecTimeoutEnabled) integrated canMapHostMemory
    (computeMode) maxTexture1D maxTexture1DMipmap (maxTexture1DLinear) maxTexture2D[2]
    maxTexture2DMipmap[2] maxTexture2DLinear[3] maxTexture2DGather[2] maxTexture3D[3]
    maxTexture3DAlt[3] maxTextureCubemap maxTexture1DLayered[2] maxTexture2DLayered[3]
    maxTextureCubemapLayered[2] maxSurface1D maxSurface2D[2] maxSurface3D[3] maxSurface1DLayered[2]
    maxSurface2DLayered[3] maxSurfaceCubemap maxSurfaceCubemapLayered[2]; size_t surfaceAlignment;
    int concurrentKernels ECCEnabled pciBusID pciDeviceID pciDomainID tccDriver asyncEngineCount
    unifiedAddressing (memoryClockRate) memoryBusWidth l2CacheSize persistingL2CacheMaxSize
    maxThreadsPerMultiProcessor streamPrioritiesSupported globalL1CacheSupported
    localL1CacheSupported; size_t sharedMemPerMultiprocessor;
    int regsPerMultiprocessor managedMemory isMultiGpuBoard multiGpuBoardGroupID
    hostNativeAtomicSupported (singleToDoublePrecisionPerfRatio) pageableMemoryAccess
    concurrentManagedAccess computePreemptionSupported canUseHostPointerForRegisteredMem
    cooperativeLaunch (cooperativeMultiDeviceLaunch); size_t sharedMemPerBlockOptin;
    int pageableMemoryAccessUsesHostPageTables directManagedMemAccessFromHost
    maxBlocksPerMultiProcessor accessPolicyMaxWindowSize; size_t reservedSharedMemPerBlock;
    int hostRegisterSupported sparseCudaArraySupported hostRegisterReadOnlySupported
    timelineSemaphoreInteropSupported memoryPoolsSupported gpuDirectRDMASupported
    gpuDirectRDMAFlushWritesOptions gpuDirectRDMAWritesOrdering memoryPoolSupportedHandleTypes
    deferredMappingCudaArraySupported ipcEventSupported clusterLaunch unifiedFunctionPointers
"""
_LAYOUTS = {
    12: struct("cudaDeviceProp", re.sub(r"[()]", "", _PROPERTIES), (12,)),
    13: struct("cudaDeviceProp", re.sub(r"\(\w+\)", "", _PROPERTIES), (13,)),
}
PROPERTIES_BYTES = {12: 1032, 13: 1008}  # The members after those above are all 0.


class Fact(NamedTuple):
    attributes: tuple[int, ...]  # For each value, its number in `cudaDeviceAttr`.
    values: tuple[int, ...]


def _fact(first: int, *values: int) -> Fact:
    return Fact(tuple(range(first, first + len(values))), values)


@cache
def facts_of(gpu: Device) -> Mapping[str, Fact]:
    """By the member of `cudaDeviceProp`, where it has one. Whatever is not here is 0."""
    major = gpu.arch.major
    from_model = {
        "maxThreadsPerBlock": _fact(1, MAX_THREADS_PER_BLOCK),
        "maxThreadsDim": _fact(2, *MAX_BLOCK_SHAPE),
        "maxGridSize": _fact(5, *MAX_GRID_SHAPE),
        "sharedMemPerBlock": _fact(8, gpu.smem_per_block),
        "totalConstMem": _fact(9, 64 << 10),
        "warpSize": _fact(10, WARP_SIZE),
        "memPitch": _fact(11, 2**31 - 1),
        "regsPerBlock": _fact(12, gpu.regs_per_block),
        "multiProcessorCount": _fact(16, gpu.sm_count or 1),
        "maxThreadsPerMultiProcessor": _fact(39, gpu.max_warps_per_sm * WARP_SIZE),
        "major": _fact(75, major),
        "minor": _fact(76, gpu.arch.minor),
        "sharedMemPerMultiprocessor": _fact(81, gpu.smem_per_sm),
        "regsPerMultiprocessor": _fact(82, gpu.regs_per_sm),
        "sharedMemPerBlockOptin": _fact(97, gpu.smem_per_block_optin),
        "maxBlocksPerMultiProcessor": _fact(106, gpu.max_blocks_per_sm),
        "reservedSharedMemPerBlock": _fact(111, gpu.smem_reserved_per_block),
        "clusterLaunch": _fact(120, major >= 9),
        "tensorMapAccessSupported": _fact(127, major >= 9),
    }
    # No model has these, and programs divide by them. They are an A100's, from its deviceQuery.
    nominal = {
        "clockRate": _fact(13, 1_410_000),
        "memoryClockRate": _fact(36, 1_215_000),
        "memoryBusWidth": _fact(37, 5120),
        "l2CacheSize": _fact(38, 40 << 20),
        "asyncEngineCount": _fact(40, 3),
        "singleToDoublePrecisionPerfRatio": _fact(87, 2),
        "persistingL2CacheMaxSize": _fact(108, (30 << 20) * (major >= 8)),
        "accessPolicyMaxWindowSize": _fact(109, (128 << 20) * (major >= 8)),
        "textureAlignment": _fact(14, PITCH_ALIGNMENT),
        "surfaceAlignment": _fact(30, PITCH_ALIGNMENT),
        "texturePitchAlignment": _fact(51, TEXTURE_PITCH_ALIGNMENT),
        "maxTexture1D": _fact(21, 131072),
        "maxTexture2D": _fact(22, 131072, 65536),
        "maxTexture3D": _fact(24, 16384, 16384, 16384),
        "maxTexture1DLayered": _fact(42, 32768, 2048),
        "maxTexture2DLayered": _fact(27, 32768, 32768, 2048),
    }
    emulated = {
        "deviceOverlap": 15,
        "canMapHostMemory": 19,
        "concurrentKernels": 31,
        "unifiedAddressing": 41,
        "streamPrioritiesSupported": 78,
        "globalL1CacheSupported": 79,
        "localL1CacheSupported": 80,
        "managedMemory": 83,
        "concurrentManagedAccess": 89,
        "computePreemptionSupported": 90,
        "canUseHostPointerForRegisteredMem": 91,
        "cooperativeLaunch": 95,
        "hostRegisterSupported": 99,
        "memoryPoolsSupported": 115,
    }
    return from_model | nominal | {name: _fact(number, 1) for name, number in emulated.items()}


@cache
def attributes_of(gpu: Device) -> Mapping[int, int]:
    pairs = (zip(*fact, strict=True) for fact in facts_of(gpu).values())
    return {number: int(value) for pair in pairs for number, value in pair}


def name_of(gpu: Device) -> bytes:
    return f"NVIDIA {gpu.name} (emulated)".encode()


@cache
def properties_of(gpu: Device, release: int) -> bytes:
    layout = _LAYOUTS[release]
    properties: Struct = layout(name=name_of(gpu), uuid=UUID, totalGlobalMem=TOTAL_BYTES)
    for name, (_, values) in facts_of(gpu).items():
        if hasattr(layout, name):
            is_array = isinstance(getattr(properties, name), ctypes.Array)
            setattr(properties, name, values if is_array else values[0])
    return bytes(properties).ljust(PROPERTIES_BYTES[release], b"\0")
