// Dense linear algebra and transforms: register tiles, shared panels and long unrolled chains.
#include "numbers.cuh"

template <class T, int Rows> __global__ void gemv(int m, int n, T alpha, const T* a, int lda, const T* x, int incx, T* y) {
  T sum[Rows] = {};
  for (int j = threadIdx.y; j < n; j += blockDim.y)
    UNROLLED(r, Rows) if (THREAD * Rows + r < m) sum[r] = sum[r] + a[(size_t)j * lda + THREAD * Rows + r] * x[j * incx];
  UNROLLED(r, Rows) add_to(y + THREAD * Rows + r, alpha * sum[r]);
}

template <class T, int M, int N>
__global__ __launch_bounds__(256) void edge_gemm(int m, int n, int k, T alpha, const T* a, int lda, const T* b, int ldb, T beta, T* c, int ldc) {
  __shared__ T as[8][16 * M + 1], bs[8][16 * N + 1];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.x * 16 * M + x, column = blockIdx.y * 16 * N + y;
  T sum[M][N] = {};
  for (int step = 0; step < k; step += 8) {
    UNROLLED(i, M) if (y < 8) as[y][x + 16 * i] = row + 16 * i < m && step + y < k ? a[(step + y) * lda + row + 16 * i] : T{};
    UNROLLED(j, N) if (x < 8) bs[x][y + 16 * j] = column + 16 * j < n && step + x < k ? b[(column + 16 * j) * ldb + step + x] : T{};
    __syncthreads();
    UNROLLED(p, 8) UNROLLED(i, M) UNROLLED(j, N) sum[i][j] = sum[i][j] + as[p][x + 16 * i] * bs[p][y + 16 * j];
    __syncthreads();
  }
  UNROLLED(i, M) UNROLLED(j, N) if (row + 16 * i < m && column + 16 * j < n) {
    T& out = c[(size_t)(column + 16 * j) * ldc + row + 16 * i];
    out = alpha * sum[i][j] + beta * out;
  }
}

template <class T, int N> __global__ void warp_lu(T** matrices, int lda, int* info) {
  T *a = matrices[THREAD / N] + threadIdx.x % N, row[N];
  UNROLLED(j, N) row[j] = a[j * lda];
  UNROLLED(j, N) {
    T pivot = from_lane(row[j], j);
    if (size_of(pivot) == 0) info[THREAD / N] = j + 1;
    if (threadIdx.x % N > j) row[j] = row[j] / pivot;
    UNROLLED(k, N) if (k > j) { T top = from_lane(row[k], j); if (threadIdx.x % N > j) row[k] = row[k] - row[j] * top; }
  }
  UNROLLED(j, N) a[j * lda] = row[j];
}

template <class T, int N> __global__ void panel_solve(int n, const T* a, int lda, T* b, int ldb, bool unit) {
  __shared__ T panel[N][N];
  if (threadIdx.x < N) for (int j = 0; j < N; ++j) panel[j][threadIdx.x] = a[j * lda + threadIdx.x];
  __syncthreads();
  if (THREAD >= n) return;
  T x[N];
  UNROLLED(i, N) {
    x[i] = b[THREAD + (size_t)i * ldb];
    UNROLLED(j, i) x[i] = x[i] - panel[j][i] * x[j];
    if (!unit) x[i] = x[i] / panel[i][i];
  }
  UNROLLED(i, N) b[THREAD + (size_t)i * ldb] = x[i];
}

template <class T> __global__ void reflect(int m, int n, const T* v, const T* tau, T* c, int ldc) {
  __shared__ T partial[32];
  for (int j = blockIdx.x; j < n; j += gridDim.x) {
    T sum{};
    for (int i = threadIdx.x; i < m; i += blockDim.x) sum = sum + v[i] * c[i + (size_t)j * ldc];
    partial[threadIdx.x / 32] = lane_sum<32>(sum);
    __syncthreads();
    sum = *tau * lane_sum<32>(partial[threadIdx.x % 32]);
    for (int i = threadIdx.x; i < m; i += blockDim.x) c[i + (size_t)j * ldc] = c[i + (size_t)j * ldc] - sum * v[i];
  }
}

template <class T> __global__ void swap_rows(int n, T* a, int lda, int first, int last, const int* pivots) {
  if (THREAD < n) for (int i = first; i < last; ++i) {
    T *column = a + (size_t)THREAD * lda, held = column[i];
    column[i] = column[pivots[i] - 1], column[pivots[i] - 1] = held;
  }
}

template <class T> __global__ void copy_triangle(int m, int n, int part, T alpha, const T* a, long long lda, T* b, long long ldb) {
  __shared__ T tile[32][33];
  int x = blockIdx.x * 32, y = blockIdx.y * 32;
  for (int j = threadIdx.y; j < 32; j += 8) if (x + threadIdx.x < m && y + j < n) tile[j][threadIdx.x] = a[(y + j) * lda + x + threadIdx.x];
  __syncthreads();
  for (int j = threadIdx.y; j < 32; j += 8)
    if (y + threadIdx.x < n && x + j < m && (part == 0 || (part > 0) == (x + j >= y + threadIdx.x))) b[(x + j) * ldb + y + threadIdx.x] = alpha * tile[threadIdx.x][j];
}

template <class T> __global__ void jacobi_rotate(int n, T* a, int lda, const int2* pairs) {
  T *p = a + pairs[blockIdx.x].x * lda, *q = a + pairs[blockIdx.x].y * lda, pp = 0, qq = 0, pq = 0;
  for (int i = threadIdx.x; i < n; i += 32) pp += p[i] * p[i], qq += q[i] * q[i], pq += p[i] * q[i];
  T zeta = (lane_sum<32>(qq) - lane_sum<32>(pp)) / (2 * lane_sum<32>(pq));
  T t = copysign((T)1, zeta) / (fabs(zeta) + hypot((T)1, zeta)), c = 1 / sqrt(1 + t * t);
  for (int i = threadIdx.x; i < n; i += 32) { T old = p[i]; p[i] = c * (old - t * q[i]), q[i] = c * (t * old + q[i]); }
}

template <class T, int R> __global__ void fft_pass(const Complex<T>* in, Complex<T>* out, const Complex<T>* __restrict__ roots, int n, int span) {
  Complex<T> v[R];
  int k = THREAD % span;
  UNROLLED(r, R) v[r] = in[THREAD + r * n] * roots[k * r];
#pragma unroll
  for (int half = R / 2; half; half /= 2) UNROLLED(r, R) if (!(r & half)) {
    Complex<T> gap = v[r] - v[r + half], turn{T(1) - T(r % half) / half, T(r % half) / half};
    v[r] = v[r] + v[r + half], v[r + half] = r % half ? gap * turn : gap;
  }
  UNROLLED(r, R) out[(THREAD - k) * R + k + r * span] = v[r];
}

#define ALL(T) KEEP(gemv<T, 1>) KEEP(gemv<T, 4>) KEEP(edge_gemm<T, 1, 1>) KEEP(edge_gemm<T, 2, 3>) KEEP(edge_gemm<T, 4, 4>) \
  KEEP(warp_lu<T, 4>) KEEP(warp_lu<T, 16>) KEEP(panel_solve<T, 4>) KEEP(panel_solve<T, 12>) KEEP(reflect<T>) KEEP(swap_rows<T>) KEEP(copy_triangle<T>)
#define REAL(T) KEEP(jacobi_rotate<T>) KEEP(fft_pass<T, 2>) KEEP(fft_pass<T, 4>) KEEP(fft_pass<T, 8>) KEEP(fft_pass<T, 16>) KEEP(fft_pass<T, 32>)
FOR_FOUR_TYPES(ALL) REAL(float) REAL(double)
