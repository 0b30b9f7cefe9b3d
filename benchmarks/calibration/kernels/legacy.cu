// Linear algebra in the manner of Fortran: column-major macros, long parameter lists, mode flags and plain loops.
#include "numbers.cuh"

#define A(i, j) a[(i) + (j) * lda]
#define B(i, j) b[(i) + (j) * ldb]
#define C(i, j) c[(i) + (j) * ldc]
#define FIRST(n, inc) ((inc) < 0 ? (1 - (n)) * (inc) : 0)
#define SCALAR(name) (by_pointer ? *name##_at : name)

template <class T> struct RealOf { using type = T; };
template <class T> struct RealOf<Complex<T>> { using type = T; };
template <class T> using Real = typename RealOf<T>::type;
template <class T> DEV T conjugate(T a) { return a; }
template <class T> DEV Complex<T> conjugate(Complex<T> a) { return {a.re, -a.im}; }
template <class T> DEV T real_part(T a) { return a; }
template <class T> DEV T real_part(Complex<T> a) { return a.re; }
template <class T> DEV T modulus(T a) { return fabs(a); }
template <class T> DEV T modulus(Complex<T> a) {
  T large = fmax(fabs(a.re), fabs(a.im)), ratio = fmin(fabs(a.re), fabs(a.im)) / large;  // Squaring the parts could overflow.
  return large == 0 || isinf(large) ? size_of(a) : large * sqrt(1 + ratio * ratio);
}
template <class T> DEV T read(const volatile T& a) { return a; }
template <class T> DEV Complex<T> read(const volatile Complex<T>& a) { return {a.re, a.im}; }
template <class T> DEV void write(volatile T& to, T a) { to = a; }
template <class T> DEV void write(volatile Complex<T>& to, Complex<T> a) { to.re = a.re; to.im = a.im; }
template <class T> __device__ __noinline__ T quotient(T a, T b) { return a / b; }
template <class T> __device__ __noinline__ void make_rotation(T f, T g, Real<T>* cosine, T* sine) {
  double size = modulus(f), length = hypot(size, double(modulus(g)));
  *cosine = length == 0 ? 1 : size / length;
  *sine = size == 0 ? T{1} : f / T{Real<T>(size)} * conjugate(g) / T{Real<T>(length)};
}
template <int Threads, class T> DEV T block_total(T* partial, T mine) {
  int t = threadIdx.x;
  __syncthreads(); partial[t] = mine; __syncthreads();
  for (int half = Threads / 2; half >= 32; half /= 2) { if (t < half) partial[t] = partial[t] + partial[t + half]; __syncthreads(); }
  volatile T* last = partial;
  for (int half = 16; half; half /= 2) { if (t < half) write(last[t], read(last[t]) + read(last[t + half])); __syncwarp(); }
  __syncthreads();
  return partial[0];
}

template <class T, int Unroll> __global__ void triangular_product(char uplo, char trans, char diag, int n, const T* a, int lda, const T* x, int incx,
    T* y, int incy, T alpha, T beta, const T* alpha_at, const T* beta_at, int by_pointer) {
  int i = THREAD;
  if (i >= n) return;
  x += FIRST(n, incx); y += FIRST(n, incy);
  bool before = (uplo == 'L') == (trans == 'N');
  int from = before ? 0 : i + 1, to = before ? i : n;
  T sum = diag == 'U' ? x[i * incx] : (trans == 'C' ? conjugate(A(i, i)) : A(i, i)) * x[i * incx];
  switch (trans) {
    case 'N': _Pragma("unroll Unroll") for (int j = from; j < to; j++) sum = sum + A(i, j) * x[j * incx]; break;
    case 'T': _Pragma("unroll Unroll") for (int j = from; j < to; j++) sum = sum + A(j, i) * x[j * incx]; break;
    default: for (int j = from; j < to; j++) sum = sum + conjugate(A(j, i)) * x[j * incx];
  }
  y[i * incy] = size_of(SCALAR(beta)) == 0 ? SCALAR(alpha) * sum : SCALAR(alpha) * sum + SCALAR(beta) * y[i * incy];
}

template <class T, int Depth, int Columns> __global__ __launch_bounds__(64) void batched_update(int m, int n, int k, T* const* as, int lda, T* const* bs, int ldb,
    T** cs, int ldc, int conjugate_b, T alpha, T beta, const T* alpha_at, const T* beta_at, int by_pointer) {
  __shared__ T tile[Depth][Columns + 1];
  const T *a = as[blockIdx.z], *b = bs[blockIdx.z];
  T *c = cs[blockIdx.z], sum[Columns] = {};
  int i = THREAD, left = blockIdx.y * Columns;
  for (int l = 0; l < k; l += Depth) {
    for (int e = threadIdx.x; e < Depth * Columns; e += 64) {
      T entry = l + e % Depth < k && left + e / Depth < n ? B(l + e % Depth, left + e / Depth) : T{};
      tile[e % Depth][e / Depth] = conjugate_b ? conjugate(entry) : entry;
    }
    __syncthreads();
    for (int p = 0; p < Depth; p++) {
      T entry = A(min(i, m - 1), min(l + p, k - 1));
      for (int j = 0; j < Columns; j++) sum[j] = sum[j] + entry * tile[p][j];
    }
    __syncthreads();
  }
  if (i >= m) return;
  alpha = SCALAR(alpha); beta = SCALAR(beta);
  UNROLLED(j, Columns) {
    if (left + j >= n) return;
    if (size_of(beta) == 0) C(i, left + j) = alpha * sum[j]; else C(i, left + j) = alpha * sum[j] + beta * C(i, left + j);
  }
}

template <class T, int Side> __global__ void rank_2k_tile(int upper, int n, int k, T alpha, const T* a, int lda, const T* b, int ldb, Real<T> beta, T* c, int ldc) {
  __shared__ T a_rows[Side][Side + 1], b_rows[Side][Side + 1], a_columns[Side][Side + 1], b_columns[Side][Side + 1];
  if (upper ? blockIdx.x > blockIdx.y : blockIdx.x < blockIdx.y) return;
  int tx = threadIdx.x, ty = threadIdx.y, i = blockIdx.x * Side + tx, j = blockIdx.y * Side + ty, mirror = blockIdx.y * Side + tx;
  T ab{}, ba{};
  for (int l = ty; l - ty < k; l += Side) {
    a_rows[ty][tx] = b_rows[ty][tx] = a_columns[ty][tx] = b_columns[ty][tx] = T{};
    if (l < k && i < n) { a_rows[ty][tx] = A(i, l); b_rows[ty][tx] = B(i, l); }
    if (l < k && mirror < n) { a_columns[ty][tx] = conjugate(A(mirror, l)); b_columns[ty][tx] = conjugate(B(mirror, l)); }
    __syncthreads();
    for (int p = 0; p < Side; p++) { ab = ab + a_rows[p][tx] * b_columns[p][ty]; ba = ba + b_rows[p][tx] * a_columns[p][ty]; }
    __syncthreads();
  }
  if (i >= n || j >= n || (upper ? i > j : i < j)) return;
  T result = alpha * ab + conjugate(alpha) * ba + T{beta} * C(i, j);
  C(i, j) = i == j ? T{real_part(result)} : result;
}

template <class T> __global__ void reflect_columns(int m, int n, T** as, int lda, T** taus, Real<T> safe_minimum, int* info) {
  __shared__ T partial[128];
  T* a = as[blockIdx.x];
  for (int j = 0; j < min(m, n); j++) {
    int rescalings = 0;
  measure:
    T squares{}, head = A(j, j);
    for (int i = j + threadIdx.x; i < m; i += 128) squares = squares + conjugate(A(i, j)) * A(i, j);
    Real<T> beta = -copysign(sqrt(double(real_part(block_total<128>(partial, squares)))), double(real_part(head)));
    if (fabs(beta) < safe_minimum) {
      if (++rescalings > 2) { info[blockIdx.x] = j + 1; return; }
      for (int i = j + threadIdx.x; i < m; i += 128) A(i, j) = A(i, j) / T{safe_minimum};
      __syncthreads();
      goto measure;
    }
    T tau = quotient(T{beta} - head, T{beta}), scale = quotient(T{1}, head - T{beta});
    for (int i = j + threadIdx.x; i < m; i += 128) A(i, j) = i == j ? T{1} : A(i, j) * scale;
    for (int l = j + 1; l < n; l++) {
      T dot{};
      for (int i = j + threadIdx.x; i < m; i += 128) dot = dot + conjugate(A(i, j)) * A(i, l);
      dot = conjugate(tau) * block_total<128>(partial, dot);
      for (int i = j + threadIdx.x; i < m; i += 128) A(i, l) = A(i, l) - dot * A(i, j);
    }
    while (rescalings--) beta *= safe_minimum;
    if (threadIdx.x == 0) { A(j, j) = T{beta}; taus[blockIdx.x][j] = tau; }
    __syncthreads();
  }
}

template <class T> DEV void rotate(int n, T* x, T* y, int inc, Real<T> cosine, T sine) {
  for (int i = 0; i < n; i++) {
    T u = x[i * inc], v = y[i * inc];
    x[i * inc] = T{cosine} * u + sine * v; y[i * inc] = T{cosine} * v - conjugate(sine) * u;
  }
}
template <class T> __global__ void reduce_to_hessenberg(int batches, int n, int low, int high, T** as, int lda, T** bs, int ldb, int want_vectors) {
  if (THREAD >= batches) return;
  T *a = as[THREAD], *b = want_vectors ? bs[THREAD] : nullptr, sine;
  Real<T> cosine;
  for (int j = low - 1; j < high - 2; j++) for (int i = high - 1; i > j + 1; i--) {
    if (size_of(A(i, j)) == 0) continue;
    make_rotation(A(i - 1, j), A(i, j), &cosine, &sine);
    rotate(n - j, &A(i - 1, j), &A(i, j), lda, cosine, sine);
    rotate(high, &A(0, i - 1), &A(0, i), 1, cosine, conjugate(sine));
    if (b) rotate(n, &B(0, i - 1), &B(0, i), 1, cosine, conjugate(sine));
  }
}

template <class T, int Side> __global__ void solve_from_right(int m, int unit, T alpha, const T* a, int lda, T* b, int ldb, int* info) {
  __shared__ T triangle[Side * Side];
  int i = THREAD, j;
  T row[Side];
  if (threadIdx.x < Side) for (j = 0; j < Side; j++) triangle[threadIdx.x + j * Side] = A(threadIdx.x, j);
  __syncthreads();
  if (i >= m) return;
  if (!unit) for (j = 0; j < Side; j++) if (size_of(triangle[j * (Side + 1)]) == 0) goto singular;
  UNROLLED(l, Side) {
    row[l] = alpha * B(i, l);
    UNROLLED(p, l) row[l] = row[l] - row[p] * triangle[p + l * Side];
    if (!unit) row[l] = row[l] / triangle[l * (Side + 1)];
  }
  for (j = 0; j < Side; j++) B(i, j) = row[j];
  return;
singular:
  *info = j + 1;
}

template <class T, int Width> __global__ void equilibrate(char mode, int m, int n, const T* a, int lda, const Real<T>* rows, const Real<T>* columns, T* b, int ldb, Real<T>* sums) {
  int i = THREAD, left = blockIdx.y * Width;
  if (i >= m) return;
  Real<T> sum = 0;
  if (left + Width > n) for (int j = left; j < n; j++) sum += modulus(B(i, j) = A(i, j) * T{(mode == 'C' ? 1 : rows[i]) * (mode == 'R' ? 1 : columns[j])});
  else switch (mode) {
    case 'R': UNROLLED(j, Width) sum += modulus(B(i, left + j) = A(i, left + j) * T{rows[i]}); break;
    case 'C': UNROLLED(j, Width) sum += modulus(B(i, left + j) = A(i, left + j) * T{columns[left + j]}); break;
    default: UNROLLED(j, Width) sum += modulus(B(i, left + j) = A(i, left + j) * T{rows[i] * columns[left + j]});
  }
  sums[i + blockIdx.y * m] = sum;
}

template <class T> __global__ void panel_correction(int m, int k, const T* __restrict__ a, int lda, const T* __restrict__ b, int ldb, const T* __restrict__ x, int incx,
    const T* __restrict__ y, int incy, const T* tau, T* w, T* dots) {
  __shared__ T partial[256];
  int i = THREAD;
  T sum{};
  if (i < m) {
#pragma unroll 8
    for (int j = 0; j < k; j++) sum = sum + A(i, j) * conjugate(x[j * incx]) + B(i, j) * conjugate(y[j * incy]);
    w[i] = sum = *tau * (w[i] - sum);
    sum = conjugate(sum) * A(i, k);
  }
  sum = block_total<256>(partial, sum);
  if (threadIdx.x == 0) dots[blockIdx.x] = sum;
}

#define LEGACY(T) KEEP(triangular_product<T, 4>) KEEP(triangular_product<T, 16>) KEEP(batched_update<T, 4, 16>) KEEP(batched_update<T, 16, 8>) \
  KEEP(rank_2k_tile<T, 8>) KEEP(rank_2k_tile<T, 16>) KEEP(reflect_columns<T>) KEEP(reduce_to_hessenberg<T>) KEEP(solve_from_right<T, 4>) \
  KEEP(solve_from_right<T, 12>) KEEP(equilibrate<T, 4>) KEEP(equilibrate<T, 8>) KEEP(panel_correction<T>)
FOR_FOUR_TYPES(LEGACY)
