"""What the tests of torch's `cuda` device share."""

import torch
import triton

from support.triton_kernels import scale


def scaled(x, factor):
    """`x * factor`, by a Triton kernel."""
    assert x.is_cuda
    y = torch.empty(x.shape, dtype=x.dtype, device="cuda")
    scale[(triton.cdiv(x.numel(), 128),)](x.contiguous(), y, x.numel(), factor)
    return y


def ones(*shape, **keywords):
    return torch.ones(shape or 128, device="cuda", **keywords)
