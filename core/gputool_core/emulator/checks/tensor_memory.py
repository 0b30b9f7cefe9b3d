"""Finds tensor memory that a block keeps at its exit, or allocates without its pair.

Algorithm: it counts each block's allocations. It cannot see whether the two blocks of a pair make
theirs in the same order.
"""

from gputool_core.emulator.ir.ops import Op
from gputool_core.emulator.ir.program import Feature
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.clusters import TENSOR_COLUMNS
from gputool_core.emulator.machine.faults import Cause, report
from gputool_core.emulator.machine.observers import Observer, State
from gputool_core.emulator.machine.state import Block, Cluster, Warp
from gputool_core.emulator.native.lanes import ALL

CHECK = Observer(lambda program: program.features & Feature.TENSOR_MEMORY)

_KEPT = Cause(
    "tensor-memory",
    "the block exits without freeing the {count} columns of this {op}",
    "free them with tcgen05.dealloc",
)
_WITHOUT_PAIR = Cause(
    "tensor-memory",
    "{op} is for a pair of blocks, but the other block does not run it",
    "let one warp of each block run it, in a cluster of an even size",
)


class _Allocations(State, on=Block):
    op: Op  # The latest.
    warp: Warp
    paired_op: Op
    paired_count: int  # Of allocations and frees.


def _count_paired(warp: Warp, op: Op, is_paired: bool) -> None:
    allocations = _Allocations.of(warp.block)
    allocations.warp = warp
    if is_paired:
        allocations.paired_op = allocations.paired_op if allocations.paired_count else op
        allocations.paired_count += 1


@CHECK.on(events.block_started)
def _started(block: Block) -> None:
    _Allocations.of(block).paired_count = 0


@CHECK.on(events.columns_allocated)
def _allocated(warp: Warp, op: Op, count: int, is_paired: bool) -> None:
    _Allocations.of(warp.block).op = op
    _count_paired(warp, op, is_paired)


@CHECK.on(events.columns_freed)
def _freed(warp: Warp, op: Op, is_paired: bool) -> None:
    _count_paired(warp, op, is_paired)


@CHECK.on(events.block_ended)
def _ended(block: Block) -> None:
    allocations = _Allocations.of(block)
    for place in range(TENSOR_COLUMNS // 32):
        if block.columns[place]:
            report(allocations.warp, allocations.op, 1, _KEPT(count=block.columns[place]))


@CHECK.on(events.cluster_ended)
def _compare_pairs(cluster: Cluster) -> None:
    blocks = cluster.machine.cluster_blocks
    for rank in range(blocks):
        own = _Allocations.of(cluster.blocks[rank])
        others = _Allocations.of(cluster.blocks[rank ^ 1]).paired_count if rank ^ 1 < blocks else 0
        if own.paired_count > others:
            report(own.warp, own.paired_op, ALL, _WITHOUT_PAIR())
