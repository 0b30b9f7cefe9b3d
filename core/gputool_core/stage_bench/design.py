"""A staging design, and all that it would cost on a GPU."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gputool_core.devices import Device
from gputool_core.occupancy.model import Occupancy, compute_occupancy
from gputool_core.pipeline.feed import Feed
from gputool_core.quantities import ceil_div, commas
from gputool_core.stage.banks import BankConflicts
from gputool_core.stage.config import StageMemoryConfig
from gputool_core.stage.placement import Placement
from gputool_core.stage.reads import TileRead
from gputool_core.stage.tile import TileRegion
from gputool_core.stage_bench.descriptors import OperandDescriptor, descriptors_for
from gputool_core.stage_bench.elements import LARGEST_VALUE, Elements
from gputool_core.stage_bench.workloads import Workload
from gputool_core.swizzle import LINE_BYTES, Swizzle
from gputool_core.tensormap.copy import Copy, first_coords
from gputool_core.tensormap.descriptor import CHUNK_BYTES
from gputool_core.tensormap.unconfirmed import unconfirmed

BARRIER_BYTES = 2 * 8  # A full and an empty mbarrier for each stage.
_TRANSPOSED = {"rows": "columns", "columns": "rows"}  # The right operand has K down its rows.


class Variant(NamedTuple):
    """One way to spread a stage's lines over the banks."""

    swizzle: Swizzle
    pad: int = 0  # Elements.

    def swizzle_name(self, element_bits: int) -> str:
        return self.swizzle.name or self.swizzle.cute_name(element_bits)

    def label(self, element_bits: int) -> str:
        name = self.swizzle_name(element_bits)
        return f"{name}, pad {self.pad}".removeprefix("none, ") if self.pad else name


class TileCost(NamedTuple):
    operand: str
    tile: tuple[int, int]
    read: TileRead
    cost: BankConflicts

    def __str__(self) -> str:
        wavefronts = f"{self.cost.wavefronts} / {self.cost.ideal_wavefronts} wavefronts"
        return f"tile {commas(self.tile)} of the {self.operand} operand takes {wavefronts}"


@dataclass(frozen=True, kw_only=True)
class Design:
    workload: Workload
    elements: Elements
    variant: Variant
    layout: str
    read: str
    stages: int
    device: Device
    block: int
    registers: int | None
    left: Feed
    right: Feed
    # Of a strided data gradient, which share its stages. The feeds above are the first one's.
    phases: tuple["Design", ...] = ()

    def __str__(self) -> str:
        return f"{self.workload}, {self.title}"

    @property
    def feeds(self) -> tuple[Feed, Feed]:
        return self.left, self.right

    @property
    def config(self) -> StageMemoryConfig:
        """The left operand's."""
        return self.left.placement.config

    @property
    def swizzle(self) -> str:
        return self.variant.swizzle_name(self.elements.bits)

    @property
    def label(self) -> str:
        return self.variant.label(self.elements.bits)

    @property
    def title(self) -> str:
        """The label, where nothing else says that it names a swizzle."""
        return self.label if self.label.startswith(("Swizzle", "pad")) else f"swizzle {self.label}"

    @property
    def launches(self) -> tuple["Design", ...]:
        return self.phases or (self,)

    @property
    def stage_shape(self) -> tuple[int, int]:
        """The left operand's, in values. Its `config` counts the bytes of a packed type."""
        return self.config.stage_shape[0], self.config.stage_shape[1] * self.elements.packing

    @property
    def tile_shape(self) -> tuple[int, int]:
        return self.config.tile_shape[0], self.config.tile_shape[1] * self.elements.packing

    @property
    def vector_bytes(self) -> int:
        """The widest copy that the swizzle and the padding keep whole."""
        return min(feed.placement.vector_bytes for feed in self.feeds)

    @cached_property
    def matrix_descriptors(self) -> list[OperandDescriptor]:
        placements = self.left.placement, self.right.placement
        return descriptors_for(placements, self.elements, self.device)

    @property
    def block_shape(self) -> tuple[int, int, int]:
        """The M, N and K of one step, in stored elements."""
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
        return sum(math.prod(launch.grid) for launch in self.launches)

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
    def tile_costs(self) -> list[TileCost]:
        """One warp's read of each tile of both operands, less those that repeat an earlier one."""
        return [
            *_tile_costs("left", self.left.placement, self.read),
            *_tile_costs("right", self.right.placement, _TRANSPOSED.get(self.read, self.read)),
        ]

    @property
    def banks(self) -> BankConflicts:
        """Of the left operand's first tile."""
        return self.tile_costs[0].cost

    @property
    def worst_tile(self) -> TileCost:
        """The most conflicted read of either operand; the first tile's, if none is worse."""
        return max(self.tile_costs, key=lambda tile: tile.cost.conflicts)

    @property
    def needs_wide_transpose(self) -> bool:
        """Whether ldmatrix would have to transpose elements that are not 16 bits wide."""
        is_along_k = self.config.is_row_major and not self.right.placement.config.is_row_major
        return self.read == "ldmatrix" and not is_along_k and self.left.placement.element_bytes != 2

    @property
    def unconfirmed(self) -> list[str]:
        """What its TMA copies rely on that nobody has checked on a GPU."""
        feeds = (feed for launch in self.launches for feed in launch.feeds)
        maps = [feed.descriptor for feed in feeds if feed.placement.is_filled_by_tma]
        copies = (Copy(fields, 0, first_coords(fields, store=False)) for fields in maps)
        return list(dict.fromkeys(note for copy in copies for note in unconfirmed(copy, False)))

    @property
    def score(self) -> tuple[int, ...]:
        """Lower is better. Only what carries over to a GPU counts."""
        return (
            self.worst_tile.cost.conflicts,
            self.banks.conflicts,
            CHUNK_BYTES // self.vector_bytes,
            self.shared_bytes,
            self.total_bytes,
            self.copies_per_stage or 0,
        )


def _tile_costs(operand: str, placement: Placement, read: str) -> Iterator[TileCost]:
    config = placement.config
    (down, across), (height, width) = config.tile_grid, config.tile_shape
    stage = TileRegion(placement, (0, 0), config.stage_shape).addresses()
    tiles = stage.reshape(down, height, across, width).swapaxes(1, 2).reshape(-1, height, width)
    # Tiles a whole number of lines apart meet the same banks.
    patterns = tiles - tiles.min(axis=(1, 2), keepdims=True) // LINE_BYTES * LINE_BYTES
    firsts: dict[bytes, int] = {}
    for number, pattern in enumerate(patterns):
        firsts.setdefault(pattern.tobytes(), number)
    for number in firsts.values():
        tile_read = TileRead(placement, tiles[number], read)
        yield TileCost(operand, divmod(number, across), tile_read, tile_read.cost)


def shared_per_stage(left: Placement, right: Placement) -> int:
    return left.buffer_bytes(LINE_BYTES) + right.buffer_bytes(LINE_BYTES) + BARRIER_BYTES


def product_type(workload: Workload) -> type:
    """The narrowest in which no sum along K can round."""
    return np.float32 if workload.sizes[2] * LARGEST_VALUE**2 <= 2**24 else np.float64
