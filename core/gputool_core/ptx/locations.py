"""Maps instructions to source lines, by the `.file` and `.loc` directives."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gputool_core.ptx.syntax import Body, PtxModule

_PLACE = r"\s++([0-9]{1,10})\s++([0-9]{1,10})\s++([0-9]{1,10})"
_LOC = re.compile(rf"\.loc{_PLACE}(?:\s*+,\s*+function_name[^,;]*+,\s*+inlined_at{_PLACE})?")


class SourceLocation(NamedTuple):
    file: str
    line: int
    inlined_at: "SourceLocation | None" = None


class GuessedLocation(SourceLocation):
    """A place in a function that is inlined at several calls, where the PTX does not say which.

    nvcc leaves the outer `.loc` directives out of an unrolled loop's later copies.
    """


def _links(location: SourceLocation | None) -> Iterator[SourceLocation]:
    while location:
        yield location
        location = location.inlined_at


def is_guessed(location: SourceLocation | None) -> bool:
    return any(isinstance(link, GuessedLocation) for link in _links(location))


def source_locations(module: PtxModule, body: Body) -> list[SourceLocation | None]:
    """Return each instruction's place in the source, or None where the PTX gives none."""
    latest: dict[tuple[str, ...], SourceLocation] = {}  # `inlined_at` names an earlier `.loc`.
    ambiguous: set[tuple[str, ...]] = set()
    locations: list[SourceLocation | None] = []
    current, text, line, counted_to = None, module.source.text, 1, 0

    def plain(place: tuple[str, ...]) -> SourceLocation:
        return SourceLocation(module.files.get(int(place[0]), f"file {place[0]}"), int(place[1]))

    for index, position in body.loc_directives:
        locations += [current] * (index - len(locations))
        line += text.count("\n", counted_to, counted_to := position)
        if line not in module.source.false_locs and (found := _LOC.match(text, position)):
            place, site = found.groups()[:3], found.groups()[3:]
            caller = (latest.get(site) or plain(site)) if site[0] else None
            if caller and site in ambiguous:
                is_within = any(link is caller for link in _links(current))
                is_known = is_within and current is not latest.get(place)
                caller = caller if is_known else GuessedLocation(*caller)
            before, latest[place] = latest.get(place), plain(place)._replace(inlined_at=caller)
            ambiguous.update([place] if before not in (None, latest[place]) else [])
            # Line 0 marks code that the compiler made up; it belongs with what came before.
            current = latest[place] if latest[place].line else caller or current
    return locations + [current] * (len(body.instructions) - len(locations))
