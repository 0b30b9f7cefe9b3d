"""Bulk copies of plain bytes, `st.async` and `red.async` (PTX ISA, 9.7.9.12 and 9.7.9.25)."""

from typing import Annotated, Any

from gputool_core.emulator.ir.operands import Control, Controls, Data, Rows
from gputool_core.emulator.ir.ops import Mode, Space
from gputool_core.emulator.ir.program import Feature
from gputool_core.emulator.isa.decoder import Decoder
from gputool_core.emulator.isa.families import find_definition, instruction
from gputool_core.emulator.isa.loads_and_stores import access_shape, packed_rows
from gputool_core.emulator.isa.mbarriers import find_mbarrier, mbarrier_address, mbarrier_at, signal
from gputool_core.emulator.isa.reductions import Reduction
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.accesses import announce_range, begin_ranges
from gputool_core.emulator.machine.addresses import RANK_FIELD, RANK_SHIFT, in_block
from gputool_core.emulator.machine.arena import stop
from gputool_core.emulator.machine.faults import Cause, halt, report
from gputool_core.emulator.machine.regions import locate, region_at, shared_region
from gputool_core.emulator.machine.registers import lane_word, row, shadow
from gputool_core.emulator.machine.shadows import set_unwritten_bits
from gputool_core.emulator.machine.state import Access, AsyncEffect, Region, Status, Task, Warp
from gputool_core.emulator.machine.tasks import add_to_group, new_task, schedule
from gputool_core.emulator.machine.unwritten import copy_unwritten, reduce_unwritten
from gputool_core.emulator.native.lanes import each_lane, equal_to, first
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import U32, Struct
from gputool_core.emulator.native.system import move_bytes, read_bits, write_bits
from gputool_core.tma.reductions import OPERATIONS

AFTER_MBARRIER = "wait for its mbarrier's phase first"
_AFTER_GROUP = "wait with cp.async.bulk.wait_group first, and for other threads then a barrier"
REDUCES = Mode.STRONG | Mode.UPDATE

_BAD_SIZE = Cause("tma-fault", "{op} copies {size:bytes}", "use a multiple of 16")
_BAD_MASK = Cause("tma-fault", "{op} has the mask {mask:#x}, but the cluster has {blocks} blocks")
_LANDS_AFTER_EXIT = Cause(
    "race",
    "the block exits while this {op} may still be writing its shared memory",
    "wait for its mbarrier's phase before exiting",
)
_BARRIER_GONE = Cause(
    "barrier-misuse",
    "the mbarrier at {address:address} is invalidated while this {op} is in flight",
    "wait for its phase first",
)


class CopyWork(Struct):
    mbarrier: int  # Its address.


class BulkOp(AsyncEffect):
    """A copy by one thread. It ends with its group if it writes global memory."""

    target_space: Space
    mbarrier: Controls = ()
    block_mask: Control
    multicasts: bool = False
    signals_pair: bool = False  # The mbarrier may be that of the other block of a pair.

    def issuers(self, warp: Warp, lanes: int) -> int:
        """Kernels issue one store from a whole warp, which is harmless."""
        if self.target_space != Space.GLOBAL or self.mode & Mode.UPDATE:
            return lanes
        same = lanes
        for control in self.controls:
            same &= equal_to(row(warp, control), row(warp, control)[first(lanes)])
        return lanes & ~same | lanes & -lanes

    def receivers(self, warp: Warp, lane: int, target: int) -> int:
        """The ranks of the blocks that a lane's copy reaches, as a mask."""
        if not self.multicasts:
            return 1 << min((target & RANK_FIELD) >> RANK_SHIFT, 31)
        mask, blocks = row(warp, self.block_mask)[lane] & 0xFFFF, warp.machine.cluster_blocks
        if mask >> blocks:
            halt(warp, self, 1 << lane, _BAD_MASK(mask=mask, blocks=blocks))
            return 0
        return mask

    def new_copy(self, warp: Warp, lane: int, rank: int) -> Task:
        """For one lane's copy to one block; null if it names an mbarrier that is not there."""
        address = 0
        if self.target_space != Space.GLOBAL:
            address = lane_word(warp, self.mbarrier, lane)
            if self.multicasts:
                paired = rank & ~1 | address >> RANK_SHIFT & 1
                address = in_block(address, paired if self.signals_pair else rank)
            if not find_mbarrier(warp, self, 1 << lane, address):
                return Task(0)
        task = new_task(warp, self, 1 << lane)
        CopyWork(task.work.address).mbarrier = address
        return task

    def begin(self, task: Task, is_write: bool) -> Access:
        mode = self.mode | Mode.WRITE if is_write else self.mode & Mode.ASYNC_PROXY
        return begin_ranges(task.warp, self, first(task.lanes), mode, task)

    def issue(self, task: Task) -> None:
        if self.target_space == Space.GLOBAL:
            add_to_group(task)
        else:
            schedule(task)


@routine
def credit(task: Task, target: int, size: int) -> None:
    """End a copy that signals an mbarrier. Its phase shows this copy, and nothing else."""
    warp, op = task.warp, task.op
    barrier = mbarrier_at(warp, CopyWork(task.work.address).mbarrier)
    if not shared_region(warp, target).block.live_warps:
        report(warp, op, task.lanes, _LANDS_AFTER_EXIT())
    elif not barrier.is_valid:
        report(warp, op, task.lanes, _BARRIER_GONE(address=barrier.place))
    events.task_ended(task, task.lanes, False, barrier)
    signal(warp, op, barrier, 0, -size, 0)


class _Bytes(CopyWork):
    target: int
    source: int
    size: int
    byte_mask: int
    values: Annotated[U32, 8]
    shadows: Annotated[U32, 8]


class BulkCopy(BulkOp):
    target: Controls
    source: Controls = ()
    source_space: Space = Space.GENERIC
    values: Data = ()  # In place of a source.
    size: Control
    alignment: int
    reduction: Reduction | None = None
    byte_mask: Controls = ()  # A bit for each byte of every 16.

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        for lane in each_lane(self.issuers(warp, lanes)):
            to, size = lane_word(warp, self.target, lane), row(warp, self.size)[lane]
            if size & self.alignment - 1:
                halt(warp, self, 1 << lane, _BAD_SIZE(size=size))
                return
            is_global = self.target_space == Space.GLOBAL
            for rank in each_lane(1 if is_global else self.receivers(warp, lane, to)):
                if not self._start(warp, lane, rank, in_block(to, rank) if self.multicasts else to):
                    stop(warp.machine, Status.STOPPED)
                    return

    def _start(self, warp: Warp, lane: int, rank: int, to: int) -> bool:
        size, start, source = row(warp, self.size)[lane], 0, Region(0)
        if len(self.source):
            start = lane_word(warp, self.source, lane)
            source = locate(warp, self, lane, start, size, self.alignment, self.source_space, False)
        target = locate(warp, self, lane, to, size, self.alignment, self.target_space, True)
        task = (
            self.new_copy(warp, lane, rank) if target and (source or len(self.values)) else Task(0)
        )
        if not task:
            return False
        work = _Bytes(task.work.address)
        work.target, work.source, work.size = to, start, size
        for word in range(len(self.values)):
            work.values[word] = row(warp, self.values[word])[lane]
            work.shadows[word] = shadow(warp, self.values[word])[lane]
        if source:
            announce_range(self.begin(task, False), source, start, size)
        access = self.begin(task, True)
        if len(self.byte_mask):
            work.byte_mask = row(warp, self.byte_mask[0])[lane] & 0xFFFF
            access.low = access.high = work.byte_mask * 0x0001_0001_0001_0001
        announce_range(access, target, to, size)
        self.issue(task)
        return True

    @routine
    def finish(self, task: Task, lanes: int) -> None:
        work, reduction = _Bytes(task.work.address), self.reduction
        to, start, size = work.target, work.source, work.size
        target = region_at(task.warp, self, to)
        source = region_at(task.warp, self, start) if len(self.source) else Region(0)
        values = source.data + start if source else work.values.address
        if to + size > target.end or (source and start + size > source.end):
            size = 0  # The kernel has freed it.
        if reduction:
            step, is_global = reduction.element_bytes, target.space == Space.GLOBAL
            for at in range(0, size, step):
                old, new = read_bits(target.data + to + at, step), read_bits(values + at, step)
                write_bits(target.data + to + at, step, reduction.result(old, new, is_global))
            reduce_unwritten(task, target, to, source, start, size)
        elif len(self.byte_mask):
            for at in range(size):
                if work.byte_mask >> (at & 15) & 1:
                    move_bytes(target.data + to + at, values + at, 1)
                    copy_unwritten(task, target, to + at, source, start + at, 1)
        else:
            move_bytes(target.data + to, values, size)
            copy_unwritten(task, target, to, source, start, size)
        for word in range(len(self.values)):
            set_unwritten_bits(target, to + 4 * word, 4, work.shadows[word])
        if self.target_space != Space.GLOBAL:
            credit(task, to, work.size)


def completion(decoder: Decoder, space: Space, index: int, mask_index: int) -> dict[str, Any]:
    """Take the modifiers that bulk copies share, and return the fields of `BulkOp`.

    The mbarrier is the operand at `index`, and the mask, if there is one, that at `mask_index`.
    """
    decoder.ignore("L2::cache_hint")
    decoder.needs(Feature.ASYNC_PROXY | Feature.MBARRIERS)
    if space == Space.GLOBAL:
        decoder.require("bulk_group")
        decoder.wait_advice = _AFTER_GROUP
        return {"target_space": space, "block_mask": decoder.row(0)}
    decoder.require("mbarrier::complete_tx::bytes")
    decoder.wait_advice = AFTER_MBARRIER
    multicasts = decoder.has("multicast::cluster")
    return {
        "target_space": Space.CLUSTER,
        "mbarrier": mbarrier_address(decoder, index, space),
        "block_mask": decoder.row(decoder.operand(mask_index) if multicasts else 0),
        "multicasts": multicasts,
        "signals_pair": decoder.take("cta_group::1", "cta_group::2") == "cta_group::2",
    }


@instruction("cp.async.bulk", "cp.reduce.async.bulk")
def _bulk_copy(decoder: Decoder) -> None:
    spaces, reduction = (decoder.space(), decoder.space()), None
    if (
        not set(spaces) <= {Space.GLOBAL, Space.SHARED, Space.CLUSTER}
        or max(spaces) == Space.GLOBAL
    ):
        decoder.refuse()
    if "reduce" in decoder.name:
        decoder.ignore("noftz")
        reduction = Reduction.of(decoder.require(*OPERATIONS), decoder.type("bsuf", (16, 32, 64)))
    decoder.needs(Feature.ASYNC_GLOBAL_READS if spaces[1] == Space.GLOBAL else Feature.NONE)
    decoder.emit(
        BulkCopy(
            **completion(decoder, spaces[0], 3, 4),
            target=decoder.generic_address(decoder.operand(0), spaces[0]).rows,
            source=decoder.generic_address(decoder.operand(1), spaces[1]).rows,
            source_space=spaces[1],
            size=decoder.row(decoder.operand(2)),
            alignment=16,
            reduction=reduction,
            byte_mask=decoder.rows(decoder.operands[-1:] if decoder.has("cp_mask") else ()),
            mode=Mode.ASYNC_PROXY | (REDUCES if reduction else Mode.READ),
        )
    )


def emit_async_store(decoder: Decoder, values: Rows, space: Space, **fields: Any) -> None:
    """Store rows at the address in operand 0."""
    target, size = decoder.generic_address(decoder.operand(0), space).rows, 4 * len(values)
    decoder.emit(
        BulkCopy(target=target, values=values, size=decoder.row(size), alignment=size, **fields)
    )


@instruction("st.async", "red.async")
def _remote_store(decoder: Decoder) -> None:
    if "release" in decoder.modifiers:  # To global memory. It is done as early as it may be.
        plain, _ = find_definition(decoder.opcode, tuple(decoder.modifiers))
        assert plain
        plain(decoder)
        return
    decoder.ignore("weak", "relaxed", "cluster")
    space, (length, kind, _) = decoder.space(), access_shape(decoder)
    if space == Space.GLOBAL or kind.bits < 32:
        decoder.refuse()
    fields = completion(decoder, space, 2, 0)
    if decoder.opcode == "red":
        fields |= {"reduction": Reduction.of(decoder.require(*OPERATIONS), kind), "mode": REDUCES}
    emit_async_store(decoder, packed_rows(decoder, 1, length, kind), space, **fields)
