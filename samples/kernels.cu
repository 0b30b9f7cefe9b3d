// The source of kernels.ptx and kernels.fatbin:
//   nvcc -ptx -arch=sm_80 kernels.cu
//   nvcc -fatbin -Xfatbin -compress-all -gencode arch=compute_80,code=sm_80
//        -gencode 'arch=compute_90,code=[sm_90,compute_90]' kernels.cu

// Light on everything.
__global__ void saxpy(int n, float a, const float* x, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] + y[i];
}

// Limited by shared memory.
__global__ void histogram(const unsigned short* keys, int n, unsigned* counts) {
  constexpr int kBins = 10240;
  __shared__ unsigned bins[kBins];
#pragma unroll 1
  for (int b = threadIdx.x; b < kBins; b += blockDim.x) bins[b] = 0;
  __syncthreads();
#pragma unroll 1
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
    atomicAdd(&bins[keys[i] % kBins], 1);
  __syncthreads();
#pragma unroll 1
  for (int b = threadIdx.x; b < kBins; b += blockDim.x) atomicAdd(&counts[b], bins[b]);
}

// Limited by registers: each thread keeps a T x T tile of the product.
template <int T>
__global__ void gemm(int k, const float* a, const float* b, float* c) {
  __shared__ float as[16 * T], bs[16 * T];
  float sum[T][T] = {};
  int row = threadIdx.x / 16 * T, col = threadIdx.x % 16 * T;
#pragma unroll 1
  for (int step = 0; step < k; ++step) {
    if (threadIdx.x < 16 * T) {
      as[threadIdx.x] = a[(step * gridDim.y + blockIdx.y) * 16 * T + threadIdx.x];
      bs[threadIdx.x] = b[(step * gridDim.x + blockIdx.x) * 16 * T + threadIdx.x];
    }
    __syncthreads();
    for (int i = 0; i < T; ++i)
      for (int j = 0; j < T; ++j) sum[i][j] += as[row + i] * bs[col + j];
    __syncthreads();
  }
  c += (blockIdx.y * 16 * T + row) * gridDim.x * 16 * T + blockIdx.x * 16 * T + col;
  for (int i = 0; i < T; ++i)
    for (int j = 0; j < T; ++j) c[i * gridDim.x * 16 * T + j] = sum[i][j];
}

template __global__ void gemm<4>(int, const float*, const float*, float*);
template __global__ void gemm<8>(int, const float*, const float*, float*);
