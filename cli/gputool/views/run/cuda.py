"""A CUDA program's summary, with the memory that it never freed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import msgspec

from gputool.views.report import Report
from gputool.views.run import json
from gputool.views.run.summary import summary_report
from gputool_core.checks import Status
from gputool_core.cuda_runs.session import Leak, Session
from gputool_core.quantities import counted, size_text

_MOST_ADVICE = 3  # The JSON and the page have the rest.


def cuda_report(session: Session, command: Sequence[str], program_status: int) -> Report:
    summary = session.summary
    leaks = dict(sorted(session.leaks.items(), key=lambda item: -item[1].size))
    notes = {_leak_sentence(leaks)} if leaks else set()

    def record() -> dict[str, object]:
        return json.summary_record(summary) | {
            "passed": summary.exit_status(program_status) == 0,
            "device": session.gpu.full_name,
            "program_status": program_status,
            "never_freed": [{"origin": origin, **leak._asdict()} for origin, leak in leaks.items()],
            "notes": sorted(summary.notes),
        }

    most_advice = _MOST_ADVICE if summary.status is Status.PASSED else 0
    report = summary_report(
        msgspec.structs.replace(summary, notes=summary.notes | notes), command[0], most_advice
    )
    ending = [f"{command[0]} ended with status {program_status}"] * bool(program_status)
    is_stopped = any(check.status is Status.UNDECIDED for check in report.checks)
    return replace(report, json=record, warnings=[*report.warnings, *ending * (not is_stopped)])


def _leak_sentence(leaks: Mapping[str, Leak]) -> str:
    """`leaks` has the largest first."""
    size, allocations = map(sum, zip(*leaks.values(), strict=True))
    source = f"{'the most' if len(leaks) > 1 else 'all'} from {next(iter(leaks))}"
    return f"Never freed: {size_text(size)} in {counted(allocations, 'allocation')}, {source}."
