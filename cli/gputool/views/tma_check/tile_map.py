"""A tile as it lies in shared memory: a row for each 128-byte line, a cell for each 16 bytes.

A cell's colour is its place within the tile's row, so a swizzle shows as colours that trade places.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from gputool.terminal.output import screen_width
from gputool.views.page import Drawing, Heading, Section
from gputool.views.svg import MUTED, PAPER, ROW_HEIGHT, Svg, cell_colour
from gputool.views.table import Styled
from gputool_core.quantities import commas, counted
from gputool_core.swizzle import BANK_BYTES, LINE_BYTES
from gputool_core.tensormap.copy import Copy, ElementPlace
from gputool_core.tensormap.descriptor import CHUNK_BYTES

_OUTSIDE = "#d0d0d0"
_OFFSETS = range(0, LINE_BYTES, CHUNK_BYTES)
_TERMINAL_LINES = 8  # The longest period of any swizzle.
_PICTURE_LINES = 32
_CELL_WIDTH, _LEFT, _TOP, _MARGIN = 76, 76, 96, 16
_UNTOUCHED = "."
_FLIPPED = "~"


@dataclass(frozen=True, slots=True)
class Cell:
    label: str
    colour: str | None  # None where the copy leaves the bytes alone.
    located: bool = False


def section(copy: Copy, location: ElementPlace | None) -> Section:
    grid = _grid(copy, location, _TERMINAL_LINES)
    margin = max(len("bank"), *(len(str(address)) for address in grid))
    widest = max(len(cell.label) for cells in grid.values() for cell in cells)
    room = ((screen_width() or 80) - margin - 1) // len(_OFFSETS)
    width = max(widest + 1, min(room, widest + 2))
    banks = "".join(f" {offset // BANK_BYTES}".ljust(width) for offset in _OFFSETS)
    lines = [[Styled(f"{'bank':>{margin}} {banks}", "dim")]]
    for address in _with_gaps(grid):
        lines.append([Styled(f"{'...' if address is None else address:>{margin}} ", "dim")])
        for cell in () if address is None else grid[address]:
            style = f"#000000 on {cell.colour}" if cell.colour else "dim"
            text = f"{'>' if cell.located else ' '}{cell.label}".ljust(width)
            lines[-1].append(Styled(text, f"bold reverse {style}" if cell.located else style))
    legend = (Styled(sentence, "dim") for sentence in _legend(copy, grid, location, "'>'"))
    return [Heading(_heading(copy, grid)), Drawing(lines), *legend]


def picture(copy: Copy, location: ElementPlace | None) -> str:
    grid = _grid(copy, location, _PICTURE_LINES)
    addresses, legend = list(_with_gaps(grid)), list(_legend(copy, grid, location, "The frame"))
    bottom = _TOP + len(addresses) * ROW_HEIGHT
    descriptor = copy.descriptor
    title = (
        f"{descriptor.dtype} tile of {copy.row_count} x {descriptor.row_elements}, "
        f"swizzle {descriptor.swizzle}, at coords {commas(copy.coords)}"
    )
    width = _LEFT + len(_OFFSETS) * _CELL_WIDTH + _MARGIN
    svg = Svg(width, bottom + (len(legend) + 1) * 18 + 6, title)
    svg.text(_MARGIN, 28, title, font_size=15, font_weight="bold")
    svg.text(_MARGIN, 50, _heading(copy, grid), fill=MUTED)
    svg.text(_LEFT - 8, _TOP - 8, "address", "end", MUTED)
    for column, offset in enumerate(_OFFSETS):
        banks = f"banks {offset // BANK_BYTES}-{(offset + CHUNK_BYTES) // BANK_BYTES - 1}"
        svg.text(
            _LEFT + (column + 0.5) * _CELL_WIDTH, _TOP - 8, banks, "middle", MUTED, font_size=11
        )
    for row, address in enumerate(addresses):
        y = _TOP + row * ROW_HEIGHT
        svg.text(_LEFT - 8, y + 14, "..." if address is None else str(address), "end", MUTED)
        for column, cell in enumerate(() if address is None else grid[address]):
            x = _LEFT + column * _CELL_WIDTH
            svg.cell(x, y, _CELL_WIDTH, cell.colour or PAPER, cell.label, cell.located)
    for row, sentence in enumerate(legend):
        svg.text(_MARGIN, bottom + 24 + row * 18, sentence, fill=MUTED)
    return str(svg)


Grid = dict[int, list[Cell]]


def _grid(copy: Copy, location: ElementPlace | None, most_lines: int) -> Grid:
    """The first lines of the tile, and the one that holds the located element."""
    target = location.smem_address // CHUNK_BYTES * CHUNK_BYTES if location else None
    addresses = set(copy.line_addresses[:most_lines])
    if target is not None:
        addresses.add(target // LINE_BYTES * LINE_BYTES)
    return {
        line: [_cell(copy, line + offset, line + offset == target) for offset in _OFFSETS]
        for line in sorted(addresses)
    }


def _cell(copy: Copy, address: int, located: bool) -> Cell:
    chunk = copy.chunk_at(address)
    if chunk is None:
        return Cell(_UNTOUCHED, None)
    edge = "" if chunk.inside == copy.chunk_elements else "+" if chunk.inside else "*"
    label = f"{chunk.row}:{chunk.column}{edge}{_FLIPPED * chunk.flipped}"
    colour = cell_colour(chunk.column // copy.chunk_elements)
    return Cell(label, colour if chunk.inside else _OUTSIDE, located)


def _with_gaps(grid: Grid) -> Iterator[int | None]:
    for index, address in enumerate(grid):
        if index and address - LINE_BYTES not in grid:
            yield None
        yield address


def _heading(copy: Copy, grid: Grid) -> str:
    total = len(copy.line_addresses)
    shown = f"{len(grid)} of " if len(grid) < total else ""
    return f"Shared memory: {shown}{counted(total, 'line')} of {LINE_BYTES} bytes"


def _legend(copy: Copy, grid: Grid, location: ElementPlace | None, marker: str) -> Iterator[str]:
    yield "A cell is 16 bytes: the tile's row:column of its first element."
    data_type = copy.descriptor.data_type
    if data_type.is_padded and not copy.store:
        yield f"Its 16 values take the first {2 * data_type.bits} bytes; the rest is undefined."
    elif data_type.is_padded:
        yield f"Each of its bytes has one value in the low {data_type.bits} bits."
    meanings = {
        "*": f"a cell outside the tensor, which is {'dropped' if copy.store else 'filled'}",
        "+": f"a cell partly outside, which is {'stored whole' if copy.store else 'part filled'}",
        _FLIPPED: "swapped 8-byte halves",
        _UNTOUCHED: "bytes left alone",
    }
    labels = "".join(cell.label for cells in grid.values() for cell in cells)
    for mark, meaning in meanings.items():
        if mark in labels:
            yield f"'{mark}' marks {meaning}."
    if location:
        yield f"{marker} marks element {commas(location.element)}."
