"""A descriptor that the driver would accept, and the ways to build one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from gputool_core.convolution import ConvolutionParams
from gputool_core.quantities import round_up
from gputool_core.swizzle import Swizzle
from gputool_core.tensormap import encoding
from gputool_core.tensormap.descriptor import CHUNK_BYTES, Descriptor
from gputool_core.tensormap.dtypes import DATA_TYPES, type_name
from gputool_core.tensormap.findings import Finding, TensorMapError, error, errors_in
from gputool_core.tensormap.rules import check_descriptor

if TYPE_CHECKING:
    from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True)
class TensorMap(Descriptor):
    """A valid TMA descriptor. Building any other raises TensorMapError with every broken rule."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if broken := errors_in(check_descriptor(self)):
            raise TensorMapError(broken)

    @property
    def warnings(self) -> tuple[Finding, ...]:
        """The documented rules that this map breaks and the driver does not enforce."""
        return tuple(check_descriptor(self))

    def encode(self) -> bytes:
        """The 128 bytes that the driver would write."""
        return encoding.encode(self)

    @classmethod
    def decode(cls, raw: bytes) -> Self:
        """Read the 128 bytes, or their first 64."""
        try:
            raw = bytes(memoryview(raw))
        except TypeError:
            problem = error("encoding", f"got {type(raw).__name__}", "give the bytes")
            raise TensorMapError([problem]) from None
        return cls.from_dict(encoding.decode(raw))

    @classmethod
    def for_array(
        cls,
        array: NDArray[Any],
        box: Sequence[int],
        swizzle: str | Swizzle = "none",
        *,
        dtype: str | None = None,
        element_strides: Sequence[int] = (),
        oob_fill: str = "zero",
        address: int = 0,
    ) -> Self:
        """Return a tiled map of an array, or of a view with padded rows.

        `box` and `element_strides` count elements, in NumPy's axis order. `dtype` is TMA's type:
        by default the array's, or the unsigned type of its size if TMA lacks that, as with fp8.
        Raises TensorMapError with every broken rule.
        """
        return cls.from_dict(
            array_fields(array, dtype)
            | {"box": _reversed(box), "element_strides": _reversed(element_strides)}
            | {"swizzle": swizzle, "oob_fill": oob_fill, "address": address}
        )

    @classmethod
    def for_convolution(
        cls,
        images: NDArray[Any],
        params: ConvolutionParams,
        *,
        channels: int,
        pixels: int,
        swizzle: str | Swizzle = "none",
        dtype: str | None = None,
        oob_fill: str = "zero",
        address: int = 0,
    ) -> Self:
        """Return the im2col map of a convolution's channels-last input: NWC, NHWC or NDHWC.

        A tile has `pixels` rows of `channels` elements. Raises TensorMapError with every broken
        rule, or RuleError if the filter does not fit the image.
        """
        tensor = array_fields(images, dtype)
        return cls.from_dict(
            tensor
            | convolution_fields(params, tensor["dims"])
            | {"channels": channels, "pixels": pixels}
            | {"swizzle": swizzle, "oob_fill": oob_fill, "address": address}
        )


def convolution_fields(params: ConvolutionParams, dims: Sequence[int]) -> dict[str, Any]:
    """The fields that a forward or weight-gradient convolution decides."""
    params.output_shape(dims[-2:0:-1])  # Raises if the filter does not fit.
    return {
        "mode": "im2col",
        "lower": params.lower_corner[::-1],
        "upper": params.upper_corner[::-1],
        "element_strides": (1, *params.stride[::-1], 1),
    }


def array_fields(array: NDArray[Any], dtype: str | None) -> dict[str, Any]:
    """The dtype, dims and strides of an array, or of a view with padded rows."""
    import numpy as np

    if not isinstance(array, np.ndarray):
        raise _unfit(f"got {type(array).__name__}", "give a NumPy array")
    size = array.itemsize
    if size not in (1, 2, 4, 8) or array.dtype.hasobject or not array.dtype.isnative:
        raise _unfit(
            f"the array's type is {array.dtype}", "use 1, 2, 4 or 8 bytes in native byte order"
        )
    dtype = dtype or type_name(array.dtype.name) or f"u{8 * size}"
    named = DATA_TYPES.get(type_name(str(dtype)) or "")
    if named and named.bits != 8 * size:
        raise _unfit(
            f"{dtype} has {named.bits} bits and the array's elements have {8 * size}",
            "name a type of the same size",
        )
    dims, strides = array.shape[::-1], array.strides[::-1]
    if array.size and dims and dims[0] > 1 and strides[0] != size:
        raise _unfit(
            f"the array's last axis has a stride of {strides[0]} bytes, and TMA needs {size}",
            "describe its transpose, or copy it with np.ascontiguousarray",
        )
    # The stride of an axis of size 1 is never used, and NumPy leaves any number there.
    outer = zip(dims[1:], strides[1:], strict=True)
    return {
        "dtype": dtype,
        "dims": dims,
        "strides": [step if n > 1 else round_up(abs(step), CHUNK_BYTES) for n, step in outer],
    }


def _reversed(values: Any) -> Any:
    try:
        return values[::-1]
    except (TypeError, LookupError):
        return values  # Not a list, which the constructor will say.


def _unfit(message: str, fix: str) -> TensorMapError:
    return TensorMapError([error("array", message, fix)])
