"""Calls each of cuBLAS's GEMMs on seeded shapes, and compares it with a plain loop over k."""

import ctypes
import itertools

import ml_dtypes
import numpy as np

cuda, blas = ctypes.CDLL("libcudart.so.13"), ctypes.CDLL("libcublas.so.13")
random, handle, Word = np.random.default_rng(0), ctypes.c_void_p(), ctypes.c_int64
TYPES = {np.float32: 0, np.float64: 1, np.float16: 2, np.int8: 3, np.int32: 10}
TYPES[ml_dtypes.bfloat16] = 14
LETTERS = {"S": np.float32, "D": np.float64, "H": np.float16}
MIXED = [  # The inputs' type, C's, that of alpha and beta, and cublasComputeType_t.
    (np.float16, np.float32, np.float32, 68),
    (ml_dtypes.bfloat16, ml_dtypes.bfloat16, np.float32, 68),
    (np.float16, np.float16, np.float16, 64),
    (np.int8, np.int32, np.int32, 72),
]


def call(function, *arguments):
    assert function(*arguments) == 0, function


def on_device(array):
    pointer = ctypes.c_void_p()
    call(cuda.cudaMalloc, ctypes.byref(pointer), Word(array.nbytes))
    call(cuda.cudaMemcpy, pointer, Word(array.ctypes.data), Word(array.nbytes), 1)
    return pointer


def check(name, inputs, output, scalar, compute=None):
    is_batched = "Batched" in name
    for turns in itertools.product((0, 1), repeat=2):
        (m, n, k), batches = random.integers(1, 7, 3).tolist(), 3 if is_batched else 1
        shapes = [(m, k)[:: -1 if turns[0] else 1], (k, n)[:: -1 if turns[1] else 1], (m, n)]
        # Column-major, with two more rows than are used. Small integers make every sum exact.
        stored = [
            random.integers(-3, 4, (batches, columns, rows + 2)).astype(dtype)
            for (rows, columns), dtype in zip(shapes, (inputs, inputs, output), strict=True)
        ]
        a, b, c = (array[:, :, :-2].astype(float).transpose(0, 2, 1) for array in stored)
        a, b = (x.transpose(0, 2, 1) if turn else x for x, turn in zip((a, b), turns, strict=True))
        product = sum(a[:, :, step, None] * b[:, None, step, :] for step in range(k))
        expected = stored[2].copy()
        expected[:, :, :-2] = (2 * product - c).transpose(0, 2, 1)

        operands = [
            [on_device(array)]
            + [TYPES[array.dtype.type]] * bool(compute)
            + [array.shape[2]]
            + [Word(array[0].size)] * is_batched
            for array in stored
        ]
        scalars = np.array([2], scalar), np.array([-1], scalar)
        call(blas.cublasSetPointerMode_v2, handle, turns[0])
        alpha, beta = (on_device(x) if turns[0] else Word(x.ctypes.data) for x in scalars)
        arguments = [*turns, m, n, k, alpha, *operands[0], *operands[1], beta, *operands[2]]
        arguments += [batches] * is_batched + [compute, -1] * bool(compute)
        call(getattr(blas, name), handle, *arguments)
        result = np.empty_like(expected)
        call(cuda.cudaMemcpy, Word(result.ctypes.data), operands[2][0], Word(result.nbytes), 2)
        assert np.array_equal(result, expected), (name, turns)


call(blas.cublasCreate_v2, ctypes.byref(handle))
for letter, dtype in LETTERS.items():
    check(f"cublas{letter}gemm" + "_v2" * (letter != "H"), dtype, dtype, dtype)
    check(f"cublas{letter}gemmStridedBatched", dtype, dtype, dtype)
for types in MIXED:
    check("cublasGemmEx", *types)
    check("cublasGemmStridedBatchedEx", *types)
