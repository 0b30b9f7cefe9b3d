"""What the gates say, and what changed against a baseline."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from gputool.terminal.output import at_most
from gputool.views.occupancy import labels
from gputool.views.page import Bullet, Heading, Section
from gputool.views.table import Column, Styled, Table, figure, numeric
from gputool_core.checks import CheckResult, Status
from gputool_core.devices import ARCHITECTURES
from gputool_core.names import short_name
from gputool_core.occupancy.advice import percent
from gputool_core.occupancy.obstacles import LaunchStatus
from gputool_core.occupancy_check.gates import Gate
from gputool_core.occupancy_check.result import OccupancyResult
from gputool_core.quantities import counted

if TYPE_CHECKING:
    from gputool_core.occupancy_check.baseline import Record
    from gputool_core.occupancy_check.comparison import BaselineComparison, KernelChange

_STYLES = {"regressed": "bold red", "undecided": "yellow", "improved": "green"}


def check_lines(checks: Sequence[CheckResult], result: OccupancyResult) -> list[str]:
    """Kernels that fail alike share a line."""
    several_devices = any(row.device.name != result.rows[0].device.name for row in result.rows)
    subjects: dict[str, list[str]] = {}
    names = labels.on_screen([short_name(check.subject or "") for check in checks])
    for check in checks:
        device = f" on {check.device}" if several_devices and check.device else ""
        subjects.setdefault(str(check), []).append(names[short_name(check.subject or "")] + device)
    lines = (
        f"{labels.some(alike)}: {text}" if any(alike) else text for text, alike in subjects.items()
    )
    return [f"{line}." for line in lines]


def unexplained_checks(result: OccupancyResult) -> list[CheckResult]:
    """The table of kernels explains a launch that fails, and a comparison one that is new."""
    failing = {
        (r.kernel.name, r.device.name) for r in result.rows if r.status is LaunchStatus.FAILS
    }
    if result.comparison:
        stopped = {change.name for change in result.comparison.changes if change.stopped_launching}
        failing = {(name, device) for name, device in failing if name in stopped}
    told = (
        c for c in result.checks if c.rule != Gate.LAUNCH or (c.subject, c.device) not in failing
    )
    return sorted(told, key=lambda check: not check.failed)


def gate_sections(result: OccupancyResult, most_rows: int | None) -> Iterator[Section]:
    failures, doubts = map(result.checks_with, (Status.FAILED, Status.UNDECIDED))
    if failed := len({(check.subject, check.device) for check in failures}):
        yield [Heading(f"Gate failed: {counted(failed, 'kernel')}")]
    else:
        yield [Heading("Gate undecided" if doubts else "Gate passed")]
    lines = check_lines(unexplained_checks(result), result)
    yield [*map(Bullet, lines[:most_rows]), *labels.more_rows(len(lines), most_rows)]
    if result.comparison:
        yield from _comparison_sections(result.comparison, most_rows)


def _comparison_sections(
    comparison: BaselineComparison, most_rows: int | None
) -> Iterator[Section]:
    counts = Counter(change.status for change in comparison.changes)
    tally = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    yield [f"Against the baseline: {tally}."]
    if moved := [change for change in comparison.changes if change.status != "unchanged"]:
        yield [_changes_table(moved[:most_rows])]
        yield labels.more_rows(len(moved), most_rows)
    yield [f"Note: {text}" for text in comparison.notes]


def _changes_table(changes: Sequence[KernelChange]) -> Table:
    records = [record for change in changes for record in (change.before, change.after) if record]
    has_spills = all(record.spill_stores is not None for record in records)
    headings = ("Block", "Regs", "Shared", "Spills" if has_spills else "Stack", "Occupancy")
    columns = [Column("Kernel", folds=True), Column("Arch"), Column("Change")]
    lines: list[list[str | Styled]] = []
    names = labels.on_screen([short_name(change.name) for change in changes])
    for status, name, device, before, after, _ in changes:
        sides = [_figures(record, has_spills) for record in (before, after) if record]
        figures = [" -> ".join(dict.fromkeys(values)) for values in zip(*sides, strict=True)]
        change = Styled(status, _STYLES.get(status, ""))
        lines.append([names[short_name(name)], device, change, *figures])
    return Table([*columns, *numeric(*headings)], lines)


def _figures(record: Record, has_spills: bool) -> list[str]:
    local = record.spill_stores if has_spills else record.stack
    device = ARCHITECTURES.get(record.device)
    bound = at_most() if record.dynamic_smem is None else ""
    warps = dict.fromkeys((record.fewest_warps, record.most_warps))
    return [
        str(record.block_size),
        f"~{record.registers}" if record.registers_from == "estimate" else str(record.registers),
        f"{record.static_smem + (record.dynamic_smem or 0):,}"
        + ("+?" if record.dynamic_smem is None else ""),
        figure(local),
        bound + "-".join(percent(n / device.max_warps_per_sm) for n in warps) if device else "?",
    ]
