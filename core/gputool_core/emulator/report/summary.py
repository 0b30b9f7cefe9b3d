"""The summary of any number of launches, whose size depends only on the code that they ran."""

import operator
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Self

import msgspec

from gputool_core.checks import Location, Status, overall_status
from gputool_core.emulator.report.suppressions import Policy, Suppression
from gputool_core.emulator.result import Finding, LineProfile, RunResult

# A finding with no source line is told from others by its message, which may hold an address.
_MOST_MESSAGES = 200
_IS_COUNT = [name not in ("location", "worst_access") for name in LineProfile._fields]


class Build(msgspec.Struct, frozen=True):
    """What a front end knows of a compiled kernel. Builds that differ have a row each.

    Attributes:
        configuration: Such as `4 warps, 3 stages`.
        constants: The name and value of each argument that was compiled in.
    """

    configuration: str = ""
    constants: tuple[tuple[str, str], ...] = ()
    registers: int | None = None
    spills: bool = False


class Tally(msgspec.Struct):
    """A finding as it first arose, with the `count` of every time."""

    finding: Finding
    launches: int  # 0 if it belongs to none.


class KernelSummary(msgspec.Struct):
    """The totals of one compiled kernel. A reused launch counts as if it had run again.

    Attributes:
        occupancy: The lowest of its launches, from 0 to 1.
        findings: Keys of the summary's `findings`.
        lines: Its profile, by place.
        coverage: For each source file and line, the threads that ran it.
    """

    name: str
    build: Build
    launches: int = 0
    reused_launches: int = 0
    instructions: int = 0
    occupancy: float | None = None
    findings: set[str] = set()
    lines: dict[str, LineProfile] = {}
    coverage: dict[str, dict[int, int]] = {}

    @property
    def most_conflicted(self) -> LineProfile | None:
        """The line with the worst access to shared memory, if any has a conflict."""
        worst = max(self.lines.values(), key=_conflicts, default=None)
        return worst if worst and _conflicts(worst) else None

    def merge(self, other: "KernelSummary") -> None:
        self.launches += other.launches
        self.reused_launches += other.reused_launches
        self.instructions += other.instructions
        known = (figure for figure in (self.occupancy, other.occupancy) if figure is not None)
        self.occupancy = min(known, default=None)
        self.findings |= other.findings
        for place, line in other.lines.items():
            self.lines[place] = summed(self.lines[place], line) if place in self.lines else line
        _add_coverage(self.coverage, other.coverage)


class Summary(msgspec.Struct):
    """What a program's launches add up to. A child process sends its own, to be merged.

    Attributes:
        findings: Those that count, each once, in the order in which they arose.
        suppressed: Likewise, those that the policy waived.
        used_suppressions: Which of the policy's entries have matched, from 0.
        compiled_lines: For each source file, lines with code, whether or not any launch had them.
        notes: Sentences that a front end wants shown under the table.
    """

    policy: Policy = Policy()
    devices: set[str] = set()
    kernels: dict[str, KernelSummary] = {}
    findings: dict[str, Tally] = {}
    suppressed: dict[str, Tally] = {}
    used_suppressions: set[int] = set()
    checked_races: bool = True
    unconfirmed: set[str] = set()
    compiled_lines: dict[str, set[int]] = {}
    notes: set[str] = set()

    def add_launch(
        self,
        result: RunResult,
        build: Build = Build(),
        *,
        occupancy: float | None = None,
        is_reused: bool = False,
    ) -> RunResult:
        """Count a launch, and return its result with only the findings that count.

        Args:
            occupancy: From 0 to 1, if the registers are known.
            is_reused: It was not run, as it repeats the launch that gave `result`.
        """
        findings = self._judge(result.findings, launches=1, finished=result.finished)
        launch = KernelSummary(
            result.kernel, build, 1, int(is_reused), result.instructions, occupancy
        )
        launch.findings = {_key(finding, self.findings) for finding in findings}
        launch.lines = {_place_key(line.location): line for line in result.lines or ()}
        for (file, line), threads in result.coverage.items():
            launch.coverage.setdefault(file, {})[line] = threads
        self._add_kernel(launch)
        self.devices.add(result.device)
        self.checked_races &= result.checked_races
        self.unconfirmed.update(result.unconfirmed)
        return replace(result, findings=findings)

    def add_findings(self, findings: Iterable[Finding]) -> tuple[Finding, ...]:
        """Count findings that belong to no launch, such as a copy's. Return those that count."""
        return self._judge(findings, launches=0, finished=True)

    def merge(self, other: "Summary") -> None:
        """Add another summary that was made under the same policy."""
        for kernel in other.kernels.values():
            self._add_kernel(kernel)
        for ours, theirs in ((self.findings, other.findings), (self.suppressed, other.suppressed)):
            for key, tally in theirs.items():
                _count(ours, key, tally)
        self.devices |= other.devices
        self.used_suppressions |= other.used_suppressions
        self.checked_races &= other.checked_races
        self.unconfirmed |= other.unconfirmed
        self.notes |= other.notes
        for file, lines in other.compiled_lines.items():
            self.compiled_lines.setdefault(file, set()).update(lines)

    def to_json(self) -> bytes:
        return msgspec.json.encode(self, enc_hook=operator.index)  # For NumPy's integers.

    @classmethod
    def from_json(cls, data: bytes) -> Self:
        """Read what `to_json` of this same release wrote."""
        return msgspec.json.decode(data, type=cls)

    @property
    def launches(self) -> int:
        return sum(kernel.launches for kernel in self.kernels.values())

    @property
    def status(self) -> Status:
        return overall_status(tally.finding for tally in self.findings.values())

    @property
    def unused_suppressions(self) -> dict[int, Suppression]:
        """The entries that matched nothing, by their number in the file, from 1."""
        entries = enumerate(self.policy.suppressions)
        return {n + 1: entry for n, entry in entries if n not in self.used_suppressions}

    @property
    def coverage(self) -> dict[str, dict[int, int]]:
        """For each source file and line, the threads that ran it in any kernel."""
        total = {file: dict.fromkeys(lines, 0) for file, lines in self.compiled_lines.items()}
        for kernel in self.kernels.values():
            _add_coverage(total, kernel.coverage)
        return total

    def exit_status(self, program_status: int = 0) -> int:
        """1 for an error; 2 for what is undecided; the program's own; 2 if nothing was launched."""
        if self.status is not Status.PASSED:
            return 1 if self.status is Status.FAILED else 2
        return program_status or (0 if self.launches else 2)

    def _judge(
        self, found: Iterable[Finding], *, launches: int, finished: bool
    ) -> tuple[Finding, ...]:
        findings, waivers = self.policy.apply(found, finished=finished)
        waived = [waiver.finding for waiver in waivers]
        for tallies, group in ((self.findings, findings), (self.suppressed, waived)):
            seen: set[str] = set()
            for finding in group:
                key = _key(finding, tallies)
                _count(tallies, key, Tally(finding, 0 if key in seen else launches))
                seen.add(key)
        self.used_suppressions.update(entry for waiver in waivers for entry in waiver.entries)
        return findings

    def _add_kernel(self, kernel: KernelSummary) -> None:
        key = f"{kernel.name} {kernel.build}"
        self.kernels.setdefault(key, KernelSummary(kernel.name, kernel.build)).merge(kernel)


def _place_key(place: Location) -> str:
    return f"{place.file}:{place.line}" if place.line else f"PTX:{place.ptx_line}"


def finding_key(finding: Finding) -> str:
    """Findings are one if their kernel, kind, severity and places are."""
    places = sorted(map(_place_key, finding.places))
    return repr((finding.subject, finding.kind, finding.status.value, finding.is_warning, places))


def _key(finding: Finding, known: Mapping[str, Tally]) -> str:
    key = finding_key(finding)
    worded = f"{key} {finding.message}"
    return (
        worded if not finding.places and (worded in known or len(known) < _MOST_MESSAGES) else key
    )


def _count(tallies: dict[str, Tally], key: str, more: Tally) -> None:
    first = tallies.get(key, Tally(replace(more.finding, count=0), 0))
    finding = replace(first.finding, count=first.finding.count + more.finding.count)
    tallies[key] = Tally(finding, first.launches + more.launches)


def _conflicts(line: LineProfile) -> int:
    return line.worst_access.conflicts if line.worst_access else 0


def summed(first: LineProfile, second: LineProfile) -> LineProfile:
    """The worse access of the two, and the sum of every count."""
    worse = second if _conflicts(second) > _conflicts(first) or not first.worst_access else first
    columns = zip(_IS_COUNT, first, second, worse, strict=True)
    return LineProfile._make([a + b if is_count else kept for is_count, a, b, kept in columns])  # type: ignore[operator]


def _add_coverage(total: dict[str, dict[int, int]], more: Mapping[str, Mapping[int, int]]) -> None:
    for file, lines in more.items():
        known = total.setdefault(file, {})
        for line, threads in lines.items():
            known[line] = known.get(line, 0) + threads
