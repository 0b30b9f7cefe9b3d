"""The problems that the bench stages, each as a GEMM of two operands."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from gputool_core.convolution import ConvolutionParams, Phase
from gputool_core.errors import RuleError
from gputool_core.pipeline.feed import Window
from gputool_core.quantities import round_up, shape_text
from gputool_core.tensormap.descriptor import CHUNK_BYTES

_LONGEST_REACH = 2**20  # Keeps every coordinate of the walk far inside 64 bits.


class Operand(NamedTuple):
    shape: tuple[int, ...]  # As stored, outermost first.
    matrix_layout: str
    window: Window | None = None

    def padded_shape(self, element_bytes: int) -> tuple[int, ...]:
        """As allocated: TMA and vector copies both need rows that start on 16 bytes."""
        return (*self.shape[:-1], round_up(self.shape[-1], CHUNK_BYTES // element_bytes))


@dataclass(frozen=True, slots=True)
class Gemm:
    """An M x K matrix times the transpose of an N x K one: both run along K."""

    m: int
    n: int
    k: int

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.m, self.n, self.k

    @property
    def operands(self) -> tuple[Operand, Operand]:
        return Operand((self.m, self.k), "row"), Operand((self.n, self.k), "col")

    @property
    def phases(self) -> "list[tuple[Phase, Convolution]]":
        return []

    def halved(self) -> "Gemm":
        return Gemm(*_halve_largest(self.sizes))

    def __str__(self) -> str:
        return f"gemm {shape_text(self.sizes)}"

    @property
    def options(self) -> dict[str, object]:
        return {"gemm": shape_text(self.sizes)}


@dataclass(frozen=True, slots=True)
class Convolution:
    images: tuple[int, ...]  # N, the spatial sizes, C.
    filters: int
    params: ConvolutionParams
    operation: str = "forward"

    def __post_init__(self) -> None:
        for name in ("stride", "padding", "padding_after", "dilation"):
            if (reach := max(map(abs, getattr(self.params, name) or [0]))) > _LONGEST_REACH:
                raise RuleError("convolution", f"{name} is {reach}; use at most {_LONGEST_REACH}")

    @property
    def outputs(self) -> tuple[int, ...]:
        return (self.images[0], *self.params.output_shape(self.images[1:-1]), self.filters)

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The GEMM's M, N and K, without padded channels."""
        taps, channels = math.prod(self.params.kernel_size), self.images[-1]
        if self.operation == "data-grad":
            return math.prod(self.images[:-1]), channels, taps * self.filters
        pixels = math.prod(self.outputs[:-1])
        if self.operation == "weight-grad":
            return self.filters, taps * channels, pixels
        return pixels, self.filters, taps * channels

    @property
    def operands(self) -> tuple[Operand, Operand]:
        window = None if self._has_phases else Window.for_operation(self.params, self.operation)
        taps, channels = self.params.kernel_size, self.images[-1]
        if self.operation == "data-grad":
            transposed_filters = Operand((channels, *taps, self.filters), "col")
            return Operand(self.outputs, "row", window), transposed_filters
        images = Operand(self.images, "row", window)
        if self.operation == "weight-grad":
            return Operand((math.prod(self.outputs[:-1]), self.filters), "col"), images
        return images, Operand((self.filters, *taps, channels), "col")

    @property
    def _has_phases(self) -> bool:
        return self.operation == "data-grad" and max(self.params.stride) > 1

    @property
    def phases(self) -> "list[tuple[Phase, Convolution]]":
        """The problems of stride 1 into which a strided data gradient splits; else none."""
        if not self._has_phases:
            return []
        batch, *sides, channels = self.images
        parts = []
        for phase in self.params.data_gradient_phases(sides):
            pixels = (len(range(n)[chosen]) for n, chosen in zip(sides, phase.pixels, strict=True))
            images = (batch, *pixels, channels)
            parts.append((phase, replace(self, images=images, params=phase.params)))
        if not parts:
            raise RuleError("convolution", "the filter meets only padding, so the gradient is zero")
        return parts

    def halved(self) -> "Convolution":
        """A smaller batch if there can be one, as that leaves the kernel's design alone."""
        if self.images[0] > 1:
            return replace(self, images=((self.images[0] + 1) // 2, *self.images[1:]))
        *images, filters = _halve_largest((*self.images, self.filters))
        return replace(self, images=tuple(images), filters=filters)

    def __str__(self) -> str:
        plain = {"conv_stride": "1", "padding": "0", "dilation": "1", "pass": "forward"}
        shown = ((name, value) for name, value in self.options.items() if plain.get(name) != value)
        return ", ".join(f"{name.removeprefix('conv_')} {value}" for name, value in shown)

    @property
    def options(self) -> dict[str, object]:
        params = self.params
        ends = zip(params.padding, params.padding_after or params.padding, strict=True)
        padding = [before if before == after else f"{before}:{after}" for before, after in ends]
        return {
            "conv": shape_text(self.images),
            "filter": shape_text((self.filters, *params.kernel_size)),
            "conv_stride": _per_axis(params.stride),
            "padding": _per_axis(padding),
            "dilation": _per_axis(params.dilation),
            "pass": self.operation,
        }


Workload = Gemm | Convolution

DEFAULT_WORKLOADS = (
    Gemm(1024, 1024, 1024),
    Convolution((8, 56, 56, 64), 64, ConvolutionParams((3, 3), padding=1)),  # ResNet-50's conv2.
)


def _halve_largest(sizes: tuple[int, ...]) -> list[int]:
    largest = sizes.index(max(sizes))
    return [(size + 1) // 2 if axis == largest else size for axis, size in enumerate(sizes)]


def _per_axis(values: Sequence[object]) -> str:
    return "x".join(map(str, values[:1] if len(set(values)) == 1 else values))
