"""Finds where a function's demand for registers peaks, and what is live there."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from gputool_core.ptx.callgraph import CallGraph
from gputool_core.ptx.syntax import Body, Function
from gputool_core.resources.estimate.flow import Block, basic_blocks, find_live_words
from gputool_core.resources.estimate.lowering import Origins, lower
from gputool_core.resources.estimate.operations import CALLS, GLOBAL_LOADS, Kind, Operation
from gputool_core.resources.estimate.predication import predicate
from gputool_core.resources.estimate.schedules import (
    EVERY_LATENCY,
    GLOBAL_LATENCY,
    dependencies,
    eager_order,
    lean_order,
)

# Scheduling is most of the cost, so only the likeliest blocks get it.
_FULLEST_BLOCKS, _LEAST_SHARE_OF_FULLEST = 8, 0.6
_REDOING_COSTS = {
    Kind.INDEXING: 1,
    Kind.THREAD_INDEX: 1,
    Kind.CONSTANT_LOAD: 1,
    Kind.MULTIPLYING: 3,
}
_MOST_REDONE = 5  # Instructions, for one word.
_LONGEST_UNROLLED = 60  # Operations in a loop.
_UNSEEN_CALLEE_WORDS = 16
# Many kernels may call one function; measure it once.
_CALLEE_WORDS: WeakKeyDictionary[CallGraph, dict[str, int]] = WeakKeyDictionary()


class LiveWords(NamedTuple):
    held: int
    uniform: int  # These may go to uniform registers.
    recomputable: int  # A few instructions could make these again from what else is live.


class Peak(NamedTuple):
    """The fullest point of a block in its lean order, or of the calls of one kind."""

    live: LiveWords
    call: Kind | None = None
    # The further words that are live at once in the block's other orders:
    written: int = 0
    eager: int = 0
    prefetching: int = 0  # With only the global loads hoisted.
    kinds: Mapping[Kind, int] = {}  # The block's operations, counted.
    unrolled_loads: int = 0  # The words that it loads, if it is a loop that ptxas may unroll.


class Pressure(NamedTuple):
    peaks: list[Peak]
    operations: int  # A kernel's include its callees' instructions.


def kernel_pressure(graph: CallGraph, kernel: Function) -> Pressure:
    callee_words = _CALLEE_WORDS.setdefault(graph, {})
    callees = graph.reach(kernel).functions[1:]
    for function in reversed(callees):  # Callees before their callers.
        if function.name not in callee_words:
            peaks = _pressure(graph.body(function), False, callee_words).peaks
            callee_words[function.name] = max(sum(peak.live) for peak in peaks)
    peaks, operations = _pressure(graph.body(kernel), True, callee_words)
    return Pressure(peaks, operations + sum(len(graph.body(each).instructions) for each in callees))


def _pressure(body: Body, in_kernel: bool, callee_words: Mapping[str, int]) -> Pressure:
    blocks = basic_blocks(body)
    origins = lower(body, blocks, in_kernel)
    find_live_words(blocks)
    counts = {block: _live_counts(block.operations, block) for block in predicate(blocks)}
    peaks = [*_block_peaks(counts, origins, body), *_call_peaks(counts, origins, callee_words)]
    operations = sum(len(block.operations) for block in counts)
    return Pressure(peaks or [Peak(LiveWords(0, 0, 0))], operations)


def _block_peaks(counts: Mapping[Block, list[int]], origins: Origins, body: Body) -> Iterator[Peak]:
    ranked = sorted(((max(each), block) for block, each in counts.items()), key=lambda p: -p[0])
    most_eager = 0
    for rank, (written, block) in enumerate(ranked):
        operations = block.operations
        is_full = rank < _FULLEST_BLOCKS and written >= ranked[0][0] * _LEAST_SHARE_OF_FULLEST
        if not is_full and written + sum(len(op.writes) for op in operations) // 2 <= most_eager:
            continue
        before = dependencies(operations, origins.rewritten)
        eager = max(_live_counts(eager_order(operations, before, EVERY_LATENCY), block))
        if not is_full and eager <= most_eager:
            continue
        most_eager = max(most_eager, eager)

        order = lean_order(operations, before, block.live_out)
        lean_counts = _live_counts(order, block)
        if max(lean_counts) > written:
            order, lean_counts = operations, counts[block]
        lean = max(lean_counts)
        loads = [len(each.writes) for each in operations if each.kind in GLOBAL_LOADS]
        prefetching = written
        if loads:
            prefetching = max(_live_counts(eager_order(operations, before, GLOBAL_LATENCY), block))
        kinds = Counter(each.kind for each in operations)
        unrolls = (
            block in block.successors
            and block.span.start not in body.nounroll
            and len(operations) < _LONGEST_UNROLLED
            and CALLS.union([Kind.FENCE]).isdisjoint(kinds)
        )
        yield Peak(
            _sorted_words(_live_at(order, block, lean_counts.index(lean)), block, origins),
            written=written - lean,
            eager=max(eager - written, 0),
            prefetching=max(prefetching - written, 0),
            kinds=kinds,
            unrolled_loads=sum(loads) if unrolls else 0,
        )


def _call_peaks(
    counts: Mapping[Block, list[int]], origins: Origins, callee_words: Mapping[str, int]
) -> Iterator[Peak]:
    fullest: dict[Kind, tuple[int, int, Block, int]] = {}
    for block, block_counts in counts.items():
        for place, operation in enumerate(reversed(block.operations)):
            if (kind := operation.kind) in CALLS:
                inside = callee_words.get(operation.callee, _UNSEEN_CALLEE_WORDS)
                inside = inside if kind is Kind.CALL else 0
                total = block_counts[place] - len(operation.writes) + inside
                if kind not in fullest or total > fullest[kind][0]:
                    fullest[kind] = total, inside, block, place
    for kind, (_, inside, block, place) in fullest.items():
        across = _live_at(block.operations, block, place) - {*block.operations[~place].writes}
        live = _sorted_words(across, block, origins)
        yield Peak(live._replace(held=live.held + inside), kind)


def _live_counts(order: Sequence[Operation], block: Block) -> list[int]:
    """The words live as each operation finishes, last operation first, and then on entry."""
    live, counts = set(block.live_out), []
    for operation in reversed(order):
        live.update(operation.writes)
        counts.append(len(live))
        live.difference_update(operation.writes)
        live.update(operation.reads)
    return [*counts, len(live)]


def _live_at(order: Sequence[Operation], block: Block, place: int) -> set[int]:
    """The words behind one of `_live_counts`."""
    live = set(block.live_out)
    for operation in order[:~place:-1]:
        live.difference_update(operation.writes)
        live.update(operation.reads)
    return live.union(order[~place].writes) if place < len(order) else live


def _sorted_words(live: set[int], block: Block, origins: Origins) -> LiveWords:
    """Short of registers, ptxas drops a cheap value from an earlier block, and makes it again."""
    local = {word for operation in block.operations for word in operation.writes}
    kept = set(live)
    for word in sorted(live - local - origins.uniform, reverse=True):
        if _is_cheap_to_redo(word, kept, origins):
            kept.remove(word)
    uniform = len(live & origins.uniform)
    return LiveWords(len(kept) - uniform, uniform, len(live) - len(kept))


def _is_cheap_to_redo(word: int, kept: set[int], origins: Origins) -> bool:
    cost, missing = 0, [word]
    while missing and cost <= _MOST_REDONE:
        maker = origins.makers.get(missing.pop())
        if not maker or maker.kind not in _REDOING_COSTS or maker.tests:
            return False
        cost += _REDOING_COSTS[maker.kind]
        missing += set(maker.reads) - kept - origins.uniform
    return cost <= _MOST_REDONE
