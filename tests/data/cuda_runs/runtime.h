#include <cuda_runtime.h>

#include <vector>

#include "cases.h"

__global__ void fill(int* out, int value) { out[blockIdx.x * blockDim.x + threadIdx.x] = value; }
__global__ void add(const int* in, int* out, int more) { out[threadIdx.x] = in[threadIdx.x] + more; }

inline int* unwritten(size_t count = 32) {
  int* memory;
  OK(cudaMalloc(&memory, count * sizeof(int)));
  return memory;
}

inline int* zeros(size_t count = 32) {
  int* memory = unwritten(count);
  OK(cudaMemset(memory, 0, count * sizeof(int)));
  OK(cudaDeviceSynchronize());
  return memory;
}

inline int first(const int* memory) {
  int value;
  OK(cudaMemcpy(&value, memory, sizeof value, cudaMemcpyDefault));
  return value;
}

inline cudaStream_t new_stream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream;
  OK(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}

inline void order(cudaStream_t earlier, cudaStream_t later) {
  cudaEvent_t event;
  OK(cudaEventCreate(&event));
  OK(cudaEventRecord(event, earlier));
  OK(cudaStreamWaitEvent(later, event));
  OK(cudaEventDestroy(event));
}

inline void launch_graph(cudaGraph_t graph, cudaStream_t stream, int times = 1) {
  cudaGraphExec_t ready;
  OK(cudaGraphInstantiate(&ready, graph));
  OK(cudaGraphDestroy(graph));
  for (int time = 0; time < times; time++) OK(cudaGraphLaunch(ready, stream));
  OK(cudaGraphExecDestroy(ready));
  OK(cudaStreamSynchronize(stream));
}
