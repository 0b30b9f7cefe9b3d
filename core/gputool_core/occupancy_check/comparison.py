"""Compares a build with a baseline, and fails only on real harm."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from gputool_core.checks import CheckResult, Status
from gputool_core.errors import GputoolError
from gputool_core.names import short_name
from gputool_core.occupancy.obstacles import LaunchStatus
from gputool_core.occupancy_check.baseline import Baseline, Record, key_of, record_of
from gputool_core.occupancy_check.gates import Gate, registers_doubt, spills_doubt
from gputool_core.resources.kernel import RegisterSource
from gputool_core.resources.kernel_occupancy import (
    DYNAMIC_SMEM_OPTIONS,
    BlockSource,
    KernelOccupancy,
)
from gputool_core.resources.selection import Choice


class Outcome(StrEnum):
    """Worst first."""

    REGRESSED = "regressed"
    UNDECIDED = "undecided"
    IMPROVED = "improved"
    CHANGED = "changed"  # Figures moved, to no effect.
    ADDED = "added"
    REMOVED = "removed"
    UNCHANGED = "unchanged"


class KernelChange(NamedTuple):
    status: Outcome
    name: str
    device: str
    before: Record | None
    after: Record | None
    reasons: tuple[str, ...] = ()

    @property
    def stopped_launching(self) -> bool:
        was, now = (side and side.launch for side in (self.before, self.after))
        return now is LaunchStatus.FAILS and was not in (None, LaunchStatus.FAILS)


class BaselineComparison(NamedTuple):
    changes: list[KernelChange]  # Worst first.
    notes: list[str]

    def checks(self) -> Iterator[CheckResult]:
        for status, name, device, _, _, reasons in self.changes:
            if status in (Outcome.REGRESSED, Outcome.UNDECIDED):
                result = Status.FAILED if status is Outcome.REGRESSED else Status.UNDECIDED
                message = "; ".join(reasons)
                yield CheckResult(Gate.BASELINE, result, message, subject=name, device=device)


_Finding = tuple[Outcome, str]
_FIGURES = attrgetter(
    "block_size", "dynamic_smem", "registers", "static_smem", "barriers", "stack", "launch"
)


def against_baseline(
    baseline: Baseline,
    rows: Sequence[KernelOccupancy],
    unrunnable: Sequence[Choice],
    is_asked_about: Callable[[str, str], bool],
) -> tuple[list[KernelOccupancy], BaselineComparison]:
    """Return the rows, now at the stored launch where none was given, and the comparison."""
    shown, compared, notes = [], [], []
    for before, row in zip(_pair_up(baseline, rows), rows, strict=True):
        stored = _at_stored_launch(before, row) if before else row
        compared.append((before and _at_given_smem(before, stored), stored))
        if row.block_size_from is BlockSource.GIVEN:
            if stored.launch.block_size != row.launch.block_size:
                notes.append("A block size given now is not the stored one, which was compared.")
            stored = KernelOccupancy(
                row.kernel, row.device, stored.request._replace(block=row.shape)
            )
        shown.append(stored)
    changes = _changes(baseline, compared, unrunnable, is_asked_about)
    return shown, BaselineComparison(changes, list(dict.fromkeys([*notes, *_notes(changes)])))


def _at_stored_launch(before: Record, row: KernelOccupancy) -> KernelOccupancy:
    """The stored block size holds, and the stored rest wherever this run gives none."""
    kernel, origin = row.kernel, before.block_size_from
    request = before.request.overridden_by(row.request)
    # A stored 0 that nobody gave only says that the kernel used none then.
    if not before.dynamic_smem_is_given and kernel.uses_dynamic_smem is not None:
        request = request._replace(dynamic_smem=row.request.dynamic_smem)
    if row.block_size_from is BlockSource.METADATA:
        return KernelOccupancy(kernel, row.device, request, BlockSource.METADATA)
    # A size that nobody chose gives way to the kernel's own bounds, as the host would.
    is_forbidden = kernel.bounds.reqntid or before.block_size > row.rules.most_threads
    block = None if is_forbidden and origin != BlockSource.GIVEN else (before.block_size,)
    stored = KernelOccupancy(
        kernel, row.device, request._replace(block=block), BlockSource.BASELINE
    )
    if block:
        stored.block_first_from = origin
    return stored


def _at_given_smem(before: Record, row: KernelOccupancy) -> Record:
    """A record saved without the dynamic size is an upper bound; work it out with that size."""
    if before.dynamic_smem is not None or not row.dynamic_smem:
        return before
    launch = row.launch._replace(
        block_size=before.block_size, registers=before.registers, static_smem=before.static_smem
    )
    warps = launch._replace(barriers=before.barriers or 0).occupancy().active_warps
    return replace(before, dynamic_smem=row.dynamic_smem, fewest_warps=warps, most_warps=warps)


def _pair_up(baseline: Baseline, rows: Sequence[KernelOccupancy]) -> list[Record | None]:
    """Each row's record. Where a name recurs, the most alike go together."""
    unpaired = dict(enumerate(baseline.kernels))
    now = [record_of(row) for row in rows]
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
    unrunnable: Sequence[Choice],
    is_asked_about: Callable[[str, str], bool],
) -> list[KernelChange]:
    """`pairs` holds each kernel at its stored launch."""
    changes = list(dict.fromkeys(_change(before, row) for before, row in pairs))
    paired = {before.identity for before, _ in pairs if before}
    lost = {key_of(choice.variant.name, choice.device.arch.number) for choice in unrunnable}
    for before in baseline.kernels:
        if before.identity not in paired and before.key in lost:
            reason = f"it no longer has code that {before.device} can run"
            changes.append(KernelChange(Outcome.REGRESSED, *before.key, before, None, (reason,)))
        elif before.identity not in paired and is_asked_about(*before.key):
            changes.append(KernelChange(Outcome.REMOVED, *before.key, before, None))
    if all(change.status in (Outcome.ADDED, Outcome.REMOVED) for change in changes):
        raise GputoolError(
            "none of the baseline's kernels is in this build on the same architecture, so nothing "
            "can be compared; check the input and the devices, or save a new baseline"
        )
    order = list(Outcome)
    return sorted(
        changes, key=lambda change: (order.index(change.status), change.name, change.device)
    )


def _change(before: Record | None, row: KernelOccupancy) -> KernelChange:
    after = record_of(row)
    if not row.kernel.register_usage.is_exact:
        reason = str(registers_doubt(row.kernel))
        return KernelChange(Outcome.UNDECIDED, *after.key, before, after, (reason,))
    if before is None:
        return KernelChange(Outcome.ADDED, *after.key, None, after)
    if before.registers_from in (RegisterSource.ESTIMATE, RegisterSource.DECLARED):
        reason = "the baseline's registers are not exact; save it again with ptxas"
        return KernelChange(Outcome.UNDECIDED, *after.key, before, after, (reason,))
    findings = [*_warps(before, after, row), *_spills(before, after, row)]
    status = min((found for found, _ in findings), key=[*Outcome].index, default=Outcome.UNCHANGED)
    pairs = zip(_FIGURES(before), _FIGURES(after), strict=True)
    if not findings and any(None not in pair and pair[0] != pair[1] for pair in pairs):
        status = Outcome.CHANGED
    reasons = tuple(reason for found, reason in findings if found is status)
    return KernelChange(status, *after.key, before, after, reasons)


def _warps(before: Record, after: Record, row: KernelOccupancy) -> Iterator[_Finding]:
    was, now = before.most_warps, after.most_warps
    if after.launch is LaunchStatus.FAILS and before.launch is not LaunchStatus.FAILS:
        best = " at the stored best size" if before.block_size_from is BlockSource.BEST else ""
        yield Outcome.REGRESSED, f"it no longer launches{best}: {row.failure}"
    elif now < was:
        yield Outcome.REGRESSED, f"resident warps fell from {was} to {now}"
    elif doubt := registers_doubt(row.kernel):
        yield Outcome.UNDECIDED, doubt
    elif after.dynamic_smem is None and (
        before.dynamic_smem is not None or after.static_smem > before.static_smem
    ):
        way_out = f"give it, or 0, with {DYNAMIC_SMEM_OPTIONS}"
        yield (
            Outcome.UNDECIDED,
            f"shared memory changed, and the dynamic size is unknown: {way_out}",
        )
    elif now > was:
        yield Outcome.IMPROVED, f"resident warps rose from {was} to {now}"


def _spills(before: Record, after: Record, row: KernelOccupancy) -> Iterator[_Finding]:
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
        yield Outcome.UNDECIDED, spills_doubt(row.kernel)
        return
    else:
        yield (
            Outcome.UNDECIDED,
            "it spills, and the baseline does not say whether it did; save it again",
        )
        return
    if was != now:
        status, verb = (Outcome.REGRESSED, "grew") if now > was else (Outcome.IMPROVED, "shrank")
        yield status, f"{what} {verb} from {was:,} to {now:,} bytes"


def _notes(changes: Sequence[KernelChange]) -> Iterator[str]:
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
            was, now = (side.ptxas_arguments or "default flags" for side in (before, after))
            yield f"The baseline was assembled with {was}, and this with {now}."
        if after.dynamic_smem is None:
            yield "Where dynamic shared memory is unknown, warps were compared without it."
