"""Follows unwritten bits through registers, and reports them where they reach a result.

Reading unwritten memory is no fault: correct kernels read padding and drop it. Only warps that
have done so pay for any of this.
"""

from gputool_core.emulator.native.lanes import ALL, copy_lanes, each_lane, fill, fill_bytes, nonzero
from gputool_core.emulator.native.routines import helper, invoke, routine
from gputool_core.emulator.native.structs import I64, U32
from gputool_core.emulator.runtime.findings import cause, report_pair
from gputool_core.emulator.runtime.rows import (
    origin_of,
    row,
    set_origin,
    shadow,
    unwritten_lanes,
)
from gputool_core.emulator.runtime.state import (
    COMPUTES,
    COPIES,
    MOVES_BITS,
    ROW_BYTES,
    SETS_SHADOWS,
    Op,
    Warp,
)

MOST_OPERANDS = 32  # Of an op that moves bits.

REACHES_MEMORY = cause("{other_kind}", "{op} stores to {0:address} {other_source}", "{other_fix}")
_REACHES_CONTROL = cause("{other_kind}", "{op} depends on {other_source}", "{other_fix}")
_MMA_IN_FLIGHT = cause(
    "race",
    "{op} uses a register that a wgmma may still be writing",
    "wait for it with wgmma.commit_group and wgmma.wait_group first",
)


@routine
def report_unwritten(warp: Warp, op: Op, lanes: int, operand: int, cause: int, value: int) -> None:
    lanes &= unwritten_lanes(warp, operand)
    if lanes:
        report_pair(warp, op, lanes, cause, origin_of(warp, operand), value, 0, 0, 0)


@helper
def _xor_rows(target: U32, left: U32, right: U32, keep: int) -> None:
    for lane in each_lane(ALL):
        target[lane] = target[lane] & keep | left[lane] ^ right[lane]


@routine
def _trace_bits(warp: Warp, op: Op, changed: int) -> None:
    """Put into `changed` the result bits that flipping unwritten bits changes.

    Each source's are flipped alone, and then all together.
    """
    operands = I64(changed + MOST_OPERANDS * ROW_BYTES)
    plain = operands.address + 8 * MOST_OPERANDS
    trial = plain + MOST_OPERANDS * ROW_BYTES
    total = op.results + op.data
    fill_bytes(changed, 0, op.results * ROW_BYTES)
    for flipped in range(op.results - 1, total + 1):  # The first flips none, and the last all.
        if op.results <= flipped < total and not unwritten_lanes(warp, op.operands[flipped]):
            continue
        for index in range(total):
            source, spare = op.operands[index], trial + index * ROW_BYTES
            operands[index] = source
            if index < op.results:
                operands[index] = plain + index * ROW_BYTES if flipped < op.results else spare
            elif flipped in (index, total):
                _xor_rows(U32(spare), row(warp, source), shadow(warp, source), 0)
                operands[index] = spare
        invoke(op.handler, warp.frame, operands, ALL)
        for index in range(op.results if flipped >= op.results else 0):
            offset = index * ROW_BYTES
            _xor_rows(U32(changed + offset), U32(plain + offset), U32(trial + offset), -1)


@routine
def _propagate(warp: Warp, op: Op, lanes: int) -> None:
    unwritten = origin = group = 0
    for index in range(op.results, op.results + op.data):
        source = op.operands[index]
        if source < 0:
            group = max(group, warp.mma_groups[-source >> 7])
            if nonzero(shadow(warp, source)) & lanes:
                unwritten |= nonzero(shadow(warp, source)) & lanes
                origin = origin_of(warp, source)
    changed = warp.machine.scratch
    if unwritten and op.flags & MOVES_BITS:
        _trace_bits(warp, op, changed)
    for index in range(op.results):
        result = op.operands[index]
        warp.mma_groups[-result >> 7] = group if op.flags & COPIES else 0
        if unwritten and op.flags & MOVES_BITS:
            copy_lanes(shadow(warp, result), lanes, changed + index * ROW_BYTES)
        else:
            fill(shadow(warp, result), lanes, 0)
            fill(shadow(warp, result), unwritten, ALL)
        if unwritten:
            set_origin(warp, result, origin)


@routine
def watch(warp: Warp, op: Op, lanes: int) -> None:
    """Before `op` runs, check its controls and set its results' shadows."""
    if not op.flags & (COPIES | SETS_SHADOWS):
        for index in range(op.results, op.results + op.data if lanes else 0):
            source = op.operands[index]
            if source < 0 and warp.mma_groups[-source >> 7] > warp.mma_retired:
                report_pair(warp, op, lanes, _MMA_IN_FLIGHT, -1, 0, 0, 0, 0)
    if op.flags & COMPUTES:
        _propagate(warp, op, lanes)
        doubtful = unwritten_lanes(warp, op.guard) & warp.active if op.guard else 0
        for index in range(op.results if doubtful else 0):
            fill(shadow(warp, op.operands[index]), doubtful, ALL)
            set_origin(warp, op.operands[index], origin_of(warp, op.guard))
        return
    if op.guard:
        report_unwritten(warp, op, warp.active, op.guard, _REACHES_CONTROL, 0)
    for index in range(op.controls):
        control = op.operands[op.results + op.data + index]
        report_unwritten(warp, op, lanes, control, _REACHES_CONTROL, 0)
    for index in range(0 if op.flags & SETS_SHADOWS else op.results):
        fill(shadow(warp, op.operands[index]), lanes, 0)
        warp.mma_groups[-op.operands[index] >> 7] = 0
