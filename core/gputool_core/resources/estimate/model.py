"""Turns a kernel's register pressure into the count that ptxas is likely to give it.

ptxas finds what the kernel needs with a sparing schedule, and rounds that up to the last count
before occupancy falls. It then spends that budget on hiding latency, as far as the kernel can use
it. So the count is the lesser of the budget and what the kernel wants. A kernel that states its
own cap, with .maxnreg or .minnctapersm, has the whole of that as its budget.
"""

from collections.abc import Sequence
from math import ceil, floor, sqrt
from typing import NamedTuple

from gputool_core.arch import Arch
from gputool_core.devices import MAX_REGISTERS_PER_THREAD
from gputool_core.ptx.callgraph import CallGraph
from gputool_core.ptx.needs import Needs
from gputool_core.ptx.syntax import Function
from gputool_core.resources.estimate.budget import occupancy_step, register_ceiling
from gputool_core.resources.estimate.pressure import kernel_pressure
from gputool_core.resources.kernel import RegisterSource, RegisterUsage


class NeedTerms(NamedTuple):
    constant: float
    lean: float
    routine: float
    sinking_root: float
    hoisting_root: float
    matrices: float


class WantTerms(NamedTuple):
    constant: float
    written: float
    written_root: float
    routine: float
    hoisting_root: float
    prefetching_root: float


# calibration/fit.py reproduces these.
NEED = NeedTerms(
    constant=4.9, lean=0.94, routine=1.18, sinking_root=1.0, hoisting_root=0.58, matrices=-11.87
)
WANT = WantTerms(
    constant=5.49,
    written=0.92,
    written_root=1.0,
    routine=0.9,
    hoisting_root=2.03,
    prefetching_root=2.51,
)
RANGE = (0.76, 1.35)

# Where the schedules differ by more than this factor, so may ptxas, and the range widens with it.
USUAL_SPREAD = 1.5
_OVERHEAD = 8  # Roughly the registers that hold no value of the PTX.
FEWEST = 4
FEWEST_WITH_ABI_CALLS = 24


class Profile(NamedTuple):
    """All that the estimate knows of a kernel."""

    need: NeedTerms
    want: WantTerms
    widening: float
    fewest: int
    most: int
    has_own_budget: bool
    arch: Arch
    block_size: int | None

    def budget(self, needed: int) -> int:
        if self.has_own_budget:
            return self.most
        needed = min(max(needed, 1), MAX_REGISTERS_PER_THREAD)
        return occupancy_step(needed, self.arch, self.block_size)


def profile(
    graph: CallGraph, kernel: Function, needs: Needs, arch: Arch, options: Sequence[str] = ()
) -> Profile:
    pressure, bounds = kernel_pressure(graph, kernel), kernel.bounds
    written, lean = pressure.written, pressure.lean
    routine = pressure.in_routine - written
    sinking, hoisting = sqrt(written - lean), sqrt(pressure.eager - written)
    prefetching = sqrt(pressure.prefetching - written)
    spread = (pressure.eager + _OVERHEAD) / (lean + _OVERHEAD)
    most = register_ceiling(bounds, arch, options)
    has_own_budget = bool(bounds.maxnreg or (bounds.minnctapersm and bounds.max_threads))
    fewest = FEWEST_WITH_ABI_CALLS if needs.undefined_callees else FEWEST
    return Profile(
        NeedTerms(1, lean, routine, sinking, hoisting, needs.multiplies_matrices),
        WantTerms(1, written, sqrt(written), routine, hoisting, prefetching),
        max(spread / USUAL_SPREAD, 1) ** 0.25,
        # setmaxnreg moves registers between warps, so the launch takes all that it may.
        most if needs.moves_registers and has_own_budget else fewest,
        most,
        has_own_budget,
        arch,
        bounds.max_threads,
    )


def predict(kernel: Profile) -> RegisterUsage:
    def allowed(count: int) -> int:
        return min(max(count, kernel.fewest), kernel.most)

    needed = round(sum(weight * term for weight, term in zip(NEED, kernel.need, strict=True)))
    wanted = round(sum(weight * term for weight, term in zip(WANT, kernel.want, strict=True)))
    likely = allowed(min(wanted, kernel.budget(needed)))
    low = allowed(floor(likely * RANGE[0] / kernel.widening))
    high = allowed(ceil(likely * RANGE[1] * kernel.widening))
    return RegisterUsage(likely, low, high, RegisterSource.ESTIMATE)


def estimate_registers(
    graph: CallGraph, kernel: Function, needs: Needs, arch: Arch, options: Sequence[str]
) -> RegisterUsage:
    known = profile(graph, kernel, needs, arch, options)
    usage = predict(known)
    # The model is of optimised code; a debug build keeps values that it would not.
    return usage._replace(high=known.most) if graph.module.debug else usage
