"""The emulator's speed, in units of a plain numba triple loop over a 256^3 f32 product."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import numba
import numpy as np
from triton.runtime import interpreter

from gputool_core.emulator import run_kernel
from gputool_core.triton_runs import NumpyTensor, emulate_triton
from harness import GPUTOOL, ROOT, Report, command, median_seconds

sys.path.insert(0, str(ROOT / "tests"))
from support.toolkit import run_tool
from support.triton_kernels import matmul

N, SIDE = 1 << 20, 256
TARGETS = {"saxpy": (1.3, 3.2), "sgemm": (4.6, 13), "reduce": (3.5, 9.7)}
# A child's peak memory starts from its parent's, so it is measured in a process of its own.
PEAK = """
import resource, sys, numpy as np
from gputool_core.emulator import run_kernel
blocks = int(sys.argv[1])
run_kernel(sys.stdin.read(), "reduce", grid=blocks, block=256, cpu_threads=1,
           args=[256, np.ones(256, np.float32), np.zeros(blocks, np.float32)])
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


@numba.njit
def triple_loop(a, b, c):
    for i in range(SIDE):
        for j in range(SIDE):
            total = np.float32(0)
            for k in range(SIDE):
                total += a[i, k] * b[k, j]
            c[i, j] = total


def unit():
    """The peer that every figure is a ratio to."""
    return partial(triple_loop, *np.ones((3, SIDE, SIDE), np.float32))


def launches(n):
    random = np.random.default_rng(0)
    x, y = random.random((2, n), np.float32)
    a, b, c = random.random((3, SIDE, SIDE), np.float32)
    return {
        "saxpy": {"grid": n // 256, "block": 256, "args": [n, 2.0, x, y]},
        "sgemm": {"grid": (16, 16), "block": (16, 16), "args": [SIDE, a, b, c]},
        "reduce": {"grid": n // 256, "block": 256, "args": [n, x, y[: n // 256]]},
    }


def run(ptx, name, launch, **options):
    run_kernel(ptx, name, **launch, **options).raise_for_errors()


def kernels(report, ptx):
    for name, launch in launches(N).items():
        timed = partial(run, ptx, name, launch)
        contenders = {
            "unit": unit(),
            "plain": partial(timed, races=False, cpu_threads=1),
            "races": partial(timed, cpu_threads=1),
            "cores": partial(timed, cpu_threads=os.cpu_count()),
        }
        seconds = median_seconds(contenders, rounds=9)
        for key, label, target in zip(
            ("plain", "races"), ("without", "with"), TARGETS[name], strict=True
        ):
            ratio, detail = seconds[key] / seconds["unit"], f"{1000 * seconds[key]:.0f} ms"
            report.figure(f"{name}, {label} races, in units", ratio, at_most=target, detail=detail)
        report.figure(
            f"{name}, gain from {os.cpu_count()} cores", seconds["races"] / seconds["cores"]
        )


def matmul_units():
    """Triton's f16 product, in CPU time, so that a second core gives the emulator nothing."""
    a, b = np.random.default_rng(0).integers(-3, 4, (2, SIDE, SIDE)).astype(np.float16)
    c = np.zeros((SIDE, SIDE), np.float32)
    arguments = (*map(NumpyTensor, (a, b, c)), SIDE, SIDE, SIDE, 64, 64, 32)
    launch = partial(matmul[(SIDE // 64, SIDE // 64)], *arguments)
    seconds = median_seconds({"unit": unit(), "matmul": launch}, rounds=7, clock=time.process_time)
    assert np.array_equal(c, a.astype(np.float32) @ b.astype(np.float32))
    return seconds["matmul"] / seconds["unit"]


def triton_matmuls(report):
    # Triton chooses to interpret when it is imported, so that takes another process.
    child = [sys.executable, __file__, "--interpreter"]
    peer = float(subprocess.check_output(child, env={**os.environ, "TRITON_INTERPRET": "1"}))
    report.figure("Triton's interpreter, in units", peer)
    for arch in ("sm_80", "sm_90", "sm_100"):
        with emulate_triton(arch):
            units = matmul_units()
        report.figure(f"Triton's matmul for {arch}, in units", units, at_most=14)
        report.figure("  against the interpreter", units / peer, at_most=1)


def scaling(report, ptx):
    sizes = {
        n: partial(run, ptx, "reduce", launches(n)["reduce"], cpu_threads=1) for n in (N, 4 * N)
    }
    seconds = median_seconds(sizes, rounds=3)
    report.figure("time for 4 times the grid", seconds[4 * N] / seconds[N], at_most=4.6)
    peaks = [
        int(subprocess.check_output([sys.executable, "-c", PEAK, str(blocks)], input=ptx))
        for blocks in (1 << 10, 1 << 16)
    ]
    report.figure("peak memory for 64 times the grid", peaks[1] / peaks[0], at_most=1.2)


def start_up(report):
    words = "run samples/kernels.ptx --kernel saxpy --grid 4 --block 256 --arg 1000 --arg 2"
    words += " --arg f32:1000=iota --arg f32:1000=0"

    def uncached():
        with tempfile.TemporaryDirectory() as folder:
            command(
                *GPUTOOL, *words.split(), cwd=ROOT, env={**os.environ, "NUMBA_CACHE_DIR": folder}
            )()

    seconds = median_seconds({"cached": command(*GPUTOOL, *words.split(), cwd=ROOT)}, rounds=5)
    report.figure("a small kernel, cached, in seconds", seconds["cached"], at_most=2)
    seconds = median_seconds({"new": uncached}, rounds=1)
    report.figure("a small kernel on a new machine, in seconds", seconds["new"], at_most=15)


if "--interpreter" in sys.argv:
    interpreter.GridExecutor._init_args_hst = lambda _, *given: given  # They copy torch's tensors.
    interpreter.GridExecutor._restore_args_dev = lambda *_: None
    print(matmul_units())
elif __name__ == "__main__":
    source = ROOT / "benchmarks" / "kernels" / "classic.cu"
    compiled = run_tool("nvcc", "-arch=sm_80", "-lineinfo", "-ptx", source, "-o", "-").stdout
    figures = Report("gputool run")
    kernels(figures, compiled)
    triton_matmuls(figures)
    if "--kernels" not in sys.argv:
        scaling(figures, compiled)
        start_up(figures)
    figures.finish()
