"""A Triton program's summary, whose JSON also lists every launch."""

from collections.abc import Sequence
from dataclasses import replace

from gputool.views.report import Report
from gputool.views.run import json
from gputool.views.run.summary import summary_report
from gputool_core.devices import Device
from gputool_core.emulator.report.summary import Summary
from gputool_core.triton_runs.journal import LaunchRecord


def triton_report(
    summary: Summary, launches: Sequence[LaunchRecord], device: Device, program: Sequence[str]
) -> Report:
    def record() -> dict[str, object]:
        listed = {"device": device.full_name, "launches": list(map(_launch_record, launches))}
        totals = json.summary_record(summary)
        return listed | {name: totals[name] for name in totals if name not in listed}

    script = None if program[0] == "-m" else program[0]
    return replace(summary_report(summary, script), json=record)


def _launch_record(launch: LaunchRecord) -> dict[str, object]:
    return json.run_record(launch.result, launch.result.findings) | {
        "configuration": launch.build.configuration,
        "constants": dict(launch.build.constants),
        "autotuning": launch.is_autotuning,
        "registers": launch.build.registers,
        "occupancy": launch.occupancy,
    }
