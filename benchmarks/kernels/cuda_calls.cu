// Times CUDA calls for bench_run_cuda.py. Usage: cuda_calls COUNT [launches].
// It prints each name and its seconds a call. With `launches`, it only launches, and prints nothing.
#include <sys/socket.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

__global__ void increment(int* value) { *value += 1; }
__global__ void store(int* value) { *value = 1; }

template <class Call>
void measure(const char* name, int count, Call call) {
  for (int warm = 0; warm < 10; warm++) call();
  cudaDeviceSynchronize();
  const auto start = std::chrono::steady_clock::now();
  for (int done = 0; done < count; done++) call();
  cudaDeviceSynchronize();
  const std::chrono::duration<double> all = std::chrono::steady_clock::now() - start;
  std::printf("%s\t%g\n", name, all.count() / count);
}

int main(int argc, char** argv) {
  const int count = std::atoi(argv[1]);
  int ends[2], *memory, *scratch, value = 0;
  char message[400] = {};
  socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends);
  if (!fork()) {  // The peer: a process that only answers.
    close(ends[0]);
    while (read(ends[1], message, sizeof message) > 0 && write(ends[1], message, 40)) {}
    _exit(0);
  }
  std::vector<char> large(16 << 20), other(large.size());
  cudaEvent_t event;
  cudaEventCreate(&event);
  cudaMalloc(&memory, large.size());
  cudaMemset(memory, 0, 4);
  if (argc > 2) {
    for (int done = 0; done < count; done++) {
      cudaMallocAsync(&scratch, 4, 0);
      increment<<<1, 1>>>(memory);
      cudaFreeAsync(scratch, 0);
      cudaEventRecord(event);
    }
    cudaMemcpy(&value, memory, 4, cudaMemcpyDeviceToHost);
    return value != count;
  }
  measure("round trip", count, [&] { return write(ends[0], message, 400) + read(ends[0], message, 40); });
  measure("cudaGetDevice", count, [&] { cudaGetDevice(&value); });
  measure("cudaEventRecord", count, [&] { cudaEventRecord(event); });
  measure("cudaMemcpy of 4 bytes", count, [&] { cudaMemcpy(&value, memory, 4, cudaMemcpyDeviceToHost); });
  measure("cudaMalloc and cudaFree", count, [&] { cudaMalloc(&scratch, 4), cudaFree(scratch); });
  measure("a launch of one thread", count / 4, [&] { increment<<<1, 1>>>(memory); });
  measure("a launch that is reused", count / 4, [&] { store<<<1, 1>>>(memory); });
  measure("memcpy", 20, [&] { std::memcpy(other.data(), large.data(), large.size()), large[0]++; });
  measure("cudaMemcpy of 16 MiB", 20, [&] { cudaMemcpy(memory, large.data(), large.size(), cudaMemcpyHostToDevice); });
  return cudaGetLastError() + other[1];
}
