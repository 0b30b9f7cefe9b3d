"""The most 32-bit words that are live at once, over a function's control-flow graph."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from gputool_core.ptx.syntax import Body
from gputool_core.resources.estimate.values import Step

_ENDS_THREAD = frozenset({"ret", "exit", "trap"})


def peak_live_words(body: Body, steps: Sequence[Step], extra: Mapping[int, int]) -> int:
    """`extra` adds words at single instructions, such as a callee's at its call."""
    blocks, successors = _control_flow(body)
    used, killed, written = [], [], []
    for block in blocks:
        reads = kills = writes = 0
        for index in reversed(block):
            step = steps[index]
            reads = reads & ~step.kills | step.reads
            kills |= step.kills
            writes |= step.writes
        used.append(reads)
        killed.append(kills)
        written.append(writes)

    live_in, live_out = list(used), [0] * len(blocks)
    changed = True
    while changed:
        changed = False
        for number in reversed(range(len(blocks))):
            live = 0
            for successor in successors[number]:
                live |= live_in[successor]
            if live != live_out[number]:
                live_out[number], changed = live, True
                live_in[number] = used[number] | live & ~killed[number]

    # A value set only under a guard seems live from the entry; it is not, before its first write.
    undefined, peak = live_in[0] if blocks else 0, 0
    for block, live in zip(blocks, live_out, strict=True):
        unborn = []
        for index in block:
            undefined &= ~steps[index].writes
            unborn.append(undefined)
        for index in reversed(block):
            step = steps[index]
            held = (live | step.writes) & ~unborn[index - block.start]
            peak = max(peak, held.bit_count() + extra.get(index, 0))
            live = live & ~step.kills | step.reads
    return peak


def _control_flow(body: Body) -> tuple[list[range], list[list[int]]]:
    """The basic blocks, and the numbers of the blocks that may follow each."""
    count = len(body.instructions)
    exits = {index for index, each in enumerate(body.instructions) if each.opcode in _ENDS_THREAD}
    edges = {0, count, *(index + 1 for index in (*exits, *body.branch_targets))}
    edges.update(target for targets in body.branch_targets.values() for target in targets)
    blocks = [range(start, end) for start, end in pairwise(sorted(edges))]
    numbers = {block.start: number for number, block in enumerate(blocks)}
    successors = []
    for block in blocks:
        last = block[-1]
        targets = list(body.branch_targets.get(last, ()))
        if body.instructions[last].guard or not (targets or last in exits):
            targets.append(block.stop)
        successors.append([numbers[target] for target in targets if target < count])
    return blocks, successors
