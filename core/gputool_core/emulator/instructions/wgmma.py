"""`wgmma` (PTX ISA, section 9.7.15).

Each warp does its 16 rows at once, since compilers copy accumulators that are still in flight.
Until a wait retires the group, its reads of shared memory and its registers count as in use.
"""

from gputool_core.emulator.instructions.mma import (
    PARTIAL_WARP,
    Product,
    finish_product,
    fragment_rows,
    operand_layout,
    product_table,
    take_shape,
    take_types,
)
from gputool_core.emulator.instructions.moves import do_nothing
from gputool_core.emulator.native.lanes import ALL, fill_bytes
from gputool_core.emulator.native.routines import helper, routine
from gputool_core.emulator.native.structs import I64
from gputool_core.emulator.program.decoder import B64, PRED, Decoder, instruction
from gputool_core.emulator.runtime.clocks import learn_time
from gputool_core.emulator.runtime.divergence import retry_later, wake
from gputool_core.emulator.runtime.findings import cause, halt
from gputool_core.emulator.runtime.matrices import (
    A,
    B,
    C,
    SharedOperand,
    read_fragment,
    read_shared,
)
from gputool_core.emulator.runtime.memory import lane_word
from gputool_core.emulator.runtime.ranges import add_marked, stamp
from gputool_core.emulator.runtime.rows import control
from gputool_core.emulator.runtime.state import ASYNC_PROXY, NEEDS_WARP, SETS_SHADOWS, Op, Warp

_NEGATES_A, _NEGATES_B, _TRANSPOSES_A, _TRANSPOSES_B = (1 << bit for bit in range(4))
_SIGN = -(1 << 63)
_TCGEN05_ONLY = 1 << 61

_PARTIAL_GROUP = cause("barrier-misuse", "{op} needs a warpgroup of 128 threads")


@helper
def _group_agent(warp: Warp) -> int:
    """The four warps' tensor cores count as one, as CUTLASS lets one thread release for all."""
    return warp.machine.threads + (warp.agent >> 5) - (warp.index & 3)


@routine
def _read_operand(warp: Warp, op: Op, product: Product, is_b: bool) -> bool:
    machine, index = warp.machine, int(is_b)
    operand = SharedOperand(machine.scratch)
    operand.descriptor = lane_word(warp, op, 2 * index, 0) & ~_TCGEN05_ONLY
    operand.rank, operand.is_mn_major = warp.block.rank, op.mode & _TRANSPOSES_A << index != 0
    operand.element, operand.k = product.fragments[index].element, product.k
    operand.per_chunk = 128 // operand.element.bits
    operand.sign = _SIGN if op.mode & _NEGATES_A << index else 0
    operand.first, operand.count = (0, product.n) if is_b else (16 * (warp.index & 3), 16)
    operand.stride, operand.k_stride = (1, product.n) if is_b else (product.k, 1)
    operand.target = 0
    is_within = read_shared(warp, op, 0, operand)
    add_marked(warp, operand.rank)
    operand.target = machine.scratch + (B if is_b else A)
    return is_within and read_shared(warp, op, 0, operand)


@routine
def _multiply(warp: Warp, op: Op, lanes: int) -> None:
    """Its data are A, if in registers, and D. Its controls are two descriptors and scale-d."""
    machine, product, group = warp.machine, Product(op.table.address), warp.mma_committed + 1
    if lanes != ALL or warp.index | 3 >= machine.block_warps:
        halt(warp, op, lanes, PARTIAL_WARP if lanes != ALL else _PARTIAL_GROUP, lanes, 0)
        return
    a, c = product.fragments[0], product.fragments[2]
    stamp(warp, op, 0, ASYNC_PROXY, _group_agent(warp), group)
    if a.words:
        read_fragment(warp, op, op.results, a.words, a.layout, a.element, A)
        for index in range(16 * product.k if op.mode & _NEGATES_A else 0):
            I64(machine.scratch + A)[index] ^= _SIGN
    if not (
        (a.words or _read_operand(warp, op, product, False))
        and _read_operand(warp, op, product, True)
    ):
        return
    if control(warp, op, 4)[0]:
        read_fragment(warp, op, op.results + a.words, c.words, c.layout, c.element, C)
    else:
        fill_bytes(machine.scratch + C, 0, 8 * 16 * product.n)
    finish_product(warp, op, product)
    warp.is_watched = True
    for index in range(op.results):
        warp.mma_groups[-op.operands[index] >> 7] = group


@instruction("wgmma.mma_async")
def _multiply_instruction(decoder: Decoder) -> None:
    decoder.ignore("sync", "aligned")
    shape, types = take_shape(decoder), take_types(decoder)
    if len(types) != 3 or shape.m != 64 or shape.n > 256 or shape.k * types[1].bits != 256:
        decoder.refuse()
    shape, (d, a, b) = shape._replace(m=16), types
    is_in_registers = len(decoder.items(decoder.operand(1))) > 1
    left = operand_layout(decoder, "a", shape, a) if is_in_registers else None
    sums = operand_layout(decoder, "d", shape, d)
    table = product_table(decoder, shape, [a, b, d, d], [left, None, sums, sums])
    given = [*map(decoder.number, range(4, len(decoder.operands)))]
    scales, transposes = given[:2], [0] * is_in_registers + given[2:]
    mode = sum(_NEGATES_A << n for n, scale in enumerate(scales) if scale < 0)
    mode += sum(_TRANSPOSES_A << n for n, flag in enumerate(transposes[:2]) if flag)
    results = fragment_rows(decoder, 0, d, sums, writes=True)
    data = (*fragment_rows(decoder, 1, a, left), *results) if left else results
    controls = decoder.rows([0 if left else decoder.operand(1), decoder.operand(2)], B64)
    controls += decoder.rows([decoder.operand(3)], PRED)
    decoder.scope.features |= {"async proxy", "mbarriers"}
    decoder.wait_advice = "wait with wgmma.wait_group before the buffer is released or reused"
    flags = NEEDS_WARP | SETS_SHADOWS
    decoder.emit(_multiply, results, data, controls, table=table, mode=mode, flags=flags)


@routine
def _commit(warp: Warp, op: Op, lanes: int) -> None:
    warp.mma_committed += 1
    for index in range(warp.index & -4, min((warp.index | 3) + 1, warp.machine.block_warps)):
        wake(warp.block.warps[index])


@routine
def wait_for_group(warp: Warp, op: Op, lanes: int) -> None:
    group = warp.mma_committed - op.size
    for index in range(warp.index & -4, min((warp.index | 3) + 1, warp.machine.block_warps)):
        if warp.block.warps[index].mma_committed < group:
            retry_later(warp, op, lanes)
            return
    if group > warp.mma_retired:
        warp.mma_retired = group
        learn_time(warp, lanes, _group_agent(warp), group)


@instruction("wgmma")
def _group_instruction(decoder: Decoder) -> None:
    decoder.ignore("sync", "aligned")
    decoder.scope.features.add("mbarriers")
    action = decoder.require("fence", "commit_group", "wait_group")
    if action == "wait_group":
        decoder.unconfirmed.append(
            "one warp's wgmma.wait_group retires the whole warpgroup's reads"
        )
        decoder.emit(wait_for_group, size=decoder.number(0) % 2**32, flags=NEEDS_WARP)
    else:
        decoder.emit(do_nothing if action == "fence" else _commit, flags=NEEDS_WARP)
