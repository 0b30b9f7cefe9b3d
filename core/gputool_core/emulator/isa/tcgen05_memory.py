"""Tensor memory: its allocation, and `tcgen05.ld` and `tcgen05.st` (PTX ISA, section 9.7.16).

An address is `lane << 16 | column`. The emulator keeps a column's 128 lanes together, so 128 bytes
are what one warp can reach of a column.
"""

import re

import numpy as np
from numpy.typing import NDArray

from gputool_core.emulator.ir.operands import Control, Data, Result, Results, Value
from gputool_core.emulator.ir.ops import Mode, Op, Space, Trait
from gputool_core.emulator.ir.program import Feature
from gputool_core.emulator.isa.decoder import B16, B32, Decoder
from gputool_core.emulator.isa.families import instruction
from gputool_core.emulator.isa.fragments import tensor_memory_layout
from gputool_core.emulator.isa.memory_ops import emit_access
from gputool_core.emulator.isa.mma import is_whole_warp
from gputool_core.emulator.isa.moves import pack, unpack
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.accesses import announce_range, begin_ranges
from gputool_core.emulator.machine.clusters import TENSOR_COLUMN_BYTES
from gputool_core.emulator.machine.clusters import TENSOR_COLUMNS as COLUMNS
from gputool_core.emulator.machine.divergence import retry_later, wake_cluster
from gputool_core.emulator.machine.faults import Cause, halt
from gputool_core.emulator.machine.progress import note_progress
from gputool_core.emulator.machine.registers import row, set_shadow, shadow
from gputool_core.emulator.machine.state import Block, Effect, Task, Warp
from gputool_core.emulator.native.lanes import ALL, fill, first
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import U32
from gputool_core.emulator.native.system import fill_bytes, on_stack
from gputool_core.ptx.operands import Address

_SHAPES = ("32x32b", "16x64b", "16x128b", "16x256b", "16x32bx2")
UNCONFIRMED_LAYOUT = "tensor memory's layouts, which are CUTLASS's"
_FEATURES = Feature.TENSOR_MEMORY | Feature.TENSOR_CORE_TASKS

_BAD_COLUMNS = Cause(
    "tensor-memory", "{op} names {count} columns", "use a power of two from 32 to 512"
)
_NO_PERMIT = Cause(
    "tensor-memory", "{op} follows tcgen05.relinquish_alloc_permit", "allocate first"
)
_NOT_AN_ALLOCATION = Cause(
    "tensor-memory", "{op} frees {count} columns at {start:#x}, which is no allocation"
)
_NOT_ALLOCATED = Cause(
    "tensor-memory",
    "{op} reaches columns {first} to {last} of tensor memory, which are not all allocated",
)
_CROSSES_LANES = Cause(
    "tensor-memory",
    "{op} starts at lane {lane} of tensor memory, and so leaves the 32 that its warp can reach",
    "start at a multiple of 32, or of 16 for a shape of 16 lanes",
)


def cell(block: Block, lane: int, column: int) -> int:
    return block.tensor_memory.start + column * TENSOR_COLUMN_BYTES + 4 * lane


@routine
def is_allocated(warp: Warp, op: Op, lane: int, block: Block, column: int, count: int) -> bool:
    """Whether the block has these columns. If not, the run stops."""
    end = column
    for place in range(COLUMNS // 32):
        if 32 * place <= end and block.columns[place]:
            end = max(end, 32 * place + block.columns[place])
    if end < column + count:
        halt(warp, op, 1 << lane, _NOT_ALLOCATED(first=column, last=column + count - 1))
    return end >= column + count


class AllocateColumns(Effect):
    """Each block of a pair allocates for itself, and so both get the same columns."""

    traits: Trait = Trait.NEEDS_WARP
    start: Result
    count: Control
    is_paired: bool

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        block, count, start = warp.block, row(warp, self.count)[first(lanes)], 0
        if count & count - 1 or not 32 <= count <= COLUMNS or block.gave_up_permit:
            halt(
                warp,
                self,
                lanes,
                _NO_PERMIT() if block.gave_up_permit else _BAD_COLUMNS(count=count),
            )
            return
        for place in range(COLUMNS // 32):
            if block.columns[place] and 32 * place < start + count:
                start = max(start, 32 * place + block.columns[place] + count - 1 & -count)
        if start + count > COLUMNS:
            retry_later(warp, self, lanes)
            return
        block.columns[start // 32] = count
        region, address = block.tensor_memory, cell(block, 0, start)
        fill_bytes(region.data + address, 0, count * TENSOR_COLUMN_BYTES)
        fill_bytes(region.shadow + address, 0xFF, count * TENSOR_COLUMN_BYTES)
        events.memory_renewed(region, address, count * TENSOR_COLUMN_BYTES)
        events.columns_allocated(warp, self, count, self.is_paired)
        fill(row(warp, self.start), lanes, start)


class FreeColumns(Effect):
    traits: Trait = Trait.NEEDS_WARP
    start: Control
    count: Control
    is_paired: bool

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        block, lane = warp.block, first(lanes)
        start, count = row(warp, self.start)[lane], row(warp, self.count)[lane]
        if start & 31 or start >= COLUMNS or not count or block.columns[start // 32] != count:
            halt(warp, self, lanes, _NOT_AN_ALLOCATION(start=start, count=count))
            return
        events.warp_converged(warp, True)
        access = begin_ranges(warp, self, lane, Mode.WRITE | Mode.COLLECTIVE | Mode.FREES, Task(0))
        announce_range(
            access, block.tensor_memory, cell(block, 0, start), count * TENSOR_COLUMN_BYTES
        )
        events.columns_freed(warp, self, self.is_paired)
        block.columns[start // 32] = 0
        wake_cluster(warp.cluster)


class GiveUpPermit(Effect):
    traits: Trait = Trait.NEEDS_WARP

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        warp.block.gave_up_permit = True


def cta_group(decoder: Decoder) -> int:
    decoder.needs(_FEATURES | Feature.ASYNC_PROXY | Feature.MBARRIERS)
    return int(decoder.require("cta_group::1", "cta_group::2")[-1])


@instruction("tcgen05.alloc", "tcgen05.dealloc", "tcgen05.relinquish_alloc_permit")
def _manage(decoder: Decoder) -> None:
    is_paired = cta_group(decoder) == 2
    decoder.ignore("sync", "aligned", "b32")
    if decoder.name == "tcgen05.alloc":
        (start,), count = decoder.temporary().rows, decoder.row(decoder.operand(1))
        decoder.emit(AllocateColumns(start=start, count=count, is_paired=is_paired))
        place = decoder.place(decoder.operand(0), decoder.space())
        emit_access(decoder, (start,), place.reference(4, Mode.WRITE | Mode.COLLECTIVE))
    elif decoder.name == "tcgen05.dealloc":
        start, count = decoder.rows(map(decoder.operand, (0, 1)))
        decoder.emit(FreeColumns(start=start, count=count, is_paired=is_paired))
    else:
        decoder.emit(GiveUpPermit())


class MoveCells(Effect):
    """It is done at once. `checks.tensor_memory` looks after the wait that should follow."""

    traits: Trait = Trait.NEEDS_WARP
    loaded: Results
    stored: Data
    address: Control
    offsets: NDArray[np.uint32]  # Of each cell, by register and thread.
    columns: tuple[int, ...]  # Those that it uses.
    lane_count: int

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        block, address, columns = warp.block, row(warp, self.address)[0], self.columns
        # Hardware takes the lane modulo 32, within the warp's own quarter.
        lane, column, region = address >> 16 & 31, address & 0xFFFF, block.tensor_memory
        if not is_whole_warp(warp, self, lanes):
            return
        if lane + self.lane_count > 32:
            halt(warp, self, lanes, _CROSSES_LANES(lane=address >> 16))
            return
        if not is_allocated(warp, self, 0, block, column, columns[len(columns) - 1] + 1):
            return
        start = cell(block, 32 * (warp.index & 3) + lane, column)
        mode = Mode.COLLECTIVE | Mode.WRITE if len(self.stored) else Mode.COLLECTIVE
        access = begin_ranges(warp, self, 0, mode, Task(0))
        for used in columns:
            announce_range(access, region, start + used * TENSOR_COLUMN_BYTES, 4 * self.lane_count)
        data, shadows = region.data + start, region.shadow + start
        for word in range(len(self.stored)):
            values, bits = row(warp, self.stored[word]), shadow(warp, self.stored[word])
            for thread in range(32):
                at = self.offsets[32 * word + thread]
                U32(data + at)[0], U32(shadows + at)[0] = values[thread], bits[thread]
            note_progress(warp.machine)
        bits = on_stack(U32, 16)
        for word in range(len(self.loaded)):
            values = row(warp, self.loaded[word])
            for thread in range(32):
                at = self.offsets[32 * word + thread]
                values[thread], bits[thread] = U32(data + at)[0], U32(shadows + at)[0]
            set_shadow(warp, self.loaded[word], ALL, bits, self.index, True)


def tensor_address(decoder: Decoder, index: int) -> int:
    if not isinstance(operand := decoder.operand(index), Address):
        decoder.refuse("an operand must be an address in brackets")
    rows, offset, _ = decoder.place(operand, Space.GENERIC)
    return decoder.add(Value(rows[:1], B32), offset).rows[0]


@instruction("tcgen05.ld", "tcgen05.st")
def _move(decoder: Decoder) -> None:
    decoder.ignore("sync", "aligned", "b32")
    decoder.needs(_FEATURES)
    decoder.unconfirmed.append(UNCONFIRMED_LAYOUT)
    if decoder.has("red"):
        decoder.refuse("its .red is not emulated")
    is_store, shape = decoder.name == "tcgen05.st", decoder.require(*_SHAPES)
    counts = filter(re.compile("x[1-9][0-9]{0,2}").fullmatch, decoder.modifiers)
    repeats = int(decoder.require(*counts)[1:])
    is_packed = bool(decoder.take("pack::16b", "unpack::16b"))
    lanes, columns = (part[..., 0] for part in tensor_memory_layout(shape, repeats))
    items = decoder.items((decoder.operands or decoder.refuse())[-1 if is_store else 0], len(lanes))
    rows = registers = decoder.rows(items) if is_store else decoder.result_rows(items)
    if is_packed:  # Each half of a register has a column to itself.
        columns = 2 * columns.repeat(2, 0) + np.arange(2 * len(lanes))[:, None] % 2
        lanes = lanes.repeat(2, 0)
        rows = tuple(decoder.temporary().rows[0] for _ in lanes)
    if shape == "16x32bx2":
        columns = columns + np.arange(32) // 16 * (decoder.number(1 if is_store else 2) % 2**16)
    pairs = [
        (Value((register,), B32), [Value((half,), B16) for half in rows[2 * n :][:2]])
        for n, register in enumerate(registers)
    ]
    for whole, halves in pairs if is_packed and is_store else ():
        unpack(decoder, halves, whole)
    decoder.emit(
        MoveCells(
            loaded=() if is_store else rows,
            stored=rows if is_store else (),
            address=tensor_address(decoder, not is_store),
            offsets=(columns * TENSOR_COLUMN_BYTES + 4 * lanes).ravel().astype(np.uint32),
            columns=tuple(np.unique(columns).tolist()),
            lane_count=int(lanes.max()) + 1,
        )
    )
    for whole, halves in pairs if is_packed and not is_store else ():
        pack(decoder, whole, halves)


class WaitForCells(Effect):
    traits: Trait = Trait.NEEDS_WARP
    mode: Mode

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        events.tensor_memory_waited(warp, self.mode)
        events.warp_converged(warp, True)


@instruction("tcgen05.wait::ld", "tcgen05.wait::st")
def _wait(decoder: Decoder) -> None:
    decoder.ignore("sync", "aligned")
    decoder.emit(WaitForCells(mode=Mode.WRITE if decoder.name.endswith("st") else Mode.READ))
