"""An occupancy result as a page of tables and sentences."""

from collections.abc import Iterator, Sequence

from gputool.views.occupancy import details, gates, labels, overview, summary
from gputool.views.page import Bullet, Heading, Section
from gputool.views.report import Medium
from gputool_core.occupancy.sweep import Sweep
from gputool_core.occupancy_check.result import OccupancyResult
from gputool_core.resources.kernel_occupancy import KernelOccupancy

_MOST_SCREEN_ROWS = 60
_WORST_ROWS = 15


def page(result: OccupancyResult, sweeps: Sequence[Sweep], medium: Medium) -> Iterator[Section]:
    rows, on_screen = result.rows, medium is Medium.SCREEN
    if rows and not result.comparison:  # A comparison shows only what changed.
        yield from _kernel_sections(rows, on_screen)
    for subject, sweep in zip(labels.subjects(rows) if sweeps else [], sweeps, strict=True):
        from gputool.views.occupancy.chart import sweep_table

        if len(rows) > 1:
            yield [Heading(subject)]
        yield [sweep_table(sweep)]
    for row, subject in zip(rows, labels.subjects(rows) if result.lines else (), strict=False):
        from gputool.views.occupancy.lines import line_sections

        if row in result.lines:
            yield [Heading(subject)] if len(rows) > 1 else []
            most_rows = None if medium is Medium.PIPE else _WORST_ROWS
            yield from line_sections(result.lines[row], most_rows)
    if result.request.is_gated or gates.unexplained_checks(result):
        yield from gates.gate_sections(result, _MOST_SCREEN_ROWS if on_screen else None)
    if rows and result.comparison:
        yield [summary.register_legend(rows)]


def _kernel_sections(rows: Sequence[KernelOccupancy], on_screen: bool) -> Iterator[Section]:
    shown = rows
    if len(rows) == 1:
        yield [Heading(details.title(rows[0]))]
        yield [details.details_table(rows[0])]
        yield [Bullet(sentence) for sentence in rows[0].advice]
    else:
        yield [Heading(summary.heading(rows))]
        if on_screen and len(rows) > _MOST_SCREEN_ROWS:
            shown = overview.worst(rows, _WORST_ROWS)
            yield from overview.overview_sections(rows)
            yield [
                f"The worst {len(shown)} of {len(rows):,} rows; pipe the output to get them all."
            ]
        yield [summary.summary_table(shown, among=rows)]
        yield list(summary.legend(shown))
        yield list(summary.troubles(shown))
    yield [f"Note: {text}" for text in labels.grouped_notes(shown, warnings=False)]
