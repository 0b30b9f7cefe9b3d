"""Versions, and the driver's functions by name."""

import re
from enum import IntEnum

from gputool_core.cuda_runs.calls import Call, Pointer, Size, Unsigned, serves
from gputool_core.cuda_runs.errors import Code, CudaError, RefusalError
from gputool_core.cuda_runs.facts import DRIVER_VERSION, RUNTIME_VERSIONS
from gputool_core.cuda_runs.protocol import Command
from gputool_core.cuda_runs.stand_ins.exports import Api
from gputool_core.cuda_runs.structs import c_enum

_EXPORTED = frozenset(Api.DRIVER.names)
_PER_THREAD_DEFAULT_STREAM = 2
_MOST_VERSIONS = 4
_COMPILERS = re.compile(r"libnv(rtc|JitLink|vm|fatbin)")
_CLOSED_LIBRARIES = re.compile(
    r"lib(cu(blas|dart|dnn|fft|rand|solver|sparse|tensor)|nccl|npp|nvjpeg)"
)

# The release in which a name came to mean this export, from cudaTypedefs.h. For any that is not
# here, that was before the first release with cuGetProcAddress.
INTRODUCED = {
    "cuCtxCreate_v3": 11040,
    "cuDeviceGetUuid_v2": 11040,
    **dict.fromkeys(["cuStreamBatchMemOp_v2", "cuStreamWaitValue32_v2"], 11070),
    **dict.fromkeys(["cuStreamWaitValue64_v2", "cuStreamWriteValue32_v2"], 11070),
    "cuStreamWriteValue64_v2": 11070,
    **dict.fromkeys(["cuGetProcAddress_v2", "cuGraphAddKernelNode_v2"], 12000),
    **dict.fromkeys(["cuGraphExecKernelNodeSetParams_v2", "cuGraphExecUpdate_v2"], 12000),
    **dict.fromkeys(["cuGraphKernelNodeGetParams_v2", "cuGraphKernelNodeSetParams_v2"], 12000),
    **dict.fromkeys(["cuMemAdvise_v2", "cuMemPrefetchAsync_v2"], 12020),
    **dict.fromkeys(["cuGraphAddDependencies_v2", "cuGraphAddNode_v2"], 12030),
    **dict.fromkeys(["cuGraphGetEdges_v2", "cuGraphNodeGetDependencies_v2"], 12030),
    **dict.fromkeys(["cuGraphNodeGetDependentNodes_v2", "cuGraphRemoveDependencies_v2"], 12030),
    **dict.fromkeys(["cuStreamGetCaptureInfo_v3", "cuStreamUpdateCaptureDependencies_v2"], 12030),
    **dict.fromkeys(["cuCtxCreate_v4", "cuStreamGetCtx_v2"], 12050),
    "cuEventElapsedTime_v2": 12080,
    **dict.fromkeys(["cuCtxGetDevice_v2", "cuCtxSynchronize_v2"], 13000),
    **dict.fromkeys(["cuMemcpyBatchAsync_v2", "cuMemcpy3DBatchAsync_v2"], 13000),
    "cuLaunchHostFunc_v2": 13010,
}


@c_enum("cudaDriverEntryPoint")
class Search(IntEnum):
    Success = 0
    SymbolNotFound = 1


def export_for(name: str, version: int, *, per_thread: bool = False) -> str | None:
    spellings = [f"{name}_v{number}" for number in range(_MOST_VERSIONS, 1, -1)] + [name]
    known = (item for item in spellings if item in _EXPORTED and INTRODUCED.get(item, 0) <= version)
    if (found := next(known, None)) and per_thread:
        return next((found + end for end in ("_ptsz", "_ptds") if found + end in _EXPORTED), found)
    return found


@serves("cuGetProcAddress_v2 cudaGetDriverEntryPointByVersion", uses_gpu=False)
def entry_point(
    call: Call, symbol: Pointer, function: Pointer, version: Unsigned, flags: Size, status: Pointer
) -> None:
    is_implied = not flags and call.export.name.endswith("_ptsz")
    per_thread = flags == _PER_THREAD_DEFAULT_STREAM or is_implied
    export = export_for(call.host.read_text(symbol), version, per_thread=per_thread)
    address = call.thread.channel.ask(Command.RESOLVE, text=export.encode()) if export else 0
    call.set_word(function, address)
    if status:
        call.set_int(status, Search.Success if address else Search.SymbolNotFound)


@serves("cuGetProcAddress", uses_gpu=False)
def old_entry_point(
    call: Call, symbol: Pointer, function: Pointer, version: Unsigned, flags: Size
) -> None:
    entry_point(call, symbol, function, version, flags, 0)
    if not call.host.read_words(function, 1)[0]:
        raise CudaError(Code.SymbolNotFound)


@serves("cudaGetDriverEntryPoint", uses_gpu=False)
def runtimes_entry_point(
    call: Call, symbol: Pointer, function: Pointer, flags: Size, status: Pointer
) -> None:
    entry_point(
        call, symbol, function, RUNTIME_VERSIONS[call.export.library.release], flags, status
    )


@serves("cuGetExportTable cudaGetExportTable", uses_gpu=False)
def export_table(call: Call) -> None:
    """NVIDIA's private tables. Its compilers ask for them, and go on without."""
    file = call.process.sites.file_of(call.stack)
    if _COMPILERS.match(file):
        raise CudaError(Code.NotSupported)
    if _CLOSED_LIBRARIES.match(file):
        raise RefusalError(f"{file} is not emulated, and works only with NVIDIA's driver")
    raise RefusalError(
        f"{file} has NVIDIA's own CUDA runtime in it, which works only with NVIDIA's driver",
        "link it to the shared libcudart, with `nvcc -cudart shared`, or build it under run-cuda",
    )


@serves("cuDriverGetVersion cudaDriverGetVersion", uses_gpu=False)
def driver_version(call: Call, version: Pointer) -> None:
    call.set_int(version, DRIVER_VERSION)


@serves("cudaRuntimeGetVersion", uses_gpu=False)
def runtime_version(call: Call, version: Pointer) -> None:
    call.set_int(version, RUNTIME_VERSIONS[call.export.library.release])
