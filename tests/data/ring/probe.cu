// Every device call of the header, on lane 0 of a ring whose address is the first parameter.
#include "gputool_ring.h"

using namespace gputool::ring;

extern "C" __global__ void probe(Byte* base) {
  const View ring{base, 4096, 1};
  Consumer in(ring, 0);
  Producer out(ring, 0);
  Span message;
  while (!ring.owner_closed())
    if (in.try_peek(message) == Status::ok &&
        out.try_write(message.data, message.length) == Status::ok)
      in.release();
}
