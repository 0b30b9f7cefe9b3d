import csv
import io
import re
import shlex
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest

from gputool import app
from gputool.terminal.output import KernelOutput
from gputool.views.source import SourceFiles
from gputool_core.checks import Location
from support import SAMPLES
from support.command import gputool, gputool_on_terminal
from support.cuda_kernels import line_of, ptx_of
from support.pages import Page
from support.sarif import place_of, sarif_results

SOURCE = """#include <cassert>
extern "C" __global__ void transpose(const float* in, float* out, int waits) {
  __shared__ float tile[32][32];
  tile[threadIdx.y][threadIdx.x] = in[threadIdx.y * 32 + threadIdx.x];
  if (waits) __syncthreads();
  out[threadIdx.y * 32 + threadIdx.x] = tile[threadIdx.x][threadIdx.y];  // [b]old
}
struct Scaling { float* data; float factor; int unused[3]; };
extern "C" __global__ void scale(Scaling s) { s.data[threadIdx.x] *= s.factor; }
extern "C" __global__ void spin(volatile int* n) { while (true) ++*n; }
extern "C" __global__ void stage() { extern volatile __shared__ int s[]; s[0] = 1; }
struct Pair { float *x, *y; };
extern "C" __global__ void first(Pair p) { p.x[threadIdx.x] = 2; p.y[0] = p.y[2] = 3; }
extern "C" __global__ void queue(int* next, int* order) { order[atomicAdd(next, 1)] = blockIdx.x; }
__constant__ float gain[2];
__constant__ int count;
extern "C" __global__ void gather(float** rows, float* y) {
  for (int i = 0; i < count; i++) y[i] = gain[i] * *rows[i];
}
__noinline__ __device__ int deep(int n) {
  volatile int a[16];
  a[n & 15] = n;
  return n ? deep(n - 1) + a[n & 15] : 0;
}
extern "C" __global__ void recurse(int* y, int n) { *y = deep(n); }
extern "C" __global__ void halt(int n) {
  printf(" ::error::a\\n##vso[task.complete]b\\n");
  assert(n==0);
}
"""
MATRIX = np.arange(1024, dtype="f4").reshape(32, 32)
READ = line_of(SOURCE, "[b]old")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "k.cu").write_text(SOURCE)
    (tmp_path / "k.ptx").write_text(re.sub(r'"/[^"]*/k.cu"', '"k.cu"', ptx_of(SOURCE)))
    np.save(tmp_path / "in.npy", MATRIX)
    np.save(tmp_path / "want.npy", MATRIX.T)
    return tmp_path


def transpose(folder, *options, waits=1):
    words = "--kernel transpose --grid 1 --block 32x32 --arg in.npy --arg f32:32x32 --arg"
    return gputool("run", "k.ptx", *words.split(), waits, *options, cwd=folder)


def test_results_are_compared_and_saved_and_inputs_are_left_alone(folder):
    before = (folder / "in.npy").read_bytes()
    outcome = transpose(folder, "--expect", "1=want.npy", "--save", "out")
    assert (outcome.status, outcome.err) == (0, "")
    assert "Argument 1 is as expected.\nPassed: no errors" in outcome.out
    np.testing.assert_array_equal(np.load(folder / "out" / "arg1.npy"), MATRIX.T)
    assert (folder / "in.npy").read_bytes() == before
    outcome = transpose(folder, "--expect", "1=in.npy")
    assert outcome.status == 1
    assert (
        "992 of the 1,024 values of argument 1 differ; the first, at [0, 1], is 32.0" in outcome.out
    )


def test_a_race_quotes_both_lines_in_every_format(folder):
    outcome = transpose(folder, waits=0)
    assert outcome.status == 1
    assert f"k.cu:{READ}  out[threadIdx.y * 32 + threadIdx.x] =" in outcome.out
    assert "// [b]old" in outcome.out
    assert "__syncthreads()" in outcome.out
    report = transpose(folder, "--json", waits=0).json
    (race,) = (finding for finding in report["findings"] if finding["kind"] == "race")
    assert (report["passed"], {p["line"] for p in race["locations"]}) == (False, {READ - 2, READ})
    rows = csv.DictReader(io.StringIO(transpose(folder, "--format", "csv", waits=0).out))
    assert "race" in {row["kind"] for row in rows}
    results = sarif_results(transpose(folder, "--format", "sarif", waits=0).out)
    assert ("k.cu", race["line"]) in map(place_of, results)


def test_with_no_race_check_the_verdict_says_so(folder):
    assert "races were not looked for" in transpose(folder, "--no-races").out


def test_bank_conflicts_are_drawn_and_gated(folder):
    outcome = transpose(folder, "--max-conflicts", 30)
    assert outcome.status == 1
    assert f"k.cu:{READ}: bank-conflicts: an access takes 32 wavefronts where 1" in outcome.err
    assert f"Bank map: the worst access, at k.cu:{READ}" in outcome.out
    assert transpose(folder, "--max-conflicts", 31).status == 0


def test_the_profile_takes_one_row_for_each_line_at_80_columns(folder):
    words = "--kernel transpose --grid 1 --block 32x32 --arg f32:1024=iota --arg f32:1024 --arg 1"
    screen = gputool_on_terminal("run", folder / "k.ptx", *words.split(), "--profile").out
    lines = re.sub(r"\x1b\[[\d;]*m", "", screen).splitlines()
    assert max(map(len, lines)) <= 80
    assert any(re.match(rf"k\.cu:{READ} .* 1,024 \(32\) +128 +out\[", line) for line in lines)


def test_a_struct_is_given_field_by_field_and_ptx_may_be_piped(folder):
    np.save(folder / "tripled.npy", 3 * MATRIX)
    words = (
        "--kernel scale --grid 1 --block 1024 --arg {in.npy,f32=3,s32[3]=0} --expect 0=tripled.npy"
    )
    assert gputool("run", *words.split(), stdin=ptx_of(SOURCE), cwd=folder).status == 0


def test_saving_an_array_that_was_left_partly_unwritten_warns(folder):
    words = "--kernel transpose --grid 1 --block 32x32 --arg in.npy --arg f32:1030 --arg 1 --save o"
    assert (
        "holds 24 bytes that the kernel never"
        in gputool("run", "k.ptx", *words.split(), cwd=folder).err
    )


def test_with_no_arguments_it_suggests_a_command_that_runs():
    outcome = gputool("run", SAMPLES / "kernels.ptx", "--kernel", "saxpy")
    assert outcome.status == 2
    assert gputool(*shlex.split(outcome.err.splitlines()[-1])[1:]).status == 0


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("spin --arg s32:1=0 --timeout 0.2", 2, "did not finish in 0.2 s; raise --timeout"),
        ("stage", 1, "give its size with --dynamic-smem"),
        ("spin --arg absent.npy", 2, "absent.npy"),
        ("spin --arg s32:1=0.5", 2, "use random, iota, FILE.npy or a s32"),
        ("spin --arg in.npy --expect 1=in.npy", 2, "argument 1, which is no array"),
        ("spun", 2, "no kernel matches 'spun'"),
    ],
)
def test_what_stops_a_run_is_named(folder, words, status, message):
    outcome = gputool(
        "run", "k.ptx", "--grid", 1, "--block", 1, "--kernel", *words.split(), cwd=folder
    )
    assert outcome.status == status
    assert message in outcome.err


def test_findings_are_suppressed_and_an_idle_entry_is_named(folder):
    entry = '[[suppress]]\nreason = "known"\n{}\n'.format
    (folder / "s.toml").write_text(entry(f'at = "k.cu:{READ}"') + entry('kind = "trap"'))
    outcome = transpose(folder, "--suppress", "s.toml", waits=0)
    assert outcome.status == 0
    assert re.search(r"; \d findings? suppressed\.", outcome.out)
    assert outcome.err == "warning: suppression 2 (kind trap) matched nothing\n"
    words = "--kernel halt --grid 1 --block 1 --arg 1 --suppress s.toml --json"
    outcome = gputool("run", "k.ptx", *words.split(), cwd=folder)
    assert (outcome.status, outcome.json["suppressed"][0]["kind"]) == (2, "trap")


@pytest.mark.parametrize("name", ["table", "json", "markdown", "csv", "sarif"])
def test_a_kernels_text_stays_text(folder, name):
    words = "--kernel halt --grid 1 --block 1 --arg 1 --format"
    outcome = gputool("run", "k.ptx", *words.split(), name, cwd=folder)
    assert "n==0" in outcome.out
    assert "n==0" in outcome.err
    assert not re.search(r"(?m)^\s*::|##(vso)?\[", outcome.out + outcome.err)
    if name == "json":
        assert outcome.json["output"] == " ::error::a\n##vso[task.complete]b\n"


def test_a_ci_command_cannot_be_put_together_from_pieces():
    output = KernelOutput(stream := io.StringIO())
    for piece in ("a\tb\x1b\n:", ":error::c ##v", "so[d"):
        output.write(piece)
    assert stream.getvalue() == "a\tb\\x1b\n:\\u003aerror::c ##vso\\u005bd"
    output = KernelOutput(stream := io.StringIO())
    pieces = [f"\nname{'::x' * 40}", *"ordinary text"]
    for piece in pieces:
        output.write(piece)
    assert stream.getvalue() == "".join(pieces)


@pytest.mark.parametrize("name", [".env", "settings.py", "link.cu"])
def test_only_source_is_quoted(folder, name):
    for secrets in (".env", "settings.py"):
        (folder / secrets).write_text("KEY = 'hunter2'\n" * 50)
    (folder / "link.cu").symlink_to(".env")
    assert SourceFiles().line(Location(str(folder / name), 3)) is None
    assert "__shared__" in SourceFiles().line(Location(str(folder / "k.cu"), 3))


def test_every_sarif_result_has_a_place_and_a_described_rule(folder):
    text = transpose(folder, "--expect", "1=in.npy", "--format", "sarif").out
    assert list(map(place_of, sarif_results(text))) == [("k.ptx", 1)]


def test_each_array_of_a_struct_is_saved_and_judged_on_its_own(folder):
    np.save(folder / "twos.npy", np.full(1, 2, "f4"))
    words = "--kernel first --grid 1 --block 1 --arg {f32:1,f32:4} --expect 0=twos.npy --save o"
    outcome = gputool("run", "k.ptx", *words.split(), cwd=folder)
    assert outcome.status == 0
    assert "Never written: 8 of the 16 bytes of argument 0.1." in outcome.out
    assert np.load(folder / "o" / "arg0.1.npy")[2] == 3


def test_schedules_name_the_argument_that_depends_on_them(folder):
    words = "k.ptx --kernel queue --grid 8 --block 1 --arg s32:1=0 --arg s32:8 --schedules 6 --json"
    report = gputool("run", *words.split(), cwd=folder).json
    assert (report["passed"], report["schedules"]) == (True, 6)
    messages = [finding["message"] for finding in report["findings"]]
    assert messages == ["the values of argument 1 depend on the schedule"]
    assert gputool("run", *words.split(), "--strict", cwd=folder).status == 1
    assert transpose(folder, "--schedules", 3, "--json").json["findings"] == []


def test_csv_has_the_findings_after_the_profile(folder):
    text = transpose(folder, "--profile", "--format", "csv", waits=0).out
    rows = list(csv.DictReader(io.StringIO(text)))
    assert int(rows[0]["instructions"])
    assert "race" in {row["kind"] for row in rows}


def test_what_ptxas_refuses_is_not_run_to_a_pass(folder):
    ptx = (folder / "k.ptx").read_text().replace("ret;", "fence.proxy.async; ret;")
    words = "--kernel queue --grid 1 --block 1 --arg s32:1=0 --arg s32:1 --save o"
    outcome = gputool("run", *words.split(), stdin=ptx, cwd=folder)
    assert (outcome.status, outcome.out, list((folder / "o").iterdir())) == (2, "", [])
    assert "requires .target sm_90" in outcome.err


def test_on_windows_it_says_what_to_use(monkeypatch, capsys):
    command = import_module("gputool.commands.run")
    monkeypatch.setattr(command, "sys", SimpleNamespace(platform="win32"))
    assert app.run(["run", "k.ptx"]) == 2
    assert "WSL" in capsys.readouterr().err


def test_the_advised_padding_and_swizzle_do_remove_the_conflict(folder):
    (advice,) = transpose(folder, "--profile", "--json").json["advice"]
    assert (advice["line"], advice["count"], advice["ideal"]) == (READ, 1024, 32)
    assert re.search(r"row of 128 bytes with 4 more.*Swizzle<5,0,5> on 4-byte", advice["fix"])
    swizzled = re.sub(r"tile\[(thr.{8})\]\[(thr.{8})\]", r"tile[\1][\2 ^ \1]", SOURCE)
    for mended in (SOURCE.replace("[32][32]", "[32][33]"), swizzled):
        (folder / "k.ptx").write_text(ptx_of(mended))
        assert transpose(folder, "--max-conflicts", 0, "--expect", "1=want.npy").status == 0


def test_the_page_has_the_finding_its_lines_and_the_worst_access(folder):
    (folder / "k.cu").write_text(SOURCE.replace("[b]old", "</td><script>x</script>"))
    for _ in range(2):
        outcome = transpose(folder, "--html", "page.html", waits=0)
    assert (outcome.status, "Wavefronts" in outcome.out) == (1, False)
    page = Page((folder / "page.html").read_text())
    assert "script" not in page.tags
    assert all(link[0] == "#" and link[1:] in page.ids for link in page.links)
    assert page.links
    for text in ("race:", "// </td><script>x</script>", "1,024 (32)", "pad each row of 128 bytes"):
        assert text in page.text
    assert transpose(folder, "--html", "k.cu").status == 2


def test_symbols_and_a_table_of_pointers_reach_the_kernel(folder):
    np.save(folder / "y.npy", np.array([6, 10], "f4"))
    words = "k.ptx --kernel gather --grid 1 --block 1 --arg [f32:1=3,f32:1=5] --arg f32:2 "
    words += "--symbol count=2 --symbol gain=f32:2=2 --expect 1=y.npy"
    assert gputool("run", *words.split(), cwd=folder).status == 0


def test_deep_recursion_needs_a_larger_stack(folder):
    words = "k.ptx --kernel recurse --grid 1 --block 1 --arg s32:1 --arg 100"
    assert gputool("run", *words.split(), cwd=folder).status == 1
    assert gputool("run", *words.split(), "--stack-size", "64K", cwd=folder).status == 0


def test_a_plain_kernel_runs_without_the_slow_imports():
    launch = "--kernel saxpy --grid 1 --block 8 --arg 8 --arg 2 --arg f32:8=1 --arg f32:8=0"
    env = {"PYTHONPROFILEIMPORTTIME": "1"}
    done = gputool("run", SAMPLES / "kernels.ptx", *launch.split(), "--profile", env=env)
    imported = {line.rpartition("|")[2].strip() for line in done.err.splitlines()}
    assert (done.status, imported & {"numpy", "numba", "ml_dtypes"}) == (0, {"numpy"})
