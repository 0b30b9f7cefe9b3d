"""Maps instructions to source lines, by the `.file` and `.loc` directives."""

import re
from typing import NamedTuple

from gputool_core.ptx.syntax import Body, PtxModule

_PLACE = r"\s++([0-9]{1,10})\s++([0-9]{1,10})\s++([0-9]{1,10})"
_LOC = re.compile(rf"\.loc{_PLACE}(?:\s*+,\s*+function_name[^,;]*+,\s*+inlined_at{_PLACE})?")


class SourceLocation(NamedTuple):
    file: str
    line: int
    inlined_at: "SourceLocation | None" = None


def source_locations(module: PtxModule, body: Body) -> list[SourceLocation | None]:
    """Return each instruction's place in the source, or None where the PTX gives none."""
    latest: dict[tuple[str, ...], SourceLocation] = {}  # `inlined_at` names an earlier `.loc`.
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
            latest[place] = plain(place)._replace(inlined_at=caller)
            # Line 0 marks code that the compiler made up; it belongs with what came before.
            current = latest[place] if latest[place].line else caller or current
    return locations + [current] * (len(body.instructions) - len(locations))
