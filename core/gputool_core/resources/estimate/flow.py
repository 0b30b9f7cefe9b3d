"""Cuts a function into basic blocks, and finds the words that are live after each."""

from bisect import bisect_right
from dataclasses import dataclass, field
from itertools import pairwise

from gputool_core.errors import RuleError
from gputool_core.ptx.syntax import Body
from gputool_core.resources.estimate.lowering import Operation, lower

MOST_LIVE_PAIRS = 1 << 23  # Of a word and a block that it outlives; each takes some 100 bytes.

_ENDS_THREAD = frozenset({"ret", "exit", "trap"})
_MOST_LIVE_WORDS = 512  # Twice any register count: more cannot change the answer, only slow it.
_LONGEST_PREDICATED = 14  # Instructions. Around so few, ptxas uses guards instead of a branch.


@dataclass(slots=True)
class Block:
    operations: list[Operation]
    successors: list[int]
    live_out: set[int] = field(default_factory=set)


def basic_blocks(body: Body, in_kernel: bool) -> tuple[list[Block], set[int]]:
    """Return the blocks, and the words that are written more than once."""
    branches, predicated = _predicate_short_branches(body)
    operations, rewritten = lower(body, in_kernel, predicated)
    instructions, count = body.instructions, len(body.instructions)
    exits = {index for index, each in enumerate(instructions) if each.opcode in _ENDS_THREAD}
    edges = {0, count, *(index + 1 for index in (*exits, *branches))}
    starts = sorted(edges.union(*branches.values()))
    numbers = {start: number for number, start in enumerate(starts)}
    blocks = []
    for start, end in pairwise(starts):
        targets = list(branches.get(end - 1, ()))
        if instructions[end - 1].guard or not (targets or end - 1 in exits):
            targets.append(end)
        blocks.append(
            Block(
                [operation for operation in operations[start:end] if operation],
                [numbers[target] for target in targets if target < count],
            )
        )
    _find_live_words(blocks)
    return blocks, rewritten


def _predicate_short_branches(body: Body) -> tuple[dict[int, tuple[int, ...]], set[int]]:
    """Return the branches that remain, and the instructions that the others jumped over."""
    places = sorted(body.branch_targets)
    kept, predicated = {}, set[int]()
    for index, targets in body.branch_targets.items():
        skipped = range(index + 1, max(targets, default=index))
        is_short = len(targets) == 1 and 0 < len(skipped) <= _LONGEST_PREDICATED
        is_straight = bisect_right(places, skipped.stop - 1) == bisect_right(places, index)
        if is_short and is_straight and body.instructions[index].guard:
            predicated.update(skipped)
        else:
            kept[index] = targets
    return kept, predicated


def _find_live_words(blocks: list[Block]) -> None:
    live_in, written, predecessors = [], [], [list[int]() for _ in blocks]
    for number, block in enumerate(blocks):
        exposed, writes = set[int](), set[int]()
        for operation in reversed(block.operations):
            exposed.difference_update(operation.writes)
            exposed.update(operation.reads)
            writes.update(operation.writes)
        live_in.append(exposed)
        written.append(writes)
        for successor in block.successors:
            predecessors[successor].append(number)

    waiting = [(number, set(words)) for number, words in enumerate(live_in)]
    pairs = 0
    while waiting:
        number, words = waiting.pop()
        for before in predecessors[number]:
            if len(blocks[before].live_out) > _MOST_LIVE_WORDS:
                continue
            pairs -= len(blocks[before].live_out)
            blocks[before].live_out |= words
            if (pairs := pairs + len(blocks[before].live_out)) > MOST_LIVE_PAIRS:
                raise RuleError(
                    "estimate-size",
                    f"a function of {len(blocks):,} basic blocks keeps too many values live across "
                    "them to estimate; count its registers with ptxas, or leave it out (--kernel)",
                )
            if new := words - written[before] - live_in[before]:
                live_in[before] |= new
                waiting.append((before, new))

    # A word that some path never sets seems live from the entry; it is not until it is written.
    unborn = live_in[0] if blocks else set()
    for block, writes in zip(blocks, written, strict=True):
        unborn -= writes
        block.live_out -= unborn
