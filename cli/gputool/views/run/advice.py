"""The few lines to mend first."""

from collections.abc import Iterator, Sequence

from gputool.views.page import Heading, Section, facts
from gputool.views.run.findings import quoted
from gputool.views.source import SourceFiles
from gputool.views.table import Styled
from gputool_core.emulator.report.waste import Waste

TITLE = "What to mend first"
LEGEND = (
    "These are counts, not times: measure on a GPU. A padding or a swizzle is for the line's worst "
    "access, so check the array's other lines again."
)


def advice_sections(
    wastes: Sequence[Waste], sources: SourceFiles, *, names_kernels: bool
) -> Iterator[Section]:
    rows: list[tuple[str | Styled, str | Styled]] = []
    for number, waste in enumerate(wastes, 1):
        rows += [
            (Styled(f"{number}.", "bold"), waste_text(waste, names_kernels)),
            ("at", quoted(waste.line.location, sources)),
            ("fix", waste.fix),
        ]
    if rows:
        yield [Heading(TITLE)]
        yield [facts(rows)]
        yield [Styled(LEGEND, "dim")]


def waste_text(waste: Waste, names_kernel: bool) -> str:
    """`bank conflicts: 1,024 wavefronts where 32 would do`"""
    against = f" where {waste.ideal:,} would do" if waste.ideal else ""
    kernel = f" in {waste.kernel}" if names_kernel else ""
    return f"{waste.cause}{kernel}: {waste.actual:,} {waste.unit}{against}"
