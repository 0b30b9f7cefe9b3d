"""A staging design, and all that it would cost on a GPU."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from gputool_core.devices import Device
from gputool_core.errors import RuleError
from gputool_core.occupancy.model import Occupancy, compute_occupancy
from gputool_core.pipeline.feed import Feed
from gputool_core.quantities import ceil_div, commas
from gputool_core.stage.banks import BankConflicts
from gputool_core.stage.config import StageMemoryConfig
from gputool_core.stage.placement import Placement
from gputool_core.stage.reads import TileRead
from gputool_core.stage.tile import TileRegion
from gputool_core.stage_bench.workloads import Workload
from gputool_core.swizzle import LINE_BYTES
from gputool_core.tensormap.copy import Copy, first_coords
from gputool_core.tensormap.unconfirmed import unconfirmed

BARRIER_BYTES = 2 * 8  # A full and an empty mbarrier for each stage.
LARGEST_VALUE = 8  # Operands hold small whole numbers, so that every product is exact.
_TILES_TRIED = 32  # Along each side; a swizzle's pattern repeats sooner.
_TRANSPOSED = {"rows": "columns", "columns": "rows"}  # The right operand has K down its rows.


class TileCost(NamedTuple):
    operand: str
    tile: tuple[int, int]
    cost: BankConflicts

    def __str__(self) -> str:
        wavefronts = f"{self.cost.wavefronts} / {self.cost.ideal_wavefronts} wavefronts"
        return f"tile {commas(self.tile)} of the {self.operand} operand takes {wavefronts}"


@dataclass(frozen=True, kw_only=True)
class Design:
    workload: Workload
    dtype: str
    layout: str
    read: str
    stages: int
    device: Device
    block: int
    registers: int | None
    left: Feed
    right: Feed

    def __str__(self) -> str:
        return f"{self.workload}, swizzle {self.swizzle}"

    @property
    def feeds(self) -> tuple[Feed, Feed]:
        return self.left, self.right

    @property
    def config(self) -> StageMemoryConfig:
        """The left operand's."""
        return self.left.placement.config

    @property
    def swizzle(self) -> str:
        return str(self.config.swizzle.name)

    @property
    def block_shape(self) -> tuple[int, int, int]:
        """The M, N and K of one step."""
        rows, depth = self.config.stage_shape
        return rows, self.right.placement.config.stage_shape[1], depth

    @property
    def grid(self) -> tuple[int, int, int]:
        """How many steps there are along M, N and K."""
        (rows, depth), columns = self.left.shape, self.right.shape[1]
        m, n, k = self.block_shape
        return ceil_div(rows, m), ceil_div(columns, n), ceil_div(depth, k)

    @property
    def steps(self) -> int:
        return math.prod(self.grid)

    @property
    def step_bytes(self) -> int:
        return sum(feed.placement.data_bytes for feed in self.feeds)

    @property
    def total_bytes(self) -> int:
        return self.steps * self.step_bytes

    @property
    def copies_per_stage(self) -> int | None:
        """TMA instructions, for both operands."""
        return sum(feed.copies_per_stage for feed in self.feeds) if self.layout == "tma" else None

    @property
    def stage_bytes(self) -> int:
        return shared_per_stage(self.left.placement, self.right.placement)

    @property
    def shared_bytes(self) -> int:
        return self.stages * self.stage_bytes

    @property
    def max_stages(self) -> int:
        """The most stages that one block can hold."""
        return self.device.smem_per_block_optin // self.stage_bytes

    @property
    def occupancy(self) -> Occupancy:
        return compute_occupancy(
            self.device, self.block, self.registers or 0, dynamic_smem=self.shared_bytes
        )

    @cached_property
    def first_read(self) -> TileRead:
        """One warp's read of the left operand's first tile."""
        region = TileRegion(self.left.placement, (0, 0), self.config.tile_shape)
        return TileRead(self.left.placement, region.addresses(), self.read)

    @cached_property
    def banks(self) -> BankConflicts:
        return self.first_read.cost

    @cached_property
    def worst_tile(self) -> TileCost:
        """The most conflicted read of either operand; the first tile's, if none is worse."""
        costs = [TileCost("left", (0, 0), self.banks)]
        for operand, feed, read in (
            ("left", self.left, self.read),
            ("right", self.right, _TRANSPOSED.get(self.read, self.read)),
        ):
            with suppress(RuleError):  # ldmatrix cannot read every shape of the right's tile.
                costs += _tile_costs(operand, feed.placement, read)
        return max(costs, key=lambda tile: tile.cost.conflicts)

    @property
    def needs_wide_transpose(self) -> bool:
        """Whether ldmatrix would have to transpose elements that are not 16 bits wide."""
        is_along_k = self.config.is_row_major and not self.right.placement.config.is_row_major
        return self.read == "ldmatrix" and not is_along_k and self.left.placement.element_bytes != 2

    @property
    def unconfirmed(self) -> list[str]:
        """What its TMA copies rely on that nobody has checked on a GPU."""
        maps = [feed.descriptor for feed in self.feeds if feed.placement.is_filled_by_tma]
        copies = (Copy(fields, 0, first_coords(fields, store=False)) for fields in maps)
        return list(dict.fromkeys(note for copy in copies for note in unconfirmed(copy, False)))

    @property
    def score(self) -> tuple[int, ...]:
        """Lower is better. Only what carries over to a GPU counts."""
        return (
            self.banks.conflicts,
            self.worst_tile.cost.conflicts,
            self.shared_bytes,
            self.total_bytes,
            self.copies_per_stage or 0,
        )


def _tile_costs(operand: str, placement: Placement, read: str) -> Iterator[TileCost]:
    (rows, columns), (height, width) = placement.config.stage_shape, placement.config.tile_shape
    tiles = product(range(rows // height)[:_TILES_TRIED], range(columns // width)[:_TILES_TRIED])
    seen = set()
    for row, column in tiles:
        addresses = TileRegion(
            placement, (row * height, column * width), (height, width)
        ).addresses()
        # Tiles a whole number of lines apart meet the same banks.
        pattern = (addresses - addresses.min() // LINE_BYTES * LINE_BYTES).tobytes()
        if pattern not in seen:
            seen.add(pattern)
            yield TileCost(operand, (row, column), TileRead(placement, addresses, read).cost)


def shared_per_stage(left: Placement, right: Placement) -> int:
    return left.buffer_bytes(LINE_BYTES) + right.buffer_bytes(LINE_BYTES) + BARRIER_BYTES


def product_type(workload: Workload) -> type:
    """The narrowest in which no sum along K can round."""
    return np.float32 if workload.sizes[2] * LARGEST_VALUE**2 <= 2**24 else np.float64
