"""Short phrases for an answer's figures. Each keeps its doubt: a range, a bound or a `?`."""

from collections import Counter
from collections.abc import Iterable, Sequence

from gputool.terminal.output import at_most
from gputool_core.devices import Device
from gputool_core.names import listed, short_name
from gputool_core.occupancy.advice import percent
from gputool_core.occupancy.model import Limiter
from gputool_core.occupancy.obstacles import Verdict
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
VERDICTS = {
    Verdict.OK: "fits",
    Verdict.NEEDS_OPT_IN: "needs opt-in",
    Verdict.FAILS: "cannot launch",
    Verdict.UNCERTAIN: "uncertain",
}
VERDICT_STYLES = {Verdict.OK: "green", Verdict.FAILS: "bold red"}


def occupancy_style(fraction: float) -> str:
    return "green" if fraction >= 0.5 else "yellow" if fraction >= 0.25 else "red"


def limiter_names(limiters: Iterable[Limiter]) -> str:
    return ", ".join(limiter.replace("_memory", "") for limiter in limiters)


def device_name(device: Device) -> str:
    details = [
        str(device.arch) if device.gpu else device.family,
        f"{device.sm_count} SMs" if device.sm_count else None,
        "provisional" if device.provisional else None,
    ]
    return f"{device.name} ({', '.join(filter(None, details))})"


def is_estimated(report: KernelOccupancy) -> bool:
    return report.kernel.register_usage.source is RegisterSource.ESTIMATE


def registers(report: KernelOccupancy) -> str:
    count, low, high, _ = report.kernel.register_usage
    return f"~{count} ({low}-{high})" if is_estimated(report) else str(count)


def doubt(report: KernelOccupancy) -> str:
    """What goes before a count of blocks or a percentage that is not exact."""
    if report.verdict is Verdict.FAILS:
        return ""
    low, high = report.occupancy_range
    return (at_most() if report.is_upper_bound else "") + ("~" if low != high else "")


def occupancy(report: KernelOccupancy) -> str:
    low, high = report.occupancy_range
    spread = f" ({percent(low).removesuffix('%')}-{percent(high)})" if low != high else ""
    return doubt(report) + percent(report.result.occupancy) + spread


def register_source(kernel: KernelResources) -> str:
    version, arguments = kernel.toolchain
    return {
        RegisterSource.PTXAS: f"from ptxas {version} with {' '.join(arguments) or 'default flags'}",
        RegisterSource.BINARY: f"from the binary, built by ptxas {version}"
        if version
        else "from the binary",
        RegisterSource.LOG: "from the build log",
        RegisterSource.ESTIMATE: "estimated without ptxas, with the likely range",
        RegisterSource.DECLARED: "the sum of the .reg declarations, not the real count",
        RegisterSource.GIVEN: "as given",
    }[kernel.register_usage.source]


def more_rows(total: int, shown: int | None) -> list[str]:
    hidden = total - (total if shown is None else shown)
    return [f"And {hidden:,} more; pipe the output to get them all."] if hidden > 0 else []


def kernel_labels(reports: Sequence[KernelOccupancy]) -> list[str]:
    """Short names, with the signature only where overloads would look alike."""
    symbols = Counter(map(short_name, {report.kernel.name for report in reports}))
    shorts = (short_name(report.kernel.name) for report in reports)
    return [
        short if symbols[short] == 1 else report.kernel.demangled
        for report, short in zip(reports, shorts, strict=True)
    ]


def signature(report: KernelOccupancy) -> str:
    return "A kernel" if report.kernel.source is None else report.kernel.demangled


def subjects(reports: Sequence[KernelOccupancy]) -> list[str]:
    """What tells each report from the others: its kernel, its device or both."""
    parts = [kernel_labels(reports), [report.device.name for report in reports]]
    telling = [part for part in parts if len(set(part)) > 1] or parts[:1]
    return [" on ".join(words) for words in zip(*telling, strict=True)]


def grouped_notes(reports: Sequence[KernelOccupancy], warnings: bool) -> list[str]:
    """Each note once, after the reports that it is about unless it is about them all."""
    about: dict[str, list[str]] = {}
    for report, subject in zip(reports, subjects(reports), strict=True):
        for note in report.notes:
            if note.warning is warnings:
                about.setdefault(note.text, []).append(subject)
    return [
        text if len(names) == len(reports) else f"{some(names)}: {text}"
        for text, names in about.items()
    ]


def some(names: Sequence[str]) -> str:
    return listed(list(dict.fromkeys(names)), most=4)
