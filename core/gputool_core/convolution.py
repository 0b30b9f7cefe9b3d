"""A convolution's geometry, and the im2col corners that follow from it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gputool_core.errors import RuleError
from gputool_core.quantities import checked_integers

__all__ = ["ConvolutionParams"]

PerAxis = int | Sequence[int]


@dataclass(frozen=True, slots=True, init=False)
class ConvolutionParams:
    """A 1D, 2D or 3D convolution. Tuples run outermost first, (D, H, W), as PyTorch's do.

    `kernel_size` sets the number of axes; one number for any other field serves every axis.
    """

    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]

    def __init__(
        self, kernel_size: PerAxis, stride: PerAxis = 1, padding: PerAxis = 0, dilation: PerAxis = 1
    ) -> None:
        axes = len(_integers("kernel_size", kernel_size))
        if not 1 <= axes <= 3:
            raise RuleError("convolution", f"the filter has {axes} axes; use 1 to 3")
        given = (kernel_size, stride, padding, dilation)
        for name, value in zip(self.__dataclass_fields__, given, strict=True):
            values = _integers(name, value)
            if len(values) not in (1, axes):
                raise RuleError(
                    "convolution", f"{name} has {len(values)} entries; the filter has {axes} axes"
                )
            if name != "padding" and min(values) < 1:  # Negative padding crops.
                raise RuleError("convolution", f"{name} is {min(values)}; use at least 1")
            object.__setattr__(self, name, values * (axes // len(values)))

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
        axes = zip(self.padding, self.kernel_size, self.dilation, strict=True)
        return tuple(padding - (taps - 1) * dilation for padding, taps, dilation in axes)

    def output_shape(self, image_shape: Sequence[int]) -> tuple[int, ...]:
        """The output's spatial sizes, given the input's."""
        if len(image_shape) != self.dimensionality:
            raise RuleError(
                "convolution",
                f"the image has {len(image_shape)} spatial axes and the filter has "
                f"{self.dimensionality}; give the filter one size per spatial axis",
            )
        axes = zip(image_shape, self.lower_corner, self.upper_corner, self.stride, strict=True)
        shape = []
        for size, lower, upper, stride in axes:
            if size + upper - lower < 1:
                raise RuleError(
                    "convolution",
                    f"the filter spans {1 - upper - lower} pixels, but the padded image has only "
                    f"{size - 2 * lower}; use a smaller filter or more padding",
                )
            shape.append((size + upper - lower - 1) // stride + 1)
        return tuple(shape)


def _integers(name: str, value: PerAxis) -> tuple[int, ...]:
    return checked_integers(name, value if isinstance(value, Iterable) else [value], "convolution")
