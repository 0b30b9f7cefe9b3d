"""What the gates say, and what changed against a baseline."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from gputool.terminal.output import at_most
from gputool.views.occupancy import wording
from gputool.views.page import Bullet, Heading, Section
from gputool.views.table import Column, Styled, Table
from gputool_core.devices import ARCHITECTURES
from gputool_core.names import short_name
from gputool_core.occupancy.advice import percent
from gputool_core.occupancy_check.gates import Gate, Objection
from gputool_core.occupancy_check.run import Answer
from gputool_core.quantities import counted

if TYPE_CHECKING:
    from gputool_core.occupancy_check.baseline import Record
    from gputool_core.occupancy_check.comparison import Change, Comparison

_STYLES = {"regressed": "bold red", "undecided": "yellow", "improved": "green"}


def verdict_heading(answer: Answer) -> Heading:
    failed = len({(each.kernel, each.device) for each in answer.failures})
    if failed:
        return Heading(f"Gate failed: {counted(failed, 'kernel')}")
    return Heading("Gate undecided" if answer.undecided else "Gate passed")


def objection_lines(objections: Sequence[Objection], answer: Answer) -> list[str]:
    """Kernels that fail alike share a line."""
    several_devices = len({report.device.name for report in answer.reports}) > 1
    subjects: dict[str, list[str]] = {}
    for _, kernel, device, message, _ in objections:
        subject = short_name(kernel or "input") + (
            f" on {device}" if several_devices and device else ""
        )
        subjects.setdefault(message, []).append(subject)
    return [f"{wording.some(names)}: {message}." for message, names in subjects.items()]


def gate_sections(answer: Answer, most_rows: int | None) -> Iterator[Section]:
    yield [verdict_heading(answer)]
    # Without a baseline, the table above has already explained the launches that fail.
    told = [
        each
        for each in answer.objections
        if answer.comparison or each.gate is not Gate.LAUNCH or not each.decided
    ]
    regressed = {(each.kernel, each.message) for each in told if each.gate is Gate.BASELINE}
    told = [
        each
        for each in told
        if (each.kernel, f"it no longer launches: {each.message}") not in regressed
    ]
    lines = objection_lines(sorted(told, key=lambda each: not each.decided), answer)
    yield [*map(Bullet, lines[:most_rows]), *wording.more_rows(len(lines), most_rows)]
    if answer.comparison:
        yield from _comparison_sections(answer.comparison, most_rows)


def _comparison_sections(comparison: Comparison, most_rows: int | None) -> Iterator[Section]:
    counts = Counter(change.status for change in comparison.changes)
    yield [
        "Against the baseline: "
        + ", ".join(f"{n:,} {status}" for status, n in counts.items())
        + "."
    ]
    if moved := [change for change in comparison.changes if change.status != "unchanged"]:
        yield [_changes_table(moved[:most_rows])]
        yield wording.more_rows(len(moved), most_rows)
    yield [f"Note: {text}" for text in comparison.notes]


def _changes_table(changes: Sequence[Change]) -> Table:
    records = [record for change in changes for record in (change.before, change.after) if record]
    has_spills = all(record.spill_stores is not None for record in records)
    headings = ("Block", "Regs", "Shared", "Spills" if has_spills else "Stack", "Occupancy")
    columns = [Column("Kernel", folds=True), Column("Arch"), Column("Change")]
    rows: list[list[str | Styled]] = []
    for status, name, device, before, after, _ in changes:
        sides = [_figures(record, has_spills) for record in (before, after) if record]
        figures = [" -> ".join(dict.fromkeys(values)) for values in zip(*sides, strict=True)]
        rows.append([short_name(name), device, Styled(status, _STYLES.get(status, "")), *figures])
    return Table([*columns, *(Column(heading, numeric=True) for heading in headings)], rows)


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
        "?" if local is None else f"{local:,}",
        bound + "-".join(percent(n / device.max_warps_per_sm) for n in warps) if device else "?",
    ]
