import numpy as np
import pytest
from tensor_layouts import Layout
from tensor_layouts import analysis as judge

from gputool_core.errors import RuleError
from gputool_core.stage import (
    StageMemoryConfig,
    StridedStageMemory,
    bank_conflicts,
    ldmatrix_conflicts,
)
from gputool_core.stage.placement import Placement
from gputool_core.stage.reads import TileRead
from support.tma_vectors import vectors


def first_tile(dtype, stage_shape, tile_shape, **options):
    config = StageMemoryConfig(stage_shape, tile_shape, **options)
    return StridedStageMemory(config, dtype, "strided").get_tile((0, 0))


@pytest.mark.parametrize("case", vectors("banks"))
def test_costs_match_nsight_compute(case):
    cost = bank_conflicts(case["addresses"], case["width"])
    assert {"wavefronts": cost.wavefronts, "conflicts": cost.conflicts} == case["expect"]


@pytest.mark.parametrize("width", [1, 2, 4])
def test_narrow_accesses_agree_with_tensor_layouts(width):
    for stride in range(130):
        expected = judge.bank_conflicts(Layout(32, stride), element_bytes=width)["max_ways"]
        assert bank_conflicts(np.arange(32) * stride * width, width).wavefronts == expected


@pytest.mark.parametrize(
    ("addresses", "width", "wavefronts", "conflicts"),
    [
        ([None] * 32, 4, 0, 0),
        ([0] * 32, 16, 2, 0),
        (range(0, 512, 16), 16, 4, 0),
        (range(0, 4096, 128), 16, 32, 28),
        (range(0, 4096, 128), 8, 32, 30),
        ([8 * (lane // 4 * 2 + lane % 2) for lane in range(32)], 8, 1, 0),  # Paired with i ^ 2.
        ([0, 128], 4, 2, 1),
    ],
)
def test_groups_and_pairing(addresses, width, wavefronts, conflicts):
    cost = bank_conflicts(addresses, width)
    assert (cost.wavefronts, cost.conflicts) == (wavefronts, conflicts)


def test_ldmatrix_never_pairs():
    pairs = [16 * (lane // 2) for lane in range(32)]
    assert (bank_conflicts(pairs, 16).wavefronts, ldmatrix_conflicts(pairs).wavefronts) == (2, 4)
    assert ldmatrix_conflicts(range(0, 1024, 128)).conflicts == 7


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: bank_conflicts([0] * 33, 4), "over 32"),
        (lambda: bank_conflicts([0], 3), "width is 3"),
        (lambda: bank_conflicts([0, 8], 16), "lane 1's address is 8"),
        (lambda: bank_conflicts([-4], 4), "0 or more"),
        (lambda: bank_conflicts([1.5], 4), "whole number"),
        (lambda: bank_conflicts(7, 4), "one for each lane"),
        (lambda: ldmatrix_conflicts([0] * 24), "8, 16 or 32"),
        (lambda: first_tile("f16", (4, 16), (4, 16)).bank_conflicts(), "multiple of 8x8"),
        (lambda: first_tile("f16", (8, 8), (8, 8)).bank_conflicts("wgmma"), "ldmatrix, rows"),
    ],
)
def test_bad_accesses_are_refused(call, words):
    with pytest.raises(RuleError, match=words):
        call()


@pytest.mark.parametrize(
    ("matrix_layout", "stage_shape", "by_rows", "by_columns"),
    [("row", (32, 32), 32, 1024), ("col", (32, 32), 1024, 32)],
)
def test_a_transpose_conflicts_32_ways(matrix_layout, stage_shape, by_rows, by_columns):
    tile = first_tile("f32", stage_shape, (32, 32), matrix_layout=matrix_layout)
    assert tile.bank_conflicts("rows").wavefronts == by_rows
    assert tile.bank_conflicts("columns").wavefronts == by_columns


@pytest.mark.parametrize("swizzle", ["none", "32B", "64B", "128B"])
@pytest.mark.parametrize("matrix_layout", ["row", "col"])
def test_a_tiles_read_is_one_ldmatrix_x4(swizzle, matrix_layout):
    tile = first_tile("f16", (64, 64), (16, 16), swizzle=swizzle, matrix_layout=matrix_layout)
    lines = tile.addresses() if matrix_layout == "row" else tile.addresses().T
    lanes = [lines[lane % 16, lane // 16 * 8] for lane in range(32)]
    assert tile.bank_conflicts() == ldmatrix_conflicts(lanes)


def test_the_worst_group_queues_under_shared_banks():
    config = StageMemoryConfig((16, 32))
    addresses = StridedStageMemory(config, "f16", "strided").get_tile((0, 0)).addresses()
    served = TileRead(Placement(config, "strided", 2), addresses, "ldmatrix").worst_group()
    assert [(lane.element[0], lane.wavefront, lane.banks.start) for lane in served] == [
        (row, row // 2, row % 2 * 16) for row in range(8)
    ]
