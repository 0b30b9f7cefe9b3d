"""What a Triton kernel's pointers may point to: torch tensors, and NumPy arrays."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from gputool_core.emulator import ArrayArgument
from gputool_core.emulator.device.parameters import Pointer
from gputool_core.emulator.native.structs import bytes_at
from gputool_core.errors import RuleError
from gputool_core.triton_runs.emulation import current
from gputool_core.triton_runs.footprints import view_edges
from gputool_core.triton_runs.pointers import TensorPointer, check_alignment


class NumpyTensor:
    """A NumPy array, or a view of one, with as much of a tensor's interface as Triton uses.

    A kernel may reach all of the array that owns the memory, and its writes appear in `array`.
    """

    def __init__(self, array: NDArray[Any]) -> None:
        if not isinstance(array, np.ndarray) or not array.dtype.isnative:
            raise RuleError("arguments", "give a NumPy array in this machine's byte order")
        self.array, self.dtype, self.shape = array, array.dtype, array.shape

    def data_ptr(self) -> int:
        return int(self.array.ctypes.data)

    def stride(self, axis: int | None = None) -> int | tuple[int, ...]:
        """In elements."""
        strides = tuple(step // self.dtype.itemsize for step in self.array.strides)
        return strides if axis is None else strides[axis]

    def numel(self) -> int:
        return self.array.size

    # The autotuner's `reset_to_zero` and `restore_value` call these three.
    def zero_(self) -> None:
        self.array[...] = 0

    def clone(self) -> "NumpyTensor":
        return NumpyTensor(self.array.copy())

    def copy_(self, other: "NumpyTensor") -> None:
        self.array[...] = other.array


def pointer_to(tensor: Any, name: str) -> TensorPointer | Pointer | None:
    """Raises RuleError, which is a ValueError as Triton's is, if a kernel cannot reach it."""
    if tensor is None or isinstance(tensor, int):
        return Pointer(tensor) if tensor else None
    if isinstance(tensor, NumpyTensor):
        return _into_array(tensor.array, name)
    if hasattr(tensor, "untyped_storage") and hasattr(tensor.untyped_storage(), "nbytes"):
        from gputool_core.triton_runs.torch_cuda.memory import pointer_into_storage

        return pointer_into_storage(tensor, name)
    if hasattr(tensor, "base"):  # As from `triton.reinterpret`.
        return pointer_to(tensor.base, name)
    if current().emulator.memory.find(address := tensor.data_ptr()):
        return TensorPointer(name, Pointer(address))
    problem = f"`{name}` is a {type(tensor).__name__}, whose size is not known"
    raise RuleError("arguments", f"{problem}; pass a torch tensor or a NumpyTensor")


def _into_array(view: NDArray[Any], name: str) -> TensorPointer:
    owner = view
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    start, end = byte_bounds(owner) if owner.size else (view.ctypes.data,) * 2
    check_alignment(start, view.ctypes.data, name)
    storage = bytes_at(start, end - start, owner)
    if not view.flags.writeable:
        storage.flags.writeable = False
    target = ArrayArgument(storage, view.ctypes.data - start, name=name)
    return TensorPointer(name, target, view_edges(view.shape, view.strides, view.itemsize))
