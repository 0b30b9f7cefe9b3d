"""A convolution's geometry, and the im2col corners that follow from it."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gputool_core.errors import RuleError
from gputool_core.quantities import checked_integers

__all__ = ["ConvolutionParams", "Phase"]

PerAxis = int | Sequence[int]


@dataclass(frozen=True, slots=True, init=False)
class ConvolutionParams:
    """A 1D, 2D or 3D convolution. Tuples run outermost first, (D, H, W), as PyTorch's do.

    `kernel_size` sets the number of axes; one number for any other field serves every axis.
    `padding` is the pixels at both ends of an axis, unless `padding_after` gives the far end's.
    Raises RuleError for a size, stride or dilation below 1, or a tuple of another length.
    """

    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    padding_after: tuple[int, ...] | None  # None where it equals `padding`.

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        *,
        padding_after: PerAxis | None = None,
    ) -> None:
        axes = len(_integers("kernel_size", kernel_size))
        if not 1 <= axes <= 3:
            raise RuleError("convolution", f"the filter has {axes} axes; use 1 to 3")
        after = padding if padding_after is None else padding_after
        given = (kernel_size, stride, padding, dilation, after)
        for name, value in zip(self.__dataclass_fields__, given, strict=True):
            values = _integers(name, value)
            if len(values) not in (1, axes):
                raise RuleError(
                    "convolution", f"{name} has {len(values)} entries; the filter has {axes} axes"
                )
            if not name.startswith("padding") and min(values) < 1:  # Negative padding crops.
                raise RuleError("convolution", f"{name} is {min(values)}; use at least 1")
            object.__setattr__(self, name, values * (axes // len(values)))
        if self.padding_after == self.padding:
            object.__setattr__(self, "padding_after", None)

    @property
    def dimensionality(self) -> int:
        return len(self.kernel_size)

    @property
    def lower_corner(self) -> tuple[int, ...]:
        """Where the filter's first tap starts, counted from the image's first pixel."""
        return tuple(-padding for padding in self.padding)

    @property
    def upper_corner(self) -> tuple[int, ...]:
        """How far the filter's first tap may go, counted from the image's last pixel."""
        axes = zip(self.padding_after or self.padding, self.kernel_size, self.dilation, strict=True)
        return tuple(padding - (taps - 1) * dilation for padding, taps, dilation in axes)

    def output_shape(self, image_shape: Sequence[int]) -> tuple[int, ...]:
        """The output's spatial sizes, given the input's."""
        if len(image_shape) != self.dimensionality:
            raise RuleError(
                "convolution",
                f"the image has {len(image_shape)} spatial axes and the filter has "
                f"{self.dimensionality}; give the filter one size per spatial axis",
            )
        shape = []
        for axis, size in enumerate(image_shape):
            padded = size + self.padding[axis] + (self.padding_after or self.padding)[axis]
            span = (self.kernel_size[axis] - 1) * self.dilation[axis] + 1
            if padded < span:
                raise RuleError(
                    "convolution",
                    f"the filter spans {span} pixels, but the padded image has only {padded}; "
                    "use a smaller filter or more padding",
                )
            shape.append((padded - span) // self.stride[axis] + 1)
        return tuple(shape)

    def data_gradient_phases(self, image_shape: Sequence[int]) -> list["Phase"]:
        """Split a strided data gradient into ones of stride 1, given the input's spatial sizes.

        Input pixels that are a whole number of strides apart meet the same taps. Those that are in
        no phase meet none, and their gradient is zero.
        """
        outputs = self.output_shape(image_shape)
        by_axis = map(self._axis_phases, range(len(outputs)), image_shape, outputs)
        phases = []
        for axes in itertools.product(*by_axis):
            pixels, taps, kernel_size, before, dilation, after = zip(*axes, strict=True)
            params = ConvolutionParams(kernel_size, 1, before, dilation, padding_after=after)
            phases.append(Phase(pixels, taps, params))
        return phases

    def _axis_phases(
        self, axis: int, size: int, outputs: int
    ) -> Iterator[tuple[slice, slice, int, int, int, int]]:
        """Input `i` meets tap `t` at output `(i + padding - t * dilation) / stride`, if whole."""
        stride, dilation, padding = self.stride[axis], self.dilation[axis], self.padding[axis]
        common = math.gcd(stride, dilation)
        tap_step, gap = stride // common, dilation // common
        for first_tap in range(min(self.kernel_size[axis], tap_step)):
            shift, first_pixel = divmod(first_tap * dilation - padding, stride)
            taps = len(range(first_tap, self.kernel_size[axis], tap_step))
            if pixels := len(range(first_pixel, size, stride)):
                after = outputs - pixels + shift + gap * (taps - 1)  # So that the outputs stay.
                chosen = slice(first_pixel, None, stride), slice(first_tap, None, tap_step)
                yield (*chosen, taps, -shift, gap, after)


class Phase(NamedTuple):
    """The data gradient of `images[:, *pixels]`, by `params` and `filters[:, *taps]`."""

    pixels: tuple[slice, ...]
    taps: tuple[slice, ...]
    params: ConvolutionParams  # Of stride 1.


def _integers(name: str, value: PerAxis) -> tuple[int, ...]:
    return checked_integers(name, value if isinstance(value, Iterable) else [value], "convolution")
