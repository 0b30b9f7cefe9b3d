"""Findings with their source lines, and what was suppressed, for one launch or for many."""

from collections.abc import Iterable, Iterator, Sequence

from gputool.views.call_chains import is_library, shortened
from gputool.views.page import Bullet, Section, facts
from gputool.views.report import Medium
from gputool.views.source import SourceFiles
from gputool.views.table import Styled
from gputool_core.checks import CheckResult, Location, Status, overall_status
from gputool_core.emulator.report.summary import Summary
from gputool_core.emulator.result import Finding, finding_line, place_text
from gputool_core.quantities import counted

_MOST_FINDINGS = 20
_MOST_PLACES = 6
_VERDICTS = {
    Status.PASSED: ("Passed", "green"),
    Status.FAILED: ("Failed", "red"),
    Status.UNDECIDED: ("Stopped", "yellow"),
}


def describe(check: CheckResult) -> str:
    return finding_line(check) if isinstance(check, Finding) else str(check)


def finding_sections(
    findings: Sequence[Finding], sources: SourceFiles, medium: Medium
) -> Iterator[Section]:
    ranked = sorted(findings, key=lambda finding: finding.is_warning)
    shown = ranked if medium is Medium.PIPE else ranked[:_MOST_FINDINGS]
    for finding in shown:
        yield [facts(_rows(finding, sources))]
    if len(shown) < len(ranked):
        yield [f"{len(ranked) - len(shown):,} more findings are in the JSON report."]
    places = [place for finding in findings for place in finding.places]
    if places and not any(place.line for place in places):
        yield [Styled("For source lines, compile with -lineinfo.", "dim")]


def _rows(finding: Finding, sources: SourceFiles) -> Iterator[tuple[str | Styled, str]]:
    colour = "bold red" if finding.failed else "bold yellow"
    yield Styled(label_of(finding), colour), f"{finding.kind}: {finding.message}"
    yield from (("", detail) for detail in finding.details)
    for label, link in place_links(finding):
        yield label, link if isinstance(link, str) else quoted(link, sources)
    yield from remarks_on(finding)


def label_of(finding: Finding) -> str:
    return "undecided" if finding.status is Status.UNDECIDED else finding.severity


def quoted(place: Location, sources: SourceFiles) -> str:
    return f"{place_text(place)}  {sources.line(place) or ''}".rstrip()


def place_links(finding: Finding) -> Iterator[tuple[str, Location | str]]:
    """Each place; then the calls that lead to it, and those that it leads into.

    A library's lines come as text, as quoting them would not help.
    """
    for place in finding.places[:_MOST_PLACES]:
        chain = next((chain for chain in finding.chains if place in chain), (place,))
        own = chain.index(place)
        yield "at", place
        for label, links in (("from", chain[own + 1 :]), ("into", chain[:own][::-1])):
            for link in shortened(links, chain):
                if isinstance(link, int):
                    yield label, f"... {link:,} more calls in libraries"
                else:
                    yield label, place_text(link) if is_library(link, chain) else link


def remarks_on(finding: Finding) -> Iterator[tuple[str, str]]:
    """Who met it and how often, and its fix."""
    times = f"{finding.count:,} times" if finding.count > 1 else None
    if who := ", ".join(filter(None, (finding.threads, times))):
        yield "by" if finding.threads else "seen", who
    if finding.fix:
        yield "fix", finding.fix


def verdict(findings: Sequence[Finding], extent: str, summary: Summary) -> Styled:
    """`Failed: 1 error in EXTENT; 2 findings suppressed.`"""
    errors, warnings = sum(f.failed for f in findings), sum(f.is_warning for f in findings)
    found = counted(errors, "error") if errors else "no errors"
    found += f" and {counted(warnings, 'warning')}" * bool(warnings)
    clauses = [f"{found} in {extent}"]
    if summary.suppressed:
        clauses.append(f"{counted(len(summary.suppressed), 'finding')} suppressed")
    if not summary.checked_races:
        clauses.append("races were not looked for")
    status = overall_status(findings)
    is_unchecked = status is Status.PASSED and not summary.launches
    word, style = _VERDICTS[Status.UNDECIDED if is_unchecked else status]
    return Styled(f"{word}: {'; '.join(clauses)}.", style)


def unused_suppression_warnings(summary: Summary) -> list[str]:
    unused = summary.unused_suppressions.items()
    return [f"suppression {number} ({entry}) matched nothing" for number, entry in unused]


def unconfirmed_section(notes: Iterable[str]) -> Section:
    bullets = list(map(Bullet, sorted(notes)))
    return [Styled("Not confirmed on a GPU:", "dim"), *bullets] if bullets else []
