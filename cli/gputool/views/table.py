"""One table, three forms: terminal, Markdown and CSV. Each keeps users' text as text."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gputool.terminal.output import can_draw, printable

if TYPE_CHECKING:
    import rich.table

_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$@#!]|(?<![^\W_])_|_(?![^\W_])|:(?=[\w+-]+:)")
_FORMULA_STARTS = ("=", "+", "-", "@")


@dataclass(frozen=True, slots=True)
class Column:
    heading: str
    numeric: bool = False  # Aligned to the right.
    folds: bool = False  # Gives way on a narrow terminal; other columns keep their width.


@dataclass(frozen=True, slots=True)
class Styled:
    """A cell with a rich style, which only the terminal shows."""

    text: str
    style: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class Table:
    columns: Sequence[Column]
    rows: Sequence[Sequence[str | Styled]]

    def __rich__(self) -> rich.table.Table:
        import rich.table
        from rich.text import Text

        table = rich.table.Table(box=None, pad_edge=False, header_style="bold")
        for column in self.columns:
            table.add_column(
                Text(column.heading),
                justify="right" if column.numeric else "left",
                no_wrap=not column.folds,
                overflow="fold",
            )
        for row in self.rows:
            styles = (cell.style if isinstance(cell, Styled) else "" for cell in row)
            table.add_row(*map(Text, (printable(str(cell)) for cell in row), styles))
        return table

    def markdown(self) -> str:
        lines = [
            [markdown_text(column.heading) for column in self.columns],
            ["---:" if column.numeric else "---" for column in self.columns],
            *([markdown_text(str(cell)) for cell in row] for row in self.rows),
        ]
        return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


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


def bar(fraction: float, width: int) -> str:
    """A horizontal bar; anything above nothing shows, and only the whole fills it."""
    full, empty = "█░" if can_draw("█░") else "#."
    filled = max(int(fraction * width + 1e-9), fraction > 0)
    return full * filled + empty * (width - filled)
