"""Carries out a launch: on several cores where that changes nothing, and otherwise on one."""

import os
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from gputool_core.emulator.arguments import Buffer
from gputool_core.emulator.launch import Launch
from gputool_core.emulator.native.routines import entry_point
from gputool_core.emulator.program.builder import Program
from gputool_core.emulator.runtime import state
from gputool_core.emulator.runtime.scheduler import run_machine
from gputool_core.emulator.worker import Worker
from gputool_core.emulator.workspace import Workspace
from gputool_core.resources import OccupancyFromPtx, RegisterSource

_POLL_SECONDS = 0.1
_FEWEST_STEPS_TO_SHARE = 1 << 17  # Warps times ops: below this, threads cost more than they save.
_MOST_BYTES_TO_SHARE = 1 << 30  # They are copied first, in case the run must be done again.
_MOST_THREADS = 16


@dataclass
class Execution:
    launch: Launch
    program: Program
    buffers: Sequence[Buffer]
    constants: Mapping[Hashable, int]
    races: bool
    profiles: bool
    seed: int
    timeout: float | None
    progress: Callable[[int, int], None] | None

    def run(self, cpu_threads: int | None) -> list[Worker]:
        """Return the workers as they ended. One still RUNNING was stopped by the timeout."""
        entry_point(run_machine)
        deadline = time.monotonic() + (self.timeout or float("inf"))
        if (shares := self._shares(cpu_threads)) > 1:
            written = [buffer for buffer in self.buffers if not buffer.is_read_only]
            arrays = [array for b in written for array in (b.data, b.shadow) if array is not None]
            saved = [array.copy() for array in arrays]
            workers = self._run_workers(shares, deadline)
            has_finished = all(worker.machine.status == state.FINISHED for worker in workers)
            if time.monotonic() >= deadline or (has_finished and not _overlap(workers)):
                return workers
            for array, copy in zip(arrays, saved, strict=True):
                array[:] = copy
        return self._run_workers(1, deadline)

    @cached_property
    def residency(self) -> tuple[int, bool]:
        """The clusters that the GPU holds at once, and whether its registers are known exactly."""
        launch = self.launch
        ptx = OccupancyFromPtx.parse(launch.module.text)
        occupancy = ptx.estimate_with_info(
            launch.kernel.name, launch.device, prod(launch.block), launch.dynamic_smem
        )
        usage = ptx.register_usage(launch.kernel.name)
        clusters = occupancy.active_blocks * (launch.device.sm_count or 1) // prod(launch.cluster)
        return clusters, bool(usage and usage.source is RegisterSource.PTXAS)

    def _shares(self, cpu_threads: int | None) -> int:
        """Blocks may run side by side only if they cannot signal each other, or print."""
        clusters, launch = prod(self.launch.cluster_grid), self.launch
        size = sum(buffer.data.size for buffer in self.buffers if not buffer.is_read_only)
        has_host = any(buffer.is_shared_with_host for buffer in self.buffers)
        if (
            self.program.features & {"strong", "system calls"}
            or has_host
            or size > _MOST_BYTES_TO_SHARE
        ):
            return 1
        if cpu_threads is None:
            is_long = (
                prod(launch.grid) * launch.warps * len(self.program.ops) >= _FEWEST_STEPS_TO_SHARE
            )
            cpu_threads = (os.cpu_count() or 1) if is_long else 1
        return min(cpu_threads, clusters, _MOST_THREADS)

    def _run_workers(self, shares: int, deadline: float) -> list[Worker]:
        clusters, workers = prod(self.launch.cluster_grid), []
        for share in range(shares):
            common = self.launch, self.program, self.buffers, self.constants
            workspace = Workspace(*common, races=self.races, profiles=self.profiles, shares=shares)
            part = range(clusters * share // shares, clusters * (share + 1) // shares)
            workers.append(Worker(workspace, part, self.seed, lambda: self.residency[0]))
        # Compiled code does not see signals, so this thread waits for them and tells it to stop.
        with ThreadPoolExecutor(shares) as pool:
            try:
                runs = [pool.submit(worker.run) for worker in workers]
                while wait(runs, _POLL_SECONDS).not_done and time.monotonic() < deadline:
                    if self.progress:
                        done = sum(worker.machine.finished for worker in workers)
                        self.progress(done * prod(self.launch.cluster), prod(self.launch.grid))
            finally:
                for worker in workers:
                    worker.machine.must_stop = True
        for run in runs:
            run.result()
        return workers


def _overlap(workers: Sequence[Worker]) -> bool:
    """Whether one worker wrote a byte that another touched."""
    for footprints in zip(*(worker.workspace.footprints for worker in workers), strict=True):
        touched = written = np.uint64(0)
        for footprint in (footprint for footprint in footprints if footprint is not None):
            reads, writes = footprint.T
            if (writes & touched | reads & written).any():
                return True
            touched, written = touched | reads | writes, written | writes
    return False
