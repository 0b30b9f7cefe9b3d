"""One launch or many as a single HTML page, which has no script and loads nothing."""

from collections.abc import Iterator, Sequence
from importlib.resources import files

from gputool.views.report import Report
from gputool.views.run import advice, report
from gputool.views.run.findings import label_of, place_links, remarks_on, verdict
from gputool.views.run.html_source import Listing
from gputool.views.run.markup import Content, Markup, tag
from gputool.views.run.profile import BANK_LEGEND, wavefront_rows
from gputool.views.run.summary import (
    kernel_legend,
    kernel_table,
    launches_text,
    located_findings,
    title,
)
from gputool.views.source import SourceFiles
from gputool.views.svg import cell_colour
from gputool.views.table import Styled
from gputool_core import __version__
from gputool_core.checks import Location
from gputool_core.emulator.report.summary import Summary
from gputool_core.emulator.report.waste import conflict_fix, most_waste
from gputool_core.emulator.result import Finding, SharedAccess
from gputool_core.run_check.run import RunOutcome
from gputool_core.swizzle import BANKS

_HEAD = (
    '<meta charset="utf-8"><meta name="generator" content="gputool">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; """
    """style-src 'unsafe-inline'">"""
)
_MOST_FINDINGS = 200
_MOST_KERNELS = 500
_MOST_PICTURES = 20
_MOST_WAVEFRONTS = 12
_MOST_OUTPUT_LINES = 2000


def html_text(summary: Summary, shown: Report, outcome: RunOutcome | None) -> str:
    """`outcome` is that of `run`, whose summary has only its one launch."""
    listing = Listing(summary, SourceFiles(shown.source))
    heading = report.title(outcome.result) if outcome else title(summary)
    findings = [finding for finding in located_findings(summary) if finding.severity != "note"]
    extent = report.extent(outcome) if outcome else launches_text(summary.launches)
    word = verdict(findings, extent, summary)
    suppressed = [tally.finding for tally in summary.suppressed.values()]
    body = tag(
        "body",
        tag("h1", heading),
        tag("p", word.text, class_=f"verdict {word.style}"),
        (tag("p", note) for note in (report.notes(outcome) if outcome else sorted(summary.notes))),
        (tag("p", f"Warning: {text}", class_="yellow") for text in shown.warnings),
        _section("Findings", _findings(findings, listing)),
        _section(advice.TITLE, list(_advice(summary, listing))),
        _section("Kernels", list(_kernels(summary)) if summary.launches and not outcome else []),
        _section("Worst accesses to shared memory", list(_bank_maps(summary, listing))),
        listing.sections(),
        _section("Output", list(_output(outcome.result.output)) if outcome else []),
        _section("Suppressed", _findings(suppressed, listing)),
        _section("Not confirmed on a GPU", [tag("p", n) for n in sorted(summary.unconfirmed)]),
        tag("p", f"Emulated by gputool {__version__}. No GPU was used.", class_="dim"),
    )
    style = Markup(files(__package__).joinpath("page.css").read_text())
    head = tag("head", Markup(_HEAD), tag("title", heading), tag("style", style))
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def _section(heading: str, content: Sequence[Markup]) -> Content:
    return [tag("h2", heading), *content] if content else None


def _more(count: int, things: str) -> list[Markup]:
    return [tag("p", f"{count:,} more {things} are not shown.", class_="dim")] * (count > 0)


def _facts(rows: Sequence[tuple[str, Content]]) -> Markup:
    return tag("dl", ([tag("dt", label), tag("dd", content)] for label, content in rows))


def _quoted(place: Location, listing: Listing) -> Content:
    return [listing.link(place), " ", tag("code", listing.sources.line(place))]


def _findings(findings: Sequence[Finding], listing: Listing) -> list[Markup]:
    ranked = sorted(findings, key=lambda finding: finding.is_warning)
    articles = [_finding(finding, listing) for finding in ranked[:_MOST_FINDINGS]]
    return articles + _more(len(ranked) - _MOST_FINDINGS, "findings")


def _finding(finding: Finding, listing: Listing) -> Markup:
    rows: list[tuple[str, Content]] = [
        (label, link if isinstance(link, str) else _quoted(link, listing))
        for label, link in place_links(finding)
    ]
    label = tag("b", label_of(finding), class_="red" if finding.failed else "yellow")
    return tag(
        "article",
        tag("p", label, " ", tag("b", f"{finding.kind}:"), " ", finding.message),
        (tag("p", detail) for detail in finding.details),
        _facts([*rows, *remarks_on(finding)]),
        class_=finding.severity,
    )


def _advice(summary: Summary, listing: Listing) -> Iterator[Markup]:
    wastes = most_waste(summary.kernels.values())
    for number, waste in enumerate(wastes, 1):
        text = advice.waste_text(waste, len(summary.kernels) > 1)
        rows = [("at", _quoted(waste.line.location, listing)), ("fix", waste.fix)]
        yield tag("article", tag("p", tag("b", f"{number}."), " ", text), _facts(rows))
    if wastes:
        yield tag("p", advice.LEGEND, class_="dim")


def _kernels(summary: Summary) -> Iterator[Markup]:
    table = kernel_table(summary, _MOST_KERNELS)
    sides = ["number" * column.numeric for column in table.columns]

    def row(name: str, cells: Sequence[str | Styled]) -> Markup:
        styles = (cell.style if isinstance(cell, Styled) else "" for cell in cells)
        styled = zip(cells, sides, styles, strict=True)
        return tag(
            "tr", (tag(name, str(cell), class_=side or style) for cell, side, style in styled)
        )

    rows = [row("th", [c.heading for c in table.columns]), *(row("td", r) for r in table.rows)]
    yield tag("div", tag("table", rows, class_="kernels"), class_="scrolls")
    yield tag("p", kernel_legend(table), class_="dim")
    yield from _more(len(summary.kernels) - len(table.rows), "kernels")


def _bank_maps(summary: Summary, listing: Listing) -> Iterator[Markup]:
    lines = (line for kernel in summary.kernels.values() for line in kernel.lines.values())
    worst: dict[Location, SharedAccess] = {}
    for line in sorted(lines, key=lambda line: line.ideal_wavefronts - line.wavefronts):
        if line.worst_access and line.worst_access.conflicts:
            worst.setdefault(line.location, line.worst_access)
    for place, access in list(worst.items())[:_MOST_PICTURES]:
        cost = f"{access.wavefronts} wavefronts where {access.ideal_wavefronts} would do"
        rows = [("at", _quoted(place, listing)), ("cost", cost), ("fix", conflict_fix(access))]
        yield tag("article", _facts(rows), tag("div", _bank_map(access), class_="scrolls"))
    if worst:
        yield tag("p", f"Each column is a bank. {BANK_LEGEND}", class_="dim")
    yield from _more(len(worst) - _MOST_PICTURES, "lines")


def _bank_map(access: SharedAccess) -> Content:
    def cell(lane: int | None) -> Markup:
        if lane is None:
            return tag("td")
        return tag("td", f"{lane}", style=f"background:{cell_colour(lane)}")

    banks = tag("tr", tag("th"), (tag("th", f"{bank}") for bank in range(BANKS)))
    wavefronts = wavefront_rows(access)
    numbered = enumerate(wavefronts[:_MOST_WAVEFRONTS], 1)
    rows = (tag("tr", tag("th", f"{number}"), map(cell, lanes)) for number, lanes in numbered)
    return [
        tag("table", banks, rows, class_="banks"),
        _more(len(wavefronts) - _MOST_WAVEFRONTS, "wavefronts"),
    ]


def _output(text: str) -> Iterator[Markup]:
    if lines := text.splitlines():
        yield tag("pre", ([line, Markup("\n")] for line in lines[:_MOST_OUTPUT_LINES]))
        yield from _more(len(lines) - _MOST_OUTPUT_LINES, "lines")
