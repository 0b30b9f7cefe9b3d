// c += a * b in one warp. Each kernel is named for its types, and every pitch is 64 elements.
#include <mma.h>

using namespace nvcuda::wmma;

#define PRODUCT(name, m, n, k, Stored, Element, Sum, AMajor, BMajor, c_major) \
  extern "C" __global__ void name(const Stored* a, const Stored* b, Sum* c) { \
    fragment<matrix_a, m, n, k, Element, AMajor> left;                        \
    fragment<matrix_b, m, n, k, Element, BMajor> right;                       \
    fragment<accumulator, m, n, k, Sum> sums;                                 \
    load_matrix_sync(left, a, 64);                                            \
    load_matrix_sync(right, b, 64);                                           \
    load_matrix_sync(sums, c, 64, c_major);                                   \
    mma_sync(sums, left, right, sums);                                        \
    store_matrix_sync(c, sums, 64, c_major);                                  \
  }

PRODUCT(f16_f32, 16, 16, 16, half, half, float, row_major, col_major, mem_row_major)
PRODUCT(f16_f16, 32, 8, 16, half, half, half, col_major, row_major, mem_col_major)
PRODUCT(bf16_f32, 8, 32, 16, nv_bfloat16, nv_bfloat16, float, row_major, row_major, mem_col_major)
PRODUCT(tf32_f32, 16, 16, 8, float, precision::tf32, float, col_major, col_major, mem_row_major)
PRODUCT(f64_f64, 8, 8, 4, double, double, double, row_major, col_major, mem_row_major)
PRODUCT(s8_s32, 32, 8, 16, signed char, signed char, int, col_major, row_major, mem_row_major)
PRODUCT(u8_s32, 16, 16, 16, unsigned char, unsigned char, int, row_major, col_major, mem_col_major)
