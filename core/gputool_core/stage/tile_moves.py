"""The compiled loop that reads or writes a tile through its swizzle."""

from typing import Any

from numpy.typing import NDArray

from gputool_core.jit import kernel
from gputool_core.stage.placement import Offsets


@kernel
def move_units(
    buffers: NDArray[Any],
    lines: NDArray[Any],
    line_offsets: Offsets,
    place_offsets: Offsets,
    pattern: tuple[int, int, int, int],
    unit_shift: int,
    writes: bool,
) -> None:
    source_bits, right, left, flip_bit = pattern
    for buffer in range(len(buffers)):
        for line in range(len(line_offsets)):
            for place in range(len(place_offsets)):
                byte = line_offsets[line] + place_offsets[place]
                byte ^= (byte & source_bits) >> right << left | (byte & flip_bit) >> 4
                if writes:
                    buffers[buffer, byte >> unit_shift] = lines[buffer, line, place]
                else:
                    lines[buffer, line, place] = buffers[buffer, byte >> unit_shift]
