"""Shows an answer in the format asked for."""

from collections.abc import Iterator, Sequence

from gputool.terminal.options import Format
from gputool.terminal.output import screen_width, show_json, show_text, warn
from gputool.views.occupancy import details, gates, overview, summary, wording
from gputool.views.page import Bullet, Heading, Section, show_page
from gputool_core.errors import GputoolError
from gputool_core.occupancy.sweep import Axis, Sweep
from gputool_core.occupancy_check.run import Answer
from gputool_core.resources.kernel_occupancy import KernelOccupancy

_MOST_SVG_ROWS = 64
_MOST_SCREEN_ROWS = 60
_WORST_ROWS = 15


def show_answer(answer: Answer, output_format: Format, axis: Axis | None) -> None:
    sweeps = [report.sweep(axis) for report in answer.reports] if axis else []
    warnings = [*answer.left_out, *wording.grouped_notes(answer.reports, warnings=True)]
    if output_format in (Format.JSON, Format.CSV):
        from gputool.views.occupancy.records import answer_csv, answer_object

        if output_format is Format.JSON:
            show_json(answer_object(answer, sweeps))
        else:  # CSV has no place for what the gates say.
            show_text(answer_csv(answer, sweeps))
            warnings += gates.objection_lines(answer.failures, answer) if answer.is_gated else []
    elif output_format is Format.MARKDOWN:
        # Markdown is read far from stderr, so it repeats the warnings.
        repeated = [Bullet(f"Warning: {text}") for text in warnings]
        show_page([*_sections(answer, sweeps, on_screen=False), repeated], markdown=True)
    else:
        show_page(_sections(answer, sweeps, on_screen=screen_width() is not None))
    for text in warnings:
        warn(text)


def undecided_error(answer: Answer) -> GputoolError:
    lines = gates.objection_lines(answer.undecided[:1], answer)
    more = len(answer.undecided) - 1
    return GputoolError(
        f"the gate cannot decide. {lines[0]}" + (f" ({more:,} more)" if more else "")
    )


def answer_svg(answer: Answer, axis: Axis | None) -> str:
    from gputool.views.occupancy.chart import sweeps_svg

    if len(answer.reports) > _MOST_SVG_ROWS:
        raise GputoolError(
            f"--svg draws at most {_MOST_SVG_ROWS} kernels, and here are {len(answer.reports):,}; "
            "choose some with --kernel"
        )
    axes = [axis] if axis else list(Axis)
    return sweeps_svg([(each, _caption(each), [*map(each.sweep, axes)]) for each in answer.reports])


def _caption(report: KernelOccupancy) -> str:
    registers = f"{wording.registers(report)} registers, {wording.register_source(report.kernel)}"
    bound = "; an upper bound" if report.is_upper_bound else ""
    return f"{report.launch.block_size} threads; {registers}{bound}"


def _sections(answer: Answer, sweeps: Sequence[Sweep], on_screen: bool) -> Iterator[Section]:
    reports = answer.reports
    if not answer.comparison:  # A comparison shows only what changed.
        yield from _kernel_sections(reports, on_screen)
    for subject, sweep in zip(wording.subjects(reports) if sweeps else [], sweeps, strict=True):
        from gputool.views.occupancy.chart import sweep_table

        if len(reports) > 1:
            yield [Heading(subject)]
        yield [sweep_table(sweep)]
    if answer.is_gated:
        yield from gates.gate_sections(answer, _MOST_SCREEN_ROWS if on_screen else None)
    if answer.comparison:
        yield [summary.register_legend(reports)]


def _kernel_sections(reports: Sequence[KernelOccupancy], on_screen: bool) -> Iterator[Section]:
    shown = reports
    if len(reports) == 1:
        yield [Heading(details.title(reports[0]))]
        yield [details.details_table(reports[0])]
        yield [Bullet(sentence) for sentence in reports[0].advice]
    else:
        yield [Heading(summary.heading(reports))]
        if on_screen and len(reports) > _MOST_SCREEN_ROWS:
            shown = overview.worst(reports, _WORST_ROWS)
            yield from overview.overview_sections(reports)
            yield [
                f"The worst {len(shown)} of {len(reports):,} rows; pipe the output to get them all."
            ]
        yield [summary.summary_table(shown, among=reports)]
        yield list(summary.legend(shown))
        yield list(summary.troubles(shown))
    yield [f"Note: {text}" for text in wording.grouped_notes(shown, warnings=False)]
