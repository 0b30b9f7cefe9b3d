// Built for the device, this is one kernel that applies operation `which` to each triple.
// Built for the host, it is a function that does the same with the CPU and NVIDIA's host code.
// Each line of OPERATIONS is: name, result type, operand type, device code, host code.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <fenv.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

typedef float f32; typedef double f64; typedef __half f16; typedef __nv_bfloat16 bf16;
typedef int32_t s32; typedef uint32_t u32; typedef int64_t s64; typedef uint64_t u64;
typedef uint8_t e4m3; typedef uint8_t e5m2;

#define SAME(X, name, R, T, code) X(name, R, T, code, code)
#define ROUNDED(mode, code) (fesetround(mode), code)
#define MODES(X, name, R, T, intrinsic, arguments, code)                  \
  X(name##_rn, R, T, intrinsic##_rn arguments, ROUNDED(FE_TONEAREST, code)) \
  X(name##_rz, R, T, intrinsic##_rz arguments, ROUNDED(FE_TOWARDZERO, code)) \
  X(name##_ru, R, T, intrinsic##_ru arguments, ROUNDED(FE_UPWARD, code))     \
  X(name##_rd, R, T, intrinsic##_rd arguments, ROUNDED(FE_DOWNWARD, code))
#define SAME_MODES(X, R, T, f) \
  SAME(X, f##_rn, R, T, f##_rn(a)) SAME(X, f##_rz, R, T, f##_rz(a)) \
  SAME(X, f##_ru, R, T, f##_ru(a)) SAME(X, f##_rd, R, T, f##_rd(a))

#define WIDE_FLOATS(X, T, p, fused)                                                            \
  MODES(X, add_##T, T, T, __##p##add, (a, b), a + b)                                           \
  MODES(X, mul_##T, T, T, __##p##mul, (a, b), a * b)                                           \
  MODES(X, div_##T, T, T, __##p##div, (a, b), a / b)                                           \
  MODES(X, sqrt_##T, T, T, __##p##sqrt, (a), sqrt(a))                                          \
  MODES(X, rcp_##T, T, T, __##p##rcp, (a), 1 / a)                                              \
  MODES(X, fma_##T, T, T, fused, (a, b, c), fma(a, b, c))                                      \
  SAME(X, rint_##T, T, T, rint(a)) SAME(X, floor_##T, T, T, floor(a))                          \
  SAME(X, round_##T, T, T, round(a)) SAME(X, fmod_##T, T, T, fmod(a, b))                       \
  SAME(X, copysign_##T, T, T, copysign(a, b)) SAME(X, nextafter_##T, T, T, nextafter(a, b))    \
  SAME(X, compare_##T, u32, T, (a < b) + 2 * (a >= b) + 4 * (a != b) + 8 * !(a > b))

#define NARROW_FLOATS(X, T, name)                                                              \
  SAME_MODES(X, T, f32, __float2##name) SAME(X, double_to_##T, T, f64, __double2##name(a))     \
  SAME(X, T##_to_float, f32, T, __##name##2float(a))                                           \
  SAME(X, T##_to_int, s32, T, __##name##2int_rz(a))                                            \
  SAME(X, int_to_##T, T, s32, __int2##name##_rn(a))                                            \
  SAME(X, add_##T, T, T, __hadd_rn(a, b)) SAME(X, sub_##T, T, T, __hsub_rn(a, b))              \
  SAME(X, mul_##T, T, T, __hmul_rn(a, b)) SAME(X, add_sat_##T, T, T, __hadd_sat(a, b))         \
  SAME(X, max_##T, T, T, __hmax(a, b)) SAME(X, min_nan_##T, T, T, __hmin_nan(a, b))            \
  SAME(X, neg_abs_##T, T, T, __hneg(__habs(a)))                                                \
  SAME(X, packed_mul_##T, T, T, __high2##name(__hmul2_rn(__halves2##name##2(c, a), __halves2##name##2(a, b)))) \
  SAME(X, compare_##T, u32, T, __hlt(a, b) + 2 * __hgeu(a, b) + 4 * __hne(a, b))

#define TINY_FLOATS(X, T, format)                                                              \
  SAME(X, float_to_##T, T, f32, __nv_cvt_float_to_fp8(a, __NV_SATFINITE, format))              \
  SAME(X, half_to_##T, T, f16, __nv_cvt_halfraw_to_fp8(a, __NV_SATFINITE, format))             \
  SAME(X, T##_to_half, f16, T, f16(__nv_cvt_fp8_to_halfraw(a, format)))

#define INTEGERS(X, T, bits, Twice)                                                            \
  SAME(X, mad_##T, T, T, u64(a) * b + c) SAME(X, mulhi_##T, T, T, Twice(a) * b >> bits)        \
  SAME(X, div_##T, T, T, b && b != T(-1) ? a / b : 0) SAME(X, rem_##T, T, T, b && b != T(-1) ? a % b : 0) \
  SAME(X, shifts_##T, T, T, (a >> (b & bits - 1)) ^ T(u64(c) << (b & bits - 1)))               \
  SAME(X, clamp_##T, T, T, a < b ? b : a > c ? c : a) SAME(X, logic_##T, T, T, (a & b) ^ (~a | c)) \
  SAME(X, T##_to_float, f32, T, f32(a)) SAME(X, T##_to_double, f64, T, f64(a))

#define OPERATIONS(X)                                                                          \
  WIDE_FLOATS(X, f32, f, __fmaf) WIDE_FLOATS(X, f64, d, __fma)                                 \
  NARROW_FLOATS(X, f16, half) NARROW_FLOATS(X, bf16, bfloat16)                                 \
  TINY_FLOATS(X, e4m3, __NV_E4M3) TINY_FLOATS(X, e5m2, __NV_E5M2)                              \
  INTEGERS(X, s32, 32, s64) INTEGERS(X, u32, 32, u64)                                          \
  INTEGERS(X, s64, 64, __int128) INTEGERS(X, u64, 64, (unsigned __int128))                     \
  MODES(X, double_to_float, f32, f64, __double2float, (a), f32(a))                             \
  MODES(X, long_to_float, f32, s64, __ll2float, (a), f32(a))                                   \
  X(float_to_int, s32, f32, __float2int_rn(a), a != a ? 0 : s32(fmax(fmin(rint(f64(a)), 2147483647.), -2147483648.))) \
  X(float_to_uint, u32, f32, __float2uint_rd(a), a != a ? 0 : u32(fmax(fmin(floor(f64(a)), 4294967295.), 0.))) \
  X(popc, s32, u64, __popcll(a), __builtin_popcountll(a))                                      \
  X(clz, s32, u32, __clz(a), a ? __builtin_clz(a) : 32) X(ffs, s32, s64, __ffsll(a), __builtin_ffsll(a)) \
  X(funnel, u32, u32, __funnelshift_r(a, b, c), (u64(b) << 32 | a) >> (c & 31))                \
  X(swap_bytes, u32, u32, __byte_perm(a, 0, 0x0123), __builtin_bswap32(a))

#define CASE(R, T, code)                                             \
  if (!which--) {                                                    \
    T a = ((T*)in)[3 * i], b = ((T*)in)[3 * i + 1], c = ((T*)in)[3 * i + 2]; \
    ((R*)out)[i] = code;                                             \
  }

#ifdef __CUDACC__
#define ON_DEVICE(name, R, T, device, host) CASE(R, T, device)
extern "C" __global__ void apply(int which, void* in, void* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  OPERATIONS(ON_DEVICE)
}
#else
#define ON_HOST(name, R, T, device, host) CASE(R, T, host)
#define DESCRIBED(name, R, T, device, host) #name " " #R " " #T "\n"
extern "C" const char* operations() { return OPERATIONS(DESCRIBED); }
extern "C" void apply(int chosen, void* in, void* out, int count) {
  for (int i = 0; i < count; ++i) {
    int which = chosen;
    OPERATIONS(ON_HOST)
    fesetround(FE_TONEAREST);
  }
}
#endif
