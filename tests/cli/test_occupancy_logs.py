"""Logs of failed builds and of other tools, and logs that were wrapped, cut or compressed."""

import gzip

import pytest

from support import DATA
from support.command import gputool
from support.ptx import hold, kernel, module
from support.toolkit import run_tool

LOGS = DATA / "failing_logs"
LAUNCH = ("--block", 256, "--dynamic-smem", 0)
FIGURES = (
    "ptxas info    : Used 14 registers, used 1 barriers, 88 bytes cumulative stack size, "
    "40960 bytes smem"
)
ENTRY = (
    "ptxas info    : Compiling entry function 'k' for 'sm_80'\n"
    "ptxas info    : Function properties for k\n"
    "    88 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads\n"
)


def first(*args, stdin=b""):
    return gputool("occupancy", *args, "--json", stdin=stdin).json["kernels"][0]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("failed_parameters.log", "too much parameter space"),
        ("failed_link.log", "capped"),
        ("only_error.log", "too much shared data"),
    ],
)
@pytest.mark.parametrize("form", ["table", "json", "markdown", "csv"])
def test_an_error_of_ptxas_or_nvlink_fails_with_its_cause(name, cause, form):
    outcome = gputool("occupancy", LOGS / name, "--arch", "sm_75", "--format", form)
    assert (outcome.status, cause in outcome.err) == (1, True)


def test_a_kernel_that_did_not_build_is_not_said_to_fit():
    assert first(LOGS / "failed_link.log", "--arch", "A100")["launch"] == "fails"


def test_a_script_that_quotes_an_error_is_no_failed_build(tmp_path):
    (tmp_path / "build.log").write_text(f"{ENTRY}{FIGURES}\n")
    (tmp_path / "t.py").write_text('if "ptxas fatal   : x" in out:\n    # ptxas error   : y\n')
    assert gputool("occupancy", tmp_path, "--max-registers", 32).status == 0


def test_the_jit_linkers_figures_replace_those_of_ptxas():
    # https://github.com/numba/numba/issues/3482
    row = first(LOGS / "jit_link.log", "--arch", "A100", "--block", 433)
    assert (row["registers"], row["launch"], row["spill_stores"]) == (189, "fails", 0)


def test_spill_warnings_fail_no_spills_and_leave_other_gates_undecided():
    log = LOGS / "spill_warnings.log"
    outcome = gputool("occupancy", log, "--no-spills")
    assert (outcome.status, "heavy: it spills 12 bytes" in outcome.out) == (1, True)
    assert gputool("occupancy", log, "--max-registers", 32).status == 2
    assert gputool("occupancy", log, "--no-spills", "--kernel", "twice").status == 2
    assert gputool("occupancy", "--no-spills", stdin=log.read_text().splitlines()[-1]).status == 1


def test_spills_to_shared_memory_are_no_spills_to_local_memory(tmp_path):
    body = '.pragma "enable_smem_spilling";' + hold(64)
    text = module(kernel(body, directives=".maxntid 256 .minnctapersm 4"), version="9.0")
    done = run_tool("ptxas", "-v", "-arch=sm_90", "-", "-o", tmp_path / "k", stdin=text.encode())
    rows = [first(stdin=code) for code in (text, done.stderr, (tmp_path / "k").read_bytes())]
    assert {(row["spill_stores"], row["static_smem"] > 0) for row in rows} == {(0, True)}
    assert first(LOGS / "smem_spilling.log")["spill_stores"] == 0  # Its -8, and a callee's 8.


def test_lines_that_powershell_wrapped_are_joined():
    rows = gputool("occupancy", LOGS / "powershell_80.log", "--json").json["kernels"]
    assert [(row["name"], row["static_smem"]) for row in rows] == [("first", 0), ("hist", 40960)]


def test_a_name_that_powershell_broke_is_joined():
    name = "k" * 150
    log = f"{ENTRY}{FIGURES}\n".replace("'k'", f"'{name}'").replace("for k", f"for {name}")
    wrapped = "".join(
        f"{line[at : at + 79]}\n" for line in log.splitlines() for at in range(0, len(line), 79)
    )
    record = "At line:1 char:1\n+ nvcc\n    + FullyQualifiedErrorId : NativeCommandError\n"
    row = first(stdin=f"nvcc : ptxas info    : 0 bytes gmem\n{record}{wrapped}")
    assert (row["name"], row["static_smem"], row["spill_stores"]) == (name, 40960, 0)


@pytest.mark.parametrize(
    "end", ["barriers,", "barr", "88 bytes cum", "size, 409", "40960 bytes sme"]
)
@pytest.mark.parametrize("rest", ["", "\nmake: done\n"])
def test_a_line_that_stops_within_a_figure_is_unknown_from_there(end, rest):
    log = ENTRY + FIGURES[: FIGURES.index(end) + len(end)] + rest
    outcome = gputool("occupancy", *LAUNCH, "--min-occupancy", "100%", "--json", stdin=log)
    row = outcome.json["kernels"][0]
    assert (outcome.status, row["registers"], row["static_smem"]) == (2, 14, None)


@pytest.mark.parametrize(
    "tail",
    [
        "ptxas info    : Compiling entry function 'sec",
        "ptxas info    : Function properties for f\n    8 bytes stack frame, 8 bytes sp",
    ],
)
def test_a_log_that_stops_in_a_later_line_passes_no_gate(tail):
    assert gputool("occupancy", "--no-spills", stdin=f"{ENTRY}{FIGURES}\n{tail}").status == 2


def test_neither_a_missing_newline_nor_gzip_changes_anything():
    log = f"{ENTRY}{FIGURES}\n"
    outcomes = [
        gputool("occupancy", *LAUNCH, "--min-occupancy", "50%", "--json", stdin=form)
        for form in (log, log.rstrip(), gzip.compress(log.encode()))
    ]
    assert outcomes[0] == outcomes[1] == outcomes[2]
    assert outcomes[0].status == 0
    assert gputool("occupancy", stdin=gzip.compress(log.encode())[:-20]).status == 2


def test_several_logs_mean_what_they_mean_joined(tmp_path):
    lines = (DATA / "ptxas_logs" / "separate_compilation.log").read_text().splitlines(keepends=True)
    starts = [place for place, line in enumerate(lines) if "gmem" in line]
    paths = [tmp_path / f"{start}.log" for start in starts]
    for path, start, end in zip(paths, starts, [*starts[1:], None], strict=True):
        path.write_text("".join(lines[start:end]))
    assert first(*paths)["registers"] == first(stdin="".join(lines))["registers"] == 246
    assert gputool("occupancy", *paths[:-1], "--max-registers", 32).status == 2


def test_a_logs_best_block_may_be_forbidden_so_it_passes_no_gate():
    args = ["occupancy", "--dynamic-smem", 0, "--min-occupancy", "10%"]
    assert gputool(*args, stdin=ENTRY + FIGURES).status == 2
