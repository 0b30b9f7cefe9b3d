// Sums 256 floats in each block, and has a bug: its loop lacks a barrier.
// block_sum.ptx is from `nvcc -arch=sm_80 -ptx -lineinfo`, with the folder taken out of the path.
extern "C" __global__ void block_sum(const float* x, float* sums) {
  __shared__ float part[256];
  int t = threadIdx.x;
  part[t] = x[blockIdx.x * 256 + t];
  __syncthreads();
  for (int step = 128; step > 0; step /= 2) {
    if (t < step) part[t] += part[t + step];
#ifdef MENDED
    __syncthreads();
#endif
  }
  if (t == 0) sums[blockIdx.x] = part[0];
}
