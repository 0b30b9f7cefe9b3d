"""`st.bulk` and `discard`, by which one thread overwrites a range (PTX ISA, 9.7.9.13, 9.7.9.17)."""

from gputool_core.emulator.ir.operands import Control, Controls
from gputool_core.emulator.ir.ops import Mode, Space
from gputool_core.emulator.isa.decoder import Decoder
from gputool_core.emulator.isa.families import instruction
from gputool_core.emulator.machine.accesses import announce_range, begin_ranges
from gputool_core.emulator.machine.arena import stop
from gputool_core.emulator.machine.faults import Cause, halt
from gputool_core.emulator.machine.progress import note_progress
from gputool_core.emulator.machine.regions import locate
from gputool_core.emulator.machine.registers import lane_word, row
from gputool_core.emulator.machine.shadows import ensure_shadow, mark_unwritten, mark_written
from gputool_core.emulator.machine.state import Effect, Status, Task, Warp
from gputool_core.emulator.native.lanes import each_lane
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.system import fill_bytes

_BAD_SIZE = Cause("misaligned", "{op} is given {size:bytes}", "use a multiple of 8")


class StoreRange(Effect):
    address: Controls
    size: Control
    space: Space
    alignment: int
    discards: bool  # The bytes become unwritten, and not zero.

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        for lane in each_lane(lanes):
            start, size = lane_word(warp, self.address, lane), row(warp, self.size)[lane]
            if size & self.alignment - 1:
                halt(warp, self, 1 << lane, _BAD_SIZE(size=size))
                return
            region = locate(warp, self, lane, start, size, self.alignment, self.space, True)
            if not region:
                continue
            announce_range(begin_ranges(warp, self, lane, Mode.WRITE, Task(0)), region, start, size)
            if warp.machine.status == Status.ABANDONED:
                return
            if not self.discards:
                fill_bytes(region.data + start, 0, size)
                mark_written(region, start, size)
            elif ensure_shadow(region):
                mark_unwritten(region, start, size)
            else:
                stop(warp.machine, Status.FULL)
            note_progress(warp.machine)


@instruction("st.bulk", "discard")
def _store_range(decoder: Decoder) -> None:
    decoder.ignore("weak", "L2")
    discards, size = decoder.opcode == "discard", decoder.operand(1)
    if not discards and decoder.number(2):
        decoder.refuse()
    decoder.emit(
        StoreRange(
            address=decoder.generic_address(decoder.operand(0), decoder.space()).rows,
            size=decoder.row(size),
            space=Space.GLOBAL if discards else Space.SHARED,
            alignment=128 if discards else 8,
            discards=discards,
        )
    )
