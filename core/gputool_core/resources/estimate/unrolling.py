"""Unrolls short counted loops, as ptxas does, even those that nvcc has unrolled already."""

from collections.abc import Iterator
from dataclasses import replace

from gputool_core.resources.estimate.flow import Block
from gputool_core.resources.estimate.lowering import Origins
from gputool_core.resources.estimate.operations import CALLS, GLOBAL_LOADS, Kind, Operation, Words

# In operations, from the loops that ptxas 13.0 does and does not unroll.
_LONGEST_LOOP, _LONGEST_LOADING_LOOP = 29, 48
_FACTOR = 4


def unroll(blocks: list[Block], origins: Origins, nounroll: set[int]) -> None:
    """Repeats such loops' operations in place. The blocks' live words stay true."""
    for block in blocks:
        may_unroll = block in block.successors and nounroll.isdisjoint(block.span)
        if may_unroll and _is_short(block) and _is_counted(block, origins.rewritten):
            block.operations = list(_repeated(block.operations, origins))
            block.is_unrolled = True


def _is_short(loop: Block) -> bool:
    kinds = [operation.kind for operation in loop.operations if operation.kind is not Kind.COPY]
    longest = _LONGEST_LOOP if GLOBAL_LOADS.isdisjoint(kinds) else _LONGEST_LOADING_LOOP
    return len(kinds) <= longest and CALLS.isdisjoint(kinds)


def _is_counted(loop: Block, rewritten: set[int]) -> bool:
    """Whether it ends on a counter with a constant step. A grid-stride loop does not."""
    changing, counters, compared = set[int](), set[int](), set[int]()
    for operation in loop.operations:
        changing.update(operation.writes)
        is_constant_step = operation.adds_constant and not operation.tests
        if is_constant_step and rewritten.issuperset(operation.reads):
            counters.update(operation.writes)
        if operation.sets and operation.sets == loop.branch_test:
            compared = set(operation.reads)
    return bool(compared & counters) and compared & changing <= counters


def _repeated(operations: list[Operation], origins: Origins) -> Iterator[Operation]:
    """Only the last iteration writes the loop's own words, so the others can overlap."""
    names: dict[int, int] = {}

    def renamed(words: Words) -> Words:
        return tuple(names.get(word, word) for word in words)

    for iterations_left in reversed(range(_FACTOR)):
        for operation in operations:
            copy = replace(
                operation, reads=renamed(operation.reads), tests=renamed(operation.tests)
            )
            for word in operation.writes + operation.sets:
                names[word] = next(origins.new_words) if iterations_left else word
                if word in origins.uniform:
                    origins.uniform.add(names[word])
            copy.writes, copy.sets = renamed(operation.writes), renamed(operation.sets)
            yield copy
