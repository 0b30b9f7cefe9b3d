"""The register estimate: accuracy on vendor libraries that it was never fitted on, and speed.

The first run downloads the libraries' wheels (about 1.5 GB) and assembles a sample of their PTX.
"""

import os
import random
import resource
import subprocess
import sys

from harness import GPUTOOL, ROOT, Report, command, median_seconds

sys.path.append(str(ROOT / "benchmarks" / "calibration"))
from corpus import CUDA, FITTED_LIBRARIES, library
from gputool_core.resources.estimate.model import predict
from scoring import samples, scores, show

UNSEEN_LIBRARIES = {
    "cusparse": "nvidia-cusparse-cu12==12.5.4.2",
    "cusolver": "nvidia-cusolver-cu12==11.7.1.2",
    "npp": "nvidia-npp-cu12==12.3.1.54",
    "cublas": "nvidia-cublas-cu12==12.6.4.1",
}
LARGEST_MODULE, BYTES_PER_LIBRARY = 1_500_000, 15_000_000
ROUNDS = 3
TARGETS = {
    "median error": {"at_most": 0.10},
    "p90 error": {"at_most": 0.28},
    "blocks right": {"at_least": 0.88},
    "when heavy": {"at_least": 0.65},
    "in range": {"at_least": 0.95},
    "range width": {"at_most": 1.9},
}


def some_modules(files):
    """A fixed random choice of those that ptxas 13 can build, small enough to be many."""
    total = 0
    for file in random.Random(0).sample(files, len(files)):
        target = int(file.name.rpartition("sm_")[2].removesuffix(".ptx").rstrip("af"))
        if target >= 75 and file.stat().st_size < LARGEST_MODULE and total < BYTES_PER_LIBRARY:
            total += file.stat().st_size
            yield file


def children_cpu_seconds():
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def main():
    report = Report("register estimate: against ptxas 13.0.88")
    pairs = []
    for name, requirement in UNSEEN_LIBRARIES.items():
        kernels = samples(library(name, requirement, some_modules))
        found = [(sample, predict(sample.profile)) for sample in kernels]
        show(name, found)
        pairs += found
    for name, value in scores(pairs).items():
        report.figure(f"{name}, {len(pairs):,} unseen kernels", value, **TARGETS[name])

    files = sorted(library("curand", FITTED_LIBRARIES["curand"]).glob("*.ptx"))
    estimate = [*GPUTOOL, "occupancy", *files, "--registers-from", "estimate", "--json"]
    ptxas = [CUDA / "ptxas", "-arch", "sm_121", "-o", os.devnull]
    builds = [command(*ptxas, file, stderr=subprocess.DEVNULL) for file in files]
    contenders = {
        "estimate": command(*estimate, stderr=subprocess.DEVNULL),
        "ptxas": lambda: [build() for build in builds],
    }
    ours, theirs = median_seconds(contenders, ROUNDS, children_cpu_seconds).values()
    detail = f"{ours:.1f} s against {theirs:.1f} s"
    report.figure("speed on cuRAND's PTX, in CPU time", theirs / ours, at_least=3, detail=detail)
    report.finish()


if __name__ == "__main__":
    main()
