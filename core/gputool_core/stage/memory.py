"""A stage's shared memory: one or more buffers, seen through a layout."""

import copy
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gputool_core.errors import RuleError
from gputool_core.quantities import checked_integer
from gputool_core.stage.allocation import Allocation
from gputool_core.stage.config import Pair, StageMemoryConfig, index_within
from gputool_core.stage.dtypes import element_type
from gputool_core.stage.placement import Placement
from gputool_core.stage.tile import StridedTile, TileRegion
from gputool_core.swizzle import Swizzle

_MOST_BYTES = 1 << 28  # A thousand times any GPU's; it only keeps a slip from filling the host.


class StridedStageMemory:
    """`config.num_stages` buffers of undefined contents, after CubeCL's type of this name.

    `layout` is strided, contiguous-row, contiguous-col, ordered, tma or im2col. Each buffer is
    aligned to `alignment` bytes, to its vectors and to the swizzle's period. `dtype` is a NumPy
    type or a name such as `f16`. Raises RuleError if the layout cannot hold the configuration.
    """

    def __init__(
        self, config: StageMemoryConfig, dtype: DTypeLike, layout: str, alignment: int | None = None
    ) -> None:
        requested = 1 if alignment is None else checked_integer("alignment", alignment)
        if requested.bit_count() > 1:
            raise RuleError("alignment", f"alignment is {requested}; use a power of two")
        self._dtype = element_type(dtype)
        self._placement = Placement(checked_config(config), layout, self._dtype.itemsize)
        self._alignment = self._placement.alignment(requested)
        self._buffer = slice(0, self._placement.buffer_bytes(requested))
        size = config.num_stages * self.buffer_bytes
        if size > _MOST_BYTES:
            raise RuleError(
                "stage-size", f"the stage memory would take {size} bytes; the most is {_MOST_BYTES}"
            )
        self._allocation = Allocation(size, self._alignment)

    @property
    def config(self) -> StageMemoryConfig:
        return self._placement.config

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def layout(self) -> str:
        return self._placement.layout

    @property
    def swizzle(self) -> Swizzle:
        return self.config.swizzle

    @property
    def alignment(self) -> int:
        return self._alignment

    @property
    def buffer_bytes(self) -> int:
        """From one buffer to the next, padding included."""
        size: int = self._buffer.stop - self._buffer.start
        return size

    @property
    def smem(self) -> NDArray[Any]:
        """Every buffer, as rows of one vector each, in the order of their addresses."""
        size = self._placement.vector_size
        return self._allocation.vectors(slice(None), self._dtype, size, writes=True)

    def with_buffer_index(self, index: int) -> Self:
        """A view of another buffer of the same memory."""
        view = self._view()
        index = checked_integer("the buffer index", index, lowest=0, below=self.config.num_stages)
        view._buffer = slice(index * self.buffer_bytes, (index + 1) * self.buffer_bytes)
        return view

    def with_layout(self, layout: str) -> Self:
        """A view of the same bytes under another layout. Nothing moves."""
        view = self._view()
        view._placement = Placement(self.config, layout, self._dtype.itemsize)
        if (needed := view._placement.buffer_bytes(self._alignment)) > self.buffer_bytes:
            raise RuleError(
                "layout-size",
                f"the {layout} layout pads each line to the swizzle's span, and needs {needed} "
                f"bytes where a buffer has {self.buffer_bytes}; allocate with that layout",
            )
        return view

    def get_tile(self, tile: Pair) -> StridedTile:
        """The tile at (row, column) of the grid of tiles."""
        row, column = index_within("tile", tile, self.config.tile_grid)
        rows, columns = self.config.tile_shape
        return self._tile((row * rows, column * columns), (rows, columns))

    def as_stage_tile(self) -> StridedTile:
        """The whole buffer as one tile."""
        return self._tile((0, 0), self.config.stage_shape)

    def as_slice(self, vector_size: int | None = None) -> NDArray[Any]:
        """This buffer as it lies in memory, padding included: a read-only row for each vector."""
        return self._slice(vector_size, writes=False)

    def as_slice_mut(self, vector_size: int | None = None) -> NDArray[Any]:
        """As `as_slice`, but writable."""
        return self._slice(vector_size, writes=True)

    def free(self) -> None:
        """Give up every buffer. From then on each view, tile and slice raises when used."""
        self._allocation.free()

    def _view(self) -> Self:
        self._allocation.check_alive()
        return copy.copy(self)

    def _tile(self, origin: Pair, shape: Pair) -> StridedTile:
        self._allocation.check_alive()
        region = TileRegion(self._placement, origin, shape)
        return StridedTile(self._allocation, self._buffer, region, self._dtype)

    def _slice(self, vector_size: int | None, writes: bool) -> NDArray[Any]:
        own, elements = self._placement.vector_size, self.buffer_bytes // self._dtype.itemsize
        size = own if vector_size is None else checked_integer("vector_size", vector_size)
        if elements % size:
            raise RuleError(
                "vector-size",
                f"vectors of {size} do not divide a buffer of {elements} elements; use a size "
                f"that does, such as {own}",
            )
        return self._allocation.vectors(self._buffer, self._dtype, size, writes)


def checked_config(config: StageMemoryConfig) -> StageMemoryConfig:
    if not isinstance(config, StageMemoryConfig):
        raise RuleError("config", f"got {type(config).__name__}; give a StageMemoryConfig")
    return config


def allocation_of(stage: StridedStageMemory) -> Allocation:
    """For the readers, whose copies write the bytes while nobody else may touch them."""
    return stage._allocation
