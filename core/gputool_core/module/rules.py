"""Checks what a module may hold, and puts its images in a canonical order."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

from gputool_core.binary.elf import Extent
from gputool_core.binary.image import Image, Kind
from gputool_core.binary.naming import UniqueNames, safe_name, with_tag
from gputool_core.binary.storage import digest_of
from gputool_core.errors import RuleError
from gputool_core.module.targets import CUDA, GENERIC, Target


def infer_target(images: Sequence[Image]) -> Target:
    """An ELF file for an IPU does not say which chip, so only CUDA code settles the target."""
    return CUDA if images and all(image.tile is None for image in images) else GENERIC


def check_images(images: Iterable[Image], target: Target) -> None:
    by_tile: dict[int, list[Image]] = defaultdict(list)
    for image in images:
        if image.tile is not None:
            _check_placement(image, image.tile, target)
            by_tile[image.tile].append(image)
        elif not target.takes_cuda:
            message = f"{image.source} is CUDA code, which {target.name} does not run"
            raise RuleError("target", f"{message}; use the target cuda or generic")
    for tile, residents in by_tile.items():
        _check_tile(tile, residents)


def in_canonical_form(images: Sequence[Image]) -> tuple[Image, ...]:
    """Sorted and uniquely named, whatever order they came in. Equal copies are kept once."""
    images = [image.named(safe_name(image.name)) for image in images]
    orders = [*map(_order, images)]
    ties = Counter(orders)
    ordered = {
        (*order, digest_of(image.content()) if ties[order] > 1 else ""): image
        for image, order in zip(images, orders, strict=True)
    }
    sharing = Counter(image.name.casefold() for image in ordered.values())
    names = UniqueNames()
    renamed = []
    for _, image in sorted(ordered.items()):
        name = image.name
        tag = image.arch if image.tile is None else f"tile{image.tile}"
        if tag and sharing[name.casefold()] > 1:
            name = with_tag(name, str(tag))
        renamed.append(image.named(names.claim(name)))
    return tuple(renamed)


def _order(image: Image) -> tuple[object, ...]:
    return (
        -1 if image.tile is None else image.tile,
        image.fatbin or "",
        image.kind,
        image.arch.preference if image.arch else (0, 0),
        image.known_extents or () if image.tile is not None else (),
        image.name,
        image.options,
    )


def _check_placement(image: Image, tile: int, target: Target) -> None:
    if not 0 <= tile < target.tiles:
        has = f"tiles 0-{target.tiles - 1}" if target.tiles else "no tiles"
        message = f"{image.source} is for tile {tile}, outside {target.name}, which has {has}"
        raise RuleError("tile-range", message)
    end = target.base + target.tile_bytes
    for extent in image.extents():
        if extent.file_size > extent.memory_size:
            raise RuleError(
                "segment-size",
                f"{image.source}: the segment at {extent.address:#x} has a file size of "
                f"{extent.file_size:,} bytes, above its memory size of {extent.memory_size:,}",
            )
        is_inside = target.base <= extent.address <= end - extent.memory_size
        if extent.memory_size and not (is_inside and extent.memory_size < GENERIC.tile_bytes):
            raise RuleError(
                "address-range",
                f"{image.source}: the segment at {_range(extent)} of tile {tile} is outside "
                f"the memory of {target.name}, {target.base:#x}-{end - 1:#x}",
            )


def _check_tile(tile: int, images: list[Image]) -> None:
    programs = sorted(image.source for image in images if image.kind is Kind.ELF)
    if len(programs) > 1:
        raise RuleError(
            "duplicate-tile",
            f"tile {tile} is given twice, by {programs[0]} and by {programs[1]}; "
            "set the tiles with TILES=PATH or a tile pattern",
        )
    placed = sorted(
        (segment, image.source)
        for image in images
        for segment in image.extents()
        if segment.memory_size
    )
    for (low, low_source), (high, high_source) in pairwise(placed):
        if low.address + low.memory_size > high.address:
            raise RuleError(
                "overlap",
                f"segments overlap on tile {tile}: {_range(low)} of {low_source}, "
                f"and {_range(high)} of {high_source}",
            )


def _range(extent: Extent) -> str:
    return f"{extent.address:#x}-{extent.address + extent.memory_size - 1:#x}"
