"""`tcgen05.mma`, `tcgen05.cp` and `tcgen05.commit` (PTX ISA, sections 9.7.16.9 to 9.7.16.12).

They are checked when one thread issues them, and done later, in order. The layouts are those of
CUTLASS's `mma_traits_sm100_frag.hpp` and `copy_traits_sm100.hpp`.
"""

import numpy as np

from gputool_core.emulator.instructions.bulk_copies import in_block
from gputool_core.emulator.instructions.mbarriers import find_mbarrier, mbarrier_address, signal
from gputool_core.emulator.instructions.tcgen05_kinds import (
    KINDS,
    Kind,
    block_rows,
    descriptor_problem,
    kind_table,
    n_of,
)
from gputool_core.emulator.instructions.tcgen05_memory import (
    COLUMN_BYTES,
    UNCONFIRMED_LAYOUT,
    cell,
    cta_group,
    is_allocated,
    tensor_address,
)
from gputool_core.emulator.native.lanes import ALL, each_lane, first
from gputool_core.emulator.native.routines import entry_point, helper, invoke, routine
from gputool_core.emulator.native.structs import I64, U32
from gputool_core.emulator.program.decoder import B64, PRED, Decoder, instruction
from gputool_core.emulator.runtime.clocks import add_clock, clear_clock, publish
from gputool_core.emulator.runtime.findings import NO_OP, cause, halt, report_pair
from gputool_core.emulator.runtime.matrices import (
    UNWRITTEN,
    A,
    B,
    C,
    Element,
    SharedOperand,
    code_of,
    element_type,
    is_unwritten,
    multiply,
    read_shared,
    value_of,
)
from gputool_core.emulator.runtime.memory import lane_word
from gputool_core.emulator.runtime.ranges import add_marked, add_range, stamp
from gputool_core.emulator.runtime.rows import control
from gputool_core.emulator.runtime.state import (
    ASYNC_PROXY,
    CLUSTER,
    STOPPED,
    WRITE,
    Block,
    MBarrier,
    Op,
    Task,
    Warp,
)
from gputool_core.emulator.runtime.tasks import new_task, schedule
from gputool_core.jit.intrinsics import as_bits, as_float
from gputool_core.ptx.operands import Address, Group
from gputool_core.stage.matrix_descriptor import swizzle_code

# Each control becomes a word of the task. A descriptor takes two.
_D, _A, _B, _INSTRUCTION, _ADDS, _A_SCALES, _B_SCALES, _DISABLED = 0, 1, 3, 5, 6, 7, 8, 9
_SIGN = -(1 << 63)
_COPY_SHAPES = {"128x256b": (128, 8), "128x128b": (128, 4), "64x128b": (64, 4), "32x128b": (32, 4)}
_WAIT_ADVICE = "wait for the mbarrier of a later tcgen05.commit first"

_NO_PEER = cause("tensor-memory", "{op} needs a pair of blocks", "launch clusters of an even size")
_NOT_DUPLICATED = cause(
    "tensor-memory",
    "{op} needs the same operand in lanes {1} and {2} of column {0} of tensor memory, which differ",
    "duplicate it for every 32 lanes that use it, as tcgen05.cp does with .warpx4 or .warpx2",
)
_BAD_LANE = cause("tensor-memory", "{op} has a matrix that starts at lane {0} of tensor memory")


@helper
def _place(
    block: Block, address: int, rows: int, columns: int, is_paired: bool, m: int, n: int
) -> int:
    """The cell of element (m, n) of a block's accumulator."""
    lane, column = (address >> 16) + m, (address & 0xFFFF) + n
    if rows == 64 and is_paired:
        lane, column = lane + 64 * (n >= columns // 2), column - columns // 2 * (n >= columns // 2)
    elif rows == 64:
        lane += m // 16 * 16
    return cell(block, lane, column)


@routine
def _note_columns(
    task: Task, block: Block, address: int, count: int, is_half: bool, flags: int
) -> bool:
    """Check and record an access to columns, in all lanes or in 16 of every 32."""
    warp, lane, start = task.warp, first(task.lanes), address >> 16
    if start and not (is_half and start == 16):
        halt(warp, task.op, task.lanes, _BAD_LANE, start, 0)
        return False
    if not is_allocated(warp, task.op, lane, block, address & 0xFFFF, count):
        return False
    stamp(warp, task.op, lane, flags, warp.machine.threads + (warp.agent >> 5), task.due)
    for part in range(4 * count):
        at = cell(block, start, address & 0xFFFF) + 128 * part
        add_range(warp, block.tensor_memory, at, 64 if is_half else 128)
    return True


@routine
def _from_shared(
    task: Task, rank: int, index: int, count: int, k: int, element: Element, target: int, width: int
) -> bool:
    """Read A or B, whose descriptor is word `index`. With no target, check and record that."""
    warp, operand = task.warp, SharedOperand(task.warp.machine.scratch)
    flags = task.words[_INSTRUCTION] >> (index == _B)
    operand.descriptor, operand.rank = task.words[index] | task.words[index + 1] << 32, rank
    operand.is_mn_major, operand.sign = flags >> 15 & 1 != 0, _SIGN if flags >> 13 & 1 else 0
    operand.element, operand.per_chunk = element, k // 2 if task.op.size else 4
    operand.first, operand.count, operand.k, operand.target = 0, count, k, target
    operand.stride, operand.k_stride = (1, width) if index == _B else (k, 1)
    lane = first(task.lanes)
    stamp(warp, task.op, lane, ASYNC_PROXY, warp.machine.threads + (warp.agent >> 5), task.due)
    is_within = read_shared(warp, task.op, lane, operand)
    add_marked(warp, rank)
    return is_within


@helper
def _cell_value(block: Block, at: int, element: Element, shift: int) -> int:
    region, mask = block.tensor_memory, (1 << element.bits) - 1
    if U32(region.shadow + at)[0] >> shift & mask:
        return UNWRITTEN
    return value_of(element, U32(region.data + at)[0] >> shift & mask)


@routine
def _check_copy(task: Task, block: Block, at: int, other: int, bits: int) -> None:
    """Report if some bits of two cells differ, which the ISA wants to be duplicates."""
    data, shadow = block.tensor_memory.data, block.tensor_memory.shadow
    differences = U32(data + at)[0] ^ U32(data + other)[0]
    if (differences | U32(shadow + at)[0] ^ U32(shadow + other)[0]) & bits:
        column, offset = divmod(at - block.tensor_memory.start, COLUMN_BYTES)
        lane = offset // 4
        other_lane = lane + (other - at) // 4
        report_pair(
            task.warp, task.op, task.lanes, _NOT_DUPLICATED, NO_OP, column, lane, other_lane, 0
        )


@routine
def _scale(task: Task, block: Block, kind: Kind, is_b: bool, count: int, is_split: bool) -> None:
    """Multiply each row of A, or column of B, by its factors: a byte for each part of K.

    Each 32 lanes of D take the factors from the same lanes, so all that need one must have a copy.
    """
    flags, address = task.words[_INSTRUCTION], task.words[_B_SCALES if is_b else _A_SCALES]
    element, skipped = Element(kind.scale_types[flags >> 23 & 1]), flags >> (4 if is_b else 29) & 3
    values, used = I64(task.warp.machine.scratch + (B if is_b else A)), (1 << 8 * kind.scales) - 1
    copies, step = (2 if is_split else 4, 32) if is_b else (1 + is_split, 64)
    for index in range(count):
        half = count // 2 if is_b and is_split and index >= count // 2 else 0
        lane = (index - half) % 32 + 64 * (half != 0) if is_b else index
        at = cell(block, lane, (address & 0xFFFF) + (index - half) // 32)
        for number in range(1, copies):
            _check_copy(task, block, at, at + 4 * step * number, used << 8 * skipped)
        for depth in range(kind.k):
            factor = _cell_value(block, at, element, 8 * (skipped + depth * kind.scales // kind.k))
            place = depth * count + index if is_b else index * kind.k + depth
            values[place] = as_bits(as_float(values[place]) * as_float(factor))


@routine
def _multiply_in(task: Task, block: Block, rows: int, n: int, is_issue: bool) -> bool:
    """Check, or else do, one block's part of an MMA."""
    op, machine, words = task.op, task.warp.machine, task.words
    kind, flags, is_paired = Kind(op.table.address), words[_INSTRUCTION], op.size == 2
    k, scratch, is_split = kind.k, 0 if is_issue else machine.scratch, is_paired and rows == 64
    result = 1 if kind.scales else 3 if flags & 0x38 == 0x28 else flags >> 4 & 3
    a, b = Element(kind.in_shared[flags >> 7 & 7]), Element(kind.in_shared[flags >> 10 & 7])
    d, is_half = Element(kind.results[result]), rows == 64 and not is_paired
    for part in range(op.size):  # Each block of a pair holds half of B.
        target, rank = scratch + B + 8 * part * n // op.size, block.rank & -op.size | part
        if not _from_shared(task, rank, _B, n // op.size, k, b, target if scratch else 0, n):
            return False
    if op.mode:
        a = Element(kind.in_tensor_memory[flags >> 7 & 7])
    elif not _from_shared(task, block.rank, _A, rows, k, a, scratch + A if scratch else 0, 0):
        return False
    if is_issue:
        b_columns = (n // (1 + is_split) + 31) // 32
        return (
            (not op.mode or _note_columns(task, block, words[_A], 8, is_half, 0))
            and (
                not kind.scales
                or _note_columns(task, block, words[_A_SCALES], rows // 32, False, 0)
            )
            and (
                not kind.scales or _note_columns(task, block, words[_B_SCALES], b_columns, False, 0)
            )
            and _note_columns(task, block, words[_D], n // (1 + is_split), is_half, WRITE)
        )

    sums, region = I64(scratch + C), block.tensor_memory
    for m in range(rows):
        for depth in range(k if op.mode else 0):
            at = _place(block, words[_A], rows, 64, is_paired, m, depth * a.bits >> 5)
            value = _cell_value(block, at, a, depth * a.bits & 31)
            if is_split:  # Lanes 64 to 127 have the same rows, for the other half of N.
                _check_copy(task, block, at, at + 4 * 64, ALL)
            I64(scratch + A)[m * k + depth] = value ^ _SIGN if flags >> 13 & 1 else value
        for column in range(n):
            at = _place(block, words[_D], rows, n, is_paired, m, column)
            earlier = as_float(_cell_value(block, at, d, 0)) if words[_ADDS] else 0.0
            sums[m * n + column] = as_bits(earlier / (1 << kind.accumulator_shift))
    if kind.scales:
        _scale(task, block, kind, False, rows, is_split)
        _scale(task, block, kind, True, n, is_split)
    multiply(machine, rows, n, k, a, b, kind.codes[result], kind.group)
    for m in range(rows):
        for column in range(n):
            at, value = (
                _place(block, words[_D], rows, n, is_paired, m, column),
                sums[m * n + column],
            )
            lane = (at - region.start) % COLUMN_BYTES // 4 + 128 * (block.rank & op.size - 1)
            if not words[_DISABLED + (lane >> 5)] >> (lane & 31) & 1:
                U32(region.data + at)[0] = code_of(d, value)
                U32(region.shadow + at)[0] = ALL if is_unwritten(value) else 0
    return True


@routine
def _multiply(task: Task, lanes: int) -> None:
    """With no lanes, it is being issued."""
    warp, op, words = task.warp, task.op, task.words
    flags = words[_INSTRUCTION]
    if not lanes:
        a, b = swizzle_code(words[_A + 1] << 32), swizzle_code(words[_B + 1] << 32)
        problem = descriptor_problem(op, flags, a, b)
        if problem:
            halt(warp, op, task.lanes, problem, flags, 0)
            return
    for part in range(op.size):
        block = warp.cluster.blocks[warp.block.rank & -op.size | part]
        if not _multiply_in(task, block, block_rows(op, flags), n_of(flags), not lanes):
            return


@routine
def _copy(task: Task, lanes: int) -> None:
    """Its table has the rows and columns, the type of a word, and each lane's source row."""
    warp, op = task.warp, task.op
    rows, columns, address = op.table[0], op.table[1], task.words[_D]
    words = I64(warp.machine.scratch + A)
    for part in range(op.mode):
        block = warp.cluster.blocks[warp.block.rank & -op.mode | part]
        target, element = words.address if lanes else 0, Element(op.table[2])
        if not _from_shared(task, block.rank, _A, rows, columns, element, target, 0):
            return
        if not lanes:
            _note_columns(task, block, address, columns, False, WRITE)
        for index in range(128 * columns if lanes else 0):
            lane, column = index // columns, index % columns
            at, value = (
                cell(block, lane, (address & 0xFFFF) + column),
                words[op.table[3 + lane] * columns + column],
            )
            U32(block.tensor_memory.data + at)[0] = code_of(element, value)
            U32(block.tensor_memory.shadow + at)[0] = ALL if is_unwritten(value) else 0


@routine
def _issue(warp: Warp, op: Op, lanes: int) -> None:
    if op.target > 1 and warp.machine.cluster_blocks & 1:
        halt(warp, op, lanes, _NO_PEER, 0, 0)
        return
    for lane in each_lane(lanes):
        task = new_task(warp, op, 1 << lane)
        for index in range(_DISABLED + 8):
            task.words[index] = control(warp, op, index)[lane] if index < op.controls else 0
        warp.tcgen05_issued += 1
        task.due, task.is_ordered = warp.tcgen05_issued, True  # Its time, until it is scheduled.
        invoke(op.follow_up, task, 0)
        if warp.machine.status == STOPPED:
            return
        schedule(task)


@instruction("tcgen05.mma")
def _multiply_instruction(decoder: Decoder) -> None:
    blocks, name = cta_group(decoder), decoder.require(*(f"kind::{name}" for name in KINDS))[6:]
    decoder.ignore("collector::")
    if decoder.take("sp", "ws", "ashift"):
        decoder.refuse()
    is_in_tensor_memory, rest = isinstance(decoder.operand(1), Address), decoder.operands[4:]
    zero, scales, factors = decoder.constant(0).rows, 0, decoder.constant(0).rows * 2
    if name.startswith("mx"):
        decoder.require("block_scale")
        size = decoder.take("scale_vec::1X", "scale_vec::2X", "scale_vec::4X", "block16", "block32")
        scales = 4 if size in ("scale_vec::4X", "block16") else KINDS[name][0] // 32
        factors, rest = tensor_address(decoder, 4) + tensor_address(decoder, 5), rest[2:]
    disabled = (
        decoder.rows(decoder.items(rest.pop(0), 4 * blocks))
        if rest and isinstance(rest[0], Group)
        else ()
    )
    adds, shift = [*rest, 0][:2] if rest else decoder.refuse("it has too few operands")
    if not isinstance(shift, int) or shift not in range(16):
        decoder.refuse()
    a = (
        tensor_address(decoder, 1) + zero
        if is_in_tensor_memory
        else decoder.rows([decoder.operand(1)], B64)
    )
    controls = *tensor_address(decoder, 0), *a, *decoder.rows([decoder.operand(2)], B64)
    controls += (
        *decoder.rows([decoder.operand(3)]),
        *decoder.rows([adds], PRED),
        *factors,
        *disabled,
    )
    decoder.wait_advice = _WAIT_ADVICE
    decoder.unconfirmed.append(UNCONFIRMED_LAYOUT)
    decoder.emit(
        _issue,
        controls=controls,
        table=kind_table(decoder, name, scales, shift),
        size=blocks,
        target=blocks,
        mode=is_in_tensor_memory,
        follow_up=entry_point(_multiply),
    )


@instruction("tcgen05.cp")
def _copy_instruction(decoder: Decoder) -> None:
    blocks, (rows, columns) = cta_group(decoder), _COPY_SHAPES[decoder.require(*_COPY_SHAPES)]
    lanes, spread = np.arange(128), decoder.take("warpx2::02_13", "warpx2::01_23", "warpx4")
    sources = (
        lanes // 64 * 32 + lanes % 32 if spread == "warpx2::01_23" and rows == 64 else lanes % rows
    )
    decoder.wait_advice = _WAIT_ADVICE
    decoder.unconfirmed.append(UNCONFIRMED_LAYOUT)
    decoder.emit(
        _issue,
        controls=(*tensor_address(decoder, 0), *decoder.rows([decoder.operand(1)], B64)),
        table=np.array([rows, columns, element_type("s32", 32).ctypes.data, *sources], np.int64),
        mode=blocks,
        target=blocks,
        follow_up=entry_point(_copy),
    )


@routine
def _commit(warp: Warp, op: Op, lanes: int) -> None:
    machine = warp.machine
    for lane in each_lane(lanes):
        address = lane_word(warp, op, 0, lane)
        for rank in each_lane(control(warp, op, 2)[lane] & 0xFFFF if op.mode else 1):
            barrier = find_mbarrier(warp, op, lane, in_block(address, rank) if op.mode else address)
            if not barrier:
                return
            task = new_task(warp, op, 1 << lane)
            task.words[0], task.is_ordered = barrier.address, True
            if machine.checks_races:
                clear_clock(machine, task.clock)
                publish(warp, 1 << lane, task.clock)
                task.clock.times[machine.threads + (warp.agent >> 5)] = warp.tcgen05_issued
            schedule(task)


@routine
def _arrive(task: Task, lanes: int) -> None:
    barrier = MBarrier(task.words[0])
    if barrier.is_valid:  # Triton invalidates barriers whose last arrivals nobody waits for.
        add_clock(task.warp.machine, barrier.arriving, task.clock)
        signal(task.warp, task.op, barrier, 1, 0, 0)


@instruction("tcgen05.commit")
def _commit_instruction(decoder: Decoder) -> None:
    cta_group(decoder)
    decoder.ignore("mbarrier::arrive::one", "b64")
    multicasts, space = decoder.has("multicast::cluster"), decoder.space()
    controls = (
        *mbarrier_address(decoder, 0, space and CLUSTER),
        *decoder.rows([decoder.operand(1) if multicasts else 0]),
    )
    decoder.emit(_commit, controls=controls, mode=multicasts, follow_up=entry_point(_arrive))
