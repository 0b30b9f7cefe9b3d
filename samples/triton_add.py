"""Adds two vectors with Triton, and has a bug: the store lacks its mask.

gputool run-triton samples/triton_add.py
"""

import numpy as np
import triton
import triton.language as tl

from gputool_core.triton_runs import NumpyTensor


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    total = tl.load(x + offsets, mask=mask) + tl.load(y + offsets, mask=mask)
    tl.store(out + offsets, total)  # Add `mask=mask`.


x, y, out = np.arange(1000, dtype="f4"), np.ones(1000, "f4"), np.empty(1000, "f4")
add[(triton.cdiv(x.size, 256),)](*map(NumpyTensor, (x, y, out)), x.size, BLOCK=256)
np.testing.assert_array_equal(out, x + y)
