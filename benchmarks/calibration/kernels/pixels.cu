// Image primitives: saturating arithmetic, word-wide fast paths, colour spaces, border modes and resampling.
#include "numbers.cuh"

using U8 = unsigned char;
using U16 = unsigned short;
enum Border { Constant, Replicate, Mirror, Wrap };
enum Arithmetic { Add, Multiply, Divide, Difference };
template <class T, int N> struct alignas(N == 3 ? sizeof(T) : sizeof(T) * N) Pixel { T c[N]; };
template <class T> constexpr int lowest = T(-1) < 0 ? -(1ll << (8 * sizeof(T) - 1)) : 0;
template <class T> constexpr int highest = (1ll << (8 * sizeof(T) - (T(-1) < 0))) - 1;
template <class T, class W> DEV T saturate(W v) {
  if constexpr (T(.5) != 0) return v;
  else if constexpr (W(.5) != 0) return saturate<T>(__float2int_rn(v));
  else return v < lowest<T> ? lowest<T> : v > highest<T> ? highest<T> : v;
}
DEV int fold(int i, int size, Border border) {
  if (i >= 0 && i < size) return i;
  if (border == Replicate) return i < 0 ? 0 : size - 1;
  if (border == Mirror) return i < 0 ? -i : 2 * size - 2 - i;
  return border == Wrap ? (i % size + size) % size : -1;
}
template <class T, int N = 1> struct Plane {
  T* data; int step, width, height;
  DEV T* row(int y) const { return (T*)((char*)data + (long long)y * step); }
  DEV Pixel<T, N>& at(int x, int y) const { return ((Pixel<T, N>*)row(y))[x]; }
  DEV bool holds(int x, int y) const { return x < width && y < height; }
  DEV Pixel<T, N> bordered(int x, int y, Border border, Pixel<T, N> outside) const {
    x = fold(x, width, border), y = fold(y, height, border);
    return (x | y) < 0 ? outside : at(x, y);
  }
};
#define LINE int(blockIdx.y * blockDim.y + threadIdx.y)

template <Arithmetic Op, class T, class W> DEV T combine(W a, W b, int shift) {
  if (Op == Divide) return b ? saturate<T>(ldexpf((float)a / b, -shift)) : a ? highest<T> : 0;
  W v = Op == Add ? a + b : Op == Multiply ? a * b : abs(a - b);
  if (shift > 0) v = (v + (W(1) << (shift - 1)) - 1 + (v >> shift & 1)) >> shift;
  else if (shift < 0) v = (W)saturate<T>(v) << -shift;
  return saturate<T>(v);
}
template <class T, class W, int N, Arithmetic Op> __global__
void scaled_arithmetic(Plane<T> a, Plane<T> b, Pixel<int, 4> constants, Plane<T> out, int shift, bool keep_alpha) {
  constexpr int Per = 8 / sizeof(T);
  int y = LINE, count = out.width * N;
  if (y >= out.height) return;
  T *target = out.row(y), *left = a.row(y), *right = b.data ? b.row(y) : nullptr;
  int x = THREAD * Per - (size_t)target % 8 / sizeof(T);
  auto constant = [&](int i) { i %= N; return i == 0 ? constants.c[0] : i == 1 ? constants.c[1] : constants.c[N - 1]; };
  if (x >= 0 && x + Per <= count && !keep_alpha && right && ((size_t)(left + x) | (size_t)(right + x)) % 8 == 0) {
    Pixel<T, Per> u = *(Pixel<T, Per>*)(left + x), v = *(Pixel<T, Per>*)(right + x);
    UNROLLED(i, Per) u.c[i] = combine<Op, T, W>(u.c[i], v.c[i], shift);
    *(Pixel<T, Per>*)(target + x) = u;
  } else for (int i = max(x, 0); i < min(x + Per, count); ++i)
    if (!keep_alpha || i % N != 3) target[i] = combine<Op, T, W>(left[i], right ? right[i] : constant(i), shift);
}

struct Twist { float m[3][4]; };
DEV float twisted(const Twist& t, int r, float a, float b, float c) {
  return t.m[r][0] * a + t.m[r][1] * b + t.m[r][2] * c + t.m[r][3];
}
template <class T, int N, int Across, int Down> __global__ __launch_bounds__(256)
void subsample_chroma(Plane<T, N> in, Plane<T> luma, Plane<T> blue, Plane<T> red, Twist twist) {
  int x = THREAD, y = LINE;
  if (!in.holds(x * Across, y * Down)) return;
  float sum[3] = {};
  UNROLLED(j, Down) UNROLLED(i, Across) {
    auto p = in.at(min(x * Across + i, in.width - 1), min(y * Down + j, in.height - 1));
    UNROLLED(c, 3) sum[c] += p.c[c] * (1.f / (Across * Down));
    if (in.holds(x * Across + i, y * Down + j))
      luma.row(y * Down + j)[x * Across + i] = saturate<T>(twisted(twist, 0, p.c[0], p.c[1], p.c[2]));
  }
  T u = saturate<T>(twisted(twist, 1, sum[0], sum[1], sum[2])), v = saturate<T>(twisted(twist, 2, sum[0], sum[1], sum[2]));
  if (red.data) blue.row(y)[x] = u, red.row(y)[x] = v;
  else blue.row(y)[2 * x] = u, blue.row(y)[2 * x + 1] = v;
}

template <class T, int N, bool Lab> __global__
void to_perceptual(const Plane<T, N>* inputs, const Plane<T, N>* outputs, float top) {
  Plane<T, N> in = inputs[blockIdx.z], out = outputs[blockIdx.z];
  if (!out.holds(THREAD, LINE)) return;
  auto p = in.at(THREAD, LINE);
  float r = p.c[0] / top, g = p.c[1] / top, b = p.c[2] / top, v[3] = {};
  if (Lab) {
    auto curve = [](float t) { return t > .008856f ? cbrtf(t) : 7.787f * t + 16.f / 116; };
    float x = curve(.4339f * r + .3762f * g + .1899f * b), y = curve(.2127f * r + .7152f * g + .0722f * b);
    v[0] = 1.16f * y - .16f, v[1] = 1.96f * (x - y) + .5f;
    v[2] = .784f * (y - curve(.0178f * r + .1095f * g + .8728f * b)) + .5f;
  } else {
    float high = fmaxf(r, fmaxf(g, b)), low = fminf(r, fminf(g, b)), span = high - low;
    v[1] = (high + low) / 2;
    if (span > 0) {
      v[2] = v[1] <= .5f ? span / (high + low) : span / (2 - high - low);
      v[0] = (r == high ? (g - b) / span : g == high ? 2 + (b - r) / span : 4 + (r - g) / span) / 6;
      if (v[0] < 0) v[0] += 1;
    }
  }
  UNROLLED(c, 3) p.c[c] = saturate<T>(v[c] * top);
  out.at(THREAD, LINE) = p;
}

struct Curves { const float *levels[4], *values[4]; int counts[4]; };
DEV int level_below(const float* levels, int count, float v) {
  if (v < levels[0] || v >= levels[count - 1]) return -1;
  int low = 0, high = count - 1;
  while (high - low > 1) { int middle = (low + high) >> 1; if (__ldg(levels + middle) <= v) low = middle; else high = middle; }
  return low;
}
template <class T, int N, int Order> __global__ void look_up(Plane<T, N> in, Plane<T, N> out, Curves curves) {
  if (!out.holds(THREAD, LINE)) return;
  auto p = in.at(THREAD, LINE);
  UNROLLED(c, N) if (int k = level_below(curves.levels[c], curves.counts[c], p.c[c]); k >= 0) {
    k = max(0, min(k - (Order - 1) / 2, curves.counts[c] - Order - 1));
    float knots[Order + 1], values[Order + 1];
    UNROLLED(i, Order + 1) knots[i] = curves.levels[c][k + i], values[i] = curves.values[c][k + i];
    UNROLLED(d, Order)
      UNROLLED(i, Order - d) values[i] += (values[i + 1] - values[i]) * (p.c[c] - knots[i]) / (knots[i + d + 1] - knots[i]);
    p.c[c] = saturate<T>(values[0]);
  }
  out.at(THREAD, LINE) = p;
}

template <class T, int N, int Per> __global__
void adaptive_threshold(Plane<T, N> in, Plane<T, N> out, int2 radius, float offset, Pixel<T, N> above, Pixel<T, N> below) {
  int x = THREAD, top = LINE * Per;
  if (!out.holds(x, top)) return;
  float sum[N] = {}, area = (2 * radius.x + 1) * (2 * radius.y + 1);
  auto add_line = [&](int y, float sign) {
    for (int i = -radius.x; i <= radius.x; ++i)
      { auto p = in.bordered(x + i, y, Replicate, {}); UNROLLED(c, N) sum[c] += sign * p.c[c]; }
  };
  for (int j = -radius.y; j < radius.y; ++j) add_line(top + j, 1);
  for (int y = top; y < min(top + Per, out.height); ++y) {
    add_line(y + radius.y, 1);
    UNROLLED(c, N) out.at(x, y).c[c] = in.at(x, y).c[c] > sum[c] / area - offset ? above.c[c] : below.c[c];
    add_line(y - radius.y, -1);
  }
}

template <int Words, bool Erode> __global__ __launch_bounds__(128, 8)
void packed_morphology(Plane<U8> in, Plane<U8> out, const U8* __restrict__ mask, int2 size, int2 anchor) {
  int x = THREAD * 4 * Words, y = LINE;
  if (!out.holds(x, y)) return;
  unsigned best[Words];
  UNROLLED(w, Words) best[w] = Erode ? ~0u : 0;
  for (int j = 0; j < size.y; ++j) for (int i = 0; i < size.x; ++i) {
    if (!mask[j * size.x + i]) continue;
    size_t address = (size_t)(in.row(y + j - anchor.y) + x + i - anchor.x);
    const unsigned* words = (const unsigned*)(address & ~size_t(3));
    UNROLLED(w, Words) {
      unsigned four = __funnelshift_r(words[w], words[w + 1], address % 4 * 8);
      best[w] = Erode ? __vminu4(best[w], four) : __vmaxu4(best[w], four);
    }
  }
  U8* target = out.row(y) + x;
  if ((size_t)target % 4 == 0 && x + 4 * Words <= out.width) UNROLLED(w, Words) ((unsigned*)target)[w] = best[w];
  else UNROLLED(i, 4 * Words) if (x + i < out.width) target[i] = best[i / 4] >> i % 4 * 8;
}

template <int Taps> struct Weights { float across[Taps], down[Taps]; };
template <class T, int N, int Taps, int Per> __global__
void separable_filter(Plane<T, N> in, Plane<T, N> out, int2 origin, Weights<Taps> weights, Border border, Pixel<T, N> outside) {
  int x = THREAD, y = LINE * Per, left = x + origin.x - Taps / 2, top = y + origin.y - Taps / 2;
  if (!out.holds(x, y)) return;
  float sum[Per][N] = {};
  int columns[Taps];
  UNROLLED(i, Taps) columns[i] = fold(left + i, in.width, border);
  UNROLLED(j, Taps + Per - 1) {
    float line[N] = {};
    int row = fold(top + j, in.height, border);
    UNROLLED(i, Taps) {
      Pixel<T, N> p = outside;
      if ((row | columns[i]) >= 0) p = in.at(columns[i], row);
      UNROLLED(c, N) line[c] += weights.across[i] * p.c[c];
    }
    UNROLLED(r, Per) if (j >= r && j - r < Taps) UNROLLED(c, N) sum[r][c] += weights.down[j - r] * line[c];
  }
  UNROLLED(r, Per) if (y + r < out.height) UNROLLED(c, N) out.at(x, y + r).c[c] = saturate<T>(sum[r][c]);
}

template <class T, class Out, int Per> __global__
void sobel_gradient(Plane<T> in, Plane<Out> sizes, Plane<float> angles, int norm) {
  int x = THREAD * Per, y = LINE;
  if (!sizes.holds(x, y)) return;
  float v[3][Per + 2];
  if (x > 0 && y > 0 && in.holds(x + Per, y + 1))
    UNROLLED(j, 3) UNROLLED(i, Per + 2) v[j][i] = __ldg(in.row(y + j - 1) + x + i - 1);
  else UNROLLED(j, 3) UNROLLED(i, Per + 2) v[j][i] = in.bordered(x + i - 1, y + j - 1, Replicate, {}).c[0];
  UNROLLED(i, Per) if (x + i < sizes.width) {
    float dx = v[0][i + 2] - v[0][i] + 2 * (v[1][i + 2] - v[1][i]) + v[2][i + 2] - v[2][i];
    float dy = v[2][i] - v[0][i] + 2 * (v[2][i + 1] - v[0][i + 1]) + v[2][i + 2] - v[0][i + 2];
    float size = norm == 2 ? sqrtf(dx * dx + dy * dy) : norm == 1 ? fabsf(dx) + fabsf(dy) : fmaxf(fabsf(dx), fabsf(dy));
    sizes.row(y)[x + i] = saturate<Out>(size);
    if (angles.data) angles.row(y)[x + i] = atan2f(dy, dx);
  }
}

template <int Taps> DEV float tap_weight(float t) {
  t = fabsf(t);
  if (Taps == 2) return 1 - t;
  if (Taps == 4) return t < 1 ? (1.25f * t - 2.25f) * t * t + 1 : ((3.75f - .75f * t) * t - 6) * t + 3;
  return t < 1e-5f ? 1 : sinpif(t) * sinpif(t / 3) / (3.289868f * t * t);
}
struct Mapping { double m[3][3]; Plane<float> xs, ys; int4 region; bool perspective; };
template <class T, int N, int Taps> __global__ void resample(Plane<T, N> in, Plane<T, N> out, Mapping map) {
  int x = THREAD, y = LINE;
  if (!out.holds(x, y)) return;
  double u = map.m[0][0] * x + map.m[0][1] * y + map.m[0][2], v = map.m[1][0] * x + map.m[1][1] * y + map.m[1][2];
  if (map.xs.data) u = map.xs.row(y)[x], v = map.ys.row(y)[x];
  else if (map.perspective) { double w = 1 / (map.m[2][0] * x + map.m[2][1] * y + map.m[2][2]); u *= w, v *= w; }
  if (u < map.region.x || v < map.region.y || u > map.region.z || v > map.region.w) return;
  int left = (int)floor(u) - Taps / 2 + 1, top = (int)floor(v) - Taps / 2 + 1;
  float across[Taps], sum[N] = {}, total = 0;
  UNROLLED(i, Taps) across[i] = tap_weight<Taps>(float(u - left) - i);
#pragma unroll (Taps > 4 ? 1 : Taps)
  for (int j = 0; j < Taps; ++j) {
    const T* line = in.row(min(max(top + j, map.region.y), map.region.w));
    float down = tap_weight<Taps>(float(v - top) - j);
    UNROLLED(i, Taps) {
      total += down * across[i];
      UNROLLED(c, N) sum[c] += down * across[i] * line[min(max(left + i, map.region.x), map.region.z) * N + c];
    }
  }
  UNROLLED(c, N) out.row(y)[x * N + c] = saturate<T>(sum[c] / total);
}

template <class T, int N> __global__ __launch_bounds__(256)
void super_sample(const Plane<T, N>* inputs, const Plane<T, N>* outputs) {
  Plane<T, N> in = inputs[blockIdx.z], out = outputs[blockIdx.z];
  if (!out.holds(THREAD, LINE)) return;
  float wide = (float)in.width / out.width, tall = (float)in.height / out.height;
  float left = THREAD * wide, top = LINE * tall, sum[N] = {};
  for (int y = top; y < min((int)ceilf(top + tall), in.height); ++y) {
    float share = fminf(y + 1, top + tall) - fmaxf(y, top);
    for (int x = left, end = min((int)ceilf(left + wide), in.width); x < end; ++x)
      UNROLLED(c, N) sum[c] += share * (fminf(x + 1, left + wide) - fmaxf(x, left)) * in.row(y)[x * N + c];
  }
  UNROLLED(c, N) out.at(THREAD, LINE).c[c] = saturate<T>(sum[c] / (wide * tall));
}

template <class T, int N, bool Even> __global__ __launch_bounds__(512, 2)
void histogram(Plane<T, N> in, Curves bins, int low, int high, int* out) {
  extern __shared__ int counts[];
  int per = bins.counts[0] - 1;
  for (int i = threadIdx.x; i < N * per; i += blockDim.x) counts[i] = 0;
  __syncthreads();
  for (int y = blockIdx.x; y < in.height; y += gridDim.x)
    for (int x = threadIdx.x; x < in.width; x += blockDim.x) UNROLLED(c, N) {
    T v = in.row(y)[x * N + c];
    int bin = !Even ? level_below(bins.levels[c], per + 1, v)
                    : v < low || v >= high ? -1 : (long long)(v - low) * per / (high - low);
    if (bin >= 0) atomicAdd(counts + c * per + bin, 1);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < N * per; i += blockDim.x) if (counts[i]) atomicAdd(out + i, counts[i]);
}

struct Statistics { double squares; float low, high; int low_at, high_at; };
DEV void absorb(Statistics& s, Statistics other) {
  s.squares += other.squares;
  if (other.low < s.low || (other.low == s.low && other.low_at < s.low_at)) s.low = other.low, s.low_at = other.low_at;
  if (other.high > s.high || (other.high == s.high && other.high_at < s.high_at)) s.high = other.high, s.high_at = other.high_at;
}
template <class T, int N> __global__ __launch_bounds__(128)
void masked_statistics(Plane<T, N> in, Plane<U8> mask, Statistics* out) {
  __shared__ Statistics cells[N][128];
  Statistics mine[N];
  UNROLLED(c, N) mine[c] = {0, INFINITY, -INFINITY, 0, 0};
  for (int y = blockIdx.y; y < in.height; y += gridDim.y) GRID_STRIDE(x, in.width) if (!mask.data || mask.row(y)[x])
    UNROLLED(c, N) { float v = in.at(x, y).c[c]; absorb(mine[c], {(double)v * v, v, v, y * in.width + x, y * in.width + x}); }
  for (int half = 64; half; half /= 2) {
    if (threadIdx.x >= half) UNROLLED(c, N) cells[c][threadIdx.x] = mine[c];
    __syncthreads();
    if (threadIdx.x < half) UNROLLED(c, N) absorb(mine[c], cells[c][threadIdx.x + half]);
    __syncthreads();
  }
  if (threadIdx.x == 0) UNROLLED(c, N) out[(blockIdx.y * gridDim.x + blockIdx.x) * N + c] = mine[c];
}

template <class T, class Sum, bool Squared> __global__ void integrate_rows(Plane<T> in, Plane<Sum> out) {
  if (LINE >= in.height) return;
  Sum carried = 0;
  for (int x = threadIdx.x; x - (int)threadIdx.x < in.width; x += 32) {
    Sum v = x < in.width ? in.row(LINE)[x] : 0;
    if (Squared) v *= v;
    UNROLLED(level, 5) { Sum other = __shfl_up_sync(~0u, v, 1 << level); if (threadIdx.x >= 1 << level) v += other; }
    if (x < in.width) out.row(LINE + 1)[x + 1] = carried + v;
    carried += from_lane(v, 31);
  }
}

template <class T, class Sum, int N, int Per> __global__ __launch_bounds__(128)
void match_template(Plane<T, N> in, Plane<T, N> pattern, Plane<float, N> out, const double* means, const double* spreads) {
  int x = THREAD * Per, y = LINE;
  if (!out.holds(x, y)) return;
  Sum cross[Per][N] = {}, sum[Per][N] = {}, squares[Per][N] = {};
  for (int j = 0; j < min(pattern.height, in.height - y); ++j) for (int i = 0; i < pattern.width; ++i)
    UNROLLED(r, Per) if (x + r + i < in.width) UNROLLED(c, N) {
      Sum v = in.at(x + r + i, y + j).c[c];
      cross[r][c] += v * pattern.at(i, j).c[c], sum[r][c] += v, squares[r][c] += v * v;
    }
  UNROLLED(r, Per) if (x + r < out.width) UNROLLED(c, N) {
    double spread = (squares[r][c] - (double)sum[r][c] * sum[r][c] / (pattern.width * pattern.height)) * spreads[c];
    out.at(x + r, y).c[c] = spread > 0 ? (cross[r][c] - sum[r][c] * means[c]) * rsqrt(spread) : 0;
  }
}

DEV void unite(int* labels, int a, int b) {
  while (true) {
    while (labels[a] != a) a = labels[a];
    while (labels[b] != b) b = labels[b];
    int high = max(a, b);
    b = min(a, b);
    if (high == b || (a = atomicMin(labels + high, b)) == high) return;
  }
}
template <class T, bool Diagonals> __global__ void join_labels(Plane<T> in, int* labels) {
  int x = THREAD, y = LINE, me = y * in.width + x;
  if (!in.holds(x, y)) return;
  T v = in.row(y)[x];
  if (x > 0 && in.row(y)[x - 1] == v) unite(labels, me, me - 1);
  if (y > 0) UNROLLED(i, 3) if ((Diagonals || i == 1) && x + i > 0 && x + i <= in.width && in.row(y - 1)[x + i - 1] == v)
    unite(labels, me, me - in.width + i - 1);
}

#define FORMAT(T, N) KEEP(look_up<T, N, N == 3 ? 1 : 3>) KEEP(adaptive_threshold<T, N, 8>) KEEP(separable_filter<T, N, 3, 4>) \
  KEEP(resample<T, N, N == 1 ? 2 : 4>) KEEP(super_sample<T, N>) KEEP(histogram<T, N, sizeof(T) < 4>) \
  KEEP(masked_statistics<T, N>)
#define INTEGER(T, W) KEEP(scaled_arithmetic<T, W, 1, Add>) KEEP(scaled_arithmetic<T, W, 3, Multiply>) \
  KEEP(scaled_arithmetic<T, W, 4, Divide>) KEEP(join_labels<T, sizeof(T) != 2>)
#define COLOUR(T, N) KEEP(subsample_chroma<T, N, 2, 2>) KEEP(subsample_chroma<T, N, 4, 1>) KEEP(to_perceptual<T, N, true>) \
  KEEP(to_perceptual<T, N, false>) KEEP(resample<T, N, 6>)
FORMAT(U8, 1) FORMAT(U8, 3) FORMAT(U16, 4) FORMAT(short, 1) FORMAT(float, 4) COLOUR(U8, 3) COLOUR(U16, 4)
INTEGER(U8, int) INTEGER(short, int) INTEGER(int, long long) KEEP(scaled_arithmetic<U16, int, 3, Difference>)
KEEP(packed_morphology<1, true>) KEEP(packed_morphology<2, false>) KEEP(packed_morphology<4, true>)
KEEP(separable_filter<U8, 4, 5, 6>) KEEP(separable_filter<float, 1, 9, 8>) KEEP(separable_filter<float, 3, 7, 4>)
KEEP(sobel_gradient<U8, short, 4>) KEEP(sobel_gradient<short, float, 1>) KEEP(sobel_gradient<float, float, 8>)
KEEP(integrate_rows<U8, int, false>) KEEP(integrate_rows<U8, double, true>) KEEP(integrate_rows<U16, float, false>)
KEEP(match_template<U8, int, 1, 4>) KEEP(match_template<U8, int, 3, 4>) KEEP(match_template<U16, long long, 4, 2>)
KEEP(match_template<float, float, 1, 1>) KEEP(match_template<float, double, 3, 2>) KEEP(match_template<float, float, 4, 4>)
