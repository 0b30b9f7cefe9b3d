"""Which copies bring a part of a GEMM operand to a stage.

An operand is a matrix of lines. A line is a matrix's row as stored, one filter, or the window of
one pixel; along it run the filter's taps, and within each tap the channels, padded to whole boxes.
A copy's operands are the sum of a part for its first line and a part for its place along the line.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gputool_core.convolution import ConvolutionParams
from gputool_core.errors import RuleError
from gputool_core.quantities import checked_integer, round_up, shape_text
from gputool_core.stage.config import one_of
from gputool_core.stage.placement import Placement
from gputool_core.swizzle import LINE_BYTES
from gputool_core.tensormap.descriptor import CHUNK_BYTES, Descriptor
from gputool_core.tensormap.findings import TensorMapError
from gputool_core.tensormap.rules import MAX_BOX, MAX_PIXELS
from gputool_core.tensormap.tensor_map import TensorMap, convolution_fields
from gputool_core.tensormap.usage_rules import check_filter_reach
from gputool_core.tma.plan import operand_table

Table = NDArray[np.int64]  # Its last axis holds one copy's operands.

OPERATIONS = ("forward", "weight-grad", "data-grad")
_NO_SUCH_CHANNEL = 0x7FFF_FF00  # As CubeCL: past the last tap, a copy fills and keeps its size.


@dataclass(frozen=True, slots=True)
class Window:
    """The pixels that an im2col walk takes for each line."""

    params: ConvolutionParams
    flips_taps: bool = False

    @classmethod
    def for_operation(cls, params: ConvolutionParams, operation: str) -> "Window":
        if one_of("operation", operation, OPERATIONS) != "data-grad":
            return cls(params)
        if max(params.stride) > 1:
            raise RuleError(
                "strided-data-grad",
                f"a strided data gradient ({shape_text(params.stride)}) is no single im2col walk; "
                "make a reader for each of params.data_gradient_phases(image_shape)",
            )
        # The output's gradient, convolved with the mirrored filter under the opposite padding.
        reach = np.multiply(np.subtract(params.kernel_size, 1), params.dilation)
        before, after = reach - params.padding, reach - (params.padding_after or params.padding)
        return cls(replace(params, padding=tuple(before), padding_after=tuple(after)), True)


@dataclass(frozen=True, slots=True)
class Feed:
    descriptor: Descriptor  # A TensorMap if TMA does the copies.
    placement: Placement
    window: Window | None
    padded_channels: int

    @property
    def taps(self) -> tuple[int, ...]:
        """The filter's sizes, outermost first. A plain matrix has none."""
        return self.window.params.kernel_size if self.window else self.descriptor.dims[-2:0:-1]

    @property
    def positions(self) -> tuple[int, ...]:
        """The sizes over which lines are counted, outermost first."""
        *_, outermost = dims = self.descriptor.dims
        return (outermost, *(self.window.params.output_shape(dims[-2:0:-1]) if self.window else ()))

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and columns of the whole operand, padded channels included."""
        length = math.prod(self.taps) * self.padded_channels
        return self.placement.oriented((math.prod(self.positions), length))

    @property
    def copies_per_stage(self) -> int:
        return self.placement.data_bytes // self.descriptor.expect_tx

    def unpadded(self, places: NDArray[np.int64]) -> NDArray[np.int64]:
        """Places along a line, renumbered without the padded channels, which become -1."""
        channels = self.descriptor.dims[0]
        tap, channel = np.divmod(places, self.padded_channels)
        is_real = (channel < channels) & (tap < math.prod(self.taps))
        return np.where(is_real, tap * channels + channel, -1)

    def copies(self, row: int, column: int) -> Table:
        """The copies that fill a stage whose first element is this one of the operand."""
        table: Table = self.part(0, [row])[0] + self.part(1, [column])[0]
        return table

    def part(self, axis: int, starts: ArrayLike) -> Table:
        """One axis's part of each copy, for stages that start at these rows (0) or columns."""
        placement, descriptor = self.placement, self.descriptor
        strips = placement.line_length // descriptor.inner_extent
        strip, box = np.divmod(np.arange(self.copies_per_stage), self.copies_per_stage // strips)
        first = np.asarray(starts, np.int64)[:, None]
        if placement.oriented((0, 1))[0] == axis:
            return self._line_part(box * descriptor.shared_bytes, first + box * descriptor.rows)
        strip_bytes = placement.lines * descriptor.pitch
        return self._place_part(strip * strip_bytes, first + strip * descriptor.inner_extent)

    def _line_part(self, addresses: Table, lines: Table) -> Table:
        spatial: list[ArrayLike] = [0] * (self.descriptor.rank - 2)
        if self.window:
            strides, lower = self.window.params.stride[::-1], self.descriptor.lower
            for axis, size in enumerate(self.positions[:0:-1]):
                lines, position = np.divmod(lines, size)
                spatial[axis] = position * strides[axis] + lower[axis]
        return operand_table(addresses, [0, *spatial, lines])

    def _place_part(self, addresses: Table, places: Table) -> Table:
        if not self.taps:
            return operand_table(addresses, [places])
        tap, channel = np.divmod(places, self.padded_channels)
        channel = np.where(tap < math.prod(self.taps), channel, _NO_SUCH_CHANNEL)
        if self.window and self.window.flips_taps:
            tap = math.prod(self.taps) - 1 - tap
        indices = np.unravel_index(tap % math.prod(self.taps), self.taps)[::-1]
        if not self.window:
            return operand_table(addresses, [channel, *indices])
        offsets = map(np.multiply, indices, self.window.params.dilation[::-1])
        return operand_table(addresses, [channel], list(offsets))


def tma_feed(
    tensor: Mapping[str, Any],
    placement: Placement,
    window: Window | None = None,
    padded_channels: int | None = None,
) -> Feed:
    """A box for each strip of the stage, or several where a strip has more lines than a box may."""
    aligned = LINE_BYTES // math.gcd(LINE_BYTES, placement.pitch)
    heights = range(aligned, (MAX_PIXELS if window else MAX_BOX) + 1, aligned)
    height = max((lines for lines in heights if placement.lines % lines == 0), default=0)
    fields = _copy_fields(tensor, window, placement.strip, height or 1)
    tensor_map = TensorMap.from_dict(fields | {"swizzle": placement.config.swizzle})
    if not height:
        raise RuleError(
            "smem-alignment",
            f"each copy must start at a multiple of {LINE_BYTES} bytes, so a stage with lines "
            f"{placement.pitch} bytes apart needs a multiple of {aligned} lines, not "
            f"{placement.lines}",
        )
    if window and (too_far := list(check_filter_reach(tensor_map, window.params))):
        raise TensorMapError(too_far)
    least = round_up(tensor_map.dims[0], placement.strip)
    given = least if padded_channels is None else padded_channels
    padded = checked_integer("padded_channels", given, least)
    if padded % placement.strip:
        raise RuleError(
            "padded_channels",
            f"padded_channels is {padded}, and a box of {placement.strip} channels may not "
            f"straddle two taps; use {round_up(padded, placement.strip)}",
        )
    return Feed(tensor_map, placement, window, padded)


def vector_feed(tensor: Mapping[str, Any], placement: Placement, window: Window | None) -> Feed:
    """The same walk for threads that copy 16 bytes each. None of the driver's limits applies."""
    channels, *outer = tensor["dims"]
    padded = round_up(channels, CHUNK_BYTES // placement.element_bytes)
    is_matrix = len(outer) == 1
    width = placement.line_length if is_matrix else math.gcd(placement.line_length, padded)
    descriptor = Descriptor.from_dict(_copy_fields(tensor, window, width, placement.lines))
    return Feed(descriptor, placement, window, padded)


def _copy_fields(
    tensor: Mapping[str, Any], window: Window | None, width: int, height: int
) -> dict[str, Any]:
    if not window:
        return {**tensor, "box": (width, *(1,) * (len(tensor["dims"]) - 2), height)}
    walk = convolution_fields(window.params, tensor["dims"])
    return {**tensor, **walk, "channels": width, "pixels": height}
