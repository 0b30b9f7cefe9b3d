"""`wgmma` (PTX ISA, section 9.7.15).

Each warp does its 16 rows at once, since compilers copy accumulators that are still in flight.
Until a wait retires the group, its reads of shared memory and its registers count as in use.
"""

from gputool_core.emulator.ir.operands import Control, Controls, Data, Results
from gputool_core.emulator.ir.ops import Mode, Trait
from gputool_core.emulator.ir.program import Feature
from gputool_core.emulator.isa.decoder import B64, PRED, Decoder
from gputool_core.emulator.isa.families import instruction
from gputool_core.emulator.isa.matrices import SIGN, Matrix, matrix, read_fragment
from gputool_core.emulator.isa.mma import (
    Product,
    fragment_rows,
    is_whole_warp,
    made_sparse,
    operand_layout,
    take_product,
    take_shape,
    take_types,
)
from gputool_core.emulator.isa.shared_matrices import announce_operand, new_operand, read_operand
from gputool_core.emulator.isa.sparsity import DISTINCT
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.accesses import begin_ranges
from gputool_core.emulator.machine.divergence import retry_later, wake
from gputool_core.emulator.machine.faults import Cause, halt
from gputool_core.emulator.machine.registers import lane_word, row
from gputool_core.emulator.machine.state import Effect, Task, Warp
from gputool_core.emulator.native.records import Record
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.system import fill_bytes

_TCGEN05_ONLY = 1 << 61  # A bit of the descriptor.
_ROWS = 16  # For each warp.

_PARTIAL_GROUP = Cause("barrier-misuse", "{op} needs a warpgroup of 128 threads")


def _unit(warp: Warp) -> int:
    """The four warps' tensor cores count as one, as CUTLASS lets one thread release for all."""
    return (warp.first_thread >> 5) - (warp.index & 3) + 1


def _group_end(warp: Warp) -> int:
    return min((warp.index | 3) + 1, warp.machine.block_warps)


class Factor(Record):
    descriptor: Controls  # None for an A in registers.
    negates: bool
    transposes: bool


class WarpgroupMma(Effect):
    traits: Trait = Trait.NEEDS_WARP | Trait.SETS_SHADOWS
    product: Product
    d: Results
    c: Data
    a: Data
    metadata: Data
    left: Factor
    right: Factor
    accumulates: Control

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        machine, product = warp.machine, self.product
        if not is_whole_warp(warp, self, lanes):
            return
        if warp.index | 3 >= machine.block_warps:
            halt(warp, self, lanes, _PARTIAL_GROUP())
            return
        if len(self.a):
            read_fragment(warp, self.a, product.a, matrix(machine, Matrix.A))
            for index in range(_ROWS * product.k if self.left.negates else 0):
                matrix(machine, Matrix.A)[index] ^= SIGN
        if not (
            (len(self.a) or _read_factor(self, warp, False)) and _read_factor(self, warp, True)
        ):
            return
        if row(warp, self.accumulates)[0]:
            read_fragment(warp, self.c, product.c, matrix(machine, Matrix.C))
        else:
            fill_bytes(matrix(machine, Matrix.C), 0, 8 * _ROWS * product.n)
        product.finish(warp, self, self.metadata, self.d)
        events.accumulators_issued(warp, self, warp.mma_committed + 1)


@routine
def _read_factor(op: WarpgroupMma, warp: Warp, is_b: bool) -> bool:
    product, factor, operand = op.product, op.right if is_b else op.left, new_operand()
    operand.descriptor = lane_word(warp, factor.descriptor, 0) & ~_TCGEN05_ONLY
    operand.rank, operand.is_mn_major = warp.block.rank, factor.transposes
    operand.k = product.b_k() if is_b else product.k
    operand.element = product.b.element if is_b else product.a.element
    operand.per_chunk, operand.sign = 128 // operand.element.bits, SIGN if factor.negates else 0
    operand.first, operand.count = (0, product.n) if is_b else (_ROWS * (warp.index & 3), _ROWS)
    access = begin_ranges(warp, op, 0, Mode.ASYNC_PROXY, Task(0))
    access.unit, access.unit_time = _unit(warp), warp.mma_committed + 1
    if not announce_operand(access, operand):
        return False
    stride, k_stride = (1, product.n) if is_b else (product.k, 1)
    values = matrix(warp.machine, Matrix.B if is_b else Matrix.A)
    read_operand(warp, op, Task(0), operand, values, stride, k_stride)
    return True


@instruction("wgmma.mma_async")
def _multiply(decoder: Decoder) -> None:
    decoder.ignore("sync", "aligned")
    is_sparse, shape, types = decoder.has("sp"), take_shape(decoder), take_types(decoder)
    stored = shape.k // 2 if is_sparse else shape.k
    if len(types) != 3 or shape.m != 64 or shape.n > 256 or stored * types[1].bits != 256:
        decoder.refuse()
    shape, (d, a, b) = shape._replace(m=_ROWS, k=stored), types
    accumulates = 5 if is_sparse else 3  # The operand's index.
    is_in_registers = len(decoder.items(decoder.operand(1))) > 1
    left = operand_layout(decoder, "a", shape, a) if is_in_registers else None
    sums = operand_layout(decoder, "d", shape, d)
    given = [*map(decoder.number, range(accumulates + 1, len(decoder.operands)))]
    scales, transposes = [*given[:2], 1, 1], [*[0] * is_in_registers, *given[2:], 0, 0]
    factors = [
        Factor(
            descriptor=()
            if left and not index
            else decoder.rows([decoder.operand(1 + index)], B64),
            negates=scales[index] < 0,
            transposes=bool(transposes[index]),
        )
        for index in range(2)
    ]
    results = fragment_rows(decoder, 0, d, sums, writes=True)
    product = take_product(decoder, shape, [a, b, d, d], [left, None, sums, sums])
    if is_sparse:
        product = made_sparse(decoder, product, DISTINCT, decoder.number(4))
    decoder.needs(Feature.ASYNC_PROXY | Feature.TENSOR_CORE_TASKS)
    decoder.wait_advice = "wait with wgmma.wait_group before the buffer is released or reused"
    decoder.emit(
        WarpgroupMma(
            product=product,
            d=results,
            c=results,
            a=fragment_rows(decoder, 1, a, left) if left else (),
            metadata=decoder.rows(decoder.items(decoder.operand(3), 1)) if is_sparse else (),
            left=factors[0],
            right=factors[1],
            accumulates=decoder.row(decoder.operand(accumulates), PRED),
        )
    )


class CommitMmas(Effect):
    traits: Trait = Trait.NEEDS_WARP

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        warp.mma_committed += 1
        for index in range(warp.index & -4, _group_end(warp)):
            wake(warp.block.warps[index])


class WaitForMmas(Effect):
    traits: Trait = Trait.NEEDS_WARP
    left_pending: int

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        group = warp.mma_committed - self.left_pending
        for index in range(warp.index & -4, _group_end(warp)):
            if warp.block.warps[index].mma_committed < group:
                retry_later(warp, self, lanes)
                return
        events.warp_converged(warp, True)
        if group > warp.mma_retired:
            warp.mma_retired = group
            events.unit_waited(warp, lanes, _unit(warp), group)
            events.accumulators_retired(warp)


@instruction("wgmma")
def _group_instruction(decoder: Decoder) -> None:
    decoder.ignore("sync", "aligned")
    decoder.needs(Feature.TENSOR_CORE_TASKS)
    action = decoder.require("fence", "commit_group", "wait_group")
    if action == "wait_group":
        decoder.unconfirmed.append(
            "one warp's wgmma.wait_group retires the whole warpgroup's reads"
        )
        decoder.emit(WaitForMmas(left_pending=decoder.number(0) % 2**32))
    elif action == "commit_group":
        decoder.emit(CommitMmas())
    else:  # ptxas adds a fence that is missing (its note C7519).
        decoder.emit(Effect(traits=Trait.NEEDS_WARP | Trait.NO_WORK))
