// Neural-network layers and integer work: index arithmetic, rows held in registers and bit mixing.
#include "numbers.cuh"

template <class T, int Per> __global__ void layer_norm(const T* in, const T* gain, const T* bias, T* out, int width) {
  float v[Per], sum = 0, squares = 0;
  size_t row = (size_t)(THREAD / 32) * width + threadIdx.x % 32;
  UNROLLED(i, Per) sum += v[i] = i * 32 + threadIdx.x % 32 < width ? (float)in[row + i * 32] : 0;
  sum = lane_sum<32>(sum) / width;
  UNROLLED(i, Per) squares += (v[i] - sum) * (v[i] - sum);
  float scale = rsqrtf(lane_sum<32>(squares) / width + 1e-5f);
  UNROLLED(i, Per) { int j = i * 32 + threadIdx.x % 32; if (j < width) out[row + i * 32] = (v[i] - sum) * scale * (float)gain[j] + (float)bias[j]; }
}

template <class T, int D> __global__ void row_attention(const T* q, const T* k, const T* v, T* out, int length) {
  float query[D], sum[D] = {}, top = -1e30f, total = 0;
  UNROLLED(d, D) query[d] = q[THREAD * D + d];
  for (int j = 0; j < length; ++j) {
    float score = 0;
    UNROLLED(d, D) score += query[d] * (float)k[j * D + d];
    float next = fmaxf(top, score), fade = __expf(top - next), weight = __expf(score - next);
    UNROLLED(d, D) sum[d] = sum[d] * fade + weight * (float)v[j * D + d];
    total = total * fade + weight, top = next;
  }
  UNROLLED(d, D) out[THREAD * D + d] = sum[d] / total;
}

template <class I, int Rank> struct Layout { I sizes[Rank], strides[Rank]; };
template <class T, class I, int Rank, int Per> __global__ __launch_bounds__(128, 4) void permute(const T* in, T* out, Layout<I, Rank> layout, I n) {
  T held[Per];
  UNROLLED(p, Per) {
    I rest = (I)THREAD * Per + p, at = 0;
    UNROLLED(d, Rank) at += rest % layout.sizes[d] * layout.strides[d], rest /= layout.sizes[d];
    if ((I)THREAD * Per + p < n) held[p] = in[at];
  }
  UNROLLED(p, Per) if ((I)THREAD * Per + p < n) out[(I)THREAD * Per + p] = held[p];
}

template <class T, int Maps> __global__ void convolve(const T* in, const T* weights, T* out, int4 shape, int taps, int stride, int pad) {
  int x = THREAD % shape.x, y = THREAD / shape.x % shape.y, image = THREAD / shape.x / shape.y;
  float sum[Maps] = {};
  for (int c = 0; c < shape.z; ++c) for (int j = 0; j < taps; ++j) for (int i = 0; i < taps; ++i) {
    unsigned u = x * stride + i - pad, v = y * stride + j - pad;
    if (u >= shape.x || v >= shape.y) continue;
    float value = in[((image * shape.z + c) * shape.y + v) * shape.x + u];
    UNROLLED(m, Maps) sum[m] += value * (float)weights[((c * taps + j) * taps + i) * shape.w + blockIdx.y * Maps + m];
  }
  UNROLLED(m, Maps) out[((image * shape.w + blockIdx.y * Maps + m) * shape.y + y) * shape.x + x] = sum[m];
}

template <class T, int Per> __global__ void adam(T* weight, const T* grad, float* mean, float* spread, long long n, float4 rates, int step) {
  for (long long first = THREAD; first < n; first += (long long)gridDim.x * blockDim.x * Per) {
    float w[Per], g[Per], m[Per], s[Per];
    UNROLLED(p, Per) { long long i = min(first + p * blockDim.x, n - 1); w[p] = weight[i], g[p] = grad[i], m[p] = mean[i], s[p] = spread[i]; }
    UNROLLED(p, Per) {
      long long i = min(first + p * blockDim.x, n - 1);
      mean[i] = m[p] += rates.x * (g[p] - m[p]), spread[i] = s[p] += rates.y * (g[p] * g[p] - s[p]);
      weight[i] = w[p] - rates.z * m[p] / (sqrtf(s[p] / (1 - powf(rates.y, step))) + rates.w);
    }
  }
}

template <class T, int K> __global__ void smallest(const T* values, int n, T* out, int* places) {
  T best[K];
  int place[K] = {};
  UNROLLED(k, K) best[k] = 1e30;
  for (int i = 0; i < n; ++i) {
    T v = values[i * gridDim.x * blockDim.x + THREAD];
    int at = i;
    UNROLLED(k, K) if (v < best[k]) { T old = best[k]; int was = place[k]; best[k] = v, place[k] = at, v = old, at = was; }
  }
  UNROLLED(k, K) out[THREAD * K + k] = best[k], places[THREAD * K + k] = place[k];
}

template <class W, int Words> __global__ void mix_blocks(const W* in, W* out, int blocks) {
  W state[Words] = {};
  for (int b = 0; b < blocks; ++b) {
    UNROLLED(i, Words) state[i] ^= in[(THREAD * blocks + b) * Words + i];
    UNROLLED(round, 6) UNROLLED(i, Words) {
      W sum = state[i] + (state[(i + 1) % Words] & ~state[(i + 3) % Words]) + round;
      state[i] = (sum << 7 | sum >> (8 * sizeof(W) - 7)) ^ state[(i + Words - 1) % Words];
    }
  }
  UNROLLED(i, Words) out[THREAD * Words + i] = state[i];
}

template <int Limbs> __global__ void long_multiply(const unsigned* a, const unsigned* b, unsigned* out, int n) {
  unsigned product[2 * Limbs] = {};
  UNROLLED(i, Limbs) {
    unsigned long long carry = 0;
    UNROLLED(j, Limbs) product[i + j] = carry = (carry >> 32) + product[i + j] + 1ull * a[i * n + THREAD] * b[j * n + THREAD];
    product[i + Limbs] = carry >> 32;
  }
  UNROLLED(i, 2 * Limbs) out[i * n + THREAD] = product[i];
}

#define ALL(T) KEEP(layer_norm<T, 4>) KEEP(layer_norm<T, 16>) KEEP(layer_norm<T, 48>) KEEP(row_attention<T, 8>) KEEP(row_attention<T, 32>) \
  KEEP(permute<T, int, 3, 4>) KEEP(permute<T, long long, 2, 1>) KEEP(permute<T, long long, 4, 4>) KEEP(convolve<T, 1>) KEEP(convolve<T, 16>) KEEP(adam<T, 1>) KEEP(adam<T, 4>)
ALL(float) ALL(__half)
KEEP(smallest<float, 4>) KEEP(smallest<float, 16>) KEEP(smallest<double, 16>) KEEP(mix_blocks<unsigned, 8>) KEEP(mix_blocks<unsigned, 24>)
KEEP(mix_blocks<unsigned long long, 12>) KEEP(mix_blocks<unsigned long long, 25>) KEEP(long_multiply<4>) KEEP(long_multiply<12>)
