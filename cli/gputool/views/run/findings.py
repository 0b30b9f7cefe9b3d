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
    label = "undecided" if finding.status is Status.UNDECIDED else finding.severity
    colour = "bold red" if finding.failed else "bold yellow"
    yield Styled(label, colour), f"{finding.kind}: {finding.message}"
    yield from (("", detail) for detail in finding.details)
    for place in finding.places[:_MOST_PLACES]:
        yield from place_rows(place, finding, sources)
    times = [f"{finding.count:,} times"] if finding.count > 1 else []
    if finding.threads or times:
        yield (
            "by" if finding.threads else "seen",
            ", ".join(filter(None, [finding.threads, *times])),
        )
    if finding.fix:
        yield "fix", finding.fix


def place_rows(
    place: Location, finding: Finding, sources: SourceFiles
) -> Iterator[tuple[str, str]]:
    """The user's own line; then the calls that lead to it, and those that it leads into."""

    def quoted(link: Location | int) -> str:
        if isinstance(link, int):
            return f"... {link:,} more calls in libraries"
        text = None if link != place and is_library(link, chain) else sources.line(link)
        return f"{place_text(link)}  {text or ''}".rstrip()

    chain = next((chain for chain in finding.chains if place in chain), (place,))
    links = [*shortened(chain)]
    own = links.index(place) if place in links else -1
    yield "at", quoted(place)
    yield from (("from", quoted(link)) for link in links[own + 1 :])
    yield from (("into", quoted(link)) for link in reversed(links[: max(own, 0)]))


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
    word, style = _VERDICTS[overall_status(findings)]
    return Styled(f"{word}: {'; '.join(clauses)}.", style)


def unused_suppression_warnings(summary: Summary) -> list[str]:
    unused = summary.unused_suppressions.items()
    return [f"suppression {number} ({entry}) matched nothing" for number, entry in unused]


def unconfirmed_section(notes: Iterable[str]) -> Section:
    bullets = list(map(Bullet, sorted(notes)))
    return [Styled("Not confirmed on a GPU:", "dim"), *bullets] if bullets else []
