"""Labels for figures and images, and the limit on a table's length."""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeVar

from gputool_core.binary.image import Image, Kind
from gputool_core.binary.tiles import name_tiles
from gputool_core.names import short_name
from gputool_core.names.shortening import shortened
from gputool_core.quantities import counted

Row = TypeVar("Row")

MOST_ROWS = 40

_KINDS = {
    Kind.CUBIN: "cubin",
    Kind.PTX: "PTX image",
    Kind.LTO_IR: "LTO-IR image",
    Kind.TILE_IR: "Tile IR image",
    Kind.AMDGPU: "AMD GPU image",
    Kind.ELF: "ELF image",
    Kind.RAW: "raw image",
    Kind.UNKNOWN: "unknown image",
}


def kind(image: Image) -> str:
    if image.kind is Kind.UNKNOWN and image.entry:
        return f"unknown ({image.entry.kind:#x})"
    return f"{image.kind} (unlinked)" if image.for_linking else str(image.kind)


def holdings(images: Iterable[Image]) -> str:
    """`2 cubins, 1 PTX image`, or `4 ELF images on tiles 0-3`."""
    images = list(images)
    counts = Counter(image.kind for image in images)
    text = ", ".join(counted(counts[kind], noun) for kind, noun in _KINDS.items() if counts[kind])
    tiles = {image.tile for image in images if image.tile is not None}
    return f"{text} on {name_tiles(tiles)}" if tiles else text or "no device code"


def first_rows(
    rows: Sequence[Row], is_capped: bool, way_out: str
) -> tuple[Sequence[Row], list[str]]:
    """The rows to show, and a sentence about the rest."""
    if not is_capped or len(rows) <= 2 * MOST_ROWS:
        return rows, []
    return rows[:MOST_ROWS], [f"{len(rows) - MOST_ROWS:,} more rows are left out; {way_out}."]


def kernel_names(symbols: Iterable[str]) -> list[str]:
    """Their short names. A terminal also shortens long templates, keeping what tells them apart."""
    names = [*map(short_name, symbols)]
    shown = shortened(names) if sys.stdout.isatty() else {}
    return [shown.get(name, name) for name in names]
