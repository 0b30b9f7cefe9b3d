"""A summary of more kernels than fit a screen: their spread of occupancy, and the worst."""

from collections import Counter
from collections.abc import Iterator, Sequence

from gputool.views.occupancy import labels
from gputool.views.page import Section
from gputool.views.table import Column, Styled, Table, bar
from gputool_core.occupancy.obstacles import LaunchStatus
from gputool_core.resources.kernel_occupancy import KernelOccupancy

_BAR_WIDTH = 30
_BANDS = (
    (1.0, "100%"),
    (0.75, "75% and up"),
    (0.5, "50% and up"),
    (0.25, "25% and up"),
    (0.0, "under 25%"),
)


def worst(rows: Sequence[KernelOccupancy], count: int) -> list[KernelOccupancy]:
    """Failed launches first, then spills, then the lowest occupancy."""

    def badness(row: KernelOccupancy) -> tuple[bool, bool, float, int]:
        kernel, launches = row.kernel, row.status is not LaunchStatus.FAILS
        return launches, not kernel.spills, row.result.occupancy, -kernel.registers

    return sorted(rows, key=badness)[:count]


def overview_sections(rows: Sequence[KernelOccupancy]) -> Iterator[Section]:
    launching = [row for row in rows if row.status is not LaunchStatus.FAILS]
    bands = Counter(next(b for b in _BANDS if row.result.occupancy >= b[0]) for row in launching)
    counts = [(label, bands[low, label], labels.occupancy_style(low)) for low, label in _BANDS]
    counts.append(("cannot launch", len(rows) - len(launching), "bold red"))
    bars: list[list[str | Styled]] = [
        [label, f"{count:,}", Styled(bar(count / len(rows), _BAR_WIDTH), style)]
        for label, count, style in counts
        if count
    ]
    yield [Table([Column("Occupancy"), Column("Rows", numeric=True), Column("")], bars)]
    limiters = Counter(
        name for row in launching if row.result.occupancy < 1 for name in row.result.limiters
    )
    held_back = [
        f"{labels.limiter_names([name])} {count:,}" for name, count in limiters.most_common()
    ]
    facts = [
        ("Held back by", ", ".join(held_back)),
        ("Spilling", sum(bool(row.kernel.spills) for row in rows)),
        ("Estimated", sum(map(labels.is_estimated, rows))),
        ("Only an upper bound", sum(row.is_upper_bound for row in rows)),
    ]
    yield [f"{label}: {value}." for label, value in facts if value]
