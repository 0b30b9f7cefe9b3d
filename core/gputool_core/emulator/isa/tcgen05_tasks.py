"""What one thread gives its tensor core to do in order: `tcgen05.cp` and `tcgen05.commit`.

Such work is checked when it is issued, and done later (PTX ISA, sections 9.7.16.9 to 9.7.16.12).
The layouts are those of CUTLASS's `copy_traits_sm100.hpp`.
"""

import numpy as np

from gputool_core.emulator.ir.operands import Control, Controls
from gputool_core.emulator.ir.ops import Mode, Space
from gputool_core.emulator.isa.decoder import B64, Decoder
from gputool_core.emulator.isa.families import instruction
from gputool_core.emulator.isa.matrices import Element, Matrix, element_type, is_unwritten, matrix
from gputool_core.emulator.isa.mbarriers import find_mbarrier, mbarrier_address, signal
from gputool_core.emulator.isa.shared_matrices import (
    SharedOperand,
    announce_operand,
    new_operand,
    read_operand,
)
from gputool_core.emulator.isa.tcgen05_memory import (
    UNCONFIRMED_LAYOUT,
    cell,
    cta_group,
    is_allocated,
    tensor_address,
)
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.accesses import announce_range, begin_ranges
from gputool_core.emulator.machine.addresses import in_block
from gputool_core.emulator.machine.clusters import TENSOR_COLUMN_BYTES
from gputool_core.emulator.machine.faults import Cause, halt
from gputool_core.emulator.machine.registers import lane_word, row
from gputool_core.emulator.machine.state import Access, AsyncEffect, Block, MBarrier, Task, Warp
from gputool_core.emulator.machine.tasks import new_task, schedule
from gputool_core.emulator.native.lanes import ALL, each_lane, first
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import U32, Struct

WAIT_ADVICE = "wait for the mbarrier of a later tcgen05.commit first"
_COPY_SHAPES = {"128x256b": (128, 8), "128x128b": (128, 4), "64x128b": (64, 4), "32x128b": (32, 4)}

_NO_PEER = Cause("tensor-memory", "{op} needs a pair of blocks", "launch clusters of an even size")
_BAD_LANE = Cause("tensor-memory", "{op} has a matrix that starts at lane {lane} of tensor memory")


def _unit(warp: Warp) -> int:
    return (warp.first_thread >> 5) + 1


def begin_reads(task: Task, mode: Mode) -> Access:
    """While the task is being issued."""
    access = begin_ranges(task.warp, task.op, first(task.lanes), mode, Task(0))
    access.unit, access.unit_time = _unit(task.warp), task.warp.tcgen05_issued
    access.unit_task = task
    return access


@routine
def announce_columns(
    task: Task, block: Block, address: int, count: int, is_half: bool, mode: Mode
) -> bool:
    """Check and announce an access to columns, in all lanes or in 16 of every 32."""
    warp, start, column = task.warp, address >> 16, address & 0xFFFF
    if start and not (is_half and start == 16):
        halt(warp, task.op, task.lanes, _BAD_LANE(lane=start))
        return False
    if not is_allocated(warp, task.op, first(task.lanes), block, column, count):
        return False
    access = begin_reads(task, mode)
    if is_half:
        access.low, access.high = (0, -1) if start else (-1, 0)
    announce_range(access, block.tensor_memory, cell(block, 0, column), count * TENSOR_COLUMN_BYTES)
    return True


def set_cell(block: Block, at: int, element: Element, value: int) -> None:
    region = block.tensor_memory
    U32(region.data + at)[0] = element.code(value)
    U32(region.shadow + at)[0] = ALL if is_unwritten(value) else 0


class TensorCoreOp(AsyncEffect):
    blocks: int  # 2 for a pair.

    @routine
    def begin(self, task: Task, lane: int) -> bool:
        """Fill in the task's work, and check and announce it. Return whether it may be done."""
        return False

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        if self.blocks > 1 and warp.machine.cluster_blocks & 1:
            halt(warp, self, lanes, _NO_PEER())
            return
        for lane in each_lane(lanes):
            task = new_task(warp, self, 1 << lane)
            warp.tcgen05_issued += 1
            task.is_ordered = True
            if not self.begin(task, lane):
                return
            schedule(task)

    def block(self, warp: Warp, part: int) -> Block:
        return warp.cluster.blocks[warp.block.rank & -self.blocks | part]


class _CopyWork(Struct):
    target: int
    descriptor: int


class CopyToCells(TensorCoreOp):
    target: Control
    descriptor: Controls
    rows: int
    columns: int
    word: Element
    source_rows: tuple[int, ...]  # For each lane.

    def _operand(self, work: _CopyWork, block: Block) -> SharedOperand:
        operand = new_operand()
        operand.descriptor, operand.rank, operand.element = work.descriptor, block.rank, self.word
        operand.is_mn_major, operand.sign, operand.per_chunk = False, 0, 4
        operand.first, operand.count, operand.k = 0, self.rows, self.columns
        return operand

    @routine
    def begin(self, task: Task, lane: int) -> bool:
        warp, work = task.warp, _CopyWork(task.work.address)
        work.target = row(warp, self.target)[lane]
        work.descriptor = lane_word(warp, self.descriptor, lane)
        for part in range(self.blocks):
            block = self.block(warp, part)
            if not announce_operand(
                begin_reads(task, Mode.ASYNC_PROXY), self._operand(work, block)
            ):
                return False
            if not announce_columns(task, block, work.target, self.columns, False, Mode.WRITE):
                return False
        return True

    @routine
    def finish(self, task: Task, lanes: int) -> None:
        warp, work, columns = task.warp, _CopyWork(task.work.address), self.columns
        words = matrix(warp.machine, Matrix.A)
        for part in range(self.blocks):
            block = self.block(warp, part)
            read_operand(warp, self, task, self._operand(work, block), words, columns, 1)
            for lane in range(128):
                for column in range(columns):
                    at = cell(block, lane, (work.target & 0xFFFF) + column)
                    set_cell(block, at, self.word, words[self.source_rows[lane] * columns + column])


@instruction("tcgen05.cp")
def _copy(decoder: Decoder) -> None:
    blocks, (rows, columns) = cta_group(decoder), _COPY_SHAPES[decoder.require(*_COPY_SHAPES)]
    lanes, spread = np.arange(128), decoder.take("warpx2::02_13", "warpx2::01_23", "warpx4")
    is_in_pairs = spread == "warpx2::01_23" and rows == 64
    sources = lanes // 64 * 32 + lanes % 32 if is_in_pairs else lanes % rows
    decoder.wait_advice = WAIT_ADVICE
    decoder.unconfirmed.append(UNCONFIRMED_LAYOUT)
    decoder.emit(
        CopyToCells(
            blocks=blocks,
            target=tensor_address(decoder, 0),
            descriptor=decoder.rows([decoder.operand(1)], B64),
            rows=rows,
            columns=columns,
            word=element_type("s32", 32),
            source_rows=tuple(sources.tolist()),
        )
    )


class Commit(AsyncEffect):
    mbarrier: Controls
    block_mask: Control
    multicasts: bool

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        for lane in each_lane(lanes):
            address = lane_word(warp, self.mbarrier, lane)
            for rank in each_lane(
                row(warp, self.block_mask)[lane] & 0xFFFF if self.multicasts else 1
            ):
                place = in_block(address, rank) if self.multicasts else address
                barrier = find_mbarrier(warp, self, 1 << lane, place)
                if not barrier:
                    return
                task = new_task(warp, self, 1 << lane)
                task.work[0], task.is_ordered = barrier.address, True
                events.point_cleared(task.point)
                events.released(warp, 1 << lane, task.point)
                events.unit_committed(task.point, _unit(warp), warp.tcgen05_issued)
                schedule(task)

    @routine
    def finish(self, task: Task, lanes: int) -> None:
        barrier = MBarrier(task.work[0])
        if barrier.is_valid:  # Triton invalidates barriers whose last arrivals nobody waits for.
            events.point_merged(barrier.arriving, task.point)
            signal(task.warp, self, barrier, 1, 0, 0)


@instruction("tcgen05.commit")
def _commit(decoder: Decoder) -> None:
    cta_group(decoder)
    decoder.ignore("mbarrier::arrive::one", "b64")
    multicasts, _ = decoder.has("multicast::cluster"), decoder.space()
    # Only the lower bits count: Triton 3.6 gives a shared address where a generic one is due.
    address = mbarrier_address(decoder, 0, Space.CLUSTER)
    mask = decoder.row(decoder.operand(1) if multicasts else 0)
    decoder.emit(Commit(mbarrier=address, block_mask=mask, multicasts=multicasts))
