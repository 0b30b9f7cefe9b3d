"""What a run gives."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

from gputool_core.checks import CheckResult, Location, Status, overall_status
from gputool_core.errors import GputoolError


def place_text(location: Location) -> str:
    """`k.cu:12`, or `PTX line 40` for code with no line information."""
    if location.file and location.line:
        return f"{PureWindowsPath(location.file).name}:{location.line}"
    return f"PTX line {location.ptx_line}"


def own_place(chain: Sequence[Location]) -> Location:
    """The innermost place that is in the same file as the outermost: the user's own line."""
    return next(link for link in chain if link.file == chain[-1].file)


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

    @staticmethod
    def located(chains: Iterable[Sequence[Location]]) -> dict[str, Any]:
        """The fields that say where, from chains of calls."""
        whole = tuple(map(tuple, chains))
        outward = (chain[chain.index(own_place(chain)) :] + chain for chain in whole)
        locations = tuple(dict.fromkeys(place for chain in outward for place in chain))
        return {"locations": locations, "places": tuple(map(own_place, whole)), "chains": whole}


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
        is_reused: It did not run, as it was sure to repeat an earlier launch.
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
    is_reused: bool = False

    @property
    def passed(self) -> bool:
        """Whether the kernel ran to its end with no error. Warnings do not count."""
        return overall_status(self.findings) is Status.PASSED

    def raise_for_errors(self) -> None:
        """Raise KernelError if any finding is an error."""
        if errors := [finding for finding in self.findings if finding.failed]:
            raise KernelError("\n".join(map(finding_line, errors)), self)


class _RunError(GputoolError):
    def __init__(self, message: str, result: RunResult) -> None:
        super().__init__(message)
        self.result = result


class KernelError(_RunError):
    """A run found errors. The message lists them, and `result` has all that was found."""


class UnsupportedError(_RunError):
    """A run reached what is not emulated, or a limit. `result` has what was found until then."""


def finding_line(finding: Finding) -> str:
    """`k.cu:12: race: message (threads); fix`."""
    place = "".join(f"{place_text(location)}: " for location in finding.places[:1])
    threads = f" ({finding.threads})" if finding.threads else ""
    return f"{place}{finding.kind}: {finding.message}{threads}" + f"; {finding.fix}" * bool(
        finding.fix
    )
