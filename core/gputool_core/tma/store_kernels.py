"""Shared to global memory: stores, scatters and reductions."""

from gputool_core.jit import intrinsics, kernel, subroutine
from gputool_core.jit.intrinsics import Words, address_of, load, store, words_at
from gputool_core.tensormap.descriptor import CHUNK_BYTES
from gputool_core.tma import plan as at
from gputool_core.tma import walk
from gputool_core.tma.load_kernels import Bytes, Integers
from gputool_core.tma.reductions import REPLACE, combine
from gputool_core.tma.walk import OUTSIDE, ZERO, swizzle_mask


@kernel
def store_checked(
    plan: Integers,
    operands: Integers | bytes,
    tensor: Bytes,
    shared: Bytes,
    operation: int,
    kind: int,
) -> bool:
    """Do one store and return True, or do nothing and return False."""
    plan_words, operand_words = words_at(address_of(plan)), words_at(address_of(operands))
    if not walk.is_legal_store(plan_words, operand_words, tensor.size, shared.size):
        return False
    column = walk.column_bytes(plan_words, operand_words[at.COORDS])
    width = stored_width(plan_words, column)
    step = plan_words[at.STRIDES] * plan_words[at.STEPS]
    rows = walk.row_count(plan_words, operand_words) if width > 0 else 0
    # That overrun may pass the array's end, so walk once to see before writing anything.
    for writing in (False, True):
        row, cursor = ZERO, walk.first_cursor(plan_words, operand_words)
        while row < rows:
            length, offset, cursor = walk.next_run(plan_words, operand_words, cursor, row)
            if offset != OUTSIDE:
                if offset + (length - 1) * step + column + width > tensor.size:
                    return False
                for index in range(length * writing):
                    address = operand_words[at.SMEM_ADDRESS] + (row + index) * plan_words[at.PITCH]
                    target = address_of(tensor) + offset + index * step + column
                    store_row(
                        plan_words, target, address_of(shared), address, width, operation, kind
                    )
            row += length
    return True


@subroutine
def stored_width(plan: Words, column: int) -> int:
    """The hardware clips a row at the next 16-byte boundary, not at its last element."""
    limit = plan[at.TENSOR_ROW_BYTES] + CHUNK_BYTES - 1 & -CHUNK_BYTES
    width: int = min(limit - column, plan[at.ROW_BYTES])
    return width


@subroutine
def store_row(
    plan: Words, target: int, shared: int, address: int, width: int, operation: int, kind: int
) -> None:
    mask, size = swizzle_mask(plan[at.MASKS], address), plan[at.ELEMENT_BITS] >> 3
    if plan[at.IS_PADDED]:  # Four values of 6 bits, a byte each, pack into 3 bytes.
        for group in range(width // 3):
            spread, packed = intrinsics.load32(shared + (address + 4 * group ^ mask)), 0
            for value in range(4):
                packed |= (spread >> 8 * value & 0x3F) << 6 * value
            intrinsics.store16(target + 3 * group, packed)
            intrinsics.store8(target + 3 * group + 2, packed >> 16)
        return
    if operation == REPLACE:
        for byte in range(0, width, 8):  # The largest piece that every swizzle keeps whole.
            store(target + byte, load(shared + (address + byte ^ mask)))
        return
    for byte in range(0, width, size):
        old, new = _read(target + byte, size), _read(shared + (address + byte ^ mask), size)
        result = combine(operation, kind, 8 * size, old, new)
        if size == 2:
            intrinsics.store16(target + byte, result)
        elif size == 4:
            intrinsics.store32(target + byte, result)
        else:
            store(target + byte, result)


@subroutine
def _read(address: int, size: int) -> int:
    bits: int = (
        intrinsics.load16(address)
        if size == 2
        else intrinsics.load32(address)
        if size == 4
        else load(address)
    )
    return bits
