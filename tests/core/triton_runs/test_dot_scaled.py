"""`tl.dot_scaled`, which Triton makes a block-scaled MMA on Blackwell, against NumPy."""

import numpy as np
import pytest
import triton
import triton.language as tl

from gputool_core.triton_runs import NumpyTensor, emulate_triton
from support.tensor_cores import FLOATS, encode, random_values

SIZE, DEPTH = 128, 128


@triton.jit
def scaled_matmul(
    a,
    a_scales,
    b,
    b_scales,
    c,
    A_FORMAT: tl.constexpr,
    B_FORMAT: tl.constexpr,
    A_BYTES: tl.constexpr,
    B_BYTES: tl.constexpr,
    SCALES: tl.constexpr,
):
    index = tl.arange(0, 128)
    left = tl.load(a + index[:, None] * A_BYTES + tl.arange(0, A_BYTES))
    right = tl.load(b + tl.arange(0, B_BYTES)[:, None] * 128 + index)
    factors = index[:, None] * SCALES + tl.arange(0, SCALES)
    of_a, of_b = tl.load(a_scales + factors), tl.load(b_scales + factors)
    if SCALES == 8:
        of_a, of_b = of_a.to(tl.float8e4nv, bitcast=True), of_b.to(tl.float8e4nv, bitcast=True)
    product = tl.dot_scaled(left, of_a, A_FORMAT, right, of_b, B_FORMAT)
    tl.store(c + index[:, None] * 128 + index, product)


def operand(chance, name, scale_type):
    """Its bytes and those of its scales, each indexed [M or N, K], and its scaled values."""
    block = 16 if scale_type == "ue4m3" else 32
    values = random_values(chance, name, (SIZE, DEPTH))
    factors = chance.choice([1, 2, 4], (SIZE, DEPTH // block)) * 2.0 ** (-3 if block == 16 else -20)
    codes = encode(values, name).astype(np.uint8)
    codes = codes[:, ::2] | codes[:, 1::2] << 4 if name == "e2m1" else codes
    scales = factors.astype(FLOATS[scale_type]).view(np.uint8)
    return codes, scales, values * factors.repeat(block, axis=1)


@pytest.mark.parametrize(
    "case",
    [
        "sm_120 e4m3 e5m2 ue8m0",
        "sm_120 e2m1 e2m1 ue8m0",
        "sm_120 e2m1 e2m1 ue4m3",
        "sm_100 e2m1 e2m1 ue8m0",
    ],
)
def test_dot_scaled_gives_numpys_product(case):
    (arch, a_format, b_format, scale_type), chance = case.split(), np.random.default_rng(0)
    a, a_scales, left = operand(chance, a_format, scale_type)
    b, b_scales, right = operand(chance, b_format, scale_type)
    c = np.zeros((SIZE, SIZE), np.float32)
    tensors = map(NumpyTensor, (a, a_scales, b.T.copy(), b_scales, c))
    with emulate_triton(arch) as emulation:
        sizes = a.shape[1], b.shape[1], a_scales.shape[1]
        compiled = scaled_matmul[(1,)](*tensors, a_format, b_format, *sizes)
    assert "block_scale" in compiled.asm["ptx"]
    assert emulation.launches[0].result.passed
    np.testing.assert_array_equal(c, left @ right.T)
