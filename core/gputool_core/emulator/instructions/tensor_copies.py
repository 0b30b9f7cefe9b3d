"""`cp.async.bulk.tensor` and its reductions, on the walk and the copies of the `tma` package.

Python decodes each tensor map once, and explains a copy that the walk refuses.
"""

import numpy as np

from gputool_core.emulator.instructions.bulk_copies import (
    FIRST_CONTROL,
    FIRST_WORD,
    MULTICASTS,
    completion,
    credit,
    distinct_lanes,
    in_block,
    issue,
    new_copy,
    receivers,
    stamp_copy,
)
from gputool_core.emulator.native.lanes import count, each_lane, first
from gputool_core.emulator.native.routines import entry_point, helper, routine
from gputool_core.emulator.native.structs import I64
from gputool_core.emulator.program.decoder import B16, S32, Decoder, instruction
from gputool_core.emulator.runtime.divergence import jump
from gputool_core.emulator.runtime.findings import cause, halt
from gputool_core.emulator.runtime.memory import lane_word, locate, region_at
from gputool_core.emulator.runtime.ranges import add_marked, add_range, copy_shadow, mark_shared
from gputool_core.emulator.runtime.rows import control
from gputool_core.emulator.runtime.state import (
    ASYNC_PROXY,
    CLUSTER,
    GLOBAL,
    NEEDS_MAP,
    RANK_SHIFT,
    SHARED,
    SHARED_BASE,
    STOPPED,
    MapSlot,
    Op,
    Region,
    Task,
    Warp,
)
from gputool_core.jit.intrinsics import copy, words_at, wrapping_mul
from gputool_core.ptx.operands import Address
from gputool_core.tma import plan as at
from gputool_core.tma import walk
from gputool_core.tma.load_kernels import load_tile
from gputool_core.tma.reductions import OPERATIONS
from gputool_core.tma.store_kernels import store_row, stored_width

MAP_SLOTS = 1024
# In a task's words. Its operands are as `tma.plan` lays them out.
_SHARED, _PLAN, _TENSOR, _KIND, _OPERANDS = range(FIRST_WORD, FIRST_WORD + 5)
_MAP, _PLACE, _COORDINATES = range(FIRST_CONTROL, FIRST_CONTROL + 6, 2)  # Controls.
_ENDLESS = 2**62  # Bounds are checked here, for the bytes that a copy really touches.
_MIX = 0x2545F4914F6CDD1D

REFUSED = cause("tma-fault", "{op} faults: {0:refusal}", "{0:remedy}")


@routine
def _find_slot(warp: Warp, op: Op, lane: int, words: I64) -> MapSlot:
    """Return what Python has made of a map for this op, or ask for it and return null."""
    machine, digest, is_known = warp.machine, op.index, True
    for index in range(8):
        digest = wrapping_mul(digest ^ words[index], _MIX)
    slot = machine.maps[digest >> 40 & MAP_SLOTS - 1]
    for index in range(8):
        is_known &= slot.words[index] == words[index]
    if is_known and slot.op.address == op.address:
        return slot
    copy(slot.words, words, 64)
    slot.op, machine.wanted_map, machine.status = op, slot, NEEDS_MAP
    return MapSlot(0)


@helper
def _read_operands(warp: Warp, op: Op, lane: int, operands: I64) -> None:
    """The op's table has, for each further control, the word of the operands that it is."""
    for word in range(at.OPERAND_WORDS):
        operands[word] = 0
    operands[at.SMEM_ADDRESS] = lane_word(warp, op, _PLACE, lane) & (1 << RANK_SHIFT) - 1
    for index in range(op.controls - _COORDINATES):
        value = control(warp, op, _COORDINATES + index)[lane]
        operands[op.table[index]] = (value ^ 1 << 31) - (1 << 31)


@helper
def _shared_width(plan: I64) -> int:
    width = plan[at.ROW_BYTES]
    return width * 8 // plan[at.ELEMENT_BITS] if plan[at.IS_PADDED] else width


@routine
def _visit_row(task: Task, to: int, address: int, begin: int, end: int, is_issue: bool) -> bool:
    """Check one row at its issue, or follow its unwritten bits as it lands.

    It lies at `to` in shared memory, and its bytes from `begin` to `end` at `address` in global.
    """
    warp, op, plan = task.warp, task.op, words_at(task.words[_PLAN])
    is_store, shared, tensor = op.space == GLOBAL, region_at(warp, to), Region(0)
    if begin < end:
        size = begin - end if is_store else end - begin
        tensor = locate(warp, op, first(task.lanes), address + begin, size, 1, GLOBAL)
        if not tensor:
            return False
        if is_issue:
            add_range(warp, tensor, address + begin, end - begin)
        elif is_store:
            base = shared.data + to - (to & (1 << RANK_SHIFT) - 1)
            offset, kind = to & (1 << RANK_SHIFT) - 1, task.words[_KIND]
            store_row(plan, tensor.data + address, base, offset, end, op.mode, kind)
    for byte in range(0, _shared_width(I64(task.words[_PLAN])), 16):
        chunk = (to + byte ^ walk.swizzle_mask(plan[at.MASKS], to + byte)) & -16
        inside = min(end - byte, 16) if begin <= byte < end and not plan[at.IS_PADDED] else 0
        if is_issue:
            if inside or not is_store or plan[at.IS_PADDED]:
                mark_shared(warp.machine, chunk, 16)
        elif is_store:
            copy_shadow(task, tensor if tensor else shared, address + byte, shared, chunk, inside)
        else:
            copy_shadow(task, shared, chunk, tensor, address + byte, inside)
            copy_shadow(task, shared, chunk + inside, Region(0), 0, 16 - inside)
    return True


@routine
def _visit_rows(task: Task, is_issue: bool) -> bool:
    plan, operands = words_at(task.words[_PLAN]), words_at(task.words.address + 8 * _OPERANDS)
    column = walk.column_bytes(plan, operands[at.COORDS])
    end = min(plan[at.TENSOR_ROW_BYTES] - column, plan[at.ROW_BYTES])
    if task.op.space == GLOBAL:
        end = stored_width(plan, column)
    row, cursor = walk.ZERO, walk.first_cursor(plan, operands)
    while row < walk.row_count(plan, operands):
        length, offset, cursor = walk.next_run(plan, operands, cursor, row)
        for index in range(length):
            to = task.words[_SHARED] + (row + index) * plan[at.PITCH]
            address = task.words[_TENSOR] + offset + index * plan[at.STRIDES] * plan[at.STEPS]
            last = 0 if offset == walk.OUTSIDE else end
            if not _visit_row(task, to, address + column, max(-column, 0), last, is_issue):
                return False
        row += length
    return True


@routine
def _issue_to(warp: Warp, op: Op, lane: int, slot: MapSlot, rank: int) -> bool:
    plan, is_store = words_at(slot.plan), op.space == GLOBAL
    to = lane_word(warp, op, _PLACE, lane)
    to = in_block(to, rank) if op.target & MULTICASTS else to
    size = walk.row_count(plan, words_at(slot.operands.address)) * plan[at.PITCH]
    if not locate(warp, op, lane, to, size if is_store else -size, 1, CLUSTER):
        return False
    task = new_copy(warp, op, lane, rank)
    if not task:
        return False
    task.words[_SHARED], task.words[_PLAN] = to, slot.plan
    task.words[_TENSOR], task.words[_KIND] = slot.words[0], slot.kind
    copy(task.words.address + 8 * _OPERANDS, slot.operands, 8 * at.OPERAND_WORDS)
    stamp_copy(task, is_store)
    is_within = _visit_rows(task, True)
    stamp_copy(task, not is_store)
    warp.machine.stamp.swizzle = slot.swizzle
    add_marked(warp, to - SHARED_BASE >> RANK_SHIFT)
    if is_within:
        issue(task)
    return is_within


@routine
def _start(warp: Warp, op: Op, lanes: int) -> None:
    machine, rest = warp.machine, distinct_lanes(warp, op, lanes)
    for lane in each_lane(rest):
        address = lane_word(warp, op, _MAP, lane)
        region = locate(warp, op, lane, address, 128, 64, GLOBAL)
        if not region:
            machine.status = STOPPED
            return
        slot = _find_slot(warp, op, lane, I64(region.data + address))
        _read_operands(warp, op, lane, (slot if slot else machine.wanted_map).operands)
        if not slot:
            jump(warp, rest >> lane << lane, op.index)
            op.executed -= count(rest >> lane << lane)
            return
        is_legal = False
        if slot.plan:
            plan, operands = words_at(slot.plan), words_at(slot.operands.address)
            if op.space == GLOBAL:
                is_legal = walk.is_legal_store(plan, operands, _ENDLESS, _ENDLESS)
            else:
                is_legal = walk.is_legal_load(plan, operands, _ENDLESS, _ENDLESS)
        if not is_legal:
            halt(warp, op, 1 << lane, REFUSED, slot.address, 0)
            return
        for rank in each_lane(receivers(warp, op, lane, lane_word(warp, op, _PLACE, lane))):
            if not _issue_to(warp, op, lane, slot, rank):
                machine.status = STOPPED
                return


@routine
def _land(task: Task, lanes: int) -> None:
    if _visit_rows(task, False) and task.op.space != GLOBAL:
        to, start = task.words[_SHARED], task.words[_TENSOR]
        plan, operands = words_at(task.words[_PLAN]), words_at(task.words.address + 8 * _OPERANDS)
        tensor, shared = (
            region_at(task.warp, start).data + start,
            region_at(task.warp, to).data + to,
        )
        credit(
            task,
            to,
            load_tile(plan, operands, tensor, shared - operands[at.SMEM_ADDRESS], walk.ZERO),
        )


@instruction("cp.async.bulk.tensor", "cp.reduce.async.bulk.tensor")
def _tensor_copy(decoder: Decoder) -> None:
    rank = int(decoder.require("1d", "2d", "3d", "4d", "5d")[0])
    spaces = decoder.space(), decoder.space()
    if spaces not in ((GLOBAL, SHARED), (SHARED, GLOBAL), (CLUSTER, GLOBAL)):
        decoder.refuse()
    is_store = spaces[0] == GLOBAL
    mode = decoder.take("tile", "im2col", "im2col_no_offs", "tile::gather4", "tile::scatter4")
    has_offsets, has_rows = mode == "im2col", (mode or "").startswith("tile::")
    reduction = OPERATIONS[decoder.require(*OPERATIONS)] if "reduce" in decoder.name else 0
    controls, flags = completion(decoder, spaces[0], 2, 3 + has_offsets)
    tensor = decoder.operand(not is_store)
    if not isinstance(tensor, Address) or len(tensor.rest) != 1 or (has_offsets and rank < 3):
        decoder.refuse()
    controls += decoder.generic_address(tensor, GLOBAL).rows
    controls += decoder.generic_address(decoder.operand(is_store), CLUSTER).rows
    controls += decoder.rows(decoder.items(tensor.rest[0], 5 if has_rows else rank), S32)
    words = [*range(at.COORDS, at.COORDS + rank)]
    if has_rows:
        words = [at.COORDS, *range(at.GATHER_ROWS, at.GATHERS), at.GATHERS]
        controls += decoder.constant(1).rows
    for index, item in enumerate(
        decoder.items(decoder.operand(3), rank - 2) if has_offsets else ()
    ):
        words.append(at.OFFSETS + index)
        controls += decoder.derive(
            "widen", lambda value: value, S32, decoder.source(item, B16)
        ).rows
    decoder.emit(
        _start,
        controls=controls,
        table=np.array(words, np.int64),
        space=GLOBAL if is_store else CLUSTER,
        size=rank,
        offset=(mode or "").startswith("im2col"),
        mode=reduction,
        target=flags,
        access=ASYNC_PROXY,
        follow_up=entry_point(_land),
    )
