"""Carries out a launch by the quickest way that holds, and undoes each attempt that does not.

The shortcuts are the race filter, reads that go unmarked, and several cores. None changes a result.
"""

import os
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache, cached_property
from importlib import import_module
from itertools import combinations
from math import prod
from typing import Self, TypeVar

from gputool_core.emulator.checks import CHECKS, load_uses
from gputool_core.emulator.checks.profile import PROFILE
from gputool_core.emulator.checks.race_filter import FILTER
from gputool_core.emulator.device import undo
from gputool_core.emulator.device.findings import UnusedLoads
from gputool_core.emulator.device.footprints import FOOTPRINTS, Touch, touches
from gputool_core.emulator.device.setups import setup_for
from gputool_core.emulator.device.workers import Job, Worker
from gputool_core.emulator.ir.ops import Mode
from gputool_core.emulator.ir.program import Feature
from gputool_core.emulator.machine.observers import Observer
from gputool_core.emulator.machine.regions import commit_regions
from gputool_core.emulator.machine.state import Shortcut, Status
from gputool_core.emulator.native.structs import I64

Result = TypeVar("Result")

_FIRST_SLICE_NS, _LONGEST_SLICE_NS = 8_000_000, 100_000_000
_FEWEST_STEPS_TO_SHARE = 1 << 17  # Warps times ops: below this, threads cost more than they save.
_STEPS_FOR_A_LOOP = 16
_MOST_THREADS = 16
_MOST_RETRIES = 4  # For unmarked reads.
_PAUSE = 8  # Launches that go without a shortcut after it has failed.
_NEEDS_ONE_CORE = (Feature.SIGNALS | Feature.HEAP | Feature.PRINTS).value
_STRONG = (Feature.SIGNALS | Feature.REDUCTIONS).value
_DEFERRED = Mode.WRITE | Mode.STRONG | Mode.UPDATE


@cache
def _exact_races() -> Observer:
    """Most launches never need it."""
    observer: Observer = import_module("gputool_core.emulator.checks.races").RACES
    return observer


class StopLaunchError(Exception):
    """Raised by a `progress` function, it ends the launch as if its time had run out."""


class Attempt:
    """One run of a launch, by one worker for each core. Leaving the `with` block frees them."""

    def __init__(
        self, job: Job, observers: tuple[Observer, ...], cores: int = 1, *, is_last: bool = True
    ) -> None:
        self.job, self.observers, placed = (
            job,
            observers,
            setup_for(job.kernel, job.launch, observers),
        )
        self.workers = [
            Worker(job, placed, n, cores, is_last_attempt=is_last) for n in range(cores)
        ]
        self.machine = self.workers[0].machine
        for worker in self.workers[1:]:
            undo.share_log(worker.machine, self.machine)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self.workers:
            self.job.kernel.tiers.add_runs(worker.machine)
            worker.close()

    @property
    def has_finished(self) -> bool:
        return all(worker.status == Status.FINISHED for worker in self.workers)

    @cached_property
    def touches(self) -> list[list[Touch]]:
        """By worker."""
        return [list(touches(self.job.kernel.program, worker.machine)) for worker in self.workers]

    def run(self, deadline: float) -> None:
        """Compiled code sees no signal, so it runs in slices of time."""
        job, workers, length = self.job, self.workers, _FIRST_SLICE_NS
        with ExitStack() as stack:
            pool = (
                stack.enter_context(ThreadPoolExecutor(len(workers) - 1)) if workers[1:] else None
            )
            while True:
                until = time.monotonic_ns() + length
                others = [pool.submit(worker.run, until) for worker in workers[1:] if pool]
                workers[0].run(until)
                for other in others:
                    other.result()
                statuses = {worker.status for worker in workers} - {Status.FINISHED}
                if statuses != {Status.RUNNING} or time.monotonic() >= deadline:
                    return
                job.kernel.tiers.review(worker.machine for worker in workers)
                length = min(2 * length, _LONGEST_SLICE_NS)
                if job.progress:
                    done = sum(worker.machine.schedule.finished for worker in workers)
                    try:
                        job.progress(done * prod(job.launch.cluster), prod(job.launch.grid))
                    except StopLaunchError:
                        return

    def failed_shortcut(self) -> Shortcut | None:
        for worker in self.workers:
            if worker.status == Status.ABANDONED:
                return Shortcut(worker.machine.failed_shortcut)
        if len(self.workers) == 1:
            return None
        # One core would not have started the blocks after one that stops.
        has_stopped = any(w.status not in (Status.RUNNING, Status.FINISHED) for w in self.workers)
        return Shortcut.SEVERAL_CORES if has_stopped or self._workers_interfere() else None

    def commit(self) -> None:
        for worker in self.workers:
            if len(self.workers) > 1 and self.job.kernel.program.features & Feature.REDUCTIONS:
                import_module("gputool_core.emulator.isa.atomics").apply_deferred(worker.machine)
            commit_regions(worker.machine)

    def _workers_interfere(self) -> bool:
        by_allocation: dict[int, list[tuple[int, Touch]]] = defaultdict(list)
        for share, found in enumerate(self.touches):
            for touch in found:
                by_allocation[touch.allocation].append((share, touch))
        for found_there in by_allocation.values():
            for (share, one), (other_share, other) in combinations(found_there, 2):
                deferred = (one.mode == _DEFERRED) + (other.mode == _DEFERRED)
                may_interfere = (
                    share != other_share and not deferred and (one.is_write or other.is_write)
                )
                if (may_interfere or deferred == 1) and one.first_shared_with(other) is not None:
                    return True
        return False


class Execution:
    def __init__(self, job: Job) -> None:
        self._job, features = job, job.kernel.program.features.value
        self._deadline = time.monotonic() + (job.timeout or float("inf"))
        self._uses_heap = bool(features & Feature.HEAP.value)
        # What the host has seen cannot be undone. The filter gives up before it sees anything.
        self._may_signal_host = bool(features & _STRONG and job.memory.shared_with_host)
        self._is_repeatable = not (self._uses_heap or self._may_signal_host)
        self._keeps_more_loads = False

    def run(self, finish: Callable[[Attempt, UnusedLoads], Result]) -> Result:
        """`finish` gets the attempt that stands, and the racing loads of which nothing came."""
        job, kernel = self._job, self._job.kernel
        kernel.tiers.review_if_due()
        uses_filter, cores, retries = self._trusts_filter(), self._cores(), 0
        while True:
            is_last = retries >= _MOST_RETRIES or not (uses_filter or self._is_repeatable)
            with Attempt(
                job, self._observers(uses_filter, cores), cores, is_last=is_last
            ) as attempt:
                if self._keeps_more_loads:
                    load_uses.keep_more_loads(attempt.machine)
                attempt.run(self._deadline)
                failed = attempt.failed_shortcut()
                if not failed and (uses_filter or not self._can_follow_loads(attempt)):
                    attempt.commit()
                    return finish(attempt, ())
                undo.undo(attempt.machine)
                if not failed and cores == 1:
                    if (unused := self._unused_loads(attempt)) is not None:
                        return finish(attempt, unused)
                    self._keeps_more_loads = True
                    continue
            if failed is Shortcut.UNMARKED:
                retries += 1
            elif failed is Shortcut.FILTER:
                uses_filter, kernel.filter_pause = False, _PAUSE
            else:
                cores, kernel.sharing_pause = 1, _PAUSE

    def _observers(self, uses_filter: bool, cores: int) -> tuple[Observer, ...]:
        job, observers = self._job, list(CHECKS)
        if job.races:
            observers.append(FILTER if uses_filter else _exact_races())
        if cores > 1 or uses_filter or (self._is_repeatable and (job.races or job.wants_changes)):
            observers.append(undo.UNDO)
        if cores > 1 or job.wants_footprint:
            observers.append(FOOTPRINTS)
        return (*observers, PROFILE) if job.profile else tuple(observers)

    def _trusts_filter(self) -> bool:
        job, kernel = self._job, self._job.kernel
        if kernel.filter_pause:
            kernel.filter_pause -= 1
            return False
        is_one_at_a_time = job.clusters_at_once == 1 and job.launch.cluster == (1, 1, 1)
        return job.races and is_one_at_a_time and bool(FILTER.applies(kernel.program))

    def _cores(self) -> int:
        """Blocks may run side by side only if they cannot signal each other."""
        job, kernel, threads = self._job, self._job.kernel, self._job.cpu_threads
        program = kernel.program
        if (
            threads == 1
            or job.clusters == 1
            or program.features & _NEEDS_ONE_CORE
            or self._may_signal_host
        ):
            return 1
        if kernel.sharing_pause:
            kernel.sharing_pause -= 1
            return 1
        if threads is None:
            steps = prod(job.launch.grid) * job.launch.warps * len(program.ops)
            steps *= _STEPS_FOR_A_LOOP if program.features & Feature.LOOPS else 1
            threads = (
                len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
            )
            threads = (threads or 1) if steps >= _FEWEST_STEPS_TO_SHARE else 1
        return min(threads, job.clusters, _MOST_THREADS)

    def _can_follow_loads(self, attempt: Attempt) -> bool:
        may_follow = self._job.races and self._is_repeatable and attempt.has_finished
        return may_follow and any(load_uses.racing_loads(w.machine) for w in attempt.workers)

    def _unused_loads(self, attempt: Attempt) -> UnusedLoads | None:
        """Run it again with its racing loads marked, and once more to leave the right memory.

        None means that the answer rests on loads that the race check did not keep.
        """
        job, unused = self._job, set[tuple[int, int]]()
        for cause, loads in load_uses.racing_loads(attempt.machine).items():
            with Attempt(job, (load_uses.LOAD_USES, *CHECKS, undo.UNDO)) as marked:
                load_uses.follow_loads(marked.machine, I64(loads.ctypes.data), len(loads))
                marked.run(float("inf"))
                undo.undo(marked.machine)
                for group in load_uses.loads_of(job.kernel.program) if marked.has_finished else ():
                    if any(load_uses.is_used(marked.machine, load) for load in group):
                        continue
                    if not any(load_uses.is_used(attempt.machine, load) for load in group):
                        unused.update((cause, load) for load in group)
                    elif not self._keeps_more_loads:
                        return None
        with Attempt(job, CHECKS) as plain:
            plain.run(float("inf"))
            plain.commit()
        return unused
