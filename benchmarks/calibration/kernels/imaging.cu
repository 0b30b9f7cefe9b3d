// Image processing: pitched rows, several channels, borders and windows.
#include "numbers.cuh"

template <class T, int C> struct Image {
  char* data; int pitch, width, height;
  DEV T& at(int x, int y, int c) const { return ((T*)(data + y * pitch))[x * C + c]; }
  DEV float clamped(int x, int y, int c) const { return at(min(max(x, 0), width - 1), min(max(y, 0), height - 1), c); }
  DEV void put(int x, int y, int c, float v) const { at(x, y, c) = sizeof(T) < 4 ? fminf(fmaxf(v + .5f, 0), T(-1)) : v; }
};
#define PIXEL(out) int x = THREAD, y = blockIdx.y * blockDim.y + threadIdx.y; if (x >= out.width || y >= out.height) return;

template <class T, int C, int R> __global__ void fixed_filter(Image<T, C> in, Image<T, C> out, const float* taps) {
  PIXEL(out) float sum[C] = {};
  UNROLLED(j, 2 * R + 1) UNROLLED(i, 2 * R + 1) UNROLLED(c, C) sum[c] += taps[j * (2 * R + 1) + i] * in.clamped(x + i - R, y + j - R, c);
  UNROLLED(c, C) out.put(x, y, c, sum[c]);
}

template <class T, int C> __global__ void dilate(Image<T, C> in, Image<T, C> out, const char* mask, int2 size, int2 anchor) {
  PIXEL(out) float top[C] = {};
  for (int j = 0; j < size.y; ++j) for (int i = 0; i < size.x; ++i)
    if (mask[j * size.x + i]) UNROLLED(c, C) top[c] = fmaxf(top[c], in.at(x + i - anchor.x, y + j - anchor.y, c));
  UNROLLED(c, C) out.at(x, y, c) = top[c];
}

template <class T, int C, int Rows> __global__ void column_filter(Image<T, C> in, Image<T, C> out, const float* taps, int count) {
  PIXEL(out) float sum[Rows][C] = {};
  for (int j = 0; j < count; ++j) UNROLLED(r, Rows) UNROLLED(c, C) sum[r][c] += taps[j] * in.at(x, y * Rows + r + j, c);
  UNROLLED(r, Rows) UNROLLED(c, C) out.put(x, y * Rows + r, c, sum[r][c]);
}

DEV float cubic(float t) { t = fabsf(t); return t < 1 ? (1.5f * t - 2.5f) * t * t + 1 : ((2.5f - .5f * t) * t - 4) * t + 2; }
struct Homography { float m[9]; };
template <class T, int C, int Taps> __global__ void warp_image(Image<T, C> in, Image<T, C> out, Homography h) {
  PIXEL(out) float w = h.m[6] * x + h.m[7] * y + h.m[8], sum[C] = {};
  float u = (h.m[0] * x + h.m[1] * y + h.m[2]) / w, v = (h.m[3] * x + h.m[4] * y + h.m[5]) / w;
  if (u < 0 || v < 0 || u >= in.width || v >= in.height) return;
  UNROLLED(j, Taps) UNROLLED(i, Taps) {
    int px = (int)u + i - (Taps - 1) / 2, py = (int)v + j - (Taps - 1) / 2;
    float weight = Taps > 2 ? cubic(u - px) * cubic(v - py) : (1 - fabsf(u - px)) * (1 - fabsf(v - py));
    UNROLLED(c, C) sum[c] += weight * in.clamped(px, py, c);
  }
  UNROLLED(c, C) out.put(x, y, c, sum[c]);
}

template <class T, int C, int R> __global__ void median(Image<T, C> in, Image<T, C> out) {
  PIXEL(out) constexpr int N = (2 * R + 1) * (2 * R + 1);
  for (int c = 0; c < C; ++c) {
    T v[N];
    UNROLLED(i, N) v[i] = in.at(x + i % (2 * R + 1), y + i / (2 * R + 1), c);
    UNROLLED(i, N / 2 + 1) UNROLLED(j, N) if (j > i) { T low = min(v[i], v[j]); v[j] = max(v[i], v[j]), v[i] = low; }
    out.at(x, y, c) = v[N / 2];
  }
}

template <class T, int C> __global__ void bilateral(Image<T, C> in, Image<T, C> out, int radius, float space, float tone) {
  PIXEL(out) float sum[C] = {}, total = 0;
  for (int j = -radius; j <= radius; ++j) for (int i = -radius; i <= radius; ++i) {
    float gap = 0;
    UNROLLED(c, C) { float d = in.clamped(x + i, y + j, c) - in.at(x, y, c); gap += d * d; }
    float weight = expf(-(i * i + j * j) / space - gap / tone);
    total += weight;
    UNROLLED(c, C) sum[c] += weight * in.clamped(x + i, y + j, c);
  }
  UNROLLED(c, C) out.put(x, y, c, sum[c] / total);
}

template <class T, int C> __global__ void blend(Image<T, C> a, Image<T, C> b, Image<T, C> out, float gamma) {
  PIXEL(out) float cover = a.at(x, y, C - 1) / 255.f;
  UNROLLED(c, C) out.put(x, y, c, powf(cover * a.at(x, y, c) + (1 - cover) * b.at(x, y, c), gamma));
}

template <class T, int C> __global__ void moments(Image<T, C> in, double* out) {
  double sum[C] = {}, squares[C] = {};
  for (int y = blockIdx.x; y < in.height; y += gridDim.x) for (int x = threadIdx.x; x < in.width; x += blockDim.x)
    UNROLLED(c, C) { double v = in.at(x, y, c); sum[c] += v, squares[c] += v * v; }
  UNROLLED(c, C) atomicAdd(out + c, lane_sum<32>(sum[c])), atomicAdd(out + C + c, lane_sum<32>(squares[c]));
}

#define SOME(T, C) KEEP(fixed_filter<T, C, 1>) KEEP(fixed_filter<T, C, 2>) KEEP(dilate<T, C>) KEEP(column_filter<T, C, 4>) \
  KEEP(warp_image<T, C, 2>) KEEP(warp_image<T, C, 4>) KEEP(median<T, C, 1>) KEEP(bilateral<T, C>) KEEP(blend<T, C>) KEEP(moments<T, C>)
SOME(unsigned char, 1) SOME(unsigned char, 3) SOME(unsigned short, 4) SOME(float, 1) SOME(float, 3)
KEEP(median<float, 1, 2>) KEEP(median<unsigned short, 1, 3>)
