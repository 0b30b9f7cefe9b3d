"""What a call costs under `run-cuda`, and whether its memory grows with the number of launches.

The peer of a call is a bare round trip to another process, which any server must pay.
"""

import os
import statistics
import subprocess
import sysconfig
import tempfile
from pathlib import Path

from harness import GPUTOOL, ROOT, Report

TOOLS = Path(sysconfig.get_path("purelib"), "nvidia", "cu13", "bin")
RUN_CUDA = [*GPUTOOL, "run-cuda"]
FEW, MANY = 5_000, 50_000


def build(program):
    source = ROOT / "benchmarks" / "kernels" / "cuda_calls.cu"
    environment = os.environ | {"PATH": f"{TOOLS}:{os.environ['PATH']}"}
    script = 'nvcc -O2 -arch=sm_90 "$0" -o "$1" && "$1" 1 launches'
    command = [*RUN_CUDA, "sh", "-c", script, source, program]
    subprocess.run(command, env=environment, check=True, capture_output=True)


def seconds_a_call(program):
    """The median of three runs."""
    times = {}
    for _ in range(3):
        done = subprocess.run(
            [*RUN_CUDA, program, "4000"], check=True, capture_output=True, text=True
        )
        for name, seconds in (line.split("\t") for line in done.stdout.splitlines()):
            times.setdefault(name, []).append(float(seconds))
    return {name: statistics.median(values) for name, values in times.items()}


def peak_bytes(program, launches):
    process = subprocess.Popen(
        [*RUN_CUDA, program, str(launches), "launches"], stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_maxrss << 10


def main():
    report = Report("run-cuda")
    with tempfile.TemporaryDirectory() as folder:
        build(program := Path(folder, "cuda_calls"))
        seconds = seconds_a_call(program)
        few, many = peak_bytes(program, FEW), peak_bytes(program, MANY)
    trip, plain_copy = seconds.pop("round trip"), seconds.pop("memcpy")
    for name, each in seconds.items():
        peer, peers = ("memcpy", plain_copy) if "MiB" in name else ("a bare round trip", trip)
        detail = f"{1e6 * each:,.0f} µs against {1e6 * peers:,.0f}"
        report.figure(f"{name}, over {peer}", each / peers, detail=detail)
    report.figure("cudaGetDevice, in µs", 1e6 * seconds["cudaGetDevice"], at_most=50)
    label = f"Peak memory with {MANY:,} launches, over that with {FEW:,}"
    report.figure(label, many / few, at_most=1.1, detail=f"{many >> 20} MiB against {few >> 20}")
    report.finish()


if __name__ == "__main__":
    main()
