// Squares numbers in chunks, and uploads each chunk while the one before it is being worked on.
// It has a bug that timing usually hides: an upload may overwrite a buffer that a kernel still reads.
// -DMENDED adds the missing wait.
//
//   gputool run-cuda sh -c 'nvcc samples/double_buffer.cu && ./a.out'
#include <cstdio>

constexpr int chunks = 8, chunk = 4096, threads = 256;

__global__ void square(const int* in, int* out) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = in[i] * in[i];
}

int main() {
  int *host, *results, *buffers[2];
  cudaStream_t upload, compute;
  cudaEvent_t uploaded, consumed[2];
  cudaMallocHost(&host, chunks * chunk * sizeof(int));
  cudaMalloc(&results, chunks * chunk * sizeof(int));
  for (int*& buffer : buffers) cudaMalloc(&buffer, chunk * sizeof(int));
  cudaStreamCreate(&upload);
  cudaStreamCreate(&compute);
  for (cudaEvent_t* event : {&uploaded, &consumed[0], &consumed[1]}) cudaEventCreate(event);
  for (int i = 0; i < chunks * chunk; i++) host[i] = i;

  for (int n = 0; n < chunks; n++) {
    int* buffer = buffers[n % 2];
#ifdef MENDED
    cudaStreamWaitEvent(upload, consumed[n % 2]);
#endif
    cudaMemcpyAsync(buffer, host + n * chunk, chunk * sizeof(int), cudaMemcpyHostToDevice, upload);
    cudaEventRecord(uploaded, upload);
    cudaStreamWaitEvent(compute, uploaded);
    square<<<chunk / threads, threads, 0, compute>>>(buffer, results + n * chunk);
    cudaEventRecord(consumed[n % 2], compute);
  }
  cudaMemcpy(host, results, chunks * chunk * sizeof(int), cudaMemcpyDeviceToHost);

  int wrong = 0;
  for (int i = 0; i < chunks * chunk; i++) wrong += host[i] != i * i;
  std::printf("%d wrong results\n", wrong);
  for (int* memory : {results, buffers[0], buffers[1]}) cudaFree(memory);
  cudaFreeHost(host);
  return wrong != 0;
}
