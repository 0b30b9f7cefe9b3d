"""Ranks the source lines that do most needless work. These are counts, and not times."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gputool_core.devices import WARP_SIZE
from gputool_core.emulator.report.summary import KernelSummary
from gputool_core.emulator.result import LineProfile, SharedAccess
from gputool_core.stage.remedies import remedies

_FEWEST_FOR_IDLE_LANES = 100  # Instructions of warps. A launch of a few threads is no waste.
_LEAST_SHARE = 0.01  # Of all the warps' instructions, wavefronts and sectors.


class _Measure(NamedTuple):
    unit: str
    weight: float  # Of one unit, against one wavefront, sector or instruction of a warp.
    least_ratio: float  # Of the count to the ideal. Ragged edges give less in any kernel.
    fix: str


_MEASURES = {
    "bank conflicts": _Measure("wavefronts", 1, 1.25, "pad the rows, or swizzle them"),
    "uncoalesced": _Measure(
        "sectors",
        1,
        1.25,
        "have neighbouring threads access neighbouring, aligned addresses, or reorder the data in "
        "shared memory",
    ),
    "idle lanes": _Measure(
        "lanes", 1 / WARP_SIZE, 2, "give the work to neighbouring threads, so that warps stay full"
    ),
    "local memory": _Measure(
        "accesses",
        1 / 8,  # A sector holds eight lanes' words.
        1,
        "index the array only with constants, as an unrolled loop does, to keep it in registers",
    ),
}


class Waste(NamedTuple):
    cause: str  # `bank conflicts`, `uncoalesced`, `idle lanes` or `local memory`.
    kernel: str
    line: LineProfile
    actual: int
    ideal: int

    @property
    def unit(self) -> str:
        return _MEASURES[self.cause].unit

    @property
    def excess(self) -> float:
        return (self.actual - self.ideal) * _MEASURES[self.cause].weight

    @property
    def fix(self) -> str:
        if self.cause == "bank conflicts" and self.line.worst_access:
            return conflict_fix(self.line.worst_access)
        return _MEASURES[self.cause].fix


def most_waste(kernels: Iterable[KernelSummary], count: int = 5) -> list[Waste]:
    """The worst first. A line that several builds or kernels share is given once, at its worst."""
    lines = [(kernel.name, line) for kernel in kernels for line in kernel.lines.values()]
    work = sum(line.warp_instructions + line.wavefronts + line.sectors for _, line in lines)
    found = (waste for kernel, line in lines for waste in _wastes(kernel, line))
    worst: dict[object, Waste] = {}
    for waste in sorted(found, key=lambda waste: -waste.excess):
        place = waste.line.location
        worst.setdefault((waste.cause, place, None if place.line else waste.kernel), waste)
    return [waste for waste in worst.values() if waste.excess >= _LEAST_SHARE * work][:count]


def _wastes(kernel: str, line: LineProfile) -> Iterator[Waste]:
    is_busy = line.warp_instructions >= _FEWEST_FOR_IDLE_LANES
    counts = (
        (line.wavefronts, line.ideal_wavefronts),
        (line.sectors, line.ideal_sectors),
        (WARP_SIZE * line.warp_instructions * is_busy, line.instructions),
        (line.local_accesses, 0),
    )
    for (cause, measure), (actual, ideal) in zip(_MEASURES.items(), counts, strict=True):
        if actual > ideal and actual >= measure.least_ratio * ideal:
            yield Waste(cause, kernel, line, actual, ideal)


def conflict_fix(access: SharedAccess) -> str:
    """Name the padding or the swizzle that frees this access of conflicts."""
    padding, swizzle = remedies(access.addresses, access.width, is_matrix=access.is_matrix)
    fixes = []
    if padding:
        fixes.append(f"pad each row of {padding.row_bytes:,} bytes with {padding.extra_bytes} more")
    if swizzle:
        element_bytes = 2 if access.is_matrix else min(access.width, 4)
        named = f"{swizzle.cute_name(8 * element_bytes)} on {element_bytes}-byte elements"
        fixes.append(
            f"use the {swizzle.name} swizzle ({named})" if swizzle.name else f"use {named}"
        )
    return ", or ".join(fixes) or _MEASURES["bank conflicts"].fix
