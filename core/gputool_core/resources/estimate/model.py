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
    call: float
    matrices: float


class WantTerms(NamedTuple):
    constant: float
    written: float
    written_root: float
    routine: float
    call: float
    hoisting_root: float
    unrolling_root: float


# calibration/fit.py reproduces these.
NEED = NeedTerms(constant=6.0, lean=1.0, routine=1.19, call=0.49, matrices=-13.54)
WANT = WantTerms(
    constant=7.0,
    written=1.01,
    written_root=0.19,
    routine=0.91,
    call=0.66,
    hoisting_root=2.15,
    unrolling_root=0.24,
)
RANGE = (0.77, 1.37)

FEWEST = 4
FEWEST_WITH_ABI_CALLS = 24


class Profile(NamedTuple):
    """All that the estimate knows of a kernel."""

    need: NeedTerms
    want: WantTerms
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
    written = pressure.written
    routine, call = max(pressure.in_routine - written, 0), max(pressure.in_call - written, 0)
    hoisting, unrolling = pressure.eager - written, pressure.unrolled - written
    most = register_ceiling(bounds, arch, options)
    has_own_budget = bool(bounds.maxnreg or (bounds.minnctapersm and bounds.max_threads))
    fewest = FEWEST_WITH_ABI_CALLS if needs.undefined_callees else FEWEST
    return Profile(
        NeedTerms(1, pressure.lean, routine, call, needs.multiplies_matrices),
        WantTerms(1, written, sqrt(written), routine, call, sqrt(hoisting), sqrt(unrolling)),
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
    low, high = allowed(floor(likely * RANGE[0])), allowed(ceil(likely * RANGE[1]))
    return RegisterUsage(likely, low, high, RegisterSource.ESTIMATE)


def estimate_registers(
    graph: CallGraph, kernel: Function, needs: Needs, arch: Arch, options: Sequence[str]
) -> RegisterUsage:
    known = profile(graph, kernel, needs, arch, options)
    usage = predict(known)
    # The model is of optimised code; a debug build keeps values that it would not.
    return usage._replace(high=known.most) if graph.module.debug else usage
