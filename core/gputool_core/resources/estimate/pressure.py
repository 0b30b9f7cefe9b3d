"""Finds where a function's demand for registers peaks, and what is live there."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from gputool_core.ptx.callgraph import CallGraph
from gputool_core.ptx.syntax import Function
from gputool_core.resources.estimate.callees import Callees, Frame
from gputool_core.resources.estimate.divergence import uniform_words
from gputool_core.resources.estimate.flow import Block, find_live_words, flow_graph
from gputool_core.resources.estimate.live_words import (
    LiveWords,
    live_at,
    live_counts,
    sorted_words,
    spaced_words,
)
from gputool_core.resources.estimate.lowering import Origins, lower
from gputool_core.resources.estimate.operations import (
    CALLS,
    GLOBAL_LOADS,
    THROUGH_POINTER,
    Kind,
    Operation,
)
from gputool_core.resources.estimate.packing import pack
from gputool_core.resources.estimate.predicates import count_live_predicates
from gputool_core.resources.estimate.predication import predicate
from gputool_core.resources.estimate.pruning import prune
from gputool_core.resources.estimate.range_margins import RangeMargins
from gputool_core.resources.estimate.schedules import (
    EVERY_LATENCY,
    GLOBAL_LATENCY,
    Dependencies,
    Order,
    dependencies,
    eager_order,
    hastened,
    lean_order,
)
from gputool_core.resources.estimate.unrolling import unroll

# Scheduling is most of the cost, so only the likeliest blocks get it.
_FULLEST_BLOCKS, _LEAST_SHARE_OF_FULLEST = 8, 0.6
# Many kernels may call one function; measure it once.
_FRAMES: WeakKeyDictionary[CallGraph, dict[str, Frame]] = WeakKeyDictionary()


class Peak(NamedTuple):
    """The fullest point of a block in its lean order, or of the calls of one kind."""

    live: LiveWords
    predicates: int = 0
    call: Kind | None = None
    spaced: int = 0  # The live words that may leave a gap beside them.
    margin_above: int = 0  # The registers that ptxas may add in ways that the model cannot foresee.
    margin_below: int = 0  # Those that it may save.
    # The further words that are live at once in the block's other orders:
    written: int = 0
    eager: int = 0
    prefetching: int = 0  # With only the global loads hoisted.
    kinds: Mapping[Kind, int] = {}  # The block's operations, counted.
    is_unrolled: bool = False


class Pressure(NamedTuple):
    peaks: list[Peak]
    operations: int  # A kernel's include its callees' instructions.
    unmodelled: int  # Registers that ptxas may add: for local arrays too.
    avoidable: int  # Those that it may save.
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
            frames[function.name] = _frame(graph, function)
        return frames[function.name]

    reach, callees = graph.reach(kernel), Callees(graph, frame_of)
    peaks, operations, _ = _survey(graph, kernel, callees.words_inside)
    if reach.follows_pointers:  # Even a kernel that only stores a pointer makes room for the call.
        peaks.append(Peak(LiveWords(callees.words_inside(THROUGH_POINTER), 0, 0), call=Kind.CALL))
    bodies = [graph.body(function) for function in reach.functions]
    declared = (variable for body in bodies for variable in body.declared)
    called = [frame_of(function) for function in reach.functions[1:]]
    above, below = _widest_margins(peaks)
    above_inside, below_inside = _widest_margins(called)
    local_words = sum(variable.words for variable in declared if variable.space == ".local")
    return Pressure(
        peaks,
        operations + sum(len(body.instructions) for body in bodies[1:]),
        local_words + above + above_inside,
        below + below_inside,
        reach.follows_pointers or callees.recurse,
    )


def _frame(graph: CallGraph, function: Function) -> Frame:
    peaks, _, calls = _survey(graph, function, lambda _: 0)
    across: dict[str, int] = {}
    for call in calls:
        if name := call.operation.callee:
            across[name] = max(across.get(name, 0), call.across)
    return Frame(max(sum(peak.live) for peak in peaks), across, *_widest_margins(peaks))


def _widest_margins(places: Sequence[Peak | Frame]) -> tuple[int, int]:
    above = max((place.margin_above for place in places), default=0)
    return above, max((place.margin_below for place in places), default=0)


def _survey(
    graph: CallGraph, function: Function, words_inside: Callable[[str], int]
) -> tuple[list[Peak], int, list[_Call]]:
    """A function's peaks, its count of operations, and its calls."""
    body = graph.body(function)
    blocks = flow_graph(body)
    origins = lower(body, blocks, function.is_kernel)
    prune(blocks)
    packing = pack(blocks, origins)
    origins.uniform.update(uniform_words(blocks, origins.rewritten))
    find_live_words(blocks)
    count_live_predicates(blocks, origins)
    blocks = predicate(blocks)
    if not (graph.module.nounroll or function.nounroll):
        unroll(blocks, origins, body.nounroll)
    counts = {block: live_counts(block.operations, block) for block in blocks}
    calls = list(_calls(counts))
    margins = RangeMargins(blocks, origins, packing)
    peaks = [*_block_peaks(counts, origins, margins), *_call_peaks(calls, origins, words_inside)]
    operations = sum(len(block.operations) for block in counts)
    return peaks or [Peak(LiveWords(0, 0, 0))], operations, calls


def _block_peaks(
    counts: Mapping[Block, list[int]], origins: Origins, margins: RangeMargins
) -> Iterator[Peak]:
    ranked = sorted(((max(words), block) for block, words in counts.items()), key=lambda p: -p[0])
    spaced, most_eager = spaced_words(counts), 0
    for rank, (written, block) in enumerate(ranked):
        operations = block.operations
        is_full = rank < _FULLEST_BLOCKS and written >= ranked[0][0] * _LEAST_SHARE_OF_FULLEST
        if not is_full and written + sum(len(op.writes) for op in operations) // 2 <= most_eager:
            continue
        before = dependencies(operations, origins.rewritten)
        eager = _most_live(eager_order(operations, before, EVERY_LATENCY), block)
        if not is_full and eager <= most_eager:
            continue
        most_eager = max(most_eager, eager)

        order, lean_counts = _sparing_order(block, counts[block], before)
        lean = max(lean_counts)
        live = live_at([operations[index] for index in order], block, lean_counts.index(lean))
        counted = sorted_words(live, block, origins)
        kinds = Counter(operation.kind for operation in operations)
        prefetching = written
        if not GLOBAL_LOADS.isdisjoint(kinds):
            prefetching = _most_live(eager_order(operations, before, GLOBAL_LATENCY), block)
        yield Peak(
            counted.holding(lean - len(live)),
            block.live_predicates,
            spaced=len(live & spaced),
            margin_above=margins.above(live, block),
            margin_below=margins.below(live, block, counted),
            written=written - lean,
            eager=max(eager - written, 0),
            prefetching=max(prefetching - written, 0),
            kinds=kinds,
            is_unrolled=block.is_unrolled,
        )


def _sparing_order(
    block: Block, written_counts: list[int], before: Dependencies
) -> tuple[Order, list[int]]:
    """The order and its live counts. Each step is a heuristic, so it stands only if it helps."""
    order = lean_order(block.operations, before, block.live_out)
    if max(counts := _live_counts(order, block)) > max(written_counts):
        order, counts = sorted(order), written_counts
    if max(counts) > max(len(block.live_out), counts[-1]):  # No order changes the block's ends.
        other = hastened(order, block.operations, before, block.live_out)
        if max(other_counts := _live_counts(other, block)) < max(counts):
            return other, other_counts
    return order, counts


def _live_counts(order: Order, block: Block) -> list[int]:
    return live_counts([block.operations[index] for index in order], block)


def _most_live(order: Order, block: Block) -> int:
    return max(_live_counts(order, block))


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
        call = max(of_kind, key=lambda site: site.across + inside(site))
        operation, block, place, _ = call
        across = live_at(block.operations, block, place) - {*operation.writes}
        live = sorted_words(across, block, origins)
        yield Peak(live.holding(inside(call)), block.live_predicates, kind)
