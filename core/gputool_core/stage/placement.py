"""Where a layout puts each element of a stage.

In every layout an element's byte, before the swizzle, is an offset for its line plus an offset for
its place along the line. So two short tables describe a stage, and slices of them a tile.
"""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gputool_core.errors import RuleError
from gputool_core.quantities import round_up
from gputool_core.stage.config import Pair, StageMemoryConfig, one_of

Offsets = NDArray[np.int64]

LAYOUTS = ("strided", "contiguous-row", "contiguous-col", "ordered", "tma", "im2col")
WIDEST_VECTOR = 16


class Placement:
    """A checked combination of shape, layout and element size. It holds no memory."""

    def __init__(self, config: StageMemoryConfig, layout: str, element_bytes: int) -> None:
        self.config = config
        self.layout = one_of("layout", layout, LAYOUTS)
        self.element_bytes = element_bytes
        self.lines, self.line_length = self.oriented(config.stage_shape)
        self.tile_lines, self.tile_length = self.oriented(config.tile_shape)
        self.vector_size = self._vector_size()
        self.strip = self._strip()  # The elements of a line that lie together.
        self.pitch = (self.strip + config.padding) * element_bytes  # From one line to the next.
        if self.is_filled_by_tma:  # The hardware gives a narrow row a whole span.
            self.pitch = max(self.pitch, config.swizzle.span)
            if config.padding:
                raise RuleError("tma-padding", "TMA writes a box's rows without padding")
        if layout == "ordered" and config.tile_grid[0] % config.num_planes:
            raise RuleError(
                "ordered-planes",
                f"the ordered layout gives each warp as many rows of tiles, but "
                f"{config.num_planes} warps do not divide {config.tile_grid[0]} rows",
            )

    def oriented(self, pair: Pair) -> Pair:
        """From (row, column) to (line, place along it), or back."""
        return pair if self.config.is_row_major else (pair[1], pair[0])

    @property
    def is_filled_by_tma(self) -> bool:
        return self.layout in ("tma", "im2col")

    @property
    def vector_bytes(self) -> int:
        return self.vector_size * self.element_bytes

    @property
    def strip_bytes(self) -> int:
        return self.lines * self.pitch

    @property
    def data_bytes(self) -> int:
        """The stage's elements: what a fill credits to its barrier."""
        return self.lines * self.line_length * self.element_bytes

    def alignment(self, requested: int) -> int:
        """Offsets in a buffer swizzle as addresses do only if the buffer starts the pattern."""
        swizzle = self.config.swizzle
        return max(requested, self.vector_bytes, swizzle.repeats_after, swizzle.span)

    def buffer_bytes(self, requested_alignment: int) -> int:
        """Rounded up in bytes, so that every buffer is aligned as the first is."""
        strips = self.line_length // self.strip
        return round_up(strips * self.strip_bytes, self.alignment(requested_alignment))

    @cached_property
    def offsets(self) -> tuple[Offsets, Offsets]:
        """The bytes of each line, and of each place along a line."""
        line, place = np.arange(self.lines), np.arange(self.line_length)
        if self.layout in ("strided", "tma") or (self.layout == "im2col" and self._is_swizzled):
            strip, within = np.divmod(place, self.strip)
            return line * self.pitch, strip * self.strip_bytes + within * self.element_bytes
        by_row, by_column = self._tile_numbers()
        by_line, by_place = (by_row, by_column)[:: 1 if self.config.is_row_major else -1]
        tile_bytes = self.tile_lines * self.pitch
        return (
            by_line[line // self.tile_lines] * tile_bytes + line % self.tile_lines * self.pitch,
            by_place[place // self.strip] * tile_bytes + place % self.strip * self.element_bytes,
        )

    def _tile_numbers(self) -> tuple[Offsets, Offsets]:
        """Tile (row, column) of a contiguous layout is number `first[row] + second[column]`."""
        rows, columns = self.config.tile_grid
        # Each group of rows is stored column by column. The three orders differ only in its size.
        groups = {"contiguous-row": 1, "ordered": rows // self.config.num_planes}
        group = groups.get(self.layout, rows)
        row = np.arange(rows)
        return row // group * group * columns + row % group, np.arange(columns) * group

    @property
    def _is_swizzled(self) -> bool:
        return self.config.swizzle.name != "none"

    def _strip(self) -> int:
        if self.layout == "strided":
            return self.line_length
        if not (self.is_filled_by_tma and self._is_swizzled):
            return self.tile_length
        swizzle, line_bytes = self.config.swizzle, self.line_length * self.element_bytes
        if swizzle.name is None:
            raise RuleError("swizzle", f"TMA has no mode for {swizzle}, in bytes")
        if line_bytes > swizzle.span and line_bytes % swizzle.span:
            raise RuleError(
                "swizzle-span",
                f"the stage's lines of {line_bytes} bytes cannot be cut into boxes as wide as the "
                f"{swizzle.name} swizzle's span",
            )
        return min(line_bytes, swizzle.span) // self.element_bytes

    def _vector_size(self) -> int:
        swizzle = self.config.swizzle
        atom = 8 if swizzle.flip8 else 1 << swizzle.base if swizzle.bits else None
        widest = max(min(atom or WIDEST_VECTOR, WIDEST_VECTOR) // self.element_bytes, 1)
        whole = math.gcd(self.tile_length, self.config.padding)
        size = self.config.vector_size or math.gcd(widest, whole)
        if size.bit_count() > 1 or whole % size:
            raise RuleError(
                "vector-size",
                f"vector_size is {size}; use a power of two that divides a tile's line of "
                f"{self.tile_length} elements and any padding, such as {math.gcd(widest, whole)}",
            )
        if atom and size * self.element_bytes > atom:
            raise RuleError(
                "vector-size",
                f"a vector has {size * self.element_bytes} bytes, but the swizzle keeps only "
                f"{atom} together; use a smaller vector_size or a swizzle with a larger base",
            )
        return size
