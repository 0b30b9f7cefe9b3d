"""The emulator's speed, in units of a plain numba triple loop over a 256^3 f32 product."""

import copy
import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np
from triton.runtime import interpreter

from classic_kernels import SIDE, N, launches, reduce, triple_loop
from gputool_core.emulator import EmulatedDevice, run_kernel
from gputool_core.triton_runs import NumpyTensor, emulate_triton
from harness import GPUTOOL, ROOT, Report, command, median_seconds

sys.path.insert(0, str(ROOT / "tests"))
from support.toolkit import run_tool
from support.triton_kernels import matmul

TARGETS = {
    "saxpy": 0.25,
    "sgemm": 0.4,
    "reduce": 0.5,
    "transpose": 1,
    "histogram": 0.3,
    "scatter": 0.5,
    "one_thread": 0.02,
}
# A child's peak memory starts from its parent's, so it is measured in a process of its own.
PEAK = """
import resource, sys, numpy as np
from gputool_core.emulator import run_kernel
blocks = int(sys.argv[1])
run_kernel(sys.stdin.read(), "reduce", grid=blocks, block=256, cpu_threads=1,
           args=[256, np.ones(256, np.float32), np.zeros(blocks, np.float32)])
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def unit():
    """The peer that every figure is a ratio to."""
    return partial(triple_loop, *np.ones((3, SIDE, SIDE), np.float32))


def run(ptx, plain, launch, **options):
    run_kernel(ptx, plain.__name__, **launch, **options).raise_for_errors()


def kernels(report, ptx):
    for plain, launch in launches().items():
        name, timed, own = plain.__name__, partial(run, ptx, plain, launch), copy.deepcopy(launch)
        timed(), plain(*own["args"])
        assert all(map(np.array_equal, launch["args"], own["args"])), name
        for _ in range(30):  # Until it has proved hot.
            timed(cpu_threads=1)
        contenders = {
            "unit": unit(),
            "checked": partial(timed, cpu_threads=1),
            "no races": partial(timed, races=False, cpu_threads=1),
            "numba": partial(plain, *own["args"]),
            "cores": partial(timed, cpu_threads=os.cpu_count()),
        }
        seconds = median_seconds(contenders, rounds=15)
        units = {key: value / seconds["unit"] for key, value in seconds.items()}
        detail = f"{1000 * seconds['checked']:.1f} ms"
        report.figure(f"{name}, in units", units["checked"], at_most=TARGETS[name], detail=detail)
        report.figure("  without the race check", units["no races"])
        report.figure("  as a plain numba loop", units["numba"])
        if launch["grid"] != 1:
            cold = subprocess.check_output([sys.executable, __file__, "--cold", name], input=ptx)
            report.figure("  its first launch", float(cold) / seconds["unit"])
            report.figure(f"  gain from {os.cpu_count()} cores", units["checked"] / units["cores"])


def first_launch(ptx, name):
    """Of a kernel that no cache has, in a process that has run a twin of it on a small grid."""
    plain, launch = next(pair for pair in launches().items() if pair[0].__name__ == name)
    run(ptx, plain, launch | {"grid": 1})
    unseen = ptx.replace(b"ret;", b"{ .reg .b32 r; add.u32 r, %d, 1; } ret;" % time.time_ns())
    start = time.perf_counter()
    run(unseen, plain, launch, cpu_threads=1)
    return time.perf_counter() - start


def many_allocations(report, ptx):
    def launcher(count):
        device = EmulatedDevice("A100")
        word, *_ = (device.attach(np.zeros(1, np.int32)) for _ in range(count))
        return partial(device.launch, device.load(ptx), "one_thread", grid=1, block=1, args=[word])

    seconds = median_seconds({count: launcher(count) for count in (1, 100_000)}, rounds=200)
    report.figure("one thread among 100,000 allocations, against 1", seconds[100_000] / seconds[1])


def matmul_units(warming_seconds=0):
    """Triton's f16 product, in CPU time, so that a second core gives the emulator nothing."""
    a, b = np.random.default_rng(0).integers(-3, 4, (2, SIDE, SIDE)).astype(np.float16)
    c = np.zeros((SIDE, SIDE), np.float32)
    arguments = (*map(NumpyTensor, (a, b, c)), SIDE, SIDE, SIDE, 64, 64, 32)
    launch = partial(matmul[(SIDE // 64, SIDE // 64)], *arguments)
    deadline = time.monotonic() + warming_seconds
    while time.monotonic() < deadline:
        launch()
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
            units = matmul_units(warming_seconds=10)
        report.figure(f"Triton's matmul for {arch}, in units", units)
        report.figure("  speed against the interpreter", peer / units, at_least=15)


def scaling(report, ptx):
    large = {n: partial(run, ptx, reduce, launches(n)[reduce]) for n in (N, 10 * N)}
    contenders = {n: partial(timed, cpu_threads=1) for n, timed in large.items()}
    contenders["cores"] = partial(large[10 * N], cpu_threads=2)
    seconds = median_seconds(contenders, rounds=9)
    report.figure("time for 10 times the grid", seconds[10 * N] / seconds[N], at_most=11)
    report.figure("  its gain from a second core", seconds[10 * N] / seconds["cores"], at_least=1.7)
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
    report.figure("a small kernel, cached, in seconds", seconds["cached"], at_most=1)
    seconds = median_seconds({"new": uncached}, rounds=1)
    report.figure("a small kernel on a new machine, in seconds", seconds["new"], at_most=6)


if "--interpreter" in sys.argv:
    interpreter.GridExecutor._init_args_hst = lambda _, *given: given  # They copy torch's tensors.
    interpreter.GridExecutor._restore_args_dev = lambda *_: None
    print(matmul_units())
elif "--cold" in sys.argv:
    print(first_launch(sys.stdin.buffer.read(), sys.argv[-1]))
elif __name__ == "__main__":
    source = ROOT / "benchmarks" / "kernels" / "classic.cu"
    compiled = run_tool("nvcc", "-arch=sm_80", "-lineinfo", "-ptx", source, "-o", "-").stdout
    figures = Report("gputool run")
    kernels(figures, compiled)
    triton_matmuls(figures)
    if "--kernels" not in sys.argv:
        many_allocations(figures, compiled)
        scaling(figures, compiled)
        start_up(figures)
    figures.finish()
