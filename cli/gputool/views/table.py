"""One table, three forms: terminal, Markdown and CSV. Each keeps users' text as text."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from gputool.terminal.folding import with_breaks
from gputool.terminal.output import can_draw, printable

if TYPE_CHECKING:
    import rich.table
    from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
    from rich.text import Text

_GAP = "  "
_NARROWEST_FOLD = 20
_WIDEST_PADDING = 120
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$@#!]|(?<![^\W_])_|_(?![^\W_])|:(?=[\w+-]+:)")
_FORMULA_STARTS = ("=", "+", "-", "@")


@dataclass(frozen=True, slots=True)
class Column:
    heading: str
    numeric: bool = False  # Aligned to the right.
    folds: bool = False  # Gives way on a narrow terminal; other columns keep their width.


def numeric(*headings: str) -> list[Column]:
    return [Column(heading, numeric=True) for heading in headings]


@dataclass(frozen=True, slots=True)
class Styled:
    """A cell or a line with a rich style, which only the terminal shows."""

    text: str
    style: str

    def __str__(self) -> str:
        return self.text

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield _rich_text(self, options.max_width)

    @property
    def plain_text(self) -> str:
        return printable(self.text)


@dataclass(frozen=True, slots=True)
class Table:
    """A table whose columns all lack headings has no heading row."""

    columns: Sequence[Column]
    rows: Sequence[Sequence[str | Styled]]

    @property
    def least_width(self) -> int:
        """The narrowest screen on which the columns stand side by side and stay readable."""
        return _total(self._least_widths())

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        least, screen = self._least_widths(), options.max_width
        if _total(least) <= screen or not self._has_headings:
            yield self._rich_table(self._shared_out(least, screen))
        elif self.columns[0].folds and _total([0, *self._widths(self._cells())[1:]]) <= screen:
            yield from self._stacked(screen)
        else:
            yield from self._labelled(screen)

    def _least_widths(self) -> list[int]:
        widths = self._widths(self._cells())
        for place, column in enumerate(self.columns):
            if column.folds:
                words = (word for row in self._cells() for word in row[place].split())
                longest = max(map(_width, words), default=0)
                needed = _NARROWEST_FOLD if place == 0 else longest
                widths[place] = min(widths[place], needed, _NARROWEST_FOLD)
        return widths

    def _shared_out(self, least: list[int], screen: int) -> list[int]:
        """Spare room goes to the folding columns, those that need least of it first."""
        widths, full = list(least), self._widths(self._cells())
        for place in sorted(range(len(full)), key=lambda place: full[place] - least[place]):
            spare = max(screen - _total(widths), 0)
            # A later column does not take all the room that a long first one needs.
            share = spare if place == 0 or widths[0] == full[0] else spare // 3
            widths[place] = min(full[place], widths[place] + share)
        return widths

    def _rich_table(self, widths: list[int]) -> rich.table.Table:
        import rich.table

        table = rich.table.Table(
            box=None, padding=(0, len(_GAP), 0, 0), pad_edge=False, show_header=self._has_headings
        )
        for column, width in zip(self.columns, widths, strict=True):
            side: Literal["right", "left"] = "right" if column.numeric else "left"
            table.add_column(
                _rich_text(column.heading), justify=side, max_width=width, overflow="fold"
            )
        for row in self.rows:
            table.add_row(*map(_rich_text, row, widths))
        return table

    def _stacked(self, screen: int) -> Iterator[Text]:
        """With no room beside the other cells, each first cell takes a line above them."""
        from rich.text import Text

        widths = self._widths(self._cells())
        for row in [[Styled(column.heading, "bold") for column in self.columns], *self.rows]:
            yield _rich_text(row[0], screen)
            cells = [_rich_text(cell) for cell in row[1:]]
            for cell, column, width in zip(cells, self.columns[1:], widths[1:], strict=True):
                cell.align("right" if column.numeric else "left", width)
            line = Text(_GAP).join([Text(), *cells])
            line.rstrip()
            yield line

    def _labelled(self, screen: int) -> Iterator[RenderableType]:
        """With no room for columns at all, each cell follows its heading."""
        from rich.columns import Columns
        from rich.padding import Padding
        from rich.text import Text

        for first, *rest in self.rows:
            title = first if self.columns[0].folds else f"{self.columns[0].heading} {first}"
            yield _rich_text(title, screen)
            pairs = zip(self.columns[1:], rest, strict=True)
            cells = [
                Text.assemble((f"{c.heading} ", "dim"), _rich_text(cell), overflow="fold")
                for c, cell in pairs
                if str(cell)
            ]
            yield Padding(Columns(cells, padding=(0, len(_GAP))), (0, 0, 0, len(_GAP)))

    @property
    def plain_text(self) -> str:
        cells = self._cells()
        # One very long name must not pad every other row to its length.
        widths = [min(width, _WIDEST_PADDING) for width in self._widths(cells)]
        sides = [str.rjust if column.numeric else str.ljust for column in self.columns]
        return "\n".join(
            _GAP.join(
                pad(cell, width + len(cell) - _width(cell))
                for cell, pad, width in zip(row, sides, widths, strict=True)
            )
            for row in cells
        )

    @property
    def _has_headings(self) -> bool:
        return any(column.heading for column in self.columns)

    def _cells(self) -> list[list[str]]:
        headings = [[column.heading for column in self.columns]] if self._has_headings else []
        return [[printable(str(cell)) for cell in row] for row in (*headings, *self.rows)]

    def _widths(self, cells: list[list[str]]) -> list[int]:
        places = range(len(self.columns))
        return [max((_width(row[place]) for row in cells), default=0) for place in places]

    def markdown(self) -> str:
        lines = [
            [markdown_text(column.heading) for column in self.columns],
            ["---:" if column.numeric else "---" for column in self.columns],
            *([markdown_text(str(cell).rstrip()) for cell in row] for row in self.rows),
        ]
        return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def _total(widths: Sequence[int]) -> int:
    return sum(widths) + len(_GAP) * (len(widths) - 1)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    return len(text) + wide - sum(map(bool, map(unicodedata.combining, text)))


def _rich_text(cell: str | Styled, width: int | None = None) -> Text:
    from rich.text import Text

    text, style = printable(str(cell)), cell.style if isinstance(cell, Styled) else ""
    return Text(with_breaks(text, width) if width else text, style)


def markdown_text(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", printable(text))


def csv_text(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Numbers stay numbers, None is an empty cell, and no text reads as a spreadsheet formula."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(headings)
    writer.writerows([_csv_cell(value) for value in row] for row in rows)
    return text.getvalue()


def _csv_cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    return ("'" if value.lstrip().startswith(_FORMULA_STARTS) else "") + printable(value)


def figure(value: int | None) -> str:
    return "?" if value is None else f"{value:,}"


def bar(fraction: float, width: int) -> str:
    """A horizontal bar; anything above nothing shows, and only the whole fills it."""
    full, empty = "█░" if can_draw("█░") else "#."
    filled = max(int(fraction * width + 1e-9), fraction > 0)
    return full * filled + empty * (width - filled)
