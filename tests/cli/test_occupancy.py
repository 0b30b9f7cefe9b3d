"""Inputs, launches and refusals of `gputool occupancy`."""

import pytest

from support import DATA, SAMPLES
from support.command import gputool
from support.ptx import hold, kernel, module, ptxas_figures, shared, use
from support.toolkit import run_tool

FORMS = DATA / "ptx_forms"
SAMPLE = SAMPLES / "kernels.ptx"


def rows(*args, stdin=b""):
    return gputool("occupancy", *args, "--json", stdin=stdin).json["kernels"]


def pick(found, *fields):
    return [tuple(row[field] for field in fields) for row in found]


def test_nvcc_piped_in():
    text = run_tool("nvcc", "-ptx", "-arch=sm_90", SAMPLES / "kernels.cu", "-o", "-").stdout
    found = rows("--block", 256, stdin=text)
    figures = pick(found, "registers", "static_smem", "barriers")
    assert dict(zip((row["name"] for row in found), figures, strict=True)) == ptxas_figures(
        text.decode()
    )
    assert set(pick(found, "arch", "source", "registers_from")) == {("sm_90", "<stdin>", "ptxas")}


def test_cuobjdump_piped_in_gives_the_registers_of_the_real_build(tmp_path):
    targets = [f"-gencode=arch=compute_{n},code=[sm_{n},compute_{n}]" for n in (80, 90)]
    fatbin, flag = tmp_path / "k.fatbin", "-maxrregcount=48"
    run_tool("nvcc", "-fatbin", flag, *targets, SAMPLES / "kernels.cu", "-o", fatbin)
    usage = run_tool("cuobjdump", "-res-usage", "-arch", "sm_90", fatbin).stdout.decode()
    found = rows("--arch", "H100", stdin=run_tool("cuobjdump", "-ptx", fatbin).stdout)
    assert len(found) == 4
    for row in found:
        assert f"{row['name']}:\n  REG:{row['registers']} " in usage
        assert flag in row["notes"][0]


@pytest.mark.parametrize(
    ("archs", "expected"),
    [
        ([], [("tile", "sm_75", 512), ("tile", "sm_90", 1024), ("other", "sm_90", 0)]),
        (["H100"], [("tile", "sm_90", 1024), ("other", "sm_90", 0)]),
        (
            ["A100", "B200"],
            [("tile", "sm_80", 512), ("tile", "sm_100", 1024), ("other", "sm_100", 0)],
        ),
    ],
)
def test_each_device_takes_the_variant_that_it_would_run(archs, expected):
    found = rows(FORMS / "57_cuobjdump_modules.ptx", *(f"--arch={arch}" for arch in archs))
    assert pick(found, "name", "arch", "static_smem") == expected


def test_a_kernel_that_the_device_cannot_run_is_named_not_dropped():
    outcome = gputool("occupancy", FORMS / "57_cuobjdump_modules.ptx", "--arch", "A100")
    assert outcome.status == 1
    assert "A100 (sm_80) cannot run, so left out: other (sm_90)" in outcome.err


@pytest.mark.parametrize("arch", ["H100", "sm_90", "all"])
def test_a_hopper_device_accepts_sm_90a_code(arch):
    assert pick(rows(FORMS / "34_setmaxnreg.ptx", "--arch", arch), "arch") == [("sm_90a",)]


def test_equal_copies_of_a_kernel_show_once_and_unequal_ones_twice():
    small, large = (module(kernel(shared("a", size) + use("a"))) for size in (64, 128))
    assert pick(rows(stdin=small + small + large), "static_smem") == [(64,), (128,)]


def test_choosing_a_kernel_does_not_change_its_figures():
    assert rows(SAMPLE, "--kernel", "gemm*", "--kernel", "_Z5saxpy*") == [
        row for row in rows(SAMPLE) if "histogram" not in row["name"]
    ]


def test_the_block_size_comes_from_reqntid_then_maxntid_then_the_best():
    found = rows(FORMS / "30_launch_bounds.ptx")
    assert pick(found, "block_size", "block_size_from") == [
        (256, "maxntid"),
        (128, "reqntid"),
        (256, "maxntid"),
        (1024, "best"),
    ]


@pytest.mark.parametrize(
    ("name", "block", "cause"),
    [
        ("one", "256", None),
        ("one", "257", ".maxntid allows at most 256"),
        ("two", "128", None),
        ("two", "16x8x1", None),
        ("two", "8x16", ".reqntid demands 16x8"),
        ("two", "64", ".reqntid demands 16x8"),
        ("none", "33x32", "a block holds at most 1,024"),
        ("none", "1x1x128", "z may be at most 64"),
    ],
)
def test_the_kernels_bounds_decide_the_launch(name, block, cause):
    path = FORMS / "30_launch_bounds.ptx"
    outcome = gputool("occupancy", path, "--kernel", name, "--block", block, "--json")
    (row,) = outcome.json["kernels"]
    if cause:
        assert (outcome.status, row["launch"], row["active_blocks"]) == (1, "fails", 0)
        assert cause in outcome.json["failures"][0]["message"]
        assert row["advice"]
    else:
        assert (outcome.status, row["launch"], outcome.json["failures"]) == (0, "ok", [])


def test_dynamic_memory_of_unknown_size_makes_occupancy_an_upper_bound():
    path = DATA / "corpus" / "tile_matmul_fp16_64_w4.sm_80.ptx"
    outcome = gputool("occupancy", path)
    assert "≤" in outcome.out
    assert "--dynamic-smem" in outcome.err
    fields = ("dynamic_smem", "occupancy_is_upper_bound")
    assert pick(rows(path), *fields) == [(None, True)]
    assert pick(rows(path, "--dynamic-smem", "80K"), *fields, "active_blocks") == [
        (81920, False, 2)
    ]


def test_an_estimate_whose_range_holds_both_outcomes_is_uncertain():
    args = ["occupancy", "--registers-from", "estimate", "--block", 1024, "--json"]
    outcome = gputool(*args, stdin=module(kernel(hold(57))))
    (row,) = outcome.json["kernels"]
    assert (outcome.status, row["launch"], row["occupancy_range"]) == (2, "uncertain", [0, 0.5])
    assert "may not launch" in outcome.err
    assert gputool(*args, stdin=module(kernel(hold(200)))).status == 2


def test_declared_registers_never_condemn_a_launch():
    options = ["--registers-from", "declared", "--block", 1024]
    found = rows(FORMS / "09_huge_virtual_count.ptx", *options)
    assert pick(found, "registers", "launch") == [(10020, "uncertain")]


@pytest.mark.parametrize(
    ("args", "said"),
    [
        ([FORMS / "34_setmaxnreg.ptx"], "before setmaxnreg"),
        ([FORMS / "60_static_over_48k_90a.ptx"], "not confirmed on hardware"),
        (["--arch", "sm_88", "--registers", 32], "provisional"),
    ],
)
def test_what_the_model_leaves_out_is_said(args, said):
    assert said in gputool("occupancy", *args).out


@pytest.mark.parametrize(
    ("args", "stdin", "said"),
    [
        ([], b"", "<stdin>: it is empty"),
        ([], b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\1", "binary data"),
        ([SAMPLES / "kernels.cu"], b"", "not PTX"),
        ([FORMS / "61_truncated.ptx"], b"", "61_truncated.ptx, line 7"),
        ([FORMS / "62_headerless.ptx"], b"", "must start with .version"),
        ([FORMS / "45_no_entry.ptx"], b"", "no kernel"),
        ([FORMS / "46_legacy_1_4.ptx"], b"", "targets sm_10"),
        ([], b"\nFatbin elf code:\n====\narch = sm_90\n", "machine code but no PTX"),
        (["absent.ptx"], b"", "absent.ptx: cannot read it"),
        ([SAMPLE, "--kernel", "saxpi"], b"", "the kernels are saxpy"),
        ([SAMPLE, "--arch", "H1000"], b"", "give its architecture"),
        ([SAMPLE, "--block", "0"], b"", "--block '0'"),
        ([SAMPLE, "--carveout", "120"], b"", "0 to 100"),
        ([SAMPLE, "--grid", "100"], b"", "--sms"),
        ([SAMPLE, "--registers", "32"], b"", "cannot go with a file"),
        ([SAMPLE, "--json", "--format", "csv"], b"", "contradicts"),
        ([SAMPLE, "--svg", "/absent/a.svg"], b"", "cannot write /absent/a.svg"),
        (["--registers", "32"], b"", "--arch"),
        (["--arch", "H100", "--static-smem", "1K"], b"", "add --registers"),
    ],
)
def test_bad_input_is_exit_2_and_names_the_cause(args, stdin, said):
    outcome = gputool("occupancy", *args, stdin=stdin)
    assert (outcome.status, outcome.out) == (2, "")
    assert said in outcome.err
    assert outcome.err.count("\n") <= 2


@pytest.mark.parametrize("form", ["table", "json", "markdown", "csv"])
def test_a_gpu_that_can_run_none_of_the_code_fails(form):
    outcome = gputool("occupancy", SAMPLE, "--arch", "T4", "--format", form)
    assert (outcome.status, "which targets sm_80" in outcome.err) == (1, True)
