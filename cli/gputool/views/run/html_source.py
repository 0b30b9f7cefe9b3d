"""The source files on the HTML page, with each line's counts and the lines that never ran."""

from collections import defaultdict
from collections.abc import Iterator

from gputool.views.call_chains import is_library_file
from gputool.views.run.markup import Markup, tag
from gputool.views.run.profile import against_ideal
from gputool.views.source import SourceFiles
from gputool_core.checks import Location
from gputool_core.emulator.report.summary import Summary, summed
from gputool_core.emulator.result import LineProfile, place_text
from gputool_core.quantities import counted

_CONTEXT_LINES = 3
_MOST_LINES = 20_000
_LONGEST_LINE = 400
_HEADINGS = ("Line", "Threads", "Instructions", "Wavefronts", "Sectors")
_LEGEND = (
    "Threads are those that ran the line. Lines with a finding are red, and lines that have code "
    "but never ran are yellow. The ideal is in brackets, where it is less."
)


class Listing:
    """The lines that have code or a finding, and a few around each."""

    def __init__(self, summary: Summary, sources: SourceFiles) -> None:
        self.sources, self._coverage = sources, summary.coverage
        self._profile: dict[str, dict[int, LineProfile]] = defaultdict(dict)
        for line in (line for kernel in summary.kernels.values() for line in kernel.lines.values()):
            if line.location.file and (number := line.location.line):
                known = self._profile[line.location.file]
                known[number] = summed(known[number], line) if number in known else line
        self._found: dict[str, set[int]] = defaultdict(set)
        for tally in summary.findings.values():
            for place in tally.finding.places:
                if place.file and place.line:
                    self._found[place.file].add(place.line)
        self._busiest = max(
            (line.instructions for lines in self._profile.values() for line in lines.values()),
            default=0,
        )
        files = {*self._found, *self._profile, *self._coverage}
        order = sorted(files, key=lambda f: (not self._found.get(f), is_library_file(f), f))
        self._anchors: dict[str, dict[int, str]] = {}
        room = _MOST_LINES
        for index, file in enumerate(order):
            numbers = self._numbers(file)[:room]
            self._anchors[file] = {number: f"f{index}-{number}" for number in numbers}
            room -= len(numbers)
        self._is_cut = not room

    def link(self, place: Location) -> str:
        anchor = self._anchors.get(place.file or "", {}).get(place.line or 0)
        return tag("a", place_text(place), href=f"#{anchor}") if anchor else place_text(place)

    def sections(self) -> Iterator[Markup]:
        if self._anchors:
            yield tag("h2", "Source")
            yield tag("p", _LEGEND, class_="dim")
            yield from (self._file(file) for file, anchors in self._anchors.items() if anchors)
        if self._is_cut:
            yield tag("p", f"Only the first {_MOST_LINES:,} lines are shown.", class_="dim")

    def _numbers(self, file: str) -> list[int]:
        known = {*self._found[file], *self._profile[file], *self._coverage.get(file, ())}
        length = len(self.sources.lines(file))
        near = (n + step for n in known for step in range(-_CONTEXT_LINES, _CONTEXT_LINES + 1))
        return sorted(known | {number for number in near if 1 <= number <= length})

    def _file(self, file: str) -> Markup:
        threads = self._coverage.get(file, {})
        remarks = [f"{sum(map(bool, threads.values())):,} of {counted(len(threads), 'line')} ran"]
        remarks = remarks * bool(threads) + ["its text is not at hand"] * (
            not self.sources.lines(file)
        )
        rows, last = [], 0
        for number in self._anchors[file]:
            if last and number > last + 1:
                rows.append(tag("tr", tag("td", "⋮", class_="number dim"), tag("td", colspan="5")))
            rows.append(self._row(file, last := number))
        headings = tag("tr", (tag("th", name, class_="number") for name in _HEADINGS), tag("th"))
        is_open = self._found[file] or not is_library_file(file)
        return tag(
            "details",
            tag("summary", tag("code", file), " ", tag("span", "; ".join(remarks), class_="dim")),
            tag("div", tag("table", headings, rows, class_="source"), class_="scrolls"),
            open="open" if is_open else None,
        )

    def _row(self, file: str, number: int) -> Markup:
        threads, line = self._coverage.get(file, {}).get(number), self._profile[file].get(number)
        counts = [tag("td")] * 3
        if line:
            heat = (
                f"background:rgba(var(--heat),{0.4 * line.instructions / (self._busiest or 1):.2f})"
            )
            costs = (line.wavefronts, line.ideal_wavefronts), (line.sectors, line.ideal_sectors)
            cells = (against_ideal(*cost) for cost in costs)
            counts = [tag("td", f"{line.instructions:,}", class_="number", style=heat)]
            counts += (tag("td", cell.text, class_=f"number {cell.style}") for cell in cells)
        return tag(
            "tr",
            tag("td", f"{number}", class_="number dim"),
            tag("td", "" if threads is None else f"{threads:,}", class_="number"),
            counts,
            tag("td", "".join(self.sources.lines(file)[number - 1 : number])[:_LONGEST_LINE]),
            id=self._anchors[file][number],
            class_="found" if number in self._found[file] else "unrun" if threads == 0 else None,
        )
