// Elements narrower than a register: vector accesses of bytes, shorts and halves, and packed arithmetic.
#include <cuda_bf16.h>

#include "numbers.cuh"

using U8 = unsigned char;
using U16 = unsigned short;
template <class T, int N> struct alignas(sizeof(T) * N > 16 ? 16 : sizeof(T) * N) Pack { T e[N]; };
template <class T> struct Rows {
  char* data; int pitch;
  template <int N> DEV Pack<T, N>& at(int x, int y) const { return ((Pack<T, N>*)(data + y * pitch))[x]; }
};
template <class T> DEV T narrowed(float v) {
  if constexpr (sizeof(T) == 1 || __is_same(T, U16)) return fminf(fmaxf(v + .5f, 0), T(-1));
  else return T(v);
}
template <int N> struct Taps { float w[N]; };

template <class T, int N, int Inputs> __global__ void weighted_sum(Pack<Rows<T>, Inputs> in, Taps<Inputs> taps, Rows<T> out, int2 size) {
  OWN_PIXEL;
  Pack<T, N> held[Inputs], result;
  UNROLLED(k, Inputs) held[k] = in.e[k].template at<N>(x, y);
  UNROLLED(i, N) {
    float sum = 0;
    UNROLLED(k, Inputs) sum += taps.w[k] * float(held[k].e[i]);
    result.e[i] = narrowed<T>(sum);
  }
  out.template at<N>(x, y) = result;
}

template <class T, int N, int Side> __global__ void box_filter(Rows<T> in, Taps<Side * Side> taps, Rows<T> out, int2 size) {
  OWN_PIXEL;
  float sum[N] = {};
  UNROLLED(j, Side) UNROLLED(i, Side) {
    auto p = in.template at<N>(min(max(x + i - Side / 2, 0), size.x - 1), min(max(y + j - Side / 2, 0), size.y - 1));
    UNROLLED(c, N) sum[c] += taps.w[j * Side + i] * float(p.e[c]);
  }
  Pack<T, N> result;
  UNROLLED(c, N) result.e[c] = narrowed<T>(sum[c]);
  out.template at<N>(x, y) = result;
}

template <class T, int N, int Side> __global__ void sliding_extreme(Rows<T> in, Rows<T> out, int2 size, int lines) {
  OWN_PIXEL;
  Pack<T, N> window[Side];
  UNROLLED(j, Side - 1) window[j + 1] = in.template at<N>(x, y * lines + j);
  for (int line = y * lines; line < (y + 1) * lines; ++line) {
    UNROLLED(j, Side - 1) window[j] = window[j + 1];
    Pack<T, N> most = window[Side - 1] = in.template at<N>(x, line + Side - 1);
    UNROLLED(j, Side - 1) UNROLLED(c, N) if (window[j].e[c] > most.e[c]) most.e[c] = window[j].e[c];
    out.template at<N>(x, line) = most;
  }
}

template <class T, int N, int Reach> __global__ __launch_bounds__(256) void row_filter(Rows<T> in, const int* taps, int shift, Rows<T> out, int2 size) {
  OWN_PIXEL;
  constexpr int Packs = (2 * Reach + N - 1) / N + 1;
  Pack<T, N> near[Packs], result;
  UNROLLED(k, Packs) near[k] = in.template at<N>(x + k, y);
  UNROLLED(c, N) {
    int sum = 0;
    UNROLLED(i, 2 * Reach + 1) sum += taps[i] * near[(c + i) / N].e[(c + i) % N];
    result.e[c] = min(max(sum >> shift, 0), int(T(-1)));
  }
  out.template at<N>(x, y) = result;
}

template <class T, int N, int Planes> __global__ void interleave(Pack<Rows<T>, Planes> in, Rows<T> out, int2 size) {
  OWN_PIXEL;
  Pack<T, N> planes[Planes], mixed[Planes];
  UNROLLED(k, Planes) planes[k] = in.e[k].template at<N>(x, y);
  UNROLLED(i, N * Planes) mixed[i / N].e[i % N] = planes[i % Planes].e[i / Planes];
  UNROLLED(k, Planes) out.template at<N>(x * Planes + k, y) = mixed[k];
}

template <class T, int N, int Per> __global__ void normalise_row(Rows<T> in, const Pack<T, N>* gain, Rows<T> out, int packs) {
  Pack<T, N> held[Per];
  float squares = 0;
  UNROLLED(k, Per) held[k] = in.template at<N>(threadIdx.x + 32 * k, blockIdx.x);
  UNROLLED(k, Per) UNROLLED(i, N) squares += float(held[k].e[i]) * float(held[k].e[i]);
  float scale = rsqrtf(lane_sum<32>(squares) * packs + 1e-5f);
  UNROLLED(k, Per) {
    Pack<T, N> g = gain[threadIdx.x + 32 * k];
    UNROLLED(i, N) held[k].e[i] = narrowed<T>(float(held[k].e[i]) * scale * float(g.e[i]));
    out.template at<N>(threadIdx.x + 32 * k, blockIdx.x) = held[k];
  }
}

template <class T, int N, int Outputs> __global__ void narrow_gemv(Rows<T> weights, const Pack<T, N>* vector, float* out, int packs) {
  float sum[Outputs] = {};
  for (int k = threadIdx.x; k < packs; k += blockDim.x) {
    Pack<T, N> v = vector[k];
    UNROLLED(o, Outputs) {
      auto w = weights.template at<N>(k, blockIdx.x * Outputs + o);
      UNROLLED(i, N) sum[o] += float(w.e[i]) * float(v.e[i]);
    }
  }
  UNROLLED(o, Outputs) atomicAdd(out + blockIdx.x * Outputs + o, lane_sum<32>(sum[o]));
}

template <class T, int N, int Side> __global__ void middle_value(Rows<T> in, Rows<T> out, int2 size) {
  OWN_PIXEL;
  Pack<T, N> near[Side * Side], result;
  UNROLLED(i, Side * Side) near[i] = in.template at<N>(x + i % Side, y + i / Side);
  UNROLLED(c, N) {
    int v[Side * Side];
    UNROLLED(i, Side * Side) v[i] = near[i].e[c];
    UNROLLED(i, Side * Side / 2 + 1) UNROLLED(j, Side * Side) if (j > i) { int low = min(v[i], v[j]); v[j] = max(v[i], v[j]), v[i] = low; }
    result.e[c] = v[Side * Side / 2];
  }
  out.template at<N>(x, y) = result;
}

template <int Side, int Shifts> __global__ void best_match(Rows<unsigned> block, Rows<unsigned> frame, int* out, int2 size) {
  OWN_PIXEL;
  unsigned cost[Shifts] = {}, best = ~0u;
  for (int j = 0; j < 4 * Side; ++j) UNROLLED(i, Side) {
    unsigned mine = block.at<1>(x * Side + i, y + j).e[0];
    UNROLLED(s, Shifts) {
      auto* at = frame.at<1>(x * Side + i + s / 4, y + j).e;
      cost[s] += __vsadu4(mine, __funnelshift_r(at[0], at[1], s % 4 * 8));
    }
  }
  UNROLLED(s, Shifts) best = min(best, cost[s] << 8 | s);
  out[y * size.x + x] = best;
}

template <class T, int N> __global__ void channel_extremes(Rows<T> in, Pack<T, N>* out, double* sums, int2 size) {
  Pack<T, N> low = in.template at<N>(0, 0), high = low;
  double sum[N] = {};
  for (int y = blockIdx.x; y < size.y; y += gridDim.x) for (int x = threadIdx.x; x < size.x; x += 128) {
    auto p = in.template at<N>(x, y);
    UNROLLED(c, N) low.e[c] = min(low.e[c], p.e[c]), high.e[c] = max(high.e[c], p.e[c]), sum[c] += p.e[c];
  }
  out[2 * THREAD] = low, out[2 * THREAD + 1] = high;
  UNROLLED(c, N) atomicAdd(sums + c, sum[c]);
}

#define ANY(T, N) KEEP(weighted_sum<T, N, 4>) KEEP(box_filter<T, N, 3>) KEEP(sliding_extreme<T, N, 7>) KEEP(interleave<T, N, 4>) \
  KEEP(narrow_gemv<T, N, 4>)
#define WHOLE(T, N) ANY(T, N) KEEP(row_filter<T, N, 3>) KEEP(row_filter<T, N, 7>) KEEP(channel_extremes<T, N>)
#define REAL(T, N) ANY(T, N) KEEP(normalise_row<T, N, 4>) KEEP(normalise_row<T, N, 12>)
WHOLE(U8, 4) WHOLE(U8, 8) WHOLE(U16, 2) WHOLE(U16, 4) WHOLE(short, 8) REAL(__half, 4) REAL(__half, 8) REAL(__nv_bfloat16, 8)
KEEP(box_filter<U8, 4, 5>) KEEP(box_filter<U8, 4, 7>) KEEP(box_filter<U16, 4, 5>) KEEP(box_filter<short, 2, 7>)
KEEP(middle_value<U8, 4, 3>) KEEP(middle_value<U8, 4, 5>) KEEP(middle_value<U16, 4, 3>) KEEP(middle_value<short, 2, 5>)
KEEP(best_match<2, 4>) KEEP(best_match<4, 8>) KEEP(best_match<2, 16>)
