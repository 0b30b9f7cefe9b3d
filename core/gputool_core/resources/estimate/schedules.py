"""Orders that ptxas could give a block, to spare registers or to hide latency."""

from bisect import insort
from collections.abc import Mapping, Sequence

from gputool_core.resources.estimate.operations import (
    CALLS,
    GLOBAL_LOADS,
    WITH_EFFECTS,
    Kind,
    Operation,
)

_WRITING_MEMORY = WITH_EFFECTS - {Kind.MATRIX}
_LOOKAHEAD = 24  # The candidates that the lean order weighs at each step.

Order = list[int]  # Indices of operations.
Dependencies = list[list[int]]
Latencies = Mapping[Kind, int]

# In arithmetic instructions; only the rough ratios matter.
GLOBAL_LATENCY: Latencies = dict.fromkeys(Kind, 0) | dict.fromkeys(GLOBAL_LOADS, 100)
EVERY_LATENCY: Latencies = {kind: max(GLOBAL_LATENCY[kind], 1) for kind in Kind} | {
    Kind.SHARED_LOAD: 12,
    Kind.SHUFFLE: 12,
    Kind.VOTE: 12,
    Kind.INTEGER_DIVISION: 10,
    Kind.TRANSCENDENTAL: 6,
}


def dependencies(operations: Sequence[Operation], rewritten: set[int]) -> Dependencies:
    """For each operation, the earlier ones that must stay before it."""
    writers: dict[int, int] = {}
    readers: dict[int, list[int]] = {}
    found, last_call = [], None
    for index, operation in enumerate(operations):
        # A call ends a block of machine code, so nothing moves across it.
        before: list[int] = [] if last_call is None else [last_call]
        if operation.kind in CALLS:
            before += range(last_call or 0, index)
            last_call = index
        reads, writes = operation.reads + operation.tests, operation.writes + operation.sets
        if operation.kind in _WRITING_MEMORY:
            writes += operation.spaces
        else:
            reads += operation.spaces
        for word in reads:
            if word in writers:
                before.append(writers[word])
            if word < 0 or word in rewritten:
                readers.setdefault(word, []).append(index)
        for word in writes:
            if word < 0 or word in rewritten:
                before += readers.pop(word, ())
                before.append(writers.get(word, index))
            writers[word] = index
        found.append([earlier for earlier in before if earlier != index])
    return found


def eager_order(
    operations: Sequence[Operation], before: Dependencies, latencies: Latencies
) -> Order:
    """The longest path to the block's end goes first, which hoists what has latency."""
    heights = [latencies[operation.kind] for operation in operations]
    below = [0] * len(operations)
    for index in reversed(range(len(operations))):
        height = heights[index] = heights[index] + below[index]
        for earlier in before[index]:
            if below[earlier] < height:
                below[earlier] = height
    return sorted(range(len(operations)), key=heights.__getitem__, reverse=True)


def lean_order(operations: Sequence[Operation], before: Dependencies, live_out: set[int]) -> Order:
    """From the end up: whatever brings no more words to life than it ends, or else the latest."""
    members, inputs = _trees(operations, before, live_out)
    root_of = {index: root for root, tree in members.items() for index in tree}
    earlier_trees = {
        root: {root_of[earlier] for index in tree for earlier in before[index]} - {root}
        for root, tree in members.items()
    }
    blockers = dict.fromkeys(members, 0)
    for trees in earlier_trees.values():
        for root in trees:
            blockers[root] += 1

    ready = sorted(root for root, count in blockers.items() if not count)
    live, order = set(live_out), list[int]()
    while ready:
        choice, least_growth = -1, 1
        for place in range(-1, -min(len(ready), _LOOKAHEAD) - 1, -1):
            reads, writes = inputs[ready[place]], operations[ready[place]].writes
            growth = len(reads - live) - len(live.intersection(writes) - reads)
            if growth < least_growth:
                choice, least_growth = place, growth
                if growth < 0:
                    break
        root = ready.pop(choice)
        order += members[root]
        live.difference_update(operations[root].writes)
        live |= inputs[root]
        for earlier in earlier_trees[root]:
            blockers[earlier] -= 1
            if not blockers[earlier]:
                insort(ready, earlier)
    return order[::-1]


def _trees(
    operations: Sequence[Operation], before: Dependencies, live_out: set[int]
) -> tuple[dict[int, list[int]], list[set[int]]]:
    """Tie each operation to its only user where waiting for that user costs one word at most.

    Returns each tree's members by its root, last first, and the words that each subtree reads.
    """
    users: dict[int, int | None] = {}
    for index, earlier_ones in enumerate(before):
        for earlier in earlier_ones:
            users[earlier] = index if users.get(earlier, index) == index else None
    lasting = live_out.difference(*(operation.writes for operation in operations))
    branches: list[list[int]] = [[] for _ in operations]
    inputs: list[set[int]] = []
    roots = []
    for index, operation in enumerate(operations):
        reads = set(operation.reads) - lasting
        for branch in branches[index]:
            reads.difference_update(operations[branch].writes)
        for branch in branches[index]:
            reads |= inputs[branch]
        inputs.append(reads)
        can_wait = len(reads) <= len(operation.writes) + 1 and operation.kind not in _WRITING_MEMORY
        if can_wait and (user := users.get(index)):
            branches[user].append(index)
        else:
            roots.append(index)

    members = {root: list[int]() for root in roots}
    for root, tree in members.items():
        pending = [root]
        while pending:
            tree.append(pending.pop())
            pending += branches[tree[-1]]
    return members, inputs


def hastened(
    order: Order, operations: Sequence[Operation], before: Dependencies, live_out: set[int]
) -> Order:
    """The same order, but what frees as many words as it takes goes as soon as it can."""
    followers: list[list[int]] = [[] for _ in order]
    readers: dict[int, set[int]] = {}
    for index in order:
        for earlier in before[index]:
            followers[earlier].append(index)
        for word in operations[index].reads:
            readers.setdefault(word, set()).add(index)
    blockers = [len(earlier) for earlier in before]

    def is_free(index: int) -> bool:
        operation = operations[index]
        taken = len(operation.writes)
        for word in set(operation.reads):
            if word in operation.writes or (len(readers[word]) == 1 and word not in live_out):
                taken -= 1
        return taken <= 0

    placed: dict[int, None] = {}
    waiting = order[::-1]
    while waiting:
        if (index := waiting.pop()) in placed:
            continue
        placed[index], affected = None, list(followers[index])
        for later in affected:
            blockers[later] -= 1
        for word in operations[index].reads:
            readers[word].discard(index)
            if len(readers[word]) == 1:
                affected += readers[word]
        waiting += [later for later in reversed(affected) if not blockers[later] and is_free(later)]
    return list(placed)
