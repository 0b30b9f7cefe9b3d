"""Where `tcgen05.mma` finds its operands in tensor memory, as in CUTLASS's `mma_traits_sm100.hpp`.

With fewer than 128 rows, the lanes may form two or four groups, of which each computes a part of N.
A group reads A and its metadata from its own lanes. Those need not be copies of each other:
FlashMLA puts another part of K in each, and adds the results.
"""

from typing import Annotated

from gputool_core.emulator.isa.matrices import (
    SIGN,
    UNWRITTEN,
    Element,
    Matrix,
    matrix,
    scale_values,
)
from gputool_core.emulator.isa.tcgen05_kinds import Descriptor, Kind
from gputool_core.emulator.isa.tcgen05_memory import cell
from gputool_core.emulator.isa.tcgen05_tasks import set_cell
from gputool_core.emulator.machine.clusters import TENSOR_COLUMN_BYTES
from gputool_core.emulator.machine.faults import Cause, report
from gputool_core.emulator.machine.state import Block, Task
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64, U32, Struct
from gputool_core.emulator.native.system import as_bits, as_float, low_bits

A, B = range(2)
_ROWS_TOGETHER = 16  # In every layout, so many rows of D lie in consecutive lanes.

_NOT_DUPLICATED = Cause(
    "tensor-memory",
    "{op} needs the same scale factors in lanes {lane} and {twin} of column {column} of tensor "
    "memory, which differ",
    "duplicate them for every 32 lanes that use them, as tcgen05.cp does with .warpx4 or .warpx2",
)


class Work(Struct):
    """The operands of one MMA."""

    d: int
    operands: Annotated[I64, 2]  # A matrix descriptor, or an address in tensor memory.
    scales: Annotated[I64, 2]
    metadata: int
    zero_columns: int  # The descriptor of that mask.
    accumulates: bool
    disabled: Annotated[U32, 8]  # A bit for each lane of D.
    given: Annotated[Descriptor, 1]

    def lane(self, address: int, group: int, row: int) -> int:
        """That of a row of D, or of an A in tensor memory."""
        gaps = row // 16 * 16 if self.given.is_half() else 0
        return (address >> 16) + group * self.given.rows + row + gaps


def _cell_value(block: Block, at: int, element: Element, shift: int) -> int:
    region, mask = block.tensor_memory, low_bits(element.bits)
    if U32(region.shadow + at)[0] >> shift & mask:
        return UNWRITTEN
    return element.value(U32(region.data + at)[0] >> shift & mask)


@routine
def read_a(task: Task, kind: Kind, block: Block, group: int) -> None:
    work, values = Work(task.work.address), matrix(task.machine, Matrix.A)
    element, address = kind.in_tensor_memory[work.given.types[A]], work.operands[A]
    for row in range(work.given.rows):
        for depth in range(kind.k):
            bit = depth * element.bits
            at = cell(block, work.lane(address, group, row), (address & 0xFFFF) + bit // 32)
            value = _cell_value(block, at, element, bit % 32)
            values[row * kind.k + depth] = value ^ SIGN * work.given.negates[A]


def metadata_columns(kind: Kind) -> int:
    return 1 if kind.has_wide_elements() else 2


@routine
def read_metadata(task: Task, kind: Kind, block: Block, group: int) -> None:
    """With narrow elements a lane has its own row's codes.

    With wide ones, lanes 0 to 7 of every 16 have the first four codes of rows 0 to 7 and then of
    rows 8 to 15, and lanes 8 to 15 the last four.
    """
    work, codes = Work(task.work.address), matrix(task.machine, Matrix.METADATA)
    count, column = 8 * metadata_columns(kind), (work.metadata & 0xFFFF) + work.given.selector
    for row in range(work.given.rows):
        for number in range(count):
            holder, nibble = row, number
            if kind.has_wide_elements():
                holder, nibble = row & ~8 | (number & 4) << 1, (row & 8) >> 1 | number & 3
            at = cell(block, work.lane(work.metadata, group, holder), column + nibble // 8)
            codes[row * count + number] = _cell_value(block, at, kind.code_type, nibble % 8 * 4)


def _check_twin(task: Task, block: Block, at: int, lanes_apart: int, bits: int) -> None:
    """Report if some bits of two cells differ, which the ISA wants to be duplicates."""
    data, shadow = U32(block.tensor_memory.data + at), U32(block.tensor_memory.shadow + at)
    if (data[0] ^ data[lanes_apart] | shadow[0] ^ shadow[lanes_apart]) & bits:
        offset = at - block.tensor_memory.start
        lane, column = offset % TENSOR_COLUMN_BYTES // 4, offset // TENSOR_COLUMN_BYTES
        fault = _NOT_DUPLICATED(column=column, lane=lane, twin=lane + lanes_apart)
        report(task.warp, task.op, task.lanes, fault)


@routine
def apply_scales(task: Task, kind: Kind, block: Block, group: int, side: int) -> None:
    """Multiply each row of A, or column of B, by its factors: a byte for each part of K.

    Each 32 lanes of D take the factors from the same lanes, so all that need one must have a copy.
    """
    work, is_b = Work(task.work.address), side == B
    given, values = work.given, matrix(task.machine, Matrix.B if is_b else Matrix.A)
    element, skipped = kind.scale_types[given.scale_type], given.scale_ids[side]
    count, k = (given.columns(), kind.b_k()) if is_b else (given.rows, kind.k)
    copies, step = (4 // given.groups, 32) if is_b else (given.groups - group, 64)
    length = k // kind.scales
    for index in range(count):
        lane = 64 * group + (index % 32 if is_b else index)
        at = cell(block, lane, (work.scales[side] & 0xFFFF) + index // 32)
        for number in range(1, copies):
            _check_twin(task, block, at, step * number, low_bits(8 * kind.scales) << 8 * skipped)
        for part in range(kind.scales):
            factor = _cell_value(block, at, element, 8 * (skipped + part))
            start = part * length * count + index if is_b else index * k + part * length
            scale_values(values.at(start), length, count if is_b else 1, factor)


@routine
def zero_columns(task: Task, kind: Kind, group: int) -> None:
    """Clear the columns of B that the mask of a `.ws` names (PTX ISA, section 9.7.16.4.3).

    The ISA's table swaps the meanings of the two spans; their names and its examples agree.
    """
    work, values = Work(task.work.address), matrix(task.machine, Matrix.B)
    bits, count = work.zero_columns, work.given.columns()
    skipped, used = (bits >> 40 & 0xFF) + 1, (bits >> 48 & 0xFF) + 1
    start = (bits >> 8 * group & 0xFF) + (0 if bits >> 32 + group & 1 else skipped)
    for column in range(count):
        if (start + column) % (skipped + used) < skipped:
            for depth in range(kind.b_k()):
                values[depth * count + column] = 0


@routine
def read_sums(task: Task, kind: Kind, block: Block, group: int, shift: int) -> None:
    """Put D, divided by 2 to the power of `shift`, into scratch memory."""
    work, sums = Work(task.work.address), matrix(task.machine, Matrix.C)
    n, element = work.given.columns(), kind.results[work.given.result]
    factor = 1.0 / (1 << shift)
    for row in range(0, work.given.rows, _ROWS_TOGETHER):
        start = cell(block, work.lane(work.d, group, row), work.d & 0xFFFF)
        for column in range(n):
            for index in range(_ROWS_TOGETHER):
                at = start + column * TENSOR_COLUMN_BYTES + 4 * index
                earlier = _cell_value(block, at, element, 0) if work.accumulates else 0
                sums[(row + index) * n + column] = as_bits(as_float(earlier) * factor)


@routine
def write_sums(task: Task, kind: Kind, block: Block, group: int, part: int) -> None:
    """`part` is the block's place in its pair."""
    work, sums = Work(task.work.address), matrix(task.machine, Matrix.C)
    n, element = work.given.columns(), kind.results[work.given.result]
    for row in range(0, work.given.rows, _ROWS_TOGETHER):
        lane = work.lane(work.d, group, row)
        start = cell(block, lane, work.d & 0xFFFF)
        disabled = work.disabled[4 * part + lane // 32] >> lane % 32
        for column in range(n):
            for index in range(_ROWS_TOGETHER):
                if not disabled >> index & 1:
                    at = start + column * TENSOR_COLUMN_BYTES + 4 * index
                    set_cell(block, at, element, sums[(row + index) * n + column])
