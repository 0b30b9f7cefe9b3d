// Simulation and finance: much arithmetic and library mathematics for each load.
#include "numbers.cuh"

template <class T> struct alignas(16) Body { T x, y, z, w; };

template <class T, int Own> __global__ void gravity(const Body<T>* bodies, Body<T>* force, int n, T soft) {
  __shared__ Body<T> tile[128];
  Body<T> me[Own], pull[Own] = {};
  UNROLLED(o, Own) me[o] = bodies[THREAD * Own + o];
  for (int first = 0; first < n; first += 128) {
    tile[threadIdx.x] = bodies[first + threadIdx.x];
    __syncthreads();
#pragma unroll 4
    for (int j = 0; j < 128; ++j) UNROLLED(o, Own) {
      T x = tile[j].x - me[o].x, y = tile[j].y - me[o].y, z = tile[j].z - me[o].z, r = rsqrt(x * x + y * y + z * z + soft);
      r *= r * r * tile[j].w, pull[o].x += x * r, pull[o].y += y * r, pull[o].z += z * r;
    }
    __syncthreads();
  }
  UNROLLED(o, Own) force[THREAD * Own + o] = pull[o];
}

template <class T, bool Charged> __global__ void pair_forces(const Body<T>* atoms, const int* near, const int* counts, int n, Body<T> box, Body<T>* out, T* virial) {
  Body<T> me = atoms[THREAD], f{};
  T stress[3] = {};
  for (int k = 0; k < counts[THREAD]; ++k) {
    Body<T> other = atoms[near[k * n + THREAD]];
    T x = me.x - other.x, y = me.y - other.y, z = me.z - other.z;
    x -= box.x * rint(x / box.x), y -= box.y * rint(y / box.y), z -= box.z * rint(z / box.z);
    T r2 = x * x + y * y + z * z;
    if (r2 > box.w) continue;
    T six = 1 / (r2 * r2 * r2), push = six * (48 * six - 24) / r2;
    if (Charged) push += me.w * other.w * (erfc(sqrt(r2)) / sqrt(r2) + exp(-r2)) / r2;
    f.x += x * push, f.y += y * push, f.z += z * push, f.w += six * (six - 1);
    stress[0] += x * y * push, stress[1] += x * z * push, stress[2] += y * z * push;
  }
  out[THREAD] = f;
  UNROLLED(i, 3) virial[i * n + THREAD] = stress[i];
}

template <class T, int Q> __global__ void lattice(const T* __restrict__ from, T* __restrict__ to, int3 size, T omega) {
  int cells = size.x * size.y * size.z, cell = (blockIdx.z * size.y + blockIdx.y) * size.x + THREAD;
  T f[Q], mass = 0, u = 0, v = 0, w = 0;
  UNROLLED(q, Q) {
    int dx = q % 3 - 1, dy = q / 3 % 3 - 1, dz = q / 9 - 1;
    f[q] = from[q * cells + cell - dx - (dy + dz * size.y) * size.x], mass += f[q], u += dx * f[q], v += dy * f[q], w += dz * f[q];
  }
  u /= mass, v /= mass, w /= mass;
  UNROLLED(q, Q) {
    T along = 3 * ((q % 3 - 1) * u + (q / 3 % 3 - 1) * v + (q / 9 - 1) * w);
    to[q * cells + cell] = f[q] + omega * (mass / Q * (1 + along + along * along / 2 - T(1.5) * (u * u + v * v + w * w)) - f[q]);
  }
}

template <class T, int N> __global__ void runge_kutta(T* states, int count, int steps, T h) {
  T y[N], k[N] = {}, probe[N], sum[N];
  UNROLLED(i, N) y[i] = states[i * count + THREAD];
  for (int step = 0; step < steps; ++step) {
    UNROLLED(stage, 4) {
      UNROLLED(i, N) probe[i] = stage ? y[i] + h * k[i] * (stage == 3 ? 1 : T(.5)) : y[i];
      UNROLLED(i, N) k[i] = (probe[(i + 1) % N] - probe[(i + N - 2) % N]) * probe[(i + N - 1) % N] - probe[i] + 8;
      UNROLLED(i, N) sum[i] = stage ? sum[i] + k[i] * (stage == 3 ? 1 : 2) : k[i];
    }
    UNROLLED(i, N) y[i] += h / 6 * sum[i];
  }
  UNROLLED(i, N) states[i * count + THREAD] = y[i];
}

template <class T, int Assets> __global__ void basket_option(unsigned long long* states, const T* vols, T* payoffs, int steps, T rate, T strike) {
  unsigned long long state = states[THREAD];
  auto uniform = [&] { state = state * 6364136223846793005ull + 1; return T((state >> 40) + 1) / 16777217; };
  T price[Assets], mean = 0;
  UNROLLED(a, Assets) price[a] = 1;
  for (int step = 0; step < steps; ++step) UNROLLED(a, Assets)
    mean += price[a] *= exp(rate + vols[a] * sqrt(-2 * log(uniform())) * cos(T(6.2831853) * uniform()));
  payoffs[THREAD] = fmax(mean / steps - strike, T(0)), states[THREAD] = state;
}

template <class T> __global__ void great_circle(const T* lat, const T* lon, T* out, int n, T power) {
  GRID_STRIDE(i, n) {
    T a = sin((lat[i + 1] - lat[i]) / 2), b = sin((lon[i + 1] - lon[i]) / 2), h = a * a + cos(lat[i]) * cos(lat[i + 1]) * b * b;
    out[i] = pow(atan2(sqrt(h), sqrt(1 - h)), power);
  }
}

template <class T> __global__ void trace(const Body<T>* nodes, const int2* children, const Body<T>* rays, int* hits) {
  Body<T> from = rays[2 * THREAD], way = rays[2 * THREAD + 1];
  int stack[32] = {0}, depth = 1, hit = -1;
  while (depth) {
    int node = stack[--depth];
    T x = nodes[node].x - from.x, y = nodes[node].y - from.y, z = nodes[node].z - from.z;
    T along = x * way.x + y * way.y + z * way.z, gap = nodes[node].w - (x * x + y * y + z * z - along * along);
    if (gap < 0 || along - sqrt(gap) > way.w) continue;
    if (children[node].x < 0) way.w = along - sqrt(gap), hit = node;
    else stack[depth++] = children[node].x, stack[depth++] = children[node].y;
  }
  hits[THREAD] = hit;
}

#define ALL(T) KEEP(gravity<T, 1>) KEEP(gravity<T, 4>) KEEP(pair_forces<T, false>) KEEP(pair_forces<T, true>) KEEP(lattice<T, 9>) \
  KEEP(lattice<T, 19>) KEEP(lattice<T, 27>) KEEP(runge_kutta<T, 4>) KEEP(runge_kutta<T, 10>) KEEP(runge_kutta<T, 20>) \
  KEEP(basket_option<T, 1>) KEEP(basket_option<T, 6>) KEEP(great_circle<T>) KEEP(trace<T>)
ALL(float) ALL(double)
