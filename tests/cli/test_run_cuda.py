"""The command itself: builds under it, statuses, files and signals."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gputool_core.cuda_runs.stand_ins.build import stand_in_folder
from gputool_core.ring import include_dir
from support import SAMPLES
from support.command import COMMAND, environment, gputool, gputool_on_terminal
from support.cuda_programs import SOURCES, built
from support.toolkit import CUDA, run_tool

SAMPLE = SAMPLES / "double_buffer.cu"
LINKED = {
    "main.cu": """
        extern __device__ int factor;
        __device__ int scale(int);
        __global__ void apply(int* out) { *out = scale(5) + factor; }
        int main() {
          int* out;
          cudaMallocManaged(&out, 4);
          apply<<<1, 1>>>(out);
          return cudaDeviceSynchronize() || *out != 18;
        }""",
    "scale.cu": "__device__ int factor = 3; __device__ int scale(int x) { return factor * x; }",
}


def shell(script, folder, *options):
    return gputool("run-cuda", *options, "sh", "-c", script, cwd=folder)


def write(folder, files):
    for name, text in files.items():
        (folder / name).write_text(text)


def test_the_samples_race_is_found_though_its_results_are_right(tmp_path):
    files = "--report", "r.json", "--sarif", "s.sarif", "--html", "p.html"
    outcome = shell(f"nvcc {SAMPLE} && ./a.out", tmp_path, *files)
    assert (outcome.status, outcome.out) == (1, "0 wrong results\n")
    report = json.loads((tmp_path / "r.json").read_text())
    (finding,) = report["findings"]
    assert (finding["kind"], finding["count"], report["launches"]) == ("race", 6, 8)
    assert "cudaMemcpyAsync(" in SAMPLE.read_text().splitlines()[finding["line"] - 1]
    assert (
        json.loads((tmp_path / "s.sarif").read_text())["runs"][0]["results"][0]["ruleId"] == "race"
    )
    assert "cudaMemcpyAsync" in (tmp_path / "p.html").read_text()

    write(tmp_path, {"s.toml": '[[suppress]]\nreason = "known"\nkind = "race"'})
    waived = gputool("run-cuda", "--suppress", "s.toml", "./a.out", cwd=tmp_path)
    assert (waived.status, "1 finding suppressed" in waived.err) == (0, True)
    assert shell(f"nvcc -DMENDED {SAMPLE} && ./a.out", tmp_path, "--strict").status == 0


def test_files_are_linked_with_rdc(tmp_path):
    write(tmp_path, LINKED)
    flags = "-rdc=true -arch=sm_80 -cudadevrt none"  # The pinned one is too new for this nvlink.
    assert shell(f"nvcc {flags} main.cu scale.cu && ./a.out", tmp_path).status == 0


def test_a_link_step_that_names_the_static_runtime_gets_the_shared_one(tmp_path):
    """CMake links so."""
    link = f"c++ $LDFLAGS double_buffer.o {CUDA}/lib/libcudart_static.a"
    assert shell(f"nvcc -c -DMENDED {SAMPLE} && {link} && ./a.out", tmp_path).status == 0


def test_the_stand_in_for_cuda_12_serves_a_program_of_its_headers(tmp_path):
    source = """
        #include <cuda_runtime_api.h>
        int main() {
          struct cudaDeviceProp device;
          int version;
          cudaGetDeviceProperties(&device, 0);
          cudaRuntimeGetVersion(&version);
          return version / 1000 == 12 && device.clockRate ? device.multiProcessorCount : 1;
        }"""
    write(tmp_path, {"old.c": source})
    includes = f"-I{CUDA.parent}/cuda_runtime/include -I{CUDA.parent}/cuda_nvcc/include"
    real = CUDA.parent / "cuda_runtime" / "lib"
    build = f"cc old.c {includes} {real}/libcudart.so.12 -Wl,--disable-new-dtags,-rpath,{real}"
    subprocess.run(build, shell=True, cwd=tmp_path, check=True)
    assert gputool("run-cuda", "--arch", "A100", "./a.out", cwd=tmp_path).status == 108


@pytest.mark.parametrize(
    ("flags", "way_out"),
    [
        (["-arch=sm_90"], "-cudart shared"),
        (["-gencode=arch=compute_90,code=sm_90"], "-gencode arch=compute_90,code=compute_90"),
        (["-gencode=arch=compute_90a,code=sm_90a", "-arch=sm_80"], "code=compute_90a"),
        (["-arch=sm_100"], "--arch sm_100"),
    ],
)
def test_a_build_that_cannot_run_is_refused_with_the_way_out(tmp_path, flags, way_out):
    shared = ["-cudart", "shared", "-L", stand_in_folder(13)] * ("cudart" not in way_out)
    run_tool("nvcc", *flags, *shared, "-L", CUDA / "lib", SAMPLE, "-o", tmp_path / "a.out")
    outcome = gputool("run-cuda", tmp_path / "a.out")
    assert (outcome.status, outcome.out, way_out in outcome.err) == (2, "", True), outcome.err


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("{} leak", 0),
        ("{} leak; exit 3", 3),
        ("{0} use_after_free; {0} unknown_call; exit 3", 1),
        ("{} unknown_call; exit 3", 2),
        ("exit 3", 3),
        ("true", 2),
    ],
)
def test_the_status_covers_every_child(tmp_path, script, status):
    assert shell(script.format(built("faulty.cu")), tmp_path).status == status


def test_the_program_keeps_its_streams_and_its_options():
    outcome = gputool("run-cuda", "sh", "-c", 'cat; echo "$@"', "sh", "--strict", "-h", stdin="in ")
    assert outcome.out == "in --strict -h\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["no-such-program"], "cannot run no-such-program: No such file"),
        (["--arch", "H1000", "true"], "unknown architecture"),
        (["--report", "missing/r.json", "true"], "cannot write"),
    ],
)
def test_wrong_usage(words, message):
    outcome = gputool("run-cuda", *words)
    assert (outcome.status, message in outcome.err) == (2, True)


def test_saved_launches_and_coverage(tmp_path):
    program, files = built("faulty.cu"), ("--save-launches", "l.toml", "--coverage", "c.info")
    outcome = gputool("run-cuda", *files, program, "no_opt_in", "mended", cwd=tmp_path)
    options = "--arch", "H100", "--kernel", "fill", "--launches", tmp_path / "l.toml", "--json"
    (kernel,) = gputool("occupancy", program, *options).json["kernels"]
    assert (kernel["dynamic_smem"], kernel["block_size"]) == (65536, 32)
    assert re.search(rf"fill +1 +{kernel['registers']} +{kernel['occupancy']:.0%}", outcome.err)

    header = (SOURCES / "runtime.h").read_text().splitlines()
    line = next(n for n, text in enumerate(header, 1) if "void fill(" in text)
    assert f"runtime.h\nDA:{line},32\nDA:{line + 1},0\n" in (tmp_path / "c.info").read_text()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_process_behind(number):
    # The shell goes first, so the program is nobody's child.
    command = [*COMMAND, "run-cuda", "sh", "-c", f"{built('faulty.cu')} endless; true"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment(), start_new_session=True, **pipes) as tool:
        program = Path(f"/proc/{int(tool.stdout.readline())}/fd/1")
        (os.killpg if number == signal.SIGINT else os.kill)(tool.pid, number)
        _, errors = tool.communicate(timeout=120)  # It ends when the program's pipes close.
    assert not program.exists()
    if number != signal.SIGKILL:
        assert (tool.returncode, "still running when its process ended" in errors) == (2, True)


def test_a_long_launch_shows_progress_on_a_terminal():
    outcome = gputool_on_terminal("run-cuda", "--timeout", 2, built("faulty.cu"), "endless")
    assert "Launch 1: spin" in outcome.out


def test_a_cache_whose_path_has_a_space(tmp_path):
    changes = {"XDG_CACHE_HOME": str(tmp_path / "a cache"), "NUMBA_CACHE_DIR": ""}
    program = built("driver.cpp")
    outcome = gputool("run-cuda", program, "rows_are_copied", env=changes)
    assert outcome.out == "done\n"


def test_the_rings_sample_runs_whole(tmp_path):
    shutil.copytree(SAMPLES / "ring", tmp_path, dirs_exist_ok=True)
    build = f"nvcc -std=c++17 -arch=sm_90 -I {include_dir()} echo.cu -o echo"
    outcome = shell(f"{build} && {sys.executable} feed.py ./echo", tmp_path)
    assert (outcome.status, outcome.out) == (0, "1000 messages came back unchanged\n"), outcome.err
