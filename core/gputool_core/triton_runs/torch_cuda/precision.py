"""Operators that keep a sum of 16-bit floats in float32 on a GPU, and round it on the CPU.

Tests use them as references, with tolerances that were set on a GPU.
"""

import warnings
from functools import partial
from typing import Any

import torch
from torch._C import DisableTorchFunction
from torch.utils._pytree import tree_map_only

from gputool_core.triton_runs.patches import Patches
from gputool_core.triton_runs.torch_cuda.operators import Kernel, registered_kernel, runs_on_gpu

_SUM_IN_FLOAT32 = ("_log_softmax", "nll_loss_forward", "nll_loss2d_forward")


def install(patches: Patches) -> None:
    library = torch.library.Library("aten", "IMPL")
    patches.callback(library._destroy)
    with warnings.catch_warnings(action="ignore"):  # That PyTorch's kernels are overridden.
        for name in _SUM_IN_FLOAT32:
            kernel = partial(_in_float32, registered_kernel(f"aten::{name}", "CPU"))
            library.m.impl(name, "CPU", kernel, True)


def _in_float32(kernel: Kernel, keyset: Any, /, *args: Any) -> Any:
    with DisableTorchFunction():
        dtype = args[0].dtype
        if dtype not in (torch.float16, torch.bfloat16) or not runs_on_gpu([args[0]]):
            return kernel(keyset, *args)
        widened = tree_map_only(torch.Tensor, lambda t: t.float() if t.dtype == dtype else t, args)
        return tree_map_only(torch.Tensor, lambda t: t.to(dtype), kernel(keyset, *widened))
