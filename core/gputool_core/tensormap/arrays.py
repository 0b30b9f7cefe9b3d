"""Describes NumPy arrays to TMA, and finds a view's bytes again when a copy is made."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from gputool_core.quantities import round_up
from gputool_core.tensormap.descriptor import CHUNK_BYTES
from gputool_core.tensormap.dtypes import DATA_TYPES, type_name
from gputool_core.tensormap.findings import TensorMapError, error

if TYPE_CHECKING:
    from numpy.typing import NDArray


class ViewPlace(NamedTuple):
    """Where an array starts within the one that holds its memory."""

    offset: int  # Bytes.
    base_bytes: int


def base_of(array: NDArray[Any]) -> NDArray[Any]:
    """The outermost contiguous array that this is a view of, or the array itself."""
    base, parent = array, array.base
    while parent is not None:
        if getattr(getattr(parent, "flags", None), "forc", False):
            base = parent
        parent = getattr(parent, "base", None)
    return base


def place_of(array: NDArray[Any]) -> ViewPlace:
    base = base_of(array)
    start, base_start = (part.__array_interface__["data"][0] for part in (array, base))
    return ViewPlace(start - base_start, base.nbytes)


def array_fields(
    array: NDArray[Any], dtype: str | None, address: int | None = None
) -> dict[str, Any]:
    """The dtype, dims, strides and address of an array, or of a view with a dense last axis."""
    import numpy as np

    if not isinstance(array, np.ndarray):
        raise _unfit(f"got {type(array).__name__}", "give a NumPy array")
    size = array.itemsize
    if size not in (1, 2, 4, 8) or array.dtype.hasobject or not array.dtype.isnative:
        raise _unfit(
            f"the array's type is {array.dtype}", "use 1, 2, 4 or 8 bytes in native byte order"
        )
    dims, strides = array.shape[::-1], array.strides[::-1]
    named = DATA_TYPES.get(type_name(str(dtype or array.dtype.name)) or "")
    if not dtype:
        dtype = named.name if named and named.bits == 8 * size else f"u{8 * size}"
    elif named and named.is_packed and array.dtype == np.uint8 and dims:
        dims = (dims[0] * 8 // named.bits, *dims[1:])
    elif named and named.bits != 8 * size:
        raise _unfit(
            f"{dtype} has {named.bits} bits and the array's elements have {8 * size}",
            "name a type of the same size, or give packed values as uint8",
        )
    if array.size and dims and array.shape[-1] > 1 and strides[0] != size:
        raise _unfit(
            f"the array's last axis has a stride of {strides[0]} bytes, and TMA needs {size}",
            "describe its transpose, or copy it with np.ascontiguousarray",
        )
    # An allocation is aligned on a GPU too, so a view is as aligned as its offset.
    offset = place_of(array).offset
    # The stride of an axis of size 1 is never used, and NumPy leaves any number there.
    outer = zip(dims[1:], strides[1:], strict=True)
    return {
        "dtype": dtype,
        "address": offset if address is None or offset % CHUNK_BYTES else address,
        "dims": dims,
        "strides": [step if n > 1 else round_up(abs(step), CHUNK_BYTES) for n, step in outer],
    }


def _unfit(message: str, fix: str) -> TensorMapError:
    return TensorMapError([error("array", message, fix)])
