"""Lays a launch out in memory, as the structs that the runtime works on."""

import mmap
import os
from collections.abc import Hashable, Mapping, Sequence
from math import prod
from typing import TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from gputool_core.emulator.arguments import Buffer, bytes_at
from gputool_core.emulator.instructions import system_calls, tcgen05_memory
from gputool_core.emulator.instructions.tensor_copies import MAP_SLOTS
from gputool_core.emulator.launch import Launch
from gputool_core.emulator.native.routines import entry_point
from gputool_core.emulator.native.structs import I64, U16, U32, Pointer, size_of
from gputool_core.emulator.program import special_registers as special
from gputool_core.emulator.program.builder import OP_COLUMNS, Program
from gputool_core.emulator.program.storage import RESERVED_SHARED, buffer_address
from gputool_core.emulator.runtime import profile, state
from gputool_core.emulator.runtime.clocks import PADDING_WORDS
from gputool_core.emulator.runtime.heap import SLACK_BYTES
from gputool_core.emulator.runtime.matrices import SCRATCH_BYTES
from gputool_core.emulator.runtime.ranges import MARK_WORDS
from gputool_core.emulator.runtime.state import (
    ROW_BYTES,
    Block,
    Cluster,
    Line,
    Machine,
    Region,
    Warp,
)
from gputool_core.errors import RuleError
from gputool_core.quantities import ceil_div, round_up, size_text

P = TypeVar("P", bound=Pointer)

_MOST_HEAP_BYTES = 4 << 30
_ALWAYS = 1 << 62  # As a count of unwritten bits: the shadow is always read.
_SPARE_BYTES = 64  # After memory that may be read a word at a time.


def heap_limit() -> int:
    """The bytes that a run may take for registers, shared memory and the race check."""
    return min(_MOST_HEAP_BYTES, os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE // 2)


class HeapFullError(Exception):
    pass


class Workspace:
    """One machine and the memory under it. Pages cost nothing until they are touched."""

    def __init__(
        self,
        launch: Launch,
        program: Program,
        buffers: Sequence[Buffer],
        constants: Mapping[Hashable, int],
        *,
        races: bool,
        profiles: bool,
        shares: int = 1,
    ) -> None:
        """`shares` is the number of machines that run the launch side by side."""
        self.launch, self.program, self.buffers = launch, program, buffers
        self.footprints: list[NDArray[np.uint64] | None] = []
        self._kept: list[object] = []
        size = heap_limit() // shares
        try:
            pages = mmap.mmap(-1, size + SLACK_BYTES, mmap.MAP_PRIVATE)
        except OSError as error:  # As under `ulimit -v`.
            message = f"cannot reserve {size_text(size)} of address space: {error.strerror}"
            raise RuleError("memory", message) from error
        self._heap = np.frombuffer(pages, np.uint8)
        self.machine = machine = Machine(self._heap.ctypes.data)
        machine.heap, machine.heap_limit = (
            machine.address + size_of(Machine),
            machine.address + size,
        )
        machine.checks_races = races
        self._set_shape()
        self._set_program(constants)
        self._set_buffers(has_footprints=shares > 1)
        machine.zeros, machine.scratch = self._new(U32, 32), self._bytes(SCRATCH_BYTES)
        machine.covered = self._new(I64, 2 * (machine.agents + PADDING_WORDS))
        machine.marks, machine.maps = (
            self._new(I64, MARK_WORDS),
            self._new(state.MapSlot, MAP_SLOTS),
        )
        if "system calls" in program.features:
            machine.output = self._new(I64, system_calls.MOST_PRINTS * system_calls.PRINT_WORDS)
        if profiles:
            machine.patterns = self._new(I64, profile.SLOTS * profile.SLOT_WORDS)
            machine.profiler = entry_point(profile.count_access)

    def add_cluster(self) -> None:
        """Make room for one more to run. Raises HeapFullError."""
        machine, cluster = self.machine, self._new(Cluster)
        cluster.blocks = self._new(Block, machine.cluster_blocks)
        cluster.warps = self._new(Warp, machine.cluster_blocks * machine.block_warps)
        for rank in range(machine.cluster_blocks):
            block = cluster.blocks[rank]
            block.rank, block.warps = rank, cluster.warps[rank * machine.block_warps]
            self._set_block(block)
            for index in range(machine.block_warps):
                warp = block.warps[index]
                warp.machine, warp.cluster, warp.block, warp.index = machine, cluster, block, index
                warp.agent = 32 * (rank * machine.block_warps + index)
                self._set_warp(warp)
        cluster.next, machine.spare = machine.spare, cluster

    def shared_arrays(self) -> list[tuple[str, int, int]]:
        """The name, offset and size of each; the last is dynamic shared memory."""
        storage = self.program.storage
        static = [(v.name, at, v.size) for v, at in storage.shared.items() if v.size is not None]
        if "reserved shared memory" in self.program.features:
            static.insert(0, ("cooperative groups' scratch", *RESERVED_SHARED))
        return [*static, ("", storage.dynamic_start, self.launch.dynamic_smem)]

    def _bytes(self, size: int) -> int:
        address = round_up(self.machine.heap, 64)
        if address + size > self.machine.heap_limit:
            raise HeapFullError
        self.machine.heap = address + round_up(size, 8)
        return address

    def _new(self, pointer: type[P], count: int = 1) -> P:
        return pointer(self._bytes(count * size_of(cast(type, pointer))))

    def _copy(self, array: NDArray[np.generic]) -> int:
        address = self._bytes(array.nbytes)
        bytes_at(address, array.nbytes)[:] = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        return address

    def _set_shape(self) -> None:
        machine, launch, features = self.machine, self.launch, self.program.features
        for axis in range(3):
            machine.grid[axis], machine.cluster_shape[axis] = (
                launch.cluster_grid[axis],
                launch.cluster[axis],
            )
        machine.cluster_blocks, machine.block_warps = prod(launch.cluster), launch.warps
        machine.block_threads, machine.sm_count = prod(launch.block), launch.device.sm_count or 1
        machine.registers = launch.registers_at_entry
        machine.has_barriers = "barriers" in features or machine.cluster_blocks > 1
        machine.has_releases = "releases" in features
        machine.has_host = any(buffer.is_shared_with_host for buffer in self.buffers)
        machine.threads = threads = 32 * machine.cluster_blocks * launch.warps
        units = threads // 32 + machine.cluster_blocks * state.MAX_MBARRIERS
        machine.agents = round_up(threads + units * ("mbarriers" in features), 32)
        machine.clock_words = machine.agents + threads * ("async proxy" in features)

    def _set_program(self, values: Mapping[Hashable, int]) -> None:
        machine, program, storage = self.machine, self.program, self.program.storage
        rows = np.zeros((1 + len(storage.constants), 32), np.uint32)
        for key, offset in storage.constants.items():
            rows[offset // ROW_BYTES] = np.array(values.get(key, key))
        constants = self._copy(rows)
        operands = self._copy(program.operands + constants * (program.operands > 0))
        ops = program.ops.copy()
        ops[:, OP_COLUMNS["operands"]] = operands + 8 * ops[:, OP_COLUMNS["operands"]]
        machine.ops = state.Op(self._copy(ops))
        self.ops = bytes_at(machine.ops.address, ops.nbytes).view(np.int64).reshape(ops.shape)
        self.ran_by = np.zeros((len(ops), 32), np.uint32)
        machine.ran_by = U32(self.ran_by.ctypes.data)
        machine.functions = I64(self._copy(program.functions))
        machine.function_count = len(program.functions)
        machine.entry, machine.kernel_frame = program.functions[-1, :2].tolist()
        machine.frame_bytes, machine.stack_bytes = storage.frame_bytes, program.stack_bytes
        machine.call_bytes = program.call_bytes

        x, y, _ = self.launch.block
        thread = np.arange(32 * self.launch.warps, dtype=np.uint32)
        ids = thread % x, thread // x % y, thread // (x * y), thread // 32
        by_thread, by_block = [], []
        for name, row in storage.special_rows.items():
            if name in special.THREAD_REGISTERS:
                by_thread += [row, self._copy(ids[special.THREAD_REGISTERS.index(name)])]
            else:
                by_block += [row, special.BLOCK_REGISTERS.index(name)]
        machine.thread_rows = I64(self._copy(np.array([*by_thread, 0])))
        machine.block_rows = I64(self._copy(np.array([*by_block, 0])))

        starts = [start // 128 for _, start, _ in self.shared_arrays()]
        at_or_before = np.searchsorted(starts, np.arange(state.SHARED_LINES), "right") - 1
        machine.shared_variables = U16(self._copy(at_or_before.clip(0).astype(np.uint16)))
        machine.shared_count = len(starts)

    def _set_buffers(self, *, has_footprints: bool) -> None:
        machine = self.machine
        machine.window_count = machine.first_heap_window = state.FIRST_BUFFER_WINDOW + len(
            self.buffers
        )
        mallocs = system_calls.MOST_MALLOCS * ("system calls" in self.program.features)
        machine.buffers = self._new(Region, machine.window_count + mallocs)
        machine.buffers.end = -1
        for window, buffer in enumerate(self.buffers, state.FIRST_BUFFER_WINDOW):
            region, start, size = machine.buffers[window], buffer_address(window), buffer.data.size
            region.start, region.end, region.space = start, start + size, state.GLOBAL
            region.data = buffer.data.ctypes.data - start
            region.is_read_only, region.is_constant = buffer.is_read_only, buffer.is_constant
            if buffer.shadow is not None:
                region.shadow = buffer.shadow.ctypes.data - start
                region.unwritten = 8 * int(np.count_nonzero(buffer.shadow))
            lines, footprint = ceil_div(size, 128), None
            if machine.checks_races and not buffer.is_read_only:
                self._kept.append(memory := np.zeros(lines * size_of(Line), np.uint8))
                region.lines = Line(memory.ctypes.data)[-(start >> 7)]
            if has_footprints and not buffer.is_read_only:
                footprint = np.zeros((2 * lines, 2), np.uint64)
                region.footprint = I64(footprint.ctypes.data - 16 * (start >> 6))
            self.footprints.append(footprint)

    def _set_memory(self, region: Region, start: int, size: int, space: int) -> None:
        region.start, region.end, region.space = start, start + size, space
        region.data, region.shadow = (self._bytes(size + _SPARE_BYTES) - start for _ in range(2))
        region.unwritten = _ALWAYS
        if self.machine.checks_races and space != state.LOCAL:
            region.lines = self._new(Line, ceil_div(size, 128))[-(start >> 7)]

    def _set_block(self, block: Block) -> None:
        machine, arrays, whole = self.machine, self.shared_arrays(), self._new(Region)
        block.ids[9], block.ids[10] = block.rank, (offset := block.rank << state.RANK_SHIFT)
        self._set_memory(whole, state.SHARED_BASE + offset, sum(arrays[-1][1:]), state.SHARED)
        block.regions = self._new(Region, len(arrays))
        for index, (_, start, size) in enumerate(arrays):
            region = block.regions[index]
            region.start, region.end = whole.start + start, whole.start + start + size
            region.data, region.shadow, region.lines = whole.data, whole.shadow, whole.lines
            region.space, region.block = state.SHARED, block
            region.starts_zeroed = (start, size) == RESERVED_SHARED
        if "mbarriers" in self.program.features:
            block.mbarriers = self._new(state.MBarrier, state.MAX_MBARRIERS)
        if "tensor memory" in self.program.features:
            size = tcgen05_memory.COLUMNS * tcgen05_memory.COLUMN_BYTES
            self._set_memory(block.tensor_memory, state.TENSOR_BASE + offset, size, state.TENSOR)
        block.visitors = self._new(I64, 3 * machine.threads)

    def _set_warp(self, warp: Warp) -> None:
        machine, frame_bytes = self.machine, self.program.storage.frame_bytes
        warp.frame = self._bytes(2 * frame_bytes) + frame_bytes
        warp.origins = self._new(I64, frame_bytes // ROW_BYTES)
        warp.mma_groups = self._new(U32, frame_bytes // ROW_BYTES)
        self._set_memory(warp.local, state.LOCAL_BASE, 32 * machine.stack_bytes, state.LOCAL)
        warp.calls = self._bytes(32 * machine.call_bytes)
        if machine.checks_races:
            warp.views = self._new(state.View)
            warp.views.times = self._new(U32, machine.clock_words + PADDING_WORDS)
