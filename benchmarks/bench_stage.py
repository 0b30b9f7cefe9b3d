"""The whole staging pipeline, barriers included, against np.copyto of as many bytes: f16."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from gputool_core.convolution import ConvolutionParams
from gputool_core.stage_bench.bench import operands_for, run_bench
from gputool_core.stage_bench.planning import BenchRequest, choose
from gputool_core.stage_bench.runner import pipelines
from gputool_core.stage_bench.timing import copier, stage_all
from gputool_core.stage_bench.workloads import DEFAULT_WORKLOADS, Convolution
from harness import GPUTOOL, Report, command, median_seconds

GEMM, CONV = DEFAULT_WORKLOADS
TEN_TIMES = {GEMM: replace(GEMM, m=10 * GEMM.m), CONV: replace(CONV, images=(80, *CONV.images[1:]))}
NAMES = {GEMM: "GEMM", CONV: "convolution"}
STEM = Convolution((8, 224, 224, 3), 64, ConvolutionParams((7, 7), stride=2, padding=3))
ROUNDS = 41
POOL = ThreadPoolExecutor(1)


class Job:
    def __init__(self, workload, threads=1, **flags):
        [self.design] = choose(BenchRequest(workload=workload, **flags)).designs
        tensors = operands_for(self.design, seed=0)
        self.operand_bytes = sum(tensor.nbytes for tensor in tensors)
        self.pipelines = pipelines(self.design, tensors, threads)

    def __call__(self):
        stage_all(self.design, self.pipelines, POOL, lambda share: None)


def report_speed(report, label, job, required):
    total = job.design.total_bytes
    # Each peer has rounds of its own: the large one would push the operands out of the cache.
    cached = median_seconds({"ours": job, "copy": copier(total, job.operand_bytes)}, ROUNDS)
    whole = median_seconds({"ours": job, "copy": copier(total, total, most=total)}, ROUNDS)
    report.figure(
        f"{label} / np.copyto in operand-sized pieces",
        cached["copy"] / cached["ours"],
        at_least=required,
        detail=f"{total / cached['ours'] / 1e9:.1f} GB/s",
    )
    report.figure(
        f"{label} / one np.copyto", whole["copy"] / whole["ours"], at_least=0.45, detail="aim 0.9"
    )


def peak_over_operands(workload):
    """Everything that a verified run allocates, over the bytes of the operands and the product."""
    choice = choose(BenchRequest(workload=workload))
    tracemalloc.start()
    [comparison] = run_bench([choice])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert comparison.recommended.verified
    m, n, _ = workload.sizes
    return peak / (Job(workload).operand_bytes + 2 * m * n)


def main():
    report = Report("Stage pipeline")
    for workload, name in NAMES.items():
        print(f" {workload}")
        report_speed(report, "TMA, 128B", Job(workload), required=0.45)
        report_speed(report, "vector copies", Job(workload, layout="strided"), required=None)
        report_speed(report, "TMA, 32-byte rows", Job(workload, swizzle="32B"), required=None)
        large = TEN_TIMES[workload]
        small = Job(workload)
        jobs = {"small": lambda job=small: [job() for _ in range(10)], "large": Job(large)}
        seconds = median_seconds({**jobs, "two": Job(large, threads=2)}, ROUNDS // 2)
        growth = 10 * seconds["large"] / seconds["small"]
        report.figure(
            f"time of a {name} ten times the size", growth, at_most=15, detail="linear: 10"
        )
        report.figure("speed-up there from --cpu-threads 2", seconds["large"] / seconds["two"])
        report.figure(
            "peak memory there / operands and product", peak_over_operands(large), at_most=4
        )
    print(f" {STEM}")
    report_speed(report, "TMA, narrow rows", Job(STEM), required=0.6)
    report_speed(report, "vector copies, narrow rows", Job(STEM, layout="strided"), required=None)
    seconds = median_seconds({"default": command(*GPUTOOL, "stage-bench")}, 3)
    report.figure("seconds for `gputool stage-bench`, cached", seconds["default"], at_most=5)
    report.finish()


if __name__ == "__main__":
    main()
