"""Widens the estimate's range for those choices of ptxas's that the model cannot foresee."""

from collections import Counter
from collections.abc import Iterable, Sequence

from gputool_core.resources.estimate.flow import Block
from gputool_core.resources.estimate.live_words import LiveWords
from gputool_core.resources.estimate.lowering import Origins
from gputool_core.resources.estimate.operations import Kind, Operation
from gputool_core.resources.estimate.packing import Packing

_MOST_GAPS = 12  # Twelve words, their gaps and an address fill the least budget, of 32.
_FREE_PREDICATES = 6  # A thread has seven, and the next comparison needs one.
_MOST_PILED_PREDICATES = 32  # The most that they were seen to add to the model's count.
_USUAL_DERIVED_WORDS = 8  # The fitted factors allow for these.
_DERIVING = frozenset(
    {Kind.THREAD_INDEX, Kind.CONSTANT_LOAD, Kind.INDEXING, Kind.MULTIPLYING, Kind.OTHER_INTEGER}
)


class RangeMargins:
    """How many registers ptxas may add or save at a peak of one function."""

    def __init__(self, blocks: Iterable[Block], origins: Origins, packing: Packing) -> None:
        operations = [operation for block in blocks for operation in block.operations]
        self._packing = packing
        self._stored = _stored_words(operations)
        self._derived = _derived_words(operations, origins)

    def above(self, live: set[int], block: Block) -> int:
        gaps = min(len(live & self._stored), _MOST_GAPS)
        piled = max(_swap_predicates(block.operations) - _FREE_PREDICATES, 0)
        return gaps + min(piled, _MOST_PILED_PREDICATES) + self._packing.margin_above(live)

    def below(self, live: set[int], block: Block, counted: LiveWords) -> int:
        derived = (live & self._derived).difference(
            *(operation.writes for operation in block.operations)
        )
        taken_as_held = len(derived) - counted.recomputable - counted.offsets
        return max(taken_as_held - _USUAL_DERIVED_WORDS, 0) + self._packing.margin_below(live)


def _stored_words(operations: Sequence[Operation]) -> set[int]:
    """Words that are stored singly. With registers to spare, ptxas gives them odd ones only."""
    return {
        operation.reads[-1]  # The value follows an address of two words at most.
        for operation in operations
        if operation.kind is Kind.GLOBAL_STORE
        and not operation.writes
        and 0 < len(operation.reads) <= 3
    }


def _derived_words(operations: Sequence[Operation], origins: Origins) -> set[int]:
    """Those that follow from the thread's index and predicates. ptxas may redo a long chain."""
    known = set(origins.uniform)
    for operation in operations:
        if operation.kind in _DERIVING and known.issuperset(operation.reads):
            known.update(word for word in operation.writes if word not in origins.rewritten)
    return known - origins.uniform


def _swap_predicates(operations: Sequence[Operation]) -> int:
    """Those that choose among several shuffled words, as in a warp's sort of keys and values.

    ptxas may sort the keys first, and hold each predicate in a register until the values follow.
    """
    shuffled = {
        word
        for operation in operations
        if operation.kind is Kind.SHUFFLE
        for word in operation.writes
    }
    if not shuffled:
        return 0
    swaps, choices = 0, Counter[int]()
    for operation in reversed(operations):
        swaps += sum(choices.pop(predicate, 0) > 1 for predicate in operation.sets)
        if operation.writes and not shuffled.isdisjoint(operation.reads):
            choices.update(operation.tests)
    return swaps
