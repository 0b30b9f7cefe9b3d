"""Turns a request into designs that can run, by filling in defaults and checking every rule.

Nothing here allocates an operand, so a design can be refused, or many tried, at no cost.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from gputool_core.devices import WARP_SIZE, Device, find_device
from gputool_core.errors import RuleError
from gputool_core.pipeline.feed import Feed, tma_feed, vector_feed
from gputool_core.quantities import ceil_div, round_up
from gputool_core.stage.config import Pair, StageMemoryConfig
from gputool_core.stage.placement import Placement
from gputool_core.stage.reads import check_ldmatrix
from gputool_core.stage_bench.design import Design, Variant, product_type, shared_per_stage
from gputool_core.stage_bench.elements import Elements
from gputool_core.stage_bench.workloads import Gemm, Operand, Workload
from gputool_core.swizzle import BANK_BYTES, LINE_BYTES, MODES, Swizzle
from gputool_core.tensormap.architecture import check_architecture
from gputool_core.tensormap.descriptor import CHUNK_BYTES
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
    swizzle: str | None = None  # One of TMA's modes, CuTe's `Swizzle<B,M,S>`, or "all".
    pad: int | None = None  # Elements.
    layout: str | None = None
    read: str | None = None
    device: Device = field(default_factory=lambda: find_device("sm_90"))
    block: int | None = None
    registers: int | None = None

    @property
    def elements(self) -> Elements:
        return Elements(self.dtype)


@dataclass(frozen=True, slots=True)
class Candidates:
    designs: list[Design]
    left_out: dict[str, RuleError]  # The variants that `all` could not try, and why.


def choose(request: BenchRequest) -> Candidates:
    """The designs to run: the one asked for, the best by `score`, or one for each variant."""
    variants = list(dict.fromkeys(_variants(request)))
    candidates = _try_each(request, variants, request.stages or 1)
    best = min(candidates.designs, key=lambda design: design.score)
    if request.swizzle is None:
        variants = [best.variant]
    # One depth for all, so that their footprints compare.
    steps = max(launch.grid[2] for launch in best.launches)
    return _try_each(request, variants, request.stages or min(_DEPTH, steps, best.max_stages))


def _variants(request: BenchRequest) -> Iterator[Variant]:
    name, pad = request.swizzle, request.pad or 0
    if name not in (None, "all"):
        yield Variant(MODES.get(name) or Swizzle.from_cute(name, request.elements.bits), pad)
        return
    yield from (Variant(MODES[mode], pad) for mode in SWIZZLES)
    layout = _layout_for(request, Variant(MODES["none"], pad))
    if layout == "tma" or pad:
        return
    with suppress(RuleError):  # The plain variants will say why.
        size, packing = request.elements.stored_type.itemsize, request.elements.packing
        # What one lane reads: neighbouring lines must put theirs in neighbouring banks.
        unit = CHUNK_BYTES if _read_for(request) == "ldmatrix" else max(size, BANK_BYTES)
        bits, base = (LINE_BYTES // unit).bit_length() - 1, unit.bit_length() - 1
        for placement in _placements(request, Variant(MODES["none"]), layout, 1)[0]:
            line_bit = (placement.pitch & -placement.pitch).bit_length() - 1
            if line_bit > base:
                # Narrow lines share 128 bytes, and so need fewer of the patterns.
                shift = max(line_bit - base, bits)
                yield Variant(Swizzle(min(line_bit - base, bits), base, shift))
                if request.pad is None:
                    yield Variant(MODES["none"], unit // size * packing)


def _layout_for(request: BenchRequest, variant: Variant) -> str:
    """TMA's, unless the GPU or the variant rules that out."""
    is_for_tma = variant.swizzle.name in SWIZZLES or request.swizzle in MODES
    can_use_tma = request.device.arch.number >= TMA_ARCH and is_for_tma and not variant.pad
    return request.layout or ("tma" if can_use_tma else "strided")


def _read_for(request: BenchRequest) -> str:
    return request.read or ("ldmatrix" if request.device.arch.number >= LDMATRIX_ARCH else "rows")


def stage_shape_for(request: BenchRequest) -> Pair:
    if request.stage_shape:
        return request.stage_shape
    rows, columns = request.tile or (_TILE_SIDE, _TILE_SIDE * request.elements.packing)
    m, _, k = request.workload.sizes
    return _side(m, _STAGE_SIDE, rows), _side(k, 8 * LINE_BYTES // request.elements.bits, columns)


def tile_for(request: BenchRequest) -> Pair:
    """16 x 16 stored elements, or 8 along a side where only that divides the stage."""
    rows, columns = (
        8 if side % _TILE_SIDE == 8 else _TILE_SIDE for side in stage_shape_for(request)
    )
    packing = request.elements.packing
    return request.tile or (rows, columns if packing == 1 else _TILE_SIDE * packing)


def stage_n_for(request: BenchRequest) -> int:
    most = request.stage_shape[0] if request.stage_shape else _STAGE_SIDE
    return request.stage_n or _side(request.workload.sizes[1], most, tile_for(request)[0])


def _side(size: int, most: int, tile: int) -> int:
    return round_up(min(1 << (size - 1).bit_length(), most), tile)


def _try_each(request: BenchRequest, variants: list[Variant], stages: int) -> Candidates:
    candidates = Candidates([], {})
    for variant in variants:
        try:
            candidates.designs.append(_design(request, variant, stages))
        except RuleError as error:
            candidates.left_out[variant.label(request.elements.bits)] = error
    if not candidates.designs:
        raise next(iter(candidates.left_out.values()))
    return candidates


def _design(request: BenchRequest, variant: Variant, stages: int) -> Design:
    workload, device, elements = request.workload, request.device, request.elements
    layout, read = _layout_for(request, variant), _read_for(request)
    if layout == "tma" and device.arch.number < TMA_ARCH:
        raise RuleError("tma-architecture", f"{device.name} has no TMA, which came with sm_90")
    if read == "ldmatrix" and device.arch.number < LDMATRIX_ARCH:
        raise RuleError(
            "ldmatrix-architecture", f"{device.name} has no ldmatrix, which came with sm_75"
        )
    _check_memory(request, tables=0)
    placements, block = _placements(request, variant, layout, stages)
    for placement in placements:
        _check_tile(placement, read)
    _check_fit(shared_per_stage(*placements), stages, device)

    def design_of(problem: Workload) -> Design:
        left, right = (
            _feed(operand, placement, request)
            for operand, placement in zip(problem.operands, placements, strict=True)
        )
        return Design(
            workload=problem,
            elements=elements,
            variant=variant,
            layout=layout,
            read=read,
            stages=stages,
            device=device,
            block=block,
            registers=request.registers,
            left=left,
            right=right,
        )

    phases = tuple(design_of(problem) for _, problem in workload.phases)
    design = replace(phases[0], workload=workload, phases=phases) if phases else design_of(workload)
    _check_launch(design)
    copies = sum(
        (launch.grid[side] + launch.grid[2]) * launch.feeds[side].copies_per_stage
        for launch in design.launches
        for side in (0, 1)
    )
    _check_memory(request, tables=copies * OPERAND_WORDS * 8)
    return design


def _placements(
    request: BenchRequest, variant: Variant, layout: str, stages: int
) -> tuple[list[Placement], int]:
    """Each operand's, and the threads in a block."""
    (rows, depth), (tile_rows, tile_depth) = stage_shape_for(request), tile_for(request)
    packing = request.elements.packing
    if packing > 1 and not isinstance(request.workload, Gemm):
        raise RuleError("packed-workload", f"{request.dtype} is staged for GEMMs only")
    if depth % packing or tile_depth % packing or variant.pad % packing:
        raise RuleError("packed-bytes", "COLS and the padding must be even for 4-bit values")
    shape, tile = (rows, depth // packing), (tile_rows, tile_depth // packing)
    warps = math.gcd(_WARPS, rows // tile_rows) if layout == "ordered" else _WARPS
    block = request.block or warps * WARP_SIZE
    left, right = (operand.matrix_layout for operand in request.workload.operands)
    config = partial(
        StageMemoryConfig,
        swizzle=variant.swizzle,
        padding=variant.pad // packing,
        num_stages=stages,
    )
    configs = [
        config(shape, tile, matrix_layout=left, num_planes=ceil_div(block, WARP_SIZE)),
        # With one plane, the ordered layout is the contiguous one by columns.
        config((shape[1], stage_n_for(request)), tile[::-1], matrix_layout=right),
    ]
    size = request.elements.stored_type.itemsize
    return [Placement(stage, layout, size) for stage in configs], block


def _feed(operand: Operand, placement: Placement, request: BenchRequest) -> Feed:
    operand = request.elements.stored(operand)
    padded = operand.padded_shape(placement.element_bytes)
    tensor = {
        "dtype": request.elements.tma_type,
        "dims": operand.shape[::-1],
        "strides": [
            math.prod(padded[-n:]) * placement.element_bytes for n in range(1, len(padded))
        ],
    }
    if not placement.is_filled_by_tma:
        return vector_feed(tensor, placement, operand.window)
    try:
        feed = tma_feed(tensor, placement, operand.window)
        broken = list(check_architecture(feed.descriptor, request.device))
    except TensorMapError as error:
        broken = list(error.findings)
    if broken:
        raise RuleError(broken[0].rule, f"for TMA, {broken[0].message}")
    return feed


def _check_tile(placement: Placement, read: str) -> None:
    if (line_bytes := placement.tile_length * placement.element_bytes) % CHUNK_BYTES:
        raise RuleError(
            "tile-line",
            f"a tile's lines have {line_bytes} bytes, and copies move vectors of {CHUNK_BYTES}",
        )
    if read == "ldmatrix":
        check_ldmatrix(placement, placement.config.tile_shape)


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
    # Packed values count a byte each, as the reference unpacks them.
    workload, size = request.workload, request.elements.stored_type.itemsize
    operands = sum(math.prod(operand.padded_shape(size)) * size for operand in workload.operands)
    product = math.prod(workload.sizes[:2]) * np.dtype(product_type(workload)).itemsize
    if (needed := operands + product + tables) > MEMORY_LIMIT:
        raise RuleError(
            "memory-limit",
            f"{workload} needs {math.ceil(needed / 2**30 * 10) / 10:,} GiB for its operands and "
            f"their product, and the limit is {MEMORY_LIMIT >> 30} GiB",
        )
