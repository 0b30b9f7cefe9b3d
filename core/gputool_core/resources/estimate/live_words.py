"""Counts the words that are live along a block, and sorts them by how hard they are to hold."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gputool_core.resources.estimate.flow import Block
from gputool_core.resources.estimate.lowering import Origins
from gputool_core.resources.estimate.operations import GLOBAL_LOADS, Kind, Operation

_REDOING_COSTS = {
    Kind.INDEXING: 1,
    Kind.THREAD_INDEX: 1,
    Kind.CONSTANT_LOAD: 1,
    Kind.MULTIPLYING: 2,
}
_LOADS = GLOBAL_LOADS | {Kind.SHARED_LOAD}
_MOST_REDONE = 2  # Instructions, for one word.


class LiveWords(NamedTuple):
    held: int
    uniform: int  # These may go to uniform registers.
    recomputable: int  # A few instructions could make these again from what else is live.
    offsets: int = 0  # The same, where adding a constant is all that it takes.

    def holding(self, more: int) -> "LiveWords":
        return self._replace(held=self.held + more)


def live_counts(order: Sequence[Operation], block: Block) -> list[int]:
    """The words live as each operation finishes, last operation first, and then on entry."""
    live, counts = set(block.live_out), []
    for operation in reversed(order):
        live.difference_update(operation.writes)
        counts.append(len(live) + len(operation.writes) + operation.temporaries)
        live.update(operation.reads)
    return [*counts, len(live)]


def live_at(order: Sequence[Operation], block: Block, place: int) -> set[int]:
    """The words behind one of `live_counts`, but for temporaries."""
    live = set(block.live_out)
    for operation in order[:~place:-1]:
        live.difference_update(operation.writes)
        live.update(operation.reads)
    return live.union(order[~place].writes) if place < len(order) else live


def sorted_words(live: set[int], block: Block, origins: Origins) -> LiveWords:
    """Short of registers, ptxas drops a cheap value from an earlier block, and makes it again."""
    local = {word for operation in block.operations for word in operation.writes}
    kept = set(live)
    for word in sorted(live - local - origins.uniform, reverse=True):
        if _is_cheap_to_redo(word, kept, origins):
            kept.remove(word)
    uniform = len(live & origins.uniform)
    offsets = sum(origins.makers[word].adds_constant for word in live - kept)
    return LiveWords(len(kept) - uniform, uniform, len(live) - len(kept) - offsets, offsets)


def spaced_words(blocks: Iterable[Block]) -> set[int]:
    """Loaded words that a 16-bit min or max reads. From sm_90 on, they get even registers only."""
    operations = [operation for block in blocks for operation in block.operations]
    read = {
        word
        for operation in operations
        if operation.kind is Kind.SHORT_MIN_MAX
        for word in operation.reads
    }
    return read.intersection(
        word for operation in operations if operation.kind in _LOADS for word in operation.writes
    )


def _is_cheap_to_redo(word: int, kept: set[int], origins: Origins) -> bool:
    cost, missing = 0, [word]
    while missing and cost <= _MOST_REDONE:
        maker = origins.makers.get(missing.pop())
        if not maker or maker.kind not in _REDOING_COSTS or maker.tests:
            return False
        cost += _REDOING_COSTS[maker.kind]
        missing += set(maker.reads) - kept - origins.uniform
    return cost <= _MOST_REDONE
