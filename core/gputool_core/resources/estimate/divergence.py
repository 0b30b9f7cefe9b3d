"""Finds the words that may live in uniform registers, of which a whole warp has one copy."""

from collections import defaultdict
from collections.abc import Iterable

from gputool_core.resources.estimate.flow import Block
from gputool_core.resources.estimate.operations import WITH_EFFECTS, Kind, Operation

_DIFFERING_BY_THREAD = (WITH_EFFECTS - {Kind.VOTE}) | {Kind.THREAD_INDEX}
_UNIFORM_DATAPATH = frozenset(
    {Kind.INDEXING, Kind.MULTIPLYING, Kind.OTHER_INTEGER, Kind.CONSTANT_LOAD, Kind.VOTE}
)

Users = dict[int, list[Operation]]


def uniform_words(blocks: list[Block], rewritten: set[int]) -> set[int]:
    """Integers that every thread shares, computed where the warp is known to run as one."""
    operations = [operation for block in blocks for operation in block.operations]
    users: Users = defaultdict(list)
    for operation in operations:
        if operation.kind is not Kind.VOTE:  # Taken to span the whole warp.
            for word in operation.reads + operation.tests:
                users[word].append(operation)

    varying = _downstream(
        (operation for operation in operations if operation.kind in _DIFFERING_BY_THREAD), users
    )
    per_thread = (
        operation
        for block, diverges in zip(blocks, _divergence(blocks, varying), strict=True)
        for operation in block.operations
        if diverges
        or operation.kind not in _UNIFORM_DATAPATH
        or not rewritten.isdisjoint(operation.writes)
    )
    written = {word for operation in operations for word in operation.writes}
    return written - _downstream(per_thread, users)


def _downstream(sources: Iterable[Operation], users: Users) -> set[int]:
    """The results of these operations, and all that is computed from them."""
    found, waiting = set(), list(sources)
    while waiting:
        operation = waiting.pop()
        for word in operation.writes + operation.sets:
            if word not in found:
                found.add(word)
                waiting += users.get(word, ())
    return found


def _divergence(blocks: list[Block], varying: set[int]) -> bytearray:
    """For each block, whether it lies between a branch that splits the warp and its rejoining."""
    places = {block: place for place, block in enumerate(blocks)}
    diverges, rejoins_at = bytearray(len(blocks)), 0
    for place, block in enumerate(blocks):
        targets = [
            places[successor] for successor in block.successors if not _only_returns(successor)
        ]
        splits = len(targets) > 1 and not varying.isdisjoint(block.branch_test)
        diverges[place] = place < rejoins_at
        if targets and (splits or diverges[place]):
            rejoins_at = max(rejoins_at, *targets)
        if splits and (head := min(targets)) <= place:
            diverges[head : place + 1] = b"\1" * (place + 1 - head)
    return diverges


def _only_returns(block: Block) -> bool:
    """Threads that branch to such a block leave the others running as one."""
    return not block.successors and len(block.span) == 1
