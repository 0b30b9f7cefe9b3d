"""Which of PyTorch's operators make the host wait for the current stream.

That orders all later work after it. In doubt a call waits, which can hide a race but invent none.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from torch._C import DisableTorchFunction

from gputool_core.triton_runs.torch_cuda.placement import Place, is_on_gpu, running_on, tensors_in

GIVES_A_VALUE = {
    *("item", "tolist", "equal", "allclose", "is_nonzero", "__contains__", "__format__"),
    *("__bool__", "__complex__", "__float__", "__index__", "__int__"),
}
# They copy from the host, or wait to learn the size of the result or whether there was an error.
_WAITS = re.compile(
    r"^(new_)?tensor$|nonzero$|argwhere|unique|masked_select|bincount|repeat_interleave|one_hot"
    r"|^linalg_(?!(vector_|matrix_)?norm|vecdot|cross|matmul)|^(inverse|cholesky|svd|histc|isin)$"
)
# A tensor among their arguments may stand for a number, which the host must read.
_TAKES_SIZES = re.compile(
    r"^(new_)?(empty|zeros|ones|full|randn?|randint|randperm|arange|eye)$"
    r"|^(view|reshape|expand|repeat|narrow|select|split|chunk|topk|pad|roll)$"
)


def makes_host_wait(
    name: str, args: Sequence[Any], keywords: Mapping[str, Any], place: Place
) -> bool:
    """For an operator that uses the GPU. `place` is that of its result."""
    tensors = tensors_in([*args, *keywords.values()])
    if name in ("__getitem__", "__setitem__"):
        return not (_is_basic_index(args[1]) and all(map(is_on_gpu, tensors)))
    if name == "where":
        return len(args) + len(keywords) == 1  # As `nonzero`.
    if _TAKES_SIZES.search(name):
        with DisableTorchFunction():
            return any(not tensor.dim() and not tensor.is_floating_point() for tensor in tensors)
    if name in GIVES_A_VALUE or _WAITS.search(name):
        return True
    is_copy = not all(map(is_on_gpu, tensors)) if name == "copy_" else place is not Place.GPU
    return is_copy and not is_non_blocking(args, keywords)


def is_non_blocking(args: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    """Of `to`, `cuda` or `copy_`."""
    flags = [arg for arg in args if isinstance(arg, bool)]
    return bool(flags[0] if flags else keywords.get("non_blocking"))


def assigned_part(tensor: Any, index: Any) -> Any:
    """The view that `tensor[index] = ...` writes. None if the index has tensors or lists."""
    if not _is_basic_index(index):
        return None
    with DisableTorchFunction(), running_on(Place.HOST):
        return tensor.detach()[index]


def _is_basic_index(index: Any) -> bool:
    if isinstance(index, slice):
        return not tensors_in([index.start, index.stop, index.step])
    if isinstance(index, tuple):
        return all(not isinstance(item, tuple) and _is_basic_index(item) for item in index)
    return index is None or index is ... or type(index) is int
