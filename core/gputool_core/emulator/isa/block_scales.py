"""The scale factors of a block-scaled `mma`, which lie in registers (PTX ISA, section 9.7.14.3)."""

import numpy as np

from gputool_core.emulator.ir.operands import Rows
from gputool_core.emulator.ir.ops import Op
from gputool_core.emulator.isa.decoder import Decoder
from gputool_core.emulator.isa.matrices import (
    Fragment,
    Matrix,
    element_type,
    matrix,
    read_fragment,
    scale_values,
)
from gputool_core.emulator.machine.faults import Cause, halt
from gputool_core.emulator.machine.registers import row
from gputool_core.emulator.machine.state import Warp
from gputool_core.emulator.native.lanes import ALL
from gputool_core.emulator.native.records import Record
from gputool_core.emulator.native.routines import routine

# Each kind's bits for an element, and its factors for a row if the instruction does not say.
KINDS = {"kind::mxf8f6f4": (8, 1), "kind::mxf4": (4, 2), "kind::mxf4nvf4": (4, 0)}
_M, _N = 16, 8

_BAD_SELECTOR = Cause(
    "bad-operand",
    "{op} selects its scale factors by {{{byte}, {thread}}}, for which its result is undefined",
    "make the byte a multiple of the .scale_vec size below 4, and the thread at most 1 for A "
    "and 3 for B",
)


class BlockScales(Record):
    count: int  # For each row of A and each column of B.
    register: Fragment  # Its four bytes, lane after lane.

    @routine
    def apply(self, warp: Warp, op: Op, data: Rows, selectors: Rows, a_k: int, b_k: int) -> bool:
        """Scale A and B, which are so long along K. If a selector is undefined, the run stops.

        `data` has A's register and then B's, and `selectors` the byte and the thread of each.
        """
        machine, count = warp.machine, self.count
        factors = matrix(machine, Matrix.METADATA)
        read_fragment(warp, data, self.register, factors)
        for side in range(2):
            byte = row(warp, selectors[2 * side])[0] & 0xFFFF
            thread = row(warp, selectors[2 * side + 1])[0] & 0xFFFF
            if byte > 3 or byte % count or thread > (3 if side else 1):
                halt(warp, op, ALL, _BAD_SELECTOR(byte=byte, thread=thread))
                return False
            length = (b_k if side else a_k) // count
            for index in range(_N if side else _M):
                lane = 4 * (index % 8) + (thread if side else 2 * thread + index // 8)
                for part in range(count):
                    factor = factors[128 * side + 4 * lane + byte + part]
                    if side:
                        start = matrix(machine, Matrix.B).at(part * length * _N + index)
                        scale_values(start, length, _N, factor)
                    else:
                        start = matrix(machine, Matrix.A).at(index * a_k + part * length)
                        scale_values(start, length, 1, factor)
        return True


def take_block_scales(decoder: Decoder, kind: str) -> BlockScales:
    decoder.require("block_scale")
    size = decoder.take("scale_vec::1X", "scale_vec::2X", "scale_vec::4X")
    count = int(size[-2]) if size else KINDS[kind][1] or decoder.refuse()
    element = element_type(decoder.require("ue8m0", "ue4m3"), 8)
    both = np.arange(2 * 32 * 4, dtype=np.uint16)
    return BlockScales(count=count, register=Fragment(element=element, layout=both))
