"""Finds the words that are live around each basic block."""

from dataclasses import dataclass, field

from gputool_core.errors import RuleError, option
from gputool_core.ptx.blocks import basic_blocks
from gputool_core.ptx.syntax import Body
from gputool_core.resources.estimate.operations import Operation, Words

MOST_LIVE_PAIRS = 1 << 23  # Of a word and a block that it outlives; each takes some 100 bytes.

_MOST_LIVE_WORDS = 512  # Twice any register count: more cannot change the answer, only slow it.


@dataclass(slots=True, eq=False)
class Block:
    span: range  # Of the body's instructions.
    successors: list["Block"] = field(default_factory=list)
    entries: int = 0  # The edges that lead to it.
    operations: list[Operation] = field(default_factory=list)
    branch_test: Words = ()
    live_in: set[int] = field(default_factory=set)
    live_out: set[int] = field(default_factory=set)
    live_predicates: int = 0  # On entry.
    is_unrolled: bool = False


def flow_graph(body: Body) -> list[Block]:
    """The blocks that can run, each after those that lead to it, loops aside."""
    found = basic_blocks(body)
    blocks = {span.start: Block(span, entries=int(not span.start)) for span, _ in found}
    for span, successors in found:
        for start in successors:
            blocks[span.start].successors.append(blocks[start])
            blocks[start].entries += 1
    return list(blocks.values())


def predecessors_of(blocks: list[Block]) -> dict[Block, list[Block]]:
    found = {block: list[Block]() for block in blocks}
    for block in blocks:
        for successor in block.successors:
            found[successor].append(block)
    return found


def find_live_words(blocks: list[Block]) -> None:
    written = {block: set[int]() for block in blocks}
    for block, writes in written.items():
        for operation in reversed(block.operations):
            block.live_in.difference_update(operation.writes)
            block.live_in.update(operation.reads)
            writes.update(operation.writes)

    predecessors = predecessors_of(blocks)
    waiting = [(block, set(block.live_in)) for block in blocks]
    pairs = 0
    while waiting:
        block, words = waiting.pop()
        for before in predecessors[block]:
            if len(before.live_out) > _MOST_LIVE_WORDS:
                continue
            pairs -= len(before.live_out)
            before.live_out |= words
            if (pairs := pairs + len(before.live_out)) > MOST_LIVE_PAIRS:
                raise RuleError(
                    "estimate-size",
                    f"a function of {len(blocks):,} basic blocks keeps too many values live across "
                    "them to estimate; count its registers with ptxas, or pick other kernels with "
                    + option("kernel"),
                )
            if new := words - written[before] - before.live_in:
                before.live_in |= new
                waiting.append((before, new))

    # A word that some path never sets seems live from the entry; it is not until it is written.
    unwritten = set(blocks[0].live_in) if blocks else set()
    for block, writes in written.items():
        unwritten -= writes
        block.live_out -= unwritten
