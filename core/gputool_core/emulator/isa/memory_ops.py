"""The ops that load and store, which many instructions are made of."""

from typing import Any

from gputool_core.emulator.ir.flow import row_set
from gputool_core.emulator.ir.operands import Data, Results, Rows
from gputool_core.emulator.ir.ops import Mode
from gputool_core.emulator.isa.decoder import Decoder
from gputool_core.emulator.machine.accesses import Reference, load, select_lanes, store, try_select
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
        if try_select(warp, self, self.memory, lanes):
            _load_selected(self, warp)
        else:
            load_in_parts(self, warp, lanes)


def _load_selected(op: Load, warp: Warp) -> None:
    access = warp.machine.access
    load(access, op.memory.size, op.values)
    if op.memory.mode & Mode.STRONG:
        note_poll(warp, op, access.base, MBarrier(0))
        if access.region.is_shared_with_host:
            memory_fence()


@routine
def load_in_parts(op: Load, warp: Warp, lanes: int) -> None:
    while lanes:
        lanes &= ~select_lanes(warp, op, op.memory, lanes)
        if warp.machine.access.lanes:
            _load_selected(op, warp)


class Store(MemoryOp):
    values: Data

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        if try_select(warp, self, self.memory, lanes):
            _store_selected(self, warp)
        else:
            store_in_parts(self, warp, lanes)


def _store_selected(op: Store, warp: Warp) -> None:
    access = warp.machine.access
    if op.memory.mode & Mode.STRONG and access.region.is_shared_with_host:
        memory_fence()
    store(access, op.memory.size, op.values)


@routine
def store_in_parts(op: Store, warp: Warp, lanes: int) -> None:
    while lanes:
        lanes &= ~select_lanes(warp, op, op.memory, lanes)
        if warp.machine.access.lanes:
            _store_selected(op, warp)


class Update(MemoryOp):
    """An atomic, as checks see it."""

    old: Results  # None if nothing reads them.
    corrects_stale_read: bool  # A compare-and-swap, minimum or maximum, after a plain load.

    def without_unused(self, live: int) -> Effect:
        """Compilers write `atom` where `red` would do."""
        return self if row_set(self.old) & live else self.replace(old=())


def emit_access(decoder: Decoder, rows: Rows, memory: Reference, **fields: Any) -> None:
    """Emit a load into `rows`, or a store from them if the reference is to write."""
    kind = Store if memory.mode & Mode.WRITE else Load
    decoder.emit(kind(values=rows, memory=memory, **fields))
