"""One launch: what it printed, its findings with their source lines, and the verdict."""

from collections.abc import Iterator, Sequence

from gputool.terminal.output import with_flags
from gputool.views.page import Bullet, Heading, Section, facts
from gputool.views.report import CsvRows, Medium, Report, csv_rows
from gputool.views.run import json, profile
from gputool.views.source import SourceFiles
from gputool.views.table import Styled
from gputool_core.checks import CheckResult, Status, overall_status
from gputool_core.emulator import Finding, RunResult
from gputool_core.emulator.result import finding_line, place_text
from gputool_core.quantities import counted, shape_text

FINDING_COLUMNS = (
    "kind",
    "severity",
    "file",
    "line",
    "ptx_line",
    "message",
    "fix",
    "count",
    "threads",
)
_MOST_FINDINGS = 20
_MOST_PLACES = 6


def run_report(result: RunResult, checks: Sequence[Finding], ptx_path: str | None) -> Report:
    findings = [*result.findings, *checks]
    faults = [finding for finding in findings if finding.severity != "note"]

    def page(medium: Medium) -> Iterator[Section]:
        sources = SourceFiles(ptx_path)
        shapes = (shape_text(_trimmed(shape)) for shape in (result.grid, result.block))
        yield [Heading("{} on {}: grid {}, block {}".format(result.kernel, result.device, *shapes))]
        yield result.output.splitlines()
        yield from finding_sections(faults, sources, medium)
        if result.lines is not None:
            yield from profile.sections(result.lines, sources, medium)
        yield [
            *(f"A{check.message[1:]}." for check in checks if check.severity == "note"),
            _verdict(result, findings),
        ]
        if (
            faults
            and not any(place.line for fault in faults for place in fault.places)
            and any(f.places for f in faults)
        ):
            yield [Styled("For source lines, compile with -lineinfo.", "dim")]
        yield unconfirmed_section(result.unconfirmed)

    def csv() -> CsvRows:
        if result.lines:
            records = list(map(json.line_record, result.lines))
            return csv_rows(records, [name for name in records[0] if name != "worst_access"])
        return csv_rows(list(map(json.finding_record, faults)), FINDING_COLUMNS)

    return Report(
        page,
        lambda: json.run_record(result, findings),
        csv,
        findings,
        describe=describe,
        undecided="",
    )


def describe(check: CheckResult) -> str:
    return with_flags(finding_line(check)) if isinstance(check, Finding) else str(check)


def finding_sections(
    findings: Sequence[Finding], sources: SourceFiles, medium: Medium
) -> Iterator[Section]:
    ranked = sorted(findings, key=lambda finding: finding.is_warning)
    shown = ranked if medium is Medium.PIPE else ranked[:_MOST_FINDINGS]
    for finding in shown:
        label = "undecided" if finding.status is Status.UNDECIDED else finding.severity
        colour = "bold red" if finding.failed else "bold yellow"
        rows: list[tuple[str | Styled, str | Styled]] = [
            (Styled(label, colour), f"{finding.kind}: {with_flags(finding.message)}")
        ]
        rows += [("", detail) for detail in finding.details]
        for place in finding.places[:_MOST_PLACES]:
            quoted = sources.line(place)
            rows.append(("at", place_text(place) + f"  {quoted}" * bool(quoted)))
        if finding.threads:
            rows.append(
                ("by", finding.threads + f", {finding.count:,} times" * (finding.count > 1))
            )
        yield [facts([*rows, *[("fix", with_flags(finding.fix or ""))] * bool(finding.fix)])]
    if len(shown) < len(ranked):
        yield [f"{len(ranked) - len(shown):,} more findings are in --json."]


def unconfirmed_section(notes: Sequence[str]) -> Section:
    return [Styled("Not confirmed on a GPU:", "dim"), *map(Bullet, notes)] if notes else []


def _trimmed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return _trimmed(shape[:-1]) if len(shape) > 1 and shape[-1] == 1 else shape


def _verdict(result: RunResult, findings: Sequence[Finding]) -> Styled:
    errors, warnings = sum(f.failed for f in findings), sum(f.is_warning for f in findings)
    found = counted(errors, "error") if errors else "no errors"
    found += f" and {counted(warnings, 'warning')}" * bool(warnings)
    found += f" in {counted(result.instructions, 'instruction')}"
    found += "; races were not looked for" * (not result.checked_races)
    word, style = {
        Status.PASSED: ("Passed", "green"),
        Status.FAILED: ("Failed", "red"),
        Status.UNDECIDED: ("Stopped", "yellow"),
    }[overall_status(findings)]
    return Styled(f"{word}: {found}.", style)
