"""Where each tensor's memory is said to be, and where the call that is in progress runs."""

import os
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from typing import Any

import torch
from torch._C import DisableTorchFunction, _functorch
from torch._subclasses import FakeTensor
from torch.utils.weak import WeakIdKeyDictionary

from gputool_core.triton_runs.emulation import current


class Place(Enum):
    HOST = auto()
    PINNED = auto()  # On the host, and kernels can reach it.
    GPU = auto()


class _Call(threading.local):
    """A tensor with no mark, such as a gradient that C++ made, is where the call around it runs."""

    place: Place | None = None
    is_compiled: bool = False


class _Usage:
    """The bytes that tensors hold on the GPU."""

    allocated = peak = 0

    def add(self, size: int) -> None:
        self.allocated += size
        self.peak = max(self.peak, self.allocated)

    def reset_peak(self) -> None:
        self.peak = self.allocated


call, usage = _Call(), _Usage()
_places = WeakIdKeyDictionary()
_first_user: int | None = None  # The id of the process that first put a tensor on the GPU.


@contextmanager
def running_on(place: Place | None) -> Iterator[None]:
    outer, call.place = call.place, place
    try:
        yield
    finally:
        call.place = outer


def in_compiled_graph() -> bool:
    """There, `cpu` stands for `cuda`, and what a GPU would copy to itself is not copied."""
    node = torch._C._current_autograd_node()
    return call.is_compiled or bool(node and node.name() == "CompiledFunctionBackward")


def memory_of(tensor: Any) -> Any:
    """What views of a tensor share: its storage, or the tensor itself if it is sparse or nested."""
    with DisableTorchFunction():
        while _functorch.is_functorch_wrapped_tensor(tensor):
            tensor = _functorch.get_unwrapped(tensor)
        return tensor.untyped_storage() if torch._C._has_storage(tensor) else tensor


def place_of(tensor: Any) -> Place | None:
    """None if no call has shown where it is."""
    if call.place is Place.GPU and isinstance(tensor, FakeTensor):  # It stands for an argument.
        return Place.GPU
    return _places.get(memory_of(tensor))  # type: ignore[no-any-return]


def is_on_gpu(tensor: Any) -> bool:
    with DisableTorchFunction():
        return (place_of(tensor) or call.place) is Place.GPU and tensor.is_cpu


def place_of_storage(storage: Any) -> Place | None:
    return _places.get(storage, call.place)  # type: ignore[no-any-return]


def is_gpu_storage(storage: Any) -> bool:
    return _places.get(storage) is Place.GPU


def mark_memory(memory: Any, place: Place) -> None:
    if place is Place.GPU:
        start_cuda()
        if isinstance(memory, torch.UntypedStorage):
            usage.add(memory.nbytes())
            weakref.finalize(memory, usage.add, -memory.nbytes()).atexit = False
    _places[memory] = place


def mark(tensors: Iterable[Any], place: Place) -> None:
    """Those that have a mark keep it. One on `meta`, or on a real GPU, gets none."""
    with DisableTorchFunction():
        for tensor in tensors:
            if (memory := memory_of(tensor)) not in _places and tensor.is_cpu:
                mark_memory(memory, place)


def start_cuda() -> None:
    global _first_user
    _first_user = _first_user or os.getpid()
    if _first_user != os.getpid():
        raise RuntimeError(
            "Cannot re-initialize CUDA in forked subprocess. To use CUDA with multiprocessing, "
            "use the 'spawn' start method"
        )
    current().uses_cuda = True


def tensors_in(values: Iterable[Any]) -> list[Any]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += tensors_in(value)
    return found


def moved(tensor: Any, place: Place) -> Any:
    """A copy in another place. Its gradient is copied back."""
    source = place_of(tensor) or Place.HOST
    with DisableTorchFunction(), running_on(Place.HOST):
        copy = tensor.clone()
        mark([copy], place)
        if copy.grad_fn:
            copy.grad_fn.register_hook(
                lambda grads, _: tuple(g if g is None else moved(g, source) for g in grads)
            )
    return copy
