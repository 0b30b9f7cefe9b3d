"""What `occupancy` shows."""

from gputool.views.occupancy import gates, labels
from gputool.views.occupancy.annotations import annotations
from gputool.views.occupancy.json import result_object, result_rows
from gputool.views.occupancy.page import page
from gputool.views.report import Report
from gputool_core.occupancy.sweep import Axis
from gputool_core.occupancy_check.gates import RULES
from gputool_core.occupancy_check.result import OccupancyResult


def occupancy_report(result: OccupancyResult, axis: Axis | None, source: str | None) -> Report:
    sweeps = [result.sweep(row, axis) for row in result.rows] if axis else []
    return Report(
        page=lambda medium: page(result, sweeps, medium),
        json=lambda: result_object(result, sweeps),
        csv=lambda: result_rows(result, sweeps),
        checks=result.checks,
        warnings=[
            *result.left_out,
            *(result.comparison.warnings if result.comparison else ()),
            *labels.grouped_notes(result.rows, warnings=True),
        ],
        describe=lambda check: gates.check_lines([check], result)[0],
        rules=RULES,
        source=source,
        annotations=lambda: annotations(result),
    )
