// Sums the columns of a matrix through a TMA pipeline of two stages. It has a bug: the kernel hangs.
//
//   gputool run samples/tma/column_sums.ptx --grid 2 --block 96 \
//     --arg samples/tma/matrix.json@f32:128x128=1 --arg 8 --arg f32:128
//
// To try a repair, compile it again and pipe that into the same command, without the file:
//
//   nvcc -ptx -lineinfo -arch=sm_90 samples/tma/column_sums.cu -o - | gputool run ...
#include "tma.cuh"

constexpr int kStages = 2, kRows = 16, kColumns = 64;  // The map's box is kColumns by kRows.

// A block has 64 consumers, one for each of its columns, and then a warp with the producer.
extern "C" __global__ void column_sums(const __grid_constant__ TensorMap matrix, int steps, float* sums) {
  __shared__ alignas(128) float tiles[kStages][kRows][kColumns];
  __shared__ uint64_t full[kStages], empty[kStages];
  if (threadIdx.x == 0) {
    for (int stage = 0; stage < kStages; ++stage) {
      initialize(&full[stage], 1);
      initialize(&empty[stage], kColumns);
    }
    proxy_fence();
  }
  __syncthreads();

  if (threadIdx.x == kColumns) {
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const int stage = step % kStages, lap = step / kStages;
      wait(&empty[stage], (lap + 1) % 2);
      arrive_and_expect(&full[stage], sizeof tiles);
      load_box(tiles[stage], &matrix, blockIdx.x * kColumns, step * kRows, &full[stage]);
    }
  } else if (threadIdx.x < kColumns) {
    float sum = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const int stage = step % kStages, lap = step / kStages;
      wait(&full[stage], lap % 2);
      for (int row = 0; row < kRows; ++row) sum += tiles[stage][row][threadIdx.x];
      proxy_fence();
      arrive(&empty[stage]);
    }
    sums[blockIdx.x * kColumns + threadIdx.x] = sum;
  }
}
