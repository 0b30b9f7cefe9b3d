// A persistent kernel that copies each message of one ring into another. feed.py drives it.
// It has not been run on a GPU. `gputool ringbuf-stress --mode emulated-kernel` runs it on the CPU.
//
//   include=$(python -c "import gputool_core.ring as ring; print(ring.include_dir())")
//   nvcc -std=c++17 -arch=native -I "$include" echo.cu -o echo
//   python feed.py ./echo
#include <cuda_runtime.h>

#include <cstdio>

#include "gputool_ring.h"

using namespace gputool::ring;

// The kernel returns after this many polls in a row find nothing, and the host launches it again
// unless an owner has died. So a killed owner cannot leave the GPU spinning.
constexpr int most_idle_polls = 1 << 18;

// Thread 0 runs the protocol, and the whole block copies.
__global__ void echo(View requests, View replies, Word reply_lane, Status* outcome) {
  __shared__ Span message, room;
  __shared__ Status status;
  Consumer in(requests, 0);
  Producer out(replies, reply_lane);

  while (true) {
    if (threadIdx.x == 0) {
      status = Status::not_now;
      for (int polls = 0; status == Status::not_now && polls < most_idle_polls; ++polls) {
        // First, because the owner may write and then close, and that message must be seen.
        const bool is_over = requests.owner_closed();
        status = in.try_peek(message);
        if (status == Status::not_now && is_over) status = Status::peer_closed;
        if (status != Status::ok) continue;
        // A message in hand waits for room for as long as anybody may read the reply.
        status = out.try_reserve(message.length, room);
        if (status == Status::not_now && replies.owner_closed()) status = Status::peer_closed;
      }
      *outcome = status;
    }
    __syncthreads();
    if (status != Status::ok) return;
    for (Word i = threadIdx.x; i < message.length; i += blockDim.x) room.data[i] = message.data[i];
    __syncthreads();
    if (threadIdx.x == 0) {
      out.commit(message.length);
      in.release();
    }
  }
}

void check(cudaError_t error, const char* call) {
  if (error != cudaSuccess)
    throw std::runtime_error(call + (": " + std::string(cudaGetErrorString(error))));
}

// Shows a ring to the GPU, which may see it at another address than the host does.
struct Registered {
  explicit Registered(const Ring& ring) : host(ring.address()) {
    void* device = nullptr;
    check(cudaHostRegister(host, ring.length(), cudaHostRegisterMapped), "cudaHostRegister");
    check(cudaHostGetDevicePointer(&device, host, 0), "cudaHostGetDevicePointer");
    view = ring.view_at(device);
  }
  ~Registered() { cudaHostUnregister(host); }

  void* host;
  View view;
};

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: echo REQUEST_RING REPLY_RING");
  const Ring requests(argv[1]), replies(argv[2]);
  if (requests.view().lanes != 1)
    throw std::runtime_error("the kernel reads one lane; give the request ring one producer");
  const Claim reading(requests, Role::consumer, RunsOn::device);
  const Claim writing(replies, Role::producer, RunsOn::device);
  const Registered in(requests), out(replies);

  Status* outcome = nullptr;
  check(cudaMallocHost(&outcome, sizeof *outcome), "cudaMallocHost");
  do {
    echo<<<1, 256>>>(in.view, out.view, writing.lane(), outcome);
    check(cudaGetLastError(), "launching echo");
    check(cudaDeviceSynchronize(), "running echo");
  } while (*outcome == Status::not_now && replies.is_owner_alive() &&
           (requests.is_owner_alive() || requests.has_owner_finished()));

  if (*outcome == Status::too_large)
    throw std::runtime_error("a message is too big for the reply ring");
  if (*outcome == Status::corrupt) throw std::runtime_error("a ring is damaged");
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "echo: %s\n", error.what());
  return 1;
}
