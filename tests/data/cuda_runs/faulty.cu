// Each case has one fault, unless it is run as `mended`. A line that the finding must name ends in
// `// here`. None has run on a GPU.
#include <sys/wait.h>
#include <unistd.h>

#include <cassert>
#include <csignal>

#include "runtime.h"

CASE(use_after_free) {
  int* stale = zeros();
  if (!mended) cudaFree(stale);
  add<<<1, 32>>>(stale, zeros(), 1);
}

CASE(copy_after_free) {
  int *stale = zeros(), host[32];
  if (!mended) cudaFree(stale);
  cudaMemcpy(host, stale, 128, cudaMemcpyDeviceToHost);  // here
}

CASE(double_free) {
  int* memory = zeros();
  if (!mended) cudaFree(memory);
  cudaFree(memory);  // here
}

CASE(free_of_the_middle) {
  cudaFree(zeros() + !mended);  // here
}

CASE(free_by_the_wrong_call) {
  int* pinned;
  cudaMallocHost(&pinned, 4);
  mended ? cudaFreeHost(pinned) : cudaFree(pinned);  // here
}

CASE(host_pointer) {
  int host[32] = {};
  add<<<1, 32>>>(mended ? zeros() : host, zeros(), 1);
}

CASE(long_copy) {
  int host[64] = {};
  cudaMemcpy(zeros() + 1, host, mended ? 124 : 128, cudaMemcpyHostToDevice);  // here
}

CASE(long_fill_of_rows) {
  cudaMemset2D(zeros(), 32, 0, 8, mended ? 4 : 5);  // here
}

CASE(swapped_pointers) {
  int host[32] = {}, *device = zeros();
  cudaMemcpy(mended ? device : host, mended ? host : device, 128, cudaMemcpyHostToDevice);  // here
}

__constant__ int table[4];

CASE(long_copy_to_a_symbol) {
  int host[8] = {};
  cudaMemcpyToSymbol(table, host, mended ? 16 : 32);  // here
}

CASE(unwritten_through_a_copy) {
  int *partly = unwritten(), *copy = zeros();
  fill<<<1, mended ? 32 : 31>>>(partly, 1);
  cudaMemcpy(copy, partly, 128, cudaMemcpyDeviceToDevice);
  add<<<1, 32>>>(copy, zeros(), 1);
}

CASE(unwritten_results) {
  int *results = unwritten(), host[32];
  fill<<<1, mended ? 32 : 31>>>(results, 1);
  cudaMemcpy(host, results, 128, cudaMemcpyDeviceToHost);  // here
}

CASE(two_streams) {
  int *a = zeros(), *b = zeros();
  cudaStream_t one = new_stream(), other = new_stream();
  fill<<<1, 32, 0, one>>>(a, 1);
  usleep(200000);  // That it has ended by now changes nothing.
  if (mended) order(one, other);
  add<<<1, 32, 0, other>>>(a, b, 1);
}

CASE(event_recorded_too_early) {
  int* a = zeros();
  cudaStream_t one = new_stream(), other = new_stream();
  cudaEvent_t event;
  cudaEventCreate(&event);
  if (!mended) cudaEventRecord(event, one);
  fill<<<1, 32, 0, one>>>(a, 1);
  if (mended) cudaEventRecord(event, one);
  cudaEventSynchronize(event);
  cudaMemsetAsync(a, 0, 128, other);  // here
}

CASE(fill_on_the_default_stream) {
  int *a = unwritten(), *b = zeros();
  cudaMemset(a, 0, 128);  // The host does not wait for it.
  add<<<1, 32, 0, new_stream(mended ? cudaStreamDefault : cudaStreamNonBlocking)>>>(a, b, 1);
}

CASE(two_blocking_streams) {
  int *a = zeros(), *b = zeros();
  fill<<<1, 32, 0, new_stream(cudaStreamDefault)>>>(a, 1);
  if (mended) fill<<<1, 32>>>(b, 1);  // The default stream comes between any two.
  add<<<1, 32, 0, new_stream(cudaStreamDefault)>>>(a, b, 1);
}

CASE(source_changes_under_a_copy) {
  int *a = zeros(), *pinned;
  cudaStream_t stream = new_stream();
  cudaMallocHost(&pinned, 128);
  for (int round = 0; round < 2; round++) {
    *pinned = round;
    cudaMemcpyAsync(a, pinned, 128, cudaMemcpyHostToDevice, stream);  // here
    if (mended) cudaStreamSynchronize(stream);
  }
  cudaDeviceSynchronize();
}

CASE(free_on_another_stream) {
  int* a;
  cudaStream_t one = new_stream(), other = new_stream();
  cudaMallocAsync(&a, 128, one);
  fill<<<1, 32, 0, one>>>(a, 1);
  if (mended) order(one, other);
  cudaFreeAsync(a, other);  // here
}

CASE(graph_lacks_an_edge) {
  int *a = zeros(), *b = zeros();
  cudaStream_t main = new_stream(), side = new_stream();
  cudaGraph_t graph;
  cudaStreamBeginCapture(main, cudaStreamCaptureModeGlobal);
  if (!mended) order(main, side);
  fill<<<1, 32, 0, main>>>(a, 1);
  if (mended) order(main, side);
  add<<<1, 32, 0, side>>>(a, b, 1);
  order(side, main);
  cudaStreamEndCapture(main, &graph);
  launch_graph(graph, main);
}

CASE(capture_is_not_joined) {
  int* a = zeros();
  cudaStream_t main = new_stream(), side = new_stream();
  cudaGraph_t graph;
  cudaStreamBeginCapture(main, cudaStreamCaptureModeGlobal);
  order(main, side);
  fill<<<1, 32, 0, side>>>(a, 1);
  if (mended) order(side, main);
  cudaStreamEndCapture(main, &graph);  // here
}

__global__ void dependent(const int* in, int* out, bool waits) {
  if (waits) cudaGridDependencySynchronize();
  out[threadIdx.x] = in[threadIdx.x];
}
__global__ void primary(int* out) {
  cudaTriggerProgrammaticLaunchCompletion();
  out[threadIdx.x] = 1;
}

CASE(dependent_launch) {
  int *a = zeros(), *b = zeros();
  cudaLaunchAttribute overlap = {cudaLaunchAttributeProgrammaticStreamSerialization};
  overlap.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t launch = {1, 32, 0, new_stream(), &overlap, 1};
  primary<<<1, 32, 0, launch.stream>>>(a);
  cudaLaunchKernelEx(&launch, dependent, (const int*)a, b, mended);
}

CASE(large_block) {
  fill<<<1, mended ? 1024 : 1025>>>(zeros(1025), 1);  // here
}

CASE(large_block_that_is_noticed) {
  fill<<<1, mended ? 1024 : 1025>>>(zeros(1025), 1);  // here
  EXPECT(cudaGetLastError() == (mended ? cudaSuccess : cudaErrorInvalidConfiguration));
  OK(cudaGetLastError());
}

CASE(empty_grid) {
  fill<<<mended, 32>>>(zeros(), 1);  // here
}

CASE(no_opt_in) {
  if (mended) cudaFuncSetAttribute(fill, cudaFuncAttributeMaxDynamicSharedMemorySize, 65536);
  fill<<<1, 32, 65536>>>(zeros(), 1);  // here
}

CASE(destroyed_stream) {
  cudaStream_t stream = new_stream();
  if (!mended) cudaStreamDestroy(stream);
  fill<<<1, 32, 0, stream>>>(zeros(), 1);  // here
}

CASE(fork_after_use) {
  if (!mended) zeros();
  if (!fork()) std::exit(cudaFree(nullptr));  // here
  int status;
  wait(&status);
  EXPECT(WEXITSTATUS(status) == (mended ? cudaSuccess : cudaErrorInitializationError));
}

extern "C" int cublasCreate_v2(void**);
extern "C" int cublasSgemm_v2(void*, int, int, int, int, int, const float*, const void*, int,
                              const void*, int, const float*, void*, int);

// Of 4 x 4 matrices.
#define GEMM(a, lda, beta, c)                                                   \
  void* blas;                                                                   \
  const float scalars[] = {1, beta};                                            \
  cublasCreate_v2(&blas);                                                       \
  cublasSgemm_v2(blas, 0, 0, 4, 4, 4, scalars, a, lda, a, 4, scalars + 1, c, 4)

CASE(gemm_adds_to_unwritten_memory) {
  int *a = zeros(16), *c = unwritten(16);
  GEMM(a, 4, mended ? 0.f : 1.f, c);  // here
  first(c + 15);
}

CASE(gemm_with_a_long_leading_dimension) {
  int *a = zeros(16), *c = zeros(16);
  GEMM(a, mended ? 4 : 5, 0, c);  // here
}

CASE(gemm_on_another_stream) {
  int *a = zeros(16), *c = zeros(16);
  fill<<<1, 16, 0, mended ? 0 : new_stream()>>>(a, 0);
  GEMM(a, 4, 0, c);  // here
}

__global__ void insist(bool holds) { assert(holds); }

CASE(failed_assertion) {
  void* memory;
  insist<<<1, 1>>>(mended);
  const cudaError_t error = mended ? cudaSuccess : cudaErrorAssert;
  EXPECT(cudaDeviceSynchronize() == error && cudaMalloc(&memory, 4) == error);
  OK(cudaDeviceReset());
  OK(cudaMalloc(&memory, 4));
}

// These have no mended form.

CASE(crash) {
  fill<<<1, 33>>>(zeros(), 1);
  std::raise(SIGSEGV);
}

CASE(unknown_call) {
  cudaIpcMemHandle_t handle;
  fill<<<1, 32>>>(zeros(), 1);
  std::printf("before");
  cudaIpcGetMemHandle(&handle, zeros());
  std::printf("after");
}

__global__ void spin(volatile int* flag) {
  flag[1] = 1;
  while (!flag[0]) {}
}

CASE(endless) {
  volatile int* flag;
  cudaMallocHost((void**)&flag, 8);
  flag[0] = flag[1] = 0;
  spin<<<1, 1>>>(flag);
  while (!flag[1]) {}
  std::printf("%d\n", getpid());
  std::fflush(stdout);
  pause();
}

CASE(leak) {
  int* kept;
  for (int round = 0; round < 3; round++) cudaMalloc(&kept, 1000);  // here
  fill<<<1, 32>>>(kept, 1);
  cudaFree(kept);
}
