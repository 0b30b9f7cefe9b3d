// One end of a stream of messages through the shipped header: ring_peer write|read NAME SIZE COUNT.
// The reader prints the seconds from its first message to its last.
#include <chrono>
#include <cstdio>

#include "gputool_ring.h"

using namespace gputool::ring;

int main(int, char** argv) {
  const Ring ring(argv[2]);
  const Word size = std::stoul(argv[3]), count = std::stoul(argv[4]);
  std::vector<Byte> message(size, 1);
  if (std::string(argv[1]) == "write") {
    Writer writer(ring);
    for (Word sent = 0; sent < count; ++sent)
      if (writer.write(message.data(), size) != Status::ok) return 1;
    return 0;
  }
  Reader reader(ring);
  std::chrono::steady_clock::time_point start;
  for (Word received = 0; received < count; ++received) {
    Span found{};
    if (reader.peek(found) != Status::ok) return 1;
    std::memcpy(message.data(), found.data, found.length);
    reader.release();
    if (received == 0) start = std::chrono::steady_clock::now();
  }
  std::printf("%.9f\n",
              std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  return message[size - 1] != 1;
}
