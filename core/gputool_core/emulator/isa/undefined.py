"""Values that PTX leaves undefined. They count as unwritten, so one that is dropped is no fault."""

from gputool_core.emulator.ir.operands import Data, Datum, Results
from gputool_core.emulator.ir.ops import Trait
from gputool_core.emulator.machine.registers import row, set_unwritten
from gputool_core.emulator.machine.state import Effect, Warp
from gputool_core.emulator.native.lanes import fill, nonzero
from gputool_core.emulator.native.routines import routine


class Unassigned(Effect):
    """At a function's start: the registers that some path reads before it assigns them."""

    registers: Results = ()

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        for register in self.registers:
            fill(row(warp, register), lanes, 0)
            set_unwritten(warp, register, lanes, self.index, False)


class DivisionByZero(Effect):
    """After an integer division."""

    traits: Trait = Trait.SETS_SHADOWS
    quotient: Results
    computed: Data  # The same rows.
    is_zero: Datum

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        lanes &= nonzero(row(warp, self.is_zero))
        if lanes:
            for register in self.quotient:
                set_unwritten(warp, register, lanes, self.index, True)
