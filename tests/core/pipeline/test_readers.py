import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gputool_core.convolution import ConvolutionParams
from gputool_core.errors import GputoolError
from gputool_core.pipeline import Hazard, TmaIm2colGlobalReader, TmaTiledGlobalReader
from gputool_core.stage import StageMemoryConfig
from gputool_core.tma import MBarrier
from support import convolution

SWIZZLES = st.sampled_from(["none", "32B", "64B", "128B"])
M, N, K = 48, 16, 32


def random_tensor(shape, seed):
    """A view with padded rows, whose padding would spoil any product."""
    padded = np.full((*shape[:-1], shape[-1] // 8 * 8 + 8), np.nan, np.float16)
    padded[..., : shape[-1]] = np.random.default_rng(seed).integers(-3, 4, shape)
    return padded[..., : shape[-1]]


def staged(reader):
    barrier = MBarrier(1)
    barrier.arrive_expect_tx(reader.expect_tx)
    reader.fill_stage(barrier, 0)
    barrier.wait(0)
    matrix = reader.stage(0).as_stage_tile().read()
    reader.release(0)
    return matrix


def pipelined_block(left, right, depth):
    """A step more than K needs, which must add nothing."""
    barriers, total = [MBarrier(1) for _ in range(depth)], np.zeros((M, N))
    steps = -(-left.shape[1] // K) + 1
    for turn in range(steps + depth - 1):
        if turn < steps:
            barriers[turn % depth].arrive_expect_tx(left.expect_tx + right.expect_tx)
            for reader in (left, right):
                reader.fill_stage(barriers[turn % depth], turn % depth)
                reader.advance_view(K)
        if turn >= depth - 1:
            lap, slot = divmod(turn - depth + 1, depth)
            barriers[slot].wait(lap % 2)
            a, b = (reader.stage(slot).as_stage_tile().read() for reader in (left, right))
            total += a.astype(float) @ b.astype(float)
            left.release(slot)
            right.release(slot)
    return total


@settings(max_examples=120)
@given(convolution.convolutions(), SWIZZLES, st.integers(1, 4), st.data())
def test_a_block_of_each_pass_matches_direct_convolution(problem, swizzle, depth, data):
    shape, count, params, operation = problem
    images = random_tensor(shape, 0)
    filters = random_tensor((count, *params.kernel_size, shape[-1]), 1)
    outputs = convolution.forward(images.astype(float), filters.astype(float), params)
    gradient = random_tensor((outputs[..., 0].size, count), 2)
    spread = gradient.reshape(outputs.shape)

    def config(shape, layout="row"):
        return StageMemoryConfig(shape, swizzle=swizzle, matrix_layout=layout, num_stages=depth)

    if operation == "forward":
        wanted = outputs.reshape(-1, count)
    elif operation == "data-grad":
        wanted = convolution.data_gradient(shape, spread.astype(float), filters, params)
        phase = data.draw(st.sampled_from(params.data_gradient_phases(shape[1:-1])))
        wanted, images = wanted[:, *phase.pixels].reshape(-1, shape[-1]), spread
        params, transposed = phase.params, filters[:, *phase.taps].swapaxes(0, -1)
        filters = random_tensor(transposed.shape, 3)
        filters[...] = transposed
    else:
        wanted = convolution.weight_gradient(images.astype(float), spread.astype(float), params)
        padding = TmaIm2colGlobalReader(images, params, config((K, N))).padded_channels - shape[-1]
        wanted = np.pad(wanted, [(0, 0)] * (wanted.ndim - 1) + [(0, padding)]).reshape(count, -1)

    row = data.draw(st.integers(0, len(wanted) - 1)) // 8 * 8
    column = data.draw(st.integers(0, wanted.shape[1] - 1)) // N * N
    if operation == "weight-grad":
        narrow = StageMemoryConfig((M, K), matrix_layout="col", num_stages=depth)
        left = TmaTiledGlobalReader(gradient, narrow, row)
        right = TmaIm2colGlobalReader(
            images, params, config((K, N)), 0, column, operation=operation
        )
    else:
        left = TmaIm2colGlobalReader(images, params, config((M, K)), row, operation=operation)
        right = TmaTiledGlobalReader(filters, config((K, N), "col"), 0, column, operand="right")
    block = np.pad(wanted, [(0, M), (0, N)])[row : row + M, column : column + N]
    assert np.array_equal(pipelined_block(left, right, depth), block)


@given(convolution.convolutions())
def test_the_phases_hold_each_pixel_that_meets_a_tap_once(problem):
    shape, _, params, _ = problem
    ones = np.ones((shape[0], *params.output_shape(shape[1:-1]), 1))
    met = convolution.data_gradient(
        (*shape[:-1], 1), ones, np.ones((1, *params.kernel_size, 1)), params
    )
    held = np.zeros(met.shape)
    for phase in params.data_gradient_phases(shape[1:-1]):
        held[:, *phase.pixels] += 1
    assert np.all((held == 1) | ((held == 0) & (met == 0)))


@pytest.mark.parametrize("swizzle", ["none", "128B"])
@pytest.mark.parametrize("layout", ["row", "col"])
def test_a_stage_taller_than_a_box_takes_several(swizzle, layout):
    stored, flip = random_tensor((700, 100), 0), 1 if layout == "row" else -1
    config = StageMemoryConfig((528, 128)[::flip], swizzle=swizzle, matrix_layout=layout)
    reader = TmaTiledGlobalReader(stored, config, *(200, 8)[::flip])
    wanted = np.pad(stored, (0, 100))[200:728, 8:136]
    assert reader.tensor_map.box[1] == 176
    assert np.array_equal(staged(reader), wanted if layout == "row" else wanted.T)


def test_the_descriptor_has_cutlasss_corners():
    images, config = np.zeros((2, 9, 12, 24), np.float16), StageMemoryConfig((64, 32))
    params = ConvolutionParams((3, 5), padding=(0, 1), dilation=(2, 1))
    maps = [
        TmaIm2colGlobalReader(images, params, config, operation=operation).tensor_map
        for operation in ("forward", "data-grad")
    ]
    assert [(each.lower, each.upper) for each in maps] == [((-1, 0), (-3, -4)), ((-3, -4), (-1, 0))]
    assert (maps[0].channels, maps[0].pixels) == (16, 64)


def test_only_tf32_rounds():
    matrix, config = np.full((16, 16), 1 + 2**-12, np.float32), StageMemoryConfig((16, 16))
    assert np.array_equal(staged(TmaTiledGlobalReader(matrix, config)), matrix)
    assert np.all(staged(TmaTiledGlobalReader(matrix, config, dtype="tf32")) == 1)


def im2col(shape=(1, 8, 8, 16), config=None, *offsets, params=None, **options):
    params, config = params or ConvolutionParams((3, 3)), config or StageMemoryConfig((16, 16))
    return TmaIm2colGlobalReader(np.ones(shape, np.float16), params, config, *offsets, **options)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: im2col((1, 8, 8, 3)), "pad the row stride to 16 bytes"),
        (lambda: im2col((8, 8, 16)), "1 spatial axes"),
        (lambda: im2col((1, 2, 2, 16)), "filter spans 3 pixels"),
        (lambda: im2col(config=StageMemoryConfig((16, 16), matrix_layout="col")), "use row"),
        (lambda: im2col(config=StageMemoryConfig((2, 16), (2, 16))), "multiple of 4 lines"),
        (lambda: im2col(config=(16, 16)), "give a StageMemoryConfig"),
        (lambda: im2col(operation="backward"), "forward, weight-grad, data-grad"),
        (lambda: im2col(padded_channels=24), "use 32"),
        (lambda: im2col().advance_view(8), "multiple of 16"),
        (lambda: im2col().advance_view(-16), "0 or more"),
        (lambda: im2col().advance_view(2**70), "use 0 to"),
        (lambda: im2col().stage(1), "use 0 to 0"),
        (lambda: im2col().fill_stage(None, 0), "give an MBarrier"),
        (
            lambda: im2col(params=ConvolutionParams((3, 3), 2), operation="data-grad"),
            "strided data gradient",
        ),
        (
            lambda: im2col((1, 9, 9, 9, 16), params=ConvolutionParams((2, 2, 2), 1, 16, 32)),
            "32 pixels from its first.* reach 31",
        ),
        (
            lambda: staged(
                TmaTiledGlobalReader(np.ones((8, 8)), StageMemoryConfig((16, 16)), 0, 1)
            ),
            "illegal instruction",
        ),
    ],
)
def test_what_tma_cannot_do_is_refused(call, words):
    with pytest.raises(GputoolError, match=words):
        call()


@pytest.mark.parametrize(
    ("script", "kind", "words"),
    [
        ("read", "early_read", "stage 1 .* 0 of its 512 bytes .* never filled"),
        ("expect fill read", "early_read", "stage 1 .* 512 bytes are in flight.* expects 512"),
        ("expect fill slice", "early_read", "stage 1 .* 512 bytes are in flight"),
        ("expect fill wait1 read", "early_read", "with parity 0"),
        ("arrive fill wait0 read", "early_read", "expects 0; .*before that arrival"),
        ("arrive late fill wait0 read", "early_read", "before that arrival"),
        ("arrive late fill wait1", "deadlock", "before that arrival"),
        ("late fill read", "early_read", "add 1 arrival, then wait with parity 0"),
        ("less fill read", "early_read", "256 bytes more, then wait with parity 0"),
        ("expect fill release", "early_read", "stage 1 .* released too early"),
        ("expect fill wait0 release expect fill wait0 read", "early_read", "with parity 1"),
        ("expect fill wait0 release read", "late_read", "stage 1 .* after its release.* 512"),
        ("expect fill fill", "early_refill", "stage 1 .* 512 bytes are in flight"),
        ("expect fill wait0 read fill", "early_refill", "stage 1 .* 512 bytes are still in use"),
        ("fill wait0", "deadlock", "lacks 1 of 1 arrivals.*512 for stage 1"),
        ("more fill wait0", "deadlock", "expects 1024 bytes and 512 .* stage 1.* 512 bytes fewer"),
        ("more fill poll", "deadlock", "expects 1024 bytes and 512"),
        ("expect wait0", "deadlock", "expects 512 bytes and none are in flight"),
        ("expect fill wait0 wait1", "deadlock", "last served stage 1.* takes parity 0"),
        (
            "less fill wait0",
            "short_expect",
            "expects 256 bytes and 512 .* stage 1.* 256 bytes more",
        ),
    ],
)
def test_each_hazard_names_the_stage_and_the_bytes(script, kind, words):
    reader, barrier = im2col(config=StageMemoryConfig((16, 16), num_stages=2)), MBarrier(1)
    tile = reader.stage(1).get_tile((0, 0))

    def poll():
        while not barrier.test_wait(0):
            pass

    actions = {
        "expect": lambda: barrier.arrive_expect_tx(512),
        "more": lambda: barrier.arrive_expect_tx(1024),
        "less": lambda: barrier.arrive_expect_tx(256),
        "arrive": barrier.arrive,
        "late": lambda: barrier.expect_tx(512),
        "fill": lambda: reader.fill_stage(barrier, 1),
        "wait0": lambda: barrier.wait(0),
        "wait1": lambda: barrier.wait(1),
        "poll": poll,
        "read": tile.read,
        "slice": reader.stage(1).as_slice,
        "release": lambda: reader.release(1),
    }
    *harmless, last = map(actions.get, script.split())
    for action in harmless:
        action()
    with pytest.raises(Hazard, match=words) as raised:
        last()
    assert raised.value.kind == kind


def test_a_copy_lands_in_the_wait_and_a_hazard_changes_nothing():
    matrix, barrier = np.zeros((16, 16), np.float16), MBarrier(2)
    reader = TmaTiledGlobalReader(matrix, StageMemoryConfig((16, 16)))
    reader.fill_stage(barrier, 0)
    barrier.arrive_expect_tx(512)
    with pytest.raises(Hazard):
        barrier.wait(0)
    matrix[:] = 5
    barrier.arrive()
    assert barrier.test_wait(0)
    held = reader.stage(0).as_slice()
    assert np.all(held == 5)
    reader.release(0)
    with pytest.raises(Hazard, match="after its release"):
        held[0]


def test_two_readers_alike_have_different_names():
    def hazard(**options):
        with pytest.raises(Hazard) as raised:
            im2col(**options).release(0)
        return str(raised.value)

    assert hazard() != hazard()
    assert "stage 0 of Q was" in hazard(name="Q")
