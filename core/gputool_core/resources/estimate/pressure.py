"""Measures a function's demand for registers, in 32-bit words that are live at once."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gputool_core.ptx.callgraph import CallGraph
from gputool_core.ptx.syntax import Body, Function
from gputool_core.resources.estimate.flow import Block, basic_blocks
from gputool_core.resources.estimate.lowering import Kind, Operation
from gputool_core.resources.estimate.schedules import dependencies, eager_order, lean_order

_ROUTINE_WORDS = {Kind.NARROW_ROUTINE: 5, Kind.WIDE_ROUTINE: 12}
_UNSEEN_CALLEE_WORDS = 16
_LOADS = (Kind.GLOBAL_LOAD, Kind.READ_ONLY_LOAD, Kind.SHARED_LOAD)
# ptxas unrolls a short loop four times, so that the next three rounds' loads can start early.
_LONGEST_UNROLLED, _EXTRA_ROUNDS, _MOST_UNROLLED_WORDS = 60, 3, 48


class Pressure(NamedTuple):
    written: int  # With the operations in the PTX's order.
    lean: int
    eager: int
    unrolled: int
    in_routine: int  # Inside a division or square root.
    in_call: int


def kernel_pressure(graph: CallGraph, kernel: Function) -> Pressure:
    callee_words: dict[str, int] = {}
    for function in reversed(graph.reach(kernel).functions):  # Callees before their callers.
        pressure = _pressure(graph.body(function), function.is_kernel, callee_words)
        callee_words[function.name] = max(pressure.written, pressure.in_call)
    return pressure


def _pressure(body: Body, in_kernel: bool, callee_words: Mapping[str, int]) -> Pressure:
    blocks, rewritten = basic_blocks(body, in_kernel)
    peaks, unrolled, in_routine, in_call = [], 0, 0, 0
    for block in blocks:
        counts = _live_counts(block.operations, block.live_out)
        peaks.append(max(counts, default=0))
        unrolled = max(unrolled, peaks[-1] + _unrolled_words(block))
        for operation, count in zip(reversed(block.operations), counts, strict=True):
            if operation.kind is Kind.ARITHMETIC:
                continue
            if operation.kind is Kind.CALL:
                in_call = max(
                    in_call, count + callee_words.get(operation.callee, _UNSEEN_CALLEE_WORDS)
                )
            elif operation.kind in _ROUTINE_WORDS:
                in_routine = max(in_routine, count + _ROUTINE_WORDS[operation.kind])

    written = eager = max(peaks, default=0)
    lean = 0
    for peak, block in sorted(zip(peaks, blocks, strict=True), key=lambda pair: -pair[0]):
        operations = block.operations
        # Scheduling is most of the cost, so skip the blocks that cannot set a new peak.
        may_raise_eager = peak + sum(len(each.writes) for each in operations) // 2 > eager
        if peak > lean or may_raise_eager:
            before = dependencies(operations, rewritten)
            if peak > lean:
                lean = max(lean, min(peak, _peak(lean_order(operations, before), block)))
            if may_raise_eager:
                eager = max(eager, _peak(eager_order(operations, before), block))
    return Pressure(written, lean, eager, unrolled, in_routine, in_call)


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


def _unrolled_words(block: Block) -> int:
    operations = block.operations
    if not block.may_unroll or len(operations) > _LONGEST_UNROLLED:
        return 0
    if any(each.kind in (Kind.FENCE, Kind.CALL) for each in operations):
        return 0
    loaded = sum(len(each.writes) for each in operations if each.kind in _LOADS)
    return min(loaded * _EXTRA_ROUNDS, _MOST_UNROLLED_WORDS)
