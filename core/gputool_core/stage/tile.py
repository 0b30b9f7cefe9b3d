"""A rectangle of a stage, read and written through the swizzle."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gputool_core.errors import RuleError
from gputool_core.quantities import shape_text
from gputool_core.stage.allocation import Allocation
from gputool_core.stage.banks import BankConflicts
from gputool_core.stage.config import Pair
from gputool_core.stage.placement import Offsets, Placement
from gputool_core.stage.reads import TileRead
from gputool_core.swizzle import LINE_BYTES, Swizzle


class TileRegion:
    """The rows and columns of a stage that start at `origin`. It holds no memory."""

    def __init__(self, placement: Placement, origin: Pair, shape: Pair) -> None:
        self.placement = placement
        self.shape = shape
        (line, place), (lines, length) = placement.oriented(origin), placement.oriented(shape)
        self.line_offsets = placement.offsets[0][line : line + lines]
        self.place_offsets = placement.offsets[1][place : place + length]

    def addresses(self) -> Offsets:
        by_line = self.addresses_by_line()
        return by_line if self.placement.config.is_row_major else by_line.T

    def addresses_by_line(self) -> Offsets:
        unswizzled: Offsets = np.add.outer(self.line_offsets, self.place_offsets)
        return self.placement.config.swizzle.apply(unswizzled)

    def gather(self, buffers: NDArray[np.uint8], dtype: np.dtype[Any]) -> NDArray[Any]:
        """This region of each row of `buffers`, as a stack of matrices."""
        lines = np.empty((len(buffers), len(self.line_offsets), len(self.place_offsets)), dtype)
        self._move(buffers, lines, writes=False)
        return lines if self.placement.config.is_row_major else lines.mT

    def scatter(self, buffers: NDArray[np.uint8], matrices: NDArray[Any]) -> None:
        lines = matrices if self.placement.config.is_row_major else matrices.mT
        self._move(buffers, lines.copy(), writes=True)

    def _move(self, buffers: NDArray[np.uint8], lines: NDArray[Any], writes: bool) -> None:
        from gputool_core.stage.tile_moves import move_units  # The bank model needs no numba.

        placement, swizzle = self.placement, self.placement.config.swizzle
        unit = min(placement.vector_bytes, 8)
        places = self.place_offsets[:: unit // placement.element_bytes].copy()
        pattern = (
            (1 << swizzle.bits) - 1 << swizzle.base + max(swizzle.shift, 0),
            max(swizzle.shift, 0),
            max(-swizzle.shift, 0),
            LINE_BYTES * swizzle.flip8,
        )
        units = buffers.view(f"u{unit}"), lines.view(f"u{unit}")
        move_units(*units, self.line_offsets, places, pattern, unit.bit_length() - 1, writes)


class StridedTile:
    """A view of one buffer, from `get_tile` or `as_stage_tile`. Offsets count from that buffer."""

    def __init__(
        self, allocation: Allocation, buffer: slice, region: TileRegion, dtype: np.dtype[Any]
    ) -> None:
        self._allocation = allocation
        self._buffer = buffer
        self._region = region
        self._dtype = dtype

    def __repr__(self) -> str:
        return (
            f"StridedTile({shape_text(self.shape)} of {self._dtype}, swizzle {self.swizzle.name})"
        )

    @property
    def shape(self) -> Pair:
        return self._region.shape

    @property
    def swizzle(self) -> Swizzle:
        return self._region.placement.config.swizzle

    @property
    def start(self) -> int:
        """The first vector, before the swizzle."""
        return self._vector_at(0)

    @property
    def end(self) -> int:
        """One past the last vector, before the swizzle."""
        return self._vector_at(-1) + 1

    @property
    def stride(self) -> int | None:
        """The vectors from one line to the next; None if the tile is stored in several pieces."""
        region, placement = self._region, self._region.placement
        is_one_piece = np.all(np.diff(region.line_offsets) == placement.pitch) and np.all(
            np.diff(region.place_offsets) == placement.element_bytes
        )
        return placement.pitch // placement.vector_bytes if is_one_piece else None

    def addresses(self) -> NDArray[np.int64]:
        """The byte at which each element lies, after the swizzle."""
        self._allocation.check_alive()
        return self._region.addresses()

    def bank_conflicts(self, read: str = "ldmatrix") -> BankConflicts:
        """What it costs one warp to read the whole tile by `ldmatrix`, `rows` or `columns`."""
        return TileRead(self._region.placement, self.addresses(), read).cost

    def read(self) -> NDArray[Any]:
        """A copy of the tile's rows and columns."""
        matrix: NDArray[Any] = self._region.gather(self._bytes(), self._dtype)[0]
        return matrix

    def write(self, values: ArrayLike) -> None:
        """Set the tile to an array of its shape, or to one number, cast to the stage's type."""
        buffer = self._bytes()
        try:
            matrix = np.asarray(values, self._dtype)
        except (TypeError, ValueError, OverflowError) as error:
            raise RuleError("values", f"the values are not {self._dtype}: {error}") from None
        if self._dtype.kind in "iu" and not np.array_equal(matrix, values):
            raise RuleError("values", f"the values do not all fit {self._dtype}; cast them first")
        if matrix.shape not in ((), self.shape):
            raise RuleError(
                "values",
                f"the values have shape {shape_text(matrix.shape)}; give {shape_text(self.shape)}",
            )
        self._region.scatter(buffer, np.broadcast_to(matrix, (1, *self.shape)))

    def _bytes(self) -> NDArray[np.uint8]:
        self._allocation.check_usable()
        return self._allocation.raw[None, self._buffer]

    def _vector_at(self, corner: int) -> int:
        region = self._region
        byte = region.line_offsets[corner] + region.place_offsets[corner]
        return int(byte) // region.placement.vector_bytes
