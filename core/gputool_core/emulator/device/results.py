"""Makes the result of a launch from its machines."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputool_core.checks import Status as Verdict
from gputool_core.emulator.checks import hangs
from gputool_core.emulator.checks.profile import line_profiles
from gputool_core.emulator.device.execution import Attempt
from gputool_core.emulator.device.findings import UnusedLoads, explain
from gputool_core.emulator.device.workers import Worker, memory_limit
from gputool_core.emulator.ir.program import Feature, Program
from gputool_core.emulator.isa.printf import printed
from gputool_core.emulator.machine.state import Status
from gputool_core.emulator.machine.wording import inline_chain
from gputool_core.emulator.native.structs import bytes_at
from gputool_core.emulator.result import Finding, RunResult
from gputool_core.errors import option
from gputool_core.quantities import size_text

_STOPPED = "The launch could not go on, so the rest of it is unchecked."


class _Counted(NamedTuple):
    """Which ops' counts a result needs."""

    is_first: NDArray[np.int64]
    lines: list[tuple[str, int]]
    ops_by_line: NDArray[np.intp]
    line_starts: NDArray[np.intp]
    notes: dict[str, list[int]]


@lru_cache(maxsize=128)
def _counted(program: Program) -> _Counted:
    by_line: dict[tuple[str, int], list[int]] = {}
    notes: dict[str, list[int]] = {}
    for index, origin in enumerate(program.origins):
        for place in inline_chain(origin) if origin.is_first else ():
            if place.file and place.line:
                by_line.setdefault((place.file, place.line), []).append(index)
        for note in origin.unconfirmed:
            notes.setdefault(note, []).append(index)
    return _Counted(
        np.array([origin.is_first for origin in program.origins], np.int64),
        list(by_line),
        np.array([index for indices in by_line.values() for index in indices], np.intp),
        np.cumsum([0, *map(len, by_line.values())])[:-1],
        notes,
    )


def run_result(attempt: Attempt, unused_loads: UnusedLoads) -> RunResult:
    job, workers = attempt.job, attempt.workers
    program, launch, name = job.kernel.program, job.launch, job.kernel.name
    counted, size = _counted(program), 16 * len(program.ops)
    steps = [bytes_at(worker.machine.counts.address, size).view(np.int64) for worker in workers]
    counts = sum(steps[1:], steps[0]).reshape(-1, 2).cumsum(0)
    threads, findings = counts[:, 0], []
    if not attempt.has_finished or any(worker.machine.first_occurrences for worker in workers):
        findings = explain([worker.wording() for worker in workers], unused_loads)
        if any(worker.status == Status.STOPPED for worker in workers):
            findings = _saying_that_it_stopped(findings)
        findings += [ending for worker in workers for ending in _ending(worker)][:1]
    notes = {note for note, ops in counted.notes.items() if threads[ops].any()}
    lines, coverage = None, {}
    if job.profile:
        machines = [worker.machine for worker in workers]
        lines = line_profiles(program, machines, counts * counted.is_first[:, None])
    if counted.lines:
        most = np.maximum.reduceat(threads[counted.ops_by_line], counted.line_starts)
        coverage = dict(zip(counted.lines, most.tolist(), strict=True))
    return RunResult(
        name,
        launch.device.full_name,
        launch.grid,
        launch.block,
        job.races,
        tuple(replace(finding, subject=name) for finding in findings),
        int(threads @ counted.is_first),
        printed(attempt.machine).decode(errors="replace")
        if program.features & Feature.PRINTS
        else "",
        tuple(sorted(notes.union(*(worker.unconfirmed for worker in workers)))),
        lines,
        coverage=coverage,
        finished=attempt.has_finished,
    )


def _saying_that_it_stopped(findings: list[Finding]) -> list[Finding]:
    """A trap and a refusal say so themselves."""
    errors = [finding for finding in findings if finding.failed]
    if not errors or any(finding.kind in ("trap", "unsupported") for finding in findings):
        return findings
    last = replace(errors[-1], details=(*errors[-1].details, _STOPPED))
    return [last if finding is errors[-1] else finding for finding in findings]


def _ending(worker: Worker) -> Iterator[Finding]:
    """Why a machine did not finish, unless one of its records says."""
    job, schedule = worker.job, worker.machine.schedule
    if worker.status == Status.RUNNING:
        way_out = f"raise {option('timeout')}, or run a smaller case"
        yield hangs.unfinished(
            worker.wording(), f"the kernel did not finish in {job.timeout:g} s; {way_out}"
        )
    elif worker.status == Status.FULL:
        way_out = "run a smaller case" + ", or turn the race check off" * job.races
        yield hangs.unfinished(
            worker.wording(), f"the run needs over {size_text(memory_limit())} of memory; {way_out}"
        )
    elif worker.status == Status.IDLE and schedule.next_cluster < schedule.end_cluster:
        device, blocks = job.launch.device, schedule.running_count * prod(job.launch.cluster)
        note = (
            f"{device.full_name} with {device.sm_count} SMs holds {blocks:,} of the "
            f"{prod(job.launch.grid):,} blocks at once, and the rest cannot start"
        )
        finding = hangs.deadlock(worker.wording(), note)
        # With only an estimate of its registers, more blocks might fit.
        yield finding if job.residency[1] else replace(finding, status=Verdict.UNDECIDED)
    elif worker.status == Status.IDLE and job.has_other_streams:
        note = "work on another stream might end the wait, but launches run one after another here"
        yield replace(
            hangs.deadlock(worker.wording(), note), rule="unsupported", status=Verdict.UNDECIDED
        )
    elif worker.status in (Status.IDLE, Status.DEADLOCKED):
        yield hangs.deadlock(worker.wording(), None)
