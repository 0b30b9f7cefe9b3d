"""Turns a kernel's register pressure into the count that ptxas is likely to give it.

ptxas finds what the kernel needs with a sparing schedule, and rounds that up to the last count
before occupancy falls. It then spends that budget on hiding latency, as far as the kernel can use
it. So the count is the lesser of the budget and what the kernel wants. A kernel that states its
own cap, with .maxnreg or .minnctapersm, has the whole of that as its budget.
"""

from collections.abc import Sequence
from math import ceil, sqrt
from operator import mul
from typing import NamedTuple

from gputool_core.arch import Arch
from gputool_core.devices import MAX_REGISTERS_PER_THREAD
from gputool_core.ptx.callgraph import CallGraph
from gputool_core.ptx.needs import Needs
from gputool_core.ptx.syntax import Function
from gputool_core.resources.estimate.budget import ASSUMED_BLOCK, occupancy_step, register_ceiling
from gputool_core.resources.estimate.pressure import kernel_pressure
from gputool_core.resources.estimate.terms import Terms, terms
from gputool_core.resources.kernel import RegisterSource, RegisterUsage

# Each term's weight in what a kernel needs, and in what it wants. calibration/fit.py finds these.
WEIGHTS = {
    "constant": (-5.12, 3.96),
    "held": (0.96, 0.98),
    "uniform": (0.43, 0.57),
    "recomputable": (0.54, 0.86),
    "float_routine": (8.28, 7.78),
    "wide_routine": (12.08, 13.07),
    "double_division": (18.27, 18.84),
    "recomputable_across_call": (0.39, 0.11),
    "written": (0.11, 0.8),
    "eager": (0.86, 1.67),
    "eager_in_matrices": (-0.78, -0.48),
    "prefetching": (0.09, 0.71),
    "prefetching_in_own_budget": (0.0, 0.48),
    "unrolled_loads": (0.16, 0.25),
    "stores": (-0.15, 0.86),
    "shuffles": (0.21, 0.59),
    "size": (1.51, 0.72),
    "block_size": (-0.92, -0.18),
    "before_hopper": (-0.08, -1.02),
    "uniform_from_blackwell": (-0.27, 0.27),
}
RANGE = (0.75, 1.38)
_NEED, _WANT = zip(*(WEIGHTS[name] for name in Terms._fields), strict=True)

# Where ptxas's choices can move the count by more than this factor, the range widens with it.
USUAL_SPREAD = 1.3
_OVERHEAD = 8  # Roughly the registers that hold no value of the PTX.
FEWEST = 4
FEWEST_WITH_ABI_CALLS = 24


class Profile(NamedTuple):
    """All that the estimate knows of a kernel."""

    peaks: list[Terms]
    spread: float  # The words live as it is written, over the fewest that it could hold.
    fewest: int
    most: int
    has_own_budget: bool
    arch: Arch
    block_size: int

    def budget(self, needed: int) -> int:
        if self.has_own_budget:
            return self.most
        needed = min(max(needed, 1), MAX_REGISTERS_PER_THREAD)
        return occupancy_step(needed, self.arch, self.block_size)


def profile(
    graph: CallGraph, kernel: Function, needs: Needs, arch: Arch, options: Sequence[str] = ()
) -> Profile:
    (peaks, operations), bounds = kernel_pressure(graph, kernel), kernel.bounds
    block_size = bounds.max_threads or ASSUMED_BLOCK
    most = register_ceiling(bounds, arch, options)
    has_own_budget = bool(bounds.maxnreg or (bounds.minnctapersm and bounds.max_threads))
    fewest = FEWEST_WITH_ABI_CALLS if needs.undefined_callees else FEWEST
    written = max(sum(peak.live) + peak.written for peak in peaks)
    return Profile(
        [terms(peak, operations, arch, block_size, has_own_budget) for peak in peaks],
        (written + _OVERHEAD) / (max(peak.live.held for peak in peaks) + _OVERHEAD),
        # setmaxnreg moves registers between warps, so the launch takes all that it may.
        most if needs.moves_registers and has_own_budget else fewest,
        most,
        has_own_budget,
        arch,
        block_size,
    )


def predict(kernel: Profile) -> RegisterUsage:
    def allowed(count: float) -> int:
        return min(max(round(count), kernel.fewest), kernel.most)

    needed, wanted = (
        max(sum(map(mul, weights, peak)) for peak in kernel.peaks) for weights in (_NEED, _WANT)
    )
    likely = allowed(min(wanted, kernel.budget(ceil(needed))))
    widening = sqrt(max(kernel.spread, wanted / likely, USUAL_SPREAD) / USUAL_SPREAD)
    low, high = allowed(likely * RANGE[0] / widening), allowed(likely * RANGE[1] * widening)
    return RegisterUsage(likely, low, high, RegisterSource.ESTIMATE)


def estimate_registers(
    graph: CallGraph, kernel: Function, needs: Needs, arch: Arch, options: Sequence[str]
) -> RegisterUsage:
    known = profile(graph, kernel, needs, arch, options)
    usage = predict(known)
    # The model is of optimised code; a debug build keeps values that it would not.
    return usage._replace(high=known.most) if graph.module.debug else usage
