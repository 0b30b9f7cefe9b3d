"""Measures a function's demand for registers, in 32-bit words that are live at once."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from gputool_core.ptx.callgraph import CallGraph
from gputool_core.ptx.syntax import Body, Function
from gputool_core.resources.estimate.flow import Block, basic_blocks
from gputool_core.resources.estimate.lowering import Kind, Operation
from gputool_core.resources.estimate.schedules import (
    EVERY_LATENCY,
    GLOBAL_LATENCY,
    dependencies,
    eager_order,
    lean_order,
)

_ROUTINE_WORDS = {Kind.NARROW_ROUTINE: 5, Kind.WIDE_ROUTINE: 12}
_UNSEEN_CALLEE_WORDS = 16
# Many kernels may call one function; measure it once.
_CALLEE_WORDS: WeakKeyDictionary[CallGraph, dict[str, int]] = WeakKeyDictionary()


class Pressure(NamedTuple):
    """Peaks, callees included."""

    written: int  # With the operations in the PTX's order.
    lean: int
    eager: int
    prefetching: int  # With only the global loads hoisted.
    in_routine: int  # Inside a division or square root.


def kernel_pressure(graph: CallGraph, kernel: Function) -> Pressure:
    callee_words = _CALLEE_WORDS.setdefault(graph, {})
    for function in reversed(graph.reach(kernel).functions[1:]):  # Callees before their callers.
        if function.name not in callee_words:
            callee_words[function.name] = _pressure(
                graph.body(function), False, callee_words
            ).written
    return _pressure(graph.body(kernel), True, callee_words)


def _pressure(body: Body, in_kernel: bool, callee_words: Mapping[str, int]) -> Pressure:
    blocks, rewritten = basic_blocks(body, in_kernel)
    peaks, in_routine, in_call = [], 0, 0
    for block in blocks:
        counts = _live_counts(block.operations, block.live_out)
        peaks.append(max(counts, default=0))
        for operation, count in zip(reversed(block.operations), counts, strict=True):
            if operation.kind is Kind.ARITHMETIC:
                continue
            if operation.kind is Kind.CALL:
                in_call = max(
                    in_call, count + callee_words.get(operation.callee, _UNSEEN_CALLEE_WORDS)
                )
            elif operation.kind in _ROUTINE_WORDS:
                in_routine = max(in_routine, count + _ROUTINE_WORDS[operation.kind])

    written = eager = prefetching = max([in_call, *peaks])
    lean = in_call
    for peak, block in sorted(zip(peaks, blocks, strict=True), key=lambda pair: -pair[0]):
        operations = block.operations
        # Scheduling is most of the cost, so skip the blocks that are unlikely to set a new peak.
        reach = peak + sum(len(each.writes) for each in operations) // 2
        may_prefetch = reach > prefetching and any(GLOBAL_LATENCY[each.kind] for each in operations)
        if peak > lean or reach > eager or may_prefetch:
            before = dependencies(operations, rewritten)
            if peak > lean:
                lean = max(lean, min(peak, _peak(lean_order(operations, before), block)))
            if reach > eager:
                eager = max(eager, _peak(eager_order(operations, before, EVERY_LATENCY), block))
            if may_prefetch:
                order = eager_order(operations, before, GLOBAL_LATENCY)
                prefetching = max(prefetching, _peak(order, block))
    return Pressure(written, lean, eager, prefetching, max(in_routine, written))


def _live_counts(operations: Sequence[Operation], live_out: set[int]) -> list[int]:
    """The words live as each operation finishes, last operation first."""
    live, counts = set(live_out), []
    for _, reads, writes, _, _, _ in reversed(operations):
        live.update(writes)
        counts.append(len(live))
        live.difference_update(writes)
        live.update(reads)
    return counts


def _peak(order: Sequence[Operation], block: Block) -> int:
    return max(_live_counts(order, block.live_out), default=0)
