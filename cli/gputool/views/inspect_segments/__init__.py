"""What `inspect-segments` shows."""

from gputool.views.inspect_segments.json import inspection_rows, json_pieces
from gputool.views.inspect_segments.page import page
from gputool.views.report import Report
from gputool_core.inspection.run import InspectionResult


def inspection_report(result: InspectionResult) -> Report:
    warnings = [f"{unread}." for file in result.files for unread in file.contents.unread]
    if result.request.extract_to and result.extracted is None:
        warnings.append("nothing was extracted, because a check failed")
    return Report(
        page=lambda medium: page(result, medium),
        json=lambda: json_pieces(result),
        csv=lambda: inspection_rows(result),
        checks=[check for file in result.files for check in file.checks],
        warnings=warnings,
        describe=lambda check: f"{check.subject}: {check.rule}: {check}",
    )
