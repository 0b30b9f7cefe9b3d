"""Assembles modules with ptxas, choosing one that knows their version and target."""

import os
import re
import tempfile
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from gputool_core.arch import Arch
from gputool_core.binary.cuda.cubin import Cubin
from gputool_core.errors import option
from gputool_core.progress import Progress
from gputool_core.ptx.lexer import PtxError
from gputool_core.ptx.syntax import PtxModule
from gputool_core.resources.errors import PtxasError
from gputool_core.resources.kernel import Note
from gputool_core.resources.ptxas.options import Recorded, is_debug, is_relocatable, sort_recorded
from gputool_core.resources.ptxas.output import Entry, PtxasOutput, Remark
from gputool_core.resources.ptxas.program import POLL_SECONDS, Finished, Ptxas, PtxasFinder, run

DEFAULT_TIME_LIMIT = 600.0
_MAX_ENTRY_LIST = 16384  # Characters; well inside every system's limit on one argument.
_HUGE_RANGE, _MOST_HUGE_RANGES = re.compile(r"<([1-9][0-9]{6,19})>"), 64
_NEWEST_VERSION = re.compile(r"Unsupported \.version .*current version is '([0-9.]+)'")


class Job(NamedTuple):
    module: PtxModule
    arch: Arch
    kernels: tuple[str, ...]


@dataclass(frozen=True)
class Assembled:
    ptxas: Ptxas
    output: PtxasOutput
    entries: dict[str, Entry]
    arguments: tuple[str, ...]
    cubin: bytes  # Empty if ptxas gave figures and no code.
    ignored_options: tuple[str, ...]  # Those that the binary records, and ptxas was not given.
    notes: tuple[Note, ...]
    may_spill_to_shared: bool

    @cached_property
    def function_registers(self) -> dict[str, int]:
        """Of relocatable code, whose kernels' counts leave their callees' out."""
        return Cubin(self.cubin, "ptxas's output").function_registers() if self.cubin else {}

    def keeps_setmaxnreg(self, name: str) -> bool:
        """ptxas does not say in which kernel it ignored the instruction, but the cubin shows it."""
        kernels = Cubin(self.cubin, "ptxas's output").kernels() if self.cubin else ()
        return any(kernel.name == name and kernel.launch.uses_setmaxnreg for kernel in kernels)


class _Attempt(NamedTuple):
    arguments: tuple[str, ...]
    arch: Arch
    version: str | None = None  # To claim in place of the module's own.


class Unbuildable(NamedTuple):
    """Sound PTX that this ptxas cannot build."""

    reason: str
    is_final: bool = False  # No other ptxas would do better.
    newest_version: str | None = None  # Of PTX, if the module's own is too new for it.


def assemble_all(
    finder: PtxasFinder, jobs: Sequence[Job], seconds: float, progress: Progress
) -> list[Assembled | Unbuildable]:
    """Run the jobs on every core, each within `seconds`. Progress counts bytes of PTX."""
    stop = threading.Event()
    sizes = [job.module.end - job.module.start for job in jobs]
    done, total = 0, sum(sizes)
    if len(jobs) == 1:
        return [assemble(finder, jobs[0], seconds, stop)]

    from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait  # Slow to import.

    with ThreadPoolExecutor(_usable_cores()) as pool:
        try:
            largest_first = sorted(range(len(jobs)), key=lambda index: -sizes[index])
            places = {
                pool.submit(assemble, finder, jobs[i], seconds, stop): i for i in largest_first
            }
            pending = set(places)
            while pending:
                # An untimed wait would sleep through a signal that a worker thread received.
                finished, pending = wait(pending, POLL_SECONDS, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                    done += sizes[places[future]]
                progress(done, total)
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
    return [future.result() for future in sorted(places, key=places.__getitem__)]


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def assemble(
    finder: PtxasFinder, job: Job, seconds: float, stop: threading.Event
) -> Assembled | Unbuildable:
    """Take the first ptxas that knows the module's version and target, or else the newest."""
    refusals: dict[Ptxas, Unbuildable] = {}
    for tier in finder.tiers():
        too_old: list[tuple[Ptxas, str]] = []
        # The second part starts only once the first has filled the list.
        untried = ((ptxas, None) for ptxas in tier if ptxas not in refusals)
        for ptxas, version in chain(untried, _newest_first(too_old)):
            build = _assemble(ptxas, job, version, seconds, stop)
            if isinstance(build, Assembled) or build.is_final:
                return build
            refusals[ptxas] = build
            if build.newest_version and not version:
                too_old.append((ptxas, build.newest_version))
    return next(iter(refusals.values()))


def _newest_first(too_old: list[tuple[Ptxas, str]]) -> Iterator[tuple[Ptxas, str | None]]:
    yield from sorted(too_old, key=lambda pair: [-int(part) for part in pair[0].version.split(".")])


def _assemble(
    ptxas: Ptxas, job: Job, version: str | None, seconds: float, stop: threading.Event
) -> Assembled | Unbuildable:
    name = f"ptxas {ptxas.version}"
    recorded = sort_recorded(job.module.recorded_options, ptxas.arguments)
    attempt = _Attempt((*recorded.passed, *ptxas.arguments), job.arch, version)
    done = _run_on(ptxas, job, attempt, seconds, stop)
    while repaired := _repair(attempt, done.output):
        attempt, done = repaired, _run_on(ptxas, job, repaired, seconds, stop)
    if done.status is None:
        reason = f"{name} did not finish in {seconds:g} s (see {option('ptxas_timeout')})"
        return Unbuildable(reason, is_final=True)
    if not version and (newest := _NEWEST_VERSION.search(done.output)):
        return Unbuildable(f"the PTX is newer than {name}", newest_version=newest[1])

    output = PtxasOutput.parse(done.output)
    entries = {entry.name: entry for entry in output.entries}
    if done.status and not (_only_too_much_smem(output) and entries.keys() >= set(job.kernels)):
        return _failure(job, name, done.status, output, done.output, attempt.version)
    _check_complete(job, name, entries)
    notes = tuple(_notes(job.module, name, recorded, attempt))
    to_shared = "enable_smem_spilling" in job.module.text
    return Assembled(
        ptxas, output, entries, attempt.arguments, done.cubin, recorded.ignored, notes, to_shared
    )


def _repair(attempt: _Attempt, printed: str) -> _Attempt | None:
    """What to try next, if ptxas refused for a reason that has a cure."""
    if attempt.arch.number == 110 and "option 'gpu-name'" in printed:
        return attempt._replace(arch=Arch(101, attempt.arch.suffix))  # Its name before CUDA 13.
    is_unresolved = "Unresolved extern function" in printed and "'_optix_" not in printed
    if is_unresolved and not is_relocatable(attempt.arguments):
        return attempt._replace(arguments=(*attempt.arguments, "-c"))
    return None


def _notes(module: PtxModule, name: str, recorded: Recorded, attempt: _Attempt) -> Iterator[Note]:
    if recorded.passed:
        yield Note(f"ptxas was given {' '.join(recorded.passed)}, as the binary records.")
    if attempt.version:
        written = "{}.{}".format(*module.version)
        yield Note(
            f"PTX {written} was assembled as {attempt.version}, the newest that {name} reads."
        )


def _with_version(text: str, version: str | None) -> str:
    """ptxas also wants the number on the same line as `.version`."""
    return re.sub(r"(\s+)([0-9.]+)", lambda old: f" {version or old[2]}{old[1]}", text, count=1)


def _with_modest_ranges(text: str) -> str:
    """ptxas allocates every register of a `%r<2000000000>`, so declare only those in use."""

    def shrink(declared: re.Match[str]) -> str:
        before = text[max(declared.start() - 200, 0) : declared.start()]
        name = re.escape(before.split()[-1].split(",")[-1])
        used = re.findall(rf"{name}([0-9]{{1,10}})\b", text)
        return f"<{min(max(map(int, used), default=0) + 1, int(declared[1]))}>"

    return _HUGE_RANGE.sub(shrink, text, count=_MOST_HUGE_RANGES)


def _job_arguments(job: Job, arch: Arch, others: Sequence[str]) -> list[str]:
    arguments = ["-v", f"-arch={arch}", *others]
    entries = ",".join(job.kernels)
    is_part = len(job.kernels) < len(job.module.kernels) and len(entries) < _MAX_ENTRY_LIST
    # In debug and relocatable builds a kernel's figures depend on the rest of the module.
    is_whole_program = not (job.module.debug or is_debug(others) or is_relocatable(others))
    return [*arguments, f"--entry={entries}"] if is_part and is_whole_program else arguments


def _run_on(
    ptxas: Ptxas, job: Job, attempt: _Attempt, seconds: float, stop: threading.Event
) -> Finished:
    text = _with_modest_ranges(_with_version(job.module.text, attempt.version))
    try:
        with tempfile.TemporaryDirectory(prefix="gputool-") as folder:
            ptx, cubin = Path(folder, "module.ptx"), Path(folder, "module.cubin")
            # Only file names in debug directives can still hold what ptxas refuses as non-ASCII.
            ptx.write_bytes(text.encode("ascii", errors="replace") + b"\n")
            arguments = _job_arguments(job, attempt.arch, attempt.arguments)
            command = [ptxas.path, str(ptx), "-o", str(cubin), *arguments]
            status, printed, _ = run(command, seconds, stop)
            is_wanted = status == 0 and cubin.exists()
            return Finished(status, printed, cubin.read_bytes() if is_wanted else b"")
    except OSError as error:
        raise PtxasError(f"cannot write a file for ptxas: {error}; set TMPDIR") from error


def _only_too_much_smem(output: PtxasOutput) -> bool:
    """ptxas still prints the figures then, and the launch verdict explains them better."""
    messages = [error.message for error in output.errors]
    return bool(messages) and all("uses too much shared data" in message for message in messages)


def _check_complete(job: Job, name: str, entries: dict[str, Entry]) -> None:
    for kernel in job.kernels:
        entry = entries.get(kernel)
        if entry is None or entry.registers is None:
            raise PtxasError(f"{name} printed no figures for {kernel}", job.module.source.name)
        if Arch.parse(entry.arch).number != job.arch.number:
            raise PtxasError(
                f"{name} built for {entry.arch}, not {job.arch}; choose the target with "
                f"{option('arch')}, not {option('ptxas_arg')}"
            )


def _failure(
    job: Job, name: str, status: int, output: PtxasOutput, printed: str, lowered: str | None
) -> Unbuildable:
    """Tell sound PTX that is beyond this ptxas from invalid PTX, which is an error."""
    last_words = printed.strip().rpartition("\n")[2] or f"exit status {status}"
    line, message = output.errors[0] if output.errors else Remark(None, last_words)
    if "option 'gpu-name'" in message and re.search(rf"'({job.arch}|sm_101.?)'", message):
        return Unbuildable(f"{name} cannot build for {job.arch}")
    if "Unsupported .target" in message:
        return Unbuildable(f"{name} does not know {job.module.target}")
    if "32-Bit" in message:
        return Unbuildable(f"{name} does not build 32-bit PTX")
    if "'_optix_" in printed:
        return Unbuildable("the PTX calls OptiX, which only the driver can compile", is_final=True)
    if status < 0 or "Internal error" in message or "C7907" in message:
        return Unbuildable(f"{name} crashed ({message})")
    if lowered:
        written = "{}.{}".format(*job.module.version)
        return Unbuildable(f"PTX {written} is newer than {name}, which says: {message}")
    source = job.module.source
    line = line and line + source.line_at(job.module.start) - 1
    raise PtxError(f"{name} refuses it: {message}", source.name, line)
