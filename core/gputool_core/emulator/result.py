"""What a run gives."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PureWindowsPath
from typing import NamedTuple

from gputool_core.checks import CheckResult, Location, Status, overall_status
from gputool_core.emulator.errors import KernelError


def place_text(location: Location) -> str:
    """`k.cu:12`, or `PTX line 40` for code with no line information."""
    if location.file and location.line:
        return f"{PureWindowsPath(location.file).name}:{location.line}"
    return f"PTX line {location.ptx_line}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding(CheckResult):
    """One cause, however often it arose.

    Attributes:
        locations: Each place involved, followed by the places that it is inlined into or from.
        places: Only the user's own line for each.
        count: How many times a thread met it.
        threads: Which threads did, in words.
        chains: For each of `places`, its chain of calls, the innermost first.
    """

    places: tuple[Location, ...] = ()
    count: int = 1
    threads: str | None = None
    chains: tuple[tuple[Location, ...], ...] = ()

    @property
    def kind(self) -> str:
        """Such as `out-of-bounds`, `race` or `deadlock`."""
        return self.rule


class SharedAccess(NamedTuple):
    """One warp's access to shared memory. An inactive lane's address is None."""

    addresses: tuple[int | None, ...]
    width: int
    is_matrix: bool  # `ldmatrix` or `stmatrix`.
    wavefronts: int
    ideal_wavefronts: int

    @property
    def conflicts(self) -> int:
        return self.wavefronts - self.ideal_wavefronts


class LineProfile(NamedTuple):
    """What one source line did in the whole run. Sectors are global memory's 32-byte units."""

    location: Location
    instructions: int  # Of threads.
    wavefronts: int
    ideal_wavefronts: int
    sectors: int
    ideal_sectors: int
    worst_access: SharedAccess | None
    warp_instructions: int = 0  # Each has 32 lanes, and those beyond `instructions` were idle.
    local_accesses: int = 0  # Threads' loads and stores of local memory.


@dataclass(frozen=True, slots=True)
class RunResult:
    """One launch's outcome. The kernel's writes are in the arrays that it was given.

    Attributes:
        device: The GPU whose limits and tensor-core sums were used.
        instructions: How many the threads ran, those with a false guard included.
        output: What the kernel printed.
        unconfirmed: What the run relied on that no record from a GPU confirms.
        lines: The profile, if one was asked for.
        unwritten_bytes: For each argument that began unwritten, the bytes that still are.
        coverage: For each source file and line, the threads that ran it; 0 if none did.
        finished: Whether every thread ran to its end.
    """

    kernel: str
    device: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    checked_races: bool
    findings: tuple[Finding, ...]
    instructions: int
    output: str = ""
    unconfirmed: tuple[str, ...] = ()
    lines: tuple[LineProfile, ...] | None = None
    unwritten_bytes: Mapping[int, int] = field(default_factory=dict)
    coverage: Mapping[tuple[str, int], int] = field(default_factory=dict)
    finished: bool = True

    @property
    def passed(self) -> bool:
        """Whether the kernel ran to its end with no error. Warnings do not count."""
        return overall_status(self.findings) is Status.PASSED

    def raise_for_errors(self) -> None:
        """Raise KernelError if any finding is an error."""
        if errors := [finding for finding in self.findings if finding.failed]:
            raise KernelError("\n".join(map(finding_line, errors)), self)


def finding_line(finding: Finding) -> str:
    """`k.cu:12: race: message (threads); fix`."""
    place = "".join(f"{place_text(location)}: " for location in finding.places[:1])
    threads = f" ({finding.threads})" if finding.threads else ""
    return f"{place}{finding.kind}: {finding.message}{threads}" + f"; {finding.fix}" * bool(
        finding.fix
    )
