"""`tcgen05.mma`: dense or sparse, block-scaled or weight-stationary (PTX ISA, 9.7.16.10)."""

from gputool_core.emulator.ir.operands import Control, Controls
from gputool_core.emulator.ir.ops import Mode
from gputool_core.emulator.isa.decoder import B64, PRED, Decoder
from gputool_core.emulator.isa.families import instruction
from gputool_core.emulator.isa.matrices import SIGN, Matrix, matrix, multiply, set_powers
from gputool_core.emulator.isa.shared_matrices import (
    SharedOperand,
    announce_operand,
    new_operand,
    read_operand,
)
from gputool_core.emulator.isa.tcgen05_kinds import Kind, is_allowed, take_kind
from gputool_core.emulator.isa.tcgen05_memory import UNCONFIRMED_LAYOUT, cta_group, tensor_address
from gputool_core.emulator.isa.tcgen05_operands import (
    A,
    B,
    Work,
    apply_scales,
    metadata_columns,
    read_a,
    read_metadata,
    read_sums,
    write_sums,
    zero_columns,
)
from gputool_core.emulator.isa.tcgen05_tasks import (
    WAIT_ADVICE,
    TensorCoreOp,
    announce_columns,
    begin_reads,
)
from gputool_core.emulator.machine.faults import Cause, halt, unsupported
from gputool_core.emulator.machine.registers import lane_word, row
from gputool_core.emulator.machine.state import Block, Task
from gputool_core.emulator.native.routines import routine
from gputool_core.ptx.operands import Address, Group
from gputool_core.stage.matrix_descriptor import swizzle_code

_MASKS_COLUMNS = 1 << 39  # A bit of the zero-column mask's descriptor.
_SCALE_ADDRESS = (1 << 30) - 1  # CUTLASS leaves the scale factor's ID in the two bits above.

_OTHER_LANES = Cause(
    "tensor-memory",
    "{op} has D at lane {lane} of tensor memory, and A or its metadata at another",
    "start all of them at lane 0, or all at lane 16",
)
_BAD_SHIFT = Cause(
    "tensor-memory",
    "{op} shifts the columns of B by {shift}",
    "shift by at most 32, or by 16 if M is 32",
)
_ODD_METADATA = unsupported(
    "{op} has its metadata at an odd column, or a sparsity selector above 1, which is not emulated"
)
_ODD_SHIFT = unsupported("{op} shifts a transposed B by part of 16 bytes, which is not emulated")


def _column_shift(work: Work) -> int:
    return work.zero_columns >> 56 & 63


class TensorMemoryMma(TensorCoreOp):
    mma_kind: Kind
    d: Control
    a: Controls  # One row for an address in tensor memory.
    b: Controls
    metadata: Control
    descriptor: Control
    accumulates: Control
    scales: Controls
    disabled: Controls
    zero_columns: Controls
    accumulator_shift: int

    def is_a_shared(self) -> bool:
        return len(self.a) == 2

    def operand(self, work: Work, side: int, block: Block) -> SharedOperand:
        """A block's part of A, or of B."""
        operand, kind, given = new_operand(), self.mma_kind, work.given
        operand.descriptor, operand.rank = work.operands[side], block.rank
        operand.is_mn_major, operand.sign = given.transposes[side] != 0, SIGN * given.negates[side]
        operand.element, operand.per_chunk = kind.in_shared[given.types[side]], kind.k // 2
        operand.first, operand.count, operand.k = 0, given.rows, kind.k
        if side == B:
            operand.first, operand.count = _column_shift(work), given.n // self.blocks
            operand.k = kind.b_k()
        return operand

    @routine
    def begin(self, task: Task, lane: int) -> bool:
        warp, work, kind = task.warp, Work(task.work.address), self.mma_kind
        work.d, work.accumulates = row(warp, self.d)[lane], row(warp, self.accumulates)[lane] != 0
        work.operands[A] = (
            lane_word(warp, self.a, lane) if self.is_a_shared() else row(warp, self.a[0])[lane]
        )
        work.operands[B] = lane_word(warp, self.b, lane)
        work.metadata = row(warp, self.metadata)[lane]
        work.zero_columns = lane_word(warp, self.zero_columns, lane)
        for side in range(len(self.scales)):
            work.scales[side] = row(warp, self.scales[side])[lane] & _SCALE_ADDRESS
        for index in range(8):
            is_given = index < len(self.disabled)
            work.disabled[index] = row(warp, self.disabled[index])[lane] if is_given else 0
        work.given.decode(row(warp, self.descriptor)[lane], kind, self.blocks)
        a = swizzle_code(work.operands[A]) if self.is_a_shared() else -1
        b = swizzle_code(work.operands[B])
        if not is_allowed(warp, self, task.lanes, kind, work.given, self.blocks, a, b):
            return False
        for part in range(self.blocks):
            if not self._announce(task, work, self.block(warp, part)):
                return False
        return self._are_operands_placed(task, work)

    def _announce(self, task: Task, work: Work, block: Block) -> bool:
        given, kind, is_half = work.given, self.mma_kind, work.given.is_half()
        for side in range(A if self.is_a_shared() else B, 2):
            operand = self.operand(work, side, block)
            if not announce_operand(begin_reads(task, Mode.ASYNC_PROXY), operand):
                return False
        if not self.is_a_shared() and not announce_columns(
            task, block, work.operands[A], 8, is_half, Mode.READ
        ):
            return False
        if kind.sparsity and not announce_columns(
            task, block, work.metadata + given.selector, metadata_columns(kind), is_half, Mode.READ
        ):
            return False
        for side in range(len(self.scales)):
            count = (given.columns() + 31) // 32 if side == B else given.rows // 32
            if not announce_columns(task, block, work.scales[side], count, False, Mode.READ):
                return False
        return announce_columns(task, block, work.d, given.columns(), is_half, Mode.WRITE)

    def _are_operands_placed(self, task: Task, work: Work) -> bool:
        """Whether they lie as the ISA wants, and as is emulated. If not, the run stops."""
        warp, given, kind, lane = task.warp, work.given, self.mma_kind, work.d >> 16
        shift, is_sparse = _column_shift(work), bool(kind.sparsity)
        is_a_apart = not self.is_a_shared() and work.operands[A] >> 16 != lane
        if is_a_apart or (is_sparse and work.metadata >> 16 != lane):
            halt(warp, self, task.lanes, _OTHER_LANES(lane=lane))
        elif shift > (16 if given.rows == 32 else 32):
            halt(warp, self, task.lanes, _BAD_SHIFT(shift=shift))
        elif is_sparse and (work.metadata & 1 or given.selector > 1):
            halt(warp, self, task.lanes, _ODD_METADATA())
        elif given.transposes[B] and shift % (kind.k // 2):
            halt(warp, self, task.lanes, _ODD_SHIFT())
        else:
            return True
        return False

    @routine
    def finish(self, task: Task, lanes: int) -> None:
        work, kind = Work(task.work.address), self.mma_kind
        for part in range(self.blocks):
            block = self.block(task.warp, part)
            for group in range(work.given.groups):
                self._read_b(task, work, group)
                if self.is_a_shared():
                    operand, values = self.operand(work, A, block), matrix(task.machine, Matrix.A)
                    read_operand(task.warp, self, task, operand, values, kind.k, 1)
                else:
                    read_a(task, kind, block, group)
                for side in range(len(self.scales)):
                    apply_scales(task, kind, block, group, side)
                read_sums(task, kind, block, group, self.accumulator_shift)
                self._multiply(task, work, block, group)
                write_sums(task, kind, block, group, part)

    def _read_b(self, task: Task, work: Work, group: int) -> None:
        """The columns that a group of lanes computes. Each block of a pair holds half of all."""
        count, held = work.given.columns(), work.given.n // self.blocks
        for done in range(0, count, held):
            column = group * count + done
            operand = self.operand(work, B, self.block(task.warp, column // held))
            operand.first, operand.count = operand.first + column % held, min(count, held)
            values = matrix(task.machine, Matrix.B).at(done)
            read_operand(task.warp, self, task, operand, values, 1, count)
        if work.zero_columns & _MASKS_COLUMNS:
            zero_columns(task, self.mma_kind, group)

    def _multiply(self, task: Task, work: Work, block: Block, group: int) -> None:
        given, kind, machine = work.given, self.mma_kind, task.machine
        m, n, rule = given.rows, given.columns(), kind.rules[given.result]
        a, b = kind.in_shared[given.types[A]], kind.in_shared[given.types[B]]
        set_powers(matrix(machine, Matrix.A), m * kind.k, a, kind.scales != 0)
        set_powers(matrix(machine, Matrix.B), kind.b_k() * n, b, kind.scales != 0)
        if kind.sparsity:
            read_metadata(task, kind, block, group)
            kind.sparsity.multiply(task.warp, self, task.lanes, m, n, kind.k, rule)
        else:
            multiply(machine, m, n, kind.k, rule)


@instruction("tcgen05.mma")
def _multiply(decoder: Decoder) -> None:
    blocks, kind = cta_group(decoder), take_kind(decoder)
    decoder.ignore("collector::")
    if decoder.has("ashift"):
        decoder.refuse("its .ashift is not emulated")
    if kind.is_weight_stationary and (blocks > 1 or kind.scales):
        decoder.refuse()
    after = 5 if kind.sparsity else 4  # The index of the operand after the descriptor.
    factors = tuple(tensor_address(decoder, after + side) for side in (A, B) if kind.scales)
    rest = decoder.operands[after + len(factors) :]
    has_mask = rest and isinstance(rest[0], Group)
    disabled = decoder.rows(decoder.items(rest.pop(0), 4 * blocks)) if has_mask else ()
    accumulates, last = [*rest, 0][:2] if rest else decoder.refuse("it has too few operands")
    zeroed, shift = (last, 0) if kind.is_weight_stationary else (0, last)
    if not isinstance(shift, int) or shift not in range(16):
        decoder.refuse()
    a, is_in_cells = decoder.operand(1), isinstance(decoder.operand(1), Address)
    decoder.wait_advice = WAIT_ADVICE
    decoder.unconfirmed.append(UNCONFIRMED_LAYOUT)
    if zeroed != 0:
        decoder.unconfirmed.append("a zero-column mask follows the PTX ISA's examples")
    decoder.emit(
        TensorMemoryMma(
            blocks=blocks,
            mma_kind=kind,
            d=tensor_address(decoder, 0),
            a=(tensor_address(decoder, 1),) if is_in_cells else decoder.rows([a], B64),
            b=decoder.rows([decoder.operand(2)], B64),
            metadata=tensor_address(decoder, 3) if kind.sparsity else decoder.row(0),
            descriptor=decoder.row(decoder.operand(after - 1)),
            accumulates=decoder.row(accumulates, PRED),
            scales=factors,
            disabled=disabled,
            zero_columns=decoder.rows([zeroed], B64),
            accumulator_shift=shift,
        )
    )
