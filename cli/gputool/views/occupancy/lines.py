"""Live registers and spills beside the source."""

from collections.abc import Iterator, Sequence

from gputool.views.occupancy import labels
from gputool.views.page import Section
from gputool.views.source import SourceFiles
from gputool.views.table import Column, Styled, Table, numeric
from gputool_core.binary.naming import base_name
from gputool_core.checks import Location
from gputool_core.resources.source_lines import SourceLine

_LONGEST_TEXT = 100


def line_sections(lines: Sequence[SourceLine], most_rows: int | None) -> Iterator[Section]:
    shown, sources = lines[:most_rows], SourceFiles()
    has_spills = any(line.spill_stores != 0 or line.spill_loads for line in shown)
    figures = numeric("Live regs", "Spill stores", "Loads") if has_spills else numeric("Live regs")
    names = {line.file: base_name(line.file) for line in shown}
    is_distinct = len(set(names.values())) == len(names)
    rows: list[list[str | Styled]] = []
    for line in shown:
        place = f"{names[line.file] if is_distinct else line.file}:{line.line}"
        spills = map(labels.spills, (line.spill_stores, line.spill_loads) if has_spills else ())
        text = sources.line(Location(line.file, line.line)) or ""
        rows.append([place, str(line.live_registers), *spills, text[:_LONGEST_TEXT]])
    columns = [Column("Line"), *figures, Column("Source", folds=True)]
    has_text = any(row[-1] for row in rows)
    yield [Table(columns, rows) if has_text else Table(columns[:-1], [row[:-1] for row in rows])]
    legend = ["Spills count instructions, not bytes."] if has_spills else []
    legend += [] if has_text else [f"The source is not at {shown[0].file}, where the build had it."]
    yield [*labels.more_rows(len(lines), most_rows), *legend]
