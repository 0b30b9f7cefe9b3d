import math
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from gputool_core.convolution import ConvolutionParams
from gputool_core.devices import find_device
from gputool_core.errors import RuleError
from gputool_core.pipeline import Hazard
from gputool_core.quantities import ceil_div
from gputool_core.stage.dtypes import element_type
from gputool_core.stage_bench import timing
from gputool_core.stage_bench.bench import operands_for, run_bench
from gputool_core.stage_bench.design import Design
from gputool_core.stage_bench.planning import SWIZZLES, BenchRequest, Candidates, choose
from gputool_core.stage_bench.reference import reference_product
from gputool_core.stage_bench.runner import pipelines
from gputool_core.stage_bench.suggest import nearest
from gputool_core.stage_bench.workloads import Convolution, Gemm
from support import convolution

DTYPES = ["f16", "bf16", "f32", "tf32", "e4m3", "e5m2", "s8", "u8", "s32", "f64"]
LAYOUTS = ["tma", "strided", "contiguous-row", "contiguous-col", "ordered"]
GEMMS = st.builds(Gemm, *[st.integers(1, 150)] * 3)
CONVOLUTIONS = convolution.convolutions().map(lambda problem: Convolution(*problem))
CONV = Convolution((2, 9, 9, 64), 16, ConvolutionParams((3, 3)))


@pytest.fixture(autouse=True, scope="module")
def one_timed_round():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timing, "_ROUNDS", 1)
        yield


def design_for(workload, **flags):
    [design] = choose(BenchRequest(workload=workload, **flags)).designs
    return design


def run(design, threads=1):
    return run_bench([Candidates([design], {})], threads)[0].runs[0]


def with_map(design, **changes):
    left = replace(design.left, descriptor=replace(design.left.descriptor, **changes))
    return replace(design, left=left)


def real_bytes(design):
    """What comes from the tensors: each operand once for each block of the other."""
    (m, n, k), (down, across, _) = design.workload.sizes, design.grid
    if design.phases:
        return sum(map(real_bytes, design.phases))
    k = ceil_div(k, design.elements.packing)
    left, right = m * k, n * k
    if isinstance(conv := design.workload, Convolution):
        ones = np.ones((*conv.images[:-1], 1)), np.ones((1, *conv.params.kernel_size, 1))
        met = int(convolution.forward(*ones, conv.params).sum())
        if conv.operation == "weight-grad":
            right = met * conv.images[-1]
        else:
            left = met * (conv.filters if conv.operation == "data-grad" else conv.images[-1])
    return (left * across + right * down) * design.left.placement.element_bytes


@settings(max_examples=250)
@given(
    st.one_of(GEMMS, CONVOLUTIONS, CONVOLUTIONS),
    st.fixed_dictionaries(
        {
            "dtype": st.sampled_from(list(DTYPES)),
            "layout": st.sampled_from(["tma", "tma", *LAYOUTS]),
            "swizzle": st.sampled_from(SWIZZLES),
            "stages": st.integers(1, 4),
            "stage_shape": st.sampled_from([None, (32, 32), (48, 16), (64, 48), (16, 128)]),
        }
    ),
    st.integers(1, 3),
)
def test_every_design_reproduces_the_product_and_counts_its_fill(workload, flags, threads):
    try:
        design = design_for(workload, **flags)
    except RuleError as error:
        assume(error.rule not in ("swizzle-span", "shared-size"))
        raise
    result = run(design, threads)
    assert result.mismatch is None
    assert design.total_bytes - result.fill_bytes == real_bytes(design)


@settings(max_examples=60)
@given(
    GEMMS,
    st.sampled_from(["e2m1", "s4", "u4_align8"]),
    st.sampled_from(LAYOUTS),
    st.sampled_from(SWIZZLES),
)
def test_four_bit_values_are_staged_two_to_a_byte(workload, dtype, layout, swizzle):
    design = design_for(workload, dtype=dtype, layout=layout, swizzle=swizzle)
    result = run(design)
    assert result.mismatch is None
    assert design.total_bytes - result.fill_bytes == real_bytes(design)


@settings(max_examples=100)
@given(
    st.one_of(GEMMS, CONVOLUTIONS),
    st.sampled_from(["u8", "f16", "f32"]),
    st.sampled_from(LAYOUTS[1:]),
    st.tuples(st.integers(0, 3), st.integers(0, 4), st.integers(3, 5) | st.just(-3)),
    st.integers(0, 17),
)
def test_any_swizzle_and_padding_reproduce_the_product(workload, dtype, layout, cute, pad):
    swizzle = "Swizzle<{},{},{}>".format(*cute)
    design = design_for(workload, dtype=dtype, layout=layout, swizzle=swizzle, pad=pad, read="rows")
    result = run(design)
    assert result.mismatch is None
    assert design.total_bytes - result.fill_bytes == real_bytes(design)


@pytest.mark.parametrize("read", ["ldmatrix", "columns"])
@pytest.mark.parametrize("dtype", ["u8", "f16", "f32"])
@pytest.mark.parametrize("row_bytes", [64, 128, 192, 256, 384, 512])
def test_all_finds_a_design_without_conflicts_for_any_row(row_bytes, dtype, read):
    columns = row_bytes // element_type(dtype).itemsize
    shapes = {"stage_shape": (64, columns), "tile": (32, 16), "layout": "strided"}
    request = BenchRequest(workload=Gemm(64, 64, 64), dtype=dtype, read=read, **shapes)
    designs = choose(replace(request, swizzle="all")).designs
    clean = [design for design in designs if not design.worst_tile.cost.conflicts]
    assert {bool(design.variant.pad) for design in clean} == {False, True}
    assert choose(request).designs[0].score[0] == 0


@settings(max_examples=60)
@given(CONVOLUTIONS)
def test_the_reference_is_direct_convolution(workload):
    rng, params = np.random.default_rng(0), workload.params
    left, right = (rng.integers(-9, 9, each.shape).astype(float) for each in workload.operands)
    if workload.operation == "forward":
        wanted = convolution.forward(left, right, params)
    elif workload.operation == "weight-grad":
        wanted = convolution.weight_gradient(right, left.reshape(workload.outputs), params)
    else:
        wanted = convolution.data_gradient(workload.images, left, right.swapaxes(0, -1), params)
    product = reference_product(workload, left, right, float, lambda share: None)
    assert np.array_equal(product.ravel(), wanted.ravel())


@pytest.mark.parametrize("workload", [Gemm(1030, 8, 1100), Gemm(8, 8, 300_000)])
def test_long_sums_stay_exact(workload):
    assert run(design_for(workload, dtype="u8")).verified


@pytest.mark.parametrize(
    ("workload", "fault"),
    [
        (Gemm(128, 128, 128), {"swizzle": "none"}),
        (CONV, {"swizzle": "128B_atom32"}),
        (CONV, {"upper": (0, 0)}),  # -padding, which happens to be right for "same" padding.
        (CONV, {"lower": (-1, 0)}),
    ],
)
def test_a_wrong_swizzle_or_corner_fails_verification(workload, fault):
    design = design_for(workload, swizzle="128B")
    assert run(design).verified
    wrong = run(with_map(design, **fault)).mismatch
    assert wrong.staged != wrong.expected


def test_the_compiled_loop_reports_a_wait_that_cannot_pass(monkeypatch):
    design = design_for(Gemm(128, 128, 256))
    monkeypatch.setattr(Design, "step_bytes", 32784)
    [pipeline] = pipelines(design, operands_for(design, 0), 1)
    with pytest.raises(Hazard, match=r"stage 0 .* expects 32784 bytes and the copies bring 32768"):
        pipeline.run(pipeline.steps)


def test_the_im2col_matrix_is_never_built():
    run(design_for(CONV))  # Compiles.
    workload = Convolution((2, 96, 96, 16), 8, ConvolutionParams((11, 11), padding=5))
    tracemalloc.start()
    assert run(design_for(workload)).verified
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * workload.sizes[0] * workload.sizes[2] / 8


def test_defaults_adapt():
    tiny = design_for(Gemm(20, 5, 30))
    assert (tiny.block_shape, tiny.stages, tiny.swizzle) == ((32, 16, 32), 1, "64B")
    assert design_for(Gemm(999, 999, 999), dtype="s8").block_shape == (128, 128, 128)
    assert design_for(replace(CONV, images=(2, 9, 9, 3))).left.padded_channels == 16
    old = design_for(Gemm(999, 999, 999), device=find_device("P100"))
    assert (old.layout, old.read, old.stages) == ("strided", "rows", 1)


def test_a_narrow_row_pays_for_the_whole_span():
    request = BenchRequest(workload=Gemm(64, 64, 64), stage_shape=(64, 16), swizzle="all", stages=2)
    footprints = [design.shared_bytes for design in choose(request).designs]
    assert footprints == [2 * (2 * 64 * pitch + 16) for pitch in (32, 32, 64, 128)]


SIZES = st.sampled_from([1, 4, 8, 12, 16, 24, 40, 64, 100, 128, 272, 512, 5000, 10**12])
SHAPES = st.none() | st.tuples(SIZES, SIZES)


@settings(max_examples=80)
@given(
    st.builds(
        BenchRequest,
        workload=st.one_of(st.builds(Gemm, SIZES, SIZES, SIZES), CONVOLUTIONS),
        dtype=st.sampled_from(["u8", "f16", "f32", "e2m1"]),
        stage_shape=SHAPES,
        stage_n=st.none() | SIZES,
        tile=SHAPES,
        stages=st.none() | SIZES,
        swizzle=st.sampled_from([None, "all", "Swizzle<3,3,4>", *SWIZZLES]),
        pad=st.sampled_from([None, None, 3, 8]),
        layout=st.sampled_from([None, *LAYOUTS]),
        read=st.sampled_from([None, "ldmatrix"]),
        device=st.sampled_from(["sm_70", "sm_86", "sm_90"]).map(find_device),
        block=st.none() | SIZES,
        registers=st.none() | SIZES,
    )
)
def test_every_impossible_request_has_a_nearest_one_that_works(request):
    designs = choose(nearest(request)).designs
    assert all(design.occupancy.active_blocks and math.prod(design.grid) for design in designs)


@pytest.mark.parametrize("workload", [Gemm(128, 128, 128), replace(CONV, operation="weight-grad")])
def test_tiles_are_verified_through_the_matrix_descriptor(workload):
    design = design_for(workload, stage_shape=(64, 64), swizzle="128B")
    left = design.matrix_descriptors[0]
    assert (left.problem, run(design).verified) == (None, True)
    del left.__dict__["chunk_addresses"]
    left.__dict__["fields"] = left.fields._replace(stride_offset=512)
    assert not run(design).verified
