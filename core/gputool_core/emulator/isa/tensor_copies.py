"""`cp.async.bulk.tensor` and its reductions, on the walk and the copies of the `tma` package.

Python decodes each tensor map once, and explains a copy that the walk refuses.
"""

from typing import Annotated

from gputool_core.emulator.ir.operands import Controls
from gputool_core.emulator.ir.ops import Mode, Space
from gputool_core.emulator.ir.program import Feature
from gputool_core.emulator.isa.bulk_copies import REDUCES, BulkOp, CopyWork, completion, credit
from gputool_core.emulator.isa.decoder import B16, S32, Decoder
from gputool_core.emulator.isa.families import instruction
from gputool_core.emulator.isa.tensor_map_plans import (
    CopyForm,
    MapSlot,
    broken_rules,
    plan_copies,
    why_unsupported,
)
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.accesses import announce_range
from gputool_core.emulator.machine.addresses import RANK_SHIFT, SHARED_BASE, in_block, shared_offset
from gputool_core.emulator.machine.arena import stop
from gputool_core.emulator.machine.divergence import ask_python
from gputool_core.emulator.machine.faults import Cause, halt, unsupported
from gputool_core.emulator.machine.lines import add_chunk, announce_chunks
from gputool_core.emulator.machine.observers import State
from gputool_core.emulator.machine.regions import locate, region_at, shared_region
from gputool_core.emulator.machine.registers import lane_word, row
from gputool_core.emulator.machine.shadows import mark_written
from gputool_core.emulator.machine.state import Machine, Region, Request, Status, Task, Warp
from gputool_core.emulator.machine.unwritten import copy_unwritten, reduce_unwritten
from gputool_core.emulator.machine.wording import Case
from gputool_core.emulator.native.lanes import each_lane, first
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64
from gputool_core.emulator.native.system import bytes_differ, fill_bytes, mixed, move_bytes
from gputool_core.ptx.operands import Address
from gputool_core.tensormap.findings import Finding
from gputool_core.tma import plan as at
from gputool_core.tma import walk
from gputool_core.tma.load_kernels import load_tile
from gputool_core.tma.reductions import OPERATIONS
from gputool_core.tma.store_kernels import store_row, stored_width

# The mode of the maps that each mode of the instruction takes.
_MAP_MODES = {
    "im2col": "im2col",
    "im2col_no_offs": "im2col",
    "im2col::w": "im2col_wide",
    "im2col::w::128": "im2col_wide128",
}
_SLOTS = 256
_MAP_BYTES, _MAP_ALIGNMENT = 128, 64
_ENDLESS = 2**62  # Bounds are checked here, for the bytes that a copy really touches.


def _form(case: Case) -> CopyForm:
    op = case.wording.program.ops[case.op]
    assert isinstance(op, TensorCopy)
    return op.form


def _broken_rules(case: Case) -> list[Finding]:
    return broken_rules(MapSlot(case["slot"]), _form(case), case.wording.device)


def _fault(case: Case) -> str:
    rule = _broken_rules(case)[0]
    return f"{case.wording.mnemonic(case.op)} faults: {rule.message} [{rule.rule}]"


def _not_emulated(case: Case) -> str:
    reason = why_unsupported(MapSlot(case["slot"]), _form(case)) or "its copy is not emulated"
    return f"{case.wording.mnemonic(case.op)} cannot be run: {reason}"


_NOT_EMULATED = unsupported(_not_emulated, values=["slot"])
_REFUSED: Cause = Cause(
    "tma-fault",
    _fault,
    lambda case: _broken_rules(case)[0].fix or "",
    values=["slot"],
    review=lambda case: _REFUSED if _broken_rules(case) else _NOT_EMULATED,
)


class _Maps(State, on=Machine):
    slots: Annotated[MapSlot, _SLOTS]


class _Tile(CopyWork):
    shared: int
    tensor: int
    plan: I64
    number_kind: int
    operands: Annotated[I64, at.OPERAND_WORDS]


class TensorCopy(BulkOp):
    form: CopyForm
    operation: int  # Of a reduction.
    tensor_map: Controls
    shared: Controls
    coordinates: Controls
    operand_words: tuple[int, ...]  # Where `tma.plan` wants each coordinate.

    def serve(self, request: Request) -> None:
        tensor_map, notes = plan_copies(MapSlot(request.argument), self.form, request.device)
        request.kept.append(tensor_map)
        request.unconfirmed.update(notes)

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        rest = self.issuers(warp, lanes)
        for lane in each_lane(rest):
            address = lane_word(warp, self.tensor_map, lane)
            region = locate(
                warp, self, lane, address, _MAP_BYTES, _MAP_ALIGNMENT, Space.GLOBAL, False
            )
            if not region:
                stop(warp.machine, Status.STOPPED)
                return
            words = I64(region.data + address)
            slot = self._slot_for(warp.machine, words)
            self._read_operands(warp, lane, slot.operands)
            if slot.op != self.index + 1 or bytes_differ(slot.words.address, words.address, 64):
                move_bytes(slot.words, words, 64)
                slot.op = self.index + 1
                ask_python(warp, self, rest >> lane << lane, slot.address)
                return
            if not self._is_legal(slot):
                halt(warp, self, 1 << lane, _REFUSED(slot=slot.address))
                return
            events.tensor_map_used(warp, self, lane, region, address)
            for rank in each_lane(self.receivers(warp, lane, lane_word(warp, self.shared, lane))):
                if not _issue(self, warp, lane, slot, rank, region):
                    stop(warp.machine, Status.STOPPED)
                    return

    def _slot_for(self, machine: Machine, words: I64) -> MapSlot:
        digest = self.index
        for index in range(8):
            digest = mixed(digest, words[index])
        return _Maps.of(machine).slots[digest >> 40 & _SLOTS - 1]

    def _read_operands(self, warp: Warp, lane: int, operands: I64) -> None:
        fill_bytes(operands, 0, 8 * at.OPERAND_WORDS)
        operands[at.SMEM_ADDRESS] = shared_offset(lane_word(warp, self.shared, lane))
        for index in range(len(self.coordinates)):
            value = row(warp, self.coordinates[index])[lane]
            operands[self.operand_words[index]] = (value ^ 1 << 31) - (1 << 31)

    def _is_legal(self, slot: MapSlot) -> bool:
        if not slot.plan:
            return False
        if self.target_space == Space.GLOBAL:
            return walk.is_legal_store(I64(slot.plan), slot.operands, _ENDLESS, _ENDLESS)
        return walk.is_legal_load(I64(slot.plan), slot.operands, _ENDLESS, _ENDLESS)

    @routine
    def finish(self, task: Task, lanes: int) -> None:
        if _visit_rows(self, task, False) and self.target_space != Space.GLOBAL:
            credit(task, _Tile(task.work.address).shared, _load(self, task))


@routine
def _load(op: TensorCopy, task: Task) -> int:
    tile, warp = _Tile(task.work.address), task.warp
    tensor = region_at(warp, op, tile.tensor).data + tile.tensor
    shared = shared_region(warp, tile.shared).data + tile.shared - tile.operands[at.SMEM_ADDRESS]
    return load_tile(tile.plan, tile.operands, tensor, shared, 0)


@routine
def _issue(op: TensorCopy, warp: Warp, lane: int, slot: MapSlot, rank: int, home: Region) -> bool:
    """`home` is where the map lies."""
    plan, is_store = I64(slot.plan), op.target_space == Space.GLOBAL
    to = lane_word(warp, op.shared, lane)
    to = in_block(to, rank) if op.multicasts else to
    size = walk.row_count(plan, slot.operands) * plan[at.PITCH]
    if not locate(warp, op, lane, to, size, 1, Space.CLUSTER, not is_store):
        return False
    task = op.new_copy(warp, lane, rank)
    if not task:
        return False
    tile = _Tile(task.work.address)
    tile.shared, tile.tensor, tile.plan, tile.number_kind = (
        to,
        slot.words[0],
        plan,
        slot.number_kind,
    )
    move_bytes(tile.operands, slot.operands, 8 * at.OPERAND_WORDS)
    if not home.is_constant:  # A copy may read its map until it is done.
        access = op.begin(task, False)
        access.mode = Mode.READ
        announce_range(access, home, lane_word(warp, op.tensor_map, lane), _MAP_BYTES)
    op.begin(task, is_store)
    is_within = _visit_rows(op, task, True)
    access = op.begin(task, not is_store)
    access.swizzle = slot.swizzle
    announce_chunks(access, to - SHARED_BASE >> RANK_SHIFT)
    if is_within:
        op.issue(task)
    return is_within


@routine
def _visit_rows(op: TensorCopy, task: Task, is_issue: bool) -> bool:
    """Announce each row at the issue. As the copy lands, follow its unwritten bits, or store it."""
    tile, is_store = _Tile(task.work.address), op.target_space == Space.GLOBAL
    plan, operands = tile.plan, tile.operands
    column = walk.column_bytes(plan, operands[at.COORDS])
    begin, width = max(-column, 0), min(plan[at.TENSOR_ROW_BYTES] - column, plan[at.ROW_BYTES])
    if is_store:
        width = stored_width(plan, column)
    first_row, cursor = 0, walk.first_cursor(plan, operands)
    while first_row < walk.row_count(plan, operands):
        length, offset, cursor = walk.next_run(plan, operands, cursor, first_row)
        end = 0 if offset == walk.OUTSIDE else width
        for index in range(length):
            to = tile.shared + (first_row + index) * plan[at.PITCH]
            address = tile.tensor + offset + index * plan[at.STRIDES] * plan[at.STEPS] + column
            tensor = Region(0)
            if begin < end:
                lane, start = first(task.lanes), address + begin
                tensor = locate(task.warp, op, lane, start, end - begin, 1, Space.GLOBAL, is_store)
                if not tensor:
                    return False
            if is_issue:
                _announce_row(task, tensor, to, address, begin, end, is_store)
            else:
                _land_row(op, task, tensor, to, address, begin, end)
        first_row += length
    return True


def _shared_width(plan: I64) -> int:
    width = plan[at.ROW_BYTES]
    return width * 8 // plan[at.ELEMENT_BITS] if plan[at.IS_PADDED] else width


def _chunk_at(plan: I64, address: int) -> int:
    return (address ^ walk.swizzle_mask(plan[at.MASKS], address)) & -16


def _announce_row(
    task: Task, tensor: Region, to: int, address: int, begin: int, end: int, is_store: bool
) -> None:
    """It lies at `to` in shared memory, and its bytes from `begin` to `end` at `address`."""
    plan = _Tile(task.work.address).plan
    if tensor:
        announce_range(task.machine.access, tensor, address + begin, end - begin)
    for byte in range(0, _shared_width(plan), 16):
        if begin <= byte < end or not is_store or plan[at.IS_PADDED]:
            add_chunk(task.machine, _chunk_at(plan, to + byte))


def _land_row(
    op: TensorCopy, task: Task, tensor: Region, to: int, address: int, begin: int, end: int
) -> None:
    tile, shared = _Tile(task.work.address), shared_region(task.warp, to)
    plan, is_store = tile.plan, op.target_space == Space.GLOBAL
    if is_store and tensor:
        base, place = shared.data + to - shared_offset(to), shared_offset(to)
        store_row(plan, tensor.data + address, base, place, end, op.operation, tile.number_kind)
        if plan[at.IS_PADDED]:
            mark_written(tensor, address, end)
    if not shared.unwritten and not (tensor and tensor.unwritten):
        return
    for byte in range(0, _shared_width(plan), 16):
        chunk = _chunk_at(plan, to + byte)
        inside = min(end - byte, 16) if begin <= byte < end and not plan[at.IS_PADDED] else 0
        if not is_store:
            mark_written(shared, chunk, 16)
            if inside and tensor.unwritten:
                copy_unwritten(task, shared, chunk, tensor, address + byte, inside)
        elif inside and op.operation:
            reduce_unwritten(task, tensor, address + byte, shared, chunk, inside)
        elif inside:
            copy_unwritten(task, tensor, address + byte, shared, chunk, inside)


@instruction("cp.async.bulk.tensor", "cp.reduce.async.bulk.tensor")
def _tensor_copy(decoder: Decoder) -> None:
    rank = int(decoder.require("1d", "2d", "3d", "4d", "5d")[0])
    target, source = decoder.space(), decoder.space()
    is_store = (target, source) == (Space.GLOBAL, Space.SHARED)
    if not is_store and (source != Space.GLOBAL or target not in (Space.SHARED, Space.CLUSTER)):
        decoder.refuse()
    mode = decoder.take("tile", "tile::gather4", "tile::scatter4", *_MAP_MODES) or ""
    is_wide, has_rows = mode.startswith("im2col::w"), mode.startswith("tile::")
    has_offsets = mode == "im2col" or is_wide
    if is_wide and is_store:
        decoder.refuse()
    reduction = decoder.require(*OPERATIONS) if "reduce" in decoder.name else None
    fields, tensor = completion(decoder, target, 2, 3 + has_offsets), decoder.operand(not is_store)
    if not isinstance(tensor, Address) or len(tensor.rest) != 1 or (has_offsets and rank < 3):
        decoder.refuse()
    coordinates = decoder.rows(decoder.items(tensor.rest[0], 5 if has_rows else rank), S32)
    words = [*range(at.COORDS, at.COORDS + rank)]
    if has_rows:
        words = [at.COORDS, *range(at.GATHER_ROWS, at.GATHERS), at.GATHERS]
        coordinates += decoder.constant(1).rows
    places = [at.HALO, at.OFFSETS] if is_wide else range(at.OFFSETS, at.OFFSETS + rank - 2)
    offsets = decoder.items(decoder.operand(3), len(places)) if has_offsets else ()
    for place, item in zip(places, offsets, strict=False):
        words.append(place)
        coordinates += decoder.derive("widen", lambda a: a, S32, decoder.source(item, B16)).rows
    decoder.needs(Feature.NONE if is_store else Feature.ASYNC_GLOBAL_READS)
    decoder.emit(
        TensorCopy(
            **fields,
            form=CopyForm(rank, _MAP_MODES.get(mode, "tiled"), is_store, reduction),
            operation=OPERATIONS.get(reduction or "", 0),
            tensor_map=decoder.generic_address(tensor, Space.GLOBAL).rows,
            shared=decoder.generic_address(decoder.operand(is_store), Space.CLUSTER).rows,
            coordinates=coordinates,
            operand_words=tuple(words),
            mode=Mode.ASYNC_PROXY | (REDUCES if reduction else Mode.READ),
        )
    )
