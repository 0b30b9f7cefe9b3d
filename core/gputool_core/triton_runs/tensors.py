"""What a Triton kernel's pointers may point to: torch tensors, and NumPy arrays."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from gputool_core.emulator import ArrayArgument
from gputool_core.emulator.native.structs import bytes_at
from gputool_core.errors import RuleError

_ALIGNMENT = 16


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


def pointer_to(tensor: Any, name: str) -> ArrayArgument | int | None:
    """The tensor's first element, within all of its storage."""
    if tensor is None or isinstance(tensor, int | ArrayArgument):
        return tensor
    if isinstance(tensor, NumpyTensor):
        owner = tensor.array
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        start, end = byte_bounds(owner) if owner.size else (tensor.data_ptr(),) * 2
        storage = bytes_at(start, end - start)
        if not tensor.array.flags.writeable:
            storage.flags.writeable = False
    elif hasattr(tensor, "untyped_storage"):
        from gputool_core.triton_runs.torch_cuda.placement import check_reachable

        check_reachable(tensor.untyped_storage(), name)
        start, size = tensor.untyped_storage().data_ptr(), tensor.untyped_storage().nbytes()
        storage = bytes_at(start, size) if size else np.empty(0, np.uint8)
    elif hasattr(tensor, "base"):  # As from `triton.reinterpret`.
        return pointer_to(tensor.base, name)
    else:
        problem = f"`{name}` is a {type(tensor).__name__}, whose size is not known"
        raise RuleError("arguments", f"{problem}; pass a torch tensor or a NumpyTensor")
    if start % _ALIGNMENT and not tensor.data_ptr() % _ALIGNMENT:
        # Triton relies on the view's alignment, and the emulator aligns the storage, as a GPU does.
        raise RuleError("arguments", f"the storage of `{name}` is not aligned; pass a copy")
    # An empty torch view has a null pointer.
    return ArrayArgument(storage, (tensor.data_ptr() or start) - start, name=name)
