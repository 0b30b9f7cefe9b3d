// Sparse linear algebra: indirect loads, searches and short data-dependent loops.
#include "numbers.cuh"

template <class T, class I> struct Csr { I rows, base; const I* starts; const I* columns; const T* values; };
template <class I> DEV I lower_bound(const I* keys, I low, I high, I key) {
  while (low < high) { I middle = (low + high) / 2; if (keys[middle] < key) low = middle + 1; else high = middle; }
  return low;
}

template <class T, class I, int Lanes>
__global__ void spmv(Csr<T, I> a, const T* alpha, const T* __restrict__ x, T beta, T* y) {
  I row = THREAD / Lanes;
  if (row >= a.rows) return;
  T sum{};
  for (I j = a.starts[row] - a.base + threadIdx.x % Lanes; j < a.starts[row + 1] - a.base; j += Lanes)
    sum = sum + a.values[j] * x[a.columns[j] - a.base];
  sum = lane_sum<Lanes>(sum);
  if (threadIdx.x % Lanes == 0) y[row] = size_of(beta) == 0 ? *alpha * sum : *alpha * sum + beta * y[row];
}

template <class T, class I, int Wide>
__global__ __launch_bounds__(128) void spmm(Csr<T, I> a, T alpha, const T* b, I ldb, I n, T* c, I ldc) {
  I row = THREAD / 32, first = blockIdx.y * 32 * Wide + threadIdx.x % 32, end = a.starts[row + 1];
  T sum[Wide] = {};
  for (I j = a.starts[row]; j < end; j += 32) {
    I mine = j + threadIdx.x % 32, column = mine < end ? a.columns[mine] - a.base : 0;
    T value = mine < end ? a.values[mine] : T{};
    for (int k = 0; k < min((I)32, end - j); ++k) {
      I at = from_lane(column, k) * ldb;
      T scale = from_lane(value, k);
      UNROLLED(w, Wide) if (first + 32 * w < n) sum[w] = sum[w] + scale * b[at + first + 32 * w];
    }
  }
  UNROLLED(w, Wide) if (first + 32 * w < n) c[row * ldc + first + 32 * w] = alpha * sum[w];
}

template <class T, int B> __global__ void block_spmv(Csr<T, int> a, T alpha, const T* x, T* y) {
  int row = THREAD / 8;
  T sum[B] = {};
  for (int j = a.starts[row] + threadIdx.x % 8; j < a.starts[row + 1]; j += 8)
    UNROLLED(c, B) UNROLLED(r, B) sum[r] = sum[r] + a.values[(j * B + r) * B + c] * x[a.columns[j] * B + c];
  UNROLLED(r, B) { T total = lane_sum<8>(sum[r]); if (threadIdx.x % 8 == 0) y[row * B + r] = alpha * total; }
}

template <class T, class I> __global__ void scatter_transposed(Csr<T, I> a, I count, T alpha, const T* x, T* y) {
  GRID_STRIDE(j, count) {
    I row = lower_bound(a.starts, (I)0, a.rows, (I)j + a.base + 1) - 1;
    add_to(y + a.columns[j] - a.base, alpha * a.values[j] * x[row]);
  }
}

template <class T, class I> __global__ void solve_lower(Csr<T, I> a, volatile int* done, const T* b, T* x, I* pivot) {
  I row = THREAD / 32;
  if (row >= a.rows) return;
  T sum{}, diagonal{};
  for (I j = a.starts[row] + threadIdx.x % 32; j < a.starts[row + 1]; j += 32) {
    I column = a.columns[j] - a.base;
    if (column == row) diagonal = a.values[j];
    if (column >= row) break;
    while (!done[column]) {}
    sum = sum + a.values[j] * x[column];
  }
  sum = lane_sum<32>(sum), diagonal = lane_sum<32>(diagonal);
  if (threadIdx.x % 32) return;
  if (size_of(diagonal) == 0) *pivot = row; else x[row] = (b[row] - sum) / diagonal;
  __threadfence();
  done[row] = 1;
}

template <class T> __global__ void incomplete_lu(Csr<T, int> a, T* values, const int* diagonals, volatile int* done) {
  int row = THREAD / 32, end = a.starts[row + 1];
  for (int j = a.starts[row]; j < diagonals[row]; ++j) {
    int above = a.columns[j];
    while (!done[above]) {}
    T factor = values[j] / values[diagonals[above]];
    values[j] = factor;
    for (int k = diagonals[above] + 1 + threadIdx.x % 32; k < a.starts[above + 1]; k += 32) {
      int place = lower_bound(a.columns, j + 1, end, a.columns[k]);
      if (place < end && a.columns[place] == a.columns[k]) values[place] = values[place] - factor * values[k];
    }
  }
  __threadfence();
  done[row] = 1;
}

template <class T, class I>
__global__ void add_matrices(Csr<T, I> a, T alpha, Csr<T, I> b, T beta, const I* starts, I* columns, T* values) {
  GRID_STRIDE(row, a.rows) {
    I i = a.starts[row], j = b.starts[row], out = starts[row];
    while (i < a.starts[row + 1] || j < b.starts[row + 1]) {
      I left = i < a.starts[row + 1] ? a.columns[i] : a.rows, right = j < b.starts[row + 1] ? b.columns[j] : a.rows;
      T sum{};
      if (left <= right) sum = alpha * a.values[i++];
      if (right <= left) sum = sum + beta * b.values[j++];
      columns[out] = min(left, right), values[out++] = sum;
    }
  }
}

template <class T> __global__ void hash_product(Csr<T, int> a, Csr<T, int> b, int* columns, T* values) {
  __shared__ int keys[1024];
  __shared__ T sums[1024];
  for (int i = threadIdx.x; i < 1024; i += blockDim.x) keys[i] = -1, sums[i] = T{};
  __syncthreads();
  for (int j = a.starts[blockIdx.x] + threadIdx.x / 16; j < a.starts[blockIdx.x + 1]; j += blockDim.x / 16)
    for (int k = b.starts[a.columns[j]] + threadIdx.x % 16; k < b.starts[a.columns[j] + 1]; k += 16)
      for (int slot = b.columns[k] * 107 & 1023;; slot = slot + 1 & 1023) {
        int old = atomicCAS(keys + slot, -1, b.columns[k]);
        if (old == -1 || old == b.columns[k]) { add_to(sums + slot, a.values[j] * b.values[k]); break; }
      }
  __syncthreads();
  for (int i = threadIdx.x; i < 1024; i += blockDim.x) columns[blockIdx.x * 1024 + i] = keys[i], values[blockIdx.x * 1024 + i] = sums[i];
}

template <class T, class I> __global__ void to_dense(Csr<T, I> a, T* dense, long long ld, bool by_column) {
  for (I row = THREAD / 32; row < a.rows; row += gridDim.x * blockDim.x / 32)
    for (I j = a.starts[row] + threadIdx.x % 32; j < a.starts[row + 1]; j += 32)
      dense[by_column ? a.columns[j] * ld + row : row * ld + a.columns[j]] = a.values[j];
}

template <class T> __global__ void tridiagonal(int n, int batch, const T* low, T* mid, const T* up, T* x) {
  int s = THREAD;
  if (s >= batch) return;
  for (int i = 1; i < n; ++i) {
    T factor = low[i * batch + s] / mid[(i - 1) * batch + s];
    mid[i * batch + s] = mid[i * batch + s] - factor * up[(i - 1) * batch + s];
    x[i * batch + s] = x[i * batch + s] - factor * x[(i - 1) * batch + s];
  }
  for (int i = n - 2; i >= 0; --i) x[i * batch + s] = (x[i * batch + s] - up[i * batch + s] * x[(i + 1) * batch + s]) / mid[i * batch + s];
}

#define INDEXED(T, I) KEEP(spmv<T, I, 1>) KEEP(spmv<T, I, 16>) KEEP(spmm<T, I, 2>) KEEP(spmm<T, I, 8>) \
  KEEP(scatter_transposed<T, I>) KEEP(solve_lower<T, I>) KEEP(add_matrices<T, I>) KEEP(to_dense<T, I>)
#define ALL(T) INDEXED(T, int) INDEXED(T, long long) KEEP(block_spmv<T, 2>) KEEP(block_spmv<T, 5>) \
  KEEP(incomplete_lu<T>) KEEP(hash_product<T>) KEEP(tridiagonal<T>)
FOR_FOUR_TYPES(ALL)
