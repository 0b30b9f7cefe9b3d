"""Tables of CUDA images: one row each, or totals when there are many."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from gputool.views.inspect_segments import labels
from gputool.views.inspect_segments.memory import SEGMENT_COLUMNS, segment_cells
from gputool.views.page import Section
from gputool.views.table import Column, Table, bar, numeric
from gputool_core.binary.cuda.cubin import Cubin, CubinSection
from gputool_core.binary.elf import SHF_ALLOC, SHF_EXECINSTR, SHF_WRITE
from gputool_core.binary.image import Image
from gputool_core.inspection.listing import ListedImage
from gputool_core.quantities import size_text

_BAR_WIDTH = 16
_MOST_SECTIONS = 150
_SECTION_FLAGS = {"r": SHF_ALLOC, "w": SHF_WRITE, "x": SHF_EXECINSTR}


def image_table(images: Sequence[Image]) -> Table:
    columns = [Column("Image", folds=True), Column("Kind"), Column("Arch")]
    columns += [*numeric("Size", "Stored"), Column("Codec")]
    if any(image.location for image in images):
        columns.append(Column("Location", folds=True))
    rows = [
        [
            image.name,
            labels.kind(image) + (" {}.{}".format(*image.ptx_version) if image.ptx_version else ""),
            str(image.arch or "-"),
            f"{image.size:,}",
            f"{image.stored_size:,}",
            image.compression,
            image.location or "-",
        ][: len(columns)]
        for image in images
    ]
    return Table(columns, rows)


def totals(images: Sequence[Image], is_capped: bool) -> Iterator[Section]:
    """Sizes by architecture and, if the images lie in several places, by place."""
    by_arch = sorted(
        images, key=lambda image: (image.arch.preference if image.arch else (0, 0), image.kind)
    )
    columns = [Column("Arch"), Column("Kind")]
    yield [
        _totals_table(by_arch, columns, lambda image: (str(image.arch or "-"), labels.kind(image)))
    ]
    if len({image.location for image in images}) > 1:
        columns = [Column("Location", folds=True)]
        table = _totals_table(
            images, columns, lambda image: (image.location or "-",), largest_first=True
        )
        rows, rest = labels.first_rows(table.rows, is_capped, "they are smaller")
        yield [Table(table.columns, rows)]
        yield rest


def _totals_table(
    images: Sequence[Image],
    columns: list[Column],
    key: Callable[[Image], tuple[str, ...]],
    largest_first: bool = False,
) -> Table:
    groups: dict[tuple[str, ...], list[Image]] = defaultdict(list)
    for image in images:
        groups[key(image)].append(image)
    stored = {labels: sum(image.stored_size for image in group) for labels, group in groups.items()}
    largest = max(stored.values()) or 1
    rows = [
        [
            *labels,
            f"{len(groups[labels]):,}",
            size_text(sum(image.size for image in groups[labels])),
            size_text(stored[labels]),
            bar(stored[labels] / largest, _BAR_WIDTH),
        ]
        for labels in (sorted(stored, key=lambda k: -stored[k]) if largest_first else stored)
    ]
    return Table([*columns, *numeric("Images", "Size", "Stored"), Column("")], rows)


def segment_sections(listed: Sequence[ListedImage]) -> Iterator[Section]:
    rows = [
        ["" if place else image.name, *segment_cells(extent)]
        for image, segments, *_ in listed
        for place, extent in enumerate(segments or ())
    ]
    yield [Table([Column("Image", folds=True), *SEGMENT_COLUMNS], rows) if rows else "No segments."]


def section_table(cubin: Cubin, show_all: bool) -> Table:
    sections = cubin.sections()
    if not show_all and len(sections) > _MOST_SECTIONS:
        sections = _folded(sections)
    columns = [Column("Section", folds=True), *numeric("File size", "Size")]
    rows = [
        [section.name, f"{section.file_size:,}", f"{section.size:,}", _flags(section.flags)]
        for section in sections
    ]
    return Table([*columns, Column("Flags")], rows)


def _flags(flags: int) -> str:
    return "".join(letter if flags & flag else "-" for letter, flag in _SECTION_FLAGS.items())


def _folded(sections: list[CubinSection]) -> list[CubinSection]:
    """`.text.a` and `.text.b` become `.text.* (2)`."""
    names = (section.name for section in sections)
    functions = {name.removeprefix(".text.") for name in names if name.startswith(".text.")}
    families: dict[str, list[CubinSection]] = defaultdict(list)
    for section in sections:
        prefix, _, last = section.name.rpartition(".")
        families[f"{prefix}.*" if last in functions else section.name].append(section)
    return [
        CubinSection(
            f"{name} ({len(family):,})" if len(family) > 1 else family[0].name,
            sum(section.file_size for section in family),
            sum(section.size for section in family),
            family[0].flags,
        )
        for name, family in families.items()
    ]
