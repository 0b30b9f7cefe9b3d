"""Keeps a storage on the GPU through `torch.save`, `pickle` and `multiprocessing`."""

from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any
from unittest.mock import patch

import torch
from torch.multiprocessing.reductions import reduce_storage

from gputool_core.triton_runs.patches import Patches
from gputool_core.triton_runs.torch_cuda.devices import CUDA, check_gpu
from gputool_core.triton_runs.torch_cuda.placement import Place, is_gpu_storage, mark_memory


def install(patches: Patches) -> None:
    patches.replace(torch.serialization, _package_registry=[*torch.serialization._package_registry])
    torch.serialization.register_package(1, _location, _restore)
    reducers = ForkingPickler._extra_reducers  # type: ignore[attr-defined]
    patches.enter_context(patch.dict(reducers, {torch.UntypedStorage: _share}))


def _location(storage: Any) -> str | None:
    return str(CUDA) if is_gpu_storage(storage) else None


def _restore(storage: Any, location: str) -> Any:
    if not location.startswith("cuda"):
        return None
    check_gpu(location)
    if not is_gpu_storage(storage):
        mark_memory(storage, Place.GPU)
    return storage


def _share(storage: Any) -> Any:
    """Both processes see the same memory, as with CUDA's IPC."""
    reduced = reduce_storage(storage)
    return (_open_shared, reduced) if is_gpu_storage(storage) else reduced


def _open_shared(rebuild: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    return _restore(rebuild(*args), str(CUDA))
