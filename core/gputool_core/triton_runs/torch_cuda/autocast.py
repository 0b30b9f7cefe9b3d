"""`torch.autocast("cuda")`, by CUDA's rules, which are not the CPU's.

The dispatcher reaches an operator's `AutocastCUDA` kernel whenever that key is included for the
thread and autocast is on. PyTorch's own kernels cast only real CUDA tensors, so these replace them.
"""

import warnings
from functools import partial
from typing import Any

import torch
from torch._C import DisableTorchFunction, DispatchKey, DispatchKeySet
from torch.utils._pytree import tree_map_only

from gputool_core.triton_runs.patches import Patches
from gputool_core.triton_runs.torch_cuda.placement import is_on_gpu, tensors_in

KEY = DispatchKey.AutocastCUDA

# The policies of ATen/autocast_mode.h. Any other operator that autocasts does so to float32.
_LOWER_PRECISION = {
    *("addbmm", "addmm", "addmv", "addr", "baddbmm", "bmm", "chain_matmul", "einsum", "linear"),
    *("linalg_multi_dot", "linalg_vecdot", "matmul", "mm", "mv", "prelu"),
}
_LOWER_PRECISION_PARTS = ("conv", "_cell", "attention")
_SUMS_IN_FLOAT32 = {
    *("cumprod", "cumsum", "linalg_matrix_norm", "linalg_vector_norm", "log_softmax", "norm"),
    *("prod", "softmax", "sum"),
}
_WIDEST = {
    *("addcdiv", "addcmul", "atan2", "bilinear", "cross", "dot", "grid_sampler", "index_put"),
    *("scatter_add", "tensordot", "vdot"),
}
_BANNED = "binary_cross_entropy"


def install(patches: Patches) -> None:
    library = torch.library.Library("aten", "IMPL")
    patches.callback(library._destroy)
    with warnings.catch_warnings(action="ignore"):  # That PyTorch's kernels are overridden.
        for name in torch._C._dispatch_get_registrations_for_dispatch_key(KEY.name):
            namespace, _, overload = name.partition("::")
            if namespace == "aten":
                operator = torch._library.utils.lookup_op(name)
                library.m.impl(overload, KEY.name, partial(_autocast, operator), False)


def _autocast(operator: Any, *args: Any, **keywords: Any) -> Any:
    name = operator.overloadpacket.__name__
    with DisableTorchFunction(), torch._C._ExcludeDispatchKeyGuard(DispatchKeySet(KEY)):
        eligible = list(filter(_is_eligible, tensors_in(args)))
        if not eligible:
            return operator(*args, **keywords)
        if name == _BANNED:
            raise RuntimeError(f"{name} is unsafe to autocast; use {name}_with_logits")
        dtype = _dtype(name, eligible)
        if name in _SUMS_IN_FLOAT32:
            has_dtype = any(isinstance(arg, torch.dtype) for arg in (*args, *keywords.values()))
            dtype = args[0].dtype if has_dtype else dtype
        args = tree_map_only(torch.Tensor, lambda t: t.to(dtype) if _is_eligible(t) else t, args)
        return operator(*args, **keywords)


def _is_eligible(tensor: Any) -> bool:
    return tensor.is_floating_point() and tensor.dtype != torch.float64 and is_on_gpu(tensor)


def _dtype(name: str, tensors: list[Any]) -> Any:
    lower = torch.get_autocast_dtype("cuda")
    if name in _WIDEST:
        return lower if all(tensor.dtype == lower for tensor in tensors) else torch.float32
    is_lower = name in _LOWER_PRECISION or any(part in name for part in _LOWER_PRECISION_PARTS)
    return lower if is_lower else torch.float32
