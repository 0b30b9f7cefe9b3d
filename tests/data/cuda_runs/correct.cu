// Each case is correct, and checks what the runtime's manual promises. None has run on a GPU.
#undef CUDART_VERSION  // The pinned runtime is newer than the pinned nvcc, which libcu++ refuses.
#define CUDART_VERSION 13000
#include <cooperative_groups.h>
#include <cuda_occupancy.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <numeric>
#include <thread>

#include "runtime.h"

namespace cg = cooperative_groups;

__constant__ int steps[4];
__device__ int counter = 5;
__managed__ int seen = 100;
__global__ void count() { seen += counter += steps[2]; }

CASE(variables_last) {
  int step = 2, total, *address;
  size_t size;
  EXPECT(seen == 100);
  OK(cudaMemcpyToSymbol(steps, &step, sizeof step, 2 * sizeof step));
  count<<<1, 1>>>();
  count<<<1, 1>>>();
  OK(cudaMemcpyFromSymbol(&total, counter, sizeof total));
  OK(cudaGetSymbolAddress((void**)&address, counter));
  OK(cudaGetSymbolSize(&size, steps));
  EXPECT(total == 9 && first(address) == 9 && seen == 116 && size == sizeof steps);
}

CASE(reset_restores_variables_and_frees_memory) {
  int value = 7, *memory = zeros();
  OK(cudaMemcpyToSymbol(counter, &value, sizeof value));
  fill<<<1, 32>>>(memory, 1);
  OK(cudaDeviceReset());
  OK(cudaMemcpyFromSymbol(&value, counter, sizeof value));
  cudaPointerAttributes about;
  OK(cudaPointerGetAttributes(&about, memory));
  fill<<<1, 32>>>(memory = unwritten(), 3);
  EXPECT(value == 5 && about.type == cudaMemoryTypeUnregistered && first(memory) == 3);
}

CASE(pitched_copies) {
  char in[3][4][10], out[3][4][10] = {};
  std::iota(**in, **in + sizeof in, 0);
  cudaPitchedPtr volume;
  const cudaExtent whole = {10, 4, 3};
  OK(cudaMalloc3D(&volume, whole));
  OK(cudaMemset3D(volume, 0x7f, whole));
  cudaMemcpy3DParms up = {}, down = {};
  up.srcPtr = {in, 10, 10, 4}, up.srcPos = {2, 1, 1}, up.dstPtr = volume, up.dstPos = {1, 0, 1};
  up.extent = {5, 2, 2}, up.kind = cudaMemcpyHostToDevice;
  down.srcPtr = volume, down.dstPtr = {out, 10, 10, 4}, down.extent = whole;
  down.kind = cudaMemcpyDeviceToHost;
  OK(cudaMemcpy3D(&up));
  OK(cudaMemcpy3D(&down));
  for (int z = 0; z < 3; z++)
    for (int y = 0; y < 4; y++)
      for (int x = 0; x < 10; x++)
        EXPECT(out[z][y][x] == (z >= 1 && y < 2 && x >= 1 && x < 6 ? in[z][y + 1][x + 1] : 0x7f));

  char* rows;
  size_t pitch;
  OK(cudaMallocPitch(&rows, &pitch, 10, 4));
  OK(cudaMemcpy2D(rows, pitch, in, 10, 10, 4, cudaMemcpyHostToDevice));
  OK(cudaMemset2D(rows + pitch + 1, pitch, 1, 2, 2));
  OK(cudaMemcpy2D(out, 10, rows, pitch, 10, 4, cudaMemcpyDeviceToHost));
  in[0][1][1] = in[0][1][2] = in[0][2][1] = in[0][2][2] = 1;
  EXPECT(pitch >= 10 && !memcmp(in, out, 40));
}

CASE(kernels_reach_every_kind_of_memory) {
  int *pinned, *managed, *on_heap = new int[32], on_stack[32];
  OK(cudaMallocHost(&pinned, 128));
  OK(cudaMallocManaged(&managed, 128));
  int* neighbour = new int[32];  // On the same page as `on_heap`.
  for (int* memory : {on_heap, neighbour, on_stack}) OK(cudaHostRegister(memory, 128, 0));
  OK(cudaHostUnregister(neighbour));
  std::fill_n(pinned, 32, 1);
  add<<<1, 32>>>(pinned, managed, 1);
  add<<<1, 32>>>(managed, on_heap, 1);
  add<<<1, 32>>>(on_heap, on_stack, 1);
  OK(cudaDeviceSynchronize());
  const std::pair<int*, cudaMemoryType> types[] = {
      {pinned, cudaMemoryTypeHost},     {managed, cudaMemoryTypeManaged},
      {on_heap, cudaMemoryTypeHost},    {neighbour, cudaMemoryTypeUnregistered},
      {zeros(), cudaMemoryTypeDevice}};
  for (auto [memory, type] : types) {
    cudaPointerAttributes about;
    OK(cudaPointerGetAttributes(&about, memory + 1));
    EXPECT(about.type == type);
  }
  for (int* memory : {on_heap, on_stack}) OK(cudaHostUnregister(memory));
  EXPECT(managed[31] == 2 && on_heap[31] == 3 && on_stack[31] == 4);
  OK(cudaFreeHost(pinned));
  OK(cudaFree(managed));
}

CASE(a_pageable_source_may_change_once_the_call_returns) {
  int value = 1, *memory = zeros(1 << 16);
  cudaStream_t stream = new_stream();
  fill<<<256, 256, 0, stream>>>(memory, 0);
  OK(cudaMemcpyAsync(memory, &value, sizeof value, cudaMemcpyHostToDevice, stream));
  value = 2;
  OK(cudaStreamSynchronize(stream));
  EXPECT(first(memory) == 1);
}

struct Padded {
  bool flag;
  long number;
};
__global__ void set(Padded* items) { items[threadIdx.x].flag = true, items[threadIdx.x].number = 1; }

CASE(padding_may_be_copied_to_the_host) {
  Padded *items = (Padded*)unwritten(4 * 32), host[32];
  set<<<1, 32>>>(items);
  for (int count : {1, 32}) OK(cudaMemcpy(host, items, count * sizeof *host, cudaMemcpyDeviceToHost));
  EXPECT(host[31].flag && host[31].number == 1);
}

CASE(pools) {
  cudaStream_t stream = new_stream();
  cudaMemPool_t pool;
  int *memory, value;
  unsigned long long used, most;
  OK(cudaDeviceGetDefaultMemPool(&pool, 0));
  OK(cudaMallocAsync(&memory, 128, stream));
  fill<<<1, 32, 0, stream>>>(memory, 4);
  OK(cudaMemcpyAsync(&value, memory, sizeof value, cudaMemcpyDeviceToHost, stream));
  OK(cudaFreeAsync(memory, stream));
  OK(cudaStreamSynchronize(stream));
  OK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used));
  OK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemHigh, &most));
  EXPECT(value == 4 && used == 0 && most >= 128);
}

__global__ void await(volatile int* flag) {
  flag[1] = 1;
  while (!flag[0]) {}
}

CASE(a_launch_returns_while_its_kernel_runs) {
  volatile int* flag;
  cudaStream_t stream = new_stream(), idle = new_stream();
  cudaEvent_t start, end;
  float milliseconds = 0;
  OK(cudaMallocHost((void**)&flag, 8));
  OK(cudaEventCreate(&start));
  OK(cudaEventCreate(&end));
  flag[0] = flag[1] = 0;
  OK(cudaEventRecord(start, stream));
  await<<<1, 1, 0, stream>>>(flag);
  OK(cudaEventRecord(end, stream));
  while (!flag[1]) {}
  EXPECT(cudaStreamQuery(stream) == cudaErrorNotReady && cudaEventQuery(end) == cudaErrorNotReady);
  OK(cudaStreamSynchronize(idle));
  OK(cudaEventSynchronize(start));
  flag[0] = 1;
  while (cudaEventQuery(end)) {}
  OK(cudaEventElapsedTime(&milliseconds, start, end));
  EXPECT(milliseconds > 0 && !cudaGetLastError());
}

CASE(callbacks_run_in_order_on_another_thread) {
  static int* pinned;
  static std::atomic<bool> has_run;
  static const auto main_thread = std::this_thread::get_id();
  cudaStream_t stream = new_stream();
  int* memory = unwritten();
  OK(cudaMallocHost(&pinned, 128));
  fill<<<1, 32, 0, stream>>>(pinned, 3);
  OK(cudaLaunchHostFunc(stream, [](void* data) { *(int*)data *= 2; }, pinned));
  add<<<1, 32, 0, stream>>>(pinned, memory, 1);
  auto signal = [](cudaStream_t, cudaError_t error, void*) {
    EXPECT(!error && std::this_thread::get_id() != main_thread);
    EXPECT(cudaDeviceSynchronize() == cudaErrorNotPermitted);
    has_run = true;
  };
  OK(cudaStreamAddCallback(stream, signal, nullptr, 0));
  while (!has_run) {}
  EXPECT(first(memory) == 7);  // Only the callback orders this copy.
}

CASE(a_captured_graph_forks_and_joins) {
  cudaStream_t main = new_stream(), side = new_stream();
  int *a = zeros(), *b = zeros(), *scratch;
  cudaGraph_t graph;
  size_t nodes;
  OK(cudaStreamBeginCapture(main, cudaStreamCaptureModeGlobal));
  OK(cudaMallocAsync(&scratch, 128, main));
  order(main, side);
  add<<<1, 32, 0, main>>>(a, scratch, 1);
  add<<<1, 32, 0, side>>>(a, b, 10);
  order(side, main);
  OK(cudaMemcpyAsync(a, scratch, 128, cudaMemcpyDeviceToDevice, main));
  OK(cudaFreeAsync(scratch, main));
  OK(cudaStreamEndCapture(main, &graph));
  OK(cudaGraphGetNodes(graph, nullptr, &nodes));
  EXPECT(nodes == 5 && first(b) == 0);
  launch_graph(graph, main, 3);
  EXPECT(first(a) == 3 && first(b) == 12);
}

CASE(a_built_graph_is_changed) {
  int *a = unwritten(), *b = unwritten(), more = 1, value;
  cudaGraph_t graph;
  cudaGraphExec_t ready;
  cudaGraphNode_t clear, kernel, copy;
  void* arguments[] = {&a, &b, &more};
  cudaKernelNodeParams launch = {(void*)add, 1, 32, 0, arguments};
  cudaMemsetParams sevens = {a, 0, 7, 4, 32, 1};
  OK(cudaGraphCreate(&graph, 0));
  OK(cudaGraphAddKernelNode(&kernel, graph, nullptr, 0, &launch));
  OK(cudaGraphAddMemsetNode(&clear, graph, nullptr, 0, &sevens));
  OK(cudaGraphAddDependencies(graph, &clear, &kernel, nullptr, 1));
  OK(cudaGraphAddMemcpyNode1D(&copy, graph, &kernel, 1, &value, b, 4, cudaMemcpyDeviceToHost));
  OK(cudaGraphInstantiate(&ready, graph));
  auto result = [&] {
    OK(cudaGraphLaunch(ready, 0));
    OK(cudaStreamSynchronize(0));
    return value;
  };
  more = 2;
  EXPECT(result() == 8);
  OK(cudaGraphExecKernelNodeSetParams(ready, kernel, &launch));
  EXPECT(result() == 9);
  cudaGraphExecUpdateResultInfo update;
  OK(cudaGraphExecUpdate(ready, graph, &update));
  EXPECT(result() == 8);
}

__global__ void rotate(int* values) {
  const int next = values[(blockIdx.x + 1) % gridDim.x];
  cg::this_grid().sync();
  if (!threadIdx.x) values[blockIdx.x] = next + 1;
}
__global__ void rank(int* out) { out[blockIdx.x] = cg::this_cluster().block_rank(); }

CASE(cooperative_and_cluster_launches) {
  int* values = zeros();
  void* arguments[] = {&values};
  OK(cudaLaunchCooperativeKernel((void*)rotate, 8, 64, arguments));
  EXPECT(first(values + 7) == 1);
  cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {4, 1, 1};
  cudaLaunchConfig_t launch = {8, 1, 0, 0, &cluster, 1};
  int at_once;
  OK(cudaOccupancyMaxActiveClusters(&at_once, rank, &launch));
  OK(cudaLaunchKernelEx(&launch, rank, values));
  EXPECT(at_once > 0 && first(values + 7) == 3);
}

__global__ void __launch_bounds__(512) tiled(int* out) {
  __shared__ int tile[3000];
  tile[threadIdx.x] = 1;
  __syncthreads();
  *out = tile[0];
}

CASE(occupancy_agrees_with_nvidias_calculator) {
  cudaDeviceProp device;
  cudaFuncAttributes kernel;
  OK(cudaGetDeviceProperties(&device, 0));
  OK(cudaFuncGetAttributes(&kernel, tiled));
  EXPECT(kernel.sharedSizeBytes == 12000 && kernel.maxThreadsPerBlock == 512);
  EXPECT(kernel.ptxVersion == 90 && kernel.maxDynamicSharedSizeBytes == 49152 - 12000);
  for (int most : {kernel.maxDynamicSharedSizeBytes, 100000}) {
    OK(cudaFuncSetAttribute(tiled, cudaFuncAttributeMaxDynamicSharedMemorySize, most));
    OK(cudaFuncGetAttributes(&kernel, tiled));
    const cudaOccDeviceProp their_device = device;
    const cudaOccFuncAttributes their_kernel = kernel;
    const cudaOccDeviceState state;
    for (int threads = 32; threads <= 512; threads += 80)
      for (size_t bytes : {0, 5000, 30000, 60000, 100001}) {
        int blocks;
        cudaOccResult theirs;
        OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, tiled, threads, bytes));
        OK(cudaOccMaxActiveBlocksPerMultiprocessor(&theirs, &their_device, &their_kernel, &state,
                                                   threads, bytes));
        EXPECT(blocks == theirs.activeBlocksPerMultiprocessor);
      }
  }
}

CASE(properties_agree_with_attributes) {
  cudaDeviceProp device;
  OK(cudaGetDeviceProperties(&device, 0));
#define SAME(member, name)                                    \
  do {                                                        \
    int value;                                                \
    OK(cudaDeviceGetAttribute(&value, cudaDevAttr##name, 0)); \
    EXPECT(value && size_t(value) == size_t(device.member));  \
  } while (0)
  SAME(maxThreadsPerBlock, MaxThreadsPerBlock);
  SAME(maxThreadsDim[2], MaxBlockDimZ);
  SAME(maxGridSize[1], MaxGridDimY);
  SAME(sharedMemPerBlock, MaxSharedMemoryPerBlock);
  SAME(totalConstMem, TotalConstantMemory);
  SAME(warpSize, WarpSize);
  SAME(regsPerBlock, MaxRegistersPerBlock);
  SAME(multiProcessorCount, MultiProcessorCount);
  SAME(maxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor);
  SAME(major, ComputeCapabilityMajor);
  SAME(sharedMemPerMultiprocessor, MaxSharedMemoryPerMultiprocessor);
  SAME(sharedMemPerBlockOptin, MaxSharedMemoryPerBlockOptin);
  SAME(maxBlocksPerMultiProcessor, MaxBlocksPerMultiprocessor);
  SAME(reservedSharedMemPerBlock, ReservedSharedMemoryPerBlock);
  SAME(clusterLaunch, ClusterLaunch);
  SAME(cooperativeLaunch, CooperativeLaunch);
  SAME(l2CacheSize, L2CacheSize);
  SAME(memoryBusWidth, GlobalMemoryBusWidth);
  SAME(managedMemory, ManagedMemory);
  SAME(concurrentManagedAccess, ConcurrentManagedAccess);
  SAME(memoryPoolsSupported, MemoryPoolsSupported);
  SAME(maxTexture2DLayered[2], MaxTexture2DLayeredLayers);
  EXPECT(device.multiProcessorCount == 132 && device.major == 9 && strstr(device.name, "H100"));
}

__global__ void greet() { printf("from the kernel\n"); }

CASE(printing) {
  greet<<<1, 1>>>();
  std::puts("before the wait");
  OK(cudaDeviceSynchronize());
}

CASE(threads_share_the_gpu) {
  std::vector<std::thread> threads;
  for (int number = 0; number < 8; number++)
    threads.emplace_back([number] {
      for (int round = 0; round < 20; round++) {
        int *memory = unwritten(), value;
        fill<<<1, 32, 0, cudaStreamPerThread>>>(memory, number + round);
        OK(cudaMemcpyAsync(&value, memory, 4, cudaMemcpyDeviceToHost, cudaStreamPerThread));
        OK(cudaStreamSynchronize(cudaStreamPerThread));
        OK(cudaFree(memory));
        EXPECT(value == number + round);
      }
    });
  for (auto& thread : threads) thread.join();
}

CASE(a_child_that_is_forked_first_has_its_own_gpu) {
  const pid_t child = fork();
  int* memory = unwritten();
  fill<<<1, 32>>>(memory, child);
  EXPECT(first(memory) == child);
  if (!child) std::exit(0);
  int status;
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

CASE(repeats_are_exact) {
  int *in = zeros(), *out = unwritten();
  for (int round = 0; round < 3; round++) {
    for (int repeat = 0; repeat < 20; repeat++) add<<<1, 32>>>(in, out, 1);
    EXPECT(first(out) == round + 1);
    if (round % 2) add<<<1, 32>>>(in, in, 1);
    else OK(cudaMemcpy(in, out, 128, cudaMemcpyDeviceToDevice));
  }
}
