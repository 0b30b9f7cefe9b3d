"""What parameters point to, judged against the C++ declarations that nvcc compiled."""

import ml_dtypes
import numpy as np
import pytest

from gputool_core.errors import RuleError
from gputool_core.ptx.parser import parse_ptx
from gputool_core.run_check.argument_text import GivenArray, ReadArgument, read_argument
from gputool_core.run_check.parameters import check_types, example_arguments, uses_of
from support.cuda_kernels import ptx_of

SOURCE = """#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define K extern "C" __global__ void
#define T threadIdx.x
struct Pair { int n; const float* x; double* y; };
__noinline__ __device__ float first(const void* p) { return *(const double*)p; }
K floats(const float* x, float* y) { y[T] = 2 * x[T]; }
K doubles(const double* x) { ((double*)x)[T] = exp(x[T]); }
K halves(const half* x, float* y) { y[T] = __half2float(x[T]) * 3; }
K vectors(const float4* x, float* y) { float4 v = x[T]; y[T] = v.x * v.y + v.z * v.w; }
K atomic(float* x) { atomicAdd(x, 1); }
K strided(const float* x, float* y, size_t pitch, size_t n) {
  for (size_t i = T; i < n; i += 32) y[i] = 3 * *(const float*)((const char*)x + pitch + 4 * i);
}
K wide_copy(const float4* x, float4* y) { y[T] = x[T]; }
K int_copy(const int* x, int* y) { y[T] = x[T]; }
K byte_copy(const char* x, char* y) { y[T] = x[T]; }
K clear(float* x, float* y, int n) { x[T] = 0; float s = 0; while (n--) s = s * s + n; *y = s; }
K either(const void* x, float* y, int kind) {
  y[T] = 3 * (kind ? ((const float*)x)[T] : __bfloat162float(((const nv_bfloat16*)x)[T]));
}
K passed_on(const float* x, float* y) { y[T] = x[T] * first(x + 8); }
K pair(Pair p) { p.y[T] = 3.0 * (p.x[T] * 5); }
"""
TYPES = {"f16": "f2", "bf16": ml_dtypes.bfloat16, "f32": "f4", "f64": "f8", "s64": "i8"}
TYPES |= {"s32": "i4", "u8": "u1", "c64": "c8"}
BITS = "s32 u8"


@pytest.fixture(scope="module", params=["sm_80", "sm_100"])  # Two generations of NVVM.
def module(request):
    return parse_ptx(ptx_of(SOURCE, arch=request.param))[0]


def is_taken(module, kernel, argument):
    try:
        check_types([argument], uses_of(module, module.kernels[kernel]))
    except RuleError:
        return False
    return True


@pytest.mark.parametrize(
    ("kernel", "taken", "refused"),
    [
        ("floats", f"f32 c64 {BITS}", "f64 s64 f16 bf16"),
        ("doubles", f"f64 {BITS}", "f32 c64 f16"),
        ("halves", f"f16 {BITS}", "bf16 f32 f64"),
        ("vectors", "f32", "f64 f16"),
        ("atomic", "f32", "f64"),
        ("strided", "f32", "f64"),
        ("wide_copy", " ".join(TYPES), ""),
        ("int_copy", " ".join(TYPES), ""),
        ("byte_copy", " ".join(TYPES), ""),
        ("clear", "f32 f16", ""),
        ("either", "f32 bf16", "f64"),
        ("passed_on", " ".join(TYPES), ""),
    ],
)
def test_an_array_is_refused_only_if_no_access_can_be_meant_for_it(module, kernel, taken, refused):
    verdicts = {
        name: is_taken(module, kernel, ReadArgument(None, (GivenArray(np.zeros(4, TYPES[name])),)))
        for name in f"{taken} {refused}".split()
    }
    assert verdicts == dict.fromkeys(taken.split(), True) | dict.fromkeys(refused.split(), False)


def test_a_structs_pointers_are_found_by_their_offsets(module):
    assert is_taken(module, "pair", read_argument("{s32=1,f32:4,f64:4}", 0))
    assert not is_taken(module, "pair", read_argument("{s32=1,f32:4,f32:4}", 0))
    assert not is_taken(module, "pair", read_argument("{s32=1,f64:4,f64:4}", 0))


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        ("strided", "f32 f32 1 1"),
        ("halves", "f16 f32"),
        ("doubles", "f64"),
        ("int_copy", "s32 s32"),
    ],
)
def test_the_suggested_arguments_have_the_declared_types(module, kernel, expected):
    function = module.kernels[kernel]
    examples = example_arguments(function.parameters, uses_of(module, function))
    assert [example.partition(":")[0] for example in examples] == expected.split()
