"""Which element of a matrix each lane holds (PTX ISA, sections 9.7.14.5 and 9.7.15.5).

A layout is an array of rows and one of columns, each indexed by [register, lane, element].
"""

import numpy as np
from numpy.typing import NDArray

Layout = tuple[NDArray[np.int64], NDArray[np.int64]]


def _indices(registers: int, per_register: int) -> tuple[NDArray[np.int64], ...]:
    register, lane, element = np.indices((registers, 32, per_register))
    return register, lane // 4, lane % 4, element


def a_layout(m: int, k: int, per_register: int) -> Layout:
    """Registers cover 8 rows and 4 lanes' worth of K each, and go down before they go across."""
    register, group, member, element = _indices(m * k // 32 // per_register, per_register)
    across, down = np.divmod(register, m // 8)
    return group + 8 * down, (member + 4 * across) * per_register + element


def b_layout(k: int, n: int, per_register: int) -> Layout:
    register, group, member, element = _indices(k * n // 32 // per_register, per_register)
    across, down = np.divmod(register, k // 4 // per_register)
    return (member + 4 * down) * per_register + element, group + 8 * across


def accumulator_layout(m: int, n: int, per_register: int) -> Layout:
    """A lane has pairs of columns, in tiles of 8 by 8 that go down before they go across."""
    register, group, member, element = _indices(m * n // 32 // per_register, per_register)
    tile, column = np.divmod(register * per_register + element, 2)
    across, down = np.divmod(tile, m // 8)
    return group + 8 * down, 2 * member + column + 8 * across


def metadata_layout(codes: int, element_bits: int, selector: int) -> Layout:
    """Which of a sparse row's 4-bit `codes` each lane holds, and in which of 16 rows.

    One, two or four lanes of every four hold them, and `selector` says which. The others get row
    16, which is none.
    """
    _, group, member, nibble = _indices(1, 8)
    chosen, member = np.divmod(member, codes // 4)
    if element_bits >= 16:
        half, code = nibble // 4, 4 * member + nibble % 4
    else:
        half, code = member % 2, 8 * (member // 2) + nibble
    return np.where(chosen == selector, group + 8 * half, 16), code


def volta_layouts(
    is_a_row: bool, is_b_row: bool, per_register: int
) -> tuple[Layout, Layout, Layout]:
    """`mma.m8n8k4` does four products, here as the diagonal blocks of one of 32 by 32."""

    def indices(registers: int, count: int) -> tuple[NDArray[np.int64], ...]:
        register, lane, element = np.indices((registers, 32, count))
        return register * count + element, lane % 4, 8 * (lane // 4 % 4) + 4 * (lane // 16)

    index, member, start = indices(2, 2)
    a = (start + member, index) if is_a_row else (start + index, member)
    b = (member, start + index) if is_b_row else (index, start + member)
    index, member, start = indices(8 // per_register, per_register)
    if per_register == 2:
        return a, b, (start + member, start // 8 * 8 + index)
    row, column = (member & 1) + (index & 2), (index & 5) + (member & 2)
    return a, b, (start + row, start // 8 * 8 + column)


def tensor_memory_layout(shape: str, repeats: int) -> Layout:
    """The lane and column that `tcgen05.ld` gives each thread, as CuTe's copy traits have them.

    The upper threads of `16x32bx2` add the instruction's offset to their columns.
    """
    count = repeats * {"16x128b": 2, "16x256b": 4}.get(shape, 1)
    index, group, member, _ = _indices(count, 1)
    thread = 4 * group + member
    return {
        "32x32b": (thread, index),
        "16x32bx2": (thread % 16, index),
        "16x64b": (group + 8 * (member % 2), member // 2 + 2 * index),
        "16x128b": (group + 8 * (index % 2), member + 4 * (index // 2)),
        "16x256b": (group + 8 * (index // 2 % 2), 2 * member + index % 2 + 8 * (index // 4)),
    }[shape]
