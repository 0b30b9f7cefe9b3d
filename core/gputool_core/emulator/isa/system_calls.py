"""The functions that the driver provides: `printf`, `assert`, `malloc` and `free`."""

from collections.abc import Callable

from gputool_core.emulator.ir.operands import Controls, Results, Rows
from gputool_core.emulator.ir.ops import Trait
from gputool_core.emulator.ir.program import Feature
from gputool_core.emulator.isa.decoder import Decoder
from gputool_core.emulator.isa.printf import Print
from gputool_core.emulator.machine.faults import Cause, halt
from gputool_core.emulator.machine.heap import free_block, new_block
from gputool_core.emulator.machine.registers import lane_word, row, set_lane_word
from gputool_core.emulator.machine.state import Effect, Warp
from gputool_core.emulator.machine.wording import Case
from gputool_core.emulator.native.lanes import each_lane, first
from gputool_core.emulator.native.routines import routine


def _assertion(case: Case) -> str:
    text, file = (case.wording.read_string(case[name]) or "?" for name in ("text", "file"))
    return f"the assertion `{text}` failed, at line {case['line']} of `{file}`"


_ASSERTION = Cause("trap", _assertion, values=("text", "file", "line"))
_BAD_FREE = Cause(
    "out-of-bounds", "free is given {pointer:#x}, which malloc did not return, or is freed"
)


class FailAssertion(Effect):
    traits: Trait = Trait.LEAVES
    text: Controls
    file: Controls
    line: Controls

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        lane = first(lanes)
        text, file = lane_word(warp, self.text, lane), lane_word(warp, self.file, lane)
        halt(
            warp, self, lanes, _ASSERTION(text=text, file=file, line=row(warp, self.line[0])[lane])
        )


class Malloc(Effect):
    pointer: Results
    size: Controls

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        for lane in each_lane(lanes):
            start = new_block(warp.machine.memory, lane_word(warp, self.size, lane))
            set_lane_word(warp, self.pointer, lane, start)


class Free(Effect):
    pointer: Controls

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        for lane in each_lane(lanes):
            start = lane_word(warp, self.pointer, lane)
            if start and not free_block(warp.machine, start):
                halt(warp, self, 1 << lane, _BAD_FREE(pointer=start))


def _system_call(
    make: Callable[[Rows, Rows], Effect], returns: int, takes: int, features: Feature = Feature.NONE
) -> Callable[[Decoder, Rows, Rows], None]:
    """The counts are of words."""

    def emit(decoder: Decoder, returned: Rows, given: Rows) -> None:
        if len(given) != takes or len(returned) not in (0, returns):
            decoder.refuse("its arguments are not those of the driver's function")
        decoder.needs(features)
        decoder.emit(make(decoder.storage.transfer(returns), given))

    return emit


SYSTEM_CALLS = {
    "vprintf": _system_call(
        lambda returned, given: Print(count=returned[0], template=given[:2], arguments=given[2:]),
        1,
        4,
        Feature.PRINTS,
    ),
    "__assertfail": _system_call(
        lambda _, given: FailAssertion(text=given[:2], file=given[2:4], line=given[4:5]), 0, 9
    ),
    "malloc": _system_call(
        lambda returned, given: Malloc(pointer=returned, size=given), 2, 2, Feature.HEAP
    ),
    "free": _system_call(lambda _, given: Free(pointer=given), 0, 2, Feature.HEAP),
}
