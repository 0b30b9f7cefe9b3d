// Sparse and irregular work: warp votes, waits on flags, compare-and-swap loops, searches and 64-bit indices.
#include <cassert>
#include <cstdio>
#include <cuda_bf16.h>

#include "numbers.cuh"

using I64 = long long;
using U64 = unsigned long long;
using Bf16 = __nv_bfloat16;
#define LANE int(threadIdx.x & 31)
template <class T, class I> struct Csr { const I *starts, *columns; const T* values; I rows, entries; int base; };
template <class T> DEV T widened(T a) { return a; }
DEV float widened(__half a) { return a; }
DEV float widened(Bf16 a) { return a; }
DEV int widened(signed char a) { return a; }
template <class T> using Wide = decltype(widened(T{}));
template <class T> DEV T streamed(const T* at) { return __ldcs(at); }
DEV Complex<float> streamed(const Complex<float>* at) { float2 v = __ldcs((const float2*)at); return {v.x, v.y}; }
DEV Complex<double> streamed(const Complex<double>* at) { double2 v = __ldcs((const double2*)at); return {v.x, v.y}; }
template <class T> DEV T from_below(unsigned mask, T a, int step) { return __shfl_up_sync(mask, a, step); }
template <class T> DEV Complex<T> from_below(unsigned mask, Complex<T> a, int step) { return {from_below(mask, a.re, step), from_below(mask, a.im, step)}; }
template <class Word, class T> DEV void add_by_swap(T* at, Wide<T> a) {
  Word seen = *(Word*)at, expected, wanted;
  do {
    T value;
    memcpy(&value, &(expected = seen), sizeof(T));
    value = T(widened(value) + a);
    memcpy(&wanted, &value, sizeof(T));
  } while ((seen = atomicCAS((Word*)at, expected, wanted)) != expected);
}
template <class T> DEV void accumulate(T* at, Wide<T> a) {
  if constexpr (sizeof(T) == 2) add_by_swap<unsigned short>(at, a);
  else if constexpr (sizeof(T) == 4) atomicAdd(at, a);
  else if constexpr (sizeof(T) == 8) add_by_swap<U64>(at, a);
  else { accumulate(&at->re, a.re); accumulate(&at->im, a.im); }
}
template <class I> DEV I lower_bound(const I* keys, I low, I high, I key) {
  while (low < high) { I middle = low + (high - low) / 2; if (__ldg(keys + middle) < key) low = middle + 1; else high = middle; }
  return low;
}

template <class T, class I, int Items> __global__ __launch_bounds__(128) void segmented_product(Csr<T, I> a, const T* __restrict__ x, Wide<T> alpha, T* y) {
  I first = (I(blockIdx.x) * 128 + threadIdx.x - LANE) * Items + LANE, row[Items];
  Wide<T> term[Items];
  UNROLLED(k, Items) if (I e = first + 32 * k; e < a.entries) {
    term[k] = widened(streamed(a.values + e)) * widened(x[__ldcs(a.columns + e) - a.base]);
    row[k] = lower_bound<I>(a.starts, k ? row[k - 1] : 0, a.rows, e + a.base + 1) - 1;
  }
  UNROLLED(k, Items) {
    bool live = first + 32 * k < a.entries;
    unsigned mask = __ballot_sync(~0u, live);
    if (!live) continue;
    unsigned peers = __match_any_sync(mask, row[k]);
    for (int step = 1; step < 32; step *= 2) if (auto below = from_below(mask, term[k], step); LANE - step >= __ffs(peers) - 1) term[k] = term[k] + below;
    if (LANE == 31 - __clz(peers)) accumulate(y + row[k], alpha * term[k]);
  }
}

template <class T, class I, int Sides, int Blocks> __global__ __launch_bounds__(256, Blocks) void waiting_solve(Csr<T, I> a, const T* b, T* x, I pitch, volatile int* done, I* singular) {
  I row = I(blockIdx.x) * 8 + threadIdx.x / 32;
  if (row >= a.rows) return;
  T sum[Sides] = {}, diagonal{};
  for (I e = a.starts[row] - a.base + LANE; e < a.starts[row + 1] - a.base; e += 32) {
    I column = __ldg(a.columns + e) - a.base;
    T value = streamed(a.values + e);
    if (column >= row) { if (column == row) diagonal = value; break; }
    for (unsigned waits = 0; !done[column]; __nanosleep(40)) if (++waits == 1u << 30) __trap();
    __threadfence();
    UNROLLED(s, Sides) sum[s] = sum[s] + value * x[column + s * pitch];
  }
  diagonal = lane_sum<32>(diagonal);
  UNROLLED(s, Sides) sum[s] = lane_sum<32>(sum[s]);
  if (LANE) return;
  if (size_of(diagonal) == 0) *singular = row;
  else UNROLLED(s, Sides) x[row + s * pitch] = (b[row + s * pitch] - sum[s]) / diagonal;
  __threadfence();
  done[row] = 1;
}

template <class T, class I, int Slots> __global__ void hashed_row_product(Csr<T, I> a, Csr<T, I> b, const I* starts, int* columns, T* values) {
  __shared__ int keys[Slots];
  __shared__ Wide<T> sums[Slots];
  for (int s = threadIdx.x; s < Slots; s += blockDim.x) { keys[s] = INT_MAX; sums[s] = {}; }
  __syncthreads();
  for (I e = a.starts[blockIdx.x] + threadIdx.x / 8; e < a.starts[blockIdx.x + 1]; e += blockDim.x / 8) {
    I inner = a.columns[e];
    assert(inner < b.rows);
    for (I f = b.starts[inner] + threadIdx.x % 8; f < b.starts[inner + 1]; f += 8) {
      int key = b.columns[f], slot = key * 40503u % Slots;
      for (int probes = 0;; slot = (slot + 1) % Slots) {
        int seen = atomicCAS(keys + slot, INT_MAX, key);
        if (seen == INT_MAX || seen == key) break;
        if (++probes == Slots) { printf("row %u has over %d columns\n", blockIdx.x, Slots); __trap(); }
      }
      accumulate(sums + slot, widened(a.values[e]) * widened(b.values[f]));
    }
  }
  __syncthreads();
  for (int s = threadIdx.x; s < Slots; s += blockDim.x) if (keys[s] != INT_MAX) {
    I place = starts[blockIdx.x];
    for (int other = 0; other < Slots; ++other) place += keys[other] < keys[s];
    columns[place] = keys[s]; values[place] = T(sums[s]);
  }
}

template <class T, class I, int Items> __global__ __launch_bounds__(128, 4) void merge_entries(const I* left, const T* left_values, I m, const I* right, const T* right_values, I n,
    I width, I* rows, I* columns, T* values) {
  I diagonal = min(I(THREAD) * Items, m + n), i = max(I(0), diagonal - n), high = min(diagonal, m), key[Items];
  while (i < high) { I middle = (i + high) >> 1; if (left[middle] <= right[diagonal - 1 - middle]) i = middle + 1; else high = middle; }
  I j = diagonal - i;
  T value[Items];
  UNROLLED(k, Items) if (diagonal + k < m + n) {
    if (j >= n || (i < m && left[i] <= right[j])) { key[k] = left[i]; value[k] = left_values[i++]; }
    else { key[k] = right[j]; value[k] = right_values[j++]; }
  }
  UNROLLED(k, Items) if (diagonal + k < m + n) { rows[diagonal + k] = key[k] / width; columns[diagonal + k] = key[k] % width; values[diagonal + k] = value[k]; }
}

template <class T, int Items> __global__ __launch_bounds__(32) void chained_compaction(const T* dense, I64 count, I64 height, I64 pitch, unsigned* ticket, volatile I64* totals, I64* places, T* kept) {
  unsigned tile = from_lane(LANE ? 0 : atomicAdd(ticket, 1), 0), votes[Items];
  I64 first = I64(tile) * 32 * Items + LANE, before = 0;
  T value[Items];
  int mine = 0;
  UNROLLED(k, Items) { I64 e = first + 32 * k; value[k] = e < count ? streamed(dense + e % height + e / height * pitch) : T{}; }
  UNROLLED(k, Items) mine += __popc(votes[k] = __ballot_sync(~0u, size_of(widened(value[k])) != 0));
  if (LANE == 0) { if (tile) while ((before = totals[tile - 1]) < 0) __threadfence(); totals[tile] = before + mine; }
  before = from_lane(before, 0);
  UNROLLED(k, Items) {
    if (votes[k] >> LANE & 1) { I64 to = before + __popc(votes[k] & ((1u << LANE) - 1)); places[to] = first + 32 * k; kept[to] = value[k]; }
    before += __popc(votes[k]);
  }
}

template <class T, class I, int Columns> __global__ __launch_bounds__(512, 1) void broadcast_rows(Csr<T, I> a, const T* __restrict__ b, I64 pitch, I n, Wide<T> alpha, Wide<T> beta, Wide<T>* c) {
  I strips = (n + 32 * Columns - 1) / (32 * Columns);
  for (I job = I(blockIdx.x) * 16 + threadIdx.x / 32; job < a.rows * strips; job += gridDim.x * 16) {
    I row = job / strips, left = job % strips * 32 * Columns + LANE, end = a.starts[row + 1] - a.base;
    Wide<T> sum[Columns] = {};
    for (I e = a.starts[row] - a.base; e < end; e += 32) {
      bool live = e + LANE < end;
      I column = live ? __ldcs(a.columns + e + LANE) - a.base : 0;
      Wide<T> value = live ? widened(streamed(a.values + e + LANE)) : Wide<T>{};
      for (unsigned rest = __ballot_sync(~0u, live); rest; rest &= rest - 1) {
        const T* line = b + from_lane(column, __ffs(rest) - 1) * pitch;
        auto factor = from_lane(value, __ffs(rest) - 1);
        UNROLLED(k, Columns) if (left + 32 * k < n) sum[k] = sum[k] + factor * widened(line[left + 32 * k]);
      }
    }
    UNROLLED(k, Columns) if (left + 32 * k < n) { auto& to = c[row * pitch + left + 32 * k]; to = alpha * sum[k] + beta * to; }
  }
}

template <class T, class I, int Side> __global__ void scatter_blocks(Csr<T, I> a, const T* __restrict__ x, T* y, bool row_major) {
  for (I e = THREAD; e < a.entries; e += I(gridDim.x) * blockDim.x) {
    I row = lower_bound<I>(a.starts, 0, a.rows, e + a.base + 1) - 1, column = a.columns[e] - a.base;
    assert(column >= 0);
    Wide<T> sum[Side] = {};
    UNROLLED(i, Side) UNROLLED(j, Side) sum[j] = sum[j] + widened(a.values[e * Side * Side + (row_major ? i * Side + j : j * Side + i)]) * widened(x[row * Side + i]);
    UNROLLED(j, Side) accumulate(y + column * Side + j, sum[j]);
  }
}

template <class T, class I> __global__ __launch_bounds__(1024) void factor_sweep(Csr<T, I> lower, Csr<T, I> upper, const I* rows, const T* original, T* next, unsigned* changed, float tolerance) {
  I e = I(blockIdx.x) * blockDim.x + threadIdx.x;
  if (e >= lower.entries) return;
  I row = rows[e], column = lower.columns[e], last = upper.starts[column + 1] - 1;
  T rest = original[e];
  for (I p = lower.starts[row], q = upper.starts[column]; p < e && q < last;) {
    I from_lower = __ldg(lower.columns + p), from_upper = __ldg(upper.columns + q);
    if (from_lower == from_upper) rest = rest - lower.values[p] * upper.values[q];
    p += from_lower <= from_upper; q += from_upper <= from_lower;
  }
  next[e] = rest = rest / upper.values[last];
  if (size_of(rest - lower.values[e]) > tolerance) if (unsigned here = __activemask(); LANE == __ffs(here) - 1) atomicAdd(changed, __popc(here));
}

#define ANY_STORAGE(T, I, N) KEEP(segmented_product<T, I, N>) KEEP(hashed_row_product<T, I, 32 * N>) KEEP(merge_entries<T, I, N + 3>) \
  KEEP(chained_compaction<T, 2 * N>) KEEP(broadcast_rows<T, I, N>) KEEP(scatter_blocks<T, I, N / 2 + 1>)
ANY_STORAGE(__half, I64, 8) ANY_STORAGE(Bf16, int, 4) ANY_STORAGE(float, int, 8) ANY_STORAGE(double, I64, 6)
ANY_STORAGE(Complex<float>, I64, 4) ANY_STORAGE(Complex<double>, int, 4)
#define SOLVERS(T) KEEP(waiting_solve<T, int, 1, 6>) KEEP(waiting_solve<T, I64, 4, 3>) KEEP(waiting_solve<T, int, 8, 2>) KEEP(factor_sweep<T, int>) KEEP(factor_sweep<T, I64>)
FOR_FOUR_TYPES(SOLVERS)
KEEP(broadcast_rows<signed char, int, 4>) KEEP(broadcast_rows<signed char, I64, 16>) KEEP(merge_entries<signed char, I64, 15>)
