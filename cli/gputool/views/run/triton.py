"""A Triton program's launches: their findings, and one row for each compiled kernel."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gputool.views.page import Heading, Section
from gputool.views.report import Medium, Report
from gputool.views.run import json
from gputool.views.run.findings import describe, finding_sections, unconfirmed_section
from gputool.views.source import SourceFiles
from gputool.views.table import Column, Styled, Table
from gputool_core.checks import Status
from gputool_core.emulator import Finding
from gputool_core.emulator.result import place_text
from gputool_core.files import FileKind
from gputool_core.quantities import counted
from gputool_core.triton_runs import TritonEmulation, TritonLaunch

REPORT_FILE = FileKind("a report of run-triton", rb'(?s)\W*"schema".{0,200}"launches"')

_COLUMNS = (
    Column("Kernel", folds=True),
    *(Column(name, numeric=True) for name in ("Runs", "Regs", "Occupancy")),
    Column("Conflicts", folds=True),
    Column("Findings", folds=True),
)
_LEGEND = (
    "Registers and occupancy are from Triton's cubin. Conflicts are those of the worst "
    "shared-memory access by one warp."
)
_AUTOTUNING = (
    "Autotuning ran each configuration once, and chose the first that fits. "
    "That choice tells nothing about speed."
)
_NO_LAUNCH = "no Triton kernel was launched, so none was checked; a child process is not emulated"


def triton_report(emulation: TritonEmulation) -> Report:
    launches = emulation.launches
    findings = _distinct_findings(launches)
    by_kernel = defaultdict[int, list[TritonLaunch]](list)
    for launch in launches:
        by_kernel[id(launch.occupancy)].append(launch)

    firsts = [group[0] for group in by_kernel.values()]
    rows = [[_label(group[0], firsts), *_figures(group)] for group in by_kernel.values()]

    def page(medium: Medium) -> Iterator[Section]:
        if not launches:
            return
        count = f"{len(launches):,} launch{'es' * (len(launches) > 1)}"
        yield ["", Heading(f"{count} on an emulated {emulation.device.full_name}")]
        yield from finding_sections(findings, SourceFiles(None), medium)
        yield [Table(_COLUMNS, rows)]
        yield [
            Styled(_LEGEND, "dim"),
            *[_AUTOTUNING] * any(launch.is_autotuning for launch in launches),
            *["Races were not looked for."] * (not emulation.races),
        ]
        notes = (note for launch in launches for note in launch.result.unconfirmed)
        yield unconfirmed_section(list(dict.fromkeys(notes)))

    return Report(
        page,
        lambda: launches_record(emulation),
        lambda: ([column.heading for column in _COLUMNS], rows),
        findings,
        warnings=[] if launches else [_NO_LAUNCH],
        describe=describe,
        undecided="",
    )


def launches_record(emulation: TritonEmulation) -> dict[str, object]:
    return {
        "device": emulation.device.full_name,
        "launches": [
            json.run_record(launch.result, launch.result.findings)
            | {
                "configuration": launch.configuration,
                "constants": launch.constants,
                "autotuning": launch.is_autotuning,
                "registers": launch.occupancy.kernel.registers,
                "occupancy": launch.occupancy.result.occupancy,
            }
            for launch in emulation.launches
        ],
    }


def _distinct_findings(launches: Sequence[TritonLaunch]) -> list[Finding]:
    """The first of each kind at each set of source lines."""
    distinct: dict[object, Finding] = {}
    for finding in (finding for launch in launches for finding in launch.result.findings):
        places = tuple((place.file, place.line) for place in finding.places)
        distinct.setdefault((finding.subject, finding.kind, finding.severity, places), finding)
    return list(distinct.values())


def _label(launch: TritonLaunch, others: Sequence[TritonLaunch]) -> str:
    """Its name and configuration, and the constants that tell it from builds with the same."""
    key = launch.result.kernel, launch.configuration
    alike = [other for other in others if (other.result.kernel, other.configuration) == key]
    telling = (
        f"{name}={value}"
        for name, value in launch.constants.items()
        if any(other.constants.get(name) != value for other in alike)
    )
    return f"{launch.result.kernel} ({', '.join([launch.configuration, *telling])})"


def _figures(launches: Sequence[TritonLaunch]) -> list[str | Styled]:
    first, findings = launches[0], _distinct_findings(launches)
    conflicts, place = max(
        (
            (line.worst_access.conflicts, place_text(line.location))
            for launch in launches
            for line in launch.result.lines or ()
            if line.worst_access
        ),
        default=(0, ""),
    )
    counts = {
        "error": sum(finding.failed for finding in findings),
        "warning": sum(finding.is_warning for finding in findings),
    }
    found = [counted(count, noun) for noun, count in counts.items() if count]
    found += ["stopped"] * any(finding.status is Status.UNDECIDED for finding in findings)
    return [
        f"{len(launches):,}",
        f"{first.occupancy.kernel.registers}{' + spills' * bool(first.occupancy.kernel.spills)}",
        f"{first.occupancy.result.occupancy:.0%}",
        f"{conflicts} at {place}" if conflicts else "0",
        Styled(", ".join(found) or "none", "red" if counts["error"] else "yellow" * bool(found)),
    ]
