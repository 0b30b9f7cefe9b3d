"""Too many kernels for a screen: how they are spread, and which are the worst."""

from collections import Counter
from collections.abc import Iterator, Sequence

from gputool.views.occupancy import wording
from gputool.views.page import Section
from gputool.views.table import Column, Styled, Table, bar
from gputool_core.occupancy.obstacles import Verdict
from gputool_core.resources.kernel_occupancy import KernelOccupancy

_BAR_WIDTH = 30
_BANDS = (
    (1.0, "100%"),
    (0.75, "75% and up"),
    (0.5, "50% and up"),
    (0.25, "25% and up"),
    (0.0, "under 25%"),
)


def worst(reports: Sequence[KernelOccupancy], count: int) -> list[KernelOccupancy]:
    """Failed launches first, then spills, then the lowest occupancy."""

    def badness(report: KernelOccupancy) -> tuple[bool, bool, float, int]:
        kernel, launches = report.kernel, report.verdict is not Verdict.FAILS
        return launches, not kernel.spill_stores, report.result.occupancy, -kernel.registers

    return sorted(reports, key=badness)[:count]


def overview_sections(reports: Sequence[KernelOccupancy]) -> Iterator[Section]:
    launching = [report for report in reports if report.verdict is not Verdict.FAILS]
    bands = Counter(next(b for b in _BANDS if each.result.occupancy >= b[0]) for each in launching)
    counts = [(label, bands[low, label], wording.occupancy_style(low)) for low, label in _BANDS]
    counts.append(("cannot launch", len(reports) - len(launching), "bold red"))
    yield [
        Table(
            [Column("Occupancy"), Column("Rows", numeric=True), Column("")],
            [
                [label, f"{count:,}", Styled(bar(count / len(reports), _BAR_WIDTH), style)]
                for label, count, style in counts
                if count
            ],
        )
    ]
    limiters = Counter(
        name for each in launching if each.result.occupancy < 1 for name in each.result.limiters
    )
    held_back = [
        f"{wording.limiter_names([name])} {count:,}" for name, count in limiters.most_common()
    ]
    facts = [
        ("Held back by", ", ".join(held_back)),
        ("Spilling", sum(bool(each.kernel.spill_stores) for each in reports)),
        ("Estimated", sum(map(wording.is_estimated, reports))),
        ("Only an upper bound", sum(each.is_upper_bound for each in reports)),
    ]
    yield [f"{label}: {value}." for label, value in facts if value]
