"""Shows an answer in the format asked for."""

from collections.abc import Iterator, Sequence

from gputool.terminal.options import Format
from gputool.terminal.output import show_json, show_text, warn
from gputool.views.occupancy import wording
from gputool.views.page import Bullet, Heading, Section, show_page
from gputool_core.errors import GputoolError
from gputool_core.occupancy.sweep import Axis, Sweep
from gputool_core.resources.answer import Answer
from gputool_core.resources.report import KernelReport

_MOST_SVG_ROWS = 64


def show_answer(answer: Answer, output_format: Format, axis: Axis | None) -> None:
    sweeps = [report.sweep(axis) for report in answer.reports] if axis else []
    warnings = [*answer.left_out, *wording.grouped_notes(answer.reports, warnings=True)]
    if output_format in (Format.JSON, Format.CSV):
        from gputool.views.occupancy.records import answer_csv, answer_object

        if output_format is Format.JSON:
            show_json(answer_object(answer, sweeps))
        else:
            show_text(answer_csv(answer, sweeps))
    elif output_format is Format.MARKDOWN:
        # Markdown is read far from stderr, so it repeats the warnings.
        repeated = [Bullet(f"Warning: {text}") for text in warnings]
        show_page([*_sections(answer, sweeps), repeated], markdown=True)
    else:
        show_page(_sections(answer, sweeps))
    for text in warnings:
        warn(text)


def answer_svg(answer: Answer, axis: Axis | None) -> str:
    from gputool.views.occupancy.chart import sweeps_svg

    if len(answer.reports) > _MOST_SVG_ROWS:
        raise GputoolError(
            f"--svg draws at most {_MOST_SVG_ROWS} kernels, and here are {len(answer.reports):,}; "
            "choose some with --kernel"
        )
    axes = [axis] if axis else list(Axis)
    return sweeps_svg(
        [(each, _caption(each, answer), [*map(each.sweep, axes)]) for each in answer.reports]
    )


def _caption(report: KernelReport, answer: Answer) -> str:
    source = wording.register_source(report.kernel.register_usage.source, answer)
    bound = "; an upper bound" * report.is_upper_bound
    registers = f"{wording.registers(report)} registers, {source}"
    return f"{report.launch.block_size} threads; {registers}{bound}"


def _sections(answer: Answer, sweeps: Sequence[Sweep]) -> Iterator[Section]:
    reports = answer.reports
    if len(reports) == 1:
        from gputool.views.occupancy.details import details_table, title

        yield [Heading(title(reports[0]))]
        yield [details_table(reports[0], answer)]
        yield [Bullet(sentence) for sentence in reports[0].advice]
    else:
        from gputool.views.occupancy import summary

        yield [Heading(summary.heading(answer))]
        yield [summary.summary_table(reports)]
        yield list(summary.legend(answer))
        yield list(summary.troubles(reports))
    yield [f"Note: {text}" for text in wording.grouped_notes(reports, warnings=False)]
    for subject, sweep in zip(wording.subjects(reports), sweeps, strict=False):
        from gputool.views.occupancy.chart import sweep_table

        if len(reports) > 1:
            yield [Heading(subject)]
        yield [sweep_table(sweep)]
