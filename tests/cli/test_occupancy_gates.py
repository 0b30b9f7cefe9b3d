"""Limits and baselines."""

import json
import shutil

import pytest

from support import DATA, SAMPLES
from support.command import gputool
from support.ptx import hold, kernel, module, shared, use
from support.toolkit import run_tool

SAMPLE = SAMPLES / "kernels.ptx"
CUBIN = DATA / "binaries" / "c130.80.cubin"
OLD_CUBIN = DATA / "binaries" / "c118.90.cubin"
TRITON = DATA / "corpus" / "tile_matmul_fp16_64_w4.sm_80.ptx"
ESTIMATE = ["--registers-from", "estimate"]


def log(arch="sm_80", **kernels):
    """Each kernel is its registers, or a pair of them and its spilled bytes."""
    text = ""
    for name, figures in kernels.items():
        registers, spilled = figures if isinstance(figures, tuple) else (figures, 0)
        text += (
            f"ptxas info    : Compiling entry function '{name}' for '{arch}'\n"
            f"ptxas info    : Function properties for {name}\n    {spilled} bytes stack frame, "
            f"{spilled} bytes spill stores, {spilled} bytes spill loads\n"
            f"ptxas info    : Used {registers} registers, used 1 barriers\n"
        )
    return text


@pytest.fixture
def compare(tmp_path):
    def run(before, after, saving=("--block", 256), checking=("--json",)):
        path = tmp_path / "baseline.json"
        assert gputool("occupancy", *saving, "--save-baseline", path, stdin=before).status == 0
        return gputool("occupancy", *checking, "--baseline", path, stdin=after)

    return run


def statuses(outcome):
    return {each["name"]: each["status"] for each in outcome.json["comparison"]["changes"]}


@pytest.mark.parametrize(
    ("args", "status", "said"),
    [
        ([SAMPLE, "--min-occupancy", "25%"], 0, "Gate passed"),
        ([SAMPLE, "--min-occupancy", "0.25"], 0, "Gate passed"),
        ([SAMPLE, "--min-occupancy", "50"], 1, "gemm<8>: occupancy is 25%, below 50%"),
        ([SAMPLE, "--min-occupancy", "1"], 2, "1% or 100%"),
        ([SAMPLE, "--min-occupancy", "101"], 2, "50%, 50 or 0.5"),
        ([SAMPLE, "--max-registers", 128, "--no-spills"], 0, "Gate passed"),
        ([SAMPLE, "--max-registers", 64], 1, "more than 64"),
        ([DATA / "ptxas_logs" / "spills.log", "--no-spills"], 1, "via_callee, tight: it spills 84"),
        (["--arch", "sm_86", "--registers", 64, "--min-occupancy", "66.7%"], 0, "Gate passed"),
        # An estimate decides nothing, however far it lies from the limit.
        ([SAMPLE, *ESTIMATE, "--max-registers", 255], 2, "count them with ptxas"),
        ([SAMPLE, *ESTIMATE, "--max-registers", 1], 2, "count them with ptxas"),
        ([SAMPLE, *ESTIMATE, "--min-occupancy", "1%"], 2, "count them with ptxas"),
        ([SAMPLE, *ESTIMATE, "--min-occupancy", "100%"], 2, "count them with ptxas"),
        ([SAMPLE, *ESTIMATE, "--no-spills"], 2, "only ptxas knows"),
        ([SAMPLE, "--registers-from", "declared", "--max-registers", 32], 2, "with ptxas"),
        # Nor does a figure that the input lacks.
        ([CUBIN, "--kernel", "smem4096", "--no-spills"], 0, "Gate passed"),
        ([OLD_CUBIN, "--kernel", "stacky", "--no-spills"], 2, "does not show them"),
        ([TRITON, "--block", 128, "--min-occupancy", "10%"], 2, "--dynamic-smem"),
        ([TRITON, "--block", 128, "--min-occupancy", "100%"], 1, "at most"),
        ([TRITON, "--block", 128, "--min-occupancy", "10%", "--dynamic-smem", "8K"], 0, "passed"),
        (
            [DATA / "ptx_forms" / "44_extern_function.ptx", "--max-registers", 64],
            2,
            "device-linked",
        ),
    ],
)
def test_limits(args, status, said):
    outcome = gputool("occupancy", "--block", 256, *args)
    assert outcome.status == status
    assert said in (outcome.err if status == 2 else outcome.out)


def test_an_uncertain_launch_leaves_any_gate_undecided():
    args = [*ESTIMATE, "--block", 1024, "--max-registers", 255, "--json"]
    outcome = gputool("occupancy", *args, stdin=module(kernel(hold(57))))
    assert (outcome.status, outcome.json["undecided"][0]["gate"]) == (2, "launch")


def test_56_registers_growing_to_104_halves_the_blocks(compare):
    # https://github.com/LatticeQCD/SIMULATeQCD/issues/117
    outcome = compare(log(dslash=56), log(dslash=104))
    assert outcome.status == 1
    assert outcome.json["failures"][0]["message"] == "resident warps fell from 32 to 16"
    assert outcome.json["kernels"][0]["block_size_from"] == "baseline"


@pytest.mark.parametrize(("linked", "status"), [(60, 0), (70, 1), (170, 1)])
def test_the_figures_after_device_linking_are_compared(compare, linked, status):
    # https://github.com/FLAMEGPU/FLAMEGPU2/issues/560
    def build(registers):
        return log("sm_70", agent=24) + (
            "nvlink info    : Function properties for 'agent':\n"
            f"nvlink info    : used {registers} registers, 0 stack, 0 bytes smem, 0 bytes lmem\n"
        )

    assert compare(build(60), build(linked), saving=("--block", 128)).status == status


def test_old_spills_pass_and_new_or_larger_ones_fail(compare):
    # https://github.com/NVIDIA/cuml/issues/1658, https://github.com/NVlabs/cuda-oxide/issues/708
    before = log(old=(128, 40), larger=(128, 40), new=128, smaller=(128, 40))
    after = log(old=(128, 40), larger=(128, 44), new=(128, 24), smaller=(128, 8))
    assert statuses(compare(before, after)) == {
        "old": "unchanged",
        "larger": "regressed",
        "new": "regressed",
        "smaller": "improved",
    }
    assert compare(before, before).status == 0


def test_drift_and_improvements_pass_and_only_changes_are_shown(compare):
    # https://github.com/kekzl/imp/pull/1720
    before = log(drifts=41, improves=72, goes=32, stays=255)
    after = log(drifts=43, improves=64, comes=255, stays=255)
    outcome = compare(before, after, checking=("--format", "markdown"))
    assert outcome.status == 0
    assert outcome.out.startswith("### Gate passed\n")
    assert "1 improved, 1 changed, 1 added, 1 removed, 1 unchanged" in outcome.out
    assert "| drifts | sm_80 | changed | 256 | 41 -\\> 43 |" in outcome.out
    assert "stays" not in outcome.out


def test_the_stored_block_size_decides_whatever_is_given_now(compare):
    outcome = compare(log(k=64), log(k=65), ("--block", 1024), ("--block", 32, "--json"))
    assert outcome.status == 1
    assert "no longer launches" in outcome.json["failures"][0]["message"]


def test_the_stored_device_and_dynamic_memory_apply(compare):
    def build(size):
        return module(kernel(shared("a", size) + use("a")), target="sm_80")

    saving = ("--arch", "RTX4090", "--block", 128, "--dynamic-smem", "48K")
    assert compare(build(1024), build(1024), saving).status == 0
    assert compare(build(1024), build(2048), saving).status == 1


def test_a_kernel_that_loses_its_code_for_the_gpu_fails(compare):
    def build(target):
        return module(kernel(name="steady"), target="sm_80") + module(kernel(), target=target)

    outcome = compare(build("sm_80"), build("sm_90"), ("--arch", "A100"))
    assert (outcome.status, statuses(outcome)["k"]) == (1, "regressed")


def test_binaries_are_compared_by_spill_records_and_match_across_build_folders(compare, tmp_path):
    def build(folder, local_floats):
        source = tmp_path / folder / "k.cu"
        source.parent.mkdir()
        body = f"volatile float a[{local_floats}]; a[*p] = 1; *p = a[p[1]];"
        source.write_text(
            f"namespace ns1 {{ namespace {{ __global__ void hidden(int* p) {{ {body} }} }} }}\n"
            "void* keep = (void*)ns1::hidden;"
        )
        run_tool("nvcc", "-cubin", "-arch=sm_90", source, "-o", source.with_suffix(".cubin"))
        return source.with_suffix(".cubin").read_bytes()

    before = build("one", 8)
    same, larger = compare(before, build("two", 8)), compare(before, build("three", 64))
    assert list(statuses(same).values()) == ["unchanged"]
    assert list(statuses(larger).values()) == ["changed"]  # A local array is no spill.


def test_a_cubins_new_or_larger_spills_fail(compare, tmp_path):
    def build(held):
        flags, text = ["-arch=sm_90", "-maxrregcount=32"], module(kernel(hold(held)))
        run_tool("ptxas", *flags, "-", "-o", tmp_path / "k", stdin=text.encode())
        return (tmp_path / "k").read_bytes()

    none, some, more = map(build, (20, 40, 60))
    pairs = [(none, some), (some, more), (some, some), (more, some), (some, none)]
    found = [statuses(compare(*pair))["k"] for pair in pairs]
    assert found == ["regressed", "regressed", "unchanged", "improved", "improved"]
    assert [gputool("occupancy", "--no-spills", stdin=c).status for c in (none, some)] == [0, 1]


def test_namesakes_in_a_triton_cache_keep_their_own_launches(tmp_path):
    cache, path = shutil.copytree(DATA / "triton_cache", tmp_path / "cache"), tmp_path / "b.json"
    gputool("occupancy", cache, "--save-baseline", path)
    assert gputool("occupancy", cache, "--baseline", path).status == 0
    metadata = next(cache.glob("*/row_sum.json"))
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"shared": 100_000}))
    changes = gputool("occupancy", cache, "--baseline", path, "--json").json["comparison"][
        "changes"
    ]
    assert [each["status"] for each in changes] == ["regressed", "unchanged"]


def test_an_estimate_cannot_pass_a_baseline(compare):
    text = module(kernel(hold(57)))
    outcome = compare(text, text, checking=ESTIMATE)
    assert (outcome.status, "ptxas" in outcome.err) == (2, True)


@pytest.mark.parametrize("held", [20, 150])
def test_a_stored_baseline_of_estimates_opens_and_decides_nothing(held):
    stored = DATA / "formats" / "baseline_v1_estimated.json"
    outcome = gputool("occupancy", "--baseline", stored, "--json", stdin=module(kernel(hold(held))))
    (change,) = outcome.json["comparison"]["changes"]
    assert (outcome.status, change["before"]["registers_from"]) == (2, "estimate")


def test_a_baseline_that_matches_nothing_cannot_pass(compare):
    outcome = compare(log(k=32), log(other=255), checking=())
    assert (outcome.status, "nothing can be compared" in outcome.err) == (2, True)


def test_the_file_is_the_same_in_any_order_and_a_failed_gate_leaves_it(tmp_path):
    path = tmp_path / "b.json"
    gputool("occupancy", "--save-baseline", path, stdin=log(a=32, b=40))
    first = path.read_text()
    gputool("occupancy", "--save-baseline", path, stdin=log(b=40, a=32))
    assert path.read_text() == first
    both = ["--baseline", path, "--save-baseline", path]
    assert gputool("occupancy", *both, stdin=log(a=64, b=40)).status == 1
    assert path.read_text() == first


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_version_1_baseline_still_opens(tmp_path, encoding):
    path = tmp_path / "b.json"
    path.write_text((DATA / "formats" / "baseline_v1.json").read_text(), encoding, newline="\r\n")
    outcome = gputool("occupancy", SAMPLE, "--baseline", path, "--json")
    assert (outcome.status, [*statuses(outcome).values()]) == (0, ["unchanged"] * 4)
    assert outcome.json["comparison"]["changes"][0]["before"]["ptxas"] == "13.0.88"


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"version": 1', '"version": 2', "upgrade"),
        ('"gputool-baseline"', '"other"', "not a baseline"),
        ('"kernels": [', '<<<<<<< HEAD\n"kernels": [', "line 5"),
        ('"block_size": 256', '"block_size": 0', "`block_size`"),
        ('"stack": 0', '"stack": "0"', "`stack`"),
        ('"H100"', '"H1000"', "H1000"),
    ],
)
def test_a_damaged_baseline_is_explained(tmp_path, old, new, said):
    path = tmp_path / "b.json"
    path.write_text((DATA / "formats" / "baseline_v1.json").read_text().replace(old, new))
    outcome = gputool("occupancy", SAMPLE, "--baseline", path)
    assert outcome.status == 2
    assert said in outcome.err


def test_a_relocatable_builds_log_cannot_pass_without_the_link():
    text = (DATA / "ptxas_logs" / "separate_compilation.log").read_text().partition("nvlink")[0]
    outcome = gputool("occupancy", "--max-registers", 32, stdin=text)
    assert (outcome.status, "nvlink" in outcome.err) == (2, True)


def test_a_folder_with_the_device_link_is_judged_by_it(tmp_path):
    sources, flags = DATA / "ptxas_logs" / "src", ["-arch=sm_80", "-rdc=true"]
    objects = [tmp_path / "caller.o", tmp_path / "callee.o"]
    for path in objects:
        run_tool("nvcc", *flags, "-c", sources / f"{path.stem}.cu", "-o", path)
    run_tool("nvcc", *flags, "-dlink", *objects, "-o", tmp_path / "linked.o")
    outcome = gputool("occupancy", tmp_path, "--max-registers", 255, "--json")
    assert (outcome.status, [row["registers"] for row in outcome.json["kernels"]]) == (0, [246])


def test_shared_memory_that_changes_beside_an_unknown_dynamic_size_is_undecided(compare):
    def logged(size):
        return log(k=32).replace("barriers", f"barriers, {size} bytes smem")

    assert compare(logged(400), logged(12000)).status == 2
    assert compare(logged(400), logged(12000), ("--block", 256, "--dynamic-smem", 0)).status == 0
    static = module(kernel(shared("a", 48000) + use("a")))
    dynamic = module(shared("a", "", linkage=".extern"), kernel(use("a")))
    assert statuses(compare(static, dynamic)) == {"k": "undecided"}


def test_giving_the_dynamic_size_later_does_not_fail_an_unchanged_build(compare):
    checking = ("--dynamic-smem", "32K", "--json")
    assert statuses(compare(log(k=32), log(k=32), checking=checking)) == {"k": "unchanged"}
    assert statuses(compare(log(k=32), log(k=128), checking=checking)) == {"k": "regressed"}


def test_a_size_that_nobody_chose_yields_to_the_kernels_bounds(compare):
    before, after = (module(kernel(directives=f".maxntid {n}")) for n in (256, 128))
    assert compare(before, after, saving=()).status == 0
    assert compare(before, after, saving=("--block", 256)).status == 1


def test_a_changed_signature_does_not_hide_a_regression(compare):
    assert statuses(compare(log(_Z1fi=32), log(_Z1fj=128))) == {"_Z1fj": "regressed"}


def test_a_mistyped_launch_pattern_is_an_error(tmp_path):
    (tmp_path / "l.toml").write_text('[[launch]]\nkernel = "saxpi"\nblock = 32')
    args = ["--launches", tmp_path / "l.toml", "--kernel", "saxpy", "--min-occupancy", "75%"]
    assert gputool("occupancy", SAMPLE, *args).status == 2


@pytest.mark.parametrize("part", [("--kernel", "a"), ("--baseline", "b.json", "--arch", "A100")])
def test_refreshing_part_of_a_baseline_keeps_the_rest(tmp_path, part):
    def save(registers, *args):
        build = log(a=registers, b=registers) + log("sm_90", a=registers, b=registers)
        gputool("occupancy", *args, "--save-baseline", "b.json", stdin=build, cwd=tmp_path)
        return [
            row["registers"] for row in json.loads((tmp_path / "b.json").read_text())["kernels"]
        ]

    assert save(64) == [64] * 4
    assert save(32, *part) == ([32, 32, 64, 64] if "a" in part else [32, 64, 32, 64])


@pytest.mark.parametrize(
    "words",
    [
        "occupancy d/a.ptx --save-baseline d/a.ptx",
        "occupancy --save-baseline d/a.ptx d/b.ptx",
        "occupancy d --svg d/a.ptx",
        "pack-module d -o d/a.ptx",
    ],
)
def test_no_output_replaces_an_input(tmp_path, words):
    (tmp_path / "d").mkdir()
    for name in ("a.ptx", "b.ptx"):
        shutil.copy(SAMPLE, tmp_path / "d" / name)
    assert gputool(*words.split(), cwd=tmp_path).status == 2
    assert (tmp_path / "d" / "a.ptx").read_bytes() == SAMPLE.read_bytes()


def test_an_architecture_that_loses_its_code_fails(compare):
    both = log(a=32, b=32) + log("sm_90", a=32, b=32)
    assert compare(both, log("sm_90", a=32, b=32)).status == 1
    assert compare(both, log(a=32) + log("sm_90", a=32, b=32)).status == 1
    assert compare(both, log(a=32) + log("sm_90", a=32)).status == 0  # It was removed from all.
    assert compare(both, log("sm_90", a=32, b=32), checking=("--arch", "H100")).status == 0


def test_a_kernel_is_compared_with_the_instance_that_it_replaced(compare):
    def tiles(registers):
        return log(**{f"_Z4tileILi{size}EEvv": count for size, count in registers.items()})

    assert compare(tiles({4: 40, 5: 32}), tiles({8: 200, 5: 32})).status == 1
    assert compare(tiles({4: 40, 5: 40}), tiles({8: 40, 9: 200})).status == 1
    assert compare(tiles({4: 40}), tiles({4: 40, 8: 200})).status == 0  # It was only added.


def test_a_kernel_that_the_gpu_cannot_run_fails_unless_it_is_excluded():
    code = module(kernel(), target="sm_80") + module(kernel(name="only90"), target="sm_90a")
    outcome = gputool("occupancy", "--arch", "A100", stdin=code)
    assert (outcome.status, "only90: A100 (sm_80) cannot run" in outcome.out) == (1, True)
    for args, status in (
        (["A100", "--exclude", "only*"], 0),
        (["all"], 0),
        (["A100", "--exclude", "*"], 2),
    ):
        assert gputool("occupancy", "--arch", *args, stdin=code).status == status


@pytest.mark.parametrize(
    "words",
    [
        *(f"occupancy --{name}" for name in ("baseline", "save-baseline", "launches", "ptxas")),
        *(f"occupancy --{name}" for name in ("kernel", "exclude", "svg", "arch", "ptxas-arg")),
        *(f"inspect-segments --{name}" for name in ("extract", "diff", "require-arch", "driver")),
        *(f"pack-module -o /dev/null --{name}" for name in ("target", "toolchain", "manifest")),
    ],
)
def test_an_empty_value_is_an_error(words, tmp_path):
    assert gputool(*words.split(), "", SAMPLE, cwd=tmp_path).status == 2


def test_the_calculator_refuses_piped_input():
    outcome = gputool("occupancy", "--registers", 64, "--arch", "H100", stdin=SAMPLE.read_bytes())
    assert (outcome.status, "piped input" in outcome.err) == (2, True)


def test_ptx_that_the_gpu_would_not_run_passes_no_gate():
    def dump(cubin, options=""):
        banner = "Fatbin {} code:\n================\narch = {}\nptxasOptions = {}\n\n"
        ptx = banner.format("ptx", "sm_80", options) + module(kernel(), target="sm_80")
        return banner.format("elf", cubin, "") + ptx

    args = ["occupancy", "--arch", "RTX4090", "--max-registers", 255]
    dumps = [dump("sm_89"), dump("sm_80"), dump("sm_89", "--new-option")]
    assert [gputool(*args, stdin=text).status for text in dumps] == [0, 2, 2]
