"""The ops that load and store, which many instructions are made of."""

from typing import Any

from gputool_core.emulator.ir.operands import Data, Results, Rows
from gputool_core.emulator.ir.ops import Mode
from gputool_core.emulator.isa.decoder import Decoder
from gputool_core.emulator.machine.accesses import Reference, load, select, store
from gputool_core.emulator.machine.progress import note_poll
from gputool_core.emulator.machine.state import Effect, MBarrier, Warp
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.system import memory_fence


class MemoryOp(Effect):
    memory: Reference


class Load(MemoryOp):
    values: Results

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        access = warp.machine.access
        while lanes:
            lanes &= ~select(warp, self, self.memory, lanes)
            if access.lanes:
                load(access, self.values)
                if access.mode & Mode.STRONG:
                    note_poll(warp, self, access.base, MBarrier(0))
                    if access.region.is_shared_with_host:
                        memory_fence()


class Store(MemoryOp):
    values: Data

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        access = warp.machine.access
        while lanes:
            lanes &= ~select(warp, self, self.memory, lanes)
            if access.lanes:
                if access.mode & Mode.STRONG and access.region.is_shared_with_host:
                    memory_fence()
                store(access, self.values)


class Update(MemoryOp):
    """An atomic, as checks see it."""

    old: Results  # None if nothing reads them.
    corrects_stale_read: bool  # A compare-and-swap, minimum or maximum, after a plain load.


def emit_access(decoder: Decoder, rows: Rows, memory: Reference, **fields: Any) -> None:
    """Emit a load into `rows`, or a store from them if the reference is to write."""
    kind = Store if memory.mode & Mode.WRITE else Load
    decoder.emit(kind(values=rows, memory=memory, **fields))
