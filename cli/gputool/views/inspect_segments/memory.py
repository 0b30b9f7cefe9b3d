"""Segments and memory maps. Tiles whose segments lie alike share their rows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gputool.terminal.output import can_draw, screen_width
from gputool.views.inspect_segments import labels
from gputool.views.page import Section
from gputool.views.table import Column, Table, numeric
from gputool_core.binary.elf import PF_W, PF_X, Extent
from gputool_core.binary.image import Image, Kind
from gputool_core.binary.tiles import format_tiles
from gputool_core.inspection.listing import ListedImage
from gputool_core.module.parts import format_flags
from gputool_core.module.targets import GENERIC, TARGETS, Target

_MAP_WIDTHS = (16, 64)
_BESIDE_THE_MAP = 44  # Columns that a map's row needs for its figures.
_LEGEND = ("code", "read-only", "writable", "zeroed", "free")
_CODE, _READ_ONLY, _WRITABLE, _ZEROED, _FREE = range(5)
_NARROW_IT = "narrow it with --tile, or see all with --segments"

SEGMENT_COLUMNS = (*numeric("Address", "File size", "Memory size"), Column("Flags"))


class _Layout(NamedTuple):
    """The segments that some tiles have in common, or those of one ELF file that has no tile."""

    label: str
    extents: Sequence[Extent]
    images: Sequence[list[str]]  # For each segment, the names of the images that hold it.


def segment_cells(extent: Extent) -> list[str]:
    sizes = f"{extent.file_size:,}", f"{extent.memory_size:,}"
    return [f"{extent.address:#x}", *sizes, format_flags(extent.flags)]


def has_addresses(image: Image) -> bool:
    """A cubin's segments all claim address 0, and the driver places them."""
    return image.kind in (Kind.ELF, Kind.RAW) or (
        image.kind is Kind.AMDGPU and bool(image.extents())
    )


def memory_sections(
    listed: Sequence[ListedImage], target_name: str | None, is_capped: bool
) -> Iterator[Section]:
    layouts = [layout for layout in _layouts(listed) if layout.extents]
    if not layouts:
        yield ["No segments."]
        return
    on_tiles = any(item.image.tile is not None for item in listed)
    label = Column("Tiles" if on_tiles else "Image", folds=not on_tiles)
    yield from _maps(layouts, label, TARGETS.get(target_name or "", GENERIC), is_capped)
    rows = [
        ["" if place else layout.label, *segment_cells(extent), _names(names)]
        for layout in layouts
        for place, (extent, names) in enumerate(zip(layout.extents, layout.images, strict=True))
    ]
    shown, rest = labels.first_rows(rows, is_capped, _NARROW_IT)
    columns = [label, *SEGMENT_COLUMNS, Column("Image", folds=True)]
    yield [Table(columns, shown) if on_tiles else Table(columns[:-1], [row[:-1] for row in shown])]
    yield rest


def _layouts(listed: Sequence[ListedImage]) -> Iterator[_Layout]:
    by_tile: dict[int, list[tuple[Extent, str]]] = defaultdict(list)
    for image, segments, *_ in listed:
        if image.tile is None:
            yield _Layout(image.name, segments or (), [[]] * len(segments or ()))
        else:
            by_tile[image.tile] += [(segment, image.name) for segment in segments or ()]
    alike: dict[tuple[tuple[int, ...], ...], list[int]] = defaultdict(list)
    for tile, placed in sorted(by_tile.items()):
        placed.sort()
        alike[tuple(extent[:-1] for extent, _ in placed)].append(tile)  # Whatever the offsets.
    for tiles in alike.values():
        extents = [extent for extent, _ in by_tile[tiles[0]]]
        names = [[by_tile[tile][place][1] for tile in tiles] for place in range(len(extents))]
        yield _Layout(format_tiles(tiles), extents, names)


def _names(names: list[str]) -> str:
    return f"{names[0]}, ..." if len(names) > 1 else "".join(names)


def _maps(
    layouts: list[_Layout], label: Column, target: Target, is_capped: bool
) -> Iterator[Section]:
    is_bounded = target.tile_bytes != GENERIC.tile_bytes
    if is_bounded:
        start, end = target.base, target.base + target.tile_bytes
    else:
        extents = [extent for layout in layouts for extent in layout.extents]
        start = min(extent.address for extent in extents)
        end = max(start + 1, *(extent.address + extent.memory_size for extent in extents))
    shown, rest = labels.first_rows(layouts, is_capped, _NARROW_IT)
    beside = _BESIDE_THE_MAP + max(len(layout.label) for layout in shown) - len("0-1471")
    width = min(max((screen_width() or 100) - beside, _MAP_WIDTHS[0]), _MAP_WIDTHS[1])
    marks = "█▓▒░·" if can_draw("█▓▒░·") else "#=+-."
    rows = []
    for layout in shown:
        used = sum(extent.memory_size for extent in layout.extents)
        free = [f"{target.tile_bytes - used:,}"] if is_bounded else []
        picture = "".join(marks[cell] for cell in _cells(layout.extents, start, end, width))
        rows.append([layout.label, f"{used:,}", *free, picture])
    sizes = numeric("Bytes used", "Bytes free") if is_bounded else numeric("Bytes used")
    yield [Table([label, *sizes, Column(f"Memory {start:#x}-{end - 1:#x}")], rows)]
    yield ["  ".join(f"{mark} {name}" for mark, name in zip(marks, _LEGEND, strict=True)), *rest]


def _cells(extents: Sequence[Extent], start: int, end: int, width: int) -> list[int]:
    """Each cell shows what fills most of it, and is free only if nothing touches it."""
    filled = [[0] * _FREE for _ in range(width)]
    span = end - start
    for extent in extents:
        use = _CODE if extent.flags & PF_X else _WRITABLE if extent.flags & PF_W else _READ_ONLY
        # Scaled by the width, so that a cell is `span` long and the arithmetic stays whole.
        low, middle, high = (
            (extent.address + size - start) * width
            for size in (0, extent.file_size, extent.memory_size)
        )
        for kind, first, last in ((use, low, middle), (_ZEROED, middle, high)):
            for cell in range(max(first // span, 0), min(-(-last // span), width)):
                filled[cell][kind] += min(last, (cell + 1) * span) - max(first, cell * span)
    return [cell.index(max(cell)) if max(cell) > 0 else _FREE for cell in filled]
