"""cuBLAS's GEMM calls, through NumPy, since tests of kernels use them as their reference.

Sums are taken in float64 and rounded once. That is within any tolerance that allows cuBLAS itself,
but is not its result bit for bit.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from gputool_core.cuda_runs.api.blas_handles import Blas
from gputool_core.cuda_runs.calls import Call, Long, Pointer, serves
from gputool_core.cuda_runs.errors import invalid
from gputool_core.cuda_runs.graphs import NodeType
from gputool_core.cuda_runs.structs import c_enum
from gputool_core.cuda_runs.transfers import Accessor, Extent, Rows, Side, checked_side
from gputool_core.emulator import Stream
from gputool_core.quantities import counted


@c_enum("CUDA_")
class DataType(IntEnum):
    R_32F = 0
    R_64F = 1
    R_16F = 2
    R_8I = 3
    R_32I = 10
    R_16BF = 14


_ELEMENTS: dict[int, Any] = {
    DataType.R_32F: np.float32,
    DataType.R_64F: np.float64,
    DataType.R_16F: np.float16,
    DataType.R_8I: np.int8,
    DataType.R_32I: np.int32,
    DataType.R_16BF: ml_dtypes.bfloat16,
}
_BY_LETTER = {"S": DataType.R_32F, "D": DataType.R_64F, "H": DataType.R_16F}
# The type of alpha and beta, by `cublasComputeType_t`.
_SCALARS: dict[int, int] = {
    **dict.fromkeys((64, 65), DataType.R_16F),
    **dict.fromkeys((68, 69, 74, 75, 77, 78), DataType.R_32F),
    **dict.fromkeys((70, 71), DataType.R_64F),
    **dict.fromkeys((72, 73), DataType.R_32I),
}


class Operand(NamedTuple):
    """A column-major matrix, as the call gives it. Steps count elements."""

    address: int
    data_type: int
    column_step: int
    batch_step: int = 0


class Gemm(NamedTuple):
    """C = alpha op(A) op(B) + beta C, for each of a batch."""

    operations: tuple[int, int]  # 0 leaves a matrix as it is. For real ones, 1 and 2 transpose it.
    sizes: tuple[int, int, int]  # m, n and k.
    scalars: tuple[int, int]  # The addresses of alpha and beta.
    scalar_type: int
    operands: tuple[Operand, Operand, Operand]
    batches: int = 1


class _Matrix(NamedTuple):
    name: str
    side: Side
    extent: Extent  # A row of it is one of the matrix's columns.
    element: np.dtype[Any]

    def view(self) -> NDArray[Any]:
        rows, size = self.side.rows, self.element.itemsize
        data = self.side.view(rows.address, rows.span(self.extent))
        shape = self.extent.width // size, self.extent.height
        return np.ndarray(shape, self.element, data, strides=(size, rows.pitch))


@serves("cublasSgemm_v2 cublasDgemm_v2 cublasHgemm")
def gemm(
    call: Call, blas: Blas, op_a: int, op_b: int, m: int, n: int, k: int, alpha: Pointer,
    a: Pointer, lda: int, b: Pointer, ldb: int, beta: Pointer, c: Pointer, ldc: int,
) -> None:  # fmt: skip
    batched_gemm(call, blas, op_a, op_b, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1)


@serves("cublasSgemmStridedBatched cublasDgemmStridedBatched cublasHgemmStridedBatched")
def batched_gemm(
    call: Call, blas: Blas, op_a: int, op_b: int, m: int, n: int, k: int, alpha: Pointer,
    a: Pointer, lda: int, step_a: Long, b: Pointer, ldb: int, step_b: Long,
    beta: Pointer, c: Pointer, ldc: int, step_c: Long, batches: int,
) -> None:  # fmt: skip
    kind = _BY_LETTER[call.name.removeprefix("cublas")[0]]
    operands = (
        Operand(a, kind, lda, step_a),
        Operand(b, kind, ldb, step_b),
        Operand(c, kind, ldc, step_c),
    )
    _issue(call, blas, Gemm((op_a, op_b), (m, n, k), (alpha, beta), kind, operands, batches))


@serves("cublasGemmEx cublasSgemmEx")
def mixed_gemm(
    call: Call, blas: Blas, op_a: int, op_b: int, m: int, n: int, k: int, alpha: Pointer,
    a: Pointer, type_a: int, lda: int, b: Pointer, type_b: int, ldb: int,
    beta: Pointer, c: Pointer, type_c: int, ldc: int, compute: int,
) -> None:  # fmt: skip
    kind = DataType.R_32F if call.name == "cublasSgemmEx" else _SCALARS.get(compute, compute)
    operands = Operand(a, type_a, lda), Operand(b, type_b, ldb), Operand(c, type_c, ldc)
    _issue(call, blas, Gemm((op_a, op_b), (m, n, k), (alpha, beta), kind, operands))


@serves("cublasGemmStridedBatchedEx")
def mixed_batched_gemm(
    call: Call, blas: Blas, op_a: int, op_b: int, m: int, n: int, k: int, alpha: Pointer,
    a: Pointer, type_a: int, lda: int, step_a: Long,
    b: Pointer, type_b: int, ldb: int, step_b: Long, beta: Pointer,
    c: Pointer, type_c: int, ldc: int, step_c: Long, batches: int, compute: int,
) -> None:  # fmt: skip
    operands = (
        Operand(a, type_a, lda, step_a),
        Operand(b, type_b, ldb, step_b),
        Operand(c, type_c, ldc, step_c),
    )
    kind = _SCALARS.get(compute, compute)
    _issue(call, blas, Gemm((op_a, op_b), (m, n, k), (alpha, beta), kind, operands, batches))


def _issue(call: Call, blas: Blas, gemm: Gemm) -> None:
    for kind in (gemm.scalar_type, *(operand.data_type for operand in gemm.operands)):
        if kind not in _ELEMENTS:
            raise call.refusal(f"with data or compute type {kind}")
    if min(*gemm.sizes, gemm.batches) < 0 or not set(gemm.operations) <= {0, 1, 2}:
        raise invalid("a size is negative, or an operation is no cublasOperation_t")
    (m, n, k), (op_a, op_b) = gemm.sizes, gemm.operations
    shapes = (k, m) if op_a else (m, k), (n, k) if op_b else (k, n), (m, n)
    for name, operand, (rows, _) in zip("ABC", gemm.operands, shapes, strict=True):
        if operand.column_step < max(rows, 1):
            raise invalid(f"ld{name.lower()} is {operand.column_step}, and {name} has {rows} rows")
    if not m * n * gemm.batches:
        return

    def matrices(batch: int) -> list[_Matrix]:
        """With k = 0, only C."""
        described = list(zip("ABC", gemm.operands, shapes, strict=True))[0 if k else 2 :]
        return [_matrix(call, *each, batch) for each in described]

    matrices(gemm.batches - 1)  # First, so that a wrong count fails at once.
    batches, accessor = list(map(matrices, range(gemm.batches))), Accessor(call)
    scalar, on_device, known = np.dtype(_ELEMENTS[gemm.scalar_type]), [], []
    for name, address in zip(("alpha", "beta"), gemm.scalars, strict=True):
        if blas.has_scalars_on_device:
            on_device.append(_matrix(call, name, Operand(address, gemm.scalar_type, 1), (1, 1), 0))
        else:
            known.append(float(np.frombuffer(call.host.read(address, scalar.itemsize), scalar)[0]))

    def work(stream: Stream) -> None:
        alpha, beta = known or [_read(accessor, stream, item).item() for item in on_device]
        with np.errstate(all="ignore"):
            for *inputs, c in batches:
                result = beta * _read(accessor, stream, c) if beta else np.zeros((m, n))
                if alpha and inputs:
                    a, b = (_read(accessor, stream, matrix) for matrix in inputs)
                    result += alpha * ((a.T if op_a else a) @ (b.T if op_b else b))
                _write(accessor, stream, c, result)

    call.process.streams.submit(call.stream(blas.stream), NodeType.Kernel, work)


def _matrix(call: Call, name: str, operand: Operand, shape: tuple[int, int], batch: int) -> _Matrix:
    element = np.dtype(_ELEMENTS[operand.data_type])
    address = (operand.address + batch * operand.batch_step * element.itemsize) % 2**64
    rows = Rows(address, operand.column_step * element.itemsize)
    extent = Extent(shape[0] * element.itemsize, shape[1])
    side = checked_side(call, rows, extent, f"operand {name}", on_device=True)
    return _Matrix(name, side, extent, element)


def _read(accessor: Accessor, stream: Stream, matrix: _Matrix) -> NDArray[np.float64]:
    if accessor.access(stream, matrix.side, matrix.extent, is_write=False):
        count, first, _ = matrix.side.unwritten(matrix.extent)
        if count and (allocation := matrix.side.allocation):
            message = (
                f"{accessor.name} reads {counted(count, 'unwritten byte')} of {matrix.name}, the "
                f"first at byte {first:,} of {allocation.name}"
            )
            accessor.report(
                "uninitialized", message, "give beta = 0" if matrix.name == "C" else None
            )
    return matrix.view().astype(np.float64)


def _write(
    accessor: Accessor, stream: Stream, matrix: _Matrix, result: NDArray[np.float64]
) -> None:
    if accessor.access(stream, matrix.side, matrix.extent, is_write=True):
        for start in matrix.side.rows.starts(matrix.extent):
            matrix.side.overwritten(start, matrix.extent.width)
        is_whole = matrix.element.kind == "i"  # Then it wraps around.
        matrix.view()[:] = (result.astype(np.int64) if is_whole else result).astype(matrix.element)
