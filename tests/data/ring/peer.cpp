// A peer built on the shipped header: `peer echo IN OUT`, `peer dump IN` or `peer wait IN SECONDS`.
// `peer fail OUT` throws after one message; `peer send OUT` drains one, and then writes slowly.
// It prints the status that ended it.
#include <cstdio>

#include "gputool_ring.h"

using namespace gputool::ring;

int main(int, char** argv) try {
  const char* names[] = {"ok",      "not_now",   "too_large",  "corrupt",
                         "timeout", "peer_dead", "peer_closed"};
  const std::string task = argv[1];
  const Ring in(argv[2]);
  Status status;
  if (task == "fail" || task == "send") {
    Writer writer(in);
    writer.write("first", 5);
    if (task == "fail") throw std::runtime_error("failed");
    std::puts(names[int(writer.drain())]);
    std::fflush(stdout);
    while ((status = writer.write("", 0, 0)) == Status::ok) usleep(10'000);
    std::puts(names[int(status)]);
    return 0;
  }
  Reader reader(in);
  Span message{};
  if (task == "echo") {
    const Ring out(argv[3]);
    Writer writer(out);
    while ((status = reader.peek(message)) == Status::ok &&
           (status = writer.write(message.data, message.length)) == Status::ok)
      reader.release();
  } else {
    while ((status = reader.peek(message, task == "wait" ? std::stod(argv[3]) : 0)) == Status::ok) {
      for (Word i = 0; i < message.length; ++i) std::printf("%02x", message.data[i]);
      std::puts(".");
      reader.release();
    }
    reader.release();  // Nothing was found, so this must do nothing.
  }
  std::puts(names[int(status)]);
} catch (const std::exception& error) {
  std::puts(error.what());
}
