"""Each kind of fault is found, under any schedule, and correct kernels that look alike pass."""

import os
import subprocess
import tomllib

import numpy as np
import pytest

from gputool_core.checks import Status
from gputool_core.emulator import UnsupportedError, run_kernel
from gputool_core.run_check.arguments import Arguments
from support import DATA
from support.cuda_kernels import line_of, ptx_of
from support.toolkit import run_tool

FOLDER = DATA / "emulator" / "findings"
CASES = tomllib.loads((FOLDER / "cases.toml").read_text())


def verdict(finding):
    level = "undecided" if finding.status is Status.UNDECIDED else finding.severity
    return f"{level} {finding.kind}"


@pytest.mark.usefixtures("tier")
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_kernel_has_its_findings_and_no_others(case, monkeypatch):
    monkeypatch.chdir(FOLDER)
    source, arch, *flags = case["build"]
    ptx = ptx_of(FOLDER / source, "-w", *flags, arch=arch)
    for seed in range(4):
        given = Arguments(case["args"], case.get("symbols", []))
        options = {"args": given.values, "symbols": given.symbols, "seed": seed}
        try:
            result = run_kernel(ptx, **options, **case["launch"])
        except UnsupportedError as error:
            result = error.result
        assert list(dict.fromkeys(map(verdict, result.findings))) == case["finds"]


def test_printf_writes_what_the_c_library_does(tmp_path):
    source, host = FOLDER / "printf.cu", tmp_path / "host"
    subprocess.run(["g++", "-w", "-x", "c++", source, "-o", host], check=True)
    args = [np.zeros(8, np.uint8), np.nan, np.inf, None]
    result = run_kernel(ptx_of(source, "-w"), grid=1, block=1, args=args)
    assert result.output == subprocess.check_output(host, encoding="utf-8")


def test_an_offset_that_wrapped_at_32_bits_is_called_so():
    source = "__global__ void k(char* rows, int row, int width) { rows[row * width] = 1; }"
    args = [np.zeros(300_000 * 8960, np.uint8), 256_000, 8960]
    (finding,) = run_kernel(ptx_of(source), grid=1, block=1, args=args).findings
    assert finding.kind == "out-of-bounds"
    assert "32" in finding.fix + finding.message + "".join(finding.details)


@pytest.mark.parametrize("is_guessed", [False, True])
def test_a_finding_says_when_the_ptx_leaves_its_call_open(is_guessed):
    source = """
    __device__ void put(volatile int* p) { *p = 1; }
    __device__ void through(int* p) { put(p); }
    __global__ void k(int* a, int* b) {
    #pragma unroll
      for (int i = 0; i < 8; i++) {
        through(a + i);
        through(b + i);
      }
    }"""
    args = [np.zeros(4 * is_guessed, np.int32), np.zeros(8, np.int32)]
    findings = run_kernel(ptx_of(source), grid=1, block=1, args=args).findings
    assert ("which call" in "".join(findings[0].details)) == is_guessed
    assert is_guessed or findings[0].chains[0][-1].line == line_of(source, "a + i")


@pytest.mark.parametrize(("threads", "wanted"), [(256, 120), (256, 248), (384, 120)])
def test_setmaxnreg_starts_from_the_count_that_ptxas_gives(threads, wanted):
    ptx = f""".version 8.3\n.target sm_90a\n.address_size 64
    .entry k() .maxntid {threads} .minnctapersm 1 {{ setmaxnreg.inc.sync.aligned.u32 {wanted}; }}"""
    log = run_tool("ptxas", "-arch=sm_90a", "-v", "-", "-o", os.devnull, stdin=ptx.encode()).stderr
    assert f"Used {wanted} registers" in log.decode()
    assert run_kernel(ptx, grid=1, block=threads).findings == ()


def test_an_error_that_stops_the_launch_says_so():
    source = '__global__ void k(int n) { asm volatile("bar.sync %0;" :: "r"(n)); }'
    (finding,) = run_kernel(ptx_of(source), grid=1, block=32, args=[16]).findings
    assert "the rest of it is unchecked" in finding.details[-1]


def test_a_launch_from_a_kernel_is_refused_as_that():
    source = "__global__ void child() {} __global__ void k() { child<<<1, 1>>>(); }"
    with pytest.raises(UnsupportedError, match="dynamic parallelism"):
        run_kernel(ptx_of(source, "-rdc=true"), "k", grid=1, block=1)
