"""Runs one machine, and does for it what compiled code cannot."""

import os
import struct
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from math import prod

import numpy as np

from gputool_core.emulator.device.address_space import AddressSpace
from gputool_core.emulator.device.kernels import Kernel, residency
from gputool_core.emulator.device.setups import PlacedSetup
from gputool_core.emulator.ir.program import Feature
from gputool_core.emulator.launch import Launch
from gputool_core.emulator.machine.arena import RESERVE_BYTES, free_arena
from gputool_core.emulator.machine.progress import polls_the_host
from gputool_core.emulator.machine.scheduler import run_machine
from gputool_core.emulator.machine.start import SCRATCH_BYTES, Start, start_machine
from gputool_core.emulator.machine.state import Effect, Machine, Request, Status
from gputool_core.emulator.machine.wording import Wording
from gputool_core.emulator.native.structs import size_of

_ARENA_BYTES = 64 << 20
_START_BYTES = 1 << 20  # More than a launch's own bytes.
_MOST_MEMORY = 4 << 30
_IDLE_SECONDS = 50e-6
_START = struct.Struct(f"{size_of(Start) // 8}q")


@cache
def memory_limit() -> int:
    """The bytes that a machine may take for registers, shared memory and checks."""
    return min(_MOST_MEMORY, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2)


@dataclass(slots=True)
class Job:
    """One launch, and how to run it."""

    kernel: Kernel
    launch: Launch
    memory: AddressSpace
    launch_bytes: bytes
    races: bool
    profile: bool
    seed: int
    stack_size: int
    cpu_threads: int | None
    timeout: float | None
    progress: Callable[[int, int], None] | None
    registers: int | None  # For each thread, if the caller knows.
    wants_footprint: bool
    wants_changes: bool
    lacks_host: bool
    has_other_streams: bool

    @property
    def clusters(self) -> int:
        return prod(self.launch.cluster_grid)

    @property
    def clusters_at_once(self) -> int:
        """To begin with. Blocks that cannot signal each other give the same one at a time."""
        return 1 + self.seed % 4 * bool(self.kernel.program.features & Feature.SIGNALS)

    @property
    def residency(self) -> tuple[int, bool]:
        return residency(self.launch, self.kernel.program.static_smem, self.registers)


class _Arena:
    """Launches reuse it, since memory that is already mapped costs nothing to take."""

    def __init__(self) -> None:
        self.memory = np.empty(
            _START_BYTES + _ARENA_BYTES + RESERVE_BYTES + SCRATCH_BYTES, np.uint8
        )
        self.view = self.memory.data
        self.start: int = self.memory.ctypes.data
        self.machine = Machine(self.start + _START_BYTES & -64)
        self.end = self.machine.address + _ARENA_BYTES


_SPARE_ARENAS: list[_Arena] = []


class Worker:
    """Close it when its machine is no longer needed."""

    def __init__(
        self, job: Job, placed: PlacedSetup, share: int, shares: int, *, is_last_attempt: bool
    ) -> None:
        self.job, self._placed, self.status = job, placed, Status.RUNNING
        self.unconfirmed: set[str] = set()
        self._kept: list[object] = []
        try:
            arena = self._arena = _SPARE_ARENAS.pop()
        except IndexError:
            arena = self._arena = _Arena()
        kernel, data, self.machine = job.kernel, job.launch_bytes, arena.machine
        code = kernel.address, placed.address, kernel.tiers.entries_address
        launch = job.memory.native.address, len(data), job.seed, job.stack_size
        part = (
            job.clusters * share // shares,
            job.clusters * (share + 1) // shares,
            job.clusters_at_once,
        )
        room = arena.end, memory_limit() // shares, arena.end + RESERVE_BYTES
        _START.pack_into(arena.view, 0, *code, *launch, *part, shares > 1, is_last_attempt, *room)
        arena.view[_START.size : _START.size + len(data)] = data
        start_machine(self.machine, Start(arena.start))

    def close(self) -> None:
        free_arena(self.machine)
        _SPARE_ARENAS.append(self._arena)

    def run(self, until: int) -> None:
        """Until about that `monotonic_ns`, unless `status` changes first."""
        machine = self.machine
        while self.status == Status.RUNNING:
            run_machine(machine, until)
            status = machine.status
            if status == Status.NEEDS_PYTHON:
                op = self.job.kernel.program.ops[machine.request_op]
                assert isinstance(op, Effect)
                op.serve(
                    Request(machine.request, self.job.launch.device, self._kept, self.unconfirmed)
                )
            elif status == Status.NEEDS_RESIDENCY:
                schedule = machine.schedule
                schedule.most = min(schedule.most, max(self.job.residency[0], 1))
                schedule.knows_residency = True
            elif status == Status.IDLE and polls_the_host(machine):
                time.sleep(_IDLE_SECONDS)
            else:
                self.status = status
                return
            machine.status = Status.RUNNING
            if time.monotonic_ns() >= until:
                return

    def wording(self) -> Wording:
        job, setup = self.job, self._placed.setup
        return Wording(
            self.machine,
            job.kernel.program,
            job.kernel.image,
            job.launch.device,
            job.launch.grid,
            job.launch.cluster,
            setup.shared_arrays,
            setup.registers,
            job.memory.owner,
            job.memory.string,
            job.lacks_host,
        )
