"""Orders basic blocks so that lanes which run lowest address first rejoin as early as they can."""

import heapq
from collections import Counter, defaultdict

from gputool_core.ptx.blocks import BasicBlock


def ordered(blocks: list[BasicBlock]) -> list[BasicBlock]:
    """Put each block after those that lead to it, and a loop's blocks before those it exits to.

    `blocks` are in reverse postorder.
    """
    by_start = {block.span.start: block for block in blocks}
    ranks = {start: rank for rank, start in enumerate(by_start)}
    before, latches = defaultdict[int, list[int]](list), defaultdict[int, list[int]](list)
    for start, block in by_start.items():
        for successor in block.successors:
            (before if ranks[successor] > ranks[start] else latches)[successor].append(start)

    depths = Counter[int]()
    for head, pending in latches.items():
        loop, pending = {head}, list(pending)
        while pending:
            if (start := pending.pop()) not in loop and ranks[start] > ranks[head]:
                loop.add(start)
                pending += [*before[start], *latches.get(start, ())]
        depths.update(loop)

    order, ready = [], [(0, 0)] if blocks else []
    waiting = Counter({start: len(earlier) for start, earlier in before.items()})
    while ready:
        order.append(block := by_start[heapq.heappop(ready)[1]])
        for successor in block.successors:
            if ranks[successor] > ranks[block.span.start]:
                waiting[successor] -= 1
                if not waiting[successor]:
                    heapq.heappush(ready, (-depths[successor], successor))
    return order
