"""Why a read costs what it does: a row for each wavefront, a column for each bank.

It shows the worst group of lanes. Free of conflicts, they fill one row; in conflict, they queue
up under the same banks.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gputool.views.page import Drawing, Heading, Section
from gputool.views.svg import MUTED, PAPER, ROW_HEIGHT, Svg, cell_colour
from gputool.views.table import Styled
from gputool_core.quantities import counted, shape_text
from gputool_core.stage.reads import LaneAccess
from gputool_core.stage_bench.design import Design
from gputool_core.swizzle import BANKS

_LEGEND = "Each line is a wavefront; a number is the tile's row, as stored, in those banks."
_TERMINAL_WAVEFRONTS = 8
_LABEL = len("swizzle")
_BANK_WIDTH, _LEFT, _MARGIN = 22, 104, 16


def section(designs: Sequence[Design]) -> Section:
    banks = "".join(f"{bank:<8}" for bank in range(0, BANKS, 4))
    lines = [[Styled(f"{'bank':>{_LABEL + 3}} {banks}", "dim")]]
    for design in designs:
        name, wavefronts = design.label, _wavefronts(design)
        if len(name) > _LABEL:  # Beside the banks, it would not fit 80 columns.
            lines.append([Styled(name, "")])
            name = ""
        for number, lanes in enumerate(wavefronts[:_TERMINAL_WAVEFRONTS]):
            label = f"{'' if number else name:<{_LABEL}}{number + 1:>3} "
            lines.append([Styled(label, ""), *_cells(design, lanes)])
        if len(wavefronts) > _TERMINAL_WAVEFRONTS:
            more = f"{'...':>{_LABEL + 3}} {len(wavefronts)} wavefronts in all"
            lines.append([Styled(more, "dim")])
    heading = Heading(f"Bank map: the worst {_group(designs[0])} of any tile")
    return [heading, Drawing(lines), Styled(_LEGEND, "dim")]


def _cells(design: Design, lanes: Sequence[LaneAccess]) -> Iterator[Styled]:
    by_bank, bank = {lane.banks.start: lane for lane in lanes}, 0
    while bank < BANKS:
        if lane := by_bank.get(bank):
            width, line = 2 * len(lane.banks), _line(design, lane)
            label = f"{line:-^{width - 1}} " if width > 2 else f"{line % 100:<2}"
            yield Styled(label, f"#000000 on {cell_colour(line)}")
        else:
            yield Styled(". ", "dim")
        bank += len(lane.banks) if lane else 1


def picture(groups: Sequence[Sequence[Design]]) -> str:
    """A panel for each design, under a heading for each workload."""
    rows = sum(4.5 + sum(len(_wavefronts(design)) + 2 for design in group) for group in groups)
    width = _LEFT + BANKS * _BANK_WIDTH + _MARGIN
    svg = Svg(width, rows * ROW_HEIGHT + _MARGIN, "Shared memory banks, by wavefront")
    y = 0.0
    for designs in groups:
        y = _draw_heading(svg, y, designs[0])
        for design in designs:
            y = _draw_panel(svg, y, design)
    return str(svg)


def _draw_heading(svg: Svg, y: float, design: Design) -> float:
    title = f"{design.workload}; {design.elements.name}"
    stage = f"Layout {design.layout}, stage {shape_text(design.stage_shape)}"
    worst = f"The worst {_group(design)} of any {shape_text(design.tile_shape)} tile"
    svg.text(_MARGIN, y + 28, title, font_size=15, font_weight="bold")
    svg.text(_MARGIN, y + 48, f"{stage}. {worst}, read by {design.read}.", fill=MUTED)
    svg.text(_MARGIN, y + 66, _LEGEND, fill=MUTED)
    svg.text(_LEFT - 8, y + 88, "bank", "end", MUTED)
    for bank in range(BANKS):
        x = _LEFT + (bank + 0.5) * _BANK_WIDTH
        svg.text(x, y + 88, str(bank), "middle", MUTED, font_size=10)
    return y + 4.5 * ROW_HEIGHT


def _draw_panel(svg: Svg, y: float, design: Design) -> float:
    cost = design.worst_tile.cost
    worst = f"{counted(cost.wavefronts, 'wavefront')} for the worst tile"
    title = f"{design.title}: {worst}, {cost.ideal_wavefronts} ideal"
    svg.text(_MARGIN, y + 24, title, font_weight="bold")
    y += 1.6 * ROW_HEIGHT
    for number, lanes in enumerate(_wavefronts(design)):
        svg.text(_LEFT - 8, y + 14, f"wavefront {number + 1}", "end", MUTED)
        for bank in range(BANKS):
            svg.cell(_LEFT + bank * _BANK_WIDTH, y, _BANK_WIDTH, PAPER)
        for lane in lanes:
            x, line = _LEFT + lane.banks.start * _BANK_WIDTH, _line(design, lane)
            svg.cell(x, y, len(lane.banks) * _BANK_WIDTH, cell_colour(line), str(line))
        y += ROW_HEIGHT
    return y + 0.4 * ROW_HEIGHT


def _wavefronts(design: Design) -> list[list[LaneAccess]]:
    """Neighbouring banks that serve one line of the tile make one cell."""
    wavefronts: dict[int, list[LaneAccess]] = {}
    for lane in sorted(design.worst_tile.read.worst_group(), key=lambda lane: lane.banks.start):
        cells = wavefronts.setdefault(lane.wavefront, [])
        touches = cells and cells[-1].banks.stop == lane.banks.start
        if touches and _line(design, cells[-1]) == _line(design, lane):
            lane = replace(lane, banks=range(cells.pop().banks.start, lane.banks.stop))
        cells.append(lane)
    return [wavefronts[number] for number in sorted(wavefronts)]


def _line(design: Design, lane: LaneAccess) -> int:
    feed = design.left if design.worst_tile.operand == "left" else design.right
    return feed.placement.oriented(lane.element)[0]


def _group(design: Design) -> str:
    return "matrix (8 x 16 bytes)" if design.read == "ldmatrix" else "load"
