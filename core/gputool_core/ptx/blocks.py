"""Cuts a function's body into basic blocks."""

from itertools import pairwise
from typing import NamedTuple

from gputool_core.ptx.syntax import Body

_ENDS_THREAD = frozenset({"ret", "exit", "trap"})


class BasicBlock(NamedTuple):
    span: range  # Of the body's instructions.
    successors: tuple[int, ...]  # The first instruction of each.


def basic_blocks(body: Body) -> list[BasicBlock]:
    """Return the blocks that can run, in reverse postorder: each after those that lead to it.

    nvcc's own layout often puts a use above its definition.
    """
    instructions, branches = body.instructions, body.branch_targets
    exits = {index for index, (opcode, *_) in enumerate(instructions) if opcode in _ENDS_THREAD}
    edges = {0, len(instructions), *(index + 1 for index in (*exits, *branches))}
    blocks = {}
    for start, end in pairwise(sorted(edges.union(*branches.values()))):
        targets = branches.get(end - 1, ())
        if instructions[end - 1].guard or not (targets or end - 1 in exits):
            targets += (end,)
        inside = (target for target in dict.fromkeys(targets) if target < len(instructions))
        blocks[start] = BasicBlock(range(start, end), tuple(inside))

    finished, seen = [], {0}
    path = [(blocks[0], iter(blocks[0].successors))] if blocks else []
    while path:
        if (start := next((start for start in path[-1][1] if start not in seen), -1)) < 0:
            finished.append(path.pop()[0])
        else:
            seen.add(start)
            path.append((blocks[start], iter(blocks[start].successors)))
    return finished[::-1]
