// Vector and matrix routines with a full interface: strides, batches, storage formats and mixed precision.
#include "numbers.cuh"
#include <cuda_bf16.h>

using Long = long long;
using C32 = Complex<float>;
using C64 = Complex<double>;
enum Operation { Plain, Transposed, Adjoint };

template <class T> DEV T conjugate_if(bool, T a) { return a; }
template <class T> DEV Complex<T> conjugate_if(bool wanted, Complex<T> a) { return {a.re, wanted ? -a.im : a.im}; }
template <class T> DEV T real_only(T a) { return a; }
template <class T> DEV Complex<T> real_only(Complex<T> a) { return {a.re, 0}; }
template <class T> DEV bool is_zero(T a) { return a == T(0); }
template <class T> DEV bool is_zero(Complex<T> a) { return a.re == 0 && a.im == 0; }
template <class T, int N> struct alignas(sizeof(T) * N) Pack { T item[N]; };
template <class T> struct Scalar {
  T value; const T* pointer;
  DEV T get() const { return pointer ? *pointer : value; }
};
template <class T> struct Batch {
  T* first; T* const* list; Long offset, stride; int ld, inc;
  DEV T* operator[](int batch) const { return (list ? list[batch] : first + batch * stride) + offset; }
};
template <class T, class In = T, class Out = T> struct Problem {
  Batch<const In> a, b; Batch<Out> c; Scalar<T> alpha, beta;
  int m, n, k, batches, splits; Operation op_a, op_b; bool upper, unit, hermitian;
};
// The old value may be NaN, so it is not read when beta is zero.
template <class T, class Out> DEV void update(Out* out, T alpha, T sum, T beta) {
  if (is_zero(beta)) *out = Out(alpha * sum);
  else *out = Out(alpha * sum + beta * T(*out));
}
template <class T> DEV T fetch(const T* a, Long ld, Operation op, int row, int column) {
  return op == Plain ? a[row + column * ld] : conjugate_if(op == Adjoint, a[column + row * ld]);
}
template <int Threads, class T> DEV T block_sum(T value) {
  __shared__ T cells[Threads];
  cells[threadIdx.x] = value;
  __syncthreads();
#pragma unroll
  for (int half = Threads / 2; half >= 32; half /= 2) {
    if (threadIdx.x < half) cells[threadIdx.x] = value = value + cells[threadIdx.x + half];
    __syncthreads();
  }
  return threadIdx.x < 32 ? lane_sum<32>(value) : value;
}

template <class T, class In, class I> __global__ __launch_bounds__(128)
void dot_partials(I n, Batch<const In> xs, Batch<const In> ys, bool conjugated, T* partials, unsigned* arrived, T* result) {
  const In *x = xs[blockIdx.y], *y = ys[blockIdx.y];
  I step = (I)gridDim.x * 128, first = (I)blockIdx.x * 128 + threadIdx.x;
  T sum{};
  if (xs.inc == 1 && ys.inc == 1) {
#pragma unroll 4
    for (I i = first; i < n; i += step) sum = sum + conjugate_if(conjugated, T(x[i])) * T(y[i]);
  } else {
    I ix = xs.inc < 0 ? (1 - n) * xs.inc : 0, iy = ys.inc < 0 ? (1 - n) * ys.inc : 0;
    for (I i = first; i < n; i += step) sum = sum + conjugate_if(conjugated, T(x[ix + i * xs.inc])) * T(y[iy + i * ys.inc]);
  }
  sum = block_sum<128>(sum), partials += blockIdx.y * gridDim.x;
  if (threadIdx.x == 0) partials[blockIdx.x] = sum, __threadfence();
  if (!__syncthreads_or(threadIdx.x == 0 && atomicInc(arrived + blockIdx.y, gridDim.x - 1) == gridDim.x - 1)) return;
  sum = T{};
  for (int i = threadIdx.x; i < gridDim.x; i += 128) sum = sum + partials[i];
  sum = block_sum<128>(sum);
  if (threadIdx.x == 0) result[blockIdx.y] = sum;
}

template <class T, int Parts> __global__ void scaled_norm(Long n, const T* __restrict__ x, Long inc, T tiny, T huge, T* out) {
  T small = 0, middle = 0, big = 0;
  for (Long i = THREAD; i < n; i += (Long)gridDim.x * blockDim.x) UNROLLED(part, Parts) {
    T size = fabs(x[i * inc * Parts + part]);
    if (size > huge) size *= tiny, big += size * size;
    else if (size < tiny) size *= huge, small += size * size;
    else middle += size * size;
  }
  small = block_sum<256>(small), middle = block_sum<256>(middle), big = block_sum<256>(big);
  if (threadIdx.x) return;
  if (big > 0) out[blockIdx.x] = sqrt(big + middle * tiny * tiny) / tiny;
  else out[blockIdx.x] = small > 0 ? hypot(sqrt(middle), sqrt(small) / huge) : sqrt(middle);
}

template <class T, class In, int Width>
__global__ void rotate_vectors(int n, In* x, int incx, In* y, int incy, Scalar<T> cosine, Scalar<T> sine) {
  T c = cosine.get(), s = sine.get();
  auto turn = [&](In& u, In& v) { T a = T(u), b = T(v); u = In(c * a + s * b), v = In(c * b - conjugate_if(true, s) * a); };
  int done = 0;
  if (incx == 1 && incy == 1 && ((size_t)x | (size_t)y) % sizeof(Pack<In, Width>) == 0) {
    GRID_STRIDE(i, n / Width) {
      auto u = ((Pack<In, Width>*)x)[i], v = ((Pack<In, Width>*)y)[i];
      UNROLLED(w, Width) turn(u.item[w], v.item[w]);
      ((Pack<In, Width>*)x)[i] = u, ((Pack<In, Width>*)y)[i] = v;
    }
    done = n - n % Width;
  }
  GRID_STRIDE(i, n - done) turn(x[(Long)(done + i) * incx], y[(Long)(done + i) * incy]);
}

template <class T, class In, int Rows, int Groups> __global__ void gemv_split(Problem<T, In, In> p, T* workspace) {
  __shared__ T xs[32 * Groups], partial[Groups][32 * Rows];
  int batch = blockIdx.z / p.splits, split = blockIdx.z % p.splits, tid = threadIdx.y * 32 + threadIdx.x;
  int share = (p.n + p.splits - 1) / p.splits, end = min(p.n, (split + 1) * share), row = blockIdx.x * 32 * Rows + threadIdx.x;
  const In *a = p.a[batch] + row, *x = p.b[batch];
  T sum[Rows] = {}, alpha = p.alpha.get();
  for (int first = split * share; first < end && !is_zero(alpha); first += 32 * Groups) {
    __syncthreads();
    if (first + tid < end) xs[tid] = T(x[(Long)(first + tid) * p.b.inc]);
    __syncthreads();
    int count = min(32 * Groups, end - first);
    if (row + 32 * (Rows - 1) < p.m && count == 32 * Groups) {
#pragma unroll 8
      for (int j = threadIdx.y * 32; j < threadIdx.y * 32 + 32; ++j)
        UNROLLED(r, Rows) sum[r] = sum[r] + T(a[(Long)(first + j) * p.a.ld + 32 * r]) * xs[j];
    } else for (int j = threadIdx.y * 32; j < min(count, (int)threadIdx.y * 32 + 32); ++j)
      UNROLLED(r, Rows) if (row + 32 * r < p.m) sum[r] = sum[r] + T(a[(Long)(first + j) * p.a.ld + 32 * r]) * xs[j];
  }
  UNROLLED(r, Rows) partial[threadIdx.y][threadIdx.x + 32 * r] = sum[r];
  __syncthreads();
  if (threadIdx.y == 0) UNROLLED(r, Rows) if (row + 32 * r < p.m) {
    UNROLLED(g, Groups - 1) sum[r] = sum[r] + partial[g + 1][threadIdx.x + 32 * r];
    if (p.splits > 1) workspace[(Long)blockIdx.z * p.m + row + 32 * r] = sum[r];
    else update(p.c[batch] + (Long)(row + 32 * r) * p.c.inc, alpha, sum[r], p.beta.get());
  }
}

template <class T, class In, int Lanes, int Columns>
__global__ __launch_bounds__(256, 2) void gemv_transposed(Problem<T, In, In> p) {
  int first = THREAD / Lanes * Columns, lane = threadIdx.x % Lanes;
  for (int batch = blockIdx.y; batch < p.batches; batch += gridDim.y) {
    const In *x = p.b[batch], *columns[Columns];
    T sum[Columns] = {};
    UNROLLED(j, Columns) columns[j] = p.a[batch] + (Long)min(first + j, p.n - 1) * p.a.ld;
    for (int i = lane; i < p.m; i += Lanes) {
      T factor = T(x[i * p.b.inc]);
      UNROLLED(j, Columns) sum[j] = sum[j] + conjugate_if(p.op_a == Adjoint, T(columns[j][i])) * factor;
    }
    UNROLLED(j, Columns) {
      T total = lane_sum<Lanes>(sum[j]);
      if (lane == 0 && first + j < p.n) update(p.c[batch] + (first + j) * p.c.inc, p.alpha.get(), total, p.beta.get());
    }
  }
}

template <class T, int Per> __global__ void hemv_lower(int n, Scalar<T> alpha, const T* a, Long ld, const T* x, int inc, T* y) {
  __shared__ T tile[32][33], xs[32];
  int lane = threadIdx.x, row = blockIdx.x * 32 + lane, part = threadIdx.y * Per;
  T mine = row < n ? x[row * inc] : T{}, sum{}, scale = alpha.get();
  for (int block = blockIdx.y; block <= blockIdx.x; block += gridDim.y) {
    T held[Per], mirrored{};
    int column = block * 32 + part;
    UNROLLED(j, Per) held[j] = row < n && column + j <= row ? a[row + (column + j) * ld] : T{};
    if (threadIdx.y == 0) xs[lane] = block * 32 + lane < n ? x[(block * 32 + lane) * inc] : T{};
    __syncthreads();
    UNROLLED(j, Per) {
      bool diagonal = column + j == row;
      sum = sum + (diagonal ? real_only(held[j]) : held[j]) * xs[part + j];
      tile[part + j][lane] = diagonal ? T{} : conjugate_if(true, held[j]) * mine;
    }
    __syncthreads();
    UNROLLED(j, Per) mirrored = mirrored + tile[lane][part + j];
    if (block * 32 + lane < n) add_to(y + block * 32 + lane, scale * mirrored);
  }
  if (row < n) add_to(y + row, scale * sum);
}

template <class I> DEV I packed_place(bool upper, I n, I i, I j) { return i + (upper ? j + 1 : 2 * n - j - 1) * j / 2; }
template <class T, class I> __global__ void packed_product(I n, const T* a, const T* x, I inc, T* y, bool upper, Operation op) {
  for (I row = THREAD; row < n; row += gridDim.x * blockDim.x) {
    I first = upper == (op == Plain) ? row : 0, end = upper == (op == Plain) ? n : row + 1;
    T sum{};
    if (op == Plain) for (I j = first; j < end; ++j) sum = sum + a[packed_place(upper, n, row, j)] * x[j * inc];
    else for (I j = first; j < end; ++j) sum = sum + conjugate_if(op == Adjoint, a[packed_place(upper, n, j, row)]) * x[j * inc];
    y[row] = sum;
  }
}

template <class T> __global__ __launch_bounds__(512) void band_solve(Problem<T> p) {
  __shared__ T solved;
  const T* a = p.a[blockIdx.x];
  T* x = p.c[blockIdx.x];
  bool forward = p.upper != (p.op_a == Plain);
  auto entry = [&](int i, int j) {
    int row = p.op_a == Plain ? i : j, column = i + j - row;
    return conjugate_if(p.op_a == Adjoint, a[(p.upper ? p.k : 0) + row - column + (Long)column * p.a.ld]);
  };
  for (int step = 0; step < p.n; ++step) {
    int j = forward ? step : p.n - 1 - step;
    if (threadIdx.x == 0) x[j * p.c.inc] = solved = p.unit ? x[j * p.c.inc] : x[j * p.c.inc] / entry(j, j);
    __syncthreads();
    for (int gap = threadIdx.x + 1; gap <= min(p.k, p.n - 1 - step); gap += blockDim.x) {
      int i = forward ? j + gap : j - gap;
      x[i * p.c.inc] = x[i * p.c.inc] - entry(i, j) * solved;
    }
    __syncthreads();
  }
}

template <class T, int Rows> __global__ void outer_update(Problem<T> p) {
  const T *x = p.a[blockIdx.z], *y = p.b[blockIdx.z];
  T alpha = p.alpha.get(), held[Rows], *a = p.c[blockIdx.z];
  int row = blockIdx.x * blockDim.x * Rows + threadIdx.x;
  UNROLLED(r, Rows) if (row + r * blockDim.x < p.m) held[r] = alpha * x[(Long)(row + r * blockDim.x) * p.a.inc];
  for (int j = blockIdx.y * p.k; j < min(p.n, (int)(blockIdx.y + 1) * p.k); ++j) {
    T factor = conjugate_if(p.hermitian, y[(Long)j * p.b.inc]), *column = a + (Long)j * p.c.ld + row;
    if (is_zero(factor)) continue;
    UNROLLED(r, Rows) if (row + r * blockDim.x < p.m) column[r * blockDim.x] = column[r * blockDim.x] + held[r] * factor;
  }
}

template <class T, int Per, int Depth> __global__ __launch_bounds__(256) void herk_tiles(Problem<T> p) {
  __shared__ T left[Depth][16 * Per + 1], right[Depth][16 * Per + 1];
  int major = (sqrtf(8.f * blockIdx.x + 1) - 1) / 2, minor = blockIdx.x - major * (major + 1) / 2;
  int top = (p.upper ? minor : major) * 16 * Per, side = (p.upper ? major : minor) * 16 * Per;
  int x = threadIdx.x % 16, y = threadIdx.x / 16;
  const T* a = p.a[blockIdx.z];
  T sum[Per][Per] = {};
  for (int step = 0; step < p.k; step += Depth) {
    for (int e = threadIdx.x; e < 16 * Per * Depth; e += 256) {
      int i = p.op_a == Plain ? e % (16 * Per) : e / Depth, k = p.op_a == Plain ? e / (16 * Per) : e % Depth;
      left[k][i] = top + i < p.n && step + k < p.k ? fetch(a, p.a.ld, p.op_a, top + i, step + k) : T{};
      right[k][i] = side + i < p.n && step + k < p.k ? fetch(a, p.a.ld, p.op_a, side + i, step + k) : T{};
    }
    __syncthreads();
#pragma unroll 4
    for (int k = 0; k < Depth; ++k) UNROLLED(i, Per) UNROLLED(j, Per)
      sum[i][j] = sum[i][j] + left[k][x + 16 * i] * conjugate_if(p.hermitian, right[k][y + 16 * j]);
    __syncthreads();
  }
  T alpha = p.alpha.get(), beta = p.beta.get(), *c = p.c[blockIdx.z];
  UNROLLED(j, Per) UNROLLED(i, Per) {
    int row = top + x + 16 * i, column = side + y + 16 * j;
    if (max(row, column) >= p.n || (p.upper ? row > column : row < column)) continue;
    update(c + row + (Long)column * p.c.ld, alpha, p.hermitian && row == column ? real_only(sum[i][j]) : sum[i][j], beta);
  }
}

template <class T, int N> __global__ void trsm_blocked(Problem<T> p) {
  __shared__ T tile[N][N];
  const T* a = p.a[blockIdx.z];
  T *b = p.c[blockIdx.z] + (Long)min((int)THREAD, p.n - 1) * p.c.ld, alpha = p.alpha.get(), x[N];
  for (int top = 0; top < p.m; top += N) {
    UNROLLED(i, N) x[i] = top + i < p.m ? alpha * b[top + i] : T{};
    for (int side = 0; side <= top; side += N) {
      __syncthreads();
      for (int e = threadIdx.x; e < N * N; e += blockDim.x)
        tile[e / N][e % N] = fetch(a, p.a.ld, p.op_a, min(top + e % N, p.m - 1), min(side + e / N, p.m - 1));
      __syncthreads();
      if (side == top) break;
#pragma unroll 2
      for (int j = 0; j < N; ++j) { T known = b[side + j]; UNROLLED(i, N) x[i] = x[i] - tile[j][i] * known; }
    }
    UNROLLED(j, N) if (top + j < p.m) {
      if (!p.unit) x[j] = x[j] / tile[j][j];
      UNROLLED(i, N) if (i > j) x[i] = x[i] - tile[j][i] * x[j];
      if (THREAD < p.n) b[top + j] = x[j];
    }
  }
}

template <class T> __global__ __launch_bounds__(256, 4) void add_transposed(Problem<T> p) {
  __shared__ T tile[32][33];
  const T *a = p.a[blockIdx.z], *b = p.b[blockIdx.z];
  T alpha = p.alpha.get(), beta = p.beta.get(), *c = p.c[blockIdx.z];
  for (int side = blockIdx.y * 32, top = blockIdx.x * 32; side < p.n; side += gridDim.y * 32) {
    int x = threadIdx.x, y = threadIdx.y;
    UNROLLED(j, 4) if (side + x < p.n && top + y + 8 * j < p.m)
      tile[y + 8 * j][x] = conjugate_if(p.op_a == Adjoint, a[side + x + (Long)(top + y + 8 * j) * p.a.ld]);
    __syncthreads();
    UNROLLED(j, 4) if (int column = side + y + 8 * j; top + x < p.m && column < p.n) {
      T other = is_zero(beta) ? T{} : beta * fetch(b, p.b.ld, p.op_b, top + x, column);
      c[top + x + (Long)column * p.c.ld] = alpha * tile[x][y + 8 * j] + other;
    }
    __syncthreads();
  }
}

template <class T, class In, int Size> __global__ void tiny_gemm(Problem<T, In, In> p) {
  int batch = THREAD / p.n, column = THREAD % p.n;
  if (batch >= p.batches) return;
  const In *a = p.a[batch], *b = p.b[batch];
  T sum[Size] = {};
#pragma unroll 1
  for (int k = 0; k < p.k; ++k) {
    T factor = T(fetch(b, p.b.ld, p.op_b, k, column));
    UNROLLED(i, Size) if (i < p.m) sum[i] = sum[i] + T(fetch(a, p.a.ld, p.op_a, i, k)) * factor;
  }
  In* c = p.c[batch] + (Long)column * p.c.ld;
  T alpha = p.alpha.get(), beta = p.beta.get();
  UNROLLED(i, Size) if (i < p.m) update(c + i, alpha, sum[i], beta);
}

template <class Out, int M, int N> __global__ __launch_bounds__(64) void byte_gemm(Problem<float, int, Out> p) {
  __shared__ int4 as[8 * M][5], bs[8 * N][5];
  const int *a = p.a[blockIdx.z] + (Long)blockIdx.x * 8 * M * p.a.ld, *b = p.b[blockIdx.z] + (Long)blockIdx.y * 8 * N * p.b.ld;
  int x = threadIdx.x % 8, y = threadIdx.x / 8, sum[M][N] = {}, rows = p.m - blockIdx.x * 8 * M, cols = p.n - blockIdx.y * 8 * N;
  for (int left = p.k / 64; left > 0; --left, a += 16, b += 16) {
    int quad = threadIdx.x % 4, line = threadIdx.x / 4;
    UNROLLED(i, M / 2) if (line + 16 * i < rows) as[line + 16 * i][quad] = __ldg((int4*)(a + (line + 16 * i) * p.a.ld) + quad);
    UNROLLED(j, N / 2) if (line + 16 * j < cols) bs[line + 16 * j][quad] = __ldg((int4*)(b + (line + 16 * j) * p.b.ld) + quad);
    __syncthreads();
#pragma unroll 1
    for (int k = 0; k < 4; ++k) UNROLLED(i, M) UNROLLED(j, N) {
      int4 u = as[x + 8 * i][k], v = bs[y + 8 * j][k];
      sum[i][j] = __dp4a(u.w, v.w, __dp4a(u.z, v.z, __dp4a(u.y, v.y, __dp4a(u.x, v.x, sum[i][j]))));
    }
    __syncthreads();
  }
  Out* c = p.c[blockIdx.z] + blockIdx.x * 8 * M + x + (Long)(blockIdx.y * 8 * N + y) * p.c.ld;
  float alpha = p.alpha.get(), beta = p.beta.get();
  UNROLLED(j, N) UNROLLED(i, M)
    if (x + 8 * i < rows && y + 8 * j < cols) update(c + 8 * i + 8 * j * p.c.ld, alpha, (float)sum[i][j], beta);
}

template <class T, class Out, int Width>
__global__ void reduce_splits(Problem<T, T, Out> p, const Out* bias, Out* before_activation, int activation, float* largest) {
  int groups = p.m / Width, row = THREAD % groups * Width, column = THREAD / groups;
  if (column >= p.n) return;
  T sum[Width] = {}, alpha = p.alpha.get(), beta = p.beta.get();
  for (int split = 0; split < p.splits; ++split) {
    auto part = *(const Pack<T, Width>*)(p.a.first + (blockIdx.y * p.splits + split) * p.a.stride + (Long)column * p.m + row);
    UNROLLED(w, Width) sum[w] += part.item[w];
  }
  Out* c = p.c[blockIdx.y] + (Long)column * p.c.ld + row;
  float top = 0;
  UNROLLED(w, Width) {
    T value = alpha * sum[w] + (beta != 0 ? beta * T(c[w]) : 0) + (bias ? T(bias[row + w]) : 0);
    if (before_activation) before_activation[((Long)blockIdx.y * p.n + column) * p.m + row + w] = Out(value);
    if (activation == 1) value = max(value, T(0));
    else if (activation == 2) value *= T(.5) + T(.5) * tanh(T(.7978845608) * value * (1 + T(.044715) * value * value));
    c[w] = Out(value), top = fmaxf(top, fabsf(value));
  }
  if (largest) atomicMax((int*)largest, __float_as_int(top));
}

#define EVERY(T) KEEP(dot_partials<T, T, int>) KEEP(band_solve<T>) KEEP(packed_product<T, int>) KEEP(hemv_lower<T, 4>) \
  KEEP(gemv_split<T, T, 1, 4>) KEEP(gemv_transposed<T, T, 16, 1>) KEEP(outer_update<T, 4>) KEEP(herk_tiles<T, 2, 16>) \
  KEEP(trsm_blocked<T, 8>) KEEP(tiny_gemm<T, T, 4>) KEEP(rotate_vectors<T, T, 16 / sizeof(T)>) KEEP(add_transposed<T>)
#define NARROW(In) KEEP(dot_partials<float, In, Long>) KEEP(rotate_vectors<float, In, 8>) KEEP(reduce_splits<float, In, 4>)
FOR_FOUR_TYPES(EVERY) NARROW(__half) NARROW(__nv_bfloat16)
KEEP(scaled_norm<float, 1>) KEEP(scaled_norm<float, 2>) KEEP(scaled_norm<double, 1>) KEEP(scaled_norm<double, 2>)
KEEP(gemv_split<float, __half, 4, 8>) KEEP(gemv_split<double, double, 4, 4>) KEEP(gemv_split<C32, C32, 2, 8>)
KEEP(gemv_transposed<float, __nv_bfloat16, 8, 4>) KEEP(gemv_transposed<double, double, 32, 4>) KEEP(hemv_lower<C64, 8>)
KEEP(hemv_lower<double, 16>) KEEP(packed_product<C32, Long>) KEEP(packed_product<double, Long>) KEEP(outer_update<C32, 8>)
KEEP(herk_tiles<float, 6, 8>) KEEP(herk_tiles<double, 4, 16>) KEEP(herk_tiles<C64, 4, 8>) KEEP(trsm_blocked<float, 24>)
KEEP(trsm_blocked<double, 16>) KEEP(tiny_gemm<float, __half, 8>) KEEP(tiny_gemm<C64, C64, 8>) KEEP(byte_gemm<int, 4, 4>)
KEEP(byte_gemm<float, 8, 8>) KEEP(byte_gemm<__half, 2, 6>) KEEP(reduce_splits<double, double, 2>)
KEEP(reduce_splits<float, float, 1>) KEEP(dot_partials<C64, C64, Long>) KEEP(dot_partials<double, float, Long>)
KEEP(herk_tiles<double, 7, 4>) KEEP(byte_gemm<int, 12, 12>) KEEP(outer_update<C64, 8>) KEEP(gemv_split<C64, C64, 4, 4>)
KEEP(tiny_gemm<double, double, 16>) KEEP(hemv_lower<C32, 16>)
