"""The profile by line, and the bank map of the worst access."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from gputool.terminal.output import screen_width
from gputool.views.page import Drawing, Heading, Section
from gputool.views.report import Medium
from gputool.views.source import SourceFiles
from gputool.views.svg import cell_colour
from gputool.views.table import Column, Styled, Table
from gputool_core.emulator import LineProfile
from gputool_core.emulator.result import SharedAccess, place_text
from gputool_core.stage.banks import busiest_bank, lane_groups, words_of
from gputool_core.swizzle import BANKS

_MOST_LINES = 25
_MOST_WAVEFRONTS = 8
_LEGEND = (
    "Instructions are threads'. Wavefronts are passes over shared memory's banks, and sectors are "
    "32 bytes of global memory; both leave out bulk copies and tensor cores' own reads. "
    "The ideal is in brackets, where it is less."
)
_COLUMNS = (
    Column("Line"),
    *(Column(name, numeric=True) for name in ("Instructions", "Wavefronts", "Sectors")),
)
_FEWEST_SOURCE_COLUMNS = 12
BANK_LEGEND = "Each line is a wavefront; a number is the lane that the bank serves."


def sections(
    lines: Sequence[LineProfile], sources: SourceFiles, medium: Medium
) -> Iterator[Section]:
    shown = lines
    if medium is not Medium.PIPE and len(lines) > _MOST_LINES:
        busiest = sorted(lines, key=lambda line: (_waste(line), line.instructions))[-_MOST_LINES:]
        shown = [line for line in lines if line in busiest]
    rows: list[list[str | Styled]] = [
        [
            place_text(line.location),
            f"{line.instructions:,}",
            against_ideal(line.wavefronts, line.ideal_wavefronts),
            against_ideal(line.sectors, line.ideal_sectors),
        ]
        for line in shown
    ]
    more = f" {len(lines) - len(shown):,} quieter lines are in --json." * (len(shown) < len(lines))
    table, screen = Table(_COLUMNS, rows), screen_width() if medium is Medium.SCREEN else None
    room = screen and screen - table.least_width - 2
    if room is None or room >= _FEWEST_SOURCE_COLUMNS:
        quoted = (_cut(sources.line(line.location) or "", room) for line in shown)
        rows = [[*row, text] for row, text in zip(rows, quoted, strict=True)]
        table = Table([*_COLUMNS, Column("Source")], rows)
    yield [table]
    yield [Styled(_LEGEND + more, "dim")]
    accesses = [(line.worst_access, line) for line in lines if line.worst_access]
    if conflicted := [pair for pair in accesses if pair[0].conflicts]:
        access, line = max(conflicted, key=lambda pair: (pair[0].conflicts, _waste(pair[1])))
        yield _bank_map(access, place_text(line.location))


def _cut(text: str, room: int | None) -> str:
    return text if room is None or len(text) <= room else f"{text[: room - 3]}..."


def _waste(line: LineProfile) -> int:
    return line.wavefronts - line.ideal_wavefronts + line.sectors - line.ideal_sectors


def against_ideal(actual: int, ideal: int) -> Styled:
    if actual > ideal:
        return Styled(f"{actual:,} ({ideal:,})", "red")
    return Styled(f"{actual:,}" if actual else "", "")


def wavefront_rows(access: SharedAccess) -> list[list[int | None]]:
    """For each wavefront of the slowest group of lanes, the lane that each bank serves."""
    groups = lane_groups(access.addresses, access.width, is_matrix=access.is_matrix)
    lanes = max(
        groups, key=lambda group: busiest_bank((access.addresses[n] for n in group), access.width)
    )
    queues: list[dict[int, int]] = [{} for _ in range(BANKS)]  # Words, and their first lanes.
    for lane in lanes:
        if (address := access.addresses[lane]) is not None:
            for word in words_of(address, access.width):
                queues[word % BANKS].setdefault(word, lane)
    return list(map(list, zip_longest(*(queue.values() for queue in queues))))


def _bank_map(access: SharedAccess, place: str) -> Section:
    rows = wavefront_rows(access)
    drawn = [[Styled("bank " + "".join(f"{bank:<8}" for bank in range(0, BANKS, 4)), "dim")]]
    for number, lanes in enumerate(rows[:_MOST_WAVEFRONTS], 1):
        drawn.append([Styled(f"{number:>4} ", ""), *map(_cell, lanes)])
    if len(rows) > _MOST_WAVEFRONTS:
        drawn.append([Styled(f" ... {len(rows)} wavefronts in all", "dim")])
    heading = Heading(f"Bank map: the worst access, at {place}")
    return [heading, Drawing(drawn), Styled(BANK_LEGEND, "dim")]


def _cell(lane: int | None) -> Styled:
    if lane is None:
        return Styled(". ", "dim")
    return Styled(f"{lane:<2}", f"#000000 on {cell_colour(lane)}")
