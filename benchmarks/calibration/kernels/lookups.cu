// Other places that values come from: textures, surfaces, constant tables and local arrays.
#include "numbers.cuh"

using Texture = cudaTextureObject_t;
template <class T, int N> struct Array { T e[N]; };
__constant__ float weights[256];
__constant__ double coefficients[64];

template <int N> DEV Array<float, N> sample(Texture texture, float x, float y) {
  float4 texel = tex2D<float4>(texture, x, y);
  Array<float, 4> all{texel.x, texel.y, texel.z, texel.w};
  return *(Array<float, N>*)&all;
}
template <int N> DEV void keep(float* out, const float (&sum)[N], int at) { UNROLLED(c, N) out[at * N + c] = sum[c]; }

template <int N, int Side> __global__ void texture_filter(Texture in, float* out, int2 size) {
  OWN_PIXEL;
  float sum[N] = {};
  UNROLLED(j, Side) UNROLLED(i, Side) {
    auto p = sample<N>(in, x + i, y + j);
    UNROLLED(c, N) sum[c] += weights[j * Side + i] * p.e[c];
  }
  keep(out, sum, y * size.x + x);
}

template <int N, int Side, class T> __global__ void reproject(Texture in, Array<T, 9> m, float* out, int2 size) {
  OWN_PIXEL;
  T depth = m.e[6] * x + m.e[7] * y + m.e[8];
  float u = (m.e[0] * x + m.e[1] * y + m.e[2]) / depth, v = (m.e[3] * x + m.e[4] * y + m.e[5]) / depth, sum[N] = {};
  auto weight = [](float d) { d = fabsf(d) * 4 / Side; return d < 1 ? (1.5f * d - 2.5f) * d * d + 1 : ((2.5f - .5f * d) * d - 4) * d + 2; };
  UNROLLED(j, Side) UNROLLED(i, Side) {
    float s = floorf(u) + i - Side / 2, t = floorf(v) + j - Side / 2, w = weight(s - u) * weight(t - v);
    auto p = sample<N>(in, s, t);
    UNROLLED(c, N) sum[c] += w * p.e[c];
  }
  keep(out, sum, y * size.x + x);
}

template <int N, bool Shaded> __global__ void march(Texture volume, Texture colours, float3 step, cudaSurfaceObject_t out, int2 size, int steps) {
  OWN_PIXEL;
  float sum[4] = {}, px = x, py = y, pz = 0, clear = 1;
  for (int i = 0; i < steps && clear > .01f; ++i, px += step.x, py += step.y, pz += step.z) {
    auto at = [&](float dx, float dy, float dz) { return tex3D<float>(volume, px + dx, py + dy, pz + dz); };
    float density = at(0, 0, 0), light = 1;
    if (Shaded) light = rnorm3df(at(1, 0, 0) - at(-1, 0, 0), at(0, 1, 0) - at(0, -1, 0), at(0, 0, 1) - at(0, 0, -1));
    auto p = sample<N>(colours, density, light);
    UNROLLED(c, N) sum[c] += clear * p.e[c];
    clear *= __expf(-density);
  }
  surf2Dwrite(make_float4(sum[0], sum[1], sum[2], sum[3]), out, x * 16, y);
}

template <int N, int Per> __global__ void back_project(Texture views, float* out, int2 size, int count) {
  OWN_PIXEL;
  float sum[Per][N] = {};
  for (int view = 0; view < count; ++view) UNROLLED(k, Per) {
    auto p = sample<N>(views, weights[2 * view] * x + weights[2 * view + 1] * (y * Per + k), view);
    UNROLLED(c, N) sum[k][c] += p.e[c];
  }
  UNROLLED(k, Per) keep(out, sum[k], (y * Per + k) * size.x + x);
}

template <class T, int N, int Most> __global__ void ranked_value(const T* in, T* out, int2 size, int2 side, int rank) {
  OWN_PIXEL;
  T sorted[N][Most];
  int count = 0;
  for (int j = 0; j < side.y; ++j) for (int i = 0; i < side.x; ++i, ++count) UNROLLED(c, N) {
    T v = in[((y + j) * size.x + x + i) * N + c];
    int k = count;
    for (; k && sorted[c][k - 1] > v; --k) sorted[c][k] = sorted[c][k - 1];
    sorted[c][k] = v;
  }
  UNROLLED(c, N) out[(y * size.x + x) * N + c] = sorted[c][rank];
}

template <class T, int N> __global__ void pivoted_solve(const T* matrices, T* sides, int order) {
  T a[N][N + 1];
  for (int i = 0; i < order; ++i) for (int j = 0; j <= order; ++j) a[i][j] = matrices[(THREAD * N + i) * (N + 1) + j];
  for (int k = 0; k < order; ++k) {
    int pivot = k;
    for (int i = k + 1; i < order; ++i) if (size_of(a[i][k]) > size_of(a[pivot][k])) pivot = i;
    for (int j = k; j <= order; ++j) { T top = a[pivot][j]; a[pivot][j] = a[k][j], a[k][j] = top; }
    for (int i = 0; i < order; ++i) if (i != k) { T f = a[i][k] / a[k][k]; for (int j = k; j <= order; ++j) a[i][j] = a[i][j] - f * a[k][j]; }
  }
  for (int i = 0; i < order; ++i) sides[THREAD * N + i] = a[i][order] / a[i][i];
}

template <class T, int N> struct Node { T low[N], high[N]; int left, right; };
template <class T, int N> __global__ void nearest_leaf(const Node<T, N>* nodes, const Array<T, N>* points, int* found) {
  Array<T, N> p = points[THREAD];
  int stack[32] = {}, depth = 1, best = -1;
  T least = 1e30f;
  while (depth) {
    int index = stack[--depth];
    Node<T, N> node = nodes[index];
    T distance = 0;
    UNROLLED(c, N) { T d = max(max(node.low[c] - p.e[c], p.e[c] - node.high[c]), T(0)); distance += d * d; }
    if (distance >= least) continue;
    if (node.left < 0) least = distance, best = index;
    else stack[depth++] = node.left, stack[depth++] = node.right;
  }
  found[THREAD] = best;
}

template <class Index, int Most, int Operands> struct Strides { int rank; Index extent[Most], step[Operands][Most]; };
template <class T, class Index, int Most, int Operands> __global__
void strided_product(Strides<Index, Most, Operands> s, Array<T*, Operands> data, Index count) {
  for (Index i = THREAD; i < count; i += gridDim.x * blockDim.x) {
    Index at[Operands] = {}, rest = i;
    for (int d = 0; d < s.rank; rest /= s.extent[d++]) UNROLLED(o, Operands) at[o] += rest % s.extent[d] * s.step[o][d];
    T v = data.e[1][at[1]];
    UNROLLED(o, Operands - 2) v = v * data.e[o + 2][at[o + 2]];
    data.e[0][at[0]] = v;
  }
}

template <int Degree, int Per> __global__ void chebyshev(const double* in, double* out, int count) {
  GRID_STRIDE(i, count) UNROLLED(k, Per) {
    double t = 2 * in[i + k * count], next = 0, last = 0;
    UNROLLED(d, Degree) { double now = t * next - last + coefficients[d]; last = next, next = now; }
    out[i + k * count] = next - t / 2 * last;
  }
}

#define CHANNELS(N) KEEP(texture_filter<N, 3>) KEEP(texture_filter<N, 5>) KEEP(texture_filter<N, 9>) KEEP(reproject<N, 4, float>) \
  KEEP(reproject<N, 6, double>) KEEP(march<N, N != 3>) KEEP(back_project<N, 4>) KEEP(back_project<N, 12>) \
  KEEP(ranked_value<unsigned char, N, 49>) KEEP(ranked_value<float, N, 25>) KEEP(nearest_leaf<float, 2 * N>) KEEP(nearest_leaf<double, N + 1>)
#define NUMBER(T) KEEP(pivoted_solve<T, 4>) KEEP(pivoted_solve<T, 12>) KEEP(strided_product<T, int, 8, 3>) KEEP(strided_product<T, long long, 6, 5>)
CHANNELS(1) CHANNELS(3) CHANNELS(4) FOR_FOUR_TYPES(NUMBER)
KEEP(chebyshev<8, 1>) KEEP(chebyshev<16, 4>) KEEP(chebyshev<40, 2>)
