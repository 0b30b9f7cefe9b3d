// Sparse formats and graph algorithms: balanced products, factorisations, conversions and banded solvers.
#include "numbers.cuh"

using Long = long long;
using C32 = Complex<float>;
using C64 = Complex<double>;
template <class T, class I> struct Sparse { I rows, width, count; int base; const I *starts, *columns; const T* values; };
template <class T> struct Dense {
  T* data; Long ld, batch_stride; bool row_major;
  DEV T& operator()(Long i, Long j) const { return data[blockIdx.z * batch_stride + (row_major ? i * ld + j : i + j * ld)]; }
};
template <class T> struct Scaling {
  T alpha, beta; const T *alpha_at, *beta_at;
  DEV T times(T sum) const { return (alpha_at ? *alpha_at : alpha) * sum; }
  DEV void store(T& out, T sum) const {
    T keep = beta_at ? *beta_at : beta;
    out = size_of(keep) == 0 ? times(sum) : times(sum) + keep * out;
  }
};
template <class T> DEV T conjugate(T a) { return a; }
template <class T> DEV Complex<T> conjugate(Complex<T> a) { return {a.re, -a.im}; }
template <class T> DEV T real_root(T a) { return sqrt(fabs(a)); }
template <class T> DEV Complex<T> real_root(Complex<T> a) { return {sqrt(fabs(a.re)), 0}; }
template <class I, class Test> DEV I first_failing(I low, I high, Test test) {
  while (low < high) {
    I middle = low + (high - low) / 2;
    if (test(middle)) low = middle + 1; else high = middle;
  }
  return low;
}
template <class T, class I> DEV T segmented_scan(T value, I key) {
  int lane = threadIdx.x % 32;
  UNROLLED(level, 5) {
    T other = from_lane(value, lane - (1 << level));
    if (__shfl_up_sync(~0u, key, 1 << level) == key && lane >= 1 << level) value = value + other;
  }
  return value;
}

template <class T, class I, int Items> __global__ __launch_bounds__(128)
void merge_path_spmv(Sparse<T, I> a, Scaling<T> scaling, const T* __restrict__ x, T* y, const I* tile_rows) {
  __shared__ T products[128 * Items];
  __shared__ int ends[128 * Items + 1];
  I first_row = tile_rows[blockIdx.x], first = (I)blockIdx.x * 128 * Items - first_row, columns[Items];
  int rows = tile_rows[blockIdx.x + 1] - first_row, entries = min((I)(128 * Items - rows), a.count - first), me = threadIdx.x;
  T values[Items], sum{};
  UNROLLED(k, Items) if (I at = first + me + 128 * k; at < first + entries) columns[k] = a.columns[at], values[k] = a.values[at];
  UNROLLED(k, Items) if (me + 128 * k < entries) products[me + 128 * k] = values[k] * x[columns[k] - a.base];
  for (int r = me; r <= rows; r += 128)
    ends[r] = first_row + r < a.rows ? a.starts[first_row + r + 1] - a.base - first : entries;
  __syncthreads();
  int diagonal = min(me * Items, rows + entries);
  int row = first_failing(max(diagonal - entries, 0), min(diagonal, rows), [&](int r) { return ends[r] < diagonal - r; });
  int entry = diagonal - row;
  UNROLLED(k, Items) if (diagonal + k < rows + entries) {
    if (entry < ends[row]) sum = sum + products[entry++];
    else add_to(y + first_row + row++, scaling.times(sum)), sum = T{};
  }
  sum = segmented_scan(sum, row);
  if ((__shfl_down_sync(~0u, row, 1) != row || me % 32 == 31) && first_row + row < a.rows)
    add_to(y + first_row + row, scaling.times(sum));
}

template <class T, class I, int Wide> __global__
void coordinate_spmm(I count, I share, const I* rows, const I* columns, const T* values, T alpha,
                     Dense<T> b, Dense<T> c, int n) {
  I first = THREAD / 32 * share, end = min(first + share, count), open_row = -1;
  int lane = threadIdx.x % 32, side = blockIdx.y * Wide;
  T carry[Wide] = {};
  for (I chunk = first; chunk < end; chunk += 32) {
    I at = min(chunk + lane, end - 1), row = __ldg(rows + at), column = __ldg(columns + at);
    T value = chunk + lane < end ? alpha * values[at] : T{};
    bool closes = __shfl_down_sync(~0u, row, 1) != row;
    UNROLLED(w, Wide) if (side + w < n) {
      T sum = value * b(column, side + w);
      if (lane == 0 && row == open_row) sum = sum + carry[w];
      else if (lane == 0 && open_row >= 0) add_to(&c(open_row, side + w), carry[w]);
      sum = segmented_scan(sum, row), carry[w] = from_lane(sum, 31);
      if (closes) add_to(&c(row, side + w), sum);
    }
    open_row = from_lane(row, 31);
  }
  if (lane == 0 && open_row >= 0) UNROLLED(w, Wide) if (side + w < n) add_to(&c(open_row, side + w), carry[w]);
}

template <class T, int Wide> __global__ __launch_bounds__(256)
void blocked_spmm(Sparse<T, int> a, int dim, bool by_row, const int* mask, Scaling<T> scaling, Dense<T> b, Dense<T> c, int n) {
  if (THREAD / dim >= a.rows) return;
  int block_row = mask ? mask[THREAD / dim] - a.base : THREAD / dim, inner = THREAD % dim, side = blockIdx.y * Wide;
  T sum[Wide] = {};
  for (int j = a.starts[block_row] - a.base, end = a.starts[block_row + 1] - a.base; j < end; ++j) {
    const T* line = a.values + (Long)j * dim * dim + (by_row ? inner * dim : inner);
    int top = (a.columns[j] - a.base) * dim;
    for (int k = 0; k < dim; ++k) {
      T value = line[by_row ? k : k * dim];
      UNROLLED(w, Wide) if (side + w < n) sum[w] = sum[w] + value * b(top + k, side + w);
    }
  }
  UNROLLED(w, Wide) if (side + w < n) scaling.store(c(block_row * dim + inner, side + w), sum[w]);
}

template <class T, class I, int Ahead> __global__
void sliced_spmv(Sparse<T, I> a, I slice, Scaling<T> scaling, const T* x, T* y) {
  for (I row = THREAD; row < a.rows; row += (I)gridDim.x * blockDim.x) {
    I at = a.starts[row / slice] - a.base + row % slice, end = a.starts[row / slice + 1] - a.base;
    T sum{};
    for (; at + (Ahead - 1) * slice < end; at += Ahead * slice) {
      I columns[Ahead];
      T values[Ahead];
      UNROLLED(u, Ahead) columns[u] = __ldcs(a.columns + at + u * slice) - a.base, values[u] = a.values[at + u * slice];
      UNROLLED(u, Ahead) sum = sum + values[u] * (columns[u] >= 0 ? x[columns[u]] : T{});
    }
#pragma unroll 1
    for (; at < end && a.columns[at] >= a.base; at += slice) sum = sum + a.values[at] * x[a.columns[at] - a.base];
    scaling.store(y[row], sum);
  }
}

template <class T, class I, int Held> __global__ __launch_bounds__(128, 4)
void sampled_product(Sparse<T, I> pattern, Dense<T> a, Dense<T> b, I depth, bool adjoint, Scaling<T> scaling, T* out) {
  I row = THREAD / 8, lane = threadIdx.x % 8;
  if (row >= pattern.rows) return;
  T held[Held];
  UNROLLED(h, Held) held[h] = lane + 8 * h < depth ? a(row, lane + 8 * h) : T{};
  for (I j = pattern.starts[row] - pattern.base; j < pattern.starts[row + 1] - pattern.base; ++j) {
    I column = pattern.columns[j] - pattern.base;
    auto right = [&](I k) { return adjoint ? conjugate(b(column, k)) : b(k, column); };
    T sum{};
    UNROLLED(h, Held) if (lane + 8 * h < depth) sum = sum + held[h] * right(lane + 8 * h);
    for (I k = lane + 8 * Held; k < depth; k += 8) sum = sum + a(row, k) * right(k);
    sum = lane_sum<8>(sum);
    if (lane == 0) scaling.store(out[blockIdx.z * pattern.count + j], sum);
  }
}

template <class T, class I, int Sides> __global__
void level_solve(Sparse<T, I> a, const I* order, const I* levels, int count, bool upper, bool unit, Dense<T> x, int n, I* zero) {
  for (int level = 0, side = blockIdx.y * Sides; level < count; ++level) {
    for (I slot = levels[level] + threadIdx.x; slot < levels[level + 1]; slot += blockDim.x) {
      I row = order[slot];
      T sum[Sides], diagonal{};
      UNROLLED(s, Sides) sum[s] = x(row, min(side + s, n - 1));
      for (I j = a.starts[row] - a.base; j < a.starts[row + 1] - a.base; ++j) {
        I column = a.columns[j] - a.base;
        if (column == row) diagonal = a.values[j];
        else if (upper == (column > row)) UNROLLED(s, Sides) sum[s] = sum[s] - a.values[j] * x(column, min(side + s, n - 1));
      }
      if (!unit && size_of(diagonal) == 0) { atomicMin(zero, row + a.base); continue; }
      T inverse = unit ? T{1} : T{1} / diagonal;
      UNROLLED(s, Sides) if (side + s < n) x(row, side + s) = sum[s] * inverse;
    }
    __syncthreads();
  }
}

template <class T, class I> __global__ __launch_bounds__(256)
void incomplete_cholesky(Sparse<T, I> a, T* values, const I* order, const I* diagonals, int* ready,
                         double floor, const T* boost) {
  if (THREAD / 32 >= a.rows) return;
  I row = order[THREAD / 32], first = a.starts[row] - a.base, lane = threadIdx.x % 32;
  T squares{};
  for (I j = first; j < diagonals[row]; ++j) {
    I other = a.columns[j] - a.base;
    if (lane == 0) for (unsigned pause = 8; !atomicOr(ready + other, 0); pause = min(2 * pause, 1024u)) __nanosleep(pause);
    __syncwarp();
    T sum{};
    for (I k = a.starts[other] - a.base + lane; k < diagonals[other]; k += 32) {
      I wanted = a.columns[k], place = first_failing(first, j, [&](I i) { return a.columns[i] < wanted; });
      if (place < j && a.columns[place] == wanted) sum = sum + values[place] * conjugate(values[k]);
    }
    T entry = (values[j] - lane_sum<32>(sum)) / values[diagonals[other]];
    squares = squares + entry * conjugate(entry);
    if (lane == 0) values[j] = entry;
  }
  if (lane) return;
  T rest = values[diagonals[row]] - squares;
  values[diagonals[row]] = boost && size_of(rest) <= floor ? *boost : real_root(rest);
  __threadfence();
  atomicExch(ready + row, 1);
}

template <class T, class I, int Rows> __global__
void gather_blocks(Sparse<T, I> a, I block_width, bool by_row, const I* block_starts, I* block_columns, T* blocks) {
  I top = THREAD * Rows, next[Rows], end[Rows];
  if (top >= a.rows) return;
  UNROLLED(r, Rows) next[r] = a.starts[min(top + r, a.rows)] - a.base, end[r] = a.starts[min(top + r + 1, a.rows)] - a.base;
  for (I out = block_starts[THREAD] - a.base;; ++out) {
    I least = a.width;
    UNROLLED(r, Rows) if (next[r] < end[r]) least = min(least, a.columns[next[r]] - a.base);
    if (least == a.width) break;
    I side = least - least % block_width;
    block_columns[out] = least / block_width + a.base;
    UNROLLED(r, Rows) for (I c; next[r] < end[r] && (c = a.columns[next[r]] - a.base - side) < block_width; ++next[r])
      blocks[out * Rows * block_width + (by_row ? r * block_width + c : c * Rows + r)] = a.values[next[r]];
  }
}

template <class T, class I, bool Counting> __global__
void prune_dense(Dense<T> a, I m, I n, float limit, I* starts, I* columns, T* out) {
  unsigned lane = threadIdx.x % 32;
  for (I row = THREAD / 32; row < m; row += gridDim.x * (blockDim.x / 32)) {
    I at = Counting ? 0 : starts[row];
    for (I first = 0; first < n; first += 32) {
      T value = first + lane < n ? a(row, first + lane) : T{};
      unsigned kept = __ballot_sync(~0u, size_of(value) > limit), rank = __popc(kept & ((1u << lane) - 1));
      if (!Counting && kept >> lane & 1) columns[at + rank] = first + lane, out[at + rank] = value;
      at += __popc(kept);
    }
    if (Counting && lane == 0) starts[row + 1] = at;
  }
}

template <class I, int Hashes> __global__ void colour_round(Sparse<float, I> a, int round, int* colours, int* uncoloured) {
  auto priority = [&](I node, int h) {
    unsigned v = (node + round) * (2654435761u + 2 * h);
    return (v ^ v >> 15) * 0x2c1b3c6du;
  };
  GRID_STRIDE(node, a.rows) {
    if (colours[node] >= 0) continue;
    unsigned winning = (1u << 2 * Hashes) - 1;
    for (I j = a.starts[node] - a.base; j < a.starts[node + 1] - a.base && winning; ++j) {
      I other = a.columns[j] - a.base;
      if (other == node || (unsigned)colours[other] < 2 * Hashes * round) continue;
      UNROLLED(h, Hashes) {
        if (priority(other, h) >= priority(node, h)) winning &= ~(1u << 2 * h);
        if (priority(other, h) <= priority(node, h)) winning &= ~(2u << 2 * h);
      }
    }
    if (winning) colours[node] = 2 * Hashes * round + __ffs(winning) - 1; else atomicAdd(uncoloured, 1);
  }
}

template <class T, int Per> __global__ __launch_bounds__(128)
void cyclic_reduction(int n, const T* low, const T* middle, const T* high, T* x, Long stride) {
  __shared__ T lows[128 * Per], highs[128 * Per], sides[128 * Per];
  T a[Per], b[Per], c[Per], d[Per];
  UNROLLED(u, Per) {
    int i = threadIdx.x + 128 * u;
    Long at = blockIdx.x * stride + min(i, n - 1);
    a[u] = i > 0 ? low[at] : T{}, b[u] = middle[at], c[u] = i < n - 1 ? high[at] : T{}, d[u] = x[at];
  }
  for (int gap = 1; gap < n; gap *= 2) {
    UNROLLED(u, Per) {
      int i = threadIdx.x + 128 * u;
      T inverse = T{1} / b[u];
      lows[i] = a[u] * inverse, highs[i] = c[u] * inverse, sides[i] = d[u] * inverse;
    }
    __syncthreads();
    UNROLLED(u, Per) {
      int up = threadIdx.x + 128 * u - gap, down = up + 2 * gap;
      if (up >= 0) b[u] = b[u] - a[u] * highs[up], d[u] = d[u] - a[u] * sides[up], a[u] = T{} - a[u] * lows[up];
      if (down < n) b[u] = b[u] - c[u] * lows[down], d[u] = d[u] - c[u] * sides[down], c[u] = T{} - c[u] * highs[down];
    }
    __syncthreads();
  }
  UNROLLED(u, Per) if (threadIdx.x + 128 * u < n) x[blockIdx.x * stride + threadIdx.x + 128 * u] = d[u] / b[u];
}

template <class T, class I> __global__
void pentadiagonal(I n, I count, const T* low2, const T* low, const T* d, T* up, T* up2, T* x) {
  if (THREAD >= count) return;
  T near[2] = {}, far[2] = {}, known[2] = {};
  for (I i = 0, at = THREAD; i < n; ++i, at += count) {
    T outer = i > 1 ? low2[at] : T{}, inner = i > 0 ? low[at] - outer * near[1] : T{};
    T inverse = T{1} / (d[at] - outer * far[1] - inner * near[0]);
    T next = (up[at] - inner * far[0]) * inverse, side = (x[at] - outer * known[1] - inner * known[0]) * inverse;
    near[1] = near[0], far[1] = far[0], known[1] = known[0];
    up[at] = near[0] = next, up2[at] = far[0] = up2[at] * inverse, x[at] = known[0] = side;
  }
  known[1] = T{};
  for (I i = n - 2; i >= 0; --i) {
    I at = i * count + THREAD;
    T value = x[at] - up[at] * known[0] - up2[at] * known[1];
    known[1] = known[0], x[at] = known[0] = value;
  }
}

template <class K, class V, int Items> __global__ __launch_bounds__(128, 3)
void sort_segments(const int* starts, K* keys, V* values) {
  __shared__ K shared_keys[128 * Items + 1];
  __shared__ int shared_places[128 * Items + 1];
  int first = starts[blockIdx.x], count = starts[blockIdx.x + 1] - first, mine = threadIdx.x * Items, place[Items];
  K key[Items];
  UNROLLED(i, Items) key[i] = mine + i < count ? keys[first + mine + i] : ~K(0), place[i] = mine + i;
  UNROLLED(pass, Items) UNROLLED(i, Items - 1) if (i % 2 == pass % 2 && key[i + 1] < key[i]) {
    K k = key[i]; int p = place[i];
    key[i] = key[i + 1], place[i] = place[i + 1], key[i + 1] = k, place[i + 1] = p;
  }
  for (int run = Items; run < count; run *= 2) {
    UNROLLED(i, Items) shared_keys[mine + i] = key[i], shared_places[mine + i] = place[i];
    __syncthreads();
    int diagonal = mine % (2 * run), left = mine - diagonal, right = left + run;
    int taken = first_failing(max(0, diagonal - run), min(diagonal, run),
                              [&](int i) { return shared_keys[left + i] <= shared_keys[right + diagonal - 1 - i]; });
    int p = left + taken, q = right + diagonal - taken;
    UNROLLED(i, Items) {
      int from = q >= right + run || (p < right && shared_keys[p] <= shared_keys[q]) ? p++ : q++;
      key[i] = shared_keys[from], place[i] = shared_places[from];
    }
    __syncthreads();
  }
  V moved[Items];
  UNROLLED(i, Items) if (mine + i < count) moved[i] = values[first + place[i]];
  __syncthreads();
  UNROLLED(i, Items) if (mine + i < count) keys[first + mine + i] = key[i], values[first + mine + i] = moved[i];
}

template <class I, int Items> __global__ void counts_to_starts(I* counts, I n, I base) {
  __shared__ I totals[32];
  for (I first = 0; first < n; first += blockDim.x * Items) {
    I held[Items], sum = 0, mine = first + threadIdx.x * Items;
    UNROLLED(i, Items) held[i] = sum, sum += mine + i < n ? counts[mine + i] : 0;
    I through = segmented_scan(sum, 0), before = base + through - sum;
    if (threadIdx.x % 32 == 31) totals[threadIdx.x / 32] = through;
    __syncthreads();
    for (int w = 0; w < blockDim.x / 32; ++w) base += totals[w], before += w < threadIdx.x / 32 ? totals[w] : 0;
    UNROLLED(i, Items) if (mine + i < n) counts[mine + i] = before + held[i];
    __syncthreads();
  }
}

#define INDEXED(T, I, Wide) KEEP(merge_path_spmv<T, I, Wide + 3>) KEEP(coordinate_spmm<T, I, Wide>) KEEP(pentadiagonal<T, I>) \
  KEEP(sliced_spmv<T, I, 2 * Wide>) KEEP(sampled_product<T, I, Wide>) KEEP(level_solve<T, I, Wide>) \
  KEEP(incomplete_cholesky<T, I>) KEEP(gather_blocks<T, I, Wide + 1>)
#define EVERY(T) KEEP(blocked_spmm<T, 1>) KEEP(blocked_spmm<T, 8>) KEEP(cyclic_reduction<T, 1>) KEEP(cyclic_reduction<T, 4>)
INDEXED(float, int, 1) INDEXED(float, Long, 8) INDEXED(double, int, 6) INDEXED(double, Long, 2) INDEXED(C32, Long, 4)
INDEXED(C64, int, 4) INDEXED(C64, Long, 1) FOR_FOUR_TYPES(EVERY)
KEEP(prune_dense<float, int, true>) KEEP(prune_dense<double, Long, false>) KEEP(prune_dense<C32, int, false>)
KEEP(colour_round<int, 2>) KEEP(colour_round<Long, 8>) KEEP(counts_to_starts<int, 4>) KEEP(counts_to_starts<Long, 12>)
KEEP(sort_segments<unsigned, float, 5>) KEEP(sort_segments<unsigned, C64, 11>) KEEP(sort_segments<size_t, double, 15>)
KEEP(level_solve<C64, Long, 16>) KEEP(blocked_spmm<C64, 24>) KEEP(sliced_spmv<C64, Long, 8>) KEEP(cyclic_reduction<double, 8>)
KEEP(gather_blocks<double, Long, 16>) KEEP(merge_path_spmv<C64, Long, 12>) KEEP(coordinate_spmm<C64, int, 8>)
