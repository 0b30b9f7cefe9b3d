"""Compares a build with a baseline, and objects only to real harm."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import StrEnum
from operator import attrgetter
from typing import NamedTuple

from gputool_core.errors import InputError
from gputool_core.names import Patterns, short_name
from gputool_core.occupancy.obstacles import Verdict
from gputool_core.occupancy_check.baseline import Baseline, Record, key_of, record_of
from gputool_core.occupancy_check.gates import (
    Gate,
    Objection,
    how_to_get_registers,
    how_to_get_spills,
)
from gputool_core.resources.estimate import ESTIMATOR_VERSION
from gputool_core.resources.kernel import RegisterSource
from gputool_core.resources.kernel_occupancy import BlockSource, KernelOccupancy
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
    reports: Sequence[KernelOccupancy],
    stranded: Sequence[Choice],
    patterns: Sequence[str],
) -> tuple[list[KernelOccupancy], Comparison]:
    """Return the reports, now at the stored launch where none was given, and the comparison."""
    shown, compared, notes = [], [], []
    for before, report in zip(_pair_up(baseline, reports), reports, strict=True):
        stored = _at_stored_launch(before, report) if before else report
        compared.append((before and _at_given_smem(before, stored), stored))
        if report.block_size_from is BlockSource.GIVEN:
            if stored.launch.block_size != report.launch.block_size:
                notes.append("A block size given now is not the stored one, which was compared.")
            stored = KernelOccupancy(
                report.kernel, report.device, stored.request._replace(block=report.shape)
            )
        shown.append(stored)
    changes = _changes(baseline, compared, stranded, patterns)
    return shown, Comparison(changes, list(dict.fromkeys([*notes, *_notes(changes)])))


def _at_stored_launch(before: Record, report: KernelOccupancy) -> KernelOccupancy:
    """The stored block size holds, and the stored rest wherever this run gives none."""
    kernel, origin = report.kernel, before.block_size_from
    request = before.request.overridden_by(report.request)
    # A stored 0 that nobody gave only says that the kernel used none then.
    if not before.dynamic_smem_is_given and kernel.uses_dynamic_smem is not None:
        request = request._replace(dynamic_smem=report.request.dynamic_smem)
    if report.block_size_from is BlockSource.METADATA:
        return KernelOccupancy(kernel, report.device, request, BlockSource.METADATA)
    # A size that nobody chose gives way to the kernel's own bounds, as the host would.
    is_forbidden = kernel.bounds.reqntid or before.block_size > report.rules.most_threads
    block = None if is_forbidden and origin != BlockSource.GIVEN else (before.block_size,)
    stored = KernelOccupancy(
        kernel, report.device, request._replace(block=block), BlockSource.BASELINE
    )
    if block:
        stored.block_first_from = BlockSource(origin)
    return stored


def _at_given_smem(before: Record, report: KernelOccupancy) -> Record:
    """A record saved without the dynamic size is an upper bound; work it out with that size."""
    if before.dynamic_smem is not None or not report.dynamic_smem:
        return before
    launch = report.launch._replace(
        block_size=before.block_size, registers=before.registers, static_smem=before.static_smem
    )
    warps = launch._replace(barriers=before.barriers or 0).occupancy().active_warps
    return before._replace(
        dynamic_smem=report.dynamic_smem,
        fewest_warps=min(warps, before.fewest_warps),
        most_warps=before.most_warps if before.fewest_warps < before.most_warps else warps,
    )


def _pair_up(baseline: Baseline, reports: Sequence[KernelOccupancy]) -> list[Record | None]:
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
    # A kernel whose parameters changed has a new symbol, but is the same kernel.
    renamed: dict[tuple[str, str], tuple[list[Record], set[Record]]] = defaultdict(
        lambda: ([], set())
    )
    for before in unpaired.values():
        renamed[short_name(before.name), before.device][0].append(before)
    for after in set(now) - paired.keys():
        renamed[short_name(after.name), after.device][1].add(after)
    for gone, new in renamed.values():
        if len(gone) == len(new) == 1:
            paired[new.pop()] = gone[0]
    return [paired.get(after) for after in now]


def _changes(
    baseline: Baseline,
    pairs: Sequence[tuple[Record | None, KernelOccupancy]],
    stranded: Sequence[Choice],
    patterns: Sequence[str],
) -> list[Change]:
    """`pairs` holds each kernel at its stored launch; `patterns` limit what counts as removed."""
    changes = list(
        dict.fromkeys(_change(before, report, baseline.estimator) for before, report in pairs)
    )
    paired = {before.identity for before, _ in pairs if before}
    lost = {key_of(each.variant.name, each.device.arch.number) for each in stranded}
    wanted = Patterns(patterns)
    for before in baseline.records:
        if before.identity not in paired and before.key in lost:
            reason = f"it no longer has code that {before.device} can run"
            changes.append(Change(Status.REGRESSED, *before.key, before, None, (reason,)))
        elif before.identity not in paired and (not patterns or wanted.matching(before.name)):
            changes.append(Change(Status.REMOVED, *before.key, before, None))
    if all(change.status in (Status.ADDED, Status.REMOVED) for change in changes):
        raise InputError(
            "none of its kernels is in this build on the same architecture, so nothing can be "
            "compared; check the input and --arch, or save a new baseline",
            baseline.source,
        )
    order = list(Status)
    return sorted(changes, key=lambda each: (order.index(each.status), each.name, each.device))


def _change(before: Record | None, report: KernelOccupancy, estimator: int) -> Change:
    after = record_of(report)
    if before is None:
        return Change(Status.ADDED, *after.key, None, after)
    findings = [*_warps(before, after, report), *_spills(before, after, report)]
    are_estimates = before.registers_from == after.registers_from == RegisterSource.ESTIMATE
    if are_estimates and estimator != ESTIMATOR_VERSION and before.registers != after.registers:
        reason = "another version of gputool estimated the baseline; save it again with ptxas"
        findings = [(Status.UNDECIDED, reason)]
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


def _warps(before: Record, after: Record, report: KernelOccupancy) -> Iterator[Finding]:
    kernel = report.kernel
    was, now = _warps_text(before), _warps_text(after)
    if RegisterSource.DECLARED in (before.registers_from, after.registers_from):
        yield Status.UNDECIDED, "declared registers decide nothing; count them with ptxas"
    elif after.launch == Verdict.FAILS and before.launch != Verdict.FAILS:
        best = " at the stored best size" if before.block_size_from == BlockSource.BEST else ""
        yield Status.REGRESSED, f"it no longer launches{best}: {report.failure}"
    elif after.most_warps < before.fewest_warps:
        yield Status.REGRESSED, f"resident warps fell from {was} to {now}"
    elif (
        after.fewest_warps < before.most_warps and before.registers_from == RegisterSource.ESTIMATE
    ):
        yield Status.UNDECIDED, "the baseline's registers are estimated; save it again with ptxas"
    elif after.fewest_warps < before.most_warps or kernel.awaits_linking:
        yield Status.UNDECIDED, f"the registers are not final: {how_to_get_registers(kernel)}"
    elif after.dynamic_smem is None and (
        before.dynamic_smem is not None or after.static_smem > before.static_smem
    ):
        way_out = "give it, or 0, with --dynamic-smem or --launches"
        yield Status.UNDECIDED, f"shared memory changed, and the dynamic size is unknown: {way_out}"
    elif after.fewest_warps > before.most_warps:
        yield Status.IMPROVED, f"resident warps rose from {was} to {now}"


def _warps_text(record: Record) -> str:
    low, high = record.fewest_warps, record.most_warps
    return str(low) if low == high else f"{low}-{high}"


def _spills(before: Record, after: Record, report: KernelOccupancy) -> Iterator[Finding]:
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
                yield "A stack of unknown size was not compared."
        if before.ptxas and after.ptxas and before.ptxas != after.ptxas:
            yield f"The baseline was built with ptxas {before.ptxas}, and this with {after.ptxas}."
        both_from_ptxas = before.registers_from == after.registers_from == RegisterSource.PTXAS
        if both_from_ptxas and before.ptxas_arguments != after.ptxas_arguments:
            was, now = (each.ptxas_arguments or "default flags" for each in (before, after))
            yield f"The baseline was assembled with {was}, and this with {now}."
        if after.dynamic_smem is None:
            yield "Where dynamic shared memory is unknown, warps were compared without it."
