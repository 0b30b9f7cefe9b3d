"""Live registers and spills beside the source."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from gputool.views.occupancy import labels
from gputool.views.page import Section
from gputool.views.table import Column, Styled, Table
from gputool_core.errors import InputError
from gputool_core.resources.source_lines import SourceLine
from gputool_core.text import decode_text

_LARGEST_SOURCE = 1 << 24
_LONGEST_TEXT = 100


def line_sections(lines: Sequence[SourceLine], most_rows: int | None) -> Iterator[Section]:
    shown = lines[:most_rows]
    headings = ["Live regs"] + ["Spill stores", "Loads"] * any(
        line.spill_stores != 0 or line.spill_loads for line in shown
    )
    names = {line.file: _base_name(line.file) for line in shown}
    is_distinct = len(set(names.values())) == len(names)
    rows = [
        [
            f"{names[line.file] if is_distinct else line.file}:{line.line}",
            *[str(line.live_registers), *map(_spills, (line.spill_stores, line.spill_loads))][
                : len(headings)
            ],
            _source_text(line),
        ]
        for line in shown
    ]
    figures = [Column(heading, numeric=True) for heading in headings]
    columns = [Column("Line"), *figures, Column("Source", folds=True)]
    has_text = any(row[-1] for row in rows)
    yield [Table(columns, rows) if has_text else Table(columns[:-1], [row[:-1] for row in rows])]
    legend = ["Spills count instructions, not bytes."] if headings[1:] else []
    legend += [] if has_text else [f"The source is not at {shown[0].file}, where the build had it."]
    yield [*labels.more_rows(len(lines), most_rows), *legend]


def _base_name(file: str) -> str:
    return file.replace("\\", "/").rpartition("/")[2]


def _spills(count: int | None) -> str | Styled:
    return "?" if count is None else Styled(f"{count:,}", "red" if count else "")


def _source_text(line: SourceLine) -> str:
    """Empty if the file is not at the path that the build recorded."""
    with suppress(OSError, ValueError, InputError):
        return " ".join("".join(_file_lines(line.file)[line.line - 1 : line.line]).split())[
            :_LONGEST_TEXT
        ]
    return ""


@lru_cache(maxsize=16)
def _file_lines(file: str) -> list[str]:
    path = Path(file)
    is_readable = path.is_file() and path.stat().st_size <= _LARGEST_SOURCE
    return decode_text(path.read_bytes()).split("\n") if is_readable else []
