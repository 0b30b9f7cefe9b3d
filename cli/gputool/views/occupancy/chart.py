"""A sweep, as rows of bars or as an SVG of step lines."""

from collections.abc import Callable, Sequence
from typing import Literal

from gputool.views.occupancy import labels
from gputool.views.svg import GRID, MUTED, PAPER, Svg
from gputool.views.table import Column, Styled, Table, bar, numeric
from gputool_core.errors import GputoolError
from gputool_core.occupancy.advice import percent
from gputool_core.occupancy.sweep import Axis, Step, Sweep
from gputool_core.occupancy_check.result import OccupancyResult
from gputool_core.resources.kernel_occupancy import KernelOccupancy

AXIS_NAMES = {
    Axis.BLOCK: "Threads per block",
    Axis.REGISTERS: "Registers per thread",
    Axis.MAX_REGISTERS: "Cap on registers",
    Axis.SMEM: "Shared bytes per block",
}

_MOST_SVG_ROWS = 64
_BAR_WIDTH = 20
_PLOT_WIDTH, _PLOT_HEIGHT = 330, 180
_LEFT, _TOP, _RIGHT, _BOTTOM = 56, 62, 24, 54
_MIN_WIDTH = 640
_TITLE_PIXELS_PER_CHARACTER = 8.5
_LINE, _MARK, _BAND = "#0969da", "#cf222e", "#ffe3e0"


def sweep_table(sweep: Sweep) -> Table:
    if sweep.axis is Axis.MAX_REGISTERS:
        return _cap_table(sweep)
    numbers = numeric(AXIS_NAMES[sweep.axis], "Blocks/SM")
    columns = [*numbers, Column("Occupancy"), Column("Limiter", folds=True)]
    return Table(columns, [_sweep_row(sweep, step) for step in sweep.steps])


def _cap_table(sweep: Sweep) -> Table:
    most = max(step.spill_stores or 0 for step in sweep.steps) or 1
    numbers = numeric("Cap", "Regs", "Blocks/SM")
    rows: list[list[str | Styled]] = [
        [
            *map(str, (step.last, step.registers, step.result.active_blocks)),
            _occupancy_bar(step, _BAR_WIDTH // 2),
            Styled(f"{bar(spilled / most, _BAR_WIDTH // 2)} {spilled:,}", "red" if spilled else ""),
        ]
        for step in sweep.steps
        for spilled in [step.spill_stores or 0]
    ]
    return Table([*numbers, Column("Occupancy"), Column("Bytes spilled")], rows)


def _occupancy_bar(step: Step, width: int) -> Styled:
    fraction = step.result.occupancy
    drawn = f"{bar(fraction, width)} {percent(fraction):>5}" if fraction else "cannot launch"
    return Styled(drawn, labels.occupancy_style(fraction))


def _sweep_row(sweep: Sweep, step: Step) -> list[str | Styled]:
    first, last, result, *_ = step
    values = f"{last:,}" if first == last else f"{first:,}-{last:,}"
    return [
        Styled(f"now > {values}", "bold") if first <= sweep.current <= last else values,
        str(result.active_blocks),
        _occupancy_bar(step, _BAR_WIDTH),
        labels.limiter_names(result.limiters),
    ]


def sweeps_svg(result: OccupancyResult, axes: Sequence[Axis]) -> str:
    """One row of charts for each kernel and device, under its caption."""
    rows = result.rows
    if not 0 < len(rows) <= _MOST_SVG_ROWS:
        raise GputoolError(
            f"--svg draws 1 to {_MOST_SVG_ROWS} kernels, and here are {len(rows):,}; "
            "choose some with --kernel"
        )
    cell_width, cell_height = _LEFT + _PLOT_WIDTH + _RIGHT, _TOP + _PLOT_HEIGHT + _BOTTOM
    width = max(cell_width * len(axes), _MIN_WIDTH)
    plot_width = width / len(axes) - _LEFT - _RIGHT
    svg = Svg(width, cell_height * len(rows), "Occupancy")
    for place, (row, name) in enumerate(zip(rows, labels.kernel_labels(rows), strict=True)):
        top, device = place * cell_height, f" on {labels.device_name(row.device)}"
        room = int(width / _TITLE_PIXELS_PER_CHARACTER) - len(device)
        label = name if len(name) <= room else name[: room - 1] + "…"
        svg.text(12, top + 22, label + device, font_size=14, font_weight="bold")
        registers = f"{labels.registers(row)} registers, {labels.register_source(row.kernel)}"
        bound = "; an upper bound" if row.is_upper_bound else ""
        svg.text(12, top + 40, f"{row.launch.block_size} threads; {registers}{bound}", fill=MUTED)
        for column, sweep in enumerate(result.sweep(row, axis) for axis in axes):
            _plot(svg, row, sweep, column * width / len(axes) + _LEFT, top + _TOP, plot_width)
    return str(svg)


def _plot(
    svg: Svg, row: KernelOccupancy, sweep: Sweep, left: float, top: float, width: float
) -> None:
    highest = max(sweep.steps[-1].last, 1)

    def x(value: float) -> float:
        return left + width * min(value, highest) / highest

    def y(fraction: float) -> float:
        return top + _PLOT_HEIGHT * (1 - fraction)

    usage = row.kernel.register_usage
    if sweep.axis is Axis.REGISTERS and usage.low < usage.high:
        band = x(usage.high) - x(usage.low)
        svg.add("rect", x=x(usage.low), y=top, width=band, height=_PLOT_HEIGHT, fill=_BAND)
    for fraction in (0, 0.25, 0.5, 0.75, 1):
        svg.add("line", x1=left, x2=left + width, y1=y(fraction), y2=y(fraction), stroke=GRID)
        svg.text(left - 8, y(fraction) + 4, percent(fraction), "end", MUTED)
    _label_axis(svg, sweep.axis, highest, x, y(0))
    if sweep.axis is Axis.MAX_REGISTERS:
        _plot_spills(svg, sweep, x, y)
    corners = (
        f"{x(value):.1f},{y(step.result.occupancy):.1f}"
        for step in sweep.steps
        for value in (max(step.first - 1, 0), step.last)
    )
    svg.add("polyline", points=" ".join(corners), fill="none", stroke=_LINE, stroke_width=2)
    now_x, now_y = x(sweep.current), y(row.result.occupancy)
    svg.add("circle", cx=now_x, cy=now_y, r=4.5, fill=_MARK)
    label = f"{sweep.current:,}: {labels.inexact_mark(row)}{percent(row.result.occupancy)}"
    anchor: Literal["start", "end"] = "start" if now_x < left + width * 0.7 else "end"
    beside = now_x + (7 if anchor == "start" else -7)
    svg.text(
        beside, now_y - 7, label, anchor, _MARK, stroke=PAPER, stroke_width=3, paint_order="stroke"
    )


def _plot_spills(
    svg: Svg, sweep: Sweep, x: Callable[[float], float], y: Callable[[float], float]
) -> None:
    """A bar for each cap that spills, with the bytes above it."""
    most = max(step.spill_stores or 0 for step in sweep.steps)
    for step in (step for step in sweep.steps if step.spill_stores):
        top = y(0.85 * (step.spill_stores or 0) / most)
        svg.add("rect", x=x(step.last) - 5, y=top, width=10, height=y(0) - top, fill=_BAND)
        svg.text(x(step.last), top - 4, f"{step.spill_stores:,} B", "middle", _MARK, font_size=10)


def _label_axis(
    svg: Svg, axis: Axis, highest: int, x: Callable[[float], float], base: float
) -> None:
    spacing = 1 << max(highest.bit_length() - 3, 0)  # Four to eight ticks, on powers of two.
    for tick in range(0, highest + 1, spacing):
        in_kib = axis is Axis.SMEM and tick and not tick % 1024
        svg.add("line", x1=x(tick), x2=x(tick), y1=base, y2=base + 4, stroke=MUTED)
        svg.text(x(tick), base + 17, f"{tick // 1024}K" if in_kib else str(tick), "middle", MUTED)
    svg.text(x(highest / 2), base + 36, AXIS_NAMES[axis], "middle")
