"""A run as JSON."""

from collections.abc import Sequence

from gputool.terminal.output import with_flags
from gputool_core.checks import Status, overall_status
from gputool_core.emulator import Finding, LineProfile, RunResult


def finding_record(finding: Finding) -> dict[str, object]:
    place = finding.locations[0] if finding.locations else None
    return {
        "kind": finding.kind,
        "severity": finding.severity,
        "status": finding.status,
        "file": place and place.file,
        "line": place and place.line,
        "ptx_line": place and place.ptx_line,
        "message": with_flags(finding.message),
        "fix": finding.fix and with_flags(finding.fix),
        "count": finding.count,
        "threads": finding.threads,
        "locations": [location._asdict() for location in finding.locations],
        "details": list(finding.details),
    }


def line_record(line: LineProfile) -> dict[str, object]:
    figures, worst = line._asdict(), line.worst_access
    del figures["location"]
    return line.location._asdict() | figures | {"worst_access": worst and worst._asdict()}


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
