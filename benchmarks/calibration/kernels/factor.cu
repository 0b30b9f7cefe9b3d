// Factorisations and eigenvalue iterations: panels, pivots, reflectors and loops that run until they converge.
#include "numbers.cuh"

using Long = long long;
using C32 = Complex<float>;
using C64 = Complex<double>;
template <class T> struct Parts { using Real = T; };
template <class T> struct Parts<Complex<T>> { using Real = T; };
template <class T> using Real = typename Parts<T>::Real;
template <class T> constexpr T epsilon = sizeof(T) == 4 ? 1.1920929e-7 : 2.220446049250313e-16;

template <class T> DEV T conjugate(T a) { return a; }
template <class T> DEV Complex<T> conjugate(Complex<T> a) { return {a.re, -a.im}; }
template <class T> DEV T real_part(T a) { return a; }
template <class T> DEV T real_part(Complex<T> a) { return a.re; }
template <class T> DEV T scaled(T a, T by) { return a * by; }
template <class T> DEV Complex<T> scaled(Complex<T> a, T by) { return {a.re * by, a.im * by}; }
template <class T> DEV T modulus(T a) { return fabs(a); }
template <class T> DEV T modulus(Complex<T> a) { return hypot(a.re, a.im); }
template <class T> DEV Real<T> squared(T a) { return real_part(a * conjugate(a)); }
template <class T> DEV void exchange(T& a, T& b) { T held = a; a = b, b = held; }
template <class T> DEV T block_total(T value) {
  __shared__ T warps[32];
  value = lane_sum<32>(value);
  __syncthreads();
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
  __syncthreads();
  return lane_sum<32>(threadIdx.x % 32 < blockDim.x / 32 ? warps[threadIdx.x % 32] : T{});
}
template <class R> DEV void warp_largest(R& size, int& place) {
  for (int step = 16; step; step /= 2) {
    R other = __shfl_xor_sync(~0u, size, step);
    int where = __shfl_xor_sync(~0u, place, step);
    if (other > size || (other == size && where < place)) size = other, place = where;
  }
}

template <class T, int N> __global__ void cholesky_tile(bool upper, int n, T* const* matrices, Long ld, int offset, int* info) {
  __shared__ T tile[N][N + 1];
  if (info[blockIdx.x]) return;
  T* a = matrices[blockIdx.x] + offset * (ld + 1);
  int i = threadIdx.x;
  for (int j = 0; j <= i && i < n; ++j) tile[i][j] = upper ? conjugate(a[j + i * ld]) : a[i + j * ld];
  for (int j = 0; j < n; ++j) {
    __syncthreads();
    T sum{};
    if (i >= j && i < n) {
      for (int k = 0; k < j; ++k) sum = sum + tile[i][k] * conjugate(tile[j][k]);
      tile[i][j] = sum = tile[i][j] - sum;
    }
    __syncthreads();
    Real<T> pivot = real_part(tile[j][j]);
    if (!(pivot > 0)) { if (i == 0) info[blockIdx.x] = offset + j + 1; return; }
    __syncthreads();
    if (i >= j && i < n) tile[i][j] = i == j ? T{sqrt(pivot)} : scaled(sum, rsqrt(pivot));
  }
  if (i < n && upper) for (int j = 0; j <= i; ++j) a[j + i * ld] = conjugate(tile[i][j]);
  else if (i < n) for (int j = 0; j <= i; ++j) a[i + j * ld] = tile[i][j];
}

template <class T, int N> __global__ __launch_bounds__(256) void pivoted_panel(int m, T* a, Long ld, int* pivots, int* info) {
  __shared__ T top[N];
  __shared__ Real<T> sizes[8];
  __shared__ int places[8];
  T row[N];
  int mine = threadIdx.x, singular = 0;
  UNROLLED(j, N) row[j] = mine < m ? a[mine + j * ld] : T{};
  UNROLLED(j, N) {
    Real<T> size = mine >= j && mine < m ? size_of(row[j]) : -1;
    int place = mine;
    warp_largest(size, place);
    if (threadIdx.x % 32 == 0) sizes[threadIdx.x / 32] = size, places[threadIdx.x / 32] = place;
    __syncthreads();
#pragma unroll 1
    for (int w = 0; w < blockDim.x / 32; ++w) if (w == 0 || sizes[w] > size) size = sizes[w], place = places[w];
    // Rows trade their numbers rather than their contents.
    if (mine == place) { mine = j, pivots[j] = place + 1; UNROLLED(k, N) if (k >= j) top[k] = row[k]; }
    else if (mine == j) mine = place;
    __syncthreads();
    if (size == 0) singular = singular ? singular : j + 1;
    else if (mine > j) { row[j] = row[j] / top[j]; UNROLLED(k, N) if (k > j) row[k] = row[k] - row[j] * top[k]; }
  }
  if (mine < m) UNROLLED(j, N) a[mine + j * ld] = row[j];
  if (threadIdx.x == 0 && singular) atomicCAS(info, 0, singular);
}

template <class T> DEV T reflector(T& head, Real<T> tail_squares, T& scale) {
  if (tail_squares == 0 && size_of(head - conjugate(head)) == 0) return scale = T{1}, T{};
  Real<T> beta = -copysign(sqrt(squared(head) + tail_squares), real_part(head));
  T tau = scaled(T{beta} - head, 1 / beta);
  scale = T{1} / (head - T{beta}), head = T{beta};
  return tau;
}
template <class T, int Rows> __global__ void householder_panel(int m, int n, T* a, int ld, Long stride, T* taus) {
  a += blockIdx.x * stride;
  for (int j = 0; j < min(m, n); ++j) {
    T v[Rows], head = a[j + j * ld], scale;
    Real<T> squares = 0;
    UNROLLED(r, Rows) {
      int i = threadIdx.x + r * blockDim.x;
      v[r] = i > j && i < m ? a[i + j * ld] : T{}, squares += squared(v[r]);
    }
    T tau = reflector(head, block_total(squares), scale);
    UNROLLED(r, Rows) {
      int i = threadIdx.x + r * blockDim.x;
      v[r] = i == j ? T{1} : v[r] * scale;
      if (i >= j && i < m) a[i + j * ld] = i == j ? head : v[r];
    }
    if (threadIdx.x == 0) taus[blockIdx.x * n + j] = tau;
    for (int k = j + 1; k < n; ++k) {
      T c[Rows], sum{}, *column = a + k * ld + threadIdx.x;
      UNROLLED(r, Rows) if (threadIdx.x + r * blockDim.x < m) c[r] = column[r * blockDim.x], sum = sum + conjugate(v[r]) * c[r];
      sum = conjugate(tau) * block_total(sum);
      UNROLLED(r, Rows) if (threadIdx.x + r * blockDim.x < m) column[r * blockDim.x] = c[r] - sum * v[r];
    }
    __syncthreads();
  }
}

template <class T, int K> __global__ __launch_bounds__(128, 2)
void apply_block_reflector(int m, int n, const T* __restrict__ v, Long ldv, const T* t, int ldt, T* c, Long ldc, bool adjoint) {
  int lane = threadIdx.x % 32;
  for (int column = THREAD / 32; column < n; column += gridDim.x * 4) {
    T w[K] = {}, mixed{}, *target = c + column * ldc;
    auto basis = [&](int i, int k) { return i > k ? v[i + k * ldv] : T{Real<T>(i == k)}; };
    for (int i = lane; i < m; i += 32) { T x = target[i]; UNROLLED(k, K) w[k] = w[k] + conjugate(basis(i, k)) * x; }
    UNROLLED(k, K) {
      T total = lane_sum<32>(w[k]);
      if (adjoint && lane >= k && lane < K) mixed = mixed + conjugate(t[k + lane * ldt]) * total;
      else if (!adjoint && lane <= k) mixed = mixed + t[lane + k * ldt] * total;
    }
    UNROLLED(k, K) w[k] = from_lane(mixed, k);
    for (int i = lane; i < m; i += 32) { T x = target[i]; UNROLLED(k, K) x = x - basis(i, k) * w[k]; target[i] = x; }
  }
}

template <class T, class I> __global__
void rescale(char shape, I below, I above, Real<T> from, Real<T> to, I m, I n, T* a, I ld) {
  I i = THREAD;
  if (i >= m) return;
  // Several steps, because the ratio itself may overflow.
  for (bool done = false; !done;) {
    Real<T> small = sizeof(Real<T>) == 4 ? 1.2e-38 : 2.3e-308, factor;
    if (fabs(from * small) > fabs(to) && to != 0 && !isinf(from)) factor = small, from *= small;
    else if (fabs(to * small) > fabs(from) && !isinf(to)) factor = 1 / small, to *= small;
    else factor = to / from, done = true;
    for (I j = blockIdx.y; j < n; j += gridDim.y) {
      if ((shape == 'L' && i < j) || (shape == 'U' && i > j) || (shape == 'H' && i > j + 1)) continue;
      if (shape == 'B' && (i > j + below || j > i + above)) continue;
      T& entry = a[(shape == 'B' ? above + i - j : i) + j * ld];
      entry = scaled(entry, factor);
    }
  }
}

template <class T> __global__ __launch_bounds__(256)
void matrix_norm(char kind, int m, int n, const T* a, Long ld, Real<T>* out) {
  Real<T> total = 0, scale = 0;
  if (kind == 'I') {
    if (THREAD >= m) return;
    for (int j = 0; j < n; ++j) total += modulus(a[THREAD + j * ld]);
    out[THREAD] = total;
    return;
  }
  for (int i = threadIdx.x; i < m; i += 256) {
    Real<T> size = modulus(a[i + blockIdx.x * ld]);
    if (kind == '1') total += size;
    else if (size > scale) total = 1 + total * (scale / size) * (scale / size), scale = size;
    else if (size != 0) total += (size / scale) * (size / scale);
  }
  total = block_total(kind == '1' ? total : total * scale * scale);
  if (threadIdx.x == 0) out[blockIdx.x] = total;
}

template <class T, int N> __global__ void invert_diagonal_blocks(int n, const T* a, int ld, bool unit, T* inverse) {
  __shared__ T tile[N][N], reciprocal[N];
  int first = blockIdx.x * N, me = threadIdx.x;
#pragma unroll 4
  for (int j = 0; j < N; ++j) tile[j][me] = first + me < n && j <= me ? a[first + me + (Long)(first + j) * ld] : T{};
  reciprocal[me] = unit || size_of(tile[me][me]) == 0 ? T{1} : T{1} / tile[me][me];
  __syncthreads();
  T x[N];
  UNROLLED(i, N) {
    T sum{Real<T>(i == me)};
    UNROLLED(k, i) sum = sum - tile[k][i] * x[k];
    x[i] = sum * reciprocal[i];
  }
  UNROLLED(i, N) inverse[(first + me) * N + i] = x[i];
}

template <class T, class I> __global__
void solve_factored(I n, I sides, T** factors, I lda, const I* pivots, T** bs, I ldb, I count) {
  I batch = THREAD / sides;
  if (batch >= count) return;
  const T* a = factors[batch];
  T* b = bs[batch] + THREAD % sides * ldb;
  if (pivots) for (I i = 0; i < n; ++i) if (I other = pivots[batch * n + i] - 1; other != i) exchange(b[i], b[other]);
  for (I j = 0; j < n; ++j) {
    T known = b[j];
    if (size_of(known) != 0) for (I i = j + 1; i < n; ++i) b[i] = b[i] - known * a[i + j * lda];
  }
  for (I i = n - 1; i >= 0; --i) {
    T sum = b[i];
    for (I j = i + 1; j < n; ++j) sum = sum - a[i + j * lda] * b[j];
    b[i] = sum / a[i + i * lda];
  }
}

template <class T, int N> __global__ void small_svd(int count, T* a, T* right, Real<T>* values, Real<T> tolerance, int sweeps) {
  if (THREAD >= count) return;
  T u[N][N], v[N][N];
  UNROLLED(j, N) UNROLLED(i, N) u[j][i] = a[(THREAD * N + j) * N + i], v[j][i] = T{Real<T>(i == j)};
  for (bool moved = true; moved && sweeps > 0; --sweeps) {
    moved = false;
    UNROLLED(q, N) UNROLLED(p, q) {
      Real<T> pp = 0, qq = 0;
      T pq{};
      UNROLLED(i, N) pp += squared(u[p][i]), qq += squared(u[q][i]), pq = pq + conjugate(u[p][i]) * u[q][i];
      if (squared(pq) <= tolerance * pp * qq) continue;
      Real<T> size = modulus(pq), zeta = (qq - pp) / (2 * size), t = 1 / (zeta + copysign(sqrt(1 + zeta * zeta), zeta));
      Real<T> c = rsqrt(1 + t * t);
      T s = scaled(pq, c * t / size);
      auto turn = [&](T& x, T& y) { T old = x; x = scaled(x, c) - conjugate(s) * y, y = scaled(y, c) + s * old; };
      UNROLLED(i, N) turn(u[p][i], u[q][i]), turn(v[p][i], v[q][i]);
      moved = true;
    }
  }
  UNROLLED(j, N) {
    Real<T> norm = 0;
    UNROLLED(i, N) norm += squared(u[j][i]);
    values[THREAD * N + j] = norm = sqrt(norm);
    UNROLLED(i, N)
      a[(THREAD * N + j) * N + i] = scaled(u[j][i], norm > 0 ? 1 / norm : 0), right[(THREAD * N + j) * N + i] = v[j][i];
  }
}

template <class T, int Probes> __global__ __launch_bounds__(128)
void bisect_eigenvalues(int n, const T* __restrict__ d, const T* __restrict__ e, T low, T high, T least_pivot, T* values) {
  if (THREAD >= n) return;
  while (high - low > 2 * Probes * epsilon<T> * fmax(fabs(low), fabs(high)) + least_pivot) {
    T shift[Probes], pivot[Probes];
    int below[Probes] = {};
    UNROLLED(k, Probes) shift[k] = low + (high - low) * (k + 1) / (Probes + 1), pivot[k] = 1;
    for (int i = 0; i < n; ++i) UNROLLED(k, Probes) {
      pivot[k] = d[i] - shift[k] - (i ? e[i - 1] * e[i - 1] / pivot[k] : 0);
      if (pivot[k] <= least_pivot) ++below[k], pivot[k] = fmin(pivot[k], -least_pivot);
    }
    UNROLLED(k, Probes) if (below[k] <= THREAD) low = shift[k]; else high = fmin(high, shift[k]);
  }
  values[THREAD] = (low + high) / 2;
}

template <class T, int Lanes> __global__ void secular_roots(int n, const T* d, const T* z, T rho, T* roots, T* gaps, Long ld) {
  int k = min((int)THREAD / Lanes, n - 1), lane = threadIdx.x % Lanes;
  T origin = d[k], width = k + 1 < n ? d[k + 1] - origin : rho, low = 0, high = width, x = width / 2;
  for (int round = 0; round < 60; ++round) {
    T left = 0, right = 0, left_slope = 0, right_slope = 0;
    for (int j = lane; j <= k; j += Lanes) { T t = z[j] / (d[j] - origin - x); left += z[j] * t, left_slope += t * t; }
    for (int j = n - 1 - lane; j > k; j -= Lanes) { T t = z[j] / (d[j] - origin - x); right += z[j] * t, right_slope += t * t; }
    left = lane_sum<Lanes>(left), right = lane_sum<Lanes>(right);
    left_slope = lane_sum<Lanes>(left_slope), right_slope = lane_sum<Lanes>(right_slope);
    T f = 1 / rho + left + right, slope = left_slope + right_slope, near = -x, far = width - x;
    if (__all_sync(~0u, fabs(f) <= epsilon<T> * (8 * (right - left) + 2 / rho + x * slope))) break;
    if (f < 0) low = x; else high = x;
    T a = (near + far) * f - near * far * slope, b = near * far * f, c = f - near * left_slope - far * right_slope;
    T root = sqrt(fabs(a * a - 4 * b * c)), step = c == 0 ? b / a : a <= 0 ? (a - root) / (2 * c) : 2 * b / (a + root);
    if (f * step >= 0) step = -f / slope;
    x = x + step > low && x + step < high ? x + step : (low + high) / 2;
  }
  for (int j = lane; j < n; j += Lanes) gaps[j + k * ld] = d[j] - origin - x;
  if (lane == 0) roots[k] = origin + x;
}

template <class T, class R = Real<T>> __global__ __launch_bounds__(64, 8)
void implicit_ql(int n, R* d, R* e, T* z, int ld, int* info) {
  d += THREAD * n, e += THREAD * n;
  for (int first = 0, rounds = 0; first < n;) {
    int last = first;
    while (last < n - 1 && fabs(e[last]) > epsilon<R> * (fabs(d[last]) + fabs(d[last + 1]))) ++last;
    if (last == first) { ++first; continue; }
    if (++rounds > 30 * n) { info[THREAD] = first + 1; return; }
    R half_gap = (d[first + 1] - d[first]) / (2 * e[first]), sine = 1, cosine = 1, carried = 0;
    R lead = d[last] - d[first] + e[first] / (half_gap + copysign(hypot(half_gap, R(1)), half_gap));
    for (int i = last - 1; i >= first; --i) {
      R bulge = sine * e[i], rest = cosine * e[i], length = e[i + 1] = hypot(bulge, lead);
      sine = length ? bulge / length : 0, cosine = length ? lead / length : 1;
      R diagonal = d[i + 1] - carried, mix = (d[i] - diagonal) * sine + 2 * cosine * rest;
      carried = sine * mix, d[i + 1] = diagonal + carried, lead = cosine * mix - rest;
      if (z) for (T *at = z + ((Long)THREAD * n + i) * ld, *end = at + n; at < end; ++at) {
        T x = at[0], y = at[ld];
        at[0] = scaled(x, cosine) - scaled(y, sine), at[ld] = scaled(x, sine) + scaled(y, cosine);
      }
    }
    d[first] -= carried, e[first] = lead, e[last] = 0;
  }
}

template <class T, int Rows> __global__
void givens_chain(int m, int n, bool forward, const Real<T>* c, const Real<T>* s, T* a, Long ld) {
  int row = THREAD * Rows;
  Long step = forward ? ld : -ld;
  T carried[Rows], *at = a + row + (forward ? 0 : (n - 1) * ld);
  UNROLLED(r, Rows) if (row + r < m) carried[r] = at[r];
#pragma unroll 2
  for (int j = 0; j < n - 1; ++j, at += step) {
    Real<T> cosine = __ldg(c + (forward ? j : n - 2 - j)), sine = forward ? __ldg(s + j) : -__ldg(s + n - 2 - j);
    UNROLLED(r, Rows) if (row + r < m) {
      T next = at[step + r];
      at[r] = scaled(carried[r], cosine) + scaled(next, sine), carried[r] = scaled(next, cosine) - scaled(carried[r], sine);
    }
  }
  UNROLLED(r, Rows) if (row + r < m) at[r] = carried[r];
}

template <class T> __global__ __launch_bounds__(512) void tridiagonalise(int n, T* a, int ld, Real<T>* e, T* taus, T* w) {
  for (int j = 0, me = threadIdx.x; j < n - 1; ++j) {
    int m = n - j - 1;
    T *v = a + j * ld + j + 1, *rest = v + ld, head = v[0], scale, product{};
    T tau = reflector(head, block_total(me > 0 && me < m ? squared(v[me]) : 0), scale);
    if (me < m) v[me] = me ? v[me] * scale : T{1};
    if (me == 0) e[j] = real_part(head), taus[j] = tau;
    __syncthreads();
    if (me < m)
      for (int k = 0; k < m; ++k) product = product + (k <= me ? rest[me + k * ld] : conjugate(rest[k + me * ld])) * v[k];
    product = tau * product;
    T shift = scaled(tau * block_total(me < m ? conjugate(product) * v[me] : T{}), Real<T>(.5));
    if (me < m) w[me] = product = product - shift * v[me];
    __syncthreads();
    if (me < m) for (int k = 0; k <= me; ++k)
      rest[me + k * ld] = rest[me + k * ld] - v[me] * conjugate(w[k]) - product * conjugate(v[k]);
    __syncthreads();
  }
}

#define EVERY(T) KEEP(cholesky_tile<T, 32>) KEEP(pivoted_panel<T, 4>) KEEP(householder_panel<T, 1>) KEEP(matrix_norm<T>) \
  KEEP(householder_panel<T, 6>) KEEP(apply_block_reflector<T, 4>) KEEP(rescale<T, int>) KEEP(invert_diagonal_blocks<T, 16>) \
  KEEP(solve_factored<T, int>) KEEP(small_svd<T, 3>) KEEP(implicit_ql<T>) KEEP(givens_chain<T, 1>) KEEP(givens_chain<T, 4>) \
  KEEP(tridiagonalise<T>)
#define REAL(T) KEEP(bisect_eigenvalues<T, 1>) KEEP(bisect_eigenvalues<T, 4>) KEEP(secular_roots<T, 1>) \
  KEEP(secular_roots<T, 32>) KEEP(pivoted_panel<T, 16>) KEEP(apply_block_reflector<T, 12>) KEEP(small_svd<T, 4>)
FOR_FOUR_TYPES(EVERY) REAL(float) REAL(double)
KEEP(rescale<float, Long>) KEEP(rescale<C64, Long>) KEEP(solve_factored<double, Long>) KEEP(solve_factored<C32, Long>)
KEEP(pivoted_panel<C64, 10>) KEEP(invert_diagonal_blocks<double, 32>) KEEP(small_svd<C32, 2>)
KEEP(small_svd<C64, 4>) KEEP(householder_panel<double, 12>) KEEP(givens_chain<C64, 8>)
