"""Orders that ptxas could give a block, to spare registers or to hide latency."""

from collections.abc import Mapping, Sequence

from gputool_core.resources.estimate.lowering import Kind, Operation

# Memory orders operations as a rewritten register does, so each space gets a word of its own.
_GLOBAL, _SHARED = -1, -2
_MEMORY_READ = {Kind.GLOBAL_LOAD: (_GLOBAL,), Kind.SHARED_LOAD: (_SHARED,)}
_MEMORY_WRITTEN = {
    Kind.GLOBAL_STORE: (_GLOBAL,),
    Kind.SHARED_STORE: (_SHARED,),
    Kind.FENCE: (_GLOBAL, _SHARED),
    Kind.CALL: (_GLOBAL, _SHARED),
}

Dependencies = list[list[int]]
Latencies = Mapping[Kind, int]

# In arithmetic instructions; only the rough ratios matter.
_GLOBAL_LOADS = {Kind.GLOBAL_LOAD: 100, Kind.READ_ONLY_LOAD: 100}
EVERY_LATENCY: Latencies = dict.fromkeys(Kind, 1) | _GLOBAL_LOADS | {Kind.SHARED_LOAD: 12}
GLOBAL_LATENCY: Latencies = dict.fromkeys(Kind, 0) | _GLOBAL_LOADS


def dependencies(operations: Sequence[Operation], rewritten: set[int]) -> Dependencies:
    """For each operation, the earlier ones that must stay before it."""
    writers: dict[int, int] = {}
    readers: dict[int, list[int]] = {}
    found = []
    for index, (kind, reads, writes, tests, sets, _) in enumerate(operations):
        if kind is not Kind.ARITHMETIC:
            reads += _MEMORY_READ.get(kind, ())
            writes += _MEMORY_WRITTEN.get(kind, ())
        before = []
        for word in reads + tests:
            if word in writers:
                before.append(writers[word])
            if word < 0 or word in rewritten:
                readers.setdefault(word, []).append(index)
        for word in writes + sets:
            if word < 0 or word in rewritten:
                before += [reader for reader in readers.pop(word, ()) if reader != index]
                if word in writers:
                    before.append(writers[word])
            writers[word] = index
        found.append(before)
    return found


def eager_order(
    operations: Sequence[Operation], before: Dependencies, latencies: Latencies
) -> list[Operation]:
    """The longest path to the block's end goes first, which hoists what has latency."""
    heights = [latencies[operation.kind] for operation in operations]
    below = [0] * len(operations)
    for index in reversed(range(len(operations))):
        height = heights[index] = heights[index] + below[index]
        for earlier in before[index]:
            if below[earlier] < height:
                below[earlier] = height
    ranked = sorted(range(len(operations)), key=heights.__getitem__, reverse=True)
    return [operations[index] for index in ranked]


def lean_order(operations: Sequence[Operation], before: Dependencies) -> list[Operation]:
    """Nothing is computed until a store or one of the block's results needs it."""
    needed = {earlier for earlier_ones in before for earlier in earlier_ones}
    placed = [False] * len(operations)
    order = []
    for root, operation in enumerate(operations):
        if root in needed and operation.kind not in _MEMORY_WRITTEN:
            continue
        stack = [root]
        while stack:
            index = stack.pop()
            if index < 0:  # Its inputs are placed.
                order.append(operations[~index])
            elif not placed[index]:
                placed[index] = True
                stack.append(~index)
                stack += sorted(before[index], reverse=True)
    return order
