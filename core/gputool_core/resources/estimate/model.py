"""Turns a kernel's register pressure into the count that ptxas is likely to give it.

ptxas finds what the kernel needs with a sparing schedule, and rounds that up to the last count
before occupancy falls. It then spends that budget on hiding latency, as far as the kernel can use
it. So the count is the lesser of the budget and what the kernel wants. A cap that the user
chose, with .maxnreg, .minnctapersm or -maxrregcount, is the budget in whole.
"""

from collections.abc import Sequence
from math import ceil, inf, sqrt
from operator import mul
from typing import NamedTuple

from gputool_core.arch import Arch
from gputool_core.devices import MAX_REGISTERS_PER_THREAD
from gputool_core.ptx.callgraph import CallGraph
from gputool_core.ptx.static_usage import StaticUsage
from gputool_core.ptx.syntax import Function
from gputool_core.resources.estimate.budget import ASSUMED_BLOCK, occupancy_step, register_ceiling
from gputool_core.resources.estimate.pressure import kernel_pressure
from gputool_core.resources.estimate.terms import Terms, terms
from gputool_core.resources.kernel import RegisterSource, RegisterUsage

# Each term's weight in what a kernel needs, and in what it wants, from benchmarks/calibration.
WEIGHTS = {
    "constant": (-3.99, 4.17),
    "held": (0.97, 0.97),
    "uniform": (0.15, 0.42),
    "recomputable": (0.51, 0.83),
    "offsets": (0.22, 0.9),
    "spilled_predicates": (1.44, 1.27),
    "spaced_from_hopper": (1.75, 1.58),
    "float_routine": (9.03, 7.98),
    "wide_routine": (13.12, 12.59),
    "double_division": (18.53, 18.89),
    "long_division": (15.37, 13.49),
    "recomputable_across_call": (0.44, 0.15),
    "written": (0.27, 0.81),
    "eager": (0.64, 1.71),
    "eager_in_matrices": (-0.85, 0.58),
    "prefetching": (0.32, 0.65),
    "prefetching_in_own_budget": (0.0, 0.52),
    "stores": (-0.09, 0.56),
    "shuffles": (0.27, 0.57),
    "texture_loads": (1.37, 0.91),
    "size": (1.23, 0.74),
    "block_size": (-0.52, -0.25),
    "before_hopper": (-0.09, -0.89),
    "uniform_from_blackwell": (0.01, 0.38),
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
    unmodelled: int  # The registers that ptxas may add, such as for a local array.
    avoidable: int  # Those that it may save, such as by keeping bytes packed.
    is_unrolled: bool  # If ptxas leaves the loop rolled after all, the need is all that is sure.
    fewest: int
    most: int
    has_own_budget: bool
    arch: Arch
    block_size: int
    static_smem: int  # ptxas sees that this limits occupancy only when it knows the block size.

    def budget(self, needed: int) -> int:
        if self.has_own_budget:
            return self.most
        needed = min(max(needed, 1), MAX_REGISTERS_PER_THREAD)
        return occupancy_step(needed, self.arch, self.block_size, self.static_smem)


def profile(
    graph: CallGraph, kernel: Function, usage: StaticUsage, arch: Arch, options: Sequence[str] = ()
) -> Profile:
    peaks, operations, unmodelled, avoidable, has_opaque_calls = kernel_pressure(graph, kernel)
    bounds = kernel.bounds
    block_size = bounds.max_threads or ASSUMED_BLOCK
    most, has_own_budget = register_ceiling(bounds, arch, options)
    fewest = FEWEST_WITH_ABI_CALLS if usage.undefined_callees or has_opaque_calls else FEWEST
    # A debug build keeps values that optimised code would not, and the ABI can double a count.
    is_open_ended = graph.module.debug or has_opaque_calls
    written = max(sum(peak.live) + peak.written for peak in peaks)
    return Profile(
        [terms(peak, operations, arch, block_size, has_own_budget) for peak in peaks],
        (written + _OVERHEAD) / (max(peak.live.held for peak in peaks) + _OVERHEAD),
        most if is_open_ended else unmodelled,
        avoidable,
        any(peak.is_unrolled for peak in peaks),
        # setmaxnreg moves registers between warps, so the launch takes all that it may.
        most if usage.moves_registers and has_own_budget else fewest,
        most,
        has_own_budget,
        arch,
        block_size,
        usage.static_smem if bounds.max_threads else 0,
    )


def predict(kernel: Profile) -> RegisterUsage:
    def allowed(count: float) -> int:
        return min(max(round(count), kernel.fewest), kernel.most)

    needed, wanted = (
        max(sum(map(mul, weights, peak)) for peak in kernel.peaks) for weights in (_NEED, _WANT)
    )
    likely = allowed(min(wanted, kernel.budget(ceil(needed))))
    widening = sqrt(max(kernel.spread, wanted / likely, USUAL_SPREAD) / USUAL_SPREAD)
    rolled = needed if kernel.is_unrolled else inf
    low = allowed(min(likely / widening, likely - kernel.avoidable, rolled) * RANGE[0])
    high = allowed(max(likely * RANGE[1] * widening, likely + kernel.unmodelled * RANGE[1]))
    return RegisterUsage(likely, low, high, RegisterSource.ESTIMATE)


def estimate_registers(
    graph: CallGraph, kernel: Function, usage: StaticUsage, arch: Arch, options: Sequence[str]
) -> RegisterUsage:
    return predict(profile(graph, kernel, usage, arch, options))
