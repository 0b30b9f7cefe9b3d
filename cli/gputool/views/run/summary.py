"""A program's launches: each finding once, and one row for each compiled kernel."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gputool.views.page import Heading, Section
from gputool.views.report import Medium, Report
from gputool.views.run import json
from gputool.views.run.advice import advice_sections
from gputool.views.run.findings import (
    describe,
    finding_sections,
    unconfirmed_section,
    unused_suppression_warnings,
    verdict,
)
from gputool.views.source import SourceFiles
from gputool.views.table import Column, Styled, Table, numeric
from gputool_core.checks import Status
from gputool_core.emulator.report.kinds import KINDS
from gputool_core.emulator.report.summary import KernelSummary, Summary, Tally
from gputool_core.emulator.report.waste import most_waste
from gputool_core.emulator.result import Finding, place_text
from gputool_core.names import brief
from gputool_core.names.shortening import shortened
from gputool_core.quantities import counted

_MOST_SCREEN_ROWS = 40
_LONGEST_PIPED_NAME = 160  # CUB's have thousands of characters.
_COLUMNS = (
    Column("Kernel", folds=True),
    *numeric("Runs", "Reused", "Regs", "Occupancy"),
    Column("Conflicts"),
    Column("Findings", folds=True),
)
_LEGENDS = {
    "Reused": "A reused launch repeated an earlier one on the same data, and was not run again.",
    "Occupancy": "Occupancy is the lowest of a kernel's launches.",
    "Conflicts": "Conflicts are those of the worst shared-memory access by one warp.",
}
NO_LAUNCH = "no kernel was launched, so none was checked"


def summary_report(
    summary: Summary, program: str | None = None, most_advice: int | None = None
) -> Report:
    """The exit status is `summary.exit_status`, as this report does not know the program's.

    SARIF puts a finding that has no source line at `program`.
    """
    findings = [tally.finding for tally in summary.findings.values()]

    def page(medium: Medium) -> Iterator[Section]:
        sources = SourceFiles()
        if summary.launches:
            yield ["", Heading(title(summary))]
        yield from finding_sections(located_findings(summary), sources, medium)
        if summary.launches:
            yield from _kernel_sections(summary, medium)
            has_errors = any(finding.failed for finding in findings)  # Those come first.
            wastes = [] if has_errors else most_waste(summary.kernels.values())[:most_advice]
            yield from advice_sections(wastes, sources, names_kernels=len(summary.kernels) > 1)
            yield [verdict(findings, launches_text(summary.launches), summary)]
        yield unconfirmed_section(summary.unconfirmed)

    return Report(
        page,
        lambda: json.summary_record(summary),
        lambda: json.csv_of(findings),
        findings,
        warnings=[*[NO_LAUNCH] * (not summary.launches), *unused_suppression_warnings(summary)],
        describe=describe,
        undecided="",
        rules=KINDS,
        source=program,
    )


def launches_text(count: int) -> str:
    return f"{count:,} launch{'es' * (count != 1)}"


def title(summary: Summary) -> str:
    devices = " and ".join(sorted(summary.devices)) or "GPU"
    return f"{launches_text(summary.launches)} on an emulated {devices}"


def located_findings(summary: Summary) -> list[Finding]:
    """The findings, each saying which kernel it is in and how often, unless there is one launch."""

    def located(tally: Tally) -> Finding:
        if not tally.launches or summary.launches == 1:
            return tally.finding
        where = f"In {launches_text(tally.launches)} of {brief(tally.finding.subject or '')}."
        return replace(tally.finding, details=(*tally.finding.details, where))

    return list(map(located, summary.findings.values()))


def kernel_table(summary: Summary, most_rows: int | None = None) -> Table:
    """With `most_rows`, long names are shortened, and the quietest kernels may be left out."""
    kernels = list(summary.kernels.values())
    rows = list(zip(_labels(kernels, shortens=bool(most_rows)), kernels, strict=True))
    if most_rows and len(rows) > most_rows:
        rows.sort(key=lambda row: (not row[1].findings, -row[1].instructions))
    cells = [[label, *_figures(kernel, summary)] for label, kernel in rows[:most_rows]]
    filled = [n for n in range(len(_COLUMNS)) if any(row[n] for row in cells)]
    return Table([_COLUMNS[n] for n in filled], [[row[n] for n in filled] for row in cells])


def kernel_legend(table: Table) -> str:
    return " ".join(filter(None, (_LEGENDS.get(column.heading) for column in table.columns)))


def _kernel_sections(summary: Summary, medium: Medium) -> Iterator[Section]:
    table = kernel_table(summary, None if medium is Medium.PIPE else _MOST_SCREEN_ROWS)
    yield [table]
    legend = [kernel_legend(table)]
    if left_out := len(summary.kernels) - len(table.rows):
        legend.append(f"{left_out:,} more kernels are in the JSON report.")
    yield [Styled(" ".join(legend).strip(), "dim")] * any(legend) + sorted(summary.notes)


def _labels(kernels: Sequence[KernelSummary], shortens: bool) -> Iterator[str]:
    """Each name and configuration, with the constants that tell it from builds with the same."""
    shared: dict[tuple[str, str], list[set[tuple[str, str]]]] = defaultdict(list)
    for kernel in kernels:
        shared[kernel.name, kernel.build.configuration].append(set(kernel.build.constants))
    is_vast = any(len(kernel.name) > _LONGEST_PIPED_NAME for kernel in kernels)
    names = shortened(kernel.name for kernel in kernels) if shortens or is_vast else {}
    common = {key: set.intersection(*constants) for key, constants in shared.items()}
    for kernel in kernels:
        build = kernel.build
        untelling = common[kernel.name, build.configuration]
        telling = ("=".join(pair) for pair in build.constants if pair not in untelling)
        details = ", ".join(filter(None, [build.configuration, *telling]))
        name = names.get(kernel.name, kernel.name)
        yield f"{name} ({details})" if details else name


def _figures(kernel: KernelSummary, summary: Summary) -> list[str | Styled]:
    build, worst = kernel.build, kernel.most_conflicted
    conflicts = "0" if kernel.lines else ""
    if worst and worst.worst_access:
        conflicts = f"{worst.worst_access.conflicts} at {place_text(worst.location)}"
    return [
        f"{kernel.launches:,}",
        f"{kernel.reused_launches:,}" if kernel.reused_launches else "",
        "" if build.registers is None else f"{build.registers}{' + spills' * build.spills}",
        "" if kernel.occupancy is None else f"{kernel.occupancy:.0%}",
        conflicts,
        _findings_cell([summary.findings[key].finding for key in kernel.findings]),
    ]


def _findings_cell(findings: Sequence[Finding]) -> Styled:
    errors, warnings = sum(f.failed for f in findings), sum(f.is_warning for f in findings)
    found = [counted(n, noun) for n, noun in ((errors, "error"), (warnings, "warning")) if n]
    found += ["stopped"] * any(finding.status is Status.UNDECIDED for finding in findings)
    return Styled(", ".join(found) or "none", "red" if errors else "yellow" * bool(found))
