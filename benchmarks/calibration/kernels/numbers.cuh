// Real and complex element types, and a way to instantiate a kernel template.
#pragma once
#include <cuda_fp16.h>

#define KEEP_JOIN(a, b) a##b
#define KEEP_NAME(n) KEEP_JOIN(kept_, n)
#define KEEP(...) void* KEEP_NAME(__COUNTER__) = (void*)__VA_ARGS__;
#define FOR_FOUR_TYPES(M) M(float) M(double) M(Complex<float>) M(Complex<double>)
#define UNROLLED(i, n) _Pragma("unroll") for (int i = 0; i < (n); ++i)
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)
#define GRID_STRIDE(i, n) for (int i = THREAD; i < (n); i += gridDim.x * blockDim.x)
#define OWN_PIXEL int x = THREAD, y = blockIdx.y * blockDim.y + threadIdx.y; if (x >= size.x || y >= size.y) return
#define DEV __device__ __forceinline__

template <class T> struct alignas(2 * sizeof(T)) Complex { T re, im; };
template <class T> DEV Complex<T> operator+(Complex<T> a, Complex<T> b) { return {a.re + b.re, a.im + b.im}; }
template <class T> DEV Complex<T> operator-(Complex<T> a, Complex<T> b) { return {a.re - b.re, a.im - b.im}; }
template <class T> DEV Complex<T> operator*(Complex<T> a, Complex<T> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
template <class T> DEV Complex<T> operator/(Complex<T> a, Complex<T> b) {
  T scale = 1 / (fabs(b.re) + fabs(b.im)), re = b.re * scale, im = b.im * scale;
  T rest = scale / (re * re + im * im);
  return {(a.re * re + a.im * im) * rest, (a.im * re - a.re * im) * rest};
}
template <class T> DEV T size_of(T a) { return fabs(a); }
template <class T> DEV T size_of(Complex<T> a) { return fabs(a.re) + fabs(a.im); }
template <class T> DEV T from_lane(T a, int lane) { return __shfl_sync(~0u, a, lane); }
template <class T> DEV Complex<T> from_lane(Complex<T> a, int lane) { return {from_lane(a.re, lane), from_lane(a.im, lane)}; }
template <class T> DEV void add_to(T* at, T a) { atomicAdd(at, a); }
template <class T> DEV void add_to(Complex<T>* at, Complex<T> a) { atomicAdd(&at->re, a.re); atomicAdd(&at->im, a.im); }
template <int Lanes, class T> DEV T lane_sum(T a) {
  for (int step = Lanes / 2; step; step /= 2) a = a + from_lane(a, threadIdx.x ^ step);
  return a;
}
