"""Tensor memory: its allocation, and `tcgen05.ld` and `tcgen05.st` (PTX ISA, section 9.7.16).

An address is `lane << 16 | column`. The emulator keeps a column's 128 lanes together, so one line
of the race check is what one warp can reach of a column.
"""

import re

import numpy as np

from gputool_core.emulator.instructions.loads_and_stores import emit_access
from gputool_core.emulator.instructions.mma import PARTIAL_WARP
from gputool_core.emulator.instructions.moves import do_nothing, pack, unpack
from gputool_core.emulator.native.lanes import ALL, each_lane, fill, fill_bytes, first, nonzero
from gputool_core.emulator.native.routines import helper, routine
from gputool_core.emulator.native.structs import U32
from gputool_core.emulator.program.decoder import B16, B32, Decoder, instruction
from gputool_core.emulator.program.fragments import tensor_memory_layout
from gputool_core.emulator.program.handlers import Value
from gputool_core.emulator.runtime.divergence import retry_later, wake_cluster
from gputool_core.emulator.runtime.findings import cause, halt
from gputool_core.emulator.runtime.races import clear_line
from gputool_core.emulator.runtime.ranges import add_range, stamp
from gputool_core.emulator.runtime.rows import control, operand, set_origin, shadow
from gputool_core.emulator.runtime.state import (
    COLLECTIVE,
    GENERIC,
    NEEDS_WARP,
    WRITE,
    Block,
    Op,
    Warp,
)
from gputool_core.ptx.operands import Address

COLUMNS, COLUMN_BYTES = 512, 512
_SHAPES = ("32x32b", "16x64b", "16x128b", "16x256b", "16x32bx2")
UNCONFIRMED_LAYOUT = "tensor memory's layouts, which are CUTLASS's"

_BAD_COLUMNS = cause("tensor-memory", "{op} names {0} columns", "use a power of two from 32 to 512")
_NO_PERMIT = cause(
    "tensor-memory", "{op} follows tcgen05.relinquish_alloc_permit", "allocate first"
)
_NOT_AN_ALLOCATION = cause(
    "tensor-memory", "{op} frees {1} columns at {0:#x}, which is no allocation"
)
_NOT_ALLOCATED = cause(
    "tensor-memory", "{op} reaches columns {0} to {1} of tensor memory, which are not all allocated"
)
_WRONG_LANES = cause(
    "tensor-memory",
    "{op} reaches tensor memory from lane {0} in warp {1} of its warpgroup",
    "give warp w an address in lanes 32 w to 32 w + 31",
)


@helper
def cell(block: Block, lane: int, column: int) -> int:
    return block.tensor_memory.start + column * COLUMN_BYTES + 4 * lane


@routine
def is_allocated(warp: Warp, op: Op, lane: int, block: Block, column: int, count: int) -> bool:
    """Whether the block has these columns. If not, the run stops."""
    end = column
    for place in range(COLUMNS // 32):
        if 32 * place <= end:
            end = max(end, 32 * place + block.allocations[place] if block.allocations[place] else 0)
    if end < column + count:
        halt(warp, op, 1 << lane, _NOT_ALLOCATED, column, column + count - 1)
    return end >= column + count


@routine
def allocate_columns(warp: Warp, op: Op, lanes: int) -> None:
    block, count = warp.block, control(warp, op, 0)[first(lanes)]
    if count & count - 1 or not 32 <= count <= COLUMNS or block.gave_up_permit:
        halt(warp, op, lanes, _NO_PERMIT if block.gave_up_permit else _BAD_COLUMNS, count, 0)
        return
    start, region = 0, block.tensor_memory
    for place in range(COLUMNS // 32):
        if block.allocations[place] and 32 * place < start + count:
            start = max(start, 32 * place + block.allocations[place] + count - 1 & -count)
    if start + count > COLUMNS:
        retry_later(warp, op, lanes)
        return
    block.allocations[start // 32], block.allocation_op = count, op
    address = cell(block, 0, start)
    fill_bytes(region.data + address, 0, count * COLUMN_BYTES)
    fill_bytes(region.shadow + address, 0xFF, count * COLUMN_BYTES)
    for line in range(4 * count if region.lines else 0):
        clear_line(warp.machine, region.lines[(address >> 7) + line])
    fill(operand(warp, op, 0), lanes, start)


@routine
def _free_columns(warp: Warp, op: Op, lanes: int) -> None:
    block = warp.block
    start, count = control(warp, op, 0)[first(lanes)], control(warp, op, 1)[first(lanes)]
    if start & 31 or start >= COLUMNS or not count or block.allocations[start // 32] != count:
        halt(warp, op, lanes, _NOT_AN_ALLOCATION, start, count)
        return
    block.allocations[start // 32] = 0
    wake_cluster(warp.cluster)


@routine
def _give_up_permit(warp: Warp, op: Op, lanes: int) -> None:
    warp.block.gave_up_permit = True


def cta_group(decoder: Decoder) -> int:
    decoder.scope.features |= {"async proxy", "mbarriers", "tensor memory"}
    return int(decoder.require("cta_group::1", "cta_group::2")[-1])


@instruction("tcgen05.alloc", "tcgen05.dealloc", "tcgen05.relinquish_alloc_permit")
def _manage(decoder: Decoder) -> None:
    """Each block of a pair allocates for itself, and so both get the same columns."""
    cta_group(decoder)
    decoder.ignore("sync", "aligned", "b32")
    if decoder.name == "tcgen05.alloc":
        start = decoder.temporary().rows
        decoder.emit(
            allocate_columns, start, (), decoder.rows([decoder.operand(1)]), flags=NEEDS_WARP
        )
        emit_access(
            decoder,
            start,
            decoder.place(decoder.operand(0), decoder.space()),
            4,
            WRITE | COLLECTIVE,
        )
    elif decoder.name == "tcgen05.dealloc":
        decoder.emit(
            _free_columns, controls=decoder.rows(map(decoder.operand, (0, 1))), flags=NEEDS_WARP
        )
    else:
        decoder.emit(_give_up_permit, flags=NEEDS_WARP)


@routine
def _move(warp: Warp, op: Op, lanes: int) -> None:
    """The table has each cell's offset, by register and thread; then the columns that it uses."""
    if lanes != ALL:
        halt(warp, op, lanes, PARTIAL_WARP, lanes, 0)
        return
    block, words, address = warp.block, op.results + op.data, control(warp, op, 0)[0]
    lane, column, region = address >> 16, address & 0xFFFF, warp.block.tensor_memory
    if lane >> 5 != warp.index & 3 or (lane & 31) + op.size > 32:
        halt(warp, op, lanes, _WRONG_LANES, lane, warp.index & 3)
        return
    if not is_allocated(warp, op, 0, block, column, op.offset):
        return
    start = cell(block, lane, column)
    stamp(warp, op, 0, op.access, warp.agent, warp.time)
    for index in range(op.mode):
        add_range(warp, region, start + op.table[32 * words + index] * COLUMN_BYTES, 4 * op.size)
    for word in range(words):
        values, marks = operand(warp, op, word), shadow(warp, op.operands[word])
        for thread in each_lane(ALL):
            at = start + op.table[32 * word + thread]
            if op.data:
                U32(region.data + at)[0], U32(region.shadow + at)[0] = values[thread], marks[thread]
            else:
                values[thread], marks[thread] = U32(region.data + at)[0], U32(region.shadow + at)[0]
        if op.results and nonzero(marks):
            set_origin(warp, op.operands[word], op.index)
    warp.machine.changes += op.data != 0


def tensor_address(decoder: Decoder, index: int) -> tuple[int, ...]:
    if not isinstance(operand := decoder.operand(index), Address):
        decoder.refuse("an operand must be an address in brackets")
    rows, offset, _ = decoder.place(operand, GENERIC)
    return decoder.add(Value(rows[:1], B32), offset).rows


@instruction("tcgen05.ld", "tcgen05.st")
def _move_instruction(decoder: Decoder) -> None:
    """It is done at once: shipping kernels leave out the wait, and work."""
    decoder.ignore("sync", "aligned", "b32")
    decoder.scope.features |= {"mbarriers", "tensor memory"}
    decoder.unconfirmed.append(UNCONFIRMED_LAYOUT)
    is_store, shape = decoder.name == "tcgen05.st", decoder.require(*_SHAPES)
    repeats = int(
        decoder.require(*filter(re.compile("x[1-9][0-9]{0,2}").fullmatch, decoder.modifiers))[1:]
    )
    is_packed = bool(decoder.take("pack::16b", "unpack::16b"))
    lanes, columns = (part[..., 0] for part in tensor_memory_layout(shape, repeats))
    items = (
        decoder.items(decoder.operands[-1 if is_store else 0], len(lanes))
        if decoder.operands
        else decoder.refuse()
    )
    registers = decoder.rows(items) if is_store else decoder.result_rows(items)
    rows = registers
    if is_packed:  # Each half of a register has a column to itself.
        lanes, columns = (
            lanes.repeat(2, 0),
            2 * columns.repeat(2, 0) + np.arange(2 * len(lanes))[:, None] % 2,
        )
        rows = tuple(decoder.temporary().rows[0] for _ in lanes)
    if shape == "16x32bx2":
        columns = columns + np.arange(32) // 16 * (decoder.number(1 if is_store else 2) % 2**16)
    pairs = [
        (Value((row,), B32), [Value((half,), B16) for half in rows[2 * n :][:2]])
        for n, row in enumerate(registers)
    ]
    for whole, halves in pairs if is_packed and is_store else ():
        unpack(decoder, halves, whole)
    used = np.unique(columns)
    decoder.emit(
        _move,
        () if is_store else rows,
        rows if is_store else (),
        tensor_address(decoder, not is_store),
        table=np.concatenate([(columns * COLUMN_BYTES + 4 * lanes).ravel(), used]).astype(np.int64),
        size=int(lanes.max()) + 1,
        offset=int(used[-1]) + 1,
        mode=len(used),
        access=COLLECTIVE | WRITE * is_store,
        flags=NEEDS_WARP,
    )
    for whole, halves in pairs if is_packed and not is_store else ():
        pack(decoder, whole, halves)


@instruction("tcgen05.wait::ld", "tcgen05.wait::st")
def _wait(decoder: Decoder) -> None:
    decoder.ignore("sync", "aligned")
    decoder.emit(do_nothing, flags=NEEDS_WARP)
