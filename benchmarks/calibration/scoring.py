"""Pairs kernels with ptxas's counts, and scores estimates against them."""

import json
import statistics
from functools import cache
from typing import NamedTuple

from gputool_core.occupancy import compute_occupancy
from gputool_core.ptx.callgraph import CallGraph
from gputool_core.ptx.parser import parse_ptx
from gputool_core.ptx.static_usage import read_static_usage
from gputool_core.resources.estimate.model import Profile, profile

HEAVY = 40  # Below this, "always 32" already gets most occupancies right.


class Sample(NamedTuple):
    corpus: str
    source: str  # Every target and configuration of one source file shares this.
    profile: Profile
    static_smem: int
    barriers: int
    truth: int

    def blocks(self, registers):
        return _blocks(str(self.profile.arch), registers, self.static_smem, self.barriers)


@cache
def _blocks(arch, registers, static_smem, barriers):
    return compute_occupancy(arch, 256, registers, static_smem, barriers=barriers).active_blocks


def samples(folder):
    for name, counts in json.loads((folder / "truth.json").read_text()).items():
        (module,) = parse_ptx((folder / name).read_bytes(), name)
        graph = CallGraph(module)
        for kernel in module.kernels.values():
            usage = read_static_usage(graph, kernel)
            known = profile(graph, kernel, usage, module.target)
            source, truth = name.split(".")[0], counts[kernel.name]
            yield Sample(folder.name, source, known, usage.static_smem, usage.barriers, truth)


def scores(pairs):
    """The published figures for pairs of a sample and its (registers, low, high)."""
    errors = [abs(guess[0] / sample.truth - 1) for sample, guess in pairs]
    right = [sample.blocks(guess[0]) == sample.blocks(sample.truth) for sample, guess in pairs]
    heavy = [hit for hit, (sample, _) in zip(right, pairs, strict=True) if sample.truth > HEAVY]
    return {
        "median error": statistics.median(errors),
        "p90 error": statistics.quantiles(errors, n=10)[-1],
        "blocks right": statistics.mean(right),
        "when heavy": statistics.mean(heavy),
        "in range": statistics.mean(
            low <= each.truth <= high for each, (_, low, high, *_) in pairs
        ),
        "range width": statistics.median(high / low for _, (_, low, high, *_) in pairs),
    }


def show(label, pairs):
    figures = ", ".join(f"{name} {value:.3f}" for name, value in scores(pairs).items())
    print(f"{label:>10} ({len(pairs):4} kernels): {figures}", flush=True)
