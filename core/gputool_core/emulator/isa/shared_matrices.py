"""Reads a tensor core's operand from shared memory, through its matrix descriptor."""

from gputool_core.emulator.ir.ops import Op, Space
from gputool_core.emulator.isa.matrices import UNWRITTEN, Element, UnwrittenOrigin
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.addresses import (
    SHARED_BASE,
    in_block,
)
from gputool_core.emulator.machine.arena import stop
from gputool_core.emulator.machine.doubted_lines import doubted_lines, line_number
from gputool_core.emulator.machine.faults import Cause, halt, unsupported
from gputool_core.emulator.machine.lines import add_chunk, announce_chunks
from gputool_core.emulator.machine.regions import locate, shared_region
from gputool_core.emulator.machine.state import Access, Region, Status, Task, Warp
from gputool_core.emulator.native.lanes import first
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64, U16, Struct, size_of
from gputool_core.emulator.native.system import low_bits, on_stack
from gputool_core.stage.matrix_descriptor import byte_address, swizzle_code

_BAD_DESCRIPTOR = Cause(
    "tma-fault", "{op} has the matrix descriptor {descriptor:#018x}, whose swizzle is none"
)
_SWIZZLE_32B = 6
_WIDER_THAN_SWIZZLE = unsupported(
    "{op} has a K-major B of 64 bytes along K with the 32-byte swizzle, which is not emulated"
)


class SharedOperand(Struct):
    """Rows of A or columns of B."""

    descriptor: int
    rank: int  # Of the block that holds it.
    is_mn_major: bool
    element: Element
    per_chunk: int  # The elements in 16 bytes.
    sign: int  # A bit to flip in each value.
    first: int  # Along M or N.
    count: int
    k: int

    def extents(self) -> tuple[int, int]:
        """Its rows as they lie in memory, and the elements in each."""
        return (self.k, self.count) if self.is_mn_major else (self.count, self.k)

    def chunk_address(self, index: int, chunk: int) -> int:
        is_mn = self.is_mn_major
        if is_mn:
            chunk += self.first // self.per_chunk
        offset = byte_address(
            self.descriptor, is_mn, index if is_mn else self.first + index, 16 * chunk
        )
        return in_block(SHARED_BASE, self.rank) + offset


def new_operand() -> SharedOperand:
    operand: SharedOperand = on_stack(SharedOperand, size_of(SharedOperand) // 8)
    return operand


@routine
def announce_operand(access: Access, operand: SharedOperand) -> bool:
    """Check its bounds, and tell checks of its bytes. If it is refused, the run stops."""
    warp, op, lane, code = (
        access.warp,
        access.op,
        first(access.lanes),
        swizzle_code(operand.descriptor),
    )
    if code & 1 and code != 1:
        halt(warp, op, 1 << lane, _BAD_DESCRIPTOR(descriptor=operand.descriptor))
        return False
    (rows, length), region = operand.extents(), Region(0)
    if code == _SWIZZLE_32B and not operand.is_mn_major and length > 2 * operand.per_chunk:
        halt(warp, op, 1 << lane, _WIDER_THAN_SWIZZLE())  # Neither the ISA nor CuTe has a layout.
        return False
    for index in range(rows):
        for chunk in range((length + operand.per_chunk - 1) // operand.per_chunk):
            address = operand.chunk_address(index, chunk)
            if not region or not region.start <= address <= region.end - 16:
                region = locate(warp, op, lane, address, 16, 1, Space.CLUSTER, False)
                if not region:
                    stop(warp.machine, Status.STOPPED)
                    return False
                events.matrix_described(warp, op, lane, address, code)
            add_chunk(warp.machine, address)
    announce_chunks(access, operand.rank)
    return True


@routine
def read_operand(
    warp: Warp, op: Op, task: Task, operand: SharedOperand, matrix: I64, stride: int, k_stride: int
) -> None:
    """The strides are the matrix's, in elements: along M or N, and along K."""
    element, per_chunk, sign = operand.element, operand.per_chunk, operand.sign
    (rows, length), bits, values = operand.extents(), element.bits, element.values
    across, down = (stride, k_stride) if operand.is_mn_major else (k_stride, stride)
    doubted = doubted_lines(warp, task)
    for index in range(rows):
        for chunk in range((length + per_chunk - 1) // per_chunk):
            address, start = operand.chunk_address(index, chunk), chunk * per_chunk
            region, target = shared_region(warp, address), matrix.at(index * down + start * across)
            data, shadow = region.data + address, I64(region.shadow + address)
            is_doubted = doubted[line_number(operand.rank, address)] if doubted else 0
            if bits == 16 and length - start >= 8 and not shadow[0] | shadow[1] | is_doubted:
                for place in range(8):
                    target[place * across] = values[U16(data)[place]] ^ sign
                continue
            for place in range(min(per_chunk, length - start)):
                byte, shift = place * bits >> 3, place * bits & 7
                value = element.value(I64(data + byte)[0] >> shift & low_bits(bits)) ^ sign
                if I64(shadow.address + byte)[0] >> shift & low_bits(bits) or is_doubted:
                    value, UnwrittenOrigin.of(warp.machine).op = UNWRITTEN, op.index
                target[place * across] = value
