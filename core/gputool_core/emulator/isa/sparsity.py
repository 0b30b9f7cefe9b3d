"""The product with a sparse A (PTX ISA, sections 9.7.14.6, 9.7.15.6 and 9.7.16.10.8).

Half of each row of A is stored. Four bits of metadata say where a group of those values belongs:
two indices of two bits, each among four places. Only the rows of B that they name are multiplied,
so a NaN or an unwritten value in any other reaches no result.
"""

from gputool_core.emulator.ir.ops import Op
from gputool_core.emulator.isa.matrices import UNWRITTEN, Matrix, is_unwritten, matrix
from gputool_core.emulator.isa.tensor_sums import COLUMNS, POWERS, Summation
from gputool_core.emulator.machine.faults import Cause, report
from gputool_core.emulator.machine.state import Warp
from gputool_core.emulator.native.lanes import doubles
from gputool_core.emulator.native.records import Record
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64
from gputool_core.emulator.native.system import as_float, on_stack

# The codes that the ISA defines, for each kind of instruction.
ORDERED = tuple(second << 2 | first for second in range(4) for first in range(second))
DISTINCT = tuple(code for code in range(16) if code & 3 != code >> 2)
TCGEN05 = (*ORDERED, 0b0110)
_TF32 = (0b0100, 0b1110)  # Its indices count halves of an element.

_MOST_STORED = 64  # In a row of A.
UNCONFIRMED_SUMS = "a sparse MMA rounds as the dense one of the values that it stores"

_BAD_METADATA = Cause(
    "bad-operand",
    "{op} has the sparsity metadata {code:#06b} for row {row} of A, from column {column}, "
    "for which its result is undefined",
    "name two different places, with the lower in the lower bits; tf32 takes 0b0100 or 0b1110",
)


class Sparsity(Record):
    group: int  # The stored values that one code places: 1 of tf32, 4 of a 4-bit type, or else 2.
    defined: int  # A bit for each code.

    @routine
    def multiply(
        self, warp: Warp, op: Op, lanes: int, m: int, n: int, k: int, rule: Summation
    ) -> None:
        """C += A B, where A stores `k` values of each row, and B has `2 * k` rows."""
        machine, places = warp.machine, on_stack(I64, _MOST_STORED)
        right, chosen = matrix(machine, Matrix.B), matrix(machine, Matrix.CHOSEN_ROWS)
        for row in range(m):
            left = matrix(machine, Matrix.A).at(row * k)
            self._find_places(warp, op, lanes, row, k, places)
            for column in range(0, n, COLUMNS):
                for depth in range(k):
                    source, target = right.at(places[depth] * n + column), depth * COLUMNS
                    doubles(source, COLUMNS).store(chosen.at(target))
                    doubles(source.at(POWERS), COLUMNS).store(chosen.at(POWERS + target))
                sums = matrix(machine, Matrix.C).at(row * n + column)
                for depth in range(0, k, rule.group):
                    rule.add(sums, left.at(depth), chosen.at(depth * COLUMNS), COLUMNS)

    def _find_places(self, warp: Warp, op: Op, lanes: int, row: int, k: int, places: I64) -> None:
        """The column in which each of a row's values belongs."""
        values, group = matrix(warp.machine, Matrix.A).at(row * k), self.group
        codes = matrix(warp.machine, Matrix.METADATA).at(row * k // group)
        for depth in range(k):
            number, member = depth // group, depth % group
            code, start = 0, 2 * group * number
            if is_unwritten(codes[number]):
                values[depth] = UNWRITTEN
            else:
                code = int(as_float(codes[number]))
            # Past a matrix's edge, CUTLASS fills both A and its metadata with zeros.
            is_used = values[depth] << 1 != 0 and not is_unwritten(values[depth])
            if is_used and not self.defined >> code & 1:
                report(warp, op, lanes, _BAD_METADATA(code=code, row=row, column=start))
            index = code >> 2 * (2 * member // group) & 3
            places[depth] = start + index * group // 2 + (member & 1 if group == 4 else 0)


def sparsity(element_bits: int, codes: tuple[int, ...]) -> Sparsity:
    """`element_bits` is the room that a value of A takes, with any padding."""
    group, defined = {32: 1, 4: 4}.get(element_bits, 2), _TF32 if element_bits == 32 else codes
    return Sparsity(group=group, defined=sum(1 << code for code in defined))
