"""Questions that people asked in public, each with the answer that they needed."""

import pytest

from support.command import gputool
from support.ptx import hold, kernel, module, shared, use


def calculate(arch, registers, *options):
    return gputool("occupancy", "--arch", arch, "--registers", registers, *options, "--json")


def only(outcome):
    (row,) = outcome.json["kernels"]
    return row


@pytest.mark.parametrize(("block", "status"), [(512, 1), (404, 1), (385, 1), (384, 0), (256, 0)])
def test_162_registers_allow_384_threads_not_404(block, status):
    # https://github.com/HazyResearch/ThunderKittens/issues/37
    outcome = calculate("RTX 4090", 162, "--block", block)
    assert (outcome.status, only(outcome)["max_block_size"]) == (status, 384)
    if status:
        assert only(outcome)["limiters"] == ["registers"]
        assert "162 registers" in outcome.json["failures"][0]["message"]
        assert "The largest block that launches is 384 threads." in only(outcome)["advice"]


def test_warps_are_allocated_in_fours():
    # https://github.com/kokkos/kokkos/pull/5739
    row = only(calculate("sm_80", 92, "--block", 224, "--sweep", "block"))
    assert (row["active_blocks"], row["best_block_size"]) == (2, 640)
    warps = {step["last"]: step["active_warps"] for step in row["sweep"]["steps"]}
    assert (warps[224], warps[640], max(warps.values())) == (14, 20, 20)


def test_shared_memory_per_sm_differs_by_architecture():
    # https://github.com/NVlabs/curobo/pull/705
    listed = gputool("occupancy", "--list-devices", "--json").json["architectures"]
    sizes = {each["name"]: each["smem_per_sm"] // 1024 for each in listed}
    assert (sizes["sm_80"], sizes["sm_86"], sizes["sm_90"]) == (164, 100, 228)
    options = ["--arch", "8.0", "--arch", "9.0", "--block", 64, "--dynamic-smem", "31K"]
    rows = calculate("8.6", 32, *options).json["kernels"]
    assert [row["active_blocks"] for row in rows] == [3, 5, 7]


@pytest.mark.parametrize(
    ("options", "launch", "status"),
    [
        ([], "ok", 0),
        (["--static-smem", 16], "needs-opt-in", 0),
        (["--static-smem", 16, "--no-opt-in"], "fails", 1),
    ],
)
def test_the_48_kib_limit_covers_static_plus_dynamic(options, launch, status):
    # https://github.com/NVIDIA/numba-cuda-mlir/issues/143
    outcome = calculate("sm_80", 32, "--dynamic-smem", 49152, *options)
    assert (only(outcome)["launch"], outcome.status) == (launch, status)
    if options:
        assert "MaxDynamicSharedMemorySize, 49152)" in only(outcome)["advice"][0]
        assert "49,136 bytes" in only(outcome)["advice"][0]


@pytest.mark.parametrize(
    ("size", "stages", "fitting"), [(131072, 4, 3), (110592, 3, 2), (135200, 2, 1)]
)
def test_triton_kernels_that_outgrow_a_consumer_gpu(size, stages, fitting):
    # https://github.com/triton-lang/triton/issues/8182 and /384, and
    # https://github.com/meta-pytorch/segment-anything-fast/issues/63
    outcome = calculate("all", 128, "--block", 128, "--dynamic-smem", size, "--stages", stages)
    rows = {row["arch"]: row for row in outcome.json["kernels"]}
    launches = [rows[arch]["launch"] for arch in ("sm_80", "sm_86", "sm_90")]
    assert launches == ["needs-opt-in", "fails", "needs-opt-in"]
    (message,) = [each["message"] for each in outcome.json["failures"] if each["device"] == "sm_86"]
    assert f"{size:,} bytes" in message
    assert "101,376" in message
    assert rows["sm_86"]["advice"][-1].endswith(f"the most stages that fit is {fitting}.")


@pytest.mark.parametrize("method", ["ptxas", "estimate"])
def test_too_much_static_memory_is_explained_in_decimal_with_its_arrays(method):
    # https://github.com/ggml-org/llama.cpp/issues/16081
    arrays = shared("_ZZ3mulPfE4tile", 49152) + shared("_ZZ3mulPfE4sums", 1024)
    text = module(kernel(arrays + use("_ZZ3mulPfE4tile"), "_Z3mulPf"), target="sm_75")
    outcome = gputool("occupancy", "--registers-from", method, stdin=text)
    assert outcome.status == 1
    assert outcome.out.startswith("mul(float*)")
    assert "50,176 bytes, 1,024 over the limit of 49,152" in outcome.out
    assert "tile (49,152 bytes), sums (1,024 bytes)" in outcome.out


def test_the_register_count_that_restores_lost_blocks():
    # https://github.com/LatticeQCD/SIMULATeQCD/issues/117
    blocks = [
        only(calculate("A100", count, "--block", 256))["active_blocks"] for count in (56, 104)
    ]
    assert blocks == [4, 2]
    steps = only(calculate("A100", 104, "--block", 256, "--sweep", "registers"))["sweep"]["steps"]
    assert [step["last"] for step in steps if step["active_blocks"] == 4] == [64]


@pytest.mark.parametrize(("registers", "blocks"), [(60, 8), (70, 7), (170, 2)])
def test_registers_that_nearly_triple(registers, blocks):
    # https://github.com/FLAMEGPU/FLAMEGPU2/issues/560
    assert only(calculate("sm_70", registers, "--block", 128))["active_blocks"] == blocks


def test_only_spills_tell_two_kernels_of_equal_occupancy_apart():
    # https://github.com/NVlabs/cuda-oxide/issues/708
    bounds = ".maxntid 256 .minnctapersm 2"
    text = module(kernel(hold(120), "snug", bounds), kernel(hold(135), "spilling", bounds))
    snug, spilling = gputool("occupancy", "--json", stdin=text).json["kernels"]
    assert snug["occupancy"] == spilling["occupancy"] == 0.25
    assert snug["spill_stores"] == 0 < spilling["spill_stores"]
    table = gputool("occupancy", stdin=text).out.splitlines()
    assert str(spilling["spill_stores"]) in next(row for row in table if "spilling" in row).split()


@pytest.mark.parametrize(
    ("gpu", "registers", "block", "options", "grid"),
    [
        ("RTX 3090", 70, 256, [], 164),
        ("RTX 3090", 74, 512, [], 82),
        ("RTX 5090", 70, 256, [], 340),
        ("RTX 5090", 70, 256, ["--sms", 82], 164),
    ],
)
def test_the_largest_cooperative_grid(gpu, registers, block, options, grid):
    # https://github.com/Don-Chad/ninfer-3090/pull/2, https://github.com/Neroued/ninfer/issues/39
    outcome = calculate(gpu, registers, "--block", block, "--dynamic-smem", "40K", *options)
    assert only(outcome)["max_cooperative_grid"] == grid


@pytest.mark.parametrize(
    ("grid", "waves", "last", "used"), [(160, 0.94, 160, 0.94), (544, 3.2, 34, 0.8)]
)
def test_a_mostly_empty_last_wave(grid, waves, last, used):
    # https://github.com/kekzl/imp/pull/1841
    row = only(calculate("RTX 5090", 64, "--block", 1024, "--grid", grid))
    assert (round(row["waves"], 2), row["last_wave_blocks"]) == (waves, last)
    assert round(row["slots_used"], 2) == used
