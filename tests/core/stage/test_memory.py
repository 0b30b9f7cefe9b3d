import ml_dtypes
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from gputool_core.errors import RuleError
from gputool_core.stage import StageMemoryConfig, StridedStageMemory
from gputool_core.stage.placement import LAYOUTS
from gputool_core.swizzle import MODES, Swizzle
from gputool_core.tensormap import TensorMap
from gputool_core.tma import load
from support.tma_vectors import vectors


def stage_of(shape=(32, 64), layout="strided", dtype="f16", alignment=None, **options):
    return StridedStageMemory(StageMemoryConfig(shape, **options), dtype, layout, alignment)


def numbered(shape, dtype):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


@pytest.mark.parametrize("case", vectors("stage"))
def test_tile_orders_match_cubek(case):
    given = case["config"]
    layout = given["layout"].replace("_", "-").replace("contiguous-ordered", "ordered")
    stage = stage_of(
        np.multiply(given["tile"], given["tiles"]),
        layout,
        f"uint{8 * given['elem_bytes']}",
        tile_shape=given["tile"],
        num_planes=given["planes"],
        matrix_layout=given["matrix_layout"],
        swizzle=given["swizzle"],
    )
    for index, number in np.ndenumerate(case["tile_index"]):
        tile = stage.get_tile(index)
        assert tile.start == number * (tile.end - tile.start)


@pytest.mark.parametrize(
    ("layout", "tiles_across", "swizzle", "byte", "wavefronts"),
    [
        ("strided", 4, "none", 2740, 32),
        ("strided", 4, "32B", 2724, 16),
        ("strided", 4, "64B", 2724, 8),
        ("strided", 4, "128B", 2788, 4),
        ("strided", 8, "128B", 5396, 8),
        ("strided", 2, "64B", 1364, 4),
        ("contiguous-row", 4, "none", 2740, 8),
        ("contiguous-row", 4, "32B", 2724, 4),
    ],
)
def test_the_worked_table(layout, tiles_across, swizzle, byte, wavefronts):
    stage = stage_of((64, 16 * tiles_across), layout, swizzle=swizzle)
    marked = np.zeros((16, 16))
    marked[21 - 16, 26 - 16] = 1
    stage.get_tile((1, 1)).write(marked)
    assert np.flatnonzero(stage.as_slice(1) == 1).tolist() == [byte // 2]
    assert stage.as_stage_tile().addresses()[21, 26] == byte
    cost = stage.get_tile((0, 0)).bank_conflicts()
    assert (cost.wavefronts, cost.ideal_wavefronts) == (wavefronts, 4)


def upstream_tile(config, layout, row, column):
    """CubeCL's start, end and stride, in elements."""
    (rows, columns), (tr, tc) = config.tile_grid, config.tile_shape
    if layout == "strided" and config.is_row_major:
        start, stride = row * tr * columns * tc + column * tc, columns * tc
        return start, start + (tr - 1) * stride + tc, stride
    if layout == "strided":
        start, stride = column * tc * rows * tr + row * tr, rows * tr
        return start, start + (tc - 1) * stride + tr, stride
    group = rows // config.num_planes
    by_rows, by_columns = row * columns + column, column * rows + row
    number = {
        "contiguous-row": by_rows,
        "contiguous-col": by_columns,
        "im2col": by_columns,
        "tma": by_columns if config.is_row_major else by_rows,
        "ordered": row // group * group * columns + column * group + row % group,
    }[layout]
    return number * tr * tc, (number + 1) * tr * tc, tc if config.is_row_major else tr


@st.composite
def stages(draw):
    tile = [draw(st.sampled_from([1, 4, 8, 16, 24])) for _ in range(2)]
    planes, down, across = (draw(st.integers(1, 3)) for _ in range(3))
    swizzle = draw(st.sampled_from([*MODES.values(), Swizzle(2, 3, 4), Swizzle(2, 4, -3)]))
    try:
        return stage_of(
            (tile[0] * planes * down, tile[1] * across),
            draw(st.sampled_from(LAYOUTS)),
            draw(st.sampled_from(["u8", "uint16", "uint32", "uint64"])),
            tile_shape=tile,
            num_planes=planes,
            swizzle=swizzle,
            matrix_layout=draw(st.sampled_from(["row", "col"])),
            num_stages=2,
        )
    except RuleError as error:
        assume(error.rule not in ("swizzle", "swizzle-span"))
        raise


@settings(max_examples=200)
@given(stages())
def test_tiles_lie_where_cubecl_puts_them(memory):
    config, size = memory.config, memory.dtype.itemsize
    stage, vector = memory.with_buffer_index(1), memory.smem.shape[1]
    matrix = np.random.default_rng(0).integers(0, 255, config.stage_shape).astype(stage.dtype)
    stage.as_stage_tile().write(matrix)
    assert np.all(np.asarray(memory.as_slice()).view(np.uint8) == 0xFF)
    assert np.array_equal(stage.as_slice(1)[stage.as_stage_tile().addresses() // size, 0], matrix)
    (tr, tc), is_strips = (
        config.tile_shape,
        stage.layout in ("tma", "im2col") and config.swizzle.bits,
    )
    for row, column in np.ndindex(config.tile_grid):
        tile = stage.get_tile((row, column))
        assert np.array_equal(tile.read(), matrix[row * tr :, column * tc :][:tr, :tc])
        if not is_strips:
            start, end, stride = upstream_tile(config, stage.layout, row, column)
            assert (tile.start * vector, tile.end * vector) == (start, end)
            assert tile.stride * vector == stride
            lines = tile.addresses() if config.is_row_major else tile.addresses().T
            line, place = np.indices(lines.shape)
            assert np.array_equal(lines, tile.swizzle.apply((start + line * stride + place) * size))


@pytest.mark.parametrize("swizzle", MODES)
@pytest.mark.parametrize("columns", [16, 64, 128])
def test_the_tma_layout_is_what_boxes_write(swizzle, columns):
    matrix = numbered((32, columns), np.uint16)
    stage = stage_of(matrix.shape, "tma", np.uint16, 128, swizzle=swizzle)
    width = min(MODES[swizzle].span // 2 or 16, columns)
    tensor_map = TensorMap.for_array(matrix, (32, width), swizzle)
    for strip in range(columns // width):
        address = strip * tensor_map.shared_bytes
        load(tensor_map, matrix, stage.smem.view(np.uint8), address, (strip * width, 0))
    assert np.array_equal(stage.as_stage_tile().read(), matrix)


def test_a_tile_in_several_pieces_has_no_stride():
    stage = stage_of((16, 32), "tma", "f32", swizzle="32B")
    assert stage.get_tile((0, 0)).stride is None
    assert stage_of((16, 64), "tma", swizzle="128B").get_tile((0, 1)).stride == 8


def test_every_buffer_starts_the_swizzles_pattern():
    stage = stage_of((16, 16), swizzle="128B", vector_size=8, num_stages=3)
    assert (stage.alignment, stage.buffer_bytes) == (1024, 1024)  # CubeCL's formula gives 512.
    starts = [stage.with_buffer_index(index).as_slice().ctypes.data for index in range(3)]
    assert [start % 1024 for start in starts] == [0, 0, 0]
    assert stage_of((16, 16), alignment=4096).buffer_bytes == 4096
    assert stage_of((3, 8), tile_shape=(1, 8)).buffer_bytes == 48


def test_another_layout_sees_the_same_bytes():
    strided = stage_of((16, 32), dtype="uint16", num_stages=2).with_buffer_index(1)
    contiguous = strided.with_layout("contiguous-row")
    strided.as_stage_tile().write(numbered((16, 32), np.uint16))
    assert np.shares_memory(strided.as_slice(), contiguous.as_slice())
    assert np.array_equal(contiguous.get_tile((0, 1)).read(), 256 + numbered((16, 16), np.uint16))


def test_slices_take_any_vector_size_and_only_one_kind_writes():
    stage = stage_of((16, 16), swizzle="128B")
    assert [stage.as_slice(n).shape for n in (None, 2, 64)] == [(64, 8), (256, 2), (8, 64)]
    stage.as_slice_mut(4)[:] = 0
    writable = stage.as_slice_mut(2)
    writable += 3
    assert np.all(stage.get_tile((0, 0)).read() == 3)
    with pytest.raises(ValueError, match="read-only"):
        stage.as_slice(4)[0] = 1


def test_after_free_every_view_raises():
    stage = stage_of(num_stages=2)
    view, tile = stage.with_buffer_index(1).with_layout("tma"), stage.get_tile((0, 0))
    tile.write(2)
    vectors, smem = stage.as_slice_mut(4), stage.smem
    part, kept = vectors[:2].T, vectors[:2].copy()
    view.free()
    uses = [
        *(stage.as_slice, view.as_slice_mut, stage.as_stage_tile, stage.free),
        *(tile.read, tile.addresses, tile.bank_conflicts, lambda: tile.write(0)),
        *(lambda: stage.smem, lambda: view.get_tile((0, 0)), lambda: view.with_layout("tma")),
        *(lambda: stage.with_buffer_index(0), lambda: vectors[0], lambda: smem + 1),
        *(lambda: part.tolist(), lambda: np.concatenate([part]), lambda: list(vectors)),
        lambda: vectors.__setitem__(0, 1),
    ]
    for use in uses:
        with pytest.raises(RuleError, match="was freed"):
            use()
    assert kept.tolist() == [[2] * 4] * 2


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("f16", np.float16), ("u8", np.uint8), ("bf16", ml_dtypes.bfloat16), ("int32", np.int32)],
)
def test_type_names_count_bits(name, dtype):
    stage = stage_of(dtype=name)
    stage.get_tile((1, 2)).write(7)
    assert stage.dtype == stage_of(dtype=dtype).dtype == dtype
    assert np.array_equal(stage.get_tile((1, 2)).read(), np.full((16, 16), 7, dtype))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: stage_of((20, 64)), "not a whole number of 16x16 tiles"),
        (lambda: stage_of((0, 64)), "1 or more"),
        (lambda: stage_of(64), "two numbers"),
        (lambda: stage_of(layout="diagonal"), "use one of strided"),
        (lambda: stage_of(matrix_layout="C"), "row, col"),
        (lambda: stage_of(dtype=object), "1, 2, 4 or 8 bytes"),
        (lambda: stage_of(dtype="f2"), "no dtype"),
        (lambda: stage_of(alignment=48), "power of two"),
        (lambda: stage_of(vector_size=32), "divides a tile's line of 16"),
        (lambda: stage_of(vector_size=16, swizzle="128B"), "keeps only 16 together"),
        (lambda: stage_of(layout="ordered", num_planes=3), "3 warps do not divide 2"),
        (lambda: stage_of((16, 96), "tma", swizzle="128B"), "192 bytes cannot be cut"),
        (lambda: stage_of((16, 16), swizzle="128B").with_layout("tma"), "needs 2048 bytes"),
        (lambda: stage_of((2**40, 16)), "the most is"),
        (lambda: stage_of(num_stages=2).with_buffer_index(2), "use 0 to 1"),
        (lambda: stage_of().get_tile((2, 0)), r"the last is \(1, 3\)"),
        (lambda: stage_of().get_tile((0, -1)), "0 or more"),
        (lambda: stage_of().as_slice(3), "do not divide"),
        (lambda: stage_of().get_tile((0, 0)).write(np.ones(16)), "give 16x16"),
        (lambda: stage_of().get_tile((0, 0)).write("x"), "not float16"),
    ],
)
def test_what_cannot_be_is_refused(call, words):
    with pytest.raises(RuleError, match=words):
        call()
