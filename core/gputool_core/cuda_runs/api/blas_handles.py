"""cuBLAS's handles, statuses and copies."""

from dataclasses import dataclass
from enum import IntEnum

from gputool_core.cuda_runs.api.copies import Copy, Direction
from gputool_core.cuda_runs.calls import Call, Pointer, serves
from gputool_core.cuda_runs.errors import Code, invalid
from gputool_core.cuda_runs.handles import Handle
from gputool_core.cuda_runs.transfers import Extent, Rows


class BlasStatus(IntEnum):
    """`cublasStatus_t`."""

    SUCCESS = 0
    NOT_INITIALIZED = 1
    ALLOC_FAILED = 3
    INVALID_VALUE = 7
    EXECUTION_FAILED = 13
    NOT_SUPPORTED = 15


_STATUSES = {
    Code.InitializationError: BlasStatus.NOT_INITIALIZED,
    Code.MemoryAllocation: BlasStatus.ALLOC_FAILED,
    Code.InvalidValue: BlasStatus.INVALID_VALUE,
    Code.InvalidPitchValue: BlasStatus.INVALID_VALUE,
    Code.NotSupported: BlasStatus.NOT_SUPPORTED,
}


def blas_status(code: Code) -> BlasStatus:
    return _STATUSES.get(code, BlasStatus.EXECUTION_FAILED)


@dataclass(eq=False)
class Blas(Handle):
    noun, error_code = "cuBLAS handle", Code.InitializationError

    stream: int = 0  # Its handle.
    has_scalars_on_device: int = 0
    math_mode: int = 0


@serves("cublasCreate_v2")
def create(call: Call, handle: Pointer) -> None:
    call.give(handle, Blas())


@serves("cublasDestroy_v2")
def destroy(call: Call, blas: Blas) -> None:
    """It frees device memory, and so waits for the device."""
    call.process.handles.remove(blas)
    call.synchronize_device()


@serves("cublasSetStream_v2")
def set_stream(call: Call, blas: Blas, stream: Pointer) -> None:
    call.stream(stream)
    blas.stream = stream


@serves("cublasGetStream_v2")
def get_stream(call: Call, blas: Blas, stream: Pointer) -> None:
    call.set_word(stream, blas.stream)


@serves("cublasSetPointerMode_v2")
def set_pointer_mode(call: Call, blas: Blas, mode: int) -> None:
    blas.has_scalars_on_device = mode


@serves("cublasGetPointerMode_v2")
def get_pointer_mode(call: Call, blas: Blas, mode: Pointer) -> None:
    call.set_int(mode, blas.has_scalars_on_device)


@serves("cublasSetMathMode")
def set_math_mode(call: Call, blas: Blas, mode: int) -> None:
    """Each mode only allows less precision, so the full one is right for all."""
    blas.math_mode = mode


@serves("cublasGetMathMode")
def get_math_mode(call: Call, blas: Blas, mode: Pointer) -> None:
    call.set_int(mode, blas.math_mode)


@serves("cublasSetWorkspace_v2 cublasSetAtomicsMode cublasSetSmCountTarget")
def hint(call: Call, _blas: Blas) -> None:
    """These change only how cuBLAS would go about it."""


@serves("cublasGetVersion_v2")
def version(call: Call, _handle: Pointer, target: Pointer) -> None:
    call.set_int(target, 10000 * call.export.library.release)


@serves("cublasGetStatusName cublasGetStatusString", uses_gpu=False)
def status_name(call: Call, status: int) -> int:
    name = BlasStatus(status).name if status in list(BlasStatus) else "UNKNOWN"
    return call.lasting_text(f"CUBLAS_STATUS_{name}")


@serves("cublasSetMatrix cublasGetMatrix cublasSetMatrixAsync cublasGetMatrixAsync")
def copy_matrix(
    call: Call,
    rows: int,
    columns: int,
    element_bytes: int,
    source: Pointer,
    source_step: int,
    target: Pointer,
    target_step: int,
    stream: Pointer,
) -> None:
    if min(rows, columns) < 0 or min(element_bytes, source_step, target_step) < 1:
        raise invalid("a size is negative, or a step is not positive")
    sides = Rows(target, target_step * element_bytes), Rows(source, source_step * element_bytes)
    direction = Direction.HostToDevice if "Set" in call.name else Direction.DeviceToHost
    Copy(*sides, Extent(rows * element_bytes, columns), direction).issue(call, stream)


@serves("cublasSetVector cublasGetVector cublasSetVectorAsync cublasGetVectorAsync")
def copy_vector(
    call: Call,
    count: int,
    element_bytes: int,
    source: Pointer,
    source_step: int,
    target: Pointer,
    target_step: int,
    stream: Pointer,
) -> None:
    copy_matrix(call, 1, count, element_bytes, source, source_step, target, target_step, stream)
