// A peer built on the shipped header: `peer echo IN OUT`, `peer dump IN` or `peer wait IN SECONDS`.
// It prints the status that ended it.
#include <cstdio>

#include "gputool_ring.h"

using namespace gputool::ring;

int main(int, char** argv) try {
  const char* names[] = {"ok",      "not_now",   "too_large",  "corrupt",
                         "timeout", "peer_dead", "peer_closed"};
  const std::string task = argv[1];
  const Ring in(argv[2]);
  Reader reader(in);
  Span message{};
  Status status;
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
