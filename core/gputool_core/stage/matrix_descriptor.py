"""The 64-bit descriptor through which `wgmma` and `tcgen05` read a matrix in shared memory.

The fields and the canonical layouts are those of the PTX ISA, sections 9.7.15.5 and 9.7.16.4.
Kernels may call the subroutines.
"""

from typing import NamedTuple

from gputool_core.jit import subroutine

CHUNK_BYTES = 16  # The unit of every field; a swizzle keeps a chunk whole.
# By tcgen05's code, in bits 61 to 63. wgmma has only the upper two bits, so only the even codes.
SWIZZLE_NAMES = {0: "none", 1: "128B_atom32", 2: "128B", 4: "64B", 6: "32B"}
_ATOM32 = 1
_FIELD = 0x3FFF


class MatrixDescriptor(NamedTuple):
    """A descriptor's fields. The start and both offsets are bytes, and multiples of 16."""

    start: int
    leading_offset: int
    stride_offset: int
    swizzle: str  # One of SWIZZLE_NAMES.

    def encode(self, *, tcgen05: bool) -> int:
        """Return the 64 bits, which for tcgen05 include its version number, 1."""
        code = next(code for code, name in SWIZZLE_NAMES.items() if name == self.swizzle)
        start, leading, stride = (value >> 4 & _FIELD for value in self[:3])
        return start | leading << 16 | stride << 32 | tcgen05 << 46 | code << 61


@subroutine
def swizzle_code(descriptor: int) -> int:
    return descriptor >> 61 & 7


@subroutine
def byte_address(descriptor: int, is_mn_major: bool, row: int, byte: int) -> int:
    """Return the shared address that an MMA reads for one byte of its operand.

    Args:
        descriptor: The 64 bits, signed or not.
        is_mn_major: Whether M or N, and not K, is the contiguous axis.
        row: The index along the other axis: M or N in a K-major operand, and else K.
        byte: The offset along the contiguous axis.
    """
    start = (descriptor & _FIELD) << 4
    leading, stride = (descriptor >> 16 & _FIELD) << 4, (descriptor >> 32 & _FIELD) << 4
    code = swizzle_code(descriptor)
    if not code:
        across, down = (stride, leading) if is_mn_major else (leading, stride)
        return start + (row & 7) * 16 + (row >> 3) * down + (byte & 15) + (byte >> 4) * across

    width_bits = 7 if code == _ATOM32 else 8 - (code >> 1)
    row_bits = 2 if code == _ATOM32 else 3  # An atom has 4 or 8 rows.
    address = start + ((row & (1 << row_bits) - 1) << width_bits) + (row >> row_bits) * stride
    if is_mn_major:
        address += (byte & (1 << width_bits) - 1) + (byte >> width_bits) * leading
    else:
        address += byte
    line = (address >> 7) - (descriptor >> 49 & 7)  # The base offset says where the pattern starts.
    if code == _ATOM32:
        return address ^ (line & 3) << 5
    return address ^ (line & (1 << width_bits - 4) - 1) << 4
