"""Turns a request into designs that can run, by filling in defaults and checking every rule.

Nothing here allocates an operand, so a design can be refused, or many tried, at no cost.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gputool_core.devices import WARP_SIZE, Device, find_device
from gputool_core.errors import RuleError
from gputool_core.pipeline.feed import Feed, tma_feed, vector_feed
from gputool_core.quantities import ceil_div, round_up, shape_text
from gputool_core.stage.config import Pair, StageMemoryConfig
from gputool_core.stage.dtypes import element_type
from gputool_core.stage.placement import Placement
from gputool_core.stage.reads import check_ldmatrix
from gputool_core.stage_bench.design import Design, product_type, shared_per_stage
from gputool_core.stage_bench.workloads import Operand, Workload
from gputool_core.swizzle import LINE_BYTES
from gputool_core.tensormap.descriptor import CHUNK_BYTES
from gputool_core.tensormap.dtypes import type_name
from gputool_core.tensormap.findings import TensorMapError
from gputool_core.tma.plan import OPERAND_WORDS

SWIZZLES = ("none", "32B", "64B", "128B")
MEMORY_LIMIT = 4 << 30
TMA_ARCH, LDMATRIX_ARCH = 90, 75

_TILE_SIDE, _STAGE_SIDE, _DEPTH, _WARPS = 16, 128, 3, 4


@dataclass(frozen=True, slots=True, kw_only=True)
class BenchRequest:
    """What to stage, and how. What is None adapts to the rest."""

    workload: Workload
    dtype: str = "f16"
    stage_shape: Pair | None = None
    stage_n: int | None = None
    tile: Pair | None = None
    stages: int | None = None
    swizzle: str | None = None  # One of SWIZZLES, or "all".
    layout: str | None = None
    read: str | None = None
    device: Device = field(default_factory=lambda: find_device("sm_90"))
    block: int | None = None
    registers: int | None = None

    @property
    def element_bytes(self) -> int:
        return element_type(self.dtype).itemsize


@dataclass(frozen=True, slots=True)
class Candidates:
    designs: list[Design]
    left_out: dict[str, RuleError]  # The swizzles that `all` could not try, and why.


def choose(request: BenchRequest) -> Candidates:
    """The designs to run: the one asked for, the best by `score`, or one for each swizzle."""
    swizzles = SWIZZLES if request.swizzle in (None, "all") else (str(request.swizzle),)
    choice = _try_each(request, swizzles, request.stages or 1)
    best = min(choice.designs, key=lambda design: design.score)
    if request.stages is None:  # One depth for all, so that their footprints compare.
        choice = _try_each(request, swizzles, min(_DEPTH, best.grid[2], best.max_stages))
    if request.swizzle is None:
        return Candidates(
            [design for design in choice.designs if design.swizzle == best.swizzle], {}
        )
    return choice


def stage_shape_for(request: BenchRequest) -> Pair:
    if request.stage_shape:
        return request.stage_shape
    rows, columns = request.tile or (_TILE_SIDE, _TILE_SIDE)
    m, _, k = request.workload.sizes
    return _side(m, _STAGE_SIDE, rows), _side(k, LINE_BYTES // request.element_bytes, columns)


def tile_for(request: BenchRequest) -> Pair:
    """16 x 16, or 8 along a side where only that divides the stage."""
    rows, columns = (
        8 if side % _TILE_SIDE == 8 else _TILE_SIDE for side in stage_shape_for(request)
    )
    return request.tile or (rows, columns)


def stage_n_for(request: BenchRequest) -> int:
    most = request.stage_shape[0] if request.stage_shape else _STAGE_SIDE
    return request.stage_n or _side(request.workload.sizes[1], most, tile_for(request)[0])


def _side(size: int, most: int, tile: int) -> int:
    return round_up(min(1 << (size - 1).bit_length(), most), tile)


def _try_each(request: BenchRequest, swizzles: tuple[str, ...], stages: int) -> Candidates:
    choice = Candidates([], {})
    for swizzle in swizzles:
        try:
            choice.designs.append(_design(request, swizzle, stages))
        except RuleError as error:
            choice.left_out[swizzle] = error
    if not choice.designs:
        raise choice.left_out[swizzles[0]]
    return choice


def _design(request: BenchRequest, swizzle: str, stages: int) -> Design:
    workload, device = request.workload, request.device
    layout = request.layout or ("tma" if device.arch.number >= TMA_ARCH else "strided")
    read = request.read or ("ldmatrix" if device.arch.number >= LDMATRIX_ARCH else "rows")
    if layout == "tma" and device.arch.number < TMA_ARCH:
        raise RuleError("tma-architecture", f"{device.name} has no TMA, which came with sm_90")
    if read == "ldmatrix" and device.arch.number < LDMATRIX_ARCH:
        raise RuleError(
            "ldmatrix-architecture", f"{device.name} has no ldmatrix, which came with sm_75"
        )
    _check_memory(request, tables=0)

    shape, tile = stage_shape_for(request), tile_for(request)
    warps = math.gcd(_WARPS, shape[0] // tile[0]) if layout == "ordered" else _WARPS
    block = request.block or warps * WARP_SIZE
    left, right = workload.operands
    common: dict[str, Any] = {"swizzle": swizzle, "num_stages": stages}
    left_config = StageMemoryConfig(
        shape,
        tile,
        matrix_layout=left.matrix_layout,
        num_planes=ceil_div(block, WARP_SIZE),
        **common,
    )
    right_shape = (shape[1], stage_n_for(request))
    right_config = StageMemoryConfig(
        right_shape, tile[::-1], matrix_layout=right.matrix_layout, **common
    )
    # With one plane, the right operand's ordered layout is the contiguous one by columns.
    placements = [Placement(c, layout, request.element_bytes) for c in (left_config, right_config)]
    _check_tile(placements[0], read)
    _check_fit(shared_per_stage(*placements), stages, device)
    design = Design(
        workload=workload,
        dtype=request.dtype,
        layout=layout,
        read=read,
        stages=stages,
        device=device,
        block=block,
        registers=request.registers,
        left=_feed(left, placements[0], request.dtype),
        right=_feed(right, placements[1], request.dtype),
    )
    _check_launch(design)
    *blocks, depth = design.grid
    copies = sum(
        (n + depth) * f.copies_per_stage for n, f in zip(blocks, design.feeds, strict=True)
    )
    _check_memory(request, tables=copies * OPERAND_WORDS * 8)
    return design


def _feed(operand: Operand, placement: Placement, dtype: str) -> Feed:
    padded = operand.padded_shape(placement.element_bytes)
    tensor = {
        "dtype": type_name(dtype) or "u8",
        "dims": operand.shape[::-1],
        "strides": [
            math.prod(padded[-n:]) * placement.element_bytes for n in range(1, len(padded))
        ],
    }
    if not placement.is_filled_by_tma:
        return vector_feed(tensor, placement, operand.window)
    try:
        return tma_feed(tensor, placement, operand.window)
    except TensorMapError as error:
        broken = error.findings[0]
        raise RuleError(broken.rule, f"for TMA, {broken.message}") from error


def _check_tile(placement: Placement, read: str) -> None:
    tile = placement.config.tile_shape
    if (line_bytes := placement.tile_length * placement.element_bytes) % CHUNK_BYTES:
        raise RuleError(
            "tile-line",
            f"a {shape_text(tile)} tile has lines of {line_bytes} bytes, and copies move whole "
            f"vectors of {CHUNK_BYTES}",
        )
    if read == "ldmatrix":
        check_ldmatrix(placement, tile)


def _check_fit(stage_bytes: int, stages: int, device: Device) -> None:
    if stages * stage_bytes > device.smem_per_block_optin:
        taken = (
            f"{stages} stages of {stage_bytes:,} bytes take" if stages > 1 else "one stage takes"
        )
        raise RuleError(
            "shared-size",
            f"{taken} {stages * stage_bytes:,} bytes of shared memory, and a block on "
            f"{device.name} has at most {device.smem_per_block_optin:,}",
        )


def _check_launch(design: Design) -> None:
    occupancy = design.occupancy
    if not occupancy.active_blocks:
        registers = f" of {design.registers} registers" * bool(design.registers)
        raise RuleError(
            f"launch-{occupancy.limiters[0]}",
            f"a block of {design.block} threads{registers} cannot launch on {design.device.name}: "
            f"it has too many {occupancy.limiters[0]}",
        )


def _check_memory(request: BenchRequest, tables: int) -> None:
    workload, size = request.workload, request.element_bytes
    operands = sum(math.prod(operand.padded_shape(size)) * size for operand in workload.operands)
    product = math.prod(workload.sizes[:2]) * np.dtype(product_type(workload)).itemsize
    if (needed := operands + product + tables) > MEMORY_LIMIT:
        raise RuleError(
            "memory-limit",
            f"{workload} needs {math.ceil(needed / 2**30 * 10) / 10:,} GiB for its operands and "
            f"their product, and the limit is {MEMORY_LIMIT >> 30} GiB",
        )
