"""Compares a build with a baseline, and objects only to real harm."""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from operator import attrgetter
from typing import NamedTuple

from gputool_core.errors import InputError
from gputool_core.names import Patterns
from gputool_core.occupancy.verdict import Verdict
from gputool_core.resources.gates.baseline import Baseline, Record, key_of, record_of
from gputool_core.resources.gates.outcome import (
    Gate,
    Objection,
    how_to_get_registers,
    how_to_get_spills,
)
from gputool_core.resources.kernel import RegisterSource
from gputool_core.resources.report import BlockSource, KernelReport
from gputool_core.resources.selection import Choice


class Status(StrEnum):
    """Worst first."""

    REGRESSED = "regressed"
    UNDECIDED = "undecided"
    IMPROVED = "improved"
    CHANGED = "changed"  # Figures moved, to no effect.
    ADDED = "added"
    REMOVED = "removed"
    UNCHANGED = "unchanged"


class Change(NamedTuple):
    status: Status
    name: str
    device: str
    before: Record | None
    after: Record | None
    reasons: tuple[str, ...] = ()


class Comparison(NamedTuple):
    changes: list[Change]  # Worst first.
    notes: list[str]

    def objections(self) -> Iterator[Objection]:
        for change in self.changes:
            if change.status in (Status.REGRESSED, Status.UNDECIDED):
                message, decided = "; ".join(change.reasons), change.status is Status.REGRESSED
                yield Objection(Gate.BASELINE, change.name, change.device, message, decided)


Finding = tuple[Status, str]


def against_baseline(
    baseline: Baseline,
    reports: Sequence[KernelReport],
    stranded: Sequence[Choice],
    patterns: Sequence[str],
) -> tuple[list[KernelReport], Comparison]:
    """Return the reports, now at the stored launch where none was given, and the comparison."""
    shown, compared = [], []
    for before, report in zip(_pair_up(baseline, reports), reports, strict=True):
        stored = _at_stored_launch(before, report) if before else report
        compared.append((before, stored))
        is_given = report.block_size_from is BlockSource.GIVEN
        shown.append(
            KernelReport(report.kernel, report.device, stored.request._replace(block=report.shape))
            if is_given
            else stored
        )
    return shown, _compare(baseline, compared, stranded, patterns)


def _at_stored_launch(before: Record, report: KernelReport) -> KernelReport:
    """The stored block size holds, and the stored rest wherever this run gives none."""
    request = before.request.overridden_by(report.request)
    if report.kernel.uses_dynamic_smem and not before.dynamic_smem:  # It has begun to use some.
        request = request._replace(dynamic_smem=report.request.dynamic_smem)
    # Where the host takes the block size from the kernel, the two change together.
    is_required = before.block_is_required and report.kernel.bounds.reqntid is not None
    if report.block_size_from is BlockSource.METADATA:
        return KernelReport(report.kernel, report.device, request, BlockSource.METADATA)
    block = None if is_required else (before.block_size,)
    return KernelReport(
        report.kernel, report.device, request._replace(block=block), BlockSource.BASELINE
    )


def _pair_up(baseline: Baseline, reports: Sequence[KernelReport]) -> list[Record | None]:
    """Each report's record. Where a name recurs, the most alike go together."""
    unpaired = dict(enumerate(baseline.records))
    now = [record_of(report) for report in reports]
    paired: dict[Record, Record] = {}  # Equal copies of a kernel share one record.
    for fields in (
        ("block_size", "dynamic_smem", "registers", "static_smem", "stack"),
        ("registers", "static_smem", "stack"),
        ("block_size", "dynamic_smem", "static_smem"),
        ("block_size",),
        (),
    ):
        likeness = attrgetter("key", *fields)
        alike: dict[object, list[int]] = {}
        for place, before in reversed(unpaired.items()):
            alike.setdefault(likeness(before), []).append(place)
        for after in now:
            if after not in paired and (places := alike.get(likeness(after))):
                paired[after] = unpaired.pop(places.pop())
    return [paired.get(after) for after in now]


def _compare(
    baseline: Baseline,
    pairs: Sequence[tuple[Record | None, KernelReport]],
    stranded: Sequence[Choice],
    patterns: Sequence[str],
) -> Comparison:
    """`pairs` holds each kernel at its stored launch; `patterns` limit what counts as removed."""
    changes = list(dict.fromkeys(_change(before, report) for before, report in pairs))
    paired = {before for before, _ in pairs}
    lost = {key_of(each.variant.name, each.device.arch.number) for each in stranded}
    wanted = Patterns(patterns)
    for before in baseline.records:
        if before not in paired and before.key in lost:
            reason = f"it no longer has code that {before.device} can run"
            changes.append(Change(Status.REGRESSED, *before.key, before, None, (reason,)))
        elif before not in paired and (not patterns or wanted.matching(before.name)):
            changes.append(Change(Status.REMOVED, *before.key, before, None))
    if all(change.status in (Status.ADDED, Status.REMOVED) for change in changes) and not patterns:
        raise InputError(
            "none of its kernels is in this build on the same architecture, so nothing can be "
            "compared; check the input and --arch, or save a new baseline",
            baseline.source,
        )
    order = list(Status)
    changes.sort(key=lambda change: (order.index(change.status), change.name, change.device))
    return Comparison(changes, list(dict.fromkeys(_notes(changes))))


def _change(before: Record | None, report: KernelReport) -> Change:
    after = record_of(report)
    if before is None:
        return Change(Status.ADDED, *after.key, None, after)
    findings = [*_warps(before, after, report), *_spills(before, after, report)]
    order = list(Status)
    status = min((each for each, _ in findings), key=order.index, default=Status.UNCHANGED)
    figures = (
        "block_size",
        "dynamic_smem",
        "registers",
        "static_smem",
        "barriers",
        "stack",
        "launch",
    )
    pairs = ((getattr(before, name), getattr(after, name)) for name in figures)
    if not findings and any(None not in pair and pair[0] != pair[1] for pair in pairs):
        status = Status.CHANGED
    reasons = tuple(reason for each, reason in findings if each is status)
    return Change(status, *after.key, before, after, reasons)


def _warps(before: Record, after: Record, report: KernelReport) -> Iterator[Finding]:
    kernel = report.kernel
    was, now = _warps_text(before), _warps_text(after)
    if RegisterSource.DECLARED in (before.registers_from, after.registers_from):
        yield Status.UNDECIDED, "declared registers decide nothing; count them with ptxas"
    elif after.launch == Verdict.FAILS and before.launch != Verdict.FAILS:
        yield Status.REGRESSED, f"it no longer launches: {report.failure}"
    elif after.most_warps < before.fewest_warps:
        yield Status.REGRESSED, f"resident warps fell from {was} to {now}"
    elif (
        after.fewest_warps < before.most_warps and before.registers_from == RegisterSource.ESTIMATE
    ):
        yield Status.UNDECIDED, "the baseline's registers are estimated; save it again with ptxas"
    elif after.fewest_warps < before.most_warps or kernel.awaits_linking:
        yield Status.UNDECIDED, f"the registers are not final: {how_to_get_registers(kernel)}"
    elif (
        kernel.uses_dynamic_smem
        and after.dynamic_smem is None
        and after.static_smem > before.static_smem
    ):
        yield (
            Status.UNDECIDED,
            "static shared memory grew, and the dynamic size is unknown: give it",
        )
    elif after.fewest_warps > before.most_warps:
        yield Status.IMPROVED, f"resident warps rose from {was} to {now}"


def _warps_text(record: Record) -> str:
    low, high = record.fewest_warps, record.most_warps
    return str(low) if low == high else f"{low}-{high}"


def _spills(before: Record, after: Record, report: KernelReport) -> Iterator[Finding]:
    if before.spill_stores is not None and after.spill_stores is not None:
        what, was, now = "spills", before.spill_stores, after.spill_stores
        if was == now:
            what, was, now = "spill loads", before.spill_loads or 0, after.spill_loads or 0
    elif before.stack is not None and after.stack is not None:
        what, was, now = "the stack (standing in for spills)", before.stack, after.stack
    elif after.spill_stores == 0 or after.stack == 0:
        return
    elif (
        before.stack is None
        and after.stack is None
        and after.registers_from == RegisterSource.BINARY
    ):
        return  # Recursion leaves the stack unknown in every build; `_notes` says so.
    elif after.spill_stores is None:
        yield Status.UNDECIDED, f"spills are unknown: {how_to_get_spills(report.kernel)}"
        return
    else:
        yield (
            Status.UNDECIDED,
            "it spills, and the baseline does not say whether it did; save it again",
        )
        return
    if was != now:
        status, verb = (Status.REGRESSED, "grew") if now > was else (Status.IMPROVED, "shrank")
        yield status, f"{what} {verb} from {was:,} to {now:,} bytes"


def _notes(changes: Sequence[Change]) -> Iterator[str]:
    for _, _, _, before, after, _ in changes:
        if not (before and after):
            continue
        if RegisterSource.BINARY in (before.registers_from, after.registers_from):
            yield "A binary records no spills, so the stack was compared instead."
            if after.stack is None:
                yield "A stack of unknown size, as recursion gives, was not compared."
        if before.ptxas and after.ptxas and before.ptxas != after.ptxas:
            yield f"The baseline was built with ptxas {before.ptxas}, and this with {after.ptxas}."
        both_from_ptxas = before.registers_from == after.registers_from == RegisterSource.PTXAS
        if both_from_ptxas and before.ptxas_arguments != after.ptxas_arguments:
            was, now = (each.ptxas_arguments or "default flags" for each in (before, after))
            yield f"The baseline was assembled with {was}, and this with {now}."
        if after.dynamic_smem is None:
            yield "Where dynamic shared memory is unknown, warps were compared without it."
