// Surfaces, and textures of linear memory. Each case but the first has a fault unless it is mended.
#include "cases.h"

template <class T> cudaArray_t new_array(int width, int height) {
  cudaArray_t array;
  auto format = cudaCreateChannelDesc<T>();
  OK(cudaMallocArray(&array, &format, width, height, cudaArraySurfaceLoadStore));
  return array;
}

cudaResourceDesc resource(cudaArray_t array) { return {cudaResourceTypeArray, {{array}}}; }

cudaSurfaceObject_t surface_of(cudaArray_t array) {
  cudaSurfaceObject_t surface;
  auto source = resource(array);
  OK(cudaCreateSurfaceObject(&surface, &source));
  return surface;
}

cudaTextureObject_t texture_of(cudaResourceDesc source) {
  cudaTextureObject_t texture;
  cudaTextureDesc how = {};
  OK(cudaCreateTextureObject(&texture, &source, &how, nullptr));
  return texture;
}

__managed__ int seen[8];

__global__ void paint(cudaSurfaceObject_t s) {
  surf2Dwrite(make_short2(threadIdx.x, -threadIdx.y), s, 4 * threadIdx.x, threadIdx.y);
}
__global__ void paint_outside(cudaSurfaceObject_t s) { surf2Dwrite(1, s, 16, 0, cudaBoundaryModeZero); }
__global__ void look(cudaSurfaceObject_t s, cudaTextureObject_t t, cudaTextureObject_t line) {
  seen[0] = surf2Dread<short2>(s, 12, 2).y;
  seen[1] = surf2Dread<short2>(s, 400, -5, cudaBoundaryModeClamp).x;
  seen[2] = surf2Dread<int>(s, 16, 1, cudaBoundaryModeZero);
  seen[3] = tex2D<short2>(t, 1.5f, 1.5f).y;
  for (int i = 0; i < 3; i++) seen[4 + i] = tex1Dfetch<signed char>(line, i);
}
__global__ void fetch(cudaTextureObject_t t) { seen[0] = 3 * tex2D<short2>(t, 0, 2).x; }
__global__ void paint_and_fetch(cudaSurfaceObject_t s, cudaTextureObject_t t, int row) {
  surf2Dwrite(1, s, 0, row);
  seen[0] = tex2D<short2>(t, 0, 0).x;
}

CASE(values) {
  auto array = new_array<short2>(4, 3);
  cudaResourceDesc line = {cudaResourceTypeLinear};
  line.res.linear = {nullptr, cudaCreateChannelDesc<signed char>(), 2};
  OK(cudaMalloc(&line.res.linear.devPtr, 64));
  OK(cudaMemset(line.res.linear.devPtr, 0xF9, 64));
  paint<<<1, dim3(4, 3)>>>(surface_of(array));
  paint_outside<<<1, 1>>>(surface_of(array));
  look<<<1, 1>>>(surface_of(array), texture_of(resource(array)), texture_of(line));
  short2 corner[2];
  OK(cudaMemcpy2DFromArray(corner, 4, array, 12, 1, 4, 2, cudaMemcpyDeviceToHost));
  EXPECT(corner[0].x == 3 && corner[1].y == -2);
  int wanted[] = {-2, 3, 0, -1, -7, -7, 0};
  for (int i = 0; i < 7; i++) EXPECT(seen[i] == wanted[i]);
  OK(cudaFreeArray(array));
}

CASE(outside) { paint<<<1, dim3(4, mended ? 3 : 4)>>>(surface_of(new_array<short2>(4, 3))); cudaDeviceSynchronize(); }

CASE(long_copy) {
  int rows[16] = {};
  cudaMemcpy2DToArray(new_array<int>(4, 3), mended ? 0 : 4, 0, rows, 16, 16, 2, cudaMemcpyHostToDevice);
}

CASE(unwritten) {
  auto array = new_array<short2>(4, 3);
  paint<<<1, dim3(4, mended ? 3 : 2)>>>(surface_of(array));
  fetch<<<1, 1>>>(texture_of(resource(array)));
  cudaDeviceSynchronize();
}

CASE(stale) {
  auto array = new_array<short2>(4, 3);
  paint<<<1, dim3(4, 3)>>>(surface_of(array));
  paint_and_fetch<<<1, 1>>>(surface_of(array), texture_of(resource(array)), mended);
  cudaDeviceSynchronize();
}

void fetch_after(void (*change)(cudaArray_t, cudaTextureObject_t)) {
  auto array = new_array<short2>(4, 3);
  auto texture = texture_of(resource(array));
  paint<<<1, dim3(4, 3)>>>(surface_of(array));
  if (!mended) change(array, texture);
  fetch<<<1, 1>>>(texture);
  cudaDeviceSynchronize();
}

CASE(destroyed) { fetch_after([](auto, auto texture) { cudaDestroyTextureObject(texture); }); }

CASE(freed) { fetch_after([](auto array, auto) { cudaFreeArray(array); }); }
