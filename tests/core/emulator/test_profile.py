"""The profile's counts are those of the bank model, and of a plain count of sectors."""

import numpy as np
import pytest

from gputool_core.emulator import run_kernel
from gputool_core.stage import bank_conflicts
from support.cuda_kernels import line_of, ptx_of

SOURCE = """
extern "C" __global__ void k(const int* index, const T* from, T* to) {
  __shared__ T tile[256];
  int i = index[threadIdx.x];
  for (int n = threadIdx.x; n < 256; n += 32) tile[n] = T{(short)n};
  __syncthreads();
  if (i < 0) return;
  to[threadIdx.x] = tile[i];
  to[32 + threadIdx.x] = from[i];
}
"""


@pytest.mark.parametrize(("kind", "width"), [("short", 2), ("int", 4), ("int2", 8), ("int4", 16)])
def test_random_accesses_cost_what_the_models_say(kind, width):
    ptx, draw = ptx_of(f"using T = {kind};{SOURCE}"), np.random.default_rng(width)
    for _ in range(100):
        step, repeat = draw.choice([1, 2, 8, 33]), draw.choice([1, 2, 4])
        index = np.int32(np.arange(32) // repeat * step % 256)
        index[draw.random(32) < draw.choice([0, 0.2, 1])] = draw.integers(0, 256)
        index[1:][draw.random(31) < draw.choice([0, 0.5])] = -1
        args = [index, *np.zeros((2, 256 * width), np.uint8)]
        lines = run_kernel(ptx, grid=1, block=32, args=args, profile=True).lines
        by_line = {line.location.line: line for line in lines}
        addresses = [int(i) * width if i >= 0 else None for i in index]
        wanted = bank_conflicts(addresses, width)
        assert by_line[line_of(SOURCE, "tile[i]")].wavefronts == wanted.wavefronts
        read, stored = index[index >= 0], np.flatnonzero(index >= 0)
        sectors = sum(len(set(elements * width // 32)) for elements in (read, stored))
        assert by_line[line_of(SOURCE, "from[i]")].sectors == sectors
