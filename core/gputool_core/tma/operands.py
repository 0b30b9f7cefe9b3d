"""A copy's two arrays, as the flat bytes that kernels take."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from gputool_core.errors import RuleError
from gputool_core.tensormap.arrays import base_of, place_of
from gputool_core.tensormap.tensor_map import TensorMap
from gputool_core.tma.load_kernels import Bytes

_BYTE = np.dtype(np.uint8)


def tensor_bytes_of(tensor_map: TensorMap, tensor: NDArray[Any], written: bool) -> Bytes:
    """The bytes from the tensor's first element on."""
    if isinstance(tensor, np.ndarray) and not tensor.dtype.hasobject:
        flags = tensor.flags
        if flags.writeable or not written:
            if flags.forc:
                flat = np.asarray(tensor).ravel("K").view(_BYTE)
                return flat[_view_start(tensor_map, tensor) :] if tensor_map.view else flat
            if _is_described_by(tensor_map, tensor):
                return _bytes_of_view(tensor_map, np.asarray(tensor))
    raise _unusable("the tensor", tensor, written)


def shared_bytes_of(shared: Bytes, written: bool) -> Bytes:
    if isinstance(shared, np.ndarray) and shared.dtype == _BYTE:
        flags = shared.flags
        if flags.c_contiguous and (flags.writeable or not written):
            plain = type(shared) is np.ndarray and shared.ndim == 1
            return shared if plain else np.asarray(shared).ravel()
    raise _unusable("shared", shared, written)


def _is_described_by(tensor_map: TensorMap, array: NDArray[Any]) -> bool:
    if array.shape[-2::-1] != tensor_map.dims[1:] or not array.ndim:
        return False
    wanted = (array.itemsize, *tensor_map.strides)
    axes = zip(array.shape[::-1], array.strides[::-1], wanted, strict=True)
    is_as_wide = array.shape[-1] * array.itemsize == tensor_map.tensor_row_bytes
    return is_as_wide and all(size == 1 or stride == ours for size, stride, ours in axes)


def _bytes_of_view(tensor_map: TensorMap, view: NDArray[Any]) -> Bytes:
    """As far as its base goes, since a store may overrun the view's last row."""
    base = np.asarray(base_of(view))
    if base.flags.forc and base.flags.writeable == view.flags.writeable:
        return base.ravel("K").view(_BYTE)[place_of(view).offset :]
    return as_strided(view.view(_BYTE), (tensor_map.tensor_bytes,), (1,))


def _view_start(tensor_map: TensorMap, array: NDArray[Any]) -> int:
    """Where the view that the map was made of starts in a contiguous array."""
    view, spare = tensor_map.view, array.nbytes - tensor_map.tensor_bytes
    if view is None or spare <= 0:
        return 0
    if array.nbytes == view.base_bytes:  # The whole array, or another like it.
        return view.offset
    own = place_of(array)
    if own.base_bytes == view.base_bytes and 0 <= view.offset - own.offset <= spare:
        return view.offset - own.offset
    if tensor_map.tensor_bytes == tensor_map.dense_bytes:  # Any other array of its layout will do.
        return 0
    raise RuleError(
        "array",
        f"the map describes a view {view.offset} bytes into an array of {view.base_bytes}, and "
        "the tensor is neither; give the view itself",
    )


def _unusable(name: str, array: Any, written: bool) -> RuleError:
    if not isinstance(array, np.ndarray):
        problem = f"is a {type(array).__name__}; give a NumPy array"
    elif name == "shared" and array.dtype != np.uint8:
        problem = f"has type {array.dtype}; give a uint8 array, such as .view(np.uint8)"
    elif written and not array.flags.writeable:
        problem = "is read-only; give an array that can be written"
    elif array.dtype.hasobject:
        problem = "holds Python objects; give an array of numbers"
    elif name == "shared":
        problem = "is not contiguous; give an array that is"
    else:
        problem = "is not contiguous, and its shape or strides are not the map's; use for_array"
    return RuleError("array", f"{name} {problem}")
