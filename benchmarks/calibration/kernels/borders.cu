// Integer image filters built from accessors and functors, with clamped borders and guarded stores at row ends.
#include "numbers.cuh"

using U8 = unsigned char;
using U16 = unsigned short;
using I64 = long long;
DEV int clamped(int v, int low, int high) { return min(max(v, low), high); }
template <class T> DEV T saturated(int v) { return clamped(v, 0, T(-1)); }
template <class T, int Channels> struct Image {
  U8* data; int pitch, width, height;
  DEV T* row(int y) const { return (T*)(data + clamped(y, 0, height - 1) * pitch); }
  DEV T operator()(int x, int y, int c = 0) const { return row(y)[clamped(x, 0, width - 1) * Channels + c]; }
  template <int N> DEV void store(int x, int y, const T (&elements)[N]) const {
    T* to = row(y) + x * Channels;
    constexpr int PerWord = 4 / sizeof(T);
    if (N % PerWord == 0 && x + N / Channels <= width && size_t(to) % 4 == 0) UNROLLED(w, N / PerWord) {
      union { unsigned word; T part[PerWord]; } packed;
      UNROLLED(i, PerWord) packed.part[i] = elements[w * PerWord + i];
      ((unsigned*)to)[w] = packed.word;
    } else UNROLLED(i, N) if (x + i / Channels < width) to[i] = elements[i];
  }
};
// Reads N elements from any address as aligned words, so rows must be padded by a word.
template <class T, int N> DEV void unpack(const T* from, int (&elements)[N]) {
  constexpr int PerWord = 4 / sizeof(T);
  const unsigned* words = (const unsigned*)(size_t(from) & ~size_t(3));
  unsigned selector = 0x3210 + 0x1111 * (size_t(from) & 3);
  UNROLLED(i, N) elements[i] = __byte_perm(words[i / PerWord], words[i / PerWord + 1], selector) >> i % PerWord * 8 * sizeof(T) & T(-1);
}
template <int N> struct InParameters { int w[N]; DEV const int* open() const { return w; } };
template <int N> struct InGlobal { const int* w; DEV const int* open() const { return w; } };
template <int N> struct InShared {
  const short* w;
  DEV const int* open() const {
    __shared__ int held[N];
    for (int i = threadIdx.y * blockDim.x + threadIdx.x; i < N; i += blockDim.x * blockDim.y) held[i] = w[i];
    __syncthreads();
    return held;
  }
};
#define PLACE(outputs) int x = THREAD * (outputs), y = blockIdx.y * blockDim.y + threadIdx.y; if (x >= out.width || y >= out.height) return

template <class T, int C, int Side, int Outputs, template <int> class Mask> __global__ void clamped_filter(Image<T, C> in, Mask<Side * Side> mask, int2 anchor, int divisor, Image<T, C> out) {
  const int* w = mask.open();
  PLACE(Outputs);
  int sum[Outputs * C] = {};
  UNROLLED(j, Side) UNROLLED(i, Side) UNROLLED(e, Outputs * C) sum[e] += w[j * Side + i] * in(x + e / C + i - anchor.x, y + j - anchor.y, e % C);
  T result[Outputs * C];
  UNROLLED(e, Outputs * C) result[e] = saturated<T>(sum[e] / divisor);
  out.store(x, y, result);
}

template <class T, int C, int Side, class Sum, template <int> class Mask> __global__ __launch_bounds__(256) void word_filter(Image<T, C> in, Mask<2 * Side> mask, int shift, Image<T, C> out) {
  const int* w = mask.open();
  PLACE(4);
  Sum sum[4 * C] = {};
  bool inside = x >= Side / 2 && x + 4 + Side / 2 <= in.width;
  UNROLLED(j, Side) {
    int line[(Side + 3) * C];
    if (inside) unpack(in.row(y + j - Side / 2) + (x - Side / 2) * C, line);
    else UNROLLED(e, (Side + 3) * C) line[e] = in(x + e / C - Side / 2, y + j - Side / 2, e % C);
    UNROLLED(e, 4 * C) {
      int across = 0;
      UNROLLED(i, Side) across += w[i] * line[e + i * C];
      sum[e] += Sum(across) * w[Side + j];
    }
  }
  T result[4 * C];
  UNROLLED(e, 4 * C) result[e] = saturated<T>((sum[e] + (Sum(1) << shift - 1)) >> shift);
  out.store(x, y, result);
}

struct Erode { static constexpr int neutral = 65535; template <class T> DEV T operator()(T a, T b) const { return a < b ? a : b; } };
struct Dilate { static constexpr int neutral = 0; template <class T> DEV T operator()(T a, T b) const { return a > b ? a : b; } };
template <class T, int C, int Side, int Outputs, class Pick> __global__ void masked_morphology(Image<T, C> in, const U8* __restrict__ mask, Image<T, C> out) {
  PLACE(Outputs);
  T best[Outputs * C];
  UNROLLED(e, Outputs * C) best[e] = T(Pick::neutral);
  UNROLLED(j, Side) UNROLLED(i, Side) if (mask[j * Side + i])
    UNROLLED(e, Outputs * C) best[e] = Pick()(best[e], in(x + e / C + i - Side / 2, y + j - Side / 2, e % C));
  out.store(x, y, best);
}

template <class T> DEV void order(T& low, T& high) { T least = Erode()(low, high); high = Dilate()(low, high); low = least; }
template <class T, int C, int Wide, int High, int Outputs> __global__ void forgetful_median(Image<T, C> in, Image<T, C> out) {
  PLACE(Outputs);
  constexpr int Held = Wide * High / 2 + 2;
  T result[Outputs * C];
  UNROLLED(e, Outputs * C) {
    auto sample = [&](int k) { return in(x + e / C + k % Wide - Wide / 2, y + k / Wide - High / 2, e % C); };
    T held[Held];
    UNROLLED(k, Held) held[k] = sample(k);
    UNROLLED(round, Held - 2) {  // Neither extreme of so many samples can be the median.
      UNROLLED(k, Held) if (k > round) order(held[round], held[k]);
      UNROLLED(k, Held - 1) if (k > round) order(held[k], held[Held - 1]);
      if (round < Held - 3) held[Held - 1] = sample(Held + round);
    }
    result[e] = held[Held - 2];
  }
  out.store(x, y, result);
}

// The gradient-corrected interpolation of Malvar, He and Cutler (2004), in sixteenths.
template <class T, int C, int Outputs> __global__ void demosaic(Image<T, 1> in, Image<T, C> out) {
  int x = THREAD * Outputs, y = (blockIdx.y * blockDim.y + threadIdx.y) * 2;
  if (x >= out.width || y >= out.height) return;
  int near[6][Outputs + 4];
  UNROLLED(j, 6) UNROLLED(i, Outputs + 4) near[j][i] = in(abs(x + i - 2), abs(y + j - 2));
  UNROLLED(j, 2) {
    T result[Outputs * C];
    UNROLLED(i, Outputs) {
      auto pair = [&](int dx, int dy) { return near[j + 2 + dy][i + 2 + dx] + near[j + 2 - dy][i + 2 - dx]; };
      int own = near[j + 2][i + 2], corners = pair(1, 1) + pair(1, -1), far = pair(2, 0) + pair(0, 2), colour[3];
      if (i % 2 == j) {
        colour[2 * j] = 16 * own; colour[1] = 8 * own + 4 * (pair(1, 0) + pair(0, 1)) - 2 * far; colour[2 - 2 * j] = 12 * own + 4 * corners - 3 * far;
      } else {
        colour[1] = 16 * own;
        colour[2 * j] = 10 * own + 8 * pair(1, 0) - 2 * (corners + pair(2, 0)) + pair(0, 2);
        colour[2 - 2 * j] = 10 * own + 8 * pair(0, 1) - 2 * (corners + pair(0, 2)) + pair(2, 0);
      }
      UNROLLED(c, C) result[i * C + c] = c < 3 ? saturated<T>(colour[c] + 8 >> 4) : T(-1);
    }
    if (y + j < out.height) out.store(x, y + j, result);
  }
}

struct Cubic {
  static constexpr int taps = 4;
  DEV float operator()(float d) const { return d < 1 ? (1.5f * d - 2.5f) * d * d + 1 : ((2.5f - .5f * d) * d - 4) * d + 2; }
};
struct Lanczos {
  static constexpr int taps = 6;
  DEV float operator()(float d) const { return d < 1e-4f ? 1 : .30396355f * sinpif(d) * sinpif(d / 3) / (d * d); }
};
template <class T, int C, int Outputs, class Window> __global__ void fixed_point_resize(Image<T, C> in, longlong2 origin, longlong2 step, Image<T, C> out) {
  PLACE(Outputs);
  constexpr int Taps = Window::taps;
  auto weigh = [](I64 place, int (&w)[Taps]) {
    UNROLLED(i, Taps) w[i] = __float2int_rn(16384 * Window()(fabsf(unsigned(place) * 0x1p-32f + (Taps / 2 - 1 - i))));
    return int(place >> 32) - Taps / 2 + 1;
  };
  int down[Taps], across[Taps], top = weigh(origin.y + y * step.y, down);
  T result[Outputs * C];
  UNROLLED(k, Outputs) {
    int left = weigh(origin.x + (x + k) * step.x, across);
    I64 sum[C] = {};
    UNROLLED(j, Taps) UNROLLED(i, Taps) UNROLLED(c, C) sum[c] += I64(down[j] * across[i]) * in(left + i, top + j, c);
    UNROLLED(c, C) result[k * C + c] = saturated<T>(sum[c] + (1 << 27) >> 28);
  }
  out.store(x, y, result);
}

template <class T, int C, int Side, int Lines> __global__ __launch_bounds__(256, 2) void tiled_sharpen(Image<T, C> in, InParameters<Side> mask, int gain, int threshold, Image<T, C> out) {
  __shared__ T tile[8 * Lines + Side - 1][(32 + Side - 1) * C];
  int left = blockIdx.x * 32, top = blockIdx.y * 8 * Lines, tx = threadIdx.x, ty = threadIdx.y * Lines, across[Lines + Side - 1][C] = {};
  for (int j = threadIdx.y; j < 8 * Lines + Side - 1; j += 8) for (int i = tx; i < 32 + Side - 1; i += 32)
    UNROLLED(c, C) tile[j][i * C + c] = in(left + i - Side / 2, top + j - Side / 2, c);
  __syncthreads();
  UNROLLED(j, Lines + Side - 1) UNROLLED(i, Side) UNROLLED(c, C) across[j][c] += mask.w[i] * tile[ty + j][(tx + i) * C + c];
  UNROLLED(k, Lines) if (top + ty + k < out.height) {
    T result[C];
    UNROLLED(c, C) {
      I64 blurred = 0;
      UNROLLED(j, Side) blurred += I64(mask.w[j]) * across[k + j][c];
      int own = tile[ty + k + Side / 2][(tx + Side / 2) * C + c], detail = own - int(blurred >> 24);
      result[c] = abs(detail) < threshold ? own : saturated<T>(own + (detail * gain >> 8));
    }
    out.store(left + tx, top + ty + k, result);
  }
}

template <class T, int C, int Side> __global__ void local_deviation(Image<T, C> in, Image<T, C> out) {
  PLACE(4);
  unsigned sum[4 * C] = {};
  unsigned long long squares[4 * C] = {};
  for (int j = 0; j < Side; ++j) {
    int line[(Side + 3) * C];
    unpack(in.row(y + j) + x * C, line);
    UNROLLED(e, 4 * C) UNROLLED(i, Side) { unsigned v = line[e + i * C]; sum[e] += v; squares[e] += v * v; }
  }
  T result[4 * C];
  UNROLLED(e, 4 * C) result[e] = saturated<T>(sqrtf(squares[e] * Side * Side - I64(sum[e]) * sum[e]) * (1.f / (Side * Side)));
  out.store(x, y, result);
}

#define FORMAT(T, C, Outputs, Side, Sum, Mask) KEEP(clamped_filter<T, C, 3, Outputs, InParameters>) KEEP(clamped_filter<T, C, Side, 2, Mask>) \
  KEEP(word_filter<T, C, C == 1 ? 7 : 3, Sum, Mask>) KEEP(forgetful_median<T, C, 3, 3, Outputs>) KEEP(fixed_point_resize<T, C, Outputs, Cubic>) \
  KEEP(fixed_point_resize<T, C, 1, Lanczos>) KEEP(tiled_sharpen<T, C, Side + 2, Outputs>) KEEP(local_deviation<T, C, Side>)
FORMAT(U8, 1, 8, 9, int, InShared) FORMAT(U8, 3, 4, 5, int, InGlobal) FORMAT(U8, 4, 2, 7, int, InParameters)
FORMAT(U16, 1, 4, 7, I64, InGlobal) FORMAT(U16, 3, 2, 5, I64, InParameters) FORMAT(U16, 4, 1, 5, I64, InShared)
KEEP(clamped_filter<U8, 1, 15, 1, InParameters>) KEEP(clamped_filter<U16, 1, 11, 1, InGlobal>) KEEP(clamped_filter<U8, 1, 13, 4, InGlobal>)
KEEP(masked_morphology<U8, 1, 5, 8, Erode>) KEEP(masked_morphology<U8, 3, 3, 4, Dilate>) KEEP(masked_morphology<U16, 1, 7, 2, Dilate>) KEEP(masked_morphology<U16, 4, 5, 2, Erode>)
KEEP(forgetful_median<U8, 1, 5, 5, 4>) KEEP(forgetful_median<U16, 1, 5, 5, 2>) KEEP(forgetful_median<U16, 1, 7, 7, 1>)
KEEP(demosaic<U8, 3, 4>) KEEP(demosaic<U8, 4, 8>) KEEP(demosaic<U16, 3, 2>) KEEP(demosaic<U16, 4, 4>)
