"""Runs as JSON, and their findings as CSV."""

from collections.abc import Sequence

from gputool.views.report import CsvRows
from gputool_core.checks import Status, overall_status
from gputool_core.emulator.report.summary import KernelSummary, Summary, Tally
from gputool_core.emulator.report.waste import most_waste
from gputool_core.emulator.result import Finding, LineProfile, RunResult

_FINDING_COLUMNS = "kind severity file line ptx_line message fix count threads"


def finding_record(finding: Finding) -> dict[str, object]:
    place = finding.locations[0] if finding.locations else None
    return {
        "kind": finding.kind,
        "severity": finding.severity,
        "status": finding.status,
        "file": place and place.file,
        "line": place and place.line,
        "ptx_line": place and place.ptx_line,
        "message": finding.message,
        "fix": finding.fix,
        "count": finding.count,
        "threads": finding.threads,
        "locations": [location._asdict() for location in finding.locations],
        "chains": [[link._asdict() for link in chain] for chain in finding.chains],
        "details": list(finding.details),
    }


def line_record(line: LineProfile) -> dict[str, object]:
    figures, worst = line._asdict(), line.worst_access
    del figures["location"]
    return line.location._asdict() | figures | {"worst_access": worst and worst._asdict()}


def csv_of(findings: Sequence[Finding], lines: Sequence[LineProfile] = ()) -> CsvRows:
    """A row for each line of the profile, and then for each finding. Only those have a `kind`."""
    records = list(map(line_record, lines))
    columns = [name for record in records[:1] for name in record if name != "worst_access"]
    columns += [name for name in _FINDING_COLUMNS.split() if name not in columns]
    records += map(finding_record, findings)
    return columns, [[record.get(name) for name in columns] for record in records]


def run_record(result: RunResult, findings: Sequence[Finding]) -> dict[str, object]:
    record = {
        "kernel": result.kernel,
        "device": result.device,
        "grid": result.grid,
        "block": result.block,
        "passed": overall_status(findings) is Status.PASSED,
        "checked_races": result.checked_races,
        "findings": [finding_record(finding) for finding in findings if finding.severity != "note"],
        "instructions": result.instructions,
        "output": result.output,
        "unconfirmed": result.unconfirmed,
    }
    return (
        record if result.lines is None else record | {"lines": list(map(line_record, result.lines))}
    )


def suppression_record(summary: Summary) -> dict[str, object]:
    return {
        "suppressed": list(map(_tally_record, summary.suppressed.values())),
        "unused_suppressions": list(summary.unused_suppressions),
    }


def advice_record(summary: Summary) -> dict[str, object]:
    return {
        "advice": [
            {"cause": waste.cause, "kernel": waste.kernel, **waste.line.location._asdict()}
            | {"count": waste.actual, "ideal": waste.ideal, "unit": waste.unit, "fix": waste.fix}
            for waste in most_waste(summary.kernels.values())
        ]
    }


def summary_record(summary: Summary) -> dict[str, object]:
    return {
        "launches": summary.launches,
        "devices": sorted(summary.devices),
        "passed": summary.exit_status() == 0,
        "checked_races": summary.checked_races,
        "findings": list(map(_tally_record, summary.findings.values())),
        **suppression_record(summary),
        "kernels": list(map(_kernel_record, summary.kernels.values())),
        **advice_record(summary),
        "unconfirmed": sorted(summary.unconfirmed),
    }


def _tally_record(tally: Tally) -> dict[str, object]:
    where = {"kernel": tally.finding.subject, "launches": tally.launches}
    return finding_record(tally.finding) | where


def _kernel_record(kernel: KernelSummary) -> dict[str, object]:
    return {
        "kernel": kernel.name,
        "configuration": kernel.build.configuration or None,
        "constants": dict(kernel.build.constants),
        "launches": kernel.launches,
        "reused_launches": kernel.reused_launches,
        "registers": kernel.build.registers,
        "occupancy": kernel.occupancy,
        "instructions": kernel.instructions,
        "findings": len(kernel.findings),
        "lines": list(map(line_record, kernel.lines.values())),
    }
