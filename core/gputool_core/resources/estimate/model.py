"""Turns a kernel's peak of live values into a register count and a range."""

from collections.abc import Sequence

from gputool_core.arch import Arch
from gputool_core.ptx.callgraph import CallGraph, callee
from gputool_core.ptx.syntax import Function
from gputool_core.resources.estimate.ceiling import register_ceiling
from gputool_core.resources.estimate.liveness import peak_live_words
from gputool_core.resources.estimate.values import steps_of
from gputool_core.resources.kernel import RegisterSource, RegisterUsage

_OVERHEAD = 8
_RANGE = (0.7, 1.55)


def estimate_registers(
    graph: CallGraph, kernel: Function, arch: Arch, options: Sequence[str] = ()
) -> RegisterUsage:
    ceiling = register_ceiling(kernel.bounds, arch, options)
    peaks: dict[str, int] = {}
    for function in reversed(graph.reach(kernel).functions):  # Callees before their callers.
        body = graph.body(function)
        calls = {
            index: peaks.get(str(callee(instruction)), 0)
            for index, instruction in enumerate(body.instructions)
            if instruction.opcode == "call"
        }
        peaks[function.name] = peak_live_words(body, steps_of(body, function.is_kernel), calls)
    likely = min(_OVERHEAD + max(peaks.values()), ceiling)
    low, high = (min(round(likely * factor), ceiling) for factor in _RANGE)
    return RegisterUsage(likely, low, high, RegisterSource.ESTIMATE)
