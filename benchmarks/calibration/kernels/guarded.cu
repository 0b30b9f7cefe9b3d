// Library-style routines: one struct of arguments, run-time strides and a test around every access.
#include "numbers.cuh"

template <class T> struct Matrix {
  T* data; long long row_step, column_step, batch_step; int rows, columns;
  DEV T& at(int i, int j) const { return data[blockIdx.z * batch_step + i * row_step + j * column_step]; }
  DEV T get(int i, int j) const { return i < rows && j < columns ? at(i, j) : T{}; }
};
template <class T> struct Call {
  Matrix<T> a, b, c; T alpha, beta; const T *alpha_at, *beta_at; int depth; bool upper, on_device;
  DEV void finish(int i, int j, T sum) const {
    if (i >= c.rows || j >= c.columns) return;
    T scale = on_device ? *alpha_at : alpha, keep = on_device ? *beta_at : beta;
    c.at(i, j) = size_of(keep) == 0 ? scale * sum : scale * sum + keep * c.at(i, j);
  }
};

template <class T, int M, int N, int K> __global__ void prefetched_gemm(Call<T> p) {
  __shared__ T as[K][8 * M + 1], bs[8 * N][K + 1];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.x * 8 * M + x, column = blockIdx.y * 8 * N + y;
  T sum[M][N] = {}, next_a[K / 8][M], next_b[N][K / 8];
  auto fetch = [&](int step) {
    UNROLLED(k, K / 8) UNROLLED(i, M) next_a[k][i] = p.a.get(row + 8 * i, step + 8 * k + y);
    UNROLLED(j, N) UNROLLED(k, K / 8) next_b[j][k] = p.b.get(step + 8 * k + x, column + 8 * j);
  };
  fetch(0);
  for (int step = 0; step < p.depth; step += K) {
    UNROLLED(k, K / 8) { UNROLLED(i, M) as[8 * k + y][x + 8 * i] = next_a[k][i]; UNROLLED(j, N) bs[y + 8 * j][8 * k + x] = next_b[j][k]; }
    __syncthreads();
    fetch(step + K);
    UNROLLED(k, K) UNROLLED(i, M) UNROLLED(j, N) sum[i][j] = sum[i][j] + as[k][x + 8 * i] * bs[y + 8 * j][k];
    __syncthreads();
  }
  UNROLLED(i, M) UNROLLED(j, N) p.finish(row + 8 * i, column + 8 * j, sum[i][j]);
}

template <class T, int Ahead, int Outputs> __global__ void strided_gemv(Call<T> p) {
  T sum[Outputs] = {};
  for (int k = threadIdx.x; k < p.depth; k += 32 * Ahead) {
    T x[Ahead], a[Outputs][Ahead];
    UNROLLED(u, Ahead) { x[u] = p.b.get(k + 32 * u, 0); UNROLLED(o, Outputs) a[o][u] = p.a.get(blockIdx.x * Outputs + o, k + 32 * u); }
    UNROLLED(u, Ahead) UNROLLED(o, Outputs) sum[o] = sum[o] + a[o][u] * x[u];
  }
  UNROLLED(o, Outputs) { T total = lane_sum<32>(sum[o]); if (!threadIdx.x) p.finish(blockIdx.x * Outputs + o, 0, total); }
}

template <class T, int Per> __global__ void rank_two_update(Call<T> p) {
  __shared__ T u[8 * Per], v[8 * Per];
  for (int first = blockIdx.y * 8 * Per; first < p.c.columns; first += gridDim.y * 8 * Per) {
    if (!threadIdx.y && threadIdx.x < 8 * Per) u[threadIdx.x] = p.a.get(first + threadIdx.x, 0), v[threadIdx.x] = p.b.get(first + threadIdx.x, 0);
    __syncthreads();
    T x = p.a.get(THREAD, 0), y = p.b.get(THREAD, 0);
    UNROLLED(j, Per) { int k = threadIdx.y + 8 * j; if (p.upper == (THREAD <= first + k)) p.finish(THREAD, first + k, x * v[k] + y * u[k]); }
    __syncthreads();
  }
}

template <class T, int N> __global__ void shared_substitution(Call<T> p) {
  __shared__ T a[N][N + 1];
  for (int j = threadIdx.y; j < N; j += blockDim.y) a[threadIdx.x][j] = p.upper ? p.a.get(j, threadIdx.x) : p.a.get(threadIdx.x, j);
  __syncthreads();
  T x = p.alpha * p.b.get(threadIdx.x, blockIdx.x * blockDim.y + threadIdx.y), inverse = p.alpha / a[threadIdx.x][threadIdx.x];
  UNROLLED(k, N) if (k < p.depth) {
    if (threadIdx.x == k) x = x * inverse;
    T solved = from_lane(x, k);
    if (threadIdx.x > k) x = x - solved * a[threadIdx.x][k];
  }
  p.finish(threadIdx.x, blockIdx.x * blockDim.y + threadIdx.y, x);
}

template <class T> __global__ void banded(Call<T> p) {
  GRID_STRIDE(i, p.c.rows) {
    T sum{};
    for (int j = max(i - p.depth, 0); j < min(i + p.depth + 1, p.a.columns); ++j)
      sum = sum + (p.upper == (j >= i) ? p.a.at(p.depth + i - j, j) : p.a.at(p.depth + j - i, i)) * p.b.at(j, 0);
    p.finish(i, 0, sum);
  }
}

template <class T, int Per> __global__ void add_scaled(Call<T> p) {
  for (int j = blockIdx.y; j < p.c.columns; j += gridDim.y) {
    T held[Per];
    UNROLLED(u, Per) held[u] = p.a.get(THREAD + u * 256, j) + p.b.get(THREAD + u * 256, j);
    UNROLLED(u, Per) p.finish(THREAD + u * 256, j, held[u]);
  }
}

template <class T> __global__ void largest_entry(Call<T> p, int* places, double* sizes) {
  __shared__ double tops[256];
  __shared__ int at[256];
  double top = -1;
  int place = 0;
  GRID_STRIDE(i, p.a.rows) if (size_of(p.a.at(i, 0)) > top) top = size_of(p.a.at(i, 0)), place = i;
  for (int half = 128; half; half /= 2) {
    tops[threadIdx.x] = top, at[threadIdx.x] = place;
    __syncthreads();
    if (threadIdx.x < half && tops[threadIdx.x + half] > top) top = tops[threadIdx.x + half], place = at[threadIdx.x + half];
    __syncthreads();
  }
  if (!threadIdx.x) places[blockIdx.x] = place, sizes[blockIdx.x] = top;
}

#define ALL(T) KEEP(prefetched_gemm<T, 2, 2, 8>) KEEP(prefetched_gemm<T, 4, 3, 16>) KEEP(strided_gemv<T, 1, 1>) KEEP(strided_gemv<T, 4, 1>) \
  KEEP(strided_gemv<T, 2, 4>) KEEP(strided_gemv<T, 8, 2>) KEEP(rank_two_update<T, 1>) KEEP(rank_two_update<T, 4>) KEEP(shared_substitution<T, 8>) \
  KEEP(shared_substitution<T, 32>) KEEP(banded<T>) KEEP(add_scaled<T, 1>) KEEP(add_scaled<T, 6>) KEEP(largest_entry<T>)
FOR_FOUR_TYPES(ALL)
