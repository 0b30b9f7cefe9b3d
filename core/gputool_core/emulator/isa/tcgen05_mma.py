"""`tcgen05.mma` (PTX ISA, section 9.7.16.10), with the layouts of `mma_traits_sm100_frag.hpp`."""

from typing import Annotated

from gputool_core.emulator.ir.operands import Control, Controls
from gputool_core.emulator.ir.ops import Mode
from gputool_core.emulator.isa.decoder import B64, PRED, Decoder
from gputool_core.emulator.isa.families import instruction
from gputool_core.emulator.isa.matrices import SIGN, UNWRITTEN, Element, Matrix, matrix, multiply
from gputool_core.emulator.isa.shared_matrices import (
    SharedOperand,
    announce_operand,
    new_operand,
    read_operand,
)
from gputool_core.emulator.isa.tcgen05_kinds import KINDS, Descriptor, Kind, is_allowed, kind_named
from gputool_core.emulator.isa.tcgen05_memory import (
    UNCONFIRMED_LAYOUT,
    cell,
    cta_group,
    tensor_address,
)
from gputool_core.emulator.isa.tcgen05_tasks import (
    WAIT_ADVICE,
    TensorCoreOp,
    announce_columns,
    begin_reads,
    set_cell,
)
from gputool_core.emulator.machine.clusters import TENSOR_COLUMN_BYTES
from gputool_core.emulator.machine.faults import Cause, report
from gputool_core.emulator.machine.registers import lane_word, row
from gputool_core.emulator.machine.state import Block, Task
from gputool_core.emulator.native.lanes import ALL
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64, U32, Struct
from gputool_core.emulator.native.system import as_bits, as_float, low_bits
from gputool_core.ptx.operands import Address, Group
from gputool_core.stage.matrix_descriptor import swizzle_code

_A, _B = range(2)
_ROWS_TOGETHER = 16  # In every layout, so many rows of D lie in consecutive lanes.

_NOT_DUPLICATED = Cause(
    "tensor-memory",
    "{op} needs the same operand in lanes {lane} and {twin} of column {column} of tensor memory, "
    "which differ",
    "duplicate it for every 32 lanes that use it, as tcgen05.cp does with .warpx4 or .warpx2",
)


class _Work(Struct):
    d: int
    operands: Annotated[I64, 2]  # A matrix descriptor, or an address in tensor memory.
    scales: Annotated[I64, 2]
    accumulates: bool
    disabled: Annotated[U32, 8]  # A bit for each lane of D.
    given: Annotated[Descriptor, 1]


class TensorMemoryMma(TensorCoreOp):
    mma_kind: Kind
    d: Control
    a: Controls  # One row for an address in tensor memory.
    b: Controls
    descriptor: Control
    accumulates: Control
    scales: Controls
    disabled: Controls
    accumulator_shift: int

    def is_split(self, work: _Work) -> bool:
        """Whether each half of N has 64 lanes of its own."""
        return self.blocks == 2 and work.given.rows == 64

    def place(self, work: _Work, block: Block, address: int, columns: int, m: int, n: int) -> int:
        """The cell of element (m, n) of a block's accumulator."""
        lane, column = (address >> 16) + m, (address & 0xFFFF) + n
        if self.is_split(work) and n >= columns // 2:
            lane, column = lane + 64, column - columns // 2
        elif work.given.rows == 64 and self.blocks == 1:
            lane += m // 16 * 16
        return cell(block, lane, column)

    def operand(self, work: _Work, side: int, block: Block) -> SharedOperand:
        """A block's part of A, or of B."""
        operand, kind, given = new_operand(), self.mma_kind, work.given
        operand.descriptor, operand.rank = work.operands[side], block.rank
        operand.is_mn_major, operand.sign = given.transposes[side] != 0, SIGN * given.negates[side]
        operand.element, operand.per_chunk = kind.in_shared[given.types[side]], kind.k // 2
        operand.first, operand.k = 0, kind.k
        operand.count = given.n // self.blocks if side == _B else given.rows
        return operand

    @routine
    def begin(self, task: Task, lane: int) -> bool:
        warp, work, is_in_shared = task.warp, _Work(task.work.address), len(self.a) == 2
        work.d, work.accumulates = row(warp, self.d)[lane], row(warp, self.accumulates)[lane] != 0
        work.operands[_A] = (
            lane_word(warp, self.a, lane) if is_in_shared else row(warp, self.a[0])[lane]
        )
        work.operands[_B] = lane_word(warp, self.b, lane)
        for side in range(len(self.scales)):
            work.scales[side] = row(warp, self.scales[side])[lane]
        for index in range(8):
            is_given = index < len(self.disabled)
            work.disabled[index] = row(warp, self.disabled[index])[lane] if is_given else 0
        work.given.decode(row(warp, self.descriptor)[lane], self.mma_kind, self.blocks)
        a, b = (
            swizzle_code(work.operands[_A]) if is_in_shared else -1,
            swizzle_code(work.operands[_B]),
        )
        if not is_allowed(warp, self, task.lanes, self.mma_kind, work.given, self.blocks, a, b):
            return False
        for part in range(self.blocks):
            if not self._announce(task, work, self.block(warp, part)):
                return False
        return True

    def _announce(self, task: Task, work: _Work, block: Block) -> bool:
        rows, columns = work.given.rows, work.given.n // (1 + self.is_split(work))
        is_half = rows == 64 and self.blocks == 1
        for side in range(_A if len(self.a) == 2 else _B, 2):
            if not announce_operand(
                begin_reads(task, Mode.ASYNC_PROXY), self.operand(work, side, block)
            ):
                return False
        if len(self.a) == 1 and not announce_columns(
            task, block, work.operands[_A], 8, is_half, Mode.READ
        ):
            return False
        for side in range(len(self.scales)):
            count = (columns + 31) // 32 if side == _B else rows // 32
            if not announce_columns(task, block, work.scales[side], count, False, Mode.READ):
                return False
        return announce_columns(task, block, work.d, columns, is_half, Mode.WRITE)

    @routine
    def finish(self, task: Task, lanes: int) -> None:
        warp, work, kind = task.warp, _Work(task.work.address), self.mma_kind
        given, machine, k = work.given, warp.machine, kind.k
        for part in range(self.blocks):
            block, a = self.block(warp, part), kind.in_shared[given.types[_A]]
            for half in range(self.blocks):  # Each block of a pair holds half of B.
                operand = self.operand(work, _B, self.block(warp, half))
                read_operand(
                    warp,
                    self,
                    task,
                    operand,
                    matrix(machine, Matrix.B).at(half * operand.count),
                    1,
                    given.n,
                )
            if len(self.a) == 2:
                read_operand(
                    warp, self, task, self.operand(work, _A, block), matrix(machine, Matrix.A), k, 1
                )
            else:
                a = kind.in_tensor_memory[given.types[_A]]
                _read_a(self, task, block, a)
            for side in range(len(self.scales)):
                _scale(self, task, block, side)
            _move_sums(self, task, block, False)
            b = kind.in_shared[given.types[_B]]
            multiply(machine, given.rows, given.n, k, a, b, kind.rules[given.result])
            _move_sums(self, task, block, True)


def _cell_value(block: Block, at: int, element: Element, shift: int) -> int:
    region, mask = block.tensor_memory, low_bits(element.bits)
    if U32(region.shadow + at)[0] >> shift & mask:
        return UNWRITTEN
    return element.value(U32(region.data + at)[0] >> shift & mask)


@routine
def _check_twin(task: Task, block: Block, at: int, lanes_apart: int, bits: int) -> None:
    """Report if some bits of two cells differ, which the ISA wants to be duplicates."""
    data, shadow = U32(block.tensor_memory.data + at), U32(block.tensor_memory.shadow + at)
    if (data[0] ^ data[lanes_apart] | shadow[0] ^ shadow[lanes_apart]) & bits:
        offset = at - block.tensor_memory.start
        lane, column = offset % TENSOR_COLUMN_BYTES // 4, offset // TENSOR_COLUMN_BYTES
        fault = _NOT_DUPLICATED(column=column, lane=lane, twin=lane + lanes_apart)
        report(task.warp, task.op, task.lanes, fault)


@routine
def _read_a(op: TensorMemoryMma, task: Task, block: Block, element: Element) -> None:
    work, k, values = _Work(task.work.address), op.mma_kind.k, matrix(task.machine, Matrix.A)
    for m in range(work.given.rows):
        for depth in range(k):
            at = op.place(work, block, work.operands[_A], 64, m, depth * element.bits >> 5)
            value = _cell_value(block, at, element, depth * element.bits & 31)
            if op.is_split(work):  # Lanes 64 to 127 have the same rows, for the other half of N.
                _check_twin(task, block, at, 64, ALL)
            values[m * k + depth] = value ^ SIGN * work.given.negates[_A]


@routine
def _scale(op: TensorMemoryMma, task: Task, block: Block, side: int) -> None:
    """Multiply each row of A, or column of B, by its factors: a byte for each part of K.

    Each 32 lanes of D take the factors from the same lanes, so all that need one must have a copy.
    """
    work, kind, is_b = _Work(task.work.address), op.mma_kind, side == _B
    given, is_split = work.given, op.is_split(work)
    element, skipped = kind.scale_types[given.scale_type], given.scale_ids[side]
    values, count = (
        matrix(task.machine, Matrix.B if is_b else Matrix.A),
        given.n if is_b else given.rows,
    )
    copies, step = (2 if is_split else 4, 32) if is_b else (1 + is_split, 64)
    for index in range(count):
        half = count // 2 if is_b and is_split and index >= count // 2 else 0
        lane = (index - half) % 32 + 64 * (half != 0) if is_b else index
        at = cell(block, lane, (work.scales[side] & 0xFFFF) + (index - half) // 32)
        for number in range(1, copies):
            _check_twin(task, block, at, step * number, low_bits(8 * kind.scales) << 8 * skipped)
        for depth in range(kind.k):
            factor = _cell_value(block, at, element, 8 * (skipped + depth * kind.scales // kind.k))
            place = depth * count + index if is_b else index * kind.k + depth
            values[place] = as_bits(as_float(values[place]) * as_float(factor))


@routine
def _move_sums(op: TensorMemoryMma, task: Task, block: Block, to_cells: bool) -> None:
    work, sums = _Work(task.work.address), matrix(task.machine, Matrix.C)
    n, element = work.given.n, op.mma_kind.results[work.given.result]
    run, factor = n // 2 if op.is_split(work) else n, 1.0 / (1 << op.accumulator_shift)
    for m in range(0, work.given.rows, _ROWS_TOGETHER):
        for start in range(0, n, run):
            at, values = op.place(work, block, work.d, n, m, start), sums.at(m * n + start)
            lane = (at - block.tensor_memory.start) % TENSOR_COLUMN_BYTES // 4
            lane += 128 * (block.rank & op.blocks - 1)
            disabled = work.disabled[lane >> 5] >> (lane & 31)
            for column in range(run):
                for index in range(_ROWS_TOGETHER):
                    place = at + column * TENSOR_COLUMN_BYTES + 4 * index
                    value = values.at(index * n + column)
                    if not to_cells:
                        earlier = _cell_value(block, place, element, 0) if work.accumulates else 0
                        value[0] = as_bits(as_float(earlier) * factor)
                    elif not disabled >> index & 1:
                        set_cell(block, place, element, value[0])


@instruction("tcgen05.mma")
def _multiply(decoder: Decoder) -> None:
    blocks, name = cta_group(decoder), decoder.require(*(f"kind::{name}" for name in KINDS))[6:]
    decoder.ignore("collector::")
    if refused := decoder.take("sp", "ws", "ashift"):
        decoder.refuse(f"its .{refused} is not emulated")
    rest, scales, factors = decoder.operands[4:], 0, tuple[int, ...]()
    if name.startswith("mx"):
        decoder.require("block_scale")
        size = decoder.take("scale_vec::1X", "scale_vec::2X", "scale_vec::4X", "block16", "block32")
        scales = 4 if size in ("scale_vec::4X", "block16") else KINDS[name][0] // 32
        factors, rest = (tensor_address(decoder, 4), tensor_address(decoder, 5)), rest[2:]
    has_mask = rest and isinstance(rest[0], Group)
    disabled = decoder.rows(decoder.items(rest.pop(0), 4 * blocks)) if has_mask else ()
    accumulates, shift = [*rest, 0][:2] if rest else decoder.refuse("it has too few operands")
    if not isinstance(shift, int) or shift not in range(16):
        decoder.refuse()
    a, is_in_cells = decoder.operand(1), isinstance(decoder.operand(1), Address)
    decoder.wait_advice = WAIT_ADVICE
    decoder.unconfirmed.append(UNCONFIRMED_LAYOUT)
    decoder.emit(
        TensorMemoryMma(
            blocks=blocks,
            mma_kind=kind_named(decoder, name, scales),
            d=tensor_address(decoder, 0),
            a=(tensor_address(decoder, 1),) if is_in_cells else decoder.rows([a], B64),
            b=decoder.rows([decoder.operand(2)], B64),
            descriptor=decoder.row(decoder.operand(3)),
            accumulates=decoder.row(accumulates, PRED),
            scales=factors,
            disabled=disabled,
            accumulator_shift=shift,
        )
    )
