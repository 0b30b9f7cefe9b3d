"""The compiled copies against the slow definition, on seeded random maps."""

import itertools
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from gputool_core.convolution import ConvolutionParams
from gputool_core.tensormap import TensorMap
from gputool_core.tensormap.copy_rules import REDUCTIONS
from gputool_core.tma import copies, load, load_many, load_multicast, store
from support.tma_reference import NUMPY_TYPES, SWIZZLES, loaded, random_case, reduced, stored

FORMS = [("rows", 2), *(("tiled", n) for n in range(1, 6)), *(("im2col", n) for n in (3, 4, 5))]
EVERY_REDUCTION = [(name, dtype) for name, dtypes in REDUCTIONS.items() for dtype in dtypes]


def cases(mode, rank, seeds, **options):
    for seed, swizzle in itertools.product(range(seeds), SWIZZLES):
        yield random_case(seed, mode, rank, swizzle, **options)


@pytest.mark.parametrize(("mode", "rank"), FORMS)
def test_load(mode, rank):
    for case in cases(mode, rank, 25):
        shared, credited = loaded(case)
        assert load(*case.arguments, **case.operands) == credited
        assert case.shared.tobytes() == shared, case


@pytest.mark.parametrize(("mode", "rank"), FORMS)
def test_store(mode, rank):
    for case in cases(mode, rank, 20, store=True):
        tensor = stored(case)
        store(*case.arguments, **case.operands)
        assert case.tensor.tobytes() == tensor, case


@pytest.mark.parametrize(("operation", "dtype"), EVERY_REDUCTION)
def test_reduce(operation, dtype):
    for (mode, rank), swizzle in zip(FORMS[1:] * 2, itertools.cycle(SWIZZLES)):
        case = random_case(0, mode, rank, swizzle, store=True, dtype=dtype)
        tensor = stored(case, operation)
        store(*case.arguments, reduce=operation)
        assert case.tensor.tobytes() == tensor, case


@pytest.mark.parametrize(("operation", "dtype"), EVERY_REDUCTION)
def test_reductions_of_awkward_values_agree_with_numpy(operation, dtype):
    kind = np.dtype(NUMPY_TYPES[dtype])
    unsigned, sign = np.dtype(f"u{kind.itemsize}"), 1 << 8 * kind.itemsize - 1
    edges = [0, 1, 2, 3, sign - 2, sign - 1]
    if "f" in dtype:
        normal = 1 << ml_dtypes.finfo(kind).nmant
        edges += [
            normal - 1,
            normal,
            sign // 2,
            sign - normal - 1,
            sign - normal,
            sign - normal + 1,
        ]
    edges = np.array(edges + [edge | sign for edge in edges], unsigned)
    rng = np.random.default_rng(0)
    old = rng.integers(0, 2 * sign, 1 << 14, unsigned)
    # Near in size, so that sums cancel, carry and tie.
    nudge = rng.integers(0, 2 * sign, old.size, unsigned)
    new = old ^ (nudge & sign) ^ nudge >> rng.integers(3, 8 * kind.itemsize, old.size, unsigned)
    old[: edges.size**2], new[: edges.size**2] = (
        axis.ravel() for axis in np.meshgrid(edges, edges)
    )
    wanted = reduced(operation, old.view(kind), new.view(kind))

    tensor_map = TensorMap(dtype=dtype, dims=(64, 256), box=(64, 256))
    store(tensor_map, old, new.view(np.uint8), 0, (0, 0), reduce=operation)

    np.testing.assert_array_equal(old, wanted.view(unsigned))


@pytest.mark.parametrize(("mode", "rank"), FORMS)
def test_multicast(mode, rank):
    for mask, case in enumerate(cases(mode, rank, 2), start=1):
        cluster = [case.shared + cta for cta in range(4)]
        outcomes = [loaded(replace(case, shared=shared)) for shared in cluster]
        wanted = [
            outcomes[cta] if mask >> cta & 1 else (cluster[cta].tobytes(), 0) for cta in range(4)
        ]
        arguments = replace(case, shared=cluster).arguments
        credits = load_multicast(*arguments, **case.operands, mask=mask)
        assert list(zip(map(bytes, cluster), credits, strict=True)) == wanted


@pytest.mark.parametrize(
    ("mask", "barrier_rank", "tiles"),
    [(0b1111, 0, (2, 0, 2, 0)), (0b1010, 2, (1, 0, 1, 0)), (0b0001, 3, (0, 1, 0, 0))],
)
def test_a_cta_pair_credits_the_barrier_of_the_named_parity(mask, barrier_rank, tiles):
    tensor, cluster = np.ones(16, np.uint8), np.zeros((4, 16), np.uint8)
    tensor_map = TensorMap.for_array(tensor, [16])
    credits = load_multicast(
        tensor_map, tensor, cluster, 0, [0], mask=mask, barrier_rank=barrier_rank
    )
    assert credits == tuple(16 * count for count in tiles)
    assert cluster[:, 0].tolist() == [mask >> cta & 1 for cta in range(4)]


@pytest.mark.parametrize(("mode", "rank"), FORMS[1:])
def test_load_many_is_each_load_in_turn(mode, rank, monkeypatch):
    monkeypatch.setattr(copies, "_BATCH_BYTES", 2048)
    for case in cases(mode, rank, 3):
        shared = np.resize(case.shared, case.shared.size + 1024)
        addresses = case.address + 128 * np.array([0, 8, 1, 3], np.uint32)  # Tiles may overlap.
        coords = np.tile(np.array(case.coords, np.int32), (4, 1))
        coords[:, -1] += 16 * np.arange(4) if rank == 1 else np.arange(4)
        offsets = np.arange(4 * (rank - 2)).reshape(4, -1) % 3 if mode == "im2col" else None
        wanted, total = shared.copy(), 0
        for index in range(4):
            operands = {} if offsets is None else {"offsets": offsets[index].tolist()}
            step = replace(case, shared=wanted, address=int(addresses[index]), operands=operands)
            image, credited = loaded(replace(step, coords=coords[index].tolist()))
            wanted, total = np.frombuffer(image, np.uint8), total + credited

        assert load_many(case.tensor_map, case.tensor, shared, addresses, coords, offsets) == total
        assert shared.tobytes() == wanted.tobytes()


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("seed", range(8))
def test_a_convolutions_map_gives_numpys_sliding_windows(axes, seed):
    rng = np.random.default_rng([axes, seed])
    kernel, stride, dilation = rng.integers(1, [[4], [4], [3]], (3, axes))
    padding = rng.integers(0, 3, axes)
    images = rng.integers(1, 1 << 30, (2, *rng.integers(5, 7, axes), 4), np.uint32)
    padded = np.pad(images, [(0, 0), *zip(padding, padding, strict=True), (0, 0)])
    params = ConvolutionParams(kernel, stride, padding, dilation)
    tensor_map = TensorMap.for_convolution(images, params, channels=4, pixels=1024)
    shared = np.zeros(tensor_map.shared_bytes, np.uint8)

    for tap in np.ndindex(*kernel):
        first, reach = tap * dilation, (kernel - 1) * dilation
        window = map(slice, first, padded.shape[1:-1] - reach + first, stride)
        wanted = padded[:, *window]
        assert wanted.shape[1:-1] == params.output_shape(images.shape[1:-1])
        load(tensor_map, images, shared, 0, (0, *tensor_map.lower, 0), first[::-1])
        rows = wanted.reshape(-1, 4)[:1024]
        np.testing.assert_array_equal(shared.view(np.uint32).reshape(-1, 4)[: len(rows)], rows)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, np.int8, np.int16])
def test_any_array_type_comes_back_as_it_went(dtype):
    matrix = np.random.default_rng(0).integers(-8, 8, (32, 64)).astype(dtype)
    tensor_map = TensorMap.for_array(matrix, (32, 64), "128B")
    shared, result = np.zeros(tensor_map.shared_bytes, np.uint8), np.zeros_like(matrix)
    load(tensor_map, matrix, shared, 0, (0, 0))
    store(tensor_map, result, shared, 0, (0, 0))
    assert result.tobytes() == matrix.tobytes()


def test_ftz_keeps_the_sign_of_a_subnormal_and_tf32_ties_go_to_even():
    bits = np.array([0x807F_FFFF, 0x0000_0001, 0x3F80_1000, 0x3F80_3000], np.uint32)
    shared = np.zeros(16, np.uint8)
    load(TensorMap.for_array(bits, [4], dtype="tf32_ftz"), bits, shared, 0, [0])
    assert shared.view(np.uint32).tolist() == [0x8000_0000, 0, 0x3F80_0000, 0x3F80_4000]
