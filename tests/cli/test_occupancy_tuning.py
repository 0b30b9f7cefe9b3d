"""Source lines, advice that was tried, sweeps of the cap, and SARIF."""

import json
import re
import shutil
from xml.etree import ElementTree

import pytest

from support import DATA, ROOT, SAMPLES
from support.command import gputool, gputool_on_terminal
from support.cuda_kernels import ptx_of
from support.hostile import compiled
from support.ptx import hold, kernel, module
from support.sarif import place_of, sarif_results
from support.toolkit import run_tool

SOURCE = SAMPLES / "spills.cu"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    shutil.copy(SOURCE, folder / "my kernel.cu")
    for kind in ("ptx", "cubin", "fatbin"):
        flags = [f"-{kind}", "-lineinfo", "-arch=sm_90", "-o", folder / f"k.{kind}"]
        run_tool("nvcc", *flags, folder / "my kernel.cu")
    return folder


def first(*args, stdin=b""):
    return gputool("occupancy", *args, "--json", stdin=stdin).json["kernels"][0]


def by_ptxas(text, *flags):
    """The registers and the spilled bytes, as the advice words them."""
    done = run_tool(
        "ptxas", "-v", "-arch=sm_90", *flags, "-", "-o", "/dev/null", stdin=text.encode()
    )
    spilled, registers = re.search(
        r"(?s)(\d+) bytes spill stores.*Used (\d+)", done.stderr.decode()
    ).groups()
    return int(registers), int(spilled)


def worded(registers, spilled):
    return f"{registers} registers, {f'{spilled:,} bytes spilled' if spilled else 'no spills'}"


def test_lines_add_up_to_what_nvdisasm_shows(built):
    lines = first(built / "k.cubin", "--lines")["lines"]
    code = run_tool("nvdisasm", "-c", "-plr", "-lrm", "count", built / "k.cubin").stdout.decode()
    for field, opcode in (("spill_stores", "STL"), ("spill_loads", "LDL")):
        assert sum(line[field] for line in lines) == len(re.findall(rf"\b{opcode}\b", code)) > 0
    live = map(int, re.findall(r"// \|\s*(\d+)", code))
    assert max(line["live_registers"] for line in lines) == max(live)
    spills = [line["spill_stores"] + line["spill_loads"] for line in lines]
    assert spills == sorted(spills, reverse=True)
    assert (
        lines
        == first(built / "k.ptx", "--lines")["lines"]
        == first(built / "k.fatbin", "--lines")["lines"]
    )


def test_inlined_code_is_at_the_users_own_line(built):
    lines = first(built / "k.cubin", "--lines")["lines"]
    assert {line["file"] for line in lines} == {str(built / "my kernel.cu")}
    assert {4, 17} <= {line["line"] for line in lines}  # The user's helper, and the shuffle's call.
    assert "return a * b + weight" in gputool("occupancy", built / "k.cubin", "--lines").out


@pytest.mark.parametrize("name", ["kernels.ptx", "kernels.fatbin"])
def test_without_line_information_it_names_the_flag(name):
    outcome = gputool("occupancy", SAMPLES / name, "--lines")
    assert (outcome.status, "-lineinfo" in outcome.err) == (2, True)


@pytest.mark.parametrize(
    ("directives", "flags", "cap", "tried", "as_tried"),
    [
        (
            ".maxntid 1024 .minnctapersm 2",
            [],
            "launch bounds (1024, 2)",
            "launch bounds (1024, 1)",
            ".maxntid 1024 .minnctapersm 1",
        ),
        (
            ".maxntid 256 .minnctapersm 8",
            [],
            "launch bounds (256, 8)",
            "launch bounds (256, 6)",
            ".maxntid 256 .minnctapersm 6",
        ),
        (".maxnreg 32", [], "maxnreg 32", "maxnreg 40", ".maxnreg 40"),
        ("", ["-maxrregcount=48"], "-maxrregcount=48", "-maxrregcount=64", "-maxrregcount=64"),
    ],
)
def test_a_kernel_that_spills_is_tried_under_the_next_looser_cap(
    directives, flags, cap, tried, as_tried
):
    arguments = [f"--ptxas-arg={flag}" for flag in flags]
    row = first("--block", 256, *arguments, stdin=module(kernel(hold(50), directives=directives)))
    own_directives, own_flags = ("", [as_tried]) if flags else (as_tried, [])
    truth = by_ptxas(module(kernel(hold(50), directives=own_directives)), *own_flags)
    assert row["register_cap_from"] == cap
    assert row["advice"][0].startswith(f"Tried {tried}: {worded(*truth)}, ")
    assert "fewer" not in str(row["advice"])


def test_one_block_of_the_largest_size_can_only_shrink():
    row = first(stdin=module(kernel(hold(66), directives=".maxntid 1024 .minnctapersm 1")))
    assert re.match(r"Tried launch bounds \(896, 1\): .* with a block of 896\.", row["advice"][0])


def test_a_binary_shows_its_cap_and_is_tried_from_its_ptx(built):
    cubin, fatbin = first(built / "k.cubin"), first(built / "k.fatbin")
    assert (cubin["register_cap"], cubin["register_cap_from"]) == (32, "launch bounds (1024, 2)")
    assert "--sweep max-registers" in cubin["advice"][0]
    assert fatbin["advice"][0] == first(built / "k.ptx")["advice"][0]
    assert fatbin["advice"][0].endswith("no spills, 50%.")


def test_fewer_registers_are_never_advised_without_their_spills(tmp_path):
    text = module(kernel(hold(54)))
    truth = worded(*by_ptxas(text, "-maxrregcount=48"))
    assert (
        first("--block", 256, stdin=text)["advice"][0] == f"Tried -maxrregcount=48: {truth}, 62.5%."
    )
    run_tool("ptxas", "-arch=sm_90", "-", "-o", tmp_path / "k.cubin", stdin=text.encode())
    assert "but may spill" in first(tmp_path / "k.cubin", "--block", 256)["advice"][0]


def test_the_sweep_of_caps_equals_ptxas_at_each(tmp_path):
    text, args = module(kernel(hold(60))), ["--block", 256, "--sweep", "max-registers"]
    steps = first(*args, "--svg", tmp_path / "k.svg", stdin=text)["sweep"]["steps"]
    assert [(s["last"], s["active_blocks"]) for s in steps[:4]] == [
        (32, 8),
        (40, 6),
        (48, 5),
        (64, 4),
    ]
    for step in steps:
        assert (step["registers"], step["spill_stores"]) == by_ptxas(
            text, f"-maxrregcount={step['last']}"
        )
    drawn = "".join(ElementTree.parse(tmp_path / "k.svg").getroot().itertext())
    assert f"{steps[0]['spill_stores']} B" in drawn
    assert gputool("occupancy", DATA / "binaries" / "c130.80.cubin", *args).status == 2


@pytest.mark.parametrize("name", ["k.ptx", "k.cubin"])
def test_sarif_puts_a_failure_at_the_hottest_line(built, name):
    outcome = gputool("occupancy", name, "--no-spills", "--format", "sarif", cwd=built)
    (result,) = sarif_results(outcome.out)
    hottest = first(built / name, "--lines")["lines"][0]["line"]
    assert (outcome.status, result["ruleId"], result["level"]) == (1, "no-spills", "error")
    assert place_of(result) == ("my%20kernel.cu", hottest)


def test_sarif_falls_back_on_the_input_and_marks_what_is_undecided():
    def run(*args):
        words = ["occupancy", "kernels.ptx", "--kernel", "gemm<8>", "--format", "sarif", *args]
        return gputool(*words, cwd=SAMPLES).out

    (result,) = sarif_results(run("--max-registers", 64))
    name, line = place_of(result)
    assert ".entry _Z4gemmILi8E" in (SAMPLES / name).read_text().splitlines()[line - 1]
    assert sarif_results(run("--max-registers", 255)) == []
    undecided = run("--max-registers", 255, "--registers-from", "estimate")
    assert sarif_results(undecided)[0]["level"] == "warning"
    assert not json.loads(undecided)["runs"][0]["invocations"][0]["executionSuccessful"]


def test_a_name_is_no_link_in_sarif_and_other_commands_refuse_it():
    outcome = gputool(
        "occupancy", "--max-registers", 1, "--format", "sarif", stdin=compiled("[a](b)")
    )
    assert sarif_results(outcome.out)[0]["message"]["text"].startswith(r"\[a\](b)")
    assert gputool("inspect-segments", SAMPLES / "kernels.fatbin", "--format", "sarif").status == 2


def test_a_terminal_shortens_long_templates_and_a_pipe_does_not(tmp_path):
    symbols = [f"_Z4gemmI{'20a_long_template_part' * 9}Li{size}EEvv" for size in (64, 128)]
    (tmp_path / "build.log").write_text("".join(map(compiled, symbols)))
    screen = gputool_on_terminal("occupancy", tmp_path / "build.log", columns=160).out
    assert ("gemm<..., 64>" in screen, "gemm<..., 128>" in screen) == (True, True)
    assert gputool("occupancy", tmp_path / "build.log").out.count("a_long_template_part") == 18


def test_tritons_configurations_are_told_apart_without_hashes(tmp_path):
    cache = shutil.copytree(DATA / "triton_cache", tmp_path / "cache")
    (cache / "AWWIXI2N" / "row_sum.ttir").write_text("%x = tt.load %p : tensor<8x64x!tt.ptr<f16>>")
    table = gputool("occupancy", cache).out
    assert ("4 warps, 3 stages" in table, "8 warps, 3 stages" in table) == (True, True)
    assert ("8x64 f16" in table, "AWWIXI" in table) == (True, False)


def uncapped_spiller():
    """ptxas spills this kernel of the calibration set, though its bound allows 255 registers."""
    folder = ROOT / "benchmarks" / "calibration" / "kernels"
    source = (folder / "numbers.cuh").read_text() + (folder / "signals.cu").read_text()
    macros = re.findall(r"^#define (?:THREAD|UNROLLED).*\n", source, re.MULTILINE)
    (kernel,) = re.findall(r"template[^\n]*\nvoid largest_few.*?\n}\n", source, re.DOTALL)
    instance = "auto kept = largest_few<long long, long long, 12>;"
    # The pinned compiler lacks the builtin behind the pinned headers' __ldg.
    kernel = kernel.replace("__ldg", "*").replace("const T* in", "const T* __restrict__ in")
    return ptx_of("".join([*macros, kernel, instance]))


def test_a_spill_with_no_cap_is_tried_with_the_registers_that_cost_nothing(tmp_path):
    ptx, launch = uncapped_spiller(), ("--dynamic-smem", "32K")
    row = first(*launch, stdin=ptx)
    assert (row["register_cap"], row["spill_stores"] > 0, row["occupancy"]) == (None, True, 0.25)
    assert re.fullmatch(
        r"Tried launch bounds \(128, 4\): \d+ registers, no spills, 25%.", row["advice"][0]
    )
    run_tool("ptxas", "-arch=sm_80", "-", "-o", tmp_path / "k.cubin", stdin=ptx.encode())
    assert (
        "128 registers would cost no occupancy" in first(tmp_path / "k.cubin", *launch)["advice"][0]
    )


TEMPLATE = """template <int N>
__global__ void powers(float* x) {
  float y[N];
  for (int i = 0; i < N; i++) y[i] = x[i * 99];
  for (int i = 0; i < N; i++) x[i] = y[i] * y[N - 1 - i];
}
template __global__ void powers<16>(float*);
template __global__ void powers<24>(float*);
"""


def test_a_templates_instances_share_a_sarif_result_that_names_the_declaration():
    outcome = gputool(
        "occupancy", "--max-registers", 9, "--format", "sarif", stdin=ptx_of(TEMPLATE)
    )
    (result,) = sarif_results(outcome.out)
    assert re.match(r"2 instances of powers\. .*<16>.*<24>", result["message"]["text"])
    related = [place["physicalLocation"]["region"] for place in result["relatedLocations"]]
    assert {"startLine": 2} in related


def test_a_long_name_breaks_between_its_parts_at_80_columns(tmp_path):
    words = ["attention", "forward", "with_rotary_embedding", "quantised_cache", "split_reduction"]
    names = ["_".join([*words, *words, str(n)]) for n in range(2)]
    (tmp_path / "build.log").write_text("".join(map(compiled, names)))
    for more in (["--max-registers", 1], ["--kernel", names[0]], ["--kernel", names[0] + "x"]):
        screen = gputool_on_terminal("occupancy", tmp_path / "build.log", *more).out
        plain = re.sub(r"\x1b\[[\d;]*m", "", screen)
        assert max(map(len, plain.splitlines())) <= 80
        parts = {
            part for piece in re.findall(r"[a-z]*_[a-z_]*", plain) for part in piece.split("_")
        }
        assert parts - {"", "sm"} == set("_".join(words).split("_"))
