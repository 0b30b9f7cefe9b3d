"""Finds where a function's demand for registers peaks, and what is live there."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from gputool_core.ptx.callgraph import CallGraph
from gputool_core.ptx.syntax import Body, Function
from gputool_core.resources.estimate.callees import Callees, Frame
from gputool_core.resources.estimate.flow import Block, basic_blocks, find_live_words
from gputool_core.resources.estimate.lowering import Origins, lower
from gputool_core.resources.estimate.operations import (
    CALLS,
    GLOBAL_LOADS,
    THROUGH_POINTER,
    Kind,
    Operation,
)
from gputool_core.resources.estimate.predication import predicate
from gputool_core.resources.estimate.pruning import prune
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
# Many kernels may call one function; measure it once.
_FRAMES: WeakKeyDictionary[CallGraph, dict[str, Frame]] = WeakKeyDictionary()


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
    local_words: int
    has_opaque_calls: bool  # Recursive or through a pointer: these keep to the ABI's convention.


class _Call(NamedTuple):
    operation: Operation
    block: Block
    place: int  # From the block's end.
    across: int


def kernel_pressure(graph: CallGraph, kernel: Function) -> Pressure:
    frames = _FRAMES.setdefault(graph, {})

    def frame_of(function: Function) -> Frame:
        if function.name not in frames:
            frames[function.name] = _frame(graph.body(function))
        return frames[function.name]

    reach, callees = graph.reach(kernel), Callees(graph, frame_of)
    peaks, operations, _ = _survey(graph.body(kernel), True, callees.words_inside)
    if reach.follows_pointers:  # Even a kernel that only stores a pointer makes room for the call.
        peaks.append(Peak(LiveWords(callees.words_inside(THROUGH_POINTER), 0, 0), Kind.CALL))
    bodies = [graph.body(each) for each in reach.functions]
    declared = (each for body in bodies for each in body.declared)
    return Pressure(
        peaks,
        operations + sum(len(body.instructions) for body in bodies[1:]),
        sum(each.words for each in declared if each.space == ".local"),
        reach.follows_pointers or callees.recurse,
    )


def _frame(body: Body) -> Frame:
    peaks, _, calls = _survey(body, False, lambda _: 0)
    across: dict[str, int] = {}
    for call in calls:
        if name := call.operation.callee:
            across[name] = max(across.get(name, 0), call.across)
    return Frame(max(sum(peak.live) for peak in peaks), across)


def _survey(
    body: Body, in_kernel: bool, words_inside: Callable[[str], int]
) -> tuple[list[Peak], int, list[_Call]]:
    """A function's peaks, its count of operations, and its calls."""
    blocks = basic_blocks(body)
    origins = lower(body, blocks, in_kernel)
    prune(blocks)
    find_live_words(blocks)
    counts = {block: _live_counts(block.operations, block) for block in predicate(blocks)}
    calls = list(_calls(counts))
    peaks = [*_block_peaks(counts, origins, body), *_call_peaks(calls, origins, words_inside)]
    operations = sum(len(block.operations) for block in counts)
    return peaks or [Peak(LiveWords(0, 0, 0))], operations, calls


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


def _calls(counts: Mapping[Block, list[int]]) -> Iterator[_Call]:
    for block, block_counts in counts.items():
        for place, operation in enumerate(reversed(block.operations)):
            if operation.kind in CALLS:
                yield _Call(operation, block, place, block_counts[place] - len(operation.writes))


def _call_peaks(
    calls: Sequence[_Call], origins: Origins, words_inside: Callable[[str], int]
) -> Iterator[Peak]:
    def inside(call: _Call) -> int:
        return words_inside(call.operation.callee) if call.operation.callee else 0

    for kind in dict.fromkeys(call.operation.kind for call in calls):
        of_kind = (call for call in calls if call.operation.kind is kind)
        call = max(of_kind, key=lambda each: each.across + inside(each))
        operation, block, place, _ = call
        across = _live_at(block.operations, block, place) - {*operation.writes}
        live = _sorted_words(across, block, origins)
        yield Peak(live._replace(held=live.held + inside(call)), kind)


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
