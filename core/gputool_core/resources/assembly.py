"""Has ptxas assemble modules, repairing what it would refuse for no good reason."""

import os
import re
import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from gputool_core.arch import Arch
from gputool_core.ptx.lexer import PtxError
from gputool_core.ptx.syntax import PtxModule
from gputool_core.resources.errors import PtxasError
from gputool_core.resources.kernel import Note
from gputool_core.resources.ptxas import Ptxas, run
from gputool_core.resources.ptxas_output import Complaint, PtxasOutput, parse_ptxas_output

Progress = Callable[[int, int], None]

DEFAULT_TIME_LIMIT = 600.0
_MAX_ENTRY_LIST = 16384  # Characters; well inside every system's limit on one argument.
_NEWEST_VERSION = re.compile(r"Unsupported \.version .*current version is '([0-9.]+)'")
_RELOCATABLE = frozenset({"-c", "--compile-only"})
# Of the options that a binary records, pass on only these: they change the register count, and
# none can make ptxas read or write a file.
_HONOURED_OPTION = re.compile(
    r"(?<!\S)(?:--?(?:maxrregcount|register-usage-level|regUsageLevel|opt-level)[= ]\d+|-O[= ]?\d)"
    r"(?!\S)"
)


class Job(NamedTuple):
    module: PtxModule
    arch: Arch
    kernels: tuple[str, ...]


class Assembled(NamedTuple):
    output: PtxasOutput
    relocatable: bool  # The figures then leave out callees and the module's shared arrays.
    notes: tuple[Note, ...]


class Unbuildable(NamedTuple):
    """Sound PTX that this ptxas cannot build."""

    reason: str


def assemble_all(
    ptxas: Ptxas, jobs: Sequence[Job], seconds: float, progress: Progress
) -> list[Assembled | Unbuildable]:
    """Run the jobs on every core, each within `seconds`. Progress counts bytes of PTX."""
    stop = threading.Event()
    sizes = [job.module.end - job.module.start for job in jobs]
    done, total = 0, sum(sizes)
    if len(jobs) == 1:
        return [_assemble(ptxas, jobs[0], seconds, stop)]

    from concurrent.futures import ThreadPoolExecutor, as_completed  # Slow to import.

    with ThreadPoolExecutor(_usable_cores()) as pool:
        try:
            largest_first = sorted(range(len(jobs)), key=lambda index: -sizes[index])
            places = {
                pool.submit(_assemble, ptxas, jobs[i], seconds, stop): i for i in largest_first
            }
            for future in as_completed(places):
                future.result()
                done += sizes[places[future]]
                progress(done, total)
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
    return [future.result() for future in sorted(places, key=places.__getitem__)]


def recorded_options(module: PtxModule) -> list[str]:
    """The options of the original build that bear on registers, where cuobjdump printed them."""
    found = _HONOURED_OPTION.findall(" ".join(module.recorded_options))
    return [word for option in found for word in option.split()]


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _assemble(
    ptxas: Ptxas, job: Job, seconds: float, stop: threading.Event
) -> Assembled | Unbuildable:
    module, name = job.module, f"ptxas {ptxas.version}"
    recorded = recorded_options(module)
    arguments, lowered = [*recorded, *ptxas.arguments], None
    while True:
        text = _with_version(module.text, lowered)
        status, printed = _run_on(ptxas, text, [*_job_arguments(job), *arguments], seconds, stop)
        if status is None:
            return Unbuildable(f"{name} did not finish in {seconds:g} s (see --ptxas-timeout)")
        output = parse_ptxas_output(printed)
        if not lowered and (newest := _NEWEST_VERSION.search(printed)):
            lowered = newest[1]
        elif "Unresolved extern function" in printed and not _is_relocatable(arguments):
            if "'_optix_" in printed:
                break
            arguments.append("-c")
        else:
            break

    if status and not _only_too_much_smem(output, job):
        return _failure(job, name, status, output, printed, lowered)
    _check_complete(job, name, output)
    notes = []
    if recorded:
        notes.append(Note(f"ptxas was given {' '.join(recorded)}, as the binary records."))
    if lowered:
        written = "{}.{}".format(*module.version)
        notes.append(
            Note(f"PTX {written} was assembled as {lowered}, the newest that {name} reads.")
        )
    return Assembled(output, _is_relocatable(arguments), tuple(notes))


def _with_version(text: str, version: str | None) -> str:
    """ptxas also wants the number on the same line as `.version`."""
    return re.sub(r"(\s+)([0-9.]+)", lambda old: f" {version or old[2]}{old[1]}", text, count=1)


def _is_relocatable(arguments: Sequence[str]) -> bool:
    return not _RELOCATABLE.isdisjoint(arguments)


def _job_arguments(job: Job) -> list[str]:
    arguments = ["-v", f"-arch={job.arch}"]
    entries = ",".join(job.kernels)
    is_part = len(job.kernels) < len(job.module.kernels) and len(entries) < _MAX_ENTRY_LIST
    # In a debug build each kernel's shared memory depends on the other kernels.
    return [*arguments, f"--entry={entries}"] if is_part and not job.module.debug else arguments


def _run_on(
    ptxas: Ptxas, text: str, arguments: list[str], seconds: float, stop: threading.Event
) -> tuple[int | None, str]:
    try:
        with tempfile.TemporaryDirectory(prefix="gputool-") as folder:
            ptx = Path(folder, "module.ptx")
            # Only file names in debug directives can still hold what ptxas refuses as non-ASCII.
            ptx.write_bytes(text.encode("ascii", errors="replace") + b"\n")
            command = [ptxas.path, str(ptx), "-o", str(ptx.with_suffix(".cubin")), *arguments]
            return run(command, seconds, stop)
    except OSError as error:
        raise PtxasError(f"cannot write a file for ptxas: {error}; set TMPDIR") from error


def _only_too_much_smem(output: PtxasOutput, job: Job) -> bool:
    """ptxas still prints the figures then, and the launch verdict explains them better."""
    messages = [complaint.message for complaint in output.complaints]
    oversized = bool(messages) and all("uses too much shared data" in each for each in messages)
    return oversized and all(kernel in output.entries for kernel in job.kernels)


def _check_complete(job: Job, name: str, output: PtxasOutput) -> None:
    for kernel in job.kernels:
        entry = output.entries.get(kernel)
        if entry is None or entry.registers is None:
            raise PtxasError(f"{name} printed no figures for {kernel}", job.module.source.name)
        if Arch.parse(entry.arch).number != job.arch.number:
            raise PtxasError(
                f"{name} built for {entry.arch}, not {job.arch}; choose the target with --arch, "
                "not --ptxas-arg"
            )


def _failure(
    job: Job, name: str, status: int, output: PtxasOutput, printed: str, lowered: str | None
) -> Unbuildable:
    """Tell sound PTX that is beyond this ptxas from invalid PTX, which is an error."""
    last_words = printed.strip().rpartition("\n")[2] or f"exit status {status}"
    line, message = output.complaints[0] if output.complaints else Complaint(None, last_words)
    if "option 'gpu-name'" in message and f"'{job.arch}'" in message:
        return Unbuildable(f"{name} cannot build for {job.arch}")
    if "Unsupported .target" in message:
        return Unbuildable(f"{name} does not know {job.module.target}")
    if "32-Bit" in message:
        return Unbuildable(f"{name} does not build 32-bit PTX")
    if "'_optix_" in printed:
        return Unbuildable("the PTX calls OptiX, which only the driver can compile")
    if status < 0 or "Internal error" in message or "C7907" in message:
        return Unbuildable(f"{name} crashed ({message})")
    if lowered:
        written = "{}.{}".format(*job.module.version)
        return Unbuildable(f"PTX {written} is newer than {name}, which says: {message}")
    source = job.module.source
    line = line and line + source.line_at(job.module.start) - 1
    raise PtxError(f"{name} refuses it: {message}", source.name, line)
