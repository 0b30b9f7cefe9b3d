"""Sets of tiles, as people write them: `7`, `0-1471` or `0,2,4`."""

import re
from collections.abc import Iterable

from gputool_core.errors import RuleError

MOST_TILES = 1 << 18
MOST_PLACEMENTS = 1 << 21  # Images and their segments, counted on every tile.
TOO_MANY_PLACEMENTS = f"with it, the module passes {MOST_PLACEMENTS:,} images and segments"

_RUN = re.compile(r"\s*([0-9]{1,18})\s*(?:-\s*([0-9]{1,18})\s*)?")
_MOST_RUNS_NAMED = 6


def parse_tiles(text: str) -> tuple[int, ...]:
    """In the order written. A tile that is written twice comes twice."""
    tiles: list[int] = []
    for run in text.split(","):
        found = _RUN.fullmatch(run)
        if not found or (first := int(found[1])) > (last := int(found[2] or first)):
            raise RuleError("tiles", f"{text!r} is not a set of tiles such as 7, 0-1471 or 0,2,4")
        if last >= MOST_TILES or len(tiles) > MOST_TILES:
            message = f"the tiles {text} are outside every target; the last is {MOST_TILES - 1}"
            raise RuleError("tile-range", message)
        tiles += range(first, last + 1)
    return tuple(tiles)


def format_tiles(tiles: Iterable[int]) -> str:
    """`0-3,8`. Only the first few runs are named; the rest are counted."""
    runs: list[list[int]] = []
    for tile in sorted(set(tiles)):
        if runs and runs[-1][1] == tile - 1:
            runs[-1][1] = tile
        else:
            runs.append([tile, tile])
    named, rest = runs[:_MOST_RUNS_NAMED], runs[_MOST_RUNS_NAMED:]
    text = ",".join(str(first) if first == last else f"{first}-{last}" for first, last in named)
    more = sum(last - first + 1 for first, last in rest)
    return f"{text} and {more:,} more" if more else text


def name_tiles(tiles: Iterable[int]) -> str:
    """`tile 7` or `tiles 0-3`."""
    distinct = set(tiles)
    return f"{'tiles' if len(distinct) > 1 else 'tile'} {format_tiles(distinct)}"
