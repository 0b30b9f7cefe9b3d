"""Compares a build with a baseline, and fails only on real harm."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from gputool_core.checks import CheckResult, Status
from gputool_core.errors import GputoolError, option
from gputool_core.names import short_name, template_name
from gputool_core.occupancy.obstacles import LaunchStatus
from gputool_core.occupancy_check.baseline import Baseline, Record, key_of, record_of
from gputool_core.occupancy_check.gates import Gate, occupancy_doubt, registers_doubt, spills_doubt
from gputool_core.resources.caveats import dynamic_smem_options
from gputool_core.resources.kernel import RegisterSource
from gputool_core.resources.kernel_occupancy import BlockSource, KernelOccupancy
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
    warnings: list[str]

    def checks(self) -> Iterator[CheckResult]:
        for status, name, device, _, _, reasons in self.changes:
            if status in (Outcome.REGRESSED, Outcome.UNDECIDED):
                result = Status.FAILED if status is Outcome.REGRESSED else Status.UNDECIDED
                message = "; ".join(reasons)
                yield CheckResult(Gate.BASELINE, result, message, subject=name, device=device)


_MOST_CANDIDATES = 64  # Keeps the pairing of a template's thousands of instances linear.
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
            request = stored.request._replace(block=row.shape)
            stored = KernelOccupancy(row.kernel, row.device, request)
        shown.append(stored)
    changes = _changes(baseline, compared, unrunnable, is_asked_about)
    return shown, BaselineComparison(
        changes, list(dict.fromkeys([*notes, *_notes(changes)])), [*_ptxas_warnings(changes)]
    )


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
    request = request._replace(block=block)
    stored = KernelOccupancy(kernel, row.device, request, BlockSource.BASELINE)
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
    gone_instances: dict[tuple[str, str], list[Record]] = defaultdict(list)
    taken = set(paired.values())
    for before in unpaired.values():
        if before not in taken and "<" in short_name(before.name):
            gone_instances[template_name(before.name), before.device].append(before)
    for after in now:
        gone = gone_instances[template_name(after.name), after.device]
        if gone and after not in paired:
            paired[after] = _most_alike(after, gone, taken)
            taken.add(paired[after])
    return [paired.get(after) for after in now]


def _most_alike(after: Record, gone: list[Record], taken: set[Record]) -> Record:
    """Of a template's instances that are gone, the one that a new instance most likely replaced."""
    arguments = short_name(after.name).split(",")

    def likeness(before: Record) -> tuple[bool, int]:
        equal = map(str.__eq__, arguments, short_name(before.name).split(","))
        return before not in taken, sum(equal)

    best = max(gone[:_MOST_CANDIDATES], key=likeness)
    gone.append(gone.pop(gone.index(best)))
    return best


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
    present = {record_of(row).key for _, row in pairs}
    names, devices = {name for name, _ in present}, {device for _, device in present}
    for before in baseline.kernels:
        if before.identity in paired or not is_asked_about(*before.key):
            continue
        # The architecture has lost all its code, or the kernel is left only on others.
        is_dropped = before.device not in devices or before.name in names
        if before.key not in present and (before.key in lost or is_dropped):
            reason = f"it no longer has code for {before.device}"
            changes.append(KernelChange(Outcome.REGRESSED, *before.key, before, None, (reason,)))
        else:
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
    if not row.kernel.register_usage.is_exact or row.kernel.doubt:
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
    elif doubt := occupancy_doubt(row):
        yield Outcome.UNDECIDED, doubt
    elif after.dynamic_smem is None and (
        before.dynamic_smem is not None or after.static_smem > before.static_smem
    ):
        way_out = f"give it, or 0, with {dynamic_smem_options()}"
        reason = f"shared memory changed, and the dynamic size is unknown: {way_out}"
        yield Outcome.UNDECIDED, reason
    elif now > was:
        yield Outcome.IMPROVED, f"resident warps rose from {was} to {now}"


def _spills(before: Record, after: Record, row: KernelOccupancy) -> Iterator[_Finding]:
    """Compare the best measure that both sides have: bytes, instructions, or else the stack."""
    if before.spill_stores is not None and after.spill_stores is not None:
        what, was, now, unit = "spills", before.spill_stores, after.spill_stores, "bytes"
        if was == now:
            what, was, now = "spill loads", before.spill_loads or 0, after.spill_loads or 0
    elif after.spills is False:
        yield from [(Outcome.IMPROVED, "it no longer spills")] if before.spills else ()
        return
    elif before.spills is False and after.spills:
        yield Outcome.REGRESSED, "it now spills"
        return
    elif before.spill_instructions and after.spill_instructions:
        what, unit = "spills", "instructions"
        was, now = before.spill_instructions, after.spill_instructions
    elif before.stack is not None and after.stack is not None:
        what, unit = "the stack (standing in for spills)", "bytes"
        was, now = before.stack, after.stack
    else:
        unsaid = "it spills, and the baseline does not say how much it did; save it again"
        yield Outcome.UNDECIDED, unsaid if after.spills else spills_doubt(row.kernel)
        return
    if was != now:
        status, verb = (Outcome.REGRESSED, "grew") if now > was else (Outcome.IMPROVED, "shrank")
        yield status, f"{what} {verb} from {was:,} to {now:,} {unit}"


def _notes(changes: Sequence[KernelChange]) -> Iterator[str]:
    for _, _, _, before, after, _ in changes:
        if not (before and after):
            continue
        old, new = short_name(before.name), short_name(after.name)
        if old != new:
            yield f"{new} was compared with {old}, which it replaced."
        if None in (before.spills, after.spills):
            yield "Where spills are not recorded, the stack was compared instead."
        if before.ptxas and after.ptxas and before.ptxas != after.ptxas:
            yield f"The baseline was built with ptxas {before.ptxas}, and this with {after.ptxas}."
        both_from_ptxas = before.registers_from == after.registers_from == RegisterSource.PTXAS
        if both_from_ptxas and before.ptxas_arguments != after.ptxas_arguments:
            was, now = (side.ptxas_arguments or "default flags" for side in (before, after))
            yield f"The baseline was assembled with {was}, and this with {now}."
        if after.dynamic_smem is None:
            yield "Where dynamic shared memory is unknown, warps were compared without it."


def _ptxas_warnings(changes: Sequence[KernelChange]) -> Iterator[str]:
    pairs = ((c.before, c.after) for c in changes if c.before and c.after)
    assembled = (
        (old.ptxas, new.ptxas) for old, new in pairs if new.registers_from is RegisterSource.PTXAS
    )
    for was, now in dict.fromkeys(assembled):
        if was and was != now:
            yield (
                f"ptxas {was}, which made the baseline, was not found or not chosen, so {now} "
                f"counted the registers. Name it with {option('ptxas')}, or save the "
                "baseline again."
            )
