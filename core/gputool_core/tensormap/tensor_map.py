"""A descriptor that the driver would accept, and the ways to build one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from gputool_core.convolution import ConvolutionParams
from gputool_core.swizzle import Swizzle
from gputool_core.tensormap import encoding
from gputool_core.tensormap.arrays import ViewPlace, array_fields, place_of
from gputool_core.tensormap.descriptor import Descriptor
from gputool_core.tensormap.findings import Finding, TensorMapError, error, errors_in
from gputool_core.tensormap.rules import check_descriptor

if TYPE_CHECKING:
    from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True)
class TensorMap(Descriptor):
    """A valid TMA descriptor. Building any other raises TensorMapError with every broken rule."""

    # For a map of a view, so that a copy can be given the whole array too.
    view: ViewPlace | None = field(default=None, compare=False, repr=False)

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
        address: int | None = None,
    ) -> Self:
        """Return a tiled map of an array, or of any view whose last axis is dense.

        `box` and `element_strides` count elements, in NumPy's axis order. `dtype` is TMA's type:
        by default the array's, or the unsigned type of its size if TMA lacks that, as with fp8.
        `address` is by default a view's offset in its array. Raises TensorMapError with every
        broken rule.
        """
        return cls.from_dict(
            array_fields(array, dtype, address)
            | {"box": _reversed(box), "element_strides": _reversed(element_strides)}
            | {"swizzle": swizzle, "oob_fill": oob_fill}
        )._placed(array)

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
        address: int | None = None,
    ) -> Self:
        """Return the im2col map of a convolution's channels-last input: NWC, NHWC or NDHWC.

        A tile has `pixels` rows of `channels` elements. Raises TensorMapError with every broken
        rule, or RuleError if the filter does not fit the image.
        """
        tensor = array_fields(images, dtype, address)
        return cls.from_dict(
            tensor
            | convolution_fields(params, tensor["dims"])
            | {"channels": channels, "pixels": pixels}
            | {"swizzle": swizzle, "oob_fill": oob_fill}
        )._placed(images)

    def _placed(self, array: NDArray[Any]) -> Self:
        place = place_of(array)
        return replace(self, view=place) if place.offset else self


def convolution_fields(params: ConvolutionParams, dims: Sequence[int]) -> dict[str, Any]:
    """The fields that a forward or weight-gradient convolution decides."""
    params.output_shape(dims[-2:0:-1])  # Raises if the filter does not fit.
    return {
        "mode": "im2col",
        "lower": params.lower_corner[::-1],
        "upper": params.upper_corner[::-1],
        "element_strides": (1, *params.stride[::-1], 1),
    }


def _reversed(values: Any) -> Any:
    try:
        return values[::-1]
    except (TypeError, LookupError):
        return values  # Not a list, which the constructor will say.
