"""Formats figures, marking estimates with `~` and upper bounds with `≤`."""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence

from gputool.terminal.output import at_most
from gputool.views.table import Styled
from gputool_core.devices import Device
from gputool_core.names import listed, short_name
from gputool_core.names.shortening import LONGEST_KEPT, shortened
from gputool_core.occupancy.advice import percent
from gputool_core.occupancy.model import Limiter
from gputool_core.occupancy.obstacles import LaunchStatus
from gputool_core.resources.kernel import KernelResources, RegisterSource
from gputool_core.resources.kernel_occupancy import BlockSource, KernelOccupancy

BLOCK_SOURCES = {
    BlockSource.GIVEN: "as given",
    BlockSource.REQNTID: "from the kernel's .reqntid",
    BlockSource.MAXNTID: "from the kernel's .maxntid",
    BlockSource.METADATA: "from Triton's metadata",
    BlockSource.BASELINE: "from the baseline",
    BlockSource.BEST: "the best size, as no --block was given",
}
STATUSES = {
    LaunchStatus.OK: "fits",
    LaunchStatus.NEEDS_OPT_IN: "needs opt-in",
    LaunchStatus.FAILS: "cannot launch",
    LaunchStatus.UNCERTAIN: "uncertain",
}
STATUS_STYLES = {LaunchStatus.OK: "green", LaunchStatus.FAILS: "bold red"}


def occupancy_style(fraction: float) -> str:
    return "green" if fraction >= 0.5 else "yellow" if fraction >= 0.25 else "red"


def limiter_names(limiters: Iterable[Limiter]) -> str:
    return ", ".join(
        limiter.replace("shared_memory", "shared").replace("_", " ") for limiter in limiters
    )


def device_name(device: Device) -> str:
    details = [
        str(device.arch) if device.gpu else device.family,
        f"{device.sm_count} SMs" if device.sm_count else None,
        "provisional" if device.provisional else None,
    ]
    return f"{device.name} ({', '.join(filter(None, details))})" if any(details) else device.name


def is_estimated(row: KernelOccupancy) -> bool:
    return row.kernel.register_usage.source is RegisterSource.ESTIMATE


def registers(row: KernelOccupancy) -> str:
    count, low, high, _ = row.kernel.register_usage
    return f"~{count} ({low}-{high})" if is_estimated(row) else str(count)


def inexact_mark(row: KernelOccupancy) -> str:
    """What goes before a count of blocks or a percentage that is not exact."""
    if row.status is LaunchStatus.FAILS:
        return ""
    low, high = row.occupancy_range
    return (at_most() if row.is_upper_bound else "") + ("~" if low != high else "")


def whole_gpu_mark(row: KernelOccupancy) -> str:
    return inexact_mark(row) or (at_most() if row.whole_gpu_is_upper_bound else "")


def occupancy(row: KernelOccupancy) -> str:
    low, high = row.occupancy_range
    spread = f" ({percent(low).removesuffix('%')}-{percent(high)})" if low != high else ""
    return inexact_mark(row) + percent(row.result.occupancy) + spread


def register_source(kernel: KernelResources) -> str:
    version, arguments = kernel.toolchain
    built_by = f", built by ptxas {version}" if version else ""
    return {
        RegisterSource.PTXAS: f"from ptxas {version} with {' '.join(arguments) or 'default flags'}",
        RegisterSource.BINARY: f"from the binary{built_by}",
        RegisterSource.LOG: "from the build log",
        RegisterSource.ESTIMATE: "estimated without ptxas, with the likely range",
        RegisterSource.DECLARED: "the sum of the .reg declarations, not the real count",
        RegisterSource.GIVEN: "as given",
    }[kernel.register_usage.source]


def spills(count: int | None) -> str | Styled:
    return "?" if count is None else Styled(f"{count:,}", "red" if count else "")


def more_rows(total: int, shown: int | None) -> list[str]:
    hidden = total - (total if shown is None else shown)
    return [f"And {hidden:,} more; pipe the output to get them all."] if hidden > 0 else []


def on_screen(names: Iterable[str]) -> dict[str, str]:
    """Map each name to what is shown: on a terminal, long templates are shortened."""
    return shortened(names) if sys.stdout.isatty() else {name: name for name in names}


def kernel_labels(rows: Sequence[KernelOccupancy]) -> list[str]:
    """Short names, with the signature only where overloads would look alike."""
    symbols = Counter(map(short_name, {row.kernel.name for row in rows}))
    shorts = (short_name(row.kernel.name) for row in rows)
    names = [
        s if symbols[s] == 1 else r.kernel.demangled for r, s in zip(rows, shorts, strict=True)
    ]
    return [*map(on_screen(names).__getitem__, names)]


def signature(row: KernelOccupancy) -> str:
    if row.kernel.source is None:
        return "A kernel"
    is_long = len(row.kernel.demangled) > 2 * LONGEST_KEPT and sys.stdout.isatty()
    return kernel_labels([row])[0] if is_long else row.kernel.demangled


def subjects(rows: Sequence[KernelOccupancy]) -> list[str]:
    """What tells each row from the others: its kernel, its device or both."""
    parts = [kernel_labels(rows), [row.device.name for row in rows]]
    telling = [part for part in parts if len(set(part)) > 1] or parts[:1]
    names = [" on ".join(words) for words in zip(*telling, strict=True)]
    repeated = {name for name, count in Counter(names).items() if count > 1}
    return [
        f"{name} ({row.request.configuration})"
        if name in repeated and row.request.configuration
        else name
        for name, row in zip(names, rows, strict=True)
    ]


def grouped_notes(rows: Sequence[KernelOccupancy], warnings: bool) -> list[str]:
    """Each note once, after the rows that it is about unless it is about them all."""
    about: dict[str, list[str]] = {}
    for row, subject in zip(rows, subjects(rows), strict=True):
        for note in row.notes:
            if note.warning is warnings:
                about.setdefault(note.text, []).append(subject)
    return [
        text if len(names) == len(rows) else f"{some(names)}: {text}"
        for text, names in about.items()
    ]


def some(names: Sequence[str]) -> str:
    return listed(list(dict.fromkeys(names)), most=4)
